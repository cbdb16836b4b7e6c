//! Reads the source for a comparison, within the limits that loads have.

use std::sync::Arc;
use std::time::Duration;

use spile_api::{Job, LoginGate, Result};
use tokio::sync::Semaphore;

use super::Comparison;

use crate::kafka::blocking;
use crate::settings::connector::ConnectorConfig;

const WINDOW_POLL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct SourceRead {
    pub config: Arc<ConnectorConfig>,
    pub gate: Arc<LoginGate>,
    pub database: Arc<Semaphore>,
    /// In rows a second.
    pub rate: Option<f64>,
    pub job: Job,
}

impl SourceRead {
    pub async fn feed(
        self,
        mut comparison: Box<Comparison>,
        again: bool,
    ) -> Result<Box<Comparison>> {
        let mut loader = self
            .gate
            .pass(|credentials| async move { credentials.connector.loader().await })
            .await?;
        for chunk in loader.split(&self.job, "").await? {
            let mut cursor = Some(chunk.cursor);
            while let Some(start) = cursor {
                // A stream that waits for it does not wait for a window too.
                while self.job.as_of.is_empty() && !self.config.life.may_load_now() {
                    tokio::time::sleep(WINDOW_POLL).await;
                }
                let permit = self.database.acquire().await;
                let rows = loader.read(&self.job, &start).await?;
                drop(permit);
                let rest = tokio::time::sleep(self.rate.map_or(Duration::ZERO, |rate| {
                    Duration::from_secs_f64(rows.events.len() as f64 / rate)
                }));
                cursor = rows.next;
                comparison =
                    blocking(move || comparison.see(rows.events, again).map(|()| comparison))
                        .await?;
                rest.await;
            }
        }
        Ok(comparison)
    }
}
