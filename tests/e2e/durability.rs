//! The replication and retention of the topics that Spile creates, and of those that it finds.

use futures::executor::block_on;
use rdkafka::admin::{AdminOptions, AlterConfig, NewTopic, ResourceSpecifier, TopicReplication};
use serde_json::{Value, json};

use crate::brokers::{join_addresses, start_proxied_cluster};
use crate::scene::{Scene, mentions};
use crate::support::{Worker, until};

fn create_topic(scene: &Scene, table: &str, replica_count: i32, min_isr: &str) {
    let name = scene.topic(table);
    let topic = NewTopic::new(&name, 1, TopicReplication::Fixed(replica_count))
        .set("cleanup.policy", "compact")
        .set("min.insync.replicas", min_isr);
    block_on(scene.admin().create_topics([&topic], &AdminOptions::new()))
        .unwrap()
        .remove(0)
        .unwrap();
}

pub fn set_topic_configs(scene: &Scene, topic: &str, configs: &[(&str, &str)]) {
    let request = AlterConfig::new(ResourceSpecifier::Topic(topic));
    let request = configs.iter().fold(request, |request, (name, value)| request.set(name, value));
    block_on(scene.admin().alter_configs([&request], &AdminOptions::new()))
        .unwrap()
        .remove(0)
        .unwrap();
}

#[track_caller]
pub fn assert_warning(worker: &Worker, table: &str, kind: &str, text: &str) -> Value {
    let is_expected =
        |warning: &&Value| warning["kind"] == kind && mentions(&warning["message"], text);
    let find = |status: &Value| status["warnings"].as_array()?.iter().find(is_expected).cloned();
    let warning =
        find(&worker.rest.await_table("c", table, |status| find(status).is_some())).unwrap();
    let series = format!("spile_topic_warning{{kind=\"{kind}\",topic={}}}", warning["topic"]);
    assert_eq!(worker.rest.get_metric(&series), 1.0);
    warning
}

#[test]
#[ignore = "needs Java: run cargo xtask test"]
fn on_three_brokers_every_topic_is_durable_and_one_that_fails_stops_only_its_table() {
    let (mut brokers, _) = start_proxied_cluster(3, 0);
    let tables = [("LAX", 2), ("NEW", 2), ("SINGLE", 2), ("STRICT", 2)];
    let scene = Scene::on(&join_addresses(&brokers), &tables);
    create_topic(&scene, "LAX", 3, "1");
    create_topic(&scene, "SINGLE", 1, "1");
    create_topic(&scene, "STRICT", 3, "3");
    let worker = scene.worker();
    let name = &scene.name;
    let config = json!({ "topic.check.interval.ms": 300, "heartbeat.interval.ms": 3_600_000 });
    worker.rest.create("c", &scene.config(config));
    let log = json!({ "connector.class": "HanaLogConnector", "log.source": "none", "table.include.list": "APP.NEW", "topic.prefix": format!("{name}-log") });
    worker.rest.create("log", &scene.config(log));
    let [mut new, mut strict] = ["NEW", "STRICT"].map(|table| scene.follow(table));
    new.assert_complete("c");
    strict.assert_complete("c");
    worker.rest.await_table("log", "NEW", |table| table["state"] == "REPLICATING");

    let internal = ["configs", "offsets", "status"].map(|suffix| format!("{name}-{suffix}"));
    let store = crate::log::find_store_topic(&worker, "log");
    let others = [scene.topic("NEW"), name.clone(), format!("__debezium-heartbeat.{name}"), store];
    let assert_durable = |topic: &str| {
        let described = scene.describe(topic);
        assert_eq!(
            [&described["replicas"], &described["min.insync.replicas"]],
            ["3", "2"],
            "{topic}"
        );
    };
    internal.iter().chain(&others).for_each(|topic| assert_durable(topic));
    assert_warning(&worker, "LAX", "durability", "min.insync.replicas=1");
    assert_warning(&worker, "SINGLE", "durability", "replication factor 1, less than 3");
    assert_eq!(worker.rest.await_state("NEW", "REPLICATING")["warnings"], json!([]));
    assert_eq!(worker.rest.get("/cluster")["warnings"], json!([]));

    // A broker that shuts down hands its partitions over first, so only STRICT lacks a replica.
    let single_leader = {
        let (admin, topic) = (scene.admin(), scene.topic("SINGLE"));
        let metadata = admin.inner().fetch_metadata(Some(&topic), None).unwrap();
        metadata.topics()[0].partitions()[0].leader() as usize - 1
    };
    let stopped = &mut brokers[(single_leader + 1) % 3];
    let process = stopped.process.as_mut().unwrap();
    process.signal("TERM").unwrap();
    process.await_exit().unwrap();
    scene.sql("UPDATE APP.NEW SET VERSION = 1");
    new.assert_complete("c");
    let restart_count = worker.rest.get_metric("spile_task_restarts_total{connector=\"c\"");
    scene.sql("UPDATE APP.STRICT SET VERSION = 1");
    for version in 2..5 {
        scene.sql(&format!("UPDATE APP.NEW SET VERSION = {version}"));
        new.assert_complete("c");
        worker.rest.await_table("c", "STRICT", |table| {
            mentions(
                &table["error"]["cause"],
                "2 in-sync replicas, fewer than min.insync.replicas=3",
            )
        });
    }
    assert_eq!(worker.rest.get_metric("spile_task_restarts_total{connector=\"c\""), restart_count);

    // A first start must not settle for the number of brokers that are up now.
    let _late =
        Worker::spawn(&format!("{}group.id={name}-late\n", scene.settings("b")), &[]).ready();
    assert_durable(&format!("{name}-late-offsets"));
    stopped.start_again().unwrap();
    strict.assert_complete("c");
    worker.rest.await_table("c", "STRICT", |table| table["error"].is_null());
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_topic_that_expires_has_a_warning_and_a_row_store_without_compaction_is_refused() {
    let scene = Scene::new(&[("T", 2)]);
    scene.create_topic(&scene.topic("T"), 1, "delete");
    let worker = scene.worker();
    let log = json!({ "connector.class": "HanaLogConnector", "log.source": "none", "topic.check.interval.ms": 100 });
    worker.rest.create("c", &scene.config(log));
    worker.rest.await_state("T", "REPLICATING");
    assert_warning(&worker, "T", "retention", "retention.ms=604800000");
    set_topic_configs(&scene, &scene.topic("T"), &[("cleanup.policy", "compact")]);
    until("the warning's end", || !worker.rest.metrics().contains("spile_topic_warning{"));

    let store = crate::log::find_store_topic(&worker, "c");
    set_topic_configs(&scene, &store, &[("cleanup.policy", "delete")]);
    assert_eq!(assert_warning(&worker, "T", "retention", "cleanup.policy=delete")["topic"], store);
    worker.rest.act(204, "POST /connectors/c/tasks/0/restart");
    let error = worker.rest.await_state("T", "FAILED")["error"].take();
    assert!(mentions(&error["cause"], &format!("{store} has cleanup.policy=delete")), "{error}");
    set_topic_configs(&scene, &store, &[("cleanup.policy", "compact")]);
    until("the broker's new config", || scene.describe(&store)["cleanup.policy"] == "compact");
    worker.rest.order("T", "resume", "REPLICATING");
}
