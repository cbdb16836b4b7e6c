//! Takes a table one step further in its life. Its offset alone says which step that is, so a
//! restart goes on wherever the table stood.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use spile_api::{
    Changes, Ddl, DdlKind, Error, ErrorKind, Opened, Read, Result, Schema, Slice, Start,
};
use spile_state::Treatment;
use tokio::time::Instant;

use super::board::TableIndex;
use super::queue::Content;
use super::reader::Reader;
use crate::clock::now_ms;
use crate::cluster::offsets::Mode;
use crate::cluster::orders::{Moment, Order};
use crate::transform::Pipeline;
use crate::verify::Request;

/// How soon a table looks again at what it waits for.
const COMMIT_WAIT: Duration = Duration::from_millis(20);
const SOURCE_WAIT: Duration = Duration::from_millis(100);

const TOPICS_AT_ONCE: usize = 50;

fn shape_of(schema: &Schema) -> String {
    let columns: Vec<_> =
        schema.columns.iter().map(|column| (&column.name, column.type_expression())).collect();
    hex::encode(
        &digest(
            &SHA256,
            serde_json::json!([schema.ddl, columns, schema.key]).to_string().as_bytes(),
        )
        .as_ref()[..8],
    )
}

impl Reader<'_> {
    /// Returns whether there was anything to do. `has_turn` lets a load start that the stream
    /// need not wait for.
    pub(super) async fn step(&mut self, index: TableIndex, has_turn: bool) -> Result<bool> {
        if self.board.is_rolling_back(index) {
            return self.roll_back_table(index).await;
        }
        self.tables[index].unsent |= self.board.topics.lock().take_unsaved(index);
        let topic_losses = self.list_topic_losses(index);
        let table = &self.tables[index];
        let (offset, mode) = (&table.offset, table.mode());
        let recorded = offset.is_recorded();
        let records = mode == Mode::Replicate && !self.maintenance;
        // A stop delivers the rows that DDL or a truncation calls for, while it can still read them.
        let owes_rows =
            mode == Mode::Stop && !self.maintenance && !table.finishing && !offset.queue.is_empty();
        if table.failed || table.is_resting() {
            return Ok(false);
        } else if table.unsent {
            self.send(index, Content::default()).await?;
        } else if recorded
            && table.schema.is_none()
            && !matches!(table.next_order(), Some((_, Order::Discard)))
        {
            self.open(index).await?;
        } else if !topic_losses.is_empty() {
            self.handle_topic_losses(index, topic_losses).await?;
        } else if table.wishes.suspended {
            return Ok(false);
        } else if let Some((serial, order)) = table.next_order() {
            self.take_up(index, serial, order).await?;
        } else if offset.removing || (records && !recorded) {
            // Neither may happen while Kafka could still fall back to the earlier recording.
            if !self.board.is_settled(index) {
                return Ok(self.rest(index, COMMIT_WAIT));
            }
            if offset.removing { self.remove(index).await? } else { self.begin(index).await? }
        } else if table.next_load_ms.is_some_and(|due| due <= now_ms()) {
            self.schedule_load(index);
        } else if table.next_verification_ms.is_some_and(|due| due <= now_ms()) {
            self.schedule_verification(index);
        } else if table.schema.is_none() {
            if (mode != Mode::Load || offset.queue.is_empty())
                && (self.maintenance || !table.verifies())
            {
                return Ok(false);
            }
            self.open(index).await?;
        } else if table.pipeline.is_none() {
            self.prepare(index).await?;
        } else if recorded && !records && !owes_rows {
            return self.drain(index).await;
        } else if table.load.as_ref().is_some_and(super::load::Load::is_complete) {
            return self.close_load(index).await;
        } else if offset.progress.is_some() {
            return Ok(self.resume_load(index));
        } else if !offset.queue.is_empty() && (offset.load_first || has_turn || !recorded) {
            return Ok(self.start_load(index).await? || self.read_on(index).await?);
        } else {
            let verified = table.verifies() && self.verify(index).await?;
            if !self.tables[index].has_backlog || !self.may_stream(index) {
                return Ok(verified);
            }
            self.stream(index).await?;
        }
        Ok(true)
    }

    /// One that is due while another runs is left out.
    fn schedule_verification(&mut self, index: TableIndex) {
        let (table, life) = (&mut self.tables[index], &self.config.life);
        table.next_verification_ms = life.next_verification_after(now_ms());
        if table.mode() == Mode::Replicate
            && table.offset.verification.as_ref().is_none_or(|last| last.is_done())
        {
            table.obey(Order::Verify(Request {
                id: format!("scheduled-{}", now_ms() / 60_000 * 60_000),
                condition: None,
                repair: life.verification_repairs,
            }));
            table.unsent = true;
        }
    }

    pub(super) fn rest(&mut self, index: TableIndex, wait: Duration) -> bool {
        self.tables[index].resting_until = Some(Instant::now() + wait);
        false
    }

    async fn open(&mut self, index: TableIndex) -> Result<()> {
        if self.tables[index].offset.is_recorded() {
            self.restore(index).await?;
        }
        let table = &mut self.tables[index];
        let start = if table.offset.is_recorded() {
            Start::At(&table.offset.position)
        } else {
            Start::Copy
        };
        let Opened { schema, stopped, .. } =
            self.source.open(&self.board.tables[index], start).await?;
        table.schema = Some(schema);
        // It must not wait for a scheduled run with nothing recording.
        table.run_since_ms = stopped.then_some(i64::MAX).or(table.run_since_ms);
        self.poll_soon();
        Ok(())
    }

    async fn begin(&mut self, index: TableIndex) -> Result<()> {
        self.restore(index).await?;
        let Opened { schema, position, .. } =
            self.source.open(&self.board.tables[index], Start::Fresh).await?;
        let table = &mut self.tables[index];
        table.forget_progress();
        (table.schema, table.offset.position) = (Some(schema), position);
        let heals = std::mem::take(&mut table.offset.load_heals);
        let load = match std::mem::take(&mut table.offset.load_skipped) {
            true => {
                table.offset.chain += 1;
                self.stores.is_some().then_some(Slice::Baseline)
            }
            false => Some(if heals { Slice::Differences } else { Slice::All }),
        };
        if let Some(slice) = load {
            table.request(slice);
            table.offset.load_first = true;
        }
        // It is sent when the topics are there.
        table.unsent = false;
        self.poll_soon();
        Ok(())
    }

    async fn remove(&mut self, index: TableIndex) -> Result<()> {
        if !self.tables[index].offset.load_heals && self.wipe_store(index).await? {
            return Ok(());
        }
        self.source.remove(&self.board.tables[index], self.tables[index].offset.chain > 0).await?;
        let table = &mut self.tables[index];
        (table.offset.removing, table.unsent) = (false, true);
        Ok(())
    }

    async fn pipeline(&mut self, index: TableIndex, schema: &Schema) -> Result<Pipeline> {
        let hidden = &mut self.tables[index].offset.hidden;
        *hidden = self.config.rules.follow(hidden.as_ref(), schema)?;
        self.config.pipeline(schema, self.source.notes(&schema.id).await?)
    }

    /// Has the topics of the next tables made along with this one's.
    async fn foresee(&mut self, first: TableIndex) -> Result<()> {
        let mut schemas = Vec::new();
        for index in first..self.tables.len() {
            let table = &mut self.tables[index];
            if schemas.len() == TOPICS_AT_ONCE || (index == first && table.foreseen) {
                break;
            }
            if let Some(schema) =
                table.schema.clone().filter(|_| table.offset.shape.is_none() && !table.foreseen)
            {
                table.foreseen = true;
                // A table's trouble comes out when it has its turn.
                let notes = self.source.notes(&schema.id).await;
                schemas.extend(
                    notes
                        .and_then(|notes| self.config.pipeline(&schema, notes))
                        .map(|pipeline| pipeline.schema),
                );
            }
        }
        self.outbox.foresee(schemas)
    }

    /// Makes the topics ready, and announces the definition unless the DDL topic has it.
    async fn prepare(&mut self, index: TableIndex) -> Result<()> {
        let Some(schema) = self.tables[index].schema.clone() else { return Ok(()) };
        let pipeline = self.pipeline(index, &schema).await?;
        self.foresee(index).await?;
        self.outbox.prepare(Arc::clone(&pipeline.schema)).await?;
        let table = &mut self.tables[index];
        let is_new = table.offset.shape != Some(shape_of(&pipeline.schema));
        if is_new && table.offset.progress.is_some() {
            table.forget_progress();
            return Ok(());
        }
        // Which of consumers' rows differ cannot be told after DDL that nobody saw.
        if is_new && table.offset.queue.first() == Some(&Slice::Differences) {
            table.request(Slice::All);
        }
        table.pipeline = Some(Arc::new(pipeline));
        if is_new
            || self.board.committed_offset(index).is_none_or(|committed| committed != table.offset)
        {
            self.send_changes(
                index,
                Changes { ddl: is_new.then(|| Ddl::create(&schema)), ..Changes::default() },
            )
            .await?;
        }
        Ok(())
    }

    async fn take_up(&mut self, index: TableIndex, serial: i64, order: Order) -> Result<()> {
        tracing::info!(table = %self.board.tables[index], ?order, "taking up an order");
        if order != Order::Resume {
            self.board.note(index, None);
        }
        if let Order::Rewind(moment) = &order {
            self.rewind(index, moment).await?;
        }
        let table = &mut self.tables[index];
        table.obey(order);
        (table.offset.order, table.unsent) = (serial, true);
        Ok(())
    }

    /// What was within reach when it was asked for may have been purged since.
    async fn rewind(&mut self, index: TableIndex, moment: &Moment) -> Result<()> {
        let table = &mut self.tables[index];
        if !table.offset.is_recorded() || !table.offset.queue.is_empty() {
            self.board.note(
                index,
                Some("The rewind was left out, as the table was not replicating.".into()),
            );
            return Ok(());
        }
        match self.source.locate(&table.offset.position, &moment.target()).await {
            Ok(position) => {
                table.offset.chain += u64::from(position != table.offset.position);
                table.offset.position = position;
                table.close();
            }
            Err(error) if error.kind.is_passing() => return Err(error),
            Err(error) => self.board.note(index, Some(format!("The rewind was left out. {error}"))),
        }
        Ok(())
    }

    /// Runs that were missed, or fall within a load, fold into one.
    fn schedule_load(&mut self, index: TableIndex) {
        let (table, now) = (&mut self.tables[index], now_ms());
        table.request(Slice::All);
        (table.offset.load_scheduled_ms, table.unsent) = (Some(now), true);
        table.next_load_ms = self.config.life.next_load_after(now);
        self.board.saw_next_load(index, table.next_load_ms);
    }

    /// Ends the recording, and delivers what it holds.
    async fn drain(&mut self, index: TableIndex) -> Result<bool> {
        if self.tables[index].offset.progress.is_some() {
            self.tables[index].forget_progress();
        }
        if !self.tables[index].finishing {
            // DDL that lies ahead may call for rows that only a running recording can give.
            let stops = self.tables[index].mode() == Mode::Stop && !self.maintenance;
            if stops
                && self.source.loadable_rows(&self.board.tables[index]).await?.is_none()
                && self.stream(index).await?
            {
                return Ok(true);
            }
            self.source.finish(&self.board.tables[index]).await?;
            self.tables[index].finishing = true;
            self.tables[index].abandon_load();
        }
        self.read_on(index).await
    }

    /// Streams towards a point that the table waits for.
    async fn read_on(&mut self, index: TableIndex) -> Result<bool> {
        Ok(self.stream(index).await? || self.rest(index, SOURCE_WAIT))
    }

    fn may_stream(&self, index: TableIndex) -> bool {
        self.tables[index].is_in_run(self.next_run_ms)
            && self.tables[index].comparing.as_ref().is_none_or(|comparing| !comparing.holds_stream)
            && self.ledger.as_ref().is_none_or(|ledger| ledger.lets_read(index))
    }

    /// Returns whether the source had anything.
    async fn stream(&mut self, index: TableIndex) -> Result<bool> {
        let max_rows = self.get_max_rows(index);
        let read = self.source.read(&self.board.tables[index], max_rows).await?;
        let table = &mut self.tables[index];
        match read {
            Read::Nothing => {
                table.stuck = table.busy_until <= Instant::now();
                (table.has_backlog, table.run_since_ms) = (false, None);
                self.board.saw_backlog(index, 0);
                return Ok(false);
            }
            Read::Changes(mut changes) => {
                (table.busy_until, table.stuck) =
                    (Instant::now() + self.config.common.idle_poll.0, false);
                let reached_ms =
                    changes.events.last().map(|event| event.origin.time_ns / 1_000_000);
                let midway = self.source.is_midway(&self.board.tables[index]);
                table.run_since_ms.take_if(|since| reached_ms >= Some(*since) && !midway);
                let position = std::mem::take(&mut changes.position);
                let moved = std::mem::replace(&mut table.offset.position, position)
                    != table.offset.position;
                if moved
                    || !changes.events.is_empty()
                    || changes.ddl.is_some()
                    || changes.reload.is_some()
                {
                    self.send_changes(index, changes).await?;
                }
            }
            Read::Ended { dropped } => {
                let ddl = table
                    .schema
                    .as_ref()
                    .filter(|_| dropped)
                    .map(|schema| Ddl::of_table(DdlKind::Drop, schema));
                if table.mode() == Mode::Stop && !table.offset.queue.is_empty() {
                    let note = "The table changed as it was stopped, so its topic may lack rows. Load it to be sure.";
                    self.board.note(index, Some(note.into()));
                }
                table.note_interruption();
                table.offset.load_heals &= !dropped;
                table.forget_recording(true);
                self.send_changes(index, Changes { ddl, ..Changes::default() }).await?;
                self.tables[index].close();
                self.board.saw_backlog(index, 0);
                // The keeper may have heard of maintenance first.
                self.task.cluster.configs.refresh().await;
                self.hear_wishes();
            }
        }
        Ok(true)
    }

    async fn send_changes(
        &mut self,
        index: TableIndex,
        Changes { mut ddl, mut events, reload, .. }: Changes,
    ) -> Result<()> {
        let known = self.tables[index].schema.clone();
        let reshapes =
            |ddl: &&Ddl| ddl.kind == DdlKind::Alter || known.as_ref() != Some(&ddl.schema);
        if let Some(Ddl { schema, .. }) = ddl.as_ref().filter(reshapes) {
            // The source has moved on, so only a restart can try this again.
            let restart = |error: Error| match error.kind.is_passing() {
                true => Error { kind: ErrorKind::Unavailable, ..error },
                false => error,
            };
            self.tables[index].pipeline =
                Some(Arc::new(self.pipeline(index, schema).await.map_err(restart)?));
        }
        let table = &mut self.tables[index];
        table.comparing.take_if(|_| ddl.is_some() || reload.is_some());
        if let Some((ddl, pipeline)) = ddl.as_mut().zip(table.pipeline.as_ref()) {
            table.schema = Some(std::mem::replace(&mut ddl.schema, Arc::clone(&pipeline.schema)));
            table.offset.shape = (ddl.kind != DdlKind::Drop).then(|| shape_of(&ddl.schema));
        }
        if let Some(slice) = reload {
            table.enqueue(slice);
            table.offset.load_first = true;
        }
        let stored = self.reconcile(index, Treatment::Differences, &mut events)?;
        self.transform(index, &mut events)?;
        let table = &mut self.tables[index];
        let notices = self
            .ledger
            .as_mut()
            .map(|ledger| ledger.count(&mut table.offset.transactions, &mut events));
        self.send(
            index,
            Content {
                ddl,
                events,
                notices: notices.unwrap_or_default(),
                stored,
                ..Content::default()
            },
        )
        .await
    }
}
