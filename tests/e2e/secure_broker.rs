//! A broker of its own, with a listener for each way to log in, and with ACLs.

use spile_simulator::Identity;
use tempfile::TempDir;
use xtask::broker::{Broker, Options};
use xtask::process::free_port;

pub struct SecureBroker {
    pub broker: Broker,
    pub sasl_ssl: u16,
    pub mutual_tls: u16,
    pub sasl_plaintext: u16,
    directory: TempDir,
}

impl SecureBroker {
    /// The users are `plain` (PLAIN), `scram` (SCRAM), anyone with an unsigned token, and the
    /// holder of the broker's own certificate. `properties` are added to the broker's.
    pub fn start(properties: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let identity = Identity::generate(&["127.0.0.1".into()]).unwrap();
        std::fs::write(directory.path().join("ca.pem"), &identity.ca_pem).unwrap();
        std::fs::write(
            directory.path().join("keystore.pem"),
            identity.key_pem + &identity.certificate_pem,
        )
        .unwrap();
        let [sasl_ssl, mutual_tls, sasl_plaintext] = [(); 3].map(|()| free_port());

        let (home, modules) = (directory.path().display(), "org.apache.kafka.common.security");
        let logins = ["secure", "open"].map(|listener| {
            format!(
                "listener.name.{listener}.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required user_plain=\"plain-secret\";
                listener.name.{listener}.scram-sha-256.sasl.jaas.config={modules}.scram.ScramLoginModule required;
                listener.name.{listener}.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;
                listener.name.{listener}.oauthbearer.sasl.jaas.config={modules}.oauthbearer.OAuthBearerLoginModule required \
                unsecuredLoginStringClaim_sub=\"broker\";\n"
            )
        });
        let options = Options {
            listeners: vec![
                ("SECURE", "SASL_SSL", sasl_ssl),
                ("MUTUAL", "SSL", mutual_tls),
                ("OPEN", "SASL_PLAINTEXT", sasl_plaintext),
            ],
            properties: format!(
                "ssl.keystore.type=PEM
                ssl.keystore.location={home}/keystore.pem
                ssl.truststore.type=PEM
                ssl.truststore.location={home}/ca.pem
                listener.name.mutual.ssl.client.auth=required
                sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
                {}{properties}",
                logins.concat()
            ),
            format_arguments: ["256", "512"]
                .map(|bits| {
                    format!("--add-scram=SCRAM-SHA-{bits}=[name=scram,password=scram-secret]")
                })
                .into(),
            ..Options::default()
        };
        Self {
            broker: Broker::start(&options).unwrap(),
            sasl_ssl,
            mutual_tls,
            sasl_plaintext,
            directory,
        }
    }

    pub fn file(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    /// A worker's settings for SASL over TLS.
    pub fn sasl(&self, mechanism: &str, jaas_options: &str) -> String {
        format!(
            "bootstrap.servers=127.0.0.1:{}
            security.protocol=SASL_SSL
            ssl.truststore.location={}
            sasl.mechanism={mechanism}
            sasl.jaas.config=any.LoginModule required {jaas_options};\n",
            self.sasl_ssl,
            self.file("ca.pem"),
        )
    }

    pub fn scram(&self, bits: u16) -> String {
        self.sasl(&format!("SCRAM-SHA-{bits}"), r#"username="scram" password="scram-secret""#)
    }
}
