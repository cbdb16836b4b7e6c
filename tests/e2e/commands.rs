//! The commands that need no Kafka of their own.

use std::io::Write;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use xtask::process::{Process, free_port, output};

use crate::support::{Rest, Worker};

pub fn spile(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spile"));
    command.args(arguments);
    command
}

#[test]
fn the_demo_loads_streams_and_agrees() {
    let printed =
        output(&mut spile(&["demo", "--listen", "127.0.0.1:0", "--seconds", "3"])).unwrap();
    for expected in [
        "POST /connectors -> 201",
        "-> sap.SAPHANADB.MARA",
        "curl -s http://127.0.0.1:",
        "kcat -b",
        "  create sap.",
        "The topics agree",
    ] {
        assert!(printed.contains(expected), "{expected:?} is missing from:\n{printed}");
    }
}

#[test]
fn the_demo_does_not_wait_for_a_connector_that_was_deleted() {
    for by_hand in [true, false] {
        let directory = TempDir::new().unwrap();
        let seconds = if by_hand { "600" } else { "4" };
        let mut command = spile(&["demo", "--listen", "127.0.0.1:0", "--seconds", seconds]);
        let mut demo = Process::spawn(&mut command, &directory.path().join("log")).unwrap();
        demo.await_line("Live changes").unwrap();
        let url = demo.await_line("Spile worker").unwrap().rsplit(' ').next().unwrap().into();
        Rest { url }.act(204, "DELETE /connectors/erp");
        if by_hand {
            demo.signal("INT").unwrap();
        }
        assert_eq!(demo.await_exit().unwrap().success(), by_hand, "{}", demo.log());
        assert_eq!(demo.log().contains("as erp was deleted"), !by_hand, "{}", demo.log());
    }
}

#[test]
fn sql_runs_statements_and_scripts_on_the_simulator_over_tls() {
    let directory = TempDir::new().unwrap();
    let mut command =
        spile(&["sim", "--hana", "127.0.0.1:0", "--tls-dir", directory.path().to_str().unwrap()]);
    let mut simulator = Process::spawn(&mut command, &directory.path().join("log")).unwrap();
    let announcement = simulator.await_line("listens at").unwrap();
    let url = announcement.rsplit(' ').next().unwrap();

    let mut script = spile(&["sql", url, "--no-autocommit"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let text = "\u{feff}CREATE TABLE T (A NVARCHAR(9), B INT);\r\n\r\ninsert into t values ('a;ä', NULL);\r\nCOMMIT;\r\nDELETE FROM T;\r\nROLLBACK\r\n";
    script.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    assert!(script.wait_with_output().unwrap().status.success());
    assert_eq!(
        output(&mut spile(&["sql", url, "SELECT * FROM T"])).unwrap(),
        "A    B\n---  ----\na;ä  NULL\n(1 row)\n"
    );
    let sample = "SELECT DISTINCT MANDT FROM SAPHANADB.LFA1";
    assert_eq!(
        output(&mut spile(&["sql", url, sample, "--json"])).unwrap(),
        "{\"MANDT\":\"100\"}\n"
    );

    let failure =
        output(&mut spile(&["sql", url, "SELECT * FROM MISSING"])).unwrap_err().to_string();
    assert!(failure.contains("error: Statement 1: HANA error 259"), "{failure}");
    simulator.signal("TERM").unwrap();
    assert!(simulator.await_exit().unwrap().success());
}

#[test]
fn a_worker_names_every_problem_of_its_settings() {
    let settings = "group.idd=x\nlisteners=http://:8083\ncluster.key=\nproducer.acks=1\nproducer.partitioner=random\n\
                    kafka.no.such=s3cret\nsecurity.protocol=SASL_SSL\nplugin.path=/ignored";
    let mut worker = Worker::spawn(
        settings,
        &[("SPILE_SESSION_TIMEOUT_MS", "2000"), ("SPILE_HEARTBEAT_INTERVAL_MS", "3000")],
    );
    assert_eq!(worker.process.await_exit().unwrap().code(), Some(1));
    let expected = [
        "error: The worker's settings have problems:",
        "group.idd: There is no such setting. Did you mean group.id?",
        "sasl.mechanism: A SASL protocol needs it.",
        "kafka.no.such: librdkafka has no such property, or refuses this value. See its CONFIGURATION.md.",
        "producer.partitioner: Spile sets this itself. Remove it.",
        "producer.acks: Exactly-once delivery needs all.",
        "listeners: Beyond loopback, set rest.admin.users or rest.admin.tokens.",
        "cluster.key: A worker that listens beyond loopback needs it.",
        "heartbeat.interval.ms: Use less than session.timeout.ms.",
    ];
    assert_eq!(worker.process.log().lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_worker_without_kafka_says_that_it_is_starting_and_stops_cleanly() {
    let (rest_port, silent_port) = (free_port(), free_port());
    let mut worker = Worker::spawn(
        &format!(
            "listeners=http://127.0.0.1:{rest_port}\nbootstrap.servers=127.0.0.1:{silent_port}"
        ),
        &[],
    );
    assert!(worker.process.await_line("waiting for Kafka").unwrap().contains("Connection refused"));
    assert_eq!(
        Rest { url: format!("http://127.0.0.1:{rest_port}") }.act(503, "GET /health")["status"],
        "starting"
    );
    worker.process.signal("TERM").unwrap();
    assert!(worker.process.await_exit().unwrap().success());
}
