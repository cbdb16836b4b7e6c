//! Deletes what Kafka has committed from a logging table, in small transactions.

use std::time::Instant;

use spile_api::Result;
use spile_hana::Connection;
use spile_hana::sql::control::Capture;

use crate::settings::CaptureSettings;

const PURGE_ROWS: i64 = 50_000;

#[derive(Default)]
pub struct Purge {
    /// No row of this batch or an earlier one is left.
    emptied: i64,
    resting_since: Option<Instant>,
}

impl Purge {
    /// `committed` is the last batch that nothing needs any more.
    pub fn is_due(&self, settings: &CaptureSettings, committed: i64) -> bool {
        committed > self.emptied
            && self.resting_since.is_none_or(|since| since.elapsed() >= settings.purge_interval.0)
    }

    /// Only when it is due.
    pub async fn step(
        &mut self,
        connection: &mut Connection,
        (capture, epoch): (&Capture, i64),
        settings: &CaptureSettings,
        committed: i64,
    ) -> Result<()> {
        self.resting_since = Some(Instant::now());
        let seconds = settings.retention.0.as_secs_f64().ceil() as u64;
        let young = connection.query_number(&capture.first_young_batch(seconds)).await?;
        let batch = young.map_or(committed, |young| committed.min(young - 1));
        match connection.query_number(&capture.first_sequence_up_to(batch)).await? {
            Some(first) => {
                connection.execute(&capture.purge(epoch, batch, first + PURGE_ROWS - 1)).await?;
                // What has aged since then waits for the next round, or a busy table never rests.
                let rest = connection.query_number(&capture.first_sequence_up_to(batch)).await?;
                self.resting_since.take_if(|_| rest.is_some());
            }
            None => self.emptied = batch,
        }
        Ok(())
    }
}
