//! Debezium's heartbeats, transaction markers and notifications.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::format::tree::{Message, Node, Shape, primitives, record};

#[derive(Debug)]
pub enum Notice {
    Heartbeat,
    Begin {
        transaction: i64,
        time_ms: i64,
    },
    /// With each table's name and number of events.
    End {
        transaction: i64,
        counts: Vec<(String, u64)>,
    },
    Notification {
        aggregate: &'static str,
        kind: &'static str,
        data: Vec<(&'static str, String)>,
    },
}

/// The schemas of each kind's key and value.
pub struct Notices {
    server: String,
    pub heartbeat: [Arc<Shape>; 2],
    pub transaction: [Arc<Shape>; 2],
    pub notification: [Arc<Shape>; 2],
}

impl Notices {
    pub fn new(server: String) -> Self {
        let shapes = |(key_name, key_fields): (&str, &str), value_name: &str, fields: Vec<Node>| {
            let name = |name| format!("io.debezium.connector.common.{name}");
            [record(&name(key_name), key_fields), Node::structure(name(value_name), fields)]
                .map(|node| Shape::new(node.version(1).finish()))
        };
        let collection = record("event.collection", "data_collection:string event_count:int64")
            .optional(true)
            .version(1);
        let transaction = primitives("status:string id:string event_count:int64?")
            .chain([Node::array(collection).optional(true).field("data_collections")])
            .chain(primitives("ts_ms:int64"));
        let text = Node::new("string").finish();
        let notification = primitives("id:string type:string aggregate_type:string")
            .chain([Node::new("map")
                .with("keys", text.clone())
                .with("values", text)
                .optional(true)
                .field("additional_data")])
            .chain(primitives("timestamp:int64"));
        Self {
            server,
            heartbeat: shapes(
                ("ServerNameKey", "serverName:string"),
                "Heartbeat",
                primitives("ts_ms:int64").collect(),
            ),
            transaction: shapes(
                ("TransactionMetadataKey", "id:string"),
                "TransactionMetadataValue",
                transaction.collect(),
            ),
            notification: shapes(
                ("NotificationKey", "id:string"),
                "Notification",
                notification.collect(),
            ),
        }
    }

    pub fn message(&self, topic: &str, notice: &Notice, now_ms: i64) -> Message {
        let marker = |status: &str, id: i64, count: Value, collections: Value, time_ms: i64| {
            let id = id.to_string();
            (
                &self.transaction,
                json!({ "id": id }),
                json!({ "status": status, "id": id, "event_count": count, "data_collections": collections, "ts_ms": time_ms }),
            )
        };
        let (shapes, key, value) = match notice {
            Notice::Heartbeat => {
                (&self.heartbeat, json!({ "serverName": self.server }), json!({ "ts_ms": now_ms }))
            }
            Notice::Begin { transaction, time_ms } => {
                marker("BEGIN", *transaction, Value::Null, Value::Null, *time_ms)
            }
            Notice::End { transaction, counts } => {
                let collections = counts.iter().map(
                    |(table, count)| json!({ "data_collection": table, "event_count": count }),
                );
                marker(
                    "END",
                    *transaction,
                    counts.iter().map(|(_, count)| count).sum::<u64>().into(),
                    collections.collect(),
                    now_ms,
                )
            }
            Notice::Notification { aggregate, kind, data } => {
                let id = uuid::Uuid::new_v4().to_string();
                let data: Value =
                    data.iter().cloned().chain([("connector_name", self.server.clone())]).collect();
                (
                    &self.notification,
                    json!({ "id": id }),
                    json!({ "id": id, "type": kind, "aggregate_type": aggregate, "additional_data": data, "timestamp": now_ms }),
                )
            }
        };
        Message::new(topic, shapes, key, value)
    }
}
