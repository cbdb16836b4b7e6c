//! Debezium's schema change event, which announces a table's definition and what happens to it.

use std::sync::Arc;

use serde_json::{Value, json};
use spile_api::{Ddl, DdlKind, Origin};

use super::schemas;
use super::source::SourceBlock;
use crate::format::field::jdbc_type;
use crate::format::syntax::Json;
use crate::format::tree::{Message, Node, Shape, primitives, record};
use crate::format::{Formatter, Stamp};

pub struct Definitions(pub [Arc<Shape>; 2]);

impl Definitions {
    pub fn new(connector: &str) -> Self {
        let name = |part| format!("io.debezium.connector.{connector}.SchemaChange{part}");
        Self(
            [
                record(&name("Key"), "databaseName:string").version(1).finish(),
                value_schema(name("Value"), connector),
            ]
            .map(Shape::new),
        )
    }

    pub fn message(&self, formatter: Formatter, topic: &str, ddl: &Ddl, stamp: Stamp) -> Message {
        let (schema, mut source) = (&ddl.schema, Vec::new());
        let origin = Origin { time_ns: stamp.now_ns, ..Origin::default() };
        SourceBlock::new::<Json>(formatter, schema).write::<Json>(
            &mut source,
            &origin,
            stamp,
            ddl.kind == DdlKind::Create,
        );
        let value = json!({
            "source": serde_json::from_slice::<Value>(&source).unwrap_or_default(),
            "ts_ms": stamp.now_ns / 1_000_000,
            "databaseName": schema.database,
            "schemaName": schema.id.schema,
            "ddl": ddl.text,
            "tableChanges": Vec::from_iter((ddl.kind != DdlKind::Truncate).then(|| table_change(ddl))),
        });
        Message::new(topic, &self.0, json!({ "databaseName": schema.database }), value)
    }
}

fn table_change(Ddl { kind, schema, .. }: &Ddl) -> Value {
    let notes = schema.notes.as_deref();
    let columns = schema.columns.iter().zip(1..).map(|(column, position): (_, u32)| {
        let comment = notes.and_then(|notes| notes.fields.get(&column.name)?.description.as_ref());
        json!({
            "name": column.name, "jdbcType": jdbc_type(column), "nativeType": null,
            "typeName": column.type_name, "typeExpression": column.type_expression(), "charsetName": null,
            "length": column.length, "scale": column.scale(), "position": position, "optional": column.nullable,
            "autoIncremented": null, "generated": null, "comment": comment, "defaultValueExpression": column.default,
            "enumValues": null,
        })
    });
    let id = format!("{}.{}", spile_api::quote(&schema.database), schema.id.quoted());
    let table = json!({
        "defaultCharsetName": null,
        "primaryKeyColumnNames": schema.key_names(),
        "columns": columns.collect::<Vec<_>>(),
        "comment": notes.and_then(|notes| notes.description.as_ref()),
    });
    json!({ "type": kind.keyword(), "id": id, "table": (*kind != DdlKind::Drop).then_some(table) })
}

fn value_schema(name: String, connector: &str) -> Value {
    let part = |name: &str, fields: Vec<Node>| {
        Node::structure(format!("io.debezium.connector.schema.{name}"), fields).version(1)
    };
    let strings = |name| Node::array(Node::new("string")).optional(true).field(name);
    let column = primitives(
        "name:string jdbcType:int32 nativeType:int32? typeName:string typeExpression:string? \
         charsetName:string? length:int32? scale:int32? position:int32 optional:boolean? \
         autoIncremented:boolean? generated:boolean? comment:string? defaultValueExpression:string?",
    );
    let column = part("Column", column.chain([strings("enumValues")]).collect());
    let table = primitives("defaultCharsetName:string?")
        .chain([strings("primaryKeyColumnNames"), Node::array(column).field("columns")])
        .chain(primitives("comment:string?"));
    let table = part("Table", table.collect()).optional(true).field("table");
    let change = part("Change", primitives("type:string id:string").chain([table]).collect());
    let fields = [schemas::source(connector)]
        .into_iter()
        .chain(primitives("ts_ms:int64 databaseName:string? schemaName:string? ddl:string?"))
        .chain([Node::array(change).field("tableChanges")]);
    Node::structure(name, fields).version(1).finish()
}
