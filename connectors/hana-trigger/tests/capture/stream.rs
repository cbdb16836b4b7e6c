use spile_api::{ErrorKind, Read, Start, TableId};

use crate::rig::{KEYED, Rig, numbers};

#[tokio::test]
async fn every_kind_of_write_arrives_with_both_images() {
    let mut rig = Rig::new(KEYED);
    let mut capture = rig.open().await;
    rig.sql(
        "INSERT INTO APP.T VALUES (1, 'a'); UPSERT APP.T VALUES (2, NULL) WITH PRIMARY KEY; \
         UPSERT APP.T VALUES (2, 'b') WITH PRIMARY KEY; UPDATE APP.T SET ID = 3 - ID; DELETE FROM APP.T WHERE ID = 1",
    );
    let expected = [
        "c 1,a",
        "c 2,NULL",
        "u 2,NULL 2,b",
        "d 1,a to 2",
        "d 2,b to 1",
        "c 2,a from 1",
        "c 1,b from 2",
        "d 1,b",
    ];
    assert_eq!(capture.drain().await, expected);
}

#[tokio::test]
async fn a_late_commit_arrives_and_a_rollback_does_not() {
    let mut rig = Rig::new(KEYED);
    let mut capture = rig.open().await;
    let [mut late, mut undone] = [1, 2].map(|id| {
        let mut session = rig.simulator.session();
        session.set_autocommit(false);
        session.execute(&format!("INSERT INTO APP.T VALUES ({id}, 'open')")).unwrap();
        session
    });
    rig.sql("INSERT INTO APP.T VALUES (3, 'quick')");
    assert_eq!(capture.drain().await, ["c 3,quick"]);
    late.execute("COMMIT").unwrap();
    undone.execute("ROLLBACK").unwrap();
    assert_eq!(capture.drain().await, ["c 1,open"]);
}

#[tokio::test]
async fn a_key_shift_larger_than_a_seal_sends_all_deletes_first_across_restarts() {
    const ROWS: usize = 60_000;
    let mut rig = Rig::new(KEYED);
    rig.sql(&format!("INSERT INTO APP.T SELECT N, 'v' FROM {}", numbers(ROWS)));
    let mut capture = rig.open().await;
    rig.sql("UPDATE APP.T SET ID = ID + 1; DELETE FROM APP.T WHERE ID = 1");

    let mut events = Vec::new();
    while let Some(page) = capture.page().await.unwrap() {
        if !page.is_empty() {
            capture = rig.reopen(&capture).await.unwrap();
        }
        events.extend(page);
    }
    let deletes = (0..ROWS).map(|id| format!("d {id},v to {}", id + 1));
    let creates = (0..ROWS).map(|id| format!("c {},v from {id}", id + 1));
    assert!(events.into_iter().eq(deletes.chain(creates).chain(["d 1,v".into()])));
}

#[tokio::test]
async fn a_purge_keeps_what_kafka_lacks_and_what_is_young() {
    let mut rig = Rig::new(KEYED);
    let mut capture = rig.open().await;
    rig.sql("INSERT INTO APP.T VALUES (1, 'a')");
    capture.drain().await;
    capture.acknowledge().await.unwrap();
    assert_eq!(rig.log_rows(), 1, "within the retention time");

    rig.set("capture.retention.ms", "0");
    let mut capture = rig.reopen(&capture).await.unwrap();
    let committed = capture.position.clone();
    rig.sql("INSERT INTO APP.T VALUES (2, 'b')");
    capture.drain().await;
    capture.position = committed;
    capture.acknowledge().await.unwrap();
    assert_eq!(rig.log_rows(), 1, "read, but not committed");
    assert_eq!(rig.reopen(&capture).await.unwrap().drain().await, ["c 2,b"]);
}

#[tokio::test]
async fn an_overtaken_task_neither_seals_nor_purges_nor_installs() {
    let mut rig = Rig::new(KEYED);
    rig.set("capture.retention.ms", "0");
    let mut old = rig.open().await;
    let start = old.position.clone();
    rig.sql("INSERT INTO APP.T VALUES (1, 'a')");
    old.drain().await;

    let mut new = rig.open_as(2, Start::At(&start)).await.unwrap();
    rig.sql("INSERT INTO APP.T VALUES (2, 'b')");
    assert_eq!(old.acknowledge().await.unwrap_err().kind, ErrorKind::Fenced);
    assert_eq!(old.page().await.unwrap_err().kind, ErrorKind::Fenced);
    assert_eq!(rig.open_as(1, Start::Fresh).await.err().unwrap().kind, ErrorKind::Fenced);
    assert_eq!(new.drain().await, ["c 1,a", "c 2,b"]);
}

#[tokio::test]
async fn idle_tables_share_one_probe_and_seal_nothing() {
    let mut rig = Rig::new(KEYED);
    rig.set("capture.check.interval.ms", "3600000");
    let mut source = rig.connector().source(1).await.unwrap();
    let tables: Vec<_> = (0..20).map(|n| TableId::new("APP", format!("T{n}"))).collect();
    for table in &tables {
        rig.sql(&format!("CREATE COLUMN TABLE {table} ({KEYED})"));
        source.open(table, Start::Fresh).await.unwrap();
    }
    let (sender, statements) = std::sync::mpsc::channel();
    rig.simulator.intercept(move |sql| sender.send(sql.to_owned()).ok().and(None));
    let backlogs = source.poll(&tables.iter().collect::<Vec<_>>()).await.unwrap();
    assert!(backlogs.iter().all(|backlog| *backlog == Ok(0)));
    assert!(matches!(source.read(&tables[0], usize::MAX).await.unwrap(), Read::Nothing));
    assert_eq!(statements.try_iter().filter(|sql| sql.contains("_LOG")).count(), 1);
}

#[tokio::test]
async fn quotes_in_names_stay_text() {
    let mut rig = Rig::new(KEYED);
    let table = r#"APP."/B'IC/""T?""#;
    rig.sql(&format!(r#"CREATE COLUMN TABLE {table} ("a""'b" INTEGER PRIMARY KEY, ":v_id ?" INTEGER); INSERT INTO {table} VALUES (1, 2)"#));
    rig.table = TableId::new("APP", r#"/B'IC/"T?"#);
    let mut capture = rig.open().await;
    rig.sql(&format!("DELETE FROM {table}"));
    assert_eq!(rig.load(&capture).await, ["1,2"]);
    assert_eq!(capture.drain().await, ["d 1,2"]);
}
