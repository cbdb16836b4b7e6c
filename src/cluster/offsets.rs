//! The offset topic: for each table of each connector, how far Kafka has it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use spile_api::{Position, Slice, TableId};

use crate::kafka::{LogRecord, LogState, TopicPosition};

/// Connect's source partition. The members are in alphabetical order, and must stay so, because
/// compaction compares the key's bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Partition {
    pub schema: String,
    /// The `topic.prefix`.
    pub server: String,
    pub table: String,
}

impl Partition {
    pub fn new(prefix: impl ToString, table: &TableId) -> Self {
        Self {
            schema: table.schema.clone(),
            server: prefix.to_string(),
            table: table.table.clone(),
        }
    }

    pub fn key(&self, connector: &str) -> String {
        json!([connector, self]).to_string()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Replicate,
    Load,
    Stop,
}

/// How far the first load in the queue has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoadProgress {
    /// The cursors of the chunks that have been begun and not finished.
    pub open: Vec<String>,
    /// Stands for all chunks that have not been begun. Empty at the start, and `None` for none.
    pub rest: Option<String>,
    pub finished_chunks: u64,
    pub rows: u64,
    pub expected_rows: u64,
}

/// What the topics that a table has written to must still hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicPositions {
    /// The table's topic under the config at that time. Another one resets the positions.
    pub table_topic: String,
    /// Its DDL topic at that time, if that was another topic.
    pub ddl_topic: Option<String>,
    pub topics: BTreeMap<String, TopicPosition>,
}

/// Everything about a table that must change together with its records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TableOffset {
    #[serde(flatten)]
    pub position: Position,
    /// Set by a verb. Until then `snapshot.mode` decides.
    #[serde(rename = "table_mode", skip_serializing_if = "is_default")]
    pub mode: Option<Mode>,
    #[serde(rename = "table_chain")]
    pub chain: u64,
    /// The last event's.
    #[serde(rename = "table_version", skip_serializing_if = "is_default")]
    pub version: i64,
    /// The serial of the last verb or signal that has been taken up.
    #[serde(rename = "table_order", skip_serializing_if = "is_default")]
    pub order: i64,
    /// A digest of the definition that the DDL topic last got.
    #[serde(rename = "table_shape", skip_serializing_if = "is_default")]
    pub shape: Option<String>,
    /// The columns that were last masked or excluded.
    #[serde(rename = "table_hidden", with = "json_text", skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub hidden: Option<crate::transform::Hidden>,
    /// The table's objects in the source are to go, once this is committed.
    #[serde(rename = "table_removing", skip_serializing_if = "is_default")]
    pub removing: bool,
    /// The events so far of each transaction whose END is still to come.
    #[serde(rename = "table_transactions", with = "json_text", skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub transactions: BTreeMap<i64, u64>,
    #[serde(rename = "load_queue", with = "json_text", skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub queue: Vec<Slice>,
    #[serde(rename = "load_progress", with = "json_text", skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub progress: Option<LoadProgress>,
    /// The stream waits for the queue, rather than the queue for its turn.
    #[serde(skip_serializing_if = "is_default")]
    pub load_first: bool,
    /// Recording is to begin without a load.
    #[serde(skip_serializing_if = "is_default")]
    pub load_skipped: bool,
    /// The next scheduled load is the first after this time.
    #[serde(skip_serializing_if = "is_default")]
    pub load_scheduled_ms: Option<i64>,
    /// By partition: where the last full load began in the table's topic. Empty if it began the topic.
    #[serde(with = "json_text", skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub load_start: Vec<i64>,
    #[serde(rename = "table_verification", with = "json_text", skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub verification: Option<Box<crate::verify::Verification>>,
    /// When the last verification with a result ended, and how many differences it left.
    #[serde(rename = "table_verified", with = "json_text", skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub verified: Option<(i64, u64)>,
    /// Names the last whole load that has begun, for the row store.
    #[serde(skip_serializing_if = "is_default")]
    pub load_id: i64,
    /// Recording was interrupted after a finished load, so only differences need to be sent.
    #[serde(skip_serializing_if = "is_default")]
    pub load_heals: bool,
    /// The live records in the row store's topic.
    #[serde(rename = "table_stored", skip_serializing_if = "is_default")]
    pub stored: u64,
    /// A digest of those records. Format version 1 has none.
    #[serde(rename = "table_store_digest", skip_serializing_if = "is_default")]
    pub store_digest: Option<String>,
    /// Format version 1 has none. In a running task, the topic tracker holds them instead.
    #[serde(rename = "table_topics", with = "json_text", skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub topics: Option<TopicPositions>,
    /// Of the last full load.
    pub load_rows: u64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Connect's offsets hold only primitives.
mod json_text {
    use serde::de::{DeserializeOwned, Error};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(
        value: &impl Serialize,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&serde_json::json!(value))
    }

    pub fn deserialize<'a, T: DeserializeOwned, D: Deserializer<'a>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl TableOffset {
    pub fn is_recorded(&self) -> bool {
        !self.position.is_empty()
    }
}

#[derive(Default)]
pub struct Offsets(BTreeMap<String, BTreeMap<Partition, TableOffset>>);

impl Offsets {
    pub fn get(&self, connector: &str, partition: &Partition) -> Option<&TableOffset> {
        self.0.get(connector)?.get(partition)
    }

    pub fn of(&self, connector: &str) -> BTreeMap<Partition, TableOffset> {
        self.0.get(connector).cloned().unwrap_or_default()
    }
}

impl LogState for Offsets {
    fn apply(&mut self, LogRecord { key, value, .. }: LogRecord) -> serde_json::Result<()> {
        let (connector, partition): (String, Partition) = serde_json::from_str(key)?;
        let offsets = self.0.entry(connector).or_default();
        match value {
            Some(value) => offsets.insert(partition, serde_json::from_value(value)?),
            None => offsets.remove(&partition),
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_records_of_format_1_read_and_write_unchanged() {
        let key = r#"["erp",{"schema":"S","server":"sap","table":"T"}]"#;
        let value = concat!(
            r#"{"batch":2,"table_mode":"replicate","table_chain":1,"table_version":8,"table_order":5,"table_shape":"ab","table_removing":true,"#,
            r#""table_transactions":"{\"7\":2}","load_queue":"[\"all\",{\"matching\":null},{\"changed\":\"c\"}]","#,
            r#""load_progress":"{\"open\":[\"a\"],\"rest\":\"b\",\"finished_chunks\":1,\"rows\":3,\"expected_rows\":9}","#,
            r#""load_first":true,"load_skipped":true,"load_scheduled_ms":4,"load_rows":3}"#
        );
        let mut offsets = Offsets::default();
        offsets
            .apply(LogRecord { key, value: serde_json::from_str(value).unwrap(), offset: 0 })
            .unwrap();
        let (partition, offset) = offsets.of("erp").pop_first().unwrap();
        assert_eq!(offset.position.keys().collect::<Vec<_>>(), ["batch"]);
        assert_eq!(
            (partition.key("erp").as_str(), json!(offset).to_string().as_str()),
            (key, value)
        );
    }
}
