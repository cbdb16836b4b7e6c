//! A connector's pipeline and emitter, between a test and a list of records.

use std::sync::{Arc, LazyLock};

use apache_avro::reader::datum::GenericDatumReader;
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::Value as Json;
use spile_api::settings::Properties;
use spile_api::{
    Change, Column, ColumnType as Type, Date, Ddl, Event, Origin, Result, Schema, TableId, Time,
    Timestamp, Value,
};

use super::{Emitter, Outlet};
use crate::format::converter::{Converter, Registry};
use crate::format::{Record, Stamp};
use crate::settings::connector::ConnectorConfig;
use crate::settings::topics::TopicKind;
use crate::settings::worker::WorkerConfig;

pub const NOW_NS: i64 = 1_700_000_001_234_567_800;
const STAMP: Stamp = Stamp { now_ns: NOW_NS, chain: 3, version: 40, incremental: false };
pub const AVRO: [(&str, &str); 4] = [
    ("key.converter", "io.confluent.connect.avro.AvroConverter"),
    ("value.converter", "io.confluent.connect.avro.AvroConverter"),
    ("key.converter.schema.registry.url", "http://127.0.0.1:1"),
    ("value.converter.schema.registry.url", "http://127.0.0.1:1"),
];

/// The key ID, and V of this type.
pub fn schema(kind: Type) -> Schema {
    let column = |name: &str, kind, nullable| Column {
        name: name.into(),
        kind,
        nullable,
        type_name: "T".into(),
        length: None,
        default: None,
    };
    let columns = vec![column("ID", Type::Int32, false), column("V", kind, true)];
    Schema {
        database: "HXE".into(),
        id: TableId::new("S", "/BIC/T"),
        columns,
        key: vec![0],
        ddl: "CREATE".into(),
        ..Schema::default()
    }
}

pub fn row(value: Value) -> Vec<Value> {
    vec![Value::Int(1), value]
}

pub fn random_value(random: &mut StdRng, kind: Type) -> Value {
    let date = Date {
        year: random.random_range(1..=9999),
        month: random.random_range(1..=12),
        day: random.random_range(1..=28),
    };
    let unscaled =
        random.random_range(1 - 10_i128.pow(38)..10_i128.pow(38)) >> random.random_range(0..127);
    let second = random.random_range(0..86_400);
    match kind {
        _ if random.random_ratio(1, 20) => Value::Null,
        Type::Boolean => Value::Boolean(random.random()),
        Type::UInt8 => Value::Int(random.random::<u8>().into()),
        Type::Int16 => Value::Int(random.random::<i16>().into()),
        Type::Int32 => Value::Int(random.random::<i32>().into()),
        Type::Int64 => Value::Int(random.random::<i64>() >> random.random_range(0..64)),
        Type::Decimal { scale, .. } => Value::Decimal { unscaled, scale: scale.into() },
        // Without trailing zeros, as the source gives them.
        Type::FloatingDecimal => Value::Decimal {
            unscaled: (unscaled / 10_000) | 1,
            scale: random.random_range(-300..300),
        },
        Type::Float32 => Value::Float32(f32::from_bits(random.random::<u32>() & !(1 << 23))),
        Type::Float64 => Value::Float64(f64::from_bits(random.random::<u64>() & !(1 << 52))),
        Type::Text => Value::Text(
            (0..random.random_range(0..90))
                .map(|_| {
                    if random.random() {
                        random.random::<char>()
                    } else {
                        random.random_range('\0'..'~')
                    }
                })
                .collect(),
        ),
        Type::Bytes => {
            Value::Bytes((0..random.random_range(0..90)).map(|_| random.random()).collect())
        }
        Type::Date => Value::Date(date),
        Type::Time => Value::Time(Time(random.random_range(-1..=86_400))),
        Type::SecondTimestamp => Value::Timestamp(Timestamp { date, second, ticks: 0 }),
        Type::Timestamp => {
            Value::Timestamp(Timestamp { date, second, ticks: random.random_range(0..10_000_000) })
        }
    }
}

pub struct Sent {
    pub topic: String,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// Each as `name=value`.
    pub headers: Vec<String>,
}

impl Sent {
    pub fn key(&self) -> Json {
        self.key.as_ref().map_or(Json::Null, |bytes| serde_json::from_slice(bytes).unwrap())
    }

    pub fn value(&self) -> Json {
        self.value.as_ref().map_or(Json::Null, |bytes| serde_json::from_slice(bytes).unwrap())
    }
}

impl Outlet for Vec<Sent> {
    fn open(&mut self, _: &str, _: TopicKind) -> Result<()> {
        Ok(())
    }

    fn needs_keys(&mut self, _: &str) -> Result<bool> {
        Ok(false)
    }

    fn put(&mut self, topic: &str, record: Record) -> Result<()> {
        let headers = record
            .headers()
            .map(|(name, value)| format!("{name}={}", String::from_utf8_lossy(value)))
            .collect();
        self.push(Sent {
            topic: topic.into(),
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers,
        });
        Ok(())
    }

    fn is_sound(&self) -> bool {
        true
    }
}

/// Each schema with its subject. Its place is its id.
type Subjects = Arc<Mutex<Vec<(String, Json)>>>;

impl Registry for Subjects {
    fn id(&self, _: &Converter, subject: &str, schema: &Json) -> Result<Result<u32, Json>> {
        let mut subjects = self.lock();
        subjects.push((subject.into(), schema.clone()));
        Ok(Ok(subjects.len() as u32 - 1))
    }
}

pub struct Rig {
    pub config: Arc<ConnectorConfig>,
    subjects: Subjects,
    parsed: Vec<apache_avro::Schema>,
    emitter: Emitter,
}

pub fn configure(settings: &[(&str, &str)]) -> Result<ConnectorConfig, String> {
    static WORKER: LazyLock<WorkerConfig> = LazyLock::new(|| {
        WorkerConfig::read([("cluster.key".into(), "a key for tests only".into())].into(), None)
            .unwrap()
    });
    let required = "name=c connector.class=HanaTrigger database.hostname=localhost database.user=U database.password=P \
        table.include.list=.* topic.prefix=p key.converter.schemas.enable=false value.converter.schemas.enable=false";
    let pairs =
        required.split(' ').filter_map(|pair| pair.split_once('=')).chain(settings.iter().copied());
    let (properties, mut problems): (Properties, _) =
        (pairs.map(|(name, value)| (name.into(), value.into())).collect(), Vec::new());
    let config = ConnectorConfig::check(&properties, &WORKER, "", &mut problems);
    config.filter(|_| problems.is_empty()).ok_or_else(|| crate::settings::list_problems(&problems))
}

impl Rig {
    pub fn new(settings: &[(&str, &str)]) -> Self {
        let (config, subjects) = (Arc::new(configure(settings).unwrap()), Subjects::default());
        Self {
            emitter: Emitter::new(Arc::clone(&config), Box::new(Arc::clone(&subjects))),
            config,
            subjects,
            parsed: Vec::new(),
        }
    }

    pub fn send(&mut self, schema: &Schema, changes: Vec<Change>) -> Result<Vec<Sent>> {
        let origin = Origin {
            time_ns: 1_700_000_000_123_456_700,
            batch: 7,
            sequence: Some(9),
            transaction: Some(5),
            user: Some("U".into()),
            ..Origin::default()
        };
        let mut events =
            changes.into_iter().map(|change| Event { change, origin: origin.clone() }).collect();
        let (config, mut sent) = (&self.config, Vec::new());
        let pipeline = config.pipeline(schema, schema.notes.as_deref().cloned())?;
        config.rules.apply(
            &pipeline,
            config.rules.start_script()?.as_mut(),
            config.side_topics.dead_letters.is_some(),
            &mut events,
        )?;
        self.emitter.prepare(&pipeline.schema, &mut sent)?;
        self.emitter.events(&schema.id, &events, STAMP, &mut sent).map(|()| sent)
    }

    pub fn ddl(&mut self, ddl: &Ddl) -> Vec<Sent> {
        let mut sent = self.send(&ddl.schema, Vec::new()).unwrap();
        self.emitter.ddl(ddl, STAMP, &mut sent).unwrap();
        sent
    }

    pub fn registered(&self) -> Vec<(String, Json)> {
        self.subjects.lock().clone()
    }

    /// With Apache's Avro library, which must use up every byte.
    pub fn decode(&mut self, bytes: &[u8]) -> apache_avro::types::Value {
        self.parsed.extend(
            self.subjects.lock()[self.parsed.len()..]
                .iter()
                .map(|(_, schema)| apache_avro::Schema::parse_str(&schema.to_string()).unwrap()),
        );
        let ([0, 0, 0, 0, id], mut body) = bytes.split_first_chunk().unwrap() else {
            panic!("no header")
        };
        let value = GenericDatumReader::builder(&self.parsed[usize::from(*id)])
            .build()
            .unwrap()
            .read_value(&mut body)
            .unwrap();
        assert!(body.is_empty());
        value
    }
}
