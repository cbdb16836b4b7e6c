//! States of a topic that must not block a worker, or must be named if they do.

use futures::executor::block_on;
use rdkafka::admin::AdminOptions;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::json;

use crate::durability::set_topic_configs;
use crate::scene::{Scene, mentions};
use crate::support::{Worker, until};

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_partition_that_retention_has_emptied_does_not_block_a_reload() {
    let scene = Scene::new(&[("T", 30)]);
    scene.create_topic(&scene.topic("T"), 3, "delete");
    let worker = scene.worker();
    worker.rest.create("c", &scene.config(json!({})));
    worker.rest.await_state("T", "REPLICATING");
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range(&scene.topic("T"), 0, 2);
    partitions.set_all_offsets(Offset::End).unwrap();
    block_on(scene.admin().delete_records(&partitions, &AdminOptions::new())).unwrap();
    scene.sql("TRUNCATE TABLE APP.T");
    worker.rest.await_table("c", "T", |table| table["chain"] == 2 && table["pending"] == false);
    assert_eq!(worker.rest.get_metric("spile_task_restarts_total"), 0.0);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn unreadable_status_records_stop_neither_a_failover_nor_a_start() {
    let scene = Scene::new(&[("T", 3)]);
    let start = |host| Worker::start(&format!("{}session.timeout.ms=6000\n", scene.settings(host)));
    let first = start("a");
    first.rest.create("c", &scene.config(json!({})));
    let mut follower = scene.follow("T");
    follower.assert_complete("c");
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", &scene.broker).create().unwrap();
    let topic = format!("{}-status", scene.name);
    for key in [&b"foreign"[..], b"status-task-c-0", b"\xff"] {
        producer.send(BaseRecord::to(&topic).key(key).payload("not JSON")).unwrap();
    }
    producer.flush(None).unwrap();

    let second = start("b");
    drop(first);
    scene.sql("UPDATE APP.T SET VERSION = 1");
    follower.assert_complete("c");
    second.rest.await_health();
    assert!(second.process.log().contains("skipped an unreadable record"));
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn an_open_transaction_blocks_only_the_tasks_of_its_partition_and_is_named() {
    let scene = Scene::new(&[("T", 3)]);
    let worker = scene.worker();
    worker.rest.create("c", &scene.config(json!({})));
    let mut follower = scene.follow("T");
    follower.assert_complete("c");
    let topic = format!("{}-offsets", scene.name);
    let own_partition = scene.records(&topic, |_| true)[0].partition();
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", &scene.broker)
        .set("transactional.id", format!("{}-foreign", scene.name))
        .set("transaction.timeout.ms", "600000")
        .create()
        .unwrap();
    producer.init_transactions(None).unwrap();
    producer.begin_transaction().unwrap();
    let block_partition = |partition: i32, version: i32| {
        producer.send(BaseRecord::<_, ()>::to(&topic).partition(partition).key("key")).unwrap();
        producer.flush(None).unwrap();
        worker.rest.act(202, "PUT /connectors/c/pause");
        worker.rest.await_state("T", "SUSPENDED");
        scene.sql(&format!("UPDATE APP.T SET VERSION = {version}"));
        worker.rest.act(202, "PUT /connectors/c/resume");
    };

    let other_partition = (own_partition + 1) % 6;
    block_partition(other_partition, 1);
    follower.assert_complete("c");
    assert_eq!(worker.rest.get_metric("spile_task_restarts_total"), 0.0);
    let expected = format!("open transaction at {topic}-{other_partition} offset 0");
    until("a warning", || {
        mentions(&worker.rest.get("/cluster")["warnings"][0]["message"], &expected)
    });

    block_partition(own_partition, 2);
    let expected = format!("open transaction at {topic}-{own_partition} offset ");
    worker
        .rest
        .await_status("c", "the cause", |status| mentions(&status["tasks"][0]["trace"], &expected));
    producer.abort_transaction(None).unwrap();
    follower.assert_complete("c");
    until("the warning's end", || worker.rest.get("/cluster")["warnings"] == json!([]));
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn rows_that_are_sent_again_after_a_neighbours_failure_keep_their_schema() {
    let scene = Scene::new(&[("FAILING", 3), ("OTHER", 3)]);
    let worker = scene.worker();
    worker.rest.create("c", &scene.config(json!({})));
    let mut other = scene.follow("OTHER");
    other.assert_complete("c");
    worker.rest.await_state("FAILING", "REPLICATING");
    worker.rest.act(202, "PUT /connectors/c/pause");
    worker
        .rest
        .await_status("c", "a paused task", |status| status["tasks"][0]["state"] == "PAUSED");
    let topic = scene.topic("FAILING");
    set_topic_configs(&scene, &topic, &[("max.message.bytes", "100")]);
    until("the topic's new limit", || scene.describe(&topic)["max.message.bytes"] == "100");
    scene.sql("UPDATE APP.FAILING SET VERSION = 1");
    scene.sql("UPDATE APP.OTHER SET VERSION = 1");
    scene.sql("ALTER TABLE APP.OTHER DROP (AMOUNT)");
    until("the application's next write", || {
        scene.simulator.session().execute("UPDATE APP.OTHER SET VERSION = 2").is_ok()
    });
    worker.rest.act(202, "PUT /connectors/c/resume");
    worker.rest.await_state("FAILING", "FAILED");
    other.expect_ddl(&["AMOUNT"]);
    other.assert_converges();
    assert_eq!(worker.rest.get_metric("spile_task_restarts_total"), 0.0);
}
