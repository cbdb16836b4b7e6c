//! Turns a record's key or value into its JSON payload and back, whichever converter wrote it.

use std::borrow::Cow;
use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::Value;
use spile_api::{Error, Result};

use super::cannot_judge;
use super::image::Object;
use crate::format::converter::Converter;
use crate::registry;

const AVRO_HEADER: usize = 5;
/// A record that is not Spile's must not make the decoder ask for more.
const MAX_AVRO_ALLOCATION: usize = 128 << 20;

pub struct Codec {
    converter: Converter,
    schemas: HashMap<u32, Schema>,
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    cannot_judge(format!("A record cannot be read: {error}"))
}

/// As plain numbers and bytes, values come back as they were.
fn drop_logical_types(schema: &mut Value) {
    match schema {
        Value::Object(members) => {
            members.remove("logicalType");
            members.values_mut().for_each(drop_logical_types);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_logical_types),
        _ => {}
    }
}

impl Codec {
    pub fn new(converter: &Converter) -> Self {
        apache_avro::util::max_allocation_bytes(MAX_AVRO_ALLOCATION);
        Self { converter: converter.clone(), schemas: HashMap::new() }
    }

    /// `None` unless it is Avro. It blocks while it asks the registry.
    fn schema_of(&mut self, record: &[u8]) -> Result<Option<&Schema>> {
        let Some(&[0, a, b, c, d]) = record.first_chunk::<AVRO_HEADER>() else { return Ok(None) };
        let id = u32::from_be_bytes([a, b, c, d]);
        if !self.schemas.contains_key(&id) {
            let missing = || unreadable(format!("no registry has its schema {id}"));
            let mut schema =
                registry::schema_by_id(&self.converter.options, id)?.ok_or_else(missing)?;
            drop_logical_types(&mut schema);
            self.schemas.insert(id, Schema::parse(schema).map_err(unreadable)?);
        }
        Ok(self.schemas.get(&id))
    }

    /// Avro's bytes become arrays of numbers. What StringConverter wrote is not JSON.
    pub fn json<'a>(&mut self, record: &'a [u8]) -> Result<Cow<'a, str>> {
        if let Some(schema) = self.schema_of(record)? {
            let value = GenericDatumReader::builder(schema)
                .build()
                .and_then(|reader| reader.read_value(&mut &record[AVRO_HEADER..]))
                .map_err(unreadable)?;
            return Ok(Value::try_from(value).map_err(unreadable)?.to_string().into());
        }
        let text = str::from_utf8(record).map_err(unreadable)?;
        Ok(wrapper(text).and_then(|wrapper| wrapper.get("payload")).unwrap_or(text).into())
    }

    /// `payload` in the form of `record`.
    pub fn like(&mut self, record: &[u8], payload: &str) -> Result<Vec<u8>> {
        if let Some(schema) = self.schema_of(record)? {
            let value = Avro::try_from(serde_json::from_str::<Value>(payload).map_err(unreadable)?)
                .map_err(unreadable)?;
            let datum = value
                .resolve(schema)
                .and_then(|value| {
                    GenericDatumWriter::builder(schema).build()?.write_value_to_vec(value)
                })
                .map_err(unreadable)?;
            return Ok([&record[..AVRO_HEADER], &datum].concat());
        }
        let wrapper = wrapper(str::from_utf8(record).map_err(unreadable)?);
        Ok(wrapper.map_or(payload.into(), |wrapper| wrapper.with("payload", payload).json().into()))
    }
}

/// What JsonConverter puts around a payload when schemas are enabled.
fn wrapper(json: &str) -> Option<Object<'_>> {
    json.starts_with(r#"{"schema":"#)
        .then(|| Object::parse(json))?
        .filter(|object| object.names().eq(["schema", "payload"]))
}
