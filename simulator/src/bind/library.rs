//! Functions with fixed parameter and result types.

use crate::error::{Result, STRING_TOO_LONG, TYPE_MISMATCH};
use crate::types::convert::fit;
use crate::types::datetime::{self, Civil};
use crate::types::{MAX_LENGTH, Type, Value, special, text};

const MAX_STRING: usize = 8 << 20;
const TEXT: Type = Type::STRING;
const BYTES: Type = Type::Binary(MAX_LENGTH);
const INT: Type = Type::Integer;
const DOUBLE: Type = Type::Double;
const MOMENT: Type = Type::Timestamp;

type Body = fn(&[Value]) -> Result<Value>;

pub struct Signature {
    pub parameters: &'static [Type],
    /// How many of the last parameters may be left out.
    pub optional: usize,
    pub result: Type,
    pub body: Body,
}

pub fn find(name: &str) -> Option<Signature> {
    let (parameters, optional, result, body): (&[Type], _, _, Body) = match name {
        "LENGTH" => (&[TEXT], 0, INT, |v| Ok(Value::Int(text::length(v[0].bytes()) as i64))),
        "UPPER" | "UCASE" => (&[TEXT], 0, TEXT, |v| recased(&v[0], str::to_uppercase)),
        "LOWER" | "LCASE" => (&[TEXT], 0, TEXT, |v| recased(&v[0], str::to_lowercase)),
        "SUBSTRING" | "SUBSTR" => (&[TEXT, INT, INT], 1, TEXT, |v| {
            slice(&v[0], v[1].int().max(1) - 1, v.get(2).map_or(i64::MAX, Value::int))
        }),
        "LEFT" => (&[TEXT, INT], 0, TEXT, |v| slice(&v[0], 0, v[1].int())),
        "RIGHT" => (&[TEXT, INT], 0, TEXT, |v| {
            slice(&v[0], text::length(v[0].bytes()) as i64 - v[1].int().max(0), i64::MAX)
        }),
        "LPAD" => (&[TEXT, INT, TEXT], 1, TEXT, |v| padded(v, true)),
        "RPAD" => (&[TEXT, INT, TEXT], 1, TEXT, |v| padded(v, false)),
        "TRIM" => (&[TEXT], 0, TEXT, |v| trimmed(v, true, true)),
        "LTRIM" => (&[TEXT, TEXT], 1, TEXT, |v| trimmed(v, true, false)),
        "RTRIM" => (&[TEXT, TEXT], 1, TEXT, |v| trimmed(v, false, true)),
        "REPLACE" => (&[TEXT, TEXT, TEXT], 0, TEXT, replaced),
        "LOCATE" => (&[TEXT, TEXT], 0, INT, |v| {
            let found = find_bytes(v[0].bytes(), v[1].bytes());
            Ok(Value::Int(found.map_or(0, |at| text::length(&v[0].bytes()[..at]) as i64 + 1)))
        }),
        "CHAR" | "NCHAR" => (&[INT], 0, Type::nvarchar(1), |v| {
            let unit =
                u16::try_from(v[0].int()).map_err(|_| TYPE_MISMATCH.with("not a character"))?;
            from_units(&[unit])
        }),
        "ASCII" | "UNICODE" => (&[TEXT], 0, INT, |v| {
            Ok(Value::Int(units(&v[0]).first().map_or(0, |unit| (*unit).into())))
        }),
        "BINTOSTR" => (&[BYTES], 0, TEXT, |v| from_units(&units(&v[0]))),
        "BINTOHEX" => (&[BYTES], 0, TEXT, |v| Ok(Value::text(&hex::encode_upper(v[0].bytes())))),
        "HEXTOBIN" => (&[TEXT], 0, BYTES, |v| {
            hex::decode(v[0].bytes()).map(Value::Bytes).map_err(|error| TYPE_MISMATCH.with(error))
        }),
        "HASH_SHA256" => (&[BYTES; 100], 99, Type::Binary(32), |v| {
            let mut digest = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
            v.iter().for_each(|part| digest.update(part.bytes()));
            Ok(Value::Bytes(digest.finish().as_ref().to_vec()))
        }),
        "HEXTONUM" => (&[TEXT], 0, Type::BigInt, |v| {
            let number = u64::from_str_radix(&text::to_string(v[0].bytes()), 16);
            number
                .map(|number| Value::Int(number.cast_signed()))
                .map_err(|error| TYPE_MISMATCH.with(error))
        }),
        "SYSUUID" | "NEWUID" => {
            (&[], 0, Type::Binary(16), |_| Ok(Value::Bytes(rand::random::<[u8; 16]>().into())))
        }
        "ST_GEOMFROMTEXT" => (&[TEXT, INT], 1, Type::Geometry, |v| {
            special::parse_point(&text::to_string(v[0].bytes()))
        }),
        "CARDINALITY" => {
            (&[Type::Array], 0, INT, |v| Ok(Value::Int(special::elements(&v[0]).len() as i64)))
        }
        "MEMBER_AT" => (&[Type::Array, INT], 0, TEXT, |v| {
            let element = special::elements(&v[0]).into_iter().nth(count(v[1].int() - 1)).flatten();
            Ok(element.as_deref().map_or(Value::Null, Value::text))
        }),
        "RAND" => (&[], 0, DOUBLE, |_| Ok(Value::Real(rand::random()))),
        "SIGN" => (&[DOUBLE], 0, INT, |v| {
            Ok(Value::Int(i64::from(v[0].real() > 0.0) - i64::from(v[0].real() < 0.0)))
        }),
        "SQRT" => (&[DOUBLE], 0, DOUBLE, |v| fit(Value::Real(v[0].real().sqrt()), DOUBLE)),
        "POWER" => (&[DOUBLE, DOUBLE], 0, DOUBLE, |v| {
            fit(Value::Real(v[0].real().powf(v[1].real())), DOUBLE)
        }),
        "YEAR" => (&[MOMENT], 0, INT, field::<0>),
        "MONTH" => (&[MOMENT], 0, INT, field::<1>),
        "DAYOFMONTH" => (&[MOMENT], 0, INT, field::<2>),
        "HOUR" => (&[MOMENT], 0, INT, field::<3>),
        "MINUTE" => (&[MOMENT], 0, INT, field::<4>),
        "SECOND" => (&[MOMENT], 0, INT, field::<5>),
        "DAYS_BETWEEN" => (&[MOMENT, MOMENT], 0, INT, between::<{ datetime::DAY }>),
        "SECONDS_BETWEEN" => (&[MOMENT, MOMENT], 0, Type::BigInt, between::<{ datetime::SECOND }>),
        _ => return None,
    };
    Some(Signature { parameters, optional, result, body })
}

pub fn check_length(length: usize) -> Result<()> {
    if length > MAX_STRING { STRING_TOO_LONG.fail("more than 8 MB") } else { Ok(()) }
}

fn units(value: &Value) -> Vec<u16> {
    text::units(value.bytes())
}

fn from_units(units: &[u16]) -> Result<Value> {
    Ok(Value::Bytes(text::from_units(units)))
}

fn count(int: i64) -> usize {
    usize::try_from(int).unwrap_or(0)
}

fn recased(value: &Value, change: fn(&str) -> String) -> Result<Value> {
    Ok(Value::text(&change(&text::to_string(value.bytes()))))
}

fn slice(value: &Value, start: i64, length: i64) -> Result<Value> {
    from_units(&units(value).into_iter().skip(count(start)).take(count(length)).collect::<Vec<_>>())
}

/// The optional characters of a pad or a trim.
fn filler(given: Option<&Value>) -> Vec<u16> {
    given.map_or_else(|| vec![b' '.into()], units)
}

fn padded(values: &[Value], left: bool) -> Result<Value> {
    let (mut text, length) = (units(&values[0]), count(values[1].int()));
    check_length(length)?;
    text.truncate(length);
    let at = if left { 0 } else { text.len() };
    let padding = filler(values.get(2)).into_iter().cycle().take(length - text.len());
    text.splice(at..at, padding);
    from_units(&text)
}

fn trimmed(values: &[Value], left: bool, right: bool) -> Result<Value> {
    let (text, removed) = (units(&values[0]), filler(values.get(1)));
    let start = text.iter().take_while(|unit| left && removed.contains(unit)).count();
    let rest = &text[start..];
    let cut = rest.iter().rev().take_while(|unit| right && removed.contains(unit)).count();
    from_units(&rest[..rest.len() - cut])
}

fn find_bytes(text: &[u8], wanted: &[u8]) -> Option<usize> {
    (0..=text.len()).find(|at| text[*at..].starts_with(wanted))
}

fn replaced(values: &[Value]) -> Result<Value> {
    let [mut rest, old, new] = [0, 1, 2].map(|index| values[index].bytes());
    let mut result = Vec::new();
    while let Some(at) = find_bytes(rest, old).filter(|_| !old.is_empty()) {
        result.extend([&rest[..at], new].concat());
        check_length(result.len())?;
        rest = &rest[at + old.len()..];
    }
    result.extend(rest);
    Ok(Value::Bytes(result))
}

fn field<const INDEX: usize>(values: &[Value]) -> Result<Value> {
    Ok(Value::Int(Civil::from_ticks(datetime::ticks(values[0].int(), MOMENT)).fields()[INDEX]))
}

fn between<const UNIT: i64>(values: &[Value]) -> Result<Value> {
    Ok(Value::Int((values[1].int() - values[0].int()) / UNIT))
}
