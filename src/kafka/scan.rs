//! Reads a stretch of a topic once, as a `read_committed` consumer. Every method blocks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use spile_api::{Error, ErrorKind, Result};

use super::log::{assigned_consumer, close};
use super::{ClientSettings, Context, Ends};

const POLL: Duration = Duration::from_millis(50);
/// How long one call goes on, so that its caller can be cancelled.
const TURN: Duration = Duration::from_millis(250);
/// Longer than a transaction stays open after a crash.
const IDLE_TIMEOUT: Duration = Duration::from_secs(45);

pub struct Scan {
    consumer: Option<BaseConsumer<Context>>,
    offset_fetcher: Arc<Ends>,
    topic: String,
    starts: Vec<i64>,
    /// For each partition that is not finished.
    ends: Vec<Option<i64>>,
    last_progress: Instant,
}

impl Scan {
    /// `from` and `to` are indexed by partition. A partition that `from` lacks is read from its start.
    pub fn open(
        settings: &ClientSettings,
        offset_fetcher: &Arc<Ends>,
        group: &str,
        topic: &str,
        from: &[i64],
        to: &[i64],
    ) -> Result<Self> {
        let mut starts = from.to_vec();
        starts.resize(to.len(), 0);
        // A consumer's position never reaches the end of a partition that retention has emptied.
        if starts.iter().zip(to).any(|(start, end)| start < end) {
            let log_starts = offset_fetcher.offsets(topic, 0..to.len(), Offset::Beginning)?;
            for (start, log_start) in starts.iter_mut().zip(log_starts) {
                *start = log_start.max(*start);
            }
        }
        let ends: Vec<_> =
            starts.iter().zip(to).map(|(start, end)| (start < end).then_some(*end)).collect();
        let mut consumer = None;
        if ends.iter().any(Option::is_some) {
            let pending = starts.iter().copied().enumerate();
            let pending = pending.filter(|(partition, _)| ends[*partition].is_some());
            consumer = Some(assigned_consumer(settings, topic, group, POLL, "earliest", pending)?);
        }
        Ok(Self {
            consumer,
            offset_fetcher: Arc::clone(offset_fetcher),
            topic: topic.into(),
            starts,
            ends,
            last_progress: Instant::now(),
        })
    }

    /// Its kind is `Busy`, so only the table that reads this topic is retried.
    fn create_timeout_error(&self, consumer: &BaseConsumer<Context>) -> Error {
        let topic = &self.topic;
        let mut pending = self.ends.iter().enumerate();
        let (partition, end) = pending
            .find_map(|(partition, end)| Some((partition, (*end)?)))
            .expect("a scan that times out has a pending partition");
        let positions = consumer.position().unwrap_or_default();
        let element = positions.find_partition(topic, partition as i32);
        let position = match element.map(|element| element.offset()) {
            Some(Offset::Offset(offset)) => offset,
            _ => self.starts[partition],
        };
        let open_transaction =
            self.offset_fetcher.find_open_transaction(topic, partition, position, end);
        open_transaction.unwrap_or_else(|| {
            let cause = format!(
                "Timed out after {IDLE_TIMEOUT:?} reading {topic}-{partition}: offset {position} did not reach end offset {end}"
            );
            Error::new(ErrorKind::Busy, cause).remedy("Check the partition's leader.")
        })
    }

    /// Visits some records, and returns whether more remain.
    pub fn advance(
        &mut self,
        mut visit: impl FnMut(&BorrowedMessage) -> Result<()>,
    ) -> Result<bool> {
        let (began, Some(consumer)) = (Instant::now(), &self.consumer) else { return Ok(false) };
        let mut open = self.ends.iter().flatten().count();
        while open > 0 && began.elapsed() < TURN {
            match consumer.poll(POLL) {
                Some(Ok(message)) => {
                    let (end, offset) =
                        (&mut self.ends[message.partition() as usize], message.offset());
                    if end.is_some_and(|end| offset < end) {
                        visit(&message)?;
                    }
                    open -= usize::from(end.take_if(|end| offset + 1 >= *end).is_some());
                    self.last_progress = began;
                }
                Some(Err(error)) if !matches!(error, KafkaError::PartitionEOF(_)) => {
                    let error =
                        consumer.context().explain(&format!("Reading {}", self.topic), &error);
                    if error.kind == ErrorKind::Denied {
                        return Err(error);
                    }
                }
                // A commit marker moves the position without a record.
                _ => {
                    for element in consumer.position().unwrap_or_default().elements() {
                        let passed = |end: &mut i64| matches!(element.offset(), Offset::Offset(offset) if offset >= *end);
                        open -= usize::from(
                            self.ends[element.partition() as usize].take_if(passed).is_some(),
                        );
                    }
                }
            }
        }
        if open > 0 && self.last_progress.elapsed() > IDLE_TIMEOUT {
            return Err(self.create_timeout_error(consumer));
        }
        Ok(open > 0)
    }
}

impl Drop for Scan {
    fn drop(&mut self) {
        self.consumer.take().into_iter().for_each(close);
    }
}
