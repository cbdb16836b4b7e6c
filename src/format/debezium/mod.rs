//! Debezium's change events, as Connect's JsonConverter or Confluent's AvroConverter writes them.

pub mod definition;
pub mod notices;
mod reverse;
pub mod schemas;
mod source;
pub mod values;

use spile_api::{Change, Event, Origin, Result, Row, Schema, Value};

use self::source::{SourceBlock, write_micros_and_nanos};
use self::values::Modes;
use super::converter::{Class, Wire};
use super::syntax::{Avro, Json, Syntax};
use super::{Encoded, Encoder, Field, Formatter, Stamp};

pub struct Debezium {
    fields: Vec<Field>,
    /// Each with its place in a row.
    key: Vec<(usize, Field)>,
    modes: Modes,
    tombstones: bool,
    key_headers: bool,
    key_wire: Wire,
    value_wire: Wire,
    source: SourceBlock,
}

impl Debezium {
    /// The wires are for [`schemas::key_and_envelope`], in JSON or Avro.
    pub fn new(
        formatter: Formatter,
        schema: &Schema,
        mut fields: Vec<Field>,
        [key_wire, value_wire]: [Wire; 2],
    ) -> Self {
        let key = schema.key.iter().map(|&index| (index, fields[index].clone())).collect();
        fields.iter_mut().for_each(|field| field.column.nullable |= value_wire.relaxed);
        let source = if value_wire.class == Class::Avro {
            SourceBlock::new::<Avro>
        } else {
            SourceBlock::new::<Json>
        };
        Self {
            fields,
            key,
            modes: Modes::of(formatter.settings),
            tombstones: formatter.settings.tombstones && !schema.key.is_empty(),
            key_headers: formatter.settings.key_headers,
            key_wire,
            value_wire,
            source: source(formatter, schema),
        }
    }

    fn write_key<'a, S: Syntax>(
        &'a self,
        out: &mut Vec<u8>,
        values: impl Iterator<Item = &'a Value>,
    ) -> Result<()> {
        let fields = self.key.iter().map(|(_, field)| field);
        S::object(out, fields.zip(values), |out, field, value| {
            self.modes.write::<S>(out, field, value)
        })
    }

    fn write_row<S: Syntax>(&self, out: &mut Vec<u8>, row: Option<&Row>) -> Result<()> {
        let Some(row) = row else {
            S::null(out);
            return Ok(());
        };
        S::some(out);
        S::object(out, self.fields.iter().zip(row), |out, field, value| {
            self.modes.write::<S>(out, field, value)
        })
    }

    /// Without a change it is a truncation.
    fn write_envelope<S: Syntax>(
        &self,
        out: &mut Vec<u8>,
        change: Option<&Change>,
        origin: &Origin,
        stamp: Stamp,
    ) -> Result<()> {
        S::mark(out, br#"{"before":"#);
        self.write_row::<S>(out, change.and_then(Change::before))?;
        S::mark(out, br#","after":"#);
        self.write_row::<S>(out, change.and_then(Change::after))?;
        S::mark(out, br#","source":"#);
        self.source.write::<S>(out, origin, stamp, matches!(change, Some(Change::Read { .. })));
        S::mark(out, br#","transaction":"#);
        write_transaction::<S>(out, origin);
        S::mark(out, br#","op":"#);
        S::plain(out, |out| out.extend_from_slice(change.map_or("t", Change::letter).as_bytes()));
        S::optional_integer(out, br#","ts_ms":"#, Some(stamp.now_ns / 1_000_000));
        write_micros_and_nanos::<S>(out, stamp.now_ns);
        S::mark(out, b"}");
        Ok(())
    }

    fn write_value(
        &self,
        out: &mut Vec<u8>,
        change: Option<&Change>,
        origin: &Origin,
        stamp: Stamp,
    ) -> Result<()> {
        self.value_wire.around(out, |out| match self.value_wire.class {
            Class::Avro => self.write_envelope::<Avro>(out, change, origin, stamp),
            _ => self.write_envelope::<Json>(out, change, origin, stamp),
        })
    }
}

fn write_transaction<S: Syntax>(out: &mut Vec<u8>, origin: &Origin) {
    let Some((id, (total_order, table_order))) = origin.transaction.zip(origin.order) else {
        return S::null(out);
    };
    S::some(out);
    S::mark(out, br#"{"id":"#);
    S::plain(out, |out| Json::integer(out, id));
    S::mark(out, br#","total_order":"#);
    S::integer(out, total_order as i64);
    S::mark(out, br#","data_collection_order":"#);
    S::integer(out, table_order as i64);
    S::mark(out, b"}");
}

impl Encoder for Debezium {
    fn message(&self, events: &[Event], stamp: Stamp, out: &mut Encoded) -> Result<usize> {
        let Event { change, origin } = &events[0];
        out.clear();
        if !self.key.is_empty() {
            let values = self.key.iter().map(|(index, _)| &change.row()[*index]);
            self.key_wire.around(&mut out.key, |out| match self.key_wire.class {
                Class::Avro => self.write_key::<Avro>(out, values),
                _ => self.write_key::<Json>(out, values),
            })?;
        }
        let header = match change {
            Change::Create { old_key: Some(key), .. } => Some(("__debezium.oldkey", key)),
            Change::Delete { new_key: Some(key), .. } => Some(("__debezium.newkey", key)),
            _ => None,
        };
        if let Some((name, other_key)) = header.filter(|_| self.key_headers) {
            out.header_name = Some(name);
            self.write_key::<Json>(&mut out.header, other_key.iter())?;
        }
        out.tombstone = self.tombstones && matches!(change, Change::Delete { .. });
        self.write_value(&mut out.value, Some(change), origin, stamp).map(|()| 1)
    }

    fn truncation(&self, stamp: Stamp, out: &mut Encoded) -> bool {
        out.clear();
        self.write_value(
            &mut out.value,
            None,
            &Origin { time_ns: stamp.now_ns, ..Origin::default() },
            stamp,
        )
        .is_ok()
    }
}
