//! A Gateway that sends nonsense, or never ends.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use spile_api::ErrorKind::{self, Busy, Data, Denied, Unavailable, Unexpected};
use spile_simulator::{GatewayOptions, Reply};

use crate::rig::{Rig, SET, configure, gateway};

const ROW: &str = r#"{"Id":1,"Amount":"1","Day":null,"ODQ_CHANGEMODE":"C","ODQ_ENTITYCNTR":"1"}"#;
const OPENING: &str = r#"{"d":{"results":["#;
const SLOWLY: Duration = Duration::from_millis(20);
/// Only the cases that wait for the time-out get a short one.
const HASTY: (&str, &str) = ("odp.timeout.ms", "1500");

fn json(body: impl Into<Vec<u8>>) -> Reply {
    Reply::new(200, "application/json", body)
}

fn page(row: &str, rest: &str) -> Reply {
    json(format!("{OPENING}{row}]{rest}}}}}"))
}

async fn check(
    setting: (&str, &str),
    kind: ErrorKind,
    expected: &str,
    reply: impl Fn(usize) -> Reply + Send + Sync + 'static,
) {
    let mut rig = Rig::on(gateway(GatewayOptions::default(), 0), &[setting]).await.unwrap();
    rig.load().await.unwrap();
    let (token, count) = (rig.position["token"].clone(), AtomicUsize::new(0));
    rig.gateway.intercept(move |request| {
        (request.path.last()? == SET).then(|| reply(count.fetch_add(1, Ordering::SeqCst)))
    });
    let error = rig.catch_up().await.err().unwrap_or_else(|| panic!("no error for {expected}"));
    assert!(error.kind == kind && error.cause.contains(expected), "{expected}: {error:?}");
    assert!(error.cause.len() < 600 && !error.cause.contains("s3cret"), "{error}");
    assert_eq!(rig.position["token"], token);
}

#[tokio::test]
async fn a_bad_page_is_an_error_that_names_its_fault_and_keeps_the_token() {
    let changed = |from, to| page(&ROW.replace(from, to), "");
    let xml_error = "<error xmlns='x'><code>A/1</code><message>dump</message></error>";
    for (kind, expected, reply) in [
        (Unexpected, "not JSON", json(b"\x00\xff\xfe".as_slice())),
        (Unexpected, "HTML or XML", json("<html>Log on</html>")),
        (Unexpected, "no d.results", json("{}")),
        (Unexpected, "flat entities", json("[".repeat(100_000))),
        (Unexpected, "flat entities", page(r#""s3cret""#, "")),
        (Unexpected, "flat entities", changed(r#""Id":1"#, r#""Id":[1]"#)),
        (Unavailable, "broke off", json(format!("{OPENING}{ROW}"))),
        (
            Data,
            "Amount is no Edm.Decimal(15,2)",
            changed(r#""Amount":"1""#, r#""Amount":"s3cret""#),
        ),
        (Data, "Id is no", changed(r#""Id":1"#, r#""Id":null"#)),
        (Data, "lacks Day", changed(r#""Day":null,"#, "")),
        (Data, "has Night", changed("Day", "Night")),
        (Data, "unknown change mode 'A'", changed(r#""C""#, r#""A""#)),
        (Unexpected, "without a new token", page(ROW, "")),
        (Unexpected, "delta token is not", page(ROW, r#","__delta":"S?!deltatoken='a%26b'""#)),
        (Unexpected, "leads out of the service", page(ROW, r#","__next":"../OTHER_SRV/S""#)),
        (Unexpected, "500, A/1: dump", Reply::new(500, "application/xml", xml_error)),
        (Unavailable, "answers 500", Reply::new(500, "text/html", "<html>Timed out")),
        (
            Denied,
            "answers 403",
            Reply::new(403, "text/html", "").endless([b' '; 4096], Duration::ZERO),
        ),
        (
            Unexpected,
            "a row is larger",
            json(format!(r#"{OPENING}{{"Id":""#)).endless([b'x'; 4096], Duration::ZERO),
        ),
        (Unexpected, "a row is larger", json(r#"{"x":"#).endless([b'['; 4096], Duration::ZERO)),
    ] {
        check(("odp.client", "100"), kind, expected, move |_| reply.clone()).await;
    }
}

#[tokio::test]
async fn what_never_ends_is_cut_off() {
    let link = |row, number| page(row, &format!(r#","__next":"{SET}?$skiptoken={number}""#));
    let rows = |pause| move |_| json(OPENING).endless(format!("{ROW},"), pause);
    let small = ("odp.page.max.bytes", "100000");
    tokio::join!(
        check(small, Unexpected, "odp.page.max.bytes", rows(Duration::ZERO)),
        check(small, Unexpected, "never end", move |count| link(ROW, count % 5)),
        check(small, Unexpected, "never end", move |count| link("", count)),
        check(HASTY, Unavailable, "odp.timeout.ms", rows(SLOWLY)),
        check(HASTY, Unavailable, "broke off", |_| json(OPENING)
            .endless(" ", Duration::from_secs(5))),
        check(HASTY, Busy, "answers 202", |_| Reply::new(202, "text/plain", "")
            .with("Retry-After", "1")),
        check(HASTY, Unavailable, "did not end in time", |_| {
            std::thread::sleep(Duration::from_secs(5));
            json("")
        }),
    );
}

#[tokio::test]
async fn a_load_that_is_not_tracked_is_refused() {
    let mut rig = Rig::on(gateway(GatewayOptions::default(), 0), &[]).await.unwrap();
    rig.gateway.intercept(|request| (request.path.last()? == SET).then(|| page(ROW, "")));
    assert!(rig.load().await.unwrap_err().cause.contains("did not confirm"));
}

#[tokio::test]
async fn bad_metadata_is_an_error_that_names_its_fault() {
    let gateway = gateway(GatewayOptions::default(), 0);
    let edmx = |inner: &str| json(format!(r#"<Edmx Version="1.0">{inner}</Edmx>"#));
    for (expected, reply) in [
        ("not XML", json("{}")),
        ("not UTF-8", json([0xff])),
        ("<html>, not metadata", json("<html/>")),
        ("another version", json(r#"<Edmx Version="4.0"/>"#)),
        ("not XML", json(r#"<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>"#)),
        ("not XML", json("<a>".repeat(100_000))),
        (
            "too many attributes",
            edmx(&format!("<a{}/>", String::from_iter((0..60_000).map(|n| format!(" a{n}=''"))))),
        ),
        ("no valid Name", edmx(r#"<EntitySet Name="../x"/>"#)),
        ("is not defined", edmx(r#"<EntitySet Name="S" EntityType="N.T"/>"#)),
        ("tracks changes", edmx("")),
        ("is larger than", json("").endless([b' '; 65_536], Duration::ZERO)),
        ("did not end in time", json("").endless(" ", SLOWLY)),
    ] {
        gateway.intercept(move |_| Some(reply.clone()));
        let settings = if expected.contains("time") { &[HASTY][..] } else { &[] };
        let error = configure(&gateway, settings).unwrap().inventory().await.unwrap_err();
        assert!(error.cause.contains(expected), "{expected}: {error}");
    }
}
