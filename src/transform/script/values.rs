//! Passes rows to Lua and back, so that a value that the script leaves alone stays exact.

use std::cell::Cell;
use std::io::Write;

use mlua::{Function, Lua, LuaString, Table};
use spile_api::{Column, ColumnType, Event, Row, Schema, Value, text, write_decimal};

/// Lua's numbers are doubles, which hold every whole number up to this.
const LARGEST_EXACT: i64 = 1 << 53;
/// A longer value is not packed, as Lua would then hold it twice.
const MAX_PACKED_BYTES: usize = 4096;
/// Lua holds a string once however often it is returned, so its own limit does not bound this.
const MAX_GROWTH_BYTES: usize = 256 << 20;

/// Lua's half of this file: a function that makes another table's [`Rows`].
pub fn load(lua: &Lua) -> mlua::Result<Function> {
    lua.load(include_str!("rows.lua")).set_name("=rows").eval()
}

/// One table's rows.
pub struct Rows<'a> {
    lua: &'a Lua,
    schema: &'a Schema,
    /// By name, and from 1.
    indexes: Table,
    change: Function,
    differences: Function,
    /// `before`, `after` and `topic`.
    members: [LuaString; 3],
    packed: Vec<u8>,
    /// The bytes that may still be read back. Each row that goes in adds its own.
    pub room: Cell<usize>,
}

/// An image as it went to the script, here and in Lua.
pub type Original<'a> = Option<(&'a Row, Table)>;

impl<'a> Rows<'a> {
    pub fn new(lua: &'a Lua, make: &Function, schema: &'a Schema) -> mlua::Result<Self> {
        let names = lua.create_sequence_from(schema.columns.iter().map(|column| &*column.name))?;
        let (indexes, change, differences) =
            make.call((&*schema.id.schema, &*schema.id.table, names))?;
        let [before, after, topic] =
            ["before", "after", "topic"].map(|name| lua.create_string(name));
        let members = [before?, after?, topic?];
        let room = Cell::new(MAX_GROWTH_BYTES);
        Ok(Self { lua, schema, indexes, change, differences, members, packed: Vec::new(), room })
    }

    fn take_room(&self, bytes: usize) -> mlua::Result<()> {
        let left = self.room.get().checked_sub(bytes).ok_or_else(|| {
            let limit = MAX_GROWTH_BYTES >> 20;
            mlua::Error::runtime(format!("it makes one page of changes grow by over {limit} MiB"))
        })?;
        self.room.set(left);
        Ok(())
    }

    /// The script's argument, with the originals of its before and after.
    pub fn change<'e>(
        &mut self,
        Event { change, origin }: &'e Event,
    ) -> mlua::Result<(Table, [Original<'e>; 2])> {
        let (before, after) = (self.pack(change.before())?, self.pack(change.after())?);
        let arguments =
            (change.letter(), origin.user.as_deref(), before.0, before.1, after.0, after.1);
        let (table, before, after): (_, Option<_>, Option<_>) = self.change.call(arguments)?;
        Ok((table, [change.before().zip(before), change.after().zip(after)]))
    }

    /// For `string.unpack`, with the values that do not go that way.
    fn pack(&mut self, row: Option<&Row>) -> mlua::Result<(Option<LuaString>, Option<Table>)> {
        let Some(row) = row else { return Ok((None, None)) };
        *self.room.get_mut() += size(row);
        let (lua, out, mut others) = (self.lua, &mut self.packed, Vec::new());
        out.clear();
        out.resize(2 * row.len(), 0);
        for (index, value) in row.iter().enumerate() {
            let start = out.len();
            let number = |out: &mut Vec<u8>, number: f64| {
                out.extend(number.to_ne_bytes());
                b"d "
            };
            let format = match value {
                Value::Null => b"c0",
                Value::Boolean(value) => {
                    others.push((index + 1, mlua::Value::Boolean(*value)));
                    b"c0"
                }
                Value::Int(whole) if whole.unsigned_abs() <= LARGEST_EXACT as u64 => {
                    number(out, *whole as f64)
                }
                Value::Float32(value) => number(out, f64::from(*value)),
                Value::Float64(value) => number(out, *value),
                text => {
                    out.extend([0; 2]);
                    match text {
                        Value::Text(text) => out.extend_from_slice(text.as_bytes()),
                        Value::Bytes(bytes) => out.extend_from_slice(bytes),
                        Value::Decimal { unscaled, scale } => write_decimal(out, *unscaled, *scale),
                        other => write!(out, "{other}")?,
                    }
                    let (length, text) = out[start..].split_at_mut(2);
                    if text.len() <= MAX_PACKED_BYTES {
                        length.copy_from_slice(&(text.len() as u16).to_ne_bytes());
                        b"s2"
                    } else {
                        others.push((index + 1, mlua::Value::String(lua.create_string(text)?)));
                        out.truncate(start);
                        b"c0"
                    }
                }
            };
            out[2 * index..][..2].copy_from_slice(format);
        }
        let others = (!others.is_empty()).then(|| lua.create_table_from(others)).transpose()?;
        Ok((Some(lua.create_string(out)?), others))
    }

    /// Its before, after and topic.
    pub fn read_change(
        &self,
        returned: &Table,
        [before, after]: &[Original; 2],
    ) -> mlua::Result<(Option<Row>, Option<Row>, Option<String>)> {
        let image = |name: &LuaString, originals| {
            returned
                .raw_get::<Option<Table>>(name)?
                .map(|table| self.read_row(&table, originals))
                .transpose()
        };
        Ok((
            image(&self.members[0], [before, after])?,
            image(&self.members[1], [after, before])?,
            returned.raw_get(&self.members[2])?,
        ))
    }

    /// The first of `originals`, with what the script has changed.
    fn read_row(&self, table: &Table, originals: [&Original; 2]) -> mlua::Result<Row> {
        let originals = originals.into_iter().flatten();
        let (row, copy) = originals.clone().next().expect("a change has an image");
        let (changed, cleared): (Option<Table>, Option<Vec<usize>>) =
            self.differences.call((table, copy))?;
        self.take_room(size(row))?;
        let mut row = Row::clone(row);
        cleared.into_iter().flatten().for_each(|place| row[place - 1] = Value::Null);
        let mut set = |name: mlua::Value, value: mlua::Value| {
            let Some(index) = self.indexes.raw_get::<Option<usize>>(&name)?.map(|place| place - 1)
            else {
                // The `__tostring` of any other name would run here, without a time limit.
                let is_plain = name.is_string() || name.is_integer() || name.is_number();
                let name = if is_plain { name.to_string()? } else { name.type_name().into() };
                return Err(mlua::Error::runtime(format!(
                    "{name} is not a column. Declare a new one in script.added.columns"
                )));
            };
            let column = &self.schema.columns[index];
            let read = read_value(&value, column, originals.clone().map(|(row, _)| &row[index]));
            self.room.update(|room| room + row[index].size());
            row[index] = read.ok_or_else(|| {
                mlua::Error::runtime(format!(
                    "the {} does not fit {}, a {}",
                    value.type_name(),
                    column.name,
                    column.type_expression()
                ))
            })?;
            self.take_room(row[index].size())
        };
        changed.iter().try_for_each(|changed| changed.for_each(&mut set))?;
        match row
            .iter()
            .zip(&self.schema.columns)
            .find(|(value, column)| matches!(value, Value::Null) && !column.nullable)
        {
            Some((_, column)) => {
                Err(mlua::Error::runtime(format!("{} cannot be nil", column.name)))
            }
            None => Ok(row),
        }
    }
}

fn size(row: &Row) -> usize {
    row.iter().map(Value::size).sum()
}

fn read_value<'v>(
    value: &mlua::Value,
    column: &Column,
    mut originals: impl Iterator<Item = &'v Value>,
) -> Option<Value> {
    let number = match value {
        mlua::Value::Boolean(value) => {
            return (column.kind == ColumnType::Boolean).then_some(Value::Boolean(*value));
        }
        mlua::Value::String(text) => {
            let bytes = text.as_bytes();
            let went_as_this_text = |original: &&Value| match original {
                Value::Null | Value::Text(_) | Value::Bytes(_) => false,
                other => other.to_string().as_bytes() == &*bytes,
            };
            return originals.find(went_as_this_text).cloned().or_else(|| match column.kind {
                ColumnType::Bytes => Some(Value::Bytes(bytes.to_vec())),
                kind => text::value(str::from_utf8(&bytes).ok()?, kind),
            });
        }
        mlua::Value::Integer(number) => *number as f64,
        mlua::Value::Number(number) if number.is_finite() => *number,
        _ => return None,
    };
    match column.kind {
        ColumnType::Float64 => Some(Value::Float64(number)),
        ColumnType::Float32 => {
            Some(number as f32).filter(|number| number.is_finite()).map(Value::Float32)
        }
        ColumnType::Decimal { .. } | ColumnType::FloatingDecimal => {
            text::decimal(&text::number(&number.to_string())?, column.kind, true)
        }
        ColumnType::Text => Some(Value::Text(number.to_string().into())),
        ColumnType::UInt8 | ColumnType::Int16 | ColumnType::Int32 | ColumnType::Int64
            if number.fract() == 0.0 && number.abs() <= LARGEST_EXACT as f64 =>
        {
            text::integer(number as i64, column.kind)
        }
        _ => None,
    }
}
