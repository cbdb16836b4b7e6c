//! Reads a record's key or value, with what its schema says about bytes and decimals.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use serde_json::{Value, json};
use spile_api::Result;

use crate::format::converter::Converter;
use crate::registry;
use crate::verify::message::Codec;

pub struct Decoded {
    /// In Connect's form. Null if none comes along.
    pub schema: Value,
    pub payload: Value,
}

impl Decoded {
    pub fn of_text(text: &str) -> Self {
        match serde_json::from_str(text).unwrap_or_else(|_| Value::from(text)) {
            mut both @ Value::Object(_)
                if both["schema"].is_object() && both.get("payload").is_some() =>
            {
                Self { schema: both["schema"].take(), payload: both["payload"].take() }
            }
            payload => Self { schema: Value::Null, payload },
        }
    }
}

pub struct Decoder<'a> {
    converter: &'a Converter,
    codec: Codec,
    schemas: HashMap<u32, Value>,
}

impl<'a> Decoder<'a> {
    pub fn new(converter: &'a Converter) -> Self {
        Self { converter, codec: Codec::new(converter), schemas: HashMap::new() }
    }

    /// Blocks while it asks the registry.
    pub fn decode(&mut self, record: &[u8]) -> Result<Decoded> {
        // Only Avro goes through the codec, which would take a JSON message's schema away.
        let &[0, a, b, c, d, ..] = record else {
            return Ok(Decoded::of_text(&String::from_utf8_lossy(record)));
        };
        let text =
            self.codec.json(record).map_err(|error| error.remedy("Check the schema registry."))?;
        let schema = match self.schemas.entry(u32::from_be_bytes([a, b, c, d])) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let avro = registry::schema_by_id(&self.converter.options, *place.key())?;
                place.insert(connect_form(&avro.unwrap_or_default()))
            }
        };
        Ok(Decoded { schema: schema.clone(), ..Decoded::of_text(&text) })
    }
}

/// Only the types, parameters and fields. A record that is referred to by name has no fields.
fn connect_form(avro: &Value) -> Value {
    let optional = avro.as_array().and_then(|union| union.iter().find(|branch| **branch != "null"));
    let avro = optional.unwrap_or(avro);
    let field = |field: &Value| {
        let mut schema = connect_form(&field["type"]);
        schema["field"] = field["name"].clone();
        schema
    };
    json!({
        "type": avro.get("type").unwrap_or(avro),
        "parameters": avro["connect.parameters"],
        "fields": avro["fields"].as_array().map(|fields| fields.iter().map(field).collect::<Value>()),
    })
}
