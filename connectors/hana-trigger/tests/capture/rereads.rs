use spile_api::{Duties, Start, Value};

use crate::rig::{KEYED, Rig};

#[tokio::test]
async fn with_keys_only_rows_are_read_by_key_and_steps_fold() {
    let mut rig = Rig::new(KEYED);
    rig.set("capture.keys.only.list", "APP.T");
    rig.sql("INSERT INTO APP.T VALUES (1, 'a'); INSERT INTO APP.T VALUES (2, 'b')");
    let mut capture = rig.open().await;
    rig.sql("UPDATE APP.T SET V = 'x' WHERE ID = 1; UPDATE APP.T SET V = 'y'; UPDATE APP.T SET ID = 3 WHERE ID = 2");
    assert_eq!(rig.load(&capture).await, ["1,y"]);
    assert_eq!(capture.drain().await, ["u ? 1,y", "u ? 1,y", "d 2,NULL to 3", "c 3,y from 2"]);
    rig.sql("INSERT INTO APP.T VALUES (4, 'd'); ALTER TABLE APP.T DROP (V); INSERT INTO APP.T VALUES (5)");
    assert_eq!(capture.drain().await, ["ALTER DROP (V)"]);
    assert_eq!(rig.try_load(&capture.reloads[0]).await.unwrap(), ["4", "5"]);
    assert_eq!(rig.tend(&Duties::default()).await.unwrap().alert, None);
}

#[tokio::test]
async fn what_triggers_cannot_copy_is_read_by_key() {
    let mut rig = Rig::new(
        "ID INTEGER PRIMARY KEY, A NCLOB, V INTEGER, B BLOB, C TEXT, D ST_POINT, E REAL_VECTOR(2)",
    );
    let values = "'ä', 1, X'FF', 'words', ST_GeomFromText('POINT (0 0)'), TO_REAL_VECTOR('[1,2]')";
    let whole = format!("ä,1,FF,words,0101{},[1,2]", "0".repeat(38));
    let unknown = "?,1,?,?,?,?".replace('?', Value::PLACEHOLDER);
    rig.sql(&format!(
        "INSERT INTO APP.T VALUES (1, {values}); INSERT INTO APP.T VALUES (2, {values})"
    ));
    let mut capture = rig.open().await;
    rig.sql("UPDATE APP.T SET V = 1 WHERE ID = 1; DELETE FROM APP.T WHERE ID = 2");
    assert_eq!(rig.load(&capture).await, [format!("1,{whole}"), format!("2,{unknown}")]);
    assert_eq!(
        capture.drain().await,
        [format!("u 1,{unknown} 1,{whole}"), format!("d 2,{unknown}")]
    );
}

#[tokio::test]
async fn without_a_key_a_lob_is_refused_until_it_is_excluded() {
    let mut rig = Rig::new("ID INTEGER, NOTE NCLOB");
    let refusal = rig.open_as(1, Start::Fresh).await.err().unwrap();
    assert_eq!(
        refusal.cause,
        "Installing triggers: NOTE (NCLOB) can be read only by key, and the table has none"
    );
    rig.set("column.exclude.list", "APP.T.NOTE");
    let mut capture = rig.open().await;
    rig.sql("INSERT INTO APP.T VALUES (1, 'long')");
    assert_eq!(capture.drain().await, ["c 1"]);
}
