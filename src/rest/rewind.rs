//! Rewinds a table or a connector, after asking the source whether that is within reach.

use axum::extract::Path;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use spile_api::{Position, TableId};

use super::error::{ErrorMessage, Reply};
use super::offsets::OffsetEntry;
use super::request::{Body, Named};
use super::tables::{self, TablePath};
use crate::clock::now_ms;
use crate::cluster::READ_LIMIT;
use crate::cluster::offsets::Partition;
use crate::cluster::orders::{Moment, Order};

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Time {
    Milliseconds(i64),
    Rfc3339(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TableTarget {
    Timestamp(Time),
    /// Members of the table's offset, such as `batch` and `seq`.
    Position(Position),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ConnectorTarget {
    /// For every table that records.
    Timestamp(Time),
    /// As an earlier GET of the offsets returned them.
    Offsets(Vec<OffsetEntry>),
}

impl Time {
    fn moment(&self) -> Reply<Moment> {
        let time = match self {
            Self::Milliseconds(time) => jiff::Timestamp::from_millisecond(*time),
            Self::Rfc3339(text) => text.trim().parse(),
        };
        let time_ms = time
            .ok()
            .map(jiff::Timestamp::as_millisecond)
            .filter(|time| (0..=now_ms()).contains(time));
        let form = "Write a time in the past, with its zone, as in 2027-01-04T09:30:00+01:00, or as milliseconds since 1970.";
        time_ms.map(Moment::TimeMs).ok_or_else(|| ErrorMessage::bad_request(form))
    }
}

pub async fn table(
    connector: Named,
    Path((_, table)): TablePath,
    Body(target): Body<TableTarget>,
) -> Reply<StatusCode> {
    let moment = match target {
        TableTarget::Timestamp(time) => time.moment()?,
        TableTarget::Position(members) => Moment::Position(members),
    };
    connector.cluster.offsets.read_to_end(READ_LIMIT).await?;
    rewind(&connector, vec![(tables::find(&connector, &table)?, moment)]).await
}

pub async fn connector(connector: Named, Body(target): Body<ConnectorTarget>) -> Reply<StatusCode> {
    connector.cluster.offsets.read_to_end(READ_LIMIT).await?;
    let targets: Vec<_> = match target {
        ConnectorTarget::Timestamp(time) => {
            let (moment, offsets) = (time.moment()?, connector.cluster.offsets.state.borrow());
            let records = |table: &&TableId| {
                offsets
                    .get(&connector.name, &partition(&connector, table))
                    .is_some_and(|offset| offset.is_recorded())
            };
            connector
                .entry
                .plan
                .selected()
                .filter(records)
                .map(|table| (table.clone(), moment.clone()))
                .collect()
        }
        ConnectorTarget::Offsets(entries) => {
            let recorded = entries.into_iter().filter_map(|entry| {
                Some((entry.partition, entry.offset.filter(|offset| offset.is_recorded())?))
            });
            recorded
                .map(|(partition, offset)| {
                    (
                        TableId::new(partition.schema, partition.table),
                        Moment::Position(offset.position),
                    )
                })
                .collect()
        }
    };
    if targets.is_empty() {
        return Err(ErrorMessage::conflict("None of these tables is replicating."));
    }
    rewind(&connector, targets).await
}

fn partition(connector: &Named, table: &TableId) -> Partition {
    Partition::new(connector.entry.setting("topic.prefix"), table)
}

async fn rewind(connector: &Named, targets: Vec<(TableId, Moment)>) -> Reply<StatusCode> {
    let Named { cluster, name, entry } = connector;
    let config = connector.config()?;
    let gate = cluster.get_connector_gate(name, entry);
    // Under this epoch it could take no table over.
    let login =
        gate.pass(|credentials| async move { credentials.connector.source(i64::MIN).await });
    let mut source = login.await.map_err(|error| config.redact(error))?;
    for (table, moment) in &targets {
        let offset =
            cluster.offsets.state.borrow().get(name, &partition(connector, table)).cloned();
        let Some(offset) = offset.filter(|offset| {
            offset.is_recorded()
                && offset.queue.is_empty()
                && entry.plan.selected().any(|other| other == table)
        }) else {
            return Err(ErrorMessage::conflict(format!(
                "{table} is not replicating, or waits for a load. Rewind it afterwards."
            )));
        };
        source.locate(&offset.position, &moment.target()).await.map_err(|error| {
            let error = config.redact(error).during(table);
            if error.kind.is_passing() {
                error.into()
            } else {
                ErrorMessage::bad_request(error.to_string())
            }
        })?;
    }
    tables::wish(connector, &targets, |wishes, moment, taken| {
        wishes.add(Order::Rewind(moment.clone()), taken)
    })
    .await
}
