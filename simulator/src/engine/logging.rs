//! Writes what transactions do to the redo log, if there is one.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::catalog::{Catalog, Table};
use super::execute::Run;
use crate::error::{GENERAL, Result};
use crate::redo::views::LOG_OBJECT;
use crate::redo::{Log, Write, container};
use crate::types::Value;

/// The most rows in one record.
const IMAGE_ROWS: usize = 1000;

impl Table {
    /// An SQLite expression whose hash picks the partition of a row of `alias`.
    pub fn partitioning_sql(&self, alias: &str) -> String {
        self.hashed.iter().map(|id| format!("quote({alias}.c{id})")).collect::<Vec<_>>().join("||")
    }
}

pub fn partition_of(hashed: &Value, partitions: u32) -> u32 {
    FxBuildHasher.hash_one(hashed.bytes()) as u32 % partitions + 1
}

impl Catalog {
    pub fn logging(&mut self, action: impl FnOnce(&mut Log) -> std::io::Result<()>) -> Result<()> {
        let Some(log) = &mut self.log else { return Ok(()) };
        let backups = log.backups.len();
        action(log).map_err(|error| GENERAL.with(format!("cannot write the log: {error}")))?;
        if log.backups.len() != backups {
            self.stale.iter_mut().for_each(|stale| _ = stale.insert(LOG_OBJECT));
        }
        Ok(())
    }
}

impl Run<'_> {
    pub fn is_logged(&self, table: &Table) -> bool {
        self.database.catalog.log.is_some() && table.column_store
    }

    pub fn log_position(&self) -> Option<i64> {
        self.database.catalog.log.as_ref().map(Log::position)
    }

    pub fn log_rows(
        &mut self,
        table: &Table,
        write: &Write,
        rows: impl Iterator<Item = i64>,
    ) -> Result<()> {
        let store = &table.store.name;
        let placed = |row: i64| {
            let partition = match table.partitions {
                0 => 0,
                count => {
                    let sql = format!(
                        "SELECT {} FROM {store} WHERE rowid=?",
                        table.partitioning_sql(store)
                    );
                    partition_of(&self.database.storage.values(&sql, [&Value::Int(row)])?[0], count)
                }
            };
            Ok((
                container(table.object.id, table.truncations, partition.into()),
                table.store.rows().public_id(row),
            ))
        };
        let rows = rows.map(placed).collect::<Result<Vec<_>>>()?;
        self.begin_writing();
        self.state.transaction.logged |= !rows.is_empty();
        let transaction = self.state.transaction.id;
        self.database.catalog.logging(|log| {
            let mut runs = rows
                .chunk_by(|row, next| (row.0, row.1 + 1) == *next)
                .flat_map(|run| run.chunks(IMAGE_ROWS));
            runs.try_for_each(|run| {
                log.write(transaction, run[0].0, write, run[0].1, run.len() as u16)
            })
        })
    }

    pub fn log_definition(&mut self, table: &Table) -> Result<()> {
        self.begin_writing();
        self.state.transaction.logged = true;
        let (transaction, container) = (
            self.state.transaction.id,
            container(table.object.id, table.truncations, table.partitions.min(1).into()),
        );
        self.database
            .catalog
            .logging(|log| log.write(transaction, container, &Write::Definition, 0, 0))
    }

    /// `from` is `None` for the whole transaction.
    pub fn log_rollback(&mut self, from: Option<i64>) {
        let transaction = &self.state.transaction;
        self.database
            .catalog
            .log
            .iter_mut()
            .filter(|_| transaction.logged)
            .for_each(|log| log.roll_back(transaction.id, from));
    }
}
