//! The Connect schemas of Debezium's keys and envelopes.

use serde_json::{Value, json};
use spile_api::settings::Patterns;
use spile_api::{Schema, TableId};

use super::values::Modes;
use crate::format::tree::{Node, primitives, record};
use crate::format::{Field, FormatSettings, Formatter};

/// Column defaults are left out, because JsonConverter would put them in place of NULL.
fn column(settings: &FormatSettings, table: &TableId, Field { column, name, .. }: &Field) -> Node {
    let mut schema = Modes::of(settings).schema(column.kind).optional(column.nullable).finish();
    let listed = |patterns: &Option<Patterns>, last: &str| {
        patterns.as_ref().is_some_and(|patterns| patterns.matches(&format!("{table}.{last}")))
    };
    if listed(&settings.typed_columns, &column.name)
        || listed(&settings.typed_types, &column.type_name)
    {
        let (length, scale) = (
            column.length.map(|length| length.to_string()),
            column.scale().map(|scale| scale.to_string()),
        );
        for (parameter, value) in [
            ("type", Some(column.type_name.clone())),
            ("length", length),
            ("scale", scale),
            ("name", Some(column.name.clone())),
        ] {
            value.into_iter().for_each(|value| {
                schema["parameters"][format!("__debezium.source.column.{parameter}")] = value.into()
            });
        }
    }
    Node::of(&schema).field(name)
}

/// Adds what the ABAP dictionary says. Keys go without, as their bytes must never change.
fn described(node: Node, field: &Field, schema: &Schema, fields: &[Field]) -> Node {
    let Some(notes) = schema.notes.as_ref().and_then(|notes| notes.fields.get(&field.column.name))
    else {
        return node;
    };
    let currency = notes.currency.as_deref().map(|currency| {
        let sent = fields.iter().find(|field| field.column.name == currency);
        sent.map_or(currency, |field| &field.name)
    });
    let size = notes.is_amount().then_some(if notes.corrected { "corrected" } else { "stored" });
    let mut described = node.documented(notes.description.as_deref()).finish();
    for (parameter, value) in
        [("type", Some(notes.abap_type.as_str())), ("currency", currency), ("amount", size)]
    {
        if let Some(value) = value {
            described["parameters"][format!("abap.{parameter}")] = value.into();
        }
    }
    Node::of(&described).field(&field.name)
}

pub fn key_and_envelope(formatter: Formatter, schema: &Schema, fields: &[Field]) -> [Value; 2] {
    let name = formatter.schema_name(&formatter.settings.own_topic(&schema.id));
    let column = |field| column(formatter.settings, &schema.id, field);
    let key = Node::structure(
        format!("{name}.Key"),
        schema.key.iter().map(|&index| column(&fields[index])),
    );
    let columns = fields.iter().map(|field| described(column(field), field, schema, fields));
    let row = Node::structure(format!("{name}.Value"), columns)
        .optional(true)
        .documented(schema.notes.as_ref().and_then(|notes| notes.description.as_deref()));
    let transaction =
        record("event.block", "id:string total_order:int64 data_collection_order:int64");
    let parts = [
        row.clone().field("before"),
        row.field("after"),
        source(formatter.connector),
        transaction.optional(true).version(1).field("transaction"),
    ];
    let parts =
        parts.into_iter().chain(primitives("op:string ts_ms:int64? ts_us:int64? ts_ns:int64?"));
    [key.finish(), Node::structure(format!("{name}.Envelope"), parts).version(2).finish()]
}

pub fn source(connector: &str) -> Node {
    let allowed =
        "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
    let snapshot = (Node::new("string").optional(true).named("io.debezium.data.Enum").version(1))
        .with("parameters", json!({ "allowed": allowed }))
        .with("default", json!("false"))
        .field("snapshot");
    let fields = primitives("version:string connector:string name:string ts_ms:int64")
        .chain([snapshot])
        .chain(primitives(
            "db:string sequence:string? ts_us:int64? ts_ns:int64? schema:string table:string \
         txId:int64? batch:int64? seq:int64? user_name:string? chain:int64? row_version:int64? archived:boolean?",
        ));
    Node::structure(format!("io.debezium.connector.{connector}.Source"), fields)
        .version(1)
        .field("source")
}
