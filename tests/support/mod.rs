//! What the end-to-end tests and the benchmark share: worker processes and a REST client.

mod connect;
pub mod journal;
mod kafka_proxy;
mod postgres;
mod proxy;
mod rest;
mod worker;

use std::time::Duration;

pub use connect::Connect;
pub use kafka_proxy::KafkaProxy;
pub use postgres::Postgres;
pub use proxy::Proxy;
pub use rest::Rest;
pub use worker::Worker;

/// Asks until `probe` has an answer. The limit only ends a test that would hang.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    xtask::process::wait_for(what, Duration::from_secs(180), || Ok(probe())).unwrap()
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Lays the members of `changes` over those of `base`.
pub fn merged(mut base: serde_json::Value, changes: serde_json::Value) -> serde_json::Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}
