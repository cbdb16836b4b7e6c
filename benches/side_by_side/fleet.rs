//! What many connectors cost one worker, how soon a killed worker's task goes on, and how soon an
//! invalid trigger is repaired.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use spile::chain::Tail;

use crate::contenders::{Contender, Spile};
use crate::rows::HANA;
use crate::support::{Worker, until};
use crate::usage::{cpu_seconds, median, memory_bytes};

const CONNECTORS: u32 = 200;
const IDLE: Duration = Duration::from_secs(10);
const FAILOVERS: u32 = 3;
const REPAIRS: u32 = 15;

fn milliseconds_since(start: Instant) -> f64 {
    (start.elapsed().as_secs_f64() * 10_000.0).round() / 10.0
}

/// Returns the topic of a new connector for a new table of five rows.
fn capture(spile: &Spile, table: &str) -> Result<String> {
    spile.run_sql(&[HANA.create(table), HANA.insert(table, 0, 5)])?;
    let (config, topic) = spile.connector(table)?;
    spile.worker.rest.create(table, &config);
    Ok(topic)
}

pub fn many_connectors(broker: &str) -> Result<Value> {
    let spile = Spile::with(&format!("bootstrap.servers={broker}\ngroup.id=many"))?;
    let (process, rest) = spile.worker();
    let (empty_bytes, began) = (memory_bytes(process, "VmRSS")?, Instant::now());
    for number in 0..CONNECTORS {
        capture(&spile, &format!("MANY{number}"))?;
    }
    for number in 0..CONNECTORS {
        until("a loaded table", || {
            rest.get(&format!("/connectors/MANY{number}/tables"))[0]["state"] == "REPLICATING"
        });
    }
    let start_ms = milliseconds_since(began);

    let cpu_before = cpu_seconds(process)?;
    std::thread::sleep(IDLE);
    let idle_cores = (cpu_seconds(process)? - cpu_before) / IDLE.as_secs_f64();
    let idle_bytes = memory_bytes(process, "VmRSS")?;

    let list = |_| {
        let began = Instant::now();
        let listing = rest.get("/connectors?expand=status&expand=info");
        assert_eq!(
            listing.as_object().map(|connectors| connectors.len()),
            Some(CONNECTORS as usize)
        );
        milliseconds_since(began)
    };
    Ok(json!({
        "count": CONNECTORS,
        "start_ms_per_connector": (start_ms / f64::from(CONNECTORS)).round(),
        "list_with_status_ms": median((0..21).map(list)),
        "empty_worker_rss_bytes": empty_bytes,
        "idle_rss_bytes_per_connector": (idle_bytes - empty_bytes) / u64::from(CONNECTORS),
        "idle_cores": (idle_cores * 1000.0).round() / 1000.0,
    }))
}

/// From SIGKILL until a change made after it is in the topic, with default settings.
pub fn failover(broker: &str) -> Result<Value> {
    let once = |number| -> Result<f64> {
        let settings = format!("bootstrap.servers={broker}\ngroup.id=failover{number}");
        let (spile, table) = (Spile::with(&settings)?, format!("FAILOVER{number}"));
        let mut tail = Tail::open(broker, vec![capture(&spile, &table)?])?;
        let mut await_five = || {
            (0..5)
                .for_each(|_| until("a record", || tail.next(Duration::from_millis(50)).is_some()))
        };
        await_five();
        let mut heir = Worker::start(&settings);
        heir.process.await_line("has a place in the group")?;

        spile.worker.process.signal("KILL")?;
        let began = Instant::now();
        spile.run_sql(&[HANA.insert(&table, 5, 10)])?;
        await_five();
        Ok(milliseconds_since(began))
    };
    Ok(json!({ "each_ms": (0..FAILOVERS).map(once).collect::<Result<Vec<_>>>()? }))
}

/// From dropping a captured column until the application can write again, with default settings.
pub fn repair(broker: &str) -> Result<Value> {
    let spile = Spile::with(&format!("bootstrap.servers={broker}\ngroup.id=repair"))?;
    let once = |number| -> Result<f64> {
        let table = format!("REPAIR{number}");
        capture(&spile, &table)?;
        until("a loaded table", || {
            spile.worker.rest.get(&format!("/connectors/{table}/tables"))[0]["state"]
                == "REPLICATING"
        });
        // Spreads the DDL over the keeper's half second.
        std::thread::sleep(Duration::from_millis(500) * number / REPAIRS);
        spile.run_sql(&[format!("ALTER TABLE APP.{table} DROP (ARKTX)")])?;
        let began = Instant::now();
        until("a write that works", || {
            spile.run_sql(&[format!("UPDATE APP.{table} SET KPEIN = 1")]).is_ok()
        });
        Ok(milliseconds_since(began))
    };
    let times = (0..REPAIRS).map(once).collect::<Result<Vec<_>>>()?;
    Ok(
        json!({ "median_ms": median(times.iter().copied()), "longest_ms": times.into_iter().fold(0.0, f64::max) }),
    )
}
