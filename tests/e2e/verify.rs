//! Verification and repair, and the deletes that end a load.

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};
use spile_simulator::{Registry, RegistryOptions};

use crate::scene::{Scene, mentions};
use crate::support::{Rest, Worker, eventually, merged};
use crate::writers::Writers;

const UNWRAP: &str = "io.debezium.transforms.ExtractNewRecordState";
/// Two rows become missing, one extra, and three differ.
const DAMAGE: [&str; 3] = [
    "INSERT INTO APP.T SELECT MANDT, ID - 5, 0, 1, 'new' FROM APP.T WHERE ID IN (6, 8)",
    "DELETE FROM APP.T WHERE ID = 4",
    "UPDATE APP.T SET AMOUNT = 7 WHERE ID IN (0, 6, 8)",
];

impl Rest {
    /// Each table's result.
    #[track_caller]
    pub fn verify(&self, connector: &str, request: Value) -> Value {
        let route = format!("/connectors/{connector}/verifications");
        let id = self.expect(202, &format!("POST {route}"), &request)["id"].take();
        let done = || {
            Some(self.get(&format!("{route}/{}", id.as_str()?)))
                .filter(|answer| answer["done"] == true)
        };
        eventually("the verification", done)["tables"].take()
    }

    /// The first table's result, with its missing, extra and differing rows.
    #[track_caller]
    fn verdict(&self, connector: &str, request: Value) -> String {
        let table = self.verify(connector, request)[0].take();
        let reason =
            table["reason"].as_str().map(|reason| format!(": {reason}")).unwrap_or_default();
        format!(
            "{} {} {} {}{reason}",
            table["state"].as_str().unwrap(),
            table["missing"],
            table["extra"],
            table["differing"]
        )
    }
}

/// Each connector gets its own topics, and would not notice [`unseen`].
fn start(scene: &Scene, worker: &Worker, name: &str, changes: Value) {
    let prefix = if name == "c" { scene.name.clone() } else { format!("{}{name}", scene.name) };
    let mut base = json!({ "topic.prefix": prefix });
    if changes["connector.class"].is_null() {
        base["capture.check.interval.ms"] = json!(3_600_000);
    }
    worker.rest.create(name, &scene.config(merged(base, changes)));
    worker.rest.await_table(name, "T", |table| table["state"] == "REPLICATING");
}

fn unseen(scene: &Scene, statements: &[&str]) {
    scene.sql("ALTER TABLE APP.T DISABLE TRIGGER");
    statements.iter().for_each(|statement| scene.sql(statement));
    scene.sql("ALTER TABLE APP.T ENABLE TRIGGER");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn damage_is_found_and_repaired_in_every_format_and_through_transforms() {
    let (scene, registry) =
        (Scene::new(&[("T", 10)]), Registry::start(RegistryOptions::default()).unwrap());
    let unwrap = json!({ "transforms": "u", "transforms.u.type": UNWRAP, "transforms.u.add.fields": "op,source.ts_ms" });
    let configs = [
        ("c", json!({})),
        (
            "schemas",
            json!({ "key.converter.schemas.enable": true, "value.converter.schemas.enable": true, "decimal.handling.mode": "precise" }),
        ),
        ("canal", json!({ "message.format": "canal" })),
        ("cloud", json!({ "message.format": "cloudcanal" })),
        (
            "avro",
            merged(
                crate::messages::avro(&format!("http://{}", registry.address())),
                json!({ "decimal.handling.mode": "precise" }),
            ),
        ),
        ("bare", unwrap.clone()),
        (
            "flagged",
            merged(unwrap, json!({ "transforms.u.delete.tombstone.handling.mode": "rewrite" })),
        ),
        ("soft", json!({ "soft.delete.enabled": true })),
        (
            "rules",
            json!({ "row.filter.APP.T": "ID < 12", "column.mask.with.3.chars": "APP.T.NOTE", "column.case": "lower" }),
        ),
        (
            "script",
            json!({ "script.source": "function transform(event) if event.after then event.after.NOTE = 'x' .. event.after.ID end return event end" }),
        ),
    ];
    let worker = scene.worker();
    configs.iter().for_each(|(name, changes)| start(&scene, &worker, name, changes.clone()));
    let each = |request: Value, expected: &str| {
        std::thread::scope(|scope| {
            for (name, _) in &configs {
                let (rest, request) = (&worker.rest, request.clone());
                scope.spawn(move || assert_eq!(rest.verdict(name, request), expected, "{name}"));
            }
        })
    };
    scene.sql("DELETE FROM APP.T WHERE ID = 2");
    each(json!({}), "EQUAL 0 0 0");
    unseen(&scene, &DAMAGE);
    each(json!({}), "DIFFERENT 2 1 3");
    each(json!({ "repair": true }), "REPAIRED 2 1 3");
    each(json!({}), "EQUAL 0 0 0");
    for topic in [scene.topic("T"), format!("{}canal.APP.T", scene.name)] {
        let mut follower = scene.follow_topic(topic, "T");
        follower.assert_converges();
        assert_eq!(
            (follower.chain.reads + follower.chain.changes, follower.chain.violations.len()),
            (17, 0)
        );
    }
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn the_command_names_keys_and_columns_and_repairs_only_its_slice() {
    let scene = Scene::new(&[("T", 10)]);
    let worker = scene.worker();
    start(&scene, &worker, "c", json!({}));
    unseen(&scene, &DAMAGE);
    let verify = |arguments: &[&str]| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_spile"));
        let output = command
            .args(["verify", "c", "--worker", &worker.rest.url])
            .args(arguments)
            .output()
            .unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    let (code, text) = verify(&[]);
    assert!(
        code == 4 + 8 + 16 && text.contains(r#"APP.T: differing {"MANDT":"100","ID":6} AMOUNT"#),
        "{code} {text}"
    );
    assert_eq!(verify(&["APP.T", "--where", "ID >= 3 AND ID <= 6", "--repair"]).0, 0);
    assert_eq!(worker.rest.verdict("c", json!({})), "DIFFERENT 1 0 2");
    let (code, text) = verify(&["APP.T", "--where", "1 = 1); DROP TABLE APP.T --"]);
    assert!(code == 1 || code == 32, "{code} {text}");
    assert_eq!(verify(&["APP.OTHER"]).0, 1);

    worker.rest.expect(200, "PATCH /connectors/c/config", &json!({ "verify.schedule": "* * * * * *", "verify.repair": true, "capture.check.interval.ms": 3_600_000 }));
    scene.follow("T").assert_converges();
    crate::support::until("the metric", || {
        worker
            .rest
            .metrics()
            .contains("spile_table_verification_differences{connector=\"c\",table=\"APP.T\"} 0")
    });
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn writes_raise_no_false_alarm_and_a_repair_among_them_keeps_each_chain() {
    const TABLES: &[(&str, usize)] = &[("T", 4800)];
    let scene = Scene::new(TABLES);
    let worker = scene.worker();
    start(&scene, &worker, "c", json!({ "snapshot.fetch.size": 200 }));
    start(
        &scene,
        &worker,
        "keys",
        json!({ "capture.keys.only.list": "APP.T", "snapshot.fetch.size": 200 }),
    );
    start(
        &scene,
        &worker,
        "log",
        json!({ "connector.class": "HanaLogConnector", "log.source": "none", "sweep.interval.ms": 100, "sweep.max.duty.percent": 50 }),
    );
    // The writers leave these rows alone.
    unseen(&scene, &["UPDATE APP.T SET NOTE = 'lost' WHERE ID BETWEEN 100 AND 198"]);
    let writers = Writers::start(&scene, TABLES);
    for (connector, first) in
        [("c", "REPAIRED 0 0 50"), ("keys", "REPAIRED 0 0 50"), ("log", "EQUAL 0 0 0")]
    {
        assert_eq!(worker.rest.verdict(connector, json!({ "repair": true })), first, "{connector}");
        let changed = (0..3).map(|_| {
            let table = worker.rest.verify(connector, json!({}))[0].take();
            assert_eq!(table["state"], "EQUAL", "{connector} {table}");
            table["changed"].as_u64().unwrap()
        });
        assert!(changed.sum::<u64>() > 0, "{connector}");
    }
    writers.stop();
    scene.follow("T").assert_converges();
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_damaged_topic_is_repaired_behind_a_row_store() {
    let scene = Scene::new(&[("T", 5)]);
    let worker = scene.worker();
    start(
        &scene,
        &worker,
        "c",
        json!({ "connector.class": "HanaLogConnector", "log.source": "none", "sweep.interval.ms": 100 }),
    );
    let (producer, topic): (BaseProducer, _) = (
        ClientConfig::new().set("bootstrap.servers", &scene.broker).create().unwrap(),
        scene.topic("T"),
    );
    producer.send(BaseRecord::<_, ()>::to(&topic).key(r#"{"MANDT":"100","ID":2}"#)).unwrap();
    producer.flush(None).unwrap();
    assert_eq!(worker.rest.verdict("c", json!({ "repair": true })), "REPAIRED 1 0 0");
    assert_eq!(worker.rest.verdict("c", json!({})), "EQUAL 0 0 0");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_reload_deletes_vanished_keys_and_maintenance_sends_only_differences() {
    let scene = Scene::new(&[("T", 10)]);
    scene.sql("CREATE COLUMN TABLE APP.KEYLESS (V INTEGER)");
    [1, 1, 2]
        .iter()
        .for_each(|value| scene.sql(&format!("INSERT INTO APP.KEYLESS VALUES ({value})")));
    let (worker, mut follower, mut keyless) =
        (scene.worker(), scene.follow("T"), scene.follow("KEYLESS"));
    start(&scene, &worker, "c", json!({}));
    unseen(&scene, &["DELETE FROM APP.T WHERE ID = 18"]);
    follower.expect_reload();
    worker.rest.order("T", "replicate", "REPLICATING");
    follower.assert_converges();
    keyless.assert_converges();
    assert_eq!((follower.chain.reads, follower.chain.changes), (19, 1));

    worker.rest.act(202, "PUT /connectors/c/maintenance");
    crate::support::until("the triggers to go", || scene.count("SYS.TRIGGERS") == 0);
    DAMAGE.iter().for_each(|statement| scene.sql(statement));
    scene.sql("UPDATE APP.KEYLESS SET V = V + 1");
    worker.rest.act(202, "DELETE /connectors/c/maintenance");
    follower.assert_converges();
    keyless.assert_converges();
    assert_eq!((follower.chain.number, follower.chain.reads, follower.chain.changes), (2, 19, 7));
    assert_eq!((keyless.chain.reads, keyless.chain.changes), (3, 4));
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_reload_deletes_no_row_that_is_live_or_another_connectors() {
    let scene = Scene::new(&[("T", 30)]);
    let (worker, common) = (scene.worker(), format!("all{}", scene.name.replace('t', "")));
    let routed = |format: &str, filter: &str| {
        json!({
            "message.format": format, "row.filter.APP.T": filter, "topic.default": format!("{common}{format}"),
        })
    };
    let dead_letters = json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": format!("{common}dead"), "producer.override.max.request.size": 3000 });
    let configs = [
        ("c", json!({})),
        ("dead", dead_letters),
        ("moved", json!({})),
        ("low", routed("debezium", "ID < 10")),
        ("high", routed("debezium", "ID >= 10")),
        ("flatlow", routed("canal", "ID < 10")),
        ("flathigh", routed("canal", "ID >= 10")),
    ];
    configs.iter().for_each(|(name, changes)| start(&scene, &worker, name, changes.clone()));
    let reload = |connector: &str| {
        worker.rest.act(202, &format!("POST /connectors/{connector}/tables/APP.T/replicate"));
        worker.rest.await_table(connector, "T", |table| {
            table["state"] == "REPLICATING" && table["pending"] == false
        })
    };
    let moved = format!("{}moved.APP.T", scene.name);
    let more = rdkafka::admin::NewPartitions::new(&moved, 5);
    futures::executor::block_on(scene.admin().create_partitions([&more], &Default::default()))
        .unwrap()
        .remove(0)
        .unwrap();
    worker.rest.act(204, "POST /connectors/moved/tasks/0/restart");
    unseen(&scene, &["UPDATE APP.T SET NOTE = LPAD('', 2000, 'ä') WHERE ID = 58"]);
    ["moved", "dead"].into_iter().for_each(|connector| drop(reload(connector)));
    assert_eq!(worker.rest.verdict("moved", json!({})), "EQUAL 0 0 0");
    reload("low");
    assert_eq!(worker.rest.verdict("high", json!({})), "DIFFERENT 0 0 1");
    assert!(mentions(&reload("flatlow")["note"], "no deletes"));
    let deletes_up_to = |topic: &str, version: Value| {
        scene
            .values(topic, |value| value["after"]["VERSION"] == version)
            .iter()
            .filter(|value| value["op"] == "d")
            .count()
    };
    scene.sql("UPDATE APP.T SET VERSION = 1 WHERE ID = 0");
    assert_eq!(deletes_up_to(&format!("{}dead.APP.T", scene.name), json!(1)), 0);

    // The key 2 becomes "2".
    scene.sql("ALTER TABLE APP.T ALTER (ID DECIMAL(20, 0))");
    worker.rest.expect(
        200,
        "PATCH /connectors/c/config",
        &json!({ "capture.check.interval.ms": 100 }),
    );
    scene.values(&scene.topic("T"), |value| value["after"]["ID"] == "58");
    reload("c");
    scene.sql("UPDATE APP.T SET VERSION = 2 WHERE ID = 0");
    assert_eq!(deletes_up_to(&scene.topic("T"), json!(2)), 0);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn what_cannot_be_judged_or_safely_repaired_is_said() {
    let scene = Scene::new(&[("T", 10), ("U", 20)]);
    let worker = scene.worker();
    let route = json!({ "transforms": "r", "transforms.r.type": "org.apache.kafka.connect.transforms.RegexRouter", "transforms.r.regex": "(.*)[.]APP[.].*", "transforms.r.replacement": "$1.all" });
    start(&scene, &worker, "shared", route);
    start(
        &scene,
        &worker,
        "random",
        json!({ "script.source": "n = 0 function transform(event) n = n + 1 event.after.NOTE = 'n' .. n return event end" }),
    );
    scene.create_topic(&scene.topic("T"), 1, "delete");
    start(&scene, &worker, "c", json!({}));
    unseen(&scene, &DAMAGE);

    let verdict = |connector, repair| {
        worker.rest.verdict(connector, json!({ "table": "APP.T", "repair": repair }))
    };
    assert!(
        verdict("shared", true)
            .starts_with(&format!("DIFFERENT 2 1 3: {}shared.all is shared", scene.name))
    );
    worker.rest.act(202, "POST /connectors/shared/tables/APP.T/replicate");
    worker.rest.await_table("shared", "T", |table| mentions(&table["note"], "no deletes"));
    assert!(verdict("random", false).starts_with("UNKNOWN 0 0 0: The script is not repeatable"));

    let mut cut = rdkafka::TopicPartitionList::new();
    cut.add_partition_offset(&scene.topic("T"), 0, rdkafka::Offset::Offset(3)).unwrap();
    futures::executor::block_on(scene.admin().delete_records(&cut, &Default::default())).unwrap();
    assert!(verdict("c", true).starts_with("UNKNOWN 0 0 0: The retention of"));
}
