//! Log capture through workers, with its row store in Kafka.

use rdkafka::admin::AdminOptions;
use serde_json::{Value, json};
use spile_simulator::{LogOptions, Options};
use tempfile::TempDir;

use crate::scene::{Scene, mentions};
use crate::support::{Worker, merged};
use crate::writers::Writers;

const TABLES: &[(&str, usize)] = &[("T", 20_000)];

fn scene(tables: &[(&str, usize)]) -> (Scene, TempDir) {
    let directory = TempDir::new().unwrap();
    let log = LogOptions { segment_bytes: 256 << 10, ..LogOptions::new(directory.path()) };
    (Scene::with_options(Options { log: Some(log), ..Options::default() }, tables), directory)
}

fn worker(scene: &Scene, directory: &TempDir, state: &str) -> Worker {
    let root = directory.path().display();
    Worker::start(&format!(
        "{}connector.allowed.log.paths={root}\nstate.dir={root}/{state}\n",
        scene.settings("a")
    ))
}

fn config(scene: &Scene, changes: Value) -> Value {
    scene.config(merged(json!({ "connector.class": "HanaLogConnector", "sweep.interval.ms": 200, "sweep.max.duty.percent": 50 }), changes))
}

pub fn find_store_topic(worker: &Worker, connector: &str) -> String {
    let topics = crate::support::eventually("the row store's topic", || {
        let topics = worker.rest.get(&format!("/connectors/{connector}/topics"));
        topics[connector]["topics"]
            .as_array()?
            .iter()
            .find(|topic| mentions(topic, "-rows-"))
            .cloned()
    });
    topics.as_str().unwrap().into()
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn chains_hold_through_kills_a_move_to_an_empty_disk_and_an_expired_log() {
    let (scene, directory) = scene(TABLES);
    let writers = Writers::start(&scene, TABLES);
    let mut running = worker(&scene, &directory, "first");
    running.rest.create("c", &config(&scene, json!({})));
    let mut follower = scene.follow("T");
    for state in ["first", "second", "first"] {
        follower.await_more_changes(200);
        drop(running);
        if state == "second" {
            (0..4).for_each(|_| scene.simulator.back_up_log().unwrap());
            scene.simulator.expire_log_backups().unwrap();
        }
        running = worker(&scene, &directory, state);
        if state == "second" {
            running.rest.await_table("c", "T", |table| {
                table["gaps"] != 0 && mentions(&table["note"], "has expired")
            });
        }
    }
    follower.await_more_changes(200);
    writers.stop();
    follower.assert_converges();
    assert_eq!((follower.chain.number, follower.chain.violations.len()), (1, 0));
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn verbs_maintenance_and_a_lost_store_work_without_a_log() {
    let (scene, directory) = scene(&[("T", 50)]);
    let worker = worker(&scene, &directory, "state");
    let (rest, mut follower) = (&worker.rest, scene.follow("T"));
    rest.create("c", &config(&scene, json!({ "log.source": "none", "snapshot.mode": "no_data" })));
    rest.await_state("T", "REPLICATING");
    follower.expect_no_snapshot();
    follower.expect_reload();
    scene.sql("UPDATE APP.T SET VERSION = 1 WHERE ID = 0");
    let first = scene.values(&scene.topic("T"), |_| true).remove(0);
    assert_eq!((&first["before"]["VERSION"], &first["after"]["VERSION"]), (&json!(0), &json!(1)));

    rest.order("T", "replicate", "REPLICATING");
    rest.act(202, "PUT /connectors/c/maintenance");
    rest.await_state("T", "SUSPENDED");
    scene.sql("DELETE FROM APP.T WHERE ID = 2");
    rest.act(202, "DELETE /connectors/c/maintenance");
    follower.until("the delete", |chain| chain.changes == 2);
    follower.assert_converges();
    assert_eq!(follower.chain.reads, 50, "only the difference follows maintenance");

    let store = find_store_topic(&worker, "c");
    rest.act(202, "PUT /connectors/c/pause");
    rest.await_state("T", "SUSPENDED");
    futures::executor::block_on(scene.admin().delete_topics(&[&store], &AdminOptions::new()))
        .unwrap();
    std::fs::remove_dir_all(directory.path().join("state/rows")).unwrap();
    rest.act(202, "PUT /connectors/c/resume");
    assert!(mentions(
        &rest.await_state("T", "FAILED")["error"]["cause"],
        "has 0 records instead of 50"
    ));
    rest.order("T", "replicate", "REPLICATING");
    follower.expect_reload();
    follower.until("a new load", |chain| chain.reads == 99);
    follower.assert_converges();
    rest.order("T", "stop", "STOPPED");
    assert_eq!(
        rest.get("/connectors/c/offsets")["offsets"][0]["offset"]["table_stored"],
        Value::Null
    );
}
