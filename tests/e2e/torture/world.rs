//! Three brokers, and three workers with every connector and proxies for their outbound connections.

use std::thread::JoinHandle;
use std::time::Instant;

use serde_json::{Value, json};
use spile_simulator::sample::cds::{DICTIONARY, activate};
use spile_simulator::{Gateway, GatewayOptions, LogOptions, Options, PASSWORD, USER};
use tempfile::TempDir;
use xtask::broker::Broker;

use crate::brokers::join_addresses;
use crate::scene::Scene;
use crate::support::{KafkaProxy, Proxy, Worker, journal, merged};

/// STEADY and LOGGED keep one chain from start to end. TOSSED and SWEPT get verbs and DDL, and ROBBED
/// also loses its triggers. BASE feeds a view.
pub const TABLES: &[(&str, usize)] = &[
    ("STEADY", 1200),
    ("LOGGED", 1200),
    ("TOSSED", 1200),
    ("SWEPT", 1200),
    ("ROBBED", 600),
    ("BASE", 600),
];
pub const VIEW: &str =
    "SELECT MANDT, ID, VERSION, AMOUNT, NOTE FROM APP.BASE WHERE MOD(VERSION, 3) > 0";
pub const SET: &str = "FactsOfITEMS";
/// It has ACDOCA's shape, and keeps one chain like STEADY.
pub const JOURNAL: &str = "APP.JOURNAL";
pub const JOURNAL_DOCUMENT_COUNT: usize = 100;
pub const CONNECTORS: [&str; 5] = ["c", "log", "cds", "odp", "journal"];
/// Every change stays in its logging table, where it is counted.
const RETENTION_MS: u64 = 86_400_000;

pub struct Seat {
    pub worker: Worker,
    pub kafka: KafkaProxy,
    pub settings: String,
    pub frozen_until: Option<Instant>,
}

pub struct World<'a> {
    pub scene: &'a Scene,
    pub brokers: Vec<Broker>,
    pub gateway: Gateway,
    pub hana: Proxy,
    pub odata: Proxy,
    pub seats: Vec<Seat>,
    /// Requests that may wait for a frozen or cut-off worker.
    pub requests: Vec<JoinHandle<()>>,
    /// The name of the table of each rewind that was requested since the last round.
    pub rewinds: Vec<String>,
}

pub fn scene(brokers: &[Broker], directory: &TempDir) -> Scene {
    let log = LogOptions { segment_bytes: 256 << 10, ..LogOptions::new(directory.path()) };
    let scene = Scene::start(
        &join_addresses(brokers),
        Options { log: Some(log), ..Options::default() },
        TABLES,
    );
    for (table, _) in &TABLES[..4] {
        // Keys that clients and HANA sort differently, and all of a decimal's digits.
        scene.sql(&format!("ALTER TABLE APP.{table} ALTER (AMOUNT DECIMAL(38,2))"));
        for client in ["a", "A ", " b", "😀", "\u{fffd}"] {
            scene.sql(&format!("INSERT INTO APP.{table} SELECT '{client}', ID, 0, {}.99, NULL FROM APP.{table} WHERE MANDT = '100' AND ID < 80", "9".repeat(36)));
        }
    }
    scene.sql(&journal::build_create_statement(JOURNAL));
    scene.sql(&journal::build_insert_statement(JOURNAL, 0..JOURNAL_DOCUMENT_COUNT));
    let source = "@Analytics.dataExtraction: { enabled, delta.changeDataCapture.automatic }\ndefine view entity PART as select from base { key id, version, amount, note }";
    let mut session = scene.simulator.session();
    let statements = ["SET SCHEMA APP"]
        .into_iter()
        .chain(DICTIONARY)
        .map(String::from)
        .chain(activate(("PART", "PART"), source));
    statements
        .chain([format!("CREATE VIEW PART AS {VIEW} AND MANDT = SESSION_CONTEXT('CDS_CLIENT')")])
        .for_each(|statement| _ = session.execute(&statement).unwrap());
    scene
}

impl<'a> World<'a> {
    pub fn start(
        scene: &'a Scene,
        brokers: Vec<Broker>,
        proxies: Vec<KafkaProxy>,
        directory: &TempDir,
    ) -> Self {
        let gateway = Gateway::start(GatewayOptions::default()).unwrap();
        gateway.define(SET, 1, "Id Int32, Amount Decimal(15,2)");
        (0..300).for_each(|id| gateway.write(SET, &[&id.to_string(), "0.50"]));
        let seat = |(kafka, host): (KafkaProxy, &str)| {
            let root = directory.path().display();
            let settings = scene
                .settings(host)
                .replace(&scene.broker, &kafka.get_bootstrap_servers())
                + &format!(
                    "session.timeout.ms=4000\nconnector.allowed.log.paths={root}\nstate.dir={root}/state-{host}\n"
                );
            Seat { worker: Worker::spawn(&settings, &[]), kafka, settings, frozen_until: None }
        };
        let seats: Vec<_> = proxies.into_iter().zip(["a", "b", "c"]).map(seat).collect();
        let seats =
            seats.into_iter().map(|seat| Seat { worker: seat.worker.ready(), ..seat }).collect();
        let (hana, odata) = (Proxy::to(scene.simulator.address()), Proxy::to(gateway.address()));
        let world = Self {
            scene,
            brokers,
            gateway,
            hana,
            odata,
            seats,
            requests: Vec::new(),
            rewinds: Vec::new(),
        };
        CONNECTORS
            .iter()
            .for_each(|name| drop(world.seats[0].worker.rest.create(name, &world.config(name))));
        world
    }

    fn config(&self, connector: &str) -> Value {
        let common = json!({ "snapshot.mode": "when_needed", "snapshot.fetch.size": 100, "topic.creation.default.partitions": 3, "topic.check.interval.ms": 1000 });
        let hana = json!({ "database.port": self.hana.port, "database.query.timeout.ms": 5000, "tasks.max": 2 });
        let mut config = self.scene.config(merged(common, hana));
        let own = match connector {
            "c" => {
                json!({ "table.include.list": "APP[.](STEADY|TOSSED|ROBBED)", "capture.page.size": 16, "capture.read.ahead.connections": 2, "capture.check.interval.ms": 300, "capture.retention.ms": RETENTION_MS })
            }
            "journal" => {
                json!({ "table.include.list": JOURNAL, "value.converter.schemas.enable": true, "snapshot.mode": "initial", "capture.retention.ms": RETENTION_MS })
            }
            "log" => {
                json!({ "connector.class": "HanaLogConnector", "table.include.list": "APP[.](LOGGED|SWEPT)", "sweep.interval.ms": 500, "catalog.check.interval.ms": 300 })
            }
            "cds" => {
                config.as_object_mut().unwrap().remove("table.include.list");
                json!({ "connector.class": "SapCdsConnector", "cds.include.list": "PART", "abap.clients": "100", "capture.retention.ms": 0, "capture.purge.interval.ms": 200 })
            }
            _ => {
                config.as_object_mut().unwrap().retain(|name, _| {
                    !name.starts_with("database.") && name != "table.include.list"
                });
                let url = self.gateway.url().replace(
                    &self.gateway.address().to_string(),
                    &format!("127.0.0.1:{}", self.odata.port),
                );
                json!({ "connector.class": "SapOdpConnector", "odp.url": url, "odp.client": "100", "odp.user": USER, "odp.password": PASSWORD, "odp.delta.interval.ms": 200, "odp.page.size": 100 })
            }
        };
        merged(config, own)
    }
}
