//! Turns the driver's values into exact ones.

use std::mem::take;

use bigdecimal::ToPrimitive;
use hdbconnect_async::{HdbResult, HdbValue, TypeId};
use serde::Serialize;
use spile_api::{Date, Row, Time, Timestamp, Value};

/// Far above what a broker takes in one record.
pub(crate) const MAX_LOB_BYTES: u64 = 64 << 20;
const TICKS_PER_SECOND: i64 = 10_000_000;
const SECONDS_PER_DAY: i64 = 86_400;
/// HANA's number for 1582-10-15, the first day that it counts in the Gregorian calendar.
const FIRST_GREGORIAN_DAY: i64 = 577_738;

pub(crate) fn is_lob(type_id: TypeId) -> bool {
    use TypeId::{BINTEXT, BLOB, BLOCATOR, CLOB, NCLOB, TEXT};
    matches!(type_id, CLOB | NCLOB | BLOB | BLOCATOR | TEXT | BINTEXT)
}

/// Puts each LOB's content in its place, unless it is too large.
pub(crate) async fn fetch_lobs(row: &mut hdbconnect_async::Row) -> HdbResult<()> {
    for index in 0..row.len() {
        row[index] = match std::mem::replace(&mut row[index], HdbValue::NULL) {
            HdbValue::ASYNC_NCLOB(lob) if lob.total_byte_length() <= MAX_LOB_BYTES => {
                HdbValue::STRING(lob.into_string().await?)
            }
            HdbValue::ASYNC_CLOB(lob) if lob.total_byte_length() <= MAX_LOB_BYTES => {
                HdbValue::STRING(lob.into_string().await?)
            }
            HdbValue::ASYNC_BLOB(lob) if lob.total_byte_length() <= MAX_LOB_BYTES => {
                HdbValue::BINARY(lob.into_bytes().await?)
            }
            other => other,
        };
    }
    Ok(())
}

/// The error is the index of a value that has no exact form.
pub(crate) fn row(mut driver_row: hdbconnect_async::Row) -> Result<Row, usize> {
    let mut row = Vec::with_capacity(driver_row.len());
    for index in 0..driver_row.len() {
        row.push(scalar(&mut driver_row[index]).ok_or(index)?);
    }
    Ok(row)
}

/// It takes the content and leaves the rest, as moving the driver's large values costs more.
#[inline(always)]
fn scalar(value: &mut HdbValue<'static>) -> Option<Value> {
    Some(match *value {
        HdbValue::STRING(ref mut text) => Value::Text(take(text).into()),
        HdbValue::NULL => Value::Null,
        HdbValue::BOOLEAN(value) => Value::Boolean(value),
        HdbValue::TINYINT(value) => Value::Int(value.into()),
        HdbValue::SMALLINT(value) => Value::Int(value.into()),
        HdbValue::INT(value) => Value::Int(value.into()),
        HdbValue::BIGINT(value) => Value::Int(value),
        HdbValue::DECIMAL(ref decimal) => {
            let (unscaled, scale) = decimal.as_bigint_and_scale();
            Value::Decimal { unscaled: unscaled.to_i128()?, scale: scale.try_into().ok()? }
        }
        HdbValue::REAL(value) => Value::Float32(value),
        HdbValue::DOUBLE(value) => Value::Float64(value),
        HdbValue::DBSTRING(ref bytes) => Value::Utf16(utf16_units(bytes)?),
        HdbValue::BINARY(ref mut bytes)
        | HdbValue::GEOMETRY(ref mut bytes)
        | HdbValue::POINT(ref mut bytes) => Value::Bytes(take(bytes)),
        HdbValue::DAYDATE(ref day) => Value::Date(date(wire_number(day)?)),
        HdbValue::SECONDTIME(ref time) => Value::Time(Time(wire_number(time)? as i32 - 1)),
        HdbValue::SECONDDATE(ref time) => Value::Timestamp(timestamp(wire_number(time)?, 1)),
        HdbValue::LONGDATE(ref time) => {
            Value::Timestamp(timestamp(wire_number(time)?, TICKS_PER_SECOND))
        }
        _ => return None,
    })
}

/// The driver shows the empty date as 0001-01-01. Only its serialized form tells them apart.
fn wire_number(value: &impl Serialize) -> Option<i64> {
    serde_json::to_value(value).ok()?.as_i64()
}

/// Day 1 is 0001-01-01 of the Julian calendar, and day 0 the empty date.
fn date(day_number: i64) -> Date {
    if day_number == 0 {
        return Date::EMPTY;
    }
    // Days since 0000-03-01, with the leap days that the Gregorian calendar drops put back.
    let mut days = day_number + 305;
    if day_number >= FIRST_GREGORIAN_DAY {
        let centuries = (4 * (days - 2) + 3) / 146_097;
        days += centuries - centuries / 4 - 2;
    }
    let year = (4 * days + 3) / 1461;
    let day_of_year = days - year * 1461 / 4;
    let month = (5 * day_of_year + 2) / 153;
    Date {
        year: (year + month / 10) as u16,
        month: ((month + 2) % 12 + 1) as u8,
        day: (day_of_year - (153 * month + 2) / 5 + 1) as u8,
    }
}

fn timestamp(number: i64, per_second: i64) -> Timestamp {
    if number == 0 {
        return Timestamp { date: Date::EMPTY, second: 0, ticks: 0 };
    }
    let (seconds, ticks) = ((number - 1) / per_second, (number - 1) % per_second);
    Timestamp {
        date: date(seconds / SECONDS_PER_DAY + 1),
        second: (seconds % SECONDS_PER_DAY) as u32,
        ticks: ticks as u32,
    }
}

/// Reads CESU-8, in which every UTF-16 unit stands alone, without pairing surrogates.
fn utf16_units(mut bytes: &[u8]) -> Option<Vec<u16>> {
    let mut units = Vec::with_capacity(bytes.len());
    let low = |byte: u8| u16::from(byte & 0x3f);
    while !bytes.is_empty() {
        let (unit, length) = match *bytes {
            [a @ ..0x80, ..] => (a.into(), 1),
            [a @ 0xc2..0xe0, b @ 0x80..0xc0, ..] => (low(a) << 6 | low(b), 2),
            [a @ 0xe0..0xf0, b @ 0x80..0xc0, c @ 0x80..0xc0, ..] => {
                (u16::from(a & 0x0f) << 12 | low(b) << 6 | low(c), 3)
            }
            _ => return None,
        };
        units.push(unit);
        bytes = &bytes[length..];
    }
    Some(units)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn day_numbers_follow_the_calendar_change() {
        for (number, text) in [
            (0, "0000-00-00"),
            (1, "0001-01-01"),
            (547_569, "1500-02-29"),
            (577_737, "1582-10-04"),
            (577_738, "1582-10-15"),
            (719_165, "1970-01-01"),
            (3_652_061, "9999-12-31"),
        ] {
            assert_eq!(date(number).to_string(), text);
        }
    }

    #[test]
    fn every_gregorian_day_follows_the_one_before() {
        for number in FIRST_GREGORIAN_DAY..=3_652_061 {
            assert_eq!(date(number).epoch_days(), Some(number as i32 - 719_165));
        }
    }

    #[test]
    fn the_last_timestamp_keeps_seven_digits() {
        let last = timestamp(3_155_380_704_000_000_000, TICKS_PER_SECOND);
        assert_eq!(last.to_string(), "9999-12-31 23:59:59.9999999");
    }

    #[test]
    fn a_lone_surrogate_is_kept_and_other_bytes_are_refused() {
        assert_eq!(utf16_units(b"a\xc3\xa4\xed\xa0\xbd"), Some(vec![0x61, 0xe4, 0xd83d]));
        assert_eq!(utf16_units(b"a\xe4"), None);
    }
}
