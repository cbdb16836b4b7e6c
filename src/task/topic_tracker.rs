//! For each table of a task: what its topics must still hold, and whether they have lost records.
//!
//! The sender advances the positions and stores them with the table's offset, the monitor compares
//! them with the brokers, and the reader responds to a loss. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::board::TableIndex;
use crate::cluster::offsets::TopicPositions;
use crate::kafka::{PartitionRanges, TopicPosition, TopicState, TopicStates};

/// Bounds the size of an offset when a script routes a table to many topics.
pub const MAX_TRACKED_TOPICS: usize = 100;

/// One table's positions at one moment.
#[derive(Clone, Default)]
pub struct TrackedTopics {
    pub positions: TopicPositions,
    /// Rises when positions are reset, so that a check which began earlier is ignored.
    generation: u64,
    /// An offset of format version 1 has no positions. This says that its topic must exist.
    expects_table_topic: bool,
    /// Whether the positions have changed without a write, so that the offset must be stored.
    is_unsaved: bool,
    /// Lost topics whose recovery is not committed yet. A rollback restores them.
    forgotten: BTreeMap<String, TopicPosition>,
}

impl TrackedTopics {
    pub fn list_topics(&self) -> BTreeSet<&str> {
        let tracked = self.positions.topics.keys().map(String::as_str);
        tracked.chain([self.positions.table_topic.as_str()]).collect()
    }

    /// Returns each topic that `states` shows to have lost records, with the cause.
    pub fn find_losses(&self, states: &TopicStates) -> Vec<(String, String)> {
        let unknown = TopicPosition::default();
        let mut losses = Vec::new();
        for topic in self.list_topics() {
            let position = self.positions.topics.get(topic);
            let position = position.or(self.expects_table_topic.then_some(&unknown));
            if let Some(position) = position.filter(|position| position.loss.is_none())
                && let Some(Ok(state)) = states.get(topic)
                && let Some(cause) = position.find_loss(topic, state.as_ref())
            {
                losses.push((topic.into(), cause));
            }
        }
        losses
    }

    pub fn advance(&mut self, topic: &str, id: Option<&str>, ranges: &PartitionRanges) {
        let topics = &mut self.positions.topics;
        if topics.len() < MAX_TRACKED_TOPICS || topics.contains_key(topic) {
            topics.entry(topic.into()).or_default().advance(topic, id, ranges);
        }
    }

    /// Starts to track an existing table topic that has no position, at its current end.
    fn adopt_table_topic(&mut self, state: &TopicState) {
        let end_offsets = state.end_offsets.iter().map(|offset| offset.unwrap_or(0)).collect();
        let position = TopicPosition { id: state.description.id.clone(), end_offsets, loss: None };
        self.positions.topics.entry(self.positions.table_topic.clone()).or_insert(position);
    }
}

/// The positions of all tables of a task.
#[derive(Default)]
pub struct TopicTracker(Vec<TrackedTopics>);

impl TopicTracker {
    /// Adds the next table. `has_sent_rows` is true if `table_topic` must exist already.
    pub fn add_table(
        &mut self,
        table_topic: String,
        ddl_topic: Option<String>,
        stored: Option<TopicPositions>,
        has_sent_rows: bool,
    ) {
        let expects_table_topic = stored.is_none() && has_sent_rows;
        let mut positions = match stored {
            Some(stored) if stored.table_topic == table_topic => stored,
            _ => TopicPositions { table_topic, ..TopicPositions::default() },
        };
        let ddl_topic = ddl_topic.filter(|topic| *topic != positions.table_topic);
        if let Some(previous) = std::mem::replace(&mut positions.ddl_topic, ddl_topic)
            && positions.ddl_topic.as_ref() != Some(&previous)
        {
            positions.topics.remove(&previous);
        }
        self.0.push(TrackedTopics { positions, expects_table_topic, ..TrackedTopics::default() });
    }

    pub fn get_table(&self, table: TableIndex) -> TrackedTopics {
        self.0[table].clone()
    }

    /// Whether a write to `topic` would give `table` its first position there.
    pub fn is_new_topic(&self, table: TableIndex, topic: &str) -> bool {
        let topics = &self.0[table].positions.topics;
        topics.len() < MAX_TRACKED_TOPICS && !topics.contains_key(topic)
    }

    /// Takes over positions that were committed. A loss that was found meanwhile is kept.
    pub fn record_commit(&mut self, table: TableIndex, committed: TrackedTopics) {
        self.0[table].forgotten.clear();
        let current = &mut self.0[table].positions.topics;
        for (topic, mut position) in committed.positions.topics {
            let known_loss = current.get_mut(&topic).and_then(|known| known.loss.take());
            position.loss = known_loss.or(position.loss);
            current.insert(topic, position);
        }
    }

    /// `checked` is what [`Self::get_table`] returned before `states` were fetched.
    pub fn record_check(
        &mut self,
        table: TableIndex,
        checked: &TrackedTopics,
        states: &TopicStates,
    ) {
        let current = &mut self.0[table];
        if current.generation != checked.generation {
            return;
        }
        for (topic, cause) in checked.find_losses(states) {
            current.positions.topics.entry(topic).or_default().loss.get_or_insert(cause);
            current.is_unsaved = true;
        }
        if current.expects_table_topic
            && let Some(Ok(Some(state))) = states.get(&current.positions.table_topic)
        {
            current.adopt_table_topic(state);
            current.expects_table_topic = false;
            current.is_unsaved = true;
        }
    }

    pub fn take_unsaved(&mut self, table: TableIndex) -> bool {
        std::mem::take(&mut self.0[table].is_unsaved)
    }

    /// Returns each topic of `table` that has lost records, with its position.
    pub fn list_losses(&self, table: TableIndex) -> Vec<(String, TopicPosition)> {
        let topics = self.0[table].positions.topics.iter();
        let lost = topics.filter(|(_, position)| position.loss.is_some());
        lost.map(|(topic, position)| (topic.clone(), position.clone())).collect()
    }

    /// Call it only while no batch of `table` is uncommitted.
    pub fn forget_topic(&mut self, table: TableIndex, topic: &str) {
        let current = &mut self.0[table];
        current.forgotten.extend(current.positions.topics.remove_entry(topic));
        current.generation += 1;
        current.expects_table_topic &= topic != current.positions.table_topic;
    }

    /// Undoes [`Self::forget_topic`] since the last commit of `table`.
    pub fn roll_back(&mut self, table: TableIndex) {
        let current = &mut self.0[table];
        current.positions.topics.append(&mut current.forgotten);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The table has written to `rows` and `ddl`, and `rows` has lost records.
    fn create_tracker(ddl_topic: Option<&str>) -> TopicTracker {
        let lost = TopicPosition { loss: Some("deleted".into()), ..TopicPosition::default() };
        let topics = [("rows".into(), lost), ("ddl".into(), TopicPosition::default())].into();
        let stored =
            TopicPositions { table_topic: "rows".into(), ddl_topic: Some("ddl".into()), topics };
        let mut tracker = TopicTracker::default();
        tracker.add_table("rows".into(), ddl_topic.map(String::from), Some(stored), true);
        tracker
    }

    #[test]
    fn a_previous_ddl_topic_is_not_tracked() {
        for (ddl_topic, expected) in
            [(Some("ddl"), &["ddl", "rows"][..]), (Some("other"), &["rows"]), (None, &["rows"])]
        {
            assert_eq!(
                Vec::from_iter(create_tracker(ddl_topic).get_table(0).list_topics()),
                expected
            );
        }
    }

    #[test]
    fn a_rollback_restores_a_loss_until_its_recovery_is_committed() {
        let mut tracker = create_tracker(None);
        tracker.forget_topic(0, "rows");
        tracker.roll_back(0);
        assert_eq!(tracker.list_losses(0).len(), 1);
        tracker.forget_topic(0, "rows");
        tracker.record_commit(0, tracker.get_table(0));
        tracker.roll_back(0);
        assert_eq!(tracker.list_losses(0), []);
    }
}
