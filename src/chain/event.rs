//! Parses the messages that the continuity checker reads.

use serde_json::{Map, Value};

pub type Image = Map<String, Value>;

/// A Debezium or Canal message, reduced to what the chain needs.
pub struct Link {
    /// Debezium's `r`, `c`, `u` or `d`. Canal does not tell a read from a create.
    pub operation: char,
    /// Debezium's `source.chain`, which rises with each reload or rewind.
    pub chain: u64,
    /// A read that falls within a chain.
    pub incremental: bool,
    pub before: Option<Image>,
    pub after: Option<Image>,
}

impl Link {
    pub fn parse(message: &[u8]) -> Result<Self, String> {
        let mut message: Value =
            serde_json::from_slice(message).map_err(|error| error.to_string())?;
        if let Some(payload) = message.get_mut("payload") {
            message = payload.take();
        }
        let image = |value: &mut Value| value.as_object_mut().map(std::mem::take);
        if let Some(operation) = message["op"].as_str().and_then(|op| op.chars().next()) {
            return Ok(Self {
                operation,
                chain: message["source"]["chain"].as_u64().unwrap_or(0),
                incremental: message["source"]["snapshot"] == "incremental",
                before: image(&mut message["before"]),
                after: image(&mut message["after"]),
            });
        }
        let row =
            message.pointer_mut("/data/0").and_then(image).ok_or("neither Debezium nor Canal")?;
        let changed = message.pointer_mut("/old/0").and_then(image).unwrap_or_default();
        let (operation, before, after) = match message["type"].as_str() {
            Some("INSERT") => ('c', None, Some(row)),
            Some("DELETE") => ('d', Some(row), None),
            Some("UPDATE") => {
                ('u', Some(row.clone().into_iter().chain(changed).collect()), Some(row))
            }
            other => return Err(format!("unknown type {other:?}")),
        };
        Ok(Self { operation, chain: 0, incremental: false, before, after })
    }
}
