//! How connectors and tasks are doing.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::error::{ErrorMessage, Reply};
use super::request::{Named, Ready};
use crate::clock::now_ms;
use crate::cluster::Cluster;
use crate::cluster::configs::{Entry, TaskId};
use crate::cluster::status::{State, Status, Ward, lag_ms};

/// A running task that has been silent this long is reported as stalled.
const STALL_MS: i64 = 30_000;
const ALERTS_IN_TRACE: usize = 5;

#[derive(Serialize, JsonSchema)]
pub struct StateInfo {
    pub state: State,
    worker_id: String,
    /// What is wrong and what to do, also while the state is RUNNING.
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<String>,
    version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retrying_since_ms: Option<i64>,
}

impl From<Status> for StateInfo {
    fn from(Status { state, worker_id, trace, version, progress, .. }: Status) -> Self {
        Self { state, worker_id, trace, version, retrying_since_ms: progress.retrying_since_ms }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct TaskStatus {
    pub id: usize,
    #[serde(flatten)]
    pub status: StateInfo,
    lag_ms: i64,
    backlog: u64,
    last_progress_ms: Option<i64>,
}

impl TaskStatus {
    fn new(cluster: &Cluster, id: &TaskId) -> Self {
        let mut status = cluster.task_status(id);
        let progress = status.progress;
        let silence = progress
            .last_progress_ms
            .filter(|_| status.state == State::Running)
            .map(|last| now_ms() - last);
        let stall = silence.filter(|silence| *silence > STALL_MS);
        if let Some(stall) = stall {
            status.trace.get_or_insert_with(|| {
                format!("No progress for {} s: the source or Kafka does not answer.", stall / 1000)
            });
        }
        let lag_ms = lag_ms(progress.behind_since_ms).max(stall.unwrap_or(0));
        Self {
            id: id.task,
            status: status.into(),
            lag_ms,
            backlog: progress.backlog,
            last_progress_ms: progress.last_progress_ms,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ConnectorStatus {
    name: String,
    pub connector: StateInfo,
    pub tasks: Vec<TaskStatus>,
    r#type: &'static str,
}

impl ConnectorStatus {
    pub fn new(cluster: &Cluster, name: &str, entry: &Entry) -> Self {
        let tasks = (0..entry.plan.tasks.len())
            .map(|task| TaskStatus::new(cluster, &TaskId::new(name, task)));
        let (mut connector, upkeep) =
            (cluster.connector_status(name), cluster.upkeep_status(&Ward::Connector(name.into())));
        let alerts = upkeep.alerts.iter().take(ALERTS_IN_TRACE).map(|alert| {
            format!("{}: {}. {}\n{}", alert.table, alert.cause, alert.remedy, alert.sql)
        });
        let unguarded = upkeep.error.map(|error| format!("Cannot look after the source: {error}"));
        let lines: Vec<_> =
            connector.trace.take().into_iter().chain(unguarded).chain(alerts).collect();
        connector.trace = (!lines.is_empty()).then(|| lines.join("\n"));
        Self {
            name: name.into(),
            connector: connector.into(),
            tasks: tasks.collect(),
            r#type: "source",
        }
    }
}

pub async fn connector(Named { cluster, name, entry }: Named) -> Json<ConnectorStatus> {
    Json(ConnectorStatus::new(&cluster, &name, &entry))
}

pub fn task_id(Named { name, entry, .. }: &Named, task: &str) -> Reply<TaskId> {
    let index = task.parse().ok().filter(|index| *index < entry.plan.tasks.len());
    index
        .map(|index| TaskId::new(name, index))
        .ok_or_else(|| ErrorMessage::not_found(format!("Task {name}-{task} not found")))
}

pub async fn task(
    connector: Named,
    Path((_, task)): Path<(String, String)>,
) -> Reply<Json<TaskStatus>> {
    Ok(Json(TaskStatus::new(&connector.cluster, &task_id(&connector, &task)?)))
}

#[derive(Serialize, JsonSchema)]
pub struct Topics {
    topics: Vec<String>,
}

/// As in Connect, an unknown connector has no topics, and is no error.
pub async fn topics(
    Ready(cluster): Ready,
    Path(name): Path<String>,
) -> Reply<Json<BTreeMap<String, Topics>>> {
    permit(cluster.config.cluster.track_topics, "topic.tracking.enable")?;
    let topics = cluster.statuses.state.borrow().topics(&name);
    Ok(Json(BTreeMap::from([(name, Topics { topics })])))
}

pub async fn reset_topics(Ready(cluster): Ready, Path(name): Path<String>) -> Reply<StatusCode> {
    permit(cluster.config.cluster.track_topics, "topic.tracking.enable")?;
    permit(cluster.config.cluster.allow_topic_reset, "topic.tracking.allow.reset")?;
    cluster.forget_topics(&name).await?;
    Ok(StatusCode::ACCEPTED)
}

fn permit(enabled: bool, setting: &str) -> Reply<()> {
    enabled.then_some(()).ok_or_else(|| {
        ErrorMessage::new(StatusCode::FORBIDDEN, format!("The worker's {setting} is false."))
    })
}
