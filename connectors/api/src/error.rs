//! The one error type, and the one policy that says what the worker does about it.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The settings cannot work.
    Config,
    /// A server refused the credentials.
    Login,
    /// A server cannot be reached, or the outcome of a request is unknown.
    Unavailable,
    /// Another task has taken over.
    Fenced,
    /// A lock, a deadlock or an overload turned one statement away.
    Busy,
    /// The table or its recording has changed, so what was planned must be planned again.
    Outdated,
    /// A privilege is missing.
    Denied,
    /// Changes may have gone unrecorded.
    Gap,
    /// A table or a value cannot be captured as configured.
    Data,
    /// A server refused a request for a reason that Spile does not know.
    Unexpected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// Drop every connection, wait, and start again from the committed offsets.
    RestartTask,
    /// Try this table again later. The others go on.
    RetryTable,
    /// Set this table aside until an operator acts. The others go on.
    FailTable,
    /// Stop the task until an operator acts.
    FailTask,
}

impl ErrorKind {
    pub fn response(self) -> Response {
        match self {
            // A fenced task starts again only if the cluster still assigns it to this worker.
            Self::Unavailable | Self::Fenced => Response::RestartTask,
            Self::Busy | Self::Outdated => Response::RetryTable,
            Self::Denied | Self::Gap | Self::Data | Self::Unexpected => Response::FailTable,
            // Repeating a refused login would lock the account.
            Self::Config | Self::Login => Response::FailTask,
        }
    }

    /// Whether waiting can cure it.
    pub fn is_passing(self) -> bool {
        matches!(self.response(), Response::RestartTask | Response::RetryTable)
    }

    fn usual_remedy(self) -> &'static str {
        match self {
            Self::Config => "Correct the configuration.",
            Self::Login => {
                "Correct the user or the password. If neither the config nor its secret changes, \
                 restart the connector and its tasks."
            }
            Self::Unavailable => "Check the address, the network and the server.",
            Self::Fenced => "Nothing to do, unless two clusters share one group.id.",
            Self::Busy => "If it lasts, look for a long transaction or an overload in the source.",
            Self::Denied => "Grant the privilege, then restart the task.",
            Self::Outdated => "Nothing to do: Spile follows the change.",
            Self::Gap => {
                "Heal the gap with POST /connectors/{name}/tables/{table}/replicate, or set \
                 snapshot.mode to when_needed."
            }
            Self::Data | Self::Unexpected => "Remove the cause, then restart the task.",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub cause: String,
    pub remedy: String,
    /// The setting that validation shows this error at.
    pub setting: Option<&'static str>,
}

impl Error {
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self { kind, cause: cause.into(), remedy: kind.usual_remedy().into(), setting: None }
    }

    /// Replaces the kind's usual remedy with a more exact one.
    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: remedy.into(), ..self }
    }

    /// Blames a setting, unless one is blamed already.
    pub fn about(self, setting: &'static str) -> Self {
        Self { setting: self.setting.or(Some(setting)), ..self }
    }

    /// Says what was being done.
    pub fn during(self, activity: impl fmt::Display) -> Self {
        Self { cause: format!("{activity}: {}", self.cause), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", self.cause.trim_end_matches('.'), self.remedy)
    }
}

impl std::error::Error for Error {}
