//! Runs and watches child processes.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("Cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed with {status}");
    Ok(())
}

/// Returns standard output, and shows both streams only on failure.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("Cannot run {command:?}"))?;
    let [out, errors] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{command:?} failed with {}:\n{out}{errors}", output.status);
    Ok(out.into())
}

/// A loopback port below the range that outgoing connections use, so that it stays free while
/// its server restarts.
pub fn free_port() -> u16 {
    static TRIED: AtomicU16 = AtomicU16::new(0);
    let start = (std::process::id() % 100) as u16 * 120;
    let candidates = std::iter::repeat_with(|| {
        20_000 + (start + TRIED.fetch_add(1, Ordering::Relaxed)) % 12_000
    });
    let mut free = candidates
        .take(12_000)
        .filter(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok());
    free.next().expect("some loopback port is free")
}

/// Asks until `probe` has an answer.
pub fn wait_for<T>(
    what: &str,
    patience: Duration,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        if let Some(answer) = probe()? {
            return Ok(answer);
        }
        ensure!(Instant::now() < deadline, "Waited {patience:?} in vain for: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A server that is killed when this is dropped. Its output goes to a file.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::create(log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        Ok(Self {
            child: command.spawn().with_context(|| format!("Cannot start {command:?}"))?,
            log: log.into(),
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into()
    }

    /// Returns the first line of the log that contains `text`.
    pub fn await_line(&mut self, text: &str) -> Result<String> {
        let found = wait_for(text, Duration::from_secs(120), || {
            let exit = self.child.try_wait()?;
            match (self.log().lines().find(|line| line.contains(text)), exit) {
                (None, Some(status)) => bail!("The process ended with {status}"),
                (line, _) => Ok(line.map(String::from)),
            }
        });
        found.with_context(|| format!("No line with {text:?} in:\n{}", self.log()))
    }

    /// `name` is as for `kill -s`.
    pub fn signal(&self, name: &str) -> Result<()> {
        run(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.id().to_string()]))
    }

    pub fn await_exit(&mut self) -> Result<ExitStatus> {
        wait_for("the process to end", Duration::from_secs(120), || Ok(self.child.try_wait()?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the end of {}\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}
