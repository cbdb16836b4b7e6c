//! Reads a value back from a message, so that a condition can be tried on a row of a topic.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value as Json;
use spile_api::{ColumnType as Type, Time, Timestamp, Value, text};

use super::values::Modes;
use crate::format::settings::DecimalMode;

fn twos_complement(json: &Json) -> Option<i128> {
    let bytes = json.as_str().map_or_else(
        || serde_json::from_value(json.clone()).ok(),
        |text| BASE64_STANDARD.decode(text).ok(),
    )?;
    Some(bytes.iter().fold(i128::from(*bytes.first()? as i8 >> 7), |number, byte| {
        number << 8 | i128::from(*byte)
    }))
}

impl Modes {
    /// `None` for bytes, and for what it cannot read. The flat formats write every value as text.
    pub fn read(self, kind: Type, json: &str, is_debezium: bool) -> Option<Value> {
        let (json, precise): (Json, _) =
            (json.parse().ok()?, is_debezium && self.decimals == DecimalMode::Precise);
        match (&json, kind) {
            (Json::Null, _) => Some(Value::Null),
            (_, Type::Bytes) => None,
            (_, Type::Decimal { scale, .. }) if precise => {
                Some(Value::Decimal { unscaled: twos_complement(&json)?, scale: scale.into() })
            }
            (_, Type::FloatingDecimal) if precise => Some(Value::Decimal {
                unscaled: twos_complement(&json["value"])?,
                scale: json["scale"].as_i64()?.try_into().ok()?,
            }),
            (
                Json::Number(number),
                Type::Date | Type::Time | Type::SecondTimestamp | Type::Timestamp,
            ) => {
                let nanos = i128::from(number.as_i64()?) * i128::from(self.unit(kind)?);
                let time = Timestamp::from_epoch_ms(nanos.div_euclid(1_000_000).try_into().ok()?)?;
                Some(match kind {
                    Type::Date => Value::Date(time.date),
                    Type::Time => Value::Time(Time((nanos / 1_000_000_000) as i32)),
                    _ => Value::Timestamp(Timestamp {
                        ticks: (nanos.rem_euclid(1_000_000_000) / 100) as u32,
                        ..time
                    }),
                })
            }
            (Json::String(written), _) => text::value(
                if kind == Type::Text { written } else { written.trim_end_matches('Z') },
                kind,
            ),
            _ => text::value(&json.to_string(), kind),
        }
    }
}
