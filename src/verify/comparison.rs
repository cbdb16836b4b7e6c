//! One table's topic beside its source. Every method blocks.

use std::sync::Arc;

use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use spile_api::{
    Change, ColumnType, Error, ErrorKind, Event, Origin, Result, Row, Schema, TableId, Value,
    now_ns,
};
use spile_state::tally::{Difference, Tally};
use tokio_util::sync::CancellationToken;

use super::cannot_judge;
use super::image::Object;
use super::mend::Patch;
use super::probe::{Probe, blank_row};
use super::reading::Statement;
use super::report::{Sample, Verification};
use crate::cluster::Cluster;
use crate::format::Field;
use crate::format::debezium::values::Modes;
use crate::kafka::Scan;
use crate::settings::connector::ConnectorConfig;
use crate::transform::{Filter, Pipeline, Script};

const SAMPLES_OF_A_KIND: u64 = 3;
const SAMPLE_COLUMNS: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Missing,
    Extra,
    Differing,
}

pub struct Comparison {
    cluster: Arc<Cluster>,
    config: Arc<ConnectorConfig>,
    pipeline: Arc<Pipeline>,
    fields: Vec<Field>,
    script: Option<Script>,
    probe: Probe,
    tally: Tally,
    /// How far the topic has been read.
    ends: Vec<i64>,
    slice: Option<Filter>,
    /// The column that marks deleted and archived rows.
    flag: Option<usize>,
    /// Why a row that only the topic has need not be a mistake.
    keeps_rows: Option<&'static str>,
    is_shared: bool,
    /// After a load, which has dealt with every row of the source.
    pub only_deletes: bool,
    cancel: CancellationToken,
    pub report: Verification,
}

/// The columns in which the source's image differs. Those that the topic's lacks were added later.
fn differing<'a>(held: &'a Object, wanted: &'a Object) -> impl Iterator<Item = &'a str> {
    let differs = |(index, (name, value)): &(usize, &(std::borrow::Cow<str>, &str))| {
        held.get_near(*index, name).is_some_and(|other| other != *value)
    };
    wanted.0.iter().enumerate().filter(differs).map(|(_, (name, _))| &**name)
}

fn agree(held: &str, wanted: &str) -> bool {
    held == wanted
        || Object::parse(held)
            .zip(Object::parse(wanted))
            .is_some_and(|(held, wanted)| differing(&held, &wanted).next().is_none())
}

impl Comparison {
    pub fn new(
        cluster: Arc<Cluster>,
        config: Arc<ConnectorConfig>,
        pipeline: Arc<Pipeline>,
        others: &[TableId],
        report: Verification,
        cancel: CancellationToken,
    ) -> Result<Self> {
        let (schema, mut script) = (&pipeline.schema, config.rules.start_script()?);
        let probe = Probe::new(&config, schema, others)?;
        let slice = report.request.condition.as_ref().map(|condition| {
            Filter::compile(condition, &Schema { unrecorded: Vec::new(), ..Schema::clone(schema) })
                .map_err(cannot_judge)
        });
        let hidden = (!probe.shows_deletes).then_some("a transform drops deletes");
        Ok(Self {
            fields: Field::all(config.formatter(), schema)?,
            tally: Tally::new(&cluster.config.scratch_directory())?,
            ends: Vec::new(),
            slice: slice.transpose()?,
            flag: config.rules.flag_column(schema),
            keeps_rows: hidden.or(config.rules.keeps_deleted_rows(
                &pipeline,
                script.as_mut(),
                blank_row(schema),
            )),
            is_shared: false,
            only_deletes: false,
            cluster,
            config,
            pipeline,
            script,
            probe,
            cancel,
            report,
        })
    }

    pub fn has_condition(&self) -> bool {
        self.slice.is_some()
    }

    /// Visits the topic's statements from where it stopped last, each with its record.
    fn scan(
        &mut self,
        mut visit: impl FnMut(&Tally, Statement, &BorrowedMessage) -> Result<()>,
    ) -> Result<()> {
        let (config, topic) = (&self.cluster.config, self.probe.topic.clone());
        let ends = self.cluster.offsets.ends.of(&topic, Offset::End)?;
        if ends.len() < self.ends.len() {
            return Err(Error::new(
                ErrorKind::Unavailable,
                format!("Kafka does not show all of {topic}"),
            ));
        }
        let mut scan = Scan::open(
            &config.internal_client,
            &self.cluster.offsets.ends,
            &config.cluster.group.to_string(),
            &topic,
            &self.ends,
            &ends,
        )?;

        let mut take = |record: &BorrowedMessage| {
            // In a shared topic, a tombstone may be another table's. Its delete has said all.
            if record.payload().is_none() && self.is_shared {
                return Ok(());
            }
            for statement in self.probe.statements(record.key(), record.payload())? {
                self.is_shared |= matches!(statement, Statement::Foreign);
                visit(&self.tally, statement, record)?;
            }
            Ok(())
        };
        while !self.cancel.is_cancelled() && scan.advance(&mut take)? {}
        self.ends = ends;
        Ok(())
    }

    /// Adds the topic up as a consumer would. `load_start` is where its last full load began. With
    /// `only_older`, it keeps just the keys that have had no record since.
    pub fn fold_topic(&mut self, load_start: &[i64], only_older: bool) -> Result<()> {
        let (cluster, topic) = (&self.cluster, &self.probe.topic);
        let start = |partition: usize| load_start.get(partition).copied().unwrap_or(0);
        let is_cut = cluster
            .offsets
            .ends
            .of(topic, Offset::Beginning)?
            .iter()
            .enumerate()
            .any(|(partition, first)| *first > start(partition));
        if is_cut
            && !only_older
            && cluster
                .admin
                .configs(topic)?
                .get("cleanup.policy")
                .is_none_or(|policy| policy != "compact")
        {
            return Err(cannot_judge(format!(
                "The retention of {topic} has dropped records that were written since its last load"
            )));
        }
        // Rows without a key count from their last load on.
        if self.pipeline.schema.key.is_empty() {
            self.ends = load_start.into();
        }
        self.scan(|tally, statement, record| match statement {
            Statement::Row(id, _)
                if only_older && record.offset() >= start(record.partition() as usize) =>
            {
                tally.excuse(&id).map(drop)
            }
            Statement::Row(id, image) => {
                let time_ms = record.timestamp().to_millis().unwrap_or(0);
                tally.hold(&id, record.key(), image.as_deref(), (record.partition(), time_ms))
            }
            Statement::Copies(image, change) => tally.count(&image, change),
            Statement::Truncation => tally.clear(record.partition()),
            Statement::Foreign => Ok(()),
        })
    }

    /// Leaves out every key that has had a record since the topic was last read.
    pub fn excuse_changed(&mut self) -> Result<()> {
        let mut changed = 0;
        self.scan(|tally, statement, _| match statement {
            Statement::Row(id, _) | Statement::Copies(id, _) => {
                tally.excuse(&id).map(|is_new| changed += u64::from(is_new))
            }
            Statement::Truncation | Statement::Foreign => Ok(()),
        })?;
        self.report.changed += changed;
        Ok(())
    }

    fn apply_rules(&mut self, mut events: Vec<Event>) -> Result<Vec<Event>> {
        self.config.rules.apply(&self.pipeline, self.script.as_mut(), false, &mut events)?;
        self.script.iter().for_each(|script| drop(script.take_log()));
        Ok(events)
    }

    /// Takes a page of the source. A second reading only confirms differences.
    pub fn see(&mut self, events: Vec<Event>, again: bool) -> Result<()> {
        let written = |event: &Event| Event {
            change: Change::Create { after: event.change.row().clone(), old_key: None },
            origin: Origin { time_ns: now_ns(), ..Origin::default() },
        };
        let repeated = self.script.is_some().then(|| events.iter().map(written).collect());
        let events = self.apply_rules(events)?;
        if let Some(repeated) = repeated {
            let outcome = |event: &Event| (event.change.row().clone(), event.origin.detour.clone());
            if !self.apply_rules(repeated)?.iter().map(outcome).eq(events.iter().map(outcome)) {
                return Err(cannot_judge(
                    "The script is not repeatable: it makes different things of the same row",
                ));
            }
        }
        for event in &events {
            for statement in self.probe.statements_of(event)? {
                let (id, image) = match &statement {
                    Statement::Row(id, Some(image)) => (id, image),
                    Statement::Copies(image, 1) => (image, image),
                    _ => continue,
                };
                if again {
                    self.tally.see_again(id, image)?;
                    continue;
                }
                self.report.compared += 1;
                if self.tally.see(id, image, event.change.row(), |held| agree(held, image))? > 0
                    && id != image
                {
                    if !self.config.rules.has_own_key(&self.pipeline.schema.id)
                        || self.config.transforms.changes_keys()
                        || self.script.is_some()
                    {
                        return Err(cannot_judge(format!("Several rows have the key {id:.200}")));
                    }
                    // It moved while the table was read.
                    self.tally.excuse(id)?;
                }
            }
        }
        Ok(())
    }

    pub fn end_second_reading(&mut self) -> Result<()> {
        self.tally.end_second_reading()
    }

    fn is_in_slice(&self, held: &Object) -> bool {
        let modes = Modes::of(&self.config.format);
        let value = |field: &Field| {
            held.get(&field.name).and_then(|json| {
                modes.read(field.column.kind, json, self.config.formatter().is_debezium())
            })
        };
        self.slice.as_ref().is_none_or(|slice| {
            slice.matches(
                &self
                    .fields
                    .iter()
                    .map(|field| value(field).unwrap_or(Value::Unavailable))
                    .collect(),
            )
        })
    }

    /// False for a key of other columns or in another encoding, which may name a row that is still there.
    fn has_present_key(&mut self, id: &str, held: &Object) -> bool {
        let is_named_so = |members| Object::parse(id).is_some_and(|key| key.names().eq(members));
        if !self.probe.key_members.as_ref().is_none_or(is_named_so) {
            return false;
        }
        let (modes, mut after) = (Modes::of(&self.config.format), blank_row(&self.pipeline.schema));
        for &index in &self.pipeline.schema.key {
            let Field { name, column, .. } = &self.fields[index];
            let Some(json) = held.get(name).filter(|_| {
                column.kind != ColumnType::Bytes && !self.config.transforms.changes_keys()
            }) else {
                return true;
            };
            let Some(value) = modes.read(column.kind, json, self.config.formatter().is_debezium())
            else {
                return false;
            };
            after[index] = value;
        }
        let again = self
            .probe
            .statements_of(&Event { change: Change::Read { after }, origin: Origin::default() });
        again.is_ok_and(|all| {
            !all.iter()
                .any(|statement| matches!(statement, Statement::Row(other, _) if other != id))
        })
    }

    /// `None` for a row that the topic holds by design.
    fn kind(&mut self, Difference { id, held, wanted, surplus, .. }: &Difference) -> Option<Kind> {
        if *surplus <= 0 {
            return wanted
                .as_ref()
                .filter(|_| !self.only_deletes)
                .map(|_| if *surplus < 0 { Kind::Missing } else { Kind::Differing });
        }
        let held = Object::parse(held.as_ref()?)?;
        let is_live = self
            .flag
            .and_then(|flag| held.get(&self.fields[flag].name))
            .is_none_or(|flag| flag.trim_matches('"') == "0");
        (is_live
            && self.keeps_rows.is_none()
            && self.is_in_slice(&held)
            && self.has_present_key(id, &held))
        .then_some(Kind::Extra)
    }

    /// Counts the differences into the report.
    pub fn judge(&mut self) -> Result<()> {
        let mut report = Verification {
            missing: 0,
            extra: 0,
            differing: 0,
            samples: Vec::new(),
            ..self.report.clone()
        };
        let mut cursor = Some(0);
        while cursor.is_some() && !self.cancel.is_cancelled() {
            for difference in self.tally.differences(&mut cursor)? {
                let (count, kind) = match self.kind(&difference) {
                    Some(Kind::Missing) => (&mut report.missing, "missing"),
                    Some(Kind::Extra) => (&mut report.extra, "extra"),
                    Some(Kind::Differing) => (&mut report.differing, "differing"),
                    None => continue,
                };
                if *count < SAMPLES_OF_A_KIND {
                    let [held, wanted] = [
                        difference.held.as_deref(),
                        difference.wanted.as_ref().map(|(image, _)| &**image),
                    ]
                    .map(|json| json.and_then(Object::parse).unwrap_or_default());
                    let columns =
                        differing(&held, &wanted).take(SAMPLE_COLUMNS).map(String::from).collect();
                    report.samples.push(Sample {
                        kind: kind.into(),
                        key: format!("{:.200}", difference.id),
                        columns,
                    });
                }
                *count += difference.surplus.unsigned_abs().max(1);
            }
        }
        report.reason = self
            .keeps_rows
            .map(|reason| format!("Rows that only the topic holds are not judged, as {reason}."));
        self.report = report;
        Ok(())
    }

    /// Why nothing may be sent to mend it.
    pub fn refusal(&self) -> Option<String> {
        let topic = &self.probe.topic;
        if self.is_shared {
            return Some(format!(
                "{topic} is shared with other tables, whose rows a repair could hit"
            ));
        }
        let is_anonymous =
            !self.probe.names_connector && !topic.contains(&self.probe.reading.prefix);
        (is_anonymous && self.report.extra > 0).then(|| format!("Neither {topic} nor its messages name the topic prefix, so its extra rows may be another connector's"))
    }

    /// The events that mend the next differences, each with what turns it into its record.
    pub fn mending(&mut self, cursor: &mut Option<i64>) -> Result<Vec<(Event, Patch)>> {
        let (blank, mut all) = (blank_row(&self.pipeline.schema), Vec::new());
        let soft = self.flag.filter(|_| self.config.rules.deletes_softly());
        for difference in self.tally.differences(cursor)? {
            let Some(kind) = self.kind(&difference) else { continue };
            let Difference { record_key, held, wanted, surplus, .. } = difference;
            let (after, mut patch): (Row, _) = (
                wanted.map(|(_, row)| row).unwrap_or_default(),
                Patch { held: held.filter(|_| kind != Kind::Missing), ..Patch::default() },
            );
            let change = match (kind, soft) {
                (Kind::Missing, _) => Change::Create { after, old_key: None },
                (Kind::Differing, _) => Change::Update { before: Some(after.clone()), after },
                (Kind::Extra, None) => Change::Delete { before: blank.clone(), new_key: None },
                (Kind::Extra, Some(flag)) => {
                    let mut after = blank.clone();
                    (after[flag], patch.flag) =
                        (Value::Int(1), Some(self.fields[flag].name.clone()));
                    Change::Update { before: Some(blank.clone()), after }
                }
            };
            (patch.key, patch.is_gone) =
                (record_key.filter(|_| kind == Kind::Extra), kind == Kind::Extra);
            let event = Event { change, origin: Origin { time_ns: now_ns(), ..Origin::default() } };
            all.extend(std::iter::repeat_n((event, patch), surplus.unsigned_abs().max(1) as usize));
        }
        self.report.repaired += all.len() as u64;
        Ok(all)
    }
}
