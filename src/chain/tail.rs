//! Reads topics from their beginning, as a `read_committed` consumer.

use std::time::{Duration, Instant};

use anyhow::Context;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

pub struct Tail {
    consumer: BaseConsumer,
    missing: Vec<String>,
}

impl Tail {
    /// The topics need not exist yet.
    pub fn open(bootstrap_servers: &str, topics: Vec<String>) -> anyhow::Result<Self> {
        let consumer = ClientConfig::new()
            .set("bootstrap.servers", bootstrap_servers)
            // librdkafka wants a group even for assigned partitions. It is never joined.
            .set("group.id", "spile-tail")
            .set("enable.auto.commit", "false")
            .set("auto.offset.reset", "earliest")
            .set("isolation.level", "read_committed")
            .set("fetch.wait.max.ms", "100")
            .set("fetch.queue.backoff.ms", "10")
            .set("reconnect.backoff.max.ms", "500")
            .create()
            .context("Cannot create a Kafka consumer")?;
        Ok(Self { consumer, missing: topics })
    }

    /// The next record, if one comes within `wait`. Errors pass by themselves, and count as none.
    pub fn next(&mut self, wait: Duration) -> Option<BorrowedMessage<'_>> {
        let consumer = &self.consumer;
        self.missing.retain(|topic| assign(consumer, topic).is_none());
        // An outage leaves many errors ahead of the next record.
        let deadline = Instant::now() + wait;
        std::iter::from_fn(|| consumer.poll(deadline.saturating_duration_since(Instant::now())))
            .find_map(Result::ok)
    }
}

fn assign(consumer: &BaseConsumer, topic: &str) -> Option<()> {
    let metadata = consumer.fetch_metadata(Some(topic), Duration::from_secs(5)).ok()?;
    let mut list = TopicPartitionList::new();
    for partition in metadata.topics().first()?.partitions() {
        list.add_partition_offset(topic, partition.id(), Offset::Beginning).ok()?;
    }
    (list.count() > 0).then(|| consumer.incremental_assign(&list).ok())?
}
