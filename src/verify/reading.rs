//! Reads any of Spile's messages as a consumer would: which row it is about, and what that row is now.

use serde::Deserialize;
use serde_json::value::RawValue;
use spile_api::{Result, TableId};

use super::cannot_judge;
use super::image::Object;

pub const DELETED_FLAG: &str = "__deleted";

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Envelope,
    Canal,
    CloudCanal,
    /// A transform has left only the row.
    Bare,
}

impl Style {
    pub fn of(value: &Object) -> Self {
        let has = |names: [&str; 3]| names.iter().all(|name| value.get(name).is_some());
        match () {
            () if has(["op", "source", "after"]) => Self::Envelope,
            () if has(["data", "isDdl", "pkNames"]) => Self::Canal,
            () if has(["data", "isDdl", "pks"]) => Self::CloudCanal,
            () => Self::Bare,
        }
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
    source: Origin,
    op: &'a str,
}

#[derive(Deserialize)]
struct Origin {
    name: Option<String>,
    schema: Option<String>,
    table: Option<String>,
}

/// The row of an envelope without a before image, found without reading what follows it.
pub fn leading_row(envelope: &str) -> Option<&str> {
    let rest =
        envelope.strip_prefix(r#"{"before":null,"after":"#).filter(|rest| rest.starts_with('{'))?;
    serde_json::Deserializer::from_str(rest).into_iter().next()?.ok().map(RawValue::get)
}

pub enum Statement {
    /// The row with this id, and its image unless it is gone.
    Row(String, Option<String>),
    /// Without a key: one more or one fewer of this image.
    Copies(String, i64),
    Truncation,
    /// It is about another table.
    Foreign,
}

#[derive(Clone)]
pub struct Reading {
    pub table: TableId,
    pub prefix: String,
    /// As messages name them. Empty for a table without a key.
    pub key_fields: Vec<String>,
    /// The members of a bare row that say something about the message, not about the row.
    pub volatile: Vec<String>,
}

impl Reading {
    /// `key` and `value` are JSON payloads.
    pub fn statements(&self, key: Option<&str>, value: Option<&str>) -> Result<Vec<Statement>> {
        let keyed = !self.key_fields.is_empty();
        let change = |id: Option<String>, before: Option<String>, after: Option<String>| match id {
            Some(id) if keyed => vec![Statement::Row(id, after)],
            _ if keyed => Vec::new(),
            _ => before
                .map(|image| Statement::Copies(image, -1))
                .into_iter()
                .chain(after.map(|image| Statement::Copies(image, 1)))
                .collect(),
        };
        let Some(json) = value.filter(|json| *json != "null") else {
            return Ok(change(key.map(String::from), None, None));
        };
        let of_envelope = || {
            let Envelope { before, after, source, op } = serde_json::from_str(json).ok()?;
            let names = [
                (source.name, &self.prefix),
                (source.schema, &self.table.schema),
                (source.table, &self.table.table),
            ];
            let [before, after] = [before.filter(|_| !keyed), after]
                .map(|image| image.map(|image| image.get().into()));
            Some(match () {
                () if names
                    .iter()
                    .any(|(name, ours)| name.as_ref().is_some_and(|name| name != *ours)) =>
                {
                    vec![Statement::Foreign]
                }
                () if op == "t" => vec![Statement::Truncation],
                () => change(key.map(String::from), before, after),
            })
        };
        // The usual message is spared a pass that only finds its style.
        if let Some(statements) = json.starts_with(r#"{"before":"#).then(of_envelope).flatten() {
            return Ok(statements);
        }
        let no_row = || cannot_judge("A record's value is not a row");
        let mut value = Object::parse(json).ok_or_else(no_row)?;
        let is_ours = |names: &Object, schema| {
            names.text(schema).is_none_or(|name| name == self.table.schema)
                && names.text("table").is_none_or(|name| name == self.table.table)
        };
        let (schema, action, earlier) = match Style::of(&value) {
            Style::Envelope => return of_envelope().ok_or_else(no_row),
            // DDL that shares the topic.
            Style::Bare if value.get("tableChanges").is_some() && value.get("ddl").is_some() => {
                return Ok(Vec::new());
            }
            Style::Bare => {
                let deleted = value.get(DELETED_FLAG) == Some("\"true\"");
                value.0.retain(|(name, _)| !self.volatile.iter().any(|volatile| volatile == name));
                return Ok(change(key.map(String::from), None, (!deleted).then(|| value.json())));
            }
            Style::Canal => ("database", "type", "old"),
            Style::CloudCanal => ("schema", "action", "before"),
        };
        if !is_ours(&value, schema) {
            return Ok(vec![Statement::Foreign]);
        }
        let (action, mut earlier) =
            (value.text(action).unwrap_or_default(), value.objects(earlier).into_iter());
        let statements = value.objects("data").into_iter().flat_map(|row| {
            let id = self
                .key_fields
                .iter()
                .map(|name| Some((name.as_str().into(), row.get(name)?)))
                .collect::<Option<_>>()
                .map(|members| Object(members).json());
            let before =
                earlier.next().filter(|_| !keyed).map(|old| row.clone().overlaid(&old).json());
            if action == "DELETE" {
                change(id, Some(row.json()), None)
            } else {
                change(id, before, Some(row.json()))
            }
        });
        Ok(statements.collect())
    }
}
