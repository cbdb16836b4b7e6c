//! Every kind of DDL, under concurrent writes.

use serde_json::{Value, json};
use spile::chain::Image;
use spile_simulator::Switches;

use crate::scene::{COLUMNS, Scene, mentions};
use crate::secure_broker::SecureBroker;
use crate::support::until;
use crate::writers::Writers;

const TABLES: &[(&str, usize)] = &[("T", 1200), ("OTHER", 600)];

/// As a consumer that applies the DDL topic to its own table.
fn reshaped(image: &Image, extra: Option<&str>) -> Image {
    let mut image = image.clone();
    let values: Vec<_> = ["X", "Y"].iter().filter_map(|name| image.shift_remove(*name)).collect();
    image.extend(extra.map(|name| (name.into(), values.into_iter().next().unwrap_or_default())));
    image
}

fn survive_every_kind(switches: Switches) {
    let scene = Scene::with(switches, TABLES);
    scene.sql("CREATE USER CDC PASSWORD Secret123 NO FORCE_FIRST_PASSWORD_CHANGE");
    scene.sql("GRANT SELECT, TRIGGER ON SCHEMA APP TO CDC");
    let worker = scene.worker();
    let config = json!({ "database.user": "CDC", "database.password": "Secret123", "capture.check.interval.ms": 100, "table.discovery.interval.ms": 500 });
    worker.rest.create("c", &scene.config(config));
    let (mut table, mut other) = (scene.follow("T"), scene.follow("OTHER"));
    table.expect_ddl(&["X", "Y"]);
    table.chain.expected.allows_key_changes = true;
    worker.rest.await_state("T", "REPLICATING");
    let recreate = format!("DROP TABLE APP.T; CREATE COLUMN TABLE APP.T ({COLUMNS})");
    // Each with the end of the DDL topic's text, the further column, and whether the chain must last.
    let lasts = switches.invalid_trigger_blocks_writes;
    let mut announced = 0;
    for (script, announcement, extra, whole) in [
        (
            "ALTER TABLE APP.T ADD (X INTEGER); UPDATE APP.T SET X = ID WHERE ID < 300",
            r#"ADD ("X" INTEGER)"#,
            Some("X"),
            true,
        ),
        (
            "ALTER TABLE APP.T ALTER (X BIGINT); UPDATE APP.T SET X = 5000000000 WHERE ID < 50",
            r#"ALTER ("X" BIGINT NULL)"#,
            Some("X"),
            true,
        ),
        ("RENAME COLUMN APP.T.X TO Y", r#""X" TO "Y""#, Some("Y"), lasts),
        ("ALTER TABLE APP.T DROP (Y)", r#"DROP ("Y")"#, None, lasts),
        ("ALTER TABLE APP.T DROP PRIMARY KEY", "DROP PRIMARY KEY", None, false),
        (
            "DELETE FROM APP.T WHERE ID IN (SELECT ID FROM APP.T GROUP BY ID HAVING COUNT(*) > 1); ALTER TABLE APP.T ADD PRIMARY KEY (ID, MANDT)",
            r#"KEY ("ID", "MANDT")"#,
            None,
            false,
        ),
        ("TRUNCATE TABLE APP.T", r#"TRUNCATE TABLE "APP"."T""#, None, false),
        (&recreate, r#"DROP TABLE "APP"."T""#, None, false),
    ] {
        // A truncation that fires the triggers and shows no time is just so many deletes.
        let as_deletes = script.starts_with("TRUNCATE") && switches.truncate_fires_delete_triggers;
        let whole = whole || as_deletes;
        // Duplicates must not come back before the key does.
        let early = script.starts_with("DELETE");
        let run = || script.split("; ").for_each(|statement| scene.sql(statement));
        if !whole {
            table.expect_reload();
        }
        early.then(run);
        let (writers, earlier_chain) = (Writers::amid_ddl(&scene, TABLES), table.chain.number);
        table.await_more_changes(30);
        let before =
            (if early { earlier_chain } else { table.chain.number }, table.chain.violations.len());
        assert!(early || before.1 == 0, "{:?}", table.chain.violations.first());
        (!early).then(run);
        if !as_deletes {
            let mut seen = 0;
            let is_next = |change: &Value| {
                seen += 1;
                seen > announced && change["ddl"].as_str().unwrap().ends_with(announcement)
            };
            announced = scene.values(&scene.name, is_next).len();
        }
        if !whole {
            table.until("a new chain", |chain| chain.number > before.0);
        }
        table.await_more_changes(100);
        writers.stop();
        // Rows without a key have made-up ones in a compacted topic, which the checker cannot follow.
        if !script.ends_with("DROP PRIMARY KEY") {
            let rows = scene.query_rows("SELECT * FROM APP.T");
            table.until(script, |chain| chain.holds_after(&rows, |image| reshaped(image, extra)));
            // Until such DDL is noticed, the triggers record steps from rows that were not sent.
            if !whole {
                let reload = table.chain.number;
                table.chain.violations.retain(|violation| violation.chain >= reload);
            }
            assert_eq!(table.chain.violations.first(), None, "{script}");
        }
        assert!(!whole || (table.chain.number, table.chain.violations.len()) == before, "{script}");
    }
    other.assert_converges();
    assert_eq!((other.chain.number, other.chain.violations.len()), (1, 0));
    until("one capture for each table", || {
        scene.count("CDC.SPILE_CONTROL") == 2 && scene.count("SYS.TRIGGERS") == 6
    });
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn every_kind_of_ddl_converges_with_the_likelier_switches() {
    survive_every_kind(Switches::default());
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn every_kind_of_ddl_converges_with_the_other_switches() {
    survive_every_kind(Switches {
        invalid_trigger_blocks_writes: false,
        truncate_fires_delete_triggers: true,
        writer_needs_trigger_rights: true,
        truncation_time_needs_catalog_read: true,
        ..Switches::default()
    });
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn keys_only_and_a_table_without_a_key_converge_through_ddl_beside_a_second_connector() {
    let scene = Scene::new(TABLES);
    scene.sql("ALTER TABLE APP.OTHER DROP PRIMARY KEY");
    scene.sql("INSERT INTO APP.OTHER SELECT * FROM APP.OTHER");
    let (writers, worker) = (Writers::amid_ddl(&scene, TABLES), scene.worker());
    worker.rest.create("c", &scene.config(json!({ "capture.keys.only.list": "APP.T" })));
    let second_prefix = format!("{}-second", scene.name);
    worker.rest.create(
        "second",
        &scene.config(json!({ "topic.prefix": second_prefix, "table.include.list": "APP.T" })),
    );
    let (mut keys_only, mut keyless) = (scene.follow("T"), scene.follow("OTHER"));
    let mut full = scene.follow_topic(format!("{second_prefix}.APP.T"), "T");
    keys_only.chain.expected.is_coalesced = true;
    for follower in [&mut keys_only, &mut full] {
        follower.await_more_changes(100);
        follower.expect_ddl(&[]);
    }
    scene.sql("ALTER TABLE APP.T ALTER (NOTE NVARCHAR(3000))");
    scene.values(&scene.name, |change| change["tableChanges"][0]["type"] == "ALTER");
    keys_only.await_more_changes(100);
    writers.stop();
    keyless.assert_complete("c");
    for follower in [&mut keys_only, &mut full] {
        follower.assert_converges();
        assert_eq!(follower.chain.number, 1);
    }
}

#[test]
#[ignore = "needs Java: run cargo xtask test"]
fn an_invalid_trigger_is_repaired_while_kafka_is_down_and_the_connector_is_paused() {
    let mut secure = SecureBroker::start("");
    let scene = Scene::on(&secure.broker.address, &[("T", 2)]);
    let worker = scene.worker();
    worker.rest.create("c", &scene.config(json!({ "capture.check.interval.ms": 3_600_000 })));
    worker.rest.await_state("T", "REPLICATING");
    worker.rest.act(202, "PUT /connectors/c/pause");
    worker.rest.await_state("T", "SUSPENDED");
    secure.broker.kill();
    scene.sql("ALTER TABLE APP.T DROP (NOTE)");
    until("a write that works", || {
        scene.simulator.session().execute("UPDATE APP.T SET VERSION = 1").is_ok()
    });
    secure.broker.start_again().unwrap();
    worker.rest.act(202, "PUT /connectors/c/resume");
    let mut follower = scene.follow("T");
    follower.expect_ddl(&["NOTE"]);
    follower.assert_converges();
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_repair_that_is_not_allowed_is_an_alert_with_its_sql() {
    let scene = Scene::new(&[("T", 2)]);
    let worker = scene.worker();
    worker.rest.create(
        "c",
        &scene.config(json!({ "capture.repair.enabled": false, "message.format": "canal" })),
    );
    worker.rest.await_state("T", "REPLICATING");
    scene.sql("ALTER TABLE APP.T DROP (NOTE)");
    let alert =
        worker.rest.await_table("c", "T", |table| table["alert"].is_object())["alert"].take();
    assert!(mentions(
        &worker.rest.get("/connectors/c/status")["connector"]["trace"],
        "CREATE TRIGGER"
    ));
    assert!(
        worker.rest.metrics().contains("spile_table_alert{connector=\"c\",table=\"APP.T\"} 1\n")
    );
    alert["sql"]
        .as_str()
        .unwrap()
        .split_terminator(";\n")
        .for_each(|statement| scene.sql(statement));
    scene.sql("UPDATE APP.T SET VERSION = 1");
    scene.sql("DROP TABLE APP.T");
    let kinds: Vec<Value> = scene
        .values(&scene.name, |message| message["type"] == "ERASE")
        .iter()
        .map(|message| message["type"].clone())
        .collect();
    assert_eq!(kinds, ["CREATE", "ALTER", "ERASE"]);
    let update =
        scene.values(&scene.topic("T"), |message| message["type"] == "UPDATE").pop().unwrap();
    assert_eq!(update["data"][0].get("NOTE"), None);
}
