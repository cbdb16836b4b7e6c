//! A topic's identity and end offsets at one time, and the check that Kafka still has that much.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spile_api::Result;

use super::{Ends, PartitionRanges, TopicDescription};

/// A broker with stale metadata reports an existing topic as unknown, so a loss must be seen twice,
/// on two brokers.
const CONFIRMATION_DELAY: Duration = Duration::from_secs(1);

/// A lower bound of what a topic holds. It is stored in offsets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicPosition {
    /// `None` if the brokers have no topic ids.
    pub id: Option<String>,
    /// Indexed by partition: the offset after the last known record.
    pub end_offsets: Vec<i64>,
    /// How the topic lost records. It is kept, because later writes can hide a truncation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<String>,
}

/// A topic as the brokers show it now.
pub struct TopicState {
    pub description: TopicDescription,
    /// Indexed by partition. `None` where no leader answered.
    pub end_offsets: Vec<Option<i64>>,
}

/// The result for each requested topic. `Ok(None)` means that it does not exist.
pub type TopicStates = BTreeMap<String, Result<Option<TopicState>>>;

fn describe_recreation(topic: &str) -> String {
    format!("Topic {topic} was deleted and created again")
}

fn describe_truncation(topic: &str, partition: usize, actual: i64, expected: i64) -> String {
    format!(
        "Partition {topic}-{partition} was truncated to offset {actual}, below the committed offset {expected}"
    )
}

impl TopicPosition {
    /// Returns how `topic` has lost records. `state` must have been fetched after this position.
    pub fn find_loss(&self, topic: &str, state: Option<&TopicState>) -> Option<String> {
        let Some(state) = state else { return Some(format!("Topic {topic} was deleted")) };
        let partition_count = state.description.partitions.len();
        if state.description.has_different_id(self.id.as_deref())
            || partition_count < self.end_offsets.len()
        {
            return Some(describe_recreation(topic));
        }
        let mut partitions = self.end_offsets.iter().zip(&state.end_offsets).enumerate();
        partitions.find_map(|(partition, (&expected, &actual))| {
            let actual = actual?;
            (actual < expected).then(|| describe_truncation(topic, partition, actual, expected))
        })
    }

    /// Moves past newly written records. A record below the known end offset proves a loss.
    pub fn advance(&mut self, topic: &str, id: Option<&str>, ranges: &PartitionRanges) {
        if self.id.as_deref().zip(id).is_some_and(|(known, current)| known != current) {
            self.loss.get_or_insert_with(|| describe_recreation(topic));
        }
        self.id = id.map(String::from);
        self.end_offsets.resize(self.end_offsets.len().max(ranges.len()), 0);
        for (partition, (end, range)) in self.end_offsets.iter_mut().zip(ranges).enumerate() {
            let Some(range) = range else { continue };
            if range.start < *end && self.loss.is_none() {
                self.loss = Some(describe_truncation(topic, partition, range.start, *end));
            }
            *end = range.end;
        }
    }
}

/// Blocks. Fetches the states of `topics`, a second time if `shows_loss` holds for the first result.
pub fn fetch_confirmed_states(
    ends: &Ends,
    topics: &[&str],
    shows_loss: impl Fn(&TopicStates) -> bool,
) -> Result<TopicStates> {
    let states = ends.fetch_topic_states(topics)?;
    if !shows_loss(&states) {
        return Ok(states);
    }
    std::thread::sleep(CONFIRMATION_DELAY);
    ends.switch_broker(topics[0]);
    ends.fetch_topic_states(topics)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::describe::PartitionDescription;

    fn create_position() -> TopicPosition {
        TopicPosition { id: Some("a".into()), end_offsets: vec![5, 7], loss: None }
    }

    #[test]
    fn a_missing_replaced_or_truncated_topic_is_a_loss() {
        let partition =
            PartitionDescription { has_leader: true, replica_count: 1, in_sync_replica_count: 1 };
        for (id, end_offsets, expected) in [
            (Some("a"), vec![Some(5), Some(9), Some(0)], None),
            (None, vec![Some(5), None], None),
            (Some("b"), vec![Some(9), Some(9)], Some("created again")),
            (None, vec![Some(9)], Some("created again")),
            (Some("a"), vec![None, Some(6)], Some("t-1 was truncated to offset 6")),
        ] {
            let description = TopicDescription {
                id: id.map(String::from),
                partitions: vec![partition; end_offsets.len()],
                is_write_denied: false,
            };
            let state = TopicState { description, end_offsets };
            let loss = create_position().find_loss("t", Some(&state));
            assert_eq!(loss.is_some(), expected.is_some(), "{loss:?}");
            assert!(loss.unwrap_or_default().contains(expected.unwrap_or_default()));
        }
        assert_eq!(create_position().find_loss("t", None).unwrap(), "Topic t was deleted");
    }

    #[test]
    fn a_write_below_the_end_offset_is_a_loss_that_later_writes_do_not_hide() {
        let mut position = create_position();
        position.advance("t", Some("a"), &vec![None, Some(7..8), Some(0..2)]);
        assert_eq!((&position.end_offsets[..], &position.loss), (&[5, 8, 2][..], &None));
        position.advance("t", Some("a"), &vec![Some(4..20)]);
        position.advance("t", Some("a"), &vec![Some(21..22)]);
        assert!(position.loss.unwrap().contains("t-0 was truncated to offset 4"));

        let mut position = create_position();
        position.advance("t", Some("b"), &vec![Some(9..10)]);
        assert!(position.loss.unwrap().contains("created again"));
    }
}
