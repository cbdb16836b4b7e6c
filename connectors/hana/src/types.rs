//! The one mapping of HANA's column types.

use spile_api::{Column, ColumnType, Date, Error, ErrorKind, Result, Value};

use crate::layout::Described;
use crate::sql::array;

const LARGE_TEXT: [&str; 7] =
    ["NCLOB", "CLOB", "TEXT", "BINTEXT", "REAL_VECTOR", "HALF_VECTOR", "ARRAY"];
const LARGE_BYTES: [&str; 3] = ["BLOB", "ST_POINT", "ST_GEOMETRY"];

/// Whether a trigger can be relied on to copy values of this type.
pub fn is_copyable(type_name: &str) -> bool {
    !LARGE_TEXT.contains(&type_name) && !LARGE_BYTES.contains(&type_name)
}

/// What selects the column `reference` in a form that the driver reads.
pub(crate) fn readable(column: &Column, reference: String) -> String {
    match column.type_name.as_str() {
        "ST_POINT" | "ST_GEOMETRY" => format!("{reference}.ST_AsWKB()"),
        "TEXT" | "BINTEXT" | "REAL_VECTOR" | "HALF_VECTOR" => format!("TO_NCLOB({reference})"),
        "ARRAY" => array::as_json(&reference),
        _ => reference,
    }
}

/// `None` for a type that Spile cannot read.
pub fn column(described: &Described) -> Option<Column> {
    let Described { ref name, ref type_name, length, scale, nullable, ref default, .. } =
        *described;
    let kind = match (type_name.as_str(), scale) {
        ("BOOLEAN", _) => ColumnType::Boolean,
        ("TINYINT", _) => ColumnType::UInt8,
        ("SMALLINT", _) => ColumnType::Int16,
        ("INTEGER", _) => ColumnType::Int32,
        ("BIGINT", _) => ColumnType::Int64,
        ("DECIMAL", Some(scale)) => ColumnType::Decimal {
            precision: length?.try_into().ok()?,
            scale: scale.try_into().ok()?,
        },
        ("DECIMAL" | "SMALLDECIMAL", _) => ColumnType::FloatingDecimal,
        ("REAL", _) => ColumnType::Float32,
        ("DOUBLE", _) => ColumnType::Float64,
        ("NVARCHAR" | "VARCHAR" | "NCHAR" | "CHAR" | "SHORTTEXT" | "ALPHANUM", _) => {
            ColumnType::Text
        }
        ("VARBINARY" | "BINARY", _) => ColumnType::Bytes,
        ("DATE", _) => ColumnType::Date,
        ("TIME", _) => ColumnType::Time,
        ("SECONDDATE", _) => ColumnType::SecondTimestamp,
        ("TIMESTAMP", _) => ColumnType::Timestamp,
        (name, _) if LARGE_TEXT.contains(&name) => ColumnType::Text,
        (name, _) if LARGE_BYTES.contains(&name) => ColumnType::Bytes,

        _ => return None,
    };
    let sized = matches!(kind, ColumnType::Decimal { .. } | ColumnType::Text | ColumnType::Bytes);
    let length = length
        .filter(|_| sized && is_copyable(type_name))
        .and_then(|length| length.try_into().ok());
    Some(Column {
        name: name.clone(),
        kind,
        nullable,
        type_name: type_name.clone(),
        length,
        default: default.clone(),
    })
}

/// The type of a column's copy in a logging table. It is as wide as its family allows, because a
/// value that no longer fits after the source was widened would fail the application's write.
pub fn logged_type(column: &Column) -> String {
    match (column.kind, column.type_name.as_str()) {
        (ColumnType::UInt8 | ColumnType::Int16 | ColumnType::Int32, _) => "BIGINT".into(),
        (ColumnType::Decimal { scale, .. }, _) => format!("DECIMAL(38,{scale})"),
        (ColumnType::FloatingDecimal, _) => "DECIMAL".into(),
        (ColumnType::Text, "VARCHAR" | "CHAR") => "VARCHAR(5000)".into(),
        // ALPHANUM pads and sorts by its length, so its copy keeps that.
        (ColumnType::Text, name) if name != "ALPHANUM" => "NVARCHAR(5000)".into(),
        (ColumnType::Bytes, _) => "VARBINARY(5000)".into(),
        _ => column.type_expression(),
    }
}

/// Gives each decimal the one form of its column, whichever query it came from: the column's
/// scale, or no trailing zeros where it floats. Equal keys must make equal bytes.
pub fn conform(row: &mut [Value], columns: &[Column]) -> Result<()> {
    for (value, column) in row.iter_mut().zip(columns) {
        if let (Value::Text(json), None, "ARRAY") = (&mut *value, column.length, &*column.type_name)
        {
            array::finish(json, column)?;
        }
        let Value::Decimal { unscaled, scale } = value else { continue };
        let wanted = column.scale().map(i16::from);
        if wanted == Some(*scale) {
            continue;
        }
        while *unscaled != 0 && *unscaled % 10 == 0 {
            (*unscaled, *scale) = (*unscaled / 10, *scale - 1);
        }
        if *unscaled == 0 {
            *scale = 0;
        }
        if let Some(wanted) = wanted {
            let factor = u32::try_from(wanted - *scale).ok().and_then(|n| 10_i128.checked_pow(n));
            *unscaled =
                factor.and_then(|factor| unscaled.checked_mul(factor)).ok_or_else(|| {
                    let (name, declared) = (&column.name, column.type_expression());
                    Error::new(
                        ErrorKind::Unexpected,
                        format!("The column {name} is no longer a {declared}"),
                    )
                })?;
            *scale = wanted;
        }
    }
    Ok(())
}

/// Whether the column's definition allows the value. One that was written after a change of
/// that definition may not fit.
pub fn fits(value: &Value, column: &Column) -> bool {
    use ColumnType as Type;
    match (value, column.kind) {
        (Value::Text(_) | Value::Utf16(_), kind) => kind == Type::Text,
        (Value::Null, _) => column.nullable,
        (Value::Int(number), Type::UInt8) => u8::try_from(*number).is_ok(),
        (Value::Int(number), Type::Int16) => i16::try_from(*number).is_ok(),
        (Value::Int(number), Type::Int32) => i32::try_from(*number).is_ok(),
        (Value::Int(_), Type::Int64)
        | (Value::Decimal { .. }, Type::Decimal { .. } | Type::FloatingDecimal)
        | (Value::Boolean(_), Type::Boolean)
        | (Value::Float32(_), Type::Float32)
        | (Value::Float64(_), Type::Float64)
        | (Value::Bytes(_), Type::Bytes)
        | (Value::Date(_), Type::Date)
        | (Value::Time(_), Type::Time)
        | (Value::Timestamp(_), Type::SecondTimestamp | Type::Timestamp)
        | (Value::Unavailable, _) => true,
        _ => false,
    }
}

/// The text that HANA reads back as this value. `None` where the driver cannot send it.
pub fn parameter(value: &Value, kind: ColumnType) -> Option<String> {
    Some(match value {
        Value::Null | Value::Utf16(_) => return None,
        Value::Date(Date::EMPTY) => String::new(),
        Value::Timestamp(time) if time.date == Date::EMPTY => String::new(),
        Value::Timestamp(time) if kind == ColumnType::SecondTimestamp => {
            time.to_string()[..19].into()
        }
        Value::Decimal { unscaled, scale } if kind == ColumnType::FloatingDecimal => {
            format!("{unscaled}E{}", -scale)
        }
        _ => value.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_take_their_columns_form() {
        for (declared_scale, given, expected) in [
            (Some(2), (15, 1), Some((150, 2))),
            (Some(2), (1500, 3), Some((150, 2))),
            (Some(2), (1501, 3), None),
            (None, (1500, 3), Some((15, 1))),
            (None, (0, 3), Some((0, 0))),
        ] {
            let described = Described {
                type_name: "DECIMAL".into(),
                length: Some(9),
                scale: declared_scale,
                ..Described::default()
            };
            let columns = [column(&described).unwrap()];
            let decimal = |(unscaled, scale)| [Value::Decimal { unscaled, scale }];
            let mut row = decimal(given);
            assert_eq!(conform(&mut row, &columns).ok().map(|()| row), expected.map(decimal));
        }
    }
}
