//! Takes part in a consumer group, so that Kafka's coordinator decides who is alive.
//!
//! The group shares out the offset topic's partitions, which serve only as slots. Each worker
//! announces its slots on the status topic, so a dead worker drops out when others announce them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use spile_api::Result;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::Cluster;
use super::loops::LoopHealth;
use crate::kafka::Context;

/// A worker without slots stands by if the group has not refused it for this long.
const JOIN_TIMEOUT: Duration = Duration::from_secs(15);

/// Returns `Ok` when `leave` is cancelled and the worker has left the group.
pub async fn run(
    cluster: &Cluster,
    slots: &watch::Sender<Vec<i32>>,
    leave: &CancellationToken,
    health: Arc<LoopHealth>,
) -> Result<()> {
    let consumer = subscribe(cluster)?;
    let (thread_slots, leave) = (slots.clone(), leave.child_token());
    let _stops_the_thread = leave.clone().drop_guard();
    let (sender, outcome) = oneshot::channel();
    std::thread::spawn(move || sender.send(poll_group(consumer, &thread_slots, &leave, &health)));
    let outcome = outcome.await;
    slots.send_replace(Vec::new());
    outcome.expect("the membership thread panicked")
}

fn subscribe(cluster: &Cluster) -> Result<BaseConsumer<Context>> {
    let settings = &cluster.config.cluster;
    let consumer: BaseConsumer<Context> = cluster.config.internal_client.create(&[
        ("client.id", cluster.worker_id.clone()),
        ("group.id", settings.group.to_string()),
        ("group.protocol", "classic".into()),
        // A live worker keeps some of its slots through a rebalance, and so never looks dead.
        ("partition.assignment.strategy", "cooperative-sticky".into()),
        ("session.timeout.ms", settings.session_timeout.0.as_millis().to_string()),
        ("heartbeat.interval.ms", settings.heartbeat_interval.0.as_millis().to_string()),
        // librdkafka wants at least the session's time-out here. This is its default.
        ("max.poll.interval.ms", settings.session_timeout.0.as_millis().max(300_000).to_string()),
        ("enable.auto.commit", "false".into()),
    ])?;
    let subscribed = consumer.subscribe(&[&cluster.offsets.topic]);
    subscribed.map_err(|error| consumer.context().explain("Joining the group", &error))?;
    Ok(consumer)
}

/// Whether librdkafka's own retries cannot resolve `error`.
fn is_refusal(error: &KafkaError) -> bool {
    matches!(error, KafkaError::MessageConsumptionFatal(_))
        || matches!(
            error.rdkafka_error_code(),
            Some(
                Code::GroupAuthorizationFailed
                    | Code::TopicAuthorizationFailed
                    | Code::InvalidSessionTimeout
                    | Code::InconsistentGroupProtocol
                    | Code::GroupMaxSizeReached
            )
        )
}

/// Blocks. Dropping `consumer` leaves the group.
fn poll_group(
    consumer: BaseConsumer<Context>,
    slots: &watch::Sender<Vec<i32>>,
    leave: &CancellationToken,
    health: &LoopHealth,
) -> Result<()> {
    let start = Instant::now();
    while !leave.is_cancelled() {
        if let Some(Err(error)) = consumer.poll(Duration::from_millis(100)) {
            if is_refusal(&error) {
                let remedy = "No task fails over meanwhile. Check the Read ACL on the group, \
                    session.timeout.ms, and that only Spile's workers use this group.id.";
                return Err(consumer.context().explain("Joining the group", &error).remedy(remedy));
            }
            tracing::debug!(%error, "the group reported a fault");
        }
        let Ok(assignment) = consumer.assignment() else { continue };
        let held: Vec<_> =
            assignment.elements().iter().map(|element| element.partition()).collect();
        if !held.is_empty() || start.elapsed() > JOIN_TIMEOUT {
            health.report_success();
        }
        if *slots.borrow() != held {
            if slots.borrow().is_empty() {
                tracing::info!("this worker has joined the group");
            }
            // If this fails, records are fetched and thrown away.
            let _ = consumer.pause(&assignment);
            slots.send_replace(held);
        }
    }
    Ok(())
}
