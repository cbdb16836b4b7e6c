//! A task: it reads its tables, and commits their records and offsets to Kafka together.
//!
//! The reader and the sender overlap, with a queue between them that is bounded in bytes. After
//! any fault of the task both are thrown away, and every table starts from its committed offset.

mod board;
mod compare;
mod ledger;
mod life;
mod limits;
mod load;
mod outlet;
mod producer;
mod queue;
mod reader;
mod recovery;
mod sender;
mod standing;
mod store;
mod table;
mod topic_monitor;
mod topic_tracker;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

pub use board::Board;
use futures::FutureExt;
use spile_api::settings::Properties;
use spile_api::{Error, ErrorKind, LoginGate, Response, Result, Source};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::producer::{ProducerFactory, StartedProducer};
use self::reader::Reader;
use self::sender::{Fault, Sender};
use self::topic_monitor::TopicMonitor;
use self::topic_tracker::TopicTracker;
use crate::clock::Backoff;
use crate::cluster::configs::TaskId;

use crate::cluster::Cluster;
use crate::cluster::offsets::{Partition, TableOffset};
use crate::settings::connector::ConnectorConfig;

/// How often a task with a failure reads its secrets, to find out whether they were rotated.
const SECRET_POLL: Duration = Duration::from_secs(1);

pub struct Task {
    pub cluster: Arc<Cluster>,
    pub id: TaskId,
    pub plan_version: i64,
    /// Of its connector.
    pub task_count: usize,
    pub stored_config: Properties,
    pub board: Arc<Board>,
    pub gate: Arc<LoginGate>,
    pub stop: CancellationToken,
}

impl Task {
    pub fn pause(&self) {
        let prefix = self.stored_config.get("topic.prefix").map_or("", |prefix| prefix.trim());
        self.board.pause(&self.known_offsets(prefix));
    }

    /// Returns when the task is stopped. A new secret ends its failure, and those of its tables.
    pub async fn run(&self) {
        let span = tracing::info_span!("task", connector = self.id.connector, task = self.id.task);
        let run = async {
            while !self.stop.is_cancelled() {
                let stop = self.stop.child_token();
                let secrets = self.gate.read_secrets();
                let wait_for_rotation = stop.run_until_cancelled(async {
                    while !self.board.has_failure() || self.gate.read_secrets() == secrets {
                        tokio::time::sleep(SECRET_POLL).await;
                    }
                    tracing::info!("a secret has changed; restarting the task");
                    stop.cancel();
                });
                tokio::join!(self.run_until_failure(&stop), wait_for_rotation);
                if !self.stop.is_cancelled() {
                    self.board.clear_failures();
                }
            }
        };
        run.instrument(span).await;
    }

    async fn run_until_failure(&self, stop: &CancellationToken) {
        let outcome = AssertUnwindSafe(self.run_with_restarts(stop)).catch_unwind().await;
        if let Err(error) = outcome.unwrap_or_else(|_| Err(panicked())) {
            tracing::error!(%error, "task failed");
            self.board.fail_task(error);
        }
    }

    async fn run_with_restarts(&self, stop: &CancellationToken) -> Result<()> {
        let cluster = &self.cluster;
        let config = Arc::new(ConnectorConfig::from_stored(
            &self.stored_config,
            &cluster.config,
            &cluster.kafka_cluster_id,
        )?);
        let mut backoff = Backoff::up_to(config.common.longest_retry_wait.0);
        self.board.start(table::default_mode(&config), config.router(&self.stored_config));
        while let Err(Fault { tables, error }) = self.run_once(&config, stop).await {
            let error = config.redact(error);
            match error.kind.response() {
                Response::FailTable if !tables.is_empty() => {
                    tables.into_iter().for_each(|table| self.board.fail_table(table, error.clone()))
                }
                Response::FailTable | Response::FailTask => return Err(error),
                Response::RestartTask | Response::RetryTable => {
                    tracing::warn!(%error, "task restarts from its committed offsets");
                    if !self.board.retry_task(error) {
                        backoff.reset();
                    }
                    stop.run_until_cancelled(tokio::time::sleep(backoff.next_wait())).await;
                }
            }
        }
        Ok(())
    }

    /// Returns `Ok` only when `stop` is cancelled.
    async fn run_once(
        &self,
        config: &Arc<ConnectorConfig>,
        stop: &CancellationToken,
    ) -> Result<(), Fault> {
        let run_ended = CancellationToken::new();
        let _cancel_guard = run_ended.clone().drop_guard();
        let producers = ProducerFactory::new(self, config, run_ended);
        let monitor =
            TopicMonitor { cluster: Arc::clone(&self.cluster), board: Arc::clone(&self.board) };
        let start = async {
            let mut producer = producers.start_producer().await?;
            self.track_topics(config, &mut producer.offsets);
            monitor.check_tables((0..self.board.tables.len()).collect()).await;
            let source = self.connect_source(producer.epoch).await?;
            Ok::<_, Error>((producer, source))
        };
        let Some(started) = stop.run_until_cancelled(start).await else { return Ok(()) };
        let (StartedProducer { writer, offsets, epoch }, mut source) = started?;
        source.share_gate(Arc::clone(&self.gate));
        let stores = store::Stores::open(self, config).await?;
        stores.iter().for_each(|stores| source.attach(stores.store.clone()));
        tracing::info!(tables = offsets.len(), "task started");
        self.board.resume_at(&offsets);

        let (outbox, inbox) = queue::channel();
        let sender = Sender::new(self, Arc::clone(config), producers, writer);
        let (report, mut sent) = oneshot::channel();
        let span = tracing::Span::current();
        std::thread::spawn(move || report.send(span.in_scope(|| sender.run(inbox))));
        let reader = Reader::new(self, Arc::clone(config), source, stores, offsets, outbox)?;
        let read = tokio::select! {
            outcome = stop.run_until_cancelled(reader.run()) => outcome,
            outcome = &mut sent => return outcome.unwrap_or_else(|_| Err(panicked().into())),
            () = monitor.run(config.common.topic_check_interval.0) => unreachable!("it never returns"),
        };
        // With the reader gone, the sender commits what is queued and ends.
        let sent = tokio::time::timeout(self.cluster.config.cluster.shutdown_timeout.0, sent).await;
        match (read, sent) {
            (None, _) => Ok(()),
            (_, Ok(Ok(Err(fault)))) => Err(fault),
            // The gate may know other credentials than the refused ones, and repeats no refusal.
            (Some(error), _)
                if error.kind == ErrorKind::Login && self.connect_source(epoch).await.is_ok() =>
            {
                Err(Error { kind: ErrorKind::Unavailable, ..error }.into())
            }
            (Some(error), _) => Err(error.into()),
        }
    }

    async fn connect_source(&self, epoch: i64) -> Result<Box<dyn Source>> {
        self.gate.pass(|credentials| async move { credentials.connector.source(epoch).await }).await
    }

    /// Moves the topic positions out of `offsets`, into a new topic tracker.
    fn track_topics(&self, config: &ConnectorConfig, offsets: &mut [Option<TableOffset>]) {
        let get_table_topic = config.router(&self.stored_config);
        let mut tracker = TopicTracker::default();
        for (table, offset) in self.board.tables.iter().zip(offsets) {
            // After a router, the topic exists only if a row has passed the filters.
            let has_sent_rows = offset.as_ref().is_some_and(|offset| offset.chain > 0)
                && !config.transforms.changes_topics();
            let stored = offset.as_mut().and_then(|offset| offset.topics.take());
            tracker.add_table(
                get_table_topic(table),
                config.ddl_topic(table),
                stored,
                has_sent_rows,
            );
        }
        *self.board.topics.lock() = tracker;
    }

    fn known_offsets(&self, prefix: &str) -> Vec<Option<TableOffset>> {
        let mut offsets = self.cluster.offsets.state.borrow().of(&self.id.connector);
        self.board
            .tables
            .iter()
            .map(|table| offsets.remove(&Partition::new(prefix, table)))
            .collect()
    }
}

fn panicked() -> Error {
    Error::new(ErrorKind::Unexpected, "The task met a fault in Spile")
        .remedy("Please report it with the worker's log. Restarting the task is safe.")
}
