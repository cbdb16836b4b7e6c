//! Creates, checks and opens the config, offset and status topics.

use std::sync::Arc;
use std::time::Duration;

use spile_api::settings::Bounded;
use spile_api::{Error, ErrorKind, Result};

use super::Cluster;
use super::configs::Configs;
use super::loops::LoopHealth;
use super::offsets::Offsets;
use super::status::Statuses;
use crate::kafka::{
    Admin, DURABLE_REPLICA_COUNT, Ends, Log, MIN_INSYNC_REPLICAS, Replication, TopicSpec,
    TopicWarning, WarningKind, blocking, missing_topic_error,
};
use crate::settings::worker::WorkerConfig;

/// The default of a gigabyte would leave every start that much to read before compaction helps.
/// This is the least that Confluent Cloud accepts.
const SEGMENT_BYTES: &str = "52428800";
const AUDIT_INTERVAL: Duration = Duration::from_secs(60);

pub struct Storage {
    pub kafka_cluster_id: String,
    pub replication: Replication,
    pub admin: Admin,
    /// With the credentials for the internal topics.
    pub internal_admin: Admin,
    pub configs: Log<Configs>,
    pub offsets: Log<Offsets>,
    pub statuses: Log<Statuses>,
}

/// The count of live brokers is too low while some are down, so the replication factor of Kafka's
/// own topics counts too. Those topics must be available anyway.
fn choose_replication(
    config: &WorkerConfig,
    admin: &Admin,
    brokers: &[i32],
) -> Result<Replication> {
    let broker_configs = match brokers.first() {
        Some(&broker_id) if !config.embedded_broker => admin.fetch_broker_configs(broker_id)?,
        _ => Default::default(),
    };
    let get_count = |name: &str| -> usize {
        broker_configs.get(name).and_then(|value| value.parse().ok()).unwrap_or(1)
    };
    let system_count = get_count(if config.exactly_once() {
        "transaction.state.log.replication.factor"
    } else {
        "offsets.topic.replication.factor"
    });
    let expected_count = system_count.max(brokers.len()).min(DURABLE_REPLICA_COUNT);
    let broker_default_count = get_count("default.replication.factor");
    Ok(Replication {
        default_count: expected_count.max(broker_default_count),
        expected_count,
        broker_default_count,
        broker_min_insync_count: get_count(MIN_INSYNC_REPLICAS),
    })
}

/// Blocks.
pub fn open(config: &WorkerConfig) -> Result<Storage> {
    let (cluster, client) = (&config.cluster, &config.internal_client);
    let [config_topic, offset_topic, status_topic] = cluster.topics();
    let ends = Ends::new(client)?;
    let (kafka_cluster_id, brokers) = ends.cluster(&config_topic)?;
    let internal_admin = Admin::new(client)?;
    let mut replication = choose_replication(config, &internal_admin, &brokers)?;

    let create_spec = |name: &str, partitions: i32, replicas: Option<Bounded<-1, 32_767>>| {
        let replicas = replicas.map(|count| count.0);
        TopicSpec { partitions, replicas, ..TopicSpec::new(name, &[("cleanup.policy", "compact")]) }
            .with_optional_config("segment.bytes", SEGMENT_BYTES)
            .with_default_replicas(&replication)
    };
    let specs = [
        create_spec(&config_topic, 1, cluster.config_replicas),
        create_spec(&offset_topic, cluster.offset_partitions.0, cluster.offset_replicas),
        create_spec(&status_topic, cluster.status_partitions.0, cluster.status_replicas),
    ];
    internal_admin.create_missing(&specs, |name| ends.partition_count(name));
    for spec in &specs {
        let partition_count = internal_admin.ensure(spec, || ends.partition_count(&spec.name))?;
        if !config.embedded_broker {
            internal_admin.check_compaction(&spec.name)?;
        }
        if spec.name == config_topic && partition_count != 1 {
            let cause = format!(
                "The topic {config_topic} has {partition_count} partitions, so its records have no order"
            );
            return Err(Error::new(ErrorKind::Config, cause)
                .remedy("Give config.storage.topic a topic with one partition."));
        }
    }

    let group = cluster.group.to_string();
    let offsets = Log::follow(client, &ends, &offset_topic, &group)?;
    let description = ends.describe_topic(&offset_topic)?;
    let offset_replica_count =
        description.ok_or_else(|| missing_topic_error(&offset_topic))?.get_replica_count();
    replication.default_count = offset_replica_count.max(replication.broker_default_count);
    replication.expected_count = offset_replica_count.max(replication.expected_count);
    Ok(Storage {
        kafka_cluster_id,
        replication,
        admin: Admin::new(&config.admin_client)?,
        internal_admin,
        configs: Log::follow(client, &ends, &config_topic, &group)?,
        offsets,
        statuses: Log::follow(client, &ends, &status_topic, &group)?,
    })
}

impl Cluster {
    pub(super) async fn run_topic_audit(self: &Arc<Self>, health: Arc<LoopHealth>) -> Result<()> {
        if self.config.embedded_broker {
            return Ok(());
        }
        loop {
            let cluster = Arc::clone(self);
            let warnings = blocking(move || cluster.audit_internal_topics()).await?;
            let earlier = std::mem::replace(&mut *self.audit_warnings.lock(), warnings.clone());
            for warning in warnings.iter().filter(|warning| !earlier.contains(warning)) {
                tracing::warn!(topic = warning.topic, warning = warning.message, "topic warning");
            }
            health.report_success();
            tokio::time::sleep(AUDIT_INTERVAL).await;
        }
    }

    fn audit_internal_topics(&self) -> Result<Vec<TopicWarning>> {
        let names = self.config.cluster.topics();
        let mut descriptions = Vec::new();
        for name in &names {
            let description = self.offsets.ends.describe_topic(name)?;
            descriptions.push(description.ok_or_else(|| missing_topic_error(name))?);
        }
        let topics: Vec<_> = names.iter().map(String::as_str).zip(&descriptions).collect();
        self.internal_admin.audit_topics(&topics, self.replication.expected_count)
    }

    /// The warnings about the config, offset and status topics.
    pub fn list_internal_topic_warnings(&self) -> Vec<TopicWarning> {
        let mut warnings = self.audit_warnings.lock().clone();
        let open_transactions = [
            self.configs.log.get_open_transaction(),
            self.offsets.get_open_transaction(),
            self.statuses.get_open_transaction(),
        ];
        for (topic, error) in self.config.cluster.topics().into_iter().zip(open_transactions) {
            let Some(error) = error else { continue };
            let kind = WarningKind::OpenTransaction;
            warnings.push(TopicWarning { topic, kind, message: error.to_string() });
        }
        warnings
    }

    /// Returns when one of the three topics no longer holds what this worker has read from it.
    pub(super) async fn wait_for_storage_loss(&self) -> Error {
        tokio::select! {
            error = self.configs.log.wait_for_fatal_error() => error,
            error = self.offsets.wait_for_fatal_error() => error,
            error = self.statuses.wait_for_fatal_error() => error,
        }
    }
}
