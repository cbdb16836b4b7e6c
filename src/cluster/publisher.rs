//! Keeps the status topic in line with what this worker knows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use spile_api::{ErrorKind, Result};
use tokio::sync::watch;

use super::loops::LoopHealth;
use super::status::{self, State, Status};
use super::{Cluster, leader};
use crate::clock::{now_ms, rest_after};
use crate::kafka::{Refusal, Writer, WriterOptions, blocking};

const TICK: Duration = Duration::from_secs(1);
/// Spaces out rounds when many tasks change at once.
const PAUSE: Duration = Duration::from_millis(50);
/// A frozen worker that wakes can overwrite a record that is no longer its own. By this time it
/// has noticed, so the owner's correction stands.
const CORRECT_AFTER: Duration = Duration::from_secs(3);
/// An idle task's time of progress is rounded down to this, so that it is not written every tick.
const PROGRESS_STEP_MS: i64 = 10_000;

type Records = BTreeMap<String, Option<Value>>;

struct Publisher<'a> {
    cluster: &'a Arc<Cluster>,
    written: HashMap<String, Value>,
    disputed_since: HashMap<String, Instant>,
}

/// Returns only with an error. The next call writes all of this worker's records again.
pub async fn run(
    cluster: &Arc<Cluster>,
    mut slots: watch::Receiver<Vec<i32>>,
    health: Arc<LoopHealth>,
) -> Result<()> {
    let mut publisher =
        Publisher { cluster, written: HashMap::new(), disputed_since: HashMap::new() };
    let mut writer = None;
    loop {
        let began = Instant::now();
        let own = publisher.own_records(&slots.borrow_and_update());
        let mut records = publisher.news(own);
        records.extend(publisher.one_off_records());
        let pause = rest_after(began.elapsed()).max(PAUSE);
        cluster.configs.serve();
        write(cluster, &mut writer, records).await?;
        health.report_success();
        tokio::time::sleep(pause).await;
        tokio::select! {
            () = cluster.status_changed.notified() => {}
            _ = slots.changed() => {}
            () = tokio::time::sleep(TICK) => {}
        }
    }
}

/// Gives up this worker's slots and tasks, so that others need not wait to find out.
pub async fn sign_off(cluster: &Cluster) {
    let worker = &cluster.worker_id;
    let unassigned = json!(Status::new(State::Unassigned, worker));
    let statuses = cluster.statuses.state.borrow().0.clone();
    let own = statuses.into_iter().filter(|(_, value)| value["worker_id"] == **worker);
    let records =
        own.map(|(key, value)| (key, value.get("state").map(|_| unassigned.clone()))).collect();
    let _ = write(cluster, &mut None, records).await;
}

impl Publisher<'_> {
    fn own_records(&self, slots: &[i32]) -> HashMap<String, Value> {
        let (cluster, worker) = (self.cluster, &self.cluster.worker_id);
        let mut records: HashMap<_, _> = slots
            .iter()
            .map(|&slot| (status::slot_key(slot), json!({ "worker_id": worker })))
            .collect();
        let planned: Vec<_> = cluster.planned.lock().keys().cloned().collect();
        records.extend(
            planned
                .iter()
                .map(|name| (status::connector_key(name), json!(cluster.connector_status(name)))),
        );
        let wards: Vec<_> = cluster.upkeep.lock().keys().cloned().collect();
        records.extend(
            wards.iter().map(|ward| (status::upkeep_key(ward), json!(cluster.upkeep_status(ward)))),
        );
        for (id, board) in cluster.boards.lock().iter() {
            let mut task = board.task_status(worker);
            task.progress.last_progress_ms =
                task.progress.last_progress_ms.map(|time| time - time % PROGRESS_STEP_MS);
            records.insert(status::task_key(id), json!(task));
            records.extend(
                board.table_statuses().map(|(table, status)| {
                    (status::table_key(&id.connector, table), json!(status))
                }),
            );
        }
        records
    }

    fn news(&mut self, own: HashMap<String, Value>) -> Records {
        let stored = self.cluster.statuses.state.borrow();
        self.disputed_since
            .retain(|key, _| own.get(key).is_some_and(|value| stored.0.get(key) != Some(value)));
        let mut records = Records::new();
        for (key, value) in &own {
            let disputed = stored.0.get(key) != Some(value)
                && self.disputed_since.entry(key.clone()).or_insert_with(Instant::now).elapsed()
                    > CORRECT_AFTER;
            if disputed || self.written.get(key) != Some(value) {
                self.disputed_since.remove(key);
                records.insert(key.clone(), Some(value.clone()));
            }
        }
        self.written = own;
        records
    }

    /// Topics that were written to for the first time and, from the leader, the clean-up.
    fn one_off_records(&self) -> Records {
        let cluster = self.cluster;
        let (leading, boards) = (leader::leads(cluster), cluster.boards.lock().clone());
        let (configs, stored) = (cluster.configs.known(), cluster.statuses.state.borrow());
        let mut records = Records::new();
        for (id, board) in boards {
            for topic in board
                .take_written_topics()
                .into_iter()
                .filter(|_| cluster.config.cluster.track_topics)
            {
                let key = status::topic_key(&id.connector, &topic);
                let record = json!({ "topic": { "name": topic, "connector": id.connector, "task": id.task, "discoverTimestamp": now_ms() } });
                records.extend((!stored.0.contains_key(&key)).then_some((key, Some(record))));
            }
        }
        if leading {
            records.extend(stored.obsolete(&configs).into_iter().map(|key| (key, None)));
        }
        records
    }
}

/// Leaves a writer in `slot` for the next call, unless it failed.
pub(super) async fn write(
    cluster: &Cluster,
    slot: &mut Option<Writer>,
    records: Records,
) -> Result<()> {
    let (config, topic, writer) =
        (Arc::clone(&cluster.config), cluster.statuses.topic.clone(), slot.take());
    let write = move || -> Result<_, Refusal> {
        let options = WriterOptions {
            id: "spile-status".into(),
            transactional: false,
            timeout: Duration::from_secs(5),
            auto_create_topics: false,
            // Statuses are repeated anyway, and this spares brokers that lack idempotence.
            tuning: vec![("acks", "1".into())],
            admin: None,
        };
        let mut writer =
            writer.map_or_else(|| Writer::start(&config.internal_client, options, &topic), Ok)?;
        writer.serve();
        let mut oversized = None;
        for (key, value) in &records {
            match writer.store(&topic, key, value.as_ref()) {
                // The other records, such as the slots, are written all the same.
                Err(refusal) if refusal.error.kind == ErrorKind::Data => oversized = Some(refusal),
                outcome => outcome?,
            }
        }
        writer.commit().and_then(|_| oversized.map_or(Ok(writer), Err))
    };
    *slot = Some(blocking(write).await.map_err(|refusal| refusal.error)?);
    Ok(())
}
