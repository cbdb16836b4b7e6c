//! Turns events into the bytes of Kafka records. Nothing here does I/O.

pub mod avro;
pub mod converter;
pub mod debezium;
mod field;
pub mod flat;
mod json;
pub mod naming;
pub mod payload;
pub mod reference;
pub mod settings;
mod syntax;
pub mod tree;

pub use debezium::notices::Notice;
pub use field::Field;
pub use naming::{TopicName, check_collisions};
pub use settings::FormatSettings;
use spile_api::{Event, Result};

use self::converter::{Class, Converters};
use self::naming::Adjustment;
use self::settings::MessageFormat;

#[derive(Clone, Copy, Default)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub header: Option<(&'static str, &'a [u8])>,
    pub more_headers: &'a [(String, Vec<u8>)],
    /// Overrides the partition that the key would choose.
    pub first_partition: bool,
}

impl<'a> Record<'a> {
    pub fn new(key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Self {
        Self { key, value, ..Self::default() }
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
        self.header
            .into_iter()
            .chain(self.more_headers.iter().map(|(name, value)| (name.as_str(), &value[..])))
    }

    pub fn size(&self) -> usize {
        self.key.into_iter().chain(self.value).map(<[u8]>::len).sum::<usize>()
            + self.headers().map(|(name, value)| name.len() + value.len()).sum::<usize>()
    }
}

/// The records for one message, in buffers that are reused for the next.
#[derive(Default)]
pub struct Encoded {
    /// Empty for none.
    key: Vec<u8>,
    value: Vec<u8>,
    header_name: Option<&'static str>,
    header: Vec<u8>,
    tombstone: bool,
}

impl Encoded {
    fn clear(&mut self) {
        for buffer in [&mut self.key, &mut self.value, &mut self.header] {
            buffer.clear();
        }
        (self.header_name, self.tombstone) = (None, false);
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let record = Record {
            header: self.header_name.map(|name| (name, &self.header[..])),
            ..Record::new(Some(&self.key[..]).filter(|key| !key.is_empty()), Some(&self.value))
        };
        [record].into_iter().chain(self.tombstone.then_some(Record { value: None, ..record }))
    }
}

/// What all events of a batch share.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub now_ns: i64,
    /// Rises with each load or rewind that starts the table's chains of events anew.
    pub chain: u64,
    /// The first event's. It rises with every event of the table.
    pub version: i64,
    /// Whether reads fall within a chain, rather than start one.
    pub incremental: bool,
}

/// Writes one table's messages. All that does not change from row to row is prepared once.
pub trait Encoder: Send {
    /// Writes one message for the first of `events`, and returns how many it holds.
    fn message(&self, events: &[Event], stamp: Stamp, out: &mut Encoded) -> Result<usize>;

    /// Returns whether the format tells a table's own topic of a truncation.
    fn truncation(&self, _: Stamp, _: &mut Encoded) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub struct Formatter<'a> {
    pub settings: &'a FormatSettings,
    pub converters: &'a Converters,
    pub connector: &'static str,
}

impl Formatter<'_> {
    pub fn is_debezium(self) -> bool {
        self.settings.format == MessageFormat::Debezium
    }

    /// Avro refuses most of SAP's names as they are.
    pub fn adjustment(self, chosen: Adjustment) -> Adjustment {
        let avro = self.is_debezium() && self.converters.uses(Class::Avro);
        if avro && chosen == Adjustment::Off { Adjustment::Avro } else { chosen }
    }

    /// What the names of the schemas of a topic's keys and values start with.
    pub fn schema_name(self, topic: &str) -> String {
        self.adjustment(self.settings.schema_names).apply_to_parts(topic)
    }
}
