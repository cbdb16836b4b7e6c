//! The contract for the commands that work without a worker.

use async_trait::async_trait;
use serde::Serialize;

use crate::{Error, Result, TableId};

/// What capturing a table would mean.
#[derive(Debug, Serialize)]
pub struct TablePlan {
    #[serde(skip)]
    pub id: TableId,
    pub rows: u64,
    pub key: Vec<String>,
    /// How its changes are recorded, or why they cannot be.
    pub capture: String,
    pub objects: Vec<String>,
    /// A copy needs only those for SELECT.
    pub grants: Vec<String>,
}

#[derive(Clone, Copy)]
pub enum Script {
    Install,
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// It could not be found out.
    Unknown,
    Warning,
    Error,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: String,
    pub severity: Severity,
    pub detail: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub remedy: String,
}

impl Finding {
    pub fn new(severity: Severity, check: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { check: check.into(), severity, detail: detail.into(), remedy: String::new() }
    }

    pub fn of(severity: Severity, check: impl Into<String>, error: Error) -> Self {
        Self::new(severity, check, error.cause).remedy(error.remedy)
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: remedy.into(), ..self }
    }
}

/// Objects that some connector has left in the source, for one table.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Installed {
    pub id: String,
    pub owner: Option<String>,
    pub table: Option<String>,
    /// The database that they were installed in, if it is not this one.
    pub copied_from: Option<String>,
    /// Others depend on these, so they can go only with all the rest.
    pub shared: bool,
    /// The statements that remove them, in order.
    pub removal: Vec<String>,
}

#[async_trait]
pub trait Tools: Send {
    /// Changes nothing.
    async fn plan(&mut self) -> Result<Vec<TablePlan>>;

    /// Statements for a DBA.
    async fn script(&mut self, _: Script) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Checks all that it can, on scratch objects that it removes again. `writer` is the name and
    /// password of a second user, who stands for the application.
    async fn doctor(&mut self, writer: Option<(&str, &str)>) -> Vec<Finding>;

    /// Whatever this user can see, whichever connector installed it.
    async fn installed(&mut self) -> Result<Vec<Installed>> {
        Ok(Vec::new())
    }

    async fn remove(&mut self, _: &Installed) -> Result<()> {
        Ok(())
    }
}
