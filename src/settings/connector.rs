//! A connector's whole configuration: the settings that all connectors share, and its plugin's.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spile_api::settings::{Bounded, Definition, Millis, Problem, Properties, Settings};
use spile_api::{
    Connector, Credentials, Error, ErrorKind, Host, Notes, Plugin, Schema, Start, TableId, choice,
    settings,
};

use super::errors::ErrorSettings;
use super::kafka::Tuning;
use super::lifecycle::{LifeSettings, SideSettings, SideTopics};
use super::providers::{self, Scopes};
use super::topics::{self, TopicRules};
use super::worker::WorkerConfig;
use super::{admission, is_declared, is_listed, list_problems, under_prefix, with_prefix};
use crate::format::converter::{Class, Converters, Strategy};
use crate::format::settings::{MessageFormat, Preset};
use crate::format::{self, Field, FormatSettings};
use crate::plugins;
use crate::transform::connect::{self, Aliases, Transforms};
use crate::transform::{self, Pipeline, Rules};

const OVERRIDE: &str = "producer.override.";
/// How long validation asks the dictionary. A table that it does not reach is refused when it starts.
const DICTIONARY_LIMIT: Duration = Duration::from_secs(20);

/// Connect's and Debezium's settings that mean nothing outside Java.
pub const IGNORED: &[&str] = &[
    "config.action.reload",
    "connector.plugin.version",
    "errors.deadletterqueue.context.headers.enable",
    "errors.log.",
    "max.batch.size",
    "max.queue.size",
    "max.queue.size.in.bytes",
    "producer.override.linger.ms",
    "schema.history.internal",
    "schema.history.internal.",
    "signal.kafka.bootstrap.servers",
    "signal.poll.interval.ms",
    "tasks.max.enforce",
];

choice!(
    pub enum ExactlyOnceSupport {
        Requested = "requested",
        Required = "required",
    }
);

settings! {
    pub struct CommonSettings in "Common" {
        /// The connector's name, unique in the cluster. Its offsets are stored under it.
        name: String = "name";
        /// Which connector to run.
        class: String = "connector.class";
        /// The most tasks to spread the tables over. Each has one connection to the source, and more while it loads or catches up.
        max_tasks: Bounded<1, 256> = "tasks.max", "1";

        /// How often idle tables are asked for changes.
        idle_poll: Millis<1> = "poll.interval.ms", "500";
        /// How often a table is asked while changes keep coming.
        busy_poll: Millis<1> = "poll.busy.interval.ms", "25";
        /// The longest wait before a passing fault is tried again.
        longest_retry_wait: Millis<1> = "retriable.restart.connector.wait.ms", "10000";
        /// How often the tables' topics are checked for [lost records](kafka.md#lost-records). Their
        /// configs are checked in every sixth interval.
        topic_check_interval: Millis<100> = "topic.check.interval.ms", "10000";
        /// `required` refuses to run on a worker that has exactly-once delivery disabled.
        exactly_once: ExactlyOnceSupport = "exactly.once.support", "requested";
        /// The names of the groups that `topic.creation.GROUP.*` defines.
        topic_groups: Vec<String> = "topic.creation.groups";
    }
}

pub fn definitions(plugin: &Plugin) -> Vec<Definition> {
    [
        CommonSettings::definitions(),
        (plugin.definitions)(),
        LifeSettings::definitions(),
        SideSettings::definitions(),
        Rules::definitions(),
        Aliases::definitions(),
        ErrorSettings::definitions(),
        FormatSettings::definitions(),
        Converters::definitions(),
    ]
    .concat()
}

pub struct ConnectorConfig {
    pub plugin: &'static Plugin,
    pub connector: Arc<dyn Connector>,
    pub common: CommonSettings,
    pub life: LifeSettings,
    pub side: SideSettings,
    pub side_topics: SideTopics,
    pub rules: Rules,
    pub transforms: Transforms,
    /// Whether DDL goes to its table's topic.
    ddl_with_rows: bool,
    pub format: FormatSettings,
    pub converters: Converters,
    pub topics: TopicRules,
    pub tuning: Tuning,
    /// With references resolved and the worker's defaults added.
    properties: Properties,
    /// The settings that have provider references, as given and as resolved.
    references: Properties,
    resolved: Properties,
    scopes: Scopes,
}

/// The connector that a config names.
pub fn plugin_of(properties: &Properties) -> Option<&'static Plugin> {
    plugins::find(properties.get("connector.class")?)
}

impl ConnectorConfig {
    /// Adds every problem that shows without a connection. A result can come with problems, if
    /// defaults could stand in for them: it is then good for finding more, and not for running.
    pub fn check(
        given: &Properties,
        worker: &WorkerConfig,
        kafka_cluster: &str,
        problems: &mut Vec<Problem>,
    ) -> Option<Self> {
        let Some(plugin) = plugin_of(given) else {
            problems.push(Problem::new("connector.class", plugins::unknown_class_message()));
            return None;
        };
        let definitions = definitions(plugin);
        let open_ended = |name: &str| {
            [IGNORED, &[OVERRIDE, topics::PREFIX], &transform::PREFIXES, &connect::PREFIXES]
                .iter()
                .any(|list| is_listed(name, list))
        };
        let unknown =
            given.keys().filter(|name| !is_declared(name, &definitions) && !open_ended(name));
        problems.extend(unknown.map(|name| Problem::unknown(name, &definitions)));

        let mut properties = given.clone();
        let resolved =
            admission::resolve_within_scopes(&mut properties, plugin, &worker.scopes, problems);
        admission::inherit(&mut properties, &worker.connector_defaults);
        let mut config = Self::read(&properties, plugin, worker, kafka_cluster, problems);
        if config.is_none() {
            properties.retain(|name, _| problems.iter().all(|problem| problem.setting != *name));
            properties.entry("topic.prefix".into()).or_insert("unnamed".into());
            properties.entry("name".into()).or_insert("unnamed".into());
            config = Self::read(&properties, plugin, worker, kafka_cluster, &mut Vec::new());
        }

        let mut references = given.clone();
        references.retain(|_, value| providers::has_reference(value));
        let config = Self { references, resolved: resolved?, ..config? };
        config.check_formats(problems);
        let hosts_allowed = admission::check_hosts(
            &config,
            given,
            &worker.scopes,
            !config.resolved.is_empty(),
            problems,
        );
        // Never connect with a default in place of a setting that protects the password.
        problems
            .iter()
            .all(|problem| !plugin.recipient.contains(&problem.setting.as_str()))
            .then_some(config)
            .filter(|_| hosts_allowed)
    }

    /// The configuration of a connector that is to run.
    pub fn from_stored(
        stored: &Properties,
        worker: &WorkerConfig,
        kafka_cluster: &str,
    ) -> Result<Self, Error> {
        let mut problems = Vec::new();
        let clear = worker.sealer.unseal(stored).map_err(|problem| problems.push(problem)).ok();
        let config =
            clear.and_then(|clear| Self::check(&clear, worker, kafka_cluster, &mut problems));
        config
            .filter(|_| problems.is_empty())
            .ok_or_else(|| Error::new(ErrorKind::Config, list_problems(&problems)))
    }

    fn read(
        properties: &Properties,
        plugin: &'static Plugin,
        worker: &WorkerConfig,
        kafka_cluster: &str,
        problems: &mut Vec<Problem>,
    ) -> Option<Self> {
        let common = CommonSettings::read(properties, problems);
        let life = LifeSettings::read(properties, problems).inspect(|life| life.check(problems));
        let side = SideSettings::read(properties, problems);
        let rules = Rules::read(properties, problems);
        let transforms = Transforms::read(properties, problems);
        let dead_letters = ErrorSettings::read(properties, problems)
            .and_then(|errors| errors.dead_letter_topic(problems));
        let format = FormatSettings::read(properties, problems);
        let converters = Converters::read(properties, problems);
        let name = properties.get("name").map_or("", |name| name.trim());
        if name.chars().count() > 200
            || name.contains(char::is_control)
            || matches!(name, "." | "..")
        {
            problems.push(Problem::new(
                "name",
                "Use at most 200 characters and no control characters. A URL cannot name . or ..",
            ));
        }
        // With the Kafka cluster in it, a test system that copies the config cannot take over.
        let owner = format!("{kafka_cluster}/{}/{name}", worker.cluster.group);
        let scopes = &worker.scopes;
        let host = Host {
            owner,
            log_paths: scopes.logs.clone(),
            agent_paths: scopes.agents.clone(),
            scratch: worker.scratch_directory(),
        };
        let connector =
            (plugin.configure)(properties, &host).map_err(|found| problems.extend(found)).ok();

        let overrides = with_prefix(properties, OVERRIDE);
        let tuning = under_prefix(OVERRIDE, problems, |problems| {
            let allowed = Tuning::definitions();
            let names: Vec<_> = allowed.iter().map(|definition| definition.name).collect();
            let message = format!("A connector may override only {}.", names.join(", "));
            problems.extend(
                overrides
                    .keys()
                    .filter(|name| {
                        !is_declared(name, &allowed)
                            && !is_listed(&format!("{OVERRIDE}{name}"), IGNORED)
                    })
                    .map(|name| Problem::new(name, &message)),
            );
            let mut merged = worker.tuning.clone();
            merged.extend(overrides.clone());
            Tuning::read_checked(&merged, worker.exactly_once(), problems)
        });

        let common = common?;
        if common.exactly_once == ExactlyOnceSupport::Required && !worker.exactly_once() {
            problems.push(Problem::new(
                "exactly.once.support",
                "This worker has exactly.once.source.support disabled.",
            ));
        }
        let topics = TopicRules::read(properties, &common.topic_groups, problems);
        let side = side.inspect(|side| side.check(common.max_tasks.0, problems));
        Some(Self {
            plugin,
            connector: connector?.into(),
            common,
            life: life?,
            side_topics: side.as_ref()?.topics(&format.as_ref()?.prefix, dead_letters),
            side: side?,
            rules: rules?,
            transforms: transforms?,
            ddl_with_rows: properties.get("ddl.topic").is_some_and(|topic| topic.trim().is_empty()),
            format: format?,
            converters: converters?,
            topics,
            tuning: tuning?,
            properties: properties.clone(),
            references: Properties::new(),
            resolved: Properties::new(),
            scopes: scopes.clone(),
        })
    }

    pub fn into_credentials(self) -> Credentials {
        let Self { plugin, connector, properties, resolved, .. } = self;
        let recipient =
            plugin.recipient.iter().map(|name| properties.get(*name).cloned()).collect();
        Credentials { connector, properties, secrets: resolved, recipient }
    }

    fn check_formats(&self, problems: &mut Vec<Problem>) {
        let mut require = |holds: bool, setting: &str, message: &str| {
            problems.extend((!holds).then(|| Problem::new(setting, message)))
        };
        let debezium = self.format.format == MessageFormat::Debezium;
        let one_schema_a_topic = self.converters.both().iter().any(|converter| {
            converter.class == Class::Avro && converter.strategy() == Strategy::Topic
        });
        require(
            debezium || self.transforms.is_empty(),
            "transforms",
            "They work on Debezium messages only. Use topic.mapping or a script.",
        );
        require(
            !debezium || self.format.max_rows.0 == 1,
            "message.max.rows",
            "A Debezium message holds one row.",
        );
        require(
            !(debezium && self.ddl_with_rows && one_schema_a_topic),
            "ddl.topic",
            "In Avro, DDL can share a topic only under RecordNameStrategy.",
        );
    }

    pub fn ddl_topic(&self, table: &TableId) -> Option<String> {
        self.format
            .ddl_topic()
            .map(|topic| if self.ddl_with_rows { self.format.table_topic(table) } else { topic })
    }

    /// `notes` are what [`spile_api::Source::notes`] gives for the table.
    pub fn pipeline(&self, source: &Schema, notes: Option<Notes>) -> Result<Pipeline, Error> {
        if self.format.preset == Some(Preset::Flink)
            && source.unrecorded.iter().any(|&index| !source.columns[index].is_large())
        {
            let error = Error::new(
                ErrorKind::Data,
                "Flink needs whole before images, and only this table's keys are recorded",
            );
            return Err(error.remedy("Take it out of capture.keys.only.list."));
        }
        self.rules.pipeline(source, notes)
    }

    /// Asks the source for the tables' columns, and tries on them all that names one.
    pub async fn check_rules(
        &self,
        tables: &[TableId],
    ) -> Result<(Vec<Arc<Schema>>, Vec<Problem>), Error> {
        self.check_tables(tables, true).await
    }

    /// The same problems, without opening tables that cannot have any.
    pub async fn table_problems(&self, tables: &[TableId]) -> Result<Vec<Problem>, Error> {
        Ok(self.check_tables(tables, self.rules.name_columns()).await?.1)
    }

    async fn check_tables(
        &self,
        tables: &[TableId],
        opens_all: bool,
    ) -> Result<(Vec<Arc<Schema>>, Vec<Problem>), Error> {
        let started = Instant::now();
        // Under this epoch it could take no table over.
        let (mut source, mut schemas, mut problems) =
            (self.connector.source(i64::MIN).await?, Vec::new(), Vec::new());
        for table in tables.iter().take_while(|_| opens_all || started.elapsed() < DICTIONARY_LIMIT)
        {
            // A table that cannot be read says so when it runs.
            let Ok(notes) = source.notes(table).await else { continue };
            if !opens_all && !self.rules.may_refuse(notes.as_ref()) {
                continue;
            }
            let Ok(opened) = source.open(table, Start::Copy).await else { continue };
            let refusal = self
                .pipeline(&opened.schema, notes)
                .and_then(|pipeline| Field::all(self.formatter(), &pipeline.schema))
                .err();
            problems.extend(refusal.map(|error| {
                Problem::new(
                    error.setting.unwrap_or("table.include.list"),
                    error.during(table).to_string(),
                )
            }));
            schemas.push(opened.schema);
        }
        problems.extend(self.rules.idle(&schemas));
        Ok((schemas, problems))
    }

    /// With the names that Avro would give.
    pub fn show_avro_as_json(&mut self) {
        let names = [self.format.field_names, self.format.schema_names]
            .map(|chosen| self.formatter().adjustment(chosen));
        [self.format.field_names, self.format.schema_names] = names;
        for converter in [&mut self.converters.key, &mut self.converters.value]
            .into_iter()
            .filter(|converter| converter.class == Class::Avro)
        {
            (converter.class, converter.options.schemas) = (Class::Json, false);
        }
    }

    /// Servers repeat names in their errors, and a name may have come from a provider.
    pub fn redact(&self, mut error: Error) -> Error {
        // A login may have used values that were rotated after this config was read.
        let current = self.references.iter().filter_map(|(name, reference)| {
            Some((name.clone(), providers::resolve(reference, Some(&self.scopes)).ok()?))
        });
        let values: BTreeSet<_> = self.resolved.clone().into_iter().chain(current).collect();
        for (name, value) in values.iter().filter(|(_, value)| !value.trim().is_empty()) {
            let reference = &format!("[{name}]");
            let parts = value.split([',', ':']).map(str::trim).filter(|part| part.len() > 2);
            let spellings: Vec<_> =
                [value.trim()].into_iter().chain(parts).map(regex::escape).collect();
            error.cause = match regex::Regex::new(&format!("(?i){}", spellings.join("|"))) {
                Ok(pattern) => {
                    pattern.replace_all(&error.cause, regex::NoExpand(reference)).into_owned()
                }
                Err(_) => format!("The error is withheld, as it may repeat {reference}"),
            };
        }
        error
    }

    pub fn formatter(&self) -> format::Formatter<'_> {
        format::Formatter {
            settings: &self.format,
            converters: &self.converters,
            connector: self.plugin.short_name,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::emit::rig::configure;

    #[test]
    fn a_name_that_no_url_can_hold_is_refused_and_linger_is_ignored() {
        assert!(configure(&[("name", "..")]).err().unwrap().contains("A URL cannot name"));
        let config = configure(&[("name", "..."), ("producer.override.linger.ms", "5")]).unwrap();
        assert!(config.tuning.native().iter().all(|(name, _)| *name != "linger.ms"));
    }
}
