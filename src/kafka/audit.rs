//! Finds the topic settings under which Kafka can lose what Spile has written.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spile_api::settings::Properties;

use super::TopicDescription;

/// From this many replicas on, a write must reach two of them.
pub const DURABLE_REPLICA_COUNT: usize = 3;
pub const MIN_INSYNC_REPLICAS: &str = "min.insync.replicas";

/// What is wrong with a topic.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    /// The failure of one broker can lose acknowledged records.
    Durability,
    /// Kafka deletes records by age or size, those of a snapshot too.
    Retention,
    /// The broker refused an optional config when Spile created the topic.
    OmittedConfig,
    /// A transaction that does not end hides later records from `read_committed` consumers.
    OpenTransaction,
    /// Spile cannot check the topic.
    Unchecked,
}

/// A problem with a topic that does not stop the writes to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TopicWarning {
    pub topic: String,
    pub kind: WarningKind,
    /// The cause and the remedy.
    pub message: String,
}

/// `configs` is empty if this user may not describe them.
pub fn audit_topic(
    topic: &str,
    description: &TopicDescription,
    configs: &Properties,
    expected_replica_count: usize,
) -> Vec<TopicWarning> {
    let mut warnings = Vec::new();
    let mut warn = |kind, problem: String| {
        let message = format!("Topic {topic} {problem}");
        warnings.push(TopicWarning { topic: topic.into(), kind, message });
    };
    let get_config = |name: &str| configs.get(name).map(String::as_str);
    let replica_count = description.get_replica_count();
    if replica_count < expected_replica_count {
        let problem = format!(
            "has replication factor {replica_count}, less than {expected_replica_count}, so a broker failure can lose its records. Add replicas with kafka-reassign-partitions.sh."
        );
        warn(WarningKind::Durability, problem);
    }
    if replica_count >= DURABLE_REPLICA_COUNT && get_config(MIN_INSYNC_REPLICAS) == Some("1") {
        let problem = "has min.insync.replicas=1, so an acknowledged record can exist on one broker only. Set it to 2.";
        warn(WarningKind::Durability, problem.into());
    }
    if replica_count > 1 && get_config("unclean.leader.election.enable") == Some("true") {
        let problem = "has unclean.leader.election.enable=true, so a replica that lacks records can become the leader. Set it to false.";
        warn(WarningKind::Durability, problem.into());
    }
    let limit = ["retention.ms", "retention.bytes"].into_iter().find_map(|name| {
        let value = get_config(name)?;
        (!value.starts_with('-')).then(|| format!("{name}={value}"))
    });
    if let Some(policy) = get_config("cleanup.policy")
        && let Some(limit) = limit
        && policy.contains("delete")
    {
        let problem = format!(
            "has cleanup.policy={policy} and {limit}, so the records of a snapshot expire. Set retention.ms and retention.bytes to -1, or cleanup.policy=compact if its keys are unique."
        );
        warn(WarningKind::Retention, problem);
    }
    if configs.is_empty() {
        let problem = "does not show its configs, so its retention and min.insync.replicas are not checked. Allow DescribeConfigs on it.";
        warn(WarningKind::Unchecked, problem.into());
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::WarningKind::{Durability, Retention, Unchecked};
    use super::*;
    use crate::kafka::describe::PartitionDescription;

    #[test]
    fn each_setting_that_can_lose_records_has_a_warning() {
        for (replica_count, configs, expected) in [
            (3, "cleanup.policy=compact retention.ms=5 min.insync.replicas=2", &[][..]),
            (3, "cleanup.policy=delete retention.ms=-1 retention.bytes=-1", &[]),
            (1, "min.insync.replicas=1", &[Durability]),
            (3, "min.insync.replicas=1", &[Durability]),
            (3, "unclean.leader.election.enable=true", &[Durability]),
            (3, "cleanup.policy=delete retention.ms=604800000", &[Retention]),
            (3, "cleanup.policy=compact,delete retention.ms=-1 retention.bytes=9", &[Retention]),
            (3, "", &[Unchecked]),
        ] {
            let partition =
                PartitionDescription { has_leader: true, replica_count, in_sync_replica_count: 1 };
            let description =
                TopicDescription { id: None, partitions: vec![partition], is_write_denied: false };
            let pairs = configs.split(' ').filter_map(|pair| pair.split_once('='));
            let properties = pairs.map(|(name, value)| (name.into(), value.into())).collect();
            let warnings = audit_topic("t", &description, &properties, 3);
            let kinds: Vec<_> = warnings.iter().map(|warning| warning.kind).collect();
            assert_eq!(kinds, expected, "{replica_count} replicas, {configs}");
        }
    }
}
