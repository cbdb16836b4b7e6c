//! Signals, heartbeats, the transaction topic and archiving.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::scene::{Scene, mentions};
use crate::writers::Writers;

fn signal(scene: &Scene, key: &str, value: &str) {
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", &scene.broker).create().unwrap();
    producer
        .send(BaseRecord::to(&format!("{}-signal", scene.name)).key(key).payload(value))
        .unwrap();
    producer.flush(Duration::from_secs(60)).unwrap();
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_signal_reads_the_rows_of_its_condition_once_and_a_bad_one_stops_nothing() {
    const TABLES: &[(&str, usize)] = &[("T", 600)];
    let scene = Scene::new(TABLES);
    scene.sql("INSERT INTO APP.T (MANDT, ID) SELECT '200', ID FROM APP.T WHERE ID < 10");
    scene.create_topic(&format!("{}-signal", scene.name), 1, "delete");
    let (writers, mut worker) = (Writers::start(&scene, TABLES), scene.worker());
    worker.rest.create("c", &scene.config(json!({ "signal.enabled.channels": "kafka" })));
    let mut follower = scene.follow("T");
    follower.await_more_changes(20);
    follower.chain.expected.allows_incremental_reads = true;
    let reads = follower.chain.reads;
    let snapshot = |filter: &str| {
        let conditions = json!([{ "data-collection": "APP.T", "filter": filter }]);
        json!({ "type": "execute-snapshot", "data": { "data-collections": ["app.t"], "additional-conditions": conditions } }).to_string()
    };
    signal(&scene, &scene.name, "not JSON");
    signal(&scene, "another-connector", &snapshot("1 = 1"));
    for (filter, reason) in
        [("NO_SUCH = 1", "HANA error 260"), ("ID IN (SELECT 1 FROM DUMMY)", "it holds SELECT")]
    {
        signal(&scene, &scene.name, &snapshot(filter));
        worker.rest.await_table("c", "T", |table| mentions(&table["note"], reason));
    }
    signal(&scene, &scene.name, &snapshot("MANDT = '200'"));
    follower.until("the snapshot", |chain| chain.reads == reads + 5);
    drop(worker);
    worker = scene.worker();
    signal(&scene, &scene.name, &snapshot("MANDT = '200' AND ID = 0"));
    follower.until("the next snapshot", |chain| chain.reads > reads + 5);
    worker.rest.await_state("T", "REPLICATING");
    writers.stop();
    follower.assert_complete("c");
    assert_eq!((follower.chain.reads, follower.chain.number), (reads + 6, 1));
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn transactions_are_counted_exactly_across_tables_suspensions_and_restarts() {
    let scene = Scene::new(&[("HEAD", 3), ("ITEM", 50)]);
    let mut worker = scene.worker();
    worker.rest.create("c", &scene.config(json!({ "provide.transaction.metadata": true, "capture.page.size": 7, "heartbeat.interval.ms": 200 })));
    for table in ["HEAD", "ITEM"] {
        worker.rest.await_state(table, "REPLICATING");
    }
    worker.rest.order("ITEM", "suspend", "SUSPENDED");
    let mut session = scene.simulator.session();
    session.set_autocommit(false);
    for statement in [
        "UPDATE APP.HEAD SET VERSION = 1",
        "UPDATE APP.ITEM SET ID = ID + 1",
        "COMMIT",
        "DELETE FROM APP.HEAD WHERE ID = 0",
        "COMMIT",
    ] {
        session.execute(statement).unwrap();
    }
    let topic = format!("{}.transaction", scene.name);
    scene.values(&topic, |marker| marker["status"] == "END");
    drop(worker);
    worker = scene.worker();
    worker.rest.order("ITEM", "resume", "REPLICATING");
    let markers = scene.values(&topic, |marker| marker["event_count"].as_u64() > Some(1));
    let outline: Vec<_> = markers
        .iter()
        .map(|marker| format!("{} {}", marker["status"], marker["event_count"]))
        .collect();
    assert_eq!(outline, [r#""BEGIN" null"#, r#""BEGIN" null"#, r#""END" 1"#, r#""END" 103"#]);
    assert_eq!(
        markers[3]["data_collections"],
        json!([{ "data_collection": "APP.HEAD", "event_count": 3 }, { "data_collection": "APP.ITEM", "event_count": 100 }])
    );
    let last = scene
        .values(&scene.topic("ITEM"), |event| event["transaction"]["data_collection_order"] == 100)
        .pop()
        .unwrap();
    assert_eq!(
        last["transaction"],
        json!({ "id": markers[0]["id"], "total_order": 103, "data_collection_order": 100 })
    );

    assert!(
        scene.values(&format!("__debezium-heartbeat.{}", scene.name), |_| true)[0]["ts_ms"]
            .is_i64()
    );
    assert_eq!(scene.count("SPILE_CONTROL WHERE HEARTBEAT IS NOT NULL"), 1);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn under_concurrent_writes_every_transaction_ends_once_with_its_count() {
    let scene = Scene::new(&[("A", 1), ("B", 1)]);
    let worker = scene.worker();
    worker.rest.create(
        "c",
        &scene.config(json!({ "provide.transaction.metadata": true, "capture.page.size": 500 })),
    );
    for table in ["A", "B"] {
        worker.rest.await_state(table, "REPLICATING");
    }
    let mut session = scene.simulator.session();
    session.set_autocommit(false);
    // More than are ever open at once, with one table far behind the other.
    for version in 0..3000 {
        (version == 200).then(|| worker.rest.act(202, "PUT /connectors/c/pause"));
        for table in ["A", "B", "B", "B", "B", "B"] {
            session.execute(&format!("UPDATE APP.{table} SET VERSION = {version}")).unwrap();
        }
        session.execute("COMMIT").unwrap();
    }
    worker.rest.act(202, "PUT /connectors/c/resume");
    let mut counts = BTreeMap::new();
    scene.values(&format!("{}.transaction", scene.name), |marker| {
        if marker["status"] == "END" {
            assert_eq!(
                (counts.insert(marker["id"].to_string(), ()), &marker["event_count"]),
                (None, &json!(6))
            );
        }
        counts.len() == 3000
    });
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn archiving_is_marked_and_kept_with_its_flag() {
    let scene = Scene::new(&[("T", 3)]);
    let worker = scene.worker();
    worker.rest.create(
        "c",
        &scene.config(json!({ "archive.users": "batch_arch", "soft.delete.enabled": true })),
    );
    worker.rest.await_state("T", "REPLICATING");
    let mut session = scene.simulator.session();
    for statement in [
        "DELETE FROM APP.T WHERE ID = 0",
        "SET 'APPLICATIONUSER' = 'BATCH_ARCH'",
        "DELETE FROM APP.T WHERE ID = 2",
    ] {
        session.execute(statement).unwrap();
    }
    let events = scene.values(&scene.topic("T"), |event| event["source"]["archived"] == true);
    let flags: Vec<Value> =
        events.iter().map(|event| json!([event["op"], event["after"]["__row_state"]])).collect();
    assert_eq!(json!(flags), json!([["r", 0], ["r", 0], ["r", 0], ["u", 1], ["u", 2]]));
    assert_eq!(
        scene.values(&scene.name, |_| true)[0]["tableChanges"][0]["table"]["columns"][5]["name"],
        "__row_state"
    );
}
