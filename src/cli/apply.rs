//! `spile apply`: makes a cluster's connectors what some files say.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use spile_api::settings::{Problem, Properties};

use super::client::{self, Client, items, text};
use super::exit::Exit;
use super::offline;
use super::print::{harmless, harmless_lines, say};
use crate::settings::list_problems;
use crate::settings::secrets::masked;

#[derive(clap::Args)]
pub struct Arguments {
    /// A connector's config, or a folder of them as *.json
    #[arg(short, long = "file", value_name = "PATH", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Change nothing. The exit code is 6 if something differs
    #[arg(long)]
    check: bool,
    /// Also store configs that look unchanged, as after a change of password
    #[arg(long, conflicts_with = "check")]
    force: bool,
    #[command(flatten)]
    client: client::Options,
}

#[derive(Serialize)]
struct Step {
    connector: String,
    action: Action,
    differences: Vec<Difference>,
    /// The passwords, which the worker does not give back.
    not_compared: Vec<String>,
    #[serde(skip)]
    config: Properties,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Create,
    Change,
    Keep,
}

#[derive(Serialize)]
struct Difference {
    setting: String,
    old: Option<String>,
    new: Option<String>,
}

pub fn run(Arguments { files, check, force, client: options }: Arguments) -> anyhow::Result<()> {
    let configs = read_all(&files)?;
    let client = Client::new(&options);
    let existing = client.send("GET", &["connectors"], "?expand=info", None)?;
    let step = |(name, config): (String, Properties)| {
        let stored = Properties::deserialize(&existing[&name]["info"]["config"]).ok();
        Step::new(name, stored, config, force)
    };
    let steps: Vec<_> = configs.into_iter().map(step).collect();
    let due: Vec<_> = steps.iter().filter(|step| step.action != Action::Keep).collect();
    // Before anything is printed, as a misspelled setting may hold a password.
    due.iter().try_for_each(|step| step.validate(&client))?;
    match options.json {
        true => say!("{:#}", json!(steps)),
        false => steps.iter().try_for_each(Step::print)?,
    }
    if check && !due.is_empty() {
        bail!(Exit::Differs.with("The cluster differs from the files. Nothing was changed"));
    }
    for Step { connector, config, .. } in due {
        let route = ["connectors", connector, "config"];
        client.send("PUT", &route, "", Some(&json!(config))).with_context(|| {
            format!("Stopped at {}; those before it are stored", harmless(connector))
        })?;
    }
    Ok(())
}

/// A config that has a name and a class.
pub fn read(file: &Path) -> anyhow::Result<Properties> {
    let mut problems = Vec::new();
    let mut config = offline::read(file, &mut problems)?;
    config.entry("name".into()).and_modify(|name| *name = name.trim().into());
    let missing = ["name", "connector.class"]
        .into_iter()
        .filter(|setting| config.get(*setting).is_none_or(|value| value.trim().is_empty()));
    problems.extend(missing.map(|setting| Problem::new(setting, "It is required.")));
    ensure!(problems.is_empty(), "{} has problems:\n{}", file.display(), list_problems(&problems));
    Ok(config)
}

fn read_all(paths: &[PathBuf]) -> anyhow::Result<BTreeMap<String, Properties>> {
    let mut files = BTreeSet::new();
    for path in paths {
        if !path.is_dir() {
            files.insert(path.clone());
            continue;
        }
        for entry in path.read_dir().with_context(|| format!("Cannot list {}", path.display()))? {
            files.extend(Some(entry?.path()).filter(|file| {
                file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
            }));
        }
    }
    ensure!(!files.is_empty(), "There is no .json file there");
    let mut configs = BTreeMap::new();
    for file in files {
        let config = read(&file)?;
        if let Some(earlier) = configs.insert(config["name"].clone(), config) {
            let name = harmless(&earlier["name"]);
            bail!("{} is the second file for {name}. Give each its own name", file.display());
        }
    }
    Ok(configs)
}

impl Step {
    fn new(connector: String, stored: Option<Properties>, config: Properties, force: bool) -> Self {
        let (old, new) = (stored.clone().unwrap_or_default(), masked(config.clone()));
        let differences: Vec<_> = BTreeSet::from_iter(old.keys().chain(new.keys()))
            .into_iter()
            .map(|name| Difference {
                setting: name.clone(),
                old: old.get(name).cloned(),
                new: new.get(name).cloned(),
            })
            .filter(|difference| difference.old != difference.new)
            .collect();
        let action = match stored {
            None => Action::Create,
            Some(_) if force || !differences.is_empty() => Action::Change,
            Some(_) => Action::Keep,
        };
        let hidden = config.keys().filter(|name| config[*name] != new[*name]);
        let not_compared = hidden.filter(|name| old.contains_key(*name)).cloned().collect();
        Self { connector, action, differences, not_compared, config }
    }

    fn validate(&self, client: &Client) -> anyhow::Result<()> {
        let route = ["connector-plugins", &self.config["connector.class"], "config", "validate"];
        let refused =
            || format!("Nothing was changed, as {} is refused", harmless(&self.connector));
        let reply =
            client.send("PUT", &route, "", Some(&json!(self.config))).with_context(refused)?;
        let values = items(&reply["configs"]).iter().map(|setting| &setting["value"]);
        let problems: Vec<_> = values
            .flat_map(|value| {
                let problem = |error| Problem::new(text(&value["name"]), text(error));
                items(&value["errors"]).iter().map(problem)
            })
            .collect();
        ensure!(
            problems.is_empty(),
            "{}:\n{}",
            refused(),
            harmless_lines(&list_problems(&problems))
        );
        Ok(())
    }

    fn print(&self) -> anyhow::Result<()> {
        let verdict = match self.action {
            Action::Create => "create",
            Action::Change => "change",
            Action::Keep => "unchanged",
        };
        say!("{}: {verdict}", harmless(&self.connector));
        for Difference { setting, old, new } in &self.differences {
            for (sign, value) in [('-', old), ('+', new)] {
                if let Some(value) = value {
                    say!("  {sign} {} = {}", harmless(setting), harmless(value));
                }
            }
        }
        for setting in self.not_compared.iter().filter(|_| self.action == Action::Keep) {
            say!("  ? {setting} cannot be compared. If it is new, add --force");
        }
        Ok(())
    }
}
