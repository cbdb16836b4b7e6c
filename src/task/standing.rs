//! A table's state as operators see it. It follows from what Kafka has committed, so it never
//! claims more than a consumer can read.

use crate::cluster::offsets::{Mode, TableOffset};
use crate::cluster::status::{LoadStatus, TableState, TableStatus};

/// What holds for all of a task's tables.
#[derive(Clone, Copy, Default)]
pub struct Setting {
    /// `None` until the task has started.
    pub default_mode: Option<Mode>,
    pub paused: bool,
    pub window_closed: bool,
}

#[derive(Default)]
pub struct Standing {
    /// Its counters, trouble and note. [`Self::report`] fills in the rest.
    pub status: TableStatus,
    pub committed: Option<TableOffset>,
    pub queued: Option<TableOffset>,
    pub uncommitted_batches: usize,
    /// Why the sender has aborted the uncommitted batches.
    pub rollback: Option<spile_api::Error>,
    pub failed: bool,
    pub suspended: bool,
    pub in_maintenance: bool,
    pub heard_order: i64,
}

impl Standing {
    pub fn note_if_caught_up(&mut self) {
        let loading = self.committed.as_ref().is_none_or(|offset| offset.progress.is_some());
        if self.status.backlog == 0 && self.uncommitted_batches == 0 && !loading && !self.failed {
            self.status.behind_since_ms = None;
        }
    }

    /// The state, whether work is pending, and the last order that was taken up.
    pub fn outline(&self, setting: Setting) -> (TableState, bool, i64) {
        let fresh = TableOffset::default();
        let offset = self.committed.as_ref().unwrap_or(&fresh);
        let (recorded, mode) = (offset.is_recorded(), offset.mode.or(setting.default_mode));
        let is_read =
            |load: &LoadStatus| load.rows > 0 || load.chunks.reading + load.chunks.retrying > 0;
        // Shown as stopped, it would seem to be on its way while it waits for a resume.
        let is_held_up = self.suspended && (offset.removing || self.heard_order > offset.order);
        let (state, pending) = match mode {
            _ if self.failed => (TableState::Failed, false),
            None if !setting.paused => (TableState::Scheduled, true),
            _ if is_held_up && self.uncommitted_batches == 0 => (TableState::Suspended, false),
            Some(Mode::Stop) if !recorded => (TableState::Stopped, offset.removing),
            Some(Mode::Load)
                if self.committed.is_some() && !recorded && offset.queue.is_empty() =>
            {
                (TableState::Loaded, offset.removing)
            }
            _ if setting.paused || (self.suspended && self.uncommitted_batches == 0) => {
                (TableState::Suspended, false)
            }
            Some(Mode::Replicate) if self.in_maintenance && !recorded => {
                (TableState::Suspended, offset.removing)
            }
            _ if offset.progress.is_some() && self.status.load.as_ref().is_some_and(is_read) => {
                (TableState::Loading, true)
            }
            _ if !recorded || offset.load_first || offset.progress.is_some() => {
                (TableState::Scheduled, true)
            }
            _ => (
                TableState::Replicating,
                mode != Some(Mode::Replicate)
                    || self.in_maintenance
                    || self.suspended
                    || !offset.queue.is_empty(),
            ),
        };
        (state, pending, offset.order)
    }

    pub fn report(&self, setting: Setting) -> TableStatus {
        let (state, pending, order) = self.outline(setting);
        // A table that has failed on an order has dealt with it.
        let order = if self.failed { self.heard_order } else { order };
        let mut status = TableStatus {
            state,
            pending,
            order,
            in_maintenance: self.in_maintenance,
            ..self.status.clone()
        };
        let offset = self.committed.as_ref();
        (status.chain, status.rows_loaded) =
            offset.map_or((0, 0), |offset| (offset.chain, offset.load_rows));
        status.load.take_if(|_| offset.is_none_or(|offset| offset.progress.is_none()));
        status.verification = offset.and_then(|offset| offset.verification.clone());
        status.verified = offset.and_then(|offset| offset.verified);
        status.next_load_ms.take_if(|_| state == TableState::Stopped);
        if state == TableState::Suspended
            && self.in_maintenance
            && !self.suspended
            && !setting.paused
        {
            status.note = Some(
                "Nothing is recorded until maintenance ends. The differences are then sent.".into(),
            );
        } else if status.load.is_some() && setting.window_closed {
            status.note = Some("The load waits for one of snapshot.windows.".into());
        }
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suspension_shows_if_it_holds_up_what_follows_a_stop() {
        for (suspended, removing, heard_order, shown) in [
            (false, true, 1, (TableState::Stopped, true)),
            (true, false, 1, (TableState::Stopped, false)),
            (true, true, 1, (TableState::Suspended, false)),
            (true, false, 2, (TableState::Suspended, false)),
        ] {
            let offset = TableOffset {
                mode: Some(Mode::Stop),
                order: 1,
                removing,
                ..TableOffset::default()
            };
            let standing =
                Standing { committed: Some(offset), suspended, heard_order, ..Standing::default() };
            let (state, pending, _) = standing.outline(Setting::default());
            assert_eq!((state, pending), shown);
        }
    }
}
