//! `spile try`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use spile_api::{Change, Column, Event, Job, Origin, Position, Row, Schema, Slice};

use super::offline;
use super::print::{harmless, say};
use crate::clock::now_ns;
use crate::emit::{Emitter, Outlet};
use crate::format::converter::{Converter, Registry};
use crate::format::{Record, Stamp};
use crate::settings::connector::ConnectorConfig;
use crate::settings::topics::TopicKind;
use crate::settings::{file, list_problems};
use crate::transform::find_column;
use spile_api::text;

#[derive(clap::Args)]
pub struct Arguments {
    /// The connector's config, as JSON. Its database is only read
    file: PathBuf,
    /// Changes to try in place of the tables' first rows, as JSON objects such as
    /// {"table":"S.T","before":{"ID":1},"after":{"ID":2}}
    #[arg(long, value_name = "FILE")]
    samples: Option<PathBuf>,
    /// How many rows to read of each table
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=8192))]
    rows: u16,
    /// Print one JSON object for each record, and for each Avro schema
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sample {
    table: String,
    before: Option<Map<String, Value>>,
    after: Option<Map<String, Value>>,
    user: Option<String>,
}

fn read_row(schema: &Schema, given: Map<String, Value>) -> anyhow::Result<Row> {
    // SAP's tables have hundreds of NOT NULL columns, which nobody would spell out.

    let mut row: Row = schema.columns.iter().map(Column::filler).collect();
    for (name, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
        let index = find_column(schema, &name).map_err(|reason| anyhow!(reason))?;
        let (column, text) = (
            &schema.columns[index],
            value.as_str().map_or_else(|| value.to_string(), String::from),
        );
        row[index] = text::value(&text, column.kind).with_context(|| {
            format!("{value} does not fit {name}, a {}", column.type_expression())
        })?;
    }
    Ok(row)
}

fn read_sample(
    Sample { table, before, after, user }: Sample,
    schemas: &[Arc<Schema>],
) -> anyhow::Result<(Arc<Schema>, Vec<Event>)> {
    let schema =
        schemas.iter().find(|schema| schema.id.to_string().to_lowercase() == table.to_lowercase());
    let schema = schema.with_context(|| format!("{table} is not among the selected tables"))?;
    let [before, after] =
        [before, after].map(|image| image.map(|image| read_row(schema, image)).transpose());
    let changes = match (before?, after?) {
        (Some(before), Some(after)) if schema.key_of(&before) != schema.key_of(&after) => {
            let [old_key, new_key] = [&before, &after].map(|row| Some(schema.key_of(row)));
            vec![Change::Delete { before, new_key }, Change::Create { after, old_key }]
        }
        (before @ Some(_), Some(after)) => vec![Change::Update { before, after }],
        (None, Some(after)) => vec![Change::Create { after, old_key: None }],
        (Some(before), None) => vec![Change::Delete { before, new_key: None }],
        (None, None) => bail!("It needs before, after or both"),
    };
    let origin = Origin { time_ns: now_ns(), user: user.map(Into::into), ..Origin::default() };
    Ok((
        Arc::clone(schema),
        changes.into_iter().map(|change| Event { change, origin: origin.clone() }).collect(),
    ))
}

fn read_samples(
    path: &Path,
    schemas: &[Arc<Schema>],
) -> anyhow::Result<Vec<(Arc<Schema>, Vec<Event>)>> {
    let text = file::read_text(path)
        .with_context(|| format!("Cannot read {} as UTF-8", path.display()))?;
    let samples = serde_json::Deserializer::from_str(&text).into_iter().zip(1..);
    let read = |(sample, number): (serde_json::Result<Sample>, u32)| {
        sample
            .map_err(Into::into)
            .and_then(|sample| read_sample(sample, schemas))
            .with_context(|| format!("Sample {number}"))
    };
    samples.map(read).collect()
}

async fn first_rows(
    config: &ConnectorConfig,
    schemas: &[Arc<Schema>],
    max_rows: usize,
) -> spile_api::Result<Vec<(Arc<Schema>, Vec<Event>)>> {
    let (mut loader, mut all) = (config.connector.loader().await?, Vec::new());
    for schema in schemas {
        let job =
            Job { schema: Arc::clone(schema), as_of: Position::new(), slice: Slice::All, max_rows };
        let first = loader.split(&job, "").await?.swap_remove(0);
        all.push((Arc::clone(schema), loader.read(&job, &first.onwards).await?.events));
    }
    Ok(all)
}

/// Collects what would be sent and registered.
#[derive(Clone, Default)]
struct Paper(Arc<Mutex<Vec<Value>>>);

impl Registry for Paper {
    fn id(
        &self,
        _: &Converter,
        subject: &str,
        schema: &Value,
    ) -> spile_api::Result<Result<u32, Value>> {
        self.0.lock().push(json!({ "subject": subject, "schema": schema }));
        Ok(Ok(0))
    }
}

impl Outlet for Paper {
    fn open(&mut self, _: &str, _: TopicKind) -> spile_api::Result<()> {
        Ok(())
    }

    fn needs_keys(&mut self, _: &str) -> spile_api::Result<bool> {
        Ok(false)
    }

    fn put(&mut self, topic: &str, record: Record) -> spile_api::Result<()> {
        let shown = |bytes: &[u8]| {
            serde_json::from_slice(bytes)
                .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(bytes)))
        };
        let headers: Value =
            record.headers().map(|(name, value)| (name, String::from_utf8_lossy(value))).collect();
        self.0.lock().push(json!({ "topic": topic, "key": record.key.map(shown), "value": record.value.map(shown), "headers": headers }));
        Ok(())
    }

    fn is_sound(&self) -> bool {
        true
    }
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let config = Arc::new(offline::load(&arguments.file)?);
    let redact = |error| config.redact(error);
    let tables = config.connector.inventory().await.map_err(redact)?.tables;
    let (schemas, problems) = config.check_rules(&tables).await.map_err(redact)?;
    ensure!(problems.is_empty(), "The config has problems:\n{}", list_problems(&problems));
    let samples = match &arguments.samples {
        Some(path) => read_samples(path, &schemas)?,
        None => first_rows(&config, &schemas, arguments.rows.into()).await.map_err(redact)?,
    };
    // Avro is shown as the JSON that it stands for, after its schemas.
    let mut readable = offline::load(&arguments.file)?;
    readable.show_avro_as_json();
    let (mut paper, registered) = (Paper::default(), Paper::default());
    let mut emitters = [
        Emitter::new(Arc::clone(&config), Box::new(registered.clone())),
        Emitter::new(Arc::new(readable), Box::new(Paper::default())),
    ];
    let mut script = config.rules.start_script()?;
    let mut source = config.connector.source(i64::MIN).await.map_err(redact)?;
    for (schema, mut events) in samples {
        let (pipeline, stamp) = (
            config.pipeline(&schema, source.notes(&schema.id).await.map_err(redact)?)?,
            Stamp { now_ns: now_ns(), chain: 1, version: 1, incremental: false },
        );
        let outcome = config
            .rules
            .apply(
                &pipeline,
                script.as_mut(),
                config.side_topics.dead_letters.is_some(),
                &mut events,
            )
            .and_then(|()| {
                emitters.iter_mut().zip([&mut Paper::default(), &mut paper]).try_for_each(
                    |(emitter, outlet)| {
                        emitter.prepare(&pipeline.schema, outlet)?;
                        emitter.events(&schema.id, &events, stamp, outlet)
                    },
                )
            });
        script
            .iter()
            .flat_map(|script| script.take_log())
            .for_each(|line| eprintln!("script: {}", harmless(&line)));
        let [schemas, records] =
            [&registered, &paper].map(|paper| std::mem::take(&mut *paper.0.lock()));
        for entry in schemas.iter().chain(&records) {
            match (arguments.json, entry["topic"].as_str()) {
                (true, _) => say!("{entry}"),
                (false, Some(topic)) => say!(
                    "{topic}\n  key      {}\n  value    {}\n  headers  {}",
                    entry["key"],
                    entry["value"],
                    entry["headers"]
                ),
                (false, None) => {}
            }
        }
        outcome.map_err(|error| anyhow!(harmless(&error.during(&schema.id).to_string())))?;
    }
    Ok(())
}
