//! From a process's start to its first record, and from a commit to a consumer, with default settings.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::Message;
use serde_json::{Value, json};
use spile::chain::Tail;
use spile_api::now_ns;

use crate::contenders::{Contender, Debezium, Spile};
use crate::usage::{cpu_seconds, median};

const TRANSACTIONS: u32 = 3000;
const ROWS_IN_EACH: u32 = 10;
const PERIOD: Duration = Duration::from_millis(5);
/// The first third is left out, for the JVM to warm up.
const WARM_UP: usize = 10_000;
const TUNING: [&str; 3] = ["max.batch.size", "max.queue.size", "poll.interval.ms"];

/// `write` inserts the transactions, each row with its time in microseconds.
fn run(
    contender: &impl Contender,
    broker: &str,
    table: &str,
    started_in: Duration,
    write: impl FnOnce() -> Result<()> + Send,
) -> Result<[f64; 4]> {
    let create = format!(
        "CREATE {} APP.{table} (ID INTEGER PRIMARY KEY, US BIGINT)",
        contender.dialect().table_kind
    );
    contender.run_sql(&[create, format!("INSERT INTO APP.{table} VALUES (-1, 0)")])?;
    let (mut config, topic) = contender.connector(table)?;
    config.as_object_mut().context("no config")?.retain(|name, _| !TUNING.contains(&name.as_str()));
    let (mut tail, began, (process, rest)) =
        (Tail::open(broker, vec![topic])?, Instant::now(), contender.worker());
    let mut next = || {
        let take = || {
            Ok(tail
                .next(Duration::from_millis(20))
                .map(|record| (now_ns() / 1000, record.detach())))
        };
        let (arrived_us, record) =
            xtask::process::wait_for("a record", Duration::from_secs(120), take)?;
        let value: Value = serde_json::from_slice(record.payload().context("no value")?)?;
        let written_us =
            value["payload"]["after"].as_object().and_then(|row| row.values().nth(1)?.as_i64());
        anyhow::Ok((arrived_us - written_us.context("no time")?) as f64 / 1000.0)
    };
    rest.create(table, &config);
    next()?;
    let (first, cpu_before) = (started_in + began.elapsed(), cpu_seconds(process)?);
    let mut delays = std::thread::scope(|scope| {
        let writer = scope.spawn(write);
        let delays: Result<Vec<_>> = (0..TRANSACTIONS * ROWS_IN_EACH).map(|_| next()).collect();
        writer.join().expect("the writer does not panic").and(delays)
    })?
    .split_off(WARM_UP);
    delays.sort_by(f64::total_cmp);
    let cores = (cpu_seconds(process)? - cpu_before) / (PERIOD * TRANSACTIONS).as_secs_f64();
    Ok([first.as_secs_f64(), delays[delays.len() / 2], delays[delays.len() * 99 / 100], cores])
}

fn spile(broker: &str, table: &str) -> Result<[f64; 4]> {
    let spile = Spile::with(&format!("bootstrap.servers={broker}\ngroup.id={table}\n"))?;
    let mut session = spile.simulator.session();
    run(&spile, broker, table, spile.started_in, || {
        let began = Instant::now();
        (0..TRANSACTIONS).try_for_each(|number| {
            std::thread::sleep((PERIOD * number).saturating_sub(began.elapsed()));
            let (first, now) = (number * ROWS_IN_EACH, now_ns() / 1000);
            session.execute(&format!("INSERT INTO APP.{table} SELECT GENERATED_PERIOD_START, {now} FROM SERIES_GENERATE_INTEGER(1, {first}, {})", first + ROWS_IN_EACH))?;
            Ok(())
        })
    })
}

fn debezium(broker: &str, table: &str) -> Result<[f64; 4]> {
    let debezium = Debezium::start(broker, "")?;
    let script = format!(
        "DO $$ DECLARE began timestamptz := clock_timestamp(); BEGIN FOR i IN 0..{TRANSACTIONS} - 1 LOOP
            PERFORM pg_sleep(extract(epoch FROM began + i * interval '{} ms' - clock_timestamp()));
            INSERT INTO app.{table} SELECT i * {ROWS_IN_EACH} + n - 1, extract(epoch FROM clock_timestamp()) * 1e6 FROM generate_series(1, {ROWS_IN_EACH}) n;
            COMMIT; END LOOP; END $$",
        PERIOD.as_millis()
    );
    run(&debezium, broker, table, debezium.started_in, || debezium.run_sql(&[script]))
}

pub fn measure(broker: &str, runs: u32) -> Result<Value> {
    let figures = |once: fn(&str, &str) -> Result<[f64; 4]>| {
        let all = (0..runs)
            .map(|number| once(broker, &format!("STEADY{number}")))
            .collect::<Result<Vec<_>>>()?;
        let [first, middle, worst, cores] =
            [0, 1, 2, 3].map(|index| median(all.iter().map(|run| run[index])));
        anyhow::Ok(
            json!({ "first_record_s": first, "p50_ms": middle, "p99_ms": worst, "cores": cores }),
        )
    };
    Ok(json!({ "spile": figures(spile)?, "debezium": figures(debezium)? }))
}
