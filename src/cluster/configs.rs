//! The config topic's records, and the state that they add up to.
//!
//! The keys and values are Connect's. Spile adds members to a commit, and the records
//! `restart-task-`, `producer-`, `assignment`, `table-`, `maintenance-`, `signals-` and `orphan-`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use spile_api::settings::Properties;
use spile_api::{TableId, choice};

use super::orders::Wishes;
use crate::clock::now_ms;
use crate::kafka::{LogRecord, LogState};

pub const TABLES_PROPERTY: &str = "task.tables";

choice!(
    pub enum Target {
        Started = "STARTED",
        Paused = "PAUSED",
        Stopped = "STOPPED",
    }
);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct TaskId {
    pub connector: String,
    pub task: usize,
}

impl TaskId {
    pub fn new(connector: &str, task: usize) -> Self {
        Self { connector: connector.into(), task }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (connector, task) = text.rsplit_once('-')?;
        Some(Self::new(connector, task.parse().ok()?))
    }
}

/// Which task captures which tables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub tasks: Vec<Vec<TableId>>,
    /// The tables of a stopped connector.
    pub resting: Vec<TableId>,
    /// How many of `resting` each task had, so that a resume moves no table.
    pub stopped_task_sizes: Vec<usize>,
    /// Tables that record but are no longer selected, each with the time at which they were found so.
    pub leftovers: Vec<(TableId, i64)>,
}

impl Plan {
    pub fn selected(&self) -> impl Iterator<Item = &TableId> {
        self.tasks.iter().flatten().chain(&self.resting)
    }

    /// The tables of each task, or of each former task of a stopped connector.
    pub fn get_table_groups(&self) -> Vec<Vec<TableId>> {
        let mut resting = self.resting.iter().cloned();
        let sizes = self.stopped_task_sizes.iter();
        let former_tasks = sizes.map(|&size| resting.by_ref().take(size).collect());
        self.tasks.iter().cloned().chain(former_tasks).collect()
    }
}

/// What a deleted connector has left in its source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Orphan {
    pub connector: String,
    /// With passwords sealed.
    pub properties: Properties,
    pub deleted_ms: i64,
    pub remove_at_ms: i64,
    /// A connector of the same name has a later one.
    pub epoch: i64,
}

impl Orphan {
    pub fn id(&self) -> String {
        format!("{}-{}", self.connector, self.deleted_ms)
    }
}

/// The worker of each task, by connector.
pub type Assignment = BTreeMap<String, Vec<String>>;

/// Everything stored under one connector's name. A `*_version` is the offset of a record, which
/// compaction leaves as it is.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// With passwords sealed. `None` once the connector is deleted.
    pub properties: Option<Properties>,
    pub config_version: i64,
    target: Option<Target>,
    pub plan: Plan,
    pub plan_version: Option<i64>,
    uncommitted_tasks: BTreeMap<usize, Vec<TableId>>,
    /// How many tasks may have been writing since the last round of fencing.
    pub unfenced_tasks: usize,
    fencing_version: Option<i64>,
    pub restart_version: Option<i64>,
    pub task_restart_versions: BTreeMap<usize, i64>,
    /// By task: how many transactional ids it has abandoned.
    producer_generations: BTreeMap<usize, u64>,
    pub wishes: BTreeMap<TableId, Wishes>,
    pub maintenance: bool,
    /// The signal topic, and the next offset to read in each of its partitions.
    pub signals: Option<(String, BTreeMap<i32, i64>)>,
}

impl Entry {
    pub fn target(&self) -> Target {
        self.target.unwrap_or(Target::Started)
    }

    /// The version of the last record that asks for a refused login to be tried again.
    pub fn invitation(&self) -> i64 {
        let restarts = self.task_restart_versions.values().copied().chain(self.restart_version);
        restarts.chain(self.plan_version).fold(self.config_version, i64::max)
    }

    pub fn setting(&self, name: &str) -> &str {
        self.properties
            .as_ref()
            .and_then(|properties| properties.get(name))
            .map_or("", |value| value.trim())
    }

    /// Whether the plan was made for the present config.
    pub fn is_planned(&self) -> bool {
        self.plan_version > Some(self.config_version)
    }

    /// Whether the producers of every earlier plan are fenced, so that this one's tasks may run.
    pub fn is_fenced(&self) -> bool {
        self.is_planned() && self.fencing_version > self.plan_version
    }
}

#[derive(Default)]
pub struct Configs {
    entries: BTreeMap<String, Entry>,
    pub assignment: Assignment,
    /// For each task, the version of the last record that gave it to another worker.
    pub move_versions: BTreeMap<TaskId, i64>,
    /// By id.
    pub orphans: BTreeMap<String, Orphan>,
    /// Rises with every plan and assignment, and so whenever a table may change hands.
    pub epoch: i64,
    /// Each logger's level, with the version of the record that set it.
    pub loggers: BTreeMap<String, (String, i64)>,
    pub version: i64,
}

impl Configs {
    pub fn connectors(&self) -> impl Iterator<Item = (&String, &Entry)> {
        self.entries.iter().filter(|(_, entry)| entry.properties.is_some())
    }

    pub fn connector(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name).filter(|entry| entry.properties.is_some())
    }

    /// How many tasks of a connector, deleted or not, may still be able to write.
    pub fn unfenced_tasks(&self, name: &str) -> usize {
        self.entries.get(name).map_or(0, |entry| entry.unfenced_tasks)
    }

    /// Part of the task's transactional id. It outlasts the connector, like the fencing record.
    pub fn get_producer_generation(&self, id: &TaskId) -> u64 {
        let entry = self.entries.get(&id.connector);
        entry.and_then(|entry| entry.producer_generations.get(&id.task)).copied().unwrap_or(0)
    }

    pub fn worker_of(&self, task: &TaskId) -> Option<&String> {
        self.assignment.get(&task.connector)?.get(task.task)
    }

    /// The version of the plan under which `worker` is to hold `task`, paused or not.
    pub fn held_under(&self, task: &TaskId, worker: &str) -> Option<i64> {
        let entry = self.connector(&task.connector)?;
        let planned = entry.is_fenced()
            && task.task < entry.plan.tasks.len()
            && entry.target() != Target::Stopped;
        entry
            .plan_version
            .filter(|_| planned && self.worker_of(task).is_some_and(|holder| holder == worker))
    }

    /// Based on the clock, so that it keeps rising even if the config topic is made anew.
    pub(super) fn next_epoch(&self) -> i64 {
        now_ms().max(self.epoch + 1)
    }

    fn entry(&mut self, name: &str) -> &mut Entry {
        self.entries.entry(name.into()).or_default()
    }
}

#[derive(Deserialize)]
struct Commit {
    tasks: usize,
    epoch: i64,
    resting: Vec<TableId>,
    #[serde(default)]
    stopped_task_sizes: Vec<usize>,
    leftovers: Vec<(TableId, i64)>,
}

fn member<T: DeserializeOwned>(value: Option<&Value>, name: &str) -> serde_json::Result<Option<T>> {
    value.map(|value| T::deserialize(&value[name])).transpose()
}

impl LogState for Configs {
    fn apply(&mut self, LogRecord { key, value, offset }: LogRecord) -> serde_json::Result<()> {
        use spile_api::settings::SettingType;
        self.version = offset;
        let value = value.as_ref();
        let version = value.map(|_| offset);
        let task = |prefix| key.strip_prefix(prefix).and_then(TaskId::parse);

        if let Some(name) = key.strip_prefix("connector-") {
            let entry = self.entry(name);
            (entry.properties, entry.config_version) = (member(value, "properties")?, offset);
        } else if let Some(name) = key.strip_prefix("target-state-") {
            let target = member::<String>(value, "state.v2")?.map(|word| Target::parse(&word));
            self.entry(name).target = target.transpose().map_err(serde::de::Error::custom)?;
        } else if let Some(TaskId { connector, task }) = task("task-") {
            if let Some(properties) = member::<Properties>(value, "properties")? {
                let tables = serde_json::from_str(
                    properties.get(TABLES_PROPERTY).map_or("", String::as_str),
                )?;
                self.entry(&connector).uncommitted_tasks.insert(task, tables);
            }
        } else if let Some(name) = key.strip_prefix("commit-") {
            let commit = value.map(Commit::deserialize).transpose()?;
            self.epoch = self.epoch.max(commit.as_ref().map_or(0, |commit| commit.epoch));
            let entry = self.entry(name);
            let mut tables = std::mem::take(&mut entry.uncommitted_tasks);
            // Compaction may have removed the task records of a commit that a later one replaces.
            let plan = commit.and_then(
                |Commit { tasks, resting, stopped_task_sizes, leftovers, .. }| {
                    Some(Plan {
                        tasks: (0..tasks)
                            .map(|task| tables.remove(&task))
                            .collect::<Option<_>>()?,
                        resting,
                        stopped_task_sizes,
                        leftovers,
                    })
                },
            );
            entry.plan_version = version.filter(|_| plan.is_some());
            entry.plan = plan.unwrap_or_default();
        } else if let Some(name) = key.strip_prefix("tasks-fencing-") {
            let entry = self.entry(name);
            (entry.unfenced_tasks, entry.fencing_version) =
                (member(value, "task-count")?.unwrap_or(0), version);
        } else if let Some(name) = key.strip_prefix("restart-connector-") {
            self.entry(name).restart_version = version;
        } else if let Some(TaskId { connector, task }) = task("restart-task-") {
            let versions = &mut self.entry(&connector).task_restart_versions;
            versions.remove(&task);
            versions.extend(version.map(|version| (task, version)));
        } else if let Some(TaskId { connector, task }) = task("producer-") {
            let generation = member(value, "generation")?.unwrap_or(0);
            self.entry(&connector).producer_generations.insert(task, generation);
        } else if let Some(name) = key.strip_prefix("logger-cluster-") {
            self.loggers
                .extend(member(value, "level")?.map(|level| (name.into(), (level, offset))));
        } else if let Some(names) = key.strip_prefix("table-") {
            let (name, schema, table): (String, String, String) = serde_json::from_str(names)?;
            let (wishes, table) = (&mut self.entry(&name).wishes, TableId::new(schema, table));
            wishes.remove(&table);
            wishes
                .extend(value.map(Wishes::deserialize).transpose()?.map(|wishes| (table, wishes)));
        } else if let Some(name) = key.strip_prefix("maintenance-") {
            self.entry(name).maintenance = value.is_some();
        } else if let Some(name) = key.strip_prefix("signals-") {
            self.entry(name).signals = member(value, "topic")?.zip(member(value, "offsets")?);
        } else if let Some(id) = key.strip_prefix("orphan-") {
            self.orphans.remove(id);
            self.orphans.extend(
                value.map(Orphan::deserialize).transpose()?.map(|orphan| (id.into(), orphan)),
            );
        } else if key == "assignment" {
            let assignment: Assignment = member(value, "workers")?.unwrap_or_default();
            for (connector, workers) in &assignment {
                for (task, worker) in workers.iter().enumerate() {
                    let id = TaskId::new(connector, task);
                    if self.worker_of(&id) != Some(worker) {
                        self.move_versions.insert(id, offset);
                    }
                }
            }
            self.assignment = assignment;
            self.epoch = self.epoch.max(member(value, "epoch")?.unwrap_or(0));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replay(lines: &str) -> Configs {
        let mut configs = Configs::default();
        for (line, offset) in lines.lines().zip(0..) {
            let (key, value) = line.trim().split_once(' ').unwrap();
            configs
                .apply(LogRecord { key, value: serde_json::from_str(value).unwrap(), offset })
                .unwrap();
        }
        configs
    }

    const FORMAT_1: &str = r#"target-state-e-1 {"state":"PAUSED","state.v2":"PAUSED"}
        connector-e-1 {"properties":{"name":"e-1"}}
        task-e-1-0 {"properties":{"task.tables":"[{\"schema\":\"S\",\"table\":\"T\"}]"}}
        commit-e-1 {"tasks":1,"epoch":5,"resting":[],"leftovers":[[{"schema":"S","table":"U"},9]]}
        assignment {"epoch":6,"workers":{"e-1":["a:1"]}}
        tasks-fencing-e-1 {"task-count":1}
        table-["e-1","S","T"] {"suspended":true,"orders":[[1,"load"],[2,{"replicate":{"history":false}}],[3,{"rewind":{"time_ms":5}}],[4,{"snapshot":{"matching":"A = 1"}}],[5,"stop"]]}
        maintenance-e-1 {}
        signals-e-1 {"topic":"s","offsets":{"0":7}}
        orphan-gone-3 {"connector":"gone","properties":{},"deleted_ms":3,"remove_at_ms":4,"epoch":2}"#;

    #[test]
    fn stored_records_of_format_1_open_whole() {
        let configs = replay(FORMAT_1);
        let entry = configs.connector("e-1").unwrap();
        assert_eq!((entry.target(), configs.epoch), (Target::Paused, 6));
        assert_eq!(entry.plan.tasks, [[TableId::new("S", "T")]]);
        assert_eq!(entry.plan.leftovers, [(TableId::new("S", "U"), 9)]);
        assert_eq!(
            (entry.wishes[&TableId::new("S", "T")].last_serial(), entry.maintenance),
            (5, true)
        );
        assert_eq!(entry.signals, Some(("s".into(), [(0, 7)].into())));
        assert_eq!(configs.orphans["gone-3"].remove_at_ms, 4);
        assert_eq!(configs.held_under(&TaskId::new("e-1", 0), "a:1"), Some(3));
    }

    #[test]
    fn a_task_is_held_only_under_a_current_and_fenced_plan() {
        for later in [
            r#"connector-e-1 {"properties":{"name":"e-1","tasks.max":"2"}}"#,
            "task-e-1-0 {\"properties\":{\"task.tables\":\"[]\"}}\ncommit-e-1 {\"tasks\":1,\"epoch\":7,\"resting\":[],\"leftovers\":[]}",
            r#"assignment {"epoch":7,"workers":{"e-1":["b:1"]}}"#,
            r#"target-state-e-1 {"state":"PAUSED","state.v2":"STOPPED"}"#,
            "connector-e-1 null",
        ] {
            let configs = replay(&format!("{FORMAT_1}\n{later}"));
            assert_eq!(configs.held_under(&TaskId::new("e-1", 0), "a:1"), None, "{later}");
        }
    }
}
