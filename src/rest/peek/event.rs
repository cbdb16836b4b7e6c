//! Brings the messages of every format into one shape, for people to read.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::decode::Decoded;

const MAX_VALUE_CHARS: usize = 2_000;

/// Each value is text or null, as a browser would round a large number.
type Image = Map<String, Value>;

#[derive(Default, Serialize, JsonSchema)]
pub struct Change {
    /// `read`, `insert`, `update`, `delete` or `truncate`; or `record` if a transform has taken
    /// the operation away.
    operation: String,
    key: String,
    /// Values are text or null, and are cut off after 2,000 characters.
    before: Option<Image>,
    after: Option<Image>,
    /// The start of a message that is not a JSON object.
    text: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Definition {
    table: Option<String>,
    sql: String,
}

pub struct Message {
    key: String,
    schema: Value,
    payload: Value,
}

impl Message {
    pub fn new(key: Option<Decoded>, Decoded { schema, payload }: Decoded) -> Self {
        let key = key.map(|Decoded { schema, payload }| match image(&payload, &schema) {
            Some(columns) => {
                let parts = columns.values().map(|value| value.as_str().unwrap_or("NULL"));
                parts.collect::<Vec<_>>().join(", ")
            }
            None => shown(&payload, &schema).unwrap_or_default(),
        });
        Self { key: key.unwrap_or_default(), schema, payload }
    }

    /// `SCHEMA.NAME`, if the message says.
    pub fn table(&self) -> Option<String> {
        let flat = self.payload["isDdl"].is_boolean();
        let names = if flat { &self.payload } else { &self.payload["source"] };
        let schema = names["schema"].as_str().or(names["database"].as_str())?;
        Some(format!("{schema}.{}", names["table"].as_str()?))
    }

    pub fn definition(&self) -> Option<Definition> {
        let sql = match self.payload["isDdl"] == true {
            true => self.payload["sql"].as_str(),
            false => self.payload.get("tableChanges").and(self.payload["ddl"].as_str()),
        };
        Some(Definition { table: self.table(), sql: sql?.into() })
    }

    pub fn changes(&self) -> Vec<Change> {
        let Self { key, schema, payload } = self;
        let change = |operation: &str, before, after| Change {
            operation: operation.to_lowercase(),
            key: key.clone(),
            before,
            after,
            text: None,
        };
        if self.definition().is_some() {
            return Vec::new();
        }
        if payload["isDdl"] == false {
            let operation = payload["type"].as_str().or(payload["action"].as_str());
            let operation = operation.unwrap_or_default();
            let row = |(index, data): (usize, &Value)| {
                let row = image(data, &Value::Null);
                let old = payload.get("old").unwrap_or(&payload["before"]);
                // Canal's `old` has only the columns that changed.
                let before = image(&old[index], &Value::Null)
                    .map(|old| row.clone().into_iter().flatten().chain(old).collect());
                match operation {
                    "DELETE" => change(operation, row, None),
                    _ => change(operation, before, row),
                }
            };
            return payload["data"].as_array().into_iter().flatten().enumerate().map(row).collect();
        }
        let operation = match payload["op"].as_str().filter(|_| payload["source"].is_object()) {
            Some("r") => "read",
            Some("c") => "insert",
            Some("u") => "update",
            Some("d") => "delete",
            Some("t") => "truncate",
            _ => {
                let text = Some(payload).filter(|payload| !payload.is_object());
                let text = text.and_then(|payload| shown(payload, schema));
                return vec![Change { text, ..change("record", None, image(payload, schema)) }];
            }
        };
        // Both images have one schema, which Avro spells out only for the first.
        let mut fields = schema["fields"].as_array().into_iter().flatten();
        let row = fields.find(|field| matches!(field["field"].as_str(), Some("before" | "after")));
        let side = |name: &str| image(&payload[name], row.unwrap_or(&Value::Null));
        vec![change(operation, side("before"), side("after"))]
    }
}

fn image(row: &Value, schema: &Value) -> Option<Image> {
    // A schema lists the fields in the row's order, which saves a search for each.
    let column = |(index, (name, value)): (usize, (&String, &Value))| {
        let schema = Some(&schema["fields"][index]).filter(|schema| schema["field"] == **name);
        (name.clone(), shown(value, schema.unwrap_or(&Value::Null)).into())
    };
    Some(row.as_object()?.iter().enumerate().map(column).collect())
}

fn shown(value: &Value, schema: &Value) -> Option<String> {
    let mut text = decimal(value, schema).or_else(|| match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(match bytes(other).filter(|_| schema["type"] == "bytes") {
            Some(bytes) => BASE64_STANDARD.encode(bytes),
            None => other.to_string(),
        }),
    })?;
    if let Some((end, _)) = text.char_indices().nth(MAX_VALUE_CHARS) {
        text.replace_range(end.., "…");
    }
    Some(text)
}

/// JSON has them in Base64, and Avro as an array.
fn bytes(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::String(text) => BASE64_STANDARD.decode(text).ok(),
        other => Vec::deserialize(other).ok(),
    }
}

/// Connect writes a decimal as bytes, which nobody can read. A floating one brings its own scale.
fn decimal(value: &Value, schema: &Value) -> Option<String> {
    let (digits, scale) = match value.as_object().filter(|members| members.len() == 2) {
        Some(_) => (&value["value"], value["scale"].as_i64()?),
        None => (value, schema["parameters"]["scale"].as_str()?.parse().ok()?),
    };
    // A foreign record must not ask for endless zeros.
    let scale = i8::try_from(scale).ok()?;
    let digits = bytes(digits).filter(|bytes| bytes.len() <= 32)?;
    Some(BigDecimal::new(BigInt::from_signed_bytes_be(&digits), scale.into()).to_plain_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(value: Value, expected: Value) {
        let changes = Message::new(None, Decoded::of_text(&value.to_string())).changes();
        let brief = |change: Change| json!([change.operation, change.before, change.after]);
        assert_eq!(changes.into_iter().map(brief).collect::<Value>(), expected);
    }

    #[test]
    fn every_format_gives_whole_images_of_exact_text() {
        let row = json!({ "field": "after", "fields": [{ "field": "N", "parameters": { "scale": "2" } }] });
        let after = json!({ "N": "/2o=", "BIG": i64::MAX, "NONE": null });
        check(
            json!({ "schema": { "fields": [row] }, "payload": { "op": "c", "source": {}, "after": after } }),
            json!([["insert", null, { "N": "-1.50", "BIG": "9223372036854775807", "NONE": null }]]),
        );
        check(
            json!({ "isDdl": false, "type": "UPDATE", "data": [{ "A": "1", "B": "y" }], "old": [{ "B": "x" }] }),
            json!([["update", { "A": "1", "B": "x" }, { "A": "1", "B": "y" }]]),
        );
        check(
            json!({ "isDdl": false, "action": "DELETE", "before": [], "data": [{ "A": "1" }, { "A": "2" }] }),
            json!([["delete", { "A": "1" }, null], ["delete", { "A": "2" }, null]]),
        );
        check(json!({ "op": "c" }), json!([["record", null, { "op": "c" }]]));
        check(json!({ "isDdl": true, "sql": "DROP TABLE T" }), json!([]));
    }

    #[test]
    fn a_message_that_is_not_json_shows_its_start() {
        let text =
            Message::new(None, Decoded::of_text(&"ä".repeat(3_000))).changes().remove(0).text;
        assert_eq!(text, Some("ä".repeat(MAX_VALUE_CHARS) + "…"));
    }
}
