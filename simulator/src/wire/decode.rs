//! The parameters of a request.

use super::encode::{DECIMAL_BIAS, DECIMAL_MANTISSA_BITS, LOB_ENDS, code, counted, integer_width};
use super::packet::{Bytes, Part};
use crate::engine::session::Argument;
use crate::error::{BAD_DATE, PROTOCOL, Result, UNSUPPORTED};
use crate::types::convert::fit;
use crate::types::decimal::Decimal;
use crate::types::{MAX_LENGTH, Type, Value, datetime, text};

const NULL: Argument = (Value::Null, Type::Null);
const NULL_FLAG: u8 = 0x80;

/// One set of arguments for each row of the part.
pub fn arguments(part: Part, declared: &[Type]) -> Result<Vec<Vec<Argument>>> {
    let mut reader = Reader { whole: part.data.0, rest: part.data, lob_bytes: 0 };
    let mut batch = Vec::new();
    for _ in 0..part.count {
        batch.push(declared.iter().map(|kind| reader.argument(*kind)).collect::<Result<_>>()?);
        // The data of a row's LOBs follows the row.
        reader.rest.take(std::mem::take(&mut reader.lob_bytes))?;
    }
    Ok(batch)
}

/// Accepts UTF-8 too.
pub fn text(bytes: &[u8]) -> Value {
    Value::Bytes(if bytes.is_ascii() {
        bytes.to_vec()
    } else {
        text::from_units(&text::units(bytes))
    })
}

struct Reader<'a> {
    whole: &'a [u8],
    rest: Bytes<'a>,
    lob_bytes: usize,
}

impl<'a> Reader<'a> {
    fn argument(&mut self, declared: Type) -> Result<Argument> {
        let rest = &mut self.rest;
        let code = rest.byte()?;
        if let Some((kind, width, null)) = counted(code) {
            return match rest.signed(width)? as i64 {
                count if count == null => Ok(NULL),
                count if (0..null).contains(&count) => Ok((Value::Int(count), kind)),
                _ => BAD_DATE.fail("out of range"),
            };
        }
        Ok(match (code, integer_width(code)) {
            (0 | NULL_FLAG.., _) => NULL,
            (code::TINYINT, _) => (Value::Int(rest.byte()?.into()), Type::TinyInt),
            (..=code::BIGINT, Some(width)) => {
                (Value::Int(rest.signed(width)? as i64), Type::BigInt)
            }
            (_, Some(width)) => {
                let decimal = Decimal::new(rest.signed(width)?, -declared.scale().unwrap_or(0));
                (Decimal::from_big(decimal.big())?.store(), Type::FloatingDecimal)
            }
            (code::DECIMAL, _) => {
                let bits = rest.signed(16)?;
                let mantissa = bits & ((1 << DECIMAL_MANTISSA_BITS) - 1);
                let exponent = (bits >> DECIMAL_MANTISSA_BITS & 0x3FFF) as i32 - DECIMAL_BIAS;
                let decimal = Decimal::new(if bits < 0 { -mantissa } else { mantissa }, exponent);
                (decimal.decimal128()?.store(), Type::FloatingDecimal)
            }
            (code::REAL, _) => float(f32::from_bits(rest.signed(4)? as u32).into(), Type::Real)?,
            (code::DOUBLE, _) => float(f64::from_bits(rest.signed(8)? as u64), Type::Double)?,
            (code::BOOLEAN, _) => match rest.byte()? {
                1 => NULL,
                flag => (Value::Int((flag != 0).into()), Type::Boolean),
            },
            (code::CHAR..=code::NVARCHAR | code::STRING | code::NSTRING, _) => {
                rest.prefixed()?.map_or(NULL, |bytes| (text(bytes), Type::STRING))
            }
            (code::BINARY | code::VARBINARY | code::BSTRING, _) => match rest.prefixed()? {
                // Bytes for a text parameter are its CESU-8.
                Some(bytes) if declared.is_text() => (text(bytes), Type::STRING),
                Some(bytes) => (Value::Bytes(bytes.to_vec()), Type::Binary(MAX_LENGTH)),
                None => NULL,
            },
            (code::CLOB | code::NCLOB, _) => (text(self.lob()?), Type::NClob),
            (code::BLOB, _) => (Value::Bytes(self.lob()?.to_vec()), Type::Blob),
            (code::DATE, _) => calendar(rest.signed(4)?, Type::Date)?,
            (code::TIME, _) => calendar(rest.signed(4)? << 32, Type::Time)?,
            (code::TIMESTAMP, _) => calendar(rest.signed(8)?, Type::Timestamp)?,
            _ => return PROTOCOL.fail(format!("parameter of type {code}")),
        })
    }

    fn lob(&mut self) -> Result<&'a [u8]> {
        let options = self.rest.byte()?;
        let (length, position) = (self.rest.unsigned(4)?, self.rest.unsigned(4)?);
        if options & LOB_ENDS == 0 {
            return UNSUPPORTED.fail("the simulator takes a LOB only within one request");
        }
        self.lob_bytes += length;
        let mut data = Bytes(self.whole);
        data.take(position.saturating_sub(1))?;
        data.take(length)
    }
}

fn float(real: f64, kind: Type) -> Result<Argument> {
    Ok((fit(Value::Real(real), kind)?, kind))
}

/// The forms before data format 4: a date in the low half, a time in the high one.
fn calendar(bits: i128, kind: Type) -> Result<Argument> {
    let field = |shift: u32, mask: i64| (bits >> shift) as i64 & mask;
    let (year, month, day) = (field(0, 0x3FFF), field(16, 0xFF) + 1, field(24, 0xFF));
    let (second, ticks) = (field(48, 0xFFFF) / 1000, field(48, 0xFFFF) % 1000 * 10_000);
    let (hour, minute, second, ticks) = match kind {
        Type::Date => (0, 0, 0, 0),
        _ => (field(32, 0x7F), field(40, 0xFF), second, ticks),
    };
    let stored = datetime::from_fields([year, month, day, hour, minute, second, ticks], kind);
    Ok((Value::Int(stored.ok_or_else(|| BAD_DATE.with("no such day or time"))?), kind))
}
