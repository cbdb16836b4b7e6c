//! The contract for streaming a task's tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{
    Ddl, Error, ErrorKind, Event, LoginGate, Notes, Recall, Result, Schema, Slice, TableId,
    Timestamp,
};

/// Where a table's stream stands: a flat map of primitives, as Connect stores offsets. It is
/// empty for a table that is not recorded, and otherwise carries its own format version.
/// The worker reserves the keys that start with `table_` or `load_`.
pub type Position = serde_json::Map<String, serde_json::Value>;

pub fn position_of(format: u32, offset: &impl Serialize) -> Position {
    let serde_json::Value::Object(members) = serde_json::json!(offset) else {
        unreachable!("an offset is a struct")
    };
    [("format".into(), format.into())].into_iter().chain(members).collect()
}

/// The reverse of [`position_of`].
pub fn read_position<T: DeserializeOwned>(format: u32, position: &Position) -> Result<T> {
    let outcome = match position.get("format").unwrap_or_default() {
        found if *found == format => T::deserialize(position).map_err(|error| error.to_string()),
        found => Err(format!("its format is {found}")),
    };
    outcome.map_err(|cause| {
        Error::new(ErrorKind::Data, format!("The offset cannot be read: {cause}"))
            .remedy("Use an offset that this release of Spile returned, or erase it to load the table again.")
    })
}

#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// Record from now on.
    Fresh,
    /// Go on here. It is a gap if any later change may be missing.
    At(&'a Position),
    /// Record nothing: the table is only to be copied.
    Copy,
}

pub enum Rewind {
    /// Members to lay over the present position.
    Position(Position),
    /// In UTC. Every change made at or after it is sent again.
    Time(Timestamp),
}

pub struct Opened {
    pub schema: Arc<Schema>,
    /// Where streaming goes on.
    pub position: Position,
    /// The recording there has been stopped, so none goes on until it has been read to its end.
    pub stopped: bool,
}

pub enum Read {
    Changes(Changes),
    /// No change is known to wait.
    Nothing,
    /// All that was recorded has been read, and nothing records any more.
    Ended {
        dropped: bool,
    },
}

/// A part of a table's stream.
#[derive(Default)]
pub struct Changes {
    /// Comes ahead of `events`, which have its schema.
    pub ddl: Option<Ddl>,
    pub events: Vec<Event>,
    /// Opening the table here yields exactly the changes that follow `events`.
    pub position: Position,
    /// The rows that must be read again for the topic to converge.
    pub reload: Option<Slice>,
}

/// What a source has to say of a table since it was last asked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Remarks {
    pub note: Option<String>,
    /// A gap that it heals by itself.
    pub gap: Option<String>,
    /// Changes that it found only by searching.
    pub unannounced: u64,
    /// The share of the source's retained log that lies behind the table's position.
    pub log_reserve: Option<f64>,
}

/// Reads tables for one task.
///
/// No cursor, snapshot or lock waits for the next call, and each result is bounded in
/// bytes. After an error whose response is `RetryTable`, the same call can be made again.
#[async_trait]
pub trait Source: Send {
    /// Called first, if the plugin stores rows.
    fn attach(&mut self, _: Arc<dyn Recall>) {}

    /// Allows further connections, which must log in through this gate.
    fn share_gate(&mut self, _: Arc<LoginGate>) {}

    fn remarks(&mut self, _: &TableId) -> Remarks {
        Remarks::default()
    }

    async fn open(&mut self, table: &TableId, start: Start<'_>) -> Result<Opened>;

    /// What the ABAP dictionary says of a table, which need not be open. A source that chooses
    /// its clients itself must always return notes, as `abap.clients` is refused without.
    async fn notes(&mut self, _: &TableId) -> Result<Option<Notes>> {
        Ok(None)
    }

    /// For each of these recorded tables, about how many changes wait, or its trouble.
    /// Zero means that `read` has nothing. Idle tables cost next to nothing.
    async fn poll(&mut self, tables: &[&TableId]) -> Result<Vec<Result<u64>>>;

    /// Reads about `max_rows` changes at most, so that one Kafka transaction can carry them.
    async fn read(&mut self, table: &TableId, max_rows: usize) -> Result<Read>;

    /// Whether `read` stands within a unit that a scheduled run must finish, whatever its events' times.
    fn is_midway(&self, _: &TableId) -> bool {
        false
    }

    /// About how many rows the table has, if it can be loaded as of its present position.
    /// If not, reading on leads to a position where it can. Nothing is read during a load.
    async fn loadable_rows(&mut self, table: &TableId) -> Result<Option<u64>>;

    /// Kafka has committed all before `position`, and no load has begun, so the source may discard
    /// it. Called again and again: each call does at most a small piece of clean-up.
    async fn acknowledge(&mut self, _: &TableId, _position: &Position) -> Result<()> {
        Ok(())
    }

    /// The position to go back to from `present`, which is never a later one. A target that is no
    /// longer kept is refused with the earliest that is. The table need not be open.
    async fn locate(&mut self, present: &Position, target: &Rewind) -> Result<Position>;

    /// A point in the table's stream behind every change that was committed before this call.
    /// `None` if reading on must come first.
    async fn mark(&mut self, table: &TableId) -> Result<Option<i64>>;

    /// Whether `read` has returned all that lies before the mark.
    async fn has_passed(&mut self, table: &TableId, mark: i64) -> Result<bool>;

    /// Ends the recording, so that `read` comes to its end.
    async fn finish(&mut self, table: &TableId) -> Result<()>;

    /// Removes all that was installed for the table, or leaves that to the keeper.
    /// `was_sent` is false if the table has no history here, so that nothing is known to be ours.
    async fn remove(&mut self, table: &TableId, was_sent: bool) -> Result<()>;

    /// Proves that the source answers, and if Spile writes to it, that it takes writes.
    async fn heartbeat(&mut self) -> Result<()>;

    /// Those of these committed transactions that have unread changes in `tables`, each with one
    /// such table.
    async fn unfinished(
        &mut self,
        _tables: &[&TableId],
        _transactions: &BTreeSet<i64>,
    ) -> Result<BTreeMap<i64, TableId>> {
        Ok(BTreeMap::new())
    }
}
