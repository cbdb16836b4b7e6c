//! What the catalog says of a table as a whole.

use spile_api::{ErrorKind, Result};

use crate::rig::{Consumer, KEYED, Rig};

/// A table with ten rows that is only swept, and of which `M_CS_TABLES` lists these parts. The
/// simulator can neither replicate nor repartition, so a table stands in for that view.
fn with_parts(definition: &str, parts: &[i64]) -> Rig {
    let mut rig = Rig::new(definition);
    rig.set(&[("log.source", "none")]);
    rig.fill(0..10);
    rig.sql(
        "CREATE COLUMN TABLE APP.PARTS (SCHEMA_NAME NVARCHAR(9), TABLE_NAME NVARCHAR(9), \
         PART_ID INTEGER, RECORD_COUNT BIGINT, LAST_TRUNCATION_TIME TIMESTAMP)",
    );
    rig.simulator.intercept(|sql| {
        sql.contains("SYS.M_CS_TABLES").then(|| sql.replace("SYS.M_CS_TABLES", "APP.PARTS"))
    });
    list_parts(&mut rig, parts);
    rig
}

fn list_parts(rig: &mut Rig, parts: &[i64]) {
    rig.sql("DELETE FROM APP.PARTS");
    for part in parts {
        rig.sql(&format!("INSERT INTO APP.PARTS VALUES ('APP', 'T', {part}, 10, NULL)"));
    }
}

/// Whatever the interval.
async fn check_catalog(consumer: &mut Consumer) -> Result<()> {
    consumer.source.loadable_rows(&consumer.table).await.map(drop)
}

#[tokio::test]
async fn a_revoked_grant_is_told_from_a_drop() {
    let mut rig = Rig::new(KEYED);
    let grant = "GRANT SELECT ON APP.T TO CDC";
    rig.sql(&format!("CREATE USER CDC PASSWORD Secret123 NO FORCE_FIRST_PASSWORD_CHANGE; {grant}"));
    rig.set(&[
        ("database.user", "CDC"),
        ("database.password", "Secret123"),
        ("log.source", "none"),
    ]);
    let mut consumer = rig.open().await;
    rig.sql("REVOKE SELECT ON APP.T FROM CDC; INSERT INTO APP.T VALUES (1, 'a')");
    check_catalog(&mut consumer).await.unwrap();
    assert_eq!(consumer.step().await.map_err(|error| error.kind), Err(ErrorKind::Denied));

    rig.sql(grant);
    consumer.restart().await;
    assert_eq!(consumer.next(1).await, "c1,a");
    rig.sql("DROP TABLE APP.T");
    assert_eq!(consumer.next(1).await, "DROP");
}

#[tokio::test]
async fn a_table_with_replicas_is_refused_also_while_it_is_captured() {
    let partitioned = format!("{KEYED} PARTITION BY HASH (ID) PARTITIONS 2");
    for (definition, parts, with_replica) in
        [(KEYED, &[0][..], &[1, 2][..]), (&partitioned, &[1, 2], &[1, 1, 2, 2])]
    {
        let mut rig = with_parts(definition, parts);
        let mut consumer = rig.open().await;
        list_parts(&mut rig, with_replica);
        let error = check_catalog(&mut consumer).await.unwrap_err();
        assert!(error.kind == ErrorKind::Data && error.cause.contains("replicas"), "{error}");
        let plan = rig.connector().tools().await.unwrap().plan().await.unwrap().remove(0);
        assert_eq!(plan.capture, format!("not possible: {error}"));
    }
}

#[tokio::test]
async fn a_table_is_not_swept_while_the_catalog_lists_none_of_its_partitions() {
    for (parts, kind) in [(&[-1][..], ErrorKind::Busy), (&[], ErrorKind::Data)] {
        let mut rig = with_parts(KEYED, &[0]);
        rig.set(&[("catalog.check.interval.ms", "3600000")]);
        let mut consumer = rig.open().await;
        list_parts(&mut rig, parts);
        assert_eq!(check_catalog(&mut consumer).await.map_err(|error| error.kind), Err(kind));
        list_parts(&mut rig, &[0]);
        let read = consumer.source.read(&consumer.table, usize::MAX).await;
        assert_eq!(read.err().map(|error| error.kind), Some(ErrorKind::Busy));
        check_catalog(&mut consumer).await.unwrap();
        rig.sql("INSERT INTO APP.T VALUES (10, 'a')");
        assert_eq!(consumer.next(1).await, "c10,a");
    }
}

#[tokio::test]
async fn rows_without_a_key_leave_a_partition_that_has_gone() {
    let definition = "(ID INTEGER, V NVARCHAR(10)) PARTITION BY HASH (ID) PARTITIONS 2";
    let mut rig = with_parts(definition, &[0]);
    let mut consumer = rig.open().await;
    for parts in [&[1, 2][..], &[0]] {
        list_parts(&mut rig, parts);
        check_catalog(&mut consumer).await.unwrap();
        consumer.catch_up().await;
        let seen = std::mem::take(&mut consumer.seen);
        let count = |letter| seen.iter().filter(|event| event.starts_with(letter)).count();
        assert_eq!((count('c'), count('d')), (10, 10), "{parts:?}: {seen:?}");
    }
}
