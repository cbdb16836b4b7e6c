//! Restores a log backup through a Backint agent, by way of a pipe, into a temporary file.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rustix::fs::{CWD, Mode, mkfifoat};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::Command;

const MAX_REPLY_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Agent {
    pub program: PathBuf,
    pub parameter_file: Option<PathBuf>,
    pub user: String,
    pub timeout: Duration,
    pub scratch: PathBuf,
}

/// A backslash escapes only a quote, so some texts cannot be written at all.
fn quoted(text: &str) -> std::io::Result<String> {
    match text.contains(char::is_control) || text.ends_with('\\') {
        true => Err(std::io::Error::other(format!("{text:?} cannot be passed to an agent"))),
        false => Ok(format!("\"{}\"", text.replace('"', "\\\""))),
    }
}

impl Agent {
    /// `None` if the agent does not have it. More than `max_bytes` is an error.
    pub async fn restore(
        self,
        id: String,
        name: String,
        max_bytes: u64,
    ) -> std::io::Result<Option<File>> {
        let late = |_| {
            std::io::Error::other(format!(
                "it did not finish within backint.timeout.ms ({:?})",
                self.timeout
            ))
        };
        tokio::time::timeout(self.timeout, self.run(&id, &name, max_bytes)).await.map_err(late)?
    }

    async fn run(&self, id: &str, name: &str, max_bytes: u64) -> std::io::Result<Option<File>> {
        std::fs::create_dir_all(&self.scratch)?;
        let directory = tempfile::tempdir_in(&self.scratch)?;
        let [pipe_path, input, output] =
            ["pipe", "input", "output"].map(|name| directory.path().join(name));
        mkfifoat(CWD, &pipe_path, Mode::RUSR | Mode::WUSR)?;
        let request = [id, name, &pipe_path.to_string_lossy()]
            .map(quoted)
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?;
        writeln!(
            File::create(&input)?,
            "#SOFTWAREID \"backint 1.04\" \"Spile\"\n#EBID {}",
            request.join(" ")
        )?;
        let source = pipe::OpenOptions::new().open_receiver(&pipe_path)?;
        // Held until the agent ends, or the pipe would seem to end before the agent has opened it.
        let holder = pipe::OpenOptions::new().open_sender(&pipe_path)?;

        let mut command = Command::new(&self.program);
        command.args(["-f", "restore", "-u", &self.user, "-i"]).arg(&input).arg("-o").arg(&output);
        self.parameter_file.iter().for_each(|file| _ = command.arg("-p").arg(file));
        std::env::vars_os()
            .filter(|(name, _)| name.to_string_lossy().starts_with("SPILE_"))
            .for_each(|(name, _)| _ = command.env_remove(name));
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let mut copy = tokio::fs::File::from_std(tempfile::tempfile_in(&self.scratch)?);
        let receive = async {
            match tokio::io::copy_buf(
                &mut tokio::io::BufReader::with_capacity(1 << 20, source.take(max_bytes + 1)),
                &mut copy,
            )
            .await?
                > max_bytes
            {
                true => Err(std::io::Error::other(format!(
                    "it sent more than the backup's {max_bytes} bytes"
                ))),
                false => copy.flush().await,
            }
        };
        let (status, ()) =
            tokio::try_join!(async { child.wait().await.inspect(|_| drop(holder)) }, receive)?;

        let mut reply = Vec::new();
        if let Ok(file) = tokio::fs::File::open(&output).await {
            file.take(MAX_REPLY_BYTES).read_to_end(&mut reply).await?;
        }
        // An agent can end with 0 and still report an error.
        let reply = String::from_utf8_lossy(&reply);
        let says =
            |keyword| reply.lines().any(|line| line.split_whitespace().next() == Some(keyword));
        match (says("#ERROR"), says("#NOTFOUND"), says("#RESTORED") && status.success()) {
            (false, true, _) => Ok(None),
            (false, _, true) => Ok(Some(copy.into_std().await)),
            _ => Err(std::io::Error::other(format!(
                "it ended with {status}, and said: {:.300}",
                reply.trim().replace('\n', " ")
            ))),
        }
    }
}
