//! OData's types, and their values in JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::SignedDuration;
use serde_json::Value as Json;
use spile_api::{ColumnType, Time, Timestamp, Value, text};

use crate::metadata::Property;

/// With the length or precision. `None` for a type that no column can hold.
pub fn column_type(property: &Property) -> Option<(ColumnType, Option<u32>)> {
    let plain = match property.edm_type.strip_prefix("Edm.")? {
        "String" => return Some((ColumnType::Text, property.length)),
        "Binary" => return Some((ColumnType::Bytes, property.length)),
        "Guid" => return Some((ColumnType::Text, Some(36))),
        "Decimal" => match (property.precision, property.scale) {
            (Some(precision @ 1..=38), Some(scale)) if scale <= precision => {
                return Some((ColumnType::Decimal { precision, scale }, Some(precision.into())));
            }
            _ => ColumnType::FloatingDecimal,
        },
        "Boolean" => ColumnType::Boolean,
        "Byte" => ColumnType::UInt8,
        "SByte" | "Int16" => ColumnType::Int16,
        "Int32" => ColumnType::Int32,
        "Int64" => ColumnType::Int64,
        "Single" => ColumnType::Float32,
        "Double" => ColumnType::Float64,
        "Time" => ColumnType::Time,
        "DateTime" if property.is_date => ColumnType::Date,
        "DateTime" | "DateTimeOffset" => ColumnType::Timestamp,
        _ => return None,
    };
    Some((plain, None))
}

/// `/Date(MS)/` or ISO 8601, in UTC. With `/Date(MS+MINUTES)/` the first number is local time.
pub fn timestamp(text: &str) -> Option<Timestamp> {
    let Some(inner) = text.strip_prefix("/Date(") else {
        let instant: jiff::Timestamp = text.parse().or_else(|_| format!("{text}Z").parse()).ok()?;
        let nanoseconds = instant.as_nanosecond();
        let whole = Timestamp::from_epoch_ms(nanoseconds.div_euclid(1_000_000_000) as i64 * 1000)?;
        let ticks = (nanoseconds.rem_euclid(1_000_000_000) / 100) as u32;
        return (nanoseconds % 100 == 0).then_some(Timestamp { ticks, ..whole });
    };
    let inner = inner.strip_suffix(")/")?;
    let (local, minutes) = match inner.rfind(['+', '-']) {
        Some(sign @ 1..) => (&inner[..sign], inner[sign..].parse::<i16>().ok()?),
        _ => (inner, 0),
    };
    Timestamp::from_epoch_ms(local.parse::<i64>().ok()?.checked_sub(i64::from(minutes) * 60_000)?)
}

/// `None` if the column cannot hold it exactly.
pub fn value(json: Json, kind: ColumnType) -> Option<Value> {
    use ColumnType::*;
    Some(match (json, kind) {
        (Json::Null, _) => Value::Null,
        (Json::Bool(value), Boolean) => Value::Boolean(value),
        (Json::String(text), Text) => Value::Text(text.into()),
        (Json::String(text), Bytes) => Value::Bytes(BASE64_STANDARD.decode(text).ok()?),
        (Json::String(text), Timestamp) => Value::Timestamp(timestamp(&text)?),
        (Json::String(text), Date) => {
            Value::Date(timestamp(&text).filter(|time| (time.second, time.ticks) == (0, 0))?.date)
        }
        (Json::String(text), Time) => time(&text)?,
        (Json::String(text), _) => text::value(&text, kind)?,
        (Json::Number(number), UInt8 | Int16 | Int32 | Int64) => {
            text::integer(number.as_i64()?, kind)?
        }
        (Json::Number(number), Float32 | Float64) => text::value(&number.to_string(), kind)?,
        // A fraction has been through a double by now.
        (Json::Number(number), Decimal { .. } | FloatingDecimal) if !number.is_f64() => {
            text::value(&number.to_string(), kind)?
        }
        _ => return None,
    })
}

fn time(text: &str) -> Option<Value> {
    let span: SignedDuration = text.parse().ok()?;
    let fits = span.subsec_nanos() == 0 && (0..=86_400).contains(&span.as_secs());
    fits.then(|| Value::Time(Time(span.as_secs() as i32)))
}

#[cfg(test)]
mod tests {
    use spile_api::ColumnType::*;

    #[test]
    fn values_are_exact_or_refused() {
        let amount = Decimal { precision: 5, scale: 2 };
        for (json, kind, expected) in [
            (r#""\/Date(1517875200000)\/""#, Date, Some("2018-02-06")),
            (r#""/Date(253402214400000)/""#, Date, Some("9999-12-31")),
            (r#""/Date(1517875200001)/""#, Date, None),
            (r#""/Date(-1)/""#, Timestamp, Some("1969-12-31 23:59:59.9990000")),
            (r#""/Date(0+0090)/""#, Timestamp, Some("1969-12-31 22:30:00.0000000")),
            (r#""/Date(9223372036854775807-0001)/""#, Timestamp, None),
            (
                r#""2002-10-10T17:00:01.1234567+01:00""#,
                Timestamp,
                Some("2002-10-10 16:00:01.1234567"),
            ),
            (r#""PT24H00M00S""#, Time, Some("24:00:00")),
            (r#""PT1H0.5S""#, Time, None),
            (r#""-1.5""#, amount, Some("-1.50")),
            (r#""1.505""#, amount, None),
            (r#""1000""#, amount, None),
            ("7", amount, Some("7.00")),
            ("0.1", amount, None),
            (r#""9223372036854775807""#, Int64, Some("9223372036854775807")),
            ("256", UInt8, None),
            (r#""1.5E+2""#, Float64, Some("150.0")),
            (r#""AP8=""#, Bytes, Some("00FF")),
            ("1", Text, None),
        ] {
            let value = super::value(json.parse().unwrap(), kind).map(|value| value.to_string());
            assert_eq!(value.as_deref(), expected, "{json}");
        }
    }
}
