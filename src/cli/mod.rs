//! The command line.

mod apply;
mod cds;
mod client;
mod cluster;
mod connectors;
mod demo;
mod doctor;
mod exit;
mod maintenance;
mod objects;
mod offline;
mod plan;
mod print;
mod search;
mod sim;
mod sql;
mod tables;
mod tail;
mod trial;
mod verify;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::settings::worker::WorkerConfig;
use crate::worker::Worker;

/// Streams SAP HANA tables into Kafka.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a simulated HANA, an embedded broker, a worker and a workload in one process
    #[command(after_help = examples(&["demo", "demo --seconds 10"]))]
    Demo(demo::Arguments),
    /// Run a worker
    #[command(after_help = examples(&["worker worker.properties"]))]
    Worker {
        /// A .properties or .toml file. SPILE_* variables override it
        file: Option<PathBuf>,
    },
    /// List the workers, and what deleted connectors have left
    #[command(after_help = examples(&["cluster --worker https://spile.example.com:8083"]))]
    Cluster(client::Options),
    /// List the connectors, or show, pause, resume, stop, restart or delete one
    #[command(after_help = examples(&["connectors", "connectors erp pause", "connectors erp delete --purge"]))]
    Connectors(connectors::Arguments),
    /// Create or change connectors from files, and show the differences
    #[command(after_help = examples(&["apply -f erp.json", "apply -f connectors/ --check"]))]
    Apply(apply::Arguments),
    /// Search a source's tables by name and description
    #[command(after_help = examples(&["search erp.json sales header"]))]
    Search(search::Arguments),
    /// List a connector's tables, or load, replicate, suspend, resume, stop or rewind them
    #[command(after_help = examples(&["tables erp", "tables erp replicate SAPHANADB.VBAK --wait", "tables erp rewind --all --to 2027-01-04T09:30:00+01:00"]))]
    Tables(tables::Arguments),
    /// Show a table's latest changes in Kafka
    #[command(after_help = examples(&["tail erp SAPHANADB.VBAK --follow"]))]
    Tail(tail::Arguments),
    /// Show the latest statements on a connector's DDL topic
    #[command(after_help = examples(&["ddl erp", "ddl erp SAPHANADB.VBAK"]))]
    Ddl(tail::DdlArguments),
    /// Compare a connector's topics with the source, and repair them
    Verify(verify::Arguments),
    /// Take the triggers away for a transport or an upgrade, and bring them back
    #[command(after_help = examples(&["maintenance begin", "maintenance end erp"]))]
    Maintenance(maintenance::Arguments),
    /// Show the tables, triggers, grants, topics and ACLs that a config means. It changes nothing
    #[command(after_help = examples(&["plan erp.json", "plan erp.json --sql install"]))]
    Plan(plan::Arguments),
    /// Check a config against its server, and list every problem with its remedy
    #[command(after_help = examples(&["doctor erp.json"]))]
    Doctor(doctor::Arguments),
    /// Run a config's filters, script and transforms on sample rows, and print the messages
    #[command(after_help = examples(&["try erp.json --rows 10", "try erp.json --samples changes.jsonl"]))]
    Try(trial::Arguments),
    /// List or remove Spile's objects in a database, without a worker
    #[command(after_help = examples(&["objects erp.json --remove all"]))]
    Objects(objects::Arguments),
    /// Check the sources of CDS views, without a server
    #[command(after_help = examples(&["cds check zi_supplier.ddls.asddls"]))]
    Cds(cds::Arguments),
    /// Run the HANA simulator. Log in as SYSTEM with the password Manager1
    #[command(after_help = examples(&["sim --workload", "sim --odata 127.0.0.1:8000 --log-dir redo"]))]
    Sim(sim::Arguments),
    /// Run SQL on a HANA or the simulator
    #[command(after_help = examples(&["sql hdbsql://SYSTEM@127.0.0.1:39017 \"SELECT * FROM SAPHANADB.LFA1\""]))]
    Sql(sql::Arguments),
    /// Print a script that completes commands and options in a shell
    #[command(after_help = examples(&["completions bash > ~/.local/share/bash-completion/completions/spile"]))]
    Completions { shell: clap_complete::Shell },
}

fn examples(lines: &[&str]) -> String {
    lines.iter().fold("Examples:".into(), |text, line| format!("{text}\n  spile {line}"))
}

pub fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(run(command));
        // A call to an unreachable broker may still be waiting for its time-out.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(code) => code,
        // The reader has seen enough, as with `| head`.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            exit::code(&error)
        }
    }
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    let outcome = match command {
        Command::Verify(arguments) => return verify::run(arguments),
        Command::Cds(arguments) => return cds::run(arguments),
        Command::Demo(arguments) => demo::run(arguments, on_signal()?).await,
        Command::Worker { file } => {
            let shutdown = on_signal()?;
            Worker::bind(WorkerConfig::load(file.as_deref())?).await?.run(shutdown).await
        }
        Command::Cluster(options) => cluster::run(&options),
        Command::Connectors(arguments) => connectors::run(arguments),
        Command::Apply(arguments) => apply::run(arguments),
        Command::Search(arguments) => search::run(arguments),
        Command::Tail(arguments) => tail::run(arguments),
        Command::Ddl(arguments) => tail::ddl(arguments),
        Command::Completions { shell } => {
            // The generator panics when it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "spile", &mut script);
            Ok(io::Write::write_all(&mut io::stdout(), &script)?)
        }
        Command::Tables(arguments) => tables::run(arguments),
        Command::Maintenance(arguments) => maintenance::run(arguments),
        Command::Plan(arguments) => plan::run(arguments).await,
        Command::Doctor(arguments) => doctor::run(arguments).await,
        Command::Try(arguments) => trial::run(arguments).await,
        Command::Objects(arguments) => objects::run(arguments).await,
        Command::Sim(arguments) => sim::run(arguments, on_signal()?).await,
        Command::Sql(arguments) => sql::run(arguments).await,
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

/// Is cancelled by SIGTERM or Ctrl-C.
fn on_signal() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => trigger.cancel(),
            _ = interrupt.recv() => trigger.cancel(),
        }
    });
    Ok(shutdown)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_in_the_help_and_the_manual_parse() {
        let root = Arguments::command();
        let help = |command: &clap::Command| match command.get_after_help() {
            Some(help) => help.to_string(),
            None => panic!("{} has no example", command.get_name()),
        };
        let pages = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
        let pages = pages.filter_map(|path| std::fs::read_to_string(path).ok());
        let texts: Vec<_> = root.get_subcommands().map(help).chain(pages).collect();
        let lines = texts.iter().flat_map(|text| text.lines()).map(str::trim);
        let examples: Vec<_> = lines.filter(|line| line.starts_with("spile ")).collect();
        assert!(examples.len() > 50);
        for example in examples {
            // A quoted argument counts as one word.
            let plain = example.split('"').step_by(2).collect::<Vec<_>>().join("QUOTED");
            let words =
                plain.split_whitespace().take_while(|word| !matches!(*word, ">" | "#" | "&" | "|"));
            Arguments::try_parse_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }
}
