//! Reads `$metadata`.

use std::collections::HashMap;

use roxmltree::{Document, Node, ParsingOptions};
use spile_api::{Error, ErrorKind, Result};

use crate::refusal::garbled;
use crate::settings::{Config, INCLUDE_LIST};

const SAP: &str = "http://www.sap.com/Protocols/SAPData";
/// In the types of all sets together, as many sets may share one.
const MAX_TYPE_NODES: usize = 50_000;
const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Data,
    ChangeMode,
    Counter,
    Navigation,
}

#[derive(Debug)]
pub struct Property {
    pub name: String,
    pub role: Role,
    pub edm_type: String,
    pub nullable: bool,
    pub length: Option<u32>,
    pub precision: Option<u8>,
    pub scale: Option<u8>,
    pub is_date: bool,
}

#[derive(Debug)]
pub struct EntitySet {
    pub name: String,
    pub label: Option<String>,
    pub tracked: bool,
    pub key: Vec<String>,
    pub properties: Vec<Property>,
}

#[derive(Debug)]
pub struct Service {
    /// In name order.
    pub sets: Vec<EntitySet>,
}

impl Service {
    pub fn tracked(&self) -> impl Iterator<Item = &EntitySet> {
        self.sets.iter().filter(|set| set.tracked)
    }

    /// At least one.
    pub fn selected(&self, config: &Config) -> Result<Vec<&EntitySet>> {
        if self.tracked().next().is_none() {
            let cause =
                format!("None of the service's {} entity sets tracks changes", self.sets.len());
            return Err(Error::new(ErrorKind::Config, cause)
                .remedy("Generate a service for a source with deltas in SEGW, by Redefine and ODP Extraction.")
                .about("odp.url"));
        }
        let selected: Vec<_> = self.tracked().filter(|set| config.selects(&set.name)).collect();
        if selected.is_empty() {
            let cause = format!("{INCLUDE_LIST} matches no change-tracked entity set");
            return Err(Error::new(ErrorKind::Config, cause)
                .remedy("Write each pattern as SERVICE.SET, or leave the list out for all sets.")
                .about(INCLUDE_LIST));
        }
        Ok(selected)
    }
}

fn named<'a, 'input>(
    nodes: impl Iterator<Item = Node<'a, 'input>>,
    tag: &'static str,
) -> impl Iterator<Item = Node<'a, 'input>>
where
    'input: 'a,
{
    nodes.filter(move |node| node.tag_name().name() == tag)
}

/// Names go into URLs and messages as they are.
fn identifier(node: Node, attribute: &str) -> Result<String> {
    let is_plain = |name: &&str| {
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && !name.starts_with('.')
            && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | '.'))
    };
    let name = node.attribute(attribute).filter(is_plain).map(String::from);
    name.ok_or_else(|| {
        garbled(format!("an element {} has no valid {attribute}", node.tag_name().name()))
    })
}

fn property(node: Node) -> Result<Property> {
    let name = identifier(node, "Name")?;
    let role = match (node.attribute((SAP, "semantics")), name.as_str()) {
        _ if node.tag_name().name() == "NavigationProperty" => Role::Navigation,
        (Some("change-mode"), _) | (_, "ODQ_CHANGEMODE") => Role::ChangeMode,
        (Some("entity-counter"), _) | (_, "ODQ_ENTITYCNTR") => Role::Counter,
        _ => Role::Data,
    };
    Ok(Property {
        name,
        role,
        edm_type: format!("{:.MAX_NAME_BYTES$}", node.attribute("Type").unwrap_or_default()),
        nullable: node.attribute("Nullable") != Some("false"),
        length: node.attribute("MaxLength").and_then(|text| text.parse().ok()),
        precision: node.attribute("Precision").and_then(|text| text.parse().ok()),
        scale: node.attribute("Scale").and_then(|text| text.parse().ok()),
        is_date: node.attribute((SAP, "display-format")) == Some("Date"),
    })
}

/// The parser's time grows with the square of an element's attributes.
pub fn xml(text: &str) -> Result<Document<'_>, roxmltree::Error> {
    let limits = ParsingOptions {
        nodes_limit: 200_000,
        attributes_limit: 100,
        namespaces_limit: 200,
        ..ParsingOptions::default()
    };
    Document::parse_with_options(text.trim_start_matches('\u{feff}').trim_start(), limits)
}

pub fn parse(bytes: &[u8]) -> Result<Service> {
    let text = str::from_utf8(bytes).map_err(|_| garbled("it is not UTF-8"))?;
    let document =
        xml(text).map_err(|error| garbled(format!("it is not XML metadata ({error})")))?;
    let root = document.root_element();
    match (root.tag_name().name(), root.attribute("Version")) {
        ("Edmx", Some("1.0")) => {}
        ("Edmx", _) => return Err(garbled("it is another version of OData")),
        (other, _) => return Err(garbled(format!("it is <{other}>, not metadata"))),
    }
    let mut types = HashMap::new();
    for schema in named(root.descendants(), "Schema") {
        let prefixes = ["Namespace", "Alias"].map(|name| schema.attribute(name));
        for node in named(schema.children(), "EntityType") {
            let name = node.attribute("Name").unwrap_or_default();
            types.extend(prefixes.iter().flatten().map(|&prefix| ((prefix, name), node)));
        }
    }
    let (mut sets, mut members) = (Vec::new(), 0);
    for node in named(root.descendants(), "EntitySet") {
        let name = identifier(node, "Name")?;
        let entity =
            node.attribute("EntityType").and_then(|name| types.get(&name.rsplit_once('.')?));
        let entity = entity.ok_or_else(|| garbled(format!("the type of {name} is not defined")))?;
        let key =
            || named(entity.children(), "Key").flat_map(|key| named(key.children(), "PropertyRef"));
        let properties = || {
            named(entity.children(), "Property")
                .chain(named(entity.children(), "NavigationProperty"))
        };
        members += entity.descendants().count();
        if members > MAX_TYPE_NODES {
            return Err(garbled(format!("its types have more than {MAX_TYPE_NODES} nodes")));
        }
        let label = node.attribute((SAP, "label")).or(entity.attribute((SAP, "label")));
        sets.push(EntitySet {
            name,
            label: label.map(|label| format!("{label:.MAX_NAME_BYTES$}")),
            tracked: node.attribute((SAP, "change-tracking")) == Some("true"),
            key: key().map(|part| identifier(part, "Name")).collect::<Result<_>>()?,
            properties: properties().map(property).collect::<Result<_>>()?,
        });
    }
    sets.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Service { sets })
}
