//! The rates of an ODP load and of a delta, from the simulator's Gateway.

use anyhow::Result;
use serde_json::{Value, json};
use spile_simulator::{Gateway, GatewayOptions, PASSWORD, USER};

use crate::contenders::PRODUCER;
use crate::support::{Worker, until};
use crate::usage::medians;
use crate::{Arguments, counted};

const PROPERTIES: &str = "Document String(10), Item String(6), Material String(18), \
    Text String(40), Plant String(4), Unit String(3), Currency String(5), Quantity Decimal(15,2), \
    Amount Decimal(15,2), Version Int32, Day Date, Changed DateTime";

fn write(gateway: &Gateway, set: &str, number: u32, version: u32) {
    let (document, material) = (format!("{number:010}"), format!("M-{}", number % 9973));
    let (amount, version) = (format!("{}.25", number % 100_000), version.to_string());
    let row = [
        &document,
        "000010",
        &material,
        "Centrifugal pump",
        "1010",
        "PC",
        "EUR",
        "12.00",
        &amount,
        &version,
        "2026-03-01",
        "2026-03-01 08:15:00",
    ];
    gateway.write(set, &row);
}

/// The delta has 40% inserts, 40% updates with before images, and 20% deletes.
fn run(worker: &Worker, name: &str, arguments: &Arguments) -> Result<Value> {
    let (gateway, rows) = (Gateway::start(GatewayOptions::default())?, arguments.rows);
    gateway.define(name, 2, PROPERTIES);
    (0..rows).for_each(|number| write(&gateway, name, number, 0));
    let config = json!({
        "connector.class": "SapOdpConnector",
        "odp.url": gateway.url(),
        "odp.user": USER,
        "odp.password": PASSWORD,
        "topic.prefix": "odp",
        "key.converter.schemas.enable": arguments.schemas,
        "value.converter.schemas.enable": arguments.schemas,
        "odp.delta.interval.ms": 100,
    });
    let load = counted::load(worker, name, &config, rows)?;

    let table = format!("POST /connectors/{name}/tables/{}.{name}", Gateway::SERVICE);
    worker.rest.act(202, &format!("{table}/suspend"));
    until("a suspended table", || {
        worker.rest.get(&format!("/connectors/{name}/tables"))[0]["state"] == "SUSPENDED"
    });
    for number in 0..rows {
        match number % 5 {
            0 | 1 => write(&gateway, name, rows + number, 0),
            2 | 3 => write(&gateway, name, number, 1),
            _ => gateway.delete(name, &[&format!("{number:010}"), "000010"]),
        }
    }
    let delta = counted::time(worker, name, ("changes_sent", rows), rows, || {
        worker.rest.act(202, &format!("{table}/resume"));
        Ok(())
    })?;
    worker.rest.act(204, &format!("DELETE /connectors/{name}"));
    Ok(json!({ "load": load, "delta": delta }))
}

pub fn measure(broker: &str, arguments: &Arguments) -> Result<Value> {
    let settings = format!("bootstrap.servers={broker}\ngroup.id=odp\n{PRODUCER}");
    let worker = Worker::start(&settings);
    let runs = (0..arguments.runs).map(|number| run(&worker, &format!("Items{number}"), arguments));
    Ok(medians(&runs.collect::<Result<Vec<_>>>()?))
}
