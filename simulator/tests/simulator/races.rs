//! Many sessions at once.

use std::thread;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{rows, run, start};

/// Writers move money and keys. Every snapshot must balance, and for each key the log, in
/// sequence order, must be an unbroken chain that ends at the table's row.
#[test]
fn concurrent_writers_keep_sums_and_chains_whole() {
    let simulator = start();
    let log = |event: &str, rows: &str, body: &str| {
        format!(
            "CREATE TRIGGER on_{event} AFTER {event} ON t REFERENCING {rows} FOR EACH ROW BEGIN {body} END"
        )
    };
    let removed = "INSERT INTO log VALUES (s.NEXTVAL, :o.id, -1, :o.n);";
    let added = "INSERT INTO log VALUES (s.NEXTVAL, :n.id, 1, :n.n);";
    let set_up = [
        "CREATE TABLE t (id INT PRIMARY KEY, n INT)",
        "CREATE TABLE log (seq INT, id INT, sign INT, n INT)",
        "CREATE SEQUENCE s",
        &log("INSERT", "NEW ROW n", added),
        &log("UPDATE", "OLD ROW o, NEW ROW n", &format!("{removed} {added}")),
        "INSERT INTO t SELECT ELEMENT_NUMBER, 0 FROM SERIES_GENERATE_INTEGER(1, 0, 6)",
    ];
    run(&mut simulator.session(), &set_up);
    let write = |seed| {
        let (mut session, mut random) = (simulator.session(), StdRng::seed_from_u64(seed));
        session.set_autocommit(false);
        for _ in 0..300 {
            let [a, b, c, d] = [(); 4].map(|()| random.random_range(1..=8));
            let outcomes = [
                format!("UPDATE t SET n = n - 1 WHERE id = {a}"),
                format!("UPDATE t SET n = n + 1 WHERE id = {b}"),
                format!("UPDATE t SET id = {c} WHERE id = {d}"),
            ]
            .map(|sql| session.execute(&sql).map_err(|error| error.code));
            assert!(outcomes.iter().all(|outcome| matches!(outcome, Ok(0 | 1) | Err(133 | 301))));
            let balanced = matches!(outcomes, [Ok(1), Ok(1), Ok(_) | Err(301)]);
            run(&mut session, &[if balanced { "COMMIT" } else { "ROLLBACK" }]);
        }
    };
    thread::scope(|scope| {
        let writers: Vec<_> = (0..4).map(|seed| scope.spawn(move || write(seed))).collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            assert_eq!(rows(&simulator, "SELECT COUNT(DISTINCT id), SUM(n) FROM t"), "6|0");
        }
    });

    let mut replayed = std::collections::BTreeMap::new();
    let entries = rows(&simulator, "SELECT id, sign, n FROM log ORDER BY seq");
    for entry in entries.split("; ") {
        match entry.split('|').collect::<Vec<_>>()[..] {
            [id, "1", n] => assert_eq!(replayed.insert(id, n), None),
            [id, _, n] => assert_eq!(replayed.remove(id), Some(n)),
            _ => panic!("{entry}"),
        }
    }
    let replayed: Vec<_> = replayed.iter().map(|(id, n)| format!("{id}|{n}")).collect();
    assert_eq!(replayed.join("; "), rows(&simulator, "SELECT * FROM t ORDER BY id"));
    assert!(entries.split("; ").count() > 500);
}
