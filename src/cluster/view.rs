//! Any connector's status as seen from this worker: first hand if it runs here, else from the
//! status topic.

use spile_api::{Result, TableId};

use super::configs::{Entry, Target, TaskId};
use super::loops::LoopKind;
use super::status::{self, State, Status, TableState, TableStatus, UpkeepStatus, Ward};
use super::{Cluster, READ_LIMIT, publisher};

impl Cluster {
    fn stored_status(&self, key: &str) -> Option<Status> {
        self.statuses.state.borrow().get(key)
    }

    pub fn connector_status(&self, name: &str) -> Status {
        let mut local = self.planned.lock().get(name).cloned();
        if let Some(status) = &mut local {
            let owner = Ward::Connector(name.into());
            let planner = self.loops.get_failure(LoopKind::Planner, &owner);
            let planner = status.trace.take().or(planner.map(|failure| failure.to_string()));
            let signals = self.loops.get_failure(LoopKind::Signals, &owner);
            let signals = signals.map(|failure| format!("Cannot read signals: {failure}"));
            status.trace = planner.into_iter().chain(signals).reduce(|a, b| format!("{a}\n{b}"));
        }
        let status = local.or_else(|| self.stored_status(&status::connector_key(name)));
        let status = status.unwrap_or_else(|| Status::new(State::Unassigned, &self.worker_id));
        let state = match (self.configs.known().connector(name).map(Entry::target), status.state) {
            (Some(Target::Stopped), _) => State::Stopped,
            (_, State::Failed | State::Unassigned) => status.state,
            (Some(Target::Paused), _) => State::Paused,
            _ => State::Running,
        };
        Status { state, ..status }
    }

    pub fn upkeep_status(&self, ward: &Ward) -> UpkeepStatus {
        let mut local = self.upkeep.lock().get(ward).map(|report| report.status.clone());
        if let Some(status) = &mut local {
            let failure = self.loops.get_failure(LoopKind::Reconciler, ward);
            status.error = failure.map(|failure| failure.to_string());
        }
        local
            .or_else(|| self.statuses.state.borrow().get(&status::upkeep_key(ward)))
            .unwrap_or_default()
    }

    pub fn task_status(&self, id: &TaskId) -> Status {
        if let Some(board) = self.boards.lock().get(id) {
            return board.task_status(&self.worker_id);
        }
        let stored = self.stored_status(&status::task_key(id));
        let configs = self.configs.known();
        let worker = configs.worker_of(id).unwrap_or(&self.worker_id);
        // What an earlier holder said no longer counts.
        let current = stored.filter(|status| {
            status.worker_id == *worker && configs.held_under(id, worker).is_some()
        });
        current
            .filter(|_| *worker != self.worker_id)
            .unwrap_or_else(|| Status::new(State::Unassigned, worker))
    }

    pub fn table_statuses(&self, id: &TaskId, tables: &[TableId]) -> Vec<(TableId, TableStatus)> {
        if let Some(board) = self.boards.lock().get(id) {
            return board.table_statuses().map(|(table, status)| (table.clone(), status)).collect();
        }
        let unassigned = self.task_status(id).state == State::Unassigned;
        let statuses = self.statuses.state.borrow();
        let stored = |table: &TableId| {
            let status = statuses
                .get(&status::table_key(&id.connector, table))
                .unwrap_or(TableStatus { pending: true, ..TableStatus::default() });
            (
                table.clone(),
                TableStatus {
                    state: if unassigned { TableState::Scheduled } else { status.state },
                    pending: status.pending || unassigned,
                    ..status
                },
            )
        };
        tables.iter().map(stored).collect()
    }

    pub async fn forget_topics(&self, connector: &str) -> Result<()> {
        self.statuses.read_to_end(READ_LIMIT).await?;
        let topics = self.statuses.state.borrow().topics(connector);
        let records =
            topics.iter().map(|topic| (status::topic_key(connector, topic), None)).collect();
        publisher::write(self, &mut None, records).await?;
        self.statuses.read_to_end(READ_LIMIT).await
    }
}
