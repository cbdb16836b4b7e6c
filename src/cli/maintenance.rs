//! `spile maintenance`.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::{Map, Value};

use super::client::{self, Client, POLL, items, text};
use super::print::{harmless, print_columns, say};
use super::tables::{self, await_tables, ensure_none_failed, print_trouble};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Action {
    /// Drop the triggers, deliver what they recorded, and repair nothing. It returns when all are gone
    Begin,
    /// Install the triggers again, and send the differences. It returns when they are sent
    End,
    Status,
}

#[derive(clap::Args)]
pub struct Arguments {
    action: Action,
    /// The default is every connector
    connectors: Vec<String>,
    /// For begin: give up waiting after this long, with the exit code 1. The worker goes on
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u32,
    /// Return at once
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    client: client::Options,
}

pub fn run(
    Arguments { action, mut connectors, timeout, no_wait, client: options }: Arguments,
) -> anyhow::Result<()> {
    let client = Client::new(&options);
    if connectors.is_empty() {
        connectors =
            items(&client.get(&["connectors"])?).iter().map(|name| text(name).into()).collect();
    }
    let send = |method: &str| -> anyhow::Result<Map<String, Value>> {
        connectors
            .iter()
            .map(|name| {
                Ok((
                    name.clone(),
                    client.send(method, &["connectors", name, "maintenance"], "", None)?,
                ))
            })
            .collect()
    };
    // A misspelled name is found before anything changes.
    let mut statuses = send("GET")?;
    if action != Action::Status {
        send(if action == Action::Begin { "PUT" } else { "DELETE" })?;
        statuses = send("GET")?;
    }
    let is_done = |status: &Value| match action {
        _ if no_wait => true,
        Action::Begin => status["ready"] == true,
        Action::End => items(&status["pending"]).is_empty(),
        Action::Status => true,
    };
    let deadline = Instant::now() + Duration::from_secs(timeout.into());
    while !statuses.values().all(is_done) && (action == Action::End || Instant::now() < deadline) {
        std::thread::sleep(POLL);
        for name in
            connectors.iter().filter(|name| action == Action::End && !is_done(&statuses[*name]))
        {
            await_tables(&client, name, &[])?;
        }
        statuses = send("GET")?;
    }
    if options.json {
        say!("{:#}", Value::Object(statuses.clone()));
    }
    if action == Action::End && !no_wait {
        return report_tables(&client, &connectors, options.json);
    }
    if !options.json {
        print(&statuses)?;
    }
    ensure!(
        statuses.values().all(is_done),
        "After {timeout} s not all triggers are known to be gone. Spile goes on trying"
    );
    Ok(())
}

/// The tables say how the end went. The count of triggers lags until the keeper's next look.
fn report_tables(client: &Client, connectors: &[String], quiet: bool) -> anyhow::Result<()> {
    let mut all = Vec::new();
    for name in connectors {
        let own = tables::fetch(client, name, &[])?;
        if !quiet {
            say!(
                "{}{}: maintenance is off",
                if all.is_empty() { "" } else { "\n" },
                harmless(name)
            );
            tables::print(&own)?;
        }
        all.extend(own);
    }
    ensure_none_failed(&all)
}

fn print(statuses: &Map<String, Value>) -> anyhow::Result<()> {
    let row = |(name, status): (&String, &Value)| {
        let state = if status["ready"] == true {
            "ready"
        } else if status["active"] == true {
            "beginning"
        } else {
            "off"
        };
        vec![
            name.clone(),
            state.into(),
            items(&status["recording"]).len().to_string(),
            items(&status["pending"]).len().to_string(),
        ]
    };
    print_columns(
        &mut std::io::stdout().lock(),
        ["CONNECTOR", "MAINTENANCE", "TABLES WITH TRIGGERS", "PENDING"],
        statuses.iter().map(row),
    )?;
    for (name, status) in statuses {
        items(&status["alerts"])
            .iter()
            .try_for_each(|alert| print_trouble(&harmless(text(&alert["table"])), alert))?;
        if let Some(error) = status["error"].as_str() {
            say!("\n{}: {}", harmless(name), harmless(error));
        }
    }
    Ok(())
}
