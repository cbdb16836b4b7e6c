//! `spile plan`, `doctor` and `objects`, which need neither a worker nor Kafka.

use serde_json::{Value, json};
use spile_simulator::{PASSWORD, USER, sample};
use tempfile::TempDir;
use xtask::process::output;

use crate::commands::spile;
use crate::scene::Scene;
use crate::support::merged;

#[test]
fn a_config_is_planned_checked_installed_by_script_and_removed_again() {
    let (scene, directory) = (Scene::on("", &[("T", 3)]), TempDir::new().unwrap());
    let file = directory.path().join("erp.json");
    let save = |changes: Value| {
        std::fs::write(
            &file,
            format!("\u{feff}{:#}", json!({ "name": "erp", "config": scene.config(changes) }))
                .replace('\n', "\r\n"),
        )
        .unwrap()
    };
    let run = |command: &str, arguments: &[&str]| {
        spile(&[command]).arg(&file).args(arguments).env("SECRET", PASSWORD).output().unwrap()
    };
    let printed = |command: &str, arguments: &[&str]| {
        String::from_utf8(run(command, arguments).stdout).unwrap()
    };
    let own_tables = || scene.count("SYS.TABLES WHERE TABLE_NAME LIKE 'SPILE%'");

    save(json!({ "database.password": "${env:SECRET}" }));
    let plan: Value = serde_json::from_str(&printed("plan", &["--json"])).unwrap();
    assert_eq!(
        (&plan["tables"][0]["rows"], &plan["tables"][0]["topic"]),
        (&json!(3), &json!(scene.topic("T")))
    );
    assert!(printed("plan", &[]).contains(r#"GRANT TRIGGER ON "APP"."T" TO "SYSTEM";"#));
    assert!(run("doctor", &[]).status.success());
    assert_eq!(own_tables(), 0);

    save(json!({ "tasks.max": 0, "table.include.list": "APP.T,APP.TYPO" }));
    let (report, status) = (printed("doctor", &["--json"]), run("doctor", &[]).status);
    let findings = serde_json::from_str::<Value>(&report).unwrap()["findings"].take();
    let errors: Vec<_> = findings
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["severity"] == "error")
        .map(|finding| &finding["check"])
        .collect();
    assert!(
        errors == ["tasks.max", "Tables"] && status.code() == Some(1) && !report.contains(PASSWORD),
        "{report}"
    );

    save(json!({}));
    let url = format!("hdbsql://{USER}:{PASSWORD}@{}", scene.simulator.address());
    for removal in [false, true] {
        output(&mut spile(&["sql", &url, &printed("plan", &["--sql", "install"])])).unwrap();
        assert!(
            output(&mut spile(&["objects", &url])).unwrap().contains("APP.T  UNCLAIMED")
                && scene.count("SYS.TRIGGERS") == 3
        );
        assert!(!run("objects", &["--remove", "SYSTEM.SPILE_CONTROL"]).status.success());
        match removal {
            false => {
                output(&mut spile(&["sql", &url, &printed("plan", &["--sql", "remove"])])).unwrap()
            }
            true => printed("objects", &["--remove", "all"]),
        };
        assert_eq!((scene.count("SYS.TRIGGERS"), own_tables()), (0, if removal { 0 } else { 2 }));
    }
}

#[test]
fn a_plan_names_the_dictionary_and_routed_topics_and_fails_where_a_worker_would_refuse() {
    let (scene, directory) = (Scene::on("", &[]), TempDir::new().unwrap());
    sample::install(&scene.simulator).unwrap();
    scene.sql(&format!("CREATE USER SPILE PASSWORD {PASSWORD} NO FORCE_FIRST_PASSWORD_CHANGE"));
    scene.sql("GRANT SELECT, TRIGGER ON SAPHANADB.VBAK TO SPILE");
    let file = directory.path().join("erp.json");
    let run = |code, arguments: &[&str], changes| {
        let base = json!({ "database.user": "SPILE", "table.include.list": "SAPHANADB.VBAK" });
        std::fs::write(&file, scene.config(merged(base, changes)).to_string()).unwrap();
        let output = spile(arguments).arg(&file).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "{printed}");
        printed
    };
    let grant = r#"GRANT SELECT ON "SAPHANADB"."DD03L" TO "SPILE";"#;
    assert!(run(0, &["doctor"], json!({})).contains(grant));
    let copy = run(0, &["plan"], json!({ "snapshot.mode": "initial_only" }));
    assert!(copy.contains(grant) && !copy.contains("GRANT TRIGGER"), "{copy}");
    let typed = || json!({ "abap.values": "typed" });
    for line in run(1, &["plan"], typed()).lines().filter(|line| line.starts_with("  GRANT")) {
        scene.sql(line);
    }
    assert!(!run(0, &["doctor"], typed()).contains(grant));

    assert!(run(1, &["plan"], json!({})).contains("NETWR is an amount"));
    assert!(!run(1, &["plan", "--sql", "install"], json!({})).contains("CREATE "));
    let typo = json!({ "table.include.list": "SAPHANADB.VBAK,SAPHANADB.TYPO" });
    assert!(run(1, &["plan"], merged(typed(), typo)).contains("TYPO"));
    let routed = json!({ "transforms": "r", "transforms.r.type": "RegexRouter", "transforms.r.regex": ".*", "transforms.r.replacement": "orders" });
    assert!(run(0, &["plan"], merged(typed(), routed)).contains("Create on the topic orders\n"));
}

#[test]
fn try_prints_the_messages_of_rows_and_samples_and_a_scripts_error_by_line() {
    let (scene, directory) = (Scene::on("", &[("T", 5)]), TempDir::new().unwrap());
    let [config, script, samples] =
        ["erp.json", "script.lua", "samples.json"].map(|name| directory.path().join(name));
    let code = "\u{feff}function transform(c)\r\n  c.after.TOTAL = c.after.AMOUNT * 2\r\n  return c\r\nend\r\n";
    std::fs::write(&script, code).unwrap();
    let settings = json!({ "script.file": script, "script.added.columns": "TOTAL:decimal", "row.filter.APP.T": "ID > 0", "consumer.preset": "clickhouse", "column.case": "lower" });
    std::fs::write(
        &config,
        scene.config(merged(settings, crate::messages::avro("http://127.0.0.1:1"))).to_string(),
    )
    .unwrap();
    let printed = output(spile(&["try", "--json"]).arg(&config)).unwrap();
    let lines: Vec<Value> = printed.lines().map(|line| line.parse().unwrap()).collect();
    let row = json!({ "mandt": "100", "id": 2, "version": 0, "amount": "1.50", "note": "ä", "total": "3", "__deleted": "false", "__version": 1 });
    assert_eq!(
        (lines.len(), &lines[1]["subject"], &lines[2]["value"]),
        (4, &json!(format!("{}-value", scene.topic("T"))), &row)
    );

    let sample =
        |amount: Value| json!({ "table": "app.t", "after": { "id": 9, "AMOUNT": amount } });
    std::fs::write(&samples, format!("{}\r\n\r\n{:#}", sample(json!("0.25")), sample(Value::Null)))
        .unwrap();
    let failed = spile(&["try"]).arg(&config).arg("--samples").arg(&samples).output().unwrap();
    assert!(
        String::from_utf8(failed.stdout).unwrap().contains(r#""total":"0.5""#)
            && failed.status.code() == Some(1)
    );
    assert!(
        String::from_utf8(failed.stderr)
            .unwrap()
            .contains("APP.T: The change of MANDT=, ID=9: The script failed: line 2: ")
    );
    assert_eq!(scene.count("SYS.TABLES WHERE TABLE_NAME LIKE 'SPILE%'"), 0);
}
