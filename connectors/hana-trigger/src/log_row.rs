//! Turns a row of a logging table into events.

use spile_api::{Change, Error, ErrorKind, Event, Origin, Result, Row, Value};
use spile_hana::layout::{Layout, Role};
use spile_hana::sql::log::HEADER_COLUMNS;
use spile_hana::types;

use crate::stream::Log;

/// A statement's transaction and its number in it.
pub type StatementId = (i64, i64);

pub struct LogRow {
    pub seq: i64,
    pub statement: StatementId,
    pub changes_key: bool,
    /// Where only keys are recorded, a row that has gone since makes none.
    pub event: Option<Event>,
    /// The second half of a key change.
    pub create: Option<Box<Event>>,
}

impl LogRow {
    pub fn parse(mut row: Row, Log { layout, reread, .. }: Log, batch: i64) -> Result<Self> {
        let [
            Value::Int(seq),
            Value::Int(tx),
            Value::Int(stmt),
            Value::Timestamp(time),
            ref mut user,
            Value::Text(ref operation),
        ] = row[..HEADER_COLUMNS]
        else {
            return Err(foreign_row());
        };
        let &[operation @ (b'I' | b'U' | b'D' | b'K')] = operation.as_bytes() else {
            return Err(foreign_row());
        };
        let user = match std::mem::replace(user, Value::Null) {
            Value::Null => None,
            Value::Text(user) => Some(user),
            other => Some(other.to_string().into()),
        };
        let seconds = time.epoch_seconds().unwrap_or_default();
        let time_ns =
            seconds.saturating_mul(1_000_000_000).saturating_add(i64::from(time.ticks) * 100);
        let origin = Origin {
            time_ns,
            batch,
            sequence: Some(seq),
            transaction: Some(tx),
            user,
            ..Origin::default()
        };

        let width = layout.indexes(Role::Logged).count();
        let mut current = row.split_off(HEADER_COLUMNS + 2 * width).into_iter();
        let exists = reread && current.next() != Some(Value::Null);
        let keys_only = width < layout.columns.len() && layout.is_keys_only();
        let mut image = |present: bool,
                         start: usize,
                         current: Option<std::vec::IntoIter<Value>>|
         -> Result<Row> {
            let mut image = if present { row.split_off(start) } else { Vec::new() };
            row.truncate(start);
            if present && width < layout.columns.len() {
                image = complete(
                    layout,
                    image,
                    current,
                    if keys_only { Value::Null } else { Value::Unavailable },
                );
            }
            types::conform(&mut image, &layout.schema.columns).map(|()| image)
        };
        let after = image(operation != b'D', HEADER_COLUMNS + width, exists.then_some(current))?;
        let before = image(operation != b'I', HEADER_COLUMNS, None)?;

        let after_is_known = exists || !keys_only;
        let mut create = None;
        let change = match operation {
            b'I' => after_is_known.then_some(Change::Create { after, old_key: None }),
            b'U' => after_is_known
                .then_some(Change::Update { before: (!keys_only).then_some(before), after }),
            b'D' => Some(Change::Delete { before, new_key: None }),
            _ => {
                let [old_key, new_key] =
                    [&before, &after].map(|row| Some(layout.schema.key_of(row)));
                create = after_is_known.then(|| {
                    Box::new(Event {
                        change: Change::Create { after, old_key },
                        origin: origin.clone(),
                    })
                });
                Some(Change::Delete { before, new_key })
            }
        };
        let event = change.map(|change| Event { change, origin });
        Ok(Self { seq, statement: (tx, stmt), changes_key: operation == b'K', event, create })
    }
}

/// Puts the columns that the log lacks between the logged ones.
fn complete(
    layout: &Layout,
    logged: Row,
    mut current: Option<std::vec::IntoIter<Value>>,
    unknown: Value,
) -> Row {
    let mut logged = logged.into_iter();
    let values = layout.columns.iter().map(|column| match column.role {
        Role::Logged => logged.next(),
        _ => current.as_mut().and_then(Iterator::next),
    });
    values.map(|value| value.unwrap_or_else(|| unknown.clone())).collect()
}

fn foreign_row() -> Error {
    Error::new(ErrorKind::Gap, "The logging table holds a row that no trigger of Spile wrote")
}
