//! The settings of log capture.

use spile_api::settings::{Bounded, Definition, Millis, Patterns, Problem, Properties, Settings};
use spile_api::{Host, TableId, choice, settings};
use spile_hana::{ConnectionSettings, Selection};

choice!(
    pub enum LogSource {
        Online = "online",
        Archive = "archive",
        Absent = "none",
    }
);

settings! {
    pub struct LogSettings in "Log" {
        /// `online` reads the log segments, and backups after an interruption. `archive` reads
        /// backups alone. `none` runs on sweeps, and needs only SELECT.
        source: LogSource = "log.source", "online";
        /// The folder of the indexserver's log segments. The default is the one in the catalog.
        online_path: Option<String> = "log.online.path";
        /// A folder in which to find log backups by their names. By default the backup catalog says where they are.
        backup_path: Option<String> = "log.backup.path";
        /// The Backint agent. The default is the one that HANA uses.
        agent: Option<String> = "backint.agent";
        /// Its parameter file. The default is HANA's `log_backup_parameter_file`.
        agent_parameters: Option<String> = "backint.parameter.file";
        /// Its user id, which must be the one that HANA sends. The default is `DATABASE@SID`.
        agent_user: Option<String> = "backint.user";
        /// How long it may take to restore one backup.
        agent_timeout: Millis<1> = "backint.timeout.ms", "600000";
        /// A column table, as `SCHEMA.TABLE`. Deletes in a transaction that writes to it are archiving.
        marker: Option<String> = "archive.marker.table";
        /// Regular expressions for the tables that are keyed by row id although they have a key.
        surrogate: Option<Patterns> = "surrogate.key.list";
        /// The least time between two sweeps of a table, and so the delay with `log.source=none`.
        sweep_interval: Millis<1> = "sweep.interval.ms", "5000";
        /// How often a table is swept although the log leaves nothing open.
        safety_interval: Millis<1> = "sweep.safety.interval.ms", "300000";
        /// How often a sweep hashes every value, whatever the table's counters say.
        full_interval: Millis<1> = "sweep.full.interval.ms", "86400000";
        /// The share of its time that a task may keep HANA sweeping.
        duty: Bounded<1, 100> = "sweep.max.duty.percent", "10";
        /// How often the catalog is checked for DDL, truncations and new partitions.
        check_interval: Millis<0> = "catalog.check.interval.ms", "10000";
    }
}

pub struct Config {
    pub host: Host,
    pub connection: ConnectionSettings,
    pub selection: Selection,
    pub log: LogSettings,
    pub marker: Option<TableId>,
}

impl Config {
    pub fn definitions() -> Vec<Definition> {
        [ConnectionSettings::definitions(), Selection::definitions(), LogSettings::definitions()]
            .concat()
    }

    pub fn read(properties: &Properties, host: &Host) -> Result<Self, Vec<Problem>> {
        let mut problems = Vec::new();
        let connection = ConnectionSettings::read(properties, &mut problems);
        let selection = Selection::read(properties, &mut problems);
        let log = LogSettings::read(properties, &mut problems);
        let named = log.as_ref().and_then(|log| log.marker.as_ref());
        let marker = named
            .and_then(|name| name.split_once('.'))
            .map(|(schema, table)| TableId::new(schema, table));
        let mut refuse = |holds: bool, setting: &str, message: &str| {
            problems.extend(holds.then(|| Problem::new(setting, message)))
        };
        let is_set = |name: &str| {
            properties
                .get(name)
                .is_some_and(|value| !matches!(&*value.trim().to_lowercase(), "" | "false"))
        };
        refuse(
            named.is_some() && marker.is_none(),
            "archive.marker.table",
            "Write it as SCHEMA.TABLE.",
        );
        refuse(
            named.is_some() && log.as_ref().is_some_and(|log| log.source == LogSource::Absent),
            "archive.marker.table",
            "Only the log shows which transaction wrote to it. Set log.source, or use HanaTriggerConnector.",
        );
        refuse(
            is_set("provide.transaction.metadata"),
            "provide.transaction.metadata",
            "Steps fold together here, so a transaction's events cannot be counted.",
        );
        refuse(
            is_set("archive.users"),
            "archive.users",
            "The log does not name users. Use archive.marker.table.",
        );
        match (connection, selection, log) {
            (Some(connection), Some(selection), Some(log)) if problems.is_empty() => {
                Ok(Self { host: host.clone(), connection, selection, log, marker })
            }
            _ => Err(problems),
        }
    }
}
