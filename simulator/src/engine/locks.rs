//! Table locks, waiting, and deadlock detection. Row and key locks are in the row versions.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use rustc_hash::FxHashMap;

use super::execute::Run;
use super::versions::SessionId;
use crate::bind::Caller;
use crate::error::{BUSY, CANCELLED, Code, DEADLOCK, LOCK_TIMEOUT, Result};
use crate::sql::ast::Name;

const STEPS_PER_SLICE: usize = 1024;

#[derive(Default)]
struct TableLock {
    writers: Vec<SessionId>,
    /// Who holds the exclusive lock, then who waits for it. They all block new writers.
    exclusive: Vec<SessionId>,
}

#[derive(Default)]
pub struct Locks {
    tables: FxHashMap<i64, TableLock>,
    waits_for: FxHashMap<SessionId, Vec<SessionId>>,
}

impl Locks {
    fn table(&mut self, table: i64) -> &mut TableLock {
        self.tables.entry(table).or_default()
    }

    pub fn release(&mut self, session: SessionId, tables: &[i64]) {
        for table in tables {
            let lock = self.table(*table);
            lock.writers.retain(|holder| *holder != session);
            lock.exclusive.retain(|holder| *holder != session);
        }
    }

    fn leads_to(&self, blockers: &[SessionId], session: SessionId) -> bool {
        let mut reached = blockers.to_vec();
        let mut next = 0;
        while let Some(waiter) = reached.get(next) {
            for blocker in self.waits_for.get(waiter).into_iter().flatten() {
                if !reached.contains(blocker) {
                    reached.push(*blocker);
                }
            }
            next += 1;
        }
        reached.contains(&session)
    }
}

impl Run<'_> {
    /// Waiters look again at who blocks them, so what they last saw no longer counts.
    pub fn wake_waiters(&mut self) {
        self.database.locks.waits_for.clear();
        self.engine.released.notify_all();
    }

    /// Lets other sessions run now and then during long work.
    pub fn pause(&mut self) -> Result<()> {
        self.steps += 1;
        if self.steps.is_multiple_of(STEPS_PER_SLICE) {
            MutexGuard::bump(&mut self.database);
        }
        self.check_cancelled()
    }

    fn check_cancelled(&mut self) -> Result<()> {
        match self.state.cancelled.load(Ordering::Relaxed) {
            true => self.abort(CANCELLED, "the connection is closed"),
            false => Ok(()),
        }
    }

    pub fn abort<T>(&mut self, code: Code, detail: &str) -> Result<T> {
        self.rollback()?;
        code.fail(detail)
    }

    /// Waits until nobody blocks, and returns false if the time runs out first.
    fn wait_for(
        &mut self,
        timeout: Duration,
        mut blockers: impl FnMut(&mut Self) -> Result<Vec<SessionId>>,
    ) -> Result<bool> {
        let mut deadline = None;
        loop {
            let blockers = blockers(self)?;
            if blockers.is_empty() {
                return Ok(true);
            }
            self.check_cancelled()?;
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + timeout);
            if Instant::now() >= deadline {
                return Ok(false);
            }
            if self.database.locks.leads_to(&blockers, self.state.id) {
                return self.abort(DEADLOCK, "two transactions wait for each other");
            }
            self.database.locks.waits_for.insert(self.state.id, blockers);
            self.database.catalog.set_blocked(self.state.id, true);
            self.engine.released.wait_until(&mut self.database, deadline);
            self.database.catalog.set_blocked(self.state.id, false);
            self.database.locks.waits_for.remove(&self.state.id);
        }
    }

    pub fn wait(
        &mut self,
        blockers: impl FnMut(&mut Self) -> Result<Vec<SessionId>>,
    ) -> Result<()> {
        match self.wait_for(self.state.lock_timeout, blockers)? {
            true => Ok(()),
            false => self.abort(LOCK_TIMEOUT, "another transaction holds the lock"),
        }
    }

    fn hold(&mut self, table: i64) {
        self.database.locks.table(table).writers.push(self.state.id);
        self.state.transaction.locked_tables.push(table);
    }

    pub fn lock_for_writing(&mut self, table: i64) -> Result<()> {
        if !self.state.transaction.locked_tables.contains(&table) {
            self.wait(|run| Ok(run.database.locks.table(table).exclusive.clone()))?;
            self.hold(table);
        }
        Ok(())
    }

    /// Returns false if the time runs out.
    fn try_lock_exclusively(&mut self, table: i64, timeout: Duration) -> Result<bool> {
        let me = self.state.id;
        let is_writer = self.state.transaction.locked_tables.contains(&table);
        let queue = &mut self.database.locks.table(table).exclusive;
        if !queue.contains(&me) {
            // Those in the queue wait for a writer anyway, so it goes ahead of them.
            queue.insert(if is_writer { 0 } else { queue.len() }, me);
        }
        let result = self.wait_for(timeout, |run| {
            let lock = run.database.locks.table(table);
            let ahead = lock.exclusive.iter().take_while(|session| **session != me);
            Ok(ahead.chain(&lock.writers).copied().filter(|session| *session != me).collect())
        });
        if result == Ok(true) {
            self.hold(table);
        } else {
            self.database.locks.table(table).exclusive.retain(|session| *session != me);
            self.wake_waiters();
        }
        result
    }

    pub fn lock_exclusively(&mut self, table: i64) -> Result<()> {
        match self.try_lock_exclusively(table, self.state.lock_timeout)? {
            true => Ok(()),
            false => self.abort(LOCK_TIMEOUT, "another transaction writes the table"),
        }
    }

    /// LOCK TABLE. Its own limit, unlike the session's, leaves the transaction open.
    pub fn lock_explicitly(
        &mut self,
        name: &Name,
        wait: Option<Duration>,
        caller: Caller,
    ) -> Result<()> {
        let table = self.database.catalog.readable(name, caller.schema)?;
        self.database.catalog.require(caller.user, "UPDATE", &table.object)?;
        let Some(wait) = wait else { return self.lock_exclusively(table.object.id) };
        match self.try_lock_exclusively(table.object.id, wait)? {
            true => Ok(()),
            false => if wait.is_zero() { BUSY } else { LOCK_TIMEOUT }.fail(&table.object.name),
        }
    }
}
