use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use xtask::process::Process;

use super::Rest;

/// A `spile worker` process.
pub struct Worker {
    pub process: Process,
    pub rest: Rest,
    _directory: TempDir,
}

impl Worker {
    /// Returns as soon as the process runs. `settings` are lines of a properties file.
    pub fn spawn(settings: &str, variables: &[(&str, &str)]) -> Self {
        Self::spawn_command(Self::create_command().envs(variables.iter().copied()), settings)
    }

    /// `SPILE_TEST_BINARY` names another build to test, such as the last release.
    pub fn create_command() -> Command {
        let binary = std::env::var("SPILE_TEST_BINARY");
        Command::new(binary.as_deref().unwrap_or(env!("CARGO_BIN_EXE_spile")))
    }

    pub fn spawn_command(command: &mut Command, settings: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("worker.properties");
        let defaults = format!(
            "listeners=http://127.0.0.1:0\ncluster.key=a key for tests only\nstate.dir={}",
            directory.path().display()
        );
        std::fs::write(&file, format!("{defaults}\n{settings}")).unwrap();
        command.arg("worker").arg(file);
        let process = Process::spawn(command, &directory.path().join("worker.log")).unwrap();
        Self { process, rest: Rest { url: String::new() }, _directory: directory }
    }

    pub fn ready(self) -> Self {
        let mut worker = self.listening();
        worker.process.await_line(r#""message":"ready""#).unwrap();
        worker
    }

    pub fn listening(mut self) -> Self {
        let line: Value =
            serde_json::from_str(&self.process.await_line(r#""message":"listening""#).unwrap())
                .unwrap();
        self.rest.url = format!("http://{}", line["address"].as_str().unwrap());
        self
    }

    pub fn start(settings: &str) -> Self {
        Self::spawn(settings, &[]).ready()
    }
}
