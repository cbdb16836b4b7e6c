//! A producer that writes in units: all of a unit or, with transactions, none of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::Header;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, PurgeConfig};
use spile_api::{Error, ErrorKind, Result};

use super::deliveries::PartitionRanges;
use super::describe::{self, TopicDescription};
use super::log::{FORMAT_HEADER, FORMAT_VERSION};
use super::{Admin, ClientSettings, Context, topics};
use crate::format::Record;

const POLL: Duration = Duration::from_millis(1);

/// A wait sends the batches that are not full once in so many polls.
const POLLS_PER_PUSH: u32 = 5;
/// Records stay in memory until their delivery reports are polled.
const BYTES_PER_POLL: usize = 256 << 10;
/// After this long without an acknowledgement for a topic, its metadata is checked.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);

const ABORT_ATTEMPTS: u32 = 2;

pub struct WriterOptions {
    /// Also the client id.
    pub id: String,
    pub transactional: bool,
    /// How long a unit may take, and how long the broker keeps it open after a crash.
    /// The worker's `transaction.timeout.ms` overrides it.
    pub timeout: Duration,
    pub auto_create_topics: bool,
    pub tuning: Vec<(&'static str, String)>,
    /// With it, a stalled or failed unit is attributed to the topic that cannot be written.
    pub admin: Option<Arc<Admin>>,
}

/// A failure, with the topic whose record caused it if there is one.
#[derive(Debug)]
pub struct Refusal {
    pub topic: Option<String>,
    pub error: Error,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { topic: None, error }
    }
}

/// Whether a writer may start another transaction after a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum WriterState {
    Reusable,
    /// EndTxn was sent more than once. An earlier attempt may still reach the coordinator, and
    /// would commit part of the next transaction (KAFKA-17754). A new producer epoch rejects it.
    MustBeReplaced,
}

/// Every method blocks. After any error, drop the writer and read again what was committed.
pub struct Writer {
    producer: BaseProducer<Context>,
    transactional: bool,
    timeout: Duration,
    admin: Option<Arc<Admin>>,
    unpolled_bytes: usize,
    /// The time spent in waits since the last check for a stalled topic.
    wait_time: Duration,
}

impl Writer {
    /// Fences every earlier writer with this id, and ends its open transaction.
    pub fn start(
        settings: &ClientSettings,
        options: WriterOptions,
        known_topic: &str,
    ) -> Result<Self> {
        let WriterOptions { id, transactional, timeout, auto_create_topics, mut tuning, admin } =
            options;
        let idempotent = !tuning.contains(&("acks", "1".into()))
            && settings.native.get("enable.idempotence").is_none_or(|enabled| enabled != "false");
        let get_duration = |name: &str| {
            let milliseconds = settings.native.get(name)?.parse().ok()?;
            (milliseconds > 0).then(|| Duration::from_millis(milliseconds))
        };
        let transaction_timeout = get_duration("transaction.timeout.ms").unwrap_or(timeout);
        let timeout = ["message.timeout.ms", "delivery.timeout.ms"]
            .into_iter()
            .filter_map(get_duration)
            .fold(transaction_timeout, Duration::min);
        tuning.extend([
            ("client.id", id.clone()),
            // Java's hash, so that a key lands where Java's producer would put it.
            ("partitioner", "murmur2_random".into()),
            ("enable.idempotence", idempotent.to_string()),
            // Without idempotence, a retry could overtake a later request.
            ("max.in.flight.requests.per.connection", if idempotent { "5" } else { "1" }.into()),
            ("allow.auto.create.topics", auto_create_topics.to_string()),
            ("message.timeout.ms", transaction_timeout.as_millis().to_string()),
            ("retry.backoff.ms", "10".into()),
            // A batch leaves when it is full or its unit ends. One that is overdue while another is on
            // its way would keep librdkafka's thread spinning.
            ("linger.ms", (timeout / 2).as_millis().to_string()),
        ]);
        let mut settings = settings.clone();
        if transactional {
            tuning.extend([
                ("transactional.id", id),
                ("transaction.timeout.ms", transaction_timeout.as_millis().to_string()),
            ]);
            settings.counts_end_txn_requests = true;
        }
        let writer = Self {
            producer: settings.create(&tuning)?,
            transactional,
            timeout,
            admin,
            unpolled_bytes: 0,
            wait_time: Duration::ZERO,
        };
        // With a broker connected, the coordinator is found now and not on librdkafka's timer.
        writer.partition_count(known_topic)?;
        if transactional {
            writer.check(
                "Starting a transactional producer",
                writer.producer.init_transactions(timeout),
            )?;
        }
        Ok(writer)
    }

    /// How long a unit may take.
    pub fn get_timeout(&self) -> Duration {
        self.timeout
    }

    fn check<T>(&self, activity: &str, outcome: Result<T, KafkaError>) -> Result<T> {
        outcome.map_err(|error| {
            self.serve();
            let error = self.producer.context().explain(activity, &error);
            match self.producer.client().fatal_error() {
                Some((Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch, _)) => {
                    Error::new(ErrorKind::Fenced, error.cause)
                }
                _ => error,
            }
        })
    }

    /// Renews the token. Call it every few seconds while idle.
    pub fn serve(&self) {
        self.producer.poll(POLL);
        self.poll_queued_events();
    }

    /// A poll without a timeout handles only one event.
    fn poll_queued_events(&self) {
        let context = self.producer.context();
        loop {
            let event_count = context.get_event_count();
            self.producer.poll(Duration::ZERO);
            if context.get_event_count() == event_count {
                return;
            }
        }
    }

    pub fn partition_count(&self, topic: &str) -> Result<Option<usize>> {
        self.serve();
        topics::partition_count(self.producer.client(), topic).inspect_err(|_| self.serve())
    }

    /// Returns `None` if `topic` does not exist.
    pub fn describe_topic(&self, topic: &str) -> Result<Option<TopicDescription>> {
        describe::describe_topic(self.producer.client(), topic)
    }

    pub fn begin(&self) -> Result<()> {
        if !self.transactional {
            return Ok(());
        }
        self.check("Beginning a transaction", self.producer.begin_transaction())
    }

    /// A record without a key goes to partition 0, which keeps such records in order.
    /// Returns false if it is too large, which leaves the unit as it was.
    pub fn send(&mut self, topic: &str, record: Record) -> Result<bool, Refusal> {
        let topic_index = self.producer.context().deliveries.lock().get_topic_index(topic);
        let mut message = BaseRecord::<[u8], [u8], usize>::with_opaque_to(topic, topic_index);
        (message.key, message.payload) = (record.key, record.value);
        message.partition = (record.key.is_none() || record.first_partition).then_some(0);
        for (key, value) in record.headers() {
            message.headers = Some(
                message.headers.unwrap_or_default().insert(Header { key, value: Some(value) }),
            );
        }
        let mut polls = 0;
        loop {
            match self.producer.send(message) {
                Ok(()) => break,
                // Ends at the latest when the queued records time out.
                Err((KafkaError::MessageProduction(Code::QueueFull), returned)) => {
                    (message, polls) = (returned, polls + 1);
                    self.wait(polls % POLLS_PER_PUSH == 0)?;
                }
                Err((KafkaError::MessageProduction(Code::MessageSizeTooLarge), _)) => {
                    return Ok(false);
                }
                Err((error, _)) => {
                    self.serve();
                    self.ensure_delivered()?;
                    return Err(self.attribute_failure(topic, error));
                }
            }
        }
        self.producer.context().deliveries.lock().record_send(topic_index);
        self.unpolled_bytes += record.size();
        if self.unpolled_bytes >= BYTES_PER_POLL {
            self.unpolled_bytes = 0;
            self.poll_queued_events();
        }
        Ok(true)
    }

    /// Writes to an internal topic. `None` deletes the key.
    pub fn store(
        &mut self,
        topic: &str,
        key: &str,
        value: Option<&serde_json::Value>,
    ) -> Result<(), Refusal> {
        let value = value.map(serde_json::Value::to_string);
        let record = Record::new(Some(key.as_bytes()), value.as_deref().map(str::as_bytes));
        if self.send(topic, Record { header: Some((FORMAT_HEADER, FORMAT_VERSION)), ..record })? {
            return Ok(());
        }
        let cause = format!(
            "Record {key:.200} for topic {topic} is {} bytes, which exceeds the producer's message.max.bytes",
            record.size()
        );
        let remedy = "Select fewer tables for each connector, or raise the worker's \
            kafka.message.max.bytes and the topic's max.message.bytes.";
        Err(Error::new(ErrorKind::Data, cause).remedy(remedy).into())
    }

    pub fn too_large(record: Record) -> Error {
        Error::new(
            ErrorKind::Data,
            format!("Its record has {} bytes, more than Kafka takes", record.size()),
        )
        .remedy("Raise producer.override.max.request.size and the topic's max.message.bytes.")
    }

    fn ensure_delivered(&self) -> Result<(), Refusal> {
        let failure = self.producer.context().deliveries.lock().take_failure();
        failure.map_or(Ok(()), |(topic, error)| Err(self.attribute_failure(&topic, error)))
    }

    /// One topic's failure fails the records of all topics, so `topic` need not be the cause.
    fn attribute_failure(&self, topic: &str, error: KafkaError) -> Refusal {
        let error = self
            .check::<()>(&format!("Writing to {topic}"), Err(error))
            .expect_err("check returns the error that it is given");
        if error.kind != ErrorKind::Data
            && let Some(refusal) = self.find_unwritable_topic()
        {
            return refusal;
        }
        Refusal { topic: Some(topic.into()), error }
    }

    /// Checks the metadata of the topics that can block the open transaction.
    fn find_unwritable_topic(&self) -> Option<Refusal> {
        let admin = self.admin.as_ref()?;
        let topics = self.producer.context().deliveries.lock().list_blocking_topics();
        let names: Vec<_> = topics.iter().map(String::as_str).collect();
        for (topic, result) in describe::describe_topics(self.producer.client(), &names).ok()? {
            let error = match result {
                Err(error) if error.kind == ErrorKind::Denied => Some(error),
                Err(_) => None,
                Ok(None) => Some(topics::missing_topic_error(&topic)),
                Ok(Some(description)) if description.is_write_denied => {
                    let code = KafkaError::MessageProduction(Code::TopicAuthorizationFailed);
                    Some(self.producer.context().explain(&format!("Writing to {topic}"), &code))
                }
                Ok(Some(description)) => admin.check_availability(&topic, &description).err(),
            };
            if let Some(error) = error {
                return Some(Refusal { topic: Some(topic), error });
            }
        }
        None
    }

    /// Gives the brokers a moment. With `push`, batches that are not full leave meanwhile.
    #[expect(unsafe_code, reason = "rdkafka's flush ends before librdkafka's threads notice it")]
    fn wait(&mut self, push: bool) -> Result<(), Refusal> {
        let start = Instant::now();
        if push {
            let client = self.producer.client().native_ptr();
            // SAFETY: the client is alive, and any thread may flush it.
            unsafe { rdkafka::bindings::rd_kafka_flush(client, POLL.as_millis() as i32) };
        } else {
            self.producer.poll(POLL);
        }
        self.poll_queued_events();
        self.ensure_delivered()?;
        self.wait_time += start.elapsed();
        if self.wait_time < STALL_TIMEOUT {
            return Ok(());
        }
        self.wait_time = Duration::ZERO;
        if !self.producer.context().deliveries.lock().take_stall() {
            return Ok(());
        }
        self.find_unwritable_topic().map_or(Ok(()), Err)
    }

    /// Waits until the brokers have acknowledged every record.
    pub fn flush(&mut self) -> Result<(), Refusal> {
        let (deadline, mut polls) = (Instant::now() + self.timeout, 0);
        self.poll_queued_events();
        while self.producer.in_flight_count() > 0 {
            self.wait(polls < POLLS_PER_PUSH || polls % POLLS_PER_PUSH == 0)?;
            polls += 1;
            if Instant::now() > deadline {
                self.check::<()>(
                    "Waiting for Kafka",
                    Err(KafkaError::Flush(Code::OperationTimedOut)),
                )?;
            }
        }
        self.ensure_delivered()
    }

    /// The offsets of this unit's records in `topic`. Complete after [`Self::flush`].
    pub fn get_written_ranges(&self, topic: &str) -> PartitionRanges {
        self.producer.context().deliveries.lock().get_ranges(topic)
    }

    /// What is sent after this is stored only if everything before it is.
    pub fn barrier(&mut self) -> Result<(), Refusal> {
        if self.transactional { Ok(()) } else { self.flush() }
    }

    pub fn commit(&mut self) -> Result<WriterState, Refusal> {
        self.flush()?;
        let context = self.producer.context();
        context.deliveries.lock().start_next_transaction();
        self.wait_time = Duration::ZERO;
        if !self.transactional {
            return Ok(WriterState::Reusable);
        }
        let earlier_request_count = context.get_end_txn_request_count();
        self.check("Committing", self.producer.commit_transaction(self.timeout))?;
        // No record is in flight, so this counts only queued events.
        while self.producer.in_flight_count() > 0 {
            self.producer.poll(Duration::ZERO);
        }
        // Reuse needs evidence of exactly one request, so a lost signal replaces the writer.
        if context.get_end_txn_request_count() == earlier_request_count + 1 {
            return Ok(WriterState::Reusable);
        }
        Ok(WriterState::MustBeReplaced)
    }

    /// Spares readers the wait for the next writer's fencing, which would abort it too.
    pub fn abort(&self) {
        if !self.transactional {
            return;
        }
        // An abort waits for delivery reports, which only this thread can poll.
        for _ in 0..ABORT_ATTEMPTS {
            self.producer.purge(PurgeConfig::default().queue().inflight());
            self.serve();
            match self.producer.abort_transaction(Duration::from_secs(1)) {
                Err(KafkaError::Transaction(error)) if error.is_retriable() => {}
                _ => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

    use super::*;

    #[test]
    fn a_writer_is_reusable_only_after_exactly_one_end_txn_request() {
        let cluster = MockCluster::new(3).unwrap();
        cluster.create_topic("t", 1, 1).unwrap();
        let servers = [("bootstrap.servers".into(), cluster.bootstrap_servers())];
        let options = WriterOptions {
            id: "writer".into(),
            transactional: true,
            timeout: Duration::from_secs(30),
            auto_create_topics: false,
            tuning: Vec::new(),
            admin: None,
        };
        let mut writer =
            Writer::start(&ClientSettings::new(servers.into(), None), options, "t").unwrap();
        let mut commit_record = || {
            writer.begin().unwrap();
            writer.store("t", "key", None).unwrap();
            writer.commit().unwrap()
        };
        assert_eq!(commit_record(), WriterState::Reusable);
        // librdkafka suppresses the log line and the error event of a repeated disconnect.
        for _ in 0..3 {
            let disconnect = RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT;
            cluster.request_errors(RDKafkaApiKey::EndTxn, &[disconnect]);
            assert_eq!(commit_record(), WriterState::MustBeReplaced);
        }
    }
}
