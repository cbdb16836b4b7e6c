//! A load and a backlog with a long way to the database, or at ten times the size. It also counts
//! the statements, and the CPU time that the simulator and the broker take from the worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::broker::Broker;

use crate::contenders::{Contender, Spile};
use crate::rows::HANA;
use crate::support::Proxy;
use crate::usage::{cpu_seconds, medians, own_cpu_seconds};
use crate::{Arguments, counted};

const ROUND_TRIP: Duration = Duration::from_millis(118);

fn run(broker: &Broker, rows: u32, round_trip: Option<Duration>) -> Result<Value> {
    let (spile, table) = (Spile::start(&broker.address)?, format!("T{}", rand::random::<u32>()));
    let (proxy, statements) = (Proxy::to(spile.simulator.address()), Arc::new(AtomicU32::new(0)));
    let counter = Arc::clone(&statements);
    spile.simulator.intercept(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        None
    });
    let route = round_trip.map_or(json!({}), |round_trip| {
        proxy.delay(round_trip / 2);
        json!({ "database.port": proxy.port })
    });
    let used = || {
        let statements = f64::from(statements.load(Ordering::Relaxed));
        anyhow::Ok([
            statements,
            own_cpu_seconds()?,
            cpu_seconds(broker.process.as_ref().context("no broker")?)?,
        ])
    };
    let with_costs = |mut figures: Value, before: [f64; 3]| {
        let names = ["statements", "simulator_cpu_s", "broker_cpu_s"];
        for ((name, now), before) in names.into_iter().zip(used()?).zip(before) {
            figures[name] = json!(((now - before) * 100.0).round() / 100.0);
        }
        anyhow::Ok(figures)
    };

    spile.run_sql(&HANA.filled(&table, rows))?;
    let (config, mut before) = (spile.schemaless(&table, route)?, used()?);
    let load = with_costs(counted::load(&spile.worker, &table, &config, rows)?, before)?;
    let backlog = counted::backlog(&spile.worker, &table, rows, || {
        spile.run_sql(&HANA.changes(&table, rows))?;
        used().map(|used| before = used)
    })?;
    let figures = json!({ "load": load, "backlog": with_costs(backlog, before)? });
    println!("{figures}");
    Ok(figures)
}

pub fn far(broker: &Broker, arguments: &Arguments) -> Result<Value> {
    let runs = (0..arguments.runs).map(|_| run(broker, 2 * arguments.rows, Some(ROUND_TRIP)));
    Ok(medians(&runs.collect::<Result<Vec<_>>>()?))
}

pub fn scale(broker: &Broker, rows: u32) -> Result<Value> {
    [rows / 25 * 10, 4 * rows].into_iter().map(|rows| run(broker, rows, None)).collect()
}
