//! What is asked of a verification, and what it finds. The table's offset holds its last one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    pub id: String,
    /// Only the rows that meet this SQL condition.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    pub repair: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Verdict {
    Waiting,
    #[default]
    Running,
    Equal,
    Different,
    Repaired,
    /// It cannot be judged.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    /// `missing`, `extra` or `differing`.
    pub kind: String,
    /// As in the topic.
    pub key: String,
    pub columns: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verification {
    #[serde(flatten)]
    pub request: Request,
    pub state: Verdict,
    /// Rows of the source.
    pub compared: u64,
    /// Keys that were left out, as they changed meanwhile.
    pub changed: u64,
    pub missing: u64,
    pub extra: u64,
    pub differing: u64,
    pub repaired: u64,
    pub samples: Vec<Sample>,
    /// What could not be judged or repaired, and why.
    pub reason: Option<String>,
    pub finished_ms: Option<i64>,
}

impl Verification {
    pub fn of(request: Request, state: Verdict) -> Self {
        Self { request, state, ..Self::default() }
    }

    pub fn differences(&self) -> u64 {
        self.missing + self.extra + self.differing
    }

    pub fn is_done(&self) -> bool {
        !matches!(self.state, Verdict::Waiting | Verdict::Running)
    }
}
