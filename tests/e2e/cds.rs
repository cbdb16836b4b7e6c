//! CDS views: each topic folds to what its view returns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use spile::chain::Rows;
use spile_simulator::sample::cds::{DICTIONARY, activate};
use tempfile::TempDir;

use crate::commands::spile;
use crate::scene::{Follower, Scene, mentions};
use crate::support::{Worker, eventually, merged, until};

const AUTOMATIC: &str = "@Analytics.dataExtraction: { enabled, delta.changeDataCapture.automatic }";
const IN_CLIENT: &str = "i.MANDT = SESSION_CONTEXT('CDS_CLIENT')";
const HEAD: &str = "HEAD h ON h.MANDT = i.MANDT AND h.DOC = i.DOC";

fn run(scene: &Scene, statements: impl IntoIterator<Item = impl AsRef<str>>) {
    let mut session = scene.simulator.session();
    session.execute("SET SCHEMA APP").unwrap();
    for statement in statements {
        session
            .execute(statement.as_ref())
            .unwrap_or_else(|error| panic!("{}: {error}", statement.as_ref()));
    }
}

/// Creates or replaces a view entity.
fn define(scene: &Scene, name: &str, annotations: &str, select: &str, query: &str) {
    let source = format!("{annotations}\ndefine view entity {name} as select from {select}");
    let exists = scene.count(&format!("SYS.VIEWS WHERE VIEW_NAME = '{name}'")) > 0;
    let drop = exists.then(|| format!("DROP VIEW {name}"));
    run(
        scene,
        drop.into_iter()
            .chain(activate((name, name), &source))
            .chain([format!("CREATE VIEW {name} AS {query}")]),
    );
}

/// Three clients have the same keys. LINES has an inner join, a condition on the joined table, and
/// a text in the session's language. STACKED shows its partner's key only from the joined side.
fn scene_of(scene: Scene, items: usize) -> Scene {
    run(&scene, DICTIONARY);
    run(
        &scene,
        [
            "CREATE COLUMN TABLE ITEM (MANDT NVARCHAR(3), ID INTEGER, DOC INTEGER, QTY INTEGER, CHANGED DECIMAL(15,0), PRIMARY KEY (MANDT, ID))",
            "CREATE COLUMN TABLE HEAD (MANDT NVARCHAR(3), DOC INTEGER, PARTNER INTEGER, STATUS INTEGER, PRIMARY KEY (MANDT, DOC))",
            "CREATE COLUMN TABLE NAMES (MANDT NVARCHAR(3), PARTNER INTEGER, LANG NVARCHAR(1), NAME NVARCHAR(20), PRIMARY KEY (MANDT, PARTNER, LANG))",
        ],
    );
    for client in [100, 200, 300] {
        let series = |count| {
            format!(
                "FROM (SELECT GENERATED_PERIOD_START AS N FROM SERIES_GENERATE_INTEGER(1, 0, {count}))"
            )
        };
        run(
            &scene,
            [
                format!(
                    "INSERT INTO ITEM SELECT '{client}', N, MOD(N, 10), {client}, 20200101000000 {}",
                    series(if client == 100 { items } else { 20 })
                ),
                format!("INSERT INTO HEAD SELECT '{client}', N, MOD(N, 4), 1 {}", series(10)),
                format!("INSERT INTO NAMES SELECT '{client}', N, 'D', 'Firma' {}", series(4)),
            ],
        );
    }
    let lines = "item as i inner join head as h on h.doc = i.doc
        association [0..1] to names as _N on _N.partner = h.partner and _N.lang = $session.system_language
        { key i.id, i.doc, i.qty, _N.partner, _N.name } where h.status > 0";
    define(
        &scene,
        "LINES",
        AUTOMATIC,
        lines,
        &format!(
            "SELECT i.MANDT, i.ID, i.DOC, i.QTY, n.PARTNER, n.NAME FROM ITEM i JOIN {HEAD} LEFT OUTER MANY TO ONE JOIN NAMES n \
         ON n.MANDT = i.MANDT AND n.PARTNER = h.PARTNER AND n.LANG = SESSION_CONTEXT('LOCALE_SAP') WHERE {IN_CLIENT} AND h.STATUS > 0"
        ),
    );
    define(
        &scene,
        "STACKED",
        AUTOMATIC,
        "lines { key id as line, doc, partner, name } where qty > 2",
        "SELECT MANDT, ID AS LINE, DOC, PARTNER, NAME FROM LINES WHERE QTY > 2",
    );
    define(
        &scene,
        "PLAIN",
        AUTOMATIC,
        "item { key id, qty }",
        &format!("SELECT MANDT, ID, QTY FROM ITEM i WHERE {IN_CLIENT}"),
    );
    scene
}

fn config(scene: &Scene, views: &str, changes: Value) -> Value {
    let mut config = scene.config(json!({
        "connector.class": "SapCdsConnector",
        "cds.include.list": views,
        "cds.language": "D",
        "cds.check.interval.ms": 300,
        "abap.clients": "100,200",
        "capture.check.interval.ms": 100,
        "capture.purge.interval.ms": 50,
        "capture.retention.ms": 0,
    }));
    config.as_object_mut().unwrap().remove("table.include.list");
    merged(config, changes)
}

#[track_caller]
fn assert_folds_to(scene: &Scene, follower: &mut Follower, rows: &str) {
    let mut session = scene.simulator.session();
    session.execute("SET 'LOCALE_SAP' = 'D'").unwrap();
    let of_client = |client| {
        session.execute(&format!("SET 'CDS_CLIENT' = '{client}'")).unwrap();
        Rows::from(session.query_with_names(&format!("SELECT * FROM APP.{rows}")).unwrap())
    };
    let [first, second] = [100, 200].map(of_client);
    let columns = first.columns.max(second.columns);
    follower.assert_holds(&Rows { columns, values: [first.values, second.values].concat() });
}

/// The state of each view after a verification.
fn verify(worker: &Worker) -> Vec<Value> {
    let begun = worker
        .rest
        .try_send("POST /connectors/c/verifications", &[("content-type", "application/json")], "{}")
        .unwrap()
        .json();
    let path = format!("/connectors/c/verifications/{}", begun["id"].as_str().unwrap());
    let done = eventually("the verification", || {
        Some(worker.rest.get(&path)).filter(|now| now["done"] == true)
    });
    done["tables"].as_array().unwrap().iter().map(|table| table["state"].clone()).collect()
}

fn triggers(scene: &Scene) -> usize {
    scene.count("SYS.TRIGGERS")
}

fn random_change(random: &mut StdRng) -> String {
    let mut below = |limit| random.random_range(0..limit);
    let (client, id, doc, partner, small) =
        (100 + 100 * below(3), below(60), below(12), below(6), below(5));
    let own = format!("WHERE MANDT = '{client}' AND");
    match below(14) {
        0 | 1 => format!("INSERT INTO ITEM VALUES ('{client}', {id}, {doc}, {small}, 0)"),
        2 => format!("DELETE FROM ITEM {own} ID = {id}"),
        3 => format!("UPDATE ITEM SET QTY = {small}, DOC = {doc} {own} ID = {id}"),
        4 => format!("UPDATE ITEM SET ID = {} {own} ID = {id}", below(60)),
        5 | 6 => format!("INSERT INTO HEAD VALUES ('{client}', {doc}, {partner}, 1)"),
        7 => format!("DELETE FROM HEAD {own} DOC = {doc}"),
        8 => format!("UPDATE HEAD SET STATUS = {small}, PARTNER = {partner} {own} DOC = {doc}"),
        9 => format!("UPDATE HEAD SET DOC = {} {own} DOC = {doc}", below(12)),
        10 | 11 => format!(
            "INSERT INTO NAMES VALUES ('{client}', {partner}, '{}', 'n{id}')",
            ["D", "E"][below(2)]
        ),
        12 => format!("DELETE FROM NAMES {own} PARTNER = {partner}"),
        _ => format!("UPDATE NAMES SET NAME = 'm{id}' {own} PARTNER = {partner}"),
    }
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn under_random_changes_and_kills_each_topic_folds_to_its_view() {
    const VIEWS: [&str; 3] = ["LINES", "STACKED", "PLAIN"];
    let scene = scene_of(Scene::new(&[]), 50);
    let (mut random, mut session) = (StdRng::seed_from_u64(7), scene.simulator.session());
    session.execute("SET SCHEMA APP").unwrap();
    // Some changes run into a key that is taken.
    let mut change =
        |count| (0..count).for_each(|_| drop(session.execute(&random_change(&mut random))));
    let mut worker = scene.worker();
    worker.rest.create(
        "c",
        &config(&scene, "Lines, app.stacked,PLAIN", json!({ "capture.page.size": 16 })),
    );
    let mut followers = VIEWS.map(|view| scene.follow(view));
    for round in 0..6 {
        let wanted = followers[0].chain.changes + 30;
        followers[0].until("more changes", |chain| {
            change(15);
            chain.changes >= wanted
        });
        if round % 2 == 0 {
            drop(worker);
            change(50);
            worker = scene.worker();
        }
        for (follower, view) in followers.iter_mut().zip(VIEWS) {
            assert_folds_to(&scene, follower, view);
            assert_eq!(follower.chain.violations.first(), None);
        }
    }
    assert_eq!(triggers(&scene), 9);
    change(50);
    assert_eq!(verify(&worker), ["EQUAL"; 3]);
    until("the shared log to be purged", || scene.count(&scene.log("c", "ITEM")) == 0);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_joined_change_reaches_every_row_and_a_lost_client_deletes_none() {
    let scene = scene_of(Scene::new(&[]), 12_000);
    run(&scene, ["UPDATE ITEM SET DOC = 1"]);
    let worker = scene.worker();
    worker.rest.create("c", &config(&scene, "LINES", json!({})));
    let mut lines = scene.follow("LINES");
    assert_folds_to(&scene, &mut lines, "LINES");

    // As after a silent reconnect: the client's SET has no effect, once.
    let armed = Arc::new(AtomicBool::new(true));
    let hook = Arc::clone(&armed);
    scene.simulator.intercept(move |sql| {
        (sql.starts_with("SET 'CDS_CLIENT' = '100'") && hook.swap(false, Ordering::Relaxed))
            .then(|| "SET 'OTHER' = '1'".into())
    });
    run(&scene, ["UPDATE NAMES SET NAME = 'Neu' WHERE MANDT = '100'"]);
    assert_folds_to(&scene, &mut lines, "LINES");
    assert_eq!((lines.chain.changes, armed.load(Ordering::Relaxed)), (12_000, false));
    run(&scene, ["DELETE FROM HEAD WHERE MANDT = '100'"]);
    assert_folds_to(&scene, &mut lines, "LINES");
    assert_eq!(lines.chain.changes, 24_000);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn views_outlast_new_definitions_truncations_and_each_other() {
    let scene = scene_of(Scene::new(&[]), 30);
    let worker = scene.worker();
    worker.rest.create("c", &config(&scene, "LINES,PLAIN", json!({})));
    let [mut lines, mut plain] = ["LINES", "PLAIN"].map(|view| scene.follow(view));
    assert_folds_to(&scene, &mut lines, "LINES");
    assert_folds_to(&scene, &mut plain, "PLAIN");

    // A suspended view keeps the shared log from being purged.
    worker.rest.order("PLAIN", "suspend", "SUSPENDED");
    for round in 0..3 {
        run(
            &scene,
            [
                format!("UPDATE ITEM SET QTY = {round} WHERE ID < 5"),
                format!("UPDATE HEAD SET STATUS = 2 + {round}"),
            ],
        );
        assert_folds_to(&scene, &mut lines, "LINES");
        until("the other log to be purged", || scene.count(&scene.log("c", "HEAD")) == 0);
    }
    assert_eq!(scene.count(&scene.log("c", "ITEM")), 45);
    run(&scene, ["ALTER TABLE ITEM ADD (NOTE NVARCHAR(5))", "TRUNCATE TABLE NAMES"]);
    assert_folds_to(&scene, &mut lines, "LINES");
    worker.rest.order("PLAIN", "resume", "REPLICATING");
    assert_folds_to(&scene, &mut plain, "PLAIN");

    worker.rest.order("LINES", "stop", "STOPPED");
    plain.expect_ddl(&["DOC", "STATUS"]);
    until("only the shared triggers to be left", || triggers(&scene) == 3);
    define(
        &scene,
        "PLAIN",
        AUTOMATIC,
        "item as i inner join head as h on h.doc = i.doc { key id, qty, i.doc, status } where id > 2",
        &format!(
            "SELECT i.MANDT, ID, QTY, i.DOC, STATUS FROM ITEM i JOIN {HEAD} WHERE {IN_CLIENT} AND ID > 2"
        ),
    );
    let ddl =
        scene.values(&scene.name, |value| mentions(&value["ddl"], "ALTER VIEW")).pop().unwrap();
    assert!(
        mentions(&ddl["ddl"], "ID > 2") && ddl.to_string().contains(r#""name":"STATUS""#),
        "{ddl}"
    );
    assert_folds_to(&scene, &mut plain, "PLAIN");
    run(&scene, ["UPDATE HEAD SET STATUS = 5"]);
    assert_folds_to(&scene, &mut plain, "PLAIN");

    drop(worker);
    define(
        &scene,
        "PLAIN",
        AUTOMATIC,
        "item { key id, qty, doc, 5 as status }",
        &format!("SELECT MANDT, ID, QTY, DOC, 5 AS STATUS FROM ITEM i WHERE {IN_CLIENT}"),
    );
    let _worker = scene.worker();
    assert_folds_to(&scene, &mut plain, "PLAIN");
    until("the joined table's triggers to go", || triggers(&scene) == 3);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn by_element_needs_no_triggers_and_detects_recent_deletes() {
    let scene = scene_of(Scene::new(&[]), 10);
    let annotations = "@Analytics.dataExtraction: { enabled, filter: [{ viewElement: 'Id', operator: #BETWEEN, value: '1', highValue: '7' },
        { viewElement: 'Id', value: '9' }, { viewElement: 'Id', operator: #NOT_EQ, value: '6' }],
        delta.byElement: { name: 'Changed', maxDelayInSeconds: 600, detectDeletedRecords, ignoreDeletionAfterDays: 30 } }";
    define(
        &scene,
        "STAMPED",
        annotations,
        "item { key id, qty, changed }",
        &format!("SELECT MANDT, ID, QTY, CHANGED FROM ITEM i WHERE {IN_CLIENT}"),
    );
    let worker = scene.worker();
    worker.rest.create(
        "c",
        &config(
            &scene,
            "STAMPED",
            json!({ "cds.element.interval.ms": 50, "cds.deletes.interval.ms": 1 }),
        ),
    );
    let (mut stamped, rows) =
        (scene.follow("STAMPED"), "STAMPED WHERE ID IN (1, 2, 3, 4, 5, 7, 9)");
    assert_folds_to(&scene, &mut stamped, rows);
    let late = jiff::Timestamp::now() - Duration::from_secs(300);
    run(
        &scene,
        [format!(
            "UPDATE ITEM SET QTY = 1, CHANGED = {} WHERE ID > 2",
            late.strftime("%Y%m%d%H%M%S")
        )],
    );
    assert_folds_to(&scene, &mut stamped, rows);
    assert_eq!(verify(&worker), ["EQUAL"]);

    // The row with the old stamp is archived, and stays in the topic.
    run(
        &scene,
        [
            "CREATE COLUMN TABLE KEPT (MANDT NVARCHAR(3), ID INTEGER, QTY INTEGER, CHANGED DECIMAL(15,0))",
            "INSERT INTO KEPT SELECT MANDT, ID, QTY, CHANGED FROM ITEM WHERE ID IN (1, 2, 4, 5, 7, 9)",
            "DELETE FROM ITEM WHERE ID IN (1, 3)",
        ],
    );
    assert_folds_to(&scene, &mut stamped, "KEPT WHERE MANDT = SESSION_CONTEXT('CDS_CLIENT')");
    assert_eq!((stamped.chain.changes, triggers(&scene)), (12, 0));
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn validation_explains_a_view_and_the_load_types_differ() {
    let scene = scene_of(Scene::new(&[]), 10);
    define(
        &scene,
        "TOTALS",
        AUTOMATIC,
        "item { key doc, sum(qty) as qty } group by doc",
        &format!(
            "SELECT MANDT, DOC, SUM(QTY) AS QTY FROM ITEM i WHERE {IN_CLIENT} GROUP BY MANDT, DOC"
        ),
    );
    define(
        &scene,
        "DATED",
        AUTOMATIC,
        "item { key id }",
        "SELECT MANDT, ID FROM ITEM WHERE SESSION_CONTEXT('USER_DATE') > '0'",
    );
    define(&scene, "ON_DATED", AUTOMATIC, "dated { key id }", "SELECT MANDT, ID FROM DATED");
    let worker = scene.worker();
    for (views, changes, expected) in [
        ("TOTALS", json!({}), "TOTALS:2:58: An aggregate makes one row of many. Capture the rows"),
        ("PLAIN", json!({ "abap.clients": "" }), "List the clients to capture in abap.clients"),
        ("ON_DATED", json!({}), "reads the session variable USER_DATE"),
        ("LINES", json!({ "column.exclude.list": ".*DOC" }), "The element DOC is needed"),
        ("PLAN", json!({}), "no active CDS source"),
        ("ITEM", json!({}), "It is a table"),
    ] {
        let config = merged(config(&scene, views, changes), json!({ "name": "c" }));
        let answer = worker.rest.expect(
            200,
            "PUT /connector-plugins/SapCdsConnector/config/validate",
            &config,
        );
        assert!(answer["error_count"] == 1 && answer.to_string().contains(expected), "{expected}");
    }

    worker
        .rest
        .create("once", &config(&scene, "TOTALS", json!({ "snapshot.mode": "initial_only" })));
    assert_folds_to(&scene, &mut scene.follow("TOTALS"), "TOTALS");
    assert_eq!(triggers(&scene), 0);
    worker.rest.create("c", &config(&scene, "PLAIN", json!({ "snapshot.mode": "no_data" })));
    worker.rest.await_state("PLAIN", "REPLICATING");
    run(&scene, ["DELETE FROM ITEM WHERE MANDT = '200' AND ID = 3"]);
    let first = scene.values(&scene.topic("PLAIN"), |_| true).remove(0);
    assert_eq!(
        (&first["op"], &first["before"]),
        (&json!("d"), &json!({ "MANDT": "200", "ID": 3, "QTY": 200 }))
    );
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn an_amount_is_known_by_the_column_that_it_shows() {
    let scene = Scene::new(&[]);
    spile_simulator::sample::install(&scene.simulator).unwrap();
    let source = format!(
        "{AUTOMATIC} define view entity Orders as select from vbak {{ key vbeln, netwr as Net, waerk as Unit }}"
    );
    let statements = [
        "SET SCHEMA SAPHANADB",
        "UPDATE VBAK SET NETWR = 12.34, WAERK = 'JPY'",
        "CREATE VIEW ORDERS AS SELECT MANDT, VBELN, NETWR AS NET, WAERK AS UNIT FROM VBAK",
    ];
    run(
        &scene,
        statements.map(String::from).into_iter().chain(activate(("ORDERS", "ORDERS"), &source)),
    );
    let worker = scene.worker();
    let undecided = config(&scene, "ORDERS", json!({}));
    let refusal = worker.rest.expect(400, "PUT /connectors/c/config", &undecided);
    assert!(mentions(&refusal["message"], "NET is an amount"), "{refusal}");
    worker.rest.create("c", &merged(undecided, json!({ "abap.values": "typed" })));
    let first = scene.values(&format!("{}.SAPHANADB.ORDERS", scene.name), |_| true).remove(0);
    assert_eq!(first["after"]["NET"].as_str().unwrap().parse(), Ok(1234.0));
}

#[test]
fn plan_and_doctor_take_sources_from_files() {
    let (scene, directory) = (scene_of(Scene::on("", &[]), 10), TempDir::new().unwrap());
    run(&scene, ["DROP TABLE DDDDLSRC"]);
    let source =
        format!("{AUTOMATIC} define view entity Plain as select from item {{ key id, qty }}");
    let utf16 = "\u{feff}".encode_utf16().chain(source.encode_utf16()).flat_map(u16::to_le_bytes);
    std::fs::write(directory.path().join("plain.ddls.asddls"), utf16.collect::<Vec<_>>()).unwrap();
    let file = directory.path().join("cds.json");
    let changes = json!({ "cds.source.path": directory.path(), "abap.clients": "100,900" });
    std::fs::write(
        &file,
        json!({ "name": "c", "config": config(&scene, "APP.PLAIN", changes) }).to_string(),
    )
    .unwrap();
    let printed = |command| xtask::process::output(spile(&[command]).arg(&file)).unwrap();
    let (plan, doctor) = (printed("plan"), printed("doctor"));
    for expected in
        ["keys of ITEM", r#"GRANT SELECT ON "APP"."PLAIN""#, r#"GRANT TRIGGER ON "APP"."ITEM""#]
    {
        assert!(plan.contains(expected), "{expected} is missing from {plan}");
    }
    assert!(
        doctor.contains("no rows in the client 900") && !doctor.contains("client 100"),
        "{doctor}"
    );
}

#[test]
fn check_exits_by_the_worst_verdict() {
    let directory = TempDir::new().unwrap();
    for (name, source) in [
        ("top", format!("{AUTOMATIC} define view top as select from low {{ key id }}")),
        ("low", "define view low as select from item { key id }".into()),
        (
            "sum",
            "define view low as select from item\n{ key id, sum(qty) as total } group by id".into(),
        ),
        ("cut", "define view low as select from item {".into()),
    ] {
        std::fs::write(directory.path().join(name), source).unwrap();
    }
    for (arguments, code, expected) in [
        ("top low", 0, "ITEM (ID) -> ID  [derived]"),
        ("top sum", 1, "sum:2:11: error: An aggregate"),
        ("top sum --json", 1, r#""verdict": "loads_only""#),
        ("low", 1, "Add @Analytics.dataExtraction.enabled"),
        ("top cut", 2, "cut:1:37: error: This { is never closed"),
        ("none", 2, "It cannot be read"),
    ] {
        let output = spile(&["cds", "check"])
            .args(arguments.split(' '))
            .current_dir(&directory)
            .output()
            .unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(
            output.status.code() == Some(code) && printed.contains(expected),
            "{arguments}: {printed}"
        );
    }
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_search_finds_views_with_their_labels() {
    let scene = scene_of(Scene::new(&[]), 1);
    let annotations = format!("@EndUserText.label: 'Order heads'\n{AUTOMATIC}");
    define(&scene, "HEADS", &annotations, "head { key doc }", "SELECT MANDT, DOC FROM HEAD");
    let route = "POST /connector-plugins/SapCdsConnector/tables?search=hea";
    let found = scene.worker().rest.expect(200, route, &config(&scene, "", json!({})));
    assert_eq!(
        found["tables"],
        json!([{ "table": "APP.HEADS", "pattern": "APP.HEADS", "description": "Order heads", "rows": null }])
    );
}
