//! Keys other than the table's own.

use std::sync::Arc;

use spile_api::settings::{Kind, Patterns, Problem, SettingType};
use spile_api::{Change, Event, Schema};

use super::find_column;
use super::masks::Masks;

#[derive(Clone, Debug)]
pub struct KeyColumns(Vec<(Patterns, Vec<String>)>);

impl SettingType for KeyColumns {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        let entry = |entry: &str| {
            let form = "Write each entry as TABLES:COLUMN,COLUMN, with semicolons between entries.";
            let (tables, columns) = entry.rsplit_once(':').ok_or(form)?;
            Ok((
                Patterns::parse(tables)?,
                Some(Vec::parse(columns)?).filter(|columns| !columns.is_empty()).ok_or(form)?,
            ))
        };
        text.split(';')
            .filter(|entry| !entry.trim().is_empty())
            .map(entry)
            .collect::<Result<_, String>>()
            .map(Self)
    }
}

impl KeyColumns {
    pub fn of(&self, name: &impl ToString) -> Option<&[String]> {
        self.0
            .iter()
            .find(|(tables, _)| tables.matches(&name.to_string()))
            .map(|(_, columns)| &columns[..])
    }

    pub fn idle(&self, schemas: &[Arc<Schema>]) -> Vec<Problem> {
        let names: Vec<_> = schemas.iter().map(|schema| schema.id.to_string()).collect();
        let idle = self.0.iter().flat_map(|(tables, _)| tables.unmatched(&names));
        idle.map(|pattern| {
            Problem::new(
                "message.key.columns",
                format!("{pattern} matches none of the selected tables."),
            )
        })
        .collect()
    }
}

pub fn find(names: &[String], schema: &Schema) -> Result<Vec<usize>, String> {
    let recorded = |name: &String| {
        let index = find_column(schema, name)?;
        match schema.unrecorded.contains(&index)
            || names.iter().filter(|other| other.eq_ignore_ascii_case(name)).count() > 1
        {
            true => Err(format!(
                "{name} is listed twice, or is not recorded, so that a delete would lack it"
            )),
            false => Ok(index),
        }
    };
    names.iter().map(recorded).collect()
}

/// The other half of a key change may be one that is held back.
pub fn forget_other_halves(events: &mut [Event]) {
    for event in events {
        if let Change::Create { old_key: other, .. } | Change::Delete { new_key: other, .. } =
            &mut event.change
        {
            *other = None;
        }
    }
}

/// An update that changes the final key becomes a delete and a create, as in the source.
pub fn split_key_changes(
    schema: &Schema,
    source_key: &[usize],
    masks: &Masks,
    events: &mut Vec<Event>,
) {
    for Event { mut change, origin } in std::mem::take(events) {
        match change {
            Change::Update { before: Some(before), after }
                if schema.key.iter().any(|&index| before[index] != after[index]) =>
            {
                let [old_key, new_key] = [&before, &after].map(|row| Some(schema.key_of(row)));
                events.push(Event {
                    change: Change::Delete { before, new_key },
                    origin: origin.clone(),
                });
                change = Change::Create { after, old_key };
            }
            Change::Create { old_key: ref mut other, .. }
            | Change::Delete { new_key: ref mut other, .. } => {
                // The source's other half has other columns, or has not been masked.
                other.take_if(|_| schema.key != source_key);
                other
                    .iter_mut()
                    .flatten()
                    .zip(source_key)
                    .for_each(|(value, &index)| masks.apply_to(index, value));
            }
            _ => {}
        }
        events.push(Event { change, origin });
    }
}
