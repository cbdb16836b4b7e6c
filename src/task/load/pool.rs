//! The connections that read a task's chunks, within the limits of threads, database and rate.

use std::sync::Arc;
use std::time::Duration;

use spile_api::{Chunk, ErrorKind, Job, Loader, LoginGate, Result, Rows};
use tokio::sync::Semaphore;
use tokio::task::{JoinError, JoinSet};
use tokio::time::Instant;

use super::chunks::Work;

use crate::settings::connector::ConnectorConfig;
use crate::task::Task;
use crate::task::board::TableIndex;
use crate::verify::SourceRead;

/// Together they keep a distant database about as busy as one keeps a near one.
const DISTANT_THREADS: usize = 4;

pub enum Output {
    Chunks(Vec<Chunk>),
    Rows(Rows),
}

pub struct Done {
    pub table: TableIndex,
    pub part: u64,
    pub outcome: Result<Output>,
}

type Returned = (Done, Option<Box<dyn Loader>>);

pub struct Pool {
    config: Arc<ConnectorConfig>,
    gate: Arc<LoginGate>,
    database: Arc<Semaphore>,
    running: JoinSet<Returned>,
    spare: Vec<Box<dyn Loader>>,
    pub threads: usize,
    /// This task's share, in rows a second.
    rate: Option<f64>,
    /// The rate allows the next page then.
    next_page: Instant,
}

impl Pool {
    pub fn new(task: &Task, config: &Arc<ConnectorConfig>) -> Self {
        let limit = task.cluster.config.cluster.readers_per_database.0 as usize;
        Self {
            config: Arc::clone(config),
            gate: Arc::clone(&task.gate),
            database: task.cluster.gates.readers(config.connector.database(), limit),
            running: JoinSet::new(),
            spare: Vec::new(),
            threads: config.life.threads.map_or(1, |threads| threads.0 as usize),
            rate: config.life.rate.map(|rate| f64::from(rate.0) / task.task_count as f64),
            next_page: Instant::now(),
        }
    }

    /// All threads' pages together hold no more than a second's rows.
    pub fn page_rows(&self) -> usize {
        let by_rate = self.rate.map_or(usize::MAX, |rate| rate as usize / self.threads);
        by_rate.clamp(1, self.config.life.fetch_rows.0 as usize)
    }

    pub fn read_for_comparison(&self, job: Job) -> SourceRead {
        SourceRead {
            config: Arc::clone(&self.config),
            gate: Arc::clone(&self.gate),
            database: Arc::clone(&self.database),
            rate: self.rate,
            job,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub fn paused_until(&self) -> Option<Instant> {
        Some(self.next_page).filter(|until| *until > Instant::now())
    }

    pub fn has_room(&self) -> bool {
        self.running.len() < self.threads && self.paused_until().is_none()
    }

    pub fn disconnect(&mut self) {
        self.spare.clear();
    }

    pub fn start(&mut self, table: TableIndex, part: u64, job: Job, work: Work) {
        let (gate, database) = (Arc::clone(&self.gate), Arc::clone(&self.database));
        let mut slot = self.spare.pop();
        self.running.spawn(async move {
            let attempt = async {
                let loader = match &mut slot {
                    Some(loader) => loader,
                    none => none.insert(
                        gate.pass(
                            |credentials| async move { credentials.connector.loader().await },
                        )
                        .await?,
                    ),
                };
                let _permit = database.acquire().await;
                match work {
                    Work::Split(rest) => loader.split(&job, &rest).await.map(Output::Chunks),
                    Work::Read(cursor) => loader.read(&job, &cursor).await.map(Output::Rows),
                }
            };
            let outcome = attempt.await;
            let lost = outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Unavailable);
            (Done { table, part, outcome }, slot.filter(|_| !lost))
        });
    }

    fn collect(&mut self, joined: Result<Returned, JoinError>) -> Done {
        let (done, loader) =
            joined.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()));
        let is_unlimited = self.config.life.threads.is_none() && self.rate.is_none();
        if let Some(loader) = loader.as_ref().filter(|_| is_unlimited) {
            self.threads = if loader.is_distant() { DISTANT_THREADS } else { 1 };
        }
        self.spare.extend(loader);
        if let (Some(rate), Ok(Output::Rows(rows))) = (self.rate, &done.outcome) {
            self.next_page = self.next_page.max(Instant::now())
                + Duration::from_secs_f64(rows.events.len() as f64 / rate);
        }
        done
    }

    pub fn finished(&mut self) -> Option<Done> {
        self.running.try_join_next().map(|joined| self.collect(joined))
    }

    pub async fn next_finished(&mut self) -> Option<Done> {
        self.running.join_next().await.map(|joined| self.collect(joined))
    }
}
