//! A simulator and a broker, with names that no other test uses.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::message::OwnedMessage;
use rdkafka::{ClientConfig, Message};
use serde_json::{Value, json};
use spile::chain::{Chain, ChainStart, Rows, Tail, TextRow};
use spile_simulator::{Options, PASSWORD, Simulator, Switches, USER};

use crate::support::{Rest, Worker, eventually, merged, until};

pub const COLUMNS: &str = "MANDT NVARCHAR(3), ID INTEGER, VERSION INTEGER, AMOUNT DECIMAL(15,2), NOTE NVARCHAR(2000), PRIMARY KEY (MANDT, ID)";

pub struct Scene {
    pub simulator: Simulator,
    pub broker: String,
    /// The group id and the topic prefix.
    pub name: String,
}

impl Scene {
    /// On the shared broker, with tables of this many rows in the schema APP.
    pub fn new(tables: &[(&str, usize)]) -> Self {
        Self::with(Switches::default(), tables)
    }

    pub fn with(switches: Switches, tables: &[(&str, usize)]) -> Self {
        Self::with_options(Options { switches, ..Options::default() }, tables)
    }

    pub fn with_options(options: Options, tables: &[(&str, usize)]) -> Self {
        let broker = std::env::var(xtask::broker::ADDRESS_VARIABLE)
            .expect("run this test with cargo xtask test");
        Self::start(&broker, options, tables)
    }

    pub fn on(broker: &str, tables: &[(&str, usize)]) -> Self {
        Self::start(broker, Options::default(), tables)
    }

    pub fn start(broker: &str, options: Options, tables: &[(&str, usize)]) -> Self {
        let simulator = Simulator::start(options).unwrap();
        let scene = Self {
            simulator,
            broker: broker.into(),
            name: format!("t{:08x}", rand::random::<u32>()),
        };
        scene.sql("CREATE SCHEMA APP");
        for (table, rows) in tables {
            scene.sql(&format!("CREATE COLUMN TABLE APP.{table} ({COLUMNS})"));
            scene.sql(&format!(
                "INSERT INTO APP.{table} SELECT '100', 2 * GENERATED_PERIOD_START, 0, 1.5, 'ä' FROM SERIES_GENERATE_INTEGER(1, 0, {rows})"
            ));
        }
        scene
    }

    pub fn sql(&self, statement: &str) {
        self.simulator
            .session()
            .execute(statement)
            .unwrap_or_else(|error| panic!("{statement}: {error}"));
    }

    pub fn query(&self, query: &str) -> Vec<TextRow> {
        self.simulator.session().query(query).unwrap()
    }

    pub fn query_rows(&self, query: &str) -> Rows {
        self.simulator.session().query_with_names(query).unwrap().into()
    }

    pub fn text(&self, query: &str) -> String {
        self.query(query)[0][0].clone().unwrap()
    }

    pub fn count(&self, rows: &str) -> usize {
        self.text(&format!("SELECT COUNT(*) FROM {rows}")).parse().unwrap()
    }

    /// The logging table of a connector's table.
    pub fn log(&self, connector: &str, table: &str) -> String {
        self.text(&format!("SELECT ID || '_LOG' FROM SPILE_CONTROL WHERE TABLE_NAME = '{table}' AND OWNER_NAME LIKE '%/{connector}' ORDER BY GENERATION DESC"))
    }

    /// For a worker that keeps the id `HOST:1` across restarts.
    pub fn settings(&self, host: &str) -> String {
        let (broker, name) = (&self.broker, &self.name);
        format!(
            "bootstrap.servers={broker}\ngroup.id={name}\nrest.advertised.host.name={host}\nrest.advertised.port=1\noffset.storage.partitions=6\n"
        )
    }

    pub fn worker(&self) -> Worker {
        Worker::start(&self.settings("a"))
    }

    /// For messages that are easy to compare: without schemas, and with decimals as text.
    pub fn config(&self, changes: Value) -> Value {
        let plain = json!({
            "key.converter.schemas.enable": false,
            "value.converter.schemas.enable": false,
            "decimal.handling.mode": "string",
        });
        self.config_with_schemas(merged(plain, changes))
    }

    pub fn config_with_schemas(&self, changes: Value) -> Value {
        let base = json!({
            "connector.class": "HanaTriggerConnector",
            "database.hostname": "127.0.0.1",
            "database.port": self.simulator.address().port(),
            "database.user": USER,
            "database.password": PASSWORD,
            "table.include.list": "APP[.].*",
            "topic.prefix": self.name,
            "retriable.restart.connector.wait.ms": 1000,
        });
        merged(base, changes)
    }

    pub fn topic(&self, table: &str) -> String {
        format!("{}.APP.{table}", self.name)
    }

    pub fn follow(&self, table: &str) -> Follower<'_> {
        self.follow_topic(self.topic(table), table)
    }

    pub fn follow_topic(&self, topic: String, table: &str) -> Follower<'_> {
        Follower {
            scene: self,
            table: table.into(),
            tail: Tail::open(&self.broker, vec![topic]).unwrap(),
            chain: Chain::default(),
        }
    }

    /// A topic's records up to the first for which `is_last` holds.
    pub fn records(
        &self,
        topic: &str,
        mut is_last: impl FnMut(&OwnedMessage) -> bool,
    ) -> Vec<OwnedMessage> {
        let (mut tail, mut records) =
            (Tail::open(&self.broker, vec![topic.into()]).unwrap(), Vec::new());
        until(&format!("a record in {topic}"), || {
            std::iter::from_fn(|| Some(tail.next(Duration::from_millis(50))?.detach())).any(
                |record| {
                    records.push(record);
                    is_last(&records[records.len() - 1])
                },
            )
        });
        records
    }

    /// The values of a topic's records, up to the first for which `is_last` holds.
    pub fn values(&self, topic: &str, mut is_last: impl FnMut(&Value) -> bool) -> Vec<Value> {
        let records = self.records(topic, |record| is_last(&json_of(record.payload())));
        records.iter().map(|record| json_of(record.payload())).collect()
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        ClientConfig::new().set("bootstrap.servers", &self.broker).create().unwrap()
    }

    pub fn create_topic(&self, name: &str, partitions: i32, policy: &str) {
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1))
            .set("cleanup.policy", policy);
        block_on(self.admin().create_topics([&topic], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
    }

    /// Returns when the broker no longer lists `topic`.
    pub fn delete_topic(&self, topic: &str) {
        let admin = self.admin();
        let results = block_on(admin.delete_topics(&[topic], &AdminOptions::new()));
        results.unwrap().remove(0).unwrap();
        until("the topic's deletion", || {
            let metadata = admin.inner().fetch_metadata(None, Duration::from_secs(30)).unwrap();
            metadata.topics().iter().all(|listed| listed.name() != topic)
        });
    }

    /// A topic's configs, and under `partitions` and `replicas` those counts.
    pub fn describe(&self, topic: &str) -> BTreeMap<String, String> {
        let admin = self.admin();
        let resource = ResourceSpecifier::Topic(topic);
        let described = admin.describe_configs([&resource], &AdminOptions::new());
        let entries = block_on(described).unwrap().remove(0).unwrap().entries;
        let metadata = admin.inner().fetch_metadata(Some(topic), Duration::from_secs(30)).unwrap();
        let partitions = metadata.topics()[0].partitions();
        let counts =
            [("partitions", partitions.len()), ("replicas", partitions[0].replicas().len())];
        let configs = entries.into_iter().filter_map(|entry| Some((entry.name, entry.value?)));
        configs.chain(counts.map(|(name, count)| (name.into(), count.to_string()))).collect()
    }
}

/// Checks one table's topic as it grows.
pub struct Follower<'a> {
    scene: &'a Scene,
    pub table: String,
    tail: Tail,
    pub chain: Chain,
}

impl Follower<'_> {
    /// Declares that a further chain begins, with a snapshot.
    pub fn expect_reload(&mut self) {
        self.chain.expected.chain_starts.push_back(ChainStart::Snapshot);
    }

    /// Declares that a further chain begins without one.
    pub fn expect_rewind(&mut self) {
        self.chain.expected.chain_starts.push_back(ChainStart::Midstream);
    }

    /// Declares that the first chain begins without a snapshot.
    pub fn expect_no_snapshot(&mut self) {
        self.chain.expected.chain_starts = [ChainStart::Midstream].into();
    }

    /// Declares DDL that adds or drops these columns. The rows that are written before the
    /// triggers are rebuilt come again as incremental reads.
    pub fn expect_ddl(&mut self, columns: &[&str]) {
        self.chain.expected.allows_incremental_reads = true;
        self.chain.expected.changing_columns.extend(columns.iter().map(|name| name.to_string()));
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, mut holds: impl FnMut(&Chain) -> bool) {
        until(what, || {
            for _ in 0..10_000 {
                let Some(record) = self.tail.next(Duration::from_millis(20)) else { break };
                self.chain.follow(&record);
            }
            holds(&self.chain)
        });
    }

    #[track_caller]
    pub fn await_more_changes(&mut self, count: usize) {
        let wanted = self.chain.changes + count;
        self.until("more changes", |chain| chain.changes >= wanted);
    }

    /// Every declared chain has begun, the topic adds up to `rows`, and nothing is violated.
    #[track_caller]
    pub fn assert_holds(&mut self, rows: &Rows) {
        self.until("the topic to add up to the source", |chain| {
            !chain.violations.is_empty()
                || (chain.expected.chain_starts.is_empty() && chain.holds(rows))
        });
        let violations = &self.chain.violations;
        assert_eq!(violations.first(), None, "{} violations in {}", violations.len(), self.table);
    }

    /// The same for the table's rows, once the writers have stopped.
    #[track_caller]
    pub fn assert_converges(&mut self) {
        self.assert_holds(&self.scene.query_rows(&format!("SELECT * FROM APP.{}", self.table)));
    }

    /// Nothing lost and nothing twice: once the writers have stopped, every logged change is in
    /// the topic, no link is broken, and the topic adds up to the table.
    #[track_caller]
    pub fn assert_complete(&mut self, connector: &str) {
        let scene = self.scene;
        self.until("the first record", |chain| chain.reads + chain.changes > 0);
        let log = scene.log(connector, &self.table);
        let count_logged = |operation: char| {
            scene.count(&format!("{log} WHERE OP = '{operation}' AND (BATCH IS NULL OR BATCH > 1)"))
        };
        let [inserts, updates, key_updates, deletes] = ['I', 'U', 'K', 'D'].map(count_logged);
        let mut expected = inserts + updates + 2 * key_updates + deletes;
        // Canal has no chain number, and sends the snapshot's rows as inserts.
        if self.chain.number == 0 {
            expected += scene.count(&format!("APP.{}", self.table)) + deletes - inserts;
        }
        self.until("every logged change", |chain| {
            !chain.violations.is_empty() || chain.changes >= expected
        });
        self.assert_converges();
        assert_eq!(self.chain.changes, expected);
    }
}

impl Rest {
    #[track_caller]
    pub fn await_status(
        &self,
        connector: &str,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        eventually(what, || {
            Some(self.get(&format!("/connectors/{connector}/status"))).filter(&holds)
        })
    }

    #[track_caller]
    pub fn await_table(
        &self,
        connector: &str,
        table: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        eventually(&format!("a change in the status of {table}"), || {
            let tables = self.get(&format!("/connectors/{connector}/tables"));
            tables
                .as_array()?
                .iter()
                .find(|entry| entry["table"] == format!("APP.{table}") && holds(entry))
                .cloned()
        })
    }

    /// Until the table of the connector `c` is in this state, with nothing pending.
    #[track_caller]
    pub fn await_state(&self, table: &str, state: &str) -> Value {
        self.await_table("c", table, |table| table["state"] == state && table["pending"] == false)
    }

    /// Gives that table a verb, and waits for the state that it leads to.
    #[track_caller]
    pub fn order(&self, table: &str, verb: &str, state: &str) -> Value {
        self.act(202, &format!("POST /connectors/c/tables/APP.{table}/{verb}"));
        self.await_state(table, state)
    }

    /// The value of the series whose name and labels start with `prefix`.
    #[track_caller]
    pub fn get_metric(&self, prefix: &str) -> f64 {
        let metrics = self.metrics();
        let line = metrics.lines().find(|line| line.starts_with(prefix)).expect(prefix);
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }

    pub fn metrics(&self) -> String {
        self.try_send("GET /metrics", &[], "").unwrap().text
    }
}

pub fn json_of(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| serde_json::from_slice(bytes).unwrap())
}

pub fn mentions(value: &Value, text: &str) -> bool {
    value.as_str().is_some_and(|value| value.contains(text))
}
