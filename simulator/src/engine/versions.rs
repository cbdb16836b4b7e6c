//! Row versions. An update appends a row to the SQLite table and marks the old one dead. Only rows
//! that some reader must not see, or that are locked, have an entry here.

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

pub type SessionId = u32;

#[derive(Clone, Copy, PartialEq)]
pub enum Stamp {
    Committed(u64),
    Pending(SessionId),
    Never,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Version {
    pub born: Stamp,
    pub died: Stamp,
    pub locker: Option<SessionId>,
    /// False from the write of a new key until its uniqueness has been checked.
    pub holds_keys: bool,
}

impl Version {
    pub const SETTLED: Self =
        Self { born: Stamp::Committed(0), died: Stamp::Never, locker: None, holds_keys: true };
}

#[derive(Clone, Copy)]
pub struct Reader {
    pub session: SessionId,
    /// The last commit that it sees.
    pub snapshot: u64,
}

impl Reader {
    pub fn saw(self, stamp: Stamp) -> bool {
        match stamp {
            Stamp::Committed(commit) => commit <= self.snapshot,
            Stamp::Pending(session) => session == self.session,
            Stamp::Never => false,
        }
    }

    pub fn sees(self, version: Version) -> bool {
        self.saw(version.born) && !self.saw(version.died)
    }
}

pub struct Index {
    pub columns: Vec<u32>,
    pub filter: String,
    pub built: bool,
    /// The store's `last_row` when a statement last used it; `None` for the index of a key.
    pub last_use: Option<i64>,
}

#[derive(Default)]
pub struct Rows {
    pub versions: FxHashMap<i64, Version>,
    pub indexes: Vec<Index>,
    pub last_row: i64,
    pub committed: i64,
    /// How many statements have written, whatever became of them.
    pub statements: i64,
    /// Where an update keeps the row id: each version's first ancestor.
    pub ancestors: FxHashMap<i64, i64>,
    pub id_shift: i64,
}

impl Rows {
    /// What `"$rowid$"` shows.
    pub fn public_id(&self, row: i64) -> i64 {
        self.ancestors.get(&row).unwrap_or(&row) + self.id_shift
    }

    pub fn version(&self, row: i64) -> Version {
        self.versions.get(&row).copied().unwrap_or(Version::SETTLED)
    }

    pub fn change(&mut self, row: i64, change: impl FnOnce(&mut Version)) {
        let version = self.versions.entry(row).or_insert(Version::SETTLED);
        change(version);
        if *version == Version::SETTLED {
            self.versions.remove(&row);
        }
    }
}

/// The part of a table that outlives changes of its definition.
pub struct Store {
    pub id: i64,
    /// The name of the SQLite table.
    pub name: String,
    rows: Mutex<Rows>,
}

impl Store {
    pub fn new(id: i64) -> Self {
        Self { id, name: format!("t{id}"), rows: Mutex::default() }
    }

    pub fn rows(&self) -> MutexGuard<'_, Rows> {
        self.rows.lock()
    }

    pub fn index_name(&self, index: usize) -> String {
        format!("{}i{index}", self.name)
    }

    /// An index that starts with these columns, the first `unordered` of them in any order.
    pub fn index_for(&self, columns: &[u32], unordered: usize, filter: String) -> usize {
        let (set, sequence) = columns.split_at(unordered);
        let indexes = &mut self.rows().indexes;
        let found = indexes.iter().position(|index| {
            index.filter == filter
                && index.columns.split_at_checked(unordered).is_some_and(|(first, rest)| {
                    first.iter().all(|column| set.contains(column)) && rest.starts_with(sequence)
                })
        });
        found.unwrap_or_else(|| {
            indexes.push(Index {
                columns: columns.to_vec(),
                filter,
                built: false,
                last_use: Some(0),
            });
            indexes.len() - 1
        })
    }
}
