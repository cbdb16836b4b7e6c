//! Transactions on a network that delivers a request late, or carries few bytes a second.

use serde_json::json;
use xtask::broker::Broker;

use crate::brokers::start_proxied_cluster;
use crate::scene::{Scene, mentions};
use crate::support::{KafkaProxy, Worker, until};

const TASK_RESTARTS: &str = "spile_task_restarts_total";

fn start_environment(
    tables: &[(&str, usize)],
    settings: &str,
) -> (Vec<Broker>, KafkaProxy, Scene, Worker) {
    let (brokers, mut proxies) = start_proxied_cluster(1, 1);
    let (scene, proxy) = (Scene::on(&brokers[0].address, tables), proxies.remove(0));
    let servers = proxy.get_bootstrap_servers();
    let worker =
        Worker::start(&format!("{}bootstrap.servers={servers}\n{settings}", scene.settings("a")));
    (brokers, proxy, scene, worker)
}

#[test]
#[ignore = "needs Java: run cargo xtask test"]
fn a_late_end_txn_commits_no_part_of_a_tasks_next_transaction() {
    let (_brokers, proxy, scene, worker) = start_environment(&[("T", 60_000)], "");
    worker.rest.create("c", &scene.config(json!({ "producer.override.batch.size": 50_000 })));
    let mut follower = scene.follow("T");
    // The second disconnect is one whose log line librdkafka suppresses.
    for round in 1..=2 {
        proxy.hold_next_commit("-c-0");
        if round == 2 {
            scene.sql("UPDATE APP.T SET VERSION = 1 WHERE ID < 40000");
        }
        follower.assert_complete("c");
    }
    scene.sql("UPDATE APP.T SET VERSION = 2 WHERE ID = 0");
    follower.assert_complete("c");
    let errors = proxy.list_late_commit_errors();
    assert!(errors.len() == 2 && !errors.contains(&0), "{errors:?}");
    assert_eq!(worker.rest.get_metric(TASK_RESTARTS), 0.0);
    assert!(worker.rest.get_metric("spile_task_producer_replacements_total") >= 2.0);
}

#[test]
#[ignore = "needs Java: run cargo xtask test"]
fn a_late_end_txn_commits_no_part_of_the_next_config_change() {
    let (_brokers, proxy, _scene, worker) = start_environment(&[], "");
    proxy.hold_next_commit("connect-cluster-");
    for level in ["DEBUG", "WARN"] {
        let request = "PUT /admin/loggers/spile.task?scope=cluster";
        worker.rest.expect(204, request, &json!({ "level": level }));
    }
    let errors = proxy.list_late_commit_errors();
    assert!(errors.len() == 1 && errors[0] != 0, "{errors:?}");
}

#[test]
#[ignore = "needs Java: run cargo xtask test"]
fn a_snapshot_and_a_backlog_commit_at_any_broker_speed() {
    const ROW_COUNT: usize = 1500;
    // At this speed and without compression, these rows with schemas take over twice the timeout.
    let settings = "producer.transaction.timeout.ms=4000\nproducer.compression.type=none\n";
    let (_brokers, proxy, scene, worker) = start_environment(&[("T", ROW_COUNT)], settings);
    proxy.set_produce_rate(Some(500e3));
    let config = scene.config(json!({ "value.converter.schemas.enable": true }));
    worker.rest.create("c", &config);
    let mut follower = scene.follow("T");
    follower.assert_complete("c");
    assert!(worker.rest.get_metric("spile_task_transaction_limit_bytes") < 2e6);

    // The new task starts with the full limit.
    worker.rest.act(202, "PUT /connectors/c/pause");
    worker.rest.await_state("T", "SUSPENDED");
    scene.sql("UPDATE APP.T SET VERSION = 1");
    worker.rest.act(202, "PUT /connectors/c/resume");
    worker.rest.await_status("c", "the timeout in the trace", |status| {
        mentions(&status["tasks"][0]["trace"], "did not commit within 4s, so the limit is now")
    });
    follower.assert_complete("c");
    assert_eq!((follower.chain.reads, follower.chain.changes), (ROW_COUNT, ROW_COUNT));
    until("a status without a trace", || {
        worker.rest.get("/connectors/c/tasks/0/status").get("trace").is_none()
    });
}
