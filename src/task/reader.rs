//! The loop that serves a task's tables. They take turns, so a busy one starves no other, and one
//! table's trouble stays with it.

use std::sync::Arc;

use spile_api::{Error, ErrorKind, Event, Response, Result, Slice, Source};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Task;
use super::board::{Board, TableIndex};
use super::ledger::Ledger;
use super::load::Pool;
use super::queue::{Batch, Content, Outbox};
use super::store::Stores;
use super::table::Table;
use super::topic_monitor::TopicMonitor;
use crate::clock::{now_ms, now_ns, rest_after};
use crate::cluster::configs::Configs;
use crate::cluster::offsets::{Mode, TableOffset};
use crate::cluster::orders::Order;
use crate::format::Notice;
use crate::settings::connector::ConnectorConfig;
use crate::settings::lifecycle::SnapshotMode;
use crate::transform::Script;

pub struct Reader<'a> {
    pub(super) task: &'a Task,
    pub(super) config: Arc<ConnectorConfig>,
    pub(super) board: &'a Board,
    pub(super) source: Box<dyn Source>,
    pub(super) stores: Option<Stores>,
    pub(super) outbox: Outbox,
    pub(super) monitor: TopicMonitor,
    pub(super) tables: Vec<Table>,
    pub(super) pool: Pool,
    pub(super) ledger: Option<Ledger>,
    script: Option<Script>,
    /// Signalled when work in the background has ended.
    pub(super) wake: Arc<tokio::sync::Notify>,
    pub(super) maintenance: bool,
    /// When replication next runs, unless it is in real time.
    pub(super) next_run_ms: Option<i64>,
    configs: watch::Receiver<Configs>,
    next_full_poll: Instant,
    /// With many tables or a distant server, earlier polls would take the time that reading needs.
    earliest_full_poll: Instant,
    next_busy_poll: Instant,
    next_heartbeat: Option<Instant>,
}

impl<'a> Reader<'a> {
    pub fn new(
        task: &'a Task,
        config: Arc<ConnectorConfig>,
        source: Box<dyn Source>,
        stores: Option<Stores>,
        offsets: Vec<Option<TableOffset>>,
        outbox: Outbox,
    ) -> Result<Self> {
        let (now, board, life) = (Instant::now(), &*task.board, &config.life);
        let create_table = |(index, offset)| Self::create_table(&config, board, index, offset);
        let tables: Vec<_> = offsets.into_iter().enumerate().map(create_table).collect();
        // An interval starts with a run. Set times are kept to.
        let next_run_ms = life
            .next_run_after(now_ms())
            .map(|next| if life.replication_schedule.is_some() { next } else { 0 });
        let mut reader = Self {
            pool: Pool::new(task, &config),
            ledger: config.side.transactions.then(|| Ledger::of(&tables)),
            script: config.rules.start_script()?,
            monitor: TopicMonitor {
                cluster: Arc::clone(&task.cluster),
                board: Arc::clone(&task.board),
            },
            wake: Arc::default(),
            maintenance: false,
            next_run_ms,
            configs: task.cluster.configs.log.state.clone(),
            next_full_poll: now,
            earliest_full_poll: now,
            next_busy_poll: now,
            next_heartbeat: config.side_topics.heartbeat.as_ref().map(|_| now),
            task,
            config,
            board,
            source,
            stores,
            outbox,
            tables,
        };
        reader.hear_wishes();
        Ok(reader)
    }

    pub(super) fn create_table(
        config: &ConnectorConfig,
        board: &Board,
        index: TableIndex,
        offset: Option<TableOffset>,
    ) -> Table {
        let mut table = Table::new(config, offset);
        if config.life.snapshot_mode == SnapshotMode::Always
            && table.offset.chain > 0
            && !board.has_sent(index)
        {
            table.request(Slice::All);
        }
        board.saw_next_load(index, table.next_load_ms);
        table
    }

    /// The most rows of this table that one transaction can carry now.
    pub(super) fn get_max_rows(&self, index: TableIndex) -> usize {
        let schema = self.tables[index].schema.as_ref();
        let column_count = schema.map_or(0, |schema| schema.columns.len());
        self.board.limits.lock().get_max_rows(index, column_count)
    }

    /// Runs until a fault concerns the whole task.
    pub async fn run(mut self) -> Error {
        loop {
            if let Err(error) = self.round().await {
                return error;
            }
        }
    }

    pub(super) fn hear_wishes(&mut self) {
        let configs = self.configs.borrow_and_update();
        let Some(entry) = configs.connector(&self.task.id.connector) else { return };
        self.maintenance = entry.maintenance;
        for (index, table) in self.tables.iter_mut().enumerate() {
            table.wishes = entry.wishes.get(&self.board.tables[index]).cloned().unwrap_or_default();
            table.failed = self.board.hear(index, &table.wishes, entry.maintenance);
        }
    }

    async fn round(&mut self) -> Result<()> {
        let (turn, mut worked) = (self.next_to_load(), false);
        for index in 0..self.tables.len() {
            if self.configs.has_changed().unwrap_or(false) {
                self.hear_wishes();
            }
            match self.step(index, turn == Some(index)).await {
                Ok(false) => {}
                outcome => {
                    self.settle(index, outcome.map(drop))?;
                    worked = true;
                }
            }
        }
        while let Some(done) = self.pool.finished() {
            self.take_page(done).await?;
            worked = true;
        }
        self.dispatch();
        self.end_transactions(worked).await?;
        self.beat().await?;
        self.checkpoint().await?;
        if !worked {
            self.idle().await?;
        }
        self.poll().await
    }

    async fn idle(&mut self) -> Result<()> {
        if self.pool.is_idle() {
            self.outbox.idle()?;
        }
        let busy = self
            .tables
            .iter()
            .any(|table| table.busy_until > self.next_busy_poll)
            .then_some(self.next_busy_poll);
        let rests = self
            .tables
            .iter()
            .filter(|table| table.is_resting())
            .filter_map(|table| table.resting_until);
        let wake = rests
            .chain(busy)
            .chain(self.next_heartbeat)
            .chain(self.pool.paused_until())
            .fold(self.next_full_poll, Instant::min);
        tokio::select! {
            () = tokio::time::sleep_until(wake) => {}
            () = self.wake.notified() => {}
            Ok(()) = self.configs.changed() => self.hear_wishes(),
            Some(done) = self.pool.next_finished() => {
                self.take_page(done).await?;
                self.dispatch();
            }
        }
        Ok(())
    }

    /// Whether a gap is no reason to stop, as a new load is wanted or the recording is to end anyway.
    fn heals(&self, table: &Table) -> bool {
        self.config.life.snapshot_mode == SnapshotMode::WhenNeeded
            || self.maintenance
            || table.mode() != Mode::Replicate
            || table.wishes.after(table.offset.order).any(|(_, order)| order.starts_over())
    }

    /// Applies the error policy to the outcome of a table's step.
    pub(super) fn settle(&mut self, index: TableIndex, outcome: Result<()>) -> Result<()> {
        let heals = outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Gap)
            && self.heals(&self.tables[index]);
        self.distrust_store(index)?;
        let table = &mut self.tables[index];
        let Err(error) = outcome.map_err(|error| self.config.redact(error)) else {
            if std::mem::take(&mut table.in_trouble) {
                table.backoff.reset();
                self.board.table_recovered(index);
            }
            return Ok(());
        };
        match error.kind.response() {
            Response::RestartTask | Response::FailTask => return Err(error),
            Response::RetryTable => {
                (table.resting_until, table.in_trouble) =
                    (Some(Instant::now() + table.backoff.next_wait()), true);
                self.board.retry_table(index, error);
            }
            Response::FailTable if heals && table.offset.is_recorded() => {
                table.note_interruption();
                table.forget_recording(self.maintenance || table.mode() != Mode::Replicate);
                self.board.pass_gap(index, error);
            }
            Response::FailTable => self.fail_table(index, error),
        }
        Ok(())
    }

    pub(super) fn fail_table(&mut self, index: TableIndex, error: Error) {
        let table = &mut self.tables[index];
        table.failed = true;
        table.close();
        // What it has read and not sent must be read again.
        (table.offset, table.unsent) =
            (self.board.last_queued(index).unwrap_or_else(|| table.offset.clone()), false);
        self.board.fail_table(index, error);
    }

    pub(super) fn transform(&mut self, index: TableIndex, events: &mut Vec<Event>) -> Result<()> {
        let (config, Some(pipeline)) = (&self.config, &self.tables[index].pipeline) else {
            return Ok(());
        };
        let mut apply = |script| {
            config.rules.apply(pipeline, script, config.side_topics.dead_letters.is_some(), events)
        };
        let Some(script) = &mut self.script else { return apply(None) };
        // A slow script must not hold up the other tasks.
        let outcome = tokio::task::block_in_place(|| apply(Some(&mut *script)));
        self.script
            .iter()
            .flat_map(Script::take_log)
            .for_each(|line| tracing::info!(table = %self.board.tables[index], line, "script"));
        outcome
    }

    pub(super) fn batch(&mut self, index: TableIndex, content: Content) -> Batch {
        let table = &mut self.tables[index];
        if content.ddl.is_some() || !content.events.is_empty() {
            // From the clock, so that it goes on rising even if the offset is erased.
            table.offset.version =
                (table.offset.version + 1).max(now_ns() / 1000) + content.events.len() as i64;
        }
        (table.unsent, table.store_ahead) = (false, false);
        self.board.queued(index, &table.offset);
        Batch { table: index, content, offset: table.offset.clone() }
    }

    pub(super) async fn send(&mut self, index: TableIndex, content: Content) -> Result<()> {
        let batches = vec![self.batch(index, content)];
        self.outbox.send(batches, Vec::new()).await
    }

    async fn beat(&mut self) -> Result<()> {
        if self.next_heartbeat.is_none_or(|due| Instant::now() < due) {
            return Ok(());
        }
        self.next_heartbeat = Some(Instant::now() + self.config.side.heartbeat_interval.0);
        match self.source.heartbeat().await {
            Ok(()) => self.outbox.send(Vec::new(), vec![Notice::Heartbeat]).await?,
            Err(error) if error.kind.response() == Response::RestartTask => return Err(error),
            Err(error) => {
                tracing::warn!(error = %self.config.redact(error), "a heartbeat is left out")
            }
        }
        Ok(())
    }

    pub(super) fn poll_soon(&mut self) {
        self.next_full_poll = self.next_full_poll.min(self.earliest_full_poll);
    }

    /// Asks the tables that are due for their backlog, and tells the source what Kafka has.
    async fn poll(&mut self) -> Result<()> {
        let (now, now_ms) = (Instant::now(), now_ms());
        let starts_run = self.next_run_ms.is_some_and(|due| due <= now_ms);
        let full = now >= self.next_full_poll || starts_run;
        if !full && now < self.next_busy_poll {
            return Ok(());
        }
        let is_due = |&index: &TableIndex| {
            let table = &self.tables[index];
            table.is_pollable() && (full || (table.busy_until > now && !table.has_backlog))
        };
        let due: Vec<_> = (0..self.tables.len()).filter(is_due).collect();
        let ids: Vec<_> = due.iter().map(|&index| &self.board.tables[index]).collect();
        let backlogs = self.source.poll(&ids).await?;
        self.next_busy_poll = Instant::now() + self.config.common.busy_poll.0;
        if full {
            self.next_full_poll = Instant::now() + self.config.common.idle_poll.0;
        }
        if starts_run {
            self.next_run_ms = self.config.life.next_run_after(now_ms);
            self.tables.iter_mut().for_each(|table| table.run_since_ms = Some(now_ms));
        }
        for (index, backlog) in due.into_iter().zip(backlogs) {
            self.board.saw_remarks(index, self.source.remarks(&self.board.tables[index]));
            let table = &mut self.tables[index];
            let outcome = match backlog {
                Ok(backlog) => {
                    table.has_backlog = backlog > 0;
                    table.run_since_ms.take_if(|_| backlog == 0);
                    self.board.saw_backlog(index, backlog);
                    if table.is_resting() {
                        continue;
                    }
                    self.acknowledge(index).await
                }
                Err(error) => Err(error),
            };
            // A poll that works says nothing about a read that did not.
            let table = &self.tables[index];
            if outcome.is_err()
                || (!table.has_backlog
                    && table.offset.queue.is_empty()
                    && table.mode() == Mode::Replicate)
            {
                self.settle(index, outcome)?;
            }
        }
        if full {
            self.earliest_full_poll = Instant::now() + rest_after(now.elapsed());
            if self.tables.iter().any(|table| table.has_backlog || table.load.is_some()) {
                self.next_full_poll = self.next_full_poll.max(self.earliest_full_poll);
            }
        }
        if self.pool.is_idle() {
            self.board.polled();
        }
        Ok(())
    }

    /// Not while a load or a rewind needs what Kafka has already.
    async fn acknowledge(&mut self, index: TableIndex) -> Result<()> {
        let Table { offset, wishes, .. } = &self.tables[index];
        let is_free = |offset: &TableOffset| {
            offset.is_recorded() && offset.progress.is_none() && !offset.load_first
        };
        let rewinds =
            wishes.after(offset.order).any(|(_, order)| matches!(order, Order::Rewind(_)));
        let allows = |committed: &TableOffset| {
            is_free(offset) && is_free(committed) && committed.chain == offset.chain && !rewinds
        };
        match self.board.committed_offset(index).filter(allows) {
            Some(committed) => {
                self.source.acknowledge(&self.board.tables[index], &committed.position).await
            }
            None => Ok(()),
        }
    }
}
