//! Pauses, resumes, stops and restarts connectors.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::error::Reply;

use super::request::{Named, Parameters, existing};
use super::status::{ConnectorStatus, task_id};

use crate::cluster::Cluster;
use crate::cluster::configs::{Target, TaskId};
use crate::cluster::status::State;

pub async fn set_target(cluster: &Cluster, name: &str, target: Target) -> Reply<()> {
    let write = cluster.configs.write(|configs, edit| {
        if existing(configs, name)?.target() != target {
            edit.target(name, target);
        }
        Ok(())
    });
    write.await
}

pub async fn pause(connector: Named) -> Reply<StatusCode> {
    set_target(&connector.cluster, &connector.name, Target::Paused)
        .await
        .map(|()| StatusCode::ACCEPTED)
}

pub async fn resume(connector: Named) -> Reply<StatusCode> {
    set_target(&connector.cluster, &connector.name, Target::Started)
        .await
        .map(|()| StatusCode::ACCEPTED)
}

pub async fn stop(connector: Named) -> Reply<StatusCode> {
    set_target(&connector.cluster, &connector.name, Target::Stopped)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

pub async fn restart(
    Named { cluster, name, entry }: Named,
    parameters: Parameters,
) -> Reply<Response> {
    let (include_tasks, only_failed) =
        (parameters.has("includeTasks", "true"), parameters.has("onlyFailed", "true"));
    let mut status = ConnectorStatus::new(&cluster, &name, &entry);
    let chosen = |state: &mut State| {
        let chosen = !only_failed || *state == State::Failed;
        *state = if chosen { State::Restarting } else { *state };
        chosen
    };
    let itself = chosen(&mut status.connector.state);
    let tasks = status.tasks.iter_mut().filter(|_| include_tasks);
    let tasks: Vec<_> = tasks
        .filter_map(|task| chosen(&mut task.status.state).then(|| TaskId::new(&name, task.id)))
        .collect();
    let write = cluster.configs.write(|configs, edit| {
        existing(configs, &name)?;
        if itself {
            edit.restart_connector(&name);
        }
        tasks.iter().for_each(|task| edit.restart_task(task));
        Reply::Ok(())
    });
    write.await?;
    Ok(match include_tasks || only_failed {
        true => (StatusCode::ACCEPTED, Json(status)).into_response(),
        false => StatusCode::NO_CONTENT.into_response(),
    })
}

pub async fn restart_task(
    connector: Named,
    Path((_, task)): Path<(String, String)>,
) -> Reply<StatusCode> {
    let task = task_id(&connector, &task)?;
    let write = connector.cluster.configs.write(|configs, edit| {
        existing(configs, &task.connector)?;
        edit.restart_task(&task);
        Ok(StatusCode::NO_CONTENT)
    });
    write.await
}
