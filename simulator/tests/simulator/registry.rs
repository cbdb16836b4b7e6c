//! The schema registry, over HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};
use spile_simulator::{Identity, Registry, RegistryOptions};

fn send(mut stream: impl Read + Write, route: &str, headers: &str, body: &Value) -> (u16, Value) {
    let (body, mut response) = (body.to_string(), String::new());
    let head = format!("{route} HTTP/1.1\r\n{headers}content-length: {}\r\n\r\n", body.len());
    stream.write_all((head + &body).as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    let body = response.split_once("\r\n\r\n").unwrap().1;
    (response[9..12].parse().unwrap(), serde_json::from_str(body).unwrap())
}

fn call(registry: &Registry, route: &str, body: &Value) -> (u16, Value) {
    send(TcpStream::connect(registry.address()).unwrap(), route, "", body)
}

fn holding(schema: &Value) -> Value {
    json!({"schema": schema.to_string()})
}

fn register(registry: &Registry, subject: &str, schema: &Value) -> (u16, Value) {
    call(registry, &format!("POST /subjects/{subject}/versions"), &holding(schema))
}

fn record(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn start() -> Registry {
    Registry::start(RegistryOptions::default()).unwrap()
}

#[test]
fn every_route_answers_in_confluents_form() {
    let registry = start();
    let [int, long, text] = ["int", "long", "string"].map(|name| holding(&json!(name)));
    let level = |level| json!({"compatibility": level});
    let version = |n, body: &Value| json!({"subject": "a/b", "version": n, "id": n, "schema": body["schema"]});
    let none = Value::Null;
    for (route, body, expected) in [
        ("GET /subjects/a%2Fb/versions/latest", &none, Err((404, 40401))),
        ("POST /subjects/a%2Fb", &int, Err((404, 40401))),
        ("POST /subjects/a%2Fb/versions?normalize=false", &int, Ok(json!({"id": 1}))),
        ("POST /subjects/a%2Fb/versions", &long, Ok(json!({"id": 2}))),
        // It could not read the latest version, but the subject has it already.
        ("POST /subjects/a%2Fb/versions", &int, Ok(json!({"id": 1}))),
        ("POST /subjects/a%2Fb/versions", &text, Err((409, 409))),
        ("POST /subjects/a%2Fb", &text, Err((404, 40403))),
        ("POST /subjects/a%2Fb", &int, Ok(version(1, &int))),
        ("GET /subjects/a%2Fb/versions/latest", &none, Ok(version(2, &long))),
        ("GET /schemas/ids/2?subject=c", &none, Ok(long.clone())),
        ("GET /schemas/ids/3", &none, Err((404, 40403))),
        ("PUT /config/c", &level("NONE"), Ok(level("NONE"))),
        ("POST /subjects/c/versions", &long, Ok(json!({"id": 2}))),
        ("POST /subjects/c/versions", &text, Ok(json!({"id": 3}))),
        ("PUT /config/c", &level("BACKWARD"), Ok(level("BACKWARD"))),
        ("POST /subjects/c/versions", &int, Err((409, 409))),
        ("PUT /config/c", &level("SIDEWAYS"), Err((422, 42203))),
        ("GET /subjects", &none, Ok(json!(["a/b", "c"]))),
        ("GET /other", &none, Err((404, 404))),
    ] {
        let outcome = match call(&registry, route, body) {
            (200, body) => Ok(body),
            (status, body) => Err((status, body["error_code"].as_u64().unwrap())),
        };
        assert_eq!(outcome, expected, "{route} {body}");
    }
}

#[test]
fn invalid_avro_is_refused() {
    let registry = start();
    for schema in [
        record("1st", json!([])),
        record("a-b.R", json!([])),
        record("R", json!([{"name": "/BIC/X", "type": "int"}])),
        record("R", json!([{"name": "a", "type": "int"}, {"name": "a", "type": "int"}])),
        record("R", json!([{"name": "a", "type": "Missing"}])),
        record("R", json!([{"name": "a", "type": record("R", json!([]))}])),
        json!({"type": "enum", "name": "E", "symbols": ["ä"]}),
        json!(["int", {"type": "int", "logicalType": "date"}]),
        json!(["null", ["int"]]),
    ] {
        let (status, body) = register(&registry, "s", &schema);
        assert_eq!((status, &body["error_code"]), (422, &json!(42201)), "{schema}");
    }
}

#[test]
fn a_new_version_must_read_the_latest() {
    let registry = start();
    let with = |field| record("R", json!([field]));
    let envelope = |kind| {
        let before = json!(["null", with(json!({"name": "a", "type": kind}))]);
        record("n.E", json!([{"name": "before", "type": before}, {"name": "after", "type": "n.R"}]))
    };
    let list = |name| record(name, json!([{"name": "next", "type": ["null", name]}]));
    let symbols = |symbols| json!({"type": "enum", "name": "E", "symbols": symbols});
    let fixed = |size| json!({"type": "fixed", "name": "F", "size": size});
    let array = |items| json!({"type": "array", "items": items});
    let (empty, a) = (record("R", json!([])), with(json!({"name": "a", "type": "int"})));
    let cases = [
        (json!("int"), json!("double"), 200),
        (json!("double"), json!("float"), 409),
        (json!("string"), json!("bytes"), 200),
        (json!("int"), json!(["null", "long"]), 200),
        (json!(["null", "int"]), json!("int"), 409),
        (array("int"), array("long"), 200),
        (array("long"), array("int"), 409),
        (a.clone(), empty.clone(), 200),
        (empty.clone(), a.clone(), 409),
        (empty, with(json!({"name": "a", "type": ["null", "int"], "default": null})), 200),
        (a, with(json!({"name": "b", "type": "int", "aliases": ["a"]})), 200),
        (envelope("int"), envelope("long"), 200),
        (envelope("long"), envelope("int"), 409),
        (list("old.L"), list("new.L"), 200),
        (list("L"), list("M"), 409),
        (symbols(json!(["A"])), symbols(json!(["A", "B"])), 200),
        (symbols(json!(["A", "B"])), symbols(json!(["A"])), 409),
        (fixed(4), fixed(8), 409),
    ];
    for (subject, (old, new, status)) in cases.iter().enumerate() {
        let statuses = [old, new].map(|schema| register(&registry, &subject.to_string(), schema).0);
        assert_eq!(statuses, [200, *status], "{old} then {new}");
    }
}

#[test]
fn it_can_demand_tls_and_a_login_and_be_unavailable() {
    let identity = Identity::generate(&["localhost".to_owned()]).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(identity.ca_pem.as_bytes()).unwrap()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = Arc::new(builder.unwrap().with_root_certificates(roots).with_no_client_auth());
    let options = RegistryOptions { tls: Some(identity), login: Some("a:b".to_owned()) };
    let registry = Registry::start(options).unwrap();
    let status = |headers| {
        let tls = ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap();
        let stream = StreamOwned::new(tls, TcpStream::connect(registry.address()).unwrap());
        send(stream, "GET /subjects", headers, &Value::Null).0
    };
    let (right, wrong) = ("Authorization: Basic YTpi\r\n", "Authorization: Basic YTpj\r\n");
    assert_eq!(["", wrong, right].map(status), [401, 401, 200]);
    registry.set_available(false);
    assert_eq!(status(right), 503);
    registry.set_available(true);
    assert_eq!(status(right), 200);
}
