//! Where row stores are: a topic for each table, and on each worker a file for each task.

use std::path::PathBuf;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use super::Cluster;
use super::configs::{Configs, TaskId};
use super::offsets::Partition;

fn short_name(content: &serde_json::Value) -> String {
    hex::encode(&digest(&SHA256, content.to_string().as_bytes()).as_ref()[..10])
}

pub fn store_topic(
    group: impl std::fmt::Display,
    connector: &str,
    partition: &Partition,
) -> String {
    format!("{group}-rows-{}", short_name(&json!([connector, partition])))
}

impl Cluster {
    pub fn store_topic(&self, connector: &str, partition: &Partition) -> String {
        store_topic(&self.config.cluster.group, connector, partition)
    }

    /// Several workers can share a `state.dir`.
    fn store_directory(&self) -> PathBuf {
        let worker = short_name(&json!([
            self.kafka_cluster_id,
            self.config.cluster.group.to_string(),
            self.worker_id
        ]));
        self.config.state_directory.join("rows").join(worker)
    }

    pub fn store_file(&self, TaskId { connector, task }: &TaskId) -> PathBuf {
        self.store_directory().join(format!("{}-{task}", short_name(&json!(connector))))
    }

    /// Those of a task that has moved stay, as it may come back.
    pub(super) fn remove_files_of_deleted(&self, configs: &Configs) {
        for file in self.store_directory().read_dir().into_iter().flatten().flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            if !configs
                .connectors()
                .any(|(connector, _)| name.starts_with(&short_name(&json!(connector))))
            {
                let _ = std::fs::remove_file(file.path());
            }
        }
    }
}
