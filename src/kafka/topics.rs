//! Creates and inspects topics.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use parking_lot::Mutex;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use spile_api::settings::Properties;
use spile_api::{Error, ErrorKind, Result};

use super::audit::{self, DURABLE_REPLICA_COUNT, MIN_INSYNC_REPLICAS, TopicWarning, WarningKind};
use super::client::send_to_live_broker;
use super::{ClientSettings, Context, TopicDescription};

const TIMEOUT: Duration = Duration::from_secs(10);

/// How many replicas topics have on this Kafka cluster.
#[derive(Clone, Copy)]
pub struct Replication {
    /// For a new topic. It is never below the broker's default.
    pub default_count: usize,
    /// A topic with fewer gets a warning.
    pub expected_count: usize,
    /// The broker's `default.replication.factor`, or 1 if it does not show its configs.
    pub broker_default_count: usize,
    /// Likewise its `min.insync.replicas`.
    pub broker_min_insync_count: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicSpec {
    pub name: String,
    /// -1 is the broker's default, here and for `replicas`.
    pub partitions: i32,
    /// `None` until [`Self::with_default_replicas`], unless a setting gives it.
    pub replicas: Option<i32>,
    pub configs: Properties,
    /// The names of the `configs` that may be omitted if the broker refuses them.
    pub optional_configs: BTreeSet<String>,
}

impl TopicSpec {
    pub fn new(name: &str, configs: &[(&str, &str)]) -> Self {
        let configs = configs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let optional_configs = BTreeSet::new();
        Self { name: name.into(), partitions: -1, replicas: None, configs, optional_configs }
    }

    /// Adds an optional config, unless `name` is set already.
    pub fn with_optional_config(mut self, name: &str, value: &str) -> Self {
        if !self.configs.contains_key(name) {
            self.configs.insert(name.into(), value.into());
            self.optional_configs.insert(name.into());
        }
        self
    }

    pub fn with_default_replicas(mut self, replication: &Replication) -> Self {
        let requested = *self.replicas.get_or_insert(replication.default_count as i32);
        let replica_count = usize::try_from(requested).unwrap_or(replication.broker_default_count);
        if replica_count < DURABLE_REPLICA_COUNT || replication.broker_min_insync_count > 2 {
            return self;
        }
        self.with_optional_config(MIN_INSYNC_REPLICAS, "2")
    }

    fn format_configs(&self, is_listed: impl Fn(&String) -> bool) -> String {
        let listed = self.configs.iter().filter(|(name, _)| is_listed(name));
        listed.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", ")
    }

    fn request(&self) -> NewTopic<'_> {
        let replication = TopicReplication::Fixed(self.replicas.unwrap_or(-1));
        let topic = NewTopic::new(&self.name, self.partitions, replication);
        self.configs.iter().fold(topic, |topic, (name, value)| topic.set(name, value))
    }
}

/// `None` if the topic does not exist.
pub fn partition_count(client: &Client<Context>, topic: &str) -> Result<Option<usize>> {
    let explain =
        |error| client.context().explain(&format!("Looking up the topic {topic}"), &error);
    let metadata = client.fetch_metadata(Some(topic), TIMEOUT).map_err(explain)?;
    let Some(topic) = metadata.topics().first() else { return Ok(None) };
    match topic.error().map(Code::from) {
        None => Ok(Some(topic.partitions().len())),
        Some(Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::LeaderNotAvailable) => {
            Ok(None)
        }
        Some(code) => Err(explain(KafkaError::MetadataFetch(code))),
    }
}

/// A new topic takes a moment to reach every broker.
pub fn retry_until<T>(request: impl Fn() -> T, is_final: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + Duration::from_secs(1);
    loop {
        let response = request();
        if is_final(&response) || Instant::now() > deadline {
            return response;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn await_topic(topic: &str, look_up: impl Fn() -> Result<Option<usize>>) -> Result<usize> {
    retry_until(look_up, |found| !matches!(found, Ok(None)))?
        .ok_or_else(|| missing_topic_error(topic))
}

pub fn missing_topic_error(topic: &str) -> Error {
    Error::new(ErrorKind::Busy, format!("The topic {topic} does not exist"))
        .remedy("Create it, or let Spile do so with topic.creation.enable.")
}

/// How managed services refuse a topic config.
fn is_config_refusal(code: Code) -> bool {
    matches!(code, Code::PolicyViolation | Code::InvalidConfig | Code::InvalidRequest)
}

fn read_configs(resource: ConfigResource) -> Properties {
    resource.entries.into_iter().filter_map(|entry| Some((entry.name, entry.value?))).collect()
}

/// Every method blocks.
pub struct Admin {
    client: AdminClient<Context>,
    /// For each topic that this client created without some optional configs: those configs.
    omitted_configs: Mutex<BTreeMap<String, String>>,
}

impl Admin {
    pub fn new(settings: &ClientSettings) -> Result<Self> {
        let client = settings.create(&[
            ("client.id", "spile-admin".into()),
            ("allow.auto.create.topics", "false".into()),
        ])?;
        Ok(Self { client, omitted_configs: Mutex::default() })
    }

    /// The Rust admin client never serves librdkafka's requests for a token, so it is handed one.
    #[expect(unsafe_code, reason = "rdkafka has no safe way to set a token")]
    fn authenticated(&self) -> Result<&AdminClient<Context>> {
        let Some(tokens) = &self.client.inner().context().tokens else { return Ok(&self.client) };
        let unavailable = |reason: String| {
            Error::new(ErrorKind::Unavailable, format!("No token for Kafka: {reason}"))
        };
        let token = tokens.current().map_err(|error| unavailable(format!("{error:#}")))?;
        let value = CString::new(token.token).map_err(|_| unavailable("it holds a NUL".into()))?;
        let mut reason = [0_u8; 256];
        // SAFETY: the client is alive, both strings end in NUL and are copied, there are no
        // extensions, and `reason` has the length that is passed.
        let outcome = unsafe {
            rdkafka::bindings::rd_kafka_oauthbearer_set_token(
                self.client.inner().native_ptr(),
                value.as_ptr(),
                token.lifetime_ms,
                c"spile".as_ptr(),
                std::ptr::null_mut(),
                0,
                reason.as_mut_ptr().cast(),
                reason.len(),
            )
        };
        match Code::from(outcome) {
            Code::NoError => Ok(&self.client),
            _ => Err(unavailable(String::from_utf8_lossy(&reason).trim_end_matches('\0').into())),
        }
    }

    /// Returns the topic's partition count, which `look_up` finds. A topic that exists is left as
    /// it is, and needs no right to create topics.
    pub fn ensure(
        &self,
        spec: &TopicSpec,
        look_up: impl Fn() -> Result<Option<usize>>,
    ) -> Result<usize> {
        if let Some(partitions) = look_up()? {
            return Ok(partitions);
        }
        self.create(&[spec])?;
        await_topic(&spec.name, look_up)
    }

    /// Spares [`Self::ensure`] one request for each of these topics. It leaves errors to that.
    pub fn create_missing(
        &self,
        specs: &[TopicSpec],
        look_up: impl Fn(&str) -> Result<Option<usize>>,
    ) {
        let looked_up = specs.iter().map_while(|spec| Some((spec, look_up(&spec.name).ok()?)));
        let missing: Vec<_> =
            looked_up.filter_map(|(spec, found)| found.is_none().then_some(spec)).collect();
        if !missing.is_empty() {
            let _ = self.create(&missing);
        }
    }

    /// Returns the error code for each of `specs`, or `None` if the topic exists now.
    fn request_creation(
        &self,
        specs: &[&TopicSpec],
        validate_only: bool,
    ) -> Result<Vec<Option<Code>>> {
        let topics: Vec<_> = specs.iter().map(|spec| spec.request()).collect();
        let options =
            AdminOptions::new().request_timeout(Some(TIMEOUT)).validate_only(validate_only);
        let activity = format!("Creating the topic {}", specs[0].name);
        // Renews the controller's id. A failure shows in the request itself.
        let _ = self.authenticated()?.inner().fetch_metadata(Some(&specs[0].name), TIMEOUT);
        let results = block_on(self.authenticated()?.create_topics(&topics, &options))
            .map_err(|error| self.client.inner().context().explain(&activity, &error))?;
        if !validate_only {
            results.iter().flatten().for_each(|topic| tracing::info!(topic, "created topic"));
        }
        let codes = results.into_iter().map(|result| result.err().map(|(_, code)| code));
        Ok(codes.map(|code| code.filter(|code| *code != Code::TopicAlreadyExists)).collect())
    }

    /// Creates the topic with each optional config that the broker accepts on its own.
    /// Returns the error code if that fails too.
    fn create_with_accepted_configs(&self, spec: &TopicSpec) -> Result<Option<Code>> {
        let mut required = spec.clone();
        required.configs.retain(|name, _| !spec.optional_configs.contains(name));
        let mut accepted = required.clone();
        for name in &spec.optional_configs {
            let Some(value) = spec.configs.get(name) else { continue };
            let candidate = required.clone().with_optional_config(name, value);
            if self.request_creation(&[&candidate], true)? == [None] {
                accepted = accepted.with_optional_config(name, value);
            }
        }
        let code = self.request_creation(&[&accepted], false)?[0];
        let omitted = spec.format_configs(|name| !accepted.configs.contains_key(name));
        if code.is_none() && !omitted.is_empty() {
            let topic = &spec.name;
            tracing::warn!(topic, omitted, "created topic without configs that the broker refused");
            self.omitted_configs.lock().insert(topic.clone(), omitted);
        }
        Ok(code)
    }

    fn create(&self, specs: &[&TopicSpec]) -> Result<()> {
        for (spec, mut code) in specs.iter().zip(self.request_creation(specs, false)?) {
            if code.is_some_and(is_config_refusal) {
                code = self.create_with_accepted_configs(spec)?;
            }
            let Some(code) = code else { continue };
            let cause = format!("Creating the topic {}: {code}", spec.name);
            let remedy = format!(
                "Correct Spile's ACLs or topic settings, or create it yourself with replication factor {} and {}.",
                spec.replicas.unwrap_or(-1),
                spec.format_configs(|name| !spec.optional_configs.contains(name))
            );
            // Busy, so that the table goes on by itself once someone has created the topic.
            return Err(Error::new(ErrorKind::Busy, cause).remedy(remedy));
        }
        Ok(())
    }

    /// A topic that is not there counts as deleted.
    pub fn delete(&self, topics: &[String]) -> Result<()> {
        let (names, options): (Vec<_>, _) = (
            topics.iter().map(String::as_str).collect(),
            AdminOptions::new().request_timeout(Some(TIMEOUT)),
        );
        let results = block_on(self.authenticated()?.delete_topics(&names, &options));
        let refusal = |results: Vec<Result<_, (String, Code)>>| {
            results
                .into_iter()
                .filter_map(Result::err)
                .find(|(_, code)| *code != Code::UnknownTopicOrPartition)
        };
        let outcome = results.and_then(|results| {
            refusal(results).map_or(Ok(()), |(_, code)| Err(KafkaError::AdminOp(code)))
        });
        outcome.map_err(|error| {
            self.client
                .inner()
                .context()
                .explain(&format!("Deleting {}", topics.join(", ")), &error)
        })
    }

    /// Returns the configs of each resource. The rdkafka crate drops a resource's error, so they
    /// are empty if it does not exist or this user may not describe it.
    fn describe_configs(&self, resources: &[ResourceSpecifier]) -> Result<Vec<Properties>> {
        let client = self.authenticated()?;
        let request = |broker_id| {
            let options = AdminOptions::new().request_timeout(Some(TIMEOUT)).broker_id(broker_id);
            block_on(client.describe_configs(resources, &options))
        };
        let results = match resources.first() {
            Some(ResourceSpecifier::Topic(topic)) => {
                send_to_live_broker(client.inner(), topic, request)
            }
            Some(ResourceSpecifier::Broker(broker_id)) => request(*broker_id),
            _ => Ok(Vec::new()),
        };
        let results = results
            .map_err(|error| client.inner().context().explain("Describing configs", &error))?;
        Ok(results.into_iter().map(|result| result.map(read_configs).unwrap_or_default()).collect())
    }

    /// Empty if this user may not see the topic's configs.
    pub fn configs(&self, topic: &str) -> Result<Properties> {
        Ok(self.describe_configs(&[ResourceSpecifier::Topic(topic)])?.pop().unwrap_or_default())
    }

    /// Empty if this user may not see the cluster's configs.
    pub fn fetch_broker_configs(&self, broker_id: i32) -> Result<Properties> {
        let resource = ResourceSpecifier::Broker(broker_id);
        Ok(self.describe_configs(&[resource])?.pop().unwrap_or_default())
    }

    /// Fails unless `topic` has `cleanup.policy=compact`, or does not show its configs.
    pub fn check_compaction(&self, topic: &str) -> Result<()> {
        let Some(policy) = self.configs(topic)?.remove("cleanup.policy") else { return Ok(()) };
        if policy == "compact" {
            return Ok(());
        }
        let cause = format!(
            "The topic {topic} has cleanup.policy={policy}, so Kafka would delete what Spile stores in it"
        );
        Err(Error::new(ErrorKind::Config, cause).remedy("Set its cleanup.policy to compact."))
    }

    /// Fails if a partition of `topic` cannot take a write with `acks=all` now.
    pub fn check_availability(&self, topic: &str, description: &TopicDescription) -> Result<()> {
        let create_error = |partition: usize, problem: String| {
            Error::new(ErrorKind::Busy, format!("Partition {topic}-{partition} {problem}"))
                .remedy("Restart the brokers that hold its replicas. The table then continues.")
        };
        let partitions = &description.partitions;
        if let Some(partition) = partitions.iter().position(|partition| !partition.has_leader) {
            return Err(create_error(partition, "has no leader".into()));
        }
        let under_replicated = partitions
            .iter()
            .enumerate()
            .filter(|(_, partition)| partition.in_sync_replica_count < partition.replica_count);
        let least_replicated =
            under_replicated.min_by_key(|(_, partition)| partition.in_sync_replica_count);
        let Some((index, partition)) = least_replicated else { return Ok(()) };
        let configs = self.configs(topic).unwrap_or_default();
        let minimum = configs.get(MIN_INSYNC_REPLICAS).and_then(|value| value.parse().ok());
        let (count, minimum) = (partition.in_sync_replica_count, minimum.unwrap_or(1));
        if count < minimum {
            let problem =
                format!("has {count} in-sync replicas, fewer than {MIN_INSYNC_REPLICAS}={minimum}");
            return Err(create_error(index, problem));
        }
        Ok(())
    }

    /// Returns the warnings for `topics`, which costs one request.
    pub fn audit_topics(
        &self,
        topics: &[(&str, &TopicDescription)],
        expected_replica_count: usize,
    ) -> Result<Vec<TopicWarning>> {
        let mut warnings = Vec::new();
        let resources: Vec<_> =
            topics.iter().map(|(topic, _)| ResourceSpecifier::Topic(topic)).collect();
        for (&(topic, description), configs) in
            topics.iter().zip(self.describe_configs(&resources)?)
        {
            warnings.extend(audit::audit_topic(
                topic,
                description,
                &configs,
                expected_replica_count,
            ));
            if let Some(omitted) = self.omitted_configs.lock().get(topic) {
                let message = format!(
                    "Topic {topic} was created without {omitted}, which the broker refused. Check that the broker's own values suit your consumers."
                );
                let kind = WarningKind::OmittedConfig;
                warnings.push(TopicWarning { topic: topic.into(), kind, message });
            }
        }
        Ok(warnings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_replicas_get_a_minimum_of_two_unless_the_brokers_is_higher() {
        for (replicas, broker_default_count, broker_min_insync_count, expected) in [
            (None, 1, 1, Some("2")),
            (Some(2), 1, 1, None),
            (Some(-1), 1, 1, None),
            (Some(-1), 3, 1, Some("2")),
            (Some(5), 4, 3, None),
        ] {
            let replication = Replication {
                default_count: 3,
                expected_count: 3,
                broker_default_count,
                broker_min_insync_count,
            };
            let spec = TopicSpec { replicas, ..TopicSpec::new("t", &[]) }
                .with_default_replicas(&replication);
            assert_eq!(spec.replicas, replicas.or(Some(3)));
            assert_eq!(spec.configs.get(MIN_INSYNC_REPLICAS).map(String::as_str), expected);
        }
    }
}
