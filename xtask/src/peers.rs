//! Fetches the programs that tests/peers pins, once, into the build directory.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::output;

/// A command that must work, and how to get it on Debian or Ubuntu.
pub struct Prerequisite(&'static [&'static str], &'static str);

pub const JAVA: Prerequisite =
    Prerequisite(&["javac", "--release", "17", "--version"], "default-jdk-headless");
pub const MAVEN: Prerequisite = Prerequisite(&["mvn", "--version"], "maven");
pub const NODE: Prerequisite = Prerequisite(&["npm", "--version"], "npm");
pub const PYTHON: Prerequisite =
    Prerequisite(&["python3", "-c", "import ensurepip"], "python3-venv");
pub const CURL: Prerequisite = Prerequisite(&["curl", "--version"], "curl");
pub const COMPOSE: Prerequisite = Prerequisite(&["docker-compose", "version"], "docker-compose");
pub const CHROMIUM: Prerequisite = Prerequisite(&["chromium", "--version"], "chromium");
pub const PROMETHEUS: Prerequisite = Prerequisite(&["promtool", "--version"], "prometheus");
pub const POSTGRES: Prerequisite =
    Prerequisite(&["sh", "-c", "ls /usr/lib/postgresql/*/bin/initdb"], "postgresql");

/// Names everything that is missing at once.
pub fn require(prerequisites: &[Prerequisite]) -> Result<()> {
    let missing = prerequisites.iter().filter(|Prerequisite(command, _)| {
        output(Command::new(command[0]).args(&command[1..])).is_err()
    });
    let (commands, packages): (Vec<_>, Vec<_>) =
        missing.map(|Prerequisite(command, package)| (command.join(" "), *package)).unzip();
    ensure!(
        commands.is_empty(),
        "These commands must work first:\n  {}\nOn Debian or Ubuntu: sudo apt-get install {}",
        commands.join("\n  "),
        packages.join(" ")
    );
    Ok(())
}

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

pub fn directory(peer: &str) -> PathBuf {
    root().join("tests/peers").join(peer)
}

/// Runs `install` unless it has run for the present content of the peer's `pins` file.
fn installed(
    peer: &str,
    pins: &str,
    install: impl FnOnce(&Path, &Path) -> Result<()>,
) -> Result<PathBuf> {
    let (pins, home) = (directory(peer).join(pins), root().join("target/peers").join(peer));
    let stamp = home.join("pins");
    if std::fs::read(&stamp).ok() != Some(std::fs::read(&pins)?) {
        eprintln!("Fetching what {} pins", pins.display());
        let _ = std::fs::remove_dir_all(&home);
        std::fs::create_dir_all(&home)?;
        install(&pins, &home)?;
        std::fs::copy(&pins, stamp)?;
    }
    Ok(home)
}

/// A `java` command with the peer's jars on its class path.
pub fn java(peer: &str) -> Result<Command> {
    let mut command = Command::new("java");
    command.arg("-cp").arg(class_path(peer)?);
    Ok(command)
}

pub fn class_path(peer: &str) -> Result<PathBuf> {
    let home = installed(peer, "pom.xml", |pom, home| run_maven(pom, home, "copy-dependencies"));
    Ok(home?.join("*"))
}

/// The jar that starts Apicurio's registry.
pub fn apicurio() -> Result<PathBuf> {
    let home =
        installed("apicurio", "pom.xml", |pom, home| run_maven(pom, home, "unpack-dependencies"))?;
    let mut files = std::fs::read_dir(home)?.flatten().map(|entry| entry.path());
    anyhow::Context::context(
        files.find(|file| file.to_string_lossy().ends_with("-runner.jar")),
        "Apicurio's archive holds no runner",
    )
}

fn run_maven(pom: &Path, home: &Path, goal: &str) -> Result<()> {
    let mut maven = Command::new("mvn");
    maven.args(["--quiet", "--batch-mode", "-DincludeScope=runtime", "--file"]).arg(pom);
    maven.arg(format!("org.apache.maven.plugins:maven-dependency-plugin:3.11.0:{goal}"));
    output(maven.args(
        ["outputDirectory", "markersDirectory"].map(|name| format!("-D{name}={}", home.display())),
    ))
    .map(drop)
}

/// A program from the Python peers' virtual environment.
pub fn python(program: &str) -> Result<Command> {
    let home = installed("python", "requirements.txt", |requirements, home| {
        output(Command::new("python3").args(["-m", "venv"]).arg(home))?;
        output(
            Command::new(home.join("bin/pip")).args(["install", "--requirement"]).arg(requirements),
        )
        .map(drop)
    });
    Ok(Command::new(home?.join("bin").join(program)))
}

pub fn npm(arguments: &[&str]) -> Result<()> {
    ["hdb", "console"].into_iter().try_for_each(|peer| {
        output(Command::new("npm").args(arguments).current_dir(directory(peer))).map(drop)
    })
}
