//! One row's change.

use crate::{Error, Schema, Tag, Text, Value};

/// One value for each column of the schema, in its order.
pub type Row = Vec<Value>;

/// A changed key is a `Delete` and a `Create`, each naming the other's key values in key order.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Read {
        after: Row,
    },
    Create {
        after: Row,
        old_key: Option<Vec<Value>>,
    },
    /// Without `before` where only keys are recorded. The row may then be newer than the change.
    Update {
        before: Option<Row>,
        after: Row,
    },
    Delete {
        before: Row,
        new_key: Option<Vec<Value>>,
    },
}

impl Change {
    pub fn before(&self) -> Option<&Row> {
        match self {
            Self::Update { before, .. } => before.as_ref(),
            Self::Delete { before, .. } => Some(before),
            Self::Read { .. } | Self::Create { .. } => None,
        }
    }

    pub fn after(&self) -> Option<&Row> {
        match self {
            Self::Delete { .. } => None,
            _ => Some(self.row()),
        }
    }

    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut Row> {
        let (row, other) = match self {
            Self::Read { after } | Self::Create { after, .. } => (after, None),
            Self::Update { before, after } => (after, before.as_mut()),
            Self::Delete { before, .. } => (before, None),
        };
        [row].into_iter().chain(other)
    }

    /// Debezium's `op`.
    pub fn letter(&self) -> &'static str {
        match self {
            Self::Read { .. } => "r",
            Self::Create { .. } => "c",
            Self::Update { .. } => "u",
            Self::Delete { .. } => "d",
        }
    }

    /// The row whose key this change belongs to.
    pub fn row(&self) -> &Row {
        match self {
            Self::Read { after } | Self::Create { after, .. } | Self::Update { after, .. } => after,
            Self::Delete { before, .. } => before,
        }
    }
}

/// When and by whom a change was made.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// Nanoseconds since 1970 in UTC: the time of the write, or of the read in a load.
    pub time_ns: i64,
    /// The unit in which the source handed the change over. It never falls within a table.
    pub batch: i64,
    pub sequence: Option<i64>,
    pub transaction: Option<i64>,
    pub user: Option<Text>,
    /// What the row store is to find the row by.
    pub tags: Vec<Tag>,
    /// Whether it is sent even if the row store holds the same row.
    pub resent: bool,
    /// A delete that moved the row to an archive.
    pub archived: bool,
    /// Set by the worker: the event's place among its transaction's, in all tables and in its own.
    pub order: Option<(u64, u64)>,
    /// Set by the worker: where the event goes in place of its table's topic.
    pub detour: Option<Box<Detour>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Detour {
    Topic(String),
    DeadLetter(Error),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub change: Change,
    pub origin: Origin,
}

/// A connector that stores rows reports only what it sees. The row store makes changes of that.
impl Event {
    pub fn present(row: Row, origin: Origin) -> Self {
        Self { change: Change::Update { before: None, after: row }, origin }
    }

    pub fn absent(schema: &Schema, key: Vec<Value>, origin: Origin) -> Self {
        let mut before = vec![Value::Null; schema.columns.len()];
        schema.key.iter().zip(key).for_each(|(&index, value)| before[index] = value);
        Self { change: Change::Delete { before, new_key: None }, origin }
    }
}
