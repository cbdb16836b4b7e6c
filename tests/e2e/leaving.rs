//! Nothing is left behind: orphans, tables that leave the selection, and maintenance.

use serde_json::json;
use xtask::process::output;

use crate::commands::spile;
use crate::scene::{Scene, mentions};
use crate::support::{eventually, until};
use crate::writers::Writers;

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn an_orphan_is_listed_repaired_and_removed_even_if_that_fails_at_first() {
    let scene = Scene::new(&[("T", 3)]);
    let worker = scene.worker();
    let config = scene.config(json!({ "database.lock.timeout.ms": 50 }));
    worker.rest.create("c", &config);
    worker.rest.await_state("T", "REPLICATING");
    worker.rest.expect(
        400,
        "PATCH /connectors/c/config",
        &json!({ "capture.object.prefix": "OTHER_" }),
    );
    worker.rest.act(204, "DELETE /connectors/c");
    let orphan = eventually("an orphan", || {
        Some(worker.rest.get("/orphans")[0].take())
            .filter(|orphan| orphan["tables"] == json!(["APP.T"]))
    });
    assert_eq!(
        orphan["remove_at_ms"].as_i64(),
        orphan["deleted_ms"].as_i64().map(|time| time + 86_400_000)
    );
    scene.sql("ALTER TABLE APP.T DROP (NOTE)");
    until("a write that works", || {
        scene.simulator.session().execute("UPDATE APP.T SET VERSION = 1").is_ok()
    });

    worker.rest.create("c", &config);
    assert_eq!(worker.rest.get("/orphans"), json!([]));
    let mut follower = scene.follow("T");
    follower.expect_ddl(&["NOTE"]);
    follower.assert_converges();
    assert_eq!(follower.chain.number, 1);

    let mut holder = scene.simulator.session();
    holder.set_autocommit(false);
    holder.execute("UPDATE APP.T SET VERSION = 2").unwrap();
    worker.rest.expect(200, "PATCH /connectors/c/config", &json!({ "orphan.grace.period.ms": 0 }));
    worker.rest.act(204, "DELETE /connectors/c");
    until("a failed removal", || {
        mentions(&worker.rest.get("/orphans")[0]["alerts"][0]["sql"], "DROP TRIGGER")
    });
    holder.execute("COMMIT").unwrap();
    until("the removal", || worker.rest.get("/orphans") == json!([]));
    assert_eq!(
        scene.count("SYS.TRIGGERS") + scene.count("SPILE_CONTROL") + scene.count("SYS.SEQUENCES"),
        0
    );

    // The offset has outlasted the recording, which must not pass unnoticed.
    worker.rest.create("c", &config);
    assert!(mentions(&worker.rest.await_state("T", "FAILED")["error"]["cause"], "it was removed"));
    worker.rest.act(204, "DELETE /connectors/c");
    worker.rest.act(204, "DELETE /connectors/c?purge=true");
    worker.rest.create("c", &config);
    assert_eq!(worker.rest.await_state("T", "REPLICATING")["chain"], 1);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_table_that_leaves_the_selection_goes_when_it_is_stopped_or_its_grace_is_over() {
    let scene = Scene::new(&[("KEPT", 1), ("STOPPED", 1), ("WAITING", 1)]);
    let worker = scene.worker();
    let patch = |changes| worker.rest.expect(200, "PATCH /connectors/c/config", &changes);
    worker.rest.create("c", &scene.config(json!({ "table.discovery.interval.ms": 200 })));
    worker.rest.await_state("WAITING", "REPLICATING");
    patch(json!({ "table.include.list": "APP.KEPT" }));
    worker.rest.await_table("c", "STOPPED", |table| table["selected"] == false);
    worker.rest.act(409, "POST /connectors/c/tables/APP.STOPPED/resume");
    worker.rest.act(202, "POST /connectors/c/tables/APP.STOPPED/stop");
    let listed = || worker.rest.get("/connectors/c/tables").as_array().unwrap().len();
    until("one removal", || listed() == 2 && scene.count("SYS.TRIGGERS") == 6);
    patch(json!({ "orphan.grace.period.ms": 0 }));
    until("the other", || listed() == 1 && scene.count("SYS.TRIGGERS") == 3);
    scene.follow("KEPT").assert_complete("c");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn maintenance_drains_leaves_no_trigger_and_heals_its_gap() {
    const TABLES: &[(&str, usize)] = &[("T", 1200), ("U", 600)];
    let scene = Scene::new(TABLES);
    let (writers, mut worker) = (Writers::start(&scene, TABLES), scene.worker());
    let maintenance = |url: &str, action: &str| {
        output(&mut spile(&["maintenance", action, "--worker", url])).unwrap()
    };
    worker.rest.create("c", &scene.config(json!({ "tasks.max": 2 })));
    let mut follower = scene.follow("T");
    worker.rest.await_state("U", "REPLICATING");
    follower.await_more_changes(50);
    assert!(maintenance(&worker.rest.url, "begin").contains("ready"));
    assert_eq!(scene.count("SYS.TRIGGERS") + scene.count("SPILE_CONTROL"), 0);

    scene.sql("ALTER TABLE APP.T ADD (X INTEGER DEFAULT 7)");
    drop(worker);
    worker = scene.worker();
    assert!(mentions(&worker.rest.await_state("T", "SUSPENDED")["note"], "until maintenance ends"));
    assert_eq!(scene.count("SYS.TRIGGERS"), 0);
    maintenance(&worker.rest.url, "end");
    let chains =
        ["T", "U"].map(|table| worker.rest.await_state(table, "REPLICATING")["chain"].take());
    assert_eq!(chains, [2, 1], "only the table whose columns have changed is reloaded");
    writers.stop();
    follower.expect_ddl(&["X"]);
    follower.expect_reload();
    follower.assert_converges();
    assert_eq!(follower.chain.violations.first(), None);
    scene.values(&scene.name, |change| {
        change["tableChanges"][0]["table"]["columns"][5]["defaultValueExpression"] == "7"
    });
}
