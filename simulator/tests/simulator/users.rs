//! Privileges, which only a login over the wire can show.

use hdbconnect_async::Connection;
use spile_simulator::{Options, Simulator, Switches};

use crate::{login, run};

/// Each case is a user, a statement, and the error number, the count that it selects, or 0.
async fn check(switches: Switches, cases: &[(&str, &str, i64)]) {
    let simulator = Simulator::start(Options { switches, ..Options::default() }).unwrap();
    let set_up = [
        "CREATE USER app PASSWORD Manager1 NO FORCE_FIRST_PASSWORD_CHANGE",
        "CREATE USER cdc PASSWORD \"Manager1\"",
        "CREATE TABLE app.t (id INT)",
        "CREATE TABLE cdc.log (id INT)",
    ];
    run(&mut simulator.session(), &set_up);
    let mut connections = std::collections::HashMap::new();
    for user in ["SYSTEM", "app", "cdc"] {
        connections
            .insert(user, Connection::new(login(&simulator, user, "Manager1")).await.unwrap());
    }
    for (user, sql, expected) in cases {
        let actual = match connections[user].statement(sql).await {
            Err(error) => error.server_error().unwrap().code().into(),
            Ok(response) => match response.into_result_set() {
                Ok(rows) => rows.try_into::<i64>().await.unwrap(),
                Err(_) => 0,
            },
        };
        assert_eq!(actual, *expected, "{user}: {sql}");
    }
}

const CREATE_TRIGGER: &str = "CREATE TRIGGER i AFTER INSERT ON app.t REFERENCING NEW ROW n \
    FOR EACH ROW BEGIN INSERT INTO log VALUES (:n.id); END";

#[tokio::test]
async fn grants_open_tables_and_their_catalog_rows() {
    let listed = "SELECT COUNT(*) FROM SYS.TABLES";
    let cases = [
        ("cdc", "SELECT COUNT(*) FROM app.t", 258),
        ("cdc", listed, 1),
        ("cdc", "GRANT SELECT ON app.t TO cdc", 258),
        ("app", "GRANT SELECT ON t TO nobody", 332),
        ("app", "GRANT SELECT ON t TO cdc", 0),
        ("cdc", "SELECT COUNT(*) FROM app.t", 0),
        ("cdc", listed, 2),
        ("cdc", "DELETE FROM app.t", 258),
        ("cdc", "DROP TABLE app.t", 258),
        ("cdc", "CREATE TABLE app.u (id INT)", 258),
        ("cdc", "CREATE SCHEMA more", 258),
        ("app", "REVOKE SELECT ON t FROM cdc", 0),
        ("cdc", "SELECT COUNT(*) FROM app.t", 258),
        ("cdc", listed, 1),
        ("SYSTEM", "GRANT CATALOG READ TO cdc", 0),
        ("cdc", listed, 2),
        ("app", "GRANT CREATE ANY, DELETE ON SCHEMA app TO cdc", 0),
        ("cdc", "DELETE FROM app.t", 0),
        ("cdc", "CREATE TABLE app.u (id INT)", 0),
    ];
    check(Switches::default(), &cases).await;
}

#[tokio::test]
async fn a_trigger_runs_with_its_owners_rights() {
    for (needed, outcome) in [(false, 0), (true, 258)] {
        let cases = [
            ("cdc", CREATE_TRIGGER, 258),
            ("app", "GRANT TRIGGER ON t TO cdc", 0),
            ("cdc", CREATE_TRIGGER, 0),
            ("app", "INSERT INTO t VALUES (1)", outcome),
            ("cdc", "GRANT INSERT ON SCHEMA cdc TO app", 0),
            ("app", "INSERT INTO t VALUES (2)", 0),
            ("cdc", "SELECT MAX(id) FROM log", 2),
        ];
        check(Switches { writer_needs_trigger_rights: needed, ..Switches::default() }, &cases)
            .await;
    }
}

#[tokio::test]
async fn the_truncation_time_can_need_catalog_read() {
    let truncations = "SELECT COUNT(LAST_TRUNCATION_TIME) FROM SYS.M_CS_TABLES";
    for (needed, seen) in [(false, 1), (true, 0)] {
        let cases = [
            ("app", "TRUNCATE TABLE t", 0),
            ("app", truncations, seen),
            ("SYSTEM", "GRANT CATALOG READ TO app", 0),
            ("app", truncations, 1),
        ];
        check(
            Switches { truncation_time_needs_catalog_read: needed, ..Switches::default() },
            &cases,
        )
        .await;
    }
}

#[tokio::test]
async fn a_user_sees_only_its_own_effective_privileges() {
    let held_by = |user| {
        format!(
            "SELECT COUNT(*) FROM EFFECTIVE_PRIVILEGES WHERE USER_NAME = {user} AND OBJECT_NAME = 'T'"
        )
    };
    let cases = [
        ("app", "GRANT SELECT, TRIGGER ON t TO cdc", 0),
        ("cdc", &held_by("CURRENT_USER"), 2),
        ("app", &held_by("'CDC'"), 0),
        ("SYSTEM", &held_by("'CDC'"), 2),
    ];
    check(Switches::default(), &cases).await;
}

#[tokio::test]
async fn grants_decide_whether_a_trigger_is_listed_and_valid() {
    let valid = "SELECT COUNT(*) FROM TRIGGERS WHERE IS_VALID = 'TRUE'";
    let cases = [
        ("SYSTEM", "CREATE TABLE s (id INT)", 0),
        ("SYSTEM", "GRANT INSERT ON s TO cdc", 0),
        (
            "cdc",
            "CREATE TRIGGER i AFTER INSERT ON log BEGIN INSERT INTO SYSTEM.s VALUES (1); END",
            0,
        ),
        ("app", valid, 0),
        ("cdc", "GRANT SELECT ON log TO app", 0),
        ("app", valid, 1),
        ("SYSTEM", "REVOKE INSERT ON s FROM cdc", 0),
        ("app", valid, 0),
        ("SYSTEM", "GRANT INSERT ON SCHEMA SYSTEM TO cdc", 0),
        ("app", valid, 1),
    ];
    check(Switches::default(), &cases).await;
}
