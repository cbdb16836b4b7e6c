//! Starts a task's producer without letting two instances of the task commit.

use std::collections::BTreeSet;
use std::sync::Arc;

use spile_api::{Error, ErrorKind, Result};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Task;
use super::board::Board;
use crate::cluster::configs::{Configs, TaskId};
use crate::cluster::offsets::{Partition, TableOffset};
use crate::cluster::{Cluster, READ_LIMIT};
use crate::kafka::{Writer, blocking};
use crate::settings::connector::ConnectorConfig;

/// A producer that has fenced all earlier ones of its task.
pub struct StartedProducer {
    pub writer: Writer,
    /// Below the epoch of whichever task holds these tables next.
    pub epoch: i64,
    /// Indexed by table. They are final, as no earlier producer can commit any more.
    pub offsets: Vec<Option<TableOffset>>,
}

/// Starts the producers of one run of a task.
pub struct ProducerFactory {
    cluster: Arc<Cluster>,
    config: Arc<ConnectorConfig>,
    board: Arc<Board>,
    task: TaskId,
    plan_version: i64,
    /// With another one, the task has moved, and another worker may still have a producer of it.
    move_version: Option<i64>,
    runtime: Handle,
    /// Cancelled when the run has ended. Its sender thread must then not fence the next run.
    run_ended: CancellationToken,
}

impl ProducerFactory {
    pub fn new(task: &Task, config: &Arc<ConnectorConfig>, run_ended: CancellationToken) -> Self {
        Self {
            cluster: Arc::clone(&task.cluster),
            config: Arc::clone(config),
            board: Arc::clone(&task.board),
            task: task.id.clone(),
            plan_version: task.plan_version,
            move_version: task.cluster.configs.known().move_versions.get(&task.id).copied(),
            runtime: Handle::current(),
            run_ended,
        }
    }

    /// The order matters. Once the producer has started, no earlier one can commit, so the offsets
    /// read after it are final. And a task that was reassigned meanwhile finds out before it reads.
    pub async fn start_producer(&self) -> Result<StartedProducer> {
        // An earlier run on this worker may be changing the task's transactional id.
        self.cluster.configs.wait_for_local_writes().await;
        // Without this check, an instance that has lost the task would fence its owner.
        self.confirm_ownership().await?;
        let writer = match self.cluster.task_writer(&self.task, self.config.tuning.native()).await {
            Ok(writer) => writer,
            Err(error) => return Err(self.explain_start_error(error).await),
        };
        let epoch = self.confirm_ownership().await?;
        let connector = &self.task.connector;
        let tables = self.board.tables.iter();
        let partitions: Vec<_> =
            tables.map(|table| Partition::new(&self.config.format.prefix, table)).collect();
        let keys: Vec<_> = partitions.iter().map(|partition| partition.key(connector)).collect();
        self.cluster.offsets.read_keys_to_end(&keys, READ_LIMIT).await?;
        let stored = self.cluster.offsets.state.borrow();
        let offsets = partitions.iter().map(|partition| stored.get(connector, partition).cloned());
        Ok(StartedProducer { writer, epoch, offsets: offsets.collect() })
    }

    /// Kafka starts no producer until the last transaction has its marker in every partition.
    async fn explain_start_error(&self, error: Error) -> Error {
        if !error.kind.is_passing() {
            return error;
        }
        let mut topics = BTreeSet::new();
        for table in &self.board.tables {
            let partition = Partition::new(&self.config.format.prefix, table);
            let stored = self.cluster.offsets.state.borrow();
            let offset = stored.get(&self.task.connector, &partition);
            let positions = offset.and_then(|offset| offset.topics.as_ref());
            topics.extend(
                positions.into_iter().flat_map(|positions| positions.topics.keys().cloned()),
            );
        }
        let cluster = Arc::clone(&self.cluster);
        let unavailable = blocking(move || {
            let topics: Vec<_> = topics.iter().map(String::as_str).collect();
            let states = cluster.offsets.ends.fetch_topic_states(&topics).ok()?;
            states.into_iter().find_map(|(topic, state)| {
                cluster.admin.check_availability(&topic, &state.ok()??.description).err()
            })
        });
        match unavailable.await {
            Some(Error { cause, .. }) => error
                .during(format!("{cause}, so the task's last transaction may be unable to end"))
                .remedy("Restart the brokers that hold its replicas."),
            None => error,
        }
    }

    /// Blocks. Starts a producer that continues this run, which aborts any open transaction.
    /// Fails if another instance of the task has committed since this run's last commit.
    pub fn start_replacement(&self) -> Result<Writer> {
        let start = self.run_ended.run_until_cancelled(self.start_producer());
        let ended = || Error::new(ErrorKind::Fenced, "The task has been stopped");
        let StartedProducer { writer, offsets, .. } =
            self.runtime.block_on(start).ok_or_else(ended)??;
        for (index, mut stored) in offsets.into_iter().enumerate() {
            stored.iter_mut().for_each(|offset| offset.topics = None);
            if stored != self.board.committed_offset(index) {
                let table = &self.board.tables[index];
                let cause = format!("Another producer has committed an offset of {table}");
                return Err(Error::new(ErrorKind::Fenced, cause));
            }
        }
        self.board.count_producer_replacement();
        Ok(writer)
    }

    /// Blocks. Gives the task a new transactional id. Kafka keeps the current one busy until the
    /// marker of its last transaction is in every partition, also in one that is unavailable.
    ///
    /// Nobody will fence the current producer, so it must never commit again. The write shares the
    /// config topic's lock with reassignments, so the task's next owner reads the new id.
    pub fn abandon_transactional_id(&self) -> Result<()> {
        let next_generation = self.cluster.configs.known().get_producer_generation(&self.task) + 1;
        self.runtime.block_on(self.cluster.configs.write(|configs, edit| {
            if self.run_ended.is_cancelled() || self.check_ownership(configs).is_err() {
                return Err(Error::new(ErrorKind::Fenced, "The task has been reassigned"));
            }
            edit.put_producer_generation(&self.task, next_generation);
            Ok(())
        }))
    }

    async fn confirm_ownership(&self) -> Result<i64> {
        self.cluster.configs.log.read_to_end(READ_LIMIT).await?;
        self.check_ownership(&self.cluster.configs.known())
    }

    /// Returns the epoch.
    fn check_ownership(&self, configs: &Configs) -> Result<i64> {
        if configs.held_under(&self.task, &self.cluster.worker_id) != Some(self.plan_version)
            || configs.move_versions.get(&self.task) != self.move_version.as_ref()
        {
            return Err(Error::new(ErrorKind::Fenced, "The task has been reassigned"));
        }
        Ok(configs.epoch)
    }
}
