//! Finds DDL and gaps: compares what the catalog shows now with what a capture began with.

use std::collections::HashMap;

use spile_api::{Result, Row, Value};
use spile_hana::sql::control::{Scope, id_in};
use spile_hana::sql::{self, health::imbalances};

use crate::record::{Ending, Record};
use crate::session::Session;

const TABLES_PER_COUNT: usize = 20;

#[derive(Clone, Default)]
pub struct Observed {
    columns: i64,
    matching_columns: i64,
    pub table_oid: Option<i64>,
    pub sequence_oid: Option<i64>,
    column_store: bool,
    pub truncated_at: Option<String>,
    pub log_truncated_at: Option<String>,
    /// `None` if the logging table is gone.
    pub log_rows: Option<i64>,
    pub trigger_ids: Vec<String>,
    /// The name of the table that the triggers are on.
    subject: Option<String>,
    invalid_trigger: Option<String>,
    disabled_trigger: Option<String>,
    /// The rows that the table has gained unrecorded. It is counted only where needed.
    pub imbalance: i64,
}

pub enum Diagnosis {
    Truncated,
    Ends(Ending, String),
}

impl Observed {
    pub fn has_columns_of(&self, record: &Record) -> bool {
        (self.columns, self.matching_columns) == (record.column_count, record.column_count)
    }

    /// Whether only counting rows can reveal a truncation. A new logging table is truncated once,
    /// which shows whether this user sees such times at all.
    pub fn is_blind(&self, record: &Record) -> bool {
        !self.column_store || record.baseline.log_truncated_at.is_none()
    }

    /// For a closed capture, of which only the logging table matters any more.
    pub fn has_lost_log_of(&self, record: &Record) -> bool {
        self.log_rows.is_none() || self.log_truncated_at > record.baseline.log_truncated_at
    }

    /// The same as [`Self::diagnose`], leaving a truncation for later.
    pub fn diagnose_triggers(self, record: &Record, database: &str) -> Option<Diagnosis> {
        Self { truncated_at: None, ..self }.diagnose(record, database)
    }

    pub fn diagnose(&self, record: &Record, database: &str) -> Option<Diagnosis> {
        let baseline = &record.baseline;
        let gap = |cause: String| Some(Diagnosis::Ends(Ending::Gap, cause));
        let same_triggers =
            self.trigger_ids.len() == 3 && self.trigger_ids.join(",") == baseline.trigger_ids;
        let still_attached = same_triggers && self.subject.as_ref() == Some(&record.table.table);
        let same_table = self.table_oid.is_some() && self.table_oid == baseline.table_oid;
        let counted_loss = self.imbalance < 0 && self.invalid_trigger.is_none();
        if baseline.database != database {
            gap(format!(
                "The capture began in the database {}, and this is {database}",
                baseline.database
            ))
        } else if self.table_oid.is_none() && still_attached && self.invalid_trigger.is_none() {
            gap("The user can no longer see the table".into())
        } else if self.table_oid.is_none() || !(same_table || still_attached) {
            Some(Diagnosis::Ends(Ending::Dropped, "The table was dropped or renamed".into()))
        } else if self.log_rows.is_none() || self.sequence_oid != baseline.sequence_oid {
            gap("The logging table or its sequence was dropped".into())
        // Not `!=`: HANA may forget the time when it restarts.
        } else if self.log_truncated_at > baseline.log_truncated_at {
            gap("The logging table was truncated".into())
        } else if !same_triggers {
            gap("A trigger of Spile was dropped".into())
        } else if let Some(name) = &self.disabled_trigger {
            gap(format!("The trigger {name} was disabled"))
        } else if self.truncated_at > baseline.truncated_at || counted_loss {
            Some(Diagnosis::Truncated)
        } else if let Some(name) = &self.invalid_trigger {
            Some(Diagnosis::Ends(Ending::Invalid, format!("The trigger {name} became invalid")))
        } else if self.imbalance > 0 {
            gap(format!("The table has gained {} rows that no trigger recorded", self.imbalance))
        } else if !self.has_columns_of(record) || !same_table {
            Some(Diagnosis::Ends(Ending::Altered, "The table's columns or key changed".into()))
        } else {
            None
        }
    }
}

/// By capture id.
pub type Observations = HashMap<String, Observed>;

fn time(value: &Value) -> Option<String> {
    matches!(value, Value::Timestamp(_)).then(|| value.to_string())
}

async fn note(
    session: &mut Session,
    all: &mut Observations,
    statement: sql::Statement,
    take: fn(&mut Observed, &Row),
) -> Result<()> {
    session
        .connection
        .scan(&statement, |row| take(all.entry(row[0].to_string()).or_default(), &row))
        .await
}

/// Only enough for [`Observed::has_columns_of`].
pub async fn observe_columns(session: &mut Session, scope: Scope<'_>) -> Result<Observations> {
    let (mut all, statement) = (Observations::new(), session.control.matching_columns(scope));
    note(session, &mut all, statement, |seen, row| {
        [seen.columns, seen.matching_columns] =
            [1, 2].map(|index| row[index].as_int().unwrap_or(0));
    })
    .await?;
    Ok(all)
}

/// It takes five statements for any number of captures.
pub async fn observe(session: &mut Session, scope: Scope<'_>) -> Result<Observations> {
    let (mut all, control) = (observe_columns(session, scope).await?, session.control.clone());
    note(session, &mut all, control.object_ids(scope), |seen, row| {
        (seen.table_oid, seen.sequence_oid) = (row[1].as_int(), row[2].as_int());
    })
    .await?;
    note(session, &mut all, control.source_truncations(scope), |seen, row| {
        (seen.column_store, seen.truncated_at) = (true, time(&row[1]));
    })
    .await?;
    note(session, &mut all, control.log_tables(scope), |seen, row| {
        (seen.log_truncated_at, seen.log_rows) =
            (time(&row[1]), row[2].to_string().parse().ok().or(Some(0)));
    })
    .await?;
    let prefix = if let Scope::Id(id) = scope { id } else { &control.prefix };
    let visit = |row: Row| {
        let name = row[0].to_string();
        let Some(seen) = id_in(&name).and_then(|id| all.get_mut(id)) else { return };
        seen.trigger_ids.push(row[1].to_string());
        seen.subject = Some(row[4].to_string());
        if !row[3].is_text("TRUE") {
            seen.disabled_trigger = Some(name);
        } else if !row[2].is_text("TRUE") {
            seen.invalid_trigger = Some(name);
        }
    };
    session.connection.scan(&sql::catalog::triggers(&control.schema, prefix), visit).await?;
    Ok(all)
}

/// Fills in the imbalance of those of `records` that need it.
pub async fn count_rows(
    session: &mut Session,
    records: &[Record],
    all: &mut Observations,
) -> Result<()> {
    let needs_count = |record: &&Record| {
        let countable = |seen: &Observed| seen.table_oid.is_some() && seen.log_rows.is_some();
        record.is_active()
            && all
                .get(&record.capture.id)
                .is_some_and(|seen| seen.is_blind(record) && countable(seen))
    };
    let blind: Vec<_> = records.iter().filter(needs_count).collect();
    for group in blind.chunks(TABLES_PER_COUNT) {
        let statement = imbalances(group.iter().map(|record| (&record.capture, &record.table)));
        note(session, all, statement, |seen, row| {
            seen.imbalance = row[1].to_string().parse().unwrap_or(0)
        })
        .await?;
    }
    Ok(())
}

pub async fn observe_one(session: &mut Session, record: &Record) -> Result<Observed> {
    let mut all = observe(session, Scope::Id(&record.capture.id)).await?;
    count_rows(session, std::slice::from_ref(record), &mut all).await?;
    Ok(all.remove(&record.capture.id).unwrap_or_default())
}
