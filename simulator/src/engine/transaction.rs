//! Commit, rollback, snapshots and the clean-up of versions that nobody can see.

use std::sync::Arc;

use super::Database;
use super::execute::Run;
use super::versions::{Reader, Stamp, Store};
use super::views::VIEWS;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Locked,
    Inserted,
    Deleted,
}

#[derive(Default)]
pub struct Transaction {
    /// Zero until it writes.
    pub id: i64,
    pub statements: i64,
    pub changes: Vec<(Arc<Store>, i64, Change)>,
    pub locked_tables: Vec<i64>,
    /// Whether it has records in the redo log.
    pub logged: bool,
}

/// Rows to remove from SQLite, by table.
#[derive(Default)]
struct Removals(Vec<(Arc<Store>, Vec<i64>)>);

impl Removals {
    fn add(&mut self, store: &Arc<Store>, row: i64) {
        store.rows().versions.remove(&row);
        match self.0.iter_mut().rfind(|(known, _)| known.id == store.id) {
            Some((_, rows)) => rows.push(row),
            None => self.0.push((store.clone(), vec![row])),
        }
    }

    fn apply(self, database: &Database) -> Result<()> {
        self.0.into_iter().try_for_each(|(store, rows)| database.storage.delete(&store, rows))
    }
}

impl Run<'_> {
    pub fn reader(&mut self) -> Reader {
        let (session, database) = (self.state.id, &mut *self.database);
        if self.state.repeatable_read {
            database.snapshots.entry(session).or_insert(database.last_commit);
        }
        Reader { session, snapshot: database.snapshots.get(&session).copied().unwrap_or(u64::MAX) }
    }

    pub fn record(&mut self, store: &Arc<Store>, row: i64, change: Change) {
        self.state.transaction.changes.push((store.clone(), row, change));
    }

    pub fn commit(&mut self) -> Result<()> {
        let database = &mut *self.database;
        if self.state.transaction.logged {
            database.catalog.logging(|log| log.commit(self.state.transaction.id))?;
        }
        let changes = std::mem::take(&mut self.state.transaction.changes);
        database.last_commit += u64::from(!changes.is_empty());
        let stamp = Stamp::Committed(database.last_commit);
        for (store, row, change) in changes {
            let mut rows = store.rows();
            rows.change(row, |version| match change {
                Change::Locked => version.locker = None,
                Change::Inserted => version.born = stamp,
                Change::Deleted => version.died = stamp,
            });
            rows.committed +=
                i64::from(change == Change::Inserted) - i64::from(change == Change::Deleted);
            drop(rows);
            if change != Change::Locked {
                database.history.push_back((database.last_commit, store, row));
            }
        }
        for (stale, view) in database.catalog.stale.iter_mut().zip(&VIEWS) {
            if !self.state.transaction.locked_tables.is_empty() && view.counts_rows() {
                stale.extend(&self.state.transaction.locked_tables);
            }
        }
        self.end_transaction()
    }

    pub fn rollback(&mut self) -> Result<()> {
        self.log_rollback(None);
        self.undo(0)?;
        self.end_transaction()
    }

    /// Takes back all but the first `kept` changes.
    pub fn undo(&mut self, kept: usize) -> Result<()> {
        let changes = &mut self.state.transaction.changes;
        let mut removals = Removals::default();
        for (store, row, change) in changes.drain(kept.min(changes.len())..).rev() {
            match change {
                Change::Locked => store.rows().change(row, |version| version.locker = None),
                Change::Deleted => store.rows().change(row, |version| version.died = Stamp::Never),
                Change::Inserted => removals.add(&store, row),
            }
        }
        self.wake_waiters();
        removals.apply(&self.database)
    }

    fn end_transaction(&mut self) -> Result<()> {
        let ended = std::mem::take(&mut self.state.transaction);
        if !ended.locked_tables.is_empty() {
            self.database.locks.release(self.state.id, &ended.locked_tables);
            self.wake_waiters();
        }
        self.database.snapshots.remove(&self.state.id);
        self.database.clean_up()
    }
}

impl Database {
    fn clean_up(&mut self) -> Result<()> {
        let horizon = self.snapshots.values().copied().min().unwrap_or(u64::MAX);
        let everybody_saw = |stamp| matches!(stamp, Stamp::Committed(commit) if commit <= horizon);
        let mut removals = Removals::default();
        while let Some((_, store, row)) = self.history.pop_front_if(|entry| entry.0 <= horizon) {
            if everybody_saw(store.rows().version(row).died) {
                removals.add(&store, row);
            } else {
                store.rows().change(row, |version| version.born = Stamp::Committed(0));
            }
        }
        removals.apply(self)
    }
}
