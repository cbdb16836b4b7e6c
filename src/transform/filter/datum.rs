//! The values that a filter computes with.

use std::cmp::Ordering;
use std::sync::Arc;

use bigdecimal::{BigDecimal, ToPrimitive};
use spile_api::{ColumnType, Timestamp, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    Text,
    Bytes,
    /// A date is its midnight.
    Timestamp,
    Time,
}

impl Kind {
    pub fn of(column: ColumnType) -> Self {
        match column {
            ColumnType::Boolean => Self::Boolean,
            ColumnType::Text => Self::Text,
            ColumnType::Bytes => Self::Bytes,
            ColumnType::Time => Self::Time,
            ColumnType::Date | ColumnType::SecondTimestamp | ColumnType::Timestamp => {
                Self::Timestamp
            }
            _ => Self::Number,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Datum {
    Null,
    Boolean(bool),
    Exact(BigDecimal),
    Approximate(f64),
    /// In UTF-16 units, which is how HANA counts and orders text.
    Text(Arc<[u16]>),
    Bytes(Arc<[u8]>),
    /// A number that orders as the date or time does.
    Moment(i128),
}

impl From<&Value> for Datum {
    fn from(value: &Value) -> Self {
        let moment = |Timestamp { date, second, ticks }| {
            let day =
                (i128::from(date.year) * 100 + i128::from(date.month)) * 100 + i128::from(date.day);
            Self::Moment((day * 100_000 + i128::from(second)) * 10_000_000 + i128::from(ticks))
        };
        match value {
            Value::Null | Value::Unavailable => Self::Null,
            Value::Boolean(value) => Self::Boolean(*value),
            Value::Int(number) => Self::Exact(number.into()),
            Value::Decimal { unscaled, scale } => {
                Self::Exact(BigDecimal::new((*unscaled).into(), (*scale).into()))
            }
            Value::Float32(number) => Self::Approximate((*number).into()),
            Value::Float64(number) => Self::Approximate(*number),
            Value::Text(text) => Self::text(text),
            Value::Utf16(units) => Self::Text(units[..].into()),
            Value::Bytes(bytes) => Self::Bytes(bytes[..].into()),
            Value::Date(date) => moment(Timestamp { date: *date, second: 0, ticks: 0 }),
            Value::Time(time) => Self::Moment(time.0.into()),
            Value::Timestamp(time) => moment(*time),
        }
    }
}

impl Datum {
    pub fn text(text: &str) -> Self {
        Self::Text(text.encode_utf16().collect())
    }

    pub fn truth(value: Option<bool>) -> Self {
        value.map_or(Self::Null, Self::Boolean)
    }

    pub fn as_truth(&self) -> Option<bool> {
        if let Self::Boolean(value) = self { Some(*value) } else { None }
    }

    pub fn as_units(&self) -> Option<&[u16]> {
        if let Self::Text(units) = self { Some(units) } else { None }
    }

    pub fn as_float(&self) -> Option<f64> {
        match self {
            Self::Exact(number) => number.to_f64(),
            Self::Approximate(number) => Some(*number),
            _ => None,
        }
    }

    /// `None` if either is NULL.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => a.partial_cmp(b),
            (Self::Exact(a), Self::Exact(b)) => a.partial_cmp(b),
            (Self::Moment(a), Self::Moment(b)) => a.partial_cmp(b),
            (Self::Boolean(a), Self::Boolean(b)) => a.partial_cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.partial_cmp(b),
            _ => self.as_float()?.partial_cmp(&other.as_float()?),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wildcard {
    Any,
    One,
    Unit(u16),
}

pub fn like_pattern(pattern: &[u16], escape: Option<u16>) -> Vec<Wildcard> {
    let mut units = pattern.iter().copied();
    let wildcard = || {
        Some(match units.next()? {
            unit if Some(unit) == escape => Wildcard::Unit(units.next().unwrap_or(unit)),
            0x25 => Wildcard::Any,
            0x5f => Wildcard::One,
            unit => Wildcard::Unit(unit),
        })
    };
    std::iter::from_fn(wildcard).collect()
}

/// Only the last `%` is ever tried again, so it takes no longer than text times pattern.
pub fn is_like(text: &[u16], pattern: &[Wildcard]) -> bool {
    let (mut at, mut next, mut retry) = (0, 0, None);
    while at < text.len() {
        match (pattern.get(next), retry) {
            (Some(Wildcard::Any), _) => (next, retry) = (next + 1, Some((at, next + 1))),
            (Some(wildcard), _) if [Wildcard::One, Wildcard::Unit(text[at])].contains(wildcard) => {
                (at, next) = (at + 1, next + 1)
            }
            (_, Some((start, after))) => {
                (at, next, retry) = (start + 1, after, Some((start + 1, after)))
            }
            (_, None) => return false,
        }
    }
    pattern[next..].iter().all(|wildcard| *wildcard == Wildcard::Any)
}
