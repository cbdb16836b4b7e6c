//! CloudCanal's JSON, which BladePipe writes too. Its documents spell the DDL flag in two ways, so
//! messages have both.

use serde_json::json;
use spile_api::{Ddl, Schema};

use super::{Content, Layout, Rows, action};
use crate::format::field::jdbc_type;
use crate::format::json;

/// The constant stretches between the parts that change.
pub struct CloudCanal {
    after_data: String,
    after_time: String,
    end: String,
}

impl CloudCanal {
    pub(super) fn new(schema: &Schema, rows: &Rows) -> Self {
        let (types, jdbc_types) = (
            rows.by_column(|column| column.type_expression().into()),
            rows.by_column(|column| jdbc_type(column).into()),
        );
        Self {
            after_data: format!(
                r#"],"db":{},"dbValType":{types},"isDdl":false,"ddl":false,"entryType":"ROWDATA","execTs":"#,
                json!(schema.database)
            ),
            after_time: format!(
                r#","jdbcType":{jdbc_types},"pks":{},"schema":{},"sendTs":"#,
                json!(rows.key_names()),
                json!(schema.id.schema)
            ),
            end: format!(r#","sql":"","table":{}}}"#, json!(schema.id.table)),
        }
    }
}

impl Layout for CloudCanal {
    const CHANGES_ONLY: bool = false;

    fn write(&self, out: &mut Vec<u8>, Content { events, data, before }: Content, now_ms: i64) {
        let first = &events[0];
        let start: [&[u8]; 5] = [
            br#"{"action":""#,
            action(&first.change).as_bytes(),
            br#"","before":["#,
            before,
            br#"],"bid":"#,
        ];
        start.into_iter().for_each(|part| out.extend_from_slice(part));
        json::integer(out, first.origin.batch);
        [br#","data":["#, data, self.after_data.as_bytes()]
            .into_iter()
            .for_each(|part| out.extend_from_slice(part));
        json::integer(out, first.origin.time_ns / 1_000_000);
        out.extend_from_slice(self.after_time.as_bytes());
        json::integer(out, now_ms);
        out.extend_from_slice(self.end.as_bytes());
    }
}

pub(super) fn ddl(Ddl { kind, text, schema }: &Ddl, rows: &Rows, now_ms: i64) -> serde_json::Value {
    let columns = rows.fields.iter().zip(0..).map(|(field, position): (_, u32)| {
        json!({
            "jdbcType": jdbc_type(&field.column), "name": field.name, "position": position,
            "typeExpression": field.column.type_expression(), "typeName": field.column.type_name,
        })
    });
    json!({
        "action": kind.keyword(), "before": [], "bid": 0, "data": [], "db": schema.database,
        "dbValType": rows.by_column(|column| column.type_expression().into()),
        "isDdl": true, "ddl": true, "entryType": "ROWDATA", "execTs": now_ms,
        "jdbcType": rows.by_column(|column| jdbc_type(column).into()),
        "pks": rows.key_names(), "schema": schema.id.schema, "sendTs": now_ms, "sql": text, "table": schema.id.table,
        "tableChanges": {
            "table": { "columns": columns.collect::<Vec<_>>(), "primaryKeyColumnNames": rows.key_names() },
            "type": kind.keyword(),
        },
    })
}
