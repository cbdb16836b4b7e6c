//! Creates, reads and reconfigures connectors.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spile_api::settings::{Problem, Properties, SettingType};

use super::error::{ErrorMessage, Reply};
use super::orphans;
use super::plugins::find_problems;
use super::request::{Body, ConfigMap, Named, Parameters, Ready, existing};
use super::status::ConnectorStatus;
use crate::cluster::Cluster;
use crate::cluster::configs::{Entry, TABLES_PROPERTY, Target, TaskId};
use crate::settings::secrets::masked;

pub(crate) const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Serialize, JsonSchema)]
pub struct ConnectorInfo {
    name: String,
    /// Passwords show as `[hidden]`.
    config: Properties,
    tasks: Vec<TaskId>,
    r#type: &'static str,
}

impl ConnectorInfo {
    fn new(name: &str, entry: &Entry) -> Self {
        let tasks = (0..entry.plan.tasks.len()).map(|task| TaskId::new(name, task)).collect();
        Self { name: name.into(), config: shown_config(entry), tasks, r#type: "source" }
    }
}

fn shown_config(entry: &Entry) -> Properties {
    masked(entry.properties.clone().unwrap_or_default())
}

#[derive(Serialize, JsonSchema)]
pub struct Expanded {
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<ConnectorStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    info: Option<ConnectorInfo>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Listing {
    Names(Vec<String>),
    Expanded(BTreeMap<String, Expanded>),
}

pub async fn list(Ready(cluster): Ready, parameters: Parameters) -> Json<Listing> {
    let entries: Vec<_> = cluster
        .configs
        .known()
        .connectors()
        .map(|(name, entry)| (name.clone(), entry.clone()))
        .collect();
    if !parameters.names("expand") {
        return Json(Listing::Names(entries.into_iter().map(|(name, _)| name).collect()));
    }
    let expand = |(name, entry): (String, Entry)| {
        let status = parameters
            .has("expand", "status")
            .then(|| ConnectorStatus::new(&cluster, &name, &entry));
        let info = parameters.has("expand", "info").then(|| ConnectorInfo::new(&name, &entry));
        (name, Expanded { status, info })
    };
    Json(Listing::Expanded(entries.into_iter().map(expand).collect()))
}

pub async fn info(Named { name, entry, .. }: Named) -> Json<ConnectorInfo> {
    Json(ConnectorInfo::new(&name, &entry))
}

pub async fn config(Named { entry, .. }: Named) -> Json<Properties> {
    Json(shown_config(&entry))
}

#[derive(Serialize, JsonSchema)]
pub struct TaskInfo {
    id: TaskId,
    config: Properties,
}

pub async fn tasks(Named { name, entry, .. }: Named) -> Json<Vec<TaskInfo>> {
    let task = |(task, tables)| {
        let mut config = shown_config(&entry);
        config.insert(TABLES_PROPERTY.into(), serde_json::json!(tables).to_string());
        TaskInfo { id: TaskId::new(&name, task), config }
    };
    Json(entry.plan.tasks.iter().enumerate().map(task).collect())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewConnector {
    #[serde(default)]
    name: String,
    #[serde(default)]
    config: ConfigMap,
    /// RUNNING, PAUSED or STOPPED.
    initial_state: Option<String>,
}

pub async fn create(Ready(cluster): Ready, Body(new): Body<NewConnector>) -> Reply<Response> {
    let name = new.name.trim();
    let target = match new.initial_state {
        Some(state) if !state.eq_ignore_ascii_case("RUNNING") => {
            Target::parse(&state).ok().filter(|target| *target != Target::Started)
        }
        _ => Some(Target::Started),
    };
    let target = target.ok_or_else(|| {
        ErrorMessage::bad_request("initial_state must be RUNNING, PAUSED or STOPPED.")
    })?;
    let conflict = || ErrorMessage::conflict(format!("Connector {name} already exists"));
    if cluster.configs.known().connector(name).is_some() {
        return Err(conflict());
    }
    let mut problems = Vec::new();
    let sealed =
        accept(&cluster, name, new.config.into_properties(&mut problems), problems).await?;
    let write = cluster.configs.write(|configs, edit| match configs.connector(name) {
        Some(entry) if edit.after_doubt && entry.properties.as_ref() == Some(&sealed) => Ok(()),
        Some(_) => Err(conflict()),
        None => {
            orphans::adopt(configs, edit, name, &sealed);
            edit.target(name, target);
            edit.config(name, &sealed);
            Ok(())
        }
    });
    write.await?;
    Ok(stored(&cluster, name, sealed, true))
}

pub async fn put_config(
    Ready(cluster): Ready,
    Path(name): Path<String>,
    Body(config): Body<ConfigMap>,
) -> Reply<Response> {
    let (name, mut problems) = (name.trim(), Vec::new());
    let sealed = accept(&cluster, name, config.into_properties(&mut problems), problems).await?;
    let write = cluster.configs.write(|configs, edit| {
        orphans::adopt(configs, edit, name, &sealed);
        edit.config(name, &sealed);
        Reply::Ok(configs.connector(name).is_none())
    });
    let created = write.await?;
    Ok(stored(&cluster, name, sealed, created))
}

pub async fn patch_config(
    Named { cluster, name, entry }: Named,
    Body(patch): Body<ConfigMap>,
) -> Reply<Response> {
    let mut problems = Vec::new();
    let sealed =
        accept(&cluster, &name, patch.patch(shown_config(&entry), &mut problems), problems).await?;
    let write = cluster.configs.write(|configs, edit| {
        let current = existing(configs, &name)?;
        if current.config_version == entry.config_version {
            edit.config(&name, &sealed);
        } else if current.properties.as_ref() != Some(&sealed) {
            return Err(ErrorMessage::conflict(
                "The config changed meanwhile. Send the request again.",
            ));
        }
        Ok(())
    });
    write.await?;
    Ok(stored(&cluster, &name, sealed, false))
}

/// Validates a config, and seals it for storing.
async fn accept(
    cluster: &Cluster,
    name: &str,
    mut given: Properties,
    mut problems: Vec<Problem>,
) -> Reply<Properties> {
    if given.insert("name".into(), name.into()).is_some_and(|inner| inner.trim() != name) {
        return Err(ErrorMessage::bad_request(format!(
            "The name in the config is not the connector's name, {name}."
        )));
    }
    let clear = find_problems(cluster, given, &mut problems).await;
    match problems.is_empty() {
        true => Ok(cluster.config.sealer.seal(clear)),
        false => Err(ErrorMessage::invalid_config(&problems)),
    }
}

fn stored(cluster: &Cluster, name: &str, sealed: Properties, created: bool) -> Response {
    let entry = cluster.configs.known().connector(name).cloned().unwrap_or_default();
    let info = Json(ConnectorInfo { config: masked(sealed), ..ConnectorInfo::new(name, &entry) });
    tracing::info!(connector = name, created, "stored config");
    if !created {
        return info.into_response();
    }
    let location = format!("/connectors/{}", utf8_percent_encode(name, PATH_SEGMENT));
    (StatusCode::CREATED, [(header::LOCATION, location)], info).into_response()
}
