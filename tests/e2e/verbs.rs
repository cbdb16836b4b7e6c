//! The verbs for a table, under concurrent writes and across restarts.

use serde_json::{Value, json};
use xtask::process::output;

use crate::commands::spile;
use crate::loads::closed_window;
use crate::scene::{Scene, mentions};
use crate::support::until;
use crate::writers::Writers;

const TABLES: &[(&str, usize)] = &[("T", 3000), ("OTHER", 600)];
const OWN_TRIGGERS: &str = "SYS.TRIGGERS WHERE SUBJECT_TABLE_NAME = 'T'";

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn every_verb_keeps_the_chain_whole_while_another_table_flows() {
    let scene = Scene::new(TABLES);
    let writers = Writers::start(&scene, TABLES);
    let mut worker = scene.worker();
    worker.rest.create(
        "c",
        &scene.config(json!({ "snapshot.fetch.size": 200, "snapshot.max.threads": 2 })),
    );
    let (mut table, mut other) = (scene.follow("T"), scene.follow("OTHER"));
    table.await_more_changes(50);
    let earlier = worker.rest.get("/connectors/c/offsets")["offsets"][1]["offset"].take();

    worker.rest.order("T", "suspend", "SUSPENDED");
    drop(worker);
    worker = scene.worker();
    let suspended = worker.rest.await_table("c", "T", |table| table["backlog"].as_u64() > Some(30));
    assert_eq!((&suspended["state"], &suspended["changes_sent"]), (&json!("SUSPENDED"), &json!(0)));
    other.await_more_changes(50);
    worker.rest.order("T", "resume", "REPLICATING");
    table.await_more_changes(50);

    table.expect_rewind();
    worker.rest.expect(
        202,
        "POST /connectors/c/tables/app.t/rewind",
        &json!({ "position": earlier }),
    );
    table.until("the rewind", |chain| chain.number == 2);
    table.await_more_changes(200);
    table.expect_reload();
    assert_eq!(worker.rest.order("T", "replicate", "REPLICATING")["chain"], 3);
    table.until("the reload", |chain| chain.number == 3);
    table.await_more_changes(50);

    worker.rest.order("T", "stop", "STOPPED");
    assert_eq!(scene.count(OWN_TRIGGERS) + scene.count("SPILE_CONTROL WHERE TABLE_NAME = 'T'"), 0);
    drop(worker);
    worker = scene.worker();
    worker.rest.await_state("T", "STOPPED");
    worker.rest.order("T", "replicate", "REPLICATING");
    table.expect_reload();
    table.until("a new recording", |chain| chain.number == 4);
    table.await_more_changes(50);

    // What is recorded while sending is suspended is still delivered by a stop.
    worker.rest.order("T", "suspend", "SUSPENDED");
    other.await_more_changes(50);
    writers.stop();
    worker.rest.order("T", "stop", "STOPPED");
    table.assert_converges();

    scene.sql("DELETE FROM APP.T WHERE ID < 100");
    table.expect_reload();
    assert_eq!(worker.rest.order("T", "load", "LOADED")["rows_loaded"], scene.count("APP.T"));
    table.assert_converges();
    assert_eq!(scene.count(OWN_TRIGGERS), 0);
    let reads = table.chain.reads;
    table.expect_rewind();
    worker.rest.order("T", "replicate?history=false", "REPLICATING");
    scene.sql("UPDATE APP.T SET VERSION = -1 WHERE ID < 200");
    table.assert_converges();
    assert_eq!(
        (table.chain.reads, table.chain.number, table.chain.violations.first()),
        (reads, 6, None)
    );
    other.assert_complete("c");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn the_command_line_gives_verbs_waits_and_explains_refusals() {
    let scene = Scene::new(&[("T", 3), ("U", 2)]);
    let worker = scene.worker();
    worker.rest.create("c", &scene.config(json!({})));
    let tables = |arguments: &str| {
        output(
            spile(&["tables", "--worker", &worker.rest.url, "c"])
                .args(arguments.split_whitespace()),
        )
        .map_err(|error| error.to_string())
    };
    let printed = tables("--wait").unwrap();
    assert_eq!(
        printed.lines().nth(2).unwrap().split_whitespace().take(3).collect::<Vec<_>>(),
        ["APP.T", "REPLICATING", "3"]
    );

    let now = jiff::Timestamp::now().to_string();
    scene.sql("UPDATE APP.T SET VERSION = 1");
    let mut follower = scene.follow("T");
    follower.assert_complete("c");
    tables(&format!("rewind --all --to {now} --wait")).unwrap();
    follower.expect_rewind();
    follower.await_more_changes(3);
    follower.assert_converges();
    assert_eq!((follower.chain.number, follower.chain.reads), (2, 3));

    let loaded: Value = serde_json::from_str(&tables("load APP.U --wait --json").unwrap()).unwrap();
    assert_eq!((&loaded[0]["state"], &loaded[0]["chain"]), (&json!("LOADED"), &json!(2)));
    for (arguments, expected) in [
        (
            "rewind APP.T --to 2020-01-01T00:00:00Z",
            r#"The earliest is the position {"batch":2,"seq":0}"#,
        ),
        ("rewind APP.T --to 2020-01-01T00:00:00", "with its zone"),
        ("rewind APP.U --to 0", "APP.U is not replicating"),
        ("stop APP.NONE", "has no table APP.NONE"),
        ("stop", "Name the tables"),
    ] {
        let refusal = tables(arguments).unwrap_err();
        assert!(refusal.contains(expected), "{refusal}");
    }
    worker.rest.act(400, "POST /connectors/c/tables/APP.T/replicate?history=no");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn snapshot_modes_decide_for_tables_without_a_verb_and_new_tables_are_picked_up() {
    let scene = Scene::new(&[("T", 3)]);
    let worker = scene.worker();
    let set_mode = |mode: &str| {
        worker.rest.expect(200, "PATCH /connectors/c/config", &json!({ "snapshot.mode": mode }))
    };
    worker.rest.create("c", &scene.config(json!({ "snapshot.mode": "initial_only", "table.discovery.interval.ms": 200, "capture.check.interval.ms": 100 })));
    worker.rest.await_state("T", "LOADED");
    assert_eq!(scene.count("SYS.TABLES WHERE TABLE_NAME LIKE 'SPILE%'"), 0);

    let mut follower = scene.follow("T");
    follower.expect_reload();
    set_mode("when_needed");
    worker.rest.await_state("T", "REPLICATING");
    scene.sql("ALTER TABLE APP.T DISABLE TRIGGER");
    scene.sql("UPDATE APP.T SET VERSION = 1");
    follower.assert_converges();
    let healed = worker.rest.await_state("T", "REPLICATING");
    assert!(
        healed["chain"] == 2 && healed["gaps"] == 1 && mentions(&healed["note"], "was disabled"),
        "{healed}"
    );

    scene.sql("CREATE COLUMN TABLE APP.NEW (ID INTEGER PRIMARY KEY)");
    scene.sql("INSERT INTO APP.NEW VALUES (1)");
    scene.follow("NEW").assert_converges();
    set_mode("always");
    follower.expect_reload();
    follower.assert_converges();
    assert_eq!(follower.chain.number, 3);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn loads_and_replication_keep_to_their_schedules() {
    let scene = Scene::new(&[("T", 3)]);
    let worker = scene.worker();
    let patch = |changes: Value| worker.rest.expect(200, "PATCH /connectors/c/config", &changes);
    worker.rest.create(
        "c",
        &scene.config(
            json!({ "replication.schedule": "0 0 29 2 *", "schedule.timezone": "Asia/Tokyo" }),
        ),
    );
    worker.rest.await_state("T", "REPLICATING");
    let mut follower = scene.follow("T");
    for version in 1..=2 {
        scene.sql(&format!("UPDATE APP.T SET VERSION = {version}"));
        until("a growing backlog", || {
            worker.rest.await_table("c", "T", |_| true)["backlog"] == 3 * version
        });
    }
    patch(json!({ "replication.schedule": null, "replication.interval.ms": 1000 }));
    follower.assert_complete("c");
    scene.sql("UPDATE APP.T SET VERSION = 3");
    follower.assert_complete("c");

    follower.chain.expected.allows_more_chains = true;
    patch(json!({ "snapshot.schedule": "*/2 * * * * *" }));
    follower.until("two scheduled loads", |chain| chain.number >= 3);
    assert!(worker.rest.await_table("c", "T", |_| true)["next_load_ms"].is_i64());
    assert_eq!(follower.chain.violations.first(), None);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_stop_delivers_what_ddl_calls_for_and_a_discard_frees_a_table_that_cannot_deliver() {
    let scene = Scene::new(&[("KEYS", 3), ("POISON", 3)]);
    let worker = scene.worker();
    worker.rest.create("c", &scene.config(json!({ "capture.keys.only.list": "APP.KEYS", "producer.override.max.request.size": 3000 })));
    worker.rest.await_state("KEYS", "REPLICATING");
    worker.rest.order("KEYS", "suspend", "SUSPENDED");
    scene.sql("UPDATE APP.KEYS SET VERSION = 1");
    scene.sql("ALTER TABLE APP.KEYS DROP (NOTE)");
    assert_eq!(worker.rest.order("KEYS", "stop", "STOPPED")["note"], json!(null));
    let mut keys_only = scene.follow("KEYS");
    keys_only.chain.expected.is_coalesced = true;
    keys_only.chain.expected.allows_incremental_reads = true;
    keys_only.assert_converges();

    worker.rest.await_state("POISON", "REPLICATING");
    scene.sql("UPDATE APP.POISON SET NOTE = LPAD('', 2000, 'ä') WHERE ID = 2");
    scene.sql("UPDATE APP.POISON SET NOTE = 'short'");
    worker.rest.await_state("POISON", "FAILED");
    worker.rest.order("POISON", "stop", "FAILED");
    worker.rest.order("POISON", "stop?discard=true", "STOPPED");
    assert_eq!(scene.count("SPILE_CONTROL"), 0);
    worker.rest.order("POISON", "replicate", "REPLICATING");
    let mut poison = scene.follow("POISON");
    poison.expect_reload();
    poison.assert_converges();
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_load_that_waits_for_its_window_holds_up_neither_the_stream_nor_the_purge() {
    let scene = Scene::new(&[("T", 3)]);
    let worker = scene.worker();
    let config = json!({ "snapshot.mode": "no_data", "snapshot.windows": closed_window(), "capture.retention.ms": 0, "capture.purge.interval.ms": 50, "capture.check.interval.ms": 100 });
    worker.rest.create("c", &scene.config(config));
    worker.rest.await_state("T", "REPLICATING");
    worker.rest.act(202, "POST /connectors/c/tables/APP.T/replicate");
    worker.rest.await_table("c", "T", |table| table["order"] != 0);
    scene.sql("UPDATE APP.T SET VERSION = 1");
    until("an empty logging table", || scene.count(&scene.log("c", "T")) == 0);
    let table = worker.rest.await_table("c", "T", |table| table["changes_sent"] == 3);
    assert_eq!((&table["state"], &table["pending"]), (&json!("REPLICATING"), &json!(true)));
}
