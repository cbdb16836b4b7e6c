//! Throwaway Apache Kafka brokers in KRaft mode, on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::peers;
use crate::process::{Process, free_port, output};

/// Tells the tests where the shared broker is.
pub const ADDRESS_VARIABLE: &str = "SPILE_TEST_KAFKA";

#[derive(Default)]
pub struct Options {
    /// Further listeners, each as its name, its security protocol and its port.
    pub listeners: Vec<(&'static str, &'static str, u16)>,
    /// Listeners' ports, each with that of the proxy that clients are sent to.
    pub advertised_ports: Vec<(u16, u16)>,
    /// Further lines for server.properties.
    pub properties: String,
    /// Further arguments for formatting the storage, such as SCRAM users.
    pub format_arguments: Vec<String>,
    /// A directory with further classes, such as a policy.
    pub plugin_directory: Option<PathBuf>,
}

impl Options {
    fn list_java_options(&self) -> Result<Vec<String>> {
        let Some(plugins) = &self.plugin_directory else { return Ok(Vec::new()) };
        let jars = peers::class_path("kafka")?;
        Ok(vec!["-cp".into(), format!("{}:{}", jars.display(), plugins.display())])
    }
}

/// A broker's place in its cluster. Each one is a controller too.
pub struct Node {
    /// From 1 on.
    id: usize,
    controller_ports: Vec<u16>,
}

impl Node {
    pub fn create_standalone() -> Self {
        Self { id: 1, controller_ports: vec![free_port()] }
    }
}

/// Formats a broker's storage in `directory`, and returns its properties file.
pub fn prepare(directory: &Path, port: u16, node: &Node, options: &Options) -> Result<PathBuf> {
    let (node_id, controller_port) = (node.id, node.controller_ports[node.id - 1]);
    let voters = node.controller_ports.iter().zip(1..);
    let voters: Vec<_> = voters.map(|(port, id)| format!("{id}@127.0.0.1:{port}")).collect();
    let (replica_count, voters) = (voters.len(), voters.join(","));
    let min_isr = replica_count.min(2);
    let clients = [&[("PLAINTEXT", "PLAINTEXT", port)][..], &options.listeners].concat();
    let listeners: Vec<_> =
        clients.iter().map(|(name, _, port)| format!("{name}://127.0.0.1:{port}")).collect();
    let advertise = |listeners: String, (port, proxy): &(u16, u16)| {
        listeners.replace(&format!(":{port}"), &format!(":{proxy}"))
    };
    let advertised = options.advertised_ports.iter().fold(listeners.join(","), advertise);
    let protocols: Vec<_> =
        clients.iter().map(|(name, protocol, _)| format!("{name}:{protocol}")).collect();
    let (listeners, protocols) = (listeners.join(","), protocols.join(","));
    let properties = format!(
        "process.roles=broker,controller
        node.id={node_id}
        controller.quorum.voters={voters}
        controller.listener.names=CONTROLLER
        listeners={listeners},CONTROLLER://127.0.0.1:{controller_port}
        advertised.listeners={advertised}
        listener.security.protocol.map={protocols},CONTROLLER:PLAINTEXT
        log.dirs={}
        offsets.topic.replication.factor={replica_count}
        offsets.topic.num.partitions=4
        transaction.state.log.replication.factor={replica_count}
        transaction.state.log.min.isr={min_isr}
        transaction.state.log.num.partitions=4
        {}",
        directory.join("data").display(),
        options.properties,
    );
    let file = directory.join("server.properties");
    std::fs::write(&file, properties)?;

    let mut format = peers::java("kafka")?;
    format.args(options.list_java_options()?);
    format.args([
        "-XX:TieredStopAtLevel=1",
        "kafka.tools.StorageTool",
        "format",
        "--cluster-id",
        "c3BpbGUtdGVzdC1rYWZrYQ",
    ]);
    output(format.arg("--config").arg(&file).args(&options.format_arguments))?;
    Ok(file)
}

pub fn command(properties: &Path, java_options: &[String]) -> Result<Command> {
    let mut command = peers::java("kafka")?;
    command.args(java_options);
    command.args(["-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
    command
        .args(["-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info", "kafka.Kafka"])
        .arg(properties);
    Ok(command)
}

pub struct Broker {
    pub address: String,
    /// `None` while it is stopped.
    pub process: Option<Process>,
    properties: PathBuf,
    java_options: Vec<String>,
    directory: TempDir,
}

impl Broker {
    pub fn start(options: &Options) -> Result<Self> {
        let mut broker = Self::create(&Node::create_standalone(), options)?;
        broker.start_again()?;
        Ok(broker)
    }

    /// Starts a cluster with one broker for each of `options`.
    pub fn start_cluster(options: &[Options]) -> Result<Vec<Self>> {
        let controller_ports: Vec<_> = options.iter().map(|_| free_port()).collect();
        let mut brokers = Vec::new();
        for (options, id) in options.iter().zip(1..) {
            let node = Node { id, controller_ports: controller_ports.clone() };
            let mut broker = Self::create(&node, options)?;
            // The optimizing compilers of several JVMs would take most of a small machine.
            broker.java_options.push("-XX:TieredStopAtLevel=1".into());
            broker.spawn()?;
            brokers.push(broker);
        }
        brokers.iter_mut().try_for_each(Self::wait_until_started)?;
        Ok(brokers)
    }

    fn create(node: &Node, options: &Options) -> Result<Self> {
        let (directory, port) = (TempDir::with_prefix("spile-kafka-")?, free_port());
        let properties = prepare(directory.path(), port, node, options)?;
        let java_options = options.list_java_options()?;
        let address = format!("127.0.0.1:{port}");
        Ok(Self { address, process: None, properties, java_options, directory })
    }

    pub fn data_directory(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn start_again(&mut self) -> Result<()> {
        self.spawn()?;
        self.wait_until_started()
    }

    fn spawn(&mut self) -> Result<()> {
        let mut command = command(&self.properties, &self.java_options)?;
        let log = self.directory.path().join("broker.log");
        self.process = Some(Process::spawn(&mut command, &log)?);
        Ok(())
    }

    fn wait_until_started(&mut self) -> Result<()> {
        let process = self.process.as_mut().expect("the broker was spawned");
        process.await_line("Kafka Server started").map(drop)
    }
}
