//! Checks that an internal topic still holds what was read from it, and that reading progresses.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use spile_api::{Error, ErrorKind, Result};
use tokio::sync::watch;

use super::log::Progress;
use super::{Ends, TopicPosition, TopicStates, fetch_confirmed_states};

/// The checks of one [`super::Log`].
pub(super) struct Watchdog {
    pub ends: Arc<Ends>,
    pub topic: String,
    pub topic_id: Option<String>,
    pub progress: watch::Sender<Progress>,
}

pub(super) fn create_loss_error(loss: String) -> Error {
    let cause = format!("{loss}, so the state that this worker read from it is invalid");
    Error::new(ErrorKind::Unavailable, cause).remedy(
        "Start the worker again: it reads what the topic holds now. Then check the connectors and their offsets.",
    )
}

impl Watchdog {
    /// Blocks. Returns the end offset of each partition whose leader answered.
    /// A topic that has lost records is a fatal error of the log.
    pub fn check_topic(&self) -> Result<Vec<Option<i64>>> {
        let topic = self.topic.as_str();
        let end_offsets = self.progress.borrow().positions.clone();
        let position = TopicPosition { id: self.topic_id.clone(), end_offsets, loss: None };
        let find_change = |states: &TopicStates| {
            let state = states.get(topic)?.as_ref().ok()?.as_ref();
            // Producers would hash keys to partitions that this worker does not read.
            let has_grown =
                state.is_some_and(|state| state.end_offsets.len() > position.end_offsets.len());
            let loss = position.find_loss(topic, state);
            loss.or_else(|| has_grown.then(|| format!("Partitions were added to topic {topic}")))
        };
        let mut states =
            fetch_confirmed_states(&self.ends, &[topic], |states| find_change(states).is_some())?;
        if let Some(change) = find_change(&states) {
            let error = create_loss_error(change);
            self.progress.send_modify(|progress| progress.fatal_error = Some(error.clone()));
            return Err(error);
        }
        let state = states.remove(topic).transpose()?.flatten();
        Ok(state.map(|state| state.end_offsets).unwrap_or_default())
    }

    /// Blocks until the log is dropped. Sends to `stalls` when the consumer must be recreated.
    pub fn run(&self, interval: Duration, stalls: &mpsc::SyncSender<()>) {
        let topic = self.topic.as_str();
        while !self.progress.is_closed() {
            let previous_positions = self.progress.borrow().positions.clone();
            let end_offsets = self.check_topic().unwrap_or_default();
            std::thread::sleep(interval);
            let positions = self.progress.borrow().positions.clone();
            let mut open_transaction = None;
            for (partition, end_offset) in end_offsets.into_iter().enumerate() {
                let offset = positions[partition];
                let end_offset = end_offset.unwrap_or(offset);
                if offset > previous_positions[partition] || offset >= end_offset {
                    continue;
                }
                let found = self.ends.find_open_transaction(topic, partition, offset, end_offset);
                let Some(error) = found else {
                    tracing::info!(
                        topic,
                        partition,
                        offset,
                        end_offset,
                        "consumer stalled; recreating it"
                    );
                    let _ = stalls.try_send(());
                    break;
                };
                tracing::warn!(
                    topic,
                    partition,
                    offset,
                    end_offset,
                    "an open transaction blocks reading"
                );
                open_transaction = Some(error);
            }
            self.progress.send_modify(|progress| progress.open_transaction = open_transaction);
        }
    }
}
