//! Times a worker by its own counts, where no consumer needs to look at the messages.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::support::Worker;
use crate::usage::{cpu_seconds, memory_bytes};

/// From `start` until `is_done`, in which `rows` rows are dealt with.
pub fn until(
    worker: &Worker,
    rows: u32,
    start: impl FnOnce() -> Result<()>,
    mut is_done: impl FnMut() -> Result<bool>,
) -> Result<Value> {
    let cpu_before = cpu_seconds(&worker.process)?;
    start()?;
    let began = Instant::now();
    xtask::process::wait_for("the work to end", Duration::from_secs(3600), || {
        // Asking is charged to the worker, so it is done rarely.
        std::thread::sleep(
            began
                .elapsed()
                .div_f32(20.0)
                .clamp(Duration::from_millis(30), Duration::from_millis(200)),
        );
        Ok(is_done()?.then_some(()))
    })?;
    Ok(json!({
        "rows": rows,
        "rows_per_s": (f64::from(rows) / began.elapsed().as_secs_f64()).round(),
        "rows_per_cpu_s": (f64::from(rows) / (cpu_seconds(&worker.process)? - cpu_before)).round(),
        "peak_rss_bytes": memory_bytes(&worker.process, "VmHWM")?,
    }))
}

/// From `start` until Kafka has committed `total` under `counter` in all tables, of which `rows` are new.
/// It also gives the time until the first of them, and the rate from there on.
pub fn time(
    worker: &Worker,
    connector: &str,
    (counter, total): (&str, u32),
    rows: u32,
    start: impl FnOnce() -> Result<()>,
) -> Result<Value> {
    let (began, mut first) = (Instant::now(), None);
    let mut figures = until(worker, rows, start, || {
        let tables = worker.rest.get(&format!("/connectors/{connector}/tables"));
        let tables = tables.as_array().map_or(&[][..], Vec::as_slice);
        ensure!(tables.iter().all(|table| table["state"] != "FAILED"), "{tables:?}");
        let counted: u64 = tables.iter().filter_map(|table| table[counter].as_u64()).sum();
        let left = u64::from(total).saturating_sub(counted);
        if left < rows.into() {
            first.get_or_insert((Instant::now(), left));
        }
        Ok(counted == u64::from(total)
            && !tables.is_empty()
            && tables.iter().all(|table| table["state"] == "REPLICATING"))
    })?;
    if let Some((at, left)) = first {
        figures["first_after_s"] = json!(((at - began).as_secs_f64() * 10.0).round() / 10.0);
        figures["later_rows_per_s"] = json!((left as f64 / at.elapsed().as_secs_f64()).round());
    }
    Ok(figures)
}

/// Creates a connector, and times its load.
pub fn load(worker: &Worker, connector: &str, config: &Value, rows: u32) -> Result<Value> {
    let create = || {
        worker.rest.create(connector, config);
        Ok(())
    };
    time(worker, connector, ("rows_loaded", rows), rows, create)
}

/// Times `rows` changes that `write` makes while the connector is paused.
pub fn backlog(
    worker: &Worker,
    connector: &str,
    rows: u32,
    write: impl FnOnce() -> Result<()>,
) -> Result<Value> {
    worker.rest.act(202, &format!("PUT /connectors/{connector}/pause"));
    crate::support::until("the pause", || {
        worker.rest.get(&format!("/connectors/{connector}/tasks/0/status"))["state"] == "PAUSED"
    });
    write()?;
    time(worker, connector, ("changes_sent", rows), rows, || {
        worker.rest.act(202, &format!("PUT /connectors/{connector}/resume"));
        Ok(())
    })
}
