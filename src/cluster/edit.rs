//! Builds the records of one change to the config topic.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use spile_api::TableId;
use spile_api::settings::Properties;

use super::configs::{Assignment, Configs, Entry, Orphan, Plan, TABLES_PROPERTY, Target, TaskId};
use super::orders::Wishes;

/// Records that are written together.
#[derive(Default)]
pub struct Edit {
    pub(super) records: Vec<(String, Option<Value>)>,
    pub(super) offsets: Vec<(String, Option<Value>)>,
    /// An earlier attempt at this edit may have been committed.
    pub after_doubt: bool,
}

impl Edit {
    fn put(&mut self, key: String, value: Value) {
        self.records.push((key, Some(value)));
    }

    pub fn config(&mut self, name: &str, sealed: &Properties) {
        self.put(format!("connector-{name}"), json!({ "properties": sealed }));
    }

    pub fn target(&mut self, name: &str, target: Target) {
        let before_stopping_existed =
            if target == Target::Stopped { Target::Paused } else { target };
        let state =
            json!({ "state": before_stopping_existed.to_string(), "state.v2": target.to_string() });
        self.put(format!("target-state-{name}"), state);
    }

    /// The fencing record stays, as a connector of the same name must fence this one's tasks. So
    /// does the place in the signal topic, or that connector would repeat every signal.
    pub fn delete(&mut self, name: &str, entry: &Entry) {
        let own = ["connector", "target-state", "commit", "restart-connector", "maintenance"]
            .map(|kind| format!("{kind}-{name}"));
        let tasks = (0..entry.plan.tasks.len()).map(|task| format!("task-{name}-{task}"));
        let restarts =
            entry.task_restart_versions.keys().map(|task| format!("restart-task-{name}-{task}"));
        let tables = entry.wishes.keys().map(|table| table_key(name, table));
        self.records.extend(
            own.into_iter().chain(tasks).chain(restarts).chain(tables).map(|key| (key, None)),
        );
    }

    pub fn plan(&mut self, name: &str, plan: &Plan, configs: &Configs) {
        for (task, tables) in plan.tasks.iter().enumerate() {
            self.put(
                format!("task-{name}-{task}"),
                json!({ "properties": { TABLES_PROPERTY: json!(tables).to_string() } }),
            );
        }
        let earlier = configs.connector(name).map_or(0, |entry| entry.plan.tasks.len());
        self.records
            .extend((plan.tasks.len()..earlier).map(|task| (format!("task-{name}-{task}"), None)));
        self.put(
            format!("commit-{name}"),
            json!({ "tasks": plan.tasks.len(), "epoch": configs.next_epoch(), "leftovers": plan.leftovers, "resting": plan.resting, "stopped_task_sizes": plan.stopped_task_sizes }),
        );
    }

    pub fn fenced(&mut self, name: &str, task_count: usize) {
        self.put(format!("tasks-fencing-{name}"), json!({ "task-count": task_count }));
    }

    pub fn assignment(&mut self, assignment: &Assignment, configs: &Configs) {
        self.put(
            "assignment".into(),
            json!({ "epoch": configs.next_epoch(), "workers": assignment }),
        );
    }

    pub fn restart_connector(&mut self, name: &str) {
        self.put(
            format!("restart-connector-{name}"),
            json!({ "include-tasks": false, "only-failed": false }),
        );
    }

    pub fn restart_task(&mut self, TaskId { connector, task }: &TaskId) {
        self.put(format!("restart-task-{connector}-{task}"), json!({}));
    }

    pub fn put_producer_generation(&mut self, id: &TaskId, generation: u64) {
        let key = format!("producer-{}-{}", id.connector, id.task);
        self.put(key, json!({ "generation": generation }));
    }

    pub fn logger(&mut self, name: &str, level: &str) {
        self.put(format!("logger-cluster-{name}"), json!({ "level": level }));
    }

    pub fn wishes(&mut self, name: &str, table: &TableId, wishes: &Wishes) {
        self.put(table_key(name, table), json!(wishes));
    }

    pub fn maintenance(&mut self, name: &str, active: bool) {
        self.records.push((format!("maintenance-{name}"), active.then(|| json!({}))));
    }

    pub fn signals(&mut self, name: &str, topic: &str, next_offsets: &BTreeMap<i32, i64>) {
        self.put(format!("signals-{name}"), json!({ "topic": topic, "offsets": next_offsets }));
    }

    pub fn orphan(&mut self, orphan: &Orphan) {
        self.put(format!("orphan-{}", orphan.id()), json!(orphan));
    }

    pub fn forget_orphan(&mut self, orphan: &Orphan) {
        self.records.push((format!("orphan-{}", orphan.id()), None));
    }

    /// Goes to the offset topic, in the same transaction.
    pub fn offset(&mut self, key: String, offset: Option<Value>) {
        self.offsets.push((key, offset));
    }
}

fn table_key(name: &str, table: &TableId) -> String {
    format!("table-{}", json!([name, table.schema, table.table]))
}
