//! Rotated secrets, and background loops that fail.

use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;
use xtask::peers;
use xtask::process::output;

use crate::scene::{Scene, mentions};
use crate::secure_broker::SecureBroker;
use crate::support::{Proxy, Worker, eventually, until};

/// A connector whose password comes from a file.
struct Environment {
    scene: Scene,
    hana: Proxy,
    directory: TempDir,
}

impl Environment {
    fn start() -> (Self, Worker) {
        let scene = Scene::new(&[("T", 3)]);
        scene.sql("CREATE USER CDC PASSWORD First123 NO FORCE_FIRST_PASSWORD_CHANGE");
        scene.sql("GRANT SELECT, TRIGGER ON SCHEMA APP TO CDC");
        let hana = Proxy::to(scene.simulator.address());
        let environment = Self { scene, hana, directory: TempDir::new().unwrap() };
        environment.write_secret("First123");
        let worker = environment.start_worker();
        let password = format!("${{file:{}:password}}", environment.get_secret_path().display());
        let login = json!({ "database.user": "CDC", "database.password": password, "database.port": environment.hana.port });
        worker.rest.create("c", &environment.scene.config(login));
        worker.rest.await_state("T", "REPLICATING");
        (environment, worker)
    }

    fn start_worker(&self) -> Worker {
        let (settings, root) = (self.scene.settings("a"), self.directory.path().display());
        Worker::start(&format!("{settings}config.providers.file.param.allowed.paths={root}\n"))
    }

    fn get_secret_path(&self) -> PathBuf {
        self.directory.path().join("hana.properties")
    }

    fn write_secret(&self, password: &str) {
        let temporary = self.directory.path().join("new");
        std::fs::write(&temporary, format!("password={password}\n")).unwrap();
        std::fs::rename(temporary, self.get_secret_path()).unwrap();
    }

    fn set_password(&self, password: &str) {
        self.scene
            .sql(&format!("ALTER USER CDC PASSWORD {password} NO FORCE_FIRST_PASSWORD_CHANGE"));
    }

    /// Dropping a column invalidates the triggers, and only their repair lets a write through.
    fn assert_repairs_and_replicates(&self, column: &str, worker: &Worker) {
        self.scene.sql(&format!("ALTER TABLE APP.T DROP ({column})"));
        until("a write that works", || {
            self.scene.simulator.session().execute("UPDATE APP.T SET VERSION = VERSION + 1").is_ok()
        });
        let mut follower = self.scene.follow("T");
        follower.expect_ddl(&["NOTE", "AMOUNT"]);
        // A change that was logged between two DDL statements is read again.
        follower.chain.expected.allows_incremental_reads = true;
        follower.assert_converges();
        worker.rest.await_health();
        worker.rest.await_status("c", "a status without a trace", |status| {
            status["connector"].get("trace").or(status["tasks"][0].get("trace")).is_none()
        });
    }
}

/// Returns the loop's entry in `/cluster`, after checking `/health` and the metric.
#[track_caller]
fn assert_loop_fails(worker: &Worker, name: &str, cause: &str) -> Value {
    let entry = eventually(&format!("a failure of the {name} loop"), || {
        let loops = worker.rest.get("/cluster")["failing_loops"].take();
        let mut entries = loops.as_array()?.iter();
        entries.find(|entry| entry["name"] == name && mentions(&entry["cause"], cause)).cloned()
    });
    assert!(mentions(&worker.rest.act(500, "GET /health")["message"], name));
    worker.rest.act(200, "GET /health/ready");
    let connector = entry["connector"].as_str().unwrap_or_default();
    let series = format!("spile_loop_failing{{connector=\"{connector}\",name=\"{name}\"}}");
    assert_eq!(worker.rest.get_metric(&series), 1.0);
    entry
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_rotated_password_needs_no_restart_and_costs_at_most_one_failed_login() {
    let (environment, worker) = Environment::start();
    let count_failed_logins = || environment.scene.simulator.get_failed_login_count();
    environment.set_password("Second123");
    environment.write_secret("Second123");
    environment.hana.cut();
    environment.assert_repairs_and_replicates("NOTE", &worker);
    assert_eq!(count_failed_logins(), 0);

    // The connections are lost between the two steps of a rotation.
    environment.set_password("Third123");
    environment.hana.cut();
    assert_loop_fails(&worker, "reconciler", "HANA error 10");
    worker.rest.await_status("c", "both failures", |status| {
        mentions(&status["connector"]["trace"], "HANA error 10")
            && status["tasks"][0]["state"] == "FAILED"
    });
    environment.write_secret("Third123");
    environment.assert_repairs_and_replicates("AMOUNT", &worker);
    assert_eq!(count_failed_logins(), 1);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_secret_that_is_missing_at_the_start_stops_nothing_for_good() {
    let (environment, worker) = Environment::start();
    drop(worker);
    std::fs::remove_file(environment.get_secret_path()).unwrap();
    let worker = environment.start_worker();
    assert_eq!(assert_loop_fails(&worker, "reconciler", "Cannot resolve")["connector"], "c");
    worker.rest.await_table("c", "T", |table| table["state"] == "FAILED");
    environment.write_secret("First123");
    environment.assert_repairs_and_replicates("NOTE", &worker);
}

#[test]
#[ignore = "needs Java: run cargo xtask test"]
fn a_missing_acl_shows_as_a_failing_loop_or_fails_one_table() {
    let secure = SecureBroker::start(
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\nsuper.users=User:ANONYMOUS",
    );
    let scene = Scene::on(&secure.broker.address, &[("DENIED", 2), ("T", 2)]);
    let name = &scene.name;
    let grant = |grants: &[String]| {
        let mut java = peers::java("connect").unwrap();
        java.arg(peers::directory("connect").join("Allow.java"));
        output(java.args([&scene.broker, "User:scram"]).args(grants)).unwrap();
    };
    grant(&[
        format!("TOPIC:{name}:CREATE,DESCRIBE,DESCRIBE_CONFIGS"),
        format!("TOPIC:{name}-:READ,WRITE"),
        format!("TOPIC:{name}.APP.T:READ,WRITE"),
        format!("TRANSACTIONAL_ID:{name}-:WRITE"),
        format!("TRANSACTIONAL_ID:connect-cluster-{name}:WRITE"),
    ]);
    let worker = Worker::start(&format!("{}{}", scene.settings("a"), secure.scram(256)));
    let config = json!({ "signal.enabled.channels": "kafka", "signal.kafka.topic": format!("{name}.signal"), "include.schema.changes": false });
    worker.rest.create("c", &scene.config(config));
    assert_loop_fails(&worker, "membership", "GroupAuthorizationFailed");
    assert_loop_fails(&worker, "signals", "AuthorizationFailed");
    assert!(mentions(
        &worker.rest.get("/connectors/c/status")["connector"]["trace"],
        "Cannot read signals"
    ));
    let error = worker.rest.await_state("DENIED", "FAILED")["error"].take();
    assert!(mentions(&error["cause"], &scene.topic("DENIED")), "{error}");
    scene.follow("T").assert_complete("c");
    assert_eq!(worker.rest.get_metric("spile_task_restarts_total"), 0.0);

    grant(&[format!("GROUP:{name}:READ"), format!("TOPIC:{name}:READ,WRITE")]);
    worker.rest.await_health();
    worker.rest.order("DENIED", "resume", "REPLICATING");
    scene.follow("DENIED").assert_complete("c");
}
