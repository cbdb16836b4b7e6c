//! The database: catalog, row versions, locks and the execution of statements.
//!
//! One mutex guards it all. A statement gives the mutex up while it waits for a lock and between
//! slices of a long write, and reads all its rows at once, so only REPEATABLE READ holds a snapshot.

mod alter;
pub mod catalog;
mod define;
mod execute;
mod locks;
pub mod logging;
mod privileges;
pub mod session;
mod sqlite;
mod transaction;
mod triggers;
pub mod versions;
pub mod views;
mod write;

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;

use crate::Switches;
use crate::error::Result;
use crate::redo::Log;
use catalog::Catalog;
use versions::{SessionId, Store};

pub const DATABASE_NAME: &str = "HXE";
pub const VERSION: &str = "2.00.080.00.0";

pub struct Engine {
    database: Mutex<Database>,
    /// Signalled whenever a lock may have become free.
    released: Condvar,
}

struct Database {
    catalog: Catalog,
    storage: sqlite::Storage,
    locks: locks::Locks,
    last_session: SessionId,
    last_transaction: i64,
    last_commit: u64,
    snapshots: FxHashMap<SessionId, u64>,
    /// Committed versions that an older snapshot may still need, oldest commit first.
    history: VecDeque<(u64, Arc<Store>, i64)>,
}

impl Engine {
    pub fn new(switches: Switches, log: Option<Log>) -> Result<Self> {
        let mut database = Database {
            catalog: Catalog::new(switches),
            storage: sqlite::Storage::open()?,
            locks: locks::Locks::default(),
            last_session: 0,
            last_transaction: 0,
            last_commit: 0,
            snapshots: FxHashMap::default(),
            history: VecDeque::new(),
        };
        database.catalog.log = log;
        database.create_views()?;
        Ok(Self { database: Mutex::new(database), released: Condvar::new() })
    }

    pub fn with_log(&self, action: impl FnOnce(&mut Log) -> std::io::Result<()>) -> Result<()> {
        self.database.lock().catalog.logging(action)
    }

    /// What a restart changes besides ending all sessions.
    pub fn restart(&self) {
        let catalog = &mut self.database.lock().catalog;
        catalog.started = crate::types::datetime::now().max(catalog.started + 1);
        for table in catalog.tables.values() {
            let mut rows = table.store.rows();
            rows.statements = 0;
            rows.id_shift += i64::from(!catalog.switches.row_ids_survive_restart);
        }
        catalog.outdate(
            &catalog.names.keys().copied().chain([privileges::NO_OBJECT]).collect::<Vec<_>>(),
        );
    }

    pub fn password(&self, user: &str) -> Option<String> {
        self.database.lock().catalog.passwords.get(user).cloned()
    }

    /// Makes waiting sessions notice that they were cancelled.
    pub fn wake(&self) {
        let _database = self.database.lock();
        self.released.notify_all();
    }
}
