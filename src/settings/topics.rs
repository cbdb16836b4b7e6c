//! Connect's `topic.creation.*` settings: how a connector's new topics are made.

use spile_api::settings;
use spile_api::settings::{Bounded, Patterns, Problem, Properties, Settings};

use super::{is_declared, with_prefix};
use crate::kafka::{MIN_INSYNC_REPLICAS, TopicSpec};

pub const PREFIX: &str = "topic.creation.";
const WEEK_MS: &str = "604800000";

settings! {
    pub struct Group in "Topic creation" {
        /// The number of partitions. -1 is the broker's default.
        partitions: Option<Bounded<-1, 100_000>> = "partitions";
        /// The number of replicas. The default is at least that of the offset topic, and -1 is the broker's default.
        replicas: Option<Bounded<-1, 32_767>> = "replication.factor";
        /// Regular expressions for the topics of this group.
        include: Option<Patterns> = "include";
        /// Regular expressions for the topics that are left out of it.
        exclude: Option<Patterns> = "exclude";
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicKind {
    /// One table's, by its own key.
    Keyed,
    /// Its keys may not be unique, so it is compacted only if a group says so.
    Shared,
    /// Compaction needs keys, so no group can turn it on.
    Keyless,
    /// Every definition has the same key, so no group may compact or expire it.
    Ddl,
    /// A row store's. Of the groups' settings it takes only the replicas and their minimum.
    Rows,
    /// Its keys are ever new or always the same, so compaction would not suit it.
    Side,
}

#[derive(Clone, Debug)]
pub struct TopicRules {
    /// The default group, then the named ones in their order, each with its topic configs.
    groups: Vec<(Group, Properties)>,
}

impl TopicRules {
    pub fn read(properties: &Properties, names: &[String], problems: &mut Vec<Problem>) -> Self {
        let names = ["default"]
            .into_iter()
            .chain(names.iter().map(String::as_str).filter(|name| *name != "default"));
        let prefixes: Vec<_> = names.map(|name| format!("{PREFIX}{name}.")).collect();
        let mut groups = Vec::new();
        for prefix in &prefixes {
            let mut configs = with_prefix(properties, prefix);
            let group = Group::read_under(prefix, properties, problems);
            for (name, number) in group.iter().flat_map(Group::numbers) {
                if number == Some(0) {
                    problems.push(Problem::new(
                        format!("{prefix}{name}"),
                        "Use -1 or a positive number.",
                    ));
                }
            }
            configs.retain(|name, _| !is_declared(name, &Group::definitions()));
            groups.extend(group.map(|group| (group, configs)));
        }
        let stray = properties.keys().filter(|name| {
            name.starts_with(PREFIX)
                && *name != "topic.creation.groups"
                && !prefixes.iter().any(|p| name.starts_with(p))
        });
        problems.extend(stray.map(|name| {
            Problem::new(name, "Its group is neither default nor in topic.creation.groups.")
        }));
        Self { groups }
    }

    pub fn spec(&self, name: &str, kind: TopicKind) -> TopicSpec {
        let compacted = TopicSpec::new(name, &[("cleanup.policy", "compact")])
            .with_optional_config("delete.retention.ms", WEEK_MS);
        let mut spec = self.apply(match kind {
            TopicKind::Rows => {
                let mut spec = compacted.with_optional_config("segment.bytes", "67108864");
                let mut grouped = self.apply(spec.clone());
                spec.configs.extend(grouped.configs.remove_entry(MIN_INSYNC_REPLICAS));
                return TopicSpec { partitions: 1, replicas: grouped.replicas, ..spec };
            }
            // Compaction keeps a load for ever, and starts only after a week, so that consumers see every step.
            TopicKind::Keyed => compacted.with_optional_config("min.compaction.lag.ms", WEEK_MS),
            TopicKind::Side => TopicSpec::new(name, &[]),
            TopicKind::Shared | TopicKind::Keyless | TopicKind::Ddl => kept_for_ever(name),
        });
        if !matches!(kind, TopicKind::Keyed | TopicKind::Shared) {
            spec.configs.insert("cleanup.policy".into(), "delete".into());
        }
        if kind == TopicKind::Ddl {
            spec.configs.extend(kept_for_ever(name).configs);
            spec.configs.retain(|name, _| !name.contains("compaction"));
        }
        TopicSpec {
            partitions: if matches!(kind, TopicKind::Ddl | TopicKind::Side) {
                1
            } else {
                spec.partitions
            },
            ..spec
        }
    }

    fn apply(&self, mut spec: TopicSpec) -> TopicSpec {
        let listed =
            |patterns: &Option<Patterns>| patterns.as_ref().is_some_and(|p| p.matches(&spec.name));
        let named = self
            .groups
            .iter()
            .skip(1)
            .find(|(group, _)| listed(&group.include) && !listed(&group.exclude));
        for (group, configs) in self.groups.first().into_iter().chain(named) {
            let [(_, partitions), (_, replicas)] = group.numbers();
            spec.partitions = partitions.unwrap_or(spec.partitions);
            spec.replicas = replicas.or(spec.replicas);
            spec.optional_configs.retain(|name| !configs.contains_key(name));
            spec.configs.extend(configs.clone());
        }
        spec
    }
}

impl Group {
    fn numbers(&self) -> [(&'static str, Option<i32>); 2] {
        [
            ("partitions", self.partitions.map(|n| n.0)),
            ("replication.factor", self.replicas.map(|n| n.0)),
        ]
    }
}

fn kept_for_ever(name: &str) -> TopicSpec {
    TopicSpec::new(
        name,
        &[("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")],
    )
}
