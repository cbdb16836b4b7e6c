//! What a task's reader and sender know about its tables, for each other and for the status.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use spile_api::{Error, ErrorKind, Remarks, TableId};
use tokio::sync::Notify;

use super::limits::TransactionLimits;
use super::standing::{Setting, Standing};
use super::topic_tracker::TopicTracker;
use crate::clock::now_ms;
use crate::cluster::offsets::{Mode, TableOffset};
use crate::cluster::orders::Wishes;
use crate::cluster::status::{
    LoadStatus, Progress, State, Status, TableState, TableStatus, Trouble,
};
use crate::kafka::TopicWarning;

/// A table's place in [`Board::tables`].
pub type TableIndex = usize;

/// What one transaction held of one table.
#[derive(Default)]
pub struct Delivery {
    pub offset: TableOffset,
    pub batches: usize,
    pub changes: u64,
    pub last_change_ms: Option<i64>,
}

#[derive(Default)]
struct Facts {
    state: State,
    trouble: Option<Trouble>,
    restarts: u64,
    producer_replacement_count: u64,
    last_progress_ms: Option<i64>,
    setting: Setting,
    tables: Vec<Standing>,
    written_topics: BTreeSet<String>,
}

pub struct Board {
    pub tables: Vec<TableId>,
    pub(super) topics: Mutex<TopicTracker>,
    pub(super) limits: Mutex<TransactionLimits>,
    facts: Mutex<Facts>,
    changed: Arc<Notify>,
}

impl Board {
    pub fn new(tables: Vec<TableId>, changed: Arc<Notify>) -> Self {
        let facts = Facts {
            tables: tables.iter().map(|_| Standing::default()).collect(),
            ..Facts::default()
        };
        let limits = Mutex::new(TransactionLimits::new(tables.len()));
        Self { tables, topics: Mutex::default(), limits, facts: Mutex::new(facts), changed }
    }

    /// For changes that an operator waits to see. Counters go out on the publisher's timer.
    fn announce<T>(&self, change: impl FnOnce(&mut Facts) -> T) -> T {
        let outcome = change(&mut self.facts.lock());
        self.changed.notify_one();
        outcome
    }

    pub(super) fn start(&self, default_mode: Mode, topic_of: impl Fn(&TableId) -> String) {
        self.announce(|facts| {
            facts.setting.default_mode = Some(default_mode);
            (facts.state, facts.last_progress_ms) = (State::Running, Some(now_ms()));
            for (table, id) in facts.tables.iter_mut().zip(&self.tables) {
                table.status.topic = Some(topic_of(id));
            }
        });
    }

    pub(super) fn pause(&self, offsets: &[Option<TableOffset>]) {
        self.resume_at(offsets);
        self.announce(|facts| (facts.state, facts.setting.paused) = (State::Paused, true));
    }

    pub(super) fn resume_at(&self, offsets: &[Option<TableOffset>]) {
        for (table, offset) in self.facts.lock().tables.iter_mut().zip(offsets) {
            (table.committed, table.queued, table.uncommitted_batches) =
                (offset.clone(), offset.clone(), 0);
            table.rollback = None;
        }
    }

    pub(super) fn fail_task(&self, error: Error) {
        self.announce(|facts| {
            (facts.state, facts.trouble) = (State::Failed, None);
            Trouble::note(&mut facts.trouble, error);
        });
    }

    pub(super) fn has_failure(&self) -> bool {
        let facts = self.facts.lock();
        facts.state == State::Failed || facts.tables.iter().any(|table| table.failed)
    }

    pub(super) fn clear_failures(&self) {
        for table in self.facts.lock().tables.iter_mut().filter(|table| table.failed) {
            table.failed = false;
            table.status.error = None;
        }
    }

    /// From now on the sender discards the table's batches, until [`Self::finish_rollback`].
    pub(super) fn request_rollback(&self, table: TableIndex, error: Error) {
        self.facts.lock().tables[table].rollback = Some(error);
    }

    pub(super) fn is_rolling_back(&self, table: TableIndex) -> bool {
        self.facts.lock().tables[table].rollback.is_some()
    }

    /// Returns whether one batch of `table` is to be discarded, and counts it if so.
    pub(super) fn discard_if_rolled_back(&self, table: TableIndex) -> bool {
        let table = &mut self.facts.lock().tables[table];
        if table.rollback.is_some() {
            table.uncommitted_batches = table.uncommitted_batches.saturating_sub(1);
        }
        table.rollback.is_some()
    }

    /// Returns the rollback's cause once all queued batches of `table` are discarded.
    pub(super) fn finish_rollback(&self, table: TableIndex) -> Option<Error> {
        let table = &mut self.facts.lock().tables[table];
        if table.uncommitted_batches > 0 {
            return None;
        }
        table.queued = table.committed.clone();
        table.rollback.take()
    }

    /// A loss in Kafka that the table recovers from by itself.
    pub(super) fn record_lost_records(&self, table: TableIndex, error: Error) {
        tracing::warn!(table = %self.tables[table], cause = error.cause, "a topic has lost records");
        self.announce(|facts| {
            let status = &mut facts.tables[table].status;
            status.gaps += 1;
            status.note = Some(format!("Lost records are sent again: {}.", error.cause));
        });
    }

    pub(super) fn set_warnings(&self, table: TableIndex, warnings: Vec<TopicWarning>) {
        let status = &mut self.facts.lock().tables[table].status;
        for warning in warnings.iter().filter(|warning| !status.warnings.contains(warning)) {
            tracing::warn!(table = %self.tables[table], warning = warning.message, "topic warning");
        }
        status.warnings = warnings;
    }

    pub(super) fn count_producer_replacement(&self) {
        self.facts.lock().producer_replacement_count += 1;
    }

    pub fn get_producer_replacement_count(&self) -> u64 {
        self.facts.lock().producer_replacement_count
    }

    pub fn get_transaction_limit(&self) -> usize {
        self.limits.lock().get_max_bytes()
    }

    /// Returns whether the task was in trouble already.
    pub(super) fn retry_task(&self, error: Error) -> bool {
        self.announce(|facts| {
            let already = facts.trouble.is_some();
            facts.restarts += 1;
            Trouble::note(&mut facts.trouble, error);
            already
        })
    }

    /// Sets a table aside until it gets an order, or the task is restarted by hand.
    pub(super) fn fail_table(&self, table: TableIndex, error: Error) {
        tracing::error!(table = %self.tables[table], %error, "table failed");
        self.announce(|facts| {
            let Standing { status, failed, .. } = &mut facts.tables[table];
            (*failed, status.error) = (true, None);
            status.gaps += u64::from(error.kind == ErrorKind::Gap);
            status.behind_since_ms.get_or_insert_with(now_ms);
            Trouble::note(&mut status.error, error);
        });
    }

    pub(super) fn retry_table(&self, table: TableIndex, error: Error) {
        tracing::warn!(table = %self.tables[table], %error, "table will be tried again");
        self.announce(|facts| {
            let status = &mut facts.tables[table].status;
            status.behind_since_ms.get_or_insert_with(now_ms);
            Trouble::note(&mut status.error, error);
        });
    }

    pub(super) fn table_recovered(&self, table: TableIndex) {
        self.announce(|facts| facts.tables[table].status.error = None);
    }

    /// A gap that the table goes past by itself.
    pub(super) fn pass_gap(&self, table: TableIndex, error: Error) {
        tracing::warn!(table = %self.tables[table], cause = error.cause, "the recording has a gap, and is given up");
        self.announce(|facts| {
            let status = &mut facts.tables[table].status;
            (status.gaps, status.backlog) = (status.gaps + 1, 0);
            status.note = Some(format!("An earlier recording had a gap: {}.", error.cause));
        });
    }

    pub(super) fn saw_remarks(
        &self,
        table: TableIndex,
        Remarks { note, gap, unannounced, log_reserve }: Remarks,
    ) {
        let status = &mut self.facts.lock().tables[table].status;
        status.gaps += u64::from(gap.is_some());
        (status.unannounced, status.log_reserve) = (status.unannounced + unannounced, log_reserve);
        if let Some(note) = gap.or(note).filter(|note| status.note.as_ref() != Some(note)) {
            tracing::warn!(table = %self.tables[table], note, "the source remarks");
            status.note = Some(note);
        }
    }

    pub(super) fn note(&self, table: TableIndex, note: Option<String>) {
        self.announce(|facts| facts.tables[table].status.note = note);
    }

    /// Returns whether the table stays failed, as no new order has come.
    pub(super) fn hear(&self, table: TableIndex, wishes: &Wishes, maintenance: bool) -> bool {
        self.announce(|facts| {
            let table = &mut facts.tables[table];
            if table.failed
                && (wishes.last_serial() > table.heard_order || maintenance != table.in_maintenance)
            {
                (table.failed, table.status.error) = (false, None);
            }
            (table.heard_order, table.suspended, table.in_maintenance) =
                (wishes.last_serial(), wishes.suspended, maintenance);
            table.failed
        })
    }

    pub(super) fn saw_load(&self, table: TableIndex, load: LoadStatus) {
        self.facts.lock().tables[table].status.load = Some(load);
    }

    pub(super) fn saw_next_load(&self, table: TableIndex, time_ms: Option<i64>) {
        self.facts.lock().tables[table].status.next_load_ms = time_ms;
    }

    pub(super) fn saw_window(&self, open: bool) {
        self.facts.lock().setting.window_closed = !open;
    }

    /// Whether Kafka has all that has been read.
    pub(super) fn is_settled(&self, table: TableIndex) -> bool {
        let table = &self.facts.lock().tables[table];
        table.uncommitted_batches == 0 && table.rollback.is_none()
    }

    /// Whether anything has been committed since the task started.
    pub(super) fn has_sent(&self, table: TableIndex) -> bool {
        self.facts.lock().tables[table].status.last_commit_ms.is_some()
    }

    pub(super) fn last_queued(&self, table: TableIndex) -> Option<TableOffset> {
        self.facts.lock().tables[table].queued.clone()
    }

    pub(super) fn committed_offset(&self, table: TableIndex) -> Option<TableOffset> {
        self.facts.lock().tables[table].committed.clone()
    }

    pub(super) fn saw_backlog(&self, table: TableIndex, backlog: u64) {
        let table = &mut self.facts.lock().tables[table];
        table.status.backlog = backlog;
        if backlog > 0 {
            table.status.behind_since_ms.get_or_insert_with(now_ms);
        }
        table.note_if_caught_up();
    }

    /// The source has answered. That is progress unless something is stuck on its way to Kafka.
    pub(super) fn polled(&self) {
        let mut facts = self.facts.lock();
        if facts.tables.iter().all(|table| table.uncommitted_batches == 0) {
            self.progressed(&mut facts);
        }
    }

    pub(super) fn queued(&self, table: TableIndex, offset: &TableOffset) {
        let table = &mut self.facts.lock().tables[table];
        table.queued = Some(offset.clone());
        table.uncommitted_batches += 1;
        table.status.behind_since_ms.get_or_insert_with(now_ms);
    }

    pub(super) fn committed(
        &self,
        deliveries: impl IntoIterator<Item = (TableIndex, Delivery)>,
        topics: BTreeSet<String>,
    ) {
        let mut facts = self.facts.lock();
        let setting = facts.setting;
        for (table, delivery) in deliveries {
            let table = &mut facts.tables[table];
            let outline = table.outline(setting);
            let earlier =
                table.committed.replace(delivery.offset).and_then(|offset| offset.verification);
            let verified =
                table.committed.as_ref().is_some_and(|offset| offset.verification != earlier);
            table.uncommitted_batches = table.uncommitted_batches.saturating_sub(delivery.batches);
            table.status.changes_sent += delivery.changes;
            table.status.last_commit_ms = Some(now_ms());
            table.status.behind_since_ms = delivery.last_change_ms.or(table.status.behind_since_ms);
            table.note_if_caught_up();
            if verified || table.outline(setting) != outline {
                self.changed.notify_one();
            }
        }
        facts.written_topics.extend(topics);
        self.progressed(&mut facts);
    }

    fn progressed(&self, facts: &mut Facts) {
        facts.last_progress_ms = Some(now_ms());
        if facts.state == State::Running && facts.trouble.take().is_some() {
            self.changed.notify_one();
        }
    }

    pub fn take_written_topics(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.facts.lock().written_topics)
    }

    pub fn restarts(&self) -> u64 {
        self.facts.lock().restarts
    }

    /// A fault of the task shows on each table that it holds up.
    pub fn table_statuses(&self) -> impl Iterator<Item = (&TableId, TableStatus)> {
        let facts = self.facts.lock();
        let statuses = facts.tables.iter().map(|table| {
            let mut status = table.report(facts.setting);
            if let Some(trouble) = &facts.trouble {
                status.error.get_or_insert_with(|| trouble.clone());
                status
                    .behind_since_ms
                    .get_or_insert(facts.last_progress_ms.unwrap_or(trouble.since_ms));
            }
            if facts.state == State::Failed {
                status.state = TableState::Failed;
            }
            status
        });
        self.tables.iter().zip(statuses.collect::<Vec<_>>())
    }

    pub fn task_status(&self, worker_id: &str) -> Status {
        const TABLES_IN_TRACE: usize = 5;
        let facts = self.facts.lock();
        let statuses = || facts.tables.iter().map(|table| &table.status);
        let troubled = self
            .tables
            .iter()
            .zip(statuses())
            .filter_map(|(table, status)| Some(format!("{table}: {}", status.error.as_ref()?)));
        let lines: Vec<_> = facts
            .trouble
            .iter()
            .map(Trouble::to_string)
            .chain(troubled.take(TABLES_IN_TRACE))
            .collect();
        let all_failed = facts.tables.iter().all(|table| table.failed);
        let state = if all_failed { State::Failed } else { facts.state };
        let trouble_since = facts.trouble.as_ref().map(|trouble| trouble.since_ms);
        let progress = Progress {
            retrying_since_ms: trouble_since.filter(|_| state == State::Running),
            last_progress_ms: facts.last_progress_ms,
            behind_since_ms: statuses()
                .filter_map(|status| status.behind_since_ms)
                .chain(trouble_since)
                .min(),
            backlog: statuses().map(|status| status.backlog).sum(),
        };
        Status {
            trace: (!lines.is_empty()).then(|| lines.join("\n")),
            progress,
            ..Status::new(state, worker_id)
        }
    }
}
