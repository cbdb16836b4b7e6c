//! A worker's memory through a very large load and a very large transaction.

use anyhow::Result;
use serde_json::{Value, json};

use crate::contenders::{Contender, Spile};
use crate::counted;
use crate::rows::HANA;

const LOAD_ROWS: u32 = 10_000_000;
const TRANSACTION_ROWS: u32 = 2_000_000;
const TABLE: &str = "LARGE";

pub fn measure(broker: &str) -> Result<Value> {
    let spile = Spile::start(broker)?;
    spile.run_sql(&HANA.filled(TABLE, LOAD_ROWS))?;
    let load = counted::load(
        &spile.worker,
        TABLE,
        &spile.schemaless(TABLE, json!({ "snapshot.max.threads": 4 }))?,
        LOAD_ROWS,
    )?;
    let update = format!(
        "UPDATE APP.{TABLE} SET KWMENG = KWMENG + 1 WHERE MANDT = '100' AND VBELN < '{TRANSACTION_ROWS:010}'"
    );
    Ok(
        json!({ "load": load, "transaction": counted::backlog(&spile.worker, TABLE, TRANSACTION_ROWS, || spile.run_sql(&[update]))? }),
    )
}
