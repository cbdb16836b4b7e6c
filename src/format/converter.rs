//! Connect's converters: what stands around a payload, and in which syntax it is.

use std::sync::LazyLock;

use serde_json::Value;
use spile_api::settings::{
    Definition, FilePath, Kind, Problem, Properties, Secret, SettingType, Settings,
};
use spile_api::{Error, ErrorKind, Result, choice, settings};

use super::avro;
use super::payload::Payload;

choice!(
    pub enum Class {
        Json = "org.apache.kafka.connect.json.JsonConverter",
        Avro = "io.confluent.connect.avro.AvroConverter",
        Text = "org.apache.kafka.connect.storage.StringConverter",
    }
);
choice!(
    pub enum Strategy {
        Topic = "io.confluent.kafka.serializers.subject.TopicNameStrategy",
        Record = "io.confluent.kafka.serializers.subject.RecordNameStrategy",
        TopicRecord = "io.confluent.kafka.serializers.subject.TopicRecordNameStrategy",
    }
);
choice!(
    pub enum CredentialsSource {
        UserInfo = "USER_INFO",
    }
);

settings! {
    pub struct Classes in "Converters" {
        /// How Debezium's keys are written. A connector inherits the worker's converter settings.
        key: Class = "key.converter", "org.apache.kafka.connect.json.JsonConverter";
        /// How Debezium's values are written.
        value: Class = "value.converter", "org.apache.kafka.connect.json.JsonConverter";
    }
}

settings! {
    pub struct Options in "Converters" {
        /// Whether each JSON message carries its schema.
        schemas: bool = "schemas.enable", "true";
        /// The schema registry for Avro. Of several, the first that answers is used.
        registry: Option<RegistryUrls> = "schema.registry.url";
        /// Where the registry's login comes from.
        credentials_source: Option<CredentialsSource> = "basic.auth.credentials.source";
        /// That login, as `user:password`. A connector that names its own registry does not inherit it.
        login: Option<Secret> = "basic.auth.user.info";
        /// A PEM file of the authorities to trust for the registry, in place of the system's.
        ca_file: Option<FilePath> = "schema.registry.ssl.truststore.location";
        /// Whether Spile registers schemas. If not, they must be there.
        register: bool = "auto.register.schemas", "true";
        /// How the subjects of keys are named.
        key_subjects: Strategy = "key.subject.name.strategy", "io.confluent.kafka.serializers.subject.TopicNameStrategy";
        /// How the subjects of values are named.
        value_subjects: Strategy = "value.subject.name.strategy", "io.confluent.kafka.serializers.subject.TopicNameStrategy";
    }
}

#[derive(Clone, Debug)]
pub struct RegistryUrls(pub Vec<url::Url>);

impl SettingType for RegistryUrls {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        let usable = |url: &url::Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
        };
        let urls: Option<Vec<_>> =
            Vec::<String>::parse(text)?.iter().map(|url| url.parse().ok().filter(usable)).collect();
        urls.filter(|urls| !urls.is_empty()).map(Self).ok_or_else(|| {
            "Use http:// or https:// addresses, and put a login in basic.auth.user.info.".into()
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Key,
    Value,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Key, Self::Value];

    pub fn word(self) -> &'static str {
        if self == Self::Key { "key" } else { "value" }
    }

    pub fn setting(self, name: &str) -> String {
        format!("{}.converter.{name}", self.word())
    }

    /// The settings that decide who receives the registry's login.
    pub fn recipient(self) -> [String; 2] {
        ["schema.registry.url", "schema.registry.ssl.truststore.location"]
            .map(|name| self.setting(name))
    }
}

#[derive(Clone, Debug)]
pub struct Converter {
    pub side: Side,
    pub class: Class,
    pub options: Options,
}

#[derive(Clone, Debug)]
pub struct Converters {
    pub key: Converter,
    pub value: Converter,
}

impl Converters {
    pub fn both(&self) -> [&Converter; 2] {
        [&self.key, &self.value]
    }

    pub fn uses(&self, class: Class) -> bool {
        self.both().iter().any(|converter| converter.class == class)
    }
}

impl Settings for Converters {
    fn definitions() -> Vec<Definition> {
        static ALL: LazyLock<Vec<Definition>> = LazyLock::new(|| {
            let of_side = |side: Side| {
                Options::definitions().into_iter().map(move |option| Definition {
                    name: side.setting(option.name).leak(),
                    ..option
                })
            };
            Classes::definitions()
                .into_iter()
                .chain(Side::BOTH.into_iter().flat_map(of_side))
                .collect()
        });
        ALL.clone()
    }

    fn read(properties: &Properties, problems: &mut Vec<Problem>) -> Option<Self> {
        let classes = Classes::read(properties, problems);
        let [key, value] = Side::BOTH.map(|side| {
            let options = Options::read_under(&side.setting(""), properties, problems)?;
            let class = classes
                .as_ref()
                .map(|classes| if side == Side::Key { classes.key } else { classes.value })?;
            if class == Class::Avro && options.registry.is_none() {
                problems.push(Problem::new(
                    side.setting("schema.registry.url"),
                    "An Avro converter needs it.",
                ));
                return None;
            }
            Some(Converter { side, class, options })
        });
        Some(Self { key: key?, value: value? })
    }
}

pub trait Registry: Send {
    /// The schema's id, or if the subject does not take it as compatible, that subject's latest schema.
    fn id(
        &self,
        converter: &Converter,
        subject: &str,
        schema: &Value,
    ) -> Result<Result<u32, Value>>;
}

/// How payloads of one schema are written to one topic.
pub struct Wire {
    pub class: Class,
    /// The Connect schema.
    pub schema: Value,
    /// Whether the registry took it only with every column optional.
    pub relaxed: bool,
    open: Vec<u8>,
    close: &'static str,
}

impl Converter {
    pub fn strategy(&self) -> Strategy {
        if self.side == Side::Key { self.options.key_subjects } else { self.options.value_subjects }
    }

    pub fn wire(&self, topic: &str, schema: Value, registry: &dyn Registry) -> Result<Wire> {
        let mut wire = Wire { class: self.class, ..Wire::bare(schema) };
        if self.class == Class::Json && self.options.schemas {
            (wire.open, wire.close) =
                (format!(r#"{{"schema":{},"payload":"#, wire.schema).into(), "}");
        } else if self.class == Class::Avro {
            let subject = match (self.strategy(), wire.schema["name"].as_str()) {
                (Strategy::Record, Some(name)) => name.into(),
                (Strategy::TopicRecord, Some(name)) => format!("{topic}-{name}"),
                _ => format!("{topic}-{}", self.side.word()),
            };
            let exact = avro::schema(&wire.schema)?;
            let mut id = registry.id(self, &subject, &exact)?;
            // A new NOT NULL column has no default that a reader could give older rows.
            if id.is_err() && self.side == Side::Value {
                avro::relax(&mut wire.schema);
                (id, wire.relaxed) =
                    (registry.id(self, &subject, &avro::schema(&wire.schema)?)?, true);
            }
            let id = id.map_err(|latest| incompatible(&subject, &latest, &exact))?;
            wire.open = [0].into_iter().chain(id.to_be_bytes()).collect();
        }
        Ok(wire)
    }
}

fn incompatible(subject: &str, latest: &Value, new: &Value) -> Error {
    let cause = format!("The schema registry refuses the new schema of {subject} as incompatible");
    let (detail, remedy) = match avro::differing_columns(latest, new) {
        _ if latest["connect.name"] != new["connect.name"] => (
            "it is another table's".into(),
            "Use RecordNameStrategy for a topic that several tables share",
        ),
        columns => (
            format!("it differs in {}", columns.join(", ")),
            "Once its consumers are ready, set the subject's compatibility to NONE",
        ),
    };
    Error::new(ErrorKind::Unexpected, format!("{cause}: {detail}"))
        .remedy(format!("{remedy}, then resume the table. Nothing is lost meanwhile."))
}

impl Wire {
    /// JSON with nothing around it.
    pub fn bare(schema: Value) -> Self {
        Self { class: Class::Json, schema, relaxed: false, open: Vec::new(), close: "" }
    }

    pub fn around<T>(&self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        out.extend_from_slice(&self.open);
        let outcome = write(out);
        out.extend_from_slice(self.close.as_bytes());
        outcome
    }

    pub fn write(&self, mut payload: Payload) -> Result<Vec<u8>> {
        if let (Class::Json | Class::Text, Payload::Text(text)) = (self.class, &mut payload) {
            return Ok(match self.open.is_empty() {
                true => std::mem::take(text),
                false => [&self.open, &text[..], self.close.as_bytes()].concat(),
            });
        }
        let (tree, mut out) = (&*payload.tree()?, Vec::with_capacity(self.open.len() + 1024));
        let written = self.around(&mut out, |out| match (self.class, tree) {
            (Class::Avro, _) => avro::write(out, &self.schema, tree),
            (Class::Text, Value::String(text)) => {
                std::io::Write::write_all(out, text.as_bytes()).ok()
            }
            _ => serde_json::to_writer(out, tree).ok(),
        });
        written.map(|()| out).ok_or_else(|| {
            Error::new(ErrorKind::Data, "A transform has left a required field without a value")
        })
    }
}
