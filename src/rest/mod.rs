//! Kafka Connect's REST API, with Spile's additions.

mod admin;
mod connectors;
mod error;
mod guard;
mod lifecycle;
mod maintenance;
mod offsets;
mod orphans;
mod peek;
mod plugins;
mod request;
mod rewind;
mod routes;
mod search;
mod server;
mod status;
mod tables;
mod verifications;

use std::sync::{Arc, OnceLock};

pub(crate) use connectors::PATH_SEGMENT;
pub(crate) use request::ConfigMap;
pub use routes::{openapi, route_table};
pub(crate) use server::Server;

use crate::cluster::Cluster;
use crate::logging::Loggers;
use crate::settings::worker::WorkerConfig;

pub(crate) struct App {
    pub config: Arc<WorkerConfig>,
    pub loggers: Loggers,
    /// Empty until the worker has read its topics.
    pub cluster: OnceLock<Arc<Cluster>>,
}
