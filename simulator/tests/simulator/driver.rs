//! The protocol, as hdbconnect_async sees it.

use std::sync::{Arc, Mutex};

use hdbconnect_async::{Connection, HdbError, ServerCerts};
use spile_simulator::{Identity, Options, PASSWORD, Simulator, USER};

use crate::scripts::await_blocked;
use crate::{connect, error_code, login, number, rows, run, start};

const ONE: &str = "SELECT 1 FROM DUMMY";

#[tokio::test]
async fn login_needs_the_password_and_the_tenant() {
    let simulator = start();
    for (user, password) in [(USER, "manager1"), ("NOBODY", PASSWORD)] {
        let refused = Connection::new(login(&simulator, user, password)).await.unwrap_err();
        assert!(format!("{refused:?}").contains("code: 10,"), "{refused:?}");
    }
    let in_tenant = |name| Connection::new(login(&simulator, USER, PASSWORD).dbname(name).clone());
    assert_eq!(number(&in_tenant("HXE").await.unwrap(), ONE).await, 1);
    let unknown = in_tenant("OTHER").await.unwrap_err();
    assert!(format!("{unknown:?}").contains("'OTHER' does not exist"), "{unknown:?}");
}

#[tokio::test]
async fn tls_refuses_plain_and_distrusting_clients() {
    let identity = Identity::generate(&["127.0.0.1".to_owned()]).unwrap();
    let simulator =
        Simulator::start(Options { tls: Some(identity), ..Options::default() }).unwrap();
    let mut login = login(&simulator, USER, PASSWORD);
    assert!(Connection::new(&login).await.is_err());
    assert!(
        Connection::new(login.clone().tls_with(ServerCerts::RootCertificates).clone())
            .await
            .is_err()
    );
    let connection =
        Connection::new(login.tls_without_server_verification().clone()).await.unwrap();
    assert_eq!(number(&connection, ONE).await, 1);
}

#[tokio::test]
async fn results_arrive_whole_at_any_fetch_size() {
    let simulator = start();
    let connection = connect(&simulator).await;
    let sql = "SELECT ELEMENT_NUMBER FROM SERIES_GENERATE_INTEGER(1, 0, ?)";
    for (fetch_size, count) in [(7, 0), (7, 32), (7, 39), (7, 40), (100_000, 70_000)] {
        connection.set_fetch_size(fetch_size).await;
        let result = connection.prepare_and_execute(sql, &count.to_string()).await.unwrap();
        let numbers: Vec<i64> = result.into_result_set().unwrap().try_into().await.unwrap();
        assert_eq!(numbers, Vec::from_iter(1..=count));
    }
}

#[tokio::test]
async fn text_survives_each_form_of_length() {
    let simulator = start();
    let connection = connect(&simulator).await;
    for length in [0, 245, 246, 32_767, 32_768, 65_535, 65_536] {
        let text = "x".repeat(length);
        let result = connection.prepare_and_execute("SELECT ? FROM DUMMY", &text).await.unwrap();
        let echoed: String = result.into_result_set().unwrap().try_into().await.unwrap();
        assert!(echoed == text, "{length}");
    }
}

#[tokio::test]
async fn large_lobs_arrive_whole_through_a_join() {
    let simulator = start();
    let set_up = [
        "CREATE TABLE t (id INT PRIMARY KEY, c NCLOB, b BLOB, x TEXT)",
        "INSERT INTO t SELECT 1, c, NULL, c FROM (SELECT LPAD('', 1500000, 'é') c FROM DUMMY)",
        &format!("UPDATE t SET b = x'{}'", "AB".repeat(3_000_000)),
    ];
    run(&mut simulator.session(), &set_up);
    let connection = connect(&simulator).await;
    connection.set_auto_commit(false).await;
    let sql = "SELECT c, b, x FROM DUMMY LEFT JOIN (SELECT * FROM t) d ON d.id = 1";
    let mut row = connection.query(sql).await.unwrap().into_single_row().await.unwrap();
    let mut next = || row.next_value().unwrap();
    let (clob, blob, text) = (next(), next(), next());
    assert!(blob.try_into_async_blob().unwrap().into_bytes().await.unwrap() == [0xAB; 3_000_000]);
    for value in [clob, text] {
        let text = value.try_into_async_nclob().unwrap().into_string().await.unwrap();
        assert!(text == "é".repeat(1_500_000));
    }
}

#[tokio::test]
async fn errors_of_any_length_leave_the_connection_usable() {
    let simulator = start();
    let connection = connect(&simulator).await;
    let block = "DO (IN text NVARCHAR(9) => ?) BEGIN \
        SIGNAL SQL_ERROR_CODE 10001 SET MESSAGE_TEXT = :text; END";
    for length in 0..9 {
        let result = connection.prepare_and_execute(block, &"x".repeat(length)).await;
        assert_eq!(error_code(result), Some(10_001));
    }
}

#[tokio::test]
async fn prepared_statements_batch_and_follow_ddl() {
    let simulator = start();
    let mut connection = connect(&simulator).await;
    connection.exec("CREATE TABLE t (id INT PRIMARY KEY, who NVARCHAR(9))").await.unwrap();
    connection.set_application_user("ANNA").await;
    let insert = "INSERT INTO t (id, who) VALUES (?, SESSION_CONTEXT('APPLICATIONUSER'))";
    let mut insert = connection.prepare(insert).await.unwrap();
    (1..=3).for_each(|id| insert.add_batch(&id).unwrap());
    assert_eq!(insert.execute_batch().await.unwrap().into_affected_rows().unwrap(), [1, 1, 1]);
    assert_eq!(error_code(insert.execute(&3).await), Some(301));

    let mut select = connection.prepare("SELECT * FROM t WHERE id = ?").await.unwrap();
    connection.exec("ALTER TABLE t ADD (n BIGINT DEFAULT 5)").await.unwrap();
    let result = select.execute(&2).await.unwrap().into_result_set().unwrap();
    assert_eq!(result.try_into::<(i32, String, i64)>().await.unwrap(), (2, "ANNA".to_owned(), 5));

    connection = connect(&simulator).await;
    let outer = "SELECT a.id, b.id FROM t a LEFT JOIN t b ON 1 = 0";
    let fields = connection.query(outer).await.unwrap().metadata();
    assert_eq!((fields[0].is_nullable(), fields[1].is_nullable()), (false, true));
}

#[tokio::test]
async fn the_hook_sees_and_replaces_statements() {
    let simulator = start();
    let connection = connect(&simulator).await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = seen.clone();
    simulator.intercept(move |sql| {
        record.lock().unwrap().push(sql.to_owned());
        (sql == ONE).then(|| "SELECT 2 FROM DUMMY".to_owned())
    });
    assert_eq!(number(&connection, ONE).await, 2);
    let sql = "SELECT ? FROM DUMMY";
    let mut prepared = connection.prepare(sql).await.unwrap();
    prepared.execute(&"a").await.unwrap();
    assert_eq!(*seen.lock().unwrap(), [ONE, sql, sql]);
    simulator.intercept(|_| Some("DO BEGIN SIGNAL SQL_ERROR_CODE 10002; END".to_owned()));
    assert_eq!(error_code(prepared.execute(&"a").await), Some(10_002));
}

#[tokio::test]
async fn an_outage_rolls_back_and_keeps_the_data() {
    let simulator = Arc::new(start());
    let mut holder = simulator.session();
    run(&mut holder, &["CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)"]);
    holder.set_autocommit(false);
    run(&mut holder, &["INSERT INTO t VALUES (3)"]);
    let connection = connect(&simulator).await;
    connection.set_auto_commit(false).await;
    connection.dml("INSERT INTO t VALUES (2)").await.unwrap();

    let server = simulator.clone();
    let outage = std::thread::spawn(move || {
        await_blocked(&server, 1, || false);
        server.set_available(false);
    });
    let waiting = connection.dml("INSERT INTO t VALUES (3)").await;
    assert!(matches!(waiting, Err(HdbError::ConnectionBroken { .. })), "{waiting:?}");
    outage.join().unwrap();
    assert!(Connection::new(login(&simulator, USER, PASSWORD)).await.is_err());

    simulator.set_available(true);
    connect(&simulator).await.dml("INSERT INTO t VALUES (2)").await.unwrap();
    assert_eq!(rows(&simulator, "SELECT id FROM t ORDER BY id"), "1; 2");
}

#[tokio::test]
async fn dropping_the_simulator_closes_its_connections() {
    let simulator = start();
    let connection = connect(&simulator).await;
    drop(simulator);
    assert!(connection.query(ONE).await.is_err());
}
