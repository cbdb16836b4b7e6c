//! Lays a connector's settings over those that it inherits, within what the worker's owner allows.

use std::path::Path;

use spile_api::settings::{Kind, Problem, Properties, SettingType};
use spile_api::{Plugin, is_loopback};

use super::connector::{ConnectorConfig, definitions};
use super::providers::{self, Scopes};
use crate::format::converter::Side;
use crate::format::settings::Preset;

/// Adds the preset's defaults, and below them the worker's.
pub(super) fn inherit(properties: &mut Properties, worker_defaults: &Properties) {
    let mut inherited = worker_defaults.clone();
    for side in Side::BOTH
        .into_iter()
        .filter(|side| side.recipient().iter().any(|name| properties.contains_key(name)))
    {
        // The worker's login is for the worker's registry.
        inherited.remove(&side.setting("basic.auth.user.info"));
    }
    let preset = properties.get("consumer.preset").and_then(|word| Preset::parse(word.trim()).ok());
    inherited.extend(
        preset
            .map_or(&[][..], Preset::defaults)
            .iter()
            .map(|&(name, value)| (name.into(), value.into())),
    );
    inherited.append(properties);
    *properties = inherited;
}

/// Returns whether every host that the connector itself names is allowed.
pub(super) fn check_hosts(
    config: &ConnectorConfig,
    given: &Properties,
    scopes: &Scopes,
    uses_providers: bool,
    problems: &mut Vec<Problem>,
) -> bool {
    let registries = config.converters.both().map(|converter| {
        let setting = converter.side.setting("schema.registry.url");
        let urls = converter
            .options
            .registry
            .iter()
            .flat_map(|urls| &urls.0)
            .filter(|_| given.contains_key(&setting));
        let hosts = urls.filter_map(|url| url.host_str().map(String::from)).collect();
        (setting, hosts)
    });
    let allowed = |host: &String| {
        scopes
            .hosts
            .as_ref()
            .map_or(!uses_providers || is_loopback(host), |hosts| hosts.matches(host))
    };
    let all = [(config.plugin.recipient[0].to_owned(), config.connector.hosts())]
        .into_iter()
        .chain(registries);
    let refused: Vec<_> = all
        .filter(|(_, hosts)| !hosts.iter().all(allowed))
        .map(|(setting, _)| {
            Problem::new(setting, "The worker's connector.allowed.hosts must list this host.")
        })
        .collect();
    let all_allowed = refused.is_empty();
    problems.extend(refused);
    all_allowed
}

/// Resolves references and checks file names. Returns the resolved values by setting, or nothing
/// if that was not all allowed.
pub(super) fn resolve_within_scopes(
    properties: &mut Properties,
    plugin: &Plugin,
    scopes: &Scopes,
    problems: &mut Vec<Problem>,
) -> Option<Properties> {
    let definitions = definitions(plugin);
    let (mut resolved, known_problems) = (Properties::new(), problems.len());
    for (name, value) in properties {
        let kind = definitions
            .iter()
            .find(|definition| definition.name == name)
            .map(|definition| definition.kind);
        if providers::has_reference(value) {
            let outcome = match kind == Some(Kind::Password) || plugin.recipient.contains(&name.as_str()) {
                true => providers::resolve(value, Some(scopes)),
                false => Err("Providers work in connection settings only: other values show in topics and replies.".into()),
            };
            match outcome {
                Ok(clear) => {
                    resolved.insert(name.clone(), clear.clone());
                    *value = clear;
                }
                Err(message) => {
                    problems.push(Problem::new(name, message));
                    continue;
                }
            }
        }
        if kind == Some(Kind::File) && !value.trim().is_empty() {
            match providers::file_within(Path::new(value.trim()), &scopes.readable) {
                Some(real) => *value = real.display().to_string(),
                None => problems.push(Problem::new(
                    name,
                    "There is no such file within the worker's connector.allowed.paths.",
                )),
            }
        }
    }
    (problems.len() == known_problems).then_some(resolved)
}
