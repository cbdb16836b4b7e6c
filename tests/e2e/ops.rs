//! The files in ops/, with Prometheus's own programs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use spile_simulator::{LogOptions, Options};
use tempfile::TempDir;
use xtask::process::{Process, free_port, output};

use crate::commands::spile;
use crate::scene::Scene;
use crate::support::{Rest, Worker, until};

impl Rest {
    /// Asks Prometheus until the query gives a series.
    #[track_caller]
    pub fn await_series(&self, query: &str) {
        until(query, || self.series(query).is_some_and(|count| count > 0));
    }

    #[track_caller]
    fn series(&self, query: &str) -> Option<usize> {
        let encoded: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let answer = self.try_send(&format!("GET /api/v1/query?query={encoded}"), &[], "")?;
        assert_ne!(answer.json()["status"], "error", "{query}: {}", answer.text);
        answer.json()["data"]["result"].as_array().map(Vec::len)
    }
}

fn yaml(text: &str) -> Value {
    Value::deserialize(serde_yaml_ng::Deserializer::from_str(text).next().unwrap()).unwrap()
}

fn each<'a>(list: &'a Value, pointer: &'a str) -> impl Iterator<Item = &'a str> {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap().as_str().unwrap())
}

#[test]
#[ignore = "needs Prometheus: run cargo xtask test"]
fn each_alert_fires_for_its_trouble_and_for_nothing_else() {
    output(Command::new("promtool").args(["check", "config", "ops/prometheus.yml"])).unwrap();
    output(Command::new("promtool").args(["test", "rules", "ops/alerts.test.yml"])).unwrap();
    let [rules, cases] =
        [include_str!("../../ops/alerts.yml"), include_str!("../../ops/alerts.test.yml")].map(yaml);
    let names: Vec<_> = each(&rules["groups"][0]["rules"], "/alert").collect();
    assert_eq!(names, each(&cases["tests"], "/alert_rule_test/0/alertname").collect::<Vec<_>>());
    assert!(names.iter().all(|name| include_str!("../../docs/metrics.md").contains(name)));
}

#[test]
#[ignore = "needs Kafka and Prometheus: run cargo xtask test"]
fn every_query_of_the_rules_and_the_dashboard_finds_its_metrics() {
    let redo = TempDir::new().unwrap();
    let options = Options { log: Some(LogOptions::new(redo.path())), ..Options::default() };
    let scene = Scene::with_options(options, &[("T", 2), ("SLOW", 5_000), ("GONE", 1), ("LOG", 1)]);
    let allowed = format!("connector.allowed.log.paths={}", redo.path().display());
    let worker = Worker::start(&(scene.settings("a") + &allowed));
    let rest = &worker.rest;
    let select = |table: &str| json!({ "table.include.list": format!("APP.{table}") });
    rest.create("c", &scene.config(select("T")));
    rest.create("gone", &scene.config(select("GONE")));
    let slow = json!({ "table.include.list": "APP.SLOW", "snapshot.max.rows.per.second": 10, "snapshot.fetch.size": 10 });
    rest.create("slow", &scene.config(slow));
    let log = json!({ "connector.class": "HanaLogConnector", "table.include.list": "APP.LOG" });
    rest.create("log", &scene.config(log));
    rest.await_state("T", "REPLICATING");
    rest.expect(202, "POST /connectors/c/verifications", &json!({}));
    rest.await_table("log", "LOG", |table| table["state"] == "REPLICATING");
    scene.sql("UPDATE APP.LOG SET VERSION = 1");
    rest.await_table("gone", "GONE", |table| table["state"] == "REPLICATING");
    rest.act(204, "DELETE /connectors/gone");

    let (directory, address) = (TempDir::new().unwrap(), format!("127.0.0.1:{}", free_port()));
    let file = |name: &str| directory.path().join(name);
    let config = include_str!("../../ops/prometheus.yml")
        .replace("worker:8083", rest.url.trim_start_matches("http://"))
        .replace("15s", "200ms");
    fs::write(file("prometheus.yml"), config).unwrap();
    fs::copy("ops/alerts.yml", file("alerts.yml")).unwrap();
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address",
        &address,
    ]);
    let _server = Process::spawn(command.current_dir(&directory), &file("log")).unwrap();
    let prometheus = Rest { url: format!("http://{address}") };

    let dashboard: Value =
        serde_json::from_str(include_str!("../../ops/grafana/spile.json")).unwrap();
    let panels: Vec<_> = each(&dashboard["panels"], "/targets/0/expr")
        .map(|query| query.replace("$connector", ".*").replace("$__rate_interval", "1m"))
        .collect();
    let rules = yaml(include_str!("../../ops/alerts.yml"));
    let rules: Vec<_> = each(&rules["groups"][0]["rules"], "/expr").collect();
    let all = format!("{panels:?} {rules:?} {}", dashboard["templating"]);
    let metric = Regex::new(r"\b(spile|process)_\w+").unwrap();
    let metrics: BTreeSet<_> = metric.find_iter(&all).map(|name| name.as_str()).collect();
    assert!(metrics.len() > 15);
    // A healthy worker has no warning, so that series is provoked below.
    let always_present = metrics.into_iter().filter(|name| *name != "spile_topic_warning");
    always_present.for_each(|name| prometheus.await_series(name));
    panels.iter().for_each(|query| prometheus.await_series(query));
    for rule in rules {
        assert_eq!(prometheus.series(rule), Some(0), "a healthy worker meets {rule}");
    }

    let expiring = json!({ "table.include.list": "APP.GONE", "topic.prefix": format!("{}-expiring", scene.name), "topic.creation.default.cleanup.policy": "delete", "topic.check.interval.ms": 100 });
    rest.create("expiring", &scene.config(expiring));
    prometheus.await_series(r#"spile_topic_warning{kind="retention"}"#);

    rest.order("T", "stop", "STOPPED");
    scene.sql("UPDATE APP.T SET VERSION = 1");
    rest.order("T", "replicate?history=false", "REPLICATING");
    for (repair, left) in [(false, 2), (true, 0)] {
        rest.expect(202, "POST /connectors/c/verifications", &json!({ "repair": repair }));
        prometheus.await_series(&format!("spile_table_verification_differences == {left}"));
    }

    fs::write(file("metrics"), rest.metrics()).unwrap();
    let scrape = File::open(file("metrics")).unwrap();
    output(Command::new("promtool").args(["check", "metrics"]).stdin(scrape)).unwrap();
}

#[test]
fn the_service_files_start_a_worker_that_is_alive_but_not_ready_without_kafka() {
    let pod = yaml(include_str!("../../ops/kubernetes.yml"));
    let container = &pod["spec"]["template"]["spec"]["containers"][0];
    let unit = include_str!("../../ops/spile.service").lines();
    let variables = each(&container["env"], "/name")
        .zip(each(&container["env"], "/value"))
        .chain(unit.filter_map(|line| line.strip_prefix("Environment=")?.split_once('=')));
    let directory = TempDir::new().unwrap();
    let [rest, silent] = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
    let local = |value: &str| {
        let value = value.replace("0.0.0.0:8083", &rest).replace("kafka:9092", &silent);
        value.replace("/var/lib/spile", directory.path().to_str().unwrap())
    };
    let mut command = spile(&each(&container["args"], "").collect::<Vec<_>>());
    command.envs(variables.map(|(name, value)| (name, local(value))));
    command.env("SPILE_REST_ADMIN_USERS", "admin:a password");
    let mut worker = Process::spawn(&mut command, &directory.path().join("log")).unwrap();
    worker.await_line("waiting for Kafka").unwrap();
    let rest = Rest { url: format!("http://{rest}") };
    for (probe, status) in [("livenessProbe", 200), ("readinessProbe", 503)] {
        rest.act(status, &format!("GET {}", container[probe]["httpGet"]["path"].as_str().unwrap()));
    }
}

#[test]
fn the_image_has_the_manifests_rust_and_the_pods_user() {
    let image = include_str!("../../Dockerfile");
    assert!(image.starts_with(concat!("FROM rust:", env!("CARGO_PKG_RUST_VERSION"), "-")));
    let pod = yaml(include_str!("../../ops/kubernetes.yml"));
    let user = pod["spec"]["template"]["spec"]["securityContext"]["runAsUser"].as_u64().unwrap();
    let last = image.lines().rev().find_map(|line| line.strip_prefix("USER "));
    assert!(user != 0 && last == Some(&user.to_string()), "{last:?}");
}

#[test]
#[ignore = "packs a large binary: run cargo xtask test"]
fn the_archive_holds_the_manual_and_a_binary_that_runs_the_demo() {
    let directory = TempDir::new().unwrap();
    let pack = |binary: &str| xtask::dist::pack(binary.as_ref(), directory.path());
    assert!(pack("/bin/false").is_err() && directory.path().read_dir().unwrap().count() == 0);
    let archive = pack(env!("CARGO_BIN_EXE_spile")).unwrap();
    let listing = output(Command::new("tar").arg("-tzf").arg(archive)).unwrap();
    for file in ["LICENSE", "docs/rest.md", "ops/worker.properties", "hana-trigger/example.json"] {
        assert!(listing.contains(&format!("/{file}\n")), "{file} is missing from:\n{listing}");
    }
}
