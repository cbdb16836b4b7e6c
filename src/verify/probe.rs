//! Finds out what a table's messages look like, by making some.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use spile_api::{Change, Column, Event, Origin, Result, Row, Schema, TableId};

use super::cannot_judge;
use super::image::Object;
use super::message::Codec;
use super::reading::{DELETED_FLAG, Reading, Statement, Style, leading_row};
use crate::emit::{Emitter, Outlet};
use crate::format::converter::{Converter, Registry};
use crate::format::{Field, Record, Stamp};
use crate::registry::RegistryClient;
use crate::settings::connector::ConnectorConfig;
use crate::settings::topics::TopicKind;

/// A topic, a key and a value.
type Caught = (String, Option<Vec<u8>>, Option<Vec<u8>>);

#[derive(Default)]
struct Catcher(Vec<Caught>);

impl Outlet for Catcher {
    fn open(&mut self, _: &str, _: TopicKind) -> Result<()> {
        Ok(())
    }

    fn needs_keys(&mut self, _: &str) -> Result<bool> {
        Ok(false)
    }

    fn put(&mut self, topic: &str, record: Record) -> Result<()> {
        self.0.push((topic.into(), record.key.map(Vec::from), record.value.map(Vec::from)));
        Ok(())
    }

    fn is_sound(&self) -> bool {
        false
    }
}

/// For records that only show where they go.
struct NoRegistry;

impl Registry for NoRegistry {
    fn id(
        &self,
        _: &Converter,
        _: &str,
        _: &serde_json::Value,
    ) -> Result<Result<u32, serde_json::Value>> {
        Ok(Ok(0))
    }
}

/// Every column has a value, as a transform may need one.
pub fn blank_row(schema: &Schema) -> Row {
    let blank = |column: &Column| match column.kind {
        spile_api::ColumnType::Time => spile_api::Value::Time(spile_api::Time(0)),
        kind => ["1970-01-01", "0", "false", "00"]
            .iter()
            .find_map(|text| spile_api::text::value(text, kind))
            .unwrap_or_else(|| column.filler()),
    };
    schema.columns.iter().map(blank).collect()
}

fn read_of(schema: &Schema) -> Event {
    Event { change: Change::Read { after: blank_row(schema) }, origin: Origin::default() }
}

/// Where the rows of a table with these columns go, after every transform.
pub fn table_topic(config: &Arc<ConnectorConfig>, schema: &Arc<Schema>) -> Result<Option<String>> {
    if !config.transforms.changes_topics() {
        return Ok(Some(config.format.table_topic(&schema.id)));
    }
    let (mut emitter, mut catcher) =
        (Emitter::new(Arc::clone(config), Box::new(NoRegistry)), Catcher::default());
    emitter.prepare(schema, &mut catcher)?;
    emitter.events(&schema.id, &[read_of(schema)], Stamp::default(), &mut catcher)?;
    Ok(catcher.0.pop().map(|(topic, ..)| topic))
}

/// Makes a table's messages and reads them. Every method blocks.
pub struct Probe {
    emitter: Emitter,
    codecs: [Codec; 2],
    pub reading: Reading,
    pub topic: String,
    /// The members of a key, as the topic's records have them now.
    pub key_members: Option<Vec<String>>,
    /// Whether a delete leaves a trace in the topic.
    pub shows_deletes: bool,
    pub names_connector: bool,
}

impl Probe {
    /// `schema` is that of the events after the connector's rules. `others` are the connector's other tables.
    pub fn new(
        config: &Arc<ConnectorConfig>,
        schema: &Arc<Schema>,
        others: &[TableId],
    ) -> Result<Self> {
        let fields = Field::all(config.formatter(), schema)?;
        let key_fields = schema.key.iter().map(|&index| fields[index].name.clone()).collect();
        let mut probe = Self {
            emitter: Emitter::new(Arc::clone(config), Box::new(RegistryClient)),
            codecs: config.converters.both().map(Codec::new),
            reading: Reading {
                table: schema.id.clone(),
                prefix: config.format.prefix.to_string(),
                key_fields,
                volatile: vec![DELETED_FLAG.into()],
            },
            topic: table_topic(config, schema)?
                .ok_or_else(|| cannot_judge("A transform drops the table's records"))?,
            key_members: None,
            shows_deletes: true,
            names_connector: false,
        };
        probe.emitter.prepare(schema, &mut Catcher::default())?;

        // What differs between two messages about one row is not part of the row.
        let (row, read) =
            (blank_row(schema), probe.messages(&[read_of(schema)], Stamp::default())?);
        std::thread::sleep(Duration::from_millis(2));
        let origin = Origin {
            time_ns: 1 << 60,
            batch: 1,
            sequence: Some(1),
            transaction: Some(1),
            user: Some("U".into()),
            archived: true,
            order: Some((1, 1)),
            ..Origin::default()
        };
        let update = Event {
            change: Change::Update { before: Some(row.clone()), after: row.clone() },
            origin,
        };
        let update = probe.messages(
            &[update],
            Stamp { now_ns: 1 << 60, chain: 1, version: 1, incremental: true },
        )?;
        let [Some(read), Some(update)] =
            [read, update].map(|mut records| records.pop().and_then(|(_, _, value)| value))
        else {
            return Err(cannot_judge("A transform drops some of the table's records"));
        };
        let [read, update] = [probe.codecs[1].json(&read)?, probe.codecs[1].json(&update)?];
        let (read, update) = Object::parse(&read)
            .zip(Object::parse(&update))
            .ok_or_else(|| cannot_judge("Its messages hold no row"))?;
        probe.names_connector = Style::of(&read) == Style::Envelope;
        if Style::of(&read) == Style::Bare {
            probe.reading.volatile.extend(
                read.names().filter(|name| read.get(name) != update.get(name)).map(String::from),
            );
            let shares = |other: &TableId| {
                table_topic(
                    config,
                    &Arc::new(Schema { id: other.clone(), ..Schema::clone(schema) }),
                )
                .is_ok_and(|topic| topic.as_ref() == Some(&probe.topic))
            };
            if schema.key.is_empty()
                || (probe.topic != config.format.own_topic(&schema.id) && others.iter().any(shares))
            {
                return Err(cannot_judge(
                    "Its messages hold only rows, and those have no key or share their topic with another table's",
                ));
            }
        }
        if let Some(Statement::Row(id, _)) = probe.statements_of(&read_of(schema))?.pop() {
            probe.key_members =
                Object::parse(&id).map(|key| key.names().map(String::from).collect());
        }
        let delete = Event {
            change: Change::Delete { before: row, new_key: None },
            origin: Origin::default(),
        };
        probe.shows_deletes = !probe.statements_of(&delete)?.is_empty();
        Ok(probe)
    }

    fn messages(&mut self, events: &[Event], stamp: Stamp) -> Result<Vec<Caught>> {
        let mut catcher = Catcher::default();
        self.emitter.events(&self.reading.table, events, stamp, &mut catcher)?;
        match catcher.0.iter().find(|(topic, ..)| *topic != self.topic) {
            Some((other, ..)) => Err(cannot_judge(format!("Some of its rows go to {other}"))),
            None => Ok(catcher.0),
        }
    }

    fn payloads<'a>(
        &mut self,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
    ) -> Result<[Option<Cow<'a, str>>; 2]> {
        let [keys, values] = &mut self.codecs;
        Ok([
            key.map(|key| keys.json(key)).transpose()?,
            value.map(|value| values.json(value)).transpose()?,
        ])
    }

    pub fn statements(
        &mut self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<Vec<Statement>> {
        let [key, value] = self.payloads(key, value)?;
        self.reading.statements(key.as_deref(), value.as_deref())
    }

    /// What the topic would say after this event.
    pub fn statements_of(&mut self, event: &Event) -> Result<Vec<Statement>> {
        let mut all = Vec::new();
        for (_, key, value) in self.messages(std::slice::from_ref(event), Stamp::default())? {
            let [key, value] = self.payloads(key.as_deref(), value.as_deref())?;
            let is_plain = self.names_connector && !self.reading.key_fields.is_empty();
            match (key, value.as_deref().filter(|_| is_plain).and_then(leading_row)) {
                (Some(key), Some(row)) => all.push(Statement::Row(key.into(), Some(row.into()))),
                (key, _) => all.extend(self.reading.statements(key.as_deref(), value.as_deref())?),
            }
        }
        Ok(all)
    }
}
