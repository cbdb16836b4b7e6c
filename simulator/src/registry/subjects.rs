//! The schemas, and each subject's versions of them.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::avro::Schema;
use super::resolution;
use super::{Answer, Refusal};

#[derive(Default)]
pub struct Subjects {
    /// Ids and versions count from 1, so each is its index plus one.
    schemas: Vec<Schema>,
    /// Indexes into `schemas`. No list is empty.
    versions: BTreeMap<String, Vec<usize>>,
    /// The subjects whose compatibility is NONE.
    unchecked: HashSet<String>,
}

impl Subjects {
    pub fn register(&mut self, subject: &str, body: &Value) -> Answer {
        let schema = schema_in(body)?;
        let known = self.schemas.iter().position(|other| other.json == schema.json);
        let index = known.unwrap_or(self.schemas.len());
        let versions = self.versions.entry(subject.to_owned()).or_default();
        if !versions.contains(&index) {
            if let Some(&latest) = versions.last().filter(|_| !self.unchecked.contains(subject)) {
                resolution::check(&schema, &self.schemas[latest]).map_err(|cause| {
                    let message = "The schema is incompatible with an earlier schema";
                    Refusal::new(409, format!("{message} for subject \"{subject}\": {cause}"))
                })?;
            }
            versions.push(index);
            self.schemas.extend(known.is_none().then_some(schema));
        }
        Ok(json!({"id": index + 1}))
    }

    pub fn find(&self, subject: &str, body: &Value) -> Answer {
        let (versions, schema) = (self.versions_of(subject)?, schema_in(body)?);
        let place = versions.iter().position(|&index| self.schemas[index].json == schema.json);
        self.version(subject, place.ok_or_else(no_schema)?)
    }

    pub fn names(&self) -> Value {
        self.versions.keys().cloned().collect()
    }

    pub fn latest(&self, subject: &str) -> Answer {
        self.version(subject, self.versions_of(subject)?.len() - 1)
    }

    pub fn schema(&self, id: &str) -> Answer {
        let index = id.parse::<usize>().ok().and_then(|id| id.checked_sub(1));
        let schema = index.and_then(|index| self.schemas.get(index)).ok_or_else(no_schema)?;
        Ok(json!({"schema": schema.json.to_string()}))
    }

    pub fn configure(&mut self, subject: &str, body: &Value) -> Answer {
        match body["compatibility"].as_str() {
            Some("NONE") => self.unchecked.insert(subject.to_owned()),
            Some("BACKWARD") => self.unchecked.remove(subject),
            _ => return Err(Refusal::new(42203, "The compatibility must be NONE or BACKWARD")),
        };
        Ok(json!({"compatibility": body["compatibility"]}))
    }

    fn versions_of(&self, subject: &str) -> Result<&Vec<usize>, Refusal> {
        let missing = || Refusal::new(40401, format!("Subject '{subject}' not found."));
        self.versions.get(subject).ok_or_else(missing)
    }

    fn version(&self, subject: &str, place: usize) -> Answer {
        let index = self.versions_of(subject)?[place];
        let schema = self.schemas[index].json.to_string();
        Ok(json!({"subject": subject, "version": place + 1, "id": index + 1, "schema": schema}))
    }
}

fn no_schema() -> Refusal {
    Refusal::new(40403, "Schema not found")
}

fn schema_in(body: &Value) -> Result<Schema, Refusal> {
    let parsed = match (body["schemaType"].as_str(), body["schema"].as_str()) {
        (None | Some("AVRO"), Some(text)) => Schema::parse(text),
        _ => Err("the body holds no Avro schema".to_owned()),
    };
    parsed.map_err(|cause| Refusal::new(42201, format!("Invalid schema: {cause}")))
}
