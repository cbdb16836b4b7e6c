//! A connector's tables: how they are doing, and the verbs for them.

use std::collections::{HashMap, HashSet};

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;
use spile_api::TableId;

use super::error::{ErrorMessage, Reply};
use super::request::{Named, Parameters, existing};
use crate::cluster::Cluster;
use crate::cluster::configs::{Entry, TaskId};
use crate::cluster::orders::{Order, Wishes};
use crate::cluster::status::{Alert, TableState, TableStatus, Ward, lag_ms};

const STOPPED_NOTE: &str =
    "The connector is stopped. Recording goes on until it is resumed, or deleted with ?purge=true.";
const LEFTOVER_NOTE: &str = "The table is no longer selected, but records until orphan.grace.period.ms has passed. \
    Select it again to go on, or stop it to remove its objects now.";

#[derive(Serialize, JsonSchema)]
pub struct TableInfo {
    /// `SCHEMA.NAME`.
    pub table: String,
    #[serde(flatten)]
    pub status: TableStatus,
    lag_ms: i64,
    task: Option<usize>,
    /// Whether the config still selects it.
    selected: bool,
    /// Something about its objects in the source that needs a DBA.
    alert: Option<Alert>,
}

pub fn infos(cluster: &Cluster, name: &str, entry: &Entry) -> Vec<TableInfo> {
    let alerts = cluster.upkeep_status(&Ward::Connector(name.into())).alerts;
    let alerts: HashMap<_, _> = alerts.iter().rev().map(|alert| (&alert.table, alert)).collect();
    let leftovers: HashSet<_> = entry.plan.leftovers.iter().map(|(table, _)| table).collect();
    let active = entry.plan.tasks.iter().enumerate().flat_map(|(task, tables)| {
        cluster
            .table_statuses(&TaskId::new(name, task), tables)
            .into_iter()
            .map(move |(table, status)| (table, status, Some(task)))
    });
    let resting = entry.plan.resting.iter().map(|table| (table, STOPPED_NOTE));
    let idle = resting
        .chain(entry.plan.leftovers.iter().map(|(table, _)| (table, LEFTOVER_NOTE)))
        .map(|(table, note)| {
            (
                table.clone(),
                TableStatus {
                    state: TableState::Suspended,
                    note: Some(note.into()),
                    ..TableStatus::default()
                },
                None,
            )
        });
    let info = |(id, mut status, task): (TableId, TableStatus, Option<usize>)| {
        let (table, wishes) = (id.to_string(), entry.wishes.get(&id).cloned().unwrap_or_default());
        let unheard = match wishes.suspended {
            true => matches!(status.state, TableState::Replicating | TableState::Loading),
            false => wishes.last_serial() > status.order,
        };
        status.pending |= task.is_some() && unheard;
        let alert = alerts.get(&table).copied().cloned();
        let selected = !leftovers.contains(&id);
        TableInfo { table, selected, lag_ms: lag_ms(status.behind_since_ms), status, task, alert }
    };
    let mut infos: Vec<_> = active.chain(idle).map(info).collect();
    infos.sort_by(|a, b| a.table.cmp(&b.table));
    infos
}

pub async fn list(Named { cluster, name, entry }: Named) -> Json<Vec<TableInfo>> {
    Json(infos(&cluster, &name, &entry))
}

/// Takes the name as it is listed, in any letter case if that is unambiguous, or with both parts
/// in quotes.
pub fn find(Named { name, entry, .. }: &Named, given: &str) -> Reply<TableId> {
    let tables =
        || entry.plan.selected().chain(entry.plan.leftovers.iter().map(|(table, _)| table));
    let mut found: Vec<_> =
        tables().filter(|table| table.to_string() == given || table.quoted() == given).collect();
    if found.is_empty() {
        found.extend(
            tables().filter(|table| table.to_string().to_lowercase() == given.to_lowercase()),
        );
    }
    match found[..] {
        [table] => Ok(table.clone()),
        [] => Err(ErrorMessage::not_found(format!(
            "Connector {name} has no table {given}. Write it as SCHEMA.NAME, and add it to the selection first."
        ))),
        [first, ..] => Err(ErrorMessage::bad_request(format!(
            "{given} can mean several tables. Write it in quotes, as in {}.",
            first.quoted()
        ))),
    }
}

/// Stores what `change` makes of each table's wishes, all or none.
pub async fn wish<T>(
    Named { cluster, name, .. }: &Named,
    tables: &[(TableId, T)],
    change: impl Fn(&mut Wishes, &T, i64) -> spile_api::Result<()>,
) -> Reply<StatusCode> {
    let write = cluster.configs.write(|configs, edit| {
        let entry = existing(configs, name)?;
        for (table, argument) in tables {
            let mut wishes = entry.wishes.get(table).cloned().unwrap_or_default();
            change(&mut wishes, argument, cluster.taken_order(name, entry, table))
                .map_err(|error| ErrorMessage::conflict(error.during(table).to_string()))?;
            edit.wishes(name, table, &wishes);
        }
        Ok(StatusCode::ACCEPTED)
    });
    write.await
}

pub type TablePath = Path<(String, String)>;

async fn give(
    connector: Named,
    Path((_, table)): TablePath,
    order: Option<Order>,
) -> Reply<StatusCode> {
    let table = find(&connector, &table)?;
    if !matches!(order, Some(Order::Stop | Order::Discard))
        && connector.entry.plan.selected().all(|selected| *selected != table)
    {
        return Err(ErrorMessage::conflict(LEFTOVER_NOTE));
    }
    let change = |wishes: &mut Wishes, order: &Option<Order>, taken| match order {
        Some(order) => wishes.add(order.clone(), taken),
        None => {
            wishes.suspended = true;
            Ok(())
        }
    };
    wish(&connector, &[(table, order)], change).await
}

pub async fn load(connector: Named, path: TablePath) -> Reply<StatusCode> {
    give(connector, path, Some(Order::Load)).await
}

pub async fn replicate(
    connector: Named,
    path: TablePath,
    parameters: Parameters,
) -> Reply<StatusCode> {
    give(
        connector,
        path,
        Some(Order::Replicate { history: parameters.flag("history")?.unwrap_or(true) }),
    )
    .await
}

pub async fn suspend(connector: Named, path: TablePath) -> Reply<StatusCode> {
    give(connector, path, None).await
}

pub async fn resume(connector: Named, path: TablePath) -> Reply<StatusCode> {
    give(connector, path, Some(Order::Resume)).await
}

pub async fn stop(connector: Named, path: TablePath, parameters: Parameters) -> Reply<StatusCode> {
    let order =
        if parameters.flag("discard")? == Some(true) { Order::Discard } else { Order::Stop };
    give(connector, path, Some(order)).await
}
