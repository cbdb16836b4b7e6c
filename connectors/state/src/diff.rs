//! The one keyed diff: from what a connector has seen to the changes that continue each key's chain.

use std::borrow::Cow;

use rusqlite::Connection;
use spile_api::{Change, Event, Origin, Result, Row, Schema, Value, now_ns, text};

use crate::Store;
use crate::entry::{Entry, Id, Image, Record, Shape};
use crate::shelf::{Found, Shelf};

/// One call for leftovers looks at no more entries than this, and returns no more than that.
const SCANNED_ENTRIES: i64 = 200_000;
const LEFTOVER_BYTES: usize = 1 << 20;

/// What becomes of the rows that a load reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    /// They start a chain.
    Reads,
    /// They are sent within a chain.
    Rereads,
    Differences,
    Silent,
}

#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub schema: &'a Schema,
    /// Names the last whole load that has begun.
    pub load: i64,
    pub treatment: Treatment,
}

struct Differ<'a> {
    file: &'a Connection,
    shelf: &'a mut Shelf,
    pass: Pass<'a>,
    shape: u32,
    /// Stands for the key's names, so that rows under an earlier key are other rows.
    key_names: Id,
    keys_only: bool,
    records: Vec<Record>,
}

/// Otherwise no more than LOBs are left out.
fn leaves_only_keys(schema: &Schema, unstored: &[usize]) -> bool {
    unstored.iter().any(|&index| !schema.columns[index].is_large())
}

impl<'a> Differ<'a> {
    fn new(file: &'a Connection, shelf: &'a mut Shelf, pass: Pass<'a>) -> Self {
        let schema = pass.schema;
        let types: Vec<_> = schema.columns.iter().map(|column| column.type_expression()).collect();
        let digest = shelf.seal.id(&(Shape::of(schema), types, &schema.unrecorded));
        Self {
            shape: u32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]]),
            key_names: shelf.seal.id(&schema.key_names()),
            keys_only: leaves_only_keys(schema, &schema.unrecorded),
            records: Vec::new(),
            file,
            shelf,
            pass,
        }
    }

    fn id_of(&self, row: &Row) -> Id {
        self.shelf.seal.id(&(
            self.key_names,
            self.pass.schema.key.iter().map(|&index| &row[index]).collect::<Vec<_>>(),
        ))
    }

    fn store_shape(&mut self) -> rusqlite::Result<()> {
        if self.shelf.shape(self.file, self.shape)?.is_none() {
            let key = self.shelf.shape_id(self.shape);
            let value = self.shelf.seal.close(&key, &<Entry>::Shape(Shape::of(self.pass.schema)));
            self.shelf.put(self.file, &key, None, i64::MAX, &[], &value)?;
            self.records.push(Record { key, value: Some(value) });
        }
        Ok(())
    }

    /// Stands for the values in these columns, which are not stored.
    fn fingerprint(&self, row: &Row, columns: &[usize]) -> Option<Id> {
        let values: Vec<_> = columns.iter().map(|&index| &row[index]).collect();
        (!values.is_empty()).then(|| self.shelf.seal.id(&values))
    }

    /// In the present columns, as a consumer that has applied the DDL since holds it. What was not
    /// stored at its time is `Unavailable`.
    fn carried(&mut self, image: Image) -> rusqlite::Result<Row> {
        let (schema, mut values) = (self.pass.schema, image.values);
        if image.shape != self.shape {
            let shape = self.shelf.shape(self.file, image.shape)?;
            let names = shape.as_ref().map_or(&[][..], |shape| &shape.columns);
            let carried = |column: &spile_api::Column| match &values
                [names.iter().position(|name| *name == column.name)?]
            {
                Value::Null => column.nullable.then_some(Value::Null),
                value @ (Value::Utf16(_) | Value::Unavailable) => Some(value.clone()),
                value => text::value(&value.to_string(), column.kind),
            };
            values = schema
                .columns
                .iter()
                .map(|column| carried(column).unwrap_or_else(|| column.filler()))
                .collect();
        }
        Ok(values)
    }

    /// Makes a carried row fit for an event, where only a LOB can be `Unavailable`.
    fn before(&self, mut row: Row) -> Row {
        let schema = self.pass.schema;
        schema.unrecorded.iter().for_each(|&index| row[index] = Value::Unavailable);
        let columns = row.iter_mut().zip(&schema.columns);
        for (value, column) in columns.filter(|(value, _)| **value == Value::Unavailable) {
            if self.keys_only || !column.is_large() {
                let takes_null = self.keys_only || column.nullable;
                *value = if takes_null { Value::Null } else { column.filler() };
            }
        }
        row
    }

    fn remove(&mut self, old: Found) -> rusqlite::Result<Option<Row>> {
        self.shelf.remove(self.file, &old)?;
        self.records.push(Record { key: old.id, value: None });
        let row = old.image.map(|image| self.carried(image)).transpose()?;
        Ok(row.map(|row| self.before(row)))
    }

    /// Returns whether there is anything to send.
    fn reconcile(&mut self, Event { change, origin }: &mut Event) -> rusqlite::Result<bool> {
        let (Pass { schema, load, treatment }, id) = (self.pass, self.id_of(change.row()));
        let old = self.shelf.find(self.file, &id)?;
        let is_read = matches!(change, Change::Read { .. });
        let after = match change {
            Change::Read { after }
            | Change::Create { after, .. }
            | Change::Update { after, .. } => after,
            Change::Delete { before, .. } => {
                let Some(old) = old else { return Ok(false) };
                *before = self.remove(old)?.unwrap_or_default();
                return Ok(!before.is_empty());
            }
        };
        let (mut values, fingerprint) =
            (Cow::Borrowed(&*after), self.fingerprint(after, &schema.unrecorded));
        if !schema.unrecorded.is_empty() {
            let stored = |(index, value): (usize, &Value)| {
                if schema.unrecorded.binary_search(&index).is_ok() {
                    Value::Unavailable
                } else {
                    value.clone()
                }
            };
            values = Cow::Owned(after.iter().enumerate().map(stored).collect());
        }
        let (tags, earlier) =
            (std::mem::take(&mut origin.tags), old.as_ref().and_then(|old| old.image.as_ref()));
        let is_current = |earlier: &Image| {
            (earlier.load, earlier.shape, earlier.fingerprint) == (load, self.shape, fingerprint)
                && earlier.tags == tags
                && earlier.values == *values
        };
        if !earlier.is_some_and(is_current) {
            let value = self.shelf.seal.close(
                &id,
                &Entry::Row(Image {
                    load,
                    shape: self.shape,
                    tags: &tags,
                    fingerprint,
                    values: &*values,
                }),
            );
            self.shelf.put(self.file, &id, old.as_ref(), load, &tags, &value)?;
            self.records.push(Record { key: id, value: Some(value) });
        }
        // A row that moves while it is loaded can be read twice.
        let read_twice = earlier.is_some_and(|earlier| earlier.load == load);
        match treatment {
            Treatment::Silent if is_read => return Ok(false),
            Treatment::Rereads if is_read => return Ok(true),
            Treatment::Reads if is_read && !read_twice => return Ok(true),
            _ => {}
        }
        let Some(earlier) = old.and_then(|old| old.image) else {
            *change = Change::Create { after: std::mem::take(after), old_key: None };
            return Ok(true);
        };
        let (earlier_fingerprint, before) = (earlier.fingerprint, self.carried(earlier)?);
        // DDL and settings change which columns are stored.
        let unstored: Vec<_> =
            (0..before.len()).filter(|&index| before[index] == Value::Unavailable).collect();
        let fingerprint = match unstored == schema.unrecorded {
            true => fingerprint,
            false => self.fingerprint(after, &unstored),
        };
        let agrees = |(old, new): (&Value, &Value)| old == new || *old == Value::Unavailable;
        if earlier_fingerprint == fingerprint
            && before.iter().zip(&*after).all(agrees)
            && !origin.resent
        {
            return Ok(false);
        }
        let is_known = !self.keys_only && !leaves_only_keys(schema, &unstored);
        *change = Change::Update {
            before: is_known.then(|| self.before(before)),
            after: std::mem::take(after),
        };
        Ok(true)
    }
}

impl Store {
    /// Rewrites `events` into real changes, and returns the records that must commit with them.
    pub fn reconcile(&self, pass: Pass, events: &mut Vec<Event>) -> Result<Vec<Record>> {
        if events.is_empty() {
            return Ok(Vec::new());
        }
        self.with(&pass.schema.id, |file, shelf| {
            let mut differ = Differ::new(file, shelf, pass);
            differ.store_shape()?;
            for mut event in std::mem::replace(events, Vec::with_capacity(events.len())) {
                events.extend(differ.reconcile(&mut event)?.then_some(event));
            }
            Ok(differ.records)
        })
    }

    /// Deletes some of the rows that the pass's load has not seen. `cursor` starts at 0, and ends as `None`.
    pub fn leftovers(
        &self,
        pass: Pass,
        cursor: &mut Option<i64>,
        max_rows: usize,
    ) -> Result<(Vec<Event>, Vec<Record>)> {
        self.with(&pass.schema.id, |file, shelf| {
            let (mut differ, mut events) = (Differ::new(file, shelf, pass), Vec::new());
            for old in stale(file, differ.shelf, Some(pass.load), cursor, max_rows)? {
                let id = old.id;
                let before = differ.remove(old)?.filter(|before| {
                    differ.id_of(before) == id && pass.treatment != Treatment::Silent
                });
                let origin = Origin { time_ns: now_ns(), ..Origin::default() };
                events.extend(before.map(|before| Event {
                    change: Change::Delete { before, new_key: None },
                    origin,
                }));
            }
            Ok((events, differ.records))
        })
    }

    /// Takes out some of a table that is no longer replicated.
    pub fn wipe(
        &self,
        table: &spile_api::TableId,
        cursor: &mut Option<i64>,
        max_rows: usize,
    ) -> Result<Vec<Record>> {
        self.with(table, |file, shelf| {
            let all = stale(file, shelf, None, cursor, max_rows)?.into_iter();
            all.map(|old| shelf.remove(file, &old).map(|()| Record { key: old.id, value: None }))
                .collect()
        })
    }
}

/// The next rows of other loads than `load`, or without one the next entries.
fn stale(
    file: &Connection,
    shelf: &Shelf,
    load: Option<i64>,
    cursor: &mut Option<i64>,
    max_rows: usize,
) -> rusqlite::Result<Vec<Found>> {
    let mut select = file.prepare_cached(
        "SELECT entry, id, value FROM entries WHERE entry > ?1 AND entry <= ?2 AND (?3 IS NULL OR load NOT IN (?3, ?4)) ORDER BY entry",
    )?;
    let start = cursor.unwrap_or(0).max(shelf.origin());
    let mut end = (start + SCANNED_ENTRIES).min(shelf.last_entry);
    let (mut rows, mut found, mut bytes) =
        (select.query(rusqlite::params![start, end, load, i64::MAX])?, Vec::new(), 0);
    while let Some(row) = rows.next()? {
        found.push(shelf.found(row)?);
        bytes += row.get_ref(2)?.as_blob()?.len();
        if bytes > LEFTOVER_BYTES || found.len() >= max_rows {
            end = row.get(0)?;
            break;
        }
    }
    *cursor = (end < shelf.last_entry).then_some(end);
    Ok(found)
}
