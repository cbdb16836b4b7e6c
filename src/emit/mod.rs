//! Turns a table's DDL and events into records: encoder, Connect's transforms, converter, topic.

mod dead_letter;
#[cfg(test)]
pub mod rig;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use spile_api::{Ddl, DdlKind, Detour, ErrorKind, Event, Result, Schema, TableId};

use crate::format::converter::{Class, Registry, Wire};
use crate::format::debezium::definition::Definitions;
use crate::format::debezium::notices::Notices;
use crate::format::debezium::{Debezium, schemas};
use crate::format::payload::Payload;
use crate::format::tree::{Datum, Message, Node, Shape};
use crate::format::{Encoded, Encoder, Field, Notice, Record, Stamp, flat};
use crate::settings::connector::ConnectorConfig;
use crate::settings::topics::TopicKind;

/// Where records go.
pub trait Outlet {
    /// Makes sure that the topic exists.
    fn open(&mut self, topic: &str, kind: TopicKind) -> Result<()>;
    /// Whether the open topic refuses records without a key.
    fn needs_keys(&mut self, topic: &str) -> Result<bool>;
    fn put(&mut self, topic: &str, record: Record) -> Result<()>;
    /// Whether more can be sent after the last error.
    fn is_sound(&self) -> bool;
}

/// Of the key and the value.
type Shapes = [Arc<Shape>; 2];

struct Output {
    schema: Arc<Schema>,
    topic: String,
    /// How a topic is made that it goes to.
    kind: TopicKind,
    own_topic: String,
    /// Set if records pass through trees. Its encoders then write bare JSON.
    shapes: Option<Shapes>,
    encoder: Box<dyn Encoder>,
    /// An Avro schema has an id for each topic.
    detours: HashMap<String, Box<dyn Encoder>>,
}

/// Turns trees into records.
struct Converting {
    config: Arc<ConnectorConfig>,
    registry: Box<dyn Registry>,
    made_up_key: Arc<Shape>,
}

pub struct Emitter {
    converting: Converting,
    outputs: HashMap<TableId, Output>,
    definitions: Definitions,
    notices: Notices,
    encoded: Encoded,
}

impl Emitter {
    pub fn new(config: Arc<ConnectorConfig>, registry: Box<dyn Registry>) -> Self {
        Self {
            outputs: HashMap::new(),
            definitions: Definitions::new(config.plugin.short_name),
            notices: Notices::new(config.format.prefix.to_string()),
            encoded: Encoded::default(),
            converting: Converting {
                config,
                registry,
                made_up_key: Shape::new(Node::new("string").finish()),
            },
        }
    }

    /// The topics that [`Self::prepare`] opens.
    pub fn topics(&self, schema: &Schema) -> impl Iterator<Item = (String, TopicKind)> + use<> {
        let config = &self.converting.config;
        let topic = config.format.table_topic(&schema.id);
        let kind = self.kind(schema).outside_of(&config.format.own_topic(&schema.id), &topic);
        let ddl_topic = config.ddl_topic(&schema.id).filter(|ddl_topic| *ddl_topic != topic);
        // A transform may send everything elsewhere.
        let own = (!config.transforms.changes_topics()).then_some((topic, kind));
        ddl_topic.map(|topic| (topic, TopicKind::Ddl)).into_iter().chain(own)
    }

    fn kind(&self, schema: &Schema) -> TopicKind {
        let config = &self.converting.config;
        let is_debezium = config.formatter().is_debezium();
        let keyed = !schema.key.is_empty() && (is_debezium || config.format.max_rows.0 == 1);
        // All of Debezium's DDL records have one key.
        let holds_ddl = is_debezium
            && config.ddl_topic(&schema.id) == Some(config.format.table_topic(&schema.id));
        let keys_are_unique =
            config.rules.has_own_key(&schema.id) && !config.transforms.changes_keys() && !holds_ddl;
        match keyed {
            true if keys_are_unique => TopicKind::Keyed,
            true => TopicKind::Shared,
            false => TopicKind::Keyless,
        }
    }

    /// Makes a table's topics and encoder ready.
    pub fn prepare(&mut self, schema: &Arc<Schema>, outlet: &mut dyn Outlet) -> Result<()> {
        let config = &self.converting.config;
        let (topic, own_topic, kind) = (
            config.format.table_topic(&schema.id),
            config.format.own_topic(&schema.id),
            self.kind(schema),
        );
        let by_trees = !config.transforms.is_empty() || config.converters.uses(Class::Text);
        let (encoder, shapes) = self.converting.encoder(schema, &topic, by_trees)?;
        let output = Output {
            schema: Arc::clone(schema),
            topic,
            kind,
            own_topic,
            shapes,
            encoder,
            detours: HashMap::new(),
        };
        self.topics(schema).try_for_each(|(topic, kind)| outlet.open(&topic, kind))?;
        self.outputs.insert(schema.id.clone(), output);
        Ok(())
    }

    pub fn ddl(&mut self, ddl: &Ddl, stamp: Stamp, outlet: &mut dyn Outlet) -> Result<()> {
        if ddl.kind == DdlKind::Alter {
            self.prepare(&ddl.schema, outlet)?;
        }
        let (converting, output) = (&self.converting, &self.outputs[&ddl.schema.id]);
        let (config, formatter) = (&converting.config, converting.config.formatter());
        if let Some(topic) = config.ddl_topic(&ddl.schema.id) {
            let kind = if topic == output.topic { output.kind_of(&topic) } else { TopicKind::Ddl };
            if formatter.is_debezium() {
                converting.send(
                    self.definitions.message(formatter, &topic, ddl, stamp),
                    kind,
                    true,
                    outlet,
                )?;
            } else {
                let message = flat::ddl(
                    &config.format,
                    ddl,
                    Field::all(formatter, &ddl.schema)?,
                    stamp.now_ns / 1_000_000,
                )
                .to_string();
                converting.put(
                    &topic,
                    kind,
                    Record::new(None, Some(message.as_bytes())),
                    outlet,
                )?;
            }
        }
        if ddl.kind == DdlKind::Truncate
            && !config.rules.skips("t")
            && output.encoder.truncation(stamp, &mut self.encoded)
        {
            converting.pass_on(output, &output.topic, &self.encoded, outlet)?;
        }
        Ok(())
    }

    pub fn events(
        &mut self,
        table: &TableId,
        mut events: &[Event],
        mut stamp: Stamp,
        outlet: &mut dyn Outlet,
    ) -> Result<()> {
        let (converting, encoded) = (&self.converting, &mut self.encoded);
        let output =
            self.outputs.get_mut(table).expect("a table is prepared before it has records");
        while let Some(event) = events.first() {
            let detour = event.origin.detour.as_deref();
            if let Some(Detour::Topic(topic)) = detour.filter(|_| output.shapes.is_none())
                && !output.detours.contains_key(topic)
            {
                output
                    .detours
                    .insert(topic.clone(), converting.encoder(&output.schema, topic, false)?.0);
            }
            let (topic, encoder) = match detour {
                Some(Detour::Topic(topic)) => {
                    (topic, output.detours.get(topic).unwrap_or(&output.encoder))
                }
                _ => (&output.topic, &output.encoder),
            };
            let mut send = |events: &[Event]| match detour {
                Some(Detour::DeadLetter(error)) => Err(error.clone()),
                _ => encoder.message(events, stamp, encoded).and_then(|count| {
                    converting.pass_on(output, topic, encoded, outlet).map(|()| count)
                }),
            };
            let mut outcome = send(events);
            // Rows that are too large together may fit alone.
            if outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Data)
                && converting.config.format.max_rows.0 > 1
            {
                outcome = send(&events[..1]);
            }
            let count = match outcome {
                Err(error) if error.kind == ErrorKind::Data && outlet.is_sound() => {
                    dead_letter::send_or_fail(
                        converting,
                        &output.schema,
                        event,
                        topic,
                        error,
                        outlet,
                    )
                    .map(|()| 1)
                }
                outcome => outcome,
            }?;
            (events, stamp.version) = (&events[count..], stamp.version + count as i64);
        }
        Ok(())
    }

    pub fn notice(&mut self, notice: &Notice, now_ms: i64, outlet: &mut dyn Outlet) -> Result<()> {
        let topics = &self.converting.config.side_topics;
        let topic = match notice {
            Notice::Heartbeat => &topics.heartbeat,
            Notice::Begin { .. } | Notice::End { .. } => &topics.transaction,
            Notice::Notification { .. } => &topics.notification,
        };
        let Some(topic) = topic else { return Ok(()) };
        self.converting.send(
            self.notices.message(topic, notice, now_ms),
            TopicKind::Side,
            matches!(notice, Notice::Heartbeat),
            outlet,
        )
    }
}

impl Output {
    fn kind_of(&self, topic: &str) -> TopicKind {
        self.kind.outside_of(&self.own_topic, topic)
    }
}

impl TopicKind {
    /// Compaction would merge the rows of tables that share a topic and have equal keys.
    fn outside_of(self, own_topic: &str, topic: &str) -> Self {
        if self == Self::Keyed && topic != own_topic { Self::Shared } else { self }
    }
}

impl Converting {
    /// With the shapes of what it writes, if that is bare JSON.
    fn encoder(
        &self,
        schema: &Schema,
        topic: &str,
        bare: bool,
    ) -> Result<(Box<dyn Encoder>, Option<Shapes>)> {
        let (formatter, converters) = (self.config.formatter(), &self.config.converters);
        let fields = Field::all(formatter, schema)?;
        if !formatter.is_debezium() {
            return Ok((flat::encoder(formatter.settings, schema, fields), None));
        }
        let [key, envelope] = schemas::key_and_envelope(formatter, schema, &fields);
        let shapes = bare.then(|| [key.clone(), envelope.clone()].map(Shape::new));
        let key = if bare || schema.key.is_empty() {
            Wire::bare(key)
        } else {
            converters.key.wire(topic, key, &*self.registry)?
        };
        let envelope = if bare {
            Wire::bare(envelope)
        } else {
            converters.value.wire(topic, envelope, &*self.registry)?
        };
        Ok((Box::new(Debezium::new(formatter, schema, fields, [key, envelope])), shapes))
    }

    fn pass_on(
        &self,
        output: &Output,
        topic: &str,
        encoded: &Encoded,
        outlet: &mut dyn Outlet,
    ) -> Result<()> {
        for record in encoded.records() {
            let Some([key, value]) = &output.shapes else {
                self.put(topic, output.kind_of(topic), record, outlet)?;
                continue;
            };
            let datum = |shape, text: Option<&[u8]>| {
                text.map(|text| Datum {
                    shape: Arc::clone(shape),
                    payload: Payload::Text(text.into()),
                })
            };
            let message = Message {
                topic: topic.into(),
                key: datum(key, record.key),
                value: datum(value, record.value),
                headers: record
                    .headers()
                    .map(|(name, value)| (name.into(), value.into()))
                    .collect(),
            };
            if let Some(message) = self.config.transforms.apply(message, self.config.formatter())? {
                let kind = output.kind_of(&message.topic);
                self.send(message, kind, false, outlet)?;
            }
        }
        Ok(())
    }

    fn send(
        &self,
        Message { topic, key, value, headers }: Message,
        kind: TopicKind,
        first_partition: bool,
        outlet: &mut dyn Outlet,
    ) -> Result<()> {
        let converters = &self.config.converters;
        let [key, value] =
            [(key, &converters.key), (value, &converters.value)].map(|(datum, converter)| {
                datum
                    .map(|Datum { shape, payload }| {
                        shape.wire(converter, &topic, &*self.registry)?.write(payload)
                    })
                    .transpose()
            });
        let (key, value) = (key?, value?);
        self.put(
            &topic,
            kind,
            Record {
                more_headers: &headers,
                first_partition,
                ..Record::new(key.as_deref(), value.as_deref())
            },
            outlet,
        )
    }

    /// A compacted topic takes no record without a key, so there it gets one that never recurs.
    fn put(
        &self,
        topic: &str,
        kind: TopicKind,
        record: Record,
        outlet: &mut dyn Outlet,
    ) -> Result<()> {
        outlet.open(topic, kind)?;
        if record.key.is_some() || !outlet.needs_keys(topic)? {
            return outlet.put(topic, record);
        }
        let id = Payload::Tree(Value::from(uuid::Uuid::new_v4().to_string()));
        let key = match self.config.formatter().is_debezium() {
            true => self
                .made_up_key
                .wire(&self.config.converters.key, &format!("{topic}-keyless"), &*self.registry)?
                .write(id)?,
            false => id.into_text(),
        };
        outlet.put(topic, Record { key: Some(&key), first_partition: true, ..record })
    }
}
