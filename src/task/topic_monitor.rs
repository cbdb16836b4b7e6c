//! Compares a task's topics with their committed positions, and audits their configs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use spile_api::Result;

use super::board::{Board, TableIndex};
use super::topic_tracker::{MAX_TRACKED_TOPICS, TrackedTopics};
use crate::clock::rest_after;
use crate::cluster::Cluster;
use crate::kafka::{TopicStates, TopicWarning, WarningKind, blocking, fetch_confirmed_states};

/// A topic's configs are a far larger response than its end offsets.
const CHECKS_PER_AUDIT: u32 = 6;

/// The periodic check of one task's topics.
#[derive(Clone)]
pub struct TopicMonitor {
    pub cluster: Arc<Cluster>,
    pub board: Arc<Board>,
}

/// The outcome of the last audit of each topic.
type Audits = BTreeMap<String, Vec<TopicWarning>>;

fn create_unchecked_warning(topic: &str, reason: impl std::fmt::Display) -> TopicWarning {
    let message = format!("Topic {topic} is not checked for lost records: {reason}");
    TopicWarning { topic: topic.into(), kind: WarningKind::Unchecked, message }
}

fn find_unchecked_partition(topic: &str, states: &TopicStates) -> Option<TopicWarning> {
    let Some(Ok(Some(state))) = states.get(topic) else { return None };
    let partition = state.end_offsets.iter().position(Option::is_none)?;
    Some(create_unchecked_warning(
        topic,
        format!("no broker returned the end offset of partition {partition}"),
    ))
}

impl TopicMonitor {
    /// Records the losses of `tables` in the topic tracker. If Kafka does not answer, a write
    /// still finds them: its offset is below the committed end offset, or its topic has another id.
    pub async fn check_tables(&self, tables: Vec<TableIndex>) {
        let monitor = self.clone();
        if let Err(error) = blocking(move || monitor.check_positions(&tables)).await {
            tracing::warn!(%error, "cannot check topics for lost records");
        }
    }

    /// Never returns.
    pub async fn run(&self, interval: Duration) {
        let mut audits = Audits::new();
        for round in 0_u32.. {
            tokio::time::sleep(interval).await;
            if round % CHECKS_PER_AUDIT == 0 {
                audits.clear();
            }
            let (monitor, start) = (self.clone(), Instant::now());
            audits = blocking(move || {
                monitor.run_round(&mut audits);
                audits
            })
            .await;
            tokio::time::sleep(rest_after(start.elapsed())).await;
        }
    }

    fn check_positions(&self, tables: &[TableIndex]) -> Result<TopicStates> {
        let get_table = |&index| self.board.topics.lock().get_table(index);
        let checked: Vec<_> = tables.iter().map(get_table).collect();
        let topics: BTreeSet<_> = checked.iter().flat_map(TrackedTopics::list_topics).collect();
        let shows_loss =
            |states: &_| checked.iter().any(|table| !table.find_losses(states).is_empty());
        let ends = &self.cluster.offsets.ends;
        let states = fetch_confirmed_states(ends, &Vec::from_iter(topics), shows_loss)?;
        for (&index, table) in tables.iter().zip(&checked) {
            self.board.topics.lock().record_check(index, table, &states);
        }
        Ok(states)
    }

    fn run_round(&self, audits: &mut Audits) {
        let tables: Vec<_> = (0..self.board.tables.len()).collect();
        let outcome = self
            .check_positions(&tables)
            .and_then(|states| self.audit_new_topics(&states, audits).map(|()| states));
        for index in tables {
            let tracked = self.board.topics.lock().get_table(index);
            let table_topic = &tracked.positions.table_topic;
            let topics = tracked.list_topics();
            let mut warnings: Vec<_> =
                topics.iter().filter_map(|topic| audits.get(*topic)).flatten().cloned().collect();
            match &outcome {
                Ok(states) => warnings.extend(
                    topics.iter().filter_map(|topic| find_unchecked_partition(topic, states)),
                ),
                Err(error) => warnings.push(create_unchecked_warning(table_topic, error)),
            }
            if tracked.positions.topics.len() >= MAX_TRACKED_TOPICS {
                let message = format!(
                    "Only {MAX_TRACKED_TOPICS} of the topics that this table writes to are checked for lost records."
                );
                let kind = WarningKind::Unchecked;
                warnings.push(TopicWarning { topic: table_topic.clone(), kind, message });
            }
            self.board.set_warnings(index, warnings);
        }
    }

    fn audit_new_topics(&self, states: &TopicStates, audits: &mut Audits) -> Result<()> {
        if self.cluster.config.embedded_broker {
            return Ok(());
        }
        let mut warnings = Vec::new();
        let mut descriptions = Vec::new();
        for (topic, state) in states.iter().filter(|(topic, _)| !audits.contains_key(*topic)) {
            match state {
                Ok(Some(state)) => descriptions.push((topic.as_str(), &state.description)),
                Ok(None) => {}
                Err(error) => warnings.push(create_unchecked_warning(topic, error)),
            }
        }
        let expected_replica_count = self.cluster.replication.expected_count;
        warnings.extend(self.cluster.admin.audit_topics(&descriptions, expected_replica_count)?);
        audits.extend(descriptions.iter().map(|(topic, _)| (topic.to_string(), Vec::new())));
        for warning in warnings {
            audits.entry(warning.topic.clone()).or_default().push(warning);
        }
        Ok(())
    }
}
