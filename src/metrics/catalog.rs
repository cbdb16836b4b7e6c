//! Each metric is declared once, here. The scrape and docs/metrics.md both come from that.

pub struct Metric {
    /// A counter's ends in `_total`. All others are gauges.
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

impl Metric {
    pub fn is_counter(&self) -> bool {
        self.name.ends_with("_total")
    }
}

macro_rules! metrics {
    ($($constant:ident = $name:literal [$($label:ident)*] $help:literal;)+) => {
        $(pub(super) const $constant: Metric = Metric {
            name: concat!("spile_", $name),
            labels: &[$(stringify!($label)),*],
            help: $help,
        };)+
        pub const ALL: &[Metric] = &[$($constant),+];
    };
}

metrics! {
    BUILD = "build_info" [version] "Always 1, with Spile's version.";
    LOOP_FAILING = "loop_failing" [name connector] "1 from a background loop's failure until it works again. The connector is empty for a loop of the whole worker.";
    LOOP_FAILURES = "loop_failures_total" [name connector] "Errors and panics of a background loop.";
    TOPIC_WARNING = "topic_warning" [topic kind] "1 while a topic has a [warning](kafka.md#topic-warnings) of this kind.";
    CONNECTOR_STATE = "connector_state" [connector state] "1 for the connector's present state. From the leading worker.";
    ORPHANED = "orphaned_tables" [connector] "Tables that still have objects of a deleted connector. From the leading worker.";
    TASK_STATE = "task_state" [connector task state] "1 for the task's present state.";
    RETRYING = "task_retrying" [connector task] "1 while the task waits out a passing fault.";
    RESTARTS = "task_restarts_total" [connector task] "Restarts after passing faults.";
    PRODUCER_REPLACEMENTS = "task_producer_replacements_total" [connector task] "Producers that were replaced while the task went on running.";
    TRANSACTION_LIMIT = "task_transaction_limit_bytes" [connector task] "The task's current limit on the encoded bytes of a transaction.";
    PROGRESS = "task_last_progress_timestamp_seconds" [connector task] "When the task last committed, or found nothing to send.";
    TABLE_STATE = "table_state" [connector table state] "1 for the table's present state.";
    CHANGES = "table_changes_total" [connector table] "Changes committed to Kafka.";
    BACKLOG = "table_backlog_changes" [connector table] "About how many changes wait in the source.";
    LAG = "table_lag_seconds" [connector table] "How far Kafka is behind the source.";
    GAPS = "table_gaps_total" [connector table] "Gaps that the table's recording was found to have, healed or not.";
    STORED = "table_stored_rows" [connector table] "Rows in the table's logging tables, sent or not. From the leading worker.";
    ALERT = "table_alert" [connector table] "1 while the table's objects in the source need a DBA. From the leading worker.";
    LOADED = "table_loaded_rows" [connector table] "Rows that the table's load has committed.";
    LOAD_EXPECTED = "table_load_expected_rows" [connector table] "About how many rows the running load has.";
    LOAD_RATE = "table_load_rows_per_second" [connector table] "The running load's rate.";
    LOAD_REMAINING = "table_load_remaining_seconds" [connector table] "About how long the running load still takes.";
    LOAD_CHUNKS = "table_load_chunks" [connector table state] "The running load's chunks in each state.";
    UNANNOUNCED = "table_unannounced_changes_total" [connector table] "Changes that a sweep found and the redo log had not shown.";
    LOG_RESERVE = "table_log_reserve_ratio" [connector table] "The share of the retained redo log that lies behind the table's position. At 0 its place is about to be overwritten.";
    DIFFERENCES = "table_verification_differences" [connector table] "Rows that differed in the last verification and were not repaired.";
    VERIFIED = "table_verification_timestamp_seconds" [connector table] "When the last verification ended. Both are absent while one runs, or if it could not judge.";
}

/// For docs/metrics.md.
pub fn table() -> String {
    let row = |metric: &Metric| {
        let kind = if metric.is_counter() { "counter" } else { "gauge" };
        format!("| `{}` | {kind} | {} | {} |\n", metric.name, metric.labels.join(", "), metric.help)
    };
    let rows: String = ALL.iter().map(row).collect();
    format!("| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n{rows}")
}
