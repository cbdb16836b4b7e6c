//! Topics that are deleted, created again or truncated while Spile depends on them.

use serde_json::{Value, json};
use xtask::broker::{Broker, Options};

use crate::durability::{assert_warning, set_topic_configs};
use crate::scene::{Scene, mentions};
use crate::support::{Worker, merged};

fn create_config(scene: &Scene, changes: Value) -> Value {
    scene.config(merged(json!({ "topic.check.interval.ms": 200 }), changes))
}

#[track_caller]
pub fn assert_gap(worker: &Worker, table: &str, cause: &str) {
    let status = worker.rest.await_state(table, "FAILED");
    assert!(mentions(&status["error"]["cause"], cause) && status["gaps"] == 1, "{status}");
}

#[track_caller]
fn assert_replicate_recovers(scene: &Scene, worker: &Worker, table: &str) {
    worker.rest.order(table, "replicate", "REPLICATING");
    scene.follow(table).assert_converges();
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_deleted_topic_is_a_gap_of_its_table_alone() {
    let scene = Scene::new(&[("OTHER", 3), ("WRITTEN", 100)]);
    let worker = scene.worker();
    // No periodic check comes first, so the write itself finds the topic gone.
    worker.rest.create("c", &scene.config(json!({})));
    worker.rest.await_state("WRITTEN", "REPLICATING");
    let mut other = scene.follow("OTHER");
    other.assert_complete("c");
    scene.delete_topic(&scene.topic("WRITTEN"));
    scene.sql("UPDATE APP.WRITTEN SET VERSION = 1 WHERE ID < 10");
    scene.sql("UPDATE APP.OTHER SET VERSION = 1");
    other.assert_complete("c");
    assert_gap(&worker, "WRITTEN", "was deleted");
    assert_replicate_recovers(&scene, &worker, "WRITTEN");
    scene.sql("UPDATE APP.OTHER SET VERSION = 2");
    other.assert_complete("c");
    assert_eq!(worker.rest.get_metric("spile_task_restarts_total"), 0.0);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_topic_that_is_created_again_is_a_gap_of_an_idle_a_loaded_or_a_paused_table() {
    let scene = Scene::new(&[("IDLE", 5), ("LOADED", 5), ("PAUSED", 5), ("STOPPED", 5)]);
    let worker = scene.worker();
    worker.rest.create("c", &create_config(&scene, json!({})));
    for table in ["IDLE", "LOADED", "PAUSED", "STOPPED"] {
        worker.rest.await_state(table, "REPLICATING");
    }
    worker.rest.order("LOADED", "load", "LOADED");
    worker.rest.order("STOPPED", "stop", "STOPPED");
    scene.delete_topic(&scene.topic("STOPPED"));
    for table in ["IDLE", "LOADED"] {
        scene.delete_topic(&scene.topic(table));
        scene.create_topic(&scene.topic(table), 1, "compact");
        assert_gap(&worker, table, "was deleted");
    }
    assert_eq!(worker.rest.await_state("STOPPED", "STOPPED")["gaps"], 0);
    assert_replicate_recovers(&scene, &worker, "STOPPED");

    worker.rest.act(202, "PUT /connectors/c/pause");
    worker.rest.await_state("PAUSED", "SUSPENDED");
    scene.delete_topic(&scene.topic("PAUSED"));
    scene.create_topic(&scene.topic("PAUSED"), 2, "compact");
    scene.sql("UPDATE APP.PAUSED SET VERSION = 1");
    worker.rest.act(202, "PUT /connectors/c/resume");
    assert_gap(&worker, "PAUSED", "was deleted and created again");
    for table in ["IDLE", "LOADED", "PAUSED"] {
        assert_replicate_recovers(&scene, &worker, table);
    }
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_topic_without_records_can_be_created_again() {
    let scene = Scene::new(&[("T", 0)]);
    let worker = scene.worker();
    worker.rest.create("c", &create_config(&scene, json!({})));
    worker.rest.await_state("T", "REPLICATING");
    scene.delete_topic(&scene.topic("T"));
    scene.create_topic(&scene.topic("T"), 3, "delete");
    scene.sql("INSERT INTO APP.T VALUES ('100', 1, 0, 0, '')");
    scene.follow("T").assert_complete("c");
    // The check that finds the warning compares the topic's id too.
    set_topic_configs(&scene, &scene.topic("T"), &[("retention.ms", "123456789")]);
    assert_warning(&worker, "T", "retention", "retention.ms=123456789");
    assert_eq!(worker.rest.await_state("T", "REPLICATING")["gaps"], 0);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn when_needed_restores_a_table_topic_a_row_store_and_the_ddl_topic() {
    let scene = Scene::new(&[("T", 20)]);
    let worker = scene.worker();
    let log = json!({ "connector.class": "HanaLogConnector", "log.source": "none", "sweep.interval.ms": 100, "snapshot.mode": "when_needed" });
    worker.rest.create("c", &create_config(&scene, log));
    worker.rest.await_state("T", "REPLICATING");
    let store_topic = crate::log::find_store_topic(&worker, "c");
    for (topic, gap_count, chain) in
        [(&scene.topic("T"), 1, 2), (&store_topic, 2, 3), (&scene.name, 3, 3)]
    {
        scene.delete_topic(topic);
        let status = worker.rest.await_table("c", "T", |table| {
            table["gaps"] == gap_count && table["chain"] == chain && table["pending"] == false
        });
        assert!(mentions(&status["note"], &format!("Topic {topic} was deleted")), "{status}");
    }
    assert!(mentions(&scene.values(&scene.name, |_| true)[0]["ddl"], "CREATE TABLE"));

    // This worker has an empty disk, so it needs all of the row store's new topic.
    drop(worker);
    scene.sql("DELETE FROM APP.T WHERE ID < 10");
    let worker = scene.worker();
    let mut follower = scene.follow("T");
    follower.expect_reload();
    follower.assert_converges();
    assert_eq!(worker.rest.await_state("T", "REPLICATING")["gaps"], 0);
}

/// Empties a partition as the loss of a disk does. The topic keeps its id.
fn delete_segments(broker: &Broker, topic: &str) {
    for file in broker.data_directory().join(format!("{topic}-0")).read_dir().unwrap().flatten() {
        if file.file_name() != "partition.metadata" {
            std::fs::remove_file(file.path()).unwrap();
        }
    }
}

#[track_caller]
fn assert_worker_stops(mut worker: Worker, topic: &str) {
    assert_eq!(worker.process.await_exit().unwrap().code(), Some(1));
    let log = worker.process.log();
    let last_line = log.lines().last().unwrap();
    assert!(last_line.contains(topic) && last_line.contains("Start the worker again"), "{log}");
}

#[test]
#[ignore = "needs Java: run cargo xtask test"]
fn a_truncation_is_a_gap_in_a_table_topic_and_stops_the_worker_in_an_internal_one() {
    let mut broker = Broker::start(&Options::default()).unwrap();
    let scenes = [(); 2].map(|()| Scene::on(&broker.address, &[("T", 50)]));
    let [table_worker, config_worker] = scenes.each_ref().map(|scene| {
        let worker = scene.worker();
        worker.rest.create("c", &create_config(scene, json!({})));
        worker.rest.await_state("T", "REPLICATING");
        worker
    });
    let config_topic = format!("{}-configs", scenes[1].name);
    broker.kill();
    delete_segments(&broker, &scenes[0].topic("T"));
    delete_segments(&broker, &config_topic);
    broker.start_again().unwrap();
    assert_gap(&table_worker, "T", "was truncated to offset 0, below the committed offset 50");
    assert_replicate_recovers(&scenes[0], &table_worker, "T");
    assert_worker_stops(config_worker, &config_topic);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn an_internal_topic_that_is_created_again_stops_the_worker() {
    let environments = ["configs", "offsets", "status"].map(|suffix| {
        let scene = Scene::new(&[]);
        let (worker, topic) = (scene.worker(), format!("{}-{suffix}", scene.name));
        let partition_count = scene.describe(&topic)["partitions"].parse().unwrap();
        scene.delete_topic(&topic);
        scene.create_topic(&topic, partition_count, "compact");
        (worker, topic)
    });
    for (worker, topic) in environments {
        assert_worker_stops(worker, &topic);
    }
}
