//! Lists the connector classes and their settings, and validates configs.

use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use schemars::JsonSchema;
use serde::Serialize;
use spile_api::settings::{Definition, Kind, Problem, Properties};
use spile_api::{Inventory, Plugin};

use super::error::{ErrorMessage, Reply};
use super::request::{Body, ConfigMap, Parameters, Ready};
use crate::cluster::{Cluster, planner};
use crate::plugins::{self, PLUGINS};
use crate::settings::connector::{self, ConnectorConfig, IGNORED, plugin_of};
use crate::settings::is_listed;
use crate::settings::secrets::{MASK, masked};

pub const INSPECTION_LIMIT: Duration = Duration::from_secs(60);

#[derive(Serialize, JsonSchema)]
pub struct PluginInfo {
    class: &'static str,
    r#type: &'static str,
    version: &'static str,
}

pub async fn list() -> Json<Vec<PluginInfo>> {
    Json(
        PLUGINS
            .map(|plugin| PluginInfo {
                class: plugin.class,
                r#type: "source",
                version: env!("CARGO_PKG_VERSION"),
            })
            .into(),
    )
}

#[derive(Serialize, JsonSchema)]
pub struct ConfigKey {
    name: String,
    r#type: &'static str,
    required: bool,
    default_value: Option<&'static str>,
    importance: &'static str,
    documentation: &'static str,
    group: &'static str,
    /// Connect renamed `order` in 4.2, and clients read one or the other.
    order: usize,
    order_in_group: usize,
    width: &'static str,
    display_name: String,
    dependents: Vec<String>,
}

impl ConfigKey {
    fn new(name: &str, definition: &Definition, order: usize) -> Self {
        Self {
            name: name.into(),
            r#type: match definition.kind {
                Kind::Boolean => "BOOLEAN",
                Kind::Int => "INT",
                Kind::Long => "LONG",
                Kind::Password => "PASSWORD",
                Kind::List => "LIST",
                Kind::Text | Kind::File | Kind::Choice(_) => "STRING",
            },
            required: definition.required,
            default_value: definition.default,
            importance: if definition.required { "HIGH" } else { "MEDIUM" },
            documentation: definition.documentation,
            group: definition.group,
            order,
            order_in_group: order,
            width: "NONE",
            display_name: name.into(),
            dependents: Vec::new(),
        }
    }
}

/// Each definition with its place in its group.
fn ordered(plugin: &Plugin) -> Vec<(Definition, usize)> {
    let definitions = connector::definitions(plugin);
    definitions
        .chunk_by(|a, b| a.group == b.group)
        .flat_map(|group| group.iter().cloned().zip(1..))
        .collect()
}

pub async fn definitions(Path(class): Path<String>) -> Reply<Json<Vec<ConfigKey>>> {
    let plugin = plugins::find(&class)
        .ok_or_else(|| ErrorMessage::not_found(plugins::unknown_class_message()))?;
    Ok(Json(
        ordered(plugin)
            .iter()
            .map(|(definition, order)| ConfigKey::new(definition.name, definition, *order))
            .collect(),
    ))
}

#[derive(Serialize, JsonSchema)]
pub struct Validation {
    name: &'static str,
    error_count: usize,
    groups: Vec<&'static str>,
    configs: Vec<ValidatedSetting>,
}

#[derive(Serialize, JsonSchema)]
pub struct ValidatedSetting {
    definition: ConfigKey,
    value: ConfigValue,
}

#[derive(Serialize, JsonSchema)]
pub struct ConfigValue {
    name: String,
    value: Option<String>,
    recommended_values: &'static [&'static str],
    errors: Vec<String>,
    visible: bool,
}

/// The class that both the path and the config name.
pub fn named_twice(class: &str, given: &Properties) -> Reply<&'static Plugin> {
    let plugin = plugins::find(class)
        .ok_or_else(|| ErrorMessage::bad_request(plugins::unknown_class_message()))?;
    if plugin_of(given).is_none_or(|named| named.class != plugin.class) {
        return Err(ErrorMessage::bad_request(format!(
            "Set connector.class to {}, as in the path.",
            plugin.class
        )));
    }
    Ok(plugin)
}

pub async fn validate(
    Ready(cluster): Ready,
    Path(class): Path<String>,
    parameters: Parameters,
    Body(config): Body<ConfigMap>,
) -> Reply<Json<Validation>> {
    let mut problems = Vec::new();
    let given = config.into_properties(&mut problems);
    let plugin = named_twice(&class, &given)?;
    let shown = masked(given.clone());
    // A form that is checked at each keystroke would lock the account with half a password.
    match parameters.flag("connect")? {
        Some(false) => drop(admit(&cluster, given, &mut problems)),
        _ => drop(find_problems(&cluster, given, &mut problems).await),
    }

    let entry = |name: &str, definition: &Definition, order, value: Option<&str>| {
        let errors = problems
            .iter()
            .filter(|problem| problem.setting == name)
            .map(|problem| problem.message.clone());
        let recommended_values =
            if let Kind::Choice(words) = definition.kind { words } else { &[] };
        let value = ConfigValue {
            name: name.into(),
            value: value.map(String::from),
            recommended_values,
            errors: errors.collect(),
            visible: true,
        };
        ValidatedSetting { definition: ConfigKey::new(name, definition, order), value }
    };
    let declared = |(definition, order): &(Definition, usize)| {
        entry(
            definition.name,
            definition,
            *order,
            shown.get(definition.name).map(String::as_str).or(definition.default),
        )
    };
    let mut configs: Vec<_> = ordered(plugin).iter().map(declared).collect();
    let mut others: std::collections::BTreeSet<_> =
        shown.keys().chain(problems.iter().map(|problem| &problem.setting)).collect();
    others.retain(|name| configs.iter().all(|config| config.value.name != **name));
    for (name, order) in others.into_iter().zip(1..) {
        let ignored = is_listed(name, IGNORED);
        let (group, documentation) = if ignored {
            ("Ignored", "This setting has no meaning in Spile.")
        } else {
            ("Other", "")
        };
        let definition = Definition {
            name: "",
            kind: Kind::Text,
            default: None,
            required: false,
            group,
            documentation,
        };
        // A misspelled name may hold a password.
        let doubtful = problems.iter().any(|problem| problem.setting == *name);
        configs.push(entry(
            name,
            &definition,
            order,
            shown.get(name).map(|value| if doubtful { MASK } else { value }),
        ));
    }
    let mut groups = Vec::new();
    for config in &configs {
        groups.extend(Some(config.definition.group).filter(|group| !groups.contains(group)));
    }
    Ok(Json(Validation { name: plugin.class, error_count: problems.len(), groups, configs }))
}

async fn inspect(cluster: &Cluster, config: &ConnectorConfig) -> spile_api::Result<Vec<Problem>> {
    let Inventory { tables, unmatched: mut problems, .. } =
        planner::inspect(cluster, config, &*config.connector).await?;
    let names: Vec<_> = tables.iter().map(ToString::to_string).collect();
    let unmapped = config
        .format
        .mapping
        .iter()
        .flat_map(|mapping| &mapping.0)
        .flat_map(|(patterns, _)| patterns.unmatched(&names));
    problems.extend(unmapped.map(|pattern| {
        Problem::new("topic.mapping", format!("{pattern} matches none of the selected tables."))
    }));
    problems.extend(config.table_problems(&tables).await.map_err(|error| config.redact(error))?);
    Ok(problems)
}

/// Adds the problems that show without a connection. Returns the config with masks replaced and,
/// if the worker allows a connection with it, as read.
pub fn admit(
    cluster: &Cluster,
    given: Properties,
    problems: &mut Vec<Problem>,
) -> (Properties, Option<ConnectorConfig>) {
    let name = given.get("name").map_or("", |name| name.trim());
    let stored = cluster.configs.known().connector(name).and_then(|entry| entry.properties.clone());
    let unmasked = cluster.config.sealer.unmask(given.clone(), stored.as_ref());
    let clear = unmasked.as_ref().unwrap_or(&given).clone();
    // This runs the config's script, which must not hold up other requests and tasks.
    let config = tokio::task::block_in_place(|| {
        ConnectorConfig::check(&clear, &cluster.config, &cluster.kafka_cluster_id, problems)
    });
    for (setting, stored) in
        config.iter().flat_map(|config| config.plugin.fixed).zip(stored.iter().cycle())
    {
        let value = |properties: &Properties| {
            properties.get(*setting).map_or("", |value| value.trim()).to_owned()
        };
        if value(&given) != value(stored) {
            problems.push(Problem::new(*setting, "Changing it would leave objects behind. Delete the connector with ?purge=true first."));
        }
    }
    (clear, unmasked.map_err(|problem| problems.push(problem)).ok().and(config))
}

/// Adds all that is wrong with a config, asking its source too. Returns it with masks replaced.
pub async fn find_problems(
    cluster: &Cluster,
    given: Properties,
    problems: &mut Vec<Problem>,
) -> Properties {
    let (clear, config) = admit(cluster, given, problems);
    if let Some(config) = config {
        match tokio::time::timeout(INSPECTION_LIMIT, inspect(cluster, &config)).await {
            Ok(Ok(found)) => problems.extend(found),
            Ok(Err(error)) => problems.push(Problem::new(
                error.setting.unwrap_or(config.plugin.recipient[0]),
                error.to_string(),
            )),
            Err(_) => problems.push(Problem::new(
                config.plugin.recipient[0],
                "The source did not list its tables within a minute.",
            )),
        }
    }
    clear
}
