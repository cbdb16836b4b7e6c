//! Changes events on their way to the encoder. Nothing here does I/O.
//!
//! The order is: client and row filters, masks, ABAP's types, archiving and soft deletes, script,
//! keys, skipped operations. Connect's transforms come later, on the messages.

mod abap;
pub mod connect;
mod deletes;
mod filter;
mod hidden;
mod keys;
mod masks;
mod script;
#[cfg(test)]
mod tests;
mod typed;
mod verifying;

use std::sync::Arc;

use spile_api::settings::{Definition, Kind, Patterns, Problem, Properties, SettingType, Settings};
use spile_api::{Error, ErrorKind, Event, Notes, Result, Schema, TableId, settings};

use self::abap::AbapSettings;
use self::deletes::DeleteSettings;
pub use self::filter::{Filter, parse as parse_condition};
pub use self::hidden::Hidden;
use self::keys::KeyColumns;
use self::masks::{MaskRules, Masks};
pub use self::script::Script;
use self::script::ScriptSettings;
use self::typed::Typing;

const FILTER_PREFIX: &str = "row.filter.";
/// The settings whose names go on with something of the user's.
pub const PREFIXES: [&str; 3] = [FILTER_PREFIX, "column.mask.", "column.truncate."];

settings! {
    struct RuleSettings in "Keys and operations" {
        /// Other keys for some tables, as `TABLES:COLUMN,COLUMN;...`, where `TABLES` is a regular
        /// expression. The topics of those tables are not compacted.
        keys: Option<KeyColumns> = "message.key.columns";
        /// The operations to leave out: any of `c`, `u`, `d` and `t`, or `none`.
        skipped: Operations = "skipped.operations", "t";
    }
}

#[derive(Clone, Debug)]
struct Operations(Vec<String>);

impl SettingType for Operations {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        let letters = Vec::<String>::parse(&text.to_ascii_lowercase())?;
        let known = letters == ["none"]
            || letters.iter().all(|letter| ["c", "u", "d", "t"].contains(&letter.as_str()));
        known
            .then_some(Self(letters))
            .ok_or_else(|| "List any of c, u, d and t, or say none.".into())
    }
}

/// A connector's rules for all of its tables.
pub struct Rules {
    settings: RuleSettings,
    /// Each with the name of its setting.
    filters: Vec<(String, String)>,
    masks: MaskRules,
    /// The connector applies it.
    excluded: Option<Patterns>,
    abap: AbapSettings,
    deletes: DeleteSettings,
    script: ScriptSettings,
}

/// Those rules, made ready for one shape of one table.
pub struct Pipeline {
    /// Of the events that come out.
    pub schema: Arc<Schema>,
    filters: Vec<Filter>,
    masks: Masks,
    typing: Typing,
    scripted: bool,
    /// The key that the source has split key changes by, if it may not be the final one.
    source_key: Option<Vec<usize>>,
}

impl Rules {
    pub fn definitions() -> Vec<Definition> {
        [
            AbapSettings::definitions(),
            RuleSettings::definitions(),
            DeleteSettings::definitions(),
            ScriptSettings::definitions(),
        ]
        .concat()
    }

    pub fn read(properties: &Properties, problems: &mut Vec<Problem>) -> Option<Self> {
        let given = properties.iter().filter(|(name, condition)| {
            name.starts_with(FILTER_PREFIX) && !condition.trim().is_empty()
        });
        let filters: Vec<_> =
            given.map(|(name, condition)| (name.clone(), condition.clone())).collect();
        problems.extend(filters.iter().filter_map(|(name, condition)| {
            Some(Problem::new(name, filter::parse(condition).err()?))
        }));
        let (settings, masks) =
            (RuleSettings::read(properties, problems), MaskRules::read(properties, problems));
        let (deletes, script) = (
            DeleteSettings::read(properties, problems),
            ScriptSettings::read(properties, problems),
        );
        problems.extend(script.as_ref().and_then(|script| {
            Some(Problem::new(script.setting(), Script::start(script).err()?.to_string()))
        }));
        let excluded =
            properties.get(hidden::EXCLUDE).and_then(|text| Patterns::parse(text.trim()).ok());
        let abap = AbapSettings::read(properties, problems)?;
        Some(Self {
            settings: settings?,
            filters,
            masks,
            excluded,
            abap,
            deletes: deletes?,
            script: script?,
        })
    }

    pub fn skips(&self, operation: &str) -> bool {
        self.settings.skipped.0.iter().any(|skipped| skipped == operation)
    }

    /// Whether its records have the table's own key, which alone is known to be unique.
    pub fn has_own_key(&self, table: &TableId) -> bool {
        self.settings.keys.as_ref().is_none_or(|keys| keys.of(table).is_none())
    }

    /// One serves all tables of a task.
    pub fn start_script(&self) -> Result<Option<Script>> {
        Script::start(&self.script)
    }

    /// Whether they can be checked only against the tables' columns.
    pub fn name_columns(&self) -> bool {
        !self.filters.is_empty() || !self.masks.is_empty() || self.settings.keys.is_some()
    }

    /// Whether the dictionary gives cause to check a table's columns.
    pub fn may_refuse(&self, notes: Option<&Notes>) -> bool {
        self.abap.may_refuse(notes)
    }

    fn filters_of<'a>(&'a self, table: &TableId) -> impl Iterator<Item = &'a (String, String)> {
        let setting = format!("{FILTER_PREFIX}{table}").to_lowercase();
        self.filters.iter().filter(move |(name, _)| name.to_lowercase() == setting)
    }

    /// A rule that applies to nothing is a mistake, which would let through what it is to hold back.
    pub fn idle(&self, schemas: &[Arc<Schema>]) -> Vec<Problem> {
        let used = |setting: &String| {
            schemas
                .iter()
                .any(|schema| self.filters_of(&schema.id).any(|(name, _)| name == setting))
        };
        let filters = self.filters.iter().filter(|(name, _)| !used(name)).map(|(name, _)| {
            Problem::new(
                name,
                "It names none of the selected tables. Write row.filter.SCHEMA.TABLE.",
            )
        });
        filters
            .chain(self.masks.idle(schemas))
            .chain(self.settings.keys.iter().flat_map(|keys| keys.idle(schemas)))
            .collect()
    }

    /// Refuses a definition in which a column that was hidden may show under another name.
    pub fn follow(&self, earlier: Option<&Hidden>, source: &Schema) -> Result<Option<Hidden>> {
        hidden::follow(earlier, source, |column| {
            let excludes =
                |patterns: &Patterns| patterns.matches(&format!("{}.{column}", source.id));
            let exclusion = self.excluded.as_ref().is_some_and(excludes).then_some(hidden::EXCLUDE);
            exclusion.or_else(|| self.masks.setting_for(&source.id, column))
        })
    }

    pub fn pipeline(&self, source: &Schema, mut notes: Option<Notes>) -> Result<Pipeline> {
        self.abap.check(source, notes.as_ref())?;
        let conditions: Vec<_> = self.filters_of(&source.id).collect();
        let refuse = |setting: &str, reason: String| {
            Error::new(ErrorKind::Data, format!("{setting}: {reason}")).remedy("Correct it.")
        };
        let filter = match conditions[..] {
            [] => None,
            [(name, condition)] => {
                Some(Filter::compile(condition, source).map_err(|reason| refuse(name, reason))?)
            }
            [(name, _), (other, _), ..] => {
                return Err(refuse(name, format!("{other} is for the same table")));
            }
        };
        let filters =
            self.abap.client_filter(source, notes.as_ref())?.into_iter().chain(filter).collect();
        let mut schema = source.clone();
        if let Some(columns) = self.settings.keys.as_ref().and_then(|keys| keys.of(&source.id)) {
            schema.key = keys::find(columns, source)
                .map_err(|reason| refuse("message.key.columns", reason))?;
        }
        let masks = self.masks.compile(&mut schema)?;
        let keys = [&source.key[..], &schema.key].concat();
        let typing = match notes.as_mut().filter(|_| self.abap.is_typed()) {
            Some(notes) => Typing::compile(
                &self.abap,
                &mut schema,
                notes,
                |index| keys.contains(&index),
                |index| masks.changes_any(&[index]),
            )?,
            None => Typing::default(),
        };
        schema.notes = notes.map(|notes| Arc::new(Notes { currency_places: None, ..notes }));
        self.deletes.add_flag(&mut schema)?;
        let scripted = self.script.add_columns(&mut schema)?;
        let source_key = (scripted || schema.key != source.key || masks.changes_any(&schema.key))
            .then(|| source.key.clone());
        Ok(Pipeline { schema: Arc::new(schema), filters, masks, typing, scripted, source_key })
    }

    /// A change that fails the script is an error, unless it is to go on as a dead letter.
    pub fn apply(
        &self,
        pipeline: &Pipeline,
        script: Option<&mut Script>,
        dead_letters: bool,
        events: &mut Vec<Event>,
    ) -> Result<()> {
        for filter in &pipeline.filters {
            events.retain_mut(|event| filter.admit(&mut event.change));
        }
        pipeline.masks.apply(events);
        pipeline.typing.apply(&pipeline.schema, events);
        self.deletes.apply(events);
        if let Some(script) = script.filter(|_| pipeline.scripted) {
            script.apply(&pipeline.schema, dead_letters, events)?;
        }
        if !pipeline.filters.is_empty() {
            keys::forget_other_halves(events);
        }
        if let Some(source_key) = &pipeline.source_key {
            keys::split_key_changes(&pipeline.schema, source_key, &pipeline.masks, events);
            self.deletes.soften_key_changes(&pipeline.schema, events);
        }
        if ["c", "u", "d"].iter().any(|operation| self.skips(operation)) {
            events.retain(|event| !self.skips(event.change.letter()));
        }
        Ok(())
    }
}

/// Refuses a column whose name the table has already.
fn add_column(schema: &mut Schema, column: spile_api::Column, setting: &str) -> Result<()> {
    if schema.columns.iter().any(|other| other.name.eq_ignore_ascii_case(&column.name)) {
        let error =
            Error::new(ErrorKind::Data, format!("The table has a column {} already", column.name));
        return Err(error.remedy(format!("Choose another name in {setting}.")));
    }
    schema.columns.push(column);
    Ok(())
}

/// By its exact name, or else in any letter case if only one fits.
pub fn find_column(schema: &Schema, name: &str) -> Result<usize, String> {
    let position = |fits: &dyn Fn(&str) -> bool| {
        (0..schema.columns.len())
            .filter(|&index| fits(&schema.columns[index].name))
            .collect::<Vec<_>>()
    };
    match (
        &position(&|other| other == name)[..],
        &position(&|other| other.to_lowercase() == name.to_lowercase())[..],
    ) {
        ([index], _) | (_, [index]) => Ok(*index),
        _ => Err(format!("{} has no column {name}, or it is excluded", schema.id)),
    }
}
