//! What each codec costs the worker and saves the broker, on narrow rows and on ACDOCA's shape.

use anyhow::Result;
use serde_json::{Map, Value, json};
use xtask::broker::Broker;

use crate::contenders::{Contender, Spile};
use crate::support::{Worker, journal, merged};
use crate::usage::medians;
use crate::{Arguments, counted, rows};

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
/// The wide table has this fraction of the benchmark's rows.
const WIDE_ROW_DIVISOR: u32 = 50;

fn measure_stored_bytes(broker: &Broker, topic: &str) -> Result<u64> {
    let mut byte_count = 0;
    for file in broker.data_directory().join(format!("{topic}-0")).read_dir()? {
        let path = file?.path();
        if path.extension().is_some_and(|extension| extension == "log") {
            byte_count += path.metadata()?.len();
        }
    }
    Ok(byte_count)
}

pub fn measure(broker: &Broker, arguments: &Arguments) -> Result<Value> {
    let spile = Spile::start(&broker.address)?;
    let document_count = (arguments.rows / WIDE_ROW_DIVISOR) as usize / journal::LINE_COUNT;
    spile.run_sql(&rows::HANA.filled("NARROW", arguments.rows))?;
    spile.run_sql(&[
        journal::build_create_statement("APP.JOURNAL"),
        journal::build_insert_statement("APP.JOURNAL", 0..document_count),
    ])?;
    let wide_row_count = (document_count * journal::LINE_COUNT) as u32;
    let mut figures = Map::new();
    for (name, table, row_count, has_schemas) in [
        ("narrow", "NARROW", arguments.rows, false),
        ("narrow with schemas", "NARROW", arguments.rows, true),
        ("wide with schemas", "JOURNAL", wide_row_count, true),
    ] {
        for codec in CODECS {
            let mut runs = Vec::new();
            for _ in 0..arguments.runs {
                let prefix = format!("codec{}", rand::random::<u32>());
                let changes = json!({
                    "topic.prefix": prefix,
                    "producer.override.compression.type": codec,
                    "key.converter.schemas.enable": has_schemas,
                    "value.converter.schemas.enable": has_schemas,
                });
                let worker = Worker::start(&Spile::settings(&broker.address));
                let config = merged(spile.connector(table)?.0, changes);
                let mut run = counted::load(&worker, "c", &config, row_count)?;
                let stored_bytes = measure_stored_bytes(broker, &format!("{prefix}.APP.{table}"))?;
                run["stored_bytes_per_row"] = json!(stored_bytes / u64::from(row_count));
                worker.rest.act(204, "DELETE /connectors/c?purge=true");
                runs.push(run);
            }
            let medians = medians(&runs);
            println!("{name}, {codec}: {medians}");
            figures.insert(format!("{name}, {codec}"), medians);
        }
    }
    Ok(figures.into())
}
