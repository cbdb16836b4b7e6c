//! Kafka client settings under their Java names, and their translation for librdkafka.

use std::sync::LazyLock;

use regex::Regex;
use spile_api::settings::{Bounded, Problem, Properties, Secret, Settings};
use spile_api::{choice, settings};

use super::{is_declared, under_prefix, with_prefix};
use crate::kafka::{ClientSettings, TokenSource};

choice!(
    pub enum Protocol {
        Plaintext = "PLAINTEXT",
        Ssl = "SSL",
        SaslPlaintext = "SASL_PLAINTEXT",
        SaslSsl = "SASL_SSL",
    }
);
choice!(
    pub enum Mechanism {
        Plain = "PLAIN",
        Scram256 = "SCRAM-SHA-256",
        Scram512 = "SCRAM-SHA-512",
        OAuth = "OAUTHBEARER",
        AwsIam = "AWS_MSK_IAM",
    }
);
choice!(
    pub enum KeystoreType {
        Pem = "PEM",
        Pkcs12 = "PKCS12",
    }
);
choice!(
    pub enum TruststoreType {
        Pem = "PEM",
    }
);
choice!(
    pub enum Identification {
        Https = "https",
        None = "none",
    }
);
choice!(
    pub enum Compression {
        None = "none",
        Gzip = "gzip",
        Snappy = "snappy",
        Lz4 = "lz4",
        Zstd = "zstd",
    }
);
choice!(
    pub enum Acks {
        All = "all",
        MinusOne = "-1",
        Leader = "1",
    }
);

settings! {
    pub struct Access in "Kafka" {
        /// The brokers to ask first, as `host:port`.
        servers: Vec<String> = "bootstrap.servers", "localhost:9092";
        /// How connections to the brokers are protected.
        protocol: Protocol = "security.protocol", "PLAINTEXT";
        /// A PEM file of the authorities to trust in place of the system's.
        truststore: Option<String> = "ssl.truststore.location";
        /// Java's JKS files cannot be read: export the certificates with `keytool -exportcert -rfc`.
        truststore_type: TruststoreType = "ssl.truststore.type", "PEM";
        /// A file with the client's private key and certificate chain, for mutual TLS.
        keystore: Option<String> = "ssl.keystore.location";
        /// The format of `ssl.keystore.location`.
        keystore_type: KeystoreType = "ssl.keystore.type", "PEM";
        /// The password of a PKCS12 keystore.
        keystore_password: Option<Secret> = "ssl.keystore.password";
        /// The password of an encrypted PEM key.
        key_password: Option<Secret> = "ssl.key.password";
        /// `none` accepts a broker certificate that was issued for another host.
        identification: Identification = "ssl.endpoint.identification.algorithm", "https";
        /// Required with a SASL protocol. `AWS_MSK_IAM` finds credentials as the AWS SDK does.
        mechanism: Option<Mechanism> = "sasl.mechanism";
        /// A JAAS line, from which `username`, `password`, `clientId`, `clientSecret` and `scope`
        /// are taken.
        jaas: Option<Secret> = "sasl.jaas.config";
        /// Where OAUTHBEARER tokens come from: an HTTP(S) endpoint for the client credentials
        /// grant, or a `file:` URL.
        token_url: Option<String> = "sasl.oauthbearer.token.endpoint.url";
        /// The region for `AWS_MSK_IAM`. The default is the one in the first broker's name.
        aws_region: Option<String> = "sasl.aws.region";
    }
}

settings! {
    pub struct Tuning in "Producer" {
        /// How record batches are compressed.
        compression: Compression = "compression.type", "zstd";
        /// Which replicas must have a record. `1` can lose records when a broker fails, and is
        /// refused unless `exactly.once.source.support` is `disabled`.
        acks: Acks = "acks", "all";
        /// The most bytes in one batch for a partition.
        batch_bytes: Bounded<1, 1_000_000_000> = "batch.size", "1000000";
        /// The most bytes in one request, and so in one record.
        request_bytes: Bounded<1000, 1_000_000_000> = "max.request.size", "1048576";
        /// The most bytes that wait to be sent. It is raised to twice `max.request.size`.
        buffer_bytes: Bounded<1024, 2_000_000_000> = "buffer.memory", "8388608";
    }
}

/// Spile's guarantees rest on these, or they would print secrets.
const RESERVED: &[&str] = &[
    "auto.offset.reset",
    "client.id",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.partition.eof",
    "group.id",
    "isolation.level",
    "partitioner",
    "request.required.acks",
    "transactional.id",
];

impl Tuning {
    pub fn read_checked(
        properties: &Properties,
        exactly_once: bool,
        problems: &mut Vec<Problem>,
    ) -> Option<Self> {
        let tuning = Self::read(properties, problems)?;
        if exactly_once && tuning.acks == Acks::Leader {
            problems.push(Problem::new("acks", "Exactly-once delivery needs all."));
        }
        Some(tuning)
    }

    pub fn native(&self) -> Vec<(&'static str, String)> {
        let buffer_bytes = self.buffer_bytes.0.max(2 * self.request_bytes.0);
        vec![
            ("compression.type", self.compression.to_string()),
            ("acks", self.acks.to_string()),
            ("batch.size", self.batch_bytes.0.to_string()),
            ("message.max.bytes", self.request_bytes.0.to_string()),
            ("queue.buffering.max.kbytes", (buffer_bytes / 1024).to_string()),
        ]
    }
}

/// The settings of one kind of client: the worker's own, overridden by those under `prefix`.
/// What is left under `prefix` or `kafka.` goes to librdkafka as it is.
pub fn client_settings(
    properties: &Properties,
    prefix: &str,
    problems: &mut Vec<Problem>,
) -> Option<ClientSettings> {
    let own = with_prefix(properties, prefix);
    let mut merged = properties.clone();
    merged.extend(own.clone());
    let mut found = Vec::new();
    let settings = Access::read(&merged, &mut found)
        .and_then(|access| translate(access).map_err(|p| found.push(p)).ok());
    for mut problem in found {
        if own.contains_key(&problem.setting) {
            problem.setting.insert_str(0, prefix);
        }
        if !problems.contains(&problem) {
            problems.push(problem);
        }
    }

    let mut passed_on = Properties::new();
    let declared = [Access::definitions(), Tuning::definitions()].concat();
    let mut native = with_prefix(properties, "kafka.");
    native.extend(own.into_iter().filter(|(name, _)| !is_declared(name, &declared)));
    // Every commit sends what waits, so a limit on the wait would only cost CPU time.
    native.retain(|name, _| name != "linger.ms" && name != "queue.buffering.max.ms");
    for (name, value) in native {
        let origin =
            if properties.contains_key(&format!("{prefix}{name}")) { prefix } else { "kafka." };
        let mut found = Vec::new();
        under_prefix(origin, &mut found, |found| found.extend(check_native(&name, &value).err()));
        found.retain(|problem| !problems.contains(problem));
        problems.extend(found);
        passed_on.insert(name, value);
    }
    let mut settings = settings?;
    settings.native.extend(passed_on);
    Some(settings)
}

fn check_native(name: &str, value: &str) -> Result<(), Problem> {
    if RESERVED.contains(&name) {
        return Err(Problem::new(name, "Spile sets this itself. Remove it."));
    }
    let checked = rdkafka::ClientConfig::new().set(name, value).create_native_config();
    checked.map(drop).map_err(|_| {
        Problem::new(
            name,
            "librdkafka has no such property, or refuses this value. See its CONFIGURATION.md.",
        )
    })
}

fn translate(access: Access) -> Result<ClientSettings, Problem> {
    let mut native = Properties::new();
    let mut set = |name: &str, value: &str| drop(native.insert(name.into(), value.into()));
    set("bootstrap.servers", &access.servers.join(","));
    set("security.protocol", &access.protocol.to_string());
    set("ssl.endpoint.identification.algorithm", &access.identification.to_string());
    if let Some(truststore) = &access.truststore {
        set("ssl.ca.location", truststore);
    } else if ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().all(|name| std::env::var_os(name).is_none())
    {
        // The bundled OpenSSL's default directory is /usr/local/ssl, which no system fills.
        set("ssl.ca.location", "probe");
    }
    match (&access.keystore, access.keystore_type) {
        (Some(keystore), KeystoreType::Pem) => {
            set("ssl.certificate.location", keystore);
            set("ssl.key.location", keystore);
        }
        (Some(keystore), KeystoreType::Pkcs12) => set("ssl.keystore.location", keystore),
        (None, _) => {}
    }
    for (name, secret) in [
        ("ssl.keystore.password", &access.keystore_password),
        ("ssl.key.password", &access.key_password),
    ] {
        secret.iter().for_each(|secret| set(name, secret.expose()));
    }

    let mut tokens = None;
    if matches!(access.protocol, Protocol::SaslPlaintext | Protocol::SaslSsl) {
        let mechanism = access
            .mechanism
            .ok_or_else(|| Problem::new("sasl.mechanism", "A SASL protocol needs it."))?;
        let jaas = jaas_options(access.jaas.as_ref().map_or("", Secret::expose));
        let option = |name: &str| {
            let missing = || {
                Problem::new("sasl.jaas.config", format!("{mechanism} needs {name}=\"...\" in it."))
            };
            jaas.get(name).cloned().ok_or_else(missing)
        };
        match mechanism {
            Mechanism::OAuth => {
                let missing = || {
                    Problem::new(
                        "sasl.oauthbearer.token.endpoint.url",
                        "OAUTHBEARER needs a URL here.",
                    )
                };
                let url = access
                    .token_url
                    .and_then(|url| url::Url::parse(&url).ok())
                    .ok_or_else(missing)?;
                tokens = Some(match url.to_file_path() {
                    Ok(path) if url.scheme() == "file" => TokenSource::File(path),
                    _ => TokenSource::Endpoint {
                        url,
                        client_id: option("clientId")?,
                        client_secret: option("clientSecret")?,
                        scope: jaas.get("scope").cloned(),
                    },
                });
            }
            Mechanism::AwsIam => {
                let region = access.aws_region.or_else(|| msk_region(access.servers.first()?));
                let missing = || {
                    Problem::new("sasl.aws.region", "The broker's name shows no region, so set it.")
                };
                tokens = Some(TokenSource::AwsIam { region: region.ok_or_else(missing)? });
            }
            _ => {
                set("sasl.username", &option("username")?);
                set("sasl.password", &option("password")?);
            }
        }
        set(
            "sasl.mechanism",
            &if tokens.is_some() { Mechanism::OAuth } else { mechanism }.to_string(),
        );
    }
    Ok(ClientSettings::new(native, tokens))
}

fn jaas_options(line: &str) -> Properties {
    static OPTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#)
            .expect("the pattern is valid")
    });
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\(.)").expect("the pattern is valid"));
    let option = |found: regex::Captures| {
        let (_, [name, value]) = found.extract();
        (name.to_owned(), ESCAPE.replace_all(value, "$1").into_owned())
    };
    OPTION.captures_iter(line).map(option).collect()
}

/// From a name such as `b-1.prod.abc123.c2.kafka.eu-central-1.amazonaws.com:9098`.
fn msk_region(server: &str) -> Option<String> {
    Some(server.split_once(".amazonaws.com")?.0.rsplit('.').next()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jaas_options_are_unquoted() {
        let options = jaas_options(
            r#"a.b.ScramLoginModule required username=app password = "p\"a;s=s" scope='x y';"#,
        );
        assert_eq!(options.values().collect::<Vec<_>>(), [r#"p"a;s=s"#, "x y", "app"]);
    }

    #[test]
    fn the_region_comes_from_the_brokers_name() {
        let server = "b-1.prod.abc123.c2.kafka.eu-central-1.amazonaws.com:9098";
        assert_eq!(msk_region(server).as_deref(), Some("eu-central-1"));
        assert_eq!(msk_region("kafka:9092"), None);
    }
}
