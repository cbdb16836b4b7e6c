//! What a task holds of one table, and how orders and events change its offset. No I/O.

use std::sync::Arc;

use spile_api::{Schema, Slice};
use tokio::time::Instant;

use super::compare::Comparing;
use super::load::Load;
use crate::clock::{Backoff, now_ms};
use crate::cluster::offsets::{Mode, TableOffset};
use crate::cluster::orders::{Order, Wishes};
use crate::settings::connector::ConnectorConfig;
use crate::settings::lifecycle::SnapshotMode;
use crate::transform::Pipeline;
use crate::verify::{Verdict, Verification};

/// Further signals wait in the config topic, which keeps the offset small.
const MAX_QUEUED_SLICES: usize = 4;

pub fn default_mode(config: &ConnectorConfig) -> Mode {
    if config.life.snapshot_mode == SnapshotMode::InitialOnly {
        Mode::Load
    } else {
        Mode::Replicate
    }
}

fn next_order(wishes: &Wishes, offset: &TableOffset) -> Option<(i64, Order)> {
    let has_room = |(_, order): &&(i64, Order)| {
        !matches!(order, Order::Snapshot(_)) || offset.queue.len() < MAX_QUEUED_SLICES
    };
    wishes.after(offset.order).next().filter(has_room).cloned()
}

pub struct Table {
    /// What the batches read so far reach.
    pub offset: TableOffset,
    /// Whether `offset` has changed since the last batch.
    pub unsent: bool,
    pub wishes: Wishes,
    default_mode: Mode,
    /// The source's, while the table is open.
    pub schema: Option<Arc<Schema>>,
    /// For `schema`, once its topic and encoder are ready too.
    pub pipeline: Option<Arc<Pipeline>>,
    /// Whether its topics have been asked for ahead of its turn.
    pub foreseen: bool,
    pub comparing: Option<Comparing>,
    pub next_verification_ms: Option<i64>,
    /// Whether the source has been told to end the recording.
    pub finishing: bool,
    pub failed: bool,
    /// Whether the row store's copy holds more than has been queued.
    pub store_ahead: bool,
    /// Whether its topic lacks rows, so that differences from it would mean nothing.
    pub store_lost: bool,
    /// How far the row store has been searched for rows to delete.
    pub leftover_cursor: Option<i64>,
    pub load: Option<Load>,
    pub next_load_ms: Option<i64>,
    pub has_backlog: bool,
    /// Whether the last poll's backlog could not be read.
    pub stuck: bool,
    /// With scheduled replication: the start of the run that is still to be finished.
    pub run_since_ms: Option<i64>,
    /// Until then the table is polled at the busy interval.
    pub busy_until: Instant,
    /// It takes no step until then.
    pub resting_until: Option<Instant>,
    pub in_trouble: bool,
    pub backoff: Backoff,
    /// The offset that the table was last rolled back to, and the backoff of repeated rollbacks.
    pub last_rollback: Option<(Option<TableOffset>, Backoff)>,
}

impl Table {
    pub fn new(config: &ConnectorConfig, stored: Option<TableOffset>) -> Self {
        let (default_mode, life) = (default_mode(config), &config.life);
        let copies = default_mode == Mode::Load;
        let mut offset = stored.clone().unwrap_or_else(|| TableOffset {
            load_skipped: matches!(
                life.snapshot_mode,
                SnapshotMode::NoData | SnapshotMode::Recovery
            ),
            queue: Vec::from_iter(copies.then_some(Slice::All)),
            removing: copies,
            ..TableOffset::default()
        });
        offset.load_scheduled_ms =
            life.load_schedule.as_ref().map(|_| offset.load_scheduled_ms.unwrap_or_else(now_ms));
        Self {
            unsent: stored.is_some_and(|stored| stored != offset),
            next_load_ms: offset.load_scheduled_ms.and_then(|last| life.next_load_after(last)),
            offset,
            wishes: Wishes::default(),
            default_mode,
            schema: None,
            pipeline: None,
            foreseen: false,
            comparing: None,
            next_verification_ms: life.next_verification_after(now_ms()),
            finishing: false,
            failed: false,
            store_ahead: false,
            store_lost: false,
            leftover_cursor: Some(0),
            load: None,
            has_backlog: false,
            stuck: false,
            run_since_ms: None,
            busy_until: Instant::now(),
            resting_until: None,
            in_trouble: false,
            last_rollback: None,
            backoff: Backoff::up_to(config.common.longest_retry_wait.0),
        }
    }

    pub fn mode(&self) -> Mode {
        self.offset.mode.unwrap_or(self.default_mode)
    }

    pub fn is_resting(&self) -> bool {
        self.resting_until.is_some_and(|until| Instant::now() < until)
    }

    /// Whether it may stream: always in real time, and otherwise until its run is finished.
    pub fn is_in_run(&self, next_run_ms: Option<i64>) -> bool {
        next_run_ms.is_none() || self.run_since_ms.is_some()
    }

    /// It waits for the table's loads.
    pub fn verifies(&self) -> bool {
        self.offset.queue.is_empty()
            && self.offset.verification.as_ref().is_some_and(|verification| !verification.is_done())
    }

    pub fn is_held(&self) -> bool {
        self.failed || self.wishes.suspended
    }

    /// Whether the source can be asked for its backlog.
    pub fn is_pollable(&self) -> bool {
        self.schema.is_some() && self.offset.is_recorded() && !self.failed
    }

    pub fn next_order(&self) -> Option<(i64, Order)> {
        next_order(&self.wishes, &self.offset)
    }

    pub fn close(&mut self) {
        (self.schema, self.pipeline, self.load, self.comparing) = (None, None, None, None);
        (self.finishing, self.has_backlog) = (false, false);
    }

    /// The first load in the queue starts again.
    pub fn forget_progress(&mut self) {
        // Its chain lacks rows, so nothing may be added to it.
        self.offset.load_first |= self.offset.progress.take().is_some();
        (self.load, self.comparing, self.unsent) = (None, None, true);
        if !self.offset.is_recorded() {
            self.close();
        }
    }

    /// Drops the loads that `unwanted` picks.
    pub fn cancel_loads(&mut self, unwanted: impl Fn(&Slice) -> bool) {
        if self.offset.queue.first().is_some_and(&unwanted) {
            self.forget_progress();
        }
        self.offset.queue.retain(|slice| !unwanted(slice));
        self.offset.load_first &= !self.offset.queue.is_empty();
    }

    pub fn request(&mut self, slice: Slice) {
        if self.mode() != Mode::Stop {
            self.enqueue(slice);
        }
    }

    /// A full load makes every other needless, and one that is under way serves as well as a new one.
    pub fn enqueue(&mut self, slice: Slice) {
        let queue = &self.offset.queue;
        let covered = match queue.first() {
            Some(Slice::All) => slice == Slice::All || self.offset.progress.is_none(),
            Some(Slice::Differences | Slice::Baseline) => {
                slice == Slice::Differences && self.offset.progress.is_none()
            }
            _ => false,
        };
        if covered || queue.iter().skip(1).any(|queued| *queued == slice) {
            return;
        }
        if slice == Slice::All {
            // What was to be read first is part of it.
            let first = self.offset.load_first;
            self.cancel_loads(|_| true);
            self.offset.load_first = first;
        }
        self.offset.queue.push(slice);
        self.unsent = true;
    }

    /// Before [`Self::forget_recording`], if the table is to record again.
    pub fn note_interruption(&mut self) {
        let loaded =
            !self.offset.queue.iter().any(|slice| matches!(slice, Slice::All | Slice::Baseline));
        self.offset.load_heals =
            loaded && !std::mem::take(&mut self.store_lost) && self.mode() == Mode::Replicate;
    }

    /// After the recording has ended or been found to have a gap.
    pub fn forget_recording(&mut self, remove: bool) {
        self.offset.position.clear();
        self.offset.removing = remove;
        self.forget_progress();
        if self.mode() == Mode::Stop {
            self.cancel_loads(|_| true);
        } else if self.offset.queue.iter().any(|slice| matches!(slice, Slice::Changed(_))) {
            self.request(Slice::All);
        }
    }

    /// Before changes are sent without the load that had to come first. They begin a chain midway, as a rewind does.
    pub fn abandon_load(&mut self) {
        let offset = &mut self.offset;
        let had_to_come_first =
            matches!(offset.queue.first(), Some(Slice::All | Slice::Differences))
                && (offset.load_first || offset.progress.is_some());
        if had_to_come_first && offset.is_recorded() {
            offset.chain = offset.chain.max(1) + 1;
        }
    }

    /// All but a rewind, which needs the source.
    pub fn obey(&mut self, order: Order) {
        let recorded = self.offset.is_recorded();
        self.offset.load_heals &= !matches!(
            order,
            Order::Load | Order::Stop | Order::Discard | Order::Replicate { history: false }
        );
        match order {
            Order::Replicate { history } => {
                self.offset.mode = Some(Mode::Replicate);
                self.offset.load_skipped = !history && !recorded;
                if !recorded {
                    self.cancel_loads(|_| true);
                    self.close();
                } else if history {
                    self.request(Slice::All);
                }
            }
            Order::Load => {
                self.offset.removing |= !recorded && self.mode() != Mode::Load;
                self.offset.mode = Some(Mode::Load);
                self.request(Slice::All);
            }
            Order::Stop => {
                self.offset.mode = Some(Mode::Stop);
                self.offset.removing = !recorded;
                if self.offset.queue.first() == Some(&Slice::All) {
                    self.abandon_load();
                }
                // Those rows are part of what has been recorded.
                self.cancel_loads(|slice| {
                    !matches!(slice, Slice::Changed(_))
                        && (*slice != Slice::Differences || !recorded)
                });
            }
            Order::Discard => {
                self.offset.mode = Some(Mode::Stop);
                self.cancel_loads(|_| true);
                self.forget_recording(true);
            }
            Order::Snapshot(slice) => self.request(slice),
            Order::StopSnapshots => self.cancel_loads(|slice| matches!(slice, Slice::Matching(_))),
            Order::Verify(request) => {
                self.comparing.take_if(|_| self.offset.progress.is_none());
                self.offset.verification =
                    Some(Box::new(Verification::of(request, Verdict::Running)));
            }
            Order::Resume | Order::Rewind(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_never_continue_a_chain_whose_load_or_healing_is_given_up() {
        let config = crate::emit::rig::configure(&[]).unwrap();
        for (order, load, expected) in [
            (Order::Stop, Slice::Differences, (1, Some(Slice::Differences))),
            (Order::Stop, Slice::All, (2, None)),
            (Order::Load, Slice::Differences, (2, Some(Slice::All))),
            (Order::Load, Slice::All, (2, Some(Slice::All))),
        ] {
            let position = spile_api::position_of(1, &serde_json::json!({}));
            let offset = TableOffset {
                chain: 1,
                position,
                queue: vec![load],
                load_first: true,
                ..TableOffset::default()
            };
            let (mut table, drains_at_once) =
                (Table::new(&config, Some(offset)), order == Order::Load);
            table.obey(order);
            if drains_at_once {
                table.abandon_load();
            }
            assert_eq!((table.offset.chain, table.offset.queue.first().cloned()), expected);
        }
    }

    #[test]
    fn a_snapshot_that_has_to_wait_is_not_overtaken() {
        let mut wishes = Wishes::default();
        for order in [Order::Snapshot(Slice::Matching(None)), Order::Resume] {
            wishes.add(order, 0).unwrap();
        }
        let mut offset =
            TableOffset { queue: vec![Slice::All; MAX_QUEUED_SLICES], ..TableOffset::default() };
        assert_eq!(next_order(&wishes, &offset), None);
        offset.queue.pop();
        assert!(matches!(next_order(&wishes, &offset), Some((_, Order::Snapshot(_)))));
    }
}
