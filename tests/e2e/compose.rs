//! Runs the commands and files of docker-compose.yml as plain processes, on loopback.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use spile::chain::{Chain, Tail};
use tempfile::TempDir;
use xtask::broker::{Broker, Options};
use xtask::process::{Process, free_port, output};

use crate::support::{Rest, until};

/// Stands in for the containers' network and file systems.
struct Stage {
    services: Value,
    directory: TempDir,
    replacements: Vec<(regex::Regex, String)>,
}

impl Stage {
    fn new() -> Self {
        let checked = output(Command::new("docker-compose").arg("config")).unwrap();
        let directory = TempDir::new().unwrap();
        let ports = ["19092", "9092", "9093", "39017", "8083", "9090"]
            .map(|port| (format!(r"\b{port}\b"), free_port().to_string()));
        let others = [
            (r"\b(kafka:|worker:|0\.0\.0\.0:)".to_owned(), "127.0.0.1:".to_owned()),
            ("interval: 15s".into(), "interval: 200ms".into()),
            (r#"(^|[="])hana\b"#.into(), "${1}localhost".into()),
            (
                "/etc/spile|/etc/prometheus|/var/(lib|tmp)/spile".into(),
                format!("{}$0", directory.path().display()),
            ),
        ];
        let replacements = ports
            .into_iter()
            .chain(others)
            .map(|(pattern, text)| (regex::Regex::new(&pattern).unwrap(), text));
        let services = serde_yaml_ng::from_str::<Value>(&checked).unwrap()["services"].take();
        Self { services, directory, replacements: replacements.collect() }
    }

    fn local(&self, text: &str) -> String {
        self.replacements
            .iter()
            .fold(text.into(), |text, (pattern, with)| pattern.replace_all(&text, with).into())
    }

    fn environment(&self, service: &str) -> impl Iterator<Item = (&String, String)> {
        let variables = self.services[service]["environment"].as_object().into_iter().flatten();
        variables.map(|(name, value)| (name, self.local(value.as_str().unwrap())))
    }

    fn mount(&self, service: &str) {
        for volume in self.services[service]["volumes"].as_array().unwrap() {
            // Compose 1 prints a volume as one string, and later versions as an object.
            let parts = volume.as_str().map(|text| text.split(':').collect());
            let parts: Vec<_> = parts.unwrap_or_else(|| {
                ["source", "target"].map(|part| volume[part].as_str().unwrap()).into()
            });
            if parts[0].starts_with('/') {
                let target = self.local(parts[1]);
                std::fs::create_dir_all(Path::new(&target).parent().unwrap()).unwrap();
                std::fs::write(target, self.local(&std::fs::read_to_string(parts[0]).unwrap()))
                    .unwrap();
            }
        }
    }

    fn start(&self, service: &str, entry_point: &str) -> Process {
        self.mount(service);
        let arguments = self.services[service]["command"].as_array().unwrap().iter();
        let mut command = Command::new(entry_point);
        command.args(arguments.map(|argument| self.local(argument.as_str().unwrap())));
        command.envs(self.environment(service)).env("NO_PROXY", "127.0.0.1");
        // As in the image.
        command.env("HOME", self.local("/var/lib/spile")).env_remove("XDG_STATE_HOME");
        command.current_dir(self.directory.path());
        Process::spawn(&mut command, &self.directory.path().join(service)).unwrap()
    }
}

#[test]
#[ignore = "needs Java, docker-compose and Prometheus: run cargo xtask test"]
fn the_compose_files_commands_stream_the_sample_tables() {
    let stage = Stage::new();
    let spile = env!("CARGO_BIN_EXE_spile");
    // All at once, as Compose starts them: each must wait for the others by itself.
    let mut connector = stage.start("connector", "curl");
    let _servers = [
        stage.start("worker", spile),
        stage.start("hana", spile),
        stage.start("prometheus", "prometheus"),
    ];
    let property = |(name, value): (&String, String)| {
        format!("{}={value}\n", name["KAFKA_".len()..].to_lowercase().replace('_', "."))
    };
    let _broker = Broker::start(&Options {
        properties: stage.environment("kafka").map(property).collect(),
        ..Options::default()
    })
    .unwrap();
    assert!(connector.await_exit().unwrap().success(), "{}", connector.log());

    let mut tail =
        Tail::open(&stage.local("127.0.0.1:9092"), vec!["sap.SAPHANADB.VBAP".into()]).unwrap();
    let mut chain = Chain::default();
    until("a load and live changes", || {
        tail.next(Duration::from_millis(100)).map(|record| chain.follow(&record));
        chain.reads > 0 && chain.changes > 0
    });
    assert_eq!(chain.violations.first(), None);

    // A verification needs the worker's state folder, and the certificates are mounted read-only.
    let worker = stage.local("http://127.0.0.1:8083").replace("//", "//admin:playground@");
    output(Command::new(spile).args(["verify", "erp", "--worker", &worker])).unwrap();
    assert_eq!(std::fs::read_dir(stage.local("/var/lib/spile")).unwrap().count(), 3);

    let prometheus = Rest { url: stage.local("http://127.0.0.1:9090") };
    prometheus.await_series(r#"spile_connector_state{connector="erp",state="RUNNING"}"#);
    assert_eq!(prometheus.get("/api/v1/rules")["data"]["groups"][0]["name"], "spile");
    // It fails if a file is missing.
    stage.mount("grafana");
}
