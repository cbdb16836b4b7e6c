//! The statements that seal, read and purge a logging table.

use std::ops::RangeInclusive;

use spile_api::Timestamp;

use super::control::{Capture, SEQUENCE_WENT_BACK, signal_if};
use super::health::NET_ROWS;
use super::objects::{HEADER, logged_name};
use super::{Statement, joined, quote};
use crate::layout::{Layout, Role};
use crate::types;

/// How many columns come before the old values.
pub const HEADER_COLUMNS: usize = 6;

/// A page of one batch. Its rows hold the header and the logged columns' old and new values.
/// With `reread` there follow a value that is NULL if the new key is gone, and the other columns.
pub struct LogPage<'a> {
    pub layout: &'a Layout,
    pub reread: bool,
    pub batch: i64,
    pub after: i64,
    pub up_to: Option<i64>,
    /// Only the key changes of this statement, given as (TX, STMT).
    pub key_changes_of: Option<(i64, i64)>,
    pub limit: usize,
    /// Spares a round trip: the driver asks for a whole page only if nothing was prepared.
    pub unprepared: bool,
}

impl Capture {
    /// Stamps `batch` on the visible unsealed rows up to `last` ("UPDATE Statement"). It stamps
    /// none if that would part the key changes of one statement. It fails if the sequence is not
    /// above `highest`, which it has given out, and above where it stood at the last seal.
    pub fn seal(&self, epoch: i64, batch: i64, last: i64, highest: i64) -> Statement {
        let log = self.log();
        let declare = format!(
            "DECLARE v_before BIGINT; DECLARE v_drawn BIGINT; SELECT MAX(DRAWN) INTO v_before FROM {} {}; \
             SELECT {}.NEXTVAL INTO v_drawn FROM DUMMY;",
            self.control.name(),
            self.where_id(),
            self.sequence().quoted(),
        );
        let stamp = format!(
            "{} UPDATE {log} SET BATCH = :v_batch WHERE BATCH IS NULL AND SEQ <= :v_last AND NOT EXISTS (\
             SELECT 1 FROM {log} WHERE BATCH IS NULL AND SEQ <= :v_last AND OP = 'K' AND (TX, STMT) IN (\
             SELECT TX, STMT FROM {log} WHERE BATCH IS NULL AND SEQ > :v_last AND OP = 'K'));",
            signal_if(
                ":v_drawn <= GREATEST(:v_before, :v_highest)",
                SEQUENCE_WENT_BACK,
                "the sequence was reset"
            ),
        );
        let numbers = [("v_batch", batch), ("v_last", last), ("v_highest", highest)];
        let may_seal = " AND SEALED = :v_batch - 1 AND PHASE IN ('ACTIVE', 'CLOSED')";
        self.as_owner(
            epoch,
            &numbers,
            [&declare, "SEALED = :v_batch, DRAWN = :v_drawn", may_seal, &stamp],
        )
    }

    pub fn rows(&self, page: &LogPage) -> Statement {
        let (layout, schema) = (page.layout, &page.layout.schema);
        let logged = |side| {
            layout
                .indexes(Role::Logged)
                .map(move |index| format!("l.{}", logged_name(layout, side, index)))
        };
        let header = HEADER.split(", ").map(|name| format!("l.{name}"));
        let mut columns: Vec<_> = header.chain(logged('O')).chain(logged('N')).collect();
        let mut from = format!("{} l", self.log());
        if page.reread {
            let current = |index: usize| format!("s.{}", quote(&schema.columns[index].name));
            columns.push(current(schema.key[0]));
            columns.extend(
                layout
                    .indexes(Role::Reread)
                    .map(|index| types::readable(&schema.columns[index], current(index))),
            );
            let same_key = schema.key.iter().map(|&index| {
                format!("{} = l.{}", current(index), logged_name(layout, 'N', index))
            });
            from +=
                &format!(" LEFT JOIN {} s ON {}", schema.id.quoted(), joined(same_key, " AND "));
        }
        let (transaction, number) = page.key_changes_of.unzip();
        let conditions = [
            ("l.BATCH =", Some(page.batch)),
            ("AND l.SEQ >", Some(page.after)),
            ("AND l.SEQ <=", page.up_to),
            ("AND l.OP = 'K' AND l.TX =", transaction),
            ("AND l.STMT =", number),
        ];
        let compare = |sql: Statement, (test, value): (&str, Option<i64>)| match value {
            None => sql,
            Some(value) if page.unprepared => sql.then(format!(" {test} {value}")),
            Some(value) => sql.then(format!(" {test} ?")).bind(value),
        };
        let select = Statement::new(format!("SELECT {} FROM {from} WHERE", columns.join(", ")));
        // A text that never recurs must not push the application's plans out ("HINT Details").
        let hint = if page.unprepared { " WITH HINT (IGNORE_PLAN_CACHE)" } else { "" };
        conditions
            .into_iter()
            .fold(select, compare)
            .then(format!(" ORDER BY l.SEQ LIMIT {}{hint}", page.limit))
    }

    /// The first and last key change of each statement that ends at or after `from`, by their end.
    pub fn key_change_spans(&self, batch: i64, from: i64) -> Statement {
        Statement::new(format!(
            "SELECT MIN(SEQ), MAX(SEQ) FROM {} WHERE BATCH = ? AND OP = 'K' GROUP BY TX, STMT \
             HAVING MAX(SEQ) >= ? ORDER BY 2 LIMIT 10000",
            self.log()
        ))
        .bind(batch)
        .bind(from)
    }

    /// The first batch with a row younger than `seconds` ("ADD_SECONDS Function").
    pub fn first_young_batch(&self, seconds: u64) -> Statement {
        let young = format!("TS > ADD_SECONDS(CURRENT_UTCTIMESTAMP, -{seconds})");
        Statement::new(format!("SELECT MIN(BATCH) FROM {} WHERE {young}", self.log()))
    }

    pub fn first_sequence_up_to(&self, batch: i64) -> Statement {
        Statement::new(format!("SELECT MIN(SEQ) FROM {} WHERE BATCH <= ?", self.log())).bind(batch)
    }

    pub fn last_batch_with_rows(&self) -> Statement {
        Statement::new(format!("SELECT MAX(BATCH) FROM {}", self.log()))
    }

    pub fn highest_sequence(&self) -> Statement {
        Statement::new(format!("SELECT MAX(SEQ) FROM {}", self.log()))
    }

    /// A row, if any up to `sequence` is unsealed or in `batch` or later.
    pub fn unread_up_to(&self, batch: i64, sequence: i64) -> Statement {
        let text = format!(
            "SELECT 1 FROM {} WHERE (BATCH IS NULL OR BATCH >= ?) AND SEQ <= ? LIMIT 1",
            self.log()
        );
        Statement::new(text).bind(batch).bind(sequence)
    }

    pub fn unsealed_rows(&self) -> Statement {
        Statement::new(format!("SELECT COUNT(*) FROM {} WHERE BATCH IS NULL", self.log()))
    }

    /// Batch and sequence of the first row after the batch `floor` that was written at or after `time`.
    pub fn first_row_since(&self, floor: i64, time: Timestamp) -> Statement {
        let text = format!(
            "SELECT BATCH, SEQ FROM {} WHERE BATCH > ? AND TS >= ? ORDER BY BATCH, SEQ LIMIT 1",
            self.log()
        );
        Statement::new(text).bind(floor).bind(time)
    }

    /// "DELETE Statement". The control row keeps the time of the last row that can no longer be
    /// replayed, and the balance of those that are gone.
    pub fn purge(&self, epoch: i64, batch: i64, last_sequence: i64) -> Statement {
        let batches = format!("FROM {} WHERE BATCH <= :v_batch", self.log());
        let rows = format!("{batches} AND SEQ <= :v_last");
        let set = format!(
            "PURGED = GREATEST(PURGED, :v_batch), BALANCE = BALANCE + (SELECT {NET_ROWS} {rows}), \
             HORIZON = GREATEST(HORIZON, COALESCE((SELECT MAX(TS) {batches}), HORIZON))"
        );
        self.as_owner(
            epoch,
            &[("v_batch", batch), ("v_last", last_sequence)],
            ["", &set, "", &format!("DELETE {rows};")],
        )
    }
}

/// For each log, its place in the list and its lowest and highest unsealed SEQ.
pub fn probe<'a>(captures: impl Iterator<Item = &'a Capture>) -> Statement {
    Statement::union(captures.enumerate().map(|(index, capture)| {
        Statement::new(format!(
            "SELECT {index}, MIN(SEQ), MAX(SEQ) FROM {} WHERE BATCH IS NULL",
            capture.log()
        ))
    }))
}

/// For each log with its batch and sequence, its place in the list with each transaction in
/// `range` that has later rows.
pub fn later_transactions<'a>(
    places: impl Iterator<Item = (&'a Capture, i64, i64)>,
    range: &RangeInclusive<i64>,
) -> Statement {
    Statement::union(places.enumerate().map(|(index, (capture, batch, sequence))| {
        let text = format!(
            "SELECT DISTINCT {index}, TX FROM {} WHERE TX BETWEEN ? AND ? AND (BATCH IS NULL OR BATCH > ? OR (BATCH = ? AND SEQ > ?))",
            capture.log()
        );
        [*range.start(), *range.end(), batch, batch, sequence].into_iter().fold(Statement::new(text), Statement::bind)
    }))
}
