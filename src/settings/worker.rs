//! The worker's own settings.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use spile_api::settings::{
    Bounded, Definition, Kind, Millis, Problem, Properties, Secret, SettingType, Settings,
};
use spile_api::{choice, is_loopback, settings};

use super::kafka::{self, Access, Tuning};
use super::providers::{self, Scopes};
use super::secrets::Sealer;
use super::{file, is_declared, is_listed, list_problems, under_prefix, with_prefix};
use crate::format::TopicName;
use crate::format::converter::Converters;
use crate::kafka::ClientSettings;
use crate::logging::LogSettings;

/// Connect's settings that mean nothing outside Java, or only to sinks.
pub const IGNORED: &[&str] = &[
    "config.providers",
    "config.providers.directory.class",
    "config.providers.env.class",
    "config.providers.file.class",
    "connect.protocol",
    "connector.client.config.override.policy",
    "consumer.",
    "internal.key.converter",
    "internal.value.converter",
    "metric.reporters",
    "metrics.",
    "offset.flush.",
    "offset.storage.file.filename",
    "plugin.",
    "producer.linger.ms",
    "rest.advertised.listener",
    "sasl.client.callback.handler.class",
    "sasl.login.callback.handler.class",
    "scheduled.rebalance.max.delay.ms",
];

choice!(
    pub enum ExactlyOnce {
        Enabled = "enabled",
        Disabled = "disabled",
    }
);

settings! {
    pub struct ClusterSettings in "Cluster" {
        /// Workers with the same id and topics form a cluster. Never share them with Java workers.
        group: TopicName = "group.id", "spile";
        /// The topic for connector configs. The default is `GROUP-configs`.
        config_topic: Option<TopicName> = "config.storage.topic";
        /// The topic for offsets. The default is `GROUP-offsets`.
        offset_topic: Option<TopicName> = "offset.storage.topic";
        /// The topic for statuses. The default is `GROUP-status`.
        status_topic: Option<TopicName> = "status.storage.topic";
        /// The partitions of a new offset topic, and so the most workers that get tasks.
        offset_partitions: Bounded<1, 1000> = "offset.storage.partitions", "25";
        /// The partitions of a new status topic.
        status_partitions: Bounded<1, 1000> = "status.storage.partitions", "5";
        /// The replicas of a new config topic. The default is 3, or fewer on a [smaller cluster](kafka.md#durability).
        config_replicas: Option<Bounded<-1, 32_767>> = "config.storage.replication.factor";
        /// The same for the offset topic.
        offset_replicas: Option<Bounded<-1, 32_767>> = "offset.storage.replication.factor";
        /// The same for the status topic.
        status_replicas: Option<Bounded<-1, 32_767>> = "status.storage.replication.factor";
        /// `disabled` delivers at least once, for brokers without transactions.
        exactly_once: ExactlyOnce = "exactly.once.source.support", "enabled";
        /// Whether Spile creates table, DDL and side topics. If not, they must exist, or the broker must
        /// create them on first use.
        create_topics: bool = "topic.creation.enable", "true";
        /// Whether the topics that each connector writes to are recorded.
        track_topics: bool = "topic.tracking.enable", "true";
        /// Whether that record may be reset.
        allow_topic_reset: bool = "topic.tracking.allow.reset", "true";
        /// How long a silent worker keeps its tasks.
        session_timeout: Millis<1000> = "session.timeout.ms", "8000";
        /// How often a worker tells the group coordinator that it is alive.
        heartbeat_interval: Millis<100> = "heartbeat.interval.ms", "1000";
        /// How long a stopping task may take to commit what it has read.
        shutdown_timeout: Millis<0> = "task.shutdown.graceful.timeout.ms", "5000";
        /// How many of this worker's loads may read one database at the same moment, whichever
        /// connectors they belong to.
        readers_per_database: Bounded<1, 256> = "snapshot.max.readers.per.database", "4";
        /// Seals passwords in the config topic: 16 or more characters, the same on every worker.
        /// A worker that listens on loopback makes its own in `state.dir`.
        key: Option<Secret> = "cluster.key";
        /// Where the worker keeps its key and its copies of row stores. The default is `spile` in `$XDG_STATE_HOME`, or
        /// in `~/.local/state`.
        state_directory: Option<String> = "state.dir";
    }
}

settings! {
    pub struct RestSettings in "REST" {
        /// The one `http://` or `https://` address to listen on. Any but a loopback address needs
        /// credentials and `cluster.key`.
        listener: Listener = "listeners", "http://127.0.0.1:8083";
        /// A PEM file with the certificate chain for `https`, and with the key unless that has
        /// its own.
        certificate: Option<String> = "listeners.https.ssl.keystore.location";
        /// A PEM file with the private key.
        private_key: Option<String> = "listeners.https.ssl.key.location";
        /// The host in this worker's id, which must be unique. The default is the machine's name.
        advertised_host: Option<String> = "rest.advertised.host.name";
        /// The port in this worker's id. The default is the listener's.
        advertised_port: Option<Bounded<1, 65_535>> = "rest.advertised.port";
        /// `user:password` pairs for Basic authentication with all rights, separated by commas.
        admin_users: Option<Secret> = "rest.admin.users";
        /// The same with the right to read only.
        reader_users: Option<Secret> = "rest.reader.users";
        /// Bearer tokens with all rights, separated by commas.
        admin_tokens: Option<Secret> = "rest.admin.tokens";
        /// The same with the right to read only.
        reader_tokens: Option<Secret> = "rest.reader.tokens";
        /// Further names that a loopback listener accepts in `Host`, such as a reverse proxy's.
        allowed_hosts: Vec<String> = "rest.allowed.hosts";
        /// The largest request body.
        max_body_bytes: Bounded<1024, 900_000> = "rest.max.body.bytes", "524288";
    }
}

#[derive(Clone, Debug)]
pub struct Listener {
    pub tls: bool,
    pub host: String,
    pub port: u16,
}

impl SettingType for Listener {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        // Connect reads a missing host as every interface.
        let url = url::Url::parse(&text.replace("://:", "://0.0.0.0:")).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https") && url.path() == "/");
        let listener = url.and_then(|url| {
            Some(Self {
                tls: url.scheme() == "https",
                host: url.host_str()?.into(),
                port: url.port_or_known_default()?,
            })
        });
        listener.ok_or_else(|| "Use one address, such as http://127.0.0.1:8083.".into())
    }
}

pub fn definitions() -> Vec<Definition> {
    [
        ClusterSettings::definitions(),
        Access::definitions(),
        RestSettings::definitions(),
        Scopes::definitions(),
        LogSettings::definitions(),
        Converters::definitions(),
    ]
    .concat()
}

pub struct WorkerConfig {
    pub cluster: ClusterSettings,
    pub rest: RestSettings,
    pub scopes: Scopes,
    pub log: LogSettings,
    pub sealer: Sealer,
    pub state_directory: PathBuf,
    /// For the internal topics and the group.
    pub internal_client: ClientSettings,
    pub producer_client: ClientSettings,
    pub admin_client: ClientSettings,
    /// The `producer.` settings, which connectors may override.
    pub tuning: Properties,
    /// The converter settings, which connectors inherit.
    pub connector_defaults: Properties,
    pub ignored: Vec<String>,
    /// The demo's broker cannot describe its topics.
    pub embedded_broker: bool,
}

impl WorkerConfig {
    /// Reads the file, if any, and the environment.
    pub fn load(path: Option<&Path>) -> anyhow::Result<Self> {
        let mut properties = path.map(file::read).transpose()?.unwrap_or_default();
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        properties.extend(file::from_environment(variables));
        let directory = path.map(std::path::absolute).transpose()?;
        Self::read(properties, directory.as_deref().and_then(Path::parent))
    }

    pub fn read(mut properties: Properties, directory: Option<&Path>) -> anyhow::Result<Self> {
        let problems = &mut Vec::new();
        for (name, value) in &mut properties {
            match providers::resolve(value, None) {
                Ok(resolved) => *value = resolved,
                Err(message) => problems.push(Problem::new(name, message)),
            }
        }
        let is_ignored = |name: &str| {
            let unprefixed = name.trim_start_matches("producer.").trim_start_matches("admin.");
            is_listed(unprefixed, IGNORED)
        };
        let ignored =
            properties.extract_if(.., |name, _| is_ignored(name)).map(|(name, _)| name).collect();
        let definitions = definitions();
        let unknown = properties.keys().filter(|name| {
            !is_declared(name, &definitions) && !is_listed(name, &["producer.", "admin.", "kafka."])
        });
        problems.extend(unknown.map(|name| Problem::unknown(name, &definitions)));

        let cluster = ClusterSettings::read(&properties, problems);
        let rest = RestSettings::read(&properties, problems);
        let scopes = Scopes::read(&properties, problems);
        let log = LogSettings::read(&properties, problems);
        Converters::read(&properties, problems);
        let clients = ["kafka.", "producer.", "admin."]
            .map(|prefix| kafka::client_settings(&properties, prefix, problems));
        let tuning = with_prefix(&properties, "producer.");
        let exactly_once =
            cluster.as_ref().is_none_or(|cluster| cluster.exactly_once == ExactlyOnce::Enabled);
        under_prefix("producer.", problems, |problems| {
            Tuning::read_checked(&tuning, exactly_once, problems)
        });
        if let (Some(cluster), Some(rest)) = (&cluster, &rest) {
            check_together(cluster, rest, problems);
        }

        let (
            Some(cluster),
            Some(rest),
            Some(mut scopes),
            Some(log),
            [Some(internal_client), Some(producer_client), Some(admin_client)],
            true,
        ) = (cluster, rest, scopes, log, clients, problems.is_empty())
        else {
            bail!("The worker's settings have problems:\n{}", list_problems(problems));
        };
        if scopes.readable.is_empty() {
            scopes.readable.extend(directory.map(|directory| directory.display().to_string()));
        }
        let state_directory = state_directory(&cluster);
        let sealer = match &cluster.key {
            Some(key) => Sealer::new(key.expose().trim()),
            None => Sealer::from_key_file(
                &state_directory
                    .as_ref()
                    .context("This user has no home directory. Set cluster.key or state.dir")?
                    .join(format!("{}.key", cluster.group)),
            )?,
        };
        let converters = Converters::definitions();
        properties.retain(|name, _| is_declared(name, &converters));
        Ok(Self {
            cluster,
            rest,
            scopes,
            log,
            sealer,
            state_directory: state_directory.unwrap_or_else(|| std::env::temp_dir().join("spile")),
            internal_client,
            producer_client,
            admin_client,
            tuning,
            connector_defaults: properties,
            ignored,
            embedded_broker: false,
        })
    }

    /// For temporary files that can be large, which the system's folder may keep in memory.
    pub fn scratch_directory(&self) -> PathBuf {
        self.state_directory.join("tmp")
    }

    pub fn exactly_once(&self) -> bool {
        self.cluster.exactly_once == ExactlyOnce::Enabled
    }
}

impl ClusterSettings {
    /// The config, offset and status topics.
    pub fn topics(&self) -> [String; 3] {
        [
            (&self.config_topic, "configs"),
            (&self.offset_topic, "offsets"),
            (&self.status_topic, "status"),
        ]
        .map(|(name, suffix)| {
            name.as_ref().map_or_else(|| format!("{}-{suffix}", self.group), TopicName::to_string)
        })
    }
}

fn check_together(cluster: &ClusterSettings, rest: &RestSettings, problems: &mut Vec<Problem>) {
    let mut require = |holds: bool, setting: &str, message: &str| {
        problems.extend((!holds).then(|| Problem::new(setting, message)));
    };
    let local = is_loopback(&rest.listener.host);
    let has_admin = rest.admin_users.is_some() || rest.admin_tokens.is_some();
    require(
        local || has_admin,
        "listeners",
        "Beyond loopback, set rest.admin.users or rest.admin.tokens.",
    );
    require(
        local || cluster.key.is_some(),
        "cluster.key",
        "A worker that listens beyond loopback needs it.",
    );
    require(
        cluster.key.as_ref().is_none_or(|key| key.expose().trim().len() >= 16),
        "cluster.key",
        "Use at least 16 characters.",
    );
    require(
        !rest.listener.tls || rest.certificate.is_some(),
        "listeners.https.ssl.keystore.location",
        "An https listener needs it.",
    );
    for (setting, users) in
        [("rest.admin.users", &rest.admin_users), ("rest.reader.users", &rest.reader_users)]
    {
        let is_pair = |entry: &str| {
            entry.trim().split_once(':').is_some_and(|(_, password)| !password.is_empty())
        };
        require(
            users.iter().all(|users| users.expose().split(',').all(is_pair)),
            setting,
            "Write each entry as user:password.",
        );
    }
    let [configs, offsets, statuses] = cluster.topics();
    require(
        configs != offsets && offsets != statuses && statuses != configs,
        "offset.storage.topic",
        "The three storage topics must differ.",
    );
    require(
        cluster.heartbeat_interval.0 < cluster.session_timeout.0,
        "heartbeat.interval.ms",
        "Use less than session.timeout.ms.",
    );
}

fn state_directory(cluster: &ClusterSettings) -> Option<PathBuf> {
    let state_home = || {
        std::env::var_os("XDG_STATE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
    };
    cluster
        .state_directory
        .as_ref()
        .map(PathBuf::from)
        .or_else(|| Some(state_home()?.join("spile")))
}
