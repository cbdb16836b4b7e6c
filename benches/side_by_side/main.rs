//! Spile beside Debezium on one broker. docs/benchmark.md has the method and the figures.

#[expect(dead_code, unused_imports, reason = "the tests use more of it")]
#[path = "../../tests/support/mod.rs"]
mod support;

mod cds;
mod ceiling;
mod compression;
mod contenders;
mod counted;
mod distance;
mod fleet;
mod formats;
mod large;
mod latency;
mod log;
mod odp;
mod verify;
mod wide;

mod rows;
mod throughput;
mod usage;

use clap::{Parser, ValueEnum};
use serde_json::{Map, Value, json};
use xtask::broker::{Broker, Options};

use contenders::{Debezium, PRODUCER, Spile};

// As in `spile sim`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    Spile,
    Debezium,
    Connectors,
    Formats,
    Cds,
    Odp,
    Log,
    Verify,
    Latency,
    Distance,
    Scale,
    Ceiling,
    Wide,
    Status,
    Sweep,
    Large,
    Compression,
}

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Arguments {
    /// The rows in the load, and the changes in the backlog
    #[arg(long, default_value_t = 500_000, value_parser = clap::value_parser!(u32).range(5..))]
    rows: u32,
    /// How many runs follow the one that warms up
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Put a schema in every message, as JsonConverter does by default
    #[arg(long)]
    schemas: bool,
    /// Run these parts only. `sweep`, `large` and `compression` run only when they are named
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Measure these in the part `formats`, and not all
    #[arg(long, value_delimiter = ',')]
    formats: Vec<String>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn measure(part: Part, kafka: &Broker, arguments: &Arguments) -> anyhow::Result<Value> {
    let broker = &kafka.address;
    match part {
        Part::Spile => throughput::measure(&Spile::start(broker)?, broker, "ITEMS", arguments),
        Part::Debezium => {
            throughput::measure(&Debezium::start(broker, PRODUCER)?, broker, "ITEMS", arguments)
        }
        Part::Connectors => Ok(
            json!({ "many": fleet::many_connectors(broker)?, "failover": fleet::failover(broker)?, "repair": fleet::repair(broker)? }),
        ),
        Part::Formats => formats::measure(broker, arguments),
        Part::Cds => cds::measure(broker, arguments.rows),
        Part::Odp => odp::measure(broker, arguments),
        Part::Log => log::measure(broker, arguments),
        Part::Verify => verify::measure(broker, arguments.rows),
        Part::Latency => latency::measure(broker, arguments.runs),
        Part::Distance => distance::far(kafka, arguments),
        Part::Scale => distance::scale(kafka, arguments.rows),
        Part::Ceiling => ceiling::measure(broker, arguments.rows),
        Part::Wide => wide::measure(broker, arguments.rows),
        Part::Status => wide::status(broker),
        Part::Sweep => log::sweep(broker),
        Part::Compression => compression::measure(kafka, arguments),
        Part::Large => large::measure(broker),
    }
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let mut parts = arguments.only.clone();
    if parts.is_empty() {
        parts.extend(
            Part::value_variants()
                .iter()
                .filter(|part| !matches!(part, Part::Sweep | Part::Large | Part::Compression)),
        );
    }
    let (broker, mut summary) = (Broker::start(&Options::default())?, Map::new());
    for part in parts {
        let (name, figures) =
            (format!("{part:?}").to_lowercase(), measure(part, &broker, &arguments)?);
        println!("{name}: {figures}");
        summary.insert(name, figures);
    }
    let summary = Value::Object(summary);
    let file = xtask::peers::root().join(if arguments.schemas {
        "target/bench/schemas.json"
    } else {
        "target/bench/summary.json"
    });
    std::fs::create_dir_all(xtask::peers::root().join("target/bench"))?;
    std::fs::write(&file, format!("{summary:#}\n"))?;
    println!("Written to {}", file.display());

    for figure in ["load_rows_per_cpu_s", "stream_rows_per_cpu_s", "peak_rss_bytes"] {
        if let [Some(ours), Some(theirs)] =
            ["spile", "debezium"].map(|name| summary[name][figure].as_f64())
        {
            println!("{figure}: Spile has {:.3} times Debezium's", ours / theirs);
        }
    }
    Ok(())
}
