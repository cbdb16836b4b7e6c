//! An entity type, and its values in OData's JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::civil::{DateTime, Time, datetime};
use serde_json::{Value, json};

/// It may lack the properties that were added after it was written.
pub type Row = Vec<Option<String>>;

#[derive(Clone)]
pub struct Property {
    pub name: String,
    pub kind: String,
    /// Length, or precision and scale.
    pub sizes: Vec<String>,
}

#[derive(Clone)]
pub struct Model {
    pub keys: usize,
    pub properties: Vec<Property>,
}

impl Model {
    pub fn new(keys: usize, properties: &str) -> Self {
        let property = |text: &str| {
            let mut words = text.split([' ', '(', ',', ')']).filter(|word| !word.is_empty());
            let mut word = || words.next().expect("a name and a type").to_owned();
            Property { name: word(), kind: word(), sizes: words.map(String::from).collect() }
        };
        Self { keys, properties: properties.split(", ").map(property).collect() }
    }
}

impl Property {
    /// `None` for text that is no value of the type.
    pub fn json(&self, text: &str) -> Option<Value> {
        let milliseconds = || {
            let since =
                text.parse::<DateTime>().ok()?.duration_since(datetime(1970, 1, 1, 0, 0, 0, 0));
            Some(since.as_millis())
        };
        Some(match self.kind.as_str() {
            "Byte" | "SByte" | "Int16" | "Int32" => json!(text.parse::<i32>().ok()?),
            "Boolean" => json!(text.parse::<bool>().ok()?),
            "Binary" => json!(BASE64_STANDARD.encode(hex::decode(text).ok()?)),
            "Date" | "DateTime" => json!(format!("/Date({})/", milliseconds()?)),
            "DateTimeOffset" => json!(format!("/Date({}+0000)/", milliseconds()?)),
            "Time" => json!(text.parse::<Time>().ok()?.strftime("PT%HH%MM%SS").to_string()),
            "String" | "Guid" | "Int64" | "Decimal" | "Double" | "Single" => json!(text),
            _ => return None,
        })
    }
}
