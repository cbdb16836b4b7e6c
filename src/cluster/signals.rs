//! Turns the records of Debezium's Kafka signal topic into orders. The orders and the place in the
//! topic are stored together, so each signal counts once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::Deserialize;
use spile_api::settings::{Patterns, Properties, SettingType};
use spile_api::{Error, ErrorKind, Result, Slice, TableId};

use super::Cluster;
use super::loops::LoopHealth;
use super::orders::Order;
use crate::kafka::{Context, blocking, partition_count};
use crate::settings::connector::ConnectorConfig;
use crate::settings::topics::TopicKind;

const POLL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(2);
const MAX_FILTER_BYTES: usize = 20_000;

#[derive(Deserialize)]
struct Signal {
    r#type: String,
    #[serde(default)]
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
struct Data {
    r#type: Option<String>,
    data_collections: Option<Vec<String>>,
    additional_conditions: Vec<Condition>,
    /// Spile splits by the table's own key.
    #[serde(rename = "surrogate-key")]
    _surrogate_key: Option<String>,
    message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct Condition {
    data_collection: String,
    filter: String,
}

/// As in Debezium, a name is a regular expression, or has both parts in quotes.
fn matcher(name: &str) -> Result<impl Fn(&TableId) -> bool, String> {
    let pattern = Patterns::parse(name).map_err(|reason| format!("{name}: {reason}"))?;
    Ok(move |table: &TableId| pattern.matches(&table.to_string()) || table.quoted() == name)
}

fn interpret(value: &[u8], tables: &[TableId]) -> Result<Vec<(TableId, Order)>, String> {
    let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
    let Signal { r#type, data } =
        serde_json::from_slice(value).map_err(|error| format!("It is not a signal: {error}"))?;
    let names = match r#type.to_ascii_lowercase().as_str() {
        "execute-snapshot" => data.data_collections.unwrap_or_default(),
        "stop-snapshot" => data.data_collections.unwrap_or(vec![".*".into()]),
        "log" => {
            tracing::info!(message = data.message, "signal");
            return Ok(Vec::new());
        }
        other => {
            return Err(format!(
                "{other} is not execute-snapshot, stop-snapshot or log. To pause a load, suspend its table"
            ));
        }
    };
    let names = names.iter().map(|name| matcher(name)).collect::<Result<Vec<_>, _>>()?;
    let mut conditions = Vec::new();
    for Condition { data_collection, filter } in &data.additional_conditions {
        let applies = matcher(data_collection)?;
        // Without its condition, a large table would be read whole.
        if filter.len() > MAX_FILTER_BYTES || !tables.iter().any(&applies) {
            return Err(format!(
                "The condition for {data_collection} matches no table, or is longer than {MAX_FILTER_BYTES} bytes"
            ));
        }
        conditions.push((applies, filter));
    }
    let blocking = data.r#type.is_some_and(|kind| kind.eq_ignore_ascii_case("blocking"));
    let order = |table: &TableId| match conditions.iter().find(|(applies, _)| applies(table)) {
        _ if r#type.eq_ignore_ascii_case("stop-snapshot") => Order::StopSnapshots,
        None if blocking => Order::Snapshot(Slice::All),
        condition => {
            Order::Snapshot(Slice::Matching(condition.map(|(_, filter)| filter.to_string())))
        }
    };
    let named = tables.iter().filter(|table| names.iter().any(|matches| matches(table)));
    let orders: Vec<_> = named.map(|table| (table.clone(), order(table))).collect();
    Some(orders)
        .filter(|orders| !orders.is_empty())
        .ok_or_else(|| "Its data-collections match none of the connector's tables".into())
}

pub(super) async fn run(
    cluster: &Arc<Cluster>,
    stored: &Properties,
    health: Arc<LoopHealth>,
) -> Result<()> {
    let config = ConnectorConfig::from_stored(stored, &cluster.config, &cluster.kafka_cluster_id)?;
    let Some(topic) = &config.side_topics.signal else { return Ok(()) };
    let Err(error) = listen(cluster, &config, topic, &health).await;
    Err(error)
}

fn next_offsets(stored: Option<&(String, BTreeMap<i32, i64>)>, topic: &str) -> BTreeMap<i32, i64> {
    stored
        .filter(|(stored, _)| stored == topic)
        .map(|(_, offsets)| offsets.clone())
        .unwrap_or_default()
}

async fn listen(
    cluster: &Arc<Cluster>,
    config: &ConnectorConfig,
    topic: &str,
    health: &LoopHealth,
) -> Result<std::convert::Infallible> {
    let name = &config.common.name;
    let mut offsets = next_offsets(
        cluster.configs.known().connector(name).and_then(|entry| entry.signals.as_ref()),
        topic,
    );
    let (shared, spec) = (Arc::clone(cluster), config.topics.spec(topic, TopicKind::Side));
    let assign = move || -> Result<_> {
        let consumer: BaseConsumer<Context> = shared.config.internal_client.create(&[
            ("client.id", "spile-signals".into()),
            // librdkafka wants a group even for assigned partitions. It is never joined.
            ("group.id", shared.config.cluster.group.to_string()),
            ("enable.auto.commit", "false".into()),
            ("auto.offset.reset", "earliest".into()),
            // The end of a partition proves that a fetch works.
            ("enable.partition.eof", "true".into()),
        ])?;
        consumer.poll(Duration::ZERO);
        let partitions =
            shared.ensure_topic(&spec, || partition_count(consumer.client(), &spec.name))?;
        // A topic that was made anew starts below the stored offsets.
        let is_past_end = |partition, next| {
            consumer.fetch_watermarks(&spec.name, partition, RETRY).is_ok_and(|(_, end)| next > end)
        };
        let is_new =
            offsets.extract_if(.., |partition, next| is_past_end(*partition, *next)).count() > 0;
        let mut list = TopicPartitionList::new();
        let assigned = (0..partitions as i32)
            .try_for_each(|partition| {
                list.add_partition_offset(
                    &spec.name,
                    partition,
                    offsets.get(&partition).copied().map_or(Offset::Beginning, Offset::Offset),
                )
            })
            .and_then(|()| consumer.assign(&list));
        assigned.map_err(|error| {
            consumer.context().explain(&format!("Reading {}", spec.name), &error)
        })?;
        Ok((Arc::new(consumer), is_new.then_some(offsets)))
    };
    let ((consumer, reset), prefix) = (blocking(assign).await?, config.format.prefix.to_string());
    if let Some(offsets) = reset {
        let store = cluster.configs.write(|_, edit| {
            edit.signals(name, topic, &offsets);
            Ok::<_, Error>(())
        });
        store.await?;
    }
    loop {
        // The tables that a signal names must be known first.
        let mut configs = cluster.configs.log.state.clone();
        drop(
            configs
                .wait_for(|configs| {
                    configs
                        .connector(name)
                        .is_some_and(|entry| entry.plan.selected().next().is_some())
                })
                .await,
        );
        let consumer = Arc::clone(&consumer);
        let poll = move || match consumer.poll(POLL)? {
            Ok(message) => Some(Ok(Some(message.detach()))),
            Err(KafkaError::PartitionEOF(_)) => Some(Ok(None)),
            Err(error) => Some(Err(consumer.context().explain("Reading the signal topic", &error))),
        };
        let Some(polled) = blocking(poll).await else { continue };
        match polled? {
            Some(message) if message.key() == Some(prefix.as_bytes()) => {
                obey(cluster, name, &message).await?
            }
            Some(message) => tracing::info!(
                connector = name,
                offset = message.offset(),
                "ignored a signal whose key is not topic.prefix"
            ),
            None => {}
        }
        health.report_success();
    }
}

async fn obey(cluster: &Cluster, name: &str, message: &OwnedMessage) -> Result<()> {
    let refuse = |reason: &dyn std::fmt::Display| tracing::error!(connector = name, offset = message.offset(), %reason, "ignored a signal");
    let write = cluster.configs.write(|configs, edit| {
        let Some(entry) = configs.connector(name) else { return Ok(()) };
        let mut offsets = next_offsets(entry.signals.as_ref(), message.topic());
        if offsets
            .insert(message.partition(), message.offset() + 1)
            .is_some_and(|next| next > message.offset())
        {
            return Err(Error::new(
                ErrorKind::Outdated,
                "Another leader has read this signal, or the topic is new",
            ));
        }
        edit.signals(name, message.topic(), &offsets);
        let tables: Vec<_> = entry.plan.selected().cloned().collect();
        for (table, order) in interpret(message.payload().unwrap_or_default(), &tables)
            .inspect_err(|reason| refuse(reason))
            .unwrap_or_default()
        {
            let mut wishes = entry.wishes.get(&table).cloned().unwrap_or_default();
            match wishes.add(order, cluster.taken_order(name, entry, &table)) {
                Ok(()) => edit.wishes(name, &table, &wishes),
                Err(error) => refuse(&error.during(table)),
            }
        }
        Ok::<_, Error>(())
    });
    write.await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_name_tables_by_pattern_or_in_quotes_and_mistakes_are_refused() {
        let tables = ["A", "B"].map(|name| TableId::new("S", name));
        for (kind, data, expected) in [
            ("execute-snapshot", r#""data-collections":["s.a"]"#, "A Snapshot(Matching(None))"),
            (
                "execute-snapshot",
                r#""type":"BLOCKING","data-collections":["\"S\".\"B\""]"#,
                "B Snapshot(All)",
            ),
            (
                "execute-snapshot",
                r#""data-collections":["S.*"],"additional-conditions":[{"data-collection":"S.B","filter":"X = 1"}]"#,
                r#"A Snapshot(Matching(None)), B Snapshot(Matching(Some("X = 1")))"#,
            ),
            ("stop-snapshot", "", "A StopSnapshots, B StopSnapshots"),
            ("execute-snapshot", "", "Its data-collections match none"),
            (
                "execute-snapshot",
                r#""data-collections":["S.A"],"additional-condition":"X = 1""#,
                "It is not a signal: unknown field",
            ),
            (
                "execute-snapshot",
                r#""data-collections":["S.A"],"additional-conditions":[{"data-collection":"A","filter":"X = 1"}]"#,
                "The condition for A",
            ),
            ("pause-snapshot", "", "pause-snapshot is not"),
        ] {
            let outcome =
                interpret(format!(r#"{{"type":"{kind}","data":{{{data}}}}}"#).as_bytes(), &tables)
                    .map(|orders| {
                        orders
                            .iter()
                            .map(|(table, order)| format!("{} {order:?}", table.table))
                            .collect::<Vec<_>>()
                            .join(", ")
                    });
            assert!(
                outcome.as_ref().map_or_else(
                    |reason| reason.starts_with(expected),
                    |orders| orders == expected
                ),
                "{outcome:?}"
            );
        }
    }
}
