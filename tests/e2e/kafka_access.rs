//! The ways to reach Kafka, against a real broker that demands them.

use std::io::{Read, Write};
use std::net::TcpListener;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::json;
use xtask::peers;
use xtask::process::output;

use crate::scene::{Scene, mentions};
use crate::secure_broker::SecureBroker;
use crate::support::{Proxy, Worker, eventually};

/// Hands an unsigned token to the client `id` with the secret `oauth-secret`.
fn token_endpoint() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut request, mut byte) = (String::new(), [0]);
            while !request.ends_with("grant_type=client_credentials")
                && client.read_exact(&mut byte).is_ok()
            {
                request.push(byte[0].into());
            }
            let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
            let parts = [
                json!({ "alg": "none" }),
                json!({ "sub": "oauth", "iat": now - 1, "exp": now + 600 }),
            ];
            let token =
                parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".").concat();
            let known = request.contains(&BASE64_STANDARD.encode("id:oauth-secret"));
            let body = json!({ "access_token": known.then_some(token) }).to_string();
            let _ = write!(
                client,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                body.len()
            );
        }
    });
    url
}

/// The compression number in the first record batch that the broker stored.
fn stored_compression(secure: &SecureBroker, topic: &str) -> u8 {
    const ATTRIBUTES_LOW_BYTE: usize = 22;
    let segment =
        secure.broker.data_directory().join(format!("{topic}-0/00000000000000000000.log"));
    std::fs::read(segment).unwrap()[ATTRIBUTES_LOW_BYTE] & 7
}

#[test]
#[ignore = "needs Java: run cargo xtask test"]
fn every_login_and_every_compression_carries_a_table() {
    let secure = SecureBroker::start("");
    let mutual_tls = format!(
        "bootstrap.servers=127.0.0.1:{}\nsecurity.protocol=SSL\nssl.truststore.location={}\nssl.keystore.location={}\n",
        secure.mutual_tls,
        secure.file("ca.pem"),
        secure.file("keystore.pem")
    );
    let oauth = secure.sasl("OAUTHBEARER", r#"clientId="id" clientSecret="oauth-secret""#);
    let logins = [
        (secure.sasl("PLAIN", r#"username="plain" password="plain-secret""#), "none"),
        (secure.scram(256), "gzip"),
        (secure.scram(512), "snappy"),
        (mutual_tls, "lz4"),
        (format!("{oauth}sasl.oauthbearer.token.endpoint.url={}\n", token_endpoint()), "zstd"),
    ];
    for ((login, compression), number) in logins.into_iter().zip(0..) {
        let scene = Scene::on(&secure.broker.address, &[("T", 500)]);
        let tuning = format!(
            "producer.compression.type={compression}\nproducer.linger.ms=200\nproducer.message.timeout.ms=10000\nlog.level=TRACE"
        );
        let worker = Worker::start(&format!("{}{login}{tuning}", scene.settings("a")));
        worker.rest.create("c", &scene.config(json!({})));
        scene.follow("T").assert_complete("c");
        assert_eq!(stored_compression(&secure, &scene.topic("T")), number, "{compression}");
        assert!(!worker.process.log().contains("-secret"));
    }

    let mut refused =
        Worker::spawn(&secure.sasl("PLAIN", r#"username="plain" password="wrong""#), &[]);
    assert!(
        refused
            .process
            .await_line("waiting for Kafka")
            .unwrap()
            .contains("Invalid username or password")
    );
    assert_msk_token_is_signed(&secure);
}

/// No broker here can check the signature, so this looks at what is sent.
fn assert_msk_token_is_signed(secure: &SecureBroker) {
    let proxy = Proxy::recording(([127, 0, 0, 1], secure.sasl_plaintext).into());
    let settings = format!(
        "bootstrap.servers=127.0.0.1:{}\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=AWS_MSK_IAM\nsasl.aws.region=eu-central-1",
        proxy.port
    );
    let variables = [
        ("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"),
        ("AWS_SECRET_ACCESS_KEY", "example"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    let _worker = Worker::spawn(&settings, &variables);
    let url = eventually("a token", || {
        let sent = String::from_utf8_lossy(&proxy.connections().concat()).into_owned();
        let token = sent.split_once("auth=Bearer ")?.1.split_once('\u{1}')?.0;
        Some(String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap())
    });
    assert!(
        url.starts_with("https://kafka.eu-central-1.amazonaws.com/?Action=kafka-cluster%3AConnect"),
        "{url}"
    );
    assert!(
        url.contains("X-Amz-Credential=AKIDEXAMPLE%2F") && url.contains("X-Amz-Signature="),
        "{url}"
    );
}

#[test]
#[ignore = "needs Java: run cargo xtask test"]
fn the_documented_acls_suffice_without_creating_topics_or_transactions() {
    let secure = SecureBroker::start(
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\nsuper.users=User:ANONYMOUS",
    );
    for transactions in [true, false] {
        let scene = Scene::on(&secure.broker.address, &[("T", 5)]);
        let name = &scene.name;
        let mut grants = vec![
            format!("TOPIC:{name}-:READ,WRITE,DESCRIBE_CONFIGS"),
            format!("TOPIC:{name}:WRITE"),
            format!("GROUP:{name}:READ"),
        ];
        if transactions {
            grants.extend([
                format!("TRANSACTIONAL_ID:{name}-:WRITE"),
                format!("TRANSACTIONAL_ID:connect-cluster-{name}:WRITE"),
            ]);
        }
        let mut java = peers::java("connect").unwrap();
        output(
            java.arg(peers::directory("connect").join("Allow.java"))
                .args([&scene.broker, "User:scram"])
                .args(grants),
        )
        .unwrap();
        for topic in ["-configs", "-offsets", "-status", ""] {
            scene.create_topic(
                &format!("{name}{topic}"),
                1,
                if topic.is_empty() { "delete" } else { "compact" },
            );
        }

        let delivery = if transactions { "" } else { "exactly.once.source.support=disabled" };
        let worker =
            Worker::start(&format!("{}{}{delivery}", scene.settings("a"), secure.scram(256)));
        worker.rest.create("c", &scene.config(json!({})));
        let waiting = worker.rest.await_table("c", "T", |table| {
            mentions(&table["error"]["cause"], "Creating the topic")
        });
        assert!(mentions(&waiting["error"]["remedy"], "cleanup.policy=compact"), "{waiting}");
        scene.create_topic(&scene.topic("T"), 2, "compact");
        let mut follower = scene.follow("T");
        follower.assert_complete("c");
        scene.sql("UPDATE APP.T SET ID = ID + 1");
        follower.assert_complete("c");
    }
}
