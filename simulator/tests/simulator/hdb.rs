//! SAP's own open client, npm `hdb`, must write and read the same values as hdbconnect_async.

use std::io::Write;
use std::process::{Command, Stdio};

use hdbconnect_async::HdbValue;
use serde_json::{Value, json};
use spile_simulator::{Identity, Options, PASSWORD, Simulator, USER};

use crate::{connect, rows, run, start};

/// A type and values of it, as the simulator's own session shows them.
const VALUES: [(&str, &[&str]); 22] = [
    ("BOOLEAN", &["true", "false"]),
    ("TINYINT", &["0", "255"]),
    ("SMALLINT", &["-32768", "32767"]),
    ("INTEGER", &["-2147483648", "2147483647"]),
    ("BIGINT", &["-9223372036854775807", "9223372036854775807"]),
    ("DECIMAL(15, 2)", &["-9999999999999.99", "0.05", "0.00"]),
    ("DECIMAL(28, 4)", &["-999999999999999999999999.9999", "1.5000"]),
    ("DECIMAL(38, 0)", &["-99999999999999999999999999999999999999", "1000"]),
    ("DECIMAL", &["-1234567890123456789012345.678901234", "0.000001", "0"]),
    ("SMALLDECIMAL", &["-1234567.890123456", "1200"]),
    ("REAL", &["-1.5", "16777216"]),
    ("DOUBLE", &["0.1", "-123456789.125"]),
    ("VARCHAR(9)", &["", "plain"]),
    ("NVARCHAR(9)", &["Łódź 😀", "'"]),
    ("CHAR(1)", &["x"]),
    ("NCHAR(2)", &["横浜"]),
    ("VARBINARY(3)", &["", "00FF80"]),
    ("DATE", &["0001-01-01", "1582-10-04", "1582-10-15", "2024-02-29", "9999-12-31"]),
    ("TIME", &["00:00:00", "23:59:59"]),
    ("SECONDDATE", &["0001-01-01 00:00:00", "9999-12-31 23:59:59"]),
    ("TIMESTAMP", &["0001-01-01 00:00:00.0000001", "9999-12-31 23:59:59.9999999"]),
    ("BLOB", &["00FF80"]),
];

fn hdb(simulator: &Simulator, mut options: Value, steps: &[Value]) -> Vec<Value> {
    let login = json!({
        "host": "127.0.0.1", "port": simulator.address().port(), "user": USER, "password": PASSWORD,
    });
    options.as_object_mut().unwrap().extend(login.as_object().unwrap().clone());
    let mut node = Command::new("node")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/peers/hdb/run.js"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("node is installed");
    let input = json!({"options": options, "steps": steps}).to_string();
    node.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = node.wait_with_output().unwrap();
    assert!(output.status.success(), "run.js failed; has npm ci run in tests/peers/hdb?");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Removes what is only notation: the T of a timestamp, exponents, and zeros that end a fraction.
fn canonical(kind: &str, text: &str) -> String {
    match text.parse::<bigdecimal::BigDecimal>() {
        Ok(number) if !kind.starts_with(['V', 'N', 'C']) && kind != "BLOB" => {
            number.normalized().to_plain_string()
        }
        _ if kind == "TIMESTAMP" => text.replace('T', " ").trim_end_matches('0').to_owned(),
        _ if kind == "SECONDDATE" => text.replace('T', " "),
        _ => text.to_owned(),
    }
}

fn from_hdb(value: &Value) -> Option<String> {
    match value.get("hex").unwrap_or(value) {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

async fn from_driver(value: HdbValue<'static>) -> Option<String> {
    Some(match value {
        HdbValue::NULL => return None,
        HdbValue::BINARY(bytes) => hex::encode_upper(bytes),
        HdbValue::ASYNC_BLOB(blob) => hex::encode_upper(blob.into_bytes().await.unwrap()),
        other => other.to_string(),
    })
}

#[tokio::test]
#[ignore = "needs Node: run cargo xtask test"]
async fn hdb_and_the_driver_agree_on_every_type() {
    let simulator = start();
    let connection = connect(&simulator).await;
    let (mut steps, mut expectations) = (Vec::new(), Vec::new());
    for (index, (kind, values)) in VALUES.iter().enumerate() {
        let values: Vec<_> = values.iter().copied().map(Some).chain([None]).collect();
        let binary = kind.starts_with("VARBINARY") || *kind == "BLOB";
        let insert = format!("INSERT INTO t{index} (v) VALUES (?)");
        let create =
            format!("CREATE TABLE t{index} (n INT GENERATED ALWAYS AS IDENTITY, v {kind})");
        connection.exec(create).await.unwrap();
        let mut prepared = connection.prepare(&insert).await.unwrap();
        for value in &values {
            let (bound, parameter) = match value {
                None => (HdbValue::NULL, Value::Null),
                Some(hex) if binary => {
                    (HdbValue::BINARY(hex::decode(hex).unwrap()), json!({"hex": hex}))
                }
                Some(text) => (HdbValue::STRING(text.to_string()), json!(text)),
            };
            prepared.execute_row(vec![bound]).await.unwrap();
            steps.push(json!({"sql": insert, "parameters": [parameter]}));
        }
        let select = format!("SELECT v FROM t{index} ORDER BY n");
        let filtered = format!("SELECT v FROM t{index} WHERE n > ? ORDER BY n");
        steps.extend([json!({"sql": select}), json!({"sql": filtered, "parameters": [0]})]);
        // First the driver's rows, then hdb's.
        expectations.push((*kind, select, values.repeat(2), steps.len() - 2));
    }
    let results = hdb(&simulator, json!({"dataFormatSupport": 8}), &steps);

    for (kind, select, expected, step) in expectations {
        let stored = simulator.session().query(&select).unwrap().concat();
        assert_eq!(Vec::from_iter(stored.iter().map(Option::as_deref)), expected, "{kind}");
        let mut readers = vec![Vec::new()];
        for mut row in connection.query(select).await.unwrap().into_rows().await.unwrap() {
            readers[0].push(from_driver(row.next_value().unwrap()).await);
        }
        for rows in &results[step..step + 2] {
            readers.push(rows.as_array().unwrap().iter().map(|row| from_hdb(&row[0])).collect());
        }
        let plain = |values: &[Option<String>]| -> Vec<_> {
            values.iter().map(|value| value.as_ref().map(|text| canonical(kind, text))).collect()
        };
        for (reader, values) in ["driver", "hdb direct", "hdb prepared"].iter().zip(readers) {
            assert_eq!(plain(&values), plain(&stored), "{kind} through {reader}");
        }
    }
}

#[test]
#[ignore = "needs Node: run cargo xtask test"]
fn hdb_works_over_tls_with_a_tenant_name() {
    let identity = Identity::generate(&["127.0.0.1".to_owned()]).unwrap();
    let options = json!({"dataFormatSupport": 8, "ca": identity.ca_pem, "databaseName": "HXE"});
    let simulator =
        Simulator::start(Options { tls: Some(identity), ..Options::default() }).unwrap();
    let many: Vec<_> = (1..=3000).map(|number| [number]).collect();
    let cases = [
        (json!({"sql": "CREATE TABLE t (text NCLOB)"}), json!(null)),
        (json!({"sql": "INSERT INTO t VALUES (?)", "parameters": ["ä😀"]}), json!(1)),
        (json!({"sql": "SELECT text FROM t"}), json!([[{"hex": "C3A4EDA0BDEDB880"}]])),
        (json!({"sql": "SELECT * FROM missing"}), json!({"error": 259})),
        (
            json!({"sql": "SELECT NCHAR(55357), TO_DATE('') FROM DUMMY"}),
            json!([[{"units": [55357]}, null]]),
        ),
        (
            json!({"sql": "SELECT ELEMENT_NUMBER FROM SERIES_GENERATE_INTEGER(1, 0, 3000)"}),
            json!(many),
        ),
    ];
    let (steps, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(hdb(&simulator, options, &steps), expected);
}

#[test]
#[ignore = "needs Node: run cargo xtask test"]
fn hdb_works_in_its_default_data_format() {
    let simulator = start();
    let create = "CREATE TABLE t (d DATE, t TIME, s TIMESTAMP, n DECIMAL(9, 2), b BOOLEAN)";
    run(&mut simulator.session(), &[create]);
    let row = json!(["2024-02-29", "13:14:15", "2024-02-29T13:14:15.123", "-1.50", 1]);
    let steps = [
        json!({"sql": "INSERT INTO t VALUES (?, ?, ?, ?, ?)", "parameters": row}),
        json!({"sql": "SELECT * FROM t"}),
    ];
    assert_eq!(hdb(&simulator, json!({}), &steps), [json!(1), json!([row])]);
    let stored = "2024-02-29|13:14:15|2024-02-29 13:14:15.1230000|-1.50|true";
    assert_eq!(rows(&simulator, "SELECT * FROM t"), stored);
}
