//! What Canal's and CloudCanal's messages share: arrays of rows, in which every value is text.

mod canal;
mod cloudcanal;

use serde_json::{Map, json};
use spile_api::{Change, Column, ColumnType, Ddl, Event, Result, Schema, Value, write_decimal};

use super::settings::{BinaryMode, MessageFormat, TimeMode};
use super::syntax::{Json, Syntax};
use super::{Encoded, Encoder, Field, FormatSettings, Stamp, json};

pub(super) use self::canal::mysql_type;

/// One table's columns, and how to write its rows.
struct Rows {
    fields: Vec<Field>,
    key: Vec<usize>,
    binaries: BinaryMode,
    /// Whether the empty date becomes a day that exists.
    real_dates: bool,
    max_rows: usize,
    max_bytes: usize,
    /// At least what a message takes besides its rows.
    overhead: usize,
}

/// The events of one message, with the JSON of their rows and of their before images.
struct Content<'a> {
    events: &'a [Event],
    data: &'a [u8],
    before: &'a [u8],
}

trait Layout: Send {
    /// Whether a lone update shows only the old values that have changed.
    const CHANGES_ONLY: bool;

    fn write(&self, out: &mut Vec<u8>, content: Content, now_ms: i64);
}

struct Flat<L> {
    rows: Rows,
    layout: L,
}

pub fn encoder(settings: &FormatSettings, schema: &Schema, fields: Vec<Field>) -> Box<dyn Encoder> {
    let rows = Rows::new(settings, schema, fields);
    match settings.format {
        MessageFormat::CloudCanal => {
            Box::new(Flat { layout: cloudcanal::CloudCanal::new(schema, &rows), rows })
        }
        _ => Box::new(Flat { layout: canal::Canal::new(schema, &rows), rows }),
    }
}

pub fn ddl(
    settings: &FormatSettings,
    ddl: &Ddl,
    fields: Vec<Field>,
    now_ms: i64,
) -> serde_json::Value {
    match settings.format {
        MessageFormat::CloudCanal => {
            cloudcanal::ddl(ddl, &Rows::new(settings, &ddl.schema, fields), now_ms)
        }
        _ => canal::ddl(ddl, now_ms),
    }
}

fn action(change: &Change) -> &'static str {
    match change {
        Change::Read { .. } | Change::Create { .. } => "INSERT",
        Change::Update { .. } => "UPDATE",
        Change::Delete { .. } => "DELETE",
    }
}

impl<L: Layout> Encoder for Flat<L> {
    fn message(&self, events: &[Event], stamp: Stamp, out: &mut Encoded) -> Result<usize> {
        let (rows, first) = (&self.rows, &events[0]);
        out.clear();
        // Both buffers are free until the message is put together.
        let (data, before) = (&mut out.key, &mut out.header);
        let fits = |event: &&Event| {
            action(&event.change) == action(&first.change)
                && event.origin.detour == first.origin.detour
        };
        let mut count = 0;
        for event in events.iter().take(rows.max_rows).take_while(fits) {
            let lengths = (data.len(), before.len());
            // Readers take a column that one row of `old` lacks for NULL, so several rows show all.
            let added =
                rows.append(data, before, &event.change, L::CHANGES_ONLY && rows.max_rows == 1);
            if count > 0
                && (added.is_err() || data.len() + before.len() + rows.overhead > rows.max_bytes)
            {
                data.truncate(lengths.0);
                before.truncate(lengths.1);
                break;
            }
            added?;
            count += 1;
        }
        self.layout.write(
            &mut out.value,
            Content { events: &events[..count], data, before },
            stamp.now_ns / 1_000_000,
        );
        data.clear();
        if !rows.key.is_empty() && rows.max_rows == 1 {
            rows.write(
                &mut out.key,
                rows.key.iter().map(|&index| (&rows.fields[index], &first.change.row()[index])),
            )?;
        }
        Ok(count)
    }
}

impl Rows {
    fn new(settings: &FormatSettings, schema: &Schema, fields: Vec<Field>) -> Self {
        Self {
            overhead: 1000 + fields.iter().map(|field| 3 * field.label.len() + 40).sum::<usize>(),
            fields,
            key: schema.key.clone(),
            binaries: settings.binaries,
            real_dates: settings.times == TimeMode::Sql,
            max_rows: settings.max_rows.0 as usize,
            max_bytes: settings.max_bytes.0 as usize,
        }
    }

    fn by_column(&self, describe: impl Fn(&Column) -> serde_json::Value) -> serde_json::Value {
        json!(
            self.fields
                .iter()
                .map(|field| (field.name.clone(), describe(&field.column)))
                .collect::<Map<_, _>>()
        )
    }

    fn key_names(&self) -> Vec<&str> {
        self.key.iter().map(|&index| self.fields[index].name.as_str()).collect()
    }

    fn append(
        &self,
        data: &mut Vec<u8>,
        before: &mut Vec<u8>,
        change: &Change,
        changes_only: bool,
    ) -> Result<()> {
        data.extend((!data.is_empty()).then_some(b','));
        self.write(data, self.fields.iter().zip(change.row()))?;
        let Change::Update { before: old, after } = change else { return Ok(()) };
        before.extend((!before.is_empty()).then_some(b','));
        let Some(old) = old else {
            let key = self.key.iter().filter(|_| !changes_only);
            return self.write(before, key.map(|&index| (&self.fields[index], &after[index])));
        };
        let shown =
            self.fields.iter().zip(old).zip(after).filter(|((_, old), new)| {
                !changes_only || (old != new && **old != Value::Unavailable)
            });
        self.write(before, shown.map(|(member, _)| member))
    }

    fn write<'a>(
        &self,
        out: &mut Vec<u8>,
        members: impl Iterator<Item = (&'a Field, &'a Value)>,
    ) -> Result<()> {
        Json::object(out, members, |out, field, value| {
            self.write_value(out, field, value);
            Ok(())
        })
    }

    fn write_value(&self, out: &mut Vec<u8>, field: &Field, value: &Value) {
        let plain =
            |out: &mut Vec<u8>, text: &[u8]| json::quoted(out, |out| out.extend_from_slice(text));
        let day = |date: spile_api::Date| date.to_iso().filter(|_| self.real_dates).unwrap_or(date);
        match value {
            Value::Null => Json::null(out),
            Value::Boolean(value) => plain(out, if *value { b"true" } else { b"false" }),
            Value::Int(number) => json::quoted(out, |out| json::integer(out, *number)),
            Value::Decimal { unscaled, scale } => {
                json::quoted(out, |out| write_decimal(out, *unscaled, *scale))
            }
            Value::Float32(number) => json::quoted(out, |out| json::float(out, *number)),
            Value::Float64(number) => json::quoted(out, |out| json::float(out, *number)),
            Value::Text(text) => json::string(out, text),
            Value::Utf16(units) => json::utf16(out, units),
            Value::Unavailable if field.column.kind == ColumnType::Bytes => {
                self.write_bytes(out, Value::PLACEHOLDER.as_bytes())
            }
            Value::Unavailable => json::string(out, Value::PLACEHOLDER),
            Value::Bytes(bytes) => self.write_bytes(out, bytes),
            Value::Date(date) => plain(out, &day(*date).text()),
            Value::Time(time) => plain(out, time.text().as_ref().map_or(&[], |text| text)),
            Value::Timestamp(time) => {
                let text = spile_api::Timestamp { date: day(time.date), ..*time }.text();
                plain(
                    out,
                    if field.column.kind == ColumnType::SecondTimestamp {
                        &text[..19]
                    } else {
                        &text
                    },
                );
            }
        }
    }

    /// Canal sends bytes as ISO-8859-1 text.
    fn write_bytes(&self, out: &mut Vec<u8>, bytes: &[u8]) {
        match self.binaries {
            BinaryMode::Bytes => {
                json::string(out, &bytes.iter().copied().map(char::from).collect::<String>())
            }
            mode => Json::binary(out, bytes, mode),
        }
    }
}
