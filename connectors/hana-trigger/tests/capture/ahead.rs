use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use spile_api::{Read, Start};

use crate::rig::{Capture, KEYED, Rig, numbers};

/// A little more than one seal stamps.
const ROWS: usize = 51_000;
const PATIENCE: Duration = Duration::from_secs(60);
const LATE_SEAL: &str = "INSERT INTO APP.T VALUES (1, 'a'); UPDATE {id}_LOG SET BATCH = 2; UPDATE SPILE_CONTROL SET SEALED = 2";

/// Streams a backlog of many pages, with `meddle` seeing each statement and how many spans were
/// asked for before it. Returns that number, if the events are those of a plain read.
async fn spans_of_a_backlog(meddle: fn(&str, usize) -> Option<String>) -> usize {
    let mut rig = Rig::new(KEYED);
    rig.set("capture.page.size", "16");
    rig.set("capture.read.ahead.connections", "2");
    let mut capture = rig.open().await;
    let start = capture.position.clone();
    rig.sql(&format!("INSERT INTO APP.T SELECT N, 'a' FROM {}", numbers(500)));
    let mut undone = rig.simulator.session();
    undone.set_autocommit(false);
    // It leaves a long stretch of sequence numbers unused.
    undone
        .execute(&format!("INSERT INTO APP.T SELECT N + 1000, 'x' FROM {}", numbers(5000)))
        .unwrap();
    undone.execute("ROLLBACK").unwrap();
    rig.sql("UPDATE APP.T SET ID = ID + 1 WHERE ID >= 300; UPDATE APP.T SET V = 'b'; DELETE FROM APP.T WHERE ID < 77");

    let spans = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&spans);
    rig.simulator.intercept(move |sql| {
        meddle(sql, counter.fetch_add(sql.contains("l.SEQ <=").into(), SeqCst))
    });
    let events = capture.drain().await;
    assert_eq!(events.len(), 500 + 2 * 200 + 500 + 77);

    rig.simulator.intercept(|_| None);
    rig.set("capture.read.ahead.connections", "0");
    assert!(events == rig.open_as(1, Start::At(&start)).await.unwrap().drain().await);
    spans.load(SeqCst)
}

#[tokio::test]
async fn pages_that_are_read_ahead_arrive_in_order_and_unused_numbers_cost_few() {
    let spans = spans_of_a_backlog(|_, _| None).await;
    assert!((70..100).contains(&spans), "{spans}");
}

#[tokio::test]
async fn a_page_that_fails_ahead_is_read_again() {
    let fails_once = |sql: &str, spans| {
        (spans == 9 && sql.contains("l.SEQ <=")).then(|| "SELECT 1 FROM NOWHERE".into())
    };
    let spans = spans_of_a_backlog(fails_once).await;
    assert!((10..20).contains(&spans), "{spans}");
}

#[tokio::test]
async fn nothing_is_read_ahead_from_another_server() {
    let other =
        |sql: &str, _| sql.contains("SYS.M_DATABASE").then(|| sql.replace("SYSTEM_ID", "'QAS'"));
    let spans = spans_of_a_backlog(other).await;
    assert!(spans < 5, "{spans}");
}

#[tokio::test]
async fn the_next_batch_is_sealed_meanwhile_and_a_refusal_of_that_does_no_harm() {
    for refused in [false, true] {
        let mut rig = Rig::new(KEYED);
        rig.set("capture.read.ahead.connections", "2");
        let mut capture = rig.open().await;
        rig.sql(&format!("INSERT INTO APP.T SELECT N, 'a' FROM {}", numbers(ROWS)));
        let (sender, seals) = tokio::sync::watch::channel(0);
        rig.simulator.intercept(move |sql| {
            sql.contains("SET BATCH = :v_batch").then(|| sender.send_modify(|seen| *seen += 1))?;
            // Each connection prepares it before it runs it.
            (refused && *sender.borrow() == 4).then(|| "SELECT 1 FROM NOWHERE".into())
        });
        let mut events = capture.page().await.unwrap().unwrap();
        tokio::time::timeout(PATIENCE, seals.clone().wait_for(|seen| *seen == 4))
            .await
            .unwrap()
            .unwrap();
        events.extend(capture.drain().await);
        assert!(events.into_iter().eq((0..ROWS).map(|id| format!("c {id},a"))));
        assert_eq!(rig.rows("SELECT SEALED FROM SPILE_CONTROL"), ["3"]);
    }
}

/// After one batch of one row, it has read the first page of two batches, and begun to seal the second.
async fn begin_sealing_ahead(rig: &mut Rig) -> (Capture, usize) {
    rig.set("capture.read.ahead.connections", "2");
    let mut capture = rig.open().await;
    rig.sql("INSERT INTO APP.T VALUES (-1, 'a')");
    assert_eq!(capture.drain().await, ["c -1,a"]);
    rig.sql(&format!("INSERT INTO APP.T SELECT N, 'a' FROM {}", numbers(ROWS)));
    let read = capture.page().await.unwrap().unwrap().len();
    (capture, read)
}

#[tokio::test]
async fn what_a_probe_finds_after_a_seal_ahead_is_read_without_another_probe() {
    let mut rig = Rig::new(KEYED);
    let (mut capture, mut read) = begin_sealing_ahead(&mut rig).await;
    let sealed = async {
        while rig.rows("SELECT SEALED FROM SPILE_CONTROL") != ["4"] {
            capture.backlog().await.unwrap();
        }
    };
    tokio::time::timeout(PATIENCE, sealed).await.unwrap();
    rig.sql("INSERT INTO APP.T VALUES (-2, 'a')");
    capture.backlog().await.unwrap();
    while let Read::Changes(changes) =
        capture.source.read(&capture.table, usize::MAX).await.unwrap()
    {
        read += changes.events.len();
    }
    assert_eq!(read, ROWS + 1);
}

#[tokio::test]
async fn sealing_ahead_does_not_keep_a_purge_from_its_turn() {
    let mut rig = Rig::new(KEYED);
    rig.set("capture.retention.ms", "0");
    let (mut capture, _) = begin_sealing_ahead(&mut rig).await;
    capture.source.acknowledge(&capture.table, &capture.position).await.unwrap();
    assert_eq!(rig.log_rows(), ROWS);
}

#[tokio::test]
async fn a_seal_that_lands_after_a_restart_is_noticed() {
    let mut rig = Rig::new(KEYED);
    let mut capture = rig.reopen(&rig.open().await).await.unwrap();
    rig.sql(LATE_SEAL);
    assert_eq!(capture.drain().await, ["c 1,a"]);
}

#[tokio::test]
async fn a_batch_that_was_sealed_unnoticed_is_read_before_ddl() {
    for (ddl, event) in [
        ("ALTER TABLE APP.T ADD (W INTEGER)", "ALTER ADD (W INTEGER)"),
        ("TRUNCATE TABLE APP.T", "TRUNCATE"),
    ] {
        let mut rig = Rig::new(KEYED);
        let mut capture = rig.open().await;
        assert_eq!(capture.backlog().await.unwrap(), 0);
        rig.sql(&format!("{LATE_SEAL}; {ddl}"));
        rig.tend(&Default::default()).await;
        assert_eq!(capture.drain().await, ["c 1,a", event]);
    }
}
