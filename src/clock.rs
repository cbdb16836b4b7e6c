//! Wall-clock time, and the waits between retries.

use std::time::Duration;

pub use spile_api::now_ns;

pub fn now_ms() -> i64 {
    now_ns() / 1_000_000
}

/// The pause that keeps a recurring chore to a tenth of the time.
pub fn rest_after(took: Duration) -> Duration {
    (9 * took).min(Duration::from_secs(3))
}

/// Waits that double up to a limit. Jitter keeps tasks that failed together from retrying together.
pub struct Backoff {
    next: Duration,
    limit: Duration,
}

impl Backoff {
    pub const FIRST: Duration = Duration::from_millis(200);

    pub fn up_to(limit: Duration) -> Self {
        Self { next: Self::FIRST, limit }
    }

    pub fn next_wait(&mut self) -> Duration {
        let wait = self.next.min(self.limit);
        self.next = wait * 2;
        wait.mul_f64(rand::random_range(0.5..=1.0))
    }

    pub fn reset(&mut self) {
        self.next = Self::FIRST;
    }
}
