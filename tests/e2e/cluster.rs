//! Several workers with one group id.

use std::collections::BTreeMap;
use std::sync::Barrier;

use serde_json::json;

use crate::scene::{Follower, Scene};
use crate::secure_broker::SecureBroker;
use crate::support::{Rest, Worker, eventually};
use crate::writers::Writers;

const TABLES: &[(&str, usize)] =
    &[("A", 600), ("B", 600), ("C", 600), ("D", 600), ("E", 600), ("F", 600)];

/// Waits until `count` tasks run, evenly on exactly `hosts`, and returns each task's host.
#[track_caller]
fn await_spread(rest: &Rest, count: usize, hosts: &[&str]) -> Vec<String> {
    eventually(&format!("{count} tasks on {hosts:?}"), || {
        let status = rest.get("/connectors/c/status");
        let running = status["tasks"].as_array()?.iter().filter(|task| task["state"] == "RUNNING");
        let holders: Vec<_> =
            running.map(|task| task["worker_id"].as_str().unwrap().replace(":1", "")).collect();
        let loads = hosts.iter().map(|host| holders.iter().filter(|holder| holder == host).count());
        let even =
            loads.clone().all(|load| load >= count / hosts.len()) && loads.sum::<usize>() == count;
        (even && status["tasks"].as_array()?.len() == count).then_some(holders)
    })
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn any_worker_answers_and_of_racing_creates_one_wins() {
    let scene = Scene::new(&[("T", 1)]);
    let workers = ["a", "b"].map(|host| Worker::start(&scene.settings(host)));
    for round in 0..5 {
        let name = format!("c{round}");
        let body = |racer: usize| {
            let config =
                scene.config(json!({ "topic.prefix": format!("{}-{round}-{racer}", scene.name) }));
            json!({ "name": name, "config": config, "initial_state": "STOPPED" })
        };
        let start = Barrier::new(2);
        let statuses = std::thread::scope(|scope| {
            let race = |racer: usize| {
                let (rest, start, body) = (&workers[racer].rest, &start, body(racer).to_string());
                scope.spawn(move || {
                    start.wait();
                    rest.try_send("POST /connectors", &[], &body).unwrap().status
                })
            };
            [0, 1].map(race).map(|racer| racer.join().unwrap())
        });
        assert!(matches!(statuses, [201, 409] | [409, 201]), "{statuses:?}");
        let winner = usize::from(statuses[1] == 201);
        let path = format!("/connectors/{name}/config");
        assert_eq!(
            workers[1 - winner].rest.get(&path)["topic.prefix"],
            body(winner)["config"]["topic.prefix"]
        );
        workers[0].rest.expect(200, &format!("PATCH {path}"), &json!({ "tasks.max": 2 }));
        assert_eq!(workers[1].rest.get(&path)["tasks.max"], "2");
    }

    workers[0].rest.expect(
        204,
        "PUT /admin/loggers/spile.task?scope=cluster",
        &json!({ "level": "DEBUG" }),
    );
    eventually("the level on the other worker", || {
        workers[1].rest.get("/admin/loggers").get("spile.task").cloned()
    });
}

#[test]
#[ignore = "needs Java: run cargo xtask test"]
fn three_workers_over_sasl_ssl_lose_and_repeat_nothing_through_every_fault() {
    let mut secure = SecureBroker::start("");
    let scene = Scene::on(&secure.broker.address, TABLES);
    let login = secure.scram(512);
    let start =
        |host: &'static str| (host, Worker::start(&format!("{}{login}", scene.settings(host))));
    let mut followers: Vec<_> = TABLES.iter().map(|(table, _)| scene.follow(table)).collect();
    let flows = |followers: &mut Vec<Follower>| {
        followers.iter_mut().for_each(|follower| follower.await_more_changes(20))
    };
    let writers = Writers::start(&scene, TABLES);

    let mut workers = BTreeMap::from([start("a"), start("b")]);
    workers["a"].rest.create("c", &scene.config(json!({ "tasks.max": 6 })));
    let before = await_spread(&workers["b"].rest, 6, &["a", "b"]);
    flows(&mut followers);
    workers.extend([start("c")]);
    let after = await_spread(&workers["b"].rest, 6, &["a", "b", "c"]);
    assert!(
        before.iter().zip(&after).all(|(before, after)| before == after || after == "c"),
        "{before:?} {after:?}"
    );
    for (table, _) in TABLES {
        workers["c"].rest.await_table("c", table, |table| table["state"] == "REPLICATING");
    }

    workers.remove("a");
    await_spread(&workers["b"].rest, 6, &["b", "c"]);
    flows(&mut followers);
    workers.extend([start("a")]);
    await_spread(&workers["b"].rest, 6, &["a", "b", "c"]);

    // Frozen with tables in hand that then go to tasks with other transactional ids.
    workers["b"].process.signal("STOP").unwrap();
    workers["a"].rest.expect(200, "PATCH /connectors/c/config", &json!({ "tasks.max": 2 }));
    await_spread(&workers["a"].rest, 2, &["a", "c"]);
    flows(&mut followers);
    workers["b"].process.signal("CONT").unwrap();
    workers["b"].rest.expect(200, "PATCH /connectors/c/config", &json!({ "tasks.max": 3 }));
    await_spread(&workers["a"].rest, 3, &["a", "b", "c"]);
    flows(&mut followers);

    // Frozen while the same task goes on elsewhere.
    workers["c"].process.signal("STOP").unwrap();
    await_spread(&workers["a"].rest, 3, &["a", "b"]);
    flows(&mut followers);
    workers["c"].process.signal("CONT").unwrap();
    await_spread(&workers["a"].rest, 3, &["a", "b", "c"]);

    for host in ["a", "b", "c"] {
        let mut worker = workers.remove(host).unwrap();
        worker.process.signal("TERM").unwrap();
        assert!(worker.process.await_exit().unwrap().success());
        workers.extend([start(host)]);
        await_spread(&workers[host].rest, 3, &["a", "b", "c"]);
        flows(&mut followers);
    }

    for list in ["APP.[A-D]", "APP.[A-F]"] {
        workers["c"].rest.expect(
            200,
            "PATCH /connectors/c/config",
            &json!({ "table.include.list": list }),
        );
        await_spread(&workers["c"].rest, 3, &["a", "b", "c"]);
        followers[0].await_more_changes(20);
    }

    secure.broker.kill();
    secure.broker.start_again().unwrap();
    writers.stop();
    scene.sql("UPDATE APP.A SET VERSION = VERSION + 1");
    followers.iter_mut().for_each(|follower| follower.assert_complete("c"));
    await_spread(&workers["a"].rest, 3, &["a", "b", "c"]);
}
