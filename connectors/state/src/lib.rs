//! The row store: the last image of each key, which gives before images and deletes to connectors
//! that see only a row's latest state.
//!
//! Its truth is a compacted topic for each table, written in the transaction of the table's events.
//! The local file is a copy. What is written to it lasts only from a checkpoint, which the task
//! makes when Kafka has committed all of it. Each page has a checksum, and a file that causes any
//! error is deleted, so that it is rebuilt from the topics.

mod checksum_vfs;
mod diff;
mod entry;
mod recall;
mod shelf;
pub mod tally;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub use diff::{Pass, Treatment};
pub use entry::{Id, Record, key_bytes};
use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use spile_api::{Error, ErrorKind, Result, TableId};

use self::entry::Seal;
use self::shelf::Shelf;

const CACHE_KIB: i64 = 24 << 10;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS shelves(number INTEGER PRIMARY KEY, name BLOB UNIQUE, next_offset INTEGER, rows INTEGER,
        digest BLOB, generation TEXT);
    CREATE TABLE IF NOT EXISTS entries(entry INTEGER PRIMARY KEY, id BLOB UNIQUE, load INTEGER, value BLOB);
    CREATE TABLE IF NOT EXISTS tags(shelf INTEGER, grp INTEGER, number INTEGER, entry INTEGER, weight INTEGER,
        PRIMARY KEY (shelf, grp, number, entry)) WITHOUT ROWID";

/// One task's tables.
pub struct Store {
    /// Holds the first SQLite error, after which the file is never used again.
    state: Mutex<Result<State>>,
    path: PathBuf,
    limit_bytes: i64,
}

struct State {
    file: Connection,
    shelves: HashMap<TableId, Shelf>,
}

/// What identifies the contents of one table's store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// How many records of the table's topic are live.
    pub record_count: u64,
    /// The XOR of their authentication tags, in hex.
    pub digest: String,
}

/// Deletes the file, unless the error is only that an earlier run of the task still has it open.
fn discard_file(path: &Path, error: rusqlite::Error) -> Error {
    if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) {
        return broken(error);
    }
    let _ = std::fs::remove_file(path);
    let cause = format!("The row store's file {} is deleted and rebuilt: {error}", path.display());
    Error::new(ErrorKind::Unavailable, cause)
        .remedy("If this repeats, check the disk, the free space and the rights in state.dir.")
}

/// SQLite may have rolled everything back, so the whole task starts again.
fn broken(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("A file in state.dir cannot be used: {error}"))
        .remedy("Check the free space and the rights in the worker's state.dir. A file that is deleted there is rebuilt.")
}

impl Store {
    /// Drops what the file holds of other tables, or under another secret.
    pub fn open(path: &Path, secret: &[u8], tables: &[TableId], limit_bytes: i64) -> Result<Self> {
        std::fs::create_dir_all(path.parent().unwrap_or(path)).map_err(broken)?;
        let open = || {
            let file = checksum_vfs::open_connection(path)?;
            // Or SQLite compiles a query again for each value that it is given.
            file.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
            file.execute_batch(&format!(
                "PRAGMA cache_size = -{CACHE_KIB}; BEGIN EXCLUSIVE; {TABLES}"
            ))?;
            let shelf = |table: &TableId| {
                Ok((table.clone(), Shelf::open(&file, Seal::new(secret, table))?))
            };
            let shelves: HashMap<_, _> =
                tables.iter().map(shelf).collect::<rusqlite::Result<_>>()?;
            shelf::drop_others(&file, &shelves.values().map(|shelf| shelf.number).collect())?;
            rusqlite::Result::Ok(State { file, shelves })
        };
        // A file of an earlier release has no checksums, and is replaced like a damaged one.
        let state = open().or_else(|error: rusqlite::Error| {
            discard_file(path, error);
            open()
        });
        let state = state.map_err(|error| discard_file(path, error))?;
        Ok(Self { state: Mutex::new(Ok(state)), path: path.into(), limit_bytes })
    }

    fn with_state<T>(&self, action: impl FnOnce(&mut State) -> rusqlite::Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        let outcome = action(state.as_mut().map_err(|error| error.clone())?);
        outcome.map_err(|error| {
            *state = Err(broken(&error));
            discard_file(&self.path, error)
        })
    }

    fn with<T>(
        &self,
        table: &TableId,
        action: impl FnOnce(&Connection, &mut Shelf) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.with_state(|State { file, shelves }| {
            action(
                file,
                shelves.get_mut(table).expect("the store was opened with the task's tables"),
            )
        })
    }

    pub fn get_summary(&self, table: &TableId) -> Result<Summary> {
        self.with(table, |_, shelf| {
            Ok(Summary {
                record_count: shelf.rows as u64,
                digest: format!("{:032x}", shelf.digest),
            })
        })
    }

    /// The offset in the table's topic below which the file holds everything.
    pub fn next_offset(&self, table: &TableId) -> Result<i64> {
        self.with(table, |_, shelf| Ok(shelf.next_offset))
    }

    /// Ties the copy to one incarnation of its topic. A copy of another one is emptied.
    pub fn set_generation(&self, table: &TableId, generation: &str) -> Result<()> {
        self.with(table, |file, shelf| {
            if shelf.generation != generation {
                shelf.clear(file)?;
                shelf.generation = generation.into();
            }
            Ok(())
        })
    }

    pub fn set_next_offset(&self, table: &TableId, offset: i64) -> Result<()> {
        self.with(table, |_, shelf| {
            shelf.next_offset = offset;
            Ok(())
        })
    }

    /// Takes a record of the table's topic. One that another secret has sealed is left out.
    pub fn replay(&self, table: &TableId, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        if value.is_some_and(|value| value.first() != Some(&entry::FORMAT_VERSION)) {
            let error = Error::new(ErrorKind::Data, "Its row store has a later format");
            return Err(error.remedy("Run the release of Spile that wrote it."));
        }
        Id::try_from(key)
            .map_or(Ok(()), |id| self.with(table, |file, shelf| shelf.replay(file, id, value)))
    }

    /// Empties the local copy, so that it is read again from the start of its topic.
    pub fn forget(&self, table: &TableId) -> Result<()> {
        self.with(table, |file, shelf| shelf.clear(file))
    }

    /// Only when Kafka has committed every record that was handed out.
    pub fn checkpoint(&self) -> Result<()> {
        self.with_state(|State { file, shelves }| {
            shelves.values().try_for_each(|shelf| shelf.save(file))?;
            file.execute_batch("COMMIT; BEGIN EXCLUSIVE")
        })
    }

    pub fn used_bytes(&self) -> Result<i64> {
        self.with_state(|State { file, .. }| {
            let figure = |name| file.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
            Ok((figure("page_count")? - figure("freelist_count")?) * figure("page_size")?)
        })
    }

    pub fn ensure_room(&self) -> Result<()> {
        if self.used_bytes()? <= self.limit_bytes {
            return Ok(());
        }
        let cause =
            format!("The task's row store has reached its limit of {} MB", self.limit_bytes >> 20);
        Err(Error::new(ErrorKind::Data, cause).remedy("Raise store.max.megabytes, or list large tables in capture.keys.only.list. Nothing is lost meanwhile."))
    }
}
