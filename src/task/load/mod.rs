//! Starts loads, hands their chunks to the pool, largest table first, and sends what comes back.

mod chunks;
mod pool;

use std::cmp::Reverse;
use std::sync::Arc;

pub use chunks::Load;
pub use pool::Pool;
use spile_api::{Error, ErrorKind, Job, Response, Result, Rows, Slice};

use spile_state::Treatment;

use self::chunks::Work;
use self::pool::{Done, Output};
use super::board::TableIndex;
use super::compare::Purpose;
use super::queue::Content;
use super::reader::Reader;
use super::table::Table;
use crate::cluster::offsets::LoadProgress;
use crate::format::Notice;
use crate::kafka::blocking;
use crate::verify;

type Data = Vec<(&'static str, String)>;

/// Rows that DDL has touched are few, and the stream waits for them.
fn is_urgent(table: &Table) -> bool {
    table.offset.queue.iter().any(|slice| matches!(slice, Slice::Changed(_) | Slice::Differences))
}

fn treatment(slice: &Slice) -> Treatment {
    match slice {
        Slice::All => Treatment::Reads,
        Slice::Differences => Treatment::Differences,
        Slice::Baseline => Treatment::Silent,
        Slice::Matching(_) | Slice::Changed(_) => Treatment::Rereads,
    }
}

impl Reader<'_> {
    fn loading(&self) -> impl Iterator<Item = (TableIndex, &Table)> {
        self.tables
            .iter()
            .enumerate()
            .filter(|(_, table)| table.offset.progress.is_some() && !table.is_held())
    }

    /// A load holds up its table's stream, so one that can wait starts only when it can be read.
    pub(super) fn next_to_load(&self) -> Option<TableIndex> {
        let waits = |(_, table): &(TableIndex, &Table)| {
            !table.offset.queue.is_empty()
                && table.offset.progress.is_none()
                && table.pipeline.is_some()
                && !table.is_held()
                && !table.is_resting()
        };
        let (index, _) = self
            .tables
            .iter()
            .enumerate()
            .filter(waits)
            .min_by_key(|(_, table)| Reverse(table.offset.load_rows))?;
        (self.loading().count() < self.pool.threads && self.config.life.may_load_now())
            .then_some(index)
    }

    /// Returns whether the table could be loaded as of its position.
    pub(super) async fn start_load(&mut self, index: TableIndex) -> Result<bool> {
        let table = &mut self.tables[index];
        let keyless = table.schema.as_ref().is_some_and(|schema| schema.key.is_empty());
        match table.offset.queue[0] {
            Slice::Matching(None) if keyless => table.request(Slice::All),
            Slice::Matching(Some(_)) if keyless => {
                let error = Error::new(
                    ErrorKind::Data,
                    "Without a key, rows that are sent again would count twice",
                );
                return self
                    .abort_load(index, error.remedy("Send the signal without a condition."))
                    .await
                    .map(|()| true);
            }
            _ => {}
        }
        let Some(expected_rows) = self.source.loadable_rows(&self.board.tables[index]).await?
        else {
            return Ok(false);
        };
        let load_start = self.topic_ends(index).await?;
        let mut notices = Vec::new();
        if self.loading().next().is_none() {
            self.notify(index, "STARTED", Vec::new(), &mut notices);
        }
        self.notify(
            index,
            "IN_PROGRESS",
            vec![("current_collection_in_progress", self.board.tables[index].to_string())],
            &mut notices,
        );
        let offset = &mut self.tables[index].offset;
        if offset.queue[0] == Slice::All {
            (offset.chain, offset.load_rows, offset.load_start) = (offset.chain + 1, 0, load_start);
        }
        if offset.queue[0].is_whole() && self.stores.is_some() {
            offset.load_id = crate::clock::now_ms().max(offset.load_id + 1);
        }
        // Without a row store, the differences come from a comparison with the topic.
        let reads = offset.queue[0] != Slice::Differences || self.stores.is_some();
        offset.progress = Some(LoadProgress {
            rest: reads.then(String::new),
            expected_rows,
            ..LoadProgress::default()
        });
        self.resume_load(index);
        self.send(index, Content { notices, ..Content::default() }).await.map(|()| true)
    }

    /// Before a full load: where its records will begin. Empty if the topic is.
    async fn topic_ends(&mut self, index: TableIndex) -> Result<Vec<i64>> {
        let table = &self.tables[index];
        let Some(pipeline) = table.pipeline.clone().filter(|_| table.offset.queue[0] == Slice::All)
        else {
            return Ok(Vec::new());
        };
        if table.offset.chain > 0 {
            self.await_commit([index]).await?;
        }
        let (config, ends) =
            (Arc::clone(&self.config), Arc::clone(&self.task.cluster.offsets.ends));
        let find = move || {
            verify::table_topic(&config, &pipeline.schema)
                .ok()
                .flatten()
                .map_or(Ok(Vec::new()), |topic| ends.of(&topic, rdkafka::Offset::End))
        };
        Ok(Some(blocking(find).await?)
            .filter(|ends| ends.iter().any(|end| *end > 0))
            .unwrap_or_default())
    }

    /// Returns whether the load was not in memory yet.
    pub(super) fn resume_load(&mut self, index: TableIndex) -> bool {
        let table = &mut self.tables[index];
        let (None, Some(schema), Some(progress)) =
            (&table.load, &table.schema, &table.offset.progress)
        else {
            return false;
        };
        let slice = table.offset.queue.first().cloned().unwrap_or(Slice::All);
        let job = Job {
            schema: Arc::clone(schema),
            as_of: table.offset.position.clone(),
            slice,
            max_rows: self.pool.page_rows(),
        };
        (table.leftover_cursor, table.comparing) = (Some(0), None);
        let load = table.load.insert(Load::new(job, progress.clone()));
        self.board.saw_load(index, load.status());
        true
    }

    pub(super) fn dispatch(&mut self) {
        let mut order: Vec<_> = self
            .loading()
            .filter_map(|(index, table)| {
                Some((!is_urgent(table), Reverse(table.load.as_ref()?.expected_rows()), index))
            })
            .collect();
        if order.is_empty() {
            if self.next_to_load().is_none() {
                self.pool.disconnect();
            }
            return;
        }
        order.sort();
        let may_load = self.config.life.may_load_now();
        self.board.saw_window(may_load);
        for (.., index) in order.into_iter().filter(|(can_wait, ..)| may_load || !can_wait) {
            let max_rows = self.get_max_rows(index);
            let Some(load) = &mut self.tables[index].load else { continue };
            while self.pool.has_room()
                && let Some((part, work)) = load.take(self.pool.threads)
            {
                let mut job = Job::clone(&load.job);
                // Chunks outlast the current limit, and each one costs a statement.
                if matches!(work, Work::Read(_)) {
                    job.max_rows = job.max_rows.min(max_rows);
                }
                self.pool.start(index, part, job, work);
                self.board.saw_load(index, load.status());
            }
        }
    }

    pub(super) async fn take_page(
        &mut self,
        Done { table: index, part, outcome }: Done,
    ) -> Result<()> {
        let table = &mut self.tables[index];
        let held = table.is_held();
        let Some(load) =
            table.load.as_mut().and_then(|load| (load.give_back(part) && !held).then_some(load))
        else {
            return Ok(());
        };
        let outcome = match outcome {
            Ok(Output::Chunks(chunks)) => {
                load.was_split(part, chunks);
                Ok(())
            }
            Ok(Output::Rows(rows)) => self.send_rows(index, part, rows).await,
            Err(error) if error.kind == ErrorKind::Outdated => {
                table.forget_progress();
                Err(error)
            }
            // The other chunks go on.
            Err(error) if error.kind.is_passing() => {
                load.retry_later(part, self.config.common.longest_retry_wait.0);
                self.board.saw_load(index, load.status());
                table.in_trouble = true;
                self.board.retry_table(index, self.config.redact(error.during("Reading a chunk")));
                return Ok(());
            }
            // A mistaken condition must not stop the table.
            Err(error)
                if matches!(load.job.slice, Slice::Matching(Some(_)))
                    && error.kind != ErrorKind::Gap
                    && error.kind.response() == Response::FailTable =>
            {
                self.abort_load(index, error).await
            }
            Err(error) => Err(error),
        };
        match self.tables[index].load.as_ref().is_some_and(Load::has_trouble) && outcome.is_ok() {
            true => Ok(()),
            false => self.settle(index, outcome),
        }
    }

    async fn send_rows(
        &mut self,
        index: TableIndex,
        part: u64,
        Rows { mut events, next, position }: Rows,
    ) -> Result<()> {
        let (rows, Some(slice)) = (events.len(), self.tables[index].offset.queue.first().cloned())
        else {
            return Ok(());
        };
        let stored = self.reconcile(index, treatment(&slice), &mut events)?;
        self.transform(index, &mut events)?;
        let table = &mut self.tables[index];
        let Some(load) = &mut table.load else { return Ok(()) };
        let ends_chunk = next.is_none();
        load.was_read(part, rows, next);
        let (status, complete, incremental) =
            (load.status(), load.is_complete(), slice != Slice::All);
        table.offset.progress = Some(load.progress());
        position.into_iter().for_each(|position| table.offset.position = position);
        if !incremental {
            table.offset.load_rows = status.rows;
        }
        let mut notices = Vec::new();
        if ends_chunk && !complete {
            let figures = [
                ("total_rows_scanned", status.rows),
                ("expected_rows", status.expected_rows),
                ("rows_per_second", status.rows_per_second),
                ("seconds_left", status.seconds_left.unwrap_or(0)),
            ];
            let scanned = [("scanned_collection", self.board.tables[index].to_string())];
            let data =
                scanned.into_iter().chain(figures.map(|(name, number)| (name, number.to_string())));
            self.notify(index, "TABLE_CHUNK_COMPLETED", data.collect(), &mut notices);
        }
        self.board.saw_load(index, status);
        self.send(index, Content { events, incremental, notices, stored, ..Content::default() })
            .await
    }

    /// Once every chunk has been read: deletes what a whole load has not seen, and ends it.
    pub(super) async fn close_load(&mut self, index: TableIndex) -> Result<bool> {
        let max_rows = self.get_max_rows(index);
        let table = &mut self.tables[index];
        let slice = table.offset.queue.first().cloned().unwrap_or(Slice::All);
        if let Some(mut cursor) = table
            .leftover_cursor
            .filter(|_| slice.is_whole() && self.stores.is_some() && table.offset.is_recorded())
            .map(Some)
        {
            let (mut events, stored) =
                self.change_store(index, treatment(&slice), |store, pass| {
                    store.leftovers(pass, &mut cursor, max_rows)
                })?;
            self.tables[index].leftover_cursor = cursor;
            self.transform(index, &mut events)?;
            return self
                .send(index, Content { events, stored, ..Content::default() })
                .await
                .map(|()| true);
        }
        let keyed = table.pipeline.as_ref().is_some_and(|pipeline| !pipeline.schema.key.is_empty());
        let purpose = match slice {
            Slice::Differences if self.stores.is_none() => Some(Purpose::Heal),
            Slice::All if keyed && !table.offset.load_start.is_empty() => Some(Purpose::Prune),
            _ => None,
        };
        if let Some(purpose) = purpose
            && let Some(worked) = self.mend_after_load(index, purpose).await?
        {
            return Ok(worked);
        }
        let (rows, mut notices) = (
            self.tables[index].offset.progress.as_ref().map_or(0, |progress| progress.rows),
            Vec::new(),
        );
        let data = vec![
            ("scanned_collection", self.board.tables[index].to_string()),
            ("total_rows_scanned", rows.to_string()),
            ("status", "SUCCEEDED".into()),
        ];
        self.notify(index, "TABLE_SCAN_COMPLETED", data, &mut notices);
        self.end_load(index, "COMPLETED", &mut notices);
        self.send(index, Content { notices, ..Content::default() }).await.map(|()| true)
    }

    async fn abort_load(&mut self, index: TableIndex, error: Error) -> Result<()> {
        let (error, mut notices) = (self.config.redact(error), Vec::new());
        tracing::error!(table = %self.board.tables[index], %error, "a snapshot was given up");
        self.board.note(index, Some(format!("A snapshot was given up: {}", error.cause)));
        self.end_load(index, "ABORTED", &mut notices);
        self.send(index, Content { notices, ..Content::default() }).await
    }

    fn end_load(&mut self, index: TableIndex, kind: &'static str, notices: &mut Vec<Notice>) {
        if kind == "ABORTED" || self.loading().all(|(other, _)| other == index) {
            self.notify(index, kind, Vec::new(), notices);
        }
        let table = &mut self.tables[index];
        // The source goes on from where the load has moved the position.
        let moved = table.load.as_ref().is_some_and(|load| load.job.as_of != table.offset.position);
        (table.offset.progress, table.load) = (None, None);
        table.offset.queue = table.offset.queue.iter().skip(1).cloned().collect();
        table.offset.load_first = is_urgent(table);
        if moved || !table.offset.is_recorded() {
            table.close();
        }
        self.poll_soon();
    }

    fn notify(
        &self,
        index: TableIndex,
        kind: &'static str,
        mut data: Data,
        notices: &mut Vec<Notice>,
    ) {
        let whole = self.tables[index].offset.queue.first() == Some(&Slice::All);
        let aggregate = if whole { "Initial Snapshot" } else { "Incremental Snapshot" };
        data.push(("data_collections", self.board.tables[index].to_string()));
        if self.config.side.logs_notifications() {
            tracing::info!(aggregate, kind, ?data, "notification");
        }
        if self.config.side_topics.notification.is_some() {
            notices.push(Notice::Notification { aggregate, kind, data });
        }
    }
}
