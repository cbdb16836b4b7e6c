//! Spile's Kafka clients: how they are built, and the few things that it does with them.

mod audit;
mod client;
mod deliveries;
mod describe;
mod ends;
mod log;
mod log_watchdog;
mod position;
mod scan;
mod token;
mod topics;
mod writer;

pub use audit::{DURABLE_REPLICA_COUNT, MIN_INSYNC_REPLICAS, TopicWarning, WarningKind};
pub use client::{ClientSettings, Context};
pub use deliveries::PartitionRanges;
pub use describe::TopicDescription;
pub use ends::Ends;
pub use log::{Log, LogRecord, LogState};
pub use position::{TopicPosition, TopicState, TopicStates, fetch_confirmed_states};
pub use scan::Scan;
pub use token::TokenSource;
pub use topics::{
    Admin, Replication, TopicSpec, await_topic, missing_topic_error, partition_count, retry_until,
};
pub use writer::{Refusal, Writer, WriterOptions, WriterState};

/// Runs a librdkafka call that blocks away from the async threads.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(call).await {
        Ok(outcome) => outcome,
        Err(failure) if failure.is_panic() => std::panic::resume_unwind(failure.into_panic()),
        // The runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}
