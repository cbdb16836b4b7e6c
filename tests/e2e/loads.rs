//! How loads are split, limited, retried and reported, and what idle tables cost.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::scene::{Scene, mentions};
use crate::support::{Proxy, Worker, until};
use crate::writers::Writers;

pub fn closed_window() -> String {
    let hour = (jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).hour() + 12) % 24;
    format!("{hour}:00-{hour}:30")
}

fn is_page(sql: &str) -> bool {
    sql.contains("UNION ALL SELECT o.")
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn parallel_chunks_start_with_the_largest_table_and_none_is_repeated_or_left_out() {
    const TABLES: &[(&str, usize)] = &[("A_SMALL", 600), ("LARGE", 12_000)];
    let scene = Scene::new(TABLES);
    let writers = Writers::start(&scene, TABLES);
    let (tickets, gate) = mpsc::channel::<bool>();
    let (gate, pages) = (Mutex::new(gate), Arc::new(Mutex::new(Vec::new())));
    let seen = Arc::clone(&pages);
    scene.simulator.intercept(move |sql| {
        is_page(sql).then(|| seen.lock().unwrap().push(sql.contains("\"LARGE\"")))?;
        let overloaded =
            "DO BEGIN SIGNAL SQL_ERROR_CODE 10099 SET MESSAGE_TEXT = 'Allocation failed'; END";
        (gate.lock().unwrap().recv() == Ok(false)).then(|| overloaded.into())
    });
    let mut worker = scene.worker();
    let config = json!({ "snapshot.max.threads": 3, "snapshot.fetch.size": 64, "notification.enabled.channels": "sink", "notification.sink.topic.name": format!("{}-notes", scene.name) });
    worker.rest.create("c", &scene.config(config));
    let load =
        worker.rest.await_table("c", "LARGE", |table| {
            table["load"]["chunks"]["reading"].as_u64() > Some(1)
        })["load"]
            .take();
    assert!(
        load["chunks"]["waiting"].as_u64() > Some(0)
            && load["expected_rows"].as_u64() > Some(11_000),
        "{load}"
    );

    (0..60).for_each(|_| tickets.send(true).unwrap());
    let table =
        worker.rest.await_table("c", "LARGE", |table| table["rows_loaded"].as_u64() > Some(1500));
    assert!(table["state"] == "LOADING" && table["load"]["seconds_left"].is_u64(), "{table}");
    assert!(worker.rest.metrics().contains(
        "spile_table_load_chunks{connector=\"c\",state=\"reading\",table=\"APP.LARGE\"}"
    ));
    assert!(pages.lock().unwrap().iter().rev().take(30).all(|large| *large));
    (0..3).for_each(|_| tickets.send(false).unwrap());
    until("a failed chunk", || worker.process.log().contains("Reading a chunk"));
    assert!(
        worker.rest.metrics().contains("spile_task_restarts_total{connector=\"c\",task=\"0\"} 0\n")
    );

    drop(worker);
    drop(tickets);
    worker = scene.worker();
    worker.rest.await_state("A_SMALL", "REPLICATING");
    let loaded = worker.rest.await_state("LARGE", "REPLICATING");
    writers.stop();
    let mut follower = scene.follow("LARGE");
    follower.assert_complete("c");
    assert_eq!(
        (&loaded["chain"], &loaded["rows_loaded"]),
        (&json!(1), &json!(follower.chain.reads))
    );
    let notes = scene.values(&format!("{}-notes", scene.name), |note| note["type"] == "COMPLETED");
    let scan = notes
        .iter()
        .find(|note| {
            note["type"] == "TABLE_SCAN_COMPLETED"
                && note["additional_data"]["scanned_collection"] == "APP.LARGE"
        })
        .unwrap();
    assert_eq!(scan["additional_data"]["total_rows_scanned"], follower.chain.reads.to_string());
    assert!(
        notes[0]["type"] == "STARTED"
            && notes.iter().any(|note| note["additional_data"]["seconds_left"].is_string())
    );
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_distant_database_is_loaded_and_streamed_over_several_connections() {
    let scene = Scene::new(&[("T", 4000)]);
    let proxy = Proxy::to(scene.simulator.address());
    proxy.delay(Duration::from_millis(15));
    let (sender, spans) = mpsc::channel();
    scene.simulator.intercept(move |sql| {
        sql.contains("l.SEQ <=")
            .then(|| sender.send(sql.ends_with("(IGNORE_PLAN_CACHE)")))
            .and(None)
    });
    let worker = scene.worker();
    let settings =
        json!({ "database.port": proxy.port, "snapshot.fetch.size": 32, "capture.page.size": 100 });
    worker.rest.create("c", &scene.config(settings));
    worker.rest.await_table("c", "T", |table| table["load"]["chunks"]["reading"] == 4);
    scene.sql("UPDATE APP.T SET ID = ID + 2, VERSION = 1");
    scene.follow("T").assert_complete("c");
    assert_eq!(spans.try_iter().collect::<Vec<_>>(), [true; 38]);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn readers_of_one_database_are_capped_across_connectors() {
    let scene = Scene::new(&[("T", 4000), ("U", 4000)]);
    let (inside, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let (peak, session) = (Arc::clone(&most), Mutex::new(scene.simulator.session()));
    scene.simulator.intercept(move |sql| {
        if is_page(sql) {
            peak.fetch_max(inside.fetch_add(1, SeqCst) + 1, SeqCst);
            // Some work, so that pages overlap if they may.
            session.lock().unwrap().query("SELECT COUNT(DISTINCT ID) FROM APP.T").unwrap();
            inside.fetch_sub(1, SeqCst);
        }
        None
    });
    let worker =
        Worker::start(&format!("{}snapshot.max.readers.per.database=2", scene.settings("a")));
    for table in ["T", "U"] {
        worker.rest.create(table, &scene.config(json!({ "table.include.list": format!("APP.{table}"), "snapshot.max.threads": 4, "snapshot.fetch.size": 16 })));
    }
    ["T", "U"].into_iter().for_each(|table| scene.follow(table).assert_complete(table));
    assert_eq!(most.load(SeqCst), 2);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_load_waits_for_its_window_and_keeps_to_its_rate() {
    let scene = Scene::new(&[("T", 300)]);
    let worker = scene.worker();

    worker.rest.create(
        "c",
        &scene.config(
            json!({ "snapshot.windows": closed_window(), "snapshot.max.rows.per.second": 100 }),
        ),
    );
    let waiting =
        worker.rest.await_table("c", "T", |table| mentions(&table["note"], "snapshot.windows"));
    assert_eq!((&waiting["state"], &waiting["rows_loaded"]), (&json!("SCHEDULED"), &json!(0)));
    worker.rest.expect(
        200,
        "PATCH /connectors/c/config",
        &json!({ "snapshot.windows": "00:00-24:00" }),
    );
    // Only a lower bound on the time, so a slow machine passes.
    let rows = scene.values(&scene.topic("T"), |event| event["after"]["ID"] == 598);
    let read_at = |index: usize| rows[index]["source"]["ts_ms"].as_i64().unwrap();
    assert!(read_at(299) - read_at(0) >= 2000);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn five_hundred_idle_tables_cost_under_twenty_statements_a_second_and_are_not_starved() {
    let names: Vec<_> = (0..499).map(|number| format!("IDLE{number}")).collect();
    let scene = Scene::new(&[("BUSY", 2000)]);
    names.iter().for_each(|name| {
        scene.sql(&format!("CREATE COLUMN TABLE APP.{name} (ID INTEGER PRIMARY KEY)"))
    });
    let worker = scene.worker();
    worker.rest.create("c", &scene.config(json!({ "snapshot.mode": "no_data" })));
    for table in ["BUSY", "IDLE250", "IDLE99"] {
        worker.rest.await_state(table, "REPLICATING");
    }
    // The first purge of each table is part of its start.
    let (sender, statements) = mpsc::channel();
    scene.simulator.intercept(move |sql| {
        sender.send(sql.contains("MIN(BATCH)") || sql.contains("WHERE BATCH <=")).ok().and(None)
    });
    let rate = loop {
        let start = Instant::now();
        if statements.iter().take(100).all(|purges| !purges) {
            break 100.0 / start.elapsed().as_secs_f64();
        }
    };
    println!("{rate:.1} statements a second");
    assert!(rate <= 20.0, "{rate}");

    (1..=30).for_each(|version| scene.sql(&format!("UPDATE APP.BUSY SET VERSION = {version}")));
    let mut busy = scene.follow("BUSY");
    worker.rest.order("BUSY", "suspend", "SUSPENDED");
    worker.rest.order("IDLE7", "suspend", "SUSPENDED");
    (31..=60).for_each(|version| scene.sql(&format!("UPDATE APP.BUSY SET VERSION = {version}")));
    scene.sql("INSERT INTO APP.IDLE7 VALUES (1)");
    worker.rest.await_table("c", "IDLE7", |table| table["backlog"] == 1);
    for table in ["BUSY", "IDLE7"] {
        worker.rest.act(202, &format!("POST /connectors/c/tables/APP.{table}/resume"));
    }
    let quiet = scene.values(&scene.topic("IDLE7"), |_| true).remove(0);
    busy.until("the backlog", |chain| chain.changes == 120_000);
    let last = worker.rest.await_table("c", "BUSY", |table| table["changes_sent"] == 120_000);
    assert!(
        quiet["ts_ms"].as_i64() < last["last_commit_ms"].as_i64().map(|time| time - 250),
        "{quiet} {last}"
    );
}
