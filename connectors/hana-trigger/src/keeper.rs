//! Looks after one connector's captures, whether or not a task reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use spile_api::{Alert, Duties, Error, ErrorKind, Keeper, Response, Result, TableId, Upkeep};
use spile_hana::catalog::Privileges;
use spile_hana::sql;
use spile_hana::sql::control::{Scope, id_in};

use crate::health::{self, Observations};
use crate::lifecycle;
use crate::record::{Ending, Phase, Record, in_phase};
use crate::session::Session;
use crate::settings::{BacklogAction, CaptureSettings};

/// Counting rows costs more than reading the catalog, so it is done once in this many checks.
const CHECKS_PER_COUNT: u32 = 15;
/// Each attempt at DDL can hold up the table's writers, so attempts grow rarer up to this.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

struct Setback {
    alert: Alert,
    wait: Duration,
    retry_at: Instant,
}

pub struct TriggerKeeper {
    session: Session,
    checks: u32,
    /// `None` asks for a check at once.
    last_check: Option<Instant>,
    /// What that check was made with: the duties, and the captures with invalid triggers.
    checked: (Duties, BTreeSet<String>),
    setbacks: BTreeMap<TableId, Setback>,
    upkeep: BTreeMap<TableId, Upkeep>,
}

impl TriggerKeeper {
    pub fn new(session: Session) -> Self {
        Self {
            session,
            checks: 0,
            last_check: None,
            checked: Default::default(),
            setbacks: BTreeMap::new(),
            upkeep: BTreeMap::new(),
        }
    }

    async fn invalid_captures(&mut self) -> Result<BTreeSet<String>> {
        let rows = self
            .session
            .connection
            .query(&sql::catalog::invalid_triggers(&self.session.control.schema))
            .await?;
        Ok(rows.iter().filter_map(|row| id_in(row[0].as_text()?)).map(String::from).collect())
    }

    async fn survey(
        &mut self,
        duties: &Duties,
    ) -> Result<(BTreeMap<TableId, Vec<Record>>, Observations)> {
        let config = Arc::clone(&self.session.config);
        let (records, mut observed) =
            (self.session.records(Scope::Owner(&config.owner)).await?, Observations::new());
        if !records.is_empty() {
            observed = health::observe(&mut self.session, Scope::Owner(&config.owner)).await?;
        }
        let awaits_repair = |record: &Record| {
            self.checked.1.contains(&record.capture.id)
                && !self.setbacks.contains_key(&record.table)
        };
        let may_count = !records.iter().any(awaits_repair);
        self.checks += u32::from(may_count);
        if may_count
            && self.checks.is_multiple_of(CHECKS_PER_COUNT)
            && let Err(error) = health::count_rows(&mut self.session, &records, &mut observed).await
        {
            tracing::warn!(%error, "cannot count rows to look for truncations");
        }
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        records
            .into_iter()
            .for_each(|record| tables.entry(record.table.clone()).or_default().push(record));
        tables.retain(|_, records| {
            !duties.orphaned || records.iter().all(|record| record.epoch <= duties.epoch)
        });
        Ok((tables, observed))
    }

    async fn check(&mut self, duties: &Duties) -> Result<()> {
        let (tables, observed) = self.survey(duties).await?;
        self.setbacks.retain(|table, _| tables.contains_key(table));
        self.upkeep = tables
            .iter()
            .map(|(table, records)| {
                let seen = || records.iter().filter_map(|record| observed.get(&record.capture.id));
                let recording = seen().any(|seen| !seen.trigger_ids.is_empty());
                let stored_rows = seen().filter_map(|seen| seen.log_rows).sum::<i64>() as u64;
                (table.clone(), Upkeep { recording, stored_rows, alert: None })
            })
            .collect();
        let invalid = self.checked.1.clone();
        let blocks_writes =
            |records: &[Record]| records.iter().any(|record| invalid.contains(&record.capture.id));
        let (urgent, others): (Vec<_>, Vec<_>) =
            tables.iter().partition(|(_, records)| blocks_writes(records));
        for (table, records) in urgent.into_iter().chain(others) {
            let urgent = blocks_writes(records);
            if !urgent
                && self.setbacks.get(table).is_some_and(|setback| Instant::now() < setback.retry_at)
            {
                continue;
            }
            let outcome = match self.attend(records, &observed, duties, urgent).await {
                Err(error) if urgent && error.kind.response() == Response::FailTable => {
                    self.give_up(table, error).await
                }
                outcome => outcome,
            };
            match outcome {
                Ok(false) => {
                    self.setbacks.remove(table);
                    continue;
                }
                Ok(true) => (_, self.last_check) = (self.setbacks.remove(table), None),
                Err(error) if error.kind.response() == Response::RestartTask => return Err(error),
                Err(error) => self.note_setback(table, error, urgent).await,
            }
            // A long round of DDL must not delay a repair.
            if !urgent && !self.invalid_captures().await?.is_subset(&invalid) {
                break;
            }
        }
        Ok(())
    }

    /// A capture whose triggers have logged more unread changes than the limit.
    async fn overflowing<'a>(
        &mut self,
        records: &'a [Record],
        observed: &Observations,
    ) -> Result<Option<&'a Record>> {
        let limit = Some(i64::from(self.session.config.capture.backlog_limit.0));
        for record in records {
            let is_large = observed
                .get(&record.capture.id)
                .is_some_and(|seen| seen.log_rows > limit && !seen.trigger_ids.is_empty());
            if is_large
                && self.session.connection.query_number(&record.capture.unsealed_rows()).await?
                    > limit
            {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Returns whether there was anything to do.
    async fn attend(
        &mut self,
        records: &[Record],
        observed: &Observations,
        duties: &Duties,
        urgent: bool,
    ) -> Result<bool> {
        let overflowing = self.overflowing(records, observed).await?;
        let (session, Some(last @ Record { table, .. })) = (&mut self.session, records.last())
        else {
            return Ok(false);
        };
        let seen = observed.get(&last.capture.id).cloned().unwrap_or_default();
        let CaptureSettings { backlog_limit, backlog_action, .. } = session.config.capture;
        let overflow =
            format!("Over {} changes were unread, which is capture.backlog.limit", backlog_limit.0);
        if duties.remove.contains(table) && last.epoch <= duties.epoch {
            lifecycle::doom(session, table, duties.epoch).await?;
        } else if duties.maintenance && records.iter().any(|record| record.phase != Phase::Closed) {
            lifecycle::stop(session, table).await?;
        } else if last.phase == Phase::Building && last.predecessor.is_none() {
            // Its task goes on with it, unless it does harm meanwhile.
            if !urgent && overflowing.is_none() {
                return Ok(false);
            }
            lifecycle::discard(session, last).await?;
        } else if let Some(record) = overflowing.filter(|record| {
            backlog_action == BacklogAction::Gap
                && matches!(record.phase, Phase::Active | Phase::Closing)
        }) {
            lifecycle::end(
                session,
                record,
                Ending::Gap,
                &format!("{overflow}, so Spile removed the triggers"),
            )
            .await?;
        } else if last.is_active() && seen.diagnose(last, &session.server.database_id()).is_some() {
            lifecycle::examine(session, table).await?;
        } else if records.iter().all(|record| matches!(record.phase, Phase::Active | Phase::Closed))
        {
            let alert =
                Error::new(ErrorKind::Busy, overflow).remedy("Let the table be read, or stop it.");
            return overflowing.map_or(Ok(false), |_| Err(alert));
        }
        lifecycle::advance(session, table).await.map(|_| true)
    }

    /// The application comes first: invalid triggers that cannot be rebuilt are dropped. If they
    /// cannot be dropped either, no gap is declared, as a DBA can still repair them without one.
    async fn give_up(&mut self, table: &TableId, error: Error) -> Result<bool> {
        let session = &mut self.session;
        let may_drop = error.kind != ErrorKind::Denied
            || Privileges::of(&mut session.connection, &session.server.user)
                .await?
                .include("TRIGGER", table);
        let records = session.records_of(table).await?;
        let invalid = in_phase(&records, Phase::Closing).or(in_phase(&records, Phase::Active));
        let Some(invalid) = invalid.filter(|_| may_drop && session.config.capture.repair) else {
            return Err(error);
        };
        lifecycle::end(
            session,
            invalid,
            Ending::Gap,
            &format!("The triggers could not be rebuilt: {}", error.cause),
        )
        .await?;
        lifecycle::advance(session, table).await.map(|_| true)
    }

    async fn note_setback(&mut self, table: &TableId, mut error: Error, urgent: bool) {
        let statements =
            lifecycle::remaining_sql(&mut self.session, table).await.unwrap_or_default();
        let sql: String = statements.iter().map(|statement| format!("{statement};\n")).collect();
        if !error.kind.is_passing() {
            error = error.remedy("Have a DBA run the SQL of this alert.");
        }
        if urgent {
            error = error.during("An invalid trigger may be failing the application's writes");
            self.last_check.take_if(|_| error.kind.is_passing());
        }
        let earlier = self.setbacks.remove(table);
        let alert = Alert { error, sql };
        if earlier.as_ref().is_none_or(|earlier| earlier.alert.sql != alert.sql) {
            tracing::error!(%table, error = %alert.error, sql = alert.sql, "cannot look after the table's triggers");
        }
        // An attempt that was denied has cost the application nothing.
        let wait = match earlier.filter(|_| alert.error.kind != ErrorKind::Denied) {
            Some(earlier) => (earlier.wait * 2).min(LONGEST_WAIT),
            None => Duration::from_secs(1),
        };
        self.setbacks
            .insert(table.clone(), Setback { alert, wait, retry_at: Instant::now() + wait });
    }
}

#[async_trait]
impl Keeper for TriggerKeeper {
    async fn tend(&mut self, duties: &Duties) -> Result<BTreeMap<TableId, Upkeep>> {
        let present = (duties.clone(), self.invalid_captures().await?);
        let interval = self.session.config.capture.check_interval.0;
        if present != self.checked || self.last_check.is_none_or(|last| last.elapsed() >= interval)
        {
            (self.checked, self.last_check) = (present, Some(Instant::now()));
            self.check(duties).await.inspect_err(|_| self.last_check = None)?;
        }
        for (table, upkeep) in &mut self.upkeep {
            upkeep.alert = self.setbacks.get(table).map(|setback| setback.alert.clone());
        }
        Ok(self.upkeep.clone())
    }
}
