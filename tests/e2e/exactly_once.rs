//! Every committed change arrives once, and the check that says so can fail.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use serde_json::json;

use crate::scene::Scene;
use crate::writers::Writers;

const LARGE: &[(&str, usize)] = &[("T", 60_000)];
const SMALL: &[(&str, usize)] = &[("T", 2000)];
const LONG: Duration = Duration::from_secs(60);

fn is_load(sql: &str) -> bool {
    sql.contains("UNION ALL SELECT o.")
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn sigkill_during_the_load_and_the_stream_loses_and_repeats_nothing() {
    let scene = Scene::new(LARGE);
    let writers = Writers::start(&scene, LARGE);
    // A load statement needs a ticket, so that each kill falls within the load.
    let (tickets, gate) = mpsc::channel::<()>();
    let gate = Mutex::new(gate);
    scene
        .simulator
        .intercept(move |sql| is_load(sql).then(|| gate.lock().unwrap().recv()).and(None));

    let mut worker = scene.worker();
    worker
        .rest
        .create("debezium", &scene.config(json!({ "topic.creation.default.partitions": 3 })));
    let mut debezium = scene.follow("T");
    for _ in 0..2 {
        let loaded = debezium.chain.reads;
        (0..5).for_each(|_| tickets.send(()).unwrap());
        debezium.until("a part of the load", |chain| chain.reads > loaded);
        assert!(debezium.chain.reads < 50_000 && debezium.chain.changes == 0);
        drop(worker);
        writers.commits.await_more(50, LONG);
        worker = scene.worker();
    }
    drop(tickets);

    let canal_prefix = format!("{}-canal", scene.name);
    worker.rest.create(
        "canal",
        &scene.config(json!({ "message.format": "canal", "topic.prefix": canal_prefix })),
    );
    for _ in 0..4 {
        debezium.await_more_changes(500);
        drop(worker);
        worker = scene.worker();
    }
    debezium.await_more_changes(500);
    writers.stop();
    debezium.assert_complete("debezium");
    scene.follow_topic(format!("{canal_prefix}.APP.T"), "T").assert_complete("canal");
}

/// Runs the real worker while the simulator rewrites its SQL into a known mistake.
fn assert_caught(mutate: impl Fn(&str) -> Option<String> + Send + Sync + 'static) {
    let scene = Scene::new(SMALL);
    let writers = Writers::start(&scene, SMALL);
    let commits = writers.commits.clone();
    scene.simulator.intercept(move |sql| {
        if is_load(sql) {
            commits.await_more(50, LONG);
        }
        mutate(sql)
    });
    let worker = scene.worker();
    worker.rest.create("c", &scene.config(json!({})));
    let mut follower = scene.follow("T");
    follower.until("a broken link, or plenty of whole ones", |chain| {
        !chain.violations.is_empty() || chain.changes > 10_000
    });
    assert_ne!(follower.chain.violations.len(), 0);
}

fn rewrite(sql: &str, pattern: &str, replacement: &str) -> Option<String> {
    let pattern = regex::Regex::new(pattern).unwrap();
    pattern.is_match(sql).then(|| pattern.replace_all(sql, replacement).into_owned())
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn the_checker_catches_polling_above_a_cursor() {
    let above_the_highest_seen =
        "$0 AND SEQ > (SELECT COALESCE(MAX(SEQ), 0) FROM $1 WHERE BATCH IS NOT NULL)";
    assert_caught(|sql| {
        rewrite(
            sql,
            r"UPDATE (\S+) SET BATCH = :v_batch WHERE BATCH IS NULL",
            above_the_highest_seen,
        )
    });
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn the_checker_catches_a_load_without_the_undo() {
    assert_caught(|sql| rewrite(sql, r"\(([on])\.BATCH IS NULL OR", "1 = 0 AND $0"));
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn the_checker_catches_key_changes_in_row_order() {
    assert_caught(|sql| rewrite(sql, "GROUP BY TX, STMT HAVING", "GROUP BY SEQ HAVING"));
}
