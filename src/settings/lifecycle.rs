//! The settings for loads, schedules and Debezium's side topics, which all connectors share.

use spile_api::settings::{Bounded, Millis, Problem};
use spile_api::{choice, settings};

use super::schedule::{Cron, Windows, Zone};
use crate::clock::now_ms;
use crate::format::TopicName;

choice!(
    pub enum SnapshotMode {
        Initial = "initial",
        Always = "always",
        InitialOnly = "initial_only",
        NoData = "no_data",
        WhenNeeded = "when_needed",
        Recovery = "recovery",
    }
);

settings! {
    pub struct LifeSettings in "Loads and schedules" {
        /// What happens to a table that no verb has been given for. See [Tables](tables.md#snapshot-modes).
        snapshot_mode: SnapshotMode = "snapshot.mode", "initial";
        /// How many connections each task loads with. The default is 1, or 4 if HANA is far away and
        /// no rate is set.
        threads: Option<Bounded<1, 32>> = "snapshot.max.threads";
        /// The most rows that a load reads at once. Wide rows make pages shorter.
        fetch_rows: Bounded<1, 16_384> = "snapshot.fetch.size", "16384";
        /// The most rows a second for all of the connector's loads. Its tasks get equal shares.
        rate: Option<Bounded<1, 100_000_000>> = "snapshot.max.rows.per.second";
        /// The times of day at which loads may read, such as `22:00-05:30`.
        windows: Option<Windows> = "snapshot.windows";
        /// A cron pattern for full loads of every table that is not stopped.
        load_schedule: Option<Cron> = "snapshot.schedule";
        /// How often the recorded changes are sent. 0 sends them as they come.
        replication_interval: Millis<0> = "replication.interval.ms", "0";
        /// A cron pattern for sending them at set times instead.
        replication_schedule: Option<Cron> = "replication.schedule";
        /// A cron pattern for [verifying](verify.md) every table that replicates.
        verification_schedule: Option<Cron> = "verify.schedule";
        /// Whether those verifications repair what they find.
        verification_repairs: bool = "verify.repair", "false";
        /// The time zone of the windows and the cron patterns.
        zone: Zone = "schedule.timezone", "UTC";
        /// How often the source is asked for new tables that the selection matches.
        discovery_interval: Millis<100> = "table.discovery.interval.ms", "60000";
        /// For connectors with a row store: the most disk that one task's copy of it may take.
        store_megabytes: Bounded<1, 100_000_000> = "store.max.megabytes", "20000";
        /// How long a table goes on recording after it leaves the selection, or its connector is
        /// deleted. Then its objects are removed.
        grace: Millis<0> = "orphan.grace.period.ms", "86400000";
    }
}

impl LifeSettings {
    pub fn may_load_now(&self) -> bool {
        self.windows.as_ref().is_none_or(|windows| windows.contain(now_ms(), &self.zone))
    }

    pub fn next_load_after(&self, time_ms: i64) -> Option<i64> {
        self.load_schedule.as_ref()?.next_after(time_ms, &self.zone)
    }

    pub fn next_verification_after(&self, time_ms: i64) -> Option<i64> {
        self.verification_schedule.as_ref()?.next_after(time_ms, &self.zone)
    }

    /// `None` for replication in real time.
    pub fn next_run_after(&self, time_ms: i64) -> Option<i64> {
        match &self.replication_schedule {
            Some(cron) => cron.next_after(time_ms, &self.zone).or(Some(i64::MAX)),
            None => Some(time_ms + self.replication_interval.0.as_millis() as i64)
                .filter(|next| *next > time_ms),
        }
    }

    pub fn check(&self, problems: &mut Vec<Problem>) {
        if self.replication_schedule.is_some() && !self.replication_interval.0.is_zero() {
            problems.push(Problem::new(
                "replication.schedule",
                "Set this or replication.interval.ms, not both.",
            ));
        }
    }
}

settings! {
    pub struct SideSettings in "Side topics" {
        /// How often each task writes to the database and then to the heartbeat topic. 0 is never.
        heartbeat_interval: Millis<0> = "heartbeat.interval.ms", "0";
        /// The heartbeat topic is this, a dot and `topic.prefix`.
        heartbeat_prefix: TopicName = "topic.heartbeat.prefix", "__debezium-heartbeat";
        /// Whether each transaction's BEGIN and END go to the transaction topic. It needs `tasks.max=1`.
        transactions: bool = "provide.transaction.metadata", "false";
        /// The transaction topic is `topic.prefix`, a dot and this.
        transaction_suffix: TopicName = "topic.transaction", "transaction";
        /// Where the progress of loads is reported: `sink`, `log` or both.
        notification_channels: Vec<String> = "notification.enabled.channels";
        /// The topic of the `sink` channel.
        notification_topic: Option<TopicName> = "notification.sink.topic.name";
        /// With `kafka`, signals are read from `signal.kafka.topic`, on the worker's brokers.
        signal_channels: Vec<String> = "signal.enabled.channels";
        /// The default is `topic.prefix` with `-signal` after it.
        signal_topic: Option<TopicName> = "signal.kafka.topic";
    }
}

fn lists(channels: &[String], name: &str) -> bool {
    channels.iter().any(|channel| channel.eq_ignore_ascii_case(name))
}

/// The side topics that are turned on.
#[derive(Clone, Debug)]
pub struct SideTopics {
    pub heartbeat: Option<String>,
    pub transaction: Option<String>,
    pub notification: Option<String>,
    pub signal: Option<String>,
    pub dead_letters: Option<String>,
}

impl SideSettings {
    pub fn topics(&self, prefix: &TopicName, dead_letters: Option<String>) -> SideTopics {
        let signal =
            || self.signal_topic.as_ref().map_or(format!("{prefix}-signal"), TopicName::to_string);
        SideTopics {
            heartbeat: (!self.heartbeat_interval.0.is_zero())
                .then(|| format!("{}.{prefix}", self.heartbeat_prefix)),
            transaction: self.transactions.then(|| format!("{prefix}.{}", self.transaction_suffix)),
            notification: self
                .notification_topic
                .as_ref()
                .filter(|_| lists(&self.notification_channels, "sink"))
                .map(TopicName::to_string),
            signal: lists(&self.signal_channels, "kafka").then(signal),
            dead_letters,
        }
    }

    pub fn logs_notifications(&self) -> bool {
        lists(&self.notification_channels, "log")
    }

    pub fn check(&self, max_tasks: i32, problems: &mut Vec<Problem>) {
        let mut require = |holds: bool, setting: &str, message: &str| {
            problems.extend((!holds).then(|| Problem::new(setting, message)))
        };
        let only = |channels: &[String], known: &[&str]| {
            channels.iter().all(|channel| known.contains(&channel.to_ascii_lowercase().as_str()))
        };
        require(
            !self.transactions || max_tasks == 1,
            "provide.transaction.metadata",
            "Counting across tables needs tasks.max=1.",
        );
        require(
            only(&self.signal_channels, &["kafka"]),
            "signal.enabled.channels",
            "The only channel is kafka.",
        );
        require(
            only(&self.notification_channels, &["sink", "log"]),
            "notification.enabled.channels",
            "The channels are sink and log.",
        );
        require(
            self.notification_topic.is_some() || !lists(&self.notification_channels, "sink"),
            "notification.sink.topic.name",
            "The sink channel needs it.",
        );
    }
}

impl SideTopics {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.heartbeat, &self.transaction, &self.notification, &self.signal, &self.dead_letters]
            .into_iter()
            .flatten()
    }
}
