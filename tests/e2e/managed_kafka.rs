//! What managed Kafka services need: publicly signed certificates, and fewer topic configs.

use std::process::Command;

use serde_json::json;
use tempfile::TempDir;
use xtask::broker::{Broker, Options};
use xtask::peers;
use xtask::process::output;

use crate::durability::assert_warning;
use crate::scene::{Scene, mentions};
use crate::secure_broker::SecureBroker;
use crate::support::{Worker, until};

#[test]
#[ignore = "needs Java: run cargo xtask test"]
fn optional_topic_configs_that_a_policy_refuses_are_omitted_and_named() {
    let classes = TempDir::new().unwrap();
    let mut javac = Command::new("javac");
    javac.arg("-cp").arg(peers::class_path("kafka").unwrap()).arg("-d").arg(classes.path());
    output(javac.arg(peers::directory("kafka").join("ManagedServicePolicy.java"))).unwrap();
    let broker = Broker::start(&Options {
        properties: "create.topic.policy.class.name=ManagedServicePolicy".into(),
        plugin_directory: Some(classes.path().into()),
        ..Options::default()
    })
    .unwrap();
    let scene = Scene::on(&broker.address, &[("OWN", 2), ("T", 2)]);
    let worker = scene.worker();
    let config = json!({
        "connector.class": "HanaLogConnector",
        "log.source": "none",
        "topic.check.interval.ms": 200,
        "topic.creation.groups": "own",
        "topic.creation.own.include": ".*OWN",
        "topic.creation.own.delete.retention.ms": 1000,
    });
    worker.rest.create("c", &scene.config(config));
    scene.follow("T").assert_converges();
    assert_eq!(scene.describe(&scene.topic("T"))["cleanup.policy"], "compact");
    let omitted = "without delete.retention.ms=604800000, min.compaction.lag.ms=604800000";
    assert_warning(&worker, "T", "omitted_config", omitted);
    until("a warning about an internal topic", || {
        mentions(
            &worker.rest.get("/cluster")["warnings"][0]["message"],
            "without segment.bytes=52428800",
        )
    });

    // A config that the user has set is never omitted.
    let status = worker.rest.await_table("c", "OWN", |table| table["error"].is_object());
    assert!(mentions(&status["error"]["cause"], "PolicyViolation"), "{status}");
    assert!(mentions(&status["error"]["remedy"], "delete.retention.ms=1000"), "{status}");
}

#[test]
#[ignore = "needs Java: run cargo xtask test"]
fn without_a_trust_store_tls_uses_the_systems_authorities() {
    let secure = SecureBroker::start("");
    let scene = Scene::on(&secure.broker.address, &[]);
    let login = secure.scram(256).replace("ssl.truststore.location", "#");
    let settings = format!("{}{login}log.level=DEBUG\nkafka.debug=security\n", scene.settings("a"));
    let create_command = || {
        let mut command = Worker::create_command();
        command.env_remove("SSL_CERT_FILE").env_remove("SSL_CERT_DIR");
        command
    };
    // A test cannot add an authority to the system's, so this one checks which file is loaded.
    let mut worker = Worker::spawn_command(&mut create_command(), &settings);
    assert!(
        worker
            .process
            .await_line("waiting for Kafka")
            .unwrap()
            .contains("certificate verify failed")
    );
    let log = worker.process.log();
    let line = log.lines().find(|line| line.contains("Setting default CA certificate location"));
    assert!(line.is_some_and(|line| line.contains("\"/etc/")), "{line:?}");

    Worker::spawn_command(create_command().env("SSL_CERT_FILE", secure.file("ca.pem")), &settings)
        .ready();
}
