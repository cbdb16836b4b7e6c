use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use spile_api::{Rewind, Timestamp, now_ns};
use spile_simulator::Switches;

use crate::rig::{KEYED, NO_SWEEPS, Rig};

#[tokio::test]
async fn only_committed_work_arrives_in_commit_order_and_a_restart_goes_back_for_what_is_open() {
    let mut rig = Rig::new(KEYED);
    rig.set(&NO_SWEEPS);
    rig.sql("INSERT INTO APP.T VALUES (9, 'old')");
    let mut consumer = rig.open().await;
    let [mut late, mut undone] = [1, 2].map(|id| {
        let mut session = rig.simulator.session();
        session.set_autocommit(false);
        session.execute(&format!("INSERT INTO APP.T VALUES ({id}, 'open')")).unwrap();
        session
    });
    late.execute("INSERT INTO APP.T VALUES (9, 'twice')").unwrap_err();
    rig.sql("INSERT INTO APP.T VALUES (3, 'a'); UPDATE APP.T SET V = 'new' WHERE ID = 9");
    assert_eq!(consumer.next(2).await, "c3,a u9,new");

    rig.rotate_all();
    consumer.restart().await;
    consumer.catch_up().await;
    rig.sql("DELETE FROM APP.T WHERE ID = 3");
    undone.execute("ROLLBACK").unwrap();
    late.execute("COMMIT").unwrap();
    rig.sql("INSERT INTO APP.T VALUES (0, 'last')");
    assert_eq!(consumer.next(3).await, "d3,a c1,open c0,last");
    assert_eq!((consumer.said.unannounced, consumer.said.note, consumer.said.gap), (0, None, None));
}

async fn converges(definition: &str, source: &str, switches: Switches) {
    let mut rig = Rig::with(definition, switches, |log| log.segment_bytes = 64 << 10);
    rig.set(&[("log.source", source)]);
    rig.fill(0..1500);
    let (mut consumer, mut random) = (rig.open().await, StdRng::seed_from_u64(7));
    for round in 0..6 {
        for step in 0..20 {
            let (a, b) = (random.random_range(0..40) * 37, random.random_range(0..40) * 37);
            let statement = match random.random_range(0..5) {
                0 => format!("INSERT INTO APP.T VALUES ({a}, 'i{round}{step}')"),
                1 => format!(
                    "UPDATE APP.T SET V = 'u{round}{step}' WHERE ID BETWEEN {a} AND {}",
                    a + 3
                ),
                2 => format!("DELETE FROM APP.T WHERE ID BETWEEN {a} AND {}", a + 2),
                3 => format!("UPDATE APP.T SET ID = {} - ID WHERE ID IN ({a}, {b})", a + b),
                _ => format!("UPDATE APP.T SET V = 'x' WHERE ID = {a}"),
            };
            assert!(
                rig.application
                    .execute(&statement)
                    .map_or_else(|error| error.code == 301, |_| true)
            );
            if step % 4 == 0 {
                consumer.step().await.unwrap();
            }
        }
        if round == 3 {
            rig.simulator.restart();
            consumer.restart().await;
        }
        rig.simulator.back_up_log().unwrap();
        consumer.converge(&mut rig).await;
    }
}

macro_rules! under_each_switch {
    ($($name:ident: $switch:ident = $value:literal,)+) => {$(
        #[tokio::test]
        async fn $name() {
            for source in ["online", "archive", "none"] {
                converges(KEYED, source, Switches { $switch: $value, ..Switches::default() }).await;
            }
        }
    )+};
}

under_each_switch! {
    every_mode_converges: row_ids_survive_update = false,
    every_mode_converges_with_unknown_records: log_has_unknown_records = true,
    every_mode_converges_with_multi_row_deletes: log_has_multi_row_deletes = true,
    every_mode_converges_with_another_layout: log_has_another_layout = true,
    every_mode_converges_when_updates_keep_row_ids: row_ids_survive_update = true,
    every_mode_converges_when_a_restart_changes_row_ids: row_ids_survive_restart = false,
}

#[tokio::test]
async fn partitioned_and_keyless_tables_converge() {
    for definition in [
        format!("{KEYED} PARTITION BY HASH (ID) PARTITIONS 3"),
        "(ID INTEGER, V NVARCHAR(10)) PARTITION BY HASH (ID) PARTITIONS 2".into(),
    ] {
        converges(&definition, "online", Switches::default()).await;
    }
}

#[tokio::test]
async fn a_transaction_whose_hints_outgrow_memory_is_read_twice() {
    let mut rig = Rig::new(KEYED);
    rig.set(&NO_SWEEPS);
    let mut consumer = rig.open().await;
    // An id is skipped after each row, so no two deletes join into one hint.
    rig.fill(0..410_000);
    rig.sql("DELETE FROM APP.T WHERE MOD(ID, 2) = 0 AND ID > 0; DELETE FROM APP.T WHERE ID > 0; INSERT INTO APP.T VALUES (-1, 'last')");
    assert_eq!(consumer.next(2).await, "c0,v c-1,last");
    assert_eq!(consumer.said.gap, None);
}

#[tokio::test]
async fn a_sweep_fetches_only_what_differs_and_skips_a_quiet_table() {
    let mut rig = Rig::new(KEYED);
    rig.set(&[("log.source", "none")]);
    rig.fill(0..20_000);
    let mut consumer = rig.open().await;
    let counts = Arc::new([(); 3].map(|()| AtomicUsize::new(0)));
    let counting = Arc::clone(&counts);
    rig.simulator.intercept(move |sql| {
        let kind = ["M_TABLE_STATISTICS", "GROUP BY I", " AS I, "]
            .iter()
            .position(|mark| sql.contains(mark))?;
        counting[kind].fetch_add(1, Ordering::Relaxed);
        None
    });
    let count = |kind: usize| counts[kind].load(Ordering::Relaxed);
    consumer.until(|_| count(0) >= 30).await;
    assert!(count(1) < 12 && count(2) == 0, "{counts:?}");
    rig.sql("UPDATE APP.T SET V = 'w' WHERE ID = 15000");
    assert_eq!(consumer.next(1).await, "u15000,w");
    assert!(count(2) <= 3, "two buckets, and one statement to prepare: {counts:?}");
}

#[tokio::test]
async fn ddl_and_truncation_are_found_in_the_catalog() {
    let mut rig = Rig::new(KEYED);
    rig.fill(0..2);
    let mut consumer = rig.open().await;
    rig.sql("ALTER TABLE APP.T ADD (N INTEGER DEFAULT 5); UPDATE APP.T SET N = 6 WHERE ID = 1");
    assert_eq!(consumer.next(2).await, "ALTER u1,v,6");
    rig.sql("TRUNCATE TABLE APP.T; INSERT INTO APP.T VALUES (1, 'again', 1)");
    assert_eq!(consumer.next(3).await, "TRUNCATE r1,again,1 d0,v,5");
    rig.sql("INSERT INTO APP.T VALUES (2, 'b', 1)");
    assert_eq!(consumer.next(1).await, "c2,b,1");
}

#[tokio::test]
async fn deletes_beside_a_marker_are_archiving_even_if_a_sweep_comes_first() {
    for source in ["online", "archive"] {
        let mut rig = Rig::new(KEYED);
        rig.sql("CREATE COLUMN TABLE APP.MARKER (N INTEGER)");
        rig.set(&[
            ("log.source", source),
            ("archive.marker.table", "APP.MARKER"),
            ("sweep.safety.interval.ms", "1"),
        ]);
        rig.fill(0..3);
        rig.simulator.back_up_log().unwrap();
        let mut consumer = rig.open().await;
        rig.sql("DELETE FROM APP.T WHERE ID = 0; DO BEGIN DELETE FROM APP.T WHERE ID = 1;INSERT INTO APP.MARKER VALUES (1);END");
        for _ in 0..30 {
            consumer.step().await.unwrap();
        }
        rig.simulator.back_up_log().unwrap();
        assert_eq!(consumer.next(2).await, "d0,v d1,v archived");
    }
}

#[tokio::test]
async fn what_the_log_does_not_show_is_counted_and_named() {
    let mut rig =
        Rig::with(KEYED, Switches { log_has_unknown_records: true, ..Switches::default() }, |_| ());
    let mut consumer = rig.open().await;
    rig.sql("INSERT INTO APP.T VALUES (1, 'a'); INSERT INTO APP.T VALUES (2, 'a')");
    consumer.converge(&mut rig).await;
    consumer.until(|consumer| consumer.said.unannounced == 1).await;
    assert!(consumer.said.note.unwrap().starts_with("The log does not read as expected"));
}

#[tokio::test]
async fn a_rewind_sends_the_rows_written_since_again() {
    let mut rig = Rig::new(KEYED);
    rig.set(&NO_SWEEPS);
    let mut consumer = rig.open().await;
    rig.sql("INSERT INTO APP.T VALUES (1, 'a')");
    consumer.next(1).await;
    let between = Rewind::Time(Timestamp::from_epoch_ms(now_ns() / 1_000_000).unwrap());
    rig.sql("INSERT INTO APP.T VALUES (2, 'b')");
    consumer.next(1).await;
    let too_early = consumer
        .source
        .locate(&consumer.position, &Rewind::Time(Timestamp::from_epoch_ms(0).unwrap()))
        .await;
    assert_eq!(too_early.unwrap_err().cause, "The log from that time is no longer kept");
    consumer.position = consumer.source.locate(&consumer.position, &between).await.unwrap();
    consumer.restart().await;
    assert_eq!(consumer.next(1).await, "u2,b");

    // After a restart of HANA the log's last segment is read again, but the rewind is over.
    consumer.catch_up().await;
    rig.simulator.restart();
    consumer.restart().await;
    rig.sql("INSERT INTO APP.T VALUES (3, 'c')");
    assert_eq!(consumer.next(1).await, "c3,c");
}

#[tokio::test]
async fn a_delete_that_the_log_shows_before_sql_does_gets_a_second_look() {
    let mut rig = Rig::new(KEYED);
    rig.set(&NO_SWEEPS);
    rig.sql(&format!("CREATE COLUMN TABLE APP.EARLIER {KEYED}"));
    rig.sql("INSERT INTO APP.T VALUES (1, 'a'); INSERT INTO APP.EARLIER VALUES (1, 'a')");
    let mut consumer = rig.open().await;
    let (table, reads) = (consumer.table.quoted(), Arc::new(AtomicUsize::new(0)));
    let counting = Arc::clone(&reads);
    rig.simulator.intercept(move |sql| {
        sql.contains(&table).then(|| {
            counting.fetch_add(1, Ordering::Relaxed);
            sql.replace(&table, "APP.EARLIER")
        })
    });
    rig.sql("DELETE FROM APP.T");
    consumer.until(|_| reads.load(Ordering::Relaxed) > 0).await;
    assert_eq!(consumer.seen, [""; 0]);
    // A prepared statement would keep the replaced text.
    rig.simulator.intercept(|sql| Some(sql.into()));
    assert_eq!(consumer.next(1).await, "d1,a");
}
