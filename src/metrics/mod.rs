//! This worker's metrics, in Prometheus's text format. They are read off the tasks' boards at
//! each scrape, so a task that has left takes its series with it.

pub mod catalog;

use std::collections::{BTreeSet, HashMap};

use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use serde::Serialize;

use self::catalog::*;
use crate::cluster::Cluster;
use crate::cluster::status::{TableStatus, Ward, lag_ms};

enum Family {
    Counter(CounterVec),
    Gauge(GaugeVec),
}

struct Scrape {
    registry: Registry,
    families: HashMap<&'static str, Family>,
}

pub(crate) fn render(cluster: &Cluster) -> prometheus::Result<String> {
    let scrape = Scrape::new()?;
    scrape.add(BUILD, &[env!("CARGO_PKG_VERSION")], 1.0);
    scrape.add_loops(cluster);
    scrape.add_leader(cluster);
    scrape.add_tasks(cluster);
    TextEncoder::new().encode_to_string(&scrape.registry.gather())
}

impl Scrape {
    fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let mut families = HashMap::new();
        for metric in ALL {
            let options = Opts::new(metric.name, metric.help);
            let family = match metric.is_counter() {
                true => Family::Counter(CounterVec::new(options, metric.labels)?),
                false => Family::Gauge(GaugeVec::new(options, metric.labels)?),
            };
            registry.register(match &family {
                Family::Counter(counter) => Box::new(counter.clone()),
                Family::Gauge(gauge) => Box::new(gauge.clone()),
            })?;
            families.insert(metric.name, family);
        }
        Ok(Self { registry, families })
    }

    /// Without a value, the series is left out.
    fn add(&self, metric: Metric, labels: &[&str], value: impl Into<Option<f64>>) {
        let Some(value) = value.into() else { return };
        match &self.families[metric.name] {
            Family::Counter(counter) => counter.with_label_values(labels).inc_by(value),
            Family::Gauge(gauge) => gauge.with_label_values(labels).add(value),
        }
    }

    fn add_loops(&self, cluster: &Cluster) {
        for status in cluster.loops.list_statuses() {
            let labels =
                &[&*status.kind.to_string(), status.owner.as_ref().map_or("", Ward::get_name)];
            self.add(LOOP_FAILING, labels, f64::from(status.failure.is_some()));
            self.add(LOOP_FAILURES, labels, status.failure_count as f64);
        }
    }

    fn add_leader(&self, cluster: &Cluster) {
        let orphans = cluster.configs.known().orphans.clone();
        for (ward, report) in cluster.upkeep.lock().iter() {
            let name = match ward {
                Ward::Connector(name) => name,
                Ward::Orphan(id) => {
                    let Some(orphan) = orphans.get(id) else { continue };
                    self.add(ORPHANED, &[&orphan.connector], report.tables.len() as f64);
                    &orphan.connector
                }
            };
            for (table, upkeep) in &report.tables {
                let labels = &[name.as_str(), &table.to_string()];
                self.add(STORED, labels, upkeep.stored_rows as f64);
                self.add(ALERT, labels, f64::from(upkeep.alert.is_some()));
            }
        }
        let planned: Vec<_> = cluster.planned.lock().keys().cloned().collect();
        for name in planned {
            self.add(CONNECTOR_STATE, &[&name, &word(cluster.connector_status(&name).state)], 1.0);
        }
    }

    fn add_tasks(&self, cluster: &Cluster) {
        let boards = cluster.boards.lock().clone();
        let mut warnings = cluster.list_internal_topic_warnings();
        for (id, board) in boards {
            let (status, task) = (board.task_status(&cluster.worker_id), id.task.to_string());
            let labels = &[id.connector.as_str(), &task];
            self.add(TASK_STATE, &[&id.connector, &task, &word(status.state)], 1.0);
            self.add(RETRYING, labels, f64::from(status.progress.retrying_since_ms.is_some()));
            self.add(RESTARTS, labels, board.restarts() as f64);
            self.add(PROGRESS, labels, status.progress.last_progress_ms.map(seconds));
            self.add(PRODUCER_REPLACEMENTS, labels, board.get_producer_replacement_count() as f64);
            self.add(TRANSACTION_LIMIT, labels, board.get_transaction_limit() as f64);
            for (table, mut status) in board.table_statuses() {
                warnings.append(&mut status.warnings);
                self.add_table(&id.connector, &table.to_string(), status);
            }
        }
        // Tables share topics, and a topic can have several warnings of one kind.
        let series: BTreeSet<_> =
            warnings.into_iter().map(|warning| (warning.topic, warning.kind)).collect();
        for (topic, kind) in series {
            self.add(TOPIC_WARNING, &[&topic, &word(kind)], 1.0);
        }
    }

    fn add_table(&self, connector: &str, table: &str, status: TableStatus) {
        let labels = &[connector, table];
        self.add(TABLE_STATE, &[connector, table, &word(status.state)], 1.0);
        self.add(CHANGES, labels, status.changes_sent as f64);
        self.add(BACKLOG, labels, status.backlog as f64);
        self.add(LAG, labels, seconds(lag_ms(status.behind_since_ms)));
        self.add(GAPS, labels, status.gaps as f64);
        self.add(LOADED, labels, status.rows_loaded as f64);
        self.add(UNANNOUNCED, labels, status.unannounced as f64);
        self.add(LOG_RESERVE, labels, status.log_reserve);
        if let Some((time_ms, left)) = status.verified {
            self.add(DIFFERENCES, labels, left as f64);
            self.add(VERIFIED, labels, seconds(time_ms));
        }
        if let Some(load) = status.load {
            self.add(LOAD_EXPECTED, labels, load.expected_rows as f64);
            self.add(LOAD_RATE, labels, load.rows_per_second as f64);
            self.add(LOAD_REMAINING, labels, load.seconds_left.map(|left| left as f64));
            for (state, count) in serde_json::json!(load.chunks).as_object().into_iter().flatten() {
                self.add(LOAD_CHUNKS, &[connector, table, state], count.as_f64());
            }
        }
    }
}

fn seconds(milliseconds: i64) -> f64 {
    milliseconds as f64 / 1000.0
}

/// A state as REST spells it.
fn word(state: impl Serialize) -> String {
    serde_json::json!(state).as_str().unwrap_or_default().into()
}
