//! Results and metadata, in the data format that the session agreed on.

use rusqlite::types::ValueRef;

use super::packet::put_prefixed;
use crate::bind::Field;
use crate::error::{Result, UNSUPPORTED};
use crate::types::datetime::{self, Civil};
use crate::types::decimal::Decimal;
use crate::types::{TextKind, Type, text};

pub mod code {
    pub const TINYINT: u8 = 1;
    pub const SMALLINT: u8 = 2;
    pub const INTEGER: u8 = 3;
    pub const BIGINT: u8 = 4;
    pub const DECIMAL: u8 = 5;
    pub const REAL: u8 = 6;
    pub const DOUBLE: u8 = 7;
    pub const CHAR: u8 = 8;
    pub const VARCHAR: u8 = 9;
    pub const NCHAR: u8 = 10;
    pub const NVARCHAR: u8 = 11;
    pub const BINARY: u8 = 12;
    pub const VARBINARY: u8 = 13;
    pub const DATE: u8 = 14;
    pub const TIME: u8 = 15;
    pub const TIMESTAMP: u8 = 16;
    pub const CLOB: u8 = 25;
    pub const NCLOB: u8 = 26;
    pub const BLOB: u8 = 27;
    pub const BOOLEAN: u8 = 28;
    pub const STRING: u8 = 29;
    pub const NSTRING: u8 = 30;
    pub const BSTRING: u8 = 33;
    pub const SHORTTEXT: u8 = 52;
    pub const ALPHANUM: u8 = 55;
    pub const LONGDATE: u8 = 61;
    pub const SECONDDATE: u8 = 62;
    pub const DAYDATE: u8 = 63;
    pub const SECONDTIME: u8 = 64;
    pub const FIXED16: u8 = 76;
    pub const FIXED8: u8 = 81;
    pub const FIXED12: u8 = 82;
}

pub const DECIMAL_BIAS: i32 = 6176;
pub const DECIMAL_MANTISSA_BITS: u32 = 113;
pub const LOB_NULL: u8 = 1;
pub const LOB_HAS_DATA: u8 = 2;
pub const LOB_ENDS: u8 = 4;
const MANDATORY: u8 = 1;
const OPTIONAL: u8 = 2;
const NO_NAME: [u8; 4] = [0xFF; 4];

/// The type, width and NULL value of a date or time that is sent as a count.
pub fn counted(code: u8) -> Option<(Type, usize, i64)> {
    match code {
        code::LONGDATE => Some((Type::Timestamp, 8, 3_155_380_704_000_000_001)),
        code::SECONDDATE => Some((Type::SecondDate, 8, 315_538_070_401)),
        code::DAYDATE => Some((Type::Date, 4, 3_652_062)),
        code::SECONDTIME => Some((Type::Time, 4, 86_402)),
        _ => None,
    }
}

/// The width of an integer or a fixed decimal.
pub fn integer_width(code: u8) -> Option<usize> {
    match code {
        code::TINYINT => Some(1),
        code::SMALLINT => Some(2),
        code::INTEGER => Some(4),
        code::BIGINT | code::FIXED8 => Some(8),
        code::FIXED12 => Some(12),
        code::FIXED16 => Some(16),
        _ => None,
    }
}

#[derive(Clone, Copy)]
pub struct Format(pub i32);

impl Format {
    pub const LATEST: i32 = 8;

    fn code(self, kind: Type) -> u8 {
        match (kind, self.0) {
            (Type::TinyInt, _) | (Type::Boolean, ..7) => code::TINYINT,
            (Type::Boolean, _) => code::BOOLEAN,
            (Type::SmallInt, _) => code::SMALLINT,
            (Type::Integer, _) => code::INTEGER,
            (Type::BigInt, _) => code::BIGINT,
            (Type::Decimal(..=18, _), 8..) => code::FIXED8,
            (Type::Decimal(..=28, _), 8..) => code::FIXED12,
            (Type::Decimal(..), 8..) => code::FIXED16,
            (Type::Decimal(..) | Type::SmallDecimal | Type::FloatingDecimal, _) => code::DECIMAL,
            (Type::Real, _) => code::REAL,
            (Type::Double, _) => code::DOUBLE,
            (Type::Text(TextKind::Char, _), _) => code::CHAR,
            (Type::Text(TextKind::Varchar, _), _) => code::VARCHAR,
            (Type::Text(TextKind::NChar, _), _) => code::NCHAR,
            (Type::Text(TextKind::ShortText, _), 4..) => code::SHORTTEXT,
            (Type::Text(TextKind::Alphanum, _), 4..) => code::ALPHANUM,
            (Type::Text(..) | Type::Null, _) => code::NVARCHAR,
            (Type::Binary(_) | Type::Point | Type::Geometry | Type::Vector(_) | Type::Array, _) => {
                code::VARBINARY
            }
            (Type::FullText | Type::NClob, _) => code::NCLOB,
            (Type::Blob, _) => code::BLOB,
            (Type::Date, ..4) => code::DATE,
            (Type::Time, ..4) => code::TIME,
            (Type::SecondDate | Type::Timestamp, ..4) => code::TIMESTAMP,
            (Type::Date, _) => code::DAYDATE,
            (Type::Time, _) => code::SECONDTIME,
            (Type::SecondDate, _) => code::SECONDDATE,
            (Type::Timestamp, _) => code::LONGDATE,
        }
    }

    pub fn fields(self, fields: &[Field]) -> Vec<u8> {
        let (mut out, mut names) = (Vec::new(), Vec::new());
        for field in fields {
            let (length, scale) = sizes(field.kind);
            let name = (names.len() as u32).to_le_bytes();
            out.extend([if field.nullable { OPTIONAL } else { MANDATORY }, self.code(field.kind)]);
            out.extend([scale, length, [0; 2]].as_flattened());
            out.extend([NO_NAME, NO_NAME, name, name].as_flattened());
            put_prefixed(&mut names, Some(&cesu8::to_cesu8(&field.name)));
        }
        [out, names].concat()
    }

    pub fn parameters(self, kinds: &[Type]) -> Vec<u8> {
        const INPUT: u8 = 1;
        let described = kinds.iter().flat_map(|kind| {
            let (length, scale) = sizes(*kind);
            [&[OPTIONAL, self.code(*kind), INPUT, 0][..], &NO_NAME, &length, &scale, &[0; 4]]
                .concat()
        });
        described.collect()
    }

    pub fn value(self, out: &mut Vec<u8>, kind: Type, value: ValueRef) -> Result<()> {
        if kind == Type::Array {
            return UNSUPPORTED.fail("the simulator does not send arrays");
        }
        let code = self.code(kind);
        let int = value.as_i64().ok();
        let real = value.as_f64().ok();
        let bytes = value.as_bytes().ok();
        if let Some(width) = integer_width(code) {
            let number = match (bytes, kind) {
                (Some(bytes), Type::Decimal(precision, scale)) => {
                    Some(Decimal::load(bytes).fixed(precision, scale)?.mantissa)
                }
                _ => int.map(i128::from),
            };
            out.push(number.is_some().into());
            if let Some(number) = number {
                out.extend_from_slice(&number.to_le_bytes()[..width]);
            }
        } else if let Some((_, width, null)) = counted(code) {
            out.extend_from_slice(&int.unwrap_or(null).to_le_bytes()[..width]);
        } else {
            match code {
                code::BOOLEAN => out.push(int.map_or(1, |flag| 2 * flag as u8)),
                code::REAL => {
                    out.extend(real.map_or([0xFF; 4], |real| (real as f32).to_le_bytes()))
                }
                code::DOUBLE => out.extend(real.map_or([0xFF; 8], f64::to_le_bytes)),
                code::DECIMAL => out.extend(floating_decimal(bytes)?.to_le_bytes()),
                code::ALPHANUM => {
                    put_prefixed(out, bytes.map(|bytes| alphanum(bytes, kind)).as_deref())
                }
                code::NCLOB | code::BLOB => lob(out, kind, bytes),
                code::DATE | code::TIME | code::TIMESTAMP => calendar(out, kind, int),
                _ => put_prefixed(out, bytes),
            }
        }
        Ok(())
    }
}

/// Length and scale. The largest scale stands for a floating one.
fn sizes(kind: Type) -> ([u8; 2], [u8; 2]) {
    let length = i16::try_from(kind.length()).unwrap_or(-1);
    let scale =
        kind.scale().map_or(if kind.is_decimal() { i16::MAX } else { 0 }, |scale| scale as i16);
    (length.to_le_bytes(), scale.to_le_bytes())
}

/// The first byte has the column's length, and a flag for digits, which the client pads again.
fn alphanum(bytes: &[u8], kind: Type) -> Vec<u8> {
    let digits = text::is_digits(bytes);
    let zeros = if digits { bytes.iter().take_while(|byte| **byte == b'0').count() } else { 0 };
    let kept = &bytes[zeros.min(bytes.len().saturating_sub(1))..];
    [&[u8::from(digits) << 7 | kind.length() as u8], kept].concat()
}

fn floating_decimal(stored: Option<&[u8]>) -> Result<u128> {
    let Some(stored) = stored else { return Ok(0x70 << 120) };
    let decimal = Decimal::load(stored).decimal128()?;
    let exponent = ((decimal.exponent + DECIMAL_BIAS) as u128) << DECIMAL_MANTISSA_BITS;
    Ok(u128::from(decimal.mantissa < 0) << 127 | exponent | decimal.mantissa.unsigned_abs())
}

/// The whole value goes with the row, so the client never needs the locator.
fn lob(out: &mut Vec<u8>, kind: Type, bytes: Option<&[u8]>) {
    out.push(if kind == Type::Blob { 1 } else { 3 });
    let Some(bytes) = bytes else { return out.push(LOB_NULL) };
    let characters = if kind == Type::Blob { bytes.len() } else { text::length(bytes) };
    out.extend([LOB_HAS_DATA | LOB_ENDS, 0, 0]);
    out.extend(
        [characters, bytes.len(), 0].map(|number| (number as u64).to_le_bytes()).as_flattened(),
    );
    out.extend((bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

/// The forms before data format 4, which have milliseconds and no empty value.
fn calendar(out: &mut Vec<u8>, kind: Type, stored: Option<i64>) {
    let bytes = stored.filter(|stored| *stored != 0).map_or([0; 8], |stored| {
        let [year, month, day, hour, minute, second, ticks] =
            Civil::from_ticks(datetime::ticks(stored, kind)).fields();
        let date = year | 0x8000 | (month - 1) << 16 | day << 24;
        let time = hour | 0x80 | minute << 8 | (second * 1000 + ticks / 10_000) << 16;
        (date | time << 32).to_le_bytes()
    });
    out.extend_from_slice(match kind {
        Type::Date => &bytes[..4],
        Type::Time => &bytes[4..],
        _ => &bytes,
    });
}
