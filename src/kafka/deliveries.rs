//! Tracks which records of a transaction the brokers have acknowledged, and at which offsets.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

/// The offsets that a transaction has written in each partition of one topic.
pub type PartitionRanges = Vec<Option<Range<i64>>>;

#[derive(Default)]
struct TopicDeliveries {
    topic: String,
    pending_count: u64,
    /// Whether a record was acknowledged since the last call of [`Deliveries::take_stall`].
    has_progressed: bool,
    ranges: PartitionRanges,
}

/// The delivery reports of one producer since its last commit.
#[derive(Default)]
pub struct Deliveries {
    topics: Vec<TopicDeliveries>,
    indexes: HashMap<String, usize>,
    last_index: usize,
    failure: Option<(String, KafkaError)>,
    /// The next transaction cannot begin until these have the last one's commit markers.
    previous_topics: Vec<String>,
}

impl Deliveries {
    /// Returns the index that the delivery reports of `topic` carry.
    pub fn get_topic_index(&mut self, topic: &str) -> usize {
        if self.topics.get(self.last_index).is_none_or(|last| last.topic != topic) {
            self.last_index = *self.indexes.entry(topic.into()).or_insert(self.topics.len());
            if self.last_index == self.topics.len() {
                self.topics.push(TopicDeliveries { topic: topic.into(), ..Default::default() });
            }
        }
        self.last_index
    }

    pub fn record_send(&mut self, topic_index: usize) {
        self.topics[topic_index].pending_count += 1;
    }

    /// `offset` is negative if the broker acknowledged a retry as a duplicate.
    pub fn record_success(&mut self, topic_index: usize, partition: usize, offset: i64) {
        let topic = &mut self.topics[topic_index];
        topic.pending_count -= 1;
        topic.has_progressed = true;
        if offset < 0 {
            return;
        }
        if topic.ranges.len() <= partition {
            topic.ranges.resize(partition + 1, None);
        }
        let range = topic.ranges[partition].get_or_insert(offset..offset);
        range.start = range.start.min(offset);
        range.end = range.end.max(offset + 1);
    }

    /// Keeps the first failure that is a cause: librdkafka purges all other records after one.
    pub fn record_failure(&mut self, topic_index: usize, error: &KafkaError) {
        let is_purge = |error: &KafkaError| {
            matches!(error.rdkafka_error_code(), Some(Code::PurgeQueue | Code::PurgeInflight))
        };
        if self.failure.as_ref().is_none_or(|(_, first)| is_purge(first) && !is_purge(error)) {
            self.failure = Some((self.topics[topic_index].topic.clone(), error.clone()));
        }
    }

    pub fn take_failure(&mut self) -> Option<(String, KafkaError)> {
        self.failure.take()
    }

    /// Whether a topic with pending records has had no acknowledgement since the last call.
    pub fn take_stall(&mut self) -> bool {
        let mut is_stalled = false;
        for topic in &mut self.topics {
            is_stalled |= !std::mem::take(&mut topic.has_progressed) && topic.pending_count > 0;
        }
        is_stalled
    }

    /// The topics whose failure would block this transaction.
    pub fn list_blocking_topics(&self) -> BTreeSet<String> {
        let pending = self.topics.iter().filter(|topic| topic.pending_count > 0);
        pending.map(|topic| &topic.topic).chain(&self.previous_topics).cloned().collect()
    }

    /// Call it only when every record has been acknowledged.
    pub fn start_next_transaction(&mut self) {
        let previous_topics = self.topics.drain(..).map(|topic| topic.topic).collect();
        *self = Self { previous_topics, ..Self::default() };
    }

    pub fn get_ranges(&self, topic: &str) -> PartitionRanges {
        self.indexes.get(topic).map(|&index| self.topics[index].ranges.clone()).unwrap_or_default()
    }
}
