use spile_api::{Duties, Script, Severity, Start};
use spile_simulator::{Options, Switches};

use crate::rig::{KEYED, Rig};

const OBJECTS: &str = "(SELECT TRIGGER_NAME FROM SYS.TRIGGERS UNION ALL SELECT SEQUENCE_NAME FROM SYS.SEQUENCES \
    UNION ALL SELECT TABLE_NAME FROM SYS.TABLES WHERE TABLE_NAME LIKE 'SPILE%')";

async fn run_script(rig: &mut Rig, script: Script) {
    for statement in rig.connector().tools().await.unwrap().script(script).await.unwrap() {
        rig.application.execute(&statement).unwrap_or_else(|error| panic!("{statement}: {error}"));
    }
}

#[tokio::test]
async fn a_user_who_may_only_select_runs_on_what_a_dba_installed() {
    let mut rig = Rig::new(KEYED);
    rig.restrict("SELECT");
    rig.sql("CREATE SCHEMA OPS");
    rig.set("capture.schema", "OPS");
    assert_eq!(
        rig.connector().tools().await.unwrap().plan().await.unwrap()[0].capture,
        "full images"
    );
    assert_eq!(rig.count(OBJECTS), 0);
    run_script(&mut rig, Script::Install).await;
    rig.sql("INSERT INTO APP.T VALUES (1, 'a')");
    let mut capture = rig.open().await;
    rig.sql("UPDATE APP.T SET V = 'b'");
    assert_eq!(rig.tend(&Duties::default()).await.unwrap().alert, None);
    assert_eq!(rig.load(&capture).await, ["1,a"]);
    assert_eq!(capture.drain().await, ["u 1,a 1,b"]);
    run_script(&mut rig, Script::Remove).await;
    assert_eq!((rig.count(OBJECTS), rig.count("OPS.SPILE_CONTROL")), (2, 0));
}

#[tokio::test]
async fn objects_are_found_and_removed_even_in_a_copy_or_without_their_control_row() {
    let mut rig = Rig::new(KEYED);
    rig.open().await;
    rig.sql("UPDATE SPILE_CONTROL SET DATABASE_ID = 'PRD/PRD'; CREATE COLUMN TABLE SPILE_0123456789ABCDEF_LOG (A INT); CREATE COLUMN TABLE APP.SPILE_NOTES (A INT)");
    let mut tools = rig.connector().tools().await.unwrap();
    let installed = tools.installed().await.unwrap();
    let copied: Vec<_> = installed
        .iter()
        .filter_map(|entry| entry.copied_from.as_deref().zip(entry.table.as_deref()))
        .collect();
    assert_eq!((installed.len(), copied), (3, vec![("PRD/PRD", "APP.T")]));
    for entry in &installed {
        tools.remove(entry).await.unwrap();
        rig.sql("UPSERT APP.T VALUES (1, 'a') WITH PRIMARY KEY");
    }
    assert_eq!(rig.rows(&format!("SELECT * FROM {OBJECTS}")), ["SPILE_NOTES"]);
}

#[tokio::test]
async fn the_doctor_reports_each_switch_as_it_is_set_and_leaves_nothing() {
    for flipped in [false, true] {
        let switches = Switches {
            invalid_trigger_blocks_writes: !flipped,
            truncate_fires_delete_triggers: flipped,
            writer_needs_trigger_rights: flipped,
            truncation_time_needs_catalog_read: flipped,
            ..Switches::default()
        };
        let mut rig =
            Rig::with(Options { switches, ..Options::default() }, "ID INTEGER, NOTE NCLOB");
        rig.sql("CREATE USER JOBS PASSWORD Secret123 NO FORCE_FIRST_PASSWORD_CHANGE");
        rig.restrict("SELECT");
        let findings =
            rig.connector().tools().await.unwrap().doctor(Some(("JOBS", "Secret123"))).await;
        for check in [
            "column is dropped",
            "TRUNCATE fires no",
            "without rights on the logging",
            "sees LAST_TRUNCATION_TIME",
        ] {
            let finding = findings.iter().find(|finding| finding.check.contains(check)).unwrap();
            assert!(finding.detail.starts_with(if flipped { "No" } else { "Yes" }), "{finding:?}");
        }
        let errors: Vec<_> = findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error)
            .map(|finding| &finding.remedy)
            .collect();
        assert_eq!(
            errors,
            [
                r#"GRANT TRIGGER ON "APP"."T" TO "CDC""#,
                "Leave it out with column.exclude.list, or give the table a key."
            ]
        );
        assert_eq!(rig.count(OBJECTS), 0);
    }
}

#[tokio::test]
async fn what_a_dba_installed_for_an_earlier_shape_is_replaced() {
    let mut rig = Rig::new(KEYED);
    run_script(&mut rig, Script::Install).await;
    rig.sql("ALTER TABLE APP.T DROP (V)");
    assert!(rig.open_as(1, Start::Fresh).await.is_err_and(|error| error.kind.is_passing()));
    let mut capture = rig.open().await;
    rig.sql("INSERT INTO APP.T VALUES (1)");
    assert_eq!((capture.drain().await, rig.count("SYS.TRIGGERS")), (vec!["c 1".into()], 3));
}
