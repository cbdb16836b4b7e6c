//! `spile connectors`.

use anyhow::ensure;
use indicatif::HumanCount;
use serde_json::Value;

use super::client::{self, Client, items, number, text};
use super::exit::only_with;
use super::print::{harmless, harmless_lines, print_columns, say, seconds};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Verb {
    /// Print its config, as apply takes it
    Config,
    /// Pause sending. Recording goes on
    Pause,
    Resume,
    /// End its tasks, so that offsets can be changed. Recording goes on
    Stop,
    /// Select its tables again, and restart its tasks
    Restart,
    /// Delete it. Its triggers stay for orphan.grace.period.ms
    Delete,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Without one, all are listed
    connector: Option<String>,
    /// Without one, its tasks are listed
    verb: Option<Verb>,
    /// For delete: remove its triggers, logging tables and offsets now
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    client: client::Options,
}

pub fn run(Arguments { connector, verb, purge, client: options }: Arguments) -> anyhow::Result<()> {
    only_with("delete", "--purge", purge && verb != Some(Verb::Delete))?;
    let client = Client::new(&options);
    let Some(name) = connector else { return list(&client, options.json) };
    let (method, route, query, done) = match verb {
        None => return show(&client, &name, options.json),
        Some(Verb::Config) => {
            say!("{:#}", client.get(&["connectors", &name, "config"])?);
            return Ok(());
        }
        Some(Verb::Pause) => ("PUT", "pause", "", "paused"),
        Some(Verb::Resume) => ("PUT", "resume", "", "resumed"),
        Some(Verb::Stop) => ("PUT", "stop", "", "stopped"),
        Some(Verb::Restart) => ("POST", "restart", "?includeTasks=true", "restarted"),
        Some(Verb::Delete) => ("DELETE", "", if purge { "?purge=true" } else { "" }, "deleted"),
    };
    let reply = client.send(method, &["connectors", &name, route], query, None)?;
    match options.json {
        true => say!("{reply:#}"),
        false => say!("{}: {done}", harmless(&name)),
    }
    ensure!(
        !purge || reply.is_null(),
        "Its objects are not removed yet. Spile goes on trying, and spile cluster shows why"
    );
    Ok(())
}

fn list(client: &Client, json: bool) -> anyhow::Result<()> {
    let all = client.send("GET", &["connectors"], "?expand=status&expand=info", None)?;
    if json {
        say!("{all:#}");
        return Ok(());
    }
    let connectors = || all.as_object().into_iter().flatten();
    let rows = connectors().map(|(name, connector)| {
        let tasks = items(&connector["status"]["tasks"]);
        let running = tasks.iter().filter(|task| task["state"] == "RUNNING").count();
        vec![
            name.clone(),
            text(&connector["info"]["config"]["connector.class"]).into(),
            text(&connector["status"]["connector"]["state"]).into(),
            format!("{running} of {}", tasks.len()),
            HumanCount(tasks.iter().map(|task| number(&task["backlog"])).sum()).to_string(),
            seconds(tasks.iter().map(|task| number(&task["lag_ms"])).max().unwrap_or(0)),
        ]
    });
    let heading = ["CONNECTOR", "CLASS", "STATE", "TASKS RUNNING", "BACKLOG", "LAG"];
    print_columns(&mut std::io::stdout().lock(), heading, rows)?;
    connectors().try_for_each(|(_, connector)| print_traces(&connector["status"]))
}

fn show(client: &Client, name: &str, json: bool) -> anyhow::Result<()> {
    let status = client.get(&["connectors", name, "status"])?;
    if json {
        say!("{status:#}");
        return Ok(());
    }
    say!("{}: {}\n", harmless(name), text(&status["connector"]["state"]));
    let rows = items(&status["tasks"]).iter().map(|task| {
        vec![
            task["id"].to_string(),
            text(&task["state"]).into(),
            text(&task["worker_id"]).into(),
            HumanCount(number(&task["backlog"])).to_string(),
            seconds(number(&task["lag_ms"])),
        ]
    });
    let heading = ["TASK", "STATE", "WORKER", "BACKLOG", "LAG"];
    print_columns(&mut std::io::stdout().lock(), heading, rows)?;
    print_traces(&status)
}

fn print_traces(status: &Value) -> anyhow::Result<()> {
    for part in [&status["connector"]].into_iter().chain(items(&status["tasks"])) {
        if let Some(trace) = part["trace"].as_str() {
            say!("\n{}: {}", harmless(text(&status["name"])), harmless_lines(trace));
        }
    }
    Ok(())
}
