//! A key or value as JsonConverter writes it, which is parsed only as far as somebody needs.

use std::borrow::{Borrow, Cow};
use std::cell::OnceCell;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use spile_api::{Error, ErrorKind, Result};

#[derive(Clone)]
pub enum Payload {
    /// A JSON object.
    Text(Vec<u8>),
    Tree(Value),
}

impl Payload {
    pub fn tree(&mut self) -> Result<&mut Value> {
        match self {
            Self::Tree(tree) => Ok(tree),
            Self::Text(text) => {
                *self = Self::Tree(parse(text)?);
                self.tree()
            }
        }
    }

    pub fn into_text(self) -> Vec<u8> {
        match self {
            Self::Text(text) => text,
            Self::Tree(tree) => tree.to_string().into(),
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T> {
    // Nothing else in an encoder's output can fail.
    serde_json::from_slice(text).map_err(|_| {
        Error::new(ErrorKind::Data, "A text holds a lone surrogate, which transforms cannot carry")
            .remedy("Correct the value, or use a script in place of transforms.")
    })
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl Borrow<str> for Name<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// A stretch of JSON, whose members are looked for when the first is wanted.
#[derive(Deserialize)]
#[serde(from = "&'a RawValue", bound(deserialize = "'de: 'a"))]
pub struct Span<'a> {
    pub text: &'a [u8],
    members: OnceCell<BTreeMap<Name<'a>, Span<'a>>>,
}

impl<'a> From<&'a RawValue> for Span<'a> {
    fn from(raw: &'a RawValue) -> Self {
        Self::new(raw.get().as_bytes())
    }
}

impl<'a> Span<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, members: OnceCell::new() }
    }

    /// `None` for a member that is missing or null.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let members = self.members.get_or_init(|| parse(self.text).unwrap_or_default());
        members.get(name).filter(|member| member.text != b"null")
    }

    /// A string's content, or else the JSON itself.
    pub fn plain(&self) -> Result<String> {
        match self.text {
            [b'"', ..] => parse(self.text),
            other => Ok(String::from_utf8_lossy(other).into()),
        }
    }
}

/// Adds a member to the end of an object. `value` is JSON.
pub fn append_member(object: &mut Vec<u8>, name: &str, value: &[u8]) {
    object.pop();
    object.extend((object != b"{").then_some(b','));
    super::json::string(object, name);
    object.push(b':');
    object.extend_from_slice(value);
    object.push(b'}');
}
