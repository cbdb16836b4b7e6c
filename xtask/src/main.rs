//! `cargo xtask`: the commands for working on Spile.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use clap::Parser;
use xtask::broker::{self, Broker};
use xtask::peers::{
    self, CHROMIUM, COMPOSE, CURL, JAVA, MAVEN, NODE, POSTGRES, PROMETHEUS, PYTHON,
};
use xtask::process::{output, run};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test, with a real Kafka broker and the other peers
    Test {
        /// For the test binaries, such as part of a test's name
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run rustfmt, clippy, and the linters for the peers' scripts
    Lint,
    /// Run a throwaway Kafka broker in the foreground
    Kafka {
        #[arg(long, default_value_t = 9092)]
        port: u16,
    },
    /// Run three workers with every connector under random faults
    Torture {
        #[arg(long, default_value_t = 1)]
        seed: u64,
        /// A round that has begun is finished
        #[arg(long, default_value_t = 20)]
        minutes: u64,
    },
    /// Build a release archive in target/dist, and run the demo from it
    Dist,
    /// Compare Spile with Debezium. `-- --help` lists the options
    Bench {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

fn main() -> Result<()> {
    std::env::set_current_dir(peers::root())?;
    match Task::parse() {
        Task::Test { arguments } => test(&arguments),
        Task::Lint => lint(),
        Task::Kafka { port } => kafka(port),
        Task::Torture { seed, minutes } => {
            peers::require(&[JAVA, MAVEN])?;
            run(cargo("test --locked --workspace --test e2e -- --ignored --nocapture torture::")
                .env(xtask::TORTURE_SEED, seed.to_string())
                .env(xtask::TORTURE_MINUTES, minutes.to_string()))
        }
        Task::Dist => {
            let commit = output(Command::new("git").args(["describe", "--always", "--dirty"]))?;
            run(cargo("build --locked --release --target-dir target")
                .env("SPILE_COMMIT", commit.trim()))?;
            let archive =
                xtask::dist::pack("target/release/spile".as_ref(), "target/dist".as_ref())?;
            println!("{}", archive.display());
            Ok(())
        }
        Task::Bench { arguments } => {
            peers::require(&[JAVA, MAVEN, POSTGRES])?;
            run(cargo("bench --locked --bench side_by_side --").args(arguments))
        }
    }
}

fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // Build scripts watch the variables that `cargo run` set for this program, and would run again.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            command.env_remove(name);
        }
    }
    command.args(arguments.split(' '));
    command
}

fn test(arguments: &[String]) -> Result<()> {
    peers::require(&[JAVA, MAVEN, NODE, PYTHON, CURL, COMPOSE, POSTGRES, CHROMIUM, PROMETHEUS])?;
    // Fetched now, so that tests in parallel do not race to do it.
    peers::class_path("connect")?;
    peers::class_path("flink")?;
    peers::class_path("sink")?;
    peers::apicurio()?;
    peers::python("python")?;
    peers::npm(&["ci"])?;
    run(&mut cargo("test --locked --workspace --no-run"))?;
    let broker = Broker::start(&broker::Options::default())?;
    let mut tests = cargo("test --locked --workspace --no-fail-fast -- --include-ignored");
    if std::env::var_os("SPILE_TEST_DATA").is_none() {
        println!(
            "The tests named shared_data_* are left out, as SPILE_TEST_DATA names no folder of samples."
        );
        tests.args(["--skip", "shared_data_"]);
    }
    run(tests.args(arguments).env(broker::ADDRESS_VARIABLE, &broker.address))
}

fn lint() -> Result<()> {
    peers::require(&[JAVA, MAVEN, NODE, PYTHON])?;
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("clippy --locked --workspace --all-targets -- -D warnings"))?;
    peers::npm(&["ci"])?;
    peers::npm(&["run", "lint"])?;
    run(peers::python("ruff")?.args(["check", "--no-cache"]).arg(peers::directory("python")))?;
    ["connect", "flink", "kafka"].into_iter().try_for_each(lint_java)
}

fn lint_java(peer: &str) -> Result<()> {
    let mut javac = Command::new("javac");
    javac
        .args(["-Xlint:all,-path,-processing", "-Werror", "-d", "target/peers/classes", "-cp"])
        .arg(peers::class_path(peer)?);
    let files = std::fs::read_dir(peers::directory(peer))?.flatten().map(|entry| entry.path());
    run(javac
        .args(files.filter(|file| file.extension().is_some_and(|extension| extension == "java"))))
}

fn kafka(port: u16) -> Result<()> {
    peers::require(&[JAVA, MAVEN])?;
    let directory = peers::root().join(format!("target/kafka-{port}"));
    // Before its data is wiped, in case the last one is still running.
    drop(anyhow::Context::context(
        std::net::TcpListener::bind(("127.0.0.1", port)),
        "The port is taken. Choose another with --port",
    )?);
    let _ = std::fs::remove_dir_all(&directory);
    std::fs::create_dir_all(&directory)?;
    let properties = broker::prepare(
        &directory,
        port,
        &broker::Node::create_standalone(),
        &broker::Options::default(),
    )?;
    println!("Kafka will listen at 127.0.0.1:{port}, and starts empty each time. Ctrl-C ends it.");
    // In place of this process, so that any signal reaches the broker.
    Err(broker::command(&properties, &[])?.exec().into())
}
