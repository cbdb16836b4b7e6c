//! Reads a value of a column from text, as users write it in filters, scripts and samples.

use std::sync::LazyLock;

use crate::{ColumnType, Date, Time, Timestamp, Value};
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use regex::Regex;

/// Beyond any floating decimal's, and small enough to scale by.
const MAX_EXPONENT: u64 = 6200;

static MOMENT: LazyLock<Regex> = LazyLock::new(|| {
    let date = r"(?<year>[0-9]{4})-?(?<month>[0-9]{2})-?(?<day>[0-9]{2})";
    let time = r"(?<hour>[0-9]{2}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2})(?:\.(?<fraction>[0-9]{1,7}))?)?";
    Regex::new(&format!("^(?:{date})?[ T]?(?:{time})?$")).expect("the pattern is valid")
});

pub fn number(text: &str) -> Option<BigDecimal> {
    let number: BigDecimal =
        Some(text.trim()).filter(|text| text.len() < 2 * MAX_EXPONENT as usize)?.parse().ok()?;
    (number.fractional_digit_count().unsigned_abs() <= MAX_EXPONENT).then_some(number)
}

/// `None` if the column cannot hold it exactly, unless it may be rounded to the column's scale.
pub fn decimal(number: &BigDecimal, kind: ColumnType, round: bool) -> Option<Value> {
    let (fitted, precision) = match kind {
        ColumnType::Decimal { precision, scale } => {
            (number.with_scale_round(scale.into(), RoundingMode::HalfUp), precision)
        }
        _ => (number.normalized(), 38),
    };
    let fits = (round || fitted == *number) && fitted.digits() <= precision.into();
    let (unscaled, scale) = fits.then(|| fitted.into_bigint_and_scale())?;
    Some(Value::Decimal { unscaled: unscaled.to_i128()?, scale: scale.try_into().ok()? })
}

pub fn integer(number: i64, kind: ColumnType) -> Option<Value> {
    let fits = match kind {
        ColumnType::UInt8 => u8::try_from(number).is_ok(),
        ColumnType::Int16 => i16::try_from(number).is_ok(),
        ColumnType::Int32 => i32::try_from(number).is_ok(),
        _ => true,
    };
    fits.then_some(Value::Int(number))
}

/// The date if there is one, the seconds since midnight and the ticks.
fn moment(text: &str) -> Option<(Option<Date>, u32, u32)> {
    let parts = MOMENT.captures(text.trim())?;
    let part = |name| parts.name(name).and_then(|digits| digits.as_str().parse::<u32>().ok());
    let date = part("year").map(|year| Date {
        year: year as u16,
        month: part("month").unwrap_or(0) as u8,
        day: part("day").unwrap_or(0) as u8,
    });
    let exists = |date: Date| {
        let julian_leap_day = date.year < 1582 && date.to_iso().is_none();
        date == Date::EMPTY
            || (date.year > 0
                && (julian_leap_day
                    || jiff::civil::Date::new(date.year as i16, date.month as i8, date.day as i8)
                        .is_ok()))
    };
    let [hour, minute, second] = ["hour", "minute", "second"].map(|name| part(name).unwrap_or(0));
    let ticks = parts
        .name("fraction")
        .map_or(Some(0), |digits| format!("{:0<7}", digits.as_str()).parse().ok())?;
    (date.is_none_or(exists) && minute < 60 && second < 60).then_some((
        date,
        (hour * 60 + minute) * 60 + second,
        ticks,
    ))
}

/// The reverse of how a value is displayed. Bytes are in hex.
pub fn value(text: &str, kind: ColumnType) -> Option<Value> {
    Some(match kind {
        ColumnType::Text => Value::Text(text.into()),
        ColumnType::Bytes => Value::Bytes(hex::decode(text).ok()?),
        ColumnType::Boolean => Value::Boolean(text.trim().to_ascii_lowercase().parse().ok()?),
        ColumnType::UInt8 | ColumnType::Int16 | ColumnType::Int32 | ColumnType::Int64 => {
            integer(text.trim().parse().ok()?, kind)?
        }
        ColumnType::Decimal { .. } | ColumnType::FloatingDecimal => {
            decimal(&number(text)?, kind, false)?
        }
        ColumnType::Float32 => {
            Value::Float32(text.trim().parse().ok().filter(|number: &f32| number.is_finite())?)
        }
        ColumnType::Float64 => {
            Value::Float64(text.trim().parse().ok().filter(|number: &f64| number.is_finite())?)
        }
        ColumnType::Time if text.is_empty() => Value::Time(Time::EMPTY),
        ColumnType::Date
        | ColumnType::Time
        | ColumnType::SecondTimestamp
        | ColumnType::Timestamp => {
            match (moment(if text.is_empty() { "0000-00-00" } else { text })?, kind) {
                ((Some(date), 0, 0), ColumnType::Date) => Value::Date(date),
                ((None, second @ ..=86_400, 0), ColumnType::Time) => {
                    Value::Time(Time(second as i32))
                }
                ((Some(date), second @ ..86_400, ticks @ 0), ColumnType::SecondTimestamp)
                | ((Some(date), second @ ..86_400, ticks), ColumnType::Timestamp) => {
                    Value::Timestamp(Timestamp { date, second, ticks })
                }
                _ => return None,
            }
        }
    })
}
