//! Kafka as the emitter sees it: makes topics on first use, and keeps track of who wrote where.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use spile_api::{Error, ErrorKind, Result};

use super::board::TableIndex;
use crate::cluster::Cluster;
use crate::emit::Outlet;
use crate::format::Record;
use crate::format::naming::is_topic_name;
use crate::kafka::{Refusal, TopicPosition, Writer, missing_topic_error, retry_until};
use crate::settings::connector::ConnectorConfig;
use crate::settings::topics::TopicKind;

/// Keeps a script that makes a topic of every key from flooding the brokers.
const MAX_TOPICS: usize = 12_000;
/// What Kafka adds to a record that travels alone, and some more.
const FRAMING_BYTES: usize = 200;

/// An empty response to DescribeConfigs can be a transient error, so it is cached only this long.
const EMPTY_CONFIGS_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Facts {
    compacted: bool,
    max_bytes: usize,
    expiry: Option<Instant>,
}

/// A topic that exists and was available when it was opened.
#[derive(Default)]
struct OpenTopic {
    id: Option<String>,
    /// Fetched when they are first needed.
    facts: Option<Facts>,
}

pub struct KafkaOutlet {
    cluster: Arc<Cluster>,
    config: Arc<ConnectorConfig>,
    pub writer: Writer,
    topics: HashMap<String, OpenTopic>,
    /// The topics whose last check failed.
    unavailable_topics: HashSet<String>,
    /// Whose records are being sent.
    pub table: Option<TableIndex>,
    /// The topics of the open transaction, each with the tables that wrote to it.
    pub written: BTreeMap<String, BTreeSet<TableIndex>>,
    /// The uncompressed size of their records.
    pub transaction_bytes: usize,
    /// Most records go where the last one went, which needs no look-up.
    last: Option<(String, Option<TableIndex>, usize)>,
    /// What has broken the transaction.
    pub refusal: Option<Refusal>,
}

impl KafkaOutlet {
    pub fn new(cluster: Arc<Cluster>, config: Arc<ConnectorConfig>, writer: Writer) -> Self {
        Self {
            cluster,
            config,
            writer,
            topics: HashMap::new(),
            unavailable_topics: HashSet::new(),
            table: None,
            written: BTreeMap::new(),
            transaction_bytes: 0,
            last: None,
            refusal: None,
        }
    }

    pub fn take_written(&mut self) -> BTreeSet<String> {
        self.last = None;
        self.transaction_bytes = 0;
        std::mem::take(&mut self.written).into_keys().collect()
    }

    pub fn get_topic_id(&self, topic: &str) -> Option<&str> {
        self.topics.get(topic)?.id.as_deref()
    }

    pub fn refresh_topic_id(&mut self, topic: &str) -> Result<()> {
        let description = self.writer.describe_topic(topic)?;
        if let Some((open, description)) = self.topics.get_mut(topic).zip(description) {
            open.id = description.id;
        }
        Ok(())
    }

    /// The next use of `topic` checks it again.
    pub fn forget_topic(&mut self, topic: &str) {
        self.last = None;
        self.topics.remove(topic);
    }

    /// Forgets each topic that was opened before its loss. Returns whether there was one.
    pub fn forget_lost_topics(&mut self, losses: &[(String, TopicPosition)]) -> bool {
        let open_count = self.topics.len();
        for (topic, lost) in losses {
            if self.get_topic_id(topic) == lost.id.as_deref() {
                self.forget_topic(topic);
            }
        }
        self.topics.len() < open_count
    }

    /// Keeps a topic that cannot be written out of the transaction that all tables share.
    /// Returns its id.
    fn check_topic(&self, topic: &str, kind: TopicKind) -> Result<Option<String>> {
        let admin = &self.cluster.admin;
        let check = || {
            let description =
                self.writer.describe_topic(topic)?.ok_or_else(|| missing_topic_error(topic))?;
            admin.check_availability(topic, &description).map(|()| description.id)
        };
        // Waiting for a new topic blocks the other tables, so it is done once.
        let is_final = |result: &Result<_>| {
            self.unavailable_topics.contains(topic)
                || !result.as_ref().is_err_and(|error| error.kind == ErrorKind::Busy)
        };
        let id = retry_until(check, is_final)?;
        if kind == TopicKind::Rows && !self.cluster.config.embedded_broker {
            // The topic is one table's, so only that table fails.
            admin.check_compaction(topic).map_err(|error| match error.kind {
                ErrorKind::Config => Error { kind: ErrorKind::Data, ..error }
                    .remedy("Set its cleanup.policy to compact, then resume the table."),
                _ => error,
            })?;
        }
        Ok(id)
    }

    /// Makes these topics in one request, which takes about as long as one of them.
    pub fn foresee(&self, topics: BTreeMap<String, TopicKind>) {
        let is_new = |topic: &str| !self.topics.contains_key(topic) && self.allows(topic);
        let specs: Vec<_> = topics
            .into_iter()
            .filter(|(topic, _)| is_new(topic))
            .map(|(topic, kind)| self.config.topics.spec(&topic, kind))
            .map(|spec| spec.with_default_replicas(&self.cluster.replication))
            .collect();
        if self.cluster.config.cluster.create_topics && specs.len() > 1 {
            self.cluster.admin.create_missing(&specs, |topic| self.writer.partition_count(topic));
        }
    }

    fn allows(&self, topic: &str) -> bool {
        let internal =
            self.cluster.config.cluster.topics().iter().any(|internal| internal == topic)
                || matches!(topic, "__consumer_offsets" | "__transaction_state");
        is_topic_name(topic) && !internal && self.topics.len() < MAX_TOPICS
    }

    fn facts(&mut self, topic: &str) -> Result<Facts> {
        if let Some(facts) = self.topics.get(topic).and_then(|open| open.facts)
            && facts.expiry.is_none_or(|expiry| Instant::now() < expiry)
        {
            return Ok(facts);
        }
        let configs = if self.cluster.config.embedded_broker {
            Default::default()
        } else {
            self.cluster.admin.configs(topic)?
        };
        let facts = Facts {
            compacted: configs
                .get("cleanup.policy")
                .is_some_and(|policy| policy.contains("compact")),
            max_bytes: configs
                .get("max.message.bytes")
                .and_then(|bytes| bytes.parse().ok())
                .unwrap_or(usize::MAX),
            expiry: configs.is_empty().then(|| Instant::now() + EMPTY_CONFIGS_LIFETIME),
        };
        self.topics.entry(topic.into()).or_default().facts = Some(facts);
        Ok(facts)
    }

    /// Notes that the present table writes to the topic, and returns the largest record to send there.
    fn turn_to(&mut self, topic: &str) -> Result<usize> {
        if let Some((_, _, max_bytes)) =
            self.last.as_ref().filter(|(last, table, _)| last == topic && *table == self.table)
        {
            return Ok(*max_bytes);
        }
        self.written.entry(topic.into()).or_default().extend(self.table);
        // The broker's own refusal would abort the transaction, and with it the dead letter.
        let max_bytes = if self.config.side_topics.dead_letters.is_some() {
            self.facts(topic)?.max_bytes
        } else {
            usize::MAX
        };
        self.last = Some((topic.into(), self.table, max_bytes));
        Ok(max_bytes)
    }
}

impl Outlet for KafkaOutlet {
    fn open(&mut self, topic: &str, kind: TopicKind) -> Result<()> {
        if self.last.as_ref().is_some_and(|(last, ..)| last == topic)
            || self.topics.contains_key(topic)
        {
            return Ok(());
        }
        if !self.allows(topic) {
            let cause = format!(
                "{topic:.250} is not a name that a topic can have here, or one of over {MAX_TOPICS}"
            );
            return Err(Error::new(ErrorKind::Unexpected, cause)
                .remedy("Correct the script or transform that chooses it."));
        }
        self.cluster.ensure_topic(&self.config.topics.spec(topic, kind), || {
            self.writer.partition_count(topic)
        })?;
        let id = self
            .check_topic(topic, kind)
            .inspect_err(|_| _ = self.unavailable_topics.insert(topic.into()))?;
        self.unavailable_topics.remove(topic);
        self.topics.insert(topic.into(), OpenTopic { id, facts: None });
        Ok(())
    }

    fn needs_keys(&mut self, topic: &str) -> Result<bool> {
        Ok(self.facts(topic)?.compacted)
    }

    fn put(&mut self, topic: &str, record: Record) -> Result<()> {
        let fits =
            |max_bytes| max_bytes == usize::MAX || record.size() + FRAMING_BYTES <= max_bytes;
        let mut max_bytes = self.turn_to(topic)?;
        if !fits(max_bytes) {
            // The topic's limit may have been raised.
            self.last = None;
            self.topics.entry(topic.into()).or_default().facts = None;
            max_bytes = self.turn_to(topic)?;
        }
        let sent = match fits(max_bytes) {
            true => self.writer.send(topic, record),
            false => Ok(false),
        };
        match sent {
            Ok(true) => {
                self.transaction_bytes += record.size();
                Ok(())
            }
            Ok(false) => Err(Writer::too_large(record)),
            Err(refusal) => Err(self.refusal.insert(refusal).error.clone()),
        }
    }

    fn is_sound(&self) -> bool {
        self.refusal.is_none()
    }
}
