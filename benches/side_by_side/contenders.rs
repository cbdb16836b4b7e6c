//! The two workers, each with its database.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use spile_simulator::{Options, PASSWORD, Simulator, USER};
use xtask::process::Process;

use crate::rows::{self, Dialect};
use crate::support::{Connect, Postgres, Rest, Worker, merged};

/// The same for both. Both also commit records and offsets in one transaction.
pub const PRODUCER: &str = "producer.compression.type=lz4
producer.batch.size=1000000
producer.linger.ms=5
";

pub trait Contender {
    fn name(&self) -> &'static str;
    fn worker(&self) -> (&Process, &Rest);
    fn dialect(&self) -> Dialect;
    fn run_sql(&self, statements: &[String]) -> Result<()>;
    /// Makes ready what a connector for this table needs, and returns its config and its topic.
    fn connector(&self, table: &str) -> Result<(Value, String)>;
}

pub struct Spile {
    pub worker: Worker,
    /// Laid over each connector's config. `$TABLE` in a name stands for its table.
    pub settings: Value,
    pub simulator: Simulator,
    /// How long the worker's process took to be ready.
    pub started_in: Duration,
}

impl Spile {
    pub fn start(broker: &str) -> Result<Self> {
        Self::with(&Self::settings(broker))
    }

    /// For a worker in a cluster of its own.
    pub fn settings(broker: &str) -> String {
        format!("bootstrap.servers={broker}\ngroup.id=spile{}\n{PRODUCER}", rand::random::<u32>())
    }

    pub fn with(settings: &str) -> Result<Self> {
        Self::on(Options::default(), settings)
    }

    pub fn on(options: Options, settings: &str) -> Result<Self> {
        let simulator = Simulator::start(options)?;
        simulator.session().execute("CREATE SCHEMA APP")?;
        let (began, worker) = (Instant::now(), Worker::start(settings));
        Ok(Self { started_in: began.elapsed(), worker, settings: json!({}), simulator })
    }

    pub fn schemaless(&self, table: &str, changes: Value) -> Result<Value> {
        let converters = json!({ "key.converter.schemas.enable": false, "value.converter.schemas.enable": false });
        Ok(merged(merged(self.connector(table)?.0, converters), changes))
    }
}

impl Contender for Spile {
    fn name(&self) -> &'static str {
        "spile"
    }

    fn worker(&self) -> (&Process, &Rest) {
        (&self.worker.process, &self.worker.rest)
    }

    fn dialect(&self) -> Dialect {
        rows::HANA
    }

    fn run_sql(&self, statements: &[String]) -> Result<()> {
        let mut session = self.simulator.session();
        Ok(statements.iter().try_for_each(|statement| session.execute(statement).map(drop))?)
    }

    fn connector(&self, table: &str) -> Result<(Value, String)> {
        let config = json!({
            "connector.class": "HanaTriggerConnector",
            "database.hostname": "127.0.0.1",
            "database.port": self.simulator.address().port(),
            "database.user": USER,
            "database.password": PASSWORD,
            "table.include.list": format!("APP.{table}"),
            "topic.prefix": "spile",
        });
        let settings =
            self.settings.to_string().replace("$TABLE", &format!("APP.{table}")).parse()?;
        Ok((merged(config, settings), format!("spile.APP.{table}")))
    }
}

pub struct Debezium {
    connect: Connect,
    postgres: Postgres,
    pub started_in: Duration,
}

impl Debezium {
    pub fn start(broker: &str, settings: &str) -> Result<Self> {
        let postgres = Postgres::start()?;
        postgres.run(&["CREATE SCHEMA APP".into()])?;
        let (began, group) = (Instant::now(), format!("debezium{}", rand::random::<u32>()));
        let connect = Connect::start("connect", broker, &group, settings, None);
        Ok(Self { started_in: began.elapsed(), connect, postgres })
    }
}

impl Contender for Debezium {
    fn name(&self) -> &'static str {
        "debezium"
    }

    fn worker(&self) -> (&Process, &Rest) {
        (&self.connect.process, &self.connect.rest)
    }

    fn dialect(&self) -> Dialect {
        rows::POSTGRES
    }

    fn run_sql(&self, statements: &[String]) -> Result<()> {
        self.postgres.run(statements).map(drop)
    }

    fn connector(&self, table: &str) -> Result<(Value, String)> {
        let table = table.to_lowercase();
        // Full before images, as Spile sends them.
        self.run_sql(&[format!("ALTER TABLE app.{table} REPLICA IDENTITY FULL")])?;
        let config = json!({
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": "127.0.0.1",
            "database.port": self.postgres.port,
            "database.user": "postgres",
            "database.dbname": "postgres",
            "plugin.name": "pgoutput",
            "slot.name": table,
            "publication.name": table,
            "publication.autocreate.mode": "filtered",
            "table.include.list": format!("app.{table}"),
            "topic.prefix": format!("debezium-{table}"),
            "topic.creation.default.partitions": 1,
            "topic.creation.default.replication.factor": 1,
            "exactly.once.support": "required",
            // Spile sends no such headers, so Debezium is spared them.
            "extended.headers.enabled": false,
            // The fastest of 2,048, 8,192 and this, each with a queue of four batches.
            "max.batch.size": 32_768,
            "max.queue.size": 131_072,
            "poll.interval.ms": 50,
        });
        Ok((config, format!("debezium-{table}.app.{table}")))
    }
}
