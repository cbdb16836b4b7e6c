//! Builds clients, and turns their errors into Spile's.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use rdkafka::client::{Client, OAuthToken};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};
use spile_api::settings::Properties;
use spile_api::{Error, ErrorKind, Result};

use super::deliveries::Deliveries;
use super::token::{TokenSource, Tokens};

/// A connection error older than this is unlikely to explain a new failure.
const RECENT: Duration = Duration::from_secs(60);
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

/// librdkafka's properties for reaching the brokers.
#[derive(Clone)]
pub struct ClientSettings {
    pub native: Properties,
    tokens: Option<Arc<Tokens>>,
    /// Turns on librdkafka's protocol log, which has one line for each request that it sends.
    /// Neither its error events nor its disconnect messages show every retry.
    pub(super) counts_end_txn_requests: bool,
}

impl ClientSettings {
    pub fn new(native: Properties, tokens: Option<TokenSource>) -> Self {
        let tokens = tokens.map(|source| Arc::new(Tokens::new(source)));
        Self { native, tokens, counts_end_txn_requests: false }
    }

    /// The worker's own properties override `defaults`.
    pub fn create<T: FromClientConfigAndContext<Context>>(
        &self,
        defaults: &[(&str, String)],
    ) -> Result<T> {
        let mut config = ClientConfig::new();
        config.set("enable.metrics.push", "false").set("socket.keepalive.enable", "true");
        // A restarted broker is found again within a second, not ten.
        config.set("reconnect.backoff.max.ms", "1000").set("socket.nagle.disable", "true");
        config.extend(defaults.iter().map(|(name, value)| (name.to_string(), value.clone())));
        config.extend(self.native.clone());
        let user_debug = self.native.get("debug");
        if self.counts_end_txn_requests {
            let contexts = user_debug.map_or("protocol".into(), |user| format!("{user},protocol"));
            config.set("debug", contexts);
        }
        config.set_log_level(if config.get("debug").is_some() {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Warning
        });
        let context = Context {
            tokens: self.tokens.clone(),
            forwards_debug_log: user_debug.is_some(),
            ..Context::default()
        };
        config.create_with_context(context).map_err(|error| {
            // This variant's text repeats the value, which may be a secret.
            let reason = match error {
                KafkaError::ClientConfig(_, _, name, _) => format!("{name} is not valid"),
                other => other.to_string(),
            };
            Error::new(ErrorKind::Config, format!("Cannot create a Kafka client: {reason}"))
                .remedy("Correct the worker's Kafka settings. Trust stores must be PEM, not JKS.")
        })
    }
}

/// What a client has reported in the background.
#[derive(Default)]
pub struct Context {
    pub(super) tokens: Option<Arc<Tokens>>,
    last_error: Mutex<Option<(Instant, Code, String)>>,
    /// The broker that last answered an admin request.
    live_broker_id: Mutex<Option<i32>>,
    forwards_debug_log: bool,
    event_count: AtomicU64,
    end_txn_request_count: AtomicU64,
    pub(super) deliveries: Mutex<Deliveries>,
}

impl Context {
    /// How many log lines, errors and delivery reports have been polled.
    pub(super) fn get_event_count(&self) -> u64 {
        self.event_count.load(Ordering::Relaxed)
    }

    pub(super) fn get_end_txn_request_count(&self) -> u64 {
        self.end_txn_request_count.load(Ordering::Relaxed)
    }

    /// Adds the client's last connection error, since a call itself says only that it timed out.
    pub fn explain(&self, activity: &str, error: &KafkaError) -> Error {
        let code = match error {
            KafkaError::Transaction(error) => Some(error.code()),
            KafkaError::AdminOp(code) => Some(*code),
            other => other.rdkafka_error_code(),
        };
        let mut cause = format!("{activity}: {error}");
        let mut kind = kind_of(code);
        if let Some((_, code, reason)) =
            self.last_error.lock().as_ref().filter(|(at, ..)| at.elapsed() < RECENT)
        {
            cause += &format!(" ({reason})");
            if matches!(code, Code::Fenced | Code::ProducerFenced) {
                kind = ErrorKind::Fenced;
            }
        }
        let error = Error::new(kind, cause);
        match kind {
            ErrorKind::Denied => error.remedy(
                "Give Spile's Kafka user the ACLs in docs/kafka.md, then restart the task.",
            ),
            ErrorKind::Unavailable => {
                error.remedy("Check the brokers, bootstrap.servers and the security settings.")
            }
            ErrorKind::Data => error.remedy(
                "Check the topic's cleanup.policy and max.message.bytes, then restart the task.",
            ),
            _ => error,
        }
    }
}

/// Blocks. Calls `request` with the id of a live broker, and once more with another if that fails.
/// By default librdkafka asks the controller, whose id it keeps for minutes after its failure.
pub(super) fn send_to_live_broker<T>(
    client: &Client<Context>,
    any_topic: &str,
    request: impl Fn(i32) -> KafkaResult<T>,
) -> KafkaResult<T> {
    let live_broker_id = &client.context().live_broker_id;
    let known_id = *live_broker_id.lock();
    if let Some(Ok(response)) = known_id.map(&request) {
        return Ok(response);
    }
    *live_broker_id.lock() = None;
    let metadata = client.fetch_metadata(Some(any_topic), METADATA_TIMEOUT)?;
    // A bootstrap connection has no broker id.
    let listed = metadata.brokers().choose(&mut rand::rng()).map(|broker| broker.id());
    let broker_id = Some(metadata.orig_broker_id()).filter(|id| *id >= 0).or(listed);
    let broker_id = broker_id.ok_or(KafkaError::MetadataFetch(Code::BrokerNotAvailable))?;
    request(broker_id).inspect(|_| *live_broker_id.lock() = Some(broker_id))
}

/// Blocks. Chooses another broker for [`send_to_live_broker`], if there is one.
pub(super) fn switch_live_broker(client: &Client<Context>, any_topic: &str) {
    let Ok(metadata) = client.fetch_metadata(Some(any_topic), METADATA_TIMEOUT) else { return };
    let mut live_broker_id = client.context().live_broker_id.lock();
    let ids = metadata.brokers().iter().map(|broker| broker.id());
    let other_ids: Vec<_> = ids.filter(|id| Some(*id) != *live_broker_id).collect();
    *live_broker_id = other_ids.choose(&mut rand::rng()).copied().or(*live_broker_id);
}

fn kind_of(code: Option<Code>) -> ErrorKind {
    match code {
        Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch) => ErrorKind::Fenced,
        Some(
            Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed,
        ) => ErrorKind::Denied,
        Some(
            Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidRecord
            | Code::InvalidMessage,
        ) => ErrorKind::Data,
        _ => ErrorKind::Unavailable,
    }
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    /// Failures come back through the calls that they affect, so these are mostly repeats.
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.event_count.fetch_add(1, Ordering::Relaxed);
        if facility == "SEND" && message.contains(": Sent EndTxnRequest (") {
            self.end_txn_request_count.fetch_add(1, Ordering::Relaxed);
        }
        match level {
            RDKafkaLogLevel::Debug if !self.forwards_debug_log => {}
            RDKafkaLogLevel::Emerg | RDKafkaLogLevel::Alert | RDKafkaLogLevel::Critical => {
                tracing::error!(target: "librdkafka", facility, "{message}");
            }
            _ => tracing::debug!(target: "librdkafka", facility, "{message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.event_count.fetch_add(1, Ordering::Relaxed);
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        if code != Code::AllBrokersDown && code != Code::PartitionEOF {
            *self.last_error.lock() = Some((Instant::now(), code, reason.into()));
        }
    }

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let tokens = self.tokens.as_ref().ok_or("no source of tokens is configured")?;
        Ok(tokens.current().map_err(|error| format!("{error:#}"))?)
    }
}

impl ConsumerContext for Context {}

impl ProducerContext for Context {
    /// The index of the record's topic in `deliveries`.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, topic_index: usize) {
        self.event_count.fetch_add(1, Ordering::Relaxed);
        let mut deliveries = self.deliveries.lock();
        match result {
            Ok(record) => {
                deliveries.record_success(topic_index, record.partition() as usize, record.offset())
            }
            Err((error, _)) => deliveries.record_failure(topic_index, error),
        }
    }
}
