//! Broken and extreme input gets a clear error, and the worker goes on.

use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use spile_api::{TableId, quote};
use spile_simulator::{LogOptions, Options};
use tempfile::TempDir;
use xtask::peers;
use xtask::process::output;

use crate::commands::spile;
use crate::scene::{Scene, mentions};
use crate::support::{Worker, eventually};

const MAX_RESIDENT_KB: u64 = 1 << 20;

/// It may reach loopback only, and no file but those in `directory`.
fn confined_worker(scene: &Scene, directory: &TempDir) -> Worker {
    let (settings, root) = (scene.settings("a"), directory.path().display());
    Worker::start(&format!(
        "{settings}connector.allowed.hosts=127[.]0[.]0[.]1\nconnector.allowed.paths={root}\nconnector.allowed.log.paths={root}\n"
    ))
}

#[track_caller]
fn assert_unharmed(worker: &Worker) {
    worker.rest.get("/health");
    let log = worker.process.log();
    assert_eq!(log.lines().find(|line| line.contains("panicked")), None);
    let status = std::fs::read_to_string(format!("/proc/{}/status", worker.process.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(peak < MAX_RESIDENT_KB, "the worker has held {peak} kB");
}

#[test]
#[ignore = "needs Kafka and Python: run cargo xtask test"]
fn generated_requests_get_the_answers_that_the_description_promises() {
    let (scene, directory) = (Scene::new(&[("T", 3)]), TempDir::new().unwrap());
    let (worker, config) = (confined_worker(&scene, &directory), scene.config(json!({})));
    worker.rest.create("c", &config);
    worker.rest.await_state("T", "REPLICATING");

    let mut fuzzer = peers::python("schemathesis").unwrap();
    fuzzer.current_dir(&directory).args(["run", &format!("{}/openapi.json", worker.rest.url)]);
    fuzzer.args([
        "--seed=1",
        "--max-examples=10",
        "--phases=fuzzing",
        "--mode=all",
        "--no-shrink",
        "--generation-database=none",
        "--max-redirects=0",
        "--request-timeout=30",
        "--suppress-health-check=all",
        "--checks=not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
    ]);
    fuzzer
        .env("SCHEMATHESIS_HOOKS", peers::directory("python").join("fuzz_hooks.py"))
        .env("CONNECTOR_CONFIG", config.to_string())
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("NO_PROXY", "127.0.0.1");
    let run = fuzzer.output().unwrap();
    let report = String::from_utf8_lossy(&[run.stdout, run.stderr].concat()).into_owned();
    assert!(run.status.success(), "{report}");

    let stored = worker.rest.get("/connectors?expand=info");
    assert!(stored["c"].is_object());
    for connector in stored.as_object().unwrap().values() {
        assert_eq!(connector["info"]["config"]["database.hostname"], "127.0.0.1");
    }
    assert_unharmed(&worker);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn requests_at_the_edges_get_an_error_in_json() {
    let (scene, directory) = (Scene::new(&[("T", 3)]), TempDir::new().unwrap());
    let worker = confined_worker(&scene, &directory);
    worker.rest.create("c", &scene.config(json!({})));
    worker.rest.await_state("T", "REPLICATING");
    let config = |changes| scene.config(changes).to_string();
    let endless = json!({ "script.source": "while true do end", "script.timeout.ms": 86_400_000 });
    let deep = format!("{}ID = 1", "CAST(ID AS ARRAY<".repeat(300));
    for (line, body, expected) in [
        ("GET /admin/loggers/%ff", String::new(), "UTF-8"),
        ("GET /connector-plugins/%ff/config", String::new(), "UTF-8"),
        ("PUT /connectors/%ff/config", "{}".into(), "UTF-8"),
        ("GET /connectors/c/tasks/99999999999999999999/status", String::new(), ""),
        ("PUT /connectors/d/config", format!("{{\"a\":{}", "[".repeat(100_000)), "recursion"),
        ("PUT /connectors/d/config", config(endless), "longer than"),
        ("PUT /connectors/d/config", config(json!({ "row.filter.APP.T": deep })), "condition"),
        (
            "POST /connectors/c/verifications",
            json!({ "table": "APP.T", "where": "CASE ".repeat(999) }).to_string(),
            "condition",
        ),
        ("POST /connectors/c/rewind", json!({ "timestamp": i64::MIN }).to_string(), ""),
        ("POST /connectors/c/rewind", json!({ "timestamp": i64::MAX }).to_string(), ""),
    ] {
        let start = Instant::now();
        let answer = worker.rest.try_send(line, &[], &body).expect(line);
        let is_clear = answer.status / 100 == 4 && mentions(&answer.json()["message"], expected);
        assert!(is_clear, "{line}: {} {:.300}", answer.status, answer.text);
        assert!(start.elapsed() < Duration::from_secs(30), "{line}");
    }
    assert_unharmed(&worker);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_script_without_bounds_stops_its_own_table_only() {
    let tables = [("ENDLESS", 500), ("GREEDY", 500), ("PROLIFIC", 500), ("T", 5)];
    let (scene, directory) = (Scene::new(&tables), TempDir::new().unwrap());
    let worker = confined_worker(&scene, &directory);
    let source = "function transform(c)
        while c.table == 'ENDLESS' do end
        local held = {}
        while c.table == 'GREEDY' do held[#held + 1] = string.rep('x', 1e6 + #held) end
        if c.table == 'PROLIFIC' then c.after.NOTE = string.rep('x', 1e6) return table.create(1000, c) end
        return c
    end";
    let script = json!({ "script.source": source, "script.memory.bytes": 8_000_000 });
    worker.rest.create("c", &scene.config(script));
    for (table, cause) in [
        ("ENDLESS", "script.timeout.ms"),
        ("GREEDY", "script.memory.bytes"),
        ("PROLIFIC", "256 MiB"),
    ] {
        let status = worker.rest.await_state(table, "FAILED").to_string();
        assert!(status.contains(cause), "{status}");
    }
    scene.follow("T").assert_converges();
    assert_unharmed(&worker);
}

/// Each serves as the name of a table, of its key and of a column.
fn odd_names() -> Vec<String> {
    let short = ["q\"u\"\"o", "it's'; --", "/BIC/A b", "a.b.c", " %2F?#&+\\, ", ":new ${x} (*"];
    short.map(String::from).into_iter().chain(["L".repeat(127), "\"ä".repeat(42) + "x"]).collect()
}

fn odd_names_pass_through(class: &str) {
    let directory = TempDir::new().unwrap();
    let log = Some(LogOptions::new(directory.path()));
    let scene = Scene::with_options(Options { log, ..Options::default() }, &[]);
    let (schema, names) = ("S\"'/. x", odd_names());
    scene.sql(&format!("CREATE SCHEMA {}", quote(schema)));
    let tables: Vec<_> = names.iter().map(|name| TableId::new(schema, name)).collect();
    let columns: String = names.iter().map(|name| format!("{} INTEGER, ", quote(name))).collect();
    let insert = |table: &TableId, value: &str| {
        let values = vec![value; names.len()].join(", ");
        scene.sql(&format!("INSERT INTO {} VALUES ({values})", table.quoted()));
    };
    for table in &tables {
        let (name, key) = (table.quoted(), quote(&table.table));
        scene.sql(&format!("CREATE COLUMN TABLE {name} ({columns}PRIMARY KEY ({key}))"));
        ["1", "2"].into_iter().for_each(|value| insert(table, value));
    }

    let worker = confined_worker(&scene, &directory);
    let mut config =
        scene.config(json!({ "connector.class": class, "table.include.list": "S\".*" }));
    config[format!("row.filter.{}", tables[0])] = json!(format!("{} > 0", quote(&names[1])));
    let mut offline = config.clone();
    if class == "HanaLogConnector" {
        // Only a worker's settings can allow the log's folder.
        offline["log.source"] = json!("none");
        config["sweep.interval.ms"] = json!(200);
        config["sweep.max.duty.percent"] = json!(50);
    }
    let file = directory.path().join("c.json");
    std::fs::write(&file, offline.to_string()).unwrap();
    for command in ["plan", "try"] {
        let printed = output(spile(&[command, "--json"]).arg(&file)).unwrap();
        assert!(printed.contains("/BIC/A b") && printed.contains(&names[6]), "{printed}");
    }
    worker.rest.create("c", &config);
    let await_all = |state: &str| {
        eventually(state, || {
            let listed = worker.rest.get("/connectors/c/tables");
            let listed = listed.as_array()?;
            assert_eq!(listed.iter().find(|table| table["state"] == "FAILED"), None);
            let is_there = |table: &Value| table["state"] == state && table["pending"] == false;
            (listed.len() == tables.len() && listed.iter().all(is_there)).then_some(())
        })
    };
    let path = |table: &str| {
        format!("/connectors/c/tables/{}", utf8_percent_encode(table, NON_ALPHANUMERIC))
    };
    let run = |words: &[&str]| output(spile(words).args(["--worker", &worker.rest.url])).unwrap();

    await_all("REPLICATING");
    for table in &tables {
        worker.rest.act(202, &format!("POST {}/suspend", path(&table.quoted())));
    }
    await_all("SUSPENDED");
    for (table, other) in tables.iter().zip(names.iter().cycle().skip(1)) {
        let (name, key) = (table.quoted(), quote(&table.table));
        insert(table, "3");
        scene.sql(&format!("UPDATE {name} SET {} = 7654321 WHERE {key} = 1", quote(other)));
        scene.sql(&format!("DELETE FROM {name} WHERE {key} = 2"));
        run(&["tables", "c", "resume", &table.to_string()]);
    }
    await_all("REPLICATING");

    let legal = |letter: char| letter.is_ascii_alphanumeric() || ".-".contains(letter);
    for table in &tables {
        let topic = format!("{}.{table}", scene.name).replace(|letter| !legal(letter), "_");
        let mut follower = scene.follow_topic(topic.clone(), "");
        let rows = scene.query_rows(&format!("SELECT * FROM {}", table.quoted()));
        follower.assert_holds(&rows);
        let first = scene.values(&topic, |_| true).remove(0);
        assert_eq!(first["source"]["table"], table.table);
        assert!(first["after"].as_object().unwrap().keys().eq(&names), "{first}");
        assert!(run(&["tail", "c", &table.to_string()]).contains("7654321"));
        assert!(run(&["tables", "c"]).contains(table.table.trim()));
    }

    let condition = format!("{} >= 1", quote(&names[0]));
    let slice = ["verify", "c", &tables[0].quoted(), "--where", &condition, "--json"];
    for (words, count) in [(&["verify", "c", "--json"][..], tables.len()), (&slice, 1)] {
        let report: Value = serde_json::from_str(&run(words)).unwrap();
        let compared = report["tables"].as_array().unwrap().iter().map(|table| &table["compared"]);
        assert!(compared.eq(&vec![json!(2); count]), "{report}");
    }

    for table in &tables {
        worker.rest.act(202, &format!("POST {}/stop", path(&table.to_string())));
    }
    await_all("STOPPED");
    assert_eq!(scene.count("SYS.TRIGGERS"), 0);
    assert_unharmed(&worker);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn odd_names_pass_through_triggers() {
    odd_names_pass_through("HanaTriggerConnector");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn odd_names_pass_through_the_log() {
    odd_names_pass_through("HanaLogConnector");
}
