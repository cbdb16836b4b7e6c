//! Compares a connector's topics with its source. Each table's task does the work.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{ErrorMessage, Reply};
use super::request::{Body, Named, existing};
use super::tables;
use crate::clock::now_ms;
use crate::cluster::configs::{Entry, Target};
use crate::cluster::orders::Order;
use crate::cluster::status::TableState;
use crate::verify::{Request, Verdict, Verification};

/// The condition is part of each offset that the table commits.
const MAX_CONDITION_BYTES: usize = 4000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewVerification {
    /// `SCHEMA.NAME`. Without it, every table that has not been stopped.
    table: Option<String>,
    /// An SQL condition on that table's rows.
    #[serde(rename = "where")]
    condition: Option<String>,
    /// Whether to send the differences.
    #[serde(default)]
    repair: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct VerificationInfo {
    id: String,
    done: bool,
    tables: Vec<TableVerification>,
}

#[derive(Serialize, JsonSchema)]
pub struct TableVerification {
    table: String,
    #[serde(flatten)]
    verification: Verification,
}

/// Each table keeps only its last one.
fn all(Named { cluster, name, .. }: &Named, entry: &Entry) -> BTreeMap<String, VerificationInfo> {
    let (mut all, wishes): (BTreeMap<_, VerificationInfo>, BTreeMap<_, _>) = (
        BTreeMap::new(),
        entry.wishes.iter().map(|(table, wishes)| (table.to_string(), wishes)).collect(),
    );
    for tables::TableInfo { table, status, .. } in tables::infos(cluster, name, entry) {
        let asked = wishes
            .get(&table)
            .into_iter()
            .flat_map(|wishes| wishes.after(status.order))
            .filter_map(|(_, order)| match order {
                Order::Verify(request) => Some(Verification::of(request.clone(), Verdict::Waiting)),
                _ => None,
            });
        // A table that fails has heard its orders without taking them up.
        let unanswered = wishes
            .get(&table)
            .filter(|_| status.state == TableState::Failed)
            .into_iter()
            .flat_map(|wishes| &wishes.orders)
            .filter_map(|(serial, order)| match order {
                Order::Verify(request)
                    if *serial <= status.order
                        && status
                            .verification
                            .as_ref()
                            .is_none_or(|last| last.request.id < request.id) =>
                {
                    Some(Verification::of(request.clone(), Verdict::Running))
                }
                _ => None,
            });
        let Some(mut verification) =
            asked.chain(unanswered).last().or(status.verification.map(|last| *last))
        else {
            continue;
        };
        if let Some(error) = status.error.filter(|_| {
            status.state == TableState::Failed && verification.state == Verdict::Running
        }) {
            (verification.state, verification.reason) =
                (Verdict::Unknown, Some(format!("The table has failed: {error}")));
        }
        let id = verification.request.id.clone();
        let info = all.entry(id.clone()).or_insert(VerificationInfo {
            id,
            done: true,
            tables: Vec::new(),
        });
        info.done &= verification.is_done();
        info.tables.push(TableVerification { table, verification });
    }
    all
}

pub async fn list(connector: Named) -> Json<Vec<VerificationInfo>> {
    Json(all(&connector, &connector.entry).into_values().collect())
}

pub async fn read(
    connector: Named,
    Path((_, id)): Path<(String, String)>,
) -> Reply<Json<VerificationInfo>> {
    let gone = || {
        ErrorMessage::not_found(format!(
            "There is no verification {id}. A table keeps only its last one."
        ))
    };
    all(&connector, &connector.entry).remove(&id).map(Json).ok_or_else(gone)
}

pub async fn create(
    connector: Named,
    Body(NewVerification { table, condition, repair }): Body<NewVerification>,
) -> Reply<(StatusCode, Json<VerificationInfo>)> {
    let Named { cluster, name, entry } = &connector;
    if let Some(condition) = &condition {
        if table.is_none() || condition.len() > MAX_CONDITION_BYTES {
            return Err(ErrorMessage::bad_request(format!(
                "A condition needs a table, and can have {MAX_CONDITION_BYTES} bytes."
            )));
        }
        crate::transform::parse_condition(condition).map_err(ErrorMessage::bad_request)?;
    }
    let named = table.map(|table| tables::find(&connector, &table)).transpose()?;
    let states: BTreeMap<_, _> = tables::infos(cluster, name, entry)
        .into_iter()
        .map(|info| (info.table, info.status.state))
        .collect();
    let is_wanted = |table: &&spile_api::TableId| {
        named
            .as_ref()
            .map_or(states.get(&table.to_string()) != Some(&TableState::Stopped), |named| {
                named == *table
            })
    };
    let targets: Vec<_> =
        entry.plan.selected().filter(is_wanted).map(|table| (table.clone(), ())).collect();
    if entry.target() != Target::Started || entry.maintenance || targets.is_empty() {
        return Err(ErrorMessage::conflict(
            "Only the selected tables of a running connector can be verified, and not during maintenance.",
        ));
    }
    if let Some((table, ())) = targets
        .iter()
        .find(|(table, ())| entry.wishes.get(table).is_some_and(|wishes| wishes.suspended))
    {
        return Err(ErrorMessage::conflict(format!(
            "{table} is suspended. Resume it, or name another table."
        )));
    }
    let request =
        Request { id: format!("{}-{:04x}", now_ms(), rand::random::<u16>()), condition, repair };
    tables::wish(&connector, &targets, |wishes, (), taken| {
        wishes.add(Order::Verify(request.clone()), taken)
    })
    .await?;
    let entry = existing(&cluster.configs.known(), name)?.clone();
    let info = all(&connector, &entry)
        .remove(&request.id)
        .ok_or_else(|| ErrorMessage::conflict("Another verification has replaced it."))?;
    Ok((StatusCode::ACCEPTED, Json(info)))
}
