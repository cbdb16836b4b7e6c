//! What is retried, what is set aside, and what the status says meanwhile.

use std::sync::mpsc;

use serde_json::json;

use crate::scene::{Scene, mentions};
use crate::support::{Proxy, until};

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_gap_or_an_oversized_row_stops_one_table_and_its_remedy_works() {
    let scene = Scene::new(&[("FINE", 3), ("GAP", 3), ("LARGE", 3)]);
    let worker = scene.worker();
    worker.rest.create(
        "c",
        &scene.config(
            json!({ "producer.override.max.request.size": 3000, "capture.check.interval.ms": 100 }),
        ),
    );
    let [mut fine, mut gap, mut large] = ["FINE", "GAP", "LARGE"].map(|table| scene.follow(table));
    [&mut fine, &mut gap, &mut large]
        .into_iter()
        .for_each(|follower| follower.assert_complete("c"));

    scene.sql("ALTER TABLE APP.GAP DISABLE TRIGGER");
    scene.sql("DELETE FROM APP.GAP WHERE ID = 0");
    let error =
        worker.rest.await_table("c", "GAP", |table| table["state"] == "FAILED")["error"].take();
    assert!(
        mentions(&error["cause"], "was disabled") && mentions(&error["remedy"], "/replicate"),
        "{error}"
    );
    scene.sql("UPDATE APP.FINE SET VERSION = 1");
    scene.sql("UPDATE APP.LARGE SET NOTE = LPAD('', 2000, 'ä') WHERE ID = 2");
    let error =
        worker.rest.await_table("c", "LARGE", |table| table["state"] == "FAILED")["error"].take();
    assert!(
        mentions(&error["cause"], "MANDT=100, ID=2: Its record has 4")
            && mentions(&error["remedy"], "max.request.size"),
        "{error}"
    );
    scene.sql("UPDATE APP.FINE SET VERSION = 2");
    fine.assert_complete("c");
    let task = worker.rest.get("/connectors/c/tasks/0/status");
    assert!(
        task["state"] == "RUNNING"
            && mentions(&task["trace"], "APP.GAP: ")
            && mentions(&task["trace"], "APP.LARGE: "),
        "{task}"
    );

    worker.rest.order("GAP", "resume", "FAILED");
    assert_eq!(worker.rest.order("GAP", "replicate", "REPLICATING")["error"], json!(null));
    worker.rest.expect(
        200,
        "PATCH /connectors/c/config",
        &json!({ "producer.override.max.request.size": null }),
    );
    large.assert_complete("c");
    gap.assert_converges();
    assert_eq!((gap.chain.reads, gap.chain.changes), (3, 1), "only the difference is sent");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_lock_and_an_outage_are_waited_out_in_plain_sight() {
    let scene = Scene::new(&[("FREE", 3), ("LOCKED", 3)]);
    let mut holder = scene.simulator.session();
    holder.set_autocommit(false);
    holder.execute("UPDATE APP.LOCKED SET VERSION = 1").unwrap();
    let worker = scene.worker();
    // The first host stands for a site that is down.
    let hosts = format!("127.0.0.1:{},127.0.0.1", xtask::process::free_port());
    worker.rest.create(
        "c",
        &scene.config(json!({ "database.lock.timeout.ms": 50, "database.hostname": hosts })),
    );
    let waiting = worker
        .rest
        .await_table("c", "LOCKED", |table| mentions(&table["error"]["cause"], "HANA error 131"));
    assert_eq!(waiting["state"], "SCHEDULED");
    let mut free = scene.follow("FREE");
    free.assert_complete("c");
    holder.execute("COMMIT").unwrap();
    scene.follow("LOCKED").assert_complete("c");

    scene.simulator.set_available(false);
    scene.sql("DELETE FROM APP.FREE WHERE ID = 0");
    let first =
        worker.rest.await_status("c", "a fault", |status| {
            status["tasks"][0]["retrying_since_ms"].is_i64()
        })["tasks"][0]
            .take();
    let later = worker.rest.await_status("c", "a later attempt", |status| {
        mentions(&status["tasks"][0]["trace"], "Connecting to HANA")
    })["tasks"][0]
        .take();
    assert_eq!(
        (&later["state"], &later["retrying_since_ms"]),
        (&json!("RUNNING"), &first["retrying_since_ms"])
    );
    assert!(later["lag_ms"].as_i64() > Some(0));
    assert!(worker.rest.metrics().contains("spile_task_retrying{connector=\"c\",task=\"0\"} 1\n"));
    scene.simulator.set_available(true);
    free.assert_complete("c");
    worker
        .rest
        .await_status("c", "a clean status", |status| status["tasks"][0].get("trace").is_none());
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_refused_login_is_tried_once_until_a_restart() {
    let scene = Scene::new(&[("A", 1), ("B", 1), ("C", 1)]);
    scene.sql("CREATE USER CDC PASSWORD Secret123 NO FORCE_FIRST_PASSWORD_CHANGE");
    scene.sql("GRANT SELECT, TRIGGER ON SCHEMA APP TO CDC");
    let proxy = Proxy::recording(scene.simulator.address());
    let worker = scene.worker();
    let config = json!({ "database.user": "CDC", "database.password": "Secret123", "database.port": proxy.port, "tasks.max": 3 });
    let config = scene.config(config);
    worker.rest.expect(
        201,
        "POST /connectors",
        &json!({ "name": "c", "config": config, "initial_state": "PAUSED" }),
    );
    let all = |state: &'static str| {
        move |status: &serde_json::Value| (0..3).all(|task| status["tasks"][task]["state"] == state)
    };
    worker.rest.await_status("c", "paused tasks", all("PAUSED"));
    // Validation of the tables and of their rules, planning and the keeper.
    until("four logins", || proxy.connections().len() == 4);

    scene.sql("ALTER USER CDC PASSWORD Changed123 NO FORCE_FIRST_PASSWORD_CHANGE");
    let before = proxy.connections().len();
    worker.rest.act(202, "PUT /connectors/c/resume");
    let status = worker.rest.await_status("c", "failed tasks", all("FAILED"));
    assert!(mentions(&status["tasks"][2]["trace"], "HANA error 10"), "{status}");
    assert_eq!(proxy.connections().len(), before + 1);

    scene.sql("ALTER USER CDC PASSWORD Secret123 NO FORCE_FIRST_PASSWORD_CHANGE");
    let restarting =
        worker.rest.act(202, "POST /connectors/c/restart?includeTasks=true&onlyFailed=true");
    assert!(all("RESTARTING")(&restarting) && restarting["connector"]["state"] == "RUNNING");
    scene.follow("C").until("the load", |chain| chain.reads == 1);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_statement_that_hangs_is_given_up_and_its_connection_replaced() {
    let scene = Scene::new(&[("T", 3)]);
    let (release, released) = mpsc::channel::<()>();
    let first_only = std::sync::Mutex::new(Some(released));
    scene.simulator.intercept(move |sql| {
        let released = first_only.lock().unwrap().take_if(|_| sql.contains("UNION ALL SELECT o."));
        released?.recv().ok().and(None)
    });
    let worker = scene.worker();
    worker.rest.create("c", &scene.config(json!({ "database.query.timeout.ms": 2000 })));
    scene.follow("T").assert_complete("c");
    until("the reason in the log", || worker.process.log().contains("no answer within 2s"));
    drop(release);
}
