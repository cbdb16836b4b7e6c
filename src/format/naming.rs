//! The names of topics, and how those of columns and schemas are changed.

use std::collections::HashMap;
use std::fmt;

use spile_api::settings::{Kind, Patterns, SettingType};
use spile_api::{Error, ErrorKind, Result, TableId, choice};

use super::FormatSettings;

const MAX_TOPIC_LENGTH: usize = 249;

choice!(
    pub enum Case {
        Keep = "keep",
        Lower = "lower",
        Upper = "upper",
    }
);
choice!(
    pub enum Adjustment {
        Off = "none",
        Avro = "avro",
        AvroUnicode = "avro_unicode",
    }
);

impl Case {
    pub fn apply(self, name: &str) -> String {
        match self {
            Self::Keep => name.into(),
            Self::Lower => name.to_lowercase(),
            Self::Upper => name.to_uppercase(),
        }
    }
}

impl Adjustment {
    /// For a name without dots.
    pub fn apply(self, name: &str) -> String {
        let adjust = |(index, unit): (usize, u16)| {
            let character = char::from_u32(unit.into()).filter(char::is_ascii_alphanumeric);
            match (character, self) {
                (Some(valid), _) if index > 0 || valid.is_ascii_alphabetic() => valid.to_string(),
                (_, Self::AvroUnicode) => format!("_u{unit:04x}"),
                (Some(digit), _) => format!("_{digit}"),
                (None, _) => "_".into(),
            }
        };
        if self == Self::Off {
            name.into()
        } else {
            name.encode_utf16().enumerate().map(adjust).collect()
        }
    }

    pub fn apply_to_parts(self, name: &str) -> String {
        let part = |part: &str| {
            if part.is_empty() && self != Self::Off { "_".into() } else { self.apply(part) }
        };
        name.split('.').map(part).collect::<Vec<_>>().join(".")
    }
}

fn is_legal(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '-')
}

pub fn is_topic_name(text: &str) -> bool {
    text.len() <= MAX_TOPIC_LENGTH && text.chars().all(is_legal) && !matches!(text, "" | "." | "..")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicName(String);

impl SettingType for TopicName {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        let legal = text.len() <= 200 && is_topic_name(text);
        legal.then(|| Self(text.into())).ok_or_else(|| {
            "Use up to 200 ASCII letters, digits, dots, underscores and hyphens.".into()
        })
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug)]
pub struct TopicMapping(pub Vec<(Patterns, TopicName)>);

impl SettingType for TopicMapping {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        let entry = |entry: &str| {
            let (pattern, topic) =
                entry.rsplit_once(':').ok_or("Write each entry as PATTERN:TOPIC.")?;
            Ok((Patterns::parse(pattern)?, TopicName::parse(topic.trim())?))
        };
        Patterns::split(text).map(entry).collect::<Result<_, String>>().map(Self)
    }
}

impl FormatSettings {
    /// As in Debezium, `/BIC/AZSALES` becomes `_BIC_AZSALES`.
    pub fn own_topic(&self, table: &TableId) -> String {
        let legal = |character| if is_legal(character) { character } else { '_' };
        format!("{}.{}", self.prefix, self.topic_case.apply(&table.to_string()))
            .chars()
            .map(legal)
            .take(MAX_TOPIC_LENGTH)
            .collect()
    }

    fn chosen_topic(&self, table: &TableId) -> Option<String> {
        let mapped = self
            .mapping
            .iter()
            .flat_map(|mapping| &mapping.0)
            .find(|(tables, _)| tables.matches(&table.to_string()));
        mapped.map(|(_, topic)| topic).or(self.default_topic.as_ref()).map(TopicName::to_string)
    }

    pub fn table_topic(&self, table: &TableId) -> String {
        self.chosen_topic(table).unwrap_or_else(|| self.own_topic(table))
    }

    pub fn ddl_topic(&self) -> Option<String> {
        self.send_definitions.then(|| self.ddl_topic.as_ref().unwrap_or(&self.prefix).to_string())
    }
}

/// Refuses tables that would share a topic by accident: with each other, with the DDL topic or
/// with `reserved`.
pub fn check_collisions(
    settings: &FormatSettings,
    tables: &[TableId],
    reserved: &[String],
) -> Result<()> {
    let internal = reserved.iter().map(|topic| (topic.clone(), "Spile itself".to_owned(), None));
    let ddl = settings.ddl_topic().map(|topic| (topic, "the DDL topic".to_owned(), None));
    let tables = tables.iter().map(|table| {
        (settings.table_topic(table), table.to_string(), settings.chosen_topic(table))
    });
    let mut users = HashMap::new();
    for (topic, user, chosen) in internal.chain(ddl).chain(tables) {
        // Kafka does not tell a dot from an underscore when it creates a topic.
        let earlier = users.insert(topic.replace('.', "_"), (user.clone(), chosen.clone()));
        if let Some((other, _)) = earlier.filter(|(_, other)| chosen.is_none() || *other != chosen)
        {
            let error = Error::new(
                ErrorKind::Config,
                format!("Both {other} and {user} would use the topic {topic}"),
            );
            return Err(error
                .remedy("Give one of them another topic with topic.mapping.")
                .about("topic.prefix"));
        }
    }
    Ok(())
}
