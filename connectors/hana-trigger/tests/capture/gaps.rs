use spile_api::{Duties, Error, ErrorKind};
use spile_simulator::{Options, Switches};

use crate::rig::{KEYED, Rig, numbers};

const DAMAGE: [(&str, &str); 6] = [
    ("DROP TRIGGER {id}_UPD", "trigger of Spile was dropped"),
    ("ALTER TABLE APP.T DISABLE TRIGGER", "was disabled"),
    ("DROP TABLE {id}_LOG", "or its sequence was dropped"),
    ("DROP SEQUENCE {id}_SEQ", "or its sequence was dropped"),
    ("TRUNCATE TABLE {id}_LOG", "was truncated"),
    ("UPDATE SPILE_CONTROL SET DATABASE_ID = 'PRD/PRD'", "began in the database PRD/PRD"),
];

fn assert_gap(error: Option<Error>, expected: &str) {
    let error = error.unwrap_or_else(|| panic!("no gap where {expected:?} was expected"));
    assert!(error.kind == ErrorKind::Gap && error.cause.contains(expected), "{expected}: {error}");
}

#[tokio::test]
async fn damage_is_a_lasting_gap_and_frees_the_application() {
    for ((damage, expected), while_running) in
        DAMAGE.into_iter().flat_map(|case| [(case, true), (case, false)])
    {
        let switches =
            Switches { invalid_trigger_blocks_writes: while_running, ..Switches::default() };
        let mut rig = Rig::with(Options { switches, ..Options::default() }, KEYED);
        let mut capture = rig.open().await;
        rig.sql(damage);
        if while_running {
            rig.tend(&Duties::default()).await;
            assert_gap(capture.backlog().await.err(), expected);
        }
        assert_gap(rig.reopen(&capture).await.err(), expected);
        assert_eq!(rig.count("SYS.TRIGGERS"), 0, "{damage}");
        rig.sql("INSERT INTO APP.T (ID) VALUES (1)");
        assert_gap(rig.reopen(&capture).await.err(), expected);
        assert_eq!(rig.load(&rig.open().await).await.len(), 1, "{damage}");
        assert_eq!(rig.count("SPILE_CONTROL"), 1);
    }
}

#[tokio::test]
async fn a_database_that_does_not_match_the_offset_is_a_gap() {
    for (history, expected) in [
        ("UPDATE SPILE_CONTROL SET SEALED = SEALED - 1", "it was restored"),
        ("UPDATE SPILE_CONTROL SET PURGED = 3", "has been purged"),
        ("DELETE FROM SPILE_CONTROL", "does not hold the capture"),
    ] {
        let mut rig = Rig::new(KEYED);
        let mut capture = rig.open().await;
        rig.sql("INSERT INTO APP.T VALUES (1, 'a')");
        capture.drain().await;
        rig.sql(history);
        assert_gap(rig.reopen(&capture).await.err(), expected);
    }
}

#[tokio::test]
async fn a_reset_sequence_is_a_gap() {
    let mut rig = Rig::new(KEYED);
    let mut capture = rig.open().await;
    rig.sql(&format!("INSERT INTO APP.T SELECT N, 'v' FROM {}; ALTER SEQUENCE {{id}}_SEQ RESTART WITH 1; DELETE FROM APP.T WHERE ID = 5", numbers(9)));
    assert_gap(capture.page().await.err(), "the sequence was reset");
    assert_gap(rig.reopen(&capture).await.err(), "the sequence was reset");
}

#[tokio::test]
async fn a_backlog_past_its_limit_ends_the_recording_unless_only_an_alert_is_wanted() {
    let mut rig = Rig::new(KEYED);
    rig.set("capture.backlog.limit", "10");
    let mut capture = rig.open().await;
    rig.sql(&format!("INSERT INTO APP.T SELECT N, 'v' FROM {}", numbers(10)));
    capture.drain().await;
    rig.sql("UPDATE APP.T SET V = 'w'");
    let upkeep = rig.tend(&Duties::default()).await.unwrap();
    assert_eq!((upkeep.recording, upkeep.stored_rows, upkeep.alert), (true, 20, None));
    rig.sql("DELETE FROM APP.T WHERE ID = 1");
    rig.set("capture.backlog.action", "alert");
    assert!(
        rig.tend(&Duties::default()).await.unwrap().alert.is_some()
            && rig.count("SYS.TRIGGERS") == 3
    );
    rig.set("capture.backlog.action", "");
    rig.tend(&Duties::default()).await;
    assert_gap(capture.backlog().await.err(), "capture.backlog.limit");
    assert_eq!(rig.count("SYS.TRIGGERS") + rig.count("SYS.TABLES WHERE TABLE_NAME LIKE '%LOG'"), 0);
}

#[tokio::test]
async fn the_documented_query_shows_the_backlog() {
    let mut rig = Rig::new(KEYED);
    rig.open().await;
    rig.sql(&format!("INSERT INTO APP.T SELECT N, 'v' FROM {}", numbers(4)));
    let page = include_str!("../../../../docs/operations.md");
    let query = page.split("```sql").nth(1).unwrap().split_once(';').unwrap().0;
    assert_eq!(
        rig.rows(&query.replace("SPILE.", "SYSTEM.").replace("'SPILE'", "'SYSTEM'")),
        ["APP,T,4"]
    );
}

#[tokio::test]
async fn a_capture_that_has_ended_or_cannot_be_rebuilt_is_still_watched() {
    const WRITES: &str = "INSERT INTO APP.T (ID) VALUES (1); DELETE FROM APP.T";
    let maintenance = Duties { maintenance: true, ..Duties::default() };
    for (setting, first, duties, second, expected) in [
        (
            "capture.repair.enabled=true",
            "ALTER TABLE APP.T ADD (W INT)",
            &Duties::default(),
            "TRUNCATE TABLE {id}_LOG",
            "before it was read",
        ),
        (
            "capture.repair.enabled=false",
            "ALTER TABLE APP.T ADD (W INT)",
            &Duties::default(),
            WRITES,
            "capture.backlog.limit",
        ),
        (
            "capture.keys.only.list=APP.T",
            "COMMIT",
            &maintenance,
            "ALTER TABLE APP.T DROP (V)",
            "recorded by key",
        ),
    ] {
        let mut rig = Rig::new(KEYED);
        let (name, value) = setting.split_once('=').unwrap();
        rig.set(name, value);
        rig.set("capture.backlog.limit", "3");
        let mut capture = rig.open().await;
        rig.sql(WRITES);
        for script in [first, second] {
            rig.sql(script);
            rig.tend(duties).await;
        }
        assert_gap(capture.page().await.err(), expected);
    }
}

#[tokio::test]
async fn invalid_triggers_that_cannot_be_rebuilt_are_dropped() {
    let mut rig = Rig::new(KEYED);
    rig.restrict("SELECT, TRIGGER");
    rig.sql("CREATE SCHEMA OPS; GRANT CREATE ANY ON SCHEMA OPS TO CDC");
    rig.set("capture.schema", "OPS");
    let mut capture = rig.open().await;
    rig.sql("REVOKE CREATE ANY ON SCHEMA OPS FROM CDC; ALTER TABLE APP.T DROP (V)");
    rig.tend(&Duties::default()).await;
    rig.sql("INSERT INTO APP.T VALUES (1)");
    assert_gap(capture.backlog().await.err(), "could not be rebuilt");
}
