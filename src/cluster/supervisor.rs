//! Starts and stops this worker's tasks, so that they match the config topic.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use spile_api::Result;
use spile_api::settings::SettingType;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Cluster;
use super::configs::{Configs, Entry, Target, TaskId};
use super::loops::LoopHealth;
use crate::logging::{Level, Loggers};
use crate::task::{Board, Task};

/// A task starts anew when this changes.
#[derive(Clone, Copy, PartialEq)]
struct Occasion {
    plan_version: i64,
    restart_version: Option<i64>,
    paused: bool,
}

impl Occasion {
    fn of(id: &TaskId, configs: &Configs, worker: &str) -> Option<Self> {
        let entry = configs.connector(&id.connector)?;
        Some(Self {
            plan_version: configs.held_under(id, worker)?,
            restart_version: entry.task_restart_versions.get(&id.task).copied(),
            paused: entry.target() == Target::Paused,
        })
    }
}

struct Running {
    occasion: Occasion,
    stop: CancellationToken,
    handle: AbortOnDropHandle<()>,
}

struct Supervisor<'a> {
    cluster: &'a Arc<Cluster>,
    tasks: BTreeMap<TaskId, Running>,
}

pub async fn run(
    cluster: &Arc<Cluster>,
    loggers: &Loggers,
    shutdown: &CancellationToken,
    health: Arc<LoopHealth>,
) -> Result<()> {
    let mut supervisor = Supervisor { cluster, tasks: BTreeMap::new() };
    let mut changes = cluster.configs.log.state.clone();
    // As in Connect, levels set before a worker started do not apply to it.
    let mut seen_version = changes.borrow().version;
    loop {
        {
            let configs = changes.borrow_and_update();
            supervisor.reconcile(&configs);
            for (name, (level, _)) in
                configs.loggers.iter().filter(|(_, (_, version))| *version > seen_version)
            {
                Level::parse(level).into_iter().for_each(|level| drop(loggers.set(name, level)));
            }
            seen_version = configs.version;
        }
        health.report_success();
        if shutdown.run_until_cancelled(changes.changed()).await.is_none() {
            break;
        }
    }
    supervisor.tasks.values().for_each(|task| task.stop.cancel());
    join_all(supervisor.tasks.into_values().map(|task| task.handle)).await;
    Ok(())
}

impl Supervisor<'_> {
    fn reconcile(&mut self, configs: &Configs) {
        let cluster = self.cluster;
        let occasion = |id: &TaskId| Occasion::of(id, configs, &cluster.worker_id);
        for (id, task) in &self.tasks {
            if occasion(id) != Some(task.occasion) {
                task.stop.cancel();
            }
        }
        self.tasks.retain(|_, task| !(task.stop.is_cancelled() && task.handle.is_finished()));
        cluster.gates.forget_others(configs);
        cluster.remove_files_of_deleted(configs);
        cluster.boards.lock().retain(|id, _| occasion(id).is_some());

        for (name, entry) in configs.connectors() {
            for id in (0..entry.plan.tasks.len()).map(|task| TaskId::new(name, task)) {
                let running = self.tasks.get(&id).is_some_and(|task| !task.stop.is_cancelled());
                if let Some(occasion) = occasion(&id).filter(|_| !running) {
                    self.start(id, entry, occasion);
                }
            }
        }
        cluster.status_changed.notify_one();
    }

    fn start(&mut self, id: TaskId, entry: &Entry, occasion: Occasion) {
        let board = Arc::new(Board::new(
            entry.plan.tasks[id.task].clone(),
            Arc::clone(&self.cluster.status_changed),
        ));
        self.cluster.boards.lock().insert(id.clone(), Arc::clone(&board));
        let task = Task {
            cluster: Arc::clone(self.cluster),
            id: id.clone(),
            plan_version: occasion.plan_version,
            stored_config: entry.properties.clone().unwrap_or_default(),
            board,
            task_count: entry.plan.tasks.len(),
            gate: self.cluster.get_connector_gate(&id.connector, entry),
            stop: CancellationToken::new(),
        };
        let (stop, forerunner) = (task.stop.clone(), self.tasks.remove(&id));
        let run = async move {
            if let Some(forerunner) = forerunner {
                let _ = forerunner.handle.await;
            }
            if occasion.paused { task.pause() } else { task.run().await }
        };
        self.tasks.insert(
            id,
            Running { occasion, stop, handle: AbortOnDropHandle::new(tokio::spawn(run)) },
        );
    }
}
