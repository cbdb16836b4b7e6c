//! The transforms that add, drop, rename, mask and move fields.

use serde_json::{Map, Value, json};
use spile_api::settings::{Kind, SettingType};
use spile_api::{Result, settings};

use super::{Context, Transform, misfit};
use crate::clock::now_ms;
use crate::format::converter::Side;
use crate::format::tree::{Datum, Message, Node, fields, name_of};

settings! {
    pub struct Insert in "InsertField" {
        /// A field for the topic's name. With `!` after its name a field is required.
        topic: Option<String> = "topic.field";
        /// A field for the time of sending.
        timestamp: Option<String> = "timestamp.field";
        /// A field for `static.value`.
        constant: Option<String> = "static.field";
        /// Its text.
        text: Option<String> = "static.value";
    }
}

settings! {
    pub struct Replace in "ReplaceField" {
        /// If set, the only fields to keep.
        include: Vec<String> = "include";
        /// The fields to drop.
        exclude: Vec<String> = "exclude";
        /// New names, as `OLD:NEW`.
        renames: Option<Renames> = "renames";
    }
}

settings! {
    pub struct Mask in "MaskField" {
        /// The fields to replace by zero, false or empty text. They must be at the top of the record.
        fields: Vec<String> = "fields";
        /// Text or a number to put there instead.
        replacement: Option<String> = "replacement";
    }
}

settings! {
    pub struct ValueToKey in "ValueToKey" {
        /// The fields of the value that make the new key. Keep tombstones from it with a predicate.
        fields: Vec<String> = "fields";
    }
}

settings! {
    pub struct Extract in "ExtractField" {
        /// The field that takes the place of the whole.
        field: String = "field";
    }
}

#[derive(Clone, Debug)]
pub struct Renames(Vec<(String, String)>);

impl SettingType for Renames {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        let pairs: Option<_> = Vec::<String>::parse(text)?
            .iter()
            .map(|pair| pair.split_once(':').map(|(old, new)| (old.into(), new.into())))
            .collect();
        pairs.map(Self).ok_or_else(|| "Write each as OLD:NEW.".into())
    }
}

fn members(datum: &mut Datum) -> Result<&mut Map<String, Value>> {
    datum
        .payload
        .tree()?
        .as_object_mut()
        .ok_or_else(|| misfit("it needs a record with fields".into()))
}

/// The same struct with other fields, each of which must have a name of its own.
pub fn with_fields(schema: &Value, new_fields: impl IntoIterator<Item = Value>) -> Result<Node> {
    let all: Vec<_> = new_fields.into_iter().collect();
    match (1..all.len())
        .find(|&index| all[..index].iter().any(|other| name_of(other) == name_of(&all[index])))
    {
        Some(index) => Err(misfit(format!("there would be two fields {}", name_of(&all[index])))),
        None => Ok(Node::of(schema).with("fields", all.into())),
    }
}

fn field_of<'a>(schema: &'a Value, name: &str) -> Result<&'a Value> {
    fields(schema)
        .iter()
        .find(|field| name_of(field) == name)
        .ok_or_else(|| misfit(format!("the record has no field {name}")))
}

impl Transform for (Side, Insert) {
    fn apply(&self, mut message: Message, context: Context) -> Result<Option<Message>> {
        let (side, Insert { topic, timestamp, constant, text }) = self;
        let added =
            [(topic, json!(message.topic)), (timestamp, json!(now_ms())), (constant, json!(text))];
        let Some(datum) = message.side(*side) else { return Ok(Some(message)) };
        let added = added
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .filter_map(|(name, value)| Some((name.as_deref()?, value)));
        let plain = |name: &str| name.trim_end_matches(['!', '?']).to_owned();
        let field = |(name, value): (&str, Value)| {
            let kind = if value.is_string() {
                Node::new("string")
            } else {
                Node::new("int64").named("org.apache.kafka.connect.data.Timestamp").version(1)
            };
            kind.optional(!name.ends_with('!')).field(&plain(name)).finish()
        };
        members(datum)?.extend(added.clone().map(|(name, value)| (plain(name), value)));
        datum.shape = datum.shape.derive(context.alias, |schema| {
            Ok(with_fields(schema, fields(schema).iter().cloned().chain(added.map(field)))?
                .optional(false))
        })?;
        Ok(Some(message))
    }
}

/// Connect would let through in clear a column that was meant to be hidden.
fn refuse_near_misses(schema: &Value, hidden: &[String]) -> Result<()> {
    for name in
        hidden.iter().filter(|name| fields(schema).iter().all(|field| name_of(field) != *name))
    {
        let alike = |of: &Value| {
            fields(of)
                .iter()
                .map(name_of)
                .find(|other| other.eq_ignore_ascii_case(name))
                .map(String::from)
        };
        if let Some(field) = alike(schema) {
            return Err(misfit(format!("{name} is spelled {field} in the record")));
        }
        if let Some(column) = field_of(schema, "after").ok().and_then(alike) {
            return Err(misfit(format!(
                "{column} lies within the envelope, which ExtractNewRecordState must take away first"
            )));
        }
    }
    Ok(())
}

impl Transform for (Side, Replace) {
    fn apply(&self, mut message: Message, context: Context) -> Result<Option<Message>> {
        let (side, Replace { include, exclude, renames }) = self;
        let Some(datum) = message.side(*side) else { return Ok(Some(message)) };
        let new_name = |name: &str| {
            let listed = |list: &[String]| list.iter().any(|other| other == name);
            let renamed = renames
                .iter()
                .flat_map(|renames| &renames.0)
                .find(|(old, _)| old == name)
                .map_or(name, |(_, new)| new);
            (!listed(exclude) && (include.is_empty() || listed(include)))
                .then(|| renamed.to_owned())
        };
        let members = members(datum)?;
        *members = std::mem::take(members)
            .into_iter()
            .filter_map(|(name, value)| Some((new_name(&name)?, value)))
            .collect();
        let renamed =
            |field: &Value| Some(Node::of(field).field(&new_name(name_of(field))?).finish());
        datum.shape = datum.shape.derive(context.alias, |schema| {
            refuse_near_misses(schema, exclude)?;
            Ok(with_fields(schema, fields(schema).iter().filter_map(renamed))?.optional(false))
        })?;
        Ok(Some(message))
    }

    fn changes_keys(&self) -> bool {
        self.0 == Side::Key
    }

    fn hides_values(&self) -> bool {
        !self.1.exclude.is_empty() || !self.1.include.is_empty()
    }
}

fn blank(field: &Value, replacement: Option<&str>) -> Option<Value> {
    Some(match (field["type"].as_str()?, replacement) {
        ("string", text) => text.unwrap_or_default().into(),
        ("int8" | "int16" | "int32" | "int64", number) => {
            number.unwrap_or("0").parse::<i64>().ok()?.into()
        }
        ("float" | "double", number) => number.unwrap_or("0").parse::<f64>().ok()?.into(),
        ("boolean", None) => false.into(),
        ("bytes", None) => if field["parameters"]["scale"].is_null() { "" } else { "AA==" }.into(),
        _ => return None,
    })
}

impl Transform for (Side, Mask) {
    fn apply(&self, mut message: Message, context: Context) -> Result<Option<Message>> {
        let (side, Mask { fields: names, replacement }) = self;
        let Some(Datum { shape, payload }) = message.side(*side) else { return Ok(Some(message)) };
        let is_named = |field: &&Value| names.iter().any(|name| name == name_of(field));
        let masked = |field: &Value| {
            let masked = blank(field, replacement.as_deref()).ok_or_else(|| {
                misfit(format!("{} cannot be masked in this way", name_of(field)))
            })?;
            Ok((name_of(field).to_owned(), masked))
        };
        let blanks = shape.constants(context.alias, |schema| {
            refuse_near_misses(schema, names)?;
            fields(schema).iter().filter(is_named).map(masked).collect()
        })?;
        for (name, masked) in &*blanks {
            if let Some(value) = payload.tree()?.get_mut(name).filter(|value| !value.is_null()) {
                value.clone_from(masked);
            }
        }
        Ok(Some(message))
    }

    fn changes_keys(&self) -> bool {
        self.0 == Side::Key
    }

    fn hides_values(&self) -> bool {
        true
    }
}

impl Transform for ValueToKey {
    fn apply(&self, mut message: Message, context: Context) -> Result<Option<Message>> {
        let Some(Datum { shape, payload }) = &mut message.value else {
            return Err(misfit("a tombstone has no value to take a key from".into()));
        };
        let shape = shape.derive(context.alias, |schema| {
            with_fields(
                &Node::new("struct").finish(),
                self.fields
                    .iter()
                    .map(|name| field_of(schema, name).cloned())
                    .collect::<Result<Vec<_>>>()?,
            )
        })?;
        let value = &*payload.tree()?;
        let key = self.fields.iter().map(|name| (name.clone(), value[name].clone())).collect();
        message.key = Datum::of_tree(shape, key);
        Ok(Some(message))
    }

    fn changes_keys(&self) -> bool {
        true
    }
}

impl Transform for (Side, Extract) {
    fn apply(&self, mut message: Message, context: Context) -> Result<Option<Message>> {
        let (slot, name) = (message.side(self.0), &self.1.field);
        if let Some(Datum { shape, mut payload }) = slot.take() {
            let shape =
                shape.derive(context.alias, |schema| field_of(schema, name).map(Node::of))?;
            *slot = Datum::of_tree(shape, payload.tree()?[name].take());
        }
        Ok(Some(message))
    }

    fn changes_keys(&self) -> bool {
        self.0 == Side::Key
    }
}
