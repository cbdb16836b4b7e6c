//! The settings that decide what messages look like.

use spile_api::settings::{Bounded, Patterns};
use spile_api::{choice, settings};

use super::naming::{Adjustment, Case, TopicMapping, TopicName};

choice!(
    pub enum MessageFormat {
        Debezium = "debezium",
        Canal = "canal",
        CloudCanal = "cloudcanal",
    }
);
choice!(
    pub enum DecimalMode {
        Precise = "precise",
        Text = "string",
        Double = "double",
    }
);
choice!(
    pub enum BinaryMode {
        Bytes = "bytes",
        Base64 = "base64",
        Base64Url = "base64-url-safe",
        Hex = "hex",
    }
);
choice!(
    pub enum TimeMode {
        Adaptive = "adaptive",
        AdaptiveMicros = "adaptive_time_microseconds",
        Micros = "microseconds",
        Nanos = "nanoseconds",
        Connect = "connect",
        IsoString = "isostring",
        Sql = "sql",
    }
);
choice!(
    pub enum Preset {
        Flink = "flink",
        JdbcSink = "jdbc-sink",
        ClickHouse = "clickhouse",
    }
);

settings! {
    pub struct FormatSettings in "Messages" {
        /// Table topics are named `PREFIX.SCHEMA.TABLE`. A new prefix loads every table again.
        prefix: TopicName = "topic.prefix";
        /// The letter case of `SCHEMA.TABLE` in those names.
        topic_case: Case = "topic.case", "keep";
        /// Other topics for some tables, as `PATTERN:TOPIC`. The first pattern that matches applies.
        mapping: Option<TopicMapping> = "topic.mapping";
        /// One topic for all tables that `topic.mapping` does not name.
        default_topic: Option<TopicName> = "topic.default";
        /// The layout of the messages.
        format: MessageFormat = "message.format", "debezium";
        /// Other defaults, for the [consumer](consumers.md) that is to read the messages.
        preset: Option<Preset> = "consumer.preset";
        /// The topic for DDL. The default is `topic.prefix`. If it is set and empty, DDL goes to
        /// partition 0 of its table's topic.
        ddl_topic: Option<TopicName> = "ddl.topic";
        /// Whether DDL is sent.
        send_definitions: bool = "include.schema.changes", "true";
        /// Whether a Debezium delete is followed by a record without a value, which lets
        /// compaction remove the key.
        tombstones: bool = "tombstones.on.delete", "true";
        /// Whether the delete and the create of a changed key name each other's key in a header.
        key_headers: bool = "key.change.headers.enabled", "true";
        /// The most rows in one Canal or CloudCanal message. Above 1, messages have no key and all go
        /// to partition 0.
        max_rows: Bounded<1, 8192> = "message.max.rows", "1";
        /// No row is added to such a message that would take it past this size.
        max_bytes: Bounded<1024, 100_000_000> = "message.max.bytes", "500000";
        /// How Debezium messages hold decimals. `double` rounds.
        decimals: DecimalMode = "decimal.handling.mode", "precise";
        /// How Debezium messages hold dates and times. See [Types](types.md).
        times: TimeMode = "time.precision.mode", "adaptive";
        /// Whether digits of a second that this mode cannot hold are cut off. If not, they are an error.
        cut_fractions: bool = "time.truncation.allowed", "false";
        /// How messages hold bytes.
        binaries: BinaryMode = "binary.handling.mode", "bytes";
        /// The letter case of column names.
        column_case: Case = "column.case", "keep";
        /// How column names are made valid for Avro. With an Avro converter, `none` means `avro`.
        field_names: Adjustment = "field.name.adjustment.mode", "none";
        /// The same for the names of schemas.
        schema_names: Adjustment = "schema.name.adjustment.mode", "none";
        /// Regular expressions for the `SCHEMA.TABLE.COLUMN` names whose schemas carry their HANA type.
        typed_columns: Option<Patterns> = "column.propagate.source.type";
        /// The same by `SCHEMA.TABLE.TYPE`.
        typed_types: Option<Patterns> = "datatype.propagate.source.type";
    }
}

impl Preset {
    pub fn defaults(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Flink => &[
                ("key.converter.schemas.enable", "false"),
                ("value.converter.schemas.enable", "false"),
                ("decimal.handling.mode", "string"),
                ("time.precision.mode", "sql"),
                ("binary.handling.mode", "base64"),
            ],
            Self::JdbcSink => &[
                ("key.converter.schemas.enable", "true"),
                ("value.converter.schemas.enable", "true"),
                ("time.precision.mode", "adaptive_time_microseconds"),
                ("time.truncation.allowed", "true"),
                // The sink fails on a header whose members have different types.
                ("key.change.headers.enabled", "false"),
            ],
            Self::ClickHouse => &[
                ("key.converter.schemas.enable", "false"),
                ("value.converter.schemas.enable", "false"),
                ("decimal.handling.mode", "string"),
                ("time.precision.mode", "sql"),
                ("binary.handling.mode", "hex"),
                ("transforms", "flatten"),
                ("transforms.flatten.type", "io.debezium.transforms.ExtractNewRecordState"),
                ("transforms.flatten.delete.tombstone.handling.mode", "rewrite"),
                ("transforms.flatten.add.fields", "row_version:version"),
            ],
        }
    }
}
