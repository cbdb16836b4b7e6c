//! Canal's flat message.

use serde_json::json;
use spile_api::{Column, ColumnType, Ddl, DdlKind, Schema};

use super::{Content, Layout, Rows, action};
use crate::format::field::jdbc_type;
use crate::format::json;

/// The constant stretches between the parts that change. Members are in alphabetical order.
pub struct Canal {
    before_time: String,
    before_old: String,
    after_old: String,
}

impl Canal {
    pub(super) fn new(schema: &Schema, rows: &Rows) -> Self {
        let key_names = Some(rows.key_names()).filter(|names| !names.is_empty());
        Self {
            before_time: format!(r#"],"database":{},"es":"#, json!(schema.id.schema)),
            before_old: format!(
                r#","isDdl":false,"mysqlType":{},"old":"#,
                rows.by_column(|column| mysql_type(column).into())
            ),
            after_old: format!(
                r#","pkNames":{},"sql":"","sqlType":{},"table":{},"ts":"#,
                json!(key_names),
                rows.by_column(|column| jdbc_type(column).into()),
                json!(schema.id.table),
            ),
        }
    }
}

impl Layout for Canal {
    const CHANGES_ONLY: bool = true;

    fn write(&self, out: &mut Vec<u8>, Content { events, data, before }: Content, now_ms: i64) {
        let first = &events[0];
        [br#"{"data":["#, data, self.before_time.as_bytes()]
            .into_iter()
            .for_each(|part| out.extend_from_slice(part));
        json::integer(out, first.origin.time_ns / 1_000_000);
        out.extend_from_slice(br#","gtid":"","id":"#);
        json::integer(out, first.origin.batch);
        let old: [&[u8]; 3] =
            if before.is_empty() { [b"null", b"", b""] } else { [b"[", before, b"]"] };
        out.extend_from_slice(self.before_old.as_bytes());
        old.into_iter().for_each(|part| out.extend_from_slice(part));
        out.extend_from_slice(self.after_old.as_bytes());
        json::integer(out, now_ms);
        [r#","type":""#, action(&first.change), r#""}"#]
            .into_iter()
            .for_each(|part| out.extend_from_slice(part.as_bytes()));
    }
}

pub fn ddl(Ddl { kind, text, schema }: &Ddl, now_ms: i64) -> serde_json::Value {
    json!({
        "data": null, "database": schema.id.schema, "es": now_ms, "gtid": "", "id": 0, "isDdl": true,
        "mysqlType": null, "old": null, "pkNames": null, "sql": text, "sqlType": null,
        "table": schema.id.table, "ts": now_ms,
        "type": if *kind == DdlKind::Drop { "ERASE" } else { kind.keyword() },
    })
}

/// Readers build their schemas from these, so each is a MySQL type that holds every value.
pub fn mysql_type(column: &Column) -> String {
    let length = column.length.unwrap_or_default();
    match column.kind {
        ColumnType::Boolean => "boolean".into(),
        ColumnType::UInt8 => "tinyint unsigned".into(),
        ColumnType::Int16 => "smallint".into(),
        ColumnType::Int32 => "int".into(),
        ColumnType::Int64 => "bigint".into(),
        ColumnType::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
        ColumnType::FloatingDecimal => "text".into(),
        ColumnType::Float32 => "float".into(),
        ColumnType::Float64 => "double".into(),
        ColumnType::Text if column.is_large() => "longtext".into(),
        ColumnType::Bytes if column.is_large() => "longblob".into(),
        ColumnType::Text => format!("varchar({length})"),
        ColumnType::Bytes => format!("varbinary({length})"),
        ColumnType::Date => "date".into(),
        ColumnType::Time => "time".into(),
        ColumnType::SecondTimestamp => "datetime".into(),
        ColumnType::Timestamp => "datetime(7)".into(),
    }
}
