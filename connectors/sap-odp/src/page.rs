//! Reads one page of JSON as it arrives, within limits on its size and time.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, Read};
use std::time::{Duration, Instant};

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value as Json;
use spile_api::{Error, Result};

use crate::refusal::{garbled, lost};
use crate::table::{Sighting, Table, misfit};

/// Also the most that may stand before or after the rows.
const MAX_ROW_BYTES: u64 = 8 << 20;

/// Counts only the time spent waiting for the server.
pub struct Meter {
    max_bytes: u64,
    max_wait: Duration,
    bytes: Cell<u64>,
    row_start: Cell<u64>,
    waited: Cell<Duration>,
    /// Why reading stopped. serde's errors cannot carry it.
    fault: Cell<Option<Error>>,
}

struct Metered<'a, R>(&'a Meter, R);

impl Meter {
    pub fn new(max_bytes: u64, max_wait: Duration) -> Self {
        let (bytes, row_start, waited, fault) = Default::default();
        Self { max_bytes, max_wait, bytes, row_start, waited, fault }
    }

    pub fn over(&self, body: impl Read) -> impl Read {
        Metered(self, body)
    }

    fn stop<E: de::Error>(&self, error: Error) -> E {
        self.fault.set(Some(error));
        E::custom("stopped")
    }
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (meter, began) = (self.0, Instant::now());
        let length = self.1.read(buffer)?;
        meter.waited.update(|waited| waited + began.elapsed());
        meter.bytes.update(|bytes| bytes + length as u64);
        meter.fault.set(Some(if meter.waited.get() > meter.max_wait {
            lost("a page did not end within odp.timeout.ms")
        } else if meter.bytes.get() > meter.max_bytes {
            garbled("a page is larger than odp.page.max.bytes")
        } else if meter.bytes.get() - meter.row_start.get() > MAX_ROW_BYTES {
            garbled(format!("a row is larger than {MAX_ROW_BYTES} bytes"))
        } else {
            return Ok(length);
        }));
        Err(io::ErrorKind::Other.into())
    }
}

#[derive(Debug, Default)]
pub struct Page {
    pub rows: u64,
    pub next: Option<String>,
    pub delta: Option<String>,
}

struct Reading<'a> {
    table: &'a Table,
    meter: &'a Meter,
    deliver: &'a mut dyn FnMut(Sighting) -> Result<()>,
    cells: Vec<Option<Json>>,
    page: Page,
    has_results: bool,
}

/// The parts of `{"d": {"results": [{...}], "__next": "..."}}`, from the outside in.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Reply,
    Data,
    Results,
    Row,
}

struct At<'a, 'b>(Level, &'a mut Reading<'b>);

pub fn read(
    body: impl Read,
    meter: &Meter,
    table: &Table,
    deliver: &mut dyn FnMut(Sighting) -> Result<()>,
) -> Result<Page> {
    let mut body = BufReader::with_capacity(64 << 10, meter.over(body));
    let first = io::BufRead::fill_buf(&mut body)
        .map_err(|error| meter.fault.take().unwrap_or_else(|| lost(error)))?;
    if first.starts_with("\u{feff}".as_bytes()) {
        io::BufRead::consume(&mut body, 3);
    } else if first.starts_with(b"<") {
        return Err(garbled("it sent HTML or XML in place of JSON"));
    }
    let cells = vec![None; table.schema.columns.len() + 2];
    let mut reading =
        Reading { table, meter, deliver, cells, page: Page::default(), has_results: false };
    let mut parser = serde_json::Deserializer::from_reader(body);
    match At(Level::Reply, &mut reading).deserialize(&mut parser).and_then(|()| parser.end()) {
        Ok(()) if reading.has_results => Ok(reading.page),
        Ok(()) => Err(garbled("a page has no d.results")),
        Err(error) => Err(meter.fault.take().unwrap_or_else(|| match error.classify() {
            serde_json::error::Category::Io | serde_json::error::Category::Eof => {
                lost(format!("a page broke off ({error})"))
            }
            serde_json::error::Category::Syntax => garbled(format!("a page is not JSON ({error})")),
            // serde's message would quote the value.
            serde_json::error::Category::Data => garbled("a page is not a list of flat entities"),
        })),
    }
}

impl<'de> DeserializeSeed<'de> for At<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for At<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a feed")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<(), A::Error> {
        let At(Level::Results, reading) = self else { return Err(de::Error::custom("a list")) };
        while rows.next_element_seed(At(Level::Row, reading))?.is_some() {
            let Reading { table, meter, deliver, cells, page, .. } = reading;
            table
                .sighting(cells)
                .and_then(|row| row.map_or(Ok(()), deliver))
                .map_err(|error| meter.stop(error))?;
            meter.row_start.set(meter.bytes.get());
            page.rows += 1;
        }
        reading.has_results = true;
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let At(level, reading) = self;
        if level == Level::Row {
            while let Some(slot) = members.next_key_seed(Slot(reading))? {
                match slot {
                    Some(slot) => reading.cells[slot] = Some(members.next_value_seed(Scalar)?),
                    None => _ = members.next_value::<IgnoredAny>()?,
                }
            }
            return Ok(());
        }
        while let Some(name) = members.next_key::<String>()? {
            match (level, name.as_str()) {
                (Level::Reply, "d") => members.next_value_seed(At(Level::Data, reading))?,
                (Level::Data, "results") => members.next_value_seed(At(Level::Results, reading))?,
                (Level::Data, "__next") => reading.page.next = members.next_value()?,
                (Level::Data, "__delta") => reading.page.delta = members.next_value()?,
                _ => _ = members.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

/// Looks a property up without copying its name.
struct Slot<'a, 'b>(&'a Reading<'b>);

impl<'de> DeserializeSeed<'de> for Slot<'_, '_> {
    type Value = Option<usize>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for Slot<'_, '_> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Self::Value, E> {
        match self.0.table.slots.get(name) {
            Some(slot) => Ok(*slot),
            None if name.starts_with("__") => Ok(None),
            None => Err(self
                .0
                .meter
                .stop(misfit(format!("A row has {name:.100}, which $metadata lacks")))),
        }
    }
}

/// Refuses lists and objects, which would take many times their size in memory.
struct Scalar;

impl<'de> DeserializeSeed<'de> for Scalar {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Json, D::Error> {
        parser.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),+) => {
        $(fn $method<E>(self, value: $type) -> Result<Json, E> {
            Ok(value.into())
        })+
    };
}

impl Visitor<'_> for Scalar {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);
}
