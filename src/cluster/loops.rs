//! Restarts a background loop that fails or panics, and records its failure until it works again.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use spile_api::{Error, ErrorKind, Result};
use tokio::sync::Notify;

use super::status::{Trouble, Ward};
use crate::clock::Backoff;

/// Short, because the application's writes can fail while trigger repair is down.
const MAX_RESTART_DELAY: Duration = Duration::from_secs(1);

/// A background loop of a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LoopKind {
    /// Takes part in the group.
    Membership,
    /// Starts and stops this worker's tasks.
    Supervisor,
    /// Writes the status topic.
    Publisher,
    /// Checks the configs of the internal topics.
    TopicAudit,
    /// Starts and stops the leader's loops of each connector.
    Leader,
    /// Assigns tasks to workers.
    Assignor,
    /// Discovers a connector's tables.
    Planner,
    /// Repairs and removes a connector's triggers or subscriptions.
    Reconciler,
    /// Reads a connector's signal topic.
    Signals,
}

impl std::fmt::Display for LoopKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

/// The state of one loop.
#[derive(Clone, Debug)]
pub struct LoopStatus {
    pub kind: LoopKind,
    /// `None` for a loop of the whole worker.
    pub owner: Option<Ward>,
    pub failure: Option<Trouble>,
    pub failure_count: u64,
}

/// A loop's handle for reporting the outcome of each iteration.
pub struct LoopHealth {
    status: Mutex<LoopStatus>,
    changed: Arc<Notify>,
}

impl LoopHealth {
    pub fn report_success(&self) {
        let mut status = self.status.lock();
        if status.failure.take().is_some() {
            let connector = status.owner.as_ref().map(Ward::get_name);
            tracing::info!(name = %status.kind, connector, "background loop recovered");
            self.changed.notify_one();
        }
    }

    pub fn report_failure(&self, error: Error) {
        let mut status = self.status.lock();
        status.failure_count += 1;
        if status.failure.is_none() {
            self.changed.notify_one();
        }
        if status.failure.as_ref().is_none_or(|earlier| earlier.cause != error.cause) {
            let connector = status.owner.as_ref().map(Ward::get_name);
            tracing::warn!(name = %status.kind, connector, %error, "background loop failed");
        }
        Trouble::note(&mut status.failure, error);
    }
}

/// The loops that run on this worker now.
pub struct Loops {
    running: Mutex<Vec<Weak<LoopHealth>>>,
    changed: Arc<Notify>,
}

impl Loops {
    /// `changed` is notified when a loop fails or recovers.
    pub fn new(changed: Arc<Notify>) -> Self {
        Self { running: Mutex::default(), changed }
    }

    /// Calls `run` until it returns `Ok`. A failure stays visible until the loop reports success.
    pub async fn supervise<F>(
        &self,
        kind: LoopKind,
        owner: Option<Ward>,
        mut run: impl FnMut(Arc<LoopHealth>) -> F,
    ) where
        F: Future<Output = Result<()>>,
    {
        let status = Mutex::new(LoopStatus { kind, owner, failure: None, failure_count: 0 });
        let health = Arc::new(LoopHealth { status, changed: Arc::clone(&self.changed) });
        self.running.lock().push(Arc::downgrade(&health));
        let mut backoff = Backoff::up_to(MAX_RESTART_DELAY);
        loop {
            let error = match AssertUnwindSafe(run(Arc::clone(&health))).catch_unwind().await {
                Ok(Ok(())) => return,
                Ok(Err(error)) => error,
                Err(_) => Error::new(ErrorKind::Unexpected, format!("The {kind} loop panicked"))
                    .remedy("It is restarted. Please report it with the worker's log."),
            };
            health.report_failure(error);
            tokio::time::sleep(backoff.next_wait()).await;
        }
    }

    pub fn list_statuses(&self) -> Vec<LoopStatus> {
        let mut running = self.running.lock();
        running.retain(|health| health.strong_count() > 0);
        running.iter().filter_map(|health| Some(health.upgrade()?.status.lock().clone())).collect()
    }

    pub fn get_failure(&self, kind: LoopKind, owner: &Ward) -> Option<Trouble> {
        self.running.lock().iter().filter_map(Weak::upgrade).find_map(|health| {
            let status = health.status.lock();
            if status.kind != kind || status.owner.as_ref() != Some(owner) {
                return None;
            }
            status.failure.clone()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_loop_is_restarted_after_a_panic_or_an_error_and_shows_until_it_works() {
        let loops = Loops::new(Arc::default());
        let observed_causes = Mutex::new(Vec::new());
        let observe = || {
            let failure = loops.list_statuses().remove(0).failure;
            observed_causes.lock().push(failure.map(|failure| failure.cause).unwrap_or_default());
            observed_causes.lock().len()
        };
        let run = async |health: Arc<LoopHealth>| match observe() {
            1 => panic!("an injected panic"),
            2 => Err(Error::new(ErrorKind::Unavailable, "No connection")),
            _ => {
                health.report_success();
                observe();
                Ok(())
            }
        };
        loops.supervise(LoopKind::Assignor, None, run).await;
        assert_eq!(
            *observed_causes.lock(),
            ["", "The assignor loop panicked", "No connection", ""]
        );
        assert!(loops.list_statuses().is_empty());
    }
}
