//! Collects each transaction's hints until it ends, and releases those of one that commits.
//!
//! One whose hints outgrow memory is read a second time, when its outcome is known.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::record::{Content, Operation, Record};

const MAX_HELD_HINTS: usize = 200_000;
/// More than any server has open, so their ends must be going unrecognised.
const MAX_OPEN: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Inserted,
    Written,
    /// Written, and perhaps under another key than before.
    Moved,
    Deleted,
    Obscure,
}

/// Says that some row versions may have come or gone. One that is wrong costs only a read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hint {
    pub container: i64,
    pub kind: Kind,
    pub first: i64,
    pub count: i64,
    position: i64,
}

pub enum Watch {
    /// With the ids of the key's columns. Without any, each update may have changed the key.
    Table(Vec<u32>),
    Marker,
}

/// Reading from `log` on, and leaving out the commits before `commit`, yields what is still to come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub log: i64,
    pub commit: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Commit {
    pub transaction: i64,
    /// Leads to this commit again.
    pub mark: Mark,
    pub time_us: i64,
    pub archiving: bool,
}

#[derive(Default)]
struct Open {
    first: i64,
    hints: Vec<Hint>,
    overflowed: bool,
    marked_at: Option<i64>,
    has_unknown: bool,
}

#[derive(Default)]
pub struct Transactions {
    pub watched: FxHashMap<i64, Watch>,
    open: FxHashMap<i64, Open>,
    firsts: BTreeSet<i64>,
    held: usize,
    second_reading: Option<Commit>,
    /// Of the last buffer.
    pub time_us: i64,
    pub released: Vec<(Commit, Hint)>,
    /// Set when something was committed that could not be read.
    pub unreadable: Option<&'static str>,
    /// Set when reading must go on elsewhere.
    pub seek: Option<i64>,
}

impl Transactions {
    /// For reading from another position.
    pub fn reset(&mut self) {
        *self = Self {
            watched: std::mem::take(&mut self.watched),
            time_us: self.time_us,
            ..Self::default()
        };
    }

    /// For a reader that stands at `position`.
    pub fn mark(&self, position: i64) -> Mark {
        self.second_reading.map_or(
            Mark { log: self.firsts.first().copied().unwrap_or(position), commit: position },
            |commit| commit.mark,
        )
    }

    fn hint(&self, container: i64, operation: Operation, position: i64) -> Option<Hint> {
        let Watch::Table(key) = self.watched.get(&container)? else { return None };
        let (kind, first, count) = match operation {
            Operation::Insert { first, vector } => (Kind::Inserted, first, vector.rows),
            Operation::Update { first, vector }
                if key.is_empty() || vector.column_ids().any(|id| key.contains(&id)) =>
            {
                (Kind::Moved, first, vector.rows)
            }
            Operation::Upsert { first, vector } if key.is_empty() => {
                (Kind::Moved, first, vector.rows)
            }
            Operation::Update { first, vector } | Operation::Upsert { first, vector } => {
                (Kind::Written, first, vector.rows)
            }
            Operation::Delete { row } => (Kind::Deleted, row, 1),
            Operation::Obscure => (Kind::Obscure, 0, 0),
            Operation::Companion => return None,
        };
        Some(Hint { container, kind, first, count: count.into(), position })
    }

    fn opened(&mut self, Record { transaction, position, .. }: Record) -> &mut Open {
        if self.open.len() >= MAX_OPEN {
            self.reset();
            self.unreadable = Some("transactions that never end");
        }
        self.open.entry(transaction).or_insert_with(|| {
            self.firsts.insert(position);
            Open { first: position, ..Open::default() }
        })
    }

    fn close(&mut self, transaction: i64) -> Option<Open> {
        let open = self.open.remove(&transaction)?;
        self.firsts.remove(&open.first);
        self.held -= open.hints.len();
        Some(open)
    }

    pub fn take(&mut self, record: Record) {
        let Record { position, transaction, content } = record;
        if let Some(commit) = self.second_reading {
            if position >= commit.mark.commit {
                self.second_reading = None;
            } else if let (Content::Table { container, operation }, true) =
                (content, transaction == commit.transaction)
            {
                self.released
                    .extend(self.hint(container, operation, position).map(|hint| (commit, hint)));
            }
            return;
        }
        match content {
            Content::Buffer(header) => self.time_us = header.time_us,
            Content::Table { container, .. }
                if matches!(self.watched.get(&container), Some(Watch::Marker)) =>
            {
                self.opened(record).marked_at.get_or_insert(position);
            }
            Content::Table { container, operation } => self
                .hint(container, operation, position)
                .into_iter()
                .for_each(|hint| self.hold(record, hint)),
            Content::Commit => self.commit(transaction, position),
            Content::Rollback { from: 0 } => drop(self.close(transaction)),
            Content::Rollback { from } => {
                let Some(open) = self.open.get_mut(&transaction) else { return };
                open.marked_at.take_if(|position| *position >= from);
                self.held -= open
                    .hints
                    .drain(open.hints.partition_point(|hint| hint.position < from)..)
                    .count();
            }
            Content::Unknown if transaction < i64::MAX => self.opened(record).has_unknown = true,
            Content::Damage => self.unreadable = Some("a damaged buffer"),
            Content::Harmless | Content::Unknown => {}
        }
    }

    fn hold(&mut self, record: Record, hint: Hint) {
        let full = self.held >= MAX_HELD_HINTS;
        let open = self.opened(record);
        let before = open.hints.len();
        match open.hints.last_mut() {
            _ if open.overflowed => {}
            Some(last)
                if (last.container, last.kind, last.first + last.count)
                    == (hint.container, hint.kind, hint.first) =>
            {
                last.count += hint.count
            }
            _ if full => (open.overflowed, open.hints) = (true, Vec::new()),
            _ => open.hints.push(hint),
        }
        let after = open.hints.len();
        self.held = self.held + after - before;
    }

    fn commit(&mut self, transaction: i64, position: i64) {
        let mark = self.mark(position);
        let Some(open) = self.close(transaction) else { return };
        let commit = Commit {
            transaction,
            mark,
            time_us: self.time_us,
            archiving: open.marked_at.is_some(),
        };
        if open.has_unknown {
            self.unreadable = Some("records of a type that Spile does not know");
        }
        if open.overflowed {
            (self.second_reading, self.seek) = (Some(commit), Some(open.first));
        }
        self.released.extend(open.hints.into_iter().map(|hint| (commit, hint)));
    }
}
