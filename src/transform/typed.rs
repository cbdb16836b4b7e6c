//! Turns ABAP's stored dates, times and amounts into what they stand for.

use std::collections::BTreeMap;

use spile_api::{
    Column, ColumnType, Date, Detour, Event, Notes, Result, Row, Schema, Time, Timestamp, Value,
};

use super::abap::{AbapSettings, JunkMode, refusal};
use super::find_column;

/// The places of a currency that TCURX does not list, and of every amount as it is stored.
const STORED_PLACES: u8 = 2;
/// The least scale of a true amount. It is fixed, so that a new currency changes no schema.
const TRUE_PLACES: u8 = 5;
const MAX_PRECISION: u8 = 38;

#[derive(Clone, Copy)]
enum Conversion {
    Date,
    Time,
    Timestamp,
    Amount { currency: usize, scale: u8 },
}

#[derive(Default)]
pub struct Typing {
    columns: Vec<(usize, Conversion)>,
    currency_places: BTreeMap<String, u8>,
    junk_is_null: bool,
}

impl Typing {
    /// Gives the columns their new types, and notes which amounts are corrected.
    pub fn compile(
        settings: &AbapSettings,
        schema: &mut Schema,
        notes: &mut Notes,
        is_key: impl Fn(usize) -> bool,
        is_masked: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let (mut columns, mut obstacles) = (Vec::new(), Vec::new());
        let most_places = notes
            .currency_places
            .as_ref()
            .map(|all| all.values().copied().fold(TRUE_PLACES, u8::max));
        for index in 0..schema.columns.len() {
            let Column { name, kind, .. } = schema.columns[index].clone();
            let full_name = format!("{}.{name}", schema.id);
            if settings.stored.as_ref().is_some_and(|columns| columns.matches(&full_name)) {
                continue;
            }
            let Some(field) = notes.fields.get_mut(&name) else {
                let may_be_amount = matches!(kind, ColumnType::Decimal { .. });
                obstacles.extend(may_be_amount.then(|| format!("{name} is not in the dictionary")));
                continue;
            };
            let (conversion, kind, type_name) = match (field.abap_type.as_str(), kind) {
                _ if field.is_amount() => {
                    let scale = most_places.ok_or_else(|| {
                        let cause = "Amounts are corrected by TCURX, which cannot be read".into();
                        refusal(
                            "abap.values",
                            cause,
                            "Grant SELECT on TCURX in the table's schema.",
                        )
                    })?;
                    let chosen = settings.currencies.as_ref().and_then(|all| all.of(&full_name));
                    field.currency = chosen.map(|names| names.join(",")).or(field.currency.take());
                    let usable = |currency: &usize| {
                        schema.columns[*currency].kind == ColumnType::Text && !is_masked(*currency)
                    };
                    let currency = field.currency.as_deref().unwrap_or("no column");
                    let found = find_column(schema, currency).ok().filter(usable);
                    match (kind, found) {
                        _ if is_key(index) => obstacles.push(format!("{name} is part of the key")),
                        (_, None) => {
                            obstacles.push(format!("{name} has its currency in {currency}"))
                        }
                        (
                            ColumnType::Decimal { precision, scale: STORED_PLACES },
                            Some(currency),
                        ) if precision.saturating_add(scale) <= MAX_PRECISION => {
                            let kind = ColumnType::Decimal { precision: precision + scale, scale };
                            field.corrected = true;
                            field.currency = Some(schema.columns[currency].name.clone());
                            retype(&mut schema.columns[index], kind, "DECIMAL");
                            columns.push((index, Conversion::Amount { currency, scale }));
                        }
                        _ => obstacles.push(format!(
                            "{name} is a {}",
                            schema.columns[index].type_expression()
                        )),
                    }
                    continue;
                }
                // Two keys must not become one NULL, and a mask works on text.
                _ if is_key(index) || is_masked(index) => continue,
                ("DATS", ColumnType::Text) => (Conversion::Date, ColumnType::Date, "DATE"),
                ("TIMS", ColumnType::Text) => (Conversion::Time, ColumnType::Time, "TIME"),
                (_, ColumnType::Decimal { scale, .. }) => match (field.abap_type.as_str(), scale) {
                    ("TIMESTAMP", 0) => {
                        (Conversion::Timestamp, ColumnType::SecondTimestamp, "SECONDDATE")
                    }
                    ("TIMESTAMPL", 7) => {
                        (Conversion::Timestamp, ColumnType::Timestamp, "TIMESTAMP")
                    }
                    _ => continue,
                },
                _ => continue,
            };
            retype(&mut schema.columns[index], kind, type_name);
            schema.columns[index].nullable = true;
            columns.push((index, conversion));
        }
        if !obstacles.is_empty() {
            return Err(refusal(
                "abap.values",
                format!(
                    "Not every amount can be corrected from its row: {:.2000}",
                    obstacles.join(", ")
                ),
                "Name a currency column that is sent in clear in abap.currency.columns, list the amounts in abap.stored.columns, or exclude them.",
            ));
        }
        Ok(Self {
            columns,
            currency_places: notes.currency_places.clone().unwrap_or_default(),
            junk_is_null: settings.junk == JunkMode::Null,
        })
    }

    /// A change with junk in it stays as stored, and cannot be sent.
    pub fn apply(&self, schema: &Schema, events: &mut [Event]) {
        let mut converted = Vec::new();
        for Event { change, origin } in events.iter_mut().filter(|_| !self.columns.is_empty()) {
            converted.clear();
            let Err(error) =
                change.rows_mut().try_for_each(|row| self.convert(schema, row, &mut converted))
            else {
                let mut values = converted.drain(..);
                for row in change.rows_mut() {
                    self.columns
                        .iter()
                        .zip(&mut values)
                        .for_each(|((index, _), value)| row[*index] = value);
                }
                continue;
            };
            origin.detour = Some(Box::new(Detour::DeadLetter(error)));
        }
    }

    fn convert(&self, schema: &Schema, row: &Row, out: &mut Vec<Value>) -> Result<()> {
        for &(index, conversion) in &self.columns {
            let value = match (conversion, &row[index]) {
                (_, Value::Null) => Some(Value::Null),
                (Conversion::Date, Value::Text(text)) if is_blank(text) || text == "00000000" => {
                    Some(Value::Null)
                }
                (Conversion::Date, Value::Text(text)) => {
                    digits(text, 8).and_then(date).map(Value::Date)
                }
                (Conversion::Time, Value::Text(text)) if is_blank(text) => Some(Value::Null),
                (Conversion::Time, Value::Text(text)) => {
                    digits(text, 6).and_then(seconds).map(|second| Value::Time(Time(second as i32)))
                }
                (Conversion::Timestamp, Value::Decimal { unscaled: 0, .. }) => Some(Value::Null),
                (Conversion::Timestamp, &Value::Decimal { unscaled, scale }) => {
                    timestamp(unscaled, scale)
                }
                (Conversion::Amount { currency, scale }, &Value::Decimal { unscaled, .. }) => {
                    let currency = row[currency].as_text().or((unscaled == 0).then_some(""));
                    let currency = currency.ok_or_else(|| {
                        let cause =
                            format!("The amount {} has no currency", schema.columns[index].name);
                        refusal("abap.values", cause, "List it in abap.stored.columns.")
                    })?;
                    // The stored digits count the currency's smallest unit.
                    let places =
                        self.currency_places.get(currency.trim_end()).unwrap_or(&STORED_PLACES);
                    let unscaled = unscaled * 10_i128.pow((scale - places).into());
                    Some(Value::Decimal { unscaled, scale: scale.into() })
                }
                _ => None,
            };
            out.push(value.or(self.junk_is_null.then_some(Value::Null)).ok_or_else(|| {
                let Column { name, type_name, .. } = &schema.columns[index];
                refusal(
                    "abap.values",
                    format!("The column {name} holds {:?}, which is no {type_name}", row[index].to_string()),
                    "Set abap.junk.handling.mode to null, or list the column in abap.stored.columns.",
                )
            })?);
        }
        Ok(())
    }
}

fn retype(column: &mut Column, kind: ColumnType, type_name: &str) {
    (column.kind, column.type_name) = (kind, type_name.into());
    column.length = match kind {
        ColumnType::Decimal { precision, .. } => Some(precision.into()),
        _ => None,
    };
    // It is spelled as stored.
    column.default = None;
}

fn is_blank(text: &str) -> bool {
    text.bytes().all(|byte| byte == b' ')
}

fn digits(text: &str, count: usize) -> Option<u32> {
    (text.len() == count && text.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| text.parse().ok())?
}

/// From YYYYMMDD.
fn date(digits: u32) -> Option<Date> {
    let year = i16::try_from(digits / 10_000).ok().filter(|year| *year > 0)?;
    let (month, day) = ((digits / 100 % 100) as u8, (digits % 100) as u8);
    jiff::civil::Date::new(year, month as i8, day as i8).ok()?;
    Some(Date { year: year as u16, month, day })
}

/// From hhmmss, up to 240000.
fn seconds(digits: u32) -> Option<u32> {
    let (hour, minute, second) = (digits / 10_000, digits / 100 % 100, digits % 100);
    (digits <= 240_000 && minute < 60 && second < 60).then_some((hour * 60 + minute) * 60 + second)
}

/// From YYYYMMDDhhmmss, with no or seven digits after the point.
fn timestamp(unscaled: i128, scale: i16) -> Option<Value> {
    let (digits, unit) = (u128::try_from(unscaled).ok()?, 10_u128.pow(scale.unsigned_abs().into()));
    Some(Value::Timestamp(Timestamp {
        date: date((digits / unit / 1_000_000).try_into().ok()?)?,
        second: seconds((digits / unit % 1_000_000) as u32).filter(|second| *second < 86_400)?,
        ticks: (digits % unit) as u32,
    }))
}
