use spile_api::{Duties, Read, Slice};
use spile_simulator::{Options, Switches};

use crate::rig::{Capture, KEYED, Rig};

fn rig_with(switches: Switches) -> Rig {
    let mut rig = Rig::with(Options { switches, ..Options::default() }, KEYED);
    rig.sql("INSERT INTO APP.T VALUES (1, 'a')");
    rig
}

/// The stream's events, then the rows that it asks to have read again.
async fn follow(rig: &Rig, capture: &mut Capture) -> String {
    let mut events = capture.drain().await;
    for job in std::mem::take(&mut capture.reloads) {
        let label = if job.slice == Slice::All { "all" } else { "again" };
        events.push(format!("{label} {}", rig.try_load(&job).await.unwrap().join(" ")));
    }
    events.join(" | ")
}

#[tokio::test]
async fn ddl_is_announced_between_the_shapes_and_rows_written_meanwhile_are_read_again() {
    for (script, expected) in [
        (
            "ALTER TABLE APP.T ADD (W INTEGER); INSERT INTO APP.T VALUES (2, 'b', 7)",
            "c 2,b | ALTER ADD (W INTEGER) | c 9,NULL,NULL | again 2,b,7",
        ),
        ("ALTER TABLE APP.T DROP (V)", "ALTER DROP (V) | c 9"),
        ("RENAME COLUMN APP.T.V TO W", "RENAME COLUMN APP.T.V TO W | c 9,NULL"),
        (
            "ALTER TABLE APP.T ALTER (V NVARCHAR(20))",
            "ALTER ALTER (V NVARCHAR(20) NULL) | c 9,NULL",
        ),
        (
            "ALTER TABLE APP.T ALTER (ID BIGINT); INSERT INTO APP.T VALUES (5000000000, 'b')",
            "ALTER ALTER (ID BIGINT NOT NULL) | c 5000000000,b | c 9,NULL | all 1,a 5000000000,b",
        ),
        (
            "ALTER TABLE APP.T DROP (V); ALTER TABLE APP.T ADD (V NVARCHAR(10))",
            "ALTER DROP (V); ALTER ADD (V NVARCHAR(10)) | c 9,NULL | all 1,NULL",
        ),
        ("ALTER TABLE APP.T DROP PRIMARY KEY", "ALTER DROP PRIMARY KEY | c 9,NULL | all 1,a"),
    ] {
        for restart in [false, true] {
            let mut rig = rig_with(Switches::default());
            let mut capture = rig.open().await;
            rig.sql(script);
            match restart {
                true => capture = rig.reopen(&capture).await.unwrap(),
                false => assert_eq!(rig.tend(&Duties::default()).await.unwrap().alert, None),
            }
            rig.sql("INSERT INTO APP.T (ID) VALUES (9)");
            assert_eq!(follow(&rig, &mut capture).await, expected, "{script}");
            capture.acknowledge().await.unwrap();
            rig.tend(&Duties::default()).await;
            assert_eq!((rig.count("SPILE_CONTROL"), rig.count("SYS.TRIGGERS")), (1, 3));
        }
    }
}

#[tokio::test]
async fn writes_that_pass_an_invalid_trigger_are_caught_by_a_full_load() {
    let mut rig =
        rig_with(Switches { invalid_trigger_blocks_writes: false, ..Switches::default() });
    let mut capture = rig.open().await;
    rig.sql("ALTER TABLE APP.T DROP (V); INSERT INTO APP.T VALUES (2)");
    rig.tend(&Duties::default()).await;
    assert_eq!(follow(&rig, &mut capture).await, "ALTER DROP (V) | all 1 2");
    assert_eq!(rig.count("SYS.TABLES WHERE TABLE_NAME LIKE '%PROBE'"), 0);
}

#[tokio::test]
async fn a_write_at_any_moment_of_a_rebuild_arrives_once() {
    let mut rig = rig_with(Switches::default());
    let mut capture = rig.open().await;
    rig.sql("ALTER TABLE APP.T ADD (W INTEGER)");
    let writer = std::sync::Mutex::new((rig.simulator.session(), 1));
    rig.simulator.intercept(move |sql| {
        if sql.starts_with("DO BEGIN") {
            let (session, id) = &mut *writer.lock().unwrap();
            *id += 1;
            session.execute(&format!("INSERT INTO APP.T (ID) VALUES ({id})")).unwrap();
        }
        None
    });
    rig.tend(&Duties::default()).await;
    let events = capture.drain().await;
    let created = events.iter().filter_map(|event| event.strip_prefix("c ")?.split(',').next());
    assert!(
        events.len() > 10 && created.eq(rig.rows("SELECT ID FROM APP.T WHERE ID > 1 ORDER BY ID")),
        "{events:?}"
    );
}

#[tokio::test]
async fn a_truncation_is_found_by_its_time_or_by_counting() {
    let blind = Switches { truncation_time_needs_catalog_read: true, ..Switches::default() };
    let firing = Switches { truncate_fires_delete_triggers: true, ..Switches::default() };
    for (switches, kind, expected) in [
        (Switches::default(), "COLUMN", "c 2,b | c 3,c | TRUNCATE | all 3,c"),
        (Switches::default(), "ROW", "c 2,b | c 3,c | TRUNCATE | all 3,c"),
        (blind, "COLUMN", "c 2,b | c 3,c | TRUNCATE | all 3,c"),
        (firing, "COLUMN", "c 2,b | d 1,a | d 2,b | c 3,c | TRUNCATE | all 3,c"),
    ] {
        let mut rig = rig_with(switches);
        rig.sql(&format!("DROP TABLE APP.T; CREATE {kind} TABLE APP.T ({KEYED})"));
        rig.restrict("SELECT, TRIGGER");
        rig.set("capture.retention.ms", "0");
        let mut capture = rig.open().await;
        rig.sql("INSERT INTO APP.T VALUES (1, 'a')");
        capture.drain().await;
        capture.acknowledge().await.unwrap();
        let mut keeper = rig.connector().keeper().await.unwrap();
        for (script, expected) in [
            ("UPDATE APP.T SET V = 'a'", "u 1,a 1,a"),
            (
                "INSERT INTO APP.T VALUES (2, 'b'); TRUNCATE TABLE APP.T; INSERT INTO APP.T VALUES (3, 'c')",
                expected,
            ),
        ] {
            rig.sql(script);
            for _ in 0..15 {
                keeper.tend(&Duties::default()).await.unwrap();
            }
            assert_eq!(follow(&rig, &mut capture).await, expected, "{kind} {switches:?}");
        }
    }
}

#[tokio::test]
async fn a_dropped_table_delivers_what_it_recorded_and_then_ends() {
    for ddl in [
        "DROP TABLE APP.T",
        "RENAME TABLE APP.T TO U",
        "DROP TABLE APP.T; CREATE COLUMN TABLE APP.T (ID INTEGER PRIMARY KEY, V NVARCHAR(10))",
    ] {
        let mut rig = rig_with(Switches::default());
        let mut capture = rig.open().await;
        rig.sql(&format!("DELETE FROM APP.T; {ddl}"));
        rig.tend(&Duties::default()).await;
        assert_eq!(rig.connector().inventory().await.unwrap().tables, [rig.table.clone()]);
        assert_eq!(capture.drain().await, ["d 1,a"], "{ddl}");
        assert!(
            matches!(
                capture.source.read(&rig.table, usize::MAX).await,
                Ok(Read::Ended { dropped: true })
            ),
            "{ddl}"
        );
        assert_eq!(rig.count("SYS.TRIGGERS"), 0);
    }
}

#[tokio::test]
async fn a_column_that_is_selected_later_brings_its_values() {
    let mut rig = rig_with(Switches::default());
    rig.set("column.exclude.list", "APP.T.V");
    let capture = rig.open().await;
    rig.sql("INSERT INTO APP.T VALUES (2, 'b')");
    rig.set("column.exclude.list", "");
    let mut capture = rig.reopen(&capture).await.unwrap();
    assert_eq!(follow(&rig, &mut capture).await, "c 2 | ALTER ADD (V NVARCHAR(10)) | all 1,a 2,b");
    rig.sql("INSERT INTO APP.T VALUES (3, 'secret')");
    rig.set("column.exclude.list", "APP.T.V");
    assert_eq!(rig.reopen(&capture).await.unwrap().drain().await, ["c 3"]);
}

#[tokio::test]
async fn where_spile_may_not_repair_its_alert_holds_the_sql_that_does() {
    for forbid in ["capture.repair.enabled", "REVOKE TRIGGER ON SCHEMA APP FROM CDC"] {
        let mut rig = rig_with(Switches::default());
        rig.restrict("SELECT, TRIGGER");
        let mut capture = rig.open().await;
        match forbid.contains(' ') {
            true => rig.sql(forbid),
            false => rig.set(forbid, "false"),
        }
        rig.sql("ALTER TABLE APP.T DROP (V)");
        let alert = rig.tend(&Duties::default()).await.unwrap().alert.unwrap();
        assert!(alert.error.cause.contains("application's writes"), "{}", alert.error);
        assert_eq!(rig.application.execute("INSERT INTO APP.T VALUES (2)").unwrap_err().code, 465);
        for statement in alert.sql.split_terminator(";\n") {
            rig.application.execute(statement).unwrap();
        }
        rig.sql("INSERT INTO APP.T VALUES (2)");
        assert_eq!(rig.tend(&Duties::default()).await.unwrap().alert, None);
        // An alert that is out of date must do no harm.
        assert!(
            alert
                .sql
                .lines()
                .filter(|line| line.contains("SET BATCH"))
                .all(|line| rig.application.execute(line.trim_end_matches(';')).is_err())
        );
        assert_eq!(follow(&rig, &mut capture).await, "ALTER DROP (V) | c 2", "{forbid}");
    }
}

#[tokio::test]
async fn the_schemas_owner_and_listed_users_can_write_where_hana_asks_for_their_rights() {
    let mut rig = rig_with(Switches { writer_needs_trigger_rights: true, ..Switches::default() });
    rig.sql("CREATE USER JOBS PASSWORD Secret123 NO FORCE_FIRST_PASSWORD_CHANGE; GRANT INSERT ON APP.T TO JOBS");
    rig.restrict("SELECT, TRIGGER");
    rig.set("capture.writer.users", "JOBS");
    let mut capture = rig.open().await;
    rig.sql("INSERT INTO APP.T VALUES (2, 'b')");
    rig.run_as("JOBS", "INSERT INTO APP.T VALUES (3, 'c')").await.unwrap();
    assert_eq!(capture.drain().await, ["c 2,b", "c 3,c"]);
}

#[tokio::test]
async fn a_truncation_that_only_counting_shows_is_not_hidden_by_a_rebuild() {
    for (script, expected) in [
        ("TRUNCATE TABLE APP.T", "TRUNCATE | ALTER DROP (V) | c 2"),
        ("DELETE FROM APP.T", "d 1,a | ALTER DROP (V) | c 2"),
    ] {
        let mut rig =
            rig_with(Switches { truncation_time_needs_catalog_read: true, ..Switches::default() });
        rig.restrict("SELECT, TRIGGER");
        let mut capture = rig.open().await;
        rig.sql(&format!("{script}; ALTER TABLE APP.T DROP (V)"));
        rig.tend(&Duties::default()).await;
        rig.sql("INSERT INTO APP.T VALUES (2)");
        assert_eq!(capture.drain().await.join(" | "), expected);
    }
}
