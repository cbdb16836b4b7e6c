//! INSERT, UPDATE, DELETE and UPSERT.
//!
//! A statement locks its rows, writes them all, checks the new keys, and only then fires its AFTER
//! triggers. So keys may collide in between, and a trigger runs under the row's and the key's lock.

use std::sync::Arc;

use super::catalog::{Key, Table};
use super::execute::{Frame, Run};
use super::transaction::Change;
use super::triggers::Armed;
use super::versions::{Reader, SessionId, Stamp, Version};
use crate::bind::{Plan, Written};
use crate::error::{NOT_NULL, Result, SERIALIZATION, UNIQUE, UNSUPPORTED};
use crate::redo::Write;
use crate::sql::ast::{Action, Event, Operation};
use crate::types::Value;

/// The row that a change replaces or deletes, and the values that it writes.
pub(super) type RowChange<'a> = (Option<i64>, &'a [Value]);

fn written(plan: &Plan) -> &Written {
    plan.written.as_ref().expect("the plan of a write names its table")
}

impl Run<'_> {
    pub fn check_writable(&self) -> Result<()> {
        match self.state.read_only {
            true => UNSUPPORTED.fail("the transaction is read-only"),
            false => Ok(()),
        }
    }

    pub fn write(&mut self, operation: &Operation, frame: &mut Frame) -> Result<()> {
        self.check_writable()?;
        let (kept, position) = (self.state.transaction.changes.len(), self.log_position());
        match self.change_rows(operation, frame) {
            Ok(count) => frame.row_count = count as u64,
            Err(error) => {
                self.log_rollback(position);
                return self.undo(kept).and(Err(error));
            }
        }
        self.state.transaction.statements += i64::from(frame.caller.subject.is_none());
        Ok(())
    }

    pub fn begin_writing(&mut self) {
        if self.state.transaction.id == 0 {
            self.database.last_transaction += 1;
            self.state.transaction.id = self.database.last_transaction;
        }
    }

    /// The plan as it is once its table is locked: DDL may have run during the wait.
    fn locked_plan(&mut self, operation: &Operation, frame: &Frame) -> Result<Arc<Plan>> {
        loop {
            let (plan, version) = (self.plan(operation, frame)?, self.database.catalog.version);
            self.lock_for_writing(written(&plan).table.object.id)?;
            if version == self.database.catalog.version {
                self.begin_writing();
                return Ok(plan);
            }
        }
    }

    fn change_rows(&mut self, operation: &Operation, frame: &Frame) -> Result<usize> {
        let event = match operation.action {
            Action::Insert { .. } => Event::Insert,
            Action::Delete(_) => Event::Delete,
            _ => Event::Update,
        };
        let (plan, values) = loop {
            let plan = self.locked_plan(operation, frame)?;
            let values = self.values(&plan, frame)?;
            let rows = values.chunks(plan.fields.len()).map(|row| row[row.len() - 1].int());
            // The locks stay, so each new attempt has fewer rows that can change under it.
            if event == Event::Insert || self.lock_rows(&written(&plan).table, rows)? {
                break (plan, values);
            }
        };
        let (target, rows) = (written(&plan), values.chunks(plan.fields.len()));
        let catalog = &self.database.catalog;
        if frame.caller.subject.is_some() && catalog.switches.writer_needs_trigger_rights {
            catalog.require(&self.state.user, event.name(), &target.table.object)?;
        }
        let count = rows.len();
        target.table.store.rows().statements += 1;
        self.database.catalog.stale[super::views::TABLE_STATISTICS].insert(target.table.object.id);
        match operation.action {
            Action::Lock(_) => {}
            Action::Insert { replace_by_key: true, .. } => {
                for row in rows {
                    self.replace(target, row)?;
                }
            }
            Action::Insert { .. } => self.apply(target, event, rows.map(|row| (None, row)))?,
            _ => {
                let changes = rows.filter_map(<[Value]>::split_last);
                self.apply(target, event, changes.map(|(id, row)| (Some(id.int()), row)))?;
            }
        }
        Ok(count)
    }

    /// Returns false if a row was changed by a transaction that has committed since it was read.
    fn lock_rows(&mut self, table: &Table, rows: impl Iterator<Item = i64>) -> Result<bool> {
        let (me, store) = (self.state.id, &table.store);
        let mut unchanged = true;
        let mut waited = false;
        for row in rows {
            self.wait(|_| {
                let locker = store.rows().version(row).locker.filter(|locker| *locker != me);
                waited |= locker.is_some();
                Ok(Vec::from_iter(locker))
            })?;
            let version = store.rows().version(row);
            // A dead version loses its entry when it is cleaned up, which only a wait allows.
            if version.died != Stamp::Never || waited && self.fetch(table, row)?.is_empty() {
                unchanged = false;
            } else if version.locker.is_none() {
                store.rows().change(row, |version| version.locker = Some(me));
                self.record(store, row, Change::Locked);
            }
        }
        if !unchanged && self.database.snapshots.contains_key(&me) {
            return self.abort(SERIALIZATION, "the row has changed since the snapshot");
        }
        Ok(unchanged)
    }

    pub fn fetch(&self, table: &Table, row: i64) -> Result<Vec<Value>> {
        self.database.storage.values(&table.fetch_sql, [&Value::Int(row)])
    }

    fn apply<'v>(
        &mut self,
        target: &Written,
        event: Event,
        changes: impl Iterator<Item = RowChange<'v>>,
    ) -> Result<()> {
        let table = &*target.table;
        let assigned = &target.columns[..target.named];
        let triggers = self.arm(table, event, assigned)?;
        let in_key =
            |at: &usize| table.keys.iter().any(|key| key.columns.contains(&table.columns[*at].id));
        let new_keys =
            !table.keys.is_empty() && (event == Event::Insert || assigned.iter().any(in_key));
        let revisits = new_keys || triggers.has_after_row() || self.is_logged(table);
        self.fire(&triggers, Armed::BEFORE_STATEMENT, &[], &[])?;
        let mut pairs = Vec::new();
        for (old, values) in changes {
            self.fire_before_row(&triggers, target, event, (old, values))?;
            if let Some(old) = old {
                let died = Stamp::Pending(self.state.id);
                table.store.rows().change(old, |version| version.died = died);
                self.record(&table.store, old, Change::Deleted);
            }
            let new =
                (event != Event::Delete).then(|| self.append(target, (old, values), !new_keys));
            pairs.extend(Some([old, new.transpose()?]).filter(|_| revisits));
            self.pause()?;
        }
        if self.is_logged(table) {
            let ids = |positions: &mut dyn Iterator<Item = usize>| {
                positions.map(|at| table.columns[at].id).collect::<Vec<_>>()
            };
            let (all, changed) =
                (ids(&mut (0..table.columns.len())), ids(&mut assigned.iter().copied()));
            let write = match event {
                Event::Insert => Write::Insert { columns: &all },
                Event::Update => Write::Update { columns: &changed },
                Event::Delete => Write::Delete,
            };
            self.log_rows(table, &write, pairs.iter().filter_map(|[old, new]| new.or(*old)))?;
        }
        for row in pairs.iter().filter_map(|[_, new]| new.filter(|_| new_keys)) {
            self.claim_keys(table, row)?;
            self.pause()?;
        }
        for pair in pairs.into_iter().filter(|_| triggers.has_after_row()) {
            let [old, new] =
                pair.map(|row| row.map_or(Ok(Vec::new()), |row| self.fetch(table, row)));
            self.fire(&triggers, Armed::AFTER_ROW, &old?, &new?)?;
        }
        self.fire(&triggers, Armed::AFTER_STATEMENT, &[], &[])?;
        self.database.storage.drop_idle_indexes(&table.store)
    }

    fn append(
        &mut self,
        target: &Written,
        (old, values): RowChange,
        holds_keys: bool,
    ) -> Result<i64> {
        let table = &target.table;
        for (value, position) in values.iter().zip(&target.columns) {
            let column = &table.columns[*position];
            if value.is_null() && !column.nullable {
                return NOT_NULL.fail(format!("column {} of {}", column.name, table.object.name));
            }
        }
        let mut rows = table.store.rows();
        let row = rows.last_row + 1;
        let ids = [Value::Int(row), old.map_or(Value::Null, Value::Int)];
        let sql = if old.is_some() { &target.update_sql } else { &target.insert_sql };
        self.database.storage.execute(sql, values.iter().chain(&ids))?;
        rows.last_row = row;
        if let Some(old) = old.filter(|_| self.database.catalog.switches.row_ids_survive_update) {
            let ancestor = rows.ancestors.get(&old).copied().unwrap_or(old);
            rows.ancestors.insert(row, ancestor);
        }
        let born = Stamp::Pending(self.state.id);
        rows.versions.insert(row, Version { born, holds_keys, ..Version::SETTLED });
        self.record(&table.store, row, Change::Inserted);
        Ok(row)
    }

    /// The live row that has this key, and the open transactions that insert or delete one.
    fn holders(
        &self,
        table: &Table,
        key: &Key,
        row: &[Value],
    ) -> Result<(Option<i64>, Vec<SessionId>)> {
        let latest = Reader { session: self.state.id, snapshot: u64::MAX };
        let values = table.positions(key).into_iter().map(|position| &row[position]);
        let (mut live, mut open) = (None, Vec::new());
        for holder in self.database.storage.values(&key.lookup_sql, values)? {
            let version = table.store.rows().version(holder.int());
            let other = [version.born, version.died].into_iter().find_map(|stamp| match stamp {
                Stamp::Pending(session) if session != latest.session => Some(session),
                _ => None,
            });
            match other {
                _ if !version.holds_keys => {}
                Some(session) => open.push(session),
                None if latest.sees(version) => live = Some(holder.int()),
                None => {}
            }
        }
        Ok((live, open))
    }

    fn claim_keys(&mut self, table: &Table, row: i64) -> Result<()> {
        let values = self.fetch(table, row)?;
        self.wait(|run| {
            for key in &table.keys {
                match run.holders(table, key, &values)? {
                    (_, open) if !open.is_empty() => return Ok(open),
                    (Some(_), _) => {
                        return UNIQUE.fail(format!("{} of {}", key.name, table.object.name));
                    }
                    (None, _) => {}
                }
            }
            Ok(Vec::new())
        })?;
        table.store.rows().change(row, |version| version.holds_keys = true);
        Ok(())
    }

    /// UPSERT of one row by its primary key.
    fn replace(&mut self, target: &Written, values: &[Value]) -> Result<()> {
        let table = &*target.table;
        let key = table.primary_key().expect("the binder demands a primary key");
        let row = target.merged(Vec::new(), values);
        loop {
            let mut existing = None;
            self.wait(|run| {
                let (live, open) = run.holders(table, key, &row)?;
                existing = live;
                Ok(open)
            })?;
            let Some(old) = existing else {
                return self.apply(target, Event::Insert, [(None, values)].into_iter());
            };
            if !self.reader().sees(table.store.rows().version(old)) {
                return self.abort(SERIALIZATION, "the row is newer than the snapshot");
            }
            if self.lock_rows(table, [old].into_iter())? {
                let change = (existing, &values[..target.named]);
                return self.apply(target, Event::Update, [change].into_iter());
            }
        }
    }
}

impl Written {
    /// A whole row: these values laid over an old row, or over an empty one.
    pub(super) fn merged(&self, mut row: Vec<Value>, values: &[Value]) -> Vec<Value> {
        row.resize(self.table.columns.len(), Value::Null);
        for (position, value) in self.columns.iter().zip(values) {
            row[*position] = value.clone();
        }
        row
    }
}
