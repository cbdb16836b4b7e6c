//! What can be drawn, and how often.

use std::time::{Duration, Instant};

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::world::{CONNECTORS, SET, World};
use crate::support::{KafkaProxy, Proxy, Rest, Worker};

type Fault = fn(&mut World, &mut StdRng) -> String;

/// Each with its name and weight.
pub const FAULTS: [(&str, u32, Fault); 22] = [
    ("kill", 8, kill),
    ("terminate", 2, terminate),
    ("freeze", 4, freeze),
    ("cut", 10, |world, random| proxy(world, random, |proxy, _| proxy.cut())),
    ("stall", 3, |world, random| {
        proxy(world, random, |proxy, random| proxy.stall(some_time(random)))
    }),
    ("delay", 3, |world, random| {
        proxy(world, random, |proxy, random| proxy.delay(draw_latency(random)))
    }),
    ("Kafka cut", 6, |world, random| {
        inject_kafka_fault(world, random, |proxy, _| proxy.close_all_connections())
    }),
    ("Kafka stall", 3, |world, random| {
        inject_kafka_fault(world, random, |proxy, random| proxy.stall(some_time(random)))
    }),
    ("Kafka latency", 3, |world, random| {
        inject_kafka_fault(world, random, |proxy, random| proxy.set_latency(draw_latency(random)))
    }),
    ("one connection closed", 8, |world, random| {
        inject_kafka_fault(world, random, |proxy, random| {
            proxy.close_one_connection(random.random_range(0..1000))
        })
    }),
    ("one request delayed", 5, |world, random| {
        inject_kafka_fault(world, random, |proxy, random| {
            proxy.delay_next_request(some_time(random))
        })
    }),
    ("late commit", 10, |world, random| {
        inject_kafka_fault(world, random, |proxy, _| proxy.hold_next_commit(""))
    }),
    ("throttling", 5, |world, random| {
        inject_kafka_fault(world, random, |proxy, random| {
            proxy.set_produce_rate(random.random_bool(0.7).then(|| random.random_range(2e4..5e5)))
        })
    }),
    ("broker restart", 2, restart_broker),
    ("source restart", 4, restart_source),
    ("verb", 20, verb),
    ("connector request", 5, connector_request),
    ("config change", 4, change_config),
    ("verification", 4, |world, random| {
        request(world, random, |name| format!("POST /connectors/{name}/verifications"), json!({}))
    }),
    ("DDL", 10, ddl),
    ("lost capture", 4, lose_capture),
    ("expired history", 3, expire_history),
];

/// Mostly short, and now and then longer than the session's and the queries' time-outs.
fn some_time(random: &mut StdRng) -> Duration {
    Duration::from_millis(if random.random_ratio(1, 4) {
        random.random_range(5000..12_000)
    } else {
        random.random_range(100..2000)
    })
}

fn kill(world: &mut World, random: &mut StdRng) -> String {
    let place = random.random_range(0..world.seats.len());
    let seat = &mut world.seats[place];
    seat.worker.process.signal("KILL").unwrap();
    seat.restart();
    place.to_string()
}

fn terminate(world: &mut World, random: &mut StdRng) -> String {
    let place = random.random_range(0..world.seats.len());
    let seat = &mut world.seats[place];
    ["CONT", "TERM"].iter().for_each(|signal| seat.worker.process.signal(signal).unwrap());
    seat.restart();
    place.to_string()
}

impl super::world::Seat {
    fn restart(&mut self) {
        self.worker.process.await_exit().unwrap();
        self.assert_no_panic();
        (self.worker, self.frozen_until) = (Worker::spawn(&self.settings, &[]).listening(), None);
    }

    pub fn assert_no_panic(&self) {
        assert_eq!(self.worker.process.log().lines().find(|line| line.contains("panicked")), None);
    }
}

fn freeze(world: &mut World, random: &mut StdRng) -> String {
    let (place, time) = (random.random_range(0..world.seats.len()), some_time(random));
    world.seats[place].worker.process.signal("STOP").unwrap();
    world.seats[place].frozen_until = Some(Instant::now() + time);
    format!("{place} for {time:?}")
}

fn draw_latency(random: &mut StdRng) -> Duration {
    Duration::from_millis(random.random_range(0..40))
}

fn proxy(world: &mut World, random: &mut StdRng, act: fn(&Proxy, &mut StdRng)) -> String {
    let proxies = [("HANA", &world.hana), ("HANA", &world.hana), ("Gateway", &world.odata)];
    let (name, proxy) = proxies.choose(random).unwrap();
    act(proxy, random);
    (*name).into()
}

fn inject_kafka_fault(
    world: &World,
    random: &mut StdRng,
    act: fn(&KafkaProxy, &mut StdRng),
) -> String {
    let index = random.random_range(0..world.seats.len());
    act(&world.seats[index].kafka, random);
    index.to_string()
}

fn restart_broker(world: &mut World, random: &mut StdRng) -> String {
    let index = random.random_range(0..world.brokers.len());
    world.brokers[index].kill();
    world.brokers[index].start_again().unwrap();
    index.to_string()
}

fn restart_source(world: &mut World, random: &mut StdRng) -> String {
    if random.random() {
        world.gateway.restart();
        return "Gateway".into();
    }
    world.scene.simulator.restart();
    "HANA".into()
}

/// Any answer will do, and so will none.
fn request(
    world: &mut World,
    random: &mut StdRng,
    line: impl FnOnce(&str) -> String,
    body: Value,
) -> String {
    let (line, url) = (
        line(CONNECTORS.choose(random).unwrap()),
        world.seats.choose(random).unwrap().worker.rest.url.clone(),
    );
    let (said, body) =
        (format!("{line} {body}"), if body.is_null() { String::new() } else { body.to_string() });
    world.requests.push(std::thread::spawn(move || drop(Rest { url }.try_send(&line, &[], &body))));
    said
}

fn verb(world: &mut World, random: &mut StdRng) -> String {
    let odp = format!("odp/tables/ZSPILE_SRV.{SET}");
    let (table, verbs) = match random.random_range(0..4) {
        0 => (
            *["c/tables/APP.STEADY", "log/tables/APP.LOGGED", "journal/tables/APP.JOURNAL"]
                .choose(random)
                .unwrap(),
            &["suspend", "resume", "resume"][..],
        ),
        _ => (
            *[
                "c/tables/APP.TOSSED",
                "c/tables/APP.ROBBED",
                "log/tables/APP.SWEPT",
                "cds/tables/APP.PART",
                &odp,
            ]
            .choose(random)
            .unwrap(),
            &["suspend", "resume", "resume", "replicate", "replicate", "load", "stop", "rewind"][..],
        ),
    };
    let verb = *verbs.choose(random).unwrap();
    if verb == "rewind" {
        world.rewinds.extend(table.rsplit('.').next().map(String::from));
    }
    let ago = jiff::Timestamp::now() - Duration::from_millis(random.random_range(0..3000));
    let body = if verb == "rewind" { json!({ "timestamp": ago.to_string() }) } else { Value::Null };
    request(world, random, |_| format!("POST /connectors/{table}/{verb}"), body)
}

fn connector_request(world: &mut World, random: &mut StdRng) -> String {
    let requests = [
        ("PUT", "pause"),
        ("PUT", "stop"),
        ("PUT", "resume"),
        ("PUT", "resume"),
        ("PUT", "resume"),
        ("POST", "restart?includeTasks=true"),
    ];
    let (method, route) = requests.choose(random).unwrap();
    request(world, random, |name| format!("{method} /connectors/{name}/{route}"), Value::Null)
}

fn change_config(world: &mut World, random: &mut StdRng) -> String {
    let changes = json!({ "tasks.max": random.random_range(1..4), "snapshot.fetch.size": random.random_range(50..300) });
    request(world, random, |name| format!("PATCH /connectors/{name}/config"), changes)
}

/// It may find its object gone or locked.
fn try_sql(world: &World, statement: String) -> String {
    let mut session = world.scene.simulator.session();
    session.execute("SET TRANSACTION LOCK WAIT TIMEOUT 1000").unwrap();
    format!("{statement}: {:?}", session.execute(&statement).map(drop).map_err(|error| error.code))
}

fn ddl(world: &mut World, random: &mut StdRng) -> String {
    let (table, column) =
        (["TOSSED", "ROBBED", "SWEPT", "BASE"].choose(random).unwrap(), random.random_range(0..2));
    let statement = match random.random_range(0..8) {
        0..3 => format!("ALTER TABLE APP.{table} ADD (X{column} INTEGER)"),
        3..6 => format!("ALTER TABLE APP.{table} DROP (X{column})"),
        6 => format!(
            "ALTER TABLE APP.{table} ALTER (NOTE NVARCHAR({}))",
            random.random_range(2000..5000)
        ),
        _ => format!("TRUNCATE TABLE APP.{}", table.replace("TOSSED", "ROBBED")),
    };
    try_sql(world, statement)
}

fn lose_capture(world: &mut World, random: &mut StdRng) -> String {
    let table = ["ROBBED", "BASE"].choose(random).unwrap();
    let drops = match random.random_range(0..3) {
        0 => format!(
            "SELECT 'DROP TABLE ' || ID || '_LOG' FROM SPILE_CONTROL WHERE TABLE_NAME = '{table}' ORDER BY GENERATION DESC"
        ),
        _ => format!(
            "SELECT 'DROP TRIGGER ' || SCHEMA_NAME || '.' || TRIGGER_NAME FROM SYS.TRIGGERS WHERE SUBJECT_TABLE_NAME = '{table}'"
        ),
    };
    world
        .scene
        .query(&drops)
        .first()
        .map(|row| try_sql(world, row[0].clone().unwrap()))
        .unwrap_or_default()
}

fn expire_history(world: &mut World, random: &mut StdRng) -> String {
    if random.random() {
        world.gateway.end_subscription(SET);
        return "the subscription".into();
    }
    (0..4).for_each(|_| world.scene.simulator.back_up_log().unwrap());
    world.scene.simulator.expire_log_backups().unwrap();
    "the redo log".into()
}
