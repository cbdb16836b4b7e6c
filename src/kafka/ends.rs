//! Where topics begin and end.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use spile_api::{Error, ErrorKind, Result};

use super::client::switch_live_broker;
use super::describe::{self, TopicDescription};
use super::{ClientSettings, Context, TopicState, TopicStates, topics};

const POLL: Duration = Duration::from_millis(250);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Asks the brokers about topics. It sees open transactions, which a committed reader cannot:
/// the end that such a reader is told can hide later commits behind one that is still open.
pub struct Ends {
    consumer: BaseConsumer<Context>,
    settings: ClientSettings,
}

impl Ends {
    pub fn new(settings: &ClientSettings) -> Result<Arc<Self>> {
        let defaults =
            [("client.id", "spile-ends".into()), ("isolation.level", "read_uncommitted".into())];
        let ends =
            Arc::new(Self { consumer: settings.create(&defaults)?, settings: settings.clone() });
        // Its tokens and connection errors arrive only by polling.
        let in_use = Arc::downgrade(&ends);
        std::thread::spawn(move || {
            while let Some(ends) = in_use.upgrade() {
                ends.consumer.poll(POLL);
            }
        });
        Ok(ends)
    }

    /// The Kafka cluster's id and the ids of its live brokers.
    pub fn cluster(&self, any_topic: &str) -> Result<(String, Vec<i32>)> {
        let metadata = self.consumer.fetch_metadata(Some(any_topic), REQUEST_TIMEOUT);
        let metadata = metadata
            .map_err(|error| self.consumer.context().explain("Connecting to Kafka", &error))?;
        Ok((
            self.consumer.client().fetch_cluster_id(REQUEST_TIMEOUT).unwrap_or_default(),
            metadata.brokers().iter().map(|broker| broker.id()).collect(),
        ))
    }

    pub fn partition_count(&self, topic: &str) -> Result<Option<usize>> {
        topics::partition_count(self.consumer.client(), topic)
    }

    /// By partition. Empty if the topic does not exist.
    pub fn of(&self, topic: &str, which: Offset) -> Result<Vec<i64>> {
        self.partition_count(topic)?
            .map_or(Ok(Vec::new()), |count| self.offsets(topic, 0..count, which))
    }

    /// Returns `None` if `topic` does not exist.
    pub fn describe_topic(&self, topic: &str) -> Result<Option<TopicDescription>> {
        describe::describe_topic(self.consumer.client(), topic)
    }

    /// Sends the next descriptions' requests to another broker, if there is one.
    pub fn switch_broker(&self, any_topic: &str) {
        switch_live_broker(self.consumer.client(), any_topic);
    }

    /// Costs one metadata request, and one ListOffsets request for each broker.
    pub fn fetch_topic_states(&self, topics: &[&str]) -> Result<TopicStates> {
        let mut states = TopicStates::new();
        let mut request = TopicPartitionList::new();
        for (topic, result) in describe::describe_topics(self.consumer.client(), topics)? {
            let description = result.as_ref().ok().and_then(Option::as_ref);
            let partitions = description.map_or(&[][..], |description| &description.partitions);
            for (partition, state) in (0..).zip(partitions) {
                // One partition without a leader would fail the whole request.
                if state.has_leader {
                    request.add_partition(&topic, partition);
                }
            }
            let end_offsets = vec![None; partitions.len()];
            let create_state = |description| TopicState { description, end_offsets };
            states.insert(topic, result.map(|description| description.map(create_state)));
        }
        if request.count() == 0 {
            return Ok(states);
        }
        request.set_all_offsets(Offset::End).expect("the end is a valid offset");
        let response =
            self.consumer.offsets_for_times(request, REQUEST_TIMEOUT).unwrap_or_default();
        for element in response.elements() {
            if let (Offset::Offset(offset), Ok(())) = (element.offset(), element.error())
                && let Some(Ok(Some(state))) = states.get_mut(element.topic())
            {
                state.end_offsets[element.partition() as usize] = Some(offset);
            }
        }
        Ok(states)
    }

    /// Returns an error that names the open transaction, if one stops a `read_committed` consumer
    /// at `position`. Call it only after a stall: it creates a client.
    pub(super) fn find_open_transaction(
        &self,
        topic: &str,
        partition: usize,
        position: i64,
        end_offset: i64,
    ) -> Option<Error> {
        let defaults =
            [("client.id", "spile-ends".into()), ("isolation.level", "read_committed".into())];
        let consumer: BaseConsumer<Context> = self.settings.create(&defaults).ok()?;
        // Serves the request for a token.
        consumer.poll(POLL);
        let mut request = TopicPartitionList::new();
        request.add_partition_offset(topic, partition as i32, Offset::End).ok()?;
        let response = consumer.offsets_for_times(request, REQUEST_TIMEOUT).ok()?;
        let Offset::Offset(stable_offset) = response.elements().first()?.offset() else {
            return None;
        };
        if stable_offset >= end_offset || stable_offset > position {
            return None;
        }
        let cause = format!(
            "An open transaction at {topic}-{partition} offset {stable_offset} blocks reading to end offset {end_offset}"
        );
        let remedy = format!(
            "It ends at its producer's transaction.timeout.ms. If it does not, run kafka-transactions.sh abort --topic {topic} --partition {partition} --start-offset {stable_offset}."
        );
        Some(Error::new(ErrorKind::Busy, cause).remedy(remedy))
    }

    pub(super) fn offsets(
        &self,
        topic: &str,
        partitions: impl IntoIterator<Item = usize>,
        which: Offset,
    ) -> Result<Vec<i64>> {
        let mut request = TopicPartitionList::new();
        for partition in partitions {
            request.add_partition(topic, partition as i32);
        }
        if request.count() == 0 {
            return Ok(Vec::new());
        }
        request.set_all_offsets(which).expect("the beginning and the end are valid offsets");
        let find = || {
            let found = self.consumer.offsets_for_times(request.clone(), REQUEST_TIMEOUT)?;
            let offset =
                |element: &rdkafka::topic_partition_list::TopicPartitionListElem| match element
                    .offset()
                {
                    Offset::Offset(offset) => element.error().map(|()| offset),
                    _ => element.error().and(Err(KafkaError::Canceled)),
                };
            found.elements().iter().map(offset).collect::<Result<_, _>>()
        };
        // A new partition's leader takes a moment to know of it.
        let is_new = |error: &KafkaError| {
            matches!(
                error.rdkafka_error_code(),
                Some(
                    Code::NotLeaderForPartition
                        | Code::LeaderNotAvailable
                        | Code::UnknownTopicOrPartition
                )
            )
        };
        topics::retry_until(find, |found| !found.as_ref().is_err_and(is_new)).map_err(|error| {
            self.consumer.context().explain(&format!("Finding the end of {topic}"), &error)
        })
    }
}
