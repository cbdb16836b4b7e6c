//! SQL tests as data. Each file in `cases` runs on a fresh simulator.
//!
//! A case is a statement, which indented lines continue, then optionally ` ==> ` and its outcome:
//! `error N`, `N rows` for a write, or the rows of a query, as `a|b; c|d` or `nothing`. A case
//! without an outcome must succeed. `B: ` before a statement runs it in session B. `B: ... ==> waits`
//! leaves it waiting for a lock, and a later `B: resumes ==> ...` checks how it ended.

use std::collections::HashMap;
use std::thread::{self, JoinHandle};

use spile_simulator::{Options, Session, Simulator, Switches};

pub fn outcome(session: &mut Session, sql: &str) -> Result<String, String> {
    let described = |error: spile_simulator::SqlError| format!("error {} ({error})", error.code);
    if !sql.starts_with(['S', 'W', '(']) || sql.starts_with("SET") {
        return session.execute(sql).map(|count| format!("{count} rows")).map_err(described);
    }
    let rows = session.query(sql).map_err(described)?.into_iter().map(|row| {
        row.into_iter().map(|value| value.unwrap_or("NULL".into())).collect::<Vec<_>>().join("|")
    });
    let rows: Vec<_> = rows.collect();
    Ok(if rows.is_empty() { "nothing".to_owned() } else { rows.join("; ") })
}

/// Returns once this many sessions wait for a lock, or `gave_up` says that they never will.
pub fn await_blocked(simulator: &Simulator, count: usize, gave_up: impl Fn() -> bool) {
    let mut observer = simulator.session();
    let blocked = "SELECT COUNT(*) FROM SYS.M_BLOCKED_TRANSACTIONS";
    while outcome(&mut observer, blocked) != Ok(count.to_string()) && !gave_up() {
        thread::yield_now();
    }
}

type Waiting = JoinHandle<(Session, Result<String, String>)>;

/// The unnamed session commits by itself; the named ones do not.
pub fn check(switches: Switches, script: &str) {
    let simulator = Simulator::start(Options { switches, ..Options::default() }).unwrap();
    let mut sessions = HashMap::<&str, Session>::new();
    let mut waiting = HashMap::<&str, Waiting>::new();
    let mut failures = Vec::new();
    let script = script.replace("\n  ", " ");
    for case in script.lines().filter(|line| !line.is_empty() && !line.starts_with("--")) {
        let (sql, expected) = case.split_once(" ==> ").unwrap_or((case, ""));
        let (name, sql) =
            sql.split_once(": ").filter(|(name, _)| name.len() == 1).unwrap_or(("", sql));
        let mut session = sessions.remove(name).unwrap_or_else(|| simulator.session());
        session.set_autocommit(name.is_empty());
        let sql = sql.to_owned();
        let (session, actual) = if expected == "waits" {
            let thread = thread::spawn(move || {
                let actual = outcome(&mut session, &sql);
                (session, actual)
            });
            await_blocked(&simulator, waiting.len() + 1, || thread.is_finished());
            assert!(!thread.is_finished(), "did not wait: {case}");
            waiting.insert(name, thread);
            continue;
        } else if sql == "resumes" {
            waiting.remove(name).unwrap().join().unwrap()
        } else {
            let actual = outcome(&mut session, &sql);
            (session, actual)
        };
        sessions.insert(name, session);
        match actual {
            Ok(actual) if expected.is_empty() || actual == expected => {}
            Err(actual) if actual.starts_with(&format!("{expected} (")) => {}
            Ok(actual) | Err(actual) => {
                failures.push(format!("{case:.300}\n    but got: {actual:.300}"))
            }
        }
    }
    assert!(failures.is_empty() && waiting.is_empty(), "\n{}", failures.join("\n"));
}

macro_rules! cases {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            check(Switches::default(), include_str!(concat!("cases/", stringify!($name), ".sql")));
        }
    )*};
}

cases!(
    blocks,
    bookkeeping,
    capture,
    concurrency,
    definitions,
    partitions,
    privileges,
    queries,
    row_ids,
    views,
    sequences,
    special_types,
    strictness,
    triggers,
    types,
    writes
);

const LOGGED: &str = "
CREATE TABLE t (id INT)
CREATE TABLE log (id INT)
CREATE TRIGGER d AFTER DELETE ON t REFERENCING OLD ROW o FOR EACH ROW
  BEGIN INSERT INTO log VALUES (:o.id); END
INSERT INTO t VALUES (1)
";

#[test]
fn an_invalid_trigger_can_be_skipped() {
    let switches = Switches { invalid_trigger_blocks_writes: false, ..Switches::default() };
    check(switches, &format!("{LOGGED}DROP TABLE log\nDELETE FROM t ==> 1 rows"));
}

#[test]
fn truncate_can_fire_delete_triggers() {
    for (fires, logged) in [(true, "1"), (false, "nothing")] {
        let switches = Switches { truncate_fires_delete_triggers: fires, ..Switches::default() };
        check(switches, &format!("{LOGGED}TRUNCATE TABLE t\nSELECT * FROM log ==> {logged}"));
    }
}

/// Just within the limit, each shape must fit a test thread's stack; far beyond, it is an error.
#[test]
fn deep_statements_never_overflow_the_stack() {
    let shapes = [
        ("SELECT ", "(", "1", ")", " FROM DUMMY"),
        ("SELECT ", "ABS(", "1", ")", " FROM DUMMY"),
        ("SELECT ", "- ", "1", "", " FROM DUMMY"),
        ("SELECT ", "", "1", "+1", " FROM DUMMY"),
        ("SELECT ", "CASE WHEN 1=1 THEN ", "1", " END", " FROM DUMMY"),
        ("SELECT ", "(SELECT ", "1", " FROM DUMMY)", " FROM DUMMY"),
        ("SELECT * FROM ", "(SELECT * FROM ", "DUMMY", ")", ""),
        ("SELECT 1 FROM DUMMY WHERE ", "NOT ", "1=1", "", ""),
        ("SELECT 1 FROM DUMMY WHERE ", "1=0 OR (1=1 AND ", "1=1", ")", ""),
        ("SELECT 1 FROM DUMMY WHERE ", "1 IN (SELECT 1 FROM DUMMY WHERE ", "1=1", ")", ""),
        ("DO ", "BEGIN ", "", "END; ", ""),
    ];
    let simulator = Simulator::start(Options::default()).unwrap();
    let mut session = simulator.session();
    for (start, open, middle, close, end) in shapes {
        let mut run = |depth: usize| {
            let sql = [start, &open.repeat(depth), middle, &close.repeat(depth), end].concat();
            session.execute(&sql).map_err(|error| error.code)
        };
        let too_deep = (1..=130).find(|depth| run(*depth).is_err()).unwrap();
        assert!(too_deep > 10, "{open}{close}");
        assert_eq!((run(too_deep), run(20_000)), (Err(464), Err(464)), "{open}{close}");
    }
}

#[test]
fn a_log_of_a_thousand_columns_works() {
    let list =
        |item: &dyn Fn(usize) -> String, joint| (0..490).map(item).collect::<Vec<_>>().join(joint);
    let columns = |prefix: &'static str| list(&|n| format!("{prefix}{n} INT DEFAULT {n}"), ", ");
    let values = |row: &'static str| list(&|n| format!(":{row}.c{n}"), ", ");
    let same = list(&|n| format!("o{n} = n{n}"), " AND ");
    let script = format!(
        "CREATE TABLE t ({})\nCREATE TABLE log ({}, {})
CREATE TRIGGER u AFTER UPDATE ON t REFERENCING OLD ROW o, NEW ROW n FOR EACH ROW
  BEGIN INSERT INTO log VALUES ({}, {}); END
INSERT INTO t (c0) VALUES (0)\nUPDATE t SET c489 = 7\nUPDATE t SET c489 = 7
SELECT o489, n489 FROM log WHERE NOT ({same}) ==> 489|7",
        columns("c"),
        columns("o"),
        columns("n"),
        values("o"),
        values("n"),
    );
    check(Switches::default(), &script);
}

#[test]
fn a_block_of_a_thousand_statements_works() {
    let inserts = "INSERT INTO t VALUES (BINTOHEX(SYSUUID)); ".repeat(1000);
    let script = format!(
        "CREATE TABLE t (id NVARCHAR(32) PRIMARY KEY)\nDO BEGIN {inserts}END
SELECT COUNT(*) FROM t ==> 1000"
    );
    check(Switches::default(), &script);
}
