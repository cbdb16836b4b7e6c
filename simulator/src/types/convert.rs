//! Conversion between types, with the checks that storing a value makes.

use super::decimal::Decimal;
use super::{TextKind, Type, Value, datetime, special, text};
use crate::error::{BAD_NUMBER, OVERFLOW, Result, TYPE_MISMATCH, VALUE_TOO_LARGE};

/// Converts a value and makes it fit the length, range and scale of `to`.
pub fn convert(value: Value, from: Type, to: Type) -> Result<Value> {
    fit(represent(value, from, to)?, to)
}

/// Converts a value to the stored form of `to`, whatever its length, range and scale.
pub fn represent(value: Value, from: Type, to: Type) -> Result<Value> {
    if value.is_null() || from.is_stored_like(to) {
        return Ok(value);
    }
    from.check_conversion(to)?;
    Ok(match to {
        _ if to.is_binary() || to.is_vector() && from.is_binary() => value,
        _ if to.is_vector() => special::parse_vector(&display(&value, from))?,
        _ if to.is_spatial() => special::parse_point(&display(&value, from))?,
        _ if to.is_text() && from == Type::Boolean => {
            Value::text(&display(&value, from).to_uppercase())
        }
        _ if to.is_text() => Value::text(&display(&value, from)),
        _ if to.is_decimal() => decimal(&value, from)?.store(),
        _ if to.is_float() && from.is_integer() => Value::Real(value.int() as f64),
        _ if to.is_float() => {
            let text = display(&value, from);
            Value::Real(text.trim().parse().map_err(|_| BAD_NUMBER.with(&text))?)
        }
        _ if to.is_integer() => {
            let whole = decimal(&value, from)?.scaled(0).and_then(|whole| whole.try_into().ok());
            Value::Int(whole.ok_or_else(|| OVERFLOW.with(display(&value, from)))?)
        }
        Type::Boolean => match display(&value, from).to_uppercase().as_str() {
            "TRUE" | "1" => Value::Int(1),
            "FALSE" | "0" => Value::Int(0),
            "UNKNOWN" => Value::Null,
            _ if from.is_integer() => Value::Int(1),
            other => return TYPE_MISMATCH.fail(format!("'{other}' is not a BOOLEAN")),
        },
        _ if from.is_text() => Value::Int(datetime::parse(&display(&value, from), to, None)?),
        _ if value.int() == 0 => value,
        _ => Value::Int(datetime::store(datetime::ticks(value.int(), from), to)?),
    })
}

fn decimal(value: &Value, from: Type) -> Result<Decimal> {
    match value {
        Value::Int(int) => Ok(Decimal::new((*int).into(), 0)),
        Value::Bytes(bytes) if from.is_decimal() => Ok(Decimal::load(bytes)),
        _ => Decimal::parse(&display(value, from)),
    }
}

pub fn fit(value: Value, to: Type) -> Result<Value> {
    let in_range = |fits: bool, value: Value| match fits {
        true => Ok(value),
        false => OVERFLOW.fail(format!("{} does not fit {}", display(&value, to), to.name())),
    };
    match (&value, to) {
        (Value::Int(int), Type::TinyInt) => in_range(u8::try_from(*int).is_ok(), value),
        (Value::Int(int), Type::SmallInt) => in_range(i16::try_from(*int).is_ok(), value),
        (Value::Int(int), Type::Integer) => in_range(i32::try_from(*int).is_ok(), value),
        (Value::Real(real), _) => {
            let real = if to == Type::Real { f64::from(*real as f32) } else { *real };
            // Adding zero turns -0.0 into 0.0.
            in_range(real.is_finite(), Value::Real(real + 0.0))
        }
        (Value::Bytes(bytes), Type::Decimal(precision, scale)) => {
            let decimal = Decimal::load(bytes);
            let fitted = decimal.fixed(precision, scale)?;
            Ok(if decimal.exponent >= fitted.exponent { value } else { fitted.store() })
        }
        (Value::Bytes(bytes), Type::FloatingDecimal) => {
            Ok(Decimal::load(bytes).decimal128()?.store())
        }
        (Value::Bytes(bytes), Type::Vector(dimension)) => {
            special::check_vector(bytes, dimension).map(|()| value)
        }
        (Value::Bytes(bytes), Type::SmallDecimal) => {
            Ok(Decimal::load(bytes).floating(16, -368, 385)?.store())
        }
        (Value::Bytes(bytes), Type::Text(_, limit) | Type::Binary(limit))
            if bytes.len() > limit.into() =>
        {
            let national = matches!(to, Type::Text(kind, _) if kind >= TextKind::NChar);
            if national && text::length(bytes) <= limit.into() {
                return Ok(value);
            }
            VALUE_TOO_LARGE.fail(format!("longer than {}({limit})", to.name()))
        }
        (Value::Bytes(bytes), Type::Text(TextKind::Alphanum, length)) if text::is_digits(bytes) => {
            Ok(Value::Bytes([&vec![b'0'; usize::from(length) - bytes.len()], &bytes[..]].concat()))
        }
        _ => Ok(value),
    }
}

pub fn display(value: &Value, kind: Type) -> String {
    match (value, kind) {
        (Value::Null, _) => "NULL".to_owned(),
        (Value::Int(int), Type::Boolean) => (*int != 0).to_string(),
        (Value::Int(int), _) if kind.is_datetime() => {
            datetime::format(*int, kind, datetime::default_format(kind))
        }
        (Value::Int(int), _) => int.to_string(),
        (Value::Real(real), Type::Real) => (*real as f32).to_string(),
        (Value::Real(real), _) => real.to_string(),
        (Value::Bytes(bytes), Type::Decimal(_, scale)) => {
            Decimal::load(bytes).big().with_scale(scale.into()).to_plain_string()
        }
        (Value::Bytes(bytes), _) if kind.is_decimal() => {
            Decimal::load(bytes).big().to_plain_string()
        }
        (Value::Bytes(bytes), Type::Vector(_)) => special::display_vector(bytes),
        (Value::Bytes(bytes), _) if kind.is_binary() || kind.is_spatial() => {
            hex::encode_upper(bytes)
        }
        (Value::Bytes(bytes), _) => text::to_string(bytes),
    }
}
