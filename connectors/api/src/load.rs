//! The contract for reading a table's rows.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Event, Position, Result, Schema};

/// Which rows a load reads. It is stored in offsets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Slice {
    /// The whole table, as the start of a new chain.
    All,
    /// The whole table, of which only what consumers lack is sent, within the chain.
    Differences,
    /// The whole table, for the row store alone.
    Baseline,
    /// The rows that meet a user's condition, or without one all rows.
    Matching(Option<String>),
    /// Rows that the source has named, in its own terms.
    Changed(String),
}

impl Slice {
    pub fn is_whole(&self) -> bool {
        matches!(self, Self::All | Self::Differences | Self::Baseline)
    }
}

#[derive(Clone)]
pub struct Job {
    pub schema: Arc<Schema>,
    /// Every chunk shows the table as of this position. If it is empty, each shows it as it is.
    pub as_of: Position,
    pub slice: Slice,
    /// The most rows to return at once. It can change from one read to the next.
    pub max_rows: usize,
}

impl Job {
    pub fn reads_same_rows(&self, other: &Self) -> bool {
        self.schema == other.schema && self.as_of == other.as_of && self.slice == other.slice
    }
}

/// A part of a load that can be read alone. Its cursors also serve in another process.
pub struct Chunk {
    pub cursor: String,
    /// Stands for this chunk and all after it.
    pub onwards: String,
}

pub struct Rows {
    pub events: Vec<Event>,
    /// The cursor for the rest of the chunk. `None` at its end.
    pub next: Option<String>,
    /// With the load's last rows: where the stream goes on, if the load has moved that.
    pub position: Option<Position>,
}

/// One connection that reads chunks, and holds nothing between calls.
///
/// An error of the kind `Outdated` means that the job can no longer be done as of its position.
#[async_trait]
pub trait Loader: Send {
    /// At least one chunk, which together cover `rest`: a chunk's `onwards`, or empty for all.
    async fn split(&mut self, job: &Job, rest: &str) -> Result<Vec<Chunk>>;

    async fn read(&mut self, job: &Job, cursor: &str) -> Result<Rows>;

    /// Whether a read waits longer for the network than for the database.
    fn is_distant(&self) -> bool {
        false
    }
}
