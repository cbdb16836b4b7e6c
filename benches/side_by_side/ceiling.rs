//! A bare producer that sends what a load has sent.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message};
use serde_json::{Value, json};
use spile::chain::Tail;

use crate::contenders::{Contender, PRODUCER, Spile};
use crate::counted;
use crate::rows::HANA;
use crate::usage::own_cpu_seconds;

const RECORDS: usize = 20_000;
/// About what Spile puts in one transaction.
const TRANSACTION: usize = 3 * RECORDS;
const PATIENCE: Duration = Duration::from_secs(60);

pub fn measure(broker: &str, rows: u32) -> Result<Value> {
    let spile = Spile::start(broker)?;
    spile.run_sql(&HANA.filled("BARE", RECORDS as u32))?;
    counted::load(&spile.worker, "BARE", &spile.schemaless("BARE", json!({}))?, RECORDS as u32)?;
    let mut tail = Tail::open(broker, vec!["spile.APP.BARE".into()])?;
    let records = (0..RECORDS)
        .map(|_| Some(tail.next(PATIENCE)?.detach()))
        .collect::<Option<Vec<_>>>()
        .context("too few records")?;
    drop((spile, tail));

    // A short wait is quicker, and a long one spares CPU time.
    let [short, long] = ["5", "500"].map(|linger| produce(broker, &records, rows, linger));
    Ok(json!({ "rows_per_s": short?["rows_per_s"], "rows_per_cpu_s": long?["rows_per_cpu_s"] }))
}

fn produce(broker: &str, records: &[OwnedMessage], rows: u32, linger: &str) -> Result<Value> {
    let mut config = ClientConfig::new();
    config.extend(
        PRODUCER
            .lines()
            .filter_map(|line| line.strip_prefix("producer.")?.split_once('='))
            .map(|(name, value)| (name.into(), value.into())),
    );
    let producer: BaseProducer = config
        .set("bootstrap.servers", broker)
        .set("transactional.id", "bare")
        .set("linger.ms", linger)
        .create()?;
    producer.init_transactions(PATIENCE)?;
    let (transactions, began, cpu_before) =
        ((rows as usize).div_ceil(TRANSACTION), Instant::now(), own_cpu_seconds()?);
    for _ in 0..transactions {
        producer.begin_transaction()?;
        for record in records.iter().cycle().take(TRANSACTION) {
            let copy = BaseRecord {
                key: record.key(),
                payload: record.payload(),
                ..BaseRecord::to(record.topic())
            };
            producer.send(copy).map_err(|(error, _)| error)?;
        }
        while producer.in_flight_count() > 0 {
            producer.poll(Duration::from_millis(1));
        }
        producer.commit_transaction(PATIENCE)?;
    }
    let rate = |seconds: f64| ((transactions * TRANSACTION) as f64 / seconds).round();
    Ok(
        json!({ "rows_per_s": rate(began.elapsed().as_secs_f64()), "rows_per_cpu_s": rate(own_cpu_seconds()? - cpu_before) }),
    )
}
