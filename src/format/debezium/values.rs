//! Each column type's Connect schema, beside the code that writes its values.

use serde_json::json;
use spile_api::{ColumnType as Type, Result, Time, Timestamp, Value, write_decimal};

use crate::format::settings::{BinaryMode, DecimalMode, TimeMode};
use crate::format::syntax::Syntax;
use crate::format::tree::{Node, record};
use crate::format::{Field, FormatSettings};

const MILLIS: i64 = 1_000_000;
const MICROS: i64 = 1000;
const DAYS: i64 = 86_400_000_000_000;
const USE_TEXT: &str = "Set time.precision.mode to isostring or sql, which pass it on as text.";

#[derive(Clone, Copy)]
pub struct Modes {
    pub decimals: DecimalMode,
    pub times: TimeMode,
    pub binaries: BinaryMode,
    cut_fractions: bool,
}

impl Modes {
    pub fn of(settings: &FormatSettings) -> Self {
        Self {
            decimals: settings.decimals,
            times: settings.times,
            binaries: settings.binaries,
            cut_fractions: settings.cut_fractions,
        }
    }

    /// The nanoseconds in one unit of a date or time's number. `None` if it is text.
    pub(super) fn unit(self, kind: Type) -> Option<i64> {
        use TimeMode::{Adaptive, AdaptiveMicros, IsoString, Micros, Nanos, Sql};
        Some(match (self.times, kind) {
            // No 64-bit number holds both seven digits and the years 1 to 9999 in a unit that
            // Debezium has a name for.
            (IsoString | Sql, _) | (Adaptive, Type::Timestamp) => return None,
            (_, Type::Date) => DAYS,
            (Micros, _) | (AdaptiveMicros, Type::Time | Type::Timestamp) => MICROS,
            (Nanos, _) => 1,
            _ => MILLIS,
        })
    }

    fn temporal_schema(self, kind: Type, noun: &str) -> Node {
        let (base, name) = match self.unit(kind) {
            None if self.times == TimeMode::Sql => return Node::new("string"),
            None => ("string", "io.debezium.time.Iso"),
            Some(MICROS) => ("int64", "io.debezium.time.Micro"),
            Some(1) => ("int64", "io.debezium.time.Nano"),
            Some(_) => (
                if noun == "Timestamp" { "int64" } else { "int32" },
                if self.times == TimeMode::Connect {
                    "org.apache.kafka.connect.data."
                } else {
                    "io.debezium.time."
                },
            ),
        };
        Node::new(base).named(format!("{name}{noun}")).version(1)
    }

    pub fn schema(self, kind: Type) -> Node {
        match (kind, self.decimals) {
            (Type::Boolean, _) => Node::new("boolean"),
            (Type::UInt8 | Type::Int16, _) => Node::new("int16"),
            (Type::Int32, _) => Node::new("int32"),
            (Type::Int64, _) => Node::new("int64"),
            (Type::Float32, _) => Node::new("float"),
            (Type::Text, _) | (Type::Decimal { .. } | Type::FloatingDecimal, DecimalMode::Text) => {
                Node::new("string")
            }
            (Type::Float64, _)
            | (Type::Decimal { .. } | Type::FloatingDecimal, DecimalMode::Double) => {
                Node::new("double")
            }
            (Type::Decimal { precision, scale }, _) => {
                let parameters = json!({ "scale": scale.to_string(), "connect.decimal.precision": precision.to_string() });
                Node::new("bytes")
                    .named("org.apache.kafka.connect.data.Decimal")
                    .version(1)
                    .with("parameters", parameters)
            }
            (Type::FloatingDecimal, _) => {
                record("io.debezium.data.VariableScaleDecimal", "scale:int32 value:bytes")
                    .version(1)
                    .with("doc", json!("Variable scaled decimal"))
            }
            (Type::Bytes, _) => {
                Node::new(if self.binaries == BinaryMode::Bytes { "bytes" } else { "string" })
            }
            (Type::Date, _) => self.temporal_schema(kind, "Date"),
            (Type::Time, _) => self.temporal_schema(kind, "Time"),
            (Type::SecondTimestamp | Type::Timestamp, _) => self.temporal_schema(kind, "Timestamp"),
        }
    }

    pub fn write<S: Syntax>(self, out: &mut Vec<u8>, field: &Field, value: &Value) -> Result<()> {
        let kind = field.column.kind;
        if field.column.nullable {
            if matches!(value, Value::Null) {
                S::null(out);
                return Ok(());
            }
            S::some(out);
        }
        match (value, kind) {
            (Value::Text(text), Type::Text) => S::text(out, text),
            (Value::Int(number), Type::UInt8 | Type::Int16 | Type::Int32 | Type::Int64) => {
                S::integer(out, *number)
            }
            (&Value::Decimal { unscaled, scale }, Type::Decimal { .. } | Type::FloatingDecimal) => {
                self.write_decimal::<S>(out, field, unscaled, scale)?
            }
            (Value::Boolean(value), Type::Boolean) => S::boolean(out, *value),
            (Value::Float32(number), Type::Float32) => S::float32(out, *number),
            (Value::Float64(number), Type::Float64) => S::float64(out, *number),
            (Value::Utf16(units), Type::Text) => {
                let refusal = || {
                    field.cannot_hold(
                        "a lone surrogate, which Avro's UTF-8 has no form for",
                        "Correct the value, or use JSON.",
                    )
                };
                S::utf16(out, units).then_some(()).ok_or_else(refusal)?;
            }
            (Value::Bytes(bytes), Type::Bytes) => S::binary(out, bytes, self.binaries),
            (Value::Unavailable, Type::Text) => S::text(out, Value::PLACEHOLDER),
            (Value::Unavailable, Type::Bytes) => {
                S::binary(out, Value::PLACEHOLDER.as_bytes(), self.binaries)
            }
            (&Value::Date(date), Type::Date) => {
                self.write_instant::<S>(out, field, Timestamp { date, second: 0, ticks: 0 }, 10)?
            }
            (&Value::Timestamp(time), Type::SecondTimestamp) => {
                self.write_instant::<S>(out, field, time, 19)?
            }
            (&Value::Timestamp(time), Type::Timestamp) => {
                self.write_instant::<S>(out, field, time, 27)?
            }
            (&Value::Time(time), Type::Time) => match (self.unit(kind), time.text()) {
                (Some(_), _) if time == Time::EMPTY && self.times == TimeMode::Connect => {
                    return Err(field.cannot_hold("the empty time", USE_TEXT));
                }
                (Some(unit), _) => S::integer(out, i64::from(time.0) * (1_000_000_000 / unit)),
                (None, Some(text)) => self.write_text::<S>(out, &text),
                (None, None) => S::text(out, ""),
            },
            _ => return Err(field.mismatch()),
        }
        Ok(())
    }

    /// `width` is the length of its text.
    fn write_instant<S: Syntax>(
        self,
        out: &mut Vec<u8>,
        field: &Field,
        time: Timestamp,
        width: usize,
    ) -> Result<()> {
        let Some(unit) = self.unit(field.column.kind) else {
            let mut text =
                Timestamp { date: time.date.to_iso().unwrap_or(time.date), ..time }.text();
            text[10] = if self.times == TimeMode::Sql { b' ' } else { b'T' };
            self.write_text::<S>(out, &text[..width]);
            return Ok(());
        };
        let seconds = time.epoch_seconds().ok_or_else(|| {
            field.cannot_hold(format!("{}, a day of the Julian calendar only", time.date), USE_TEXT)
        })?;
        let nanos = i64::from(time.ticks) * 100;
        if nanos % unit != 0 && !self.cut_fractions {
            let remedy = "Use time.precision.mode=adaptive, or set time.truncation.allowed.";
            return Err(field.cannot_hold(
                format!("{time}, with more digits than time.precision.mode={} holds", self.times),
                remedy,
            ));
        }
        let number = if unit == DAYS {
            i128::from(seconds / 86_400)
        } else {
            i128::from(seconds) * i128::from(1_000_000_000 / unit) + i128::from(nanos / unit)
        };
        let number = number.try_into().map_err(|_| {
            field.cannot_hold(
                format!("{time}, beyond the years 1677 to 2262 that nanoseconds span"),
                USE_TEXT,
            )
        })?;
        S::integer(out, number);
        Ok(())
    }

    /// Debezium reads a value without a zone as UTC.
    fn write_text<S: Syntax>(self, out: &mut Vec<u8>, text: &[u8]) {
        S::plain(out, |out| {
            out.extend_from_slice(text);
            out.extend((self.times != TimeMode::Sql).then_some(b'Z'));
        });
    }

    fn write_decimal<S: Syntax>(
        self,
        out: &mut Vec<u8>,
        field: &Field,
        unscaled: i128,
        scale: i16,
    ) -> Result<()> {
        match self.decimals {
            DecimalMode::Precise if field.column.kind == Type::FloatingDecimal => {
                S::mark(out, br#"{"scale":"#);
                S::integer(out, scale.into());
                S::mark(out, br#","value":"#);
                write_twos_complement::<S>(out, unscaled);
                S::mark(out, b"}");
            }
            DecimalMode::Precise => write_twos_complement::<S>(out, unscaled),
            DecimalMode::Text => S::plain(out, |out| write_decimal(out, unscaled, scale)),
            DecimalMode::Double => {
                let nearest = format!("{unscaled}e{}", -scale)
                    .parse()
                    .ok()
                    .filter(|number: &f64| number.is_finite() && (*number != 0.0 || unscaled == 0));
                let remedy = "Set decimal.handling.mode to precise or string.";
                S::float64(
                    out,
                    nearest.ok_or_else(|| {
                        field.cannot_hold("a number beyond the range of a double", remedy)
                    })?,
                );
            }
        }
        Ok(())
    }
}

/// Big-endian, in the fewest bytes that keep the sign, as Java's `BigInteger` has it.
fn write_twos_complement<S: Syntax>(out: &mut Vec<u8>, number: i128) {
    let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
    S::bytes(out, &number.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
}
