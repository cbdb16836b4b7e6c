//! A JSON object whose members stay as they were written, so that every value stays exact.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

#[derive(Clone, Default)]
pub struct Object<'a>(pub Vec<(Cow<'a, str>, &'a str)>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object<'de>, A::Error> {
                let mut members = Vec::with_capacity(16);
                while let Some((Name(name), value)) = map.next_entry::<_, &RawValue>()? {
                    members.push((name, value.get()));
                }
                Ok(Object(members))
            }
        }
        deserializer.deserialize_map(Members)
    }
}

impl<'a> Object<'a> {
    pub fn parse(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, value)| *value)
    }

    /// `hint` is where the member most likely is.
    pub fn get_near(&self, hint: usize, name: &str) -> Option<&'a str> {
        self.0
            .get(hint)
            .filter(|(other, _)| other == name)
            .map(|(_, value)| *value)
            .or_else(|| self.get(name))
    }

    pub fn text(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.get(name)?).ok()
    }

    pub fn object(&self, name: &str) -> Option<Self> {
        Self::parse(self.get(name)?)
    }

    pub fn objects(&self, name: &str) -> Vec<Self> {
        self.get(name).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| &**name)
    }

    pub fn with(mut self, name: &str, json: &'a str) -> Self {
        self.0.iter_mut().filter(|(other, _)| other == name).for_each(|(_, value)| *value = json);
        self
    }

    /// Takes the values of `other` for the members that both have.
    pub fn overlaid(mut self, other: &Self) -> Self {
        self.0.iter_mut().enumerate().for_each(|(index, (name, value))| {
            *value = other.get_near(index, name).unwrap_or(value)
        });
        self
    }

    pub fn json(&self) -> String {
        let mut out = Vec::with_capacity(
            self.0.iter().map(|(name, value)| name.len() + value.len() + 4).sum::<usize>() + 2,
        );
        for (name, value) in &self.0 {
            out.push(if out.is_empty() { b'{' } else { b',' });
            serde_json::to_writer(&mut out, name).expect("writing to a vector cannot fail");
            out.push(b':');
            out.extend_from_slice(value.as_bytes());
        }
        out.extend_from_slice(if out.is_empty() { b"{}" } else { b"}" });
        String::from_utf8(out).expect("it is made of text")
    }
}
