//! Sizes transactions and pages so that they commit in time at the brokers' current speed. No I/O.

use std::time::Duration;

use super::board::TableIndex;

/// Commits within the default timeout at 300 kB/s, even without compression.
const INITIAL_BYTES: usize = 8 << 20;
const MIN_BYTES: usize = 1 << 10;
const MAX_BYTES: usize = 128 << 20;
/// The limit changes by at most this factor for each transaction that commits or times out.
const MAX_STEP: f64 = 4.0;
/// Until a table's records are measured: a column in JSON with schemas, the largest format.
const ASSUMED_COLUMN_BYTES: usize = 256;
const ASSUMED_ENVELOPE_BYTES: usize = 2560;

/// A task's limit on the encoded bytes of a transaction. It outlasts the task's restarts.
pub struct TransactionLimits {
    max_bytes: usize,
    /// Indexed by table: the encoded bytes of one event.
    event_bytes: Vec<Option<usize>>,
}

impl TransactionLimits {
    pub fn new(table_count: usize) -> Self {
        Self { max_bytes: INITIAL_BYTES, event_bytes: vec![None; table_count] }
    }

    pub fn get_max_bytes(&self) -> usize {
        self.max_bytes
    }

    /// A page commits with its offset, so it must fit one transaction. The result is a power of
    /// two, because it is part of a statement's text and so of the source's plan cache.
    pub fn get_max_rows(&self, table: TableIndex, column_count: usize) -> usize {
        let assumed_bytes = ASSUMED_ENVELOPE_BYTES + column_count * ASSUMED_COLUMN_BYTES;
        let row_count = self.max_bytes / self.event_bytes[table].unwrap_or(assumed_bytes);
        1 << row_count.max(1).ilog2()
    }

    pub fn record_batch(&mut self, table: TableIndex, event_count: usize, encoded_bytes: usize) {
        let Some(measured) = encoded_bytes.checked_div(event_count) else { return };
        // It falls slowly, as a few small events say little about the next page.
        let earlier = self.event_bytes[table].unwrap_or(0);
        self.event_bytes[table] = Some(measured.max(earlier / 2).max(1));
    }

    /// Aims at a sixth of `timeout`. Up to a third, the limit does not fall, so that a latency
    /// which is the same for every size does not drive it to the minimum.
    pub fn record_commit(&mut self, encoded_bytes: usize, elapsed: Duration, timeout: Duration) {
        let factor = (timeout / 6).div_duration_f64(elapsed).min(MAX_STEP);
        let fitting_bytes = ((encoded_bytes as f64 * factor) as usize).clamp(MIN_BYTES, MAX_BYTES);
        if elapsed > timeout / 3 {
            let floor = (self.max_bytes as f64 / MAX_STEP) as usize;
            self.max_bytes = fitting_bytes.max(floor).min(self.max_bytes);
        } else {
            self.max_bytes = fitting_bytes.max(self.max_bytes);
        }
    }

    /// `encoded_bytes` is how much of the transaction had been handed to the producer.
    pub fn record_timeout(&mut self, encoded_bytes: usize) {
        let failed_bytes = encoded_bytes.min(self.max_bytes);
        self.max_bytes = ((failed_bytes as f64 / MAX_STEP) as usize).max(MIN_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    /// Returns the rows of each of 30 pages, with 0 for a page that timed out.
    fn send_pages(limits: &mut TransactionLimits, bytes_per_second: f64) -> Vec<usize> {
        let send_page = |_| {
            let row_count = limits.get_max_rows(0, 4);
            let bytes = row_count * 3000;
            limits.record_batch(0, row_count, bytes);
            let elapsed = Duration::from_secs_f64(0.05 + bytes as f64 / bytes_per_second);
            if elapsed > TIMEOUT {
                limits.record_timeout(bytes);
                return 0;
            }
            limits.record_commit(bytes, elapsed, TIMEOUT);
            row_count
        };
        (0..30).map(send_page).collect()
    }

    #[test]
    fn pages_shrink_until_they_commit_and_grow_when_the_broker_is_fast_again() {
        for (bytes_per_second, max_timeout_count) in [(500e3, 0), (50e3, 2), (500.0, 5)] {
            let mut limits = TransactionLimits::new(1);
            let pages = send_pages(&mut limits, bytes_per_second);
            assert!(!pages[max_timeout_count..].contains(&0), "{bytes_per_second}: {pages:?}");
            assert_eq!(send_pages(&mut limits, 1e9)[29], 32_768);
        }
    }
}
