//! A connector's life through REST.

use rdkafka::Message;
use serde_json::{Value, json};
use spile_simulator::PASSWORD;

use crate::scene::{Scene, json_of, mentions};
use crate::support::{merged, until};

fn task_is(state: &str) -> impl Fn(&Value) -> bool {
    move |status| status["tasks"][0]["state"] == state
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_connector_is_paused_restarted_changed_deleted_and_made_again_without_a_loss() {
    let scene = Scene::new(&[("T", 10), ("U", 3)]);
    let touch = || scene.sql("UPDATE APP.T SET VERSION = VERSION + 1 WHERE ID = 0");
    let mut worker = scene.worker();
    let config = scene.config(json!({ "table.include.list": "app.t" }));
    assert_eq!(worker.rest.create("c", &config)["config"]["database.password"], "[hidden]");
    let mut follower = scene.follow("T");
    follower.assert_complete("c");

    worker.rest.act(202, "PUT /connectors/c/pause");
    worker.rest.await_status("c", "a paused task", task_is("PAUSED"));
    touch();
    worker.process.signal("TERM").unwrap();
    assert!(worker.process.await_exit().unwrap().success());
    let first_log = worker.process.log();
    worker = scene.worker();
    assert_eq!(
        worker.rest.await_status("c", "a paused task", task_is("PAUSED"))["connector"]["state"],
        "PAUSED"
    );
    assert_eq!(
        scene.text(&format!("SELECT COUNT(*) FROM {} WHERE BATCH IS NULL", scene.log("c", "T"))),
        "1"
    );
    worker.rest.act(202, "PUT /connectors/c/resume");
    follower.assert_complete("c");
    let table = worker
        .rest
        .await_table("c", "T", |table| table["changes_sent"] == 1 && table["lag_ms"] == 0);
    assert_eq!((&table["state"], &table["rows_loaded"]), (&json!("REPLICATING"), &json!(10)));
    assert!(
        worker
            .rest
            .metrics()
            .contains("spile_table_changes_total{connector=\"c\",table=\"APP.T\"} 1\n")
    );

    // Read, edit and write back, as a UI does: the mask stands for the stored password.
    let edited =
        merged(worker.rest.get("/connectors/c/config"), json!({ "table.include.list": "APP.U" }));
    worker.rest.expect(200, "PUT /connectors/c/config", &edited);
    let leftover = worker.rest.await_table("c", "T", |table| table["state"] == "SUSPENDED");
    assert!(mentions(&leftover["note"], "no longer selected"));
    touch();
    scene.follow("U").assert_complete("c");

    worker.rest.act(204, "DELETE /connectors/c");
    assert_eq!(worker.rest.get("/connectors"), json!([]));
    touch();
    worker.rest.create("c", &config);
    follower.assert_complete("c");
    assert_eq!((follower.chain.reads, follower.chain.changes), (10, 3));

    worker.rest.act(204, "DELETE /connectors/c?purge=true");
    assert_eq!(scene.text("SELECT (SELECT COUNT(*) FROM SYS.TRIGGERS) + (SELECT COUNT(*) FROM SPILE_CONTROL) FROM DUMMY"), "0");
    worker.rest.expect(
        201,
        "POST /connectors",
        &json!({ "name": "c", "config": config, "initial_state": "stopped" }),
    );
    assert_eq!(worker.rest.get("/connectors/c/offsets"), json!({ "offsets": [] }));

    let stored =
        scene.records(&format!("{}-configs", scene.name), |record| record.payload().is_none());
    let stored: Vec<_> =
        stored.iter().map(|record| json_of(record.payload()).to_string()).collect();
    assert!(stored.iter().any(|record| record.contains(r#""database.password":"sealed:1:"#)));
    assert!(![stored.concat(), first_log, worker.process.log()].concat().contains(PASSWORD));
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn offsets_can_be_set_back_and_committed_rows_are_purged() {
    let scene = Scene::new(&[("T", 2)]);
    let worker = scene.worker();
    worker.rest.create("c", &scene.config(json!({ "snapshot.mode": "no_data" })));
    worker.rest.await_table("c", "T", |table| table["state"] == "REPLICATING");
    let start = worker.rest.get("/connectors/c/offsets");
    assert_eq!(
        start["offsets"][0]["partition"],
        json!({ "schema": "APP", "server": scene.name, "table": "T" })
    );
    scene.sql("INSERT INTO APP.T (MANDT, ID) VALUES ('100', 7)");
    let mut follower = scene.follow("T");
    follower.await_more_changes(1);

    worker.rest.expect(400, "PATCH /connectors/c/offsets", &start);
    worker.rest.act(204, "PUT /connectors/c/stop");
    let mut unreadable = start.clone();
    unreadable["offsets"][0]["offset"] = json!({ "batch": "x" });
    worker.rest.expect(400, "PATCH /connectors/c/offsets", &unreadable);
    worker.rest.expect(200, "PATCH /connectors/c/offsets", &start);
    assert_eq!(worker.rest.get("/connectors/c/offsets"), start);
    worker.rest.expect(
        200,
        "PATCH /connectors/c/config",
        &json!({ "capture.retention.ms": 0, "capture.purge.interval.ms": 50 }),
    );
    worker.rest.act(202, "PUT /connectors/c/resume");
    follower.await_more_changes(1);
    assert_eq!(follower.chain.reads, 0);
    until("an empty logging table", || {
        scene.text(&format!("SELECT COUNT(*) FROM {}", scene.log("c", "T"))) == "0"
    });
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn validation_reports_every_problem_at_once() {
    let scene = Scene::new(&[("T", 1)]);
    let worker = scene.worker();
    worker.rest.create("first", &scene.config(json!({})));
    worker.rest.await_status("first", "a running task", task_is("RUNNING"));
    let other_prefix = json!({ "name": "c", "topic.prefix": "other" });
    for (changes, expected) in [
        (json!({ "max.queue.size": 1 }), json!({})),
        (
            json!({ "tasks.max": 0, "database.pasword": "s3cret", "database.password": "s3cret", "producer.override.sasl.kerberos.kinit.cmd": "id" }),
            json!({
                "tasks.max": "whole number", "database.password": "HANA error 10", "database.pasword": "Did you mean database.password?",
                "producer.override.sasl.kerberos.kinit.cmd": "may override only",
            }),
        ),
        (json!({ "table.include.list": "" }), json!({ "table.include.list": "required" })),
        (
            json!({ "table.include.list": "APP.NONE" }),
            json!({ "table.include.list": "matches no table" }),
        ),
        (
            json!({ "table.include.list": "APP.T,APP.NONE" }),
            json!({ "table.include.list": "APP.NONE matches no table" }),
        ),
        (
            json!({ "topic.prefix": scene.name }),
            json!({ "topic.prefix": "The connector first already writes" }),
        ),
        (
            json!({ "database.password": "[hidden]" }),
            json!({ "database.password": "no stored one" }),
        ),
    ] {
        let config = scene.config(merged(other_prefix.clone(), changes));
        let result =
            worker.rest.expect(200, "PUT /connector-plugins/HanaTrigger/config/validate", &config);
        assert_eq!(result["error_count"], expected.as_object().unwrap().len(), "{result}");
        for (setting, text) in expected.as_object().unwrap() {
            let entry = result["configs"]
                .as_array()
                .unwrap()
                .iter()
                .find(|entry| entry["value"]["name"] == *setting)
                .unwrap();
            assert!(mentions(&entry["value"]["errors"][0], text.as_str().unwrap()), "{entry}");
        }
        assert!(!result.to_string().contains("s3cret") && !result.to_string().contains(PASSWORD));
    }
}
