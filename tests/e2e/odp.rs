//! `SapOdpConnector` in a worker, and servers that send garbage.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use spile_simulator::{Gateway, GatewayOptions, PASSWORD, Registry, RegistryOptions, Reply, USER};
use tempfile::TempDir;
use xtask::peers;
use xtask::process::{Process, output};

use crate::commands::spile;
use crate::scene::{Follower, Scene, mentions};
use crate::support::{Rest, Worker, eventually, merged, until};

const SET: &str = "FactsOfITEMS";
const TABLE: &str = "POST /connectors/c/tables/ZSPILE_SRV.FactsOfITEMS";
const PROPERTIES: &str = "Id Int32, Amount Decimal(15,2), Note String(40)";

fn gateway(rows: u32) -> Gateway {
    let gateway = Gateway::start(GatewayOptions::default()).unwrap();
    gateway.define(SET, 1, PROPERTIES);
    (0..rows).for_each(|id| write(&gateway, id, 0));
    gateway
}

fn write(gateway: &Gateway, id: u32, amount: u32) {
    gateway.write(SET, &[&id.to_string(), &format!("{amount}.50"), "ä \"/\\"]);
}

fn config(prefix: &str, url: &str, changes: Value) -> Value {
    let base = json!({
        "connector.class": "SapOdpConnector",
        "odp.url": url,
        "odp.client": "100",
        "odp.user": USER,
        "odp.password": PASSWORD,
        "odp.delta.interval.ms": 20,
        "poll.interval.ms": 50,
        "topic.prefix": prefix,
        "key.converter.schemas.enable": false,
        "value.converter.schemas.enable": false,
        "decimal.handling.mode": "string",
        "retriable.restart.connector.wait.ms": 1000,
    });
    merged(base, changes)
}

fn follow(scene: &Scene) -> Follower<'_> {
    scene.follow_topic(format!("{}.{}.{SET}", scene.name, Gateway::SERVICE), SET)
}

#[track_caller]
fn assert_folds(follower: &mut Follower, gateway: &Gateway) {
    follower.assert_holds(&gateway.get_rows_with_names(SET).into());
}

#[track_caller]
fn await_state(rest: &Rest, state: &str) -> Value {
    eventually(state, || {
        Some(rest.get("/connectors/c/tables")[0].clone())
            .filter(|table| table["state"] == state && table["pending"] == false)
    })
}

/// Holds a request for a later page back, so that a worker can be killed in mid-extraction.
#[derive(Default)]
struct Trap {
    /// How many such requests pass first. `None` while it is not set.
    passes: Mutex<Option<usize>>,
    holding: AtomicBool,
}

impl Trap {
    fn on(gateway: &Gateway) -> Arc<Self> {
        let trap = Arc::new(Self::default());
        let set = Arc::clone(&trap);
        gateway.intercept(move |request| {
            request.parameter("$skiptoken")?;
            let mut passes = set.passes.lock().unwrap();
            *passes = (*passes)?.checked_sub(1);
            passes.is_none().then(|| {
                set.holding.store(true, Ordering::SeqCst);
                Reply::new(200, "application/json", "").endless(" ", Duration::from_millis(50))
            })
        });
        trap
    }

    fn set(&self, passes: usize) {
        *self.passes.lock().unwrap() = Some(passes);
    }

    fn await_catch(&self) {
        until("a request to hold", || self.holding.swap(false, Ordering::SeqCst));
    }
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn the_topic_folds_to_the_source_under_random_changes_with_kills() {
    let (scene, gateway, mut random) = (Scene::new(&[]), gateway(500), StdRng::seed_from_u64(7));
    let mut change = |count| {
        for _ in 0..count {
            match (random.random_range(0..700), random.random_range(0..5)) {
                (id, 0) => gateway.delete(SET, &[&id.to_string()]),
                (id, _) => write(&gateway, id, random.random_range(0..1_000_000)),
            }
        }
    };
    let (trap, mut follower, mut worker) = (Trap::on(&gateway), follow(&scene), scene.worker());
    let kill = |worker: Worker| {
        drop(worker);
        scene.worker()
    };

    // In the load, of which some rows are in Kafka.
    trap.set(2);
    let settings = json!({ "odp.page.size": 100, "snapshot.fetch.size": 50 });
    worker.rest.create("c", &config(&scene.name, &gateway.url(), settings));
    trap.await_catch();
    follower.until("a part of the load", |chain| chain.reads > 0);
    change(300);
    follower.expect_reload();
    worker = kill(worker);
    assert_folds(&mut follower, &gateway);
    await_state(&worker.rest, "REPLICATING");
    let (chain, reads) = (follower.chain.number, follower.chain.reads);

    // In a delta, of which one piece is in Kafka.
    gateway.set_busy(SET, true);
    change(11_000);
    trap.set(160);
    gateway.set_busy(SET, false);
    trap.await_catch();
    follower.await_more_changes(1);
    worker = kill(worker);
    assert_folds(&mut follower, &gateway);

    // At any moment, and so too the Gateway.
    for round in 0..3 {
        let wanted = follower.chain.changes + 300;
        follower.until("more changes", |chain| {
            change(40);
            chain.changes >= wanted
        });
        if round == 1 { gateway.restart() } else { worker = kill(worker) }
    }
    write(&gateway, 700, 1);
    assert_folds(&mut follower, &gateway);
    assert_eq!((follower.chain.number, follower.chain.reads), (chain, reads));
    await_state(&worker.rest, "REPLICATING");

    // Verifying reads a copy, which leaves the subscription alone.
    let tokens = gateway.tokens(SET);
    assert!(
        output(&mut spile(&["verify", "c", "--worker", &worker.rest.url]))
            .unwrap()
            .contains("EQUAL")
    );
    assert_eq!(gateway.tokens(SET), tokens);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_set_is_rewound_fails_on_a_gap_is_healed_stopped_and_purged() {
    let (scene, gateway) = (Scene::new(&[]), gateway(5));
    let (worker, mut follower) = (scene.worker(), follow(&scene));
    let rest = &worker.rest;
    rest.create("c", &config(&scene.name, &gateway.url(), json!({})));
    await_state(rest, "REPLICATING");
    write(&gateway, 1, 1);
    assert_folds(&mut follower, &gateway);
    assert_eq!((follower.chain.reads, follower.chain.changes), (5, 1));

    let first = json!({ "position": { "token": gateway.tokens(SET)[0] } });
    follower.expect_rewind();
    rest.expect(202, &format!("{TABLE}/rewind"), &first);
    follower.await_more_changes(1);

    gateway.end_subscription(SET);
    gateway.delete(SET, &["2"]);
    assert!(mentions(
        &await_state(rest, "FAILED")["error"]["cause"],
        "subscription has been ended"
    ));
    assert!(!gateway.is_subscribed(SET));
    rest.expect(200, "PATCH /connectors/c/config", &json!({ "snapshot.mode": "when_needed" }));
    assert_folds(&mut follower, &gateway);
    assert_eq!((follower.chain.reads, follower.chain.changes), (5, 3));
    await_state(rest, "REPLICATING");

    follower.expect_ddl(&["Count"]);
    gateway.define(SET, 1, &format!("{PROPERTIES}, Count Int32"));
    gateway.write(SET, &["9", "9.00", "new", "9"]);
    follower.await_more_changes(1);
    await_state(rest, "REPLICATING");
    gateway.delete(SET, &["9"]);
    rest.act(202, &format!("{TABLE}/stop"));
    await_state(rest, "STOPPED");
    follower.until("the last delta", |chain| chain.changes == 5);
    assert!(!gateway.is_subscribed(SET));

    follower.expect_reload();
    rest.act(202, &format!("{TABLE}/replicate"));
    await_state(rest, "REPLICATING");
    assert_folds(&mut follower, &gateway);
    assert!(gateway.is_subscribed(SET));
    rest.act(204, "DELETE /connectors/c?purge=true");
    until("the subscription's end", || !gateway.is_subscribed(SET));
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_scheduled_run_finishes_a_delta_of_several_pieces() {
    let (scene, gateway) = (Scene::new(&[]), gateway(1));
    let (worker, mut follower) = (scene.worker(), follow(&scene));
    worker.rest.create("c", &config(&scene.name, &gateway.url(), json!({})));
    await_state(&worker.rest, "REPLICATING");
    worker.rest.act(204, "PUT /connectors/c/stop");
    worker.rest.await_status("c", "no tasks", |status| status["tasks"] == json!([]));
    let hourly = json!({ "replication.interval.ms": 3_600_000 });
    worker.rest.expect(200, "PATCH /connectors/c/config", &hourly);
    (1..9000).for_each(|id| write(&gateway, id, 1));
    worker.rest.act(202, "PUT /connectors/c/resume");
    assert_folds(&mut follower, &gateway);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_refused_password_is_not_tried_again() {
    let (scene, gateway, refusals) = (Scene::new(&[]), gateway(1), Arc::new(AtomicUsize::new(0)));
    let (worker, counter) = (scene.worker(), Arc::clone(&refusals));
    worker.rest.create("c", &config(&scene.name, &gateway.url(), json!({})));
    await_state(&worker.rest, "REPLICATING");
    gateway.intercept(move |_| {
        counter.fetch_add(1, Ordering::SeqCst);
        Some(Reply::new(401, "text/html", ""))
    });
    let status = worker
        .rest
        .await_status("c", "a failed task", |status| status["tasks"][0]["state"] == "FAILED");
    assert!(mentions(&status["tasks"][0]["trace"], "answers 401"), "{status}");
    // The task's, and at most one each of the planner and the keeper.
    assert!(refusals.load(Ordering::SeqCst) <= 3);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_registry_that_sends_garbage_or_never_ends_gets_a_clear_error() {
    let (scene, registry) =
        (Scene::new(&[("T", 1)]), Registry::start(RegistryOptions::default()).unwrap());
    let (worker, url) = (scene.worker(), format!("http://{}", registry.address()));
    let opening = || Reply::new(200, "application/json", "[");
    let cases = [
        (opening().endless("0,".repeat(4096), Duration::ZERO), "is larger than"),
        (opening().endless(" ", Duration::from_millis(100)), "did not end in time"),
        (Reply::new(200, "text/html", "[".repeat(100_000)), "not that of a schema registry"),
    ];
    for (index, (reply, expected)) in cases.into_iter().enumerate() {
        registry.intercept(move |_| Some(reply.clone()));
        if index == 0 {
            worker.rest.create("c", &scene.config(crate::messages::avro(&url)));
        }
        worker.rest.await_table("c", "T", |table| mentions(&table["error"]["cause"], expected));
    }
    registry.intercept(|_| None);
    worker.rest.order("T", "resume", "REPLICATING");
}

#[test]
fn the_simulators_gateway_is_planned_tried_and_checked() {
    let directory = TempDir::new().unwrap();
    let mut command =
        spile(&["sim", "--hana", "127.0.0.1:0", "--odata", "127.0.0.1:0", "--log-dir", "redo"]);
    command.current_dir(&directory);
    let mut simulator = Process::spawn(&mut command, &directory.path().join("log")).unwrap();
    let announcement = simulator.await_line("Gateway serves").unwrap();
    assert!(directory.path().join("redo/online").is_dir());
    let (url, file) = (announcement.rsplit(' ').next().unwrap(), directory.path().join("odp.json"));
    let run = |command, changes| {
        let body = json!({ "name": "odp", "config": config("odp", url, changes) });
        std::fs::write(&file, body.to_string()).unwrap();
        output(spile(&[command, "--json"]).arg(&file))
    };
    let plan: Value = run("plan", json!({})).unwrap().parse().unwrap();
    assert_eq!(plan["tables"][0]["topic"], "odp.ZSPILE_SRV.FactsOfZSALESITEM");
    assert_eq!(plan["tables"][0]["key"], json!(["SalesOrder", "Item"]));
    assert!(run("try", json!({})).unwrap().contains("PUMP-100"));
    assert!(run("doctor", json!({})).unwrap().contains("This user has none"));
    assert!(run("doctor", json!({ "odp.key.columns": "FactsOfZSALESITEM:Typo" })).is_err());
}

#[test]
#[ignore = "needs Python: run cargo xtask test"]
fn saps_pyodata_reads_the_gateway() {
    let gateway = Gateway::start(GatewayOptions::default()).unwrap();
    gateway.define(SET, 1, "Id Int32, Amount Decimal(15,2), Day Date, Open Boolean");
    for id in ["1", "2", "3"] {
        gateway.write(SET, &[id, "-1.50", "2026-02-28", "true"]);
    }
    let mut python = peers::python("python").unwrap();
    python.arg(peers::directory("python").join("read_odata.py")).args([
        &gateway.url(),
        USER,
        PASSWORD,
        SET,
    ]);
    let mut reader = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(reader.stdout.take().unwrap()).lines();
    let mut next = || lines.next().unwrap().unwrap().parse::<Value>().unwrap();
    let old = |id, mode, counter| {
        json!([id, "-1.50", "2026-02-28 00:00:00+00:00", "True", mode, counter])
    };
    assert_eq!(next(), json!([old("1", "", "0"), old("2", "", "0"), old("3", "", "0")]));

    gateway.write(SET, &["1", "2.00", "NULL", "false"]);
    gateway.delete(SET, &["2"]);
    writeln!(reader.stdin.take().unwrap()).unwrap();
    assert_eq!(
        next(),
        json!([old("1", "U", "-1"), ["1", "2.00", "None", "False", "U", "1"], old("2", "D", "-1")])
    );
    assert_eq!(
        next(),
        json!([true, {"SubscribedFlag": true}, {"ResultFlag": true}, {"SubscribedFlag": false}])
    );
    assert!(reader.wait().unwrap().success());
}
