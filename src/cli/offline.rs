//! Reads a connector's config for the commands that need no worker.

use std::path::Path;

use anyhow::{Context, anyhow};
use serde::Deserialize;
use serde_json::Value;
use spile_api::settings::{Problem, Properties};

use crate::rest::ConfigMap;
use crate::settings::connector::ConnectorConfig;
use crate::settings::worker::WorkerConfig;
use crate::settings::{file, list_problems};

/// The body of `POST /connectors` or of `PUT .../config`. Without a name, the file's is used.
pub fn read(path: &Path, problems: &mut Vec<Problem>) -> anyhow::Result<Properties> {
    let parse = || -> anyhow::Result<_> {
        let mut body: Value = serde_json::from_str(&file::read_text(path)?)?;
        let name = body.get("name").cloned();
        let config = body.get_mut("config").map(Value::take).unwrap_or(body);
        // serde's message would quote the value.
        Ok((name, ConfigMap::deserialize(config).map_err(|_| anyhow!("it is not a JSON object"))?))
    };
    let (name, config) = parse()
        .with_context(|| format!("Cannot read a connector's config from {}", path.display()))?;
    let mut properties = config.into_properties(problems);
    let name =
        name.as_ref().and_then(Value::as_str).or(path.file_stem().and_then(|stem| stem.to_str()));
    properties.entry("name".into()).or_insert(name.unwrap_or_default().into());
    Ok(properties)
}

/// Whoever runs a command can read their own files and variables anyway, so nothing limits them.
/// Agents stay closed, as it is HANA that names the program.
pub fn check(
    properties: &Properties,
    problems: &mut Vec<Problem>,
) -> anyhow::Result<Option<ConnectorConfig>> {
    let unlimited = [
        ("cluster.key", "seals nothing that is stored"),
        ("config.providers.env.param.allowlist.pattern", ".*"),
        ("config.providers.file.param.allowed.paths", "/"),
        ("config.providers.directory.param.allowed.paths", "/"),
        ("connector.allowed.paths", "/"),
        ("connector.allowed.log.paths", "/"),
        ("connector.allowed.hosts", ".*"),
    ];
    let worker = WorkerConfig::read(
        unlimited.map(|(name, value)| (name.into(), value.into())).into(),
        None,
    )?;
    Ok(ConnectorConfig::check(properties, &worker, "", problems))
}

pub fn accept(
    properties: &Properties,
    mut problems: Vec<Problem>,
) -> anyhow::Result<ConnectorConfig> {
    let config = check(properties, &mut problems)?.filter(|_| problems.is_empty());
    config.ok_or_else(|| anyhow!("The config has problems:\n{}", list_problems(&problems)))
}

pub fn load(path: &Path) -> anyhow::Result<ConnectorConfig> {
    let mut problems = Vec::new();
    let properties = read(path, &mut problems)?;
    accept(&properties, problems)
}
