//! Parses an Avro schema, and refuses one that breaks the rules for names and unions.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

const PRIMITIVES: [&str; 8] =
    ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

type Result<T> = std::result::Result<T, String>;

pub enum Type {
    Primitive(String),
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    /// A key of [`Schema::definitions`], so that a record can hold itself.
    Named(String),
}

impl Type {
    /// No two branches of a union may share it.
    pub fn label(&self) -> &str {
        match self {
            Self::Primitive(name) | Self::Named(name) => name,
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
        }
    }
}

pub struct Definition {
    /// Full names.
    pub aliases: Vec<String>,
    pub shape: Shape,
}

pub enum Shape {
    Record(Vec<Field>),
    Enum { symbols: Vec<String>, has_default: bool },
    Fixed(u64),
}

pub struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    pub kind: Type,
    pub has_default: bool,
}

pub struct Schema {
    pub json: Value,
    pub root: Type,
    pub definitions: HashMap<String, Definition>,
}

impl Schema {
    pub fn parse(text: &str) -> Result<Self> {
        let json = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let mut parser = Parser::default();
        let root = parser.parse(&json, "")?;
        Ok(Self { json, root, definitions: parser.definitions })
    }
}

#[derive(Default)]
struct Parser {
    /// Also the names whose definitions have only begun.
    names: HashSet<String>,
    definitions: HashMap<String, Definition>,
}

impl Parser {
    fn parse(&mut self, json: &Value, namespace: &str) -> Result<Type> {
        if let Value::Array(branches) = json {
            let branches = branches.iter().map(|branch| self.parse(branch, namespace));
            let branches = branches.collect::<Result<Vec<_>>>()?;
            if branches.iter().any(|branch| matches!(branch, Type::Union(_))) {
                return Err("a union holds a union".to_owned());
            }
            distinct(branches.iter().map(Type::label))?;
            return Ok(Type::Union(branches));
        }
        Ok(match json.as_str().map_or_else(|| text(json, "type"), Ok)? {
            name if PRIMITIVES.contains(&name) => Type::Primitive(name.to_owned()),
            "array" => Type::Array(self.parse(&json["items"], namespace)?.into()),
            "map" => Type::Map(self.parse(&json["values"], namespace)?.into()),
            "record" | "enum" | "fixed" => Type::Named(self.define(json, namespace)?),
            name => {
                let candidates = [qualified(name, namespace), name.to_owned()];
                let known = candidates.into_iter().find(|name| self.names.contains(name));
                Type::Named(known.ok_or_else(|| format!("the type {name} is not defined"))?)
            }
        })
    }

    fn define(&mut self, json: &Value, enclosing: &str) -> Result<String> {
        let name = qualified(text(json, "name")?, json["namespace"].as_str().unwrap_or(enclosing));
        name.split('.').try_for_each(check_name)?;
        let (namespace, short) = name.rsplit_once('.').unwrap_or(("", &name));
        if PRIMITIVES.contains(&short) || !self.names.insert(name.clone()) {
            return Err(format!("the type {name} is defined already"));
        }
        let shape = match text(json, "type")? {
            "record" => {
                let fields = list(json, "fields")?.iter().map(|field| self.field(field, namespace));
                let fields = fields.collect::<Result<Vec<_>>>()?;
                distinct(fields.iter().map(|field| field.name.as_str()))?;
                Shape::Record(fields)
            }
            "enum" => {
                let symbols = texts(json, "symbols")?;
                symbols.iter().try_for_each(|symbol| check_name(symbol))?;
                distinct(symbols.iter().map(String::as_str))?;
                Shape::Enum { symbols, has_default: json.get("default").is_some() }
            }
            _ => Shape::Fixed(json["size"].as_u64().ok_or("a fixed type has no size")?),
        };
        let aliases = aliases(json)?.iter().map(|alias| qualified(alias, namespace)).collect();
        self.definitions.insert(name.clone(), Definition { aliases, shape });
        Ok(name)
    }

    fn field(&mut self, json: &Value, namespace: &str) -> Result<Field> {
        let name = text(json, "name")?;
        check_name(name)?;
        Ok(Field {
            name: name.to_owned(),
            aliases: aliases(json)?,
            kind: self.parse(&json["type"], namespace)?,
            has_default: json.get("default").is_some(),
        })
    }
}

fn qualified(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.to_owned(),
        false => format!("{namespace}.{name}"),
    }
}

fn check_name(name: &str) -> Result<()> {
    let valid = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    valid.then_some(()).ok_or_else(|| format!("'{name}' is not a valid name"))
}

fn distinct<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    names
        .find(|name| !seen.insert(*name))
        .map_or(Ok(()), |name| Err(format!("{name} occurs twice")))
}

fn text<'a>(json: &'a Value, key: &str) -> Result<&'a str> {
    json[key].as_str().ok_or_else(|| format!("\"{key}\" must be a string in {json}"))
}

fn list<'a>(json: &'a Value, key: &str) -> Result<&'a Vec<Value>> {
    json[key].as_array().ok_or_else(|| format!("\"{key}\" must be an array in {json}"))
}

fn texts(json: &Value, key: &str) -> Result<Vec<String>> {
    serde_json::from_value(json[key].clone()).map_err(|error| format!("\"{key}\": {error}"))
}

fn aliases(json: &Value) -> Result<Vec<String>> {
    json.get("aliases").map_or(Ok(Vec::new()), |_| texts(json, "aliases"))
}
