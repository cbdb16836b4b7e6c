//! The cluster: its three topics, who is in it, and who runs what.
//!
//! Workers never call each other. Each follows the topics, and one that wants to change the
//! config topic takes Kafka's fencing as its lock.

mod assignment;
pub mod config_store;
pub mod configs;
mod credentials;
pub mod edit;
pub mod gates;
pub mod keeper;
mod leader;
pub mod loops;
mod membership;
pub mod offsets;
pub mod orders;
mod placement;
pub mod planner;
mod publisher;
mod signals;
pub mod status;
mod storage;
pub mod stores;
mod supervisor;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use spile_api::Result;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use self::config_store::ConfigStore;
use self::configs::TaskId;
use self::gates::Gates;
use self::keeper::Report;
use self::loops::{LoopKind, Loops};
use self::offsets::Offsets;
use self::status::{Status, Statuses, Ward};
use crate::clock::Backoff;
use crate::kafka::{
    Admin, Log, Replication, TopicSpec, TopicWarning, Writer, WriterOptions, await_topic, blocking,
};
use crate::logging::Loggers;
use crate::settings::worker::WorkerConfig;
use crate::task::Board;

/// How long a reader waits for an internal topic's end before it reports a fault.
pub const READ_LIMIT: Duration = Duration::from_secs(20);
const TASK_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Cluster {
    pub config: Arc<WorkerConfig>,
    pub worker_id: String,
    pub kafka_cluster_id: String,
    pub replication: Replication,
    pub admin: Arc<Admin>,
    internal_admin: Admin,
    audit_warnings: Mutex<Vec<TopicWarning>>,
    pub configs: ConfigStore,
    pub offsets: Log<Offsets>,
    pub statuses: Log<Statuses>,
    /// The tasks on this worker.
    pub boards: Mutex<BTreeMap<TaskId, Arc<Board>>>,
    /// The connectors that this worker plans, while it leads.
    pub planned: Mutex<BTreeMap<String, Status>>,
    /// What its keepers have seen, while it leads.
    pub upkeep: Mutex<BTreeMap<Ward, Report>>,
    pub gates: Gates,
    pub loops: Loops,
    /// Asks for this worker's statuses to be published now.
    pub status_changed: Arc<Notify>,
}

impl Cluster {
    /// Waits for Kafka for as long as it takes, and reads the three topics to their ends.
    pub async fn join(config: Arc<WorkerConfig>, worker_id: String) -> Result<Arc<Self>> {
        let mut backoff = Backoff::up_to(Duration::from_secs(5));
        loop {
            match Self::try_join(Arc::clone(&config), worker_id.clone()).await {
                Err(error) if error.kind.is_passing() => {
                    tracing::warn!(%error, "waiting for Kafka")
                }
                outcome => return outcome.map(Arc::new),
            }
            tokio::time::sleep(backoff.next_wait()).await;
        }
    }

    async fn try_join(config: Arc<WorkerConfig>, worker_id: String) -> Result<Self> {
        let for_storage = Arc::clone(&config);
        let storage = blocking(move || storage::open(&for_storage)).await?;
        tokio::try_join!(
            storage.configs.read_to_end(READ_LIMIT),
            storage.statuses.read_to_end(READ_LIMIT),
        )?;
        let status_changed = Arc::<Notify>::default();
        Ok(Self {
            configs: ConfigStore::new(storage.configs, Arc::clone(&config)),
            config,
            worker_id,
            kafka_cluster_id: storage.kafka_cluster_id,
            replication: storage.replication,
            admin: Arc::new(storage.admin),
            internal_admin: storage.internal_admin,
            audit_warnings: Mutex::default(),
            offsets: storage.offsets,
            statuses: storage.statuses,
            boards: Mutex::default(),
            planned: Mutex::default(),
            upkeep: Mutex::default(),
            gates: Gates::default(),
            loops: Loops::new(Arc::clone(&status_changed)),
            status_changed,
        })
    }

    /// Runs until `shutdown`. Fails if an internal topic has lost what this worker read from it.
    pub async fn run(
        self: Arc<Self>,
        loggers: Loggers,
        shutdown: &CancellationToken,
    ) -> anyhow::Result<()> {
        let (cluster, loops) = (&self, &self.loops);
        let (slots, leave) = (&watch::Sender::new(Vec::new()), &CancellationToken::new());
        let membership = loops.supervise(LoopKind::Membership, None, |health| {
            membership::run(cluster, slots, leave, health)
        });
        let mut membership = std::pin::pin!(membership);
        let supervisor = loops.supervise(LoopKind::Supervisor, None, |health| {
            supervisor::run(cluster, &loggers, shutdown, health)
        });
        let other_loops = async {
            tokio::join!(
                &mut membership,
                shutdown.run_until_cancelled(leader::run(cluster)),
                loops.supervise(LoopKind::Publisher, None, |health| {
                    publisher::run(cluster, slots.subscribe(), health)
                }),
                loops.supervise(LoopKind::TopicAudit, None, |health| cluster
                    .run_topic_audit(health)),
            )
        };
        tokio::select! {
            () = supervisor => {}
            error = self.wait_for_storage_loss() => return Err(error.into()),
            _ = other_loops => unreachable!("the publisher and the membership never end by themselves"),
        }
        leave.cancel();
        let sign_off = async { tokio::join!(publisher::sign_off(cluster), membership) };
        // Without Kafka there is nobody to tell.
        let _ = tokio::time::timeout(Duration::from_secs(2), sign_off).await;
        Ok(())
    }

    /// Blocks. Returns the partition count of a connector's topic, which `look_up` finds.
    pub fn ensure_topic(
        &self,
        spec: &TopicSpec,
        look_up: impl Fn() -> Result<Option<usize>>,
    ) -> Result<usize> {
        match self.config.cluster.create_topics {
            true => {
                let spec = spec.clone().with_default_replicas(&self.replication);
                self.admin.ensure(&spec, look_up)
            }
            false => await_topic(&spec.name, look_up),
        }
    }

    /// Starts a task's producer, which fences every earlier one of that task.
    pub async fn task_writer(
        &self,
        task: &TaskId,
        tuning: Vec<(&'static str, String)>,
    ) -> Result<Writer> {
        let config = Arc::clone(&self.config);
        let mut id = format!("{}-{}-{}", config.cluster.group, task.connector, task.task);
        let generation = self.configs.known().get_producer_generation(task);
        if generation > 0 {
            id += &format!(".{generation}");
        }
        let options = WriterOptions {
            id,
            transactional: config.exactly_once(),
            timeout: TASK_TRANSACTION_TIMEOUT,
            auto_create_topics: !config.cluster.create_topics,
            tuning,
            admin: (!config.embedded_broker).then(|| Arc::clone(&self.admin)),
        };
        let topic = self.offsets.topic.clone();
        blocking(move || Writer::start(&config.producer_client, options, &topic)).await
    }

    /// Ends the producers of a connector's first `count` tasks, wherever they run.
    pub async fn fence(&self, connector: &str, count: usize) -> Result<()> {
        // Until the connector was stopped or planned anew, its tasks could change their ids.
        self.configs.log.read_to_end(READ_LIMIT).await?;
        let fence = |task| async move {
            let writer = self.task_writer(&TaskId::new(connector, task), Vec::new()).await?;
            blocking(move || drop(writer)).await;
            Ok(())
        };
        try_join_all((0..count).filter(|_| self.config.exactly_once()).map(fence)).await.map(drop)
    }
}
