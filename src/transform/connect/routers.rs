//! The transforms that choose another topic.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use spile_api::settings::{Kind, SettingType};
use spile_api::{Result, settings};

use super::fields::with_fields;
use super::{Context, Transform, WholeMatch};
use crate::format::tree::{Message, Node, fields, name_of};

settings! {
    pub struct RegexRouter in "RegexRouter" {
        /// The topics to rename.
        pattern: WholeMatch = "regex";
        /// Their new name, with `$1` for a group.
        replacement: Replacement = "replacement";
    }
}

settings! {
    pub struct LogicalRouter in "ByLogicalTableRouter" {
        /// The topics to merge.
        pattern: WholeMatch = "topic.regex";
        /// Their new name, with `$1` for a group.
        replacement: Replacement = "topic.replacement";
        /// Whether keys get a field that tells their tables apart.
        unique_keys: bool = "key.enforce.uniqueness", "true";
        /// Its name.
        key_field: String = "key.field.name", "__dbz__physicalTableIdentifier";
        /// Its value is the old topic, or if this matches that, `key.field.replacement`.
        key_pattern: Option<WholeMatch> = "key.field.regex";
        /// With `$1` for a group.
        key_replacement: Option<Replacement> = "key.field.replacement";
    }
}

/// Java's form, in which `$1_x` is a group and two letters.
#[derive(Clone, Debug)]
pub struct Replacement(String);

impl SettingType for Replacement {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        static GROUP: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$([0-9])").expect("the pattern is valid"));
        Ok(Self(GROUP.replace_all(text, "$${$1}").replace('\\', "")))
    }
}

impl WholeMatch {
    fn replace(&self, text: &str, replacement: &Replacement) -> Option<String> {
        let mut replaced = String::new();
        self.0.captures(text)?.expand(&replacement.0, &mut replaced);
        Some(replaced)
    }
}

impl Transform for RegexRouter {
    fn apply(&self, message: Message, _: Context) -> Result<Option<Message>> {
        Ok(Some(Message {
            topic: self.pattern.replace(&message.topic, &self.replacement).unwrap_or(message.topic),
            ..message
        }))
    }

    fn changes_topics(&self) -> bool {
        true
    }
}

impl Transform for LogicalRouter {
    fn apply(
        &self,
        mut message: Message,
        Context { alias, formatter }: Context,
    ) -> Result<Option<Message>> {
        let Some(topic) = self.pattern.replace(&message.topic, &self.replacement) else {
            return Ok(Some(message));
        };
        let (purpose, name) = (format!("{alias} {topic}"), |last: &str| {
            format!("{}.{last}", formatter.schema_name(&topic))
        });
        if let Some(key) = message.key.as_mut().filter(|key| key.shape.schema["type"] == "struct") {
            let added =
                self.unique_keys.then(|| Node::new("string").field(&self.key_field).finish());
            key.shape = key.shape.derive(&purpose, |schema| {
                Ok(with_fields(schema, fields(schema).iter().cloned().chain(added))?
                    .named(name("Key")))
            })?;
            let chosen =
                self.key_pattern.as_ref().zip(self.key_replacement.as_ref()).and_then(
                    |(pattern, replacement)| pattern.replace(&message.topic, replacement),
                );
            if self.unique_keys {
                key.payload.tree()?[&self.key_field] = chosen.unwrap_or(message.topic).into();
            }
        }
        if let Some(value) = message.value.as_mut().filter(|value| value.is_envelope()) {
            let renamed = |field: &Value| match name_of(field) {
                image @ ("before" | "after") => {
                    Node::of(field).named(name("Value")).field(image).finish()
                }
                _ => field.clone(),
            };
            value.shape = value.shape.derive(&purpose, |schema| {
                Ok(with_fields(schema, fields(schema).iter().map(renamed))?.named(name("Envelope")))
            })?;
        }
        Ok(Some(Message { topic, ..message }))
    }

    fn changes_topics(&self) -> bool {
        true
    }
}
