//! Reads, changes and erases a connector's offsets.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spile_api::TableId;

use super::error::{ErrorMessage, Reply};
use super::request::{Body, Named, existing};
use crate::cluster::configs::{Configs, Target};
use crate::cluster::offsets::{Partition, TableOffset};
use crate::cluster::orders::Wishes;
use crate::cluster::{Cluster, READ_LIMIT};
use crate::settings::connector::plugin_of;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OffsetList {
    #[serde(default)]
    offsets: Vec<OffsetEntry>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OffsetEntry {
    pub partition: Partition,
    /// Null erases the offset, so that the table is captured and loaded anew.
    #[serde(deserialize_with = "Option::deserialize")]
    pub offset: Option<TableOffset>,
}

#[derive(Serialize, JsonSchema)]
pub struct Done {
    message: &'static str,
}

pub async fn read(Named { cluster, name, .. }: Named) -> Reply<Json<OffsetList>> {
    cluster.offsets.read_to_end(READ_LIMIT).await?;
    let offsets = cluster.offsets.state.borrow().of(&name).into_iter();
    Ok(Json(OffsetList {
        offsets: offsets
            .map(|(partition, offset)| OffsetEntry { partition, offset: Some(offset) })
            .collect(),
    }))
}

pub async fn alter(
    Named { cluster, name, entry }: Named,
    Body(list): Body<OffsetList>,
) -> Reply<Json<Done>> {
    if list.offsets.is_empty() {
        return Err(ErrorMessage::bad_request("List at least one partition and its offset."));
    }
    let plugin = entry.properties.as_ref().and_then(plugin_of);
    for (plugin, offset) in list
        .offsets
        .iter()
        .filter_map(|entry| plugin.zip(entry.offset.as_ref().filter(|offset| offset.is_recorded())))
    {
        (plugin.check_position)(&offset.position)
            .map_err(|error| ErrorMessage::bad_request(error.to_string()))?;
    }
    await_stopped(&cluster, &name).await?;
    store(&cluster, &name, &list.offsets).await?;
    Ok(Json(Done { message: "The offsets for this connector have been altered successfully" }))
}

pub async fn reset(Named { cluster, name, .. }: Named) -> Reply<Json<Done>> {
    await_stopped(&cluster, &name).await?;
    cluster.offsets.read_to_end(READ_LIMIT).await?;
    let partitions = cluster.offsets.state.borrow().of(&name).into_keys();
    store(
        &cluster,
        &name,
        &partitions.map(|partition| OffsetEntry { partition, offset: None }).collect::<Vec<_>>(),
    )
    .await?;
    Ok(Json(Done { message: "The offsets for this connector have been reset successfully" }))
}

/// Whether no task of a stopped connector can write any more.
fn is_quiet(configs: &Configs, name: &str) -> Reply<bool> {
    let entry = existing(configs, name)?;
    match entry.target() {
        Target::Stopped => Ok(entry.plan.tasks.is_empty() && entry.is_fenced()),
        _ => Err(ErrorMessage::bad_request(
            "Stop the connector first, with PUT /connectors/{connector}/stop.",
        )),
    }
}

/// Waits until the leader has fenced a stopped connector's tasks.
pub async fn await_stopped(cluster: &Cluster, name: &str) -> Reply<()> {
    let mut state = cluster.configs.log.state.clone();
    drop(state.wait_for(|configs| !matches!(is_quiet(configs, name), Ok(false))).await);
    is_quiet(&cluster.configs.known(), name).map(drop)
}

/// Under the config topic's lock, so that the connector cannot be resumed in between.
async fn store(cluster: &Cluster, name: &str, entries: &[OffsetEntry]) -> Reply<()> {
    let write = cluster.configs.write(|configs, edit| {
        if !is_quiet(configs, name)? {
            return Err(ErrorMessage::conflict(
                "The connector ran meanwhile. Send the request again.",
            ));
        }
        let wishes = &existing(configs, name)?.wishes;
        for OffsetEntry { partition, offset } in entries {
            // Its orders would be carried out again.
            let table = TableId::new(&partition.schema, &partition.table);
            if let Some(Wishes { suspended, .. }) = wishes.get(&table) {
                edit.wishes(name, &table, &Wishes { suspended: *suspended, orders: Vec::new() });
            }
            edit.offset(
                partition.key(name),
                offset.as_ref().map(|offset| serde_json::json!(offset)),
            );
        }
        Ok(())
    });
    write.await
}
