//! A CDS view's load, its deltas, and one joined change that touches a fifth of its rows.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use spile_simulator::sample::cds::{DICTIONARY, activate};

use crate::contenders::{Contender, Spile};
use crate::support::merged;
use crate::usage::{cpu_seconds, memory_bytes};

const VIEW: &str = "LINES";
const SOURCE: &str = "@Analytics.dataExtraction: { enabled, delta.changeDataCapture.automatic }
    define view entity Lines as select from item left outer to one join head on head.doc = item.doc
    { key id, item.doc, amount, note, head.name }";

/// From `start` until Kafka has committed `total` under `counter`, of which `rows` are new.
fn time(
    spile: &Spile,
    (counter, total): (&str, u32),
    rows: u32,
    start: impl FnOnce() -> Result<()>,
) -> Result<Value> {
    let (process, rest) = spile.worker();
    let cpu_before = cpu_seconds(process)?;
    start()?;
    let began = Instant::now();
    xtask::process::wait_for(counter, Duration::from_secs(3600), || {
        // Asking is charged to the worker, so it is done rarely.
        std::thread::sleep(Duration::from_millis(200));
        let table =
            rest.get(&format!("/connectors/{VIEW}/tables")).get(0).cloned().unwrap_or_default();
        anyhow::ensure!(table["state"] != "FAILED", "{table}");
        Ok((table[counter] == total && table["state"] == "REPLICATING").then_some(()))
    })?;
    Ok(json!({
        "rows": rows,
        "rows_per_s": (f64::from(rows) / began.elapsed().as_secs_f64()).round(),
        "rows_per_cpu_s": (f64::from(rows) / (cpu_seconds(process)? - cpu_before)).round(),
        "peak_rss_bytes": memory_bytes(process, "VmHWM")?,
    }))
}

pub fn measure(broker: &str, rows: u32) -> Result<Value> {
    let (spile, fifth) = (Spile::start(broker)?, rows / 5);
    let series = |count| {
        format!(
            "FROM (SELECT GENERATED_PERIOD_START AS N FROM SERIES_GENERATE_INTEGER(1, 0, {count}))"
        )
    };
    let schema = [
        "SET SCHEMA APP",
        DICTIONARY[0],
        DICTIONARY[1],
        "CREATE COLUMN TABLE HEAD (MANDT NVARCHAR(3), DOC INTEGER, NAME NVARCHAR(35), PRIMARY KEY (MANDT, DOC))",
        "CREATE COLUMN TABLE ITEM (MANDT NVARCHAR(3), ID INTEGER, DOC INTEGER, AMOUNT DECIMAL(15,2), NOTE NVARCHAR(40), PRIMARY KEY (MANDT, ID))",
        &format!("INSERT INTO HEAD SELECT '100', N, 'Lindqvist Logistics' {}", series(5)),
        &format!(
            "INSERT INTO ITEM SELECT '100', N, MOD(N, 5), 12.5, 'Ball bearing' {}",
            series(5 * fifth)
        ),
        "CREATE VIEW LINES AS SELECT i.MANDT, ID, i.DOC, AMOUNT, NOTE, NAME FROM ITEM i LEFT OUTER MANY TO ONE JOIN HEAD h \
         ON h.MANDT = i.MANDT AND h.DOC = i.DOC WHERE i.MANDT = SESSION_CONTEXT('CDS_CLIENT')",
    ];
    spile.run_sql(&[schema.map(String::from).into(), activate((VIEW, VIEW), SOURCE)].concat())?;
    let mut config = merged(
        spile.connector(VIEW)?.0,
        json!({
            "connector.class": "SapCdsConnector",
            "cds.include.list": VIEW,
            "abap.clients": "100",
            "key.converter.schemas.enable": false,
            "value.converter.schemas.enable": false,
        }),
    );
    config.as_object_mut().and_then(|config| config.remove("table.include.list"));
    let load = time(&spile, ("rows_loaded", 5 * fifth), 5 * fifth, || {
        spile.worker.rest.create(VIEW, &config);
        Ok(())
    })?;
    let change = |total, statement: String| {
        time(&spile, ("changes_sent", total), fifth, || spile.run_sql(&[statement]))
    };
    let deltas = change(
        fifth,
        format!("UPDATE APP.ITEM SET AMOUNT = 1 WHERE MANDT = '100' AND ID < {fifth}"),
    )?;
    let joined =
        change(2 * fifth, "UPDATE APP.HEAD SET NAME = 'Okafor Chemie' WHERE DOC = 0".into())?;
    Ok(json!({ "load": load, "deltas": deltas, "joined_change": joined }))
}
