//! The topics that Spile makes, and what it stores in them.

use rdkafka::Message;
use rdkafka::message::Headers;
use serde_json::json;

use crate::scene::{Scene, json_of};
use crate::support::Worker;

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn topics_are_made_so_that_nothing_expires() {
    let scene = Scene::new(&[("EXISTING", 1), ("GROUPED", 1), ("PLAIN", 1)]);
    scene.sql("CREATE COLUMN TABLE APP.KEYLESS (A INTEGER)");
    scene.sql("INSERT INTO APP.KEYLESS SELECT MOD(GENERATED_PERIOD_START, 3) FROM SERIES_GENERATE_INTEGER(1, 0, 9)");
    scene.create_topic(&scene.topic("EXISTING"), 4, "delete");
    let worker = scene.worker();
    let rules = json!({
        "topic.creation.default.partitions": 2,
        "topic.creation.groups": "big",
        "topic.creation.big.include": ".*GROUPED,.*PLAIN",
        "topic.creation.big.exclude": ".*PLAIN",
        "topic.creation.big.partitions": 3,
        "topic.creation.big.max.message.bytes": 5_000_000,
    });
    worker.rest.create("c", &scene.config(rules));
    for table in ["EXISTING", "GROUPED", "KEYLESS", "PLAIN"] {
        scene.follow(table).assert_complete("c");
    }

    let name = &scene.name;
    for (topic, expected) in [
        (
            scene.topic("PLAIN"),
            "partitions=2 cleanup.policy=compact min.compaction.lag.ms=604800000",
        ),
        (scene.topic("GROUPED"), "partitions=3 cleanup.policy=compact max.message.bytes=5000000"),
        (scene.topic("EXISTING"), "partitions=4 cleanup.policy=delete"),
        (scene.topic("KEYLESS"), "cleanup.policy=delete retention.ms=-1"),
        (name.clone(), "partitions=1 cleanup.policy=delete retention.ms=-1"),
        (format!("{name}-configs"), "partitions=1 cleanup.policy=compact"),
        (format!("{name}-offsets"), "partitions=6 cleanup.policy=compact"),
        (format!("{name}-status"), "partitions=5 cleanup.policy=compact"),
    ] {
        let described = scene.describe(&topic);
        for (setting, value) in expected.split(' ').filter_map(|pair| pair.split_once('=')) {
            assert_eq!(described[setting], value, "{setting} of {topic}");
        }
    }

    let definition = json_of(scene.records(name, |_| true)[0].payload());
    assert!(
        definition["ddl"]
            .as_str()
            .unwrap()
            .starts_with(r#"CREATE TABLE "APP"."EXISTING" ("MANDT" NVARCHAR(3) NOT NULL"#)
    );
    assert_eq!(
        definition["tableChanges"][0]["table"]["primaryKeyColumnNames"],
        json!(["MANDT", "ID"])
    );

    let offset = scene.records(&format!("{name}-offsets"), |_| true).remove(0);
    assert_eq!(
        (&json_of(offset.key())[0], &json_of(offset.key())[1]["server"]),
        (&json!("c"), &json!(name))
    );
    assert_eq!(offset.headers().unwrap().get(0).value, Some(&b"2"[..]));
    let running = |record: &rdkafka::message::OwnedMessage| {
        record.key() == Some(b"status-task-c-0") && json_of(record.payload())["state"] == "RUNNING"
    };
    assert_eq!(
        json_of(scene.records(&format!("{name}-status"), running).pop().unwrap().payload())["worker_id"],
        "a:1"
    );
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn an_unfit_internal_topic_is_refused() {
    for (suffix, partitions, policy, expected) in [
        ("offsets", 1, "delete", "has cleanup.policy=delete"),
        ("status", 1, "compact,delete", "has cleanup.policy=compact,delete"),
        ("configs", 2, "compact", "has 2 partitions"),
    ] {
        let scene = Scene::new(&[]);
        scene.create_topic(&format!("{}-{suffix}", scene.name), partitions, policy);
        let mut worker = Worker::spawn(&scene.settings("a"), &[]);
        assert_eq!(worker.process.await_exit().unwrap().code(), Some(1));
        assert!(worker.process.log().contains(expected), "{}", worker.process.log());
    }
}
