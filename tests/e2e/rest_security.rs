//! Who may use REST, and what a connector's config may reach.

use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use spile_simulator::{Identity, PASSWORD};
use xtask::process::output;

use crate::scene::{Scene, mentions};
use crate::support::Worker;

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn requests_are_admitted_by_site_role_and_size() {
    let scene = Scene::new(&[]);
    let accounts = "rest.admin.users=root:one\nrest.reader.users=guest:two\nrest.admin.tokens=three\nrest.reader.tokens=four, five\nrest.allowed.hosts=proxy.test";
    let worker = Worker::start(&format!("{}{accounts}", scene.settings("a")));
    let [root, guest, wrong] = ["root:one", "guest:two", "root:two"]
        .map(|pair| format!("Basic {}", BASE64_STANDARD.encode(pair)));
    let (read, write, nothing) =
        ("GET /connectors", "PUT /connectors/none/pause", ("Accept", "*/*"));
    for (line, credentials, header, expected) in [
        ("GET /health", "", nothing, 200),
        (read, "", nothing, 401),
        ("GET /metrics", "", nothing, 401),
        (read, &wrong, nothing, 401),
        (read, "Bearer root:one", nothing, 401),
        (read, &guest, nothing, 200),
        (read, "Bearer five", nothing, 200),
        (write, &guest, nothing, 403),
        (write, "Bearer four", nothing, 403),
        (write, &root, nothing, 404),
        (write, "bearer three", nothing, 404),
        (read, &root, ("Host", "rebound.test:8083"), 403),
        (read, &root, ("Host", "proxy.test"), 200),
        (read, &root, ("Origin", "http://elsewhere.test"), 403),
        (read, &root, ("Origin", "null"), 403),
        (read, &root, ("Origin", &worker.rest.url), 200),
    ] {
        let answer =
            worker.rest.try_send(line, &[("Authorization", credentials), header], "").unwrap();
        assert_eq!(
            answer.status, expected,
            "{line} with {credentials:?} and {header:?}: {}",
            answer.text
        );
        assert_eq!(answer.headers.contains_key("WWW-Authenticate"), expected == 401);
    }

    let post = |body: &str| {
        worker.rest.try_send("POST /connectors", &[("Authorization", &root)], body).unwrap()
    };
    assert_eq!(post(&" ".repeat(524_289)).status, 413);
    assert_eq!(post(&format!(r#"{{"config":{{"a":{}"#, "[".repeat(100_000))).status, 400);
    let misplaced = post(r#"{"name":"c","config":"s3cret, and more"}"#);
    assert!(misplaced.status == 400 && !misplaced.text.contains("s3cret"), "{}", misplaced.text);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn rest_is_served_over_tls() {
    let (scene, directory) = (Scene::new(&[]), tempfile::tempdir().unwrap());
    let identity = Identity::generate(&["127.0.0.1".into()]).unwrap();
    let [authority, keystore] = ["ca.pem", "keystore.pem"].map(|name| directory.path().join(name));
    std::fs::write(&authority, identity.ca_pem).unwrap();
    let as_windows_saves_it = format!("\u{feff}{}{}", identity.certificate_pem, identity.key_pem);
    std::fs::write(&keystore, as_windows_saves_it.replace('\n', "\r\n")).unwrap();
    let listener = format!(
        "listeners=https://127.0.0.1:0\nlisteners.https.ssl.keystore.location={}",
        keystore.display()
    );
    let worker = Worker::start(&format!("{}{listener}", scene.settings("a")));

    let _silent_client =
        std::net::TcpStream::connect(worker.rest.url.trim_start_matches("http://")).unwrap();
    let url = format!("{}/connectors", worker.rest.url.replace("http:", "https:"));
    assert_eq!(
        output(
            Command::new("curl").args(["-sS", "--noproxy", "*", &url, "--cacert"]).arg(authority)
        )
        .unwrap(),
        "[]"
    );
    assert!(worker.rest.try_send("GET /connectors", &[], "").is_none());
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_config_reaches_only_what_the_worker_allows() {
    let scene = Scene::new(&[("T", 1)]);
    let settings =
        format!("{}config.providers.env.param.allowlist.pattern=HANA_.*", scene.settings("a"));
    let variables = [("HANA_PASSWORD", PASSWORD), ("HANA_TENANT", "s3cret"), ("OTHER", "s3cret")];
    let worker = Worker::spawn(&settings, &variables).ready();
    let provided = scene.config(json!({ "database.password": "${env:HANA_PASSWORD}" }));
    assert_eq!(
        worker.rest.create("provided", &provided)["config"]["database.password"],
        "${env:HANA_PASSWORD}"
    );
    scene.follow("T").assert_complete("provided");
    worker.rest.create(
        "inline",
        &scene.config(json!({ "topic.prefix": format!("{}-inline", scene.name) })),
    );

    let outside = tempfile::NamedTempFile::new().unwrap();
    for (connector, patch, expected) in [
        (
            "provided",
            json!({ "database.password": "${env:OTHER}" }),
            "allowlist.pattern does not allow it",
        ),
        ("provided", json!({ "topic.prefix": "${env:HANA_TENANT}" }), "connection settings only"),
        ("provided", json!({ "database.dbname": "${env:HANA_TENANT}" }), "database.hostname: "),
        ("provided", json!({ "database.sslrootcert": outside.path() }), "connector.allowed.paths"),
        (
            "provided",
            json!({ "producer.override.plugin.library.paths": "x.so" }),
            "may override only",
        ),
        ("inline", json!({ "database.hostname": "localhost" }), "not sent to another host"),
        ("inline", json!({ "database.user": "OTHER" }), "not sent to another host or user"),
    ] {
        let refusal =
            worker.rest.expect(400, &format!("PATCH /connectors/{connector}/config"), &patch);
        assert!(mentions(&refusal["message"], expected), "{refusal}");
        assert!(!refusal.to_string().to_lowercase().contains("s3cret"), "{refusal}");
    }
    let everything = [
        worker.rest.get("/connectors?expand=info&expand=status").to_string(),
        worker.rest.get("/connectors/inline/tasks").to_string(),
        worker.rest.metrics(),
        worker.process.log(),
    ];
    assert!(!everything.concat().contains(PASSWORD));

    let strict =
        Worker::start(&format!("{}connector.allowed.hosts=localhost", scene.settings("b")));
    let refusal = strict.rest.expect(
        400,
        "POST /connectors",
        &json!({ "name": "c", "config": scene.config(json!({})) }),
    );
    assert!(mentions(&refusal["message"], "connector.allowed.hosts"), "{refusal}");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_lone_worker_keeps_its_own_key_and_another_key_opens_nothing() {
    let (scene, state) = (Scene::new(&[("T", 1)]), tempfile::tempdir().unwrap());
    let own_key =
        format!("{}cluster.key=\nstate.dir={}", scene.settings("a"), state.path().display());
    Worker::start(&own_key).rest.create("c", &scene.config(json!({})));
    scene.worker().rest.await_status("c", "a refusal", |status| {
        mentions(&status["connector"]["trace"], "cluster.key is not the one")
    });
    let _worker = Worker::start(&own_key);
    scene.follow("T").assert_complete("c");
}
