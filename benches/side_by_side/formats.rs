//! What each format, the row filter and a script cost.

use anyhow::Result;
use serde_json::{Map, Value, json};
use spile_simulator::{Registry, RegistryOptions};

use crate::contenders::{PRODUCER, Spile};
use crate::{Arguments, throughput};

const AVRO: &str = "io.confluent.connect.avro.AvroConverter";
/// Every row passes, but only after all three tests.
const FILTER: &str = "WERKS NOT IN ('9998', '9999') AND NETWR >= 0 AND ARKTX LIKE '0%'";
const SCRIPT: &str =
    "function transform(c) if c.after then c.after.KPEIN = c.after.KPEIN + 1 end return c end";

pub fn measure(broker: &str, arguments: &Arguments) -> Result<Value> {
    let registry = Registry::start(RegistryOptions::default())?;
    let url = format!("http://{}", registry.address());
    let variants = [
        (
            "avro",
            json!({ "key.converter": AVRO, "value.converter": AVRO, "key.converter.schema.registry.url": url, "value.converter.schema.registry.url": url }),
        ),
        ("canal", json!({ "message.format": "canal" })),
        ("cloudcanal", json!({ "message.format": "cloudcanal" })),
        ("filter", json!({ "row.filter.$TABLE": FILTER })),
        ("script", json!({ "script.source": SCRIPT })),
        (
            "unwrap",
            json!({ "transforms": "u", "transforms.u.type": "ExtractNewRecordState", "transforms.u.delete.tombstone.handling.mode": "rewrite" }),
        ),
    ];
    let mut figures = Map::new();
    let wanted = |name: &str| {
        arguments.formats.is_empty() || arguments.formats.iter().any(|other| other == name)
    };
    for (number, (name, settings)) in
        variants.into_iter().filter(|(name, _)| wanted(name)).enumerate()
    {
        let mut spile = Spile::with(&format!(
            "bootstrap.servers={broker}\ngroup.id=format{number}\n{PRODUCER}"
        ))?;
        spile.settings = settings;
        println!("{name}:");
        figures.insert(
            name.into(),
            throughput::measure(&spile, broker, &format!("FORMAT{number}_"), arguments)?,
        );
    }
    Ok(figures.into())
}
