//! The console in Chromium. The steps are in tests/peers/console, and leave screenshots in
//! target/tmp.

use std::process::Command;

use serde_json::{Value, json};
use spile_simulator::{Gateway, GatewayOptions, PASSWORD, USER, sample};
use xtask::peers::directory;
use xtask::process::output;

use crate::scene::Scene;
use crate::support::{Worker, merged};

fn drive(scenario: &str, scene: &Scene, worker: &Worker, more: Value) {
    let facts = json!({
        "url": worker.rest.url,
        "spile": env!("CARGO_BIN_EXE_spile"),
        "hana": format!("hdbsql://{USER}:{PASSWORD}@{}", scene.simulator.address()),
        "prefix": scene.name,
        "screenshots": env!("CARGO_TARGET_TMPDIR"),
    });
    let script = directory("console").join(scenario);
    output(Command::new("node").arg(script).arg(merged(facts, more).to_string())).unwrap();
}

#[test]
#[ignore = "needs Kafka, Node and Chromium: run cargo xtask test"]
fn an_operator_does_everything_by_keyboard_and_markup_stays_text() {
    let scene = Scene::new(&[("OTHER", 1)]);
    let logins = "rest.admin.users=admin:pässword\nrest.reader.tokens=only-reads";
    let settings = format!("{}{logins}", scene.settings("a")).replace('ä', r"\u00e4");
    drive("journey.js", &scene, &Worker::start(&settings), json!({}));
}

#[test]
#[ignore = "needs Kafka, Node and Chromium: run cargo xtask test"]
fn the_form_creates_a_connector_of_each_other_class() {
    let (scene, gateway) = (Scene::new(&[]), Gateway::start(GatewayOptions::default()).unwrap());
    sample::install(&scene.simulator).unwrap();
    gateway.install_sample(false);
    drive("classes.js", &scene, &scene.worker(), json!({ "gateway": gateway.url() }));
}

#[test]
#[ignore = "needs Kafka, Node and Chromium: run cargo xtask test"]
fn two_thousand_tables_a_load_and_an_error_fit_a_narrow_window() {
    let scene = Scene::new(&[("SLOW", 3_000), ("BROKEN", 1)]);
    scene.sql("CREATE SCHEMA MANY");
    for number in 0..2_000 {
        scene.sql(&format!("CREATE COLUMN TABLE MANY.T{number:04} (ID INTEGER PRIMARY KEY)"));
    }
    let worker = scene.worker();
    let many = json!({ "table.include.list": "MANY[.].*", "table.include.limit": 2_000, "snapshot.mode": "initial_only" });
    let paused = json!({ "name": "many", "config": scene.config(many), "initial_state": "PAUSED" });
    worker.rest.expect(201, "POST /connectors", &paused);
    let slow = json!({ "snapshot.max.rows.per.second": 20, "snapshot.fetch.size": 20, "capture.repair.enabled": false });
    worker.rest.create("c", &scene.config(slow));
    worker.rest.await_table("c", "SLOW", |table| table["state"] == "LOADING");
    scene.sql("ALTER TABLE APP.BROKEN DROP (NOTE)");
    drive("crowd.js", &scene, &worker, json!({}));
}
