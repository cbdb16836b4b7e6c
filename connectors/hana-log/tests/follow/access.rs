use spile_api::Severity;
use spile_simulator::{LogOptions, Switches};

use crate::rig::{KEYED, Rig};

#[tokio::test]
async fn a_log_that_cannot_be_read_is_refused_with_the_way_out() {
    let cases: [(fn(&mut LogOptions), _); 5] = [
        (|log| log.encrypted_log = true, "Use log.source=archive."),
        (|log| log.encrypted_backups = true, "does not decrypt them. Use log.source=none"),
        (|log| log.compressed_backups = true, "compressed. Use log.source=none"),
        (|log| log.scale_out = true, "scale-out"),
        (|log| log.overwrite = true, "SET ('persistence', 'log_mode') = 'normal'"),
    ];
    for (adjust, said) in cases {
        let mut rig = Rig::with(KEYED, Switches::default(), adjust);
        let error = rig.connector().inventory().await.unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
        rig.set(&[("log.source", if said.ends_with("archive.") { "archive" } else { "none" })]);
        assert_eq!(rig.connector().inventory().await.unwrap().tables.len(), 1);
    }
}

#[tokio::test]
async fn no_folder_or_agent_is_allowed_by_default() {
    let mut rig = Rig::with(KEYED, Switches::default(), |log| log.backint = true);
    rig.simulator.back_up_log().unwrap();
    rig.host.agent_paths.clear();
    assert!(
        rig.connector()
            .inventory()
            .await
            .unwrap_err()
            .cause
            .ends_with("connector.allowed.agent.paths")
    );
    for outside in ["log/online/../..", "log/../missing"] {
        let path = rig.directory.path().join(outside);
        rig.set(&[("log.online.path", path.to_str().unwrap())]);
        assert!(
            rig.connector()
                .inventory()
                .await
                .unwrap_err()
                .cause
                .ends_with("connector.allowed.log.paths")
        );
    }
}

#[tokio::test]
async fn sweeps_need_only_select_and_leave_nothing_behind() {
    let mut rig = Rig::new(
        "(ID INTEGER PRIMARY KEY, V NVARCHAR(10), B VARBINARY(4), L NCLOB, D DECIMAL(5,2), T TIMESTAMP)",
    );
    rig.sql("CREATE USER CDC PASSWORD Secret123 NO FORCE_FIRST_PASSWORD_CHANGE; GRANT SELECT ON APP.T TO CDC");
    rig.set(&[("database.user", "CDC"), ("database.password", "Secret123")]);
    assert!(
        rig.connector().inventory().await.unwrap_err().remedy.starts_with("GRANT CATALOG READ")
    );
    rig.set(&[("log.source", "none")]);
    let mut consumer = rig.open().await;
    rig.sql("INSERT INTO APP.T VALUES (1, 'a', x'01', 'lob', 1.5, '2026-01-01 00:00:00')");
    assert_eq!(consumer.next(1).await, "c1,a,01,lob,1.50,2026-01-01 00:00:00.0000000");
    assert_eq!(rig.application.query("SELECT TABLE_NAME FROM SYS.TABLES").unwrap().len(), 1);
}

#[tokio::test]
async fn doctor_lists_every_problem_and_plan_sizes_the_store() {
    let mut rig = Rig::with(KEYED, Switches::default(), |log| log.overwrite = true);
    rig.sql("CREATE ROW TABLE APP.R (ID INTEGER)");
    rig.fill(0..20_000);
    rig.set(&[("table.include.list", "APP.*")]);
    let mut tools = rig.connector().tools().await.unwrap();
    let errors =
        tools.doctor(None).await.into_iter().filter(|finding| finding.severity == Severity::Error);
    assert_eq!(
        errors.map(|finding| finding.check).collect::<Vec<_>>(),
        ["Log mode", "Log backups", "Full backup", "APP.R"]
    );
    assert_eq!(
        tools.plan().await.unwrap()[1].capture,
        "a row store of about 3 MB; a sweep scans 20000 ids, and a full one hashes 40000 values"
    );
}
