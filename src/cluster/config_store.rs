//! Reads and changes the config topic.
//!
//! All workers write under one transactional id. Starting that producer fences the last one, so
//! a commit that succeeds proves that nobody else wrote since this worker read the topic's end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use spile_api::{Error, ErrorKind, Result};
use tokio::sync::{Mutex, watch};

use super::configs::Configs;
use super::edit::Edit;
use crate::clock::Backoff;
use crate::kafka::{Log, Refusal, Writer, WriterOptions, WriterState, blocking};
use crate::settings::worker::WorkerConfig;

/// Longer than this, and Kafka is away or a writer froze with its transaction open.
const QUICK_READ: Duration = Duration::from_secs(2);
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_LIMIT: Duration = Duration::from_secs(30);

pub struct ConfigStore {
    pub log: Log<Configs>,
    config: Arc<WorkerConfig>,
    writer: Mutex<Option<Writer>>,
}

impl ConfigStore {
    pub fn new(log: Log<Configs>, config: Arc<WorkerConfig>) -> Self {
        Self { log, config, writer: Mutex::new(None) }
    }

    /// What this worker has read so far. Do not hold it across an await.
    pub fn known(&self) -> watch::Ref<'_, Configs> {
        self.log.state.borrow()
    }

    /// Makes `known` hold every write that has been answered, unless Kafka is away: then an
    /// operator needs answers most.
    pub async fn refresh(&self) {
        let _ = self.log.read_to_end(QUICK_READ).await;
    }

    /// Returns when every write that this worker began earlier has ended.
    pub async fn wait_for_local_writes(&self) {
        drop(self.writer.lock().await);
    }

    /// Keeps an idle writer's token fresh.
    pub fn serve(&self) {
        if let Ok(writer) = self.writer.try_lock() {
            writer.iter().for_each(Writer::serve);
        }
    }

    /// Writes what `decide` makes of the latest state. It is called again if another worker got
    /// in between.
    pub async fn write<T, E: From<Error>>(
        &self,
        mut decide: impl FnMut(&Configs, &mut Edit) -> Result<T, E>,
    ) -> Result<T, E> {
        let deadline = Instant::now() + WRITE_LIMIT;
        let mut slot = self.writer.lock().await;
        let (mut backoff, mut after_doubt) = (Backoff::up_to(Duration::from_secs(1)), false);
        loop {
            let mut failure = self.log.read_to_end(QUICK_READ).await.err();
            if failure.is_none() {
                let mut edit = Edit { after_doubt, ..Edit::default() };
                let outcome = decide(&self.known(), &mut edit)?;
                if edit.records.is_empty() && edit.offsets.is_empty() {
                    return Ok(outcome);
                }
                if let Some(writer) = slot.take() {
                    match self.commit(writer, edit).await {
                        Ok(writer) => {
                            *slot = writer;
                            self.refresh().await;
                            return Ok(outcome);
                        }
                        Err(error) => {
                            after_doubt |= error.kind != ErrorKind::Fenced;
                            failure = Some(error);
                        }
                    }
                }
            }
            if let Some(error) = failure {
                if !error.kind.is_passing() || Instant::now() > deadline {
                    return Err(error.into());
                }
                // The first loss of the lock is usual. More are a contest, which waiting ends.
                let wait = backoff.next_wait();
                tokio::time::sleep(wait.saturating_sub(Backoff::FIRST)).await;
            }
            match self.start_writer().await {
                Ok(writer) => *slot = Some(writer),
                Err(error) if error.kind.is_passing() && Instant::now() < deadline => *slot = None,
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn start_writer(&self) -> Result<Writer> {
        let (config, topic) = (Arc::clone(&self.config), self.log.topic.clone());
        let options = WriterOptions {
            id: format!("connect-cluster-{}", config.cluster.group),
            transactional: config.exactly_once(),
            timeout: TRANSACTION_TIMEOUT,
            auto_create_topics: false,
            tuning: Vec::new(),
            admin: None,
        };
        blocking(move || Writer::start(&config.internal_client, options, &topic)).await
    }

    async fn commit(&self, mut writer: Writer, edit: Edit) -> Result<Option<Writer>> {
        let [config_topic, offset_topic, _] = self.config.cluster.topics();
        let write = move || -> Result<_, Refusal> {
            writer.begin()?;
            for (topic, records) in [(&offset_topic, &edit.offsets), (&config_topic, &edit.records)]
            {
                records
                    .iter()
                    .try_for_each(|(key, value)| writer.store(topic, key, value.as_ref()))?;
            }
            Ok((writer.commit()? == WriterState::Reusable).then_some(writer))
        };
        blocking(write).await.map_err(|refusal| refusal.error)
    }
}
