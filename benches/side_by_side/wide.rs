//! Tables of other shapes than the benchmark's row, and the status of very many.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use spile::chain::Tail;

use crate::contenders::{Contender, Spile};
use crate::counted;
use crate::usage::{median, memory_bytes};

/// A type, and an expression in the row's number `N`.
type Column = (&'static str, &'static str);

const CODE: Column = ("NVARCHAR(10)", "LPAD(CAST(MOD(N * 31, 9973) AS VARCHAR(10)), 10, '0')");
const BLANK: Column = ("NVARCHAR(10)", "''");
const AMOUNT: Column = ("DECIMAL(23,2)", "MOD(N * 17, 99991) * 0.37");
const FOREIGN: Column = ("NVARCHAR(40)", "'Größe 株式会社 поставщик 😀' || CAST(N AS VARCHAR(10))");
const LARGE: Column = ("NCLOB", "LPAD(CAST(N AS VARCHAR(10)), 5000, 'Lorem ipsum ')");

struct Shape {
    name: &'static str,
    /// Besides the key and one number.
    columns: Vec<Column>,
    tables: u32,
    /// Its rows are this fraction of the benchmark's.
    divisor: u32,
    one_row_transactions: bool,
}

fn create(table: &str, columns: &[Column], rows: u32) -> [String; 2] {
    let definitions: String =
        columns.iter().zip(0..).map(|((kind, _), number)| format!(", C{number} {kind}")).collect();
    let values: String = columns.iter().map(|(_, value)| format!(", {value}")).collect();
    [
        format!("CREATE COLUMN TABLE APP.{table} (ID INTEGER PRIMARY KEY, V INTEGER{definitions})"),
        format!(
            "INSERT INTO APP.{table} SELECT N, 0{values} FROM (SELECT GENERATED_PERIOD_START AS N FROM SERIES_GENERATE_INTEGER(1, 0, {rows}))"
        ),
    ]
}

fn run(broker: &str, shape: &Shape, rows: u32) -> Result<Value> {
    let (spile, each) = (Spile::start(broker)?, rows / shape.divisor / shape.tables);
    let tables: Vec<_> =
        (0..shape.tables).map(|number| format!("{}_{number}", shape.name)).collect();
    tables.iter().try_for_each(|table| spile.run_sql(&create(table, &shape.columns, each)))?;
    let config = spile.schemaless(&format!("{}_.*", shape.name), json!({}))?;
    let load = counted::load(&spile.worker, shape.name, &config, each * shape.tables)?;
    let conditions: Vec<_> = match shape.one_row_transactions {
        true => (0..each).map(|id| format!("ID = {id}")).collect(),
        false => vec!["ID >= 0".into()],
    };
    let updates = tables.iter().flat_map(|table| {
        conditions.iter().map(move |rows| format!("UPDATE APP.{table} SET V = 1 WHERE {rows}"))
    });
    let backlog = counted::backlog(&spile.worker, shape.name, each * shape.tables, || {
        spile.run_sql(&updates.collect::<Vec<_>>())
    })?;
    let mut tail = Tail::open(broker, vec![format!("spile.APP.{}", tables[0])])?;
    let bytes = tail.next(Duration::from_secs(30)).context("no record")?.payload_len();
    let figures = json!({ "bytes_per_loaded_value": bytes, "load": load, "updates": backlog });
    println!("{}: {figures}", shape.name);
    Ok(figures)
}

pub fn measure(broker: &str, rows: u32) -> Result<Value> {
    let plain = [[CODE; 15].as_slice(), &[AMOUNT; 3]].concat();
    let shape = |name, columns: &[Column], divisor| Shape {
        name,
        columns: columns.into(),
        tables: 1,
        divisor,
        one_row_transactions: false,
    };
    let shapes = [
        shape("PLAIN", &plain, 2),
        shape("COLUMNS476", &[[CODE, BLANK, BLANK, BLANK, BLANK, AMOUNT]; 79].concat(), 25),
        shape("COLUMNS3", &[CODE], 1),
        shape("FOREIGN", &[FOREIGN; 10], 2),
        shape("LOBS", &[LARGE], 25),
        Shape { one_row_transactions: true, ..shape("SINGLE", &plain, 10) },
        Shape { tables: 50, ..shape("TABLES50", &plain, 20) },
        Shape { tables: 500, ..shape("TABLES500", &plain, 2) },
    ];
    shapes
        .iter()
        .map(|shape| Ok((shape.name.to_lowercase(), run(broker, shape, rows)?)))
        .collect::<Result<Map<_, _>>>()
        .map(Value::from)
}

/// Of a paused connector, as one broker on these cores does not carry so many topics.
pub fn status(broker: &str) -> Result<Value> {
    const TABLES: usize = 5000;
    let spile = Spile::start(broker)?;
    (0..TABLES)
        .try_for_each(|number| spile.run_sql(&create(&format!("MANY{number}"), &[CODE], 1)[..1]))?;
    let rest = &spile.worker.rest;
    let config = spile.schemaless("MANY.*", json!({ "table.include.limit": TABLES }))?;
    rest.expect(
        201,
        "POST /connectors",
        &json!({ "name": "many", "config": config, "initial_state": "PAUSED" }),
    );
    crate::support::until("the tables", || {
        rest.get("/connectors/many/tables").as_array().is_some_and(|tables| tables.len() == TABLES)
    });
    let mut figures = json!({ "rss_bytes": memory_bytes(&spile.worker.process, "VmRSS")? });
    for path in ["/connectors/many/tables", "/connectors/many/status", "/metrics"] {
        let once = |_| {
            let began = Instant::now();
            assert_eq!(
                rest.try_send(&format!("GET {path}"), &[], "").map(|answer| answer.status),
                Some(200)
            );
            began.elapsed().as_secs_f64() * 1000.0
        };
        figures[format!("{path} ms")] = median((0..9).map(once)).into();
    }
    Ok(figures)
}
