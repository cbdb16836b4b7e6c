//! The log connector: its reader, its changes from end to end, and a sweep of a large table.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use spile_hana_log::redo::record::SLOT;
use spile_simulator::{LogOptions, Options};
use tempfile::TempDir;

use crate::contenders::{Contender, Spile};
use crate::rows::HANA;
use crate::support::Proxy;
use crate::{Arguments, counted, throughput};

const SWEPT_ROWS: u32 = 5_000_000;
const HOUR_MS: u32 = 3_600_000;

pub fn measure(broker: &str, arguments: &Arguments) -> Result<Value> {
    let directory = TempDir::new()?;
    let settings = format!(
        "{}connector.allowed.log.paths={}\nsession.timeout.ms=600000\n",
        Spile::settings(broker),
        directory.path().display()
    );
    let mut spile = Spile::on(
        Options { log: Some(LogOptions::new(directory.path())), ..Options::default() },
        &settings,
    )?;
    spile.settings = json!({ "connector.class": "HanaLogConnector", "log.source": "online" });
    Ok(
        json!({ "reader": read(&spile, arguments.rows)?, "changes": throughput::measure(&spile, broker, "LOGGED", arguments)? }),
    )
}

/// The worker stands still while another table fills the log, and then has to find one change behind that.
fn read(spile: &Spile, rows: u32) -> Result<Value> {
    let position = || {
        spile.simulator.back_up_log()?;
        let rows = spile
            .simulator
            .session()
            .query("SELECT MAX(LAST_REDO_LOG_POSITION) FROM SYS.M_BACKUP_CATALOG_FILES")?;
        anyhow::Ok(rows[0][0].as_ref().context("no position")?.parse::<f64>()?)
    };
    spile.run_sql(&HANA.filled("QUIET", 5))?;
    let no_sweeps = json!({ "sweep.interval.ms": HOUR_MS, "sweep.safety.interval.ms": HOUR_MS });
    counted::load(&spile.worker, "QUIET", &spile.schemaless("QUIET", no_sweeps)?, 5)?;
    let change = |number: u32| HANA.insert("QUIET", 4 + number, 5 + number);
    counted::time(&spile.worker, "QUIET", ("changes_sent", 1), 1, || spile.run_sql(&[change(1)]))?;
    spile.worker.process.signal("STOP")?;
    let start = position()?;
    spile.run_sql(
        &[
            HANA.filled("BUSY", rows),
            HANA.changes("BUSY", rows),
            vec![change(2), "DROP TABLE APP.BUSY".into()],
        ]
        .concat(),
    )?;
    let megabytes = ((position()? - start) * SLOT as f64 / 1e6) as u32;
    let figures = counted::time(&spile.worker, "QUIET", ("changes_sent", 2), megabytes, || {
        spile.worker.process.signal("CONT")
    })?;
    spile.worker.rest.act(204, "DELETE /connectors/QUIET?purge=true");
    Ok(json!({ "megabytes": megabytes, "megabytes_per_cpu_s": figures["rows_per_cpu_s"] }))
}

pub fn sweep(broker: &str) -> Result<Value> {
    let spile = Spile::start(broker)?;
    let proxy = Proxy::to(spile.simulator.address());
    let fill = format!(
        "INSERT INTO APP.SWEPT SELECT GENERATED_PERIOD_START, 0 FROM SERIES_GENERATE_INTEGER(1, 0, {SWEPT_ROWS})"
    );
    spile.run_sql(&[
        "CREATE COLUMN TABLE APP.SWEPT (ID INTEGER PRIMARY KEY, V INTEGER)".into(),
        fill,
    ])?;
    let settings = json!({ "connector.class": "HanaLogConnector", "log.source": "none", "database.port": proxy.port, "sweep.interval.ms": 1000, "sweep.max.duty.percent": 50 });
    let load =
        counted::load(&spile.worker, "SWEPT", &spile.schemaless("SWEPT", settings)?, SWEPT_ROWS)?;
    let table_bytes = proxy.bytes();
    let ids: Vec<_> = (0..10).map(|tenth| (tenth * SWEPT_ROWS / 10).to_string()).collect();
    let update = format!("UPDATE APP.SWEPT SET V = 1 WHERE ID IN ({})", ids.join(", "));
    let sweep = counted::time(&spile.worker, "SWEPT", ("changes_sent", 10), SWEPT_ROWS, || {
        spile.run_sql(&[update])
    })?;
    Ok(
        json!({ "load": load, "sweep": sweep, "table_bytes": table_bytes, "sweep_bytes": proxy.bytes() - table_bytes }),
    )
}
