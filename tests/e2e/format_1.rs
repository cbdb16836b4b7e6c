//! Resumes from what release 0.1.0 stored in Kafka and in HANA, mid-snapshot and with a backlog.
//!
//! With `CAPTURE_FORMAT_1` set to a binary of that release, the fixture is written first.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message};
use serde::{Deserialize, Serialize};
use serde_json::json;
use spile::chain::Tail;
use spile_simulator::sample::cds::{DICTIONARY, activate};
use xtask::broker::{Broker, Options};

use crate::scene::{COLUMNS, Scene};
use crate::support::{Worker, merged};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1.jsonl");
/// The group id and the topic prefix, from which the row stores' keys are derived too.
const NAME: &str = "format1";
const PARTIAL_ROW_COUNT: usize = 60;
const TABLES: [(&str, usize); 5] =
    [("BACKLOG", 10), ("PARTIAL", PARTIAL_ROW_COUNT), ("SWEPT", 10), ("BASE", 10), ("LOST", 2)];

/// One line of the fixture. They are replayed in order.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    /// A statement of the application, DDL of Spile's, or a row of a control or logging table.
    Sql(String),
    Topic {
        name: String,
        partitions: i32,
        policy: String,
    },
    Record {
        topic: String,
        partition: i32,
        key: Bytes,
        value: Option<Bytes>,
        format: Option<String>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Bytes {
    Text(String),
    Binary { base64: String },
}

impl Bytes {
    fn encode(bytes: &[u8]) -> Self {
        let binary = |_| Self::Binary { base64: BASE64_STANDARD.encode(bytes) };
        String::from_utf8(bytes.into()).map_or_else(binary, Self::Text)
    }

    fn decode(self) -> Vec<u8> {
        match self {
            Self::Text(text) => text.into(),
            Self::Binary { base64 } => BASE64_STANDARD.decode(base64).unwrap(),
        }
    }
}

fn create_scene(broker: &Broker) -> Scene {
    Scene { name: NAME.into(), ..Scene::on(&broker.address, &[]) }
}

/// The stored password is bound to the port's text, so that is a reference.
fn start_worker(scene: &Scene, mut command: Command) -> Worker {
    command.env("HANA_PORT", scene.simulator.address().port().to_string());
    let allowlist = "config.providers.env.param.allowlist.pattern=HANA_PORT";
    Worker::spawn_command(&mut command, &format!("{}{allowlist}\n", scene.settings("a"))).ready()
}

/// Runs the released worker until it is killed. Returns all DDL and the application's writes.
fn run_release(scene: &Scene, binary: &str) -> Vec<String> {
    let statements = Arc::new(Mutex::new(Vec::<String>::new()));
    let intercepted = Arc::clone(&statements);
    let exec = regex::Regex::new("EXEC '((?:[^']|'')*)'").unwrap();
    scene.simulator.intercept(move |sql| {
        let statements = &mut *intercepted.lock().unwrap();
        // A capture's DDL comes as literals in a block.
        let literals = exec.captures_iter(sql).map(|found| found[1].replace("''", "'"));
        for ddl in literals.chain([sql.into()]) {
            let is_ddl = ["CREATE ", "DROP ", "TRUNCATE "].iter().any(|verb| ddl.starts_with(verb));
            if is_ddl && !statements.contains(&ddl) {
                statements.push(ddl);
            }
        }
        None
    });
    let mut session = scene.simulator.session();
    let mut execute = |sql: &str| {
        session.execute(sql).unwrap();
        statements.lock().unwrap().push(sql.into());
    };
    execute("SET SCHEMA APP");
    DICTIONARY.into_iter().for_each(&mut execute);
    for (table, row_count) in TABLES {
        execute(&format!("CREATE COLUMN TABLE {table} ({COLUMNS})"));
        execute(&format!(
            "INSERT INTO {table} SELECT '100', GENERATED_PERIOD_START, 0, 1.5, 'ä' FROM SERIES_GENERATE_INTEGER(1, 0, {row_count})"
        ));
    }
    let source = "@Analytics.dataExtraction: { enabled, delta.changeDataCapture.automatic }\ndefine view entity PART as select from base { key id, version, amount, note }";
    activate(("PART", "PART"), source).into_iter().for_each(|sql| execute(&sql));
    execute(
        "CREATE VIEW PART AS SELECT MANDT, ID, VERSION, AMOUNT, NOTE FROM APP.BASE WHERE MANDT = SESSION_CONTEXT('CDS_CLIENT')",
    );

    let worker = start_worker(scene, Command::new(binary));
    let create = |name: &str, changes| {
        let mut config =
            scene.config(merged(json!({ "database.port": "${env:HANA_PORT}" }), changes));
        config.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        worker.rest.create(name, &config);
    };
    let wait_for_state = |name, table, state: &str| {
        worker.rest.await_table(name, table, |status| {
            status["state"] == state && status["pending"] == false
        })
    };
    create("c", json!({ "table.include.list": "APP[.](BACKLOG|LOST)" }));
    wait_for_state("c", "BACKLOG", "REPLICATING");
    wait_for_state("c", "LOST", "REPLICATING");
    create(
        "log",
        json!({ "connector.class": "HanaLogConnector", "table.include.list": "APP.SWEPT", "log.source": "none", "sweep.interval.ms": 200 }),
    );
    wait_for_state("log", "SWEPT", "REPLICATING");
    create(
        "cds",
        json!({ "connector.class": "SapCdsConnector", "table.include.list": null, "cds.include.list": "PART", "abap.clients": "100" }),
    );
    wait_for_state("cds", "PART", "REPLICATING");
    for (name, table, base) in
        [("c", "BACKLOG", "BACKLOG"), ("log", "SWEPT", "SWEPT"), ("cds", "PART", "BASE")]
    {
        execute(&format!("UPDATE {base} SET VERSION = 1 WHERE ID < 2"));
        worker.rest.await_table(name, table, |status| status["changes_sent"] == 2);
    }
    worker.rest.order("BACKLOG", "suspend", "SUSPENDED");
    create(
        "partial",
        json!({ "table.include.list": "APP.PARTIAL", "snapshot.max.rows.per.second": 10 }),
    );
    worker
        .rest
        .await_table("partial", "PARTIAL", |status| status["rows_loaded"].as_u64() >= Some(20));
    drop(worker);
    for (table, _) in &TABLES[..4] {
        execute(&format!("UPDATE {table} SET VERSION = VERSION + 1 WHERE MOD(ID, 3) = 1"));
        execute(&format!("UPDATE {table} SET ID = ID + 100 WHERE MOD(ID, 10) = 5"));
        execute(&format!("DELETE FROM {table} WHERE MOD(ID, 10) = 6"));
        execute(&format!("INSERT INTO {table} VALUES ('100', 999, 0, NULL, '😀')"));
    }
    std::mem::take(&mut *statements.lock().unwrap())
}

/// Returns statements that restore the control and logging tables and the sequences.
fn dump_spile_tables(scene: &Scene) -> Vec<String> {
    let mut statements = Vec::new();
    for row in
        scene.query("SELECT TABLE_NAME FROM SYS.TABLES WHERE TABLE_NAME LIKE 'SPILE%' ORDER BY 1")
    {
        let table = format!("SYSTEM.{}", row[0].as_ref().unwrap());
        statements.push(format!("DELETE FROM {table}"));
        for row in scene.query(&format!("SELECT * FROM {table}")) {
            let quote = |text: String| format!("'{}'", text.replace('\'', "''"));
            let values: Vec<_> =
                row.into_iter().map(|value| value.map_or("NULL".into(), quote)).collect();
            statements.push(format!("INSERT INTO {table} VALUES ({})", values.join(", ")));
        }
    }
    for row in scene.query("SELECT ID FROM SPILE_CONTROL ORDER BY 1") {
        let sequence = format!("SYSTEM.{}_SEQ", row[0].as_ref().unwrap());
        let next =
            scene.query(&format!("SELECT {sequence}.NEXTVAL FROM DUMMY")).remove(0).remove(0);
        statements.push(format!("ALTER SEQUENCE {sequence} RESTART WITH {}", next.unwrap()));
    }
    statements
}

/// Of the status topic, only what compaction would leave is kept.
fn dump_topics(scene: &Scene) -> Vec<Entry> {
    let metadata = scene.admin().inner().fetch_metadata(None, None).unwrap();
    let names = metadata.topics().iter().map(|topic| topic.name().to_owned());
    let mut names: Vec<_> = names.filter(|name| name.starts_with(NAME)).collect();
    names.sort();
    let mut entries = Vec::new();
    for name in names {
        let mut described = scene.describe(&name);
        let (partitions, policy) =
            (described["partitions"].parse().unwrap(), described.remove("cleanup.policy").unwrap());
        entries.push(Entry::Topic { name: name.clone(), partitions, policy });
        let (mut tail, mut records) =
            (Tail::open(&scene.broker, vec![name.clone()]).unwrap(), BTreeMap::new());
        while let Some(record) = tail.next(Duration::from_secs(2)) {
            let (partition, key) = (record.partition(), record.key().unwrap());
            let format = record
                .headers()
                .map(|headers| String::from_utf8_lossy(headers.get(0).value.unwrap()).into());
            let value = record.payload().map(Bytes::encode);
            let order = if name.ends_with("-status") {
                (0, key.to_vec())
            } else {
                (record.offset(), Vec::new())
            };
            records.insert(
                (partition, order),
                Entry::Record {
                    topic: name.clone(),
                    partition,
                    key: Bytes::encode(key),
                    value,
                    format,
                },
            );
        }
        entries.extend(records.into_values());
    }
    entries
}

fn capture_fixture(binary: &str) {
    let broker = Broker::start(&Options::default()).unwrap();
    let scene = create_scene(&broker);
    let statements = run_release(&scene, binary).into_iter().chain(dump_spile_tables(&scene));
    let entries = statements.map(Entry::Sql).chain(dump_topics(&scene));
    let lines: String = entries.map(|entry| format!("{}\n", json!(entry))).collect();
    std::fs::write(FIXTURE, lines).unwrap();
}

fn restore_fixture(scene: &Scene) {
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", &scene.broker).create().unwrap();
    let mut session = scene.simulator.session();
    for line in std::fs::read_to_string(FIXTURE).unwrap().lines() {
        match serde_json::from_str(line).unwrap() {
            Entry::Sql(sql) => _ = session.execute(&sql).expect(&sql),
            Entry::Topic { name, partitions, policy } => {
                scene.create_topic(&name, partitions, &policy)
            }
            Entry::Record { topic, partition, key, value, format } => {
                let (key, value) = (key.decode(), value.map(Bytes::decode));
                let mut record = BaseRecord::to(&topic).partition(partition).key(&key);
                record.payload = value.as_ref();
                record.headers = format.map(|version| {
                    OwnedHeaders::new()
                        .insert(Header { key: "spile.format", value: Some(&version) })
                });
                producer.send(record).unwrap();
            }
        }
    }
    producer.flush(None).unwrap();
    // The control rows identify the logging tables by a time that the replay has just renewed.
    for row in scene.query("SELECT c.ID, x.LAST_TRUNCATION_TIME FROM SPILE_CONTROL c JOIN SYS.M_CS_TABLES x ON x.TABLE_NAME = c.ID || '_LOG'") {
        let [id, time] = [0, 1].map(|index| row[index].clone().unwrap());
        scene.sql(&format!("UPDATE SPILE_CONTROL SET LOG_TRUNCATED_AT = '{time}' WHERE ID = '{id}'"));
        // Older changes would be purged before the test has counted them.
        scene.sql(&format!("UPDATE {id}_LOG SET TS = CURRENT_UTCTIMESTAMP"));
    }
}

#[test]
#[ignore = "needs Java: run cargo xtask test"]
fn what_format_1_stored_resumes_and_loses_nothing() {
    if let Ok(binary) = std::env::var("CAPTURE_FORMAT_1") {
        capture_fixture(&binary);
    }
    let broker = Broker::start(&Options::default()).unwrap();
    let scene = create_scene(&broker);
    restore_fixture(&scene);
    let mut partial = scene.follow("PARTIAL");
    partial.until("the rows from before the upgrade", |chain| chain.reads >= 20);
    assert!(partial.chain.reads < PARTIAL_ROW_COUNT);

    let worker = start_worker(&scene, Worker::create_command());
    worker.rest.await_table("c", "BACKLOG", |status| {
        status["state"] == "SUSPENDED" && status["backlog"] != 0
    });
    worker.rest.order("BACKLOG", "resume", "REPLICATING");
    scene.follow("BACKLOG").assert_complete("c");
    partial.assert_complete("partial");
    assert_eq!(partial.chain.reads, PARTIAL_ROW_COUNT);
    scene.follow("SWEPT").assert_converges();
    scene.follow("PART").assert_holds(&scene.query_rows("SELECT * FROM APP.BASE"));
    for (name, table) in
        [("c", "BACKLOG"), ("partial", "PARTIAL"), ("log", "SWEPT"), ("cds", "PART")]
    {
        let status = worker.rest.await_table(name, table, |status| status["pending"] == false);
        assert!(
            status["chain"] == 1 && status["gaps"] == 0 && status["error"].is_null(),
            "{status}"
        );
    }

    // A table that has had no change since the upgrade has its topic tracked all the same.
    drop(worker);
    scene.delete_topic(&scene.topic("LOST"));
    scene.create_topic(&scene.topic("LOST"), 1, "compact");
    let worker = start_worker(&scene, Worker::create_command());
    crate::lost_records::assert_gap(&worker, "LOST", "was deleted and created again");
}
