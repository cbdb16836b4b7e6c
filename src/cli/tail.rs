//! `spile tail` and `spile ddl`.

use std::time::Duration;

use serde_json::Value;

use super::client::{self, Client, items, query, text};
use super::print::{harmless, harmless_lines, say, time};

const PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    connector: String,
    /// As SCHEMA.NAME
    table: String,
    /// The most changes to show at first
    #[arg(short = 'n', long, value_name = "N", default_value = "10")]
    limit: u32,
    /// Go on until Ctrl-C. With --json, each change is one line
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    client: client::Options,
}

#[derive(clap::Args)]
pub struct DdlArguments {
    connector: String,
    /// As SCHEMA.NAME. The default is every table
    table: Option<String>,
    /// The most statements to show
    #[arg(short = 'n', long, value_name = "N", default_value = "50")]
    limit: u32,
    #[command(flatten)]
    client: client::Options,
}

pub fn run(
    Arguments { connector, table, limit, follow, client: options }: Arguments,
) -> anyhow::Result<()> {
    let client = Client::new(&options);
    let route = ["connectors", &connector, "tables", &table, "tail"];
    let mut page = client.send("GET", &route, &format!("?limit={limit}"), None)?;
    if items(&page["events"]).is_empty() {
        eprintln!("The end of {} holds no change of this table.", harmless(text(&page["topic"])));
    }
    loop {
        for change in items(&page["events"]) {
            match options.json {
                true => say!("{change}"),
                false => say!("{}", harmless(&describe(change))),
            }
        }
        if !follow {
            return Ok(());
        }
        std::thread::sleep(PAUSE);
        page = client.send("GET", &route, &query([("cursor", text(&page["cursor"]))]), None)?;
        if page["skipped"] == true {
            eprintln!("... some changes are left out, as they come too fast");
        }
    }
}

/// Of an update, only the columns that changed.
fn describe(change: &Value) -> String {
    let (before, after) = (&change["before"], &change["after"]);
    let shown = |value: &Value| value.as_str().unwrap_or("NULL").to_owned();
    let columns = after.as_object().or(before.as_object()).into_iter().flatten();
    let columns = columns.filter_map(|(name, value)| match after.get(name).and(before.get(name)) {
        Some(old) if old == value => None,
        Some(old) => Some(format!("{name}={} -> {}", shown(old), shown(value))),
        None => Some(format!("{name}={}", shown(value))),
    });
    let details: Vec<_> = columns.chain(change["text"].as_str().map(String::from)).collect();
    let (operation, key) = (text(&change["operation"]), text(&change["key"]));
    format!("{}  {operation:8} [{key}]  {}", time(&change["time_ms"]), details.join("  "))
}

pub fn ddl(
    DdlArguments { connector, table, limit, client: options }: DdlArguments,
) -> anyhow::Result<()> {
    let limit = limit.to_string();
    let pairs = table.iter().map(|table| ("table", table.as_str())).chain([("limit", &*limit)]);
    let route = ["connectors", &connector, "ddl"];
    let page = Client::new(&options).send("GET", &route, &query(pairs), None)?;
    if options.json {
        say!("{:#}", page["events"]);
        return Ok(());
    }
    for event in items(&page["events"]) {
        let (table, sql) = (harmless(text(&event["table"])), harmless_lines(text(&event["sql"])));
        say!("-- {}  {table}\n{sql}\n", time(&event["time_ms"]));
    }
    Ok(())
}
