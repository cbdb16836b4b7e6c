//! The commands that talk to a worker, and the routes that only they and the console use.

use serde_json::{Value, json};
use spile_simulator::{Registry, RegistryOptions};
use tempfile::TempDir;
use xtask::process::{Process, free_port, output};

use crate::commands::spile;
use crate::scene::{Scene, mentions};
use crate::support::{Worker, eventually, merged};

/// Returns both streams.
#[track_caller]
fn run(url: &str, code: i32, line: &str) -> String {
    let words: Vec<_> = line.split(' ').chain(["--worker", url]).collect();
    let output = spile(&words).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{line}: {printed}");
    printed
}

#[track_caller]
fn assert_holds(printed: &str, expected: &str) {
    assert!(printed.contains(expected), "{expected:?} is missing from:\n{printed}");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn configs_in_files_are_applied_whole_or_not_at_all() {
    let scene = Scene::new(&[("T", 2), ("U", 1)]);
    let (worker, directory) = (scene.worker(), TempDir::new().unwrap());
    let run = |code, line: &str| {
        run(&worker.rest.url, code, &line.replace("DIR", directory.path().to_str().unwrap()))
    };
    let write = |file: &str, changes| {
        let text = format!("\u{feff}{:#}\n", scene.config(changes)).replace('\n', "\r\n");
        std::fs::write(directory.path().join(file), text).unwrap()
    };
    write("c.json", json!({ "table.include.list": "APP.T" }));
    assert_holds(&run(0, "search DIR/c.json app.u"), "\nAPP.U");
    assert_holds(&run(6, "apply -f DIR --check"), "  + database.password = [hidden]\n");
    assert_eq!(worker.rest.get("/connectors"), json!([]));
    assert_holds(&run(0, "apply -f DIR"), "c: create\n");
    assert_holds(&run(0, "apply -f DIR --check"), "c: unchanged\n  ? database.password");
    assert_holds(&run(0, "apply -f DIR --force"), "c: change\n");

    write("c.json", json!({ "table.include.list": "APP.U" }));
    write("d.JSON", json!({ "topic.prefix": "other", "database.pasword": "s3cret" }));
    let refusal = run(1, "apply -f DIR");
    assert_holds(&refusal, "Did you mean database.password?");
    assert!(!refusal.contains("s3cret"));
    let difference = "c: change\n  - table.include.list = APP.T\n  + table.include.list = APP.U\n";
    assert_eq!(run(0, "apply -f DIR/c.json"), difference);
    write("d.JSON", json!({ "name": "c" }));
    assert_holds(&run(1, "apply -f DIR"), "the second file for c");

    worker.rest.await_state("U", "REPLICATING");
    assert_holds(&run(0, "connectors"), "c          HanaTriggerConnector  RUNNING  1 of 1");
    assert_holds(&run(0, "cluster"), "a:1     c-0");
    assert_holds(&run(0, "connectors c config"), r#""table.include.list": "APP.U""#);
    for (verb, state) in
        [("pause", "PAUSED"), ("stop", "STOPPED"), ("resume", "RUNNING"), ("restart", "RUNNING")]
    {
        run(0, &format!("connectors c {verb}"));
        worker.rest.await_status("c", state, |status| status["connector"]["state"] == state);
    }
    assert_holds(&run(0, "connectors c"), "c: RUNNING");
    run(0, "connectors c delete");
    assert_holds(&run(0, "cluster"), "The deleted connector c keeps");
    run(0, "connectors c delete --purge");
    assert_eq!(scene.count("SYS.TRIGGERS"), 0);
    assert_holds(&run(1, "connectors c"), "Connector c not found");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn the_tail_and_the_ddl_history_read_alike_in_each_format() {
    let scene = Scene::new(&[("T", 3), ("OTHER", 2)]);
    let (worker, directory) = (scene.worker(), TempDir::new().unwrap());
    let url = &worker.rest.url;
    let registry = Registry::start(RegistryOptions::default()).unwrap();
    let avro = crate::messages::avro(&format!("http://{}", registry.address()));
    let formats = [
        (
            "debezium",
            json!({ "value.converter.schemas.enable": true, "decimal.handling.mode": "precise" }),
        ),
        ("avro", merged(avro, json!({ "decimal.handling.mode": "precise" }))),
        ("canal", json!({ "ddl.topic": "" })),
        ("cloudcanal", json!({ "message.max.rows": 10 })),
    ];
    for (format, changes) in &formats {
        let mut config = scene.config(changes.clone());
        config["message.format"] = json!(format.replace("avro", "debezium"));
        config["topic.prefix"] = json!(format!("{}-{format}", scene.name));
        config["topic.default"] = json!(format!("{}-{format}-shared", scene.name));
        worker.rest.create(format, &config);
    }
    for (format, _) in &formats {
        for table in ["T", "OTHER"] {
            worker.rest.await_table(format, table, |table| table["pending"] == false);
        }
    }
    let mut follow = spile(&["tail", "debezium", "app.t", "-f", "-n", "1", "--worker", url]);
    let mut follower = Process::spawn(&mut follow, &directory.path().join("tail")).unwrap();
    follower.await_line("AMOUNT=1.50").unwrap();
    scene.sql("UPDATE APP.T SET AMOUNT = -2.25, NOTE = '\u{1b}[2J' WHERE ID = 0");
    scene.sql("DELETE FROM APP.T WHERE ID = 2");
    follower.await_line("delete   [100, 2]").unwrap();
    assert_holds(&follower.log(), r"update   [100, 0]  AMOUNT=1.50 -> -2.25  NOTE=ä -> \u{1b}[2J");
    assert_eq!(follower.log().lines().count(), 3);

    for (format, _) in &formats {
        let route = format!("/connectors/{format}/tables/APP.T/tail");
        let page = eventually("five changes", || {
            Some(worker.rest.get(&route)).filter(|page| page["events"][4].is_object())
        });
        let update = &page["events"][3];
        let (before, after) = (&update["before"], &update["after"]);
        assert_eq!([&before["AMOUNT"], &after["AMOUNT"], &before["ID"]], ["1.50", "-2.25", "0"]);
        assert_eq!(
            [&page["events"][4]["before"]["ID"], &page["events"][5]],
            [&json!("2"), &Value::Null]
        );
        let next = worker.rest.get(&format!("{route}?cursor={}", page["cursor"].as_str().unwrap()));
        assert_eq!([&next["events"], &next["skipped"]], [&json!([]), &json!(false)]);
        assert_eq!(worker.rest.get(&format!("{route}?limit=2"))["skipped"], true);
        for query in ["limit=501", "cursor=x"] {
            worker.rest.act(400, &format!("GET {route}?{query}"));
        }
        let history = run(url, 0, &format!("ddl {format} APP.OTHER"));
        assert_eq!(history.matches("CREATE ").count(), 1, "{history}");
        assert_holds(&history, "  APP.OTHER\n");
    }
    assert_holds(&run(url, 1, "ddl canal"), "Name a table");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn the_tail_follows_routers_and_shows_avros_bytes_as_json_has_them() {
    let (scene, registry) = (Scene::new(&[]), Registry::start(RegistryOptions::default()).unwrap());
    scene.sql("CREATE COLUMN TABLE APP.T (ID DECIMAL(5,1) PRIMARY KEY, F DECIMAL, B VARBINARY(2))");
    scene.sql("INSERT INTO APP.T VALUES (1.5, -0.125, X'FF00')");
    let routed = json!({
        "decimal.handling.mode": "precise",
        "transforms": "unwrap, key, rename",
        "transforms.unwrap.type": "ExtractNewRecordState",
        "transforms.key.type": "ValueToKey",
        "transforms.key.fields": "ID",
        "transforms.rename.type": "RegexRouter",
        "transforms.rename.regex": "(.*)[.]APP[.](.*)",
        "transforms.rename.replacement": "$1-$2",
    });
    let avro = crate::messages::avro(&format!("http://{}", registry.address()));
    let worker = scene.worker();
    worker.rest.create("c", &scene.config(merged(routed, avro)));
    run(&worker.rest.url, 0, "tables c --wait");
    assert_holds(&run(&worker.rest.url, 0, "tail c APP.T"), "[1.5]  ID=1.5  F=-0.125  B=/wA=\n");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn the_end_of_maintenance_waits_for_the_differences_and_names_what_failed() {
    let scene = Scene::new(&[("T", 3), ("U", 1)]);
    let worker = scene.worker();
    let run = |code, line| run(&worker.rest.url, code, line);
    worker.rest.create("c", &scene.config(json!({ "row.filter.APP.U": "VERSION = 0" })));
    run(0, "tables c --wait");
    run(0, "maintenance begin");
    scene.sql("UPDATE APP.T SET NOTE = 'unrecorded' WHERE ID = 2");
    scene.sql("ALTER TABLE APP.U DROP (VERSION)");
    let printed = run(1, "maintenance end");
    assert_holds(&run(0, "tail c APP.T"), "unrecorded");
    for expected in ["APP.T  REPLICATING", "\nAPP.U: ", "Failed: APP.U"] {
        assert_holds(&printed, expected);
    }
    assert_holds(&run(1, "maintenance end"), "Failed: APP.U");
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn searches_and_tails_keep_to_the_workers_rules() {
    let scene = Scene::new(&[("T", 1)]);
    let rules =
        "connector.allowed.hosts=localhost\nrest.admin.users=admin:a\nrest.reader.users=reader:r";
    let worker = Worker::start(&format!("{}{rules}", scene.settings("a")));
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("c.json").display().to_string();
    let login = |pair: &str| worker.rest.url.replace("://", &format!("://{pair}@"));
    let (admin, reader) = (login("admin:a"), login("reader:r"));
    std::fs::write(&file, scene.config(json!({})).to_string()).unwrap();
    assert_holds(&run(&admin, 1, &format!("search {file}")), "connector.allowed.hosts");
    std::fs::write(&file, scene.config(json!({ "database.hostname": "localhost" })).to_string())
        .unwrap();
    run(&reader, 5, &format!("search {file}"));
    run(&admin, 0, &format!("apply -f {file}"));
    run(&admin, 0, "tables c --wait");
    assert_holds(&run(&admin, 0, "tail c APP.T --json"), r#""NOTE":"ä""#);
    assert_holds(&run(&reader, 5, "tail c APP.T"), "Only an admin may see rows");
    assert_holds(&run(&reader, 0, "ddl c"), "CREATE ");
    run(&worker.rest.url, 5, "connectors");
    assert!(mentions(&worker.rest.act(401, "GET /ui/other")["message"], "Send a user"));
}

#[test]
fn exit_codes_and_completions_need_no_worker() {
    let nobody = format!("http://127.0.0.1:{}", free_port());
    assert_holds(&run(&nobody, 3, "connectors"), "No worker answers");
    for wrong in
        ["connectors c explode", "connectors c --purge", "tables c stop", "tables c --to 0"]
    {
        run(&nobody, 2, wrong);
    }
    let script = output(&mut spile(&["completions", "bash"])).unwrap();
    let complete =
        "COMP_WORDS=(spile apply --ch); COMP_CWORD=2; _spile spile --ch apply; echo $COMPREPLY";
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("complete");
    std::fs::write(&file, format!("{script}\n{complete}")).unwrap();
    assert_eq!(output(std::process::Command::new("bash").arg(file)).unwrap(), "--check\n");
}
