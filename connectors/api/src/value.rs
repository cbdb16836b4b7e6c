//! Exact column values.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Holds up to 24 bytes in place, as most of an ERP's values fit there. A row then passes between
/// threads in one allocation.
pub type Text = compact_str::CompactString;

/// Row stores number the variants in this order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Null,
    /// Text or bytes that were not recorded and can no longer be read.
    Unavailable,
    Boolean(bool),
    Int(i64),
    /// `unscaled` × 10^-`scale`. In a column with a fixed scale, `scale` is that one.
    Decimal {
        unscaled: i128,
        scale: i16,
    },
    Float32(f32),
    Float64(f64),
    Text(Text),
    /// Text that holds a lone surrogate, which a `String` cannot.
    Utf16(Vec<u16>),
    Bytes(Vec<u8>),
    Date(Date),
    Time(Time),
    Timestamp(Timestamp),
}

impl Value {
    /// What stands for [`Self::Unavailable`] in messages.
    pub const PLACEHOLDER: &str = "__debezium_unavailable_value";
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_text(&self, text: &str) -> bool {
        self.as_text() == Some(text)
    }

    /// The memory that this value occupies.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) if text.is_heap_allocated() => text.len(),
                Self::Utf16(units) => units.len() * 2,
                Self::Bytes(bytes) => bytes.len(),
                _ => 0,
            }
    }
}

/// The value as SQL spells it, without quotes. Lone surrogates show as `\u` escapes.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Unavailable => f.write_str(Self::PLACEHOLDER),
            Self::Boolean(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Decimal { unscaled, scale } => {
                let mut text = Vec::new();
                write_decimal(&mut text, *unscaled, *scale);
                f.write_str(&String::from_utf8_lossy(&text))
            }
            Self::Float32(value) => write!(f, "{value:?}"),
            Self::Float64(value) => write!(f, "{value:?}"),
            Self::Text(text) => f.write_str(text),
            Self::Utf16(units) => {
                char::decode_utf16(units.iter().copied()).try_for_each(|unit| match unit {
                    Ok(character) => character.fmt(f),
                    Err(lone) => write!(f, "\\u{:04x}", lone.unpaired_surrogate()),
                })
            }
            Self::Bytes(bytes) => f.write_str(&hex::encode_upper(bytes)),
            Self::Date(date) => date.fmt(f),
            Self::Time(time) => time.fmt(f),
            Self::Timestamp(timestamp) => timestamp.fmt(f),
        }
    }
}

/// Appends a decimal in plain notation, never with an exponent.
pub fn write_decimal(out: &mut Vec<u8>, unscaled: i128, scale: i16) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs()).as_bytes();
    let places = usize::from(scale.unsigned_abs());
    if unscaled < 0 {
        out.push(b'-');
    }
    if scale <= 0 {
        out.extend_from_slice(digits);
        out.resize(out.len() + if unscaled == 0 { 0 } else { places }, b'0');
    } else {
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        out.push(b'.');
        out.resize(out.len() + places - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// A date as the source spells it. Before October 1582 that can be a Julian leap day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Date {
    pub year: u16,
    pub month: u8,
    pub day: u8,
}

impl Date {
    /// HANA's empty date, which is a value and not NULL.
    pub const EMPTY: Self = Self { year: 0, month: 0, day: 0 };

    /// The same year, month and day in the ISO calendar, if it has that day.
    /// The empty date becomes 0000-12-31, the day before the first real one.
    pub fn to_iso(self) -> Option<Self> {
        let julian_leap_day = (self.month, self.day) == (2, 29)
            && self.year.is_multiple_of(100)
            && !self.year.is_multiple_of(400);
        match self {
            Self::EMPTY => Some(Self { year: 0, month: 12, day: 31 }),
            _ if julian_leap_day => None,
            _ => Some(self),
        }
    }

    /// Days from 1970-01-01 to [`Self::to_iso`].
    pub fn epoch_days(self) -> Option<i32> {
        let Self { year, month, day } = self.to_iso()?;
        // Years that begin in March end with their leap day.
        let year = i32::from(year) - i32::from(month <= 2);
        let day_of_year = (153 * ((i32::from(month) + 9) % 12) + 2) / 5 + i32::from(day) - 1;
        Some(year * 365 + year / 4 - year / 100 + year / 400 + day_of_year - 719_468)
    }

    pub fn text(self) -> [u8; 10] {
        let mut text = *b"0000-00-00";
        put_digits(&mut text[..4], self.year.into());
        put_digits(&mut text[5..7], self.month.into());
        put_digits(&mut text[8..], self.day.into());
        text
    }
}

/// Seconds since midnight, up to and including 24:00:00.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Time(pub i32);

impl Time {
    /// HANA's empty time, which is a value and not NULL.
    pub const EMPTY: Self = Self(-1);

    /// `None` for the empty time.
    pub fn text(self) -> Option<[u8; 8]> {
        u32::try_from(self.0).ok().map(clock_text)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timestamp {
    pub date: Date,
    /// Seconds since midnight.
    pub second: u32,
    /// Units of 100 nanoseconds within the second.
    pub ticks: u32,
}

impl Timestamp {
    /// In UTC, within the years 1 to 9999.
    pub fn from_epoch_ms(time_ms: i64) -> Option<Self> {
        let span = jiff::SignedDuration::from_millis(time_ms);
        let time = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0).checked_add(span).ok()?;
        let year = u16::try_from(time.year()).ok().filter(|year| *year > 0)?;
        Some(Self {
            date: Date { year, month: time.month() as u8, day: time.day() as u8 },
            second: (time.hour() as u32 * 60 + time.minute() as u32) * 60 + time.second() as u32,
            ticks: time.subsec_nanosecond() as u32 / 100,
        })
    }

    /// Whole seconds since 1970, reading the value as UTC.
    pub fn epoch_seconds(self) -> Option<i64> {
        Some(i64::from(self.date.epoch_days()?) * 86_400 + i64::from(self.second))
    }

    /// The first 19 bytes hold the whole seconds.
    pub fn text(self) -> [u8; 27] {
        let mut text = *b"0000-00-00 00:00:00.0000000";
        text[..10].copy_from_slice(&self.date.text());
        text[11..19].copy_from_slice(&clock_text(self.second));
        put_digits(&mut text[20..], self.ticks);
        text
    }
}

/// Nanoseconds since 1970.
pub fn now_ns() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64
}

fn clock_text(second: u32) -> [u8; 8] {
    let mut text = *b"00:00:00";
    put_digits(&mut text[..2], second / 3600);
    put_digits(&mut text[3..5], second / 60 % 60);
    put_digits(&mut text[6..], second % 60);
    text
}

fn put_digits(field: &mut [u8], mut number: u32) {
    for digit in field.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().escape_ascii().fmt(f)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().map_or(Ok(()), |text| text.escape_ascii().fmt(f))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().escape_ascii().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_written_plainly() {
        let nines = "9".repeat(38);
        for (unscaled, scale, text) in [
            (1234, 2, "12.34"),
            (-1, 2, "-0.01"),
            (0, 2, "0.00"),
            (12, 2, "0.12"),
            (15, -3, "15000"),
            (0, -3, "0"),
            (10_i128.pow(38) - 1, 0, &nines),
        ] {
            assert_eq!(Value::Decimal { unscaled, scale }.to_string(), text);
        }
    }

    #[test]
    fn a_short_text_takes_no_memory_beyond_its_value() {
        let sizes = [24, 25].map(|length| Value::Text("a".repeat(length).into()).size());
        assert_eq!(sizes, [32, 57]);
    }

    #[test]
    fn dates_count_days_in_the_iso_calendar() {
        for ((year, month, day), days) in [
            ((1970, 1, 1), Some(0)),
            ((2024, 2, 29), Some(19_782)),
            ((2000, 2, 29), Some(11_016)),
            ((1, 1, 1), Some(-719_162)),
            ((9999, 12, 31), Some(2_932_896)),
            ((0, 0, 0), Some(-719_163)),
            ((1500, 2, 29), None),
        ] {
            assert_eq!(Date { year, month, day }.epoch_days(), days, "{year}-{month}-{day}");
        }
    }
}
