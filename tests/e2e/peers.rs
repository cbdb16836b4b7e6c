//! Kafka's own programs and clients vouch for Spile.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use xtask::peers;
use xtask::process::output;

use crate::scene::Scene;
use crate::support::{Connect, Rest, merged, until};

#[test]
#[ignore = "needs Kafka and Java: run cargo xtask test"]
fn json_converter_reads_our_bytes_and_java_would_choose_our_partitions() {
    let scene = Scene::new(&[]);
    scene.sql(
        "CREATE COLUMN TABLE APP.T (ID INTEGER PRIMARY KEY, U TINYINT, M DECIMAL(38,2), F DECIMAL, R REAL, B BOOLEAN, \
         S NVARCHAR(9), X VARBINARY(2), D DATE, T TIME, SD SECONDDATE, TS TIMESTAMP)",
    );
    scene.sql("INSERT INTO APP.T (ID) SELECT GENERATED_PERIOD_START FROM SERIES_GENERATE_INTEGER(1, 1, 41)");
    let worker = scene.worker();
    let config = scene.config_with_schemas(json!({ "topic.creation.default.partitions": 7 }));
    worker.rest.create("c", &config);
    worker.rest.await_table("c", "T", |table| table["state"] == "REPLICATING");
    scene.sql(
        "UPDATE APP.T SET ID = 0, U = 255, M = -999999999999999999999999999999999999.99, F = 1.5, R = 0.25, B = TRUE, S = 'ä\"', \
         X = X'00FF', D = '2024-02-29', T = '13:14:15', SD = '0001-01-01 00:00:00', TS = '9999-12-31 23:59:59.9999999' WHERE ID = 1",
    );

    let read = |topic: &str, count: &str| {
        output(
            peers::java("connect")
                .unwrap()
                .arg(peers::directory("connect").join("ReadTopic.java"))
                .args([&scene.broker, topic, count]),
        )
        .unwrap()
    };
    let printed = read(&scene.topic("T"), "43");
    for expected in [
        "Struct{ID=1} null\n",
        "Struct{ID=0} Struct{after=Struct{ID=0,U=255,M=-999999999999999999999999999999999999.99,F=Struct{scale=1,",
        "R=0.25,B=true,S=ä\",",
        "D=19782,T=47655000,SD=-62135596800000,TS=9999-12-31T23:59:59.9999999Z}",
    ] {
        assert!(printed.contains(expected), "{expected:?} is missing from:\n{printed}");
    }
    assert!(read(&scene.name, "1").contains(
        "Struct{name=M,jdbcType=3,typeName=DECIMAL,typeExpression=DECIMAL(38,2),length=38,scale=2"
    ));
}

#[test]
#[ignore = "needs Kafka and Python: run cargo xtask test"]
fn kafka_connect_py_drives_a_connectors_whole_life() {
    let scene = Scene::new(&[("T", 1), ("U", 1)]);
    let worker = scene.worker();
    let mut python = peers::python("python").unwrap();
    python
        .arg(peers::directory("python").join("drive_connector.py"))
        .arg(&worker.rest.url)
        .arg(scene.config(json!({})).to_string());
    output(python.env("NO_PROXY", "127.0.0.1")).unwrap();
    assert_eq!(scene.text("SELECT COUNT(*) FROM SYS.TRIGGERS"), "6");
}

/// Members whose own members are data, and differ between the two connectors.
const OPEN_MAPS: [&str; 3] = ["config", "partition", "offset"];

/// Every path in a body, with its type. A null says nothing about the type.
fn shape(path: &str, value: &Value, paths: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(members) => {
            let open = OPEN_MAPS.iter().any(|name| path.ends_with(name));
            members
                .iter()
                .filter(|_| !open)
                .for_each(|(name, member)| shape(&format!("{path}.{name}"), member, paths));
            "object"
        }
        Value::Array(items) => {
            items.iter().for_each(|item| shape(&format!("{path}[]"), item, paths));
            "array"
        }
        Value::String(_) => "string",
        Value::Number(_) => "number",
        Value::Bool(_) => "boolean",
        Value::Null => return,
    };
    paths.insert(format!("{path}: {kind}"));
}

/// Plays tests/e2e/rest_script.txt, and returns each request with its status and shape.
fn play(rest: &Rest, class: &str, config: &Value) -> Vec<(String, u16, BTreeSet<String>)> {
    let fill = |text: &str| {
        let mut without_prefix = merged(config.clone(), json!({ "name": "c" }));
        without_prefix.as_object_mut().unwrap().remove("topic.prefix");
        (text.replace("$CLASS", class).replace("$CONFIG", &config.to_string()))
            .replace("$NAMED", &merged(config.clone(), json!({ "name": "c" })).to_string())
            .replace("$INVALID", &without_prefix.to_string())
    };
    let mut transcript = Vec::new();
    for step in include_str!("rest_script.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let mut words = step.splitn(3, ' ');
        let [verb, path, rest_of_line] = [(); 3].map(|()| fill(words.next().unwrap_or_default()));
        if verb == "await" {
            until(step, || {
                rest.try_send(&format!("GET {path}"), &[], "").unwrap().text.contains(&rest_of_line)
            });
            continue;
        }
        let headers: &[_] =
            if rest_of_line.starts_with('<') { &[("Content-Type", "text/xml")] } else { &[] };
        let send = || rest.try_send(&format!("{verb} {path}"), headers, &rest_of_line).unwrap();
        // Connect asks its clients to come again while it rebalances.
        let answer = crate::support::eventually(step, || {
            Some(send()).filter(|answer| {
                !answer.text.contains("rebalance") && !answer.text.contains("stale config")
            })
        });
        let mut paths =
            BTreeSet::from_iter(answer.headers.get("Location").map(|_| "Location".into()));
        shape(
            if path.ends_with("/config") && verb == "GET" && path.starts_with("/connectors") {
                "config"
            } else {
                ""
            },
            &answer.json(),
            &mut paths,
        );
        transcript.push((step.to_owned(), answer.status, paths));
    }
    transcript
}

#[test]
#[ignore = "needs Kafka and Java: run cargo xtask test"]
fn rest_differs_from_a_real_connect_worker_only_as_documented() {
    let scene = Scene::new(&[("T", 1)]);
    let classes = tempfile::tempdir().unwrap();
    let mut javac = std::process::Command::new("javac");
    javac.arg("-cp").arg(peers::class_path("connect").unwrap()).arg("-d").arg(classes.path());
    output(javac.arg(peers::directory("connect").join("IdleConnector.java"))).unwrap();
    let services = classes.path().join("META-INF/services");
    std::fs::create_dir_all(&services).unwrap();
    std::fs::write(
        services.join("org.apache.kafka.connect.source.SourceConnector"),
        "IdleConnector",
    )
    .unwrap();

    let connect = Connect::start(
        "connect",
        &scene.broker,
        &format!("{}-java", scene.name),
        "",
        Some(classes.path()),
    );
    let theirs = play(
        &connect.rest,
        "IdleConnector",
        &json!({ "connector.class": "IdleConnector", "topic.prefix": "idle" }),
    );
    drop(connect.process);
    let ours = play(&scene.worker().rest, "HanaTriggerConnector", &scene.config(json!({})));

    let mut differences = Vec::new();
    for ((step, their_status, their_shape), (_, our_status, our_shape)) in theirs.iter().zip(&ours)
    {
        if their_status != our_status {
            differences.push(format!("| `{step}` | {their_status} | {our_status} |"));
        } else {
            differences.extend(
                their_shape.difference(our_shape).map(|path| format!("{step} lacks {path}")),
            );
        }
    }
    let documented: Vec<_> = include_str!("../../docs/rest.md")
        .lines()
        .filter(|line| line.starts_with("| `") && line.ends_with(" 400 |"))
        .collect();
    assert_eq!(differences, documented);
}
