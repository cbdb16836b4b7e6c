//! `spile verify`.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::client::{self, Client, POLL, items, text};
use super::print::{harmless, print_columns, say};
use super::tables::tables_done;

const COUNTS: [&str; 6] = ["compared", "changed", "missing", "extra", "differing", "repaired"];

#[derive(clap::Args)]
#[command(
    after_help = "The exit code is 0 if all is equal or repaired, and 1 for an error. Otherwise it is the sum of 4 for \
missing rows, 8 for extra rows, 16 for differing rows and 32 for a table that cannot be judged.

Examples:
  spile verify erp
  spile verify erp SAPHANADB.VBAK --where \"ERDAT >= '20260101'\" --repair"
)]
pub struct Arguments {
    connector: String,
    /// As SCHEMA.NAME. Without it, every table
    table: Option<String>,
    /// Only the rows that meet this SQL condition
    #[arg(long = "where", value_name = "CONDITION", requires = "table")]
    condition: Option<String>,
    /// Send the differences
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    client: client::Options,
}

fn exit_code(table: &Value) -> u8 {
    let bits = [("missing", 4), ("extra", 8), ("differing", 16)]
        .into_iter()
        .filter(|(count, _)| table[count] != 0);
    match text(&table["state"]) {
        "UNKNOWN" => 32,
        "DIFFERENT" => bits.map(|(_, bit)| bit).sum(),
        _ => 0,
    }
}

pub fn run(
    Arguments { connector, table, condition, repair, client: options }: Arguments,
) -> anyhow::Result<ExitCode> {
    let (client, body) =
        (Client::new(&options), json!({ "table": table, "where": condition, "repair": repair }));
    let mut verification =
        client.send("POST", &["connectors", &connector, "verifications"], "", Some(&body))?;
    let progress = tables_done()?;
    while verification["done"] != true {
        let tables = items(&verification["tables"]);
        let open =
            tables.iter().filter(|table| matches!(text(&table["state"]), "WAITING" | "RUNNING"));
        progress.set_length(tables.len() as u64);
        progress.set_position((tables.len() - open.count()) as u64);
        std::thread::sleep(POLL);
        verification =
            client.get(&["connectors", &connector, "verifications", text(&verification["id"])])?;
    }
    progress.finish_and_clear();
    let tables = items(&verification["tables"]);
    if options.json {
        say!("{verification:#}");
    } else {
        print(tables)?;
    }
    Ok(tables.iter().fold(0, |code, table| code | exit_code(table)).into())
}

fn print(tables: &[Value]) -> anyhow::Result<()> {
    let row = |table: &Value| {
        ["table", "state"]
            .map(|name| text(&table[name]).into())
            .into_iter()
            .chain(COUNTS.map(|count| table[count].to_string()))
            .collect()
    };
    print_columns(
        &mut std::io::stdout().lock(),
        ["table", "result"].iter().chain(&COUNTS).map(|name| name.to_uppercase()),
        tables.iter().map(row),
    )?;
    for table in tables {
        let name = harmless(text(&table["table"]));
        for sample in items(&table["samples"]) {
            let columns: Vec<_> = items(&sample["columns"]).iter().map(text).collect();
            say!(
                "{name}: {} {} {}",
                text(&sample["kind"]),
                harmless(text(&sample["key"])),
                harmless(&columns.join(", "))
            );
        }
        if let Some(reason) = table["reason"].as_str() {
            say!("{name}: {}", harmless(reason));
        }
    }
    Ok(())
}
