//! `spile tables`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use indicatif::{HumanCount, HumanDuration, MultiProgress, ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use super::client::{self, Client, POLL, items, number, text};
use super::exit::{Exit, only_with};
use super::print::{harmless, print_columns, say, seconds};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Verb {
    /// Copy once, without triggers
    Load,
    /// Load, then stream
    Replicate,
    /// Pause sending. Recording goes on
    Suspend,
    /// Go on after a suspension or a failure
    Resume,
    /// Deliver what is recorded, then remove the triggers and the logging table
    Stop,
    /// Send the changes since --to again
    Rewind,
}

#[derive(clap::Args)]
pub struct Arguments {
    connector: String,
    /// Without one, the tables are listed
    verb: Option<Verb>,
    /// Each as SCHEMA.NAME
    tables: Vec<String>,
    /// Give the verb to every table
    #[arg(long, conflicts_with = "tables", requires = "verb")]
    all: bool,
    /// For replicate: leave out the load
    #[arg(long)]
    no_history: bool,
    /// For stop: throw away what is recorded, for a table that cannot deliver it
    #[arg(long)]
    discard: bool,
    /// For rewind: a time such as 2027-01-04T09:30:00+01:00, or a position such as {"batch":7}
    #[arg(long, value_name = "TARGET", required_if_eq("verb", "rewind"))]
    to: Option<String>,
    /// Show progress until nothing is pending. The exit code is 1 if a table has failed
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    client: client::Options,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let client = Client::new(&arguments.client);
    let is_not = |verb| arguments.verb != Some(verb);
    only_with("replicate", "--no-history", arguments.no_history && is_not(Verb::Replicate))?;
    only_with("rewind", "--to", arguments.to.is_some() && is_not(Verb::Rewind))?;
    only_with("stop", "--discard", arguments.discard && is_not(Verb::Stop))?;
    if let Some(verb) = arguments.verb {
        give(&client, verb, &arguments)?;
    }
    let tables = match arguments.wait {
        true => await_tables(&client, &arguments.connector, &arguments.tables)?,
        false => fetch(&client, &arguments.connector, &arguments.tables)?,
    };
    match arguments.client.json {
        true => say!("{:#}", json!(tables)),
        false => print(&tables)?,
    }
    if arguments.wait { ensure_none_failed(&tables) } else { Ok(()) }
}

pub fn ensure_none_failed(tables: &[Value]) -> anyhow::Result<()> {
    let failed: Vec<_> = tables
        .iter()
        .filter(|table| table["state"] == "FAILED")
        .map(|table| harmless(text(&table["table"])))
        .collect();
    ensure!(failed.is_empty(), "Failed: {}", failed.join(", "));
    Ok(())
}

fn give(
    client: &Client,
    verb: Verb,
    Arguments { connector, tables, all, no_history, discard, to, .. }: &Arguments,
) -> anyhow::Result<()> {
    let body = to.as_ref().map(|target| match serde_json::from_str(target) {
        Ok(position @ Value::Object(_)) => json!({ "position": position }),
        Ok(milliseconds @ Value::Number(_)) => json!({ "timestamp": milliseconds }),
        _ => json!({ "timestamp": target }),
    });
    let names = match (all, verb) {
        (true, Verb::Rewind) => {
            return client
                .send("POST", &["connectors", connector, "rewind"], "", body.as_ref())
                .map(drop);
        }
        (true, _) => {
            let selected = fetch(client, connector, &[])?
                .into_iter()
                .filter(|table| table["selected"] == true || verb == Verb::Stop);
            selected.map(|table| text(&table["table"]).to_owned()).collect()
        }
        (false, _) if tables.is_empty() => bail!(Exit::Usage.with("Name the tables, or say --all")),
        (false, _) => tables.clone(),
    };
    let word = clap::ValueEnum::to_possible_value(&verb).context("The verb has no name")?;
    let query = if *no_history {
        "?history=false"
    } else if *discard {
        "?discard=true"
    } else {
        ""
    };
    names.iter().try_for_each(|table| {
        client
            .send(
                "POST",
                &["connectors", connector, "tables", table, word.get_name()],
                query,
                body.as_ref(),
            )
            .map(drop)
    })
}

/// With no names, all of them.
pub fn fetch(client: &Client, connector: &str, names: &[String]) -> anyhow::Result<Vec<Value>> {
    let plain = |name: &str| name.replace('"', "").to_lowercase();
    let is_named = |table: &&Value| {
        names.is_empty() || names.iter().any(|name| plain(name) == plain(text(&table["table"])))
    };
    Ok(items(&client.get(&["connectors", connector, "tables"])?)
        .iter()
        .filter(is_named)
        .cloned()
        .collect())
}

fn pace(load: &Value) -> String {
    let left = load["seconds_left"]
        .as_u64()
        .map(|seconds| format!(", {} left", HumanDuration(Duration::from_secs(seconds))));
    format!("{} rows/s{}", HumanCount(number(&load["rows_per_second"])), left.unwrap_or_default())
}

/// Shows only if standard error is a terminal.
pub fn tables_done() -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{pos} of {len} tables are done {wide_msg}")?;
    Ok(ProgressBar::new(0).with_style(style))
}

/// Draws a bar for each running load, if standard error is a terminal.
pub fn await_tables(
    client: &Client,
    connector: &str,
    names: &[String],
) -> anyhow::Result<Vec<Value>> {
    let (screen, mut bars) = (MultiProgress::new(), BTreeMap::<String, ProgressBar>::new());
    let style =
        ProgressStyle::with_template("{prefix:30!} [{bar:25}] {human_pos}/{human_len} {wide_msg}")?
            .progress_chars("=> ");
    let summary = screen.add(tables_done()?);
    loop {
        let tables = fetch(client, connector, names)?;
        let pending: Vec<_> = tables.iter().filter(|table| table["pending"] == true).collect();
        if pending.is_empty() && !tables.is_empty() {
            screen.clear()?;
            return Ok(tables);
        }
        let status = &client.get(&["connectors", connector, "status"])?["connector"];
        ensure!(
            !tables.is_empty() || status["state"] == "RUNNING",
            "The connector is {}. {}",
            text(&status["state"]),
            harmless(text(&status["trace"]))
        );
        ensure!(
            status["state"] != "PAUSED",
            "The connector is paused. This is carried out when it is resumed"
        );
        summary.set_length(tables.len() as u64);
        summary.set_position((tables.len() - pending.len()) as u64);
        summary.set_message(
            pending
                .iter()
                .find_map(|table| table["error"]["cause"].as_str().or(table["note"].as_str()))
                .map(harmless)
                .unwrap_or_default(),
        );
        let loading: BTreeMap<_, _> = pending
            .iter()
            .filter(|table| table["state"] == "LOADING")
            .map(|table| (text(&table["table"]), &table["load"]))
            .collect();
        bars.extract_if(.., |name, _| !loading.contains_key(name.as_str()))
            .for_each(|(_, bar)| screen.remove(&bar));
        for (name, load) in loading {
            let bar = bars.entry(name.into()).or_insert_with(|| {
                screen
                    .add(ProgressBar::new(0).with_style(style.clone()).with_prefix(harmless(name)))
            });
            bar.set_length(number(&load["expected_rows"]));
            bar.set_position(number(&load["rows"]));
            bar.set_message(pace(load));
        }
        std::thread::sleep(POLL);
    }
}

pub fn print(tables: &[Value]) -> anyhow::Result<()> {
    let row = |table: &Value| {
        let load = Some(&table["load"]).filter(|load| load.is_object());
        let count = |member: &str| HumanCount(number(&table[member])).to_string();
        vec![
            text(&table["table"]).into(),
            format!(
                "{}{}",
                text(&table["state"]),
                if table["pending"] == true { " (pending)" } else { "" }
            ),
            load.map_or(count("rows_loaded"), |load| {
                format!(
                    "{} of {}, {}",
                    HumanCount(number(&load["rows"])),
                    HumanCount(number(&load["expected_rows"])),
                    pace(load)
                )
            }),
            count("changes_sent"),
            count("backlog"),
            seconds(number(&table["lag_ms"])),
        ]
    };
    print_columns(
        &mut std::io::stdout().lock(),
        ["TABLE", "STATE", "LOADED", "CHANGES", "BACKLOG", "LAG"],
        tables.iter().map(row),
    )?;
    for table in tables {
        let name = harmless(text(&table["table"]));
        for trouble in
            [&table["error"], &table["alert"]].into_iter().filter(|trouble| trouble.is_object())
        {
            print_trouble(&name, trouble)?;
        }
        if let Some(note) = table["note"].as_str() {
            say!("\n{name}: {}", harmless(note));
        }
        for warning in items(&table["warnings"]) {
            say!("\n{name}: {}", harmless(text(&warning["message"])));
        }
    }
    Ok(())
}

pub fn print_trouble(table: &str, trouble: &Value) -> anyhow::Result<()> {
    say!(
        "\n{table}: {}. {}",
        harmless(text(&trouble["cause"])),
        harmless(text(&trouble["remedy"]))
    );
    for line in text(&trouble["sql"]).lines() {
        say!("  {}", harmless(line));
    }
    Ok(())
}
