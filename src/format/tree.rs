//! Messages as trees with Connect schemas, for transforms and for the rare ones, such as DDL.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use spile_api::Result;

use super::converter::{Converter, Registry, Side, Wire};
use super::payload::Payload;

const MEMBER_ORDER: [&str; 12] = [
    "type",
    "fields",
    "items",
    "keys",
    "values",
    "optional",
    "name",
    "version",
    "doc",
    "parameters",
    "default",
    "field",
];

/// Builds a schema with its members in the order that JsonConverter writes them.
#[derive(Clone)]
pub struct Node(Map<String, Value>);

impl Node {
    pub fn new(kind: &str) -> Self {
        Self(Map::new()).with("type", json!(kind)).optional(false)
    }

    /// Without the name that it has as a field.
    pub fn of(schema: &Value) -> Self {
        let mut members = schema.as_object().cloned().unwrap_or_default();
        members.remove("field");
        Self(members)
    }

    pub fn structure(name: impl Into<String>, fields: impl IntoIterator<Item = Self>) -> Self {
        Self::new("struct")
            .named(name)
            .with("fields", fields.into_iter().map(Self::finish).collect())
    }

    pub fn array(items: Self) -> Self {
        Self::new("array").with("items", items.finish())
    }

    pub fn with(mut self, member: &str, value: Value) -> Self {
        self.0.insert(member.into(), value);
        self
    }

    pub fn optional(self, optional: bool) -> Self {
        self.with("optional", json!(optional))
    }

    pub fn named(self, name: impl Into<String>) -> Self {
        self.with("name", json!(name.into()))
    }

    /// Unless it has a text already, which is then part of its type.
    pub fn documented(self, text: Option<&str>) -> Self {
        match text {
            Some(text) if !self.0.contains_key("doc") => self.with("doc", json!(text)),
            _ => self,
        }
    }

    pub fn version(self, version: u32) -> Self {
        self.with("version", json!(version))
    }

    pub fn field(self, name: &str) -> Self {
        self.with("field", json!(name))
    }

    pub fn finish(mut self) -> Value {
        Value::Object(
            MEMBER_ORDER.iter().filter_map(|member| self.0.remove_entry(*member)).collect(),
        )
    }
}

/// Fields of primitive types, written as `name:type` with a `?` after an optional one.
pub fn primitives(fields: &str) -> impl Iterator<Item = Node> {
    fields.split_whitespace().filter_map(|field| field.split_once(':')).map(|(name, kind)| {
        Node::new(kind.trim_end_matches('?')).optional(kind.ends_with('?')).field(name)
    })
}

pub fn record(name: &str, fields: &str) -> Node {
    Node::structure(name, primitives(fields))
}

pub fn fields(schema: &Value) -> &[Value] {
    schema["fields"].as_array().map_or(&[], Vec::as_slice)
}

pub fn name_of(field: &Value) -> &str {
    field["field"].as_str().unwrap_or_default()
}

struct Memo<T>(Mutex<BTreeMap<String, Arc<T>>>);

impl<T> Memo<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self, key: &str, make: impl FnOnce() -> Result<Arc<T>>) -> Result<Arc<T>> {
        let mut known = self.0.lock();
        if let Some(found) = known.get(key) {
            return Ok(Arc::clone(found));
        }
        Ok(Arc::clone(known.entry(key.into()).or_insert(make()?)))
    }
}

/// A schema, with all that has been made of it, so that no message pays for that again.
pub struct Shape {
    pub schema: Value,
    is_envelope: bool,
    derived: Memo<Shape>,
    constants: Memo<Map<String, Value>>,
    /// For each side, by topic.
    wires: [Memo<Wire>; 2],
}

impl Shape {
    pub fn new(schema: Value) -> Arc<Self> {
        Arc::new(Self {
            is_envelope: schema["name"].as_str().is_some_and(|name| name.ends_with(".Envelope")),
            schema,
            derived: Memo::new(),
            constants: Memo::new(),
            wires: [Memo::new(), Memo::new()],
        })
    }

    /// `purpose` must name all that `make` depends on, besides this schema.
    pub fn derive(
        &self,
        purpose: &str,
        make: impl FnOnce(&Value) -> Result<Node>,
    ) -> Result<Arc<Self>> {
        self.derived.get(purpose, || Ok(Self::new(make(&self.schema)?.finish())))
    }

    /// The same for values of its fields.
    pub fn constants(
        &self,
        purpose: &str,
        make: impl FnOnce(&Value) -> Result<Map<String, Value>>,
    ) -> Result<Arc<Map<String, Value>>> {
        self.constants.get(purpose, || make(&self.schema).map(Arc::new))
    }

    pub fn wire(
        &self,
        converter: &Converter,
        topic: &str,
        registry: &dyn Registry,
    ) -> Result<Arc<Wire>> {
        let make = || converter.wire(topic, self.schema.clone(), registry).map(Arc::new);
        self.wires[converter.side as usize].get(topic, make)
    }
}

#[derive(Clone)]
pub struct Datum {
    pub shape: Arc<Shape>,
    pub payload: Payload,
}

impl Datum {
    /// `None` for null.
    pub fn of_tree(shape: Arc<Shape>, tree: Value) -> Option<Self> {
        (!tree.is_null()).then_some(Self { shape, payload: Payload::Tree(tree) })
    }

    pub fn is_envelope(&self) -> bool {
        self.shape.is_envelope
    }
}

#[derive(Clone)]
pub struct Message {
    pub topic: String,
    pub key: Option<Datum>,
    pub value: Option<Datum>,
    pub headers: Vec<(String, Vec<u8>)>,
}

impl Message {
    pub fn new(
        topic: &str,
        [key_shape, value_shape]: &[Arc<Shape>; 2],
        key: Value,
        value: Value,
    ) -> Self {
        Self {
            topic: topic.into(),
            key: Datum::of_tree(Arc::clone(key_shape), key),
            value: Datum::of_tree(Arc::clone(value_shape), value),
            headers: Vec::new(),
        }
    }

    pub fn side(&mut self, side: Side) -> &mut Option<Datum> {
        if side == Side::Key { &mut self.key } else { &mut self.value }
    }
}
