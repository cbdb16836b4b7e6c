//! Kafka's DescribeTopics call, which the rdkafka crate does not wrap. It alone returns topic ids.

#![expect(unsafe_code, reason = "rdkafka has no safe way to get a topic id")]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use spile_api::Result;

use super::Context;
use super::client::send_to_live_broker;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// One partition's replication state.
#[derive(Clone, Copy, Debug)]
pub struct PartitionDescription {
    pub has_leader: bool,
    pub replica_count: usize,
    pub in_sync_replica_count: usize,
}

/// The metadata of an existing topic.
#[derive(Clone, Debug)]
pub struct TopicDescription {
    /// Changes when the topic is deleted and created again. `None` before Kafka 2.8.
    pub id: Option<String>,
    /// Indexed by partition.
    pub partitions: Vec<PartitionDescription>,
    /// Whether the broker lists this user's operations on the topic, and Write is not among them.
    pub is_write_denied: bool,
}

impl TopicDescription {
    pub fn get_replica_count(&self) -> usize {
        self.partitions.iter().map(|partition| partition.replica_count).min().unwrap_or(0)
    }

    /// Whether `id` was recorded from an earlier topic of the same name.
    pub fn has_different_id(&self, id: Option<&str>) -> bool {
        self.id.as_deref().zip(id).is_some_and(|(current, recorded)| current != recorded)
    }
}

/// The result for each requested topic. `Ok(None)` means that it does not exist.
pub type TopicDescriptions = BTreeMap<String, Result<Option<TopicDescription>>>;

/// Destroys a librdkafka object when it is dropped.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each value pairs a pointer that it alone owns with that type's destructor.
        unsafe { (self.1)(self.0) }
    }
}

/// Blocks. `topics` must not repeat a name.
pub fn describe_topics(client: &Client<Context>, topics: &[&str]) -> Result<TopicDescriptions> {
    let Some(first_topic) = topics.first() else { return Ok(TopicDescriptions::new()) };
    let map_error =
        |topic: &str, error| client.context().explain(&format!("Describing topic {topic}"), &error);
    let request =
        |broker_id| request_descriptions(client, broker_id, topics).map_err(KafkaError::AdminOp);
    let results = send_to_live_broker(client, first_topic, request)
        .map_err(|error| map_error(first_topic, error))?;
    let mut descriptions = TopicDescriptions::new();
    for (topic, result) in results {
        let description = match result {
            Ok(description) => Ok(Some(description)),
            Err(Code::UnknownTopicOrPartition) => Ok(None),
            Err(code) => Err(map_error(&topic, KafkaError::AdminOp(code))),
        };
        descriptions.insert(topic, description);
    }
    Ok(descriptions)
}

/// Blocks. Returns `None` if `topic` does not exist.
pub fn describe_topic(client: &Client<Context>, topic: &str) -> Result<Option<TopicDescription>> {
    describe_topics(client, &[topic])?.remove(topic).unwrap_or(Ok(None))
}

type RawResults = Vec<(String, Result<TopicDescription, Code>)>;

fn request_descriptions(
    client: &Client<Context>,
    broker_id: i32,
    topics: &[&str],
) -> Result<RawResults, Code> {
    let names: Result<Vec<_>, _> = topics.iter().map(|&topic| CString::new(topic)).collect();
    let names = names.map_err(|_| Code::InvalidTopic)?;
    let mut name_pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let handle = client.native_ptr();
    // SAFETY: `client` outlives every object below, and librdkafka copies the names. The result
    // and the descriptions are borrowed from `event`, which is dropped after they are read.
    unsafe {
        let queue = Owned(sys::rd_kafka_queue_new(handle), sys::rd_kafka_queue_destroy);
        let collection = Owned(
            sys::rd_kafka_TopicCollection_of_topic_names(name_pointers.as_mut_ptr(), names.len()),
            sys::rd_kafka_TopicCollection_destroy,
        );
        let operation = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let options = Owned(
            sys::rd_kafka_AdminOptions_new(handle, operation),
            sys::rd_kafka_AdminOptions_destroy,
        );
        let timeout_ms = REQUEST_TIMEOUT.as_millis() as i32;
        // The setters fail only for an out-of-range value or an operation that lacks the option.
        sys::rd_kafka_AdminOptions_set_request_timeout(options.0, timeout_ms, [0].as_mut_ptr(), 1);
        sys::rd_kafka_AdminOptions_set_broker(options.0, broker_id, [0].as_mut_ptr(), 1);
        sys::rd_kafka_AdminOptions_set_include_authorized_operations(options.0, 1);
        sys::rd_kafka_DescribeTopics(handle, collection.0, options.0, queue.0);
        let event = sys::rd_kafka_queue_poll(queue.0, 2 * timeout_ms);
        if event.is_null() {
            return Err(Code::OperationTimedOut);
        }
        let event = Owned(event, sys::rd_kafka_event_destroy);
        let code = Code::from(sys::rd_kafka_event_error(event.0));
        if code != Code::NoError {
            return Err(code);
        }
        let result = sys::rd_kafka_event_DescribeTopics_result(event.0);
        let topics =
            borrow_array(|count| sys::rd_kafka_DescribeTopics_result_topics(result, count));
        Ok(topics.iter().map(|&topic| read_topic(topic)).collect())
    }
}

/// # Safety
/// `get_array` must return an array of the length that it writes, valid for `'a`.
unsafe fn borrow_array<'a, T>(get_array: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut count = 0;
    let array = get_array(&raw mut count);
    if array.is_null() {
        return &[];
    }
    // SAFETY: guaranteed by the caller.
    unsafe { std::slice::from_raw_parts(array, count) }
}

/// # Safety
/// `topic` must belong to a live result event.
unsafe fn read_topic(
    topic: *const sys::rd_kafka_TopicDescription_t,
) -> (String, Result<TopicDescription, Code>) {
    // SAFETY: every pointer is borrowed from `topic`, and only the error and leader can be null.
    unsafe {
        let name = CStr::from_ptr(sys::rd_kafka_TopicDescription_name(topic));
        let name = name.to_string_lossy().into_owned();
        let error = sys::rd_kafka_TopicDescription_error(topic);
        if !error.is_null() {
            return (name, Err(sys::rd_kafka_error_code(error).into()));
        }
        let uuid = sys::rd_kafka_TopicDescription_topic_id(topic);
        let high_bits = sys::rd_kafka_Uuid_most_significant_bits(uuid);
        let low_bits = sys::rd_kafka_Uuid_least_significant_bits(uuid);
        let id = (high_bits != 0 || low_bits != 0).then(|| format_topic_id(high_bits, low_bits));

        let mut infos =
            borrow_array(|count| sys::rd_kafka_TopicDescription_partitions(topic, count)).to_vec();
        infos.sort_by_key(|&info| sys::rd_kafka_TopicPartitionInfo_partition(info));
        let read_partition = |info| {
            let leader = sys::rd_kafka_TopicPartitionInfo_leader(info);
            let replicas = borrow_array(|n| sys::rd_kafka_TopicPartitionInfo_replicas(info, n));
            let in_sync = borrow_array(|n| sys::rd_kafka_TopicPartitionInfo_isr(info, n));
            PartitionDescription {
                has_leader: !leader.is_null() && sys::rd_kafka_Node_id(leader) >= 0,
                replica_count: replicas.len(),
                in_sync_replica_count: in_sync.len(),
            }
        };
        let partitions = infos.into_iter().map(read_partition).collect();

        let operations = borrow_array(|count| {
            sys::rd_kafka_TopicDescription_authorized_operations(topic, count).cast_mut()
        });
        let write = sys::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE;
        let is_write_denied = !operations.is_empty() && !operations.contains(&write);
        (name, Ok(TopicDescription { id, partitions, is_write_denied }))
    }
}

/// Formats a topic id as `kafka-topics.sh` prints it.
fn format_topic_id(high_bits: i64, low_bits: i64) -> String {
    let bytes = [high_bits.to_be_bytes(), low_bits.to_be_bytes()].concat();
    base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, bytes)
}
