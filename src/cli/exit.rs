//! Exit codes that let a script tell failures apart.

use std::fmt;
use std::process::ExitCode;

pub const HELP: &str = "Exit codes:
  1  It failed, or was refused
  2  The arguments are wrong
  3  No worker answers, or it is still starting
  5  The login is missing or may not do this
  6  apply --check found differences
  Multiples of 4 are the findings of verify";

#[derive(Clone, Copy, Debug)]
pub enum Exit {
    Failed = 1,
    Usage = 2,
    Unreachable = 3,
    Denied = 5,
    Differs = 6,
}

/// For an option that only one verb takes, which clap cannot check.
pub fn only_with(verb: &str, option: &str, misplaced: bool) -> Result<(), Failure> {
    match misplaced {
        true => Err(Exit::Usage.with(format!("{option} goes with {verb} only"))),
        false => Ok(()),
    }
}

/// An error, or the context of one, that chooses the exit code.
#[derive(Debug)]
pub struct Failure(Exit, String);

impl Exit {
    pub fn with(self, message: impl Into<String>) -> Failure {
        Failure(self, message.into())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}

pub fn code(error: &anyhow::Error) -> ExitCode {
    (error.downcast_ref().map_or(Exit::Failed, |Failure(exit, _)| *exit) as u8).into()
}
