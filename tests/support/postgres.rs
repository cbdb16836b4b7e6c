//! A throwaway PostgreSQL server from Debian's package, on loopback.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempDir};
use xtask::process::{Process, free_port, output};

pub struct Postgres {
    pub port: u16,
    process: Process,
    _directory: TempDir,
}

impl Postgres {
    pub fn start() -> Result<Self> {
        let (directory, port) = (TempDir::with_prefix("spile-postgres-")?, free_port());
        let versions = std::fs::read_dir("/usr/lib/postgresql")?
            .flatten()
            .map(|version| version.path().join("bin"));
        let programs = versions
            .filter(|programs| programs.join("initdb").exists())
            .max()
            .context("No PostgreSQL server is installed")?;
        let mut user = directory.path().metadata()?.uid();
        // PostgreSQL refuses to run as root.
        if user == 0 {
            user = output(Command::new("id").args(["-u", "postgres"]))?.trim().parse()?;
            chown(&directory, Some(user), None)?;
        }
        let program = |name: &str| {
            let mut command = Command::new(programs.join(name));
            command.uid(user).current_dir(&directory).args(["-D", "data"]);
            command
        };
        output(program("initdb").args([
            "--username=postgres",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
        ]))?;
        let mut server = program("postgres");
        server.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        server.args([
            "--wal_level=logical",
            "--fsync=off",
            "--shared_buffers=1GB",
            "--max_wal_size=8GB",
        ]);
        let mut process = Process::spawn(&mut server, &directory.path().join("postgres.log"))?;
        process.await_line("ready to accept connections")?;
        Ok(Self { port, process, _directory: directory })
    }

    /// Returns the rows of the queries among them, with bars between values.
    pub fn run(&self, statements: &[String]) -> Result<String> {
        let script = NamedTempFile::new()?;
        std::fs::write(&script, statements.join(";\n"))?;
        let mut client = Command::new("psql");
        client.args([
            "-XAtq",
            "-v",
            "ON_ERROR_STOP=1",
            "-h",
            "127.0.0.1",
            "-U",
            "postgres",
            "-p",
            &self.port.to_string(),
        ]);
        output(client.arg("-f").arg(script.path()))
    }
}

impl Drop for Postgres {
    /// SIGKILL would leave its shared memory behind.
    fn drop(&mut self) {
        let _ = self.process.signal("QUIT").and_then(|()| self.process.await_exit());
    }
}
