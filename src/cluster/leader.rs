//! The leader's duties: it plans every connector, assigns the tasks and runs the keepers.
//!
//! The leader is the worker with the lowest slot. Two at once are harmless, because each decides
//! under the config topic's lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use spile_api::Result;
use tokio_util::task::AbortOnDropHandle;

use super::configs::{Assignment, Configs, Entry, Target};
use super::loops::{LoopHealth, LoopKind};
use super::status::Ward;
use super::{Cluster, READ_LIMIT, assignment, keeper, planner};

const TICK: Duration = Duration::from_millis(200);

/// A connector is planned anew when this changes.
#[derive(Clone, Copy, PartialEq)]
pub struct Occasion {
    pub config_version: i64,
    restart_version: Option<i64>,
    pub stopped: bool,
}

impl Occasion {
    pub fn of(entry: &Entry) -> Self {
        Self {
            config_version: entry.config_version,
            restart_version: entry.restart_version,
            stopped: entry.target() == Target::Stopped,
        }
    }
}

pub fn leads(cluster: &Cluster) -> bool {
    // Before anyone has a slot, a lone worker need not wait for the group to form.
    cluster
        .statuses
        .state
        .borrow()
        .slot_holders()
        .next()
        .is_none_or(|holder| holder == cluster.worker_id)
}

pub async fn run(cluster: &Arc<Cluster>) {
    tokio::join!(
        cluster.loops.supervise(LoopKind::Assignor, None, |health| run_assignor(cluster, health)),
        cluster
            .loops
            .supervise(LoopKind::Leader, None, |health| run_connector_loops(cluster, health)),
    );
}

async fn run_assignor(cluster: &Cluster, health: Arc<LoopHealth>) -> Result<()> {
    let mut changes = cluster.configs.log.state.clone();
    loop {
        reassign(cluster).await?;
        health.report_success();
        let _ = tokio::time::timeout(TICK, changes.changed()).await;
    }
}

async fn run_connector_loops(cluster: &Arc<Cluster>, health: Arc<LoopHealth>) -> Result<()> {
    let (mut planners, mut keepers) = (BTreeMap::new(), BTreeMap::new());
    let mut changes = cluster.configs.log.state.clone();
    loop {
        keep_planners(cluster, &mut planners);
        keep_keepers(cluster, &mut keepers);
        health.report_success();
        let _ = tokio::time::timeout(TICK, changes.changed()).await;
    }
}

fn keep_planners(
    cluster: &Arc<Cluster>,
    planners: &mut BTreeMap<String, (Occasion, AbortOnDropHandle<()>)>,
) {
    let leading = leads(cluster);
    let configs = cluster.configs.known();
    planners.retain(|name, (occasion, _)| {
        leading && configs.connector(name).map(Occasion::of) == Some(*occasion)
    });
    cluster.planned.lock().retain(|name, _| planners.contains_key(name));
    for (name, entry) in configs.connectors().filter(|_| leading) {
        planners.entry(name.clone()).or_insert_with(|| {
            let occasion = Occasion::of(entry);
            let planner = planner::run(Arc::clone(cluster), name.clone(), entry.clone(), occasion);
            (occasion, AbortOnDropHandle::new(tokio::spawn(planner)))
        });
    }
}

/// A keeper starts anew when its settings change, or when an orphan's removal is asked for.
fn keep_keepers(
    cluster: &Arc<Cluster>,
    keepers: &mut BTreeMap<Ward, (i64, AbortOnDropHandle<()>)>,
) {
    let leading = leads(cluster);
    let configs = cluster.configs.known();
    let connectors = configs.connectors().filter_map(|(name, entry)| {
        Some((Ward::Connector(name.clone()), (entry.config_version, entry.properties.as_ref()?)))
    });
    let orphans = configs
        .orphans
        .iter()
        .map(|(id, orphan)| (Ward::Orphan(id.clone()), (orphan.remove_at_ms, &orphan.properties)));
    let wards: BTreeMap<_, _> = connectors.chain(orphans).filter(|_| leading).collect();
    keepers
        .retain(|ward, (version, _)| wards.get(ward).is_some_and(|(wanted, _)| wanted == version));
    cluster.upkeep.lock().retain(|ward, _| keepers.contains_key(ward));
    for (ward, (version, properties)) in wards {
        keepers.entry(ward.clone()).or_insert_with(|| {
            (
                version,
                AbortOnDropHandle::new(tokio::spawn(keeper::run(
                    Arc::clone(cluster),
                    ward,
                    properties.clone(),
                ))),
            )
        });
    }
}

async fn reassign(cluster: &Cluster) -> Result<()> {
    if wanted_change(cluster, &cluster.configs.known()).is_none() {
        return Ok(());
    }
    // A worker that was frozen must first learn who leads and who is alive now.
    cluster.statuses.read_to_end(READ_LIMIT).await?;
    cluster
        .configs
        .write(|configs, edit| {
            if let Some(assignment) = wanted_change(cluster, configs) {
                edit.assignment(&assignment, configs);
            }
            Ok(())
        })
        .await
}

fn wanted_change(cluster: &Cluster, configs: &Configs) -> Option<Assignment> {
    if !leads(cluster) {
        return None;
    }
    let mut workers: BTreeSet<_> =
        cluster.statuses.state.borrow().slot_holders().map(String::from).collect();
    if workers.is_empty() {
        // Nobody is known to be dead until the group has formed.
        workers.extend(
            configs.assignment.values().flatten().cloned().chain([cluster.worker_id.clone()]),
        );
    }
    let task_counts =
        configs.connectors().map(|(name, entry)| (name.clone(), entry.plan.tasks.len())).collect();
    Some(assignment::assign(&task_counts, &workers, &configs.assignment))
        .filter(|wanted| *wanted != configs.assignment)
}
