//! The manual's commands and configs, as a reader would copy them, with loopback for its hosts.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use spile::settings::file::parse_properties;
use spile::settings::worker::WorkerConfig;
use spile_simulator::PASSWORD;
use tempfile::TempDir;
use xtask::process::{Process, free_port, output};

use crate::commands::spile;
use crate::support::{Worker, merged};

const START: &str = include_str!("../../docs/start.md");
/// The members that mark a JSON example as a signal, a sample row or a sink's config.
const NOT_OURS: [&str; 3] = ["type", "table", "insert.mode"];

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// The arguments of each line that runs `program`.
fn commands<'a>(page: &'a str, program: &str) -> Vec<Vec<&'a str>> {
    let lines = blocks(page, "sh").into_iter().flat_map(str::lines);
    let calls = lines.filter_map(|line| line.split('#').next()?.strip_prefix(program));
    calls.map(|arguments| arguments.split_whitespace().collect()).collect()
}

fn await_word(process: &mut Process, line_with: &str) -> String {
    process.await_line(line_with).unwrap().rsplit(' ').next().unwrap().into()
}

/// `hana` ends in the simulator's port.
fn on_simulator(config: Value, hana: &str) -> Value {
    let port = hana.rsplit(':').next().unwrap();
    merged(config, json!({ "database.hostname": "127.0.0.1", "database.port": port }))
}

fn save(mut config: Value, directory: &Path) {
    config.as_object_mut().unwrap().retain(|name, _| !name.ends_with(".sslrootcert"));
    fs::write(directory.join("erp.json"), config.to_string()).unwrap();
}

fn read(path: PathBuf) -> Option<(String, PathBuf)> {
    Some((fs::read_to_string(&path).ok()?, path))
}

fn entries(folder: &str) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn the_readme_and_the_steps_to_a_real_system_run_against_the_demo() {
    let (readme, directory) = (include_str!("../../README.md"), TempDir::new().unwrap());
    let mut command = spile(&commands(readme, "cargo run --release -- ")[0]);
    command.args(["--listen", "127.0.0.1:0"]).env("TMPDIR", directory.path());
    let mut demo = Process::spawn(&mut command, &directory.path().join("log")).unwrap();
    demo.await_line("Live changes").unwrap();
    let hana = await_word(&mut demo, "HANA simulator");
    let worker = await_word(&mut demo, "Spile worker");
    let run = |arguments: &[&str]| {
        let mut command = spile(arguments);
        if !["doctor", "plan", "try", "sql"].contains(&arguments[0]) {
            command.args(["--worker", worker.as_str()]);
        }
        output(command.current_dir(directory.path())).unwrap()
    };
    let printed = |page: &str, program: &str| -> String {
        commands(page, program).iter().map(|arguments| run(arguments)).collect()
    };

    let first = printed(readme, "target/release/spile ");
    assert!(first.contains("REPLICATING") && first.contains("EQUAL"), "{first}");

    // The page's connector has the same name as the demo's.
    run(&["connectors", "erp", "delete", "--purge"]);
    let (url, grants) = (format!("hdbsql://SYSTEM:{PASSWORD}@{hana}"), blocks(START, "sql")[0]);
    for statement in grants.lines() {
        run(&["sql", url.as_str(), statement]);
    }
    // The demo's worker allows no provider.
    let password = json!({ "database.password": grants.split('"').nth(1).unwrap() });
    let config = serde_json::from_str(blocks(START, "json")[0]).unwrap();
    save(merged(on_simulator(config, &hana), password), directory.path());
    let second = printed(START, "spile ");
    for expected in ["s4.SAPHANADB.VBAP", "erp: create", "EQUAL", "erp: deleted"] {
        assert!(second.contains(expected), "{expected:?} is missing from:\n{second}");
    }
}

#[test]
fn a_worker_accepts_the_settings_of_the_first_steps() {
    let silent = format!("127.0.0.1:{}", free_port());
    let settings = blocks(START, "properties")[0].replace("kafka:9092", &silent);
    assert!(settings.contains(&silent), "{settings}");
    Worker::spawn(&settings, &[]).process.await_line("waiting for Kafka").unwrap();
}

fn pages() -> Vec<(String, PathBuf)> {
    let paths = entries("docs").into_iter().chain(["README.md".into()]);
    paths.filter_map(read).collect()
}

#[test]
fn every_example_of_a_workers_settings_is_accepted() {
    let (directory, mut count) = (TempDir::new().unwrap(), 0);
    let identity = spile_simulator::Identity::generate(&["localhost".into()]).unwrap();
    let pem = directory.path().join("any.pem");
    fs::write(&pem, identity.certificate_pem + &identity.key_pem).unwrap();
    let [files, references] =
        [r"/etc/spile/\S+\.pem", r"\$\{.*?\}"].map(|pattern| regex::Regex::new(pattern).unwrap());
    for (page, path) in pages() {
        for block in blocks(&page, "properties") {
            let block = files.replace_all(block, pem.to_str().unwrap());
            let block = references.replace_all(&block, "a-secret-that-is-long-enough-for-a-key");
            let mut settings = parse_properties(&block).unwrap();
            settings.insert("state.dir".into(), directory.path().display().to_string());
            if let Err(error) = WorkerConfig::read(settings, None) {
                panic!("{}: {error:#}", path.display());
            }
            count += 1;
        }
    }
    assert!(count >= 4, "only {count} examples were found");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = regex::Regex::new(r"\]\(([^:)#]*)(?:#([^)]+))?\)").unwrap();
    let anchor = |heading: &str| {
        let kept = |c: char| c.is_alphanumeric() || " -_".contains(c);
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase();
        words.replace(|c| !kept(c), "").replace(' ', "-")
    };
    let mut broken = Vec::new();
    for (page, path) in pages() {
        for found in link.captures_iter(&page) {
            let target = match &found[1] {
                "" => path.clone(),
                file => path.parent().unwrap().join(file),
            };
            let has_heading = |wanted: regex::Match| {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            };
            if !target.exists() || !found.get(2).is_none_or(has_heading) {
                broken.push(format!("{}: {}", path.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_example_config_makes_messages_from_the_simulator() {
    let directory = TempDir::new().unwrap();
    let mut command = spile(&["sim", "--hana", "127.0.0.1:0", "--odata", "127.0.0.1:0"]);
    let mut simulator = Process::spawn(&mut command, &directory.path().join("log")).unwrap();
    let gateway = await_word(&mut simulator, "The Gateway serves");
    let hana = await_word(&mut simulator, "listens at");

    let files = entries("connectors").into_iter().map(|folder| folder.join("example.json"));
    let mut examples: Vec<(Value, PathBuf)> = files
        .filter_map(read)
        .map(|(text, path)| (serde_json::from_str(&text).unwrap(), path))
        .collect();
    assert_eq!(examples.len(), 4, "each connector has an example");

    // A page's example holds only what the page is about. That of its class has the rest.
    let mut in_pages = Vec::new();
    for (page, path) in pages() {
        for block in blocks(&page, "json") {
            let block = block.replace("https://registry.example.com", &gateway);
            let part: Value = serde_json::from_str(&block).unwrap();
            if NOT_OURS.iter().any(|member| part.get(*member).is_some()) {
                continue;
            }
            let class = part["connector.class"].as_str().unwrap_or("HanaTriggerConnector");
            let (base, _) =
                examples.iter().find(|(base, _)| base["connector.class"] == class).unwrap();
            in_pages.push((merged(base.clone(), part), path.clone()));
        }
    }
    assert!(in_pages.len() >= 5, "only {} examples were found in the pages", in_pages.len());
    examples.extend(in_pages);

    for (config, path) in examples {
        let config = match config.get("odp.url").is_some() {
            true => merged(config, json!({ "odp.url": gateway })),
            false => merged(on_simulator(config, &hana), json!({ "database.user": "SYSTEM" })),
        };
        let topics = format!("{}.", config["topic.prefix"].as_str().unwrap());
        save(config, directory.path());
        let mut command = spile(&["try", "erp.json", "--rows", "20"]);
        command.env("HANA_PASSWORD", PASSWORD).env("ODP_PASSWORD", PASSWORD);
        let printed = output(command.current_dir(directory.path()))
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        assert!(printed.contains(&topics), "{}:\n{printed}", path.display());
    }
}
