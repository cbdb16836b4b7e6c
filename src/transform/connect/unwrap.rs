//! Debezium's ExtractNewRecordState, which leaves only the row of an envelope.

use serde_json::Value;
use spile_api::{Result, choice, settings};

use super::fields::with_fields;
use super::{Context, Transform, misfit};
use crate::format::payload::{Payload, Span, append_member};
use crate::format::tree::{Datum, Message, Node, fields, name_of};

choice!(
    pub enum Deletes {
        Tombstone = "tombstone",
        Drop = "drop",
        Rewrite = "rewrite",
        RewriteWithTombstone = "rewrite-with-tombstone",
        DeleteToTombstone = "delete-to-tombstone",
    }
);
choice!(
    pub enum OlderDeletes {
        Drop = "drop",
        Rewrite = "rewrite",
        Keep = "none",
    }
);

settings! {
    pub struct UnwrapSettings in "ExtractNewRecordState" {
        /// What a delete becomes. The default is `tombstone`. `rewrite` sends the row with `__deleted`.
        deletes: Option<Deletes> = "delete.tombstone.handling.mode";
        /// Its older form, together with `drop.tombstones`.
        older_deletes: Option<OlderDeletes> = "delete.handling.mode";
        /// Whether tombstones are dropped, in that older form.
        drop_tombstones: Option<bool> = "drop.tombstones";
        /// Members of the envelope to add to the row, such as `op`, `table` or `source.ts_ms:NAME`.
        fields: Vec<String> = "add.fields";
        /// What their names start with. The default is `__`, unless this is set and empty.
        field_prefix: Option<String> = "add.fields.prefix";
        /// Members to add as headers.
        headers: Vec<String> = "add.headers";
        /// The same for their names.
        header_prefix: Option<String> = "add.headers.prefix";
        /// A column whose value is the topic.
        route: Option<String> = "route.by.field";
        /// It makes no difference, as Spile's schemas have no column defaults.
        _defaults: bool = "replace.null.with.default", "true";
    }
}

/// A member of the envelope, and its new name.
struct Addition {
    path: Vec<String>,
    name: String,
}

impl Addition {
    fn parse(entry: &str, prefix: &str) -> Self {
        let (member, name) = entry
            .split_once(':')
            .map_or((entry, entry.replace('.', "_")), |(member, name)| (member, name.into()));
        let path = match member {
            "op" | "ts_ms" | "ts_us" | "ts_ns" => vec![member],
            "id" | "total_order" | "data_collection_order" => vec!["transaction", member],
            _ if member.contains('.') => member.split('.').collect(),
            _ => vec!["source", member],
        };
        Self { path: path.into_iter().map(String::from).collect(), name: format!("{prefix}{name}") }
    }

    fn value<'s, 'a>(&self, envelope: &'s Span<'a>) -> Option<&'s Span<'a>> {
        self.path.iter().try_fold(envelope, |value, member| value.get(member))
    }

    fn field(&self, envelope: &Value) -> Result<Value> {
        let found = self.path.iter().try_fold(envelope, |schema, member| {
            fields(schema).iter().find(|field| name_of(field) == member)
        });
        let found =
            found.ok_or_else(|| misfit(format!("the envelope has no {}", self.path.join("."))))?;
        Ok(Node::of(found).optional(true).field(&self.name).finish())
    }
}

pub struct Unwrap {
    deletes: Deletes,
    fields: Vec<Addition>,
    headers: Vec<Addition>,
    route: Option<String>,
}

impl Unwrap {
    /// `is_given` tells a prefix that is set and empty from one that is left out.
    pub fn new(settings: UnwrapSettings, is_given: impl Fn(&str) -> bool) -> Self {
        let deletes =
            settings.deletes.unwrap_or(match (settings.older_deletes, settings.drop_tombstones) {
                (Some(OlderDeletes::Rewrite), Some(false)) => Deletes::RewriteWithTombstone,
                (Some(OlderDeletes::Rewrite), _) => Deletes::Rewrite,
                (Some(OlderDeletes::Drop), None | Some(true)) => Deletes::Drop,
                _ => Deletes::Tombstone,
            });
        let additions = |entries: &[String], prefix: &Option<String>, setting| {
            let prefix = prefix.as_deref().unwrap_or(if is_given(setting) { "" } else { "__" });
            entries.iter().map(|entry| Addition::parse(entry, prefix)).collect()
        };
        Self {
            deletes,
            fields: additions(&settings.fields, &settings.field_prefix, "add.fields.prefix"),
            headers: additions(&settings.headers, &settings.header_prefix, "add.headers.prefix"),
            route: settings.route,
        }
    }
}

impl Transform for Unwrap {
    fn apply(&self, mut message: Message, context: Context) -> Result<Option<Message>> {
        let Some(Datum { shape, payload }) = message.value.take_if(|value| value.is_envelope())
        else {
            if message.value.is_none() {
                message.headers.extend(
                    self.headers
                        .iter()
                        .filter(|header| header.path == ["op"])
                        .map(|header| (header.name.clone(), b"d".into())),
                );
            }
            return Ok((message.value.is_some() || self.deletes == Deletes::RewriteWithTombstone)
                .then_some(message));
        };
        // The row is copied as the text that it is.
        let text = payload.into_text();
        let envelope = Span::new(&text);
        let op = envelope.get("op").map(|op| op.text);
        let (deleted, rewrites) = (
            op == Some(br#""d""#),
            matches!(self.deletes, Deletes::Rewrite | Deletes::RewriteWithTombstone),
        );
        if op == Some(br#""t""#) || (deleted && self.deletes == Deletes::Drop) {
            return Ok(None);
        }
        let shape = shape.derive(context.alias, |schema| {
            self.headers.iter().try_for_each(|header| header.field(schema).map(drop))?;
            let row = fields(schema)
                .iter()
                .find(|field| name_of(field) == "after")
                .ok_or_else(|| misfit("the envelope has no after".into()))?;
            let flag =
                rewrites.then(|| Node::new("string").optional(true).field("__deleted").finish());
            let added = self
                .fields
                .iter()
                .map(|addition| addition.field(schema))
                .collect::<Result<Vec<_>>>()?;
            Ok(with_fields(row, fields(row).iter().cloned().chain(flag).chain(added))?
                .optional(false))
        })?;
        for header in &self.headers {
            if let Some(value) = header.value(&envelope) {
                message.headers.push((header.name.clone(), value.plain()?.into()));
            }
        }
        let row = envelope.get(if deleted { "before" } else { "after" });
        let row = row.ok_or_else(|| misfit("the envelope has no row".into()))?;
        if let Some(topic) = self.route.as_ref().and_then(|column| row.get(column)) {
            message.topic = topic.plain()?;
        }
        message.value = (rewrites || !deleted).then(|| {
            let mut out = Vec::with_capacity(text.len());
            out.extend_from_slice(row.text);
            if rewrites {
                append_member(
                    &mut out,
                    "__deleted",
                    if deleted { br#""true""# } else { br#""false""# },
                );
            }
            for addition in &self.fields {
                let value = addition.value(&envelope).map_or(&b"null"[..], |value| value.text);
                append_member(&mut out, &addition.name, value);
            }
            Datum { shape, payload: Payload::Text(out) }
        });
        Ok(Some(message))
    }

    fn changes_topics(&self) -> bool {
        self.route.is_some()
    }
}
