//! The registry, filters, routes and dead letters, in a running worker.

use rdkafka::Message;
use serde_json::{Value, json};
use spile_simulator::{Identity, Registry, RegistryOptions};

use crate::scene::{Scene, mentions};
use crate::support::{Rest, Worker, merged, until};
use crate::writers::Writers;

pub fn avro(url: &str) -> Value {
    let of_side = |side| {
        [
            (format!("{side}.converter"), "io.confluent.connect.avro.AvroConverter"),
            (format!("{side}.converter.schema.registry.url"), url),
        ]
    };
    ["key", "value"].into_iter().flat_map(of_side).collect()
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn avro_schemas_follow_ddl_and_a_refusal_or_an_outage_loses_nothing() {
    let (scene, registry) =
        (Scene::new(&[("T", 1)]), Registry::start(RegistryOptions::default()).unwrap());
    let (worker, rest) = (scene.worker(), Rest { url: format!("http://{}", registry.address()) });
    registry.set_available(false);
    worker.rest.create(
        "c",
        &scene.config(merged(avro(&rest.url), json!({ "capture.check.interval.ms": 100 }))),
    );
    worker.rest.await_table("c", "T", |table| {
        mentions(&table["error"]["cause"], "registry cannot be reached")
    });
    registry.set_available(true);
    worker.rest.await_state("T", "REPLICATING");
    let subject = format!("{}-value", scene.topic("T"));
    let change = |ddl: &str, version: u32| {
        scene.sql(ddl);
        until(ddl, || {
            rest.get(&format!("/subjects/{subject}/versions/latest"))["version"] == version
        });
    };
    change("ALTER TABLE APP.T ADD (X INTEGER DEFAULT 7 NOT NULL)", 2);
    change("ALTER TABLE APP.T DROP (AMOUNT)", 3);
    scene.sql("UPDATE APP.T SET X = 8");
    scene.sql("ALTER TABLE APP.T ALTER (VERSION NVARCHAR(20))");
    let error = worker.rest.await_state("T", "FAILED")["error"].take();
    assert!(
        mentions(&error["cause"], "it differs in VERSION") && mentions(&error["remedy"], "NONE"),
        "{error}"
    );
    scene.sql("UPDATE APP.T SET VERSION = 'while it had failed'");
    rest.expect(200, &format!("PUT /config/{subject}"), &json!({ "compatibility": "NONE" }));
    worker.rest.order("T", "resume", "REPLICATING");
    scene.records(&scene.topic("T"), |record| {
        String::from_utf8_lossy(record.payload().unwrap()).contains("while it had failed")
    });
    assert_eq!(worker.rest.await_state("T", "REPLICATING")["chain"], 1);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_registrys_login_is_sealed_and_goes_only_to_its_registry_over_verified_tls() {
    let (identity, file) = (
        Identity::generate(&["localhost".into()]).unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    std::fs::write(&file, &identity.ca_pem).unwrap();
    let registry = Registry::start(RegistryOptions {
        tls: Some(identity),
        login: Some("spile:s3cret".into()),
    })
    .unwrap();
    let (scene, url) =
        (Scene::new(&[("T", 1)]), format!("https://localhost:{}", registry.address().port()));
    let worker = Worker::start(&format!(
        "{}connector.allowed.paths={}\nvalue.converter.basic.auth.user.info=spile:s3cret",
        scene.settings("a"),
        file.path().display()
    ));
    let patch =
        |status, changes: Value| worker.rest.expect(status, "PATCH /connectors/c/config", &changes);
    let fails_with = |text: &str| {
        worker.rest.await_table("c", "T", |table| mentions(&table["error"]["cause"], text))
    };
    worker.rest.create("c", &scene.config(json!({ "value.converter": "io.confluent.connect.avro.AvroConverter", "value.converter.schema.registry.url": url })));
    fails_with("certificate");
    patch(200, json!({ "value.converter.schema.registry.ssl.truststore.location": file.path() }));
    fails_with("answers 401");
    let strategy = "io.confluent.kafka.serializers.subject.RecordNameStrategy";
    let stored = patch(
        200,
        json!({ "value.converter.basic.auth.user.info": "spile:s3cret", "value.converter.value.subject.name.strategy": strategy }),
    );
    assert_eq!(stored["config"]["value.converter.basic.auth.user.info"], "[hidden]");
    assert_eq!(worker.rest.await_state("T", "REPLICATING")["rows_loaded"], 1);
    assert!(mentions(
        &patch(400, json!({ "value.converter.schema.registry.url": "http://127.0.0.1:1" }))["message"],
        "Enter the password again"
    ));
    assert!(!worker.process.log().contains("s3cret"));
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_filtered_topic_keeps_its_chains_and_unlisted_columns_are_never_logged() {
    const TABLES: &[(&str, usize)] = &[("T", 1200)];
    const CONDITION: &str =
        "AMOUNT > 1.505 OR (AMOUNT IS NULL AND VERSION < 30000) OR ID BETWEEN 100 AND 400";
    let scene = Scene::new(TABLES);
    let (writers, worker) = (Writers::start(&scene, TABLES), scene.worker());
    let config =
        json!({ "row.filter.app.t": CONDITION, "column.include.list": "APP.T.(VERSION|AMOUNT)" });
    for (mistake, expected) in [
        (json!({ "row.filter.app.t": "NOTE = 'a'" }), "has no column NOTE"),
        (json!({ "column.mask.with.1.chars": "T.NOTE" }), "matches no column"),
    ] {
        let refusal = worker.rest.expect(
            400,
            "PUT /connectors/c/config",
            &scene.config(merged(config.clone(), mistake)),
        );
        assert!(mentions(&refusal["message"], expected), "{refusal}");
    }
    worker.rest.create("c", &scene.config(config));
    let mut follower = scene.follow("T");
    follower.await_more_changes(600);
    writers.stop();
    let rows = scene
        .query_rows(&format!("SELECT MANDT, ID, VERSION, AMOUNT FROM APP.T WHERE {CONDITION}"));
    follower.assert_holds(&rows);
    assert_eq!(
        scene.count(&format!(
            "SYS.TABLE_COLUMNS WHERE TABLE_NAME = '{}' AND COLUMN_NAME LIKE 'N_'",
            scene.log("c", "T")
        )),
        4
    );
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_renamed_column_does_not_escape_its_mask() {
    const MASK: &str = "column.mask.with.3.chars";
    let scene = Scene::new(&[("T", 1)]);
    let worker = scene.worker();
    worker.rest.create(
        "c",
        &scene.config(json!({ MASK: "APP.T.NOTE", "capture.check.interval.ms": 100 })),
    );
    worker.rest.await_state("T", "REPLICATING");
    scene.sql("RENAME COLUMN APP.T.NOTE TO REMARK");
    let error = worker.rest.await_state("T", "FAILED")["error"].take();
    assert!(mentions(&error["remedy"], "(NOTE|REMARK)"), "{error}");
    scene.sql("UPDATE APP.T SET REMARK = 'secret', VERSION = 5");
    worker.rest.expect(200, "PATCH /connectors/c/config", &json!({ MASK: "APP.T.(NOTE|REMARK)" }));
    let events = scene.values(&scene.topic("T"), |event| event["after"]["VERSION"] == 5);
    assert_eq!(events.last().unwrap()["after"]["REMARK"], "***");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn shared_topics_are_not_compacted_and_a_fault_stays_with_its_table_or_becomes_a_dead_letter() {
    let scene = Scene::new(&[("A", 1), ("B", 1), ("OWN", 1)]);
    let ([rest, own, dead], worker) =
        (["rest", "own", "dead"].map(|name| format!("{}-{name}", scene.name)), scene.worker());
    let script = "function transform(c)\n  assert(c.after.VERSION ~= 13, 'unlucky')\n  log('saw', c.table)\n  return c\nend";
    let config = json!({ "topic.default": rest, "topic.mapping": format!("APP.OWN:{own}"), "script.source": script, "producer.override.max.request.size": 4000 });
    worker.rest.create("c", &scene.config(config));
    worker.rest.await_state("OWN", "REPLICATING");
    assert_eq!(
        (
            scene.describe(&rest)["cleanup.policy"].as_str(),
            scene.describe(&rest)["retention.ms"].as_str()
        ),
        ("delete", "-1")
    );
    scene.sql("UPDATE APP.B SET NOTE = LPAD('', 2000, 'ä')");
    scene.sql("UPDATE APP.OWN SET VERSION = 13");
    for (table, expected) in [
        ("B", "MANDT=100, ID=0: Its record has 4"),
        ("OWN", "MANDT=100, ID=0: The script failed: line 2: unlucky"),
    ] {
        let error = worker.rest.await_state(table, "FAILED")["error"].take();
        assert!(mentions(&error["cause"], expected), "{error}");
    }
    scene.sql("UPDATE APP.A SET VERSION = 1");
    scene.values(&rest, |event| event["after"]["VERSION"] == 1);

    worker.rest.expect(
        200,
        "PATCH /connectors/c/config",
        &json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": dead }),
    );
    let mut count = 0;
    let mut letters = scene.values(&dead, |_| std::mem::replace(&mut count, 1) == 1);
    letters.sort_by_key(|letter| letter["table"].to_string());
    assert_eq!(
        (&letters[0]["table"], &letters[0]["key"], &letters[0]["after"]),
        (&json!("APP.B"), &json!("MANDT=100, ID=0"), &Value::Null)
    );
    assert_eq!(letters[1]["after"]["VERSION"], "13");
    scene.sql("UPDATE APP.OWN SET VERSION = 14");
    assert_eq!(scene.values(&own, |event| event["op"] == "u").len(), 2);
    assert!(worker.process.log().contains("saw OWN"));
}
