//! The status topic: how connectors, tasks and tables are doing, and which workers are alive.
//!
//! Connector, task and topic records are Connect's. Spile adds progress to a task's, and the
//! `status-table-`, `status-upkeep-` and `status-slot-` records.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use spile_api::{Error, TableId};

use super::configs::{Configs, TaskId};
use crate::clock::now_ms;
use crate::kafka::{LogRecord, LogState, TopicWarning};

const SLOT_PREFIX: &str = "status-slot-";
const TOPIC_PREFIX: &str = "status-topic-";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    #[default]
    Unassigned,
    Running,
    Paused,
    Failed,
    Restarting,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    pub trace: Option<String>,
    pub worker_id: String,
    pub generation: i32,
    pub version: Option<String>,
    #[serde(flatten)]
    pub progress: Progress,
}

impl Status {
    pub fn new(state: State, worker_id: &str) -> Self {
        Self {
            state,
            worker_id: worker_id.into(),
            version: Some(env!("CARGO_PKG_VERSION").into()),
            ..Self::default()
        }
    }
}

/// Times are milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub retrying_since_ms: Option<i64>,
    /// When the task last heard from its source with nothing stuck behind it.
    pub last_progress_ms: Option<i64>,
    pub behind_since_ms: Option<i64>,
    pub backlog: u64,
}

pub fn lag_ms(behind_since_ms: Option<i64>) -> i64 {
    behind_since_ms.map_or(0, |since| (now_ms() - since).max(0))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum TableState {
    #[default]
    Scheduled,
    Loading,
    Loaded,
    Replicating,
    Suspended,
    Stopped,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trouble {
    pub cause: String,
    pub remedy: String,
    pub since_ms: i64,
}

impl Trouble {
    /// A fault that follows another keeps the time of the first.
    pub fn note(slot: &mut Option<Self>, error: Error) {
        let since_ms = slot.as_ref().map_or_else(now_ms, |earlier| earlier.since_ms);
        *slot = Some(Self { cause: error.cause, remedy: error.remedy, since_ms });
    }
}

impl std::fmt::Display for Trouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}. {}", self.cause.trim_end_matches('.'), self.remedy)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TableStatus {
    pub state: TableState,
    /// Whether a verb, a load or an installation is still to be carried out.
    pub pending: bool,
    /// The serial of the last verb or signal that has been taken up.
    pub order: i64,
    /// Whether its task knows of maintenance.
    pub in_maintenance: bool,
    pub topic: Option<String>,
    /// Events carry it as `source.chain`.
    pub chain: u64,
    /// By the last full load.
    pub rows_loaded: u64,
    pub load: Option<LoadStatus>,
    pub next_load_ms: Option<i64>,
    /// The last one.
    pub verification: Option<Box<crate::verify::Verification>>,
    /// When the last one with a result ended, and how many differences it left.
    pub verified: Option<(i64, u64)>,
    /// How many gaps the task has met since it started on its worker.
    pub gaps: u64,
    /// How many changes a sweep found since then that the log had not announced.
    #[serde(default)]
    pub unannounced: u64,
    /// The share of the source's retained log that lies behind the table's position. At 0 it is about to expire.
    pub log_reserve: Option<f64>,
    /// What the table waits for, or what last happened to it that needs no action.
    pub note: Option<String>,
    /// Settings of its topics under which Kafka can lose records.
    #[serde(default)]
    pub warnings: Vec<TopicWarning>,
    /// Since the task started on its worker.
    pub changes_sent: u64,
    /// About how many changes wait in the source.
    pub backlog: u64,
    /// Changes made since then may not be in Kafka yet. Null when none is known to wait.
    pub behind_since_ms: Option<i64>,
    pub last_commit_ms: Option<i64>,
    pub error: Option<Trouble>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoadStatus {
    pub rows: u64,
    /// An estimate, from the catalog.
    pub expected_rows: u64,
    pub rows_per_second: u64,
    pub seconds_left: Option<u64>,
    pub chunks: Chunks,
}

/// How many chunks are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Chunks {
    pub waiting: u64,
    pub reading: u64,
    /// They failed, and are tried again.
    pub retrying: u64,
    pub finished: u64,
}

/// What the keeper of a connector or an orphan last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UpkeepStatus {
    /// Whether it was told of maintenance.
    pub maintenance: bool,
    /// The tables that have objects in the source. `None` until the source has answered.
    pub tables: Option<Vec<TableId>>,
    pub recording: Vec<TableId>,
    pub alerts: Vec<Alert>,
    /// Why the source cannot be looked after at all.
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Alert {
    pub table: String,
    pub cause: String,
    pub remedy: String,
    /// What a DBA can run.
    pub sql: String,
}

/// Whom a keeper works for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ward {
    Connector(String),
    /// By its id.
    Orphan(String),
}

impl Ward {
    /// The connector's name, or the orphan's id.
    pub fn get_name(&self) -> &str {
        let (Self::Connector(name) | Self::Orphan(name)) = self;
        name
    }
}

pub fn upkeep_key(ward: &Ward) -> String {
    match ward {
        Ward::Connector(name) => format!("status-upkeep-connector-{name}"),
        Ward::Orphan(id) => format!("status-upkeep-orphan-{id}"),
    }
}

pub fn connector_key(name: &str) -> String {
    format!("status-connector-{name}")
}

pub fn task_key(TaskId { connector, task }: &TaskId) -> String {
    format!("status-task-{connector}-{task}")
}

pub fn table_key(connector: &str, table: &TableId) -> String {
    format!("status-table-{}", json!([connector, table.schema, table.table]))
}

pub fn topic_key(connector: &str, topic: &str) -> String {
    format!("{TOPIC_PREFIX}{topic}:connector-{connector}")
}

pub fn slot_key(slot: i32) -> String {
    format!("{SLOT_PREFIX}{slot:04}")
}

#[derive(Default)]
pub struct Statuses(pub BTreeMap<String, Value>);

impl Statuses {
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        T::deserialize(self.0.get(key)?).ok()
    }

    fn with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.0
            .range(prefix.to_owned()..)
            .map_while(move |(key, value)| Some((key.strip_prefix(prefix)?, value)))
    }

    /// The holder of each slot, from the lowest slot up.
    pub fn slot_holders(&self) -> impl Iterator<Item = &str> {
        self.with_prefix(SLOT_PREFIX).filter_map(|(_, value)| value["worker_id"].as_str())
    }

    /// Pairs of a topic and the connector that wrote to it.
    fn topic_users(&self) -> impl Iterator<Item = (&str, &str)> {
        self.with_prefix(TOPIC_PREFIX).filter_map(|(key, _)| key.split_once(":connector-"))
    }

    pub fn topics(&self, connector: &str) -> Vec<String> {
        self.topic_users()
            .filter(|(_, user)| *user == connector)
            .map(|(topic, _)| topic.into())
            .collect()
    }

    /// The keys of connectors, tasks and tables that no longer exist.
    pub fn obsolete(&self, configs: &Configs) -> Vec<String> {
        let mut current = BTreeSet::new();
        for (name, entry) in configs.connectors() {
            current.extend([connector_key(name), upkeep_key(&Ward::Connector(name.clone()))]);
            current
                .extend((0..entry.plan.tasks.len()).map(|task| task_key(&TaskId::new(name, task))));
            current.extend(entry.plan.tasks.iter().flatten().map(|table| table_key(name, table)));
        }
        current.extend(configs.orphans.keys().map(|id| upkeep_key(&Ward::Orphan(id.clone()))));
        let topics =
            self.topic_users().filter(|(_, connector)| configs.connector(connector).is_some());
        current.extend(topics.map(|(topic, connector)| topic_key(connector, topic)));
        self.0
            .keys()
            .filter(|key| !key.starts_with(SLOT_PREFIX) && !current.contains(*key))
            .cloned()
            .collect()
    }
}

impl LogState for Statuses {
    const SKIPS_UNREADABLE_RECORDS: bool = true;

    fn apply(&mut self, LogRecord { key, value, .. }: LogRecord) -> serde_json::Result<()> {
        match value {
            Some(value) => self.0.insert(key.into(), value),
            None => self.0.remove(key),
        };
        Ok(())
    }
}
