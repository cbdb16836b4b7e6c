//! Real consumers read our bytes.

use std::io::Write;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rdkafka::Message;
use rdkafka::message::{Headers, OwnedMessage};
use serde_json::{Value, json};
use xtask::peers;
use xtask::process::{Process, free_port, output};

use crate::scene::{Scene, json_of};
use crate::support::{Connect, Postgres, Rest, Worker, merged, until};
use crate::writers::Writers;

const TYPED: &str = "CREATE COLUMN TABLE APP.T (ID INTEGER PRIMARY KEY, U TINYINT, M DECIMAL(38,2), B BOOLEAN, S NVARCHAR(9), \
    X VARBINARY(2), D DATE, T TIME, TS TIMESTAMP)";
const INSERT: &str = "INSERT INTO APP.T VALUES (1, 255, -999999999999999999999999999999999999.99, TRUE, 'ä\"', X'00FF', \
    '0001-01-01', '13:14:15', '9999-12-31 23:59:59.9999999')";
/// An update, a key change and a delete. Then a row that marks the end.
const CHANGES: [&str; 4] = [
    "UPDATE APP.T SET S = NULL, U = 7",
    "UPDATE APP.T SET ID = 2",
    "DELETE FROM APP.T",
    "INSERT INTO APP.T (ID, S) VALUES (3, 'the end')",
];

/// Runs one connector for each config over the same load and changes. Their prefixes end in their places.
fn capture(scene: &Scene, configs: &[Value]) -> Worker {
    [TYPED, INSERT].into_iter().for_each(|statement| scene.sql(statement));
    let worker = scene.worker();
    for (place, config) in configs.iter().enumerate() {
        let mut base = scene.config(json!({ "topic.prefix": format!("{}-{place}", scene.name) }));
        base.as_object_mut()
            .unwrap()
            .retain(|name, _| !name.ends_with("schemas.enable") && name != "decimal.handling.mode");
        worker.rest.create(&format!("c{place}"), &merged(base, config.clone()));
    }
    (0..configs.len()).for_each(|place| {
        drop(
            worker
                .rest
                .await_table(&format!("c{place}"), "T", |table| table["state"] == "REPLICATING"),
        )
    });
    CHANGES.into_iter().for_each(|statement| scene.sql(statement));
    worker
}

fn records(scene: &Scene, topic: &str) -> Vec<OwnedMessage> {
    scene.records(topic, |record| {
        record.payload().is_some_and(|value| value.windows(7).any(|part| part == b"the end"))
    })
}

fn table_records(scene: &Scene, place: usize) -> Vec<OwnedMessage> {
    records(scene, &format!("{}-{place}.APP.T", scene.name))
}

/// Gives a program its lines, and returns the JSON lines that it prints.
fn pipe(command: &mut Command, lines: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut input = tempfile::NamedTempFile::new().unwrap();
    lines.into_iter().for_each(|line| writeln!(input, "{line}").unwrap());
    output(command.stdin(input.reopen().unwrap()))
        .unwrap()
        .lines()
        .filter_map(|line| line.parse().ok())
        .collect()
}

fn python(script: &str) -> Command {
    let mut command = peers::python("python").unwrap();
    command.arg(peers::directory("python").join(script)).env("NO_PROXY", "127.0.0.1");
    command
}

fn values(records: &[OwnedMessage]) -> Vec<Value> {
    records.iter().filter_map(|record| record.payload()).map(|value| json_of(Some(value))).collect()
}

#[test]
#[ignore = "needs Kafka, Java and Python: run cargo xtask test"]
fn flink_decodes_its_preset_and_messages_fit_their_json_schemas() {
    let scene = Scene::new(&[]);
    let with_format = |format| json!({ "consumer.preset": "flink", "message.format": format });
    let _worker = capture(
        &scene,
        &[
            with_format("debezium"),
            with_format("canal"),
            merged(with_format("canal"), json!({ "message.max.rows": 9 })),
            with_format("cloudcanal"),
        ],
    );
    let row = |kind: &str, id: &str, changed: bool| {
        let (number, text) = if changed { ("7", None) } else { ("255", Some("ä\"")) };
        json!([
            kind,
            id,
            number,
            "-999999999999999999999999999999999999.99",
            "true",
            text,
            "00FF",
            "0001-01-01",
            "13:14:15",
            "9999-12-31T23:59:59.9999999"
        ])
    };
    let expected = [
        row("+I", "1", false),
        row("-U", "1", false),
        row("+U", "1", true),
        row("-D", "1", true),
        row("+I", "2", true),
        row("-D", "2", true),
    ];
    for (place, format) in ["debezium-json", "canal-json", "canal-json"].into_iter().enumerate() {
        let mut java = peers::java("flink").unwrap();
        let columns = "ROW<ID INT, U SMALLINT, M DECIMAL(38,2), B BOOLEAN, S STRING, X BYTES, D DATE, T TIME, TS TIMESTAMP(7)>";
        java.arg(peers::directory("flink").join("Decode.java")).args([format, columns]);
        assert_eq!(
            pipe(&mut java, values(&table_records(&scene, place)))[..6],
            expected,
            "{format}"
        );
    }
    for (place, rows, definitions) in [
        (0, "debezium-change", "debezium-schema-change"),
        (1, "canal", "canal"),
        (3, "cloudcanal", "cloudcanal"),
    ] {
        let ddl = scene.values(&format!("{}-{place}", scene.name), |_| true);
        for (schema, messages) in
            [(rows, values(&table_records(&scene, place))), (definitions, ddl)]
        {
            pipe(
                python("validate.py")
                    .arg(peers::root().join(format!("schemas/{schema}.schema.json"))),
                messages,
            );
        }
    }
}

/// Without what differs between two connectors.
fn comparable(mut line: Value, prefix: &str) -> Value {
    // For a delete, Debezium's transform leaves a schema around nothing, where Spile sends a tombstone.
    if line["value"]["payload"].is_null() {
        line["value"] = Value::Null;
    } else if line["value"]["payload"]["source"].is_object() {
        ["source", "ts_ms", "ts_us", "ts_ns"]
            .into_iter()
            .for_each(|member| line["value"]["payload"][member] = Value::Null);
    }
    line.to_string().replace(prefix, "PREFIX").parse().unwrap()
}

#[test]
#[ignore = "needs Kafka and Java: run cargo xtask test"]
fn our_transforms_give_what_connects_and_debeziums_give() {
    const UNWRAP: &str = "transforms.u.type=io.debezium.transforms.ExtractNewRecordState";
    const CONNECT: &str = "org.apache.kafka.connect.transforms";
    let chains = [
        format!("transforms=u {UNWRAP}"),
        format!(
            "transforms=u {UNWRAP} transforms.u.delete.tombstone.handling.mode=rewrite-with-tombstone transforms.u.add.fields=op,table,source.db:DB transforms.u.add.headers=op,schema"
        ),
        format!(
            "transforms=u,i,r,m,k,e {UNWRAP} transforms.u.delete.tombstone.handling.mode=rewrite \
             transforms.i.type={CONNECT}.InsertField$Value transforms.i.topic.field=at! transforms.i.static.field=site transforms.i.static.value=x \
             transforms.r.type={CONNECT}.ReplaceField$Value transforms.r.exclude=X,TS transforms.r.renames=ID:id \
             transforms.m.type={CONNECT}.MaskField$Value transforms.m.fields=U,B,D \
             transforms.k.type={CONNECT}.ValueToKey transforms.k.fields=id,site transforms.e.type={CONNECT}.ExtractField$Key transforms.e.field=id"
        ),
        format!(
            "transforms=l,r,f,g predicates=t,h transforms.l.type=io.debezium.transforms.ByLogicalTableRouter transforms.l.topic.regex=(.*)[.]APP[.].* \
             transforms.l.topic.replacement=$1_all transforms.r.type={CONNECT}.RegexRouter transforms.r.regex=(.*)_all transforms.r.replacement=$1.routed \
             transforms.f.type={CONNECT}.Filter transforms.f.predicate=t predicates.t.type={CONNECT}.predicates.RecordIsTombstone \
             transforms.g.type={CONNECT}.Filter transforms.g.predicate=h predicates.h.type={CONNECT}.predicates.HasHeaderKey predicates.h.name=__debezium.oldkey"
        ),
    ];
    let as_config = |chain: &String| {
        chain.split_whitespace().filter_map(|pair| pair.split_once('=')).collect::<Value>()
    };
    let scene = Scene::new(&[]);
    let _worker = capture(
        &scene,
        &[json!({})].into_iter().chain(chains.iter().map(as_config)).collect::<Vec<_>>(),
    );
    let line = |record: &OwnedMessage| {
        let headers = record
            .headers()
            .into_iter()
            .flat_map(Headers::iter)
            .map(|header| (header.key, String::from_utf8_lossy(header.value.unwrap())));
        json!({ "topic": record.topic(), "key": json_of(record.key()), "value": json_of(record.payload()), "headers": headers.collect::<Value>() })
    };
    let untransformed: Vec<_> = table_records(&scene, 0).iter().map(line).collect();
    for (chain, place) in chains.iter().zip(1..) {
        let mut java = peers::java("connect").unwrap();
        java.arg(peers::directory("connect").join("Transform.java")).args(chain.split_whitespace());
        let [their_prefix, our_prefix] = [0, place].map(|place| format!("{}-{place}", scene.name));
        let theirs = pipe(&mut java, untransformed.clone());
        let ours = records(
            &scene,
            &theirs[0]["topic"].as_str().unwrap().replace(&their_prefix, &our_prefix),
        );
        assert_eq!(ours.len(), theirs.len(), "{chain}");
        for (ours, theirs) in ours.iter().zip(theirs) {
            let (ours, theirs) =
                (comparable(line(ours), &our_prefix), comparable(theirs, &their_prefix));
            assert!(ours == theirs, "{chain}\n{ours}\n{theirs}");
        }
    }
}

#[test]
#[ignore = "needs Kafka, Java and Python: run cargo xtask test"]
fn confluents_deserializer_reads_our_avro_through_apicurio() {
    let (scene, port, directory) =
        (Scene::new(&[]), free_port(), tempfile::TempDir::new().unwrap());
    let mut java = Command::new("java");
    java.args(["-Dquarkus.http.host=127.0.0.1", &format!("-Dquarkus.http.port={port}"), "-jar"])
        .arg(peers::apicurio().unwrap());
    let _registry =
        Process::spawn(java.current_dir(&directory), &directory.path().join("log")).unwrap();
    let registry = Rest { url: format!("http://127.0.0.1:{port}/apis/ccompat/v6") };
    until("the registry", || {
        registry.try_send("GET /subjects", &[], "").is_some_and(|answer| answer.status == 200)
    });
    let _worker = capture(
        &scene,
        &[merged(
            crate::messages::avro(&registry.url),
            json!({ "provide.transaction.metadata": true }),
        )],
    );
    let read = |records: Vec<OwnedMessage>| {
        let encoded = |bytes: Option<&[u8]>| bytes.map(|bytes| BASE64_STANDARD.encode(bytes));
        let lines = records.iter().map(|record| json!({ "topic": record.topic(), "key": encoded(record.key()), "value": encoded(record.payload()) }));
        pipe(python("read_avro.py").arg(&registry.url), lines)
    };
    let rows = read(table_records(&scene, 0));
    let loaded = json!({
        "ID": 1, "U": 255, "M": "-999999999999999999999999999999999999.99", "B": true, "S": "ä\"", "X": "00FF",
        "D": -719_162, "T": 47_655_000, "TS": "9999-12-31T23:59:59.9999999Z",
    });
    assert_eq!(
        (&rows[0]["key"], &rows[0]["value"]["after"], &rows[1]["value"]["before"]),
        (&json!({ "ID": 1 }), &loaded, &loaded)
    );
    assert_eq!(
        (
            &rows[1]["value"]["after"]["S"],
            &rows[1]["value"]["transaction"]["total_order"],
            &rows[3]["value"]
        ),
        (&Value::Null, &json!(1), &Value::Null)
    );
    assert!(
        rows.iter()
            .filter_map(|row| row["value"]["source"]["row_version"].as_i64())
            .is_sorted_by(|a, b| a < b)
    );
    assert_eq!(
        read(scene.records(&format!("{}-0", scene.name), |_| true))[0]["value"]["tableChanges"][0]
            ["table"]["columns"][2]["scale"],
        2
    );
    let mut markers = 0;
    let ended = |_: &OwnedMessage| {
        markers += 1;
        markers == 8
    };
    assert!(
        read(scene.records(&format!("{}-0.transaction", scene.name), ended))
            .iter()
            .any(|marker| marker["value"]["data_collections"][0]["event_count"] == 2)
    );
}

#[test]
#[ignore = "needs Kafka, Java and PostgreSQL: run cargo xtask test"]
fn debeziums_jdbc_sink_keeps_a_copy_in_postgresql_equal() {
    const TABLES: &[(&str, usize)] = &[("T", 600)];
    let (scene, postgres) = (Scene::new(TABLES), Postgres::start().unwrap());
    scene.sql("ALTER TABLE APP.T ADD (VALID TIMESTAMP DEFAULT '9999-12-31 23:59:59.9999999')");
    let connect = Connect::start(
        "sink",
        &scene.broker,
        &format!("{}-sink", scene.name),
        "consumer.isolation.level=read_committed",
        None,
    );
    let (writers, worker) = (Writers::start(&scene, TABLES), scene.worker());
    let config = scene.config_with_schemas(json!({ "consumer.preset": "jdbc-sink" }));
    worker.rest.create("c", &config);
    worker.rest.await_state("T", "REPLICATING");
    let sink = json!({
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "topics": scene.topic("T"),
        "connection.url": format!("jdbc:postgresql://127.0.0.1:{}/postgres", postgres.port),
        "connection.username": "postgres",
        "connection.password": "none",
        "collection.name.format": "copy",
        "insert.mode": "upsert",
        "primary.key.mode": "record_key",
        "delete.enabled": true,
        "schema.evolution": "basic",
    });
    connect.rest.create("sink", &sink);
    worker.rest.await_table("c", "T", |table| table["changes_sent"].as_u64() > Some(600));
    writers.stop();
    let line = |row: Vec<Option<String>>| {
        row.into_iter()
            .map(Option::unwrap_or_default)
            .collect::<Vec<_>>()
            .join("|")
            .replace(".9999999", ".999999")
            + "\n"
    };
    let expected: String =
        scene.query("SELECT * FROM APP.T ORDER BY ID").into_iter().map(line).collect();
    let query = ["SELECT mandt, id, version, amount, note, valid FROM copy ORDER BY id".into()];
    until("an equal copy", || {
        let task = &connect.rest.get("/connectors/sink/status")["tasks"][0];
        assert_ne!(task["state"], "FAILED", "{task}");
        postgres.run(&query).is_ok_and(|rows| rows == expected)
    });
}
