//! Takes a connector's triggers away for a transport or an upgrade, and brings them back.

use axum::Json;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::error::Reply;
use super::request::{Named, existing};
use super::tables::{self, TableInfo};
use crate::cluster::status::{Alert, TableState, Ward};

#[derive(Serialize, JsonSchema)]
pub struct Maintenance {
    active: bool,
    /// Maintenance is active, no trigger is left, and running tasks have sent what was recorded.
    ready: bool,
    /// The tables that have triggers.
    recording: Vec<String>,
    /// The tables that are still being drained or, after the end, installed and loaded.
    pending: Vec<String>,
    alerts: Vec<Alert>,
    /// Why the source cannot be reached.
    error: Option<String>,
}

pub async fn read(Named { cluster, name, entry }: Named) -> Json<Maintenance> {
    let upkeep = cluster.upkeep_status(&Ward::Connector(name.clone()));
    let is_pending = |TableInfo { status, .. }: &TableInfo| match (entry.maintenance, status.state)
    {
        (true, TableState::Replicating | TableState::Scheduled | TableState::Loading) => true,
        (false, TableState::Suspended) => status.in_maintenance,
        _ => status.pending,
    };
    let pending: Vec<_> = tables::infos(&cluster, &name, &entry)
        .into_iter()
        .filter(is_pending)
        .map(|info| info.table)
        .collect();
    Json(Maintenance {
        active: entry.maintenance,
        ready: entry.maintenance
            && upkeep.maintenance
            && upkeep.error.is_none()
            && upkeep.recording.is_empty()
            && pending.is_empty(),
        recording: upkeep.recording.iter().map(ToString::to_string).collect(),
        pending,
        alerts: upkeep.alerts,
        error: upkeep.error,
    })
}

async fn set(Named { cluster, name, .. }: Named, active: bool) -> Reply<StatusCode> {
    let write = cluster.configs.write(|configs, edit| {
        if existing(configs, &name)?.maintenance != active {
            edit.maintenance(&name, active);
        }
        Ok(StatusCode::ACCEPTED)
    });
    write.await
}

pub async fn begin(connector: Named) -> Reply<StatusCode> {
    set(connector, true).await
}

pub async fn end(connector: Named) -> Reply<StatusCode> {
    set(connector, false).await
}
