use spile_api::{Duties, ErrorKind, Start};
use spile_simulator::{Identity, Options};

use crate::rig::{KEYED, Rig};

#[tokio::test]
async fn installing_gives_way_to_an_open_writer() {
    let mut rig = Rig::new(KEYED);
    rig.set("database.lock.timeout.ms", "50");
    let mut writer = rig.simulator.session();
    writer.set_autocommit(false);
    writer.execute("INSERT INTO APP.T VALUES (1, 'a')").unwrap();
    assert_eq!(rig.open_as(1, Start::Fresh).await.err().unwrap().kind, ErrorKind::Busy);

    rig.sql("INSERT INTO APP.T VALUES (2, 'b')");
    writer.execute("COMMIT").unwrap();
    assert_eq!(rig.load(&rig.open().await).await, ["1,a", "2,b"]);
}

#[tokio::test]
async fn the_documented_grants_suffice_and_uninstalling_leaves_only_the_control_tables() {
    let mut rig = Rig::new(KEYED);
    rig.sql("CREATE USER CDC PASSWORD Secret123 NO FORCE_FIRST_PASSWORD_CHANGE; GRANT SELECT ON APP.T TO CDC");
    rig.set("database.user", "CDC");
    rig.set("database.password", "Secret123");
    let refusal = rig.open_as(1, Start::Fresh).await.err().unwrap();
    assert_eq!(
        (refusal.kind, refusal.remedy.as_str()),
        (ErrorKind::Denied, "Grant TRIGGER on APP.T, then restart the task.")
    );

    rig.sql("GRANT TRIGGER ON APP.T TO CDC");
    let mut capture = rig.open().await;
    rig.sql("INSERT INTO APP.T VALUES (1, 'a')");
    assert_eq!(capture.drain().await, ["c 1,a"]);

    rig.tend(&Duties { remove: [rig.table.clone()].into(), epoch: 1, ..Duties::default() }).await;
    let objects = "SELECT TABLE_NAME FROM SYS.TABLES WHERE SCHEMA_NAME = 'CDC' UNION ALL \
                   SELECT TRIGGER_NAME FROM SYS.TRIGGERS UNION ALL SELECT SEQUENCE_NAME FROM SYS.SEQUENCES";
    assert_eq!(rig.rows(&format!("{objects} ORDER BY 1")), ["SPILE_COLUMNS", "SPILE_CONTROL"]);
}

#[tokio::test]
async fn the_selection_is_limited_and_skips_spiles_own_tables() {
    let mut rig = Rig::new(KEYED);
    rig.open().await;
    rig.sql(&format!("CREATE COLUMN TABLE APP.U ({KEYED})"));
    rig.set("table.include.list", ".*, APP.TYPO");
    let inventory = rig.connector().inventory().await.unwrap();
    assert_eq!(
        inventory.tables.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["APP.T", "APP.U"]
    );
    assert!(inventory.unmatched[0].message.starts_with("APP.TYPO matches no table"));

    rig.set("table.include.limit", "1");
    let refusal = rig.connector().inventory().await.unwrap_err();
    assert_eq!(refusal.cause, "table.include.list matches 2 tables, and the limit is 1");

    rig.set("table.include.list", "app.u");
    assert_eq!(rig.connector().inventory().await.unwrap().leftovers, [rig.table]);
}

#[tokio::test]
async fn tls_is_verified_against_a_pem_file() {
    let [identity, stranger] = [(); 2].map(|()| Identity::generate(&["localhost".into()]).unwrap());
    let mut rig = Rig::with(Options { tls: Some(identity.clone()), ..Options::default() }, KEYED);
    let file = tempfile::NamedTempFile::new().unwrap();
    let windows_bundle =
        format!("\u{feff}{}{}", stranger.ca_pem, identity.ca_pem).replace('\n', "\r\n");
    for (host, mode, pem, outcome) in [
        ("localhost", "auto", Some(windows_bundle.as_str()), Ok(())),
        ("localhost", "require", None, Ok(())),
        ("localhost", "auto", Some(&stranger.ca_pem), Err("certificate is not trusted")),
        ("127.0.0.1", "auto", Some(&identity.ca_pem), Err("certificate is not trusted")),
        ("localhost", "verify-full", None, Err("certificate is not trusted")),
        ("localhost", "auto", Some("not PEM"), Err("holds no certificate")),
    ] {
        std::fs::write(&file, pem.unwrap_or_default()).unwrap();
        rig.set("database.sslrootcert", pem.and(file.path().to_str()).unwrap_or_default());
        rig.set("database.hostname", host);
        rig.set("database.sslmode", mode);
        match (rig.connector().inventory().await, outcome) {
            (Err(error), Err(expected)) => assert!(
                error.kind == ErrorKind::Config && error.cause.contains(expected),
                "{error}"
            ),
            (actual, _) => assert_eq!(
                actual.map(drop).map_err(|error| error.cause),
                outcome.map_err(String::from)
            ),
        }
    }
}

#[tokio::test]
async fn logins_are_sorted_into_lasting_and_passing_faults() {
    let silent_port =
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (only_silent, silent_first) =
        (format!("127.0.0.1:{silent_port}"), format!("127.0.0.1:{silent_port}, localhost"));
    for (setting, value, expected) in [
        ("database.dbname", "HXE", None),
        ("database.hostname", &silent_first, None),
        ("database.dbname", "OTHER", Some(ErrorKind::Config)),
        ("database.password", "wrong", Some(ErrorKind::Login)),
        ("database.hostname", &only_silent, Some(ErrorKind::Unavailable)),
    ] {
        let mut rig = Rig::new(KEYED);
        rig.set(setting, value);
        assert_eq!(
            rig.connector().inventory().await.err().map(|error| error.kind),
            expected,
            "{setting}={value}"
        );
    }
}

#[tokio::test]
async fn a_connection_is_not_used_again_after_a_dropped_request_or_a_lost_socket() {
    let mut rig = Rig::new(KEYED);
    let (mut impatient, mut cut) = (rig.open().await, rig.open().await);
    let (arrived, mut arrival) = tokio::sync::mpsc::unbounded_channel();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = std::sync::Mutex::new(released);
    rig.simulator.intercept(move |_| {
        let _ = arrived.send(());
        released.lock().unwrap().recv().ok().and(None)
    });
    tokio::select! {
        _ = impatient.backlog() => unreachable!("the simulator is holding the request"),
        _ = arrival.recv() => drop(release),
    }
    assert_eq!(impatient.backlog().await.unwrap_err().kind, ErrorKind::Unavailable);

    rig.simulator.set_available(false);
    rig.simulator.set_available(true);
    rig.sql("INSERT INTO APP.T VALUES (1, 'a')");
    assert_eq!(cut.backlog().await.unwrap_err().kind, ErrorKind::Unavailable);
    assert_eq!(cut.backlog().await.unwrap_err().kind, ErrorKind::Unavailable);
}
