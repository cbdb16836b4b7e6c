//! Work that must not grow with the data. Each test compares the best of several timings at two
//! sizes, so a busy machine does not fail it.

use std::time::{Duration, Instant};

use hdbconnect_async::Connection;

use crate::{login, run, start};

/// The sizes differ by a factor of 50 or more.
const TOLERATED_GROWTH: u32 = 6;

fn assert_level(small: Duration, large: Duration, what: &str) {
    assert!(large < small * TOLERATED_GROWTH, "{small:?}, then {large:?}: {what}");
}

#[test]
fn pages_and_joins_seek() {
    let queries = [
        r#"SELECT v FROM t WHERE "$rowid$" > 500 AND "$rowid$" <= 999999 ORDER BY "$rowid$" LIMIT 20"#,
        r#"SELECT MIN("$rowid$"), MAX("$rowid$") FROM t"#,
        "SELECT s.v FROM l LEFT JOIN t s ON s.k1 = l.n1 AND s.k2 = l.n2 \
         WHERE l.batch = 1 AND l.seq > 500 ORDER BY l.seq LIMIT 20",
        "SELECT s.v FROM (SELECT n1, n2 FROM l WHERE batch = 6 UNION ALL \
         SELECT n1, n2 FROM l WHERE batch = 7) u LEFT JOIN t s ON s.k1 = u.n1 AND s.k2 = u.n2",
        "SELECT v FROM t WHERE (k1, k2) IN (SELECT n1, n2 FROM few WHERE batch > 5)",
        "DELETE FROM l WHERE batch IS NULL AND seq IN (SELECT seq FROM few WHERE batch IS NULL)",
    ];
    let [small, large] = [1000, 50_000].map(|rows| {
        let simulator = start();
        let mut session = simulator.session();
        let set_up = [
            "CREATE TABLE t (k1 NVARCHAR(3), k2 INT, v INT, PRIMARY KEY (k1, k2))",
            "CREATE TABLE l (seq BIGINT, batch BIGINT, n1 NVARCHAR(5000), n2 BIGINT)",
            "CREATE TABLE few (seq BIGINT, batch BIGINT, n1 NVARCHAR(5000), n2 BIGINT)",
            &format!("INSERT INTO t SELECT 'a', ELEMENT_NUMBER, 0 FROM SERIES_GENERATE_INTEGER(1, 0, {rows})"),
            "INSERT INTO l SELECT k2, CASE WHEN k2 < 20 THEN 6 ELSE 1 END, k1, k2 FROM t",
            "INSERT INTO few SELECT * FROM l WHERE batch = 6",
        ];
        run(&mut session, &set_up);
        queries.map(|sql| {
            let timings = (0..10).map(|_| {
                let started = Instant::now();
                run(&mut session, &[sql]);
                started.elapsed()
            });
            timings.min().unwrap()
        })
    });
    for ((small, large), sql) in small.into_iter().zip(large).zip(queries) {
        assert_level(small, large, sql);
    }
}

#[tokio::test]
async fn one_more_table_costs_the_same_among_many() {
    let simulator = start();
    run(&mut simulator.session(), &["CREATE USER cdc PASSWORD Manager1"]);
    let connection = Connection::new(login(&simulator, "cdc", "Manager1")).await.unwrap();
    connection.exec("CREATE SEQUENCE s").await.unwrap();
    let mut timings = Vec::new();
    for n in 0..500 {
        let trigger = |event| {
            format!(
                "EXEC 'CREATE TRIGGER {event}{n} AFTER {event} ON t{n} \
                 BEGIN INSERT INTO l{n} VALUES (s.NEXTVAL); END';"
            )
        };
        let triggers = ["INSERT", "UPDATE", "DELETE"].map(trigger).concat();
        let install = format!(
            "DO BEGIN CREATE TABLE t{n} (k INT PRIMARY KEY); CREATE TABLE l{n} (seq BIGINT); \
             GRANT INSERT ON l{n} TO PUBLIC; GRANT SELECT ON s TO PUBLIC; {triggers} END"
        );
        let inspect = format!(
            "SELECT COUNT(*) FROM TRIGGERS WHERE SUBJECT_TABLE_NAME = 'T{n}' UNION ALL \
             SELECT COUNT(*) FROM TABLE_COLUMNS WHERE TABLE_NAME = 'T{n}' UNION ALL \
             SELECT COUNT(*) FROM M_CS_TABLES WHERE TABLE_NAME = 'T{n}' UNION ALL \
             SELECT COUNT(*) FROM EFFECTIVE_PRIVILEGES WHERE USER_NAME = ? AND OBJECT_NAME = 'T{n}'"
        );
        let started = Instant::now();
        connection.exec(install).await.unwrap();
        if !(10..490).contains(&n) {
            let counts = connection.prepare_and_execute(inspect, &"CDC").await.unwrap();
            let counts: Vec<i64> = counts.into_result_set().unwrap().try_into().await.unwrap();
            assert_eq!(counts, [3, 1, 1, 7]);
            timings.push(started.elapsed());
        }
    }
    let best = |timings: &[Duration]| *timings.iter().min().unwrap();
    assert_level(best(&timings[..10]), best(&timings[10..]), "one more table");
}
