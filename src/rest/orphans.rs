//! Deletes connectors, and lists what they have left in their sources.

use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use spile_api::settings::{Properties, Settings};

use super::error::{ErrorMessage, Reply};
use super::lifecycle::set_target;
use super::offsets::await_stopped;
use super::request::{Parameters, Ready};
use crate::clock::now_ms;
use crate::cluster::configs::{Configs, Orphan, Target};
use crate::cluster::edit::Edit;
use crate::cluster::status::{Alert, Ward};
use crate::cluster::{Cluster, READ_LIMIT};
use crate::settings::connector::plugin_of;
use crate::settings::lifecycle::LifeSettings;

/// How long a purge is waited for. It goes on afterwards.
const PURGE_WAIT: Duration = Duration::from_secs(20);
const PURGE_POLL: Duration = Duration::from_millis(50);

#[derive(Serialize, JsonSchema)]
pub struct OrphanInfo {
    connector: String,
    deleted_ms: i64,
    remove_at_ms: i64,
    /// The tables that still have objects. Null until the source has answered.
    tables: Option<Vec<String>>,
    /// Removals that failed, and are tried again.
    alerts: Vec<Alert>,
    /// Why the source cannot be reached.
    error: Option<String>,
}

fn infos(cluster: &Cluster) -> Vec<OrphanInfo> {
    let orphans = cluster.configs.known().orphans.clone();
    let info = |(id, Orphan { connector, deleted_ms, remove_at_ms, .. })| {
        let upkeep = cluster.upkeep_status(&Ward::Orphan(id));
        let tables = upkeep.tables.map(|tables| tables.iter().map(ToString::to_string).collect());
        OrphanInfo {
            connector,
            deleted_ms,
            remove_at_ms,
            tables,
            alerts: upkeep.alerts,
            error: upkeep.error,
        }
    };
    orphans
        .into_iter()
        .map(info)
        .filter(|info| info.tables.as_ref().is_none_or(|tables| !tables.is_empty()))
        .collect()
}

pub async fn list(Ready(cluster): Ready) -> Json<Vec<OrphanInfo>> {
    Json(infos(&cluster))
}

/// A new connector takes back what an earlier one of its name has left in the same place.
pub fn adopt(configs: &Configs, edit: &mut Edit, name: &str, properties: &Properties) {
    let Some(plugin) = plugin_of(properties) else { return };
    let same_place = |orphan: &&Orphan| {
        plugin
            .recipient
            .iter()
            .chain(plugin.fixed)
            .all(|setting| orphan.properties.get(*setting) == properties.get(*setting))
    };
    configs
        .orphans
        .values()
        .filter(|orphan| orphan.connector == name)
        .filter(same_place)
        .for_each(|orphan| edit.forget_orphan(orphan));
}

/// With purge it also serves for a connector that has been deleted already.
pub async fn delete(
    Ready(cluster): Ready,
    Path(name): Path<String>,
    parameters: Parameters,
) -> Reply<Response> {
    let purge = parameters.flag("purge")?.unwrap_or(false);
    if purge {
        // No task may commit an offset after they are erased.
        if cluster.configs.known().connector(&name).is_some() {
            set_target(&cluster, &name, Target::Stopped).await?;
            await_stopped(&cluster, &name).await?;
        } else {
            let unfenced = cluster.configs.known().unfenced_tasks(&name);
            cluster.fence(&name, unfenced).await?;
        }
        cluster.offsets.read_to_end(READ_LIMIT).await?;
    }
    let stored = cluster
        .offsets
        .state
        .borrow()
        .of(&name)
        .into_iter()
        .filter(|(_, offset)| purge && (offset.stored > 0 || offset.store_digest.is_some()));
    let stores: Vec<_> =
        stored.map(|(partition, _)| cluster.store_topic(&name, &partition)).collect();
    let now = now_ms();
    let write = cluster.configs.write(|configs, edit| {
        let mut orphans: Vec<_> = configs
            .orphans
            .values()
            .filter(|orphan| purge && orphan.connector == name)
            .cloned()
            .collect();
        let offsets: Vec<_> =
            cluster.offsets.state.borrow().of(&name).into_keys().filter(|_| purge).collect();
        match configs.connector(&name) {
            Some(entry) => {
                let properties = entry.properties.clone().unwrap_or_default();
                let grace = LifeSettings::read(&properties, &mut Vec::new())
                    .map_or(i64::MAX, |life| life.grace.0.as_millis() as i64);
                orphans.push(Orphan {
                    connector: name.clone(),
                    properties,
                    deleted_ms: now,
                    remove_at_ms: now.saturating_add(grace),
                    epoch: configs.epoch,
                });
                edit.delete(&name, entry);
            }
            None if edit.after_doubt || !orphans.is_empty() || !offsets.is_empty() => {}
            None => return Err(ErrorMessage::no_connector(&name)),
        }
        orphans.into_iter().for_each(|orphan| {
            edit.orphan(&Orphan {
                remove_at_ms: if purge { now } else { orphan.remove_at_ms },
                ..orphan
            })
        });
        offsets.iter().for_each(|partition| edit.offset(partition.key(&name), None));
        Ok(())
    });
    write.await?;
    let admin = std::sync::Arc::clone(&cluster.admin);
    if !stores.is_empty()
        && let Err(error) = crate::kafka::blocking(move || admin.delete(&stores)).await
    {
        tracing::warn!(%error, "the connector's row stores are left in Kafka");
    }
    let remaining = || {
        infos(&cluster)
            .into_iter()
            .filter(|info| purge && info.connector == name)
            .collect::<Vec<_>>()
    };
    let removal = async {
        while !remaining().is_empty() {
            tokio::time::sleep(PURGE_POLL).await;
        }
    };
    Ok(match tokio::time::timeout(PURGE_WAIT, removal).await {
        Ok(()) => StatusCode::NO_CONTENT.into_response(),
        Err(_) => (StatusCode::ACCEPTED, Json(remaining())).into_response(),
    })
}
