//! Times a load and a backlog of changes, and counts what arrives.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::Message;
use regex::bytes::Regex;
use serde_json::{Value, json};
use spile::chain::Tail;

use crate::Arguments;
use crate::contenders::Contender;
use crate::support::{merged, until};
use crate::usage::{cpu_seconds, median, memory_bytes};

const PATIENCE: Duration = Duration::from_secs(120);
/// How long the topic must stay quiet to show that nothing came twice.
const QUIET: Duration = Duration::from_secs(1);

/// Events by their `op`.
type Counts = BTreeMap<char, u32>;

struct Phase {
    cpu_seconds: f64,
    seconds: f64,
    arrived: Counts,
    value_bytes: usize,
}

/// Its tables' names start with `tables`.
pub fn measure(
    contender: &impl Contender,
    broker: &str,
    tables: &str,
    arguments: &Arguments,
) -> Result<Value> {
    let rows = arguments.rows / 5 * 5;
    let mut runs = Vec::new();
    for number in 0..=arguments.runs {
        let phases = run(contender, broker, &format!("{tables}{number}"), rows, arguments.schemas)?;
        let [load, stream] = phases
            .each_ref()
            .map(|phase| format!("{:.2} CPU-s in {:.2} s", phase.cpu_seconds, phase.seconds));
        let label = if number == 0 { "warm-up".into() } else { format!("run {number}") };
        println!("{} {label}: load {load}, backlog {stream}", contender.name());
        runs.extend((number > 0).then_some(phases));
    }
    let mut figures = json!({ "rows": rows, "runs": runs.len(), "peak_rss_bytes": memory_bytes(contender.worker().0, "VmHWM")? });
    for (index, name) in ["load", "stream"].into_iter().enumerate() {
        let rate = |time: fn(&Phase) -> f64| {
            (f64::from(rows) / median(runs.iter().map(|run| time(&run[index])))).round()
        };
        figures[format!("{name}_rows_per_cpu_s")] = json!(rate(|phase| phase.cpu_seconds));
        figures[format!("{name}_rows_per_s")] = json!(rate(|phase| phase.seconds));
        figures[format!("{name}_arrived")] = json!(runs[0][index].arrived);
        figures[format!("{name}_bytes_per_value")] =
            json!(runs[0][index].value_bytes / rows as usize);
    }
    Ok(figures)
}

fn run(
    contender: &impl Contender,
    broker: &str,
    table: &str,
    rows: u32,
    schemas: bool,
) -> Result<[Phase; 2]> {
    let (dialect, rest) = (contender.dialect(), contender.worker().1);
    contender.run_sql(&dialect.filled(table, rows))?;
    let (config, topic) = contender.connector(table)?;
    let config = merged(
        json!({ "key.converter": CONVERTER, "value.converter": CONVERTER, "key.converter.schemas.enable": schemas, "value.converter.schemas.enable": schemas }),
        config,
    );
    let mut tail = Tail::open(broker, vec![topic])?;

    let load = time(contender, &mut tail, [('r', rows)].into(), || rest.create(table, &config))?;

    rest.act(204, &format!("PUT /connectors/{table}/stop"));
    until("the task to stop", || {
        rest.get(&format!("/connectors/{table}/status"))["tasks"] == json!([])
    });
    contender.run_sql(&dialect.changes(table, rows))?;
    let expected = [('c', rows / 5 * 2), ('u', rows / 5 * 2), ('d', rows / 5)].into();
    let stream = time(contender, &mut tail, expected, || {
        rest.act(202, &format!("PUT /connectors/{table}/resume"))
    })?;

    rest.act(204, &format!("DELETE /connectors/{table}?purge=true"));
    contender.run_sql(&[format!("DROP TABLE APP.{table}")])?;
    Ok([load, stream])
}

const CONVERTER: &str = "org.apache.kafka.connect.json.JsonConverter";

/// From the request that starts the work until a `read_committed` consumer has it all.
fn time(
    contender: &impl Contender,
    tail: &mut Tail,
    expected: Counts,
    start: impl FnOnce() -> Value,
) -> Result<Phase> {
    let (process, operation) = (contender.worker().0, Regex::new(r#""op":""#)?);
    let (cpu_before, began) = (cpu_seconds(process)?, Instant::now());
    start();
    let (mut arrived, mut value_bytes, mut last_record) = (Counts::new(), 0, began);
    let mut missing: u32 = expected.values().sum();
    while missing > 0 {
        let Some(record) = tail.next(Duration::from_millis(100)) else {
            ensure!(
                last_record.elapsed() < PATIENCE,
                "Only {arrived:?} arrived:\n{}",
                process.log()
            );
            continue;
        };
        if let Some(value) = record.payload() {
            // Other formats than Debezium's JSON are only counted.
            *arrived
                .entry(operation.find(value).map_or('?', |found| value[found.end()].into()))
                .or_default() += 1;
            (missing, value_bytes, last_record) =
                (missing - 1, value_bytes + value.len(), Instant::now());
        }
    }
    let (seconds, cpu_seconds) =
        (began.elapsed().as_secs_f64(), cpu_seconds(process)? - cpu_before);
    ensure!(
        arrived == expected || arrived.keys().eq(&['?']),
        "{arrived:?} arrived in place of {expected:?}"
    );
    while let Some(record) = tail.next(QUIET) {
        ensure!(record.payload().is_none(), "More than {expected:?} arrived");
    }
    Ok(Phase { cpu_seconds, seconds, arrived, value_bytes })
}
