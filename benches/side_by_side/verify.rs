//! A verification beside the load, at two sizes.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::contenders::{Contender, Spile};
use crate::counted;
use crate::rows::HANA;

pub fn measure(broker: &str, rows: u32) -> Result<Value> {
    let run = |rows: u32| {
        let (spile, table) = (Spile::start(broker)?, format!("VERIFIED{rows}"));
        spile.run_sql(&HANA.filled(&table, rows))?;
        let load =
            counted::load(&spile.worker, &table, &spile.schemaless(&table, json!({}))?, rows)?;
        let (rest, route) = (&spile.worker.rest, format!("/connectors/{table}/verifications"));
        let start = || {
            rest.expect(202, &format!("POST {route}"), &json!({}));
            Ok(())
        };
        let verification = counted::until(&spile.worker, rows, start, || {
            let last = rest.get(&route)[0].take();
            ensure!(last["done"] != true || last["tables"][0]["state"] == "EQUAL", "{last}");
            Ok(last["done"] == true)
        })?;
        Ok(json!({ "load": load, "verification": verification }))
    };
    [rows / 5, 2 * rows].into_iter().map(run).collect()
}
