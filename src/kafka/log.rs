//! Follows a compacted topic into memory, and can wait until it has read to the topic's true end.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};
use spile_api::{Error, ErrorKind, Result};
use tokio::sync::watch;

use super::log_watchdog::{Watchdog, create_loss_error};
use super::{ClientSettings, Context, Ends, blocking, missing_topic_error, retry_until};

/// Every record in an internal topic carries the version of its layout in this header.
pub(super) const FORMAT_HEADER: &str = "spile.format";
pub(super) const FORMAT_VERSION: &[u8] = b"2";
/// Version 2 only adds members, which have defaults.
const READABLE_VERSIONS: [&[u8]; 2] = [b"1", FORMAT_VERSION];
const POLL: Duration = Duration::from_millis(250);
const FETCH_WAIT: Duration = Duration::from_millis(500);
const STALL_CHECK: Duration = Duration::from_secs(5);

pub struct LogRecord<'a> {
    pub key: &'a str,
    /// `None` deletes the key.
    pub value: Option<serde_json::Value>,
    pub offset: i64,
}

/// What a topic's records add up to.
pub trait LogState: Default + Send + Sync + 'static {
    /// Whether the writers restore a lost record. An unreadable one then deletes its key.
    const SKIPS_UNREADABLE_RECORDS: bool = false;

    fn apply(&mut self, record: LogRecord) -> serde_json::Result<()>;
}

/// Reads each partition from its offset. `wait` is how long the broker holds a fetch that finds nothing.
pub(super) fn assigned_consumer(
    settings: &ClientSettings,
    topic: &str,
    group: &str,
    wait: Duration,
    offset_reset: &str,
    mut starts: impl Iterator<Item = (usize, i64)>,
) -> Result<BaseConsumer<Context>> {
    let consumer: BaseConsumer<Context> = settings.create(&[
        ("client.id", format!("spile-{topic}")),
        // librdkafka wants a group even for assigned partitions. It is never joined.
        ("group.id", group.into()),
        ("enable.auto.commit", "false".into()),
        ("auto.offset.reset", offset_reset.into()),
        ("isolation.level", "read_committed".into()),
        // Wakes the reader after a commit marker, which moves the position without a record.
        ("enable.partition.eof", "true".into()),
        ("queued.max.messages.kbytes", "4096".into()),
        ("fetch.wait.max.ms", wait.as_millis().to_string()),
        ("fetch.queue.backoff.ms", "10".into()),
        ("fetch.error.backoff.ms", "100".into()),
    ])?;
    let mut list = TopicPartitionList::new();
    starts
        .try_for_each(|(partition, start)| {
            list.add_partition_offset(topic, partition as i32, Offset::Offset(start))
        })
        .and_then(|()| consumer.assign(&list))
        .map_err(|error| consumer.context().explain(&format!("Reading {topic}"), &error))?;
    Ok(consumer)
}

/// In the background, as closing a consumer waits for the brokers.
pub(super) fn close(consumer: BaseConsumer<Context>) {
    std::thread::spawn(move || drop(consumer));
}

/// How far a log has read, and what stops it.
#[derive(Default)]
pub(super) struct Progress {
    /// The next offset to read, by partition.
    pub positions: Vec<i64>,
    /// Acting on a topic with a record left out could lose changes.
    unreadable: Option<Error>,
    /// Set for good when the state in memory no longer matches the topic.
    pub fatal_error: Option<Error>,
    /// The open transaction that a partition has stalled at.
    pub open_transaction: Option<Error>,
}

impl Progress {
    fn check(&self) -> Result<()> {
        self.fatal_error.as_ref().or(self.unreadable.as_ref()).cloned().map_or(Ok(()), Err)
    }
}

pub struct Log<S> {
    pub topic: String,
    pub state: watch::Receiver<S>,
    progress: watch::Receiver<Progress>,
    watchdog: Arc<Watchdog>,
    pub ends: Arc<Ends>,
}

/// Runs `run` on a thread whose panic is a fatal error of the log.
fn spawn_thread(
    topic: &str,
    progress: &watch::Sender<Progress>,
    run: impl FnOnce() + Send + 'static,
) {
    let cause = format!("The thread that reads topic {topic} panicked");
    let progress = progress.clone();
    std::thread::spawn(move || {
        if catch_unwind(AssertUnwindSafe(run)).is_err() {
            let error = Error::new(ErrorKind::Unexpected, cause)
                .remedy("Start the worker again, and report this with its log.");
            progress.send_modify(|progress| progress.fatal_error = Some(error));
        }
    });
}

impl<S: LogState> Log<S> {
    /// Blocks. The threads that it starts end when the log is dropped.
    pub fn follow(
        settings: &ClientSettings,
        ends: &Arc<Ends>,
        topic: &str,
        group: &str,
    ) -> Result<Self> {
        let (settings, name, group) = (settings.clone(), topic.to_owned(), group.to_owned());
        Self::follow_with(ends, topic, STALL_CHECK, move |starts| {
            let starts = starts.iter().copied().enumerate();
            // With `earliest`, librdkafka would answer a truncation by seeking silently.
            assigned_consumer(&settings, &name, &group, FETCH_WAIT, "error", starts)
        })
    }

    fn follow_with(
        ends: &Arc<Ends>,
        topic: &str,
        stall_check: Duration,
        mut open: impl FnMut(&[i64]) -> Result<BaseConsumer<Context>> + Send + 'static,
    ) -> Result<Self> {
        let description =
            retry_until(|| ends.describe_topic(topic), |found| !matches!(found, Ok(None)))?
                .ok_or_else(|| missing_topic_error(topic))?;
        // Asked for the beginning before it knows the leaders, librdkafka would wait half a second.
        let positions = ends.offsets(topic, 0..description.partitions.len(), Offset::Beginning)?;
        let mut consumer = open(&positions)?;
        let (state_sender, state) = watch::channel(S::default());
        let (progress_sender, progress) =
            watch::channel(Progress { positions, ..Progress::default() });
        let watchdog = Arc::new(Watchdog {
            ends: Arc::clone(ends),
            topic: topic.into(),
            topic_id: description.id,
            progress: progress_sender.clone(),
        });
        let (stall_sender, stalls) = mpsc::sync_channel(1);
        let running = Arc::clone(&watchdog);
        spawn_thread(topic, &watchdog.progress, move || running.run(stall_check, &stall_sender));
        let name = topic.to_owned();
        spawn_thread(topic, &watchdog.progress, move || {
            let mut wait = POLL;
            while !progress_sender.is_closed() {
                // After a broker's restart, librdkafka can stop fetching an assigned partition.
                if stalls.try_recv().is_ok()
                    && let Ok(fresh) = open(&progress_sender.borrow().positions)
                {
                    close(std::mem::replace(&mut consumer, fresh));
                }
                // The commit marker behind a record moves the position, but does not end a wait.
                let had_record =
                    follow_once(&consumer, &name, wait, &state_sender, &progress_sender);
                wait = if had_record { Duration::from_millis(1) } else { POLL };
            }
        });
        Ok(Self { topic: topic.into(), state, progress, watchdog, ends: Arc::clone(ends) })
    }

    pub fn get_partition_count(&self) -> usize {
        self.progress.borrow().positions.len()
    }

    /// Fails if a record was unreadable, or the topic has lost records. It sends no request.
    pub fn check_state(&self) -> Result<()> {
        self.progress.borrow().check()
    }

    pub fn get_open_transaction(&self) -> Option<Error> {
        self.progress.borrow().open_transaction.clone()
    }

    /// Returns when the state in memory no longer matches the topic.
    pub async fn wait_for_fatal_error(&self) -> Error {
        let mut progress = self.progress.clone();
        let progress = progress.wait_for(|progress| progress.fatal_error.is_some()).await;
        let progress = progress.expect("the watchdog holds a sender");
        progress.fatal_error.clone().expect("the wait ended on it")
    }

    /// Returns when `state` holds everything that was committed before this call.
    pub async fn read_to_end(&self, limit: Duration) -> Result<()> {
        self.read_partitions_to_end((0..self.get_partition_count()).collect(), limit).await
    }

    /// The same for the records of `keys` alone, which an open transaction in another partition
    /// does not delay. It also checks that the topic is still the one that `state` was read from.
    pub async fn read_keys_to_end(&self, keys: &[String], limit: Duration) -> Result<()> {
        let watchdog = Arc::clone(&self.watchdog);
        blocking(move || watchdog.check_topic()).await?;
        let count = self.get_partition_count();
        let partitions = keys.iter().map(|key| get_partition(key, count)).collect();
        self.read_partitions_to_end(partitions, limit).await
    }

    async fn read_partitions_to_end(
        &self,
        partitions: BTreeSet<usize>,
        limit: Duration,
    ) -> Result<()> {
        let deadline = tokio::time::Instant::now() + limit;
        let create_timeout_error = |detail: String| {
            let cause =
                format!("Could not read {} to its end within {limit:?}{detail}", self.topic);
            Error::new(ErrorKind::Unavailable, cause)
                .remedy("Check the brokers, and Spile's right to read it.")
        };
        let (ends, topic) = (Arc::clone(&self.ends), self.topic.clone());
        let requested = partitions.clone();
        let fetch = blocking(move || ends.offsets(&topic, requested, Offset::End));
        let end_offsets = tokio::time::timeout_at(deadline, fetch)
            .await
            .map_err(|_| create_timeout_error(String::new()))??;
        let find_pending = |progress: &Progress| {
            let mut ends = partitions.iter().copied().zip(end_offsets.iter().copied());
            ends.find(|&(partition, end_offset)| progress.positions[partition] < end_offset)
        };
        let mut progress = self.progress.clone();
        let wait = progress.wait_for(|progress| {
            progress.fatal_error.is_some() || find_pending(progress).is_none()
        });
        drop(tokio::time::timeout_at(deadline, wait).await);
        self.check_state()?;
        let Some((partition, end_offset)) = find_pending(&self.progress.borrow()) else {
            return Ok(());
        };

        let position = self.progress.borrow().positions[partition];
        // The lookup would outlast a short limit.
        if limit >= STALL_CHECK {
            let (ends, topic) = (Arc::clone(&self.ends), self.topic.clone());
            let find = move || ends.find_open_transaction(&topic, partition, position, end_offset);
            if let Some(error) = blocking(find).await {
                return Err(Error { kind: ErrorKind::Unavailable, ..error });
            }
        }
        Err(create_timeout_error(format!(
            ": partition {partition} is at offset {position}, and its end offset is {end_offset}"
        )))
    }
}

/// The partition that the `murmur2_random` partitioner chooses for `key`.
fn get_partition(key: &str, partition_count: usize) -> usize {
    let hash = murmur2::murmur2(key.as_bytes(), murmur2::KAFKA_SEED);
    (hash & 0x7fff_ffff) as usize % partition_count
}

fn follow_once<S: LogState>(
    consumer: &BaseConsumer<Context>,
    topic: &str,
    wait: Duration,
    state: &watch::Sender<S>,
    progress: &watch::Sender<Progress>,
) -> bool {
    let polled = consumer.poll(wait);
    if let Some(Err(error)) = &polled
        && matches!(error.rdkafka_error_code(), Some(Code::AutoOffsetReset | Code::LogTruncation))
    {
        let error = create_loss_error(format!("Topic {topic} was truncated or created again"));
        progress.send_modify(|progress| _ = progress.fatal_error.get_or_insert(error));
    } else if let Some(Ok(message)) = &polled {
        let mut outcome = Ok(());
        state.send_modify(|state| outcome = apply(state, message));
        if S::SKIPS_UNREADABLE_RECORDS
            && let Err(reason) = std::mem::replace(&mut outcome, Ok(()))
        {
            let (partition, offset) = (message.partition(), message.offset());
            tracing::warn!(topic, partition, offset, reason, "skipped an unreadable record");
            // Compaction will remove the key's last good value, so its writer must repeat it.
            if let Some(Ok(key)) = message.key_view::<str>() {
                state.send_modify(|state| _ = state.apply(LogRecord { key, value: None, offset }));
            }
        }
        progress.send_modify(|progress| {
            progress.positions[message.partition() as usize] = message.offset() + 1;
            if let Err(reason) = outcome {
                let (partition, offset) = (message.partition(), message.offset());
                let cause = format!("Cannot read the record at {topic}-{partition}@{offset}: {reason}");
                let remedy = "Run the release of Spile that wrote it, and give Spile storage topics of its own.";
                progress.unreadable = Some(Error::new(ErrorKind::Config, cause).remedy(remedy));
            }
        });
    } else if let Ok(positions) = consumer.position() {
        progress.send_modify(|progress| {
            for element in positions.elements() {
                if let Offset::Offset(offset) = element.offset() {
                    progress.positions[element.partition() as usize] = offset;
                }
            }
        });
    }
    matches!(polled, Some(Ok(_)))
}

fn apply<S: LogState>(state: &mut S, message: &BorrowedMessage) -> Result<(), String> {
    let mut headers = message.headers().into_iter().flat_map(Headers::iter);
    let is_readable = |version: Option<&[u8]>| READABLE_VERSIONS.contains(&version.unwrap_or(&[]));
    if headers.any(|header| header.key == FORMAT_HEADER && !is_readable(header.value)) {
        return Err("it has a later format".into());
    }
    let Some(Ok(key)) = message.key_view::<str>() else { return Err("its key is not text".into()) };
    let value = message.payload().map(serde_json::from_slice).transpose();
    let applied =
        value.and_then(|value| state.apply(LogRecord { key, value, offset: message.offset() }));
    // serde's message can quote the value.
    applied.map_err(|_| format!("the value of {key} is not what Spile writes"))
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    impl LogState for Vec<String> {
        fn apply(&mut self, record: LogRecord) -> serde_json::Result<()> {
            self.push(record.key.into());
            Ok(())
        }
    }

    fn create_producer(cluster: &MockCluster<impl rdkafka::ClientContext>) -> BaseProducer {
        let mut config = rdkafka::ClientConfig::new();
        config.set("bootstrap.servers", cluster.bootstrap_servers());
        config.set("partitioner", "murmur2_random").create().unwrap()
    }

    #[test]
    fn the_computed_partition_of_a_key_is_the_one_that_librdkafka_chooses() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("t", 25, 1).unwrap();
        let producer = create_producer(&cluster);
        let mut expected_end_offsets = vec![0; 25];
        for length in 1..200 {
            let key = "ä".repeat(length / 2) + &"k".repeat(length % 2);
            producer.send(BaseRecord::<_, ()>::to("t").key(&key)).unwrap();
            expected_end_offsets[get_partition(&key, 25)] += 1;
        }
        producer.flush(TIMEOUT).unwrap();
        let servers = [("bootstrap.servers".into(), cluster.bootstrap_servers())];
        let ends = Ends::new(&ClientSettings::new(servers.into(), None)).unwrap();
        assert_eq!(ends.of("t", Offset::End).unwrap(), expected_end_offsets);
    }

    #[tokio::test]
    async fn a_partition_that_is_no_longer_fetched_is_taken_up_where_it_stood() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("t", 2, 1).unwrap();
        let settings = ClientSettings::new(
            [("bootstrap.servers".into(), cluster.bootstrap_servers())].into(),
            None,
        );
        let producer = create_producer(&cluster);
        for (partition, key) in [(0, "fetched"), (1, "stalled")] {
            producer.send(BaseRecord::<_, ()>::to("t").partition(partition).key(key)).unwrap();
        }
        producer.flush(TIMEOUT).unwrap();

        let (ends, mut partitions) = (Ends::new(&settings).unwrap(), 1);
        let open = move |starts: &[i64]| {
            let starts =
                starts.iter().copied().enumerate().take(std::mem::replace(&mut partitions, 2));
            assigned_consumer(&settings, "t", "g", FETCH_WAIT, "error", starts)
        };
        let log =
            Log::<Vec<String>>::follow_with(&ends, "t", Duration::from_secs(1), open).unwrap();
        log.read_to_end(TIMEOUT).await.unwrap();
        let mut keys = log.state.borrow().clone();
        keys.sort();
        assert_eq!(keys, ["fetched", "stalled"]);
    }
}
