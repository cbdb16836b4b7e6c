use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use xtask::peers;
use xtask::process::{Process, free_port};

use super::Rest;

/// A real Kafka Connect worker in distributed mode.
pub struct Connect {
    pub process: Process,
    pub rest: Rest,
    _directory: TempDir,
}

impl Connect {
    /// `peer` names the class path.
    pub fn start(
        peer: &str,
        broker: &str,
        group: &str,
        settings: &str,
        more_classes: Option<&Path>,
    ) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        let storage = ["config", "offset", "status"]
            .map(|kind| {
                format!(
                    "{kind}.storage.topic={group}-{kind}\n{kind}.storage.replication.factor=1\n"
                )
            })
            .concat();
        let properties = format!(
            "bootstrap.servers={broker}
            group.id={group}
            listeners=http://127.0.0.1:{port}
            key.converter=org.apache.kafka.connect.json.JsonConverter
            value.converter=org.apache.kafka.connect.json.JsonConverter
            exactly.once.source.support=enabled
            plugin.discovery=service_load
            {storage}{settings}"
        );
        let file = directory.path().join("connect.properties");
        std::fs::write(&file, properties).unwrap();

        let jars = peers::class_path(peer).unwrap();
        let class_path =
            std::env::join_paths([jars.as_path()].into_iter().chain(more_classes)).unwrap();
        let mut command = Command::new("java");
        // The heap and collector that Kafka's connect-distributed.sh sets.
        command.args([
            "-Xms256M",
            "-Xmx2G",
            "-XX:+UseG1GC",
            "-XX:MaxGCPauseMillis=20",
            "-XX:InitiatingHeapOccupancyPercent=35",
        ]);
        command
            .arg("-cp")
            .arg(class_path)
            .arg("org.apache.kafka.connect.cli.ConnectDistributed")
            .arg(file);
        let process = Process::spawn(&mut command, &directory.path().join("connect.log")).unwrap();
        let rest = Rest { url: format!("http://127.0.0.1:{port}") };
        rest.await_health();
        Self { process, rest, _directory: directory }
    }
}
