//! The ABAP dictionary, and columns that are renamed while nothing streams.

use serde_json::{Value, json};
use spile_api::{Found, Host};
use spile_simulator::sample;
use tempfile::TempDir;

use crate::commands::spile;
use crate::scene::{Scene, mentions};
use crate::support::merged;

const CLASSES: [&str; 2] = ["HanaTriggerConnector", "HanaLogConnector"];

fn with_sample(scene: Scene) -> Scene {
    sample::install(&scene.simulator).unwrap();
    scene.sql("DELETE FROM SAPHANADB.VBAK");
    scene.sql(
        "INSERT INTO SAPHANADB.VBAK (MANDT, VBELN, ERDAT, ERZET, NETWR, WAERK) \
         SELECT '100', '1', '20240229', '240000', 123.45, 'JPY' FROM DUMMY \
         UNION ALL SELECT '200', '2', '00000000', '000000', 123.45, 'KWD' FROM DUMMY",
    );
    scene
}

fn config(scene: &Scene, changes: Value) -> Value {
    let base = json!({ "table.include.list": "SAPHANADB.VBAK", "time.precision.mode": "sql" });
    scene.config(merged(base, changes))
}

fn of_class(class: &str) -> Value {
    merged(
        json!({ "connector.class": class }),
        match class {
            "HanaLogConnector" => json!({ "log.source": "none" }),
            _ => json!({}),
        },
    )
}

fn run(scene: &Scene, command: &str, changes: Value) -> std::process::Output {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("c.json");
    std::fs::write(&file, json!({ "name": "c", "config": config(scene, changes) }).to_string())
        .unwrap();
    spile(&[command, "--json"]).arg(&file).output().unwrap()
}

/// The values that `spile try` shows, or its complaint.
fn tried(scene: &Scene, changes: Value) -> Result<Vec<Value>, String> {
    let output = run(scene, "try", changes);
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    match output.status.success() {
        true => Ok(lines.map(|line| line.unwrap()["value"].take()).collect()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn summary(event: &Value) -> String {
    ["MANDT", "ERDAT", "ERZET", "NETWR"]
        .map(|name| event["after"][name].as_str().unwrap_or("NULL"))
        .join(" ")
}

#[track_caller]
fn assert_refused(scene: &Scene, changes: Value, expected: &str) {
    let complaint = tried(scene, changes).unwrap_err();
    assert!(complaint.contains(expected), "{complaint}");
}

#[test]
fn the_dictionary_decides_types_clients_descriptions_and_refusals() {
    let scene = with_sample(Scene::on("", &[("T", 1)]));
    let rows = |changes| tried(&scene, changes).unwrap().iter().map(summary).collect::<Vec<_>>();
    // Neither an inactive version nor an include counts as a field.
    scene.sql("INSERT INTO SAPHANADB.DD03L (TABNAME, FIELDNAME, AS4LOCAL, DATATYPE) VALUES ('VBAK', 'VBELN', 'N', 'CURR')");
    scene.sql("INSERT INTO SAPHANADB.DD03L (TABNAME, FIELDNAME, KEYFLAG, PRECFIELD) VALUES ('VBAK', '.INCLUDE', 'X', 'PART')");
    scene.sql("UPDATE SAPHANADB.DD03L SET REFTABLE = 'PART' WHERE TABNAME = 'VBAK' AND FIELDNAME = 'NETWR'");
    for class in CLASSES {
        assert_refused(&scene, of_class(class), "abap.values: SAPHANADB.VBAK: NETWR is an amount");
        assert_eq!(
            rows(merged(of_class(class), json!({ "abap.values": "typed" }))),
            ["100 2024-02-29 24:00:00 12345.00000", "200 NULL 00:00:00 12.34500"]
        );
    }
    assert_eq!(
        rows(json!({ "abap.values": "stored", "abap.clients": "200, 300" })),
        ["200 00000000 000000 123.45"]
    );

    let report = run(&scene, "doctor", json!({}));
    assert!(
        !report.status.success()
            && String::from_utf8_lossy(&report.stdout).contains("NETWR is an amount")
    );

    let described = json!({ "abap.values": "typed", "value.converter.schemas.enable": true });
    let row = tried(&scene, described).unwrap()[0]["schema"]["fields"][1].take();
    let (amount, parameters) = (&row["fields"][7], &row["fields"][7]["parameters"]);
    assert_eq!([&row["doc"], &amount["doc"]], ["Sales orders", "Net value"]);
    assert_eq!(
        *parameters,
        json!({ "abap.type": "CURR", "abap.currency": "WAERK", "abap.amount": "corrected" })
    );

    let replaced = json!({ "table.include.list": "SAPHANADB.MSEG" });
    assert_refused(
        &scene,
        replaced.clone(),
        "NSDM_V_MSEG in place of this table, which may be empty or out of date. Capture MATDOC",
    );
    assert_eq!(
        tried(&scene, merged(replaced, json!({ "abap.replaced.include.list": ".*MSEG" }))),
        Ok(vec![])
    );
    assert_refused(
        &scene,
        json!({ "table.include.list": "APP.T", "abap.clients": "100" }),
        "abap.clients needs the ABAP dictionary",
    );
    scene.sql("UPDATE SAPHANADB.DD03L SET REFTABLE = 'T001' WHERE FIELDNAME = 'NETWR'");
    assert_refused(
        &scene,
        json!({ "abap.values": "typed" }),
        "NETWR has its currency in T001.WAERK",
    );
}

#[test]
fn each_missing_grant_refuses_only_what_needs_it() {
    let scene = with_sample(Scene::on("", &[]));
    scene.sql("CREATE USER READER PASSWORD Reader123 NO FORCE_FIRST_PASSWORD_CHANGE");
    let grant = |table: &str| scene.sql(&format!("GRANT SELECT ON SAPHANADB.{table} TO READER"));
    let reader = json!({ "database.user": "READER", "database.password": "Reader123" });
    let typed = merged(reader.clone(), json!({ "abap.values": "typed" }));
    grant("VBAK");
    // It shows in the catalog, and cannot be read.
    scene.sql("GRANT INSERT ON SAPHANADB.DD03L TO READER");
    assert_eq!(tried(&scene, reader).unwrap().len(), 2);
    assert_refused(&scene, typed.clone(), "Grant SELECT on DD03L");
    grant("DD03L");
    assert_refused(&scene, typed.clone(), "Grant SELECT on TCURX");
    grant("TCURX");
    assert_eq!(tried(&scene, typed).unwrap()[0]["after"]["NETWR"], "12345.00000");
}

#[tokio::test]
async fn tables_are_found_by_name_and_description_whether_selected_or_not() {
    let scene = with_sample(Scene::on("", &[("ORDERS", 3)]));
    scene.sql("INSERT INTO SAPHANADB.DD02T (TABNAME, DDTEXT) VALUES ('STRUCTURE', 'Sales orders on screen')");
    for (class, plugin) in
        CLASSES.into_iter().zip([&spile_hana_trigger::PLUGIN, &spile_hana_log::PLUGIN])
    {
        let given = config(&scene, of_class(class));
        let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
        let properties =
            given.as_object().unwrap().iter().map(|(name, value)| (name.clone(), text(value)));
        let connector = (plugin.configure)(&properties.collect(), &Host::default()).unwrap();
        for (search, expected) in [
            (
                "orders",
                "APP.ORDERS  3|SAPHANADB.VBAK Sales orders 2|SAPHANADB.VBAP Items of sales orders",
            ),
            (" BANK  supplier ", "SAPHANADB.LFBK Bank accounts of suppliers 40"),
            ("AUFTRÄGE", "SAPHANADB.VBAK Kundenaufträge 2"),
            ("saphanadb.lfa", "SAPHANADB.LFA1 Suppliers 40"),
            ("s_les", ""),
            ("%' OR '1'='1", ""),
        ] {
            let line = |Found { table, description, rows }| {
                format!("{table} {} {}", description.unwrap_or_default(), rows.unwrap())
            };
            let found = connector
                .browse(search)
                .await
                .unwrap()
                .into_iter()
                .map(line)
                .collect::<Vec<_>>()
                .join("|");
            assert!(
                found.starts_with(expected)
                    && found.split('|').count() == expected.split('|').count()
                    && found.is_empty() == expected.is_empty(),
                "{search}: {found}"
            );
        }
        assert!(connector.browse("").await.unwrap().len() > sample::TABLES.len());
    }
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_worker_demands_the_choice_and_keeps_to_it_through_ddl() {
    let scene = with_sample(Scene::new(&[]));
    let worker = scene.worker();
    for (class, name) in CLASSES.into_iter().zip(["a", "b"]) {
        let prefix = format!("{}{name}", scene.name);
        let given = json!({ "topic.prefix": prefix, "abap.clients": "100", "capture.check.interval.ms": 100 });
        let mut given = config(&scene, merged(given, of_class(class)));
        if name == "b" {
            given.as_object_mut().unwrap().remove("capture.check.interval.ms");
            given["sweep.interval.ms"] = 200.into();
        }
        let refusal = worker.rest.expect(400, &format!("PUT /connectors/{name}/config"), &given);
        assert!(mentions(&refusal["message"], "abap.values"), "{refusal}");
        worker.rest.create(name, &merged(given, json!({ "abap.values": "typed" })));
        let loaded = scene.values(&format!("{prefix}.SAPHANADB.VBAK"), |_| true);
        assert_eq!(summary(&loaded[0]), "100 2024-02-29 24:00:00 12345.00000");
        let table = scene.values(&prefix, |_| true)[0]["tableChanges"][0]["table"].take();
        assert_eq!(
            [&table["comment"], &table["columns"][2]["comment"]],
            ["Sales orders", "Day of creation"]
        );
    }
    scene.sql("INSERT INTO SAPHANADB.DD03L (TABNAME, FIELDNAME, POSITION, DATATYPE, REFTABLE, REFFIELD) VALUES ('VBAK', 'ZZTAX', '0099', 'CURR', 'VBAK', 'WAERK')");
    scene.sql("ALTER TABLE SAPHANADB.VBAK ADD (ZZTAX DECIMAL(13,2))");
    scene.sql("UPDATE SAPHANADB.VBAK SET ZZTAX = 0.07");
    for name in ["a", "b"] {
        let topic = format!("{}{name}.SAPHANADB.VBAK", scene.name);
        let events = scene.values(&topic, |event| !event["after"]["ZZTAX"].is_null());
        assert_eq!(events.last().unwrap()["after"]["ZZTAX"], "7.00000");
        assert!(events.iter().all(|event| event["after"]["MANDT"] == "100"));
    }
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_column_that_is_renamed_while_no_worker_runs_stays_hidden() {
    let once = json!({ "snapshot.mode": "initial_only" });
    for (setting, hidden, more, state) in [
        ("column.mask.with.3.chars", json!("***"), once.clone(), "LOADED"),
        ("column.exclude.list", Value::Null, once, "LOADED"),
        ("column.exclude.list", Value::Null, of_class(CLASSES[1]), "REPLICATING"),
    ] {
        let scene = Scene::new(&[("T", 1)]);
        let worker = scene.worker();
        worker.rest.create("c", &scene.config(merged(json!({ setting: "APP.T.NOTE" }), more)));
        worker.rest.await_state("T", state);
        drop(worker);
        scene.sql("RENAME COLUMN APP.T.NOTE TO REMARK");
        scene.sql("UPDATE APP.T SET VERSION = 5");
        let worker = scene.worker();
        if state == "LOADED" {
            worker.rest.act(202, "POST /connectors/c/tables/APP.T/load");
        }
        let error = worker.rest.await_state("T", "FAILED")["error"].take();
        assert!(mentions(&error["remedy"], &format!("(NOTE|REMARK) in {setting}")), "{error}");
        worker.rest.expect(
            200,
            "PATCH /connectors/c/config",
            &json!({ setting: "APP.T.(NOTE|REMARK)" }),
        );
        let events = scene.values(&scene.topic("T"), |event| event["after"]["VERSION"] == 5);
        assert_eq!(events.last().unwrap()["after"]["REMARK"], hidden);
    }
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn an_excluded_column_that_is_renamed_in_the_stream_stops_its_table() {
    let scene = Scene::new(&[("T", 1)]);
    let worker = scene.worker();
    worker.rest.create(
        "c",
        &scene.config(
            json!({ "column.exclude.list": "APP.T.NOTE", "capture.check.interval.ms": 100 }),
        ),
    );
    worker.rest.await_state("T", "REPLICATING");
    scene.sql("RENAME COLUMN APP.T.NOTE TO REMARK");
    assert!(mentions(&worker.rest.await_state("T", "FAILED")["error"]["remedy"], "(NOTE|REMARK)"));
    scene.sql("UPDATE APP.T SET VERSION = 5");
    worker.rest.expect(
        200,
        "PATCH /connectors/c/config",
        &json!({ "column.exclude.list": "APP.T.(NOTE|REMARK)" }),
    );
    let events = scene.values(&scene.topic("T"), |event| event["after"]["VERSION"] == 5);
    assert!(events.iter().all(|event| event["after"].get("REMARK").is_none()));
}
