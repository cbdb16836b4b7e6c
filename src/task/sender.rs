//! Commits batches to Kafka with their offsets. It has a thread of its own.
//!
//! A task's tables share each transaction. When one table's topic fails, the sender aborts, asks
//! the reader to roll that table back, and sends the other tables' batches again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use serde_json::json;
use spile_api::{Change, Error, ErrorKind, Response, Result, Schema, TableId};
use tokio::sync::oneshot;

use super::Task;
use super::board::{Board, Delivery, TableIndex};
use super::outlet::KafkaOutlet;
use super::producer::ProducerFactory;
use super::queue::{Batch, Content, Inbox, Message, Parcel};
use super::topic_tracker::TrackedTopics;
use crate::clock::{now_ms, now_ns};
use crate::cluster::Cluster;
use crate::cluster::offsets::{Partition, TableOffset};
use crate::emit::{Emitter, Outlet};
use crate::format::{Record, Stamp};
use crate::kafka::{Refusal, Writer, WriterState};
use crate::registry::RegistryClient;
use crate::settings::connector::ConnectorConfig;
use crate::settings::topics::TopicKind;
use crate::verify::Patching;
use crate::verify::message::Codec;

/// How long a transaction stays open while batches keep coming.
const TRANSACTION_SPAN: Duration = Duration::from_millis(250);
/// A transaction commits when its retained batches take this much memory.
const MAX_RETAINED_BYTES: usize = 12 << 20;
const IDLE_SERVE: Duration = Duration::from_secs(2);

/// A fault of the task, with the tables whose records may have caused it.
pub struct Fault {
    pub tables: Vec<TableIndex>,
    pub error: Error,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { tables: Vec::new(), error }
    }
}

struct Transaction {
    start: Instant,
    deliveries: BTreeMap<TableIndex, Delivery>,
    /// To be sent again after an abort. Empty unless the sender isolates tables.
    retained: Vec<Parcel>,
    retained_bytes: usize,
}

pub struct Sender {
    cluster: Arc<Cluster>,
    config: Arc<ConnectorConfig>,
    board: Arc<Board>,
    producers: ProducerFactory,
    emitter: Emitter,
    codec: Codec,
    outlet: KafkaOutlet,
    open: Option<Transaction>,
    /// A stack, whose top is the next parcel to send.
    unsent: Vec<Parcel>,
    /// A [`Message::Prepare`] that waits for a commit. It outlasts an abort.
    unprepared: Option<(Arc<Schema>, oneshot::Sender<Result<()>>)>,
    /// Without an abort, a second send would repeat records. And transaction metadata counts
    /// events across tables, so those tables can only roll back together.
    isolates_tables: bool,
}

impl Sender {
    pub fn new(
        task: &Task,
        config: Arc<ConnectorConfig>,
        producers: ProducerFactory,
        writer: Writer,
    ) -> Self {
        let (cluster, board) = (Arc::clone(&task.cluster), Arc::clone(&task.board));
        let outlet = KafkaOutlet::new(Arc::clone(&cluster), Arc::clone(&config), writer);
        Self {
            emitter: Emitter::new(Arc::clone(&config), Box::new(RegistryClient)),
            codec: Codec::new(&config.converters.value),
            isolates_tables: cluster.config.exactly_once()
                && !config.side.transactions
                && board.tables.len() > 1,
            cluster,
            config,
            board,
            producers,
            outlet,
            open: None,
            unsent: Vec::new(),
            unprepared: None,
        }
    }

    /// Returns when the reader has gone and all is committed, or at a fault of the whole task.
    pub fn run(mut self, inbox: Inbox) -> Result<(), Fault> {
        loop {
            let Err(refusal) = self.serve(&inbox) else { return Ok(()) };
            let refusal = self.outlet.refusal.take().unwrap_or(refusal);
            let is_topic_unavailable = refusal.error.kind == ErrorKind::Busy
                && refusal.topic.as_ref().is_some_and(|topic| *topic != self.cluster.offsets.topic);
            let Fault { tables, error } = self.identify_fault(refusal);
            self.outlet.writer.abort();
            let is_table_error = !tables.is_empty()
                && matches!(error.kind.response(), Response::RetryTable | Response::FailTable);
            if is_topic_unavailable
                && self.cluster.config.exactly_once()
                && self.board.tables.len() > 1
            {
                self.producers.abandon_transactional_id()?;
            }
            if !(self.isolates_tables && (is_table_error || is_topic_unavailable)) {
                return Err(Fault { tables, error });
            }
            for table in tables {
                self.board.request_rollback(table, error.clone());
            }
            self.unsent.extend(self.open.take().into_iter().flat_map(|open| open.retained).rev());
            self.outlet.take_written();
            self.replace_writer()?;
        }
    }

    /// Attributes `refusal` to tables, and shrinks the next transactions if this one timed out.
    fn identify_fault(&mut self, refusal: Refusal) -> Fault {
        let Refusal { topic, mut error } = refusal;
        let mut tables = Vec::from_iter(self.outlet.table.take());
        if let Some(topic) = topic {
            tables = self.outlet.written.get(&topic).into_iter().flatten().copied().collect();
            self.outlet.forget_topic(&topic);
        }
        let timeout = self.outlet.writer.get_timeout();
        // A transaction that the broker times out fails like one whose producer was fenced.
        if error.kind.response() == Response::RestartTask
            && self.open.as_ref().is_some_and(|open| open.start.elapsed() > timeout / 2)
        {
            let encoded_bytes = self.outlet.transaction_bytes;
            self.board.limits.lock().record_timeout(encoded_bytes);
            let limit = self.board.get_transaction_limit();
            let activity = format!(
                "A transaction of {encoded_bytes} bytes did not commit within {timeout:?}, so the limit is now {limit} bytes"
            );
            error = error.during(activity).remedy(
                "If this repeats, check the brokers, the network and the producer's quota, or raise producer.transaction.timeout.ms.",
            );
        }
        Fault { tables, error }
    }

    fn replace_writer(&mut self) -> Result<()> {
        let writer = self.producers.start_replacement()?;
        let fenced = std::mem::replace(&mut self.outlet.writer, writer);
        // Closing a producer waits for its connections.
        std::thread::spawn(move || drop(fenced));
        Ok(())
    }

    fn send_unsent(&mut self) -> Result<(), Refusal> {
        while let Some(parcel) = self.unsent.last() {
            let mut ddls = parcel.batches.iter().filter_map(|batch| batch.content.ddl.as_ref());
            if ddls.any(|ddl| self.retains_table(&ddl.schema.id)) {
                self.commit()?;
            }
            let parcel = self.unsent.pop().expect("it was the last one above");
            self.send(parcel)?;
            self.commit_if_due()?;
        }
        Ok(())
    }

    /// A retained batch needs its table's current encoder, so it must commit before that changes.
    fn retains_table(&self, table: &TableId) -> bool {
        let mut tables = self.open.iter().flat_map(|open| open.deliveries.keys());
        self.isolates_tables && tables.any(|&index| self.board.tables[index] == *table)
    }

    fn prepare_table(&mut self) -> Result<(), Refusal> {
        if self.unprepared.as_ref().is_some_and(|(schema, _)| self.retains_table(&schema.id)) {
            self.commit()?;
        }
        if let Some((schema, done)) = self.unprepared.take() {
            drop(done.send(self.emitter.prepare(&schema, &mut self.outlet)));
        }
        Ok(())
    }

    fn serve(&mut self, inbox: &Inbox) -> Result<(), Refusal> {
        self.send_unsent()?;
        self.prepare_table()?;
        let mut served = Instant::now();
        loop {
            let open_time = self.open.as_ref().map(|open| open.start.elapsed());
            let wait = open_time.map_or(IDLE_SERVE, |time| TRANSACTION_SPAN.saturating_sub(time));
            match inbox.recv_timeout(wait) {
                Ok(Message::Foresee(schemas)) => {
                    // The first table to name a topic decides its kind, as it does in `prepare`.
                    self.outlet.foresee(
                        schemas
                            .iter()
                            .rev()
                            .flat_map(|schema| self.emitter.topics(schema))
                            .collect(),
                    )
                }
                Ok(Message::Prepare { schema, done }) => {
                    self.unprepared = Some((schema, done));
                    self.prepare_table()?;
                }
                Ok(Message::Store { topic, done }) => {
                    drop(done.send(self.outlet.open(&topic, TopicKind::Rows)))
                }
                Ok(Message::ForgetTopics(losses)) => {
                    self.commit()?;
                    // The producer has sequence numbers for the partitions as they were.
                    if self.outlet.forget_lost_topics(&losses) {
                        self.replace_writer()?;
                    }
                }
                Ok(Message::Parcel(parcel, _room)) => {
                    self.unsent.push(parcel);
                    self.send_unsent()?;
                }
                Ok(Message::Idle) => self.commit()?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.commit(),
            }
            self.commit_if_due()?;
            if served.elapsed() >= IDLE_SERVE {
                self.outlet.writer.serve();
                served = Instant::now();
            }
        }
    }

    fn commit_if_due(&mut self) -> Result<(), Refusal> {
        let Some(open) = &self.open else { return Ok(()) };
        // The next batch can be as large as the limit, so a transaction has at most 1.5 times that.
        let is_due = open.start.elapsed() >= TRANSACTION_SPAN
            || open.retained_bytes >= MAX_RETAINED_BYTES
            || self.outlet.transaction_bytes >= self.board.get_transaction_limit() / 2;
        if is_due { self.commit() } else { Ok(()) }
    }

    fn send(&mut self, mut parcel: Parcel) -> Result<(), Refusal> {
        parcel.batches.retain(|batch| !self.board.discard_if_rolled_back(batch.table));
        if parcel.batches.is_empty() && parcel.notices.is_empty() {
            return Ok(());
        }
        let mut open = match self.open.take() {
            Some(open) => open,
            None => {
                self.outlet.writer.begin()?;
                let (deliveries, retained) = Default::default();
                Transaction { start: Instant::now(), deliveries, retained, retained_bytes: 0 }
            }
        };
        let outcome = self.send_records(&parcel, &mut open);
        if self.isolates_tables {
            open.retained_bytes += parcel.size_bytes;
            open.retained.push(parcel);
        }
        self.open = Some(open);
        outcome
    }

    fn send_records(&mut self, parcel: &Parcel, open: &mut Transaction) -> Result<(), Refusal> {
        for batch in &parcel.batches {
            let earlier_bytes = self.outlet.transaction_bytes;
            self.outlet.table = Some(batch.table);
            self.send_batch(batch, open)?;
            self.outlet.table = None;
            let encoded_bytes = self.outlet.transaction_bytes - earlier_bytes;
            let event_count = batch.content.events.len().max(batch.content.stored.len());
            self.board.limits.lock().record_batch(batch.table, event_count, encoded_bytes);
        }
        let batch_notices = parcel.batches.iter().flat_map(|batch| &batch.content.notices);
        for notice in parcel.notices.iter().chain(batch_notices) {
            self.emitter.notice(notice, now_ms(), &mut self.outlet)?;
        }
        Ok(())
    }

    fn send_batch(&mut self, batch: &Batch, open: &mut Transaction) -> Result<(), Refusal> {
        let &Batch { table, ref content, ref offset } = batch;
        let Content { ddl, events, incremental, stored, patches, .. } = content;
        // The offset holds the last event's version, and DDL has the one before the first.
        let stamp = Stamp {
            now_ns: now_ns(),
            chain: offset.chain,
            version: offset.version - events.len() as i64,
            incremental: *incremental,
        };
        let delivery = open.deliveries.entry(table).or_default();
        delivery.offset = offset.clone();
        delivery.batches += 1;
        if let Some(ddl) = ddl {
            self.emitter.ddl(ddl, stamp, &mut self.outlet)?;
            // It is on the DDL topic before any row in the new shape is on the table's.
            self.outlet.writer.barrier()?;
        }
        if let Some(last) = events.last() {
            if !matches!(last.change, Change::Read { .. }) {
                delivery.changes += events.len() as u64;
                delivery.last_change_ms = Some(last.origin.time_ns / 1_000_000);
            }
            let stamp = Stamp { version: stamp.version + 1, ..stamp };
            let id = &self.board.tables[table];
            if patches.is_empty() {
                self.emitter.events(id, events, stamp, &mut self.outlet)?;
            }
            for ((event, patch), version) in events.chunks(1).zip(patches).zip(stamp.version..) {
                let mut outlet =
                    Patching { outlet: &mut self.outlet, codec: &mut self.codec, patch };
                self.emitter.events(id, event, Stamp { version, ..stamp }, &mut outlet)?;
            }
        }
        if !stored.is_empty() {
            // A row that the store has is never sent again.
            self.outlet.writer.barrier()?;
            let topic = self.cluster.store_topic(&self.config.common.name, &self.partition(table));
            self.outlet.open(&topic, TopicKind::Rows)?;
            for record in stored {
                self.outlet.put(
                    &topic,
                    Record {
                        first_partition: true,
                        ..Record::new(Some(&record.key), record.value.as_deref())
                    },
                )?;
            }
        }
        Ok(())
    }

    fn partition(&self, table: TableIndex) -> Partition {
        Partition::new(&self.config.format.prefix, &self.board.tables[table])
    }

    /// Returns the topic positions of the open transaction's tables, after its records.
    fn advance_positions(&self, open: &Transaction) -> BTreeMap<TableIndex, TrackedTopics> {
        let get_positions = |&table| (table, self.board.topics.lock().get_table(table));
        let mut positions: BTreeMap<_, _> = open.deliveries.keys().map(get_positions).collect();
        for (topic, tables) in &self.outlet.written {
            // No snapshot could restore a dead letter, and users delete those that they have handled.
            if self.config.side_topics.dead_letters.as_ref() == Some(topic) {
                continue;
            }
            let ranges = self.outlet.writer.get_written_ranges(topic);
            for table in tables {
                let tracked = positions.get_mut(table).expect("a table that wrote has a delivery");
                tracked.advance(topic, self.outlet.get_topic_id(topic), &ranges);
            }
        }
        positions
    }

    /// Until a table has a position in a topic, that topic can be replaced without a loss.
    fn refresh_untracked_topic_ids(&mut self) -> Result<()> {
        let mut topics = Vec::new();
        for (topic, tables) in &self.outlet.written {
            if tables.iter().any(|&table| self.board.topics.lock().is_new_topic(table, topic)) {
                topics.push(topic.clone());
            }
        }
        topics.retain(|topic| self.config.side_topics.dead_letters.as_ref() != Some(topic));
        topics.iter().try_for_each(|topic| self.outlet.refresh_topic_id(topic))
    }

    fn commit(&mut self) -> Result<(), Refusal> {
        // The source offsets hold the records' Kafka offsets. Writing them last also keeps a slow
        // transaction from blocking the readers of the offset topic.
        if self.open.is_some() {
            self.outlet.writer.flush()?;
            self.refresh_untracked_topic_ids()?;
        }
        let Some(open) = &self.open else { return Ok(()) };
        let positions = self.advance_positions(open);
        for (&table, delivery) in &open.deliveries {
            let topics = Some(positions[&table].positions.clone());
            let offset = json!(TableOffset { topics, ..delivery.offset.clone() });
            let key = self.partition(table).key(&self.config.common.name);
            self.outlet.writer.store(&self.cluster.offsets.topic, &key, Some(&offset))?;
        }
        let writer_state = self.outlet.writer.commit()?;

        let open = self.open.take().expect("it was open above");
        let timeout = self.outlet.writer.get_timeout();
        let encoded_bytes = self.outlet.transaction_bytes;
        self.board.limits.lock().record_commit(encoded_bytes, open.start.elapsed(), timeout);
        for (table, committed) in positions {
            self.board.topics.lock().record_commit(table, committed);
        }
        self.board.committed(open.deliveries, self.outlet.take_written());
        if writer_state == WriterState::MustBeReplaced {
            tracing::info!("EndTxn was sent more than once; replacing the producer");
            self.replace_writer()?;
        }
        Ok(())
    }
}
