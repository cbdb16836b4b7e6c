//! The worker itself: its version, health, metrics and loggers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spile_api::settings::SettingType;

use super::App;
use super::error::{ErrorMessage, Reply};
use super::guard::Role;
use super::request::{Body, Parameters, Ready};
use crate::cluster::configs::TaskId;
use crate::cluster::loops::LoopKind;
use crate::cluster::status::{Trouble, Ward};
use crate::kafka::TopicWarning;
use crate::logging::{Level, LoggerLevel};

/// Connect's clients read the two leading numbers to learn which routes exist.
const CONNECT_API_LEVEL: &str = "4.1.0-spile";

#[derive(Serialize, JsonSchema)]
pub struct ServerInfo {
    version: &'static str,
    commit: &'static str,
    kafka_cluster_id: String,
    spile_version: &'static str,
}

pub async fn root(State(app): State<Arc<App>>) -> Reply<Json<ServerInfo>> {
    Ok(Json(ServerInfo {
        version: CONNECT_API_LEVEL,
        commit: option_env!("SPILE_COMMIT").unwrap_or("unknown"),
        kafka_cluster_id: app.started()?.kafka_cluster_id.clone(),
        spile_version: env!("CARGO_PKG_VERSION"),
    }))
}

#[derive(Serialize, JsonSchema)]
pub struct Health {
    status: &'static str,
    message: String,
}

type HealthReply = (StatusCode, Json<Health>);

fn reply_unhealthy(message: String) -> HealthReply {
    (StatusCode::INTERNAL_SERVER_ERROR, Json(Health { status: "unhealthy", message }))
}

pub async fn get_readiness(State(app): State<Arc<App>>) -> HealthReply {
    let Some(cluster) = app.cluster.get() else {
        let message = "The worker is still starting.".into();
        return (StatusCode::SERVICE_UNAVAILABLE, Json(Health { status: "starting", message }));
    };
    if cluster.configs.log.read_to_end(Duration::from_secs(10)).await.is_err() {
        return reply_unhealthy("The worker cannot read its config topic.".into());
    }
    let message = "The worker is ready to handle requests.".into();
    (StatusCode::OK, Json(Health { status: "healthy", message }))
}

/// It needs no login, so its message names no connector and repeats no error.
pub async fn health(State(app): State<Arc<App>>) -> HealthReply {
    let readiness = get_readiness(State(Arc::clone(&app))).await;
    let (StatusCode::OK, Some(cluster)) = (readiness.0, app.cluster.get()) else {
        return readiness;
    };
    if cluster.offsets.check_state().is_err() {
        return reply_unhealthy("The worker cannot read its offset topic.".into());
    }
    let mut failing_loops = BTreeSet::new();
    for status in cluster.loops.list_statuses() {
        // The source of a deleted connector may have been shut down for good.
        if status.failure.is_some() && !matches!(status.owner, Some(Ward::Orphan(_))) {
            failing_loops.insert(status.kind.to_string());
        }
    }
    if failing_loops.is_empty() {
        return readiness;
    }
    let names = Vec::from_iter(failing_loops).join(", ");
    reply_unhealthy(format!("Background loops are failing: {names}. GET /cluster has the causes."))
}

/// A restart would not mend a broker, so this asks none.
pub async fn live() -> Json<Health> {
    Json(Health { status: "alive", message: "The worker answers.".into() })
}

/// A background loop whose last iteration failed.
#[derive(Serialize, JsonSchema)]
pub struct FailingLoop {
    name: LoopKind,
    /// The connector's name or the orphan's id. Null for a loop of the whole worker.
    connector: Option<String>,
    #[serde(flatten)]
    failure: Trouble,
}

#[derive(Serialize, JsonSchema)]
pub struct ClusterInfo {
    group: String,
    /// The worker that answers.
    worker_id: String,
    /// What the request's credentials may do.
    role: Role,
    /// The tasks of each worker. Those that stand by are not known.
    workers: BTreeMap<String, Vec<TaskId>>,
    /// On the worker that answers.
    failing_loops: Vec<FailingLoop>,
    /// About the config, offset and status topics.
    warnings: Vec<TopicWarning>,
}

pub async fn cluster(Ready(cluster): Ready, Extension(role): Extension<Role>) -> Json<ClusterInfo> {
    let mut workers: BTreeMap<_, _> = cluster
        .statuses
        .state
        .borrow()
        .slot_holders()
        // It runs tasks before the group has formed.
        .chain([cluster.worker_id.as_str()])
        .map(|id| (id.to_owned(), Vec::new()))
        .collect();
    let configs = cluster.configs.known();
    for (name, entry) in configs.connectors() {
        for task in (0..entry.plan.tasks.len()).map(|task| TaskId::new(name, task)) {
            if let Some(tasks) = configs.worker_of(&task).and_then(|id| workers.get_mut(id)) {
                tasks.push(task);
            }
        }
    }
    let (group, worker_id) = (cluster.config.cluster.group.to_string(), cluster.worker_id.clone());
    let failing_loops = cluster.loops.list_statuses().into_iter().filter_map(|status| {
        let connector = status.owner.map(|owner| owner.get_name().into());
        Some(FailingLoop { name: status.kind, connector, failure: status.failure? })
    });
    let failing_loops = failing_loops.collect();
    let warnings = cluster.list_internal_topic_warnings();
    Json(ClusterInfo { group, worker_id, role, workers, failing_loops, warnings })
}

pub async fn metrics(State(app): State<Arc<App>>) -> Reply<Response> {
    let text = crate::metrics::render(app.started()?);
    let text = text
        .map_err(|error| ErrorMessage::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}

pub async fn loggers(State(app): State<Arc<App>>) -> Json<BTreeMap<String, LoggerLevel>> {
    Json(app.loggers.all())
}

pub async fn logger(
    State(app): State<Arc<App>>,
    Path(name): Path<String>,
) -> Reply<Json<LoggerLevel>> {
    app.loggers
        .all()
        .remove(&name)
        .map(Json)
        .ok_or_else(|| ErrorMessage::not_found(format!("Logger {name} not found.")))
}

#[derive(Deserialize, JsonSchema)]
pub struct NewLevel {
    level: String,
}

pub async fn set_logger(
    State(app): State<Arc<App>>,
    Path(name): Path<String>,
    parameters: Parameters,
    Body(body): Body<NewLevel>,
) -> Reply<Response> {
    // Connect answers an unknown level with 404.
    let level = Level::parse(&body.level)
        .map_err(|hint| ErrorMessage::not_found(format!("There is no such level. {hint}")))?;
    if !parameters.has("scope", "cluster") {
        return Ok(Json(app.loggers.set(&name, level)).into_response());
    }
    let write = app.started()?.configs.write(|_, edit| {
        edit.logger(&name, &level.to_string());
        Ok(StatusCode::NO_CONTENT.into_response())
    });
    write.await
}
