//! Runs the keeper of a connector or an orphan. It goes on whatever state the tasks are in, and
//! needs nothing from Kafka to repair a trigger.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use spile_api::settings::Properties;
use spile_api::{Duties, Error, ErrorKind, Keeper, LoginGate, Result, TableId, Upkeep};
use tokio::time::MissedTickBehavior;

use super::configs::{Entry, Orphan, Target};
use super::loops::{LoopHealth, LoopKind};
use super::orders::Order;
use super::status::{Alert, UpkeepStatus, Ward};
use super::{Cluster, signals};
use crate::clock::now_ms;
use crate::settings::connector::ConnectorConfig;

const TICK: Duration = Duration::from_millis(500);
/// A connection that hangs must not put off repairs for the whole of the query time-out.
const ROUND_LIMIT: Duration = Duration::from_secs(60);
const QUICK_READ: Duration = Duration::from_secs(1);
/// A deleted connector's task may still be installing something.
const ORPHAN_LINGERS_MS: i64 = 10_000;
/// Keeps the status within what Kafka takes in one record. The log has every alert.
const ALERT_BYTES: usize = 400_000;

#[derive(Default)]
pub struct Report {
    pub status: UpkeepStatus,
    pub tables: BTreeMap<TableId, Upkeep>,
}

struct Warden {
    cluster: Arc<Cluster>,
    ward: Ward,
    keeper: Option<Box<dyn Keeper>>,
    tables: Vec<TableId>,
}

/// Runs the reconciler of `ward`, and the signal consumer of a connector that has one.
pub(super) async fn run(cluster: Arc<Cluster>, ward: Ward, stored: Properties) {
    cluster.upkeep.lock().entry(ward.clone()).or_default();
    let (cluster, ward, stored) = (&cluster, &ward, &stored);
    let reconcile = cluster.loops.supervise(LoopKind::Reconciler, Some(ward.clone()), |health| {
        run_reconciler(cluster, ward, stored, health)
    });
    let read_signals = async {
        if matches!(ward, Ward::Connector(_)) && stored.contains_key("signal.enabled.channels") {
            let run = |health| signals::run(cluster, stored, health);
            cluster.loops.supervise(LoopKind::Signals, Some(ward.clone()), run).await;
        }
    };
    tokio::join!(reconcile, read_signals);
}

async fn run_reconciler(
    cluster: &Arc<Cluster>,
    ward: &Ward,
    stored: &Properties,
    health: Arc<LoopHealth>,
) -> Result<()> {
    let config = ConnectorConfig::from_stored(stored, &cluster.config, &cluster.kafka_cluster_id)?;
    let mut warden = Warden {
        cluster: Arc::clone(cluster),
        ward: ward.clone(),
        keeper: None,
        tables: Vec::new(),
    };
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let outcome = tokio::time::timeout(ROUND_LIMIT, warden.round(&config)).await;
        let outcome = outcome.unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Unavailable, format!("no answer within {ROUND_LIMIT:?}")))
        });
        let Err(error) = outcome else {
            health.report_success();
            continue;
        };
        // The config is kept, as its secret's file may be missing at a restart of the loop.
        warden.keeper = None;
        health.report_failure(config.redact(error));
        tokio::time::sleep(TICK).await;
    }
}

fn connector_duties(entry: &Entry, epoch: i64, grace: Duration) -> Duties {
    let is_due = |(table, since_ms): &&(TableId, i64)| {
        let last_order = entry.wishes.get(table).and_then(|wishes| wishes.orders.last());
        // A stopped connector's selection is not looked at, and may hold the table again.
        let expired =
            now_ms() - since_ms >= grace.as_millis() as i64 && entry.target() != Target::Stopped;
        expired || matches!(last_order, Some((_, Order::Stop | Order::Discard)))
    };
    // A newer config may select them again.
    let remove = entry
        .plan
        .leftovers
        .iter()
        .filter(is_due)
        .filter(|_| entry.is_planned())
        .map(|(table, _)| table.clone())
        .collect();
    Duties { maintenance: entry.maintenance, remove, orphaned: false, epoch }
}

impl Warden {
    /// With the login gate, and the orphan if it is one.
    fn duties(&self, config: &ConnectorConfig) -> Option<(Duties, Arc<LoginGate>, Option<Orphan>)> {
        let configs = self.cluster.configs.known();
        Some(match &self.ward {
            Ward::Connector(name) => {
                let entry = configs.connector(name)?;
                (
                    connector_duties(entry, configs.epoch, config.life.grace.0),
                    self.cluster.get_connector_gate(name, entry),
                    None,
                )
            }
            Ward::Orphan(id) => {
                let orphan = configs.orphans.get(id)?;
                let remove = self
                    .tables
                    .iter()
                    .filter(|_| now_ms() >= orphan.remove_at_ms)
                    .cloned()
                    .collect();
                (
                    Duties { maintenance: false, remove, orphaned: true, epoch: orphan.epoch },
                    self.cluster.get_login_gate(
                        &self.ward,
                        orphan.remove_at_ms,
                        &orphan.properties,
                    ),
                    Some(orphan.clone()),
                )
            }
        })
    }

    async fn round(&mut self, config: &ConnectorConfig) -> Result<()> {
        // A leader that is cut off from Kafka may not know that these have been taken back.
        let destroys = self
            .duties(config)
            .is_some_and(|(duties, ..)| duties.maintenance || !duties.remove.is_empty());
        let in_touch = destroys && self.cluster.configs.log.read_to_end(QUICK_READ).await.is_ok();
        let Some((mut duties, gate, orphan)) = self.duties(config) else { return Ok(()) };
        if !in_touch {
            duties = Duties { orphaned: duties.orphaned, epoch: duties.epoch, ..Duties::default() };
        }
        let keeper = match &mut self.keeper {
            Some(keeper) => keeper,
            none => none.insert(
                gate.pass(|credentials| async move { credentials.connector.keeper().await })
                    .await?,
            ),
        };
        let tables = keeper.tend(&duties).await?;
        self.tables = tables.keys().cloned().collect();
        self.report(config, duties.maintenance, tables);
        if let Some(orphan) = orphan.filter(|orphan| {
            self.tables.is_empty() && now_ms() > orphan.deleted_ms + ORPHAN_LINGERS_MS
        }) {
            let forget = self.cluster.configs.write(|_, edit| {
                edit.forget_orphan(&orphan);
                Ok::<_, Error>(())
            });
            forget.await?;
        }
        Ok(())
    }

    fn report(
        &self,
        config: &ConnectorConfig,
        maintenance: bool,
        tables: BTreeMap<TableId, Upkeep>,
    ) {
        let mut room = ALERT_BYTES;
        let alerts = tables.iter().filter_map(|(table, upkeep)| {
            let spile_api::Alert { error, sql } = upkeep.alert.clone()?;
            let Error { cause, remedy, .. } = config.redact(error);
            room = room.saturating_sub(sql.len() + cause.len());
            let sql = if room > 0 { sql } else { "-- The leader's log has the SQL.".into() };
            Some(Alert { table: table.to_string(), cause, remedy, sql })
        });
        let recording = tables
            .iter()
            .filter(|(_, upkeep)| upkeep.recording)
            .map(|(table, _)| table.clone())
            .collect();
        let status = UpkeepStatus {
            maintenance,
            tables: Some(self.tables.clone()),
            recording,
            alerts: alerts.collect(),
            error: None,
        };
        let earlier = self
            .cluster
            .upkeep
            .lock()
            .insert(self.ward.clone(), Report { status: status.clone(), tables });
        if earlier.is_none_or(|earlier| earlier.status != status) {
            self.cluster.status_changed.notify_one();
        }
    }
}
