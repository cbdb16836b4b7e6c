//! Avro for a Connect schema, as Confluent's converter makes it.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};
use spile_api::{Error, ErrorKind, Result};

use super::naming::Adjustment;
use super::syntax::{Avro, Syntax};
use super::tree::{fields, name_of};

const UNNAMED: &str = "io.confluent.connect.avro.ConnectDefault";

fn valid(name: &str) -> Result<&str> {
    let cause = || Error::new(ErrorKind::Unexpected, format!("{name} is not a valid name in Avro"));
    let is_valid = Adjustment::Avro.apply_to_parts(name) == name;
    is_valid
        .then_some(name)
        .ok_or_else(|| cause().remedy("Correct the transform that gives this name."))
}

pub fn schema(connect: &Value) -> Result<Value> {
    convert(connect, "", &mut HashSet::new())
}

/// `defined` holds the records that have been spelled out, which later uses only name.
fn convert(connect: &Value, namespace: &str, defined: &mut HashSet<String>) -> Result<Value> {
    let required = required_type(connect, namespace, defined)?;
    Ok(match connect["optional"] == true {
        false => required,
        true if connect["default"].is_null() => json!(["null", required]),
        true => json!([required, "null"]),
    })
}

fn required_type(connect: &Value, namespace: &str, defined: &mut HashSet<String>) -> Result<Value> {
    let (kind, name) = (connect["type"].as_str().unwrap_or_default(), connect["name"].as_str());
    let mut avro = match kind {
        "struct" => {
            let full_name = valid(name.unwrap_or(UNNAMED))?;
            let (own_namespace, short_name) = full_name.rsplit_once('.').unwrap_or(("", full_name));
            if !defined.insert(full_name.into()) {
                return Ok(json!(if own_namespace == namespace { short_name } else { full_name }));
            }
            let mut record = json!({ "type": "record", "name": short_name });
            if own_namespace != namespace {
                record["namespace"] = own_namespace.into();
            }
            record["fields"] = fields(connect)
                .iter()
                .map(|member| field(member, own_namespace, defined))
                .collect::<Result<_>>()?;
            record
        }
        "array" => {
            json!({ "type": "array", "items": convert(&connect["items"], namespace, defined)? })
        }
        "map" => {
            json!({ "type": "map", "values": convert(&connect["values"], namespace, defined)? })
        }
        "int8" | "int16" | "int32" => json!({ "type": "int" }),
        "int64" => json!({ "type": "long" }),
        primitive => json!({ "type": primitive }),
    };
    let logical = match name.and_then(|name| name.strip_prefix("org.apache.kafka.connect.data.")) {
        Some("Decimal") => {
            let parameter = |name: &str| {
                connect["parameters"][name].as_str().and_then(|text| text.parse::<u32>().ok())
            };
            (avro["scale"], avro["precision"]) = (
                json!(parameter("scale")),
                json!(parameter("connect.decimal.precision").unwrap_or(64)),
            );
            Some("decimal")
        }
        Some("Date") => Some("date"),
        Some("Time") => Some("time-millis"),
        Some("Timestamp") => Some("timestamp-millis"),
        _ => None,
    };
    for property in ["doc", "version", "parameters", "default", "name"]
        .into_iter()
        .filter(|property| !connect[property].is_null())
    {
        avro[format!("connect.{property}")] = connect[property].clone();
    }
    if matches!(kind, "int8" | "int16") {
        avro["connect.type"] = kind.into();
    }
    logical.into_iter().for_each(|logical| avro["logicalType"] = logical.into());
    Ok(if avro.as_object().map(Map::len) == Some(1) { avro["type"].take() } else { avro })
}

fn field(connect: &Value, namespace: &str, defined: &mut HashSet<String>) -> Result<Value> {
    let name = valid(name_of(connect))?;
    let mut field = json!({ "name": name, "type": convert(connect, namespace, defined)? });
    if connect["optional"] == true || !connect["default"].is_null() {
        field["default"] = connect["default"].clone();
    }
    Ok(field)
}

/// Encodes what JsonConverter would have written. `None` if that does not fit the schema.
pub fn write(out: &mut Vec<u8>, connect: &Value, payload: &Value) -> Option<()> {
    if connect["optional"] == true {
        Avro::integer(out, (payload.is_null() != connect["default"].is_null()).into());
        if payload.is_null() {
            return Some(());
        }
    }
    match connect["type"].as_str()? {
        "struct" => fields(connect)
            .iter()
            .try_for_each(|field| write(out, field, &payload[name_of(field)]))?,
        "array" => write_block(out, payload.as_array()?.iter(), |out, item| {
            write(out, &connect["items"], item)
        })?,
        "map" => write_block(out, payload.as_object()?.iter(), |out, (key, value)| {
            Avro::text(out, key);
            write(out, &connect["values"], value)
        })?,
        "boolean" => Avro::boolean(out, payload.as_bool()?),
        // Through its digits, as rounding twice can give another number.
        "float" => Avro::float32(out, payload.as_f64()?.to_string().parse().ok()?),
        "double" => Avro::float64(out, payload.as_f64()?),
        "string" => Avro::text(out, payload.as_str()?),
        "bytes" => Avro::bytes(out, &BASE64_STANDARD.decode(payload.as_str()?).ok()?),
        _ => Avro::integer(out, payload.as_i64()?),
    }
    Some(())
}

fn write_block<T>(
    out: &mut Vec<u8>,
    mut items: impl ExactSizeIterator<Item = T>,
    write: impl Fn(&mut Vec<u8>, T) -> Option<()>,
) -> Option<()> {
    if items.len() > 0 {
        Avro::integer(out, items.len() as i64);
        items.try_for_each(|item| write(out, item))?;
    }
    Avro::integer(out, 0);
    Some(())
}

/// Makes every column of a row optional, so that any can come and go.
pub fn relax(connect: &mut Value) {
    let is_row = connect["name"].as_str().is_some_and(|name| name.ends_with(".Value"));
    for field in connect.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten() {
        match is_row {
            true => field["optional"] = true.into(),
            false => relax(field),
        }
    }
}

/// The columns that two Avro schemas of a row, or of its envelope or key, do not agree on.
pub fn differing_columns(old: &Value, new: &Value) -> Vec<String> {
    let required = |kind: &Value| {
        kind.as_array()
            .and_then(|union| union.iter().find(|arm| **arm != "null"))
            .unwrap_or(kind)
            .clone()
    };
    let columns = |record: &Value| {
        let row = fields(record)
            .first()
            .filter(|field| field["name"] == "before")
            .map_or(record.clone(), |before| required(&before["type"]));
        fields(&row)
            .iter()
            .map(|field| {
                (field["name"].as_str().unwrap_or_default().to_owned(), required(&field["type"]))
            })
            .collect::<Map<_, _>>()
    };
    let (old, new) = (columns(old), columns(new));
    let names = new.keys().chain(old.keys().filter(|name| !new.contains_key(*name)));
    names.filter(|name| old.get(*name) != new.get(*name)).cloned().collect()
}
