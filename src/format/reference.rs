//! Generates docs/types.md and the files in schemas/ from the encoders.

use std::sync::Arc;

use serde_json::{Map, Value as Json, json};
use spile_api::settings::{Properties, Settings};
use spile_api::{Change, Column, ColumnType, Event, Origin, Schema, TableId, Value};
use spile_hana::layout::Described;

use super::converter::Converters;
use super::debezium::definition::Definitions;
use super::debezium::notices::Notices;
use super::debezium::schemas;
use super::debezium::values::Modes;
use super::syntax::Json as JsonSyntax;
use super::tree::{fields, name_of};
use super::{Encoded, Field, FormatSettings, Formatter, Stamp, avro, flat};
use spile_api::text;

/// HANA's names for each type, with a length, a scale and an example.
const TYPES: [(&str, Option<i64>, Option<i64>, &str); 20] = [
    ("BOOLEAN", None, None, "true"),
    ("TINYINT", None, None, "255"),
    ("SMALLINT", None, None, "-32768"),
    ("INTEGER", None, None, "7"),
    ("BIGINT", None, None, "7"),
    ("DECIMAL", Some(15), Some(2), "12.34"),
    ("DECIMAL, SMALLDECIMAL", None, None, "1.5"),
    ("REAL", None, None, "0.1"),
    ("DOUBLE", None, None, "0.1"),
    ("NVARCHAR, VARCHAR, NCHAR, CHAR, SHORTTEXT, ALPHANUM", Some(10), None, "ä"),
    ("NCLOB, CLOB, TEXT, BINTEXT", None, None, "ä"),
    ("REAL_VECTOR, HALF_VECTOR", None, None, "[1,2]"),
    ("ARRAY", None, None, r#"["1",null]"#),
    ("VARBINARY, BINARY", Some(10), None, "41FF"),
    ("BLOB", None, None, "41FF"),
    ("ST_POINT, ST_GEOMETRY", None, None, "0101"),
    ("DATE", None, None, "2024-02-29"),
    ("TIME", None, None, "13:14:15"),
    ("SECONDDATE", None, None, "2024-02-29 13:14:15"),
    ("TIMESTAMP", None, None, "2024-02-29 13:14:15.123"),
];

/// A table with a column of each type, and a row of it.
pub fn every_type() -> (Arc<Schema>, Vec<Value>) {
    let column = |&(names, length, scale, example): &(&str, Option<i64>, Option<i64>, &str)| {
        let type_name = names.split(',').next().unwrap_or_default();
        let name = format!(
            "{}{type_name}_COLUMN",
            if names.contains("SMALLDECIMAL") { "FLOATING_" } else { "" }
        );
        let described = Described {
            name,
            type_name: type_name.into(),
            length,
            scale,
            nullable: type_name != "INTEGER",
            ..Described::default()
        };
        let column = spile_hana::types::column(&described).expect("the type is known");
        let value = text::value(example, column.kind).expect("the example fits");
        (column, value)
    };
    let (columns, row) = TYPES.iter().map(column).unzip();
    let schema = Schema {
        database: "HXE".into(),
        id: TableId::new("SCHEMA", "TABLE"),
        columns,
        key: vec![3],
        ..Schema::default()
    };
    (Arc::new(schema), row)
}

fn with_settings<T>(setting: (&str, &str), action: impl FnOnce(Formatter) -> T) -> T {
    let properties: Properties = [("topic.prefix", "prefix"), setting]
        .map(|(name, value)| (name.into(), value.into()))
        .into();
    let settings =
        FormatSettings::read(&properties, &mut Vec::new()).expect("the settings are valid");
    let converters =
        Converters::read(&properties, &mut Vec::new()).expect("the defaults are valid");
    action(Formatter { settings: &settings, converters: &converters, connector: "hana" })
}

fn all_fields(formatter: Formatter, schema: &Schema) -> Vec<Field> {
    Field::all(formatter, schema).expect("the names differ")
}

/// Each column's Connect type with its example, and its Avro type.
fn debezium_cells(setting: (&str, &str)) -> Vec<(String, String)> {
    let (schema, row) = every_type();
    with_settings(setting, |formatter| {
        let modes = Modes::of(formatter.settings);
        let cells = |(field, value): (&Field, &Value)| {
            let (connect, mut written) = (modes.schema(field.column.kind).finish(), Vec::new());
            modes
                .write::<JsonSyntax>(&mut written, field, value)
                .expect("every mode holds the example");
            let name = connect["name"]
                .as_str()
                .and_then(|name| name.rsplit('.').next())
                .map(|name| format!(" `{name}`"))
                .unwrap_or_default();
            let avro = avro::schema(&connect).expect("the names are valid");
            let words: Vec<_> = [&avro, &avro["type"], &avro["logicalType"]]
                .into_iter()
                .filter_map(Json::as_str)
                .collect();
            (
                format!(
                    "{}{name}: `{}`",
                    connect["type"].as_str().unwrap_or_default(),
                    String::from_utf8_lossy(&written)
                ),
                words.join(" "),
            )
        };
        all_fields(formatter, &schema).iter().zip(&row).map(cells).collect()
    })
}

fn flat_message(format: &str) -> Json {
    let (schema, after) = every_type();
    with_settings(("message.format", format), |formatter| {
        let (encoder, mut out) = (
            flat::encoder(formatter.settings, &schema, all_fields(formatter, &schema)),
            Encoded::default(),
        );
        let event =
            Event { change: Change::Create { after, old_key: None }, origin: Origin::default() };
        encoder.message(&[event], Stamp::default(), &mut out).expect("text holds every value");
        serde_json::from_slice(&out.value).expect("it is JSON")
    })
}

pub fn types_page() -> String {
    let (schema, defaults, canal) =
        (every_type().0, debezium_cells(("", "")), flat_message("canal"));
    let label = |index: usize, column: &Column| {
        if matches!(column.kind, ColumnType::Decimal { .. }) {
            column.type_expression()
        } else {
            TYPES[index].0.into()
        }
    };
    let mut page = String::from(
        "# Types\n\n<!-- Generated from the encoders. To refresh: UPDATE_GENERATED=1 cargo test --test generated -->\n\n\
         A key holds a value as a row does. [Messages](messages.md#special-values) covers empty dates and the like.\n\n\
         | HANA | Debezium JSON | Avro | Canal and CloudCanal | Canal's `mysqlType` |\n|---|---|---|---|---|\n",
    );
    for (index, (column, (debezium, avro))) in schema.columns.iter().zip(&defaults).enumerate() {
        page += &format!(
            "| {} | {debezium} | {avro} | `{}` | {} |\n",
            label(index, column),
            canal["data"][0][&column.name],
            flat::mysql_type(column)
        );
    }
    page += "\nSpatial values are WKB. The other modes change these:\n\n| Mode | HANA | Debezium JSON | Avro |\n|---|---|---|---|\n";
    for definition in FormatSettings::definitions().iter().filter(|definition| {
        definition.name.ends_with("handling.mode") || definition.name == "time.precision.mode"
    }) {
        let spile_api::settings::Kind::Choice(words) = definition.kind else { continue };
        for word in words {
            let cells = debezium_cells((definition.name, word)).into_iter().enumerate();
            for (index, (debezium, avro)) in cells.filter(|(index, cells)| {
                *cells != defaults[*index] && !(schema.columns[*index].is_large())
            }) {
                page += &format!(
                    "| `{}={word}` | {} | {debezium} | {avro} |\n",
                    definition.name,
                    label(index, &schema.columns[index])
                );
            }
        }
    }
    page
}

/// What JsonConverter writes for a Connect schema, without that schema around it. A row can have any columns.
fn json_schema(connect: &Json) -> Json {
    let (kind, mut schema) = match connect["type"].as_str().unwrap_or_default() {
        "struct" if connect["name"].as_str().is_some_and(|name| name.ends_with(".Value")) => {
            ("object", json!({}))
        }
        "struct" => {
            let properties: Map<_, _> = fields(connect)
                .iter()
                .map(|field| (name_of(field).into(), json_schema(field)))
                .collect();
            (
                "object",
                json!({ "required": properties.keys().collect::<Vec<_>>(), "properties": properties, "additionalProperties": false }),
            )
        }
        "map" => ("object", json!({ "additionalProperties": json_schema(&connect["values"]) })),
        "array" => ("array", json!({ "items": json_schema(&connect["items"]) })),
        "int32" | "int64" => ("integer", json!({})),
        other => (other, json!({})),
    };
    schema["type"] = if connect["optional"] == true { json!([kind, "null"]) } else { json!(kind) };
    schema
}

/// From a message with a row, in which only the members of DDL and of updates are missing.
fn flat_schema(format: &str) -> Json {
    let member = |(name, example): (&String, &Json)| {
        let schema = match (name.as_str(), example) {
            ("data" | "old" | "before", _) => {
                json!({ "type": ["array", "null"], "items": { "type": "object", "additionalProperties": { "type": ["string", "null"] } } })
            }
            (_, Json::Array(_)) => {
                json!({ "type": ["array", "null"], "items": { "type": "string" } })
            }
            (_, Json::Object(map)) => {
                json!({ "type": ["object", "null"], "additionalProperties": { "type": if map.values().all(Json::is_string) { "string" } else { "integer" } } })
            }
            (_, Json::Number(_)) => json!({ "type": "integer" }),
            (_, Json::Bool(_)) => json!({ "type": "boolean" }),
            _ => json!({ "type": "string" }),
        };
        (name.clone(), schema)
    };
    let mut properties: Map<_, _> =
        flat_message(format).as_object().into_iter().flatten().map(member).collect();
    let required: Vec<_> = properties.keys().cloned().collect();
    properties.extend((format == "cloudcanal").then(|| {
        ("tableChanges".into(), json!({ "type": "object", "required": ["table", "type"] }))
    }));
    json!({ "required": required, "properties": properties, "additionalProperties": false, "type": "object" })
}

/// Each file's name and content. The Avro schemas of a change are for a table with every type.
pub fn schema_files() -> Vec<(String, Json)> {
    let (schema, notices) = (every_type().0, Notices::new(String::new()));
    let [key, envelope] = with_settings(("", ""), |formatter| {
        schemas::key_and_envelope(formatter, &schema, &all_fields(formatter, &schema))
    });
    let others = [
        ("schema-change", Definitions::new("hana").0),
        ("heartbeat", notices.heartbeat),
        ("transaction", notices.transaction),
        ("notification", notices.notification),
    ];
    let values = [("change", envelope)]
        .into_iter()
        .chain(others.map(|(name, [_, value])| (name, value.schema.clone())));
    let to_avro = |connect: &Json| avro::schema(connect).expect("the names are valid");
    let document = |mut schema: Json| {
        schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
        schema
    };
    let debezium = values.flat_map(|(name, connect)| {
        [
            (format!("debezium-{name}.schema.json"), document(json_schema(&connect))),
            (format!("debezium-{name}.avsc"), to_avro(&connect)),
        ]
    });
    let flat = ["canal", "cloudcanal"]
        .map(|format| (format!("{format}.schema.json"), document(flat_schema(format))));
    debezium.chain(flat).chain([("debezium-key.avsc".into(), to_avro(&key))]).collect()
}
