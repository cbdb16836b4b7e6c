//! Turns a connector's config into a plan, and fences the tasks of the plan before it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use spile_api::settings::{Properties, Settings};
use spile_api::{Connector, Credentials, Error, ErrorKind, Inventory, Result, TableId};

use super::Cluster;
use super::configs::{Entry, Plan};
use super::leader::Occasion;
use super::loops::{LoopHealth, LoopKind};
use super::placement::group_tables;
use super::status::{State, Status, Ward};
use crate::clock::{Backoff, now_ms};
use crate::format::{FormatSettings, check_collisions};
use crate::settings::connector::{ConnectorConfig, IGNORED};
use crate::settings::is_listed;

/// How soon a config that cannot be read, as when its secret's file is missing, is read again.
const CONFIG_RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub(super) async fn run(cluster: Arc<Cluster>, name: String, entry: Entry, occasion: Occasion) {
    let stored = entry.properties.unwrap_or_default();
    for setting in stored.keys().filter(|name| is_listed(name, IGNORED)) {
        tracing::info!(connector = name, setting, "ignored: this setting has no meaning in Spile");
    }
    let run = |health| run_planner(&cluster, &name, &stored, occasion, health);
    cluster.loops.supervise(LoopKind::Planner, Some(Ward::Connector(name.clone())), run).await;
}

async fn run_planner(
    cluster: &Cluster,
    name: &str,
    stored: &Properties,
    occasion: Occasion,
    health: Arc<LoopHealth>,
) -> Result<()> {
    let report = |status: Status| {
        let earlier = cluster.planned.lock().insert(name.into(), status.clone());
        if status.state == State::Failed && earlier.as_ref() != Some(&status) {
            tracing::error!(connector = name, error = status.trace, "connector failed");
        }
        cluster.status_changed.notify_one();
    };
    let running = Status::new(State::Running, &cluster.worker_id);
    report(running.clone());
    let read_config =
        || ConnectorConfig::from_stored(stored, &cluster.config, &cluster.kafka_cluster_id);
    let mut config = read_config();
    let (mut backoff, mut retrying_since_ms) = (Backoff::up_to(Duration::from_secs(10)), None);
    loop {
        let outcome = plan_and_fence(cluster, name, &config, occasion).await;
        let mut status =
            Status { trace: outcome.as_ref().err().map(Error::to_string), ..running.clone() };
        let mut is_login_refused = false;
        match outcome {
            Err(error) if error.kind.is_passing() => {
                health.report_failure(error);
                status.progress.retrying_since_ms =
                    Some(*retrying_since_ms.get_or_insert_with(now_ms));
                report(status);
                tokio::time::sleep(backoff.next_wait()).await;
                continue;
            }
            Err(error) => {
                status.state = State::Failed;
                is_login_refused = error.kind == ErrorKind::Login;
            }
            Ok(()) => {}
        }
        // A failed connector has its own state and alert. The loop itself works.
        health.report_success();
        report(status);
        if occasion.stopped {
            return Ok(());
        }
        // New tables are picked up, and a selection that failed may work again. The login gate
        // returns the cached error for a refused password until its secret changes.
        let interval = match &config {
            Ok(config) if !is_login_refused => config.life.discovery_interval.0,
            _ => CONFIG_RETRY_INTERVAL,
        };
        tokio::time::sleep(interval).await;
        config = config.or_else(|_| read_config());
        backoff.reset();
        retrying_since_ms = None;
    }
}

async fn plan_and_fence(
    cluster: &Cluster,
    name: &str,
    config: &Result<ConnectorConfig>,
    occasion: Occasion,
) -> Result<()> {
    let Some(Entry { plan: earlier, .. }) = cluster.configs.known().connector(name).cloned() else {
        return Ok(());
    };
    let plan = if occasion.stopped {
        Plan {
            tasks: Vec::new(),
            resting: earlier.selected().cloned().collect(),
            stopped_task_sizes: earlier.get_table_groups().iter().map(Vec::len).collect(),
            leftovers: earlier.leftovers,
        }
    } else {
        // A plan that a leader before this one left half done must not wait for the source.
        fence_earlier_plans(cluster, name).await?;
        let config = config.as_ref().map_err(Error::clone)?;
        let get_gate = |entry| cluster.get_connector_gate(name, entry);
        let Some(gate) = cluster.configs.known().connector(name).map(get_gate) else {
            return Ok(());
        };
        let discover = |credentials: Arc<Credentials>| async move {
            inspect(cluster, config, &*credentials.connector).await
        };
        let Inventory { tables, leftovers, .. } = gate.pass(discover).await?;
        let since = |table: TableId| {
            let since_ms = earlier
                .leftovers
                .iter()
                .find(|(other, _)| *other == table)
                .map_or_else(now_ms, |(_, since_ms)| *since_ms);
            (table, since_ms)
        };
        let tasks = group_tables(
            tables,
            if config.plugin.single_task { 1 } else { config.common.max_tasks.0 as usize },
            &earlier.get_table_groups(),
        );
        Plan { tasks, leftovers: leftovers.into_iter().map(since).collect(), ..Plan::default() }
    };
    // Most rounds find nothing new, and need not ask Kafka.
    if cluster
        .configs
        .known()
        .connector(name)
        .is_some_and(|entry| entry.is_fenced() && entry.plan == plan)
    {
        return Ok(());
    }
    let store = cluster.configs.write(|configs, edit| {
        let current = configs.connector(name).filter(|entry| Occasion::of(entry) == occasion);
        if let Some(entry) = current.filter(|entry| !entry.is_planned() || entry.plan != plan) {
            edit.plan(name, &plan, configs);
            // A lone task fences its only forerunner by starting.
            if entry.unfenced_tasks == 0 || (entry.unfenced_tasks, plan.tasks.len()) == (1, 1) {
                edit.fenced(name, plan.tasks.len());
            }
        }
        Ok::<_, Error>(())
    });
    store.await?;
    fence_earlier_plans(cluster, name).await
}

/// Runs after the plan is stored. An old task that starts its producer later still then reads
/// the new plan, and stops.
async fn fence_earlier_plans(cluster: &Cluster, name: &str) -> Result<()> {
    let unfenced = |entry: &&Entry| entry.is_planned() && !entry.is_fenced();
    let Some(planned) = cluster.configs.known().connector(name).filter(unfenced).cloned() else {
        return Ok(());
    };
    cluster.fence(name, planned.unfenced_tasks).await?;
    let record = cluster.configs.write(|configs, edit| {
        if configs
            .connector(name)
            .filter(unfenced)
            .is_some_and(|entry| entry.plan_version == planned.plan_version)
        {
            edit.fenced(name, planned.plan.tasks.len());
        }
        Ok(())
    });
    record.await
}

/// Asks the source for the connector's tables, and refuses any whose topic is taken.
pub async fn inspect(
    cluster: &Cluster,
    config: &ConnectorConfig,
    connector: &dyn Connector,
) -> Result<Inventory> {
    let inventory = connector.inventory().await.map_err(|error| config.redact(error))?;
    let reserved: Vec<_> =
        cluster.config.cluster.topics().iter().chain(config.side_topics.names()).cloned().collect();
    check_collisions(&config.format, &inventory.tables, &reserved)?;

    let mut topics = HashMap::<_, HashSet<_>>::new();
    for table in &inventory.tables {
        topics.entry(config.format.table_topic(table)).or_default().insert(table);
    }
    let configs = cluster.configs.known();
    for (other, entry) in configs.connectors().filter(|(name, entry)| {
        **name != config.common.name
            && entry.setting("topic.prefix") == config.format.prefix.to_string()
    }) {
        let Some(format) = entry
            .properties
            .as_ref()
            .and_then(|properties| FormatSettings::read(properties, &mut Vec::new()))
        else {
            continue;
        };
        // Different tables can share a topic that is chosen for them.
        let is_taken = |(topic, table): &(String, &TableId)| {
            topics
                .get(topic)
                .is_some_and(|users| users.contains(table) || *topic == format.own_topic(table))
        };
        if let Some((topic, _)) =
            entry.plan.selected().map(|table| (format.table_topic(table), table)).find(is_taken)
        {
            let error = Error::new(
                ErrorKind::Config,
                format!("The connector {other} already writes to {topic}"),
            );
            return Err(error.remedy("Choose another topic.prefix.").about("topic.prefix"));
        }
    }
    Ok(inventory)
}
