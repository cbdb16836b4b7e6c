//! Logins, and where they go.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use spile_api::ErrorKind;
use spile_simulator::{Gateway, GatewayOptions, Identity, Reply};
use tempfile::TempDir;

use crate::rig::{Rig, configure, gateway};

fn count_requests(gateway: &Gateway) -> impl Fn() -> usize + use<> {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&count);
    gateway.intercept(move |_| {
        counter.fetch_add(1, Ordering::SeqCst);
        None
    });
    move || count.load(Ordering::SeqCst)
}

#[tokio::test]
async fn a_refused_login_is_tried_once() {
    let gateway = gateway(GatewayOptions::default(), 0);
    let (endpoint, wrong) = (gateway.token_url(), ("odp.password", "s3cret"));
    for settings in
        [&[wrong][..], &[("odp.client", "200")], &[wrong, ("odp.oauth.token.url", &endpoint)]]
    {
        let requests = count_requests(&gateway);
        let error = configure(&gateway, settings).unwrap().source(0).await.err().unwrap();
        assert_eq!((error.kind, requests()), (ErrorKind::Login, 1), "{error}");
        assert!(!error.to_string().contains("s3cret"));
    }
}

#[tokio::test]
async fn neither_a_link_nor_a_redirect_takes_the_login_elsewhere() {
    let elsewhere = gateway(GatewayOptions::default(), 0);
    let (requests, url) = (count_requests(&elsewhere), elsewhere.url());
    let link_origin = Some(format!("http://{}/internal", elsewhere.address()));
    let mut rig = Rig::on(gateway(GatewayOptions { link_origin, ..Default::default() }, 20), &[])
        .await
        .unwrap();
    rig.load().await.unwrap();
    rig.assert_agrees();
    rig.gateway.intercept(move |_| Some(Reply::new(302, "text/html", "").with("Location", &url)));
    assert!(rig.catch_up().await.unwrap_err().remedy.contains("Redirects are not followed"));
    assert_eq!(requests(), 0);
}

#[tokio::test]
async fn an_access_token_is_reused_and_replaced_once_it_is_withdrawn() {
    let gateway = gateway(GatewayOptions::default(), 20);
    let endpoint = gateway.token_url();
    gateway.intercept(|request| {
        let is_bearer = request.header("authorization")?.starts_with("Bearer ");
        (request.method == "GET" && !is_bearer).then(|| Reply::new(401, "text/plain", ""))
    });
    let mut rig = Rig::on(gateway, &[("odp.oauth.token.url", &endpoint)]).await.unwrap();
    rig.load().await.unwrap();
    rig.source.heartbeat().await.unwrap();
    rig.gateway.restart();
    assert_eq!(rig.catch_up().await.unwrap_err().kind, ErrorKind::Unavailable);
    rig.catch_up().await.unwrap();
    rig.assert_agrees();
}

#[tokio::test]
async fn a_client_certificate_logs_in_over_verified_tls() {
    let identity = || Identity::generate(&["127.0.0.1".into()]).unwrap();
    let (ours, other, directory) = (identity(), identity(), TempDir::new().unwrap());
    let file = |name: &str, pem: &str| {
        let path = directory.path().join(name);
        std::fs::write(&path, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
        path.display().to_string()
    };
    let (ca, certificate, key) =
        (file("ca", &ours.ca_pem), file("cert", &ours.certificate_pem), file("key", &ours.key_pem));
    let (other_ca, other_key) =
        (file("other-ca", &other.ca_pem), file("other-key", &other.key_pem));
    let gateway = gateway(
        GatewayOptions { tls: Some(ours), client_certificates: true, ..Default::default() },
        20,
    );
    let settings = [
        ("odp.user", ""),
        ("odp.password", ""),
        ("odp.sslrootcert", &*ca),
        ("odp.sslcert", &certificate),
        ("odp.sslkey", &key),
    ];
    for (changes, expected) in [
        (&[("odp.sslrootcert", &*other_ca)][..], "invalid peer certificate"),
        (&[("odp.sslkey", &other_key)], "is not the key of"),
        (&[("odp.sslkey", &ca)], "holds no private key"),
        (
            &[("odp.sslcert", ""), ("odp.sslkey", ""), ("odp.user", "u"), ("odp.password", "p")],
            "cannot be read",
        ),
    ] {
        let connector = configure(&gateway, &[&settings[..], changes].concat()).unwrap();
        let error = connector.inventory().await.unwrap_err();
        assert!(error.cause.contains(expected), "{error}");
    }
    let mut rig = Rig::on(gateway, &settings).await.unwrap();
    rig.load().await.unwrap();
    rig.assert_agrees();
}

#[test]
fn settings_that_cannot_work_or_would_leak_are_refused() {
    let gateway = gateway(GatewayOptions::default(), 0);
    for (setting, value, expected) in [
        ("odp.url", "http://gateway.invalid/S", "odp.allow.plain.http"),
        ("odp.oauth.token.url", "http://gateway.invalid/token", "odp.allow.plain.http"),
        ("odp.url", "https://u:p@127.0.0.1/S", "Put the login"),
        ("odp.url", "https://127.0.0.1/S/?sap-client=100", "odp.client"),
        ("odp.url", "https://127.0.0.1", "service's name"),
        ("odp.client", "1", "three digits"),
        ("odp.password", "", "needs it"),
        ("odp.key.columns", "Id", "SET:PROPERTY"),
    ] {
        let problems = configure(&gateway, &[(setting, value)]).err().unwrap();
        assert!(
            problems[0].setting == setting && problems[0].message.contains(expected),
            "{problems:?}"
        );
    }
}
