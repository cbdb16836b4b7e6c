//! The settings of CDS capture.

use std::collections::BTreeMap;

use spile_api::settings;
use spile_api::settings::{
    Definition, FilePath, Kind, Millis, Problem, Properties, SettingType, Settings,
};
use spile_hana::Selection;
use spile_hana_trigger::KeyCapture;

pub const INCLUDE_LIST: &str = "cds.include.list";
/// The worker declares it, for all connectors.
pub const CLIENTS: &str = "abap.clients";
pub const CLIENT_VARIABLES: [&str; 2] = ["CDS_CLIENT", "CLIENT"];
const COLUMN_LISTS: [&str; 2] = ["column.exclude.list", "column.include.list"];

settings! {
    pub struct CdsSettings in "CDS views" {
        /// The CDS views to capture, each by its name after DEFINE VIEW, as `VIEW` or `SCHEMA.VIEW`.
        /// The default schema is the one with the ABAP dictionary.
        include: ViewNames = "cds.include.list";
        /// A CDS source file, or a folder of them. They take precedence over the ABAP dictionary.
        sources: Option<FilePath> = "cds.source.path";
        /// Joined tables that get no triggers. Their changes show only with a row's next change.
        ignored: Vec<String> = "cds.ignored.tables";
        /// SAP's one-character key of the language for `$session.system_language`.
        language: Language = "cds.language", "E";
        /// Further session variables that the views read, each as `NAME=value`.
        variables: Variables = "cds.session.variables";
        /// How often the views' definitions are checked for changes.
        check_interval: Millis<0> = "cds.check.interval.ms", "30000";
        /// How often a view with `delta.byElement` is asked for rows with recent stamps.
        element_interval: Millis<1> = "cds.element.interval.ms", "60000";
        /// How often all keys of a view with `detectDeletedRecords` are looked for.
        deletes_interval: Millis<1> = "cds.deletes.interval.ms", "3600000";
    }
}

/// Each with its schema, if one is given.
#[derive(Clone, Debug)]
pub struct ViewNames(pub Vec<(Option<String>, String)>);

impl SettingType for ViewNames {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        let name = |entry: &String| {
            let entry = entry.replace("\\.", ".").to_uppercase();
            let (schema, name) = entry
                .rsplit_once('.')
                .map_or((None, &*entry), |(schema, name)| (Some(schema.into()), name));
            let is_name = !name.is_empty()
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "_/".contains(c));
            is_name
                .then(|| (schema, name.into()))
                .ok_or("List the views by name, with commas between them and without patterns.")
        };
        let names: Vec<_> = Vec::parse(text)?.iter().map(name).collect::<Result<_, _>>()?;
        if names.is_empty() { Err("List at least one view.".into()) } else { Ok(Self(names)) }
    }
}

#[derive(Clone, Debug)]
pub struct Language(pub String);

impl SettingType for Language {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        match text.chars().count() {
            1 => Ok(Self(text.into())),
            _ => Err("Use SAP's one-character key, such as E for English or D for German.".into()),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Variables(pub BTreeMap<String, String>);

impl SettingType for Variables {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        let variable = |entry: &String| match entry
            .split_once('=')
            .map(|(name, value)| (name.trim().to_uppercase(), value.trim()))
        {
            Some((name, _)) if CLIENT_VARIABLES.contains(&&*name) => {
                Err(format!("Set the client with {CLIENTS}."))
            }
            Some((name, value)) if !name.is_empty() && !value.is_empty() => {
                Ok((name, value.into()))
            }
            _ => Err("Write each as NAME=value.".into()),
        };
        Vec::parse(text)?.iter().map(variable).collect::<Result<_, _>>().map(Self)
    }

    fn absent() -> Option<Self> {
        Some(Self::default())
    }
}

pub struct Config {
    pub keys: KeyCapture,
    pub cds: CdsSettings,
    /// Of the views' columns.
    pub selection: Selection,
    /// In order.
    pub clients: Vec<String>,
    pub only_loads: bool,
}

impl Config {
    pub fn definitions() -> Vec<Definition> {
        let mut columns = Selection::definitions();
        columns.retain(|definition| COLUMN_LISTS.contains(&definition.name));
        [KeyCapture::definitions(), CdsSettings::definitions(), columns].concat()
    }

    pub fn read(properties: &Properties, owner: &str) -> Result<Self, Vec<Problem>> {
        let mut problems = Vec::new();
        let keys = KeyCapture::read(properties, owner).map_err(|found| problems.extend(found));
        let cds = CdsSettings::read(properties, &mut problems);
        let mut columns = properties.clone();
        columns.retain(|name, _| COLUMN_LISTS.contains(&name.as_str()));
        columns.insert("table.include.list".into(), ".*".into());
        let selection = Selection::read(&columns, &mut problems);
        let given = |name| properties.get(name).map_or("", |value| value.trim());
        let mut clients = Vec::<String>::parse(given(CLIENTS)).unwrap_or_default();
        clients.sort();
        clients.dedup();
        let only_loads = given("snapshot.mode").eq_ignore_ascii_case("initial_only");
        match (keys, cds, selection) {
            (Ok(keys), Some(cds), Some(selection)) => {
                Ok(Self { keys, cds, selection, clients, only_loads })
            }
            _ => Err(problems),
        }
    }
}
