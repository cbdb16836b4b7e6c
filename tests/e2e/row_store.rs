//! The local copy of a row store is only a cache.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::scene::Scene;
use crate::support::{Worker, eventually};

const PAGE_BYTES: usize = 4096;

fn start_worker(scene: &Scene, state: &TempDir) -> Worker {
    Worker::start(&format!("{}state.dir={}\n", scene.settings("a"), state.path().display()))
}

fn create_config(scene: &Scene) -> Value {
    scene.config(json!({ "connector.class": "HanaLogConnector", "log.source": "none", "sweep.interval.ms": 100, "sweep.max.duty.percent": 50 }))
}

/// Whether `page` is a leaf of a table, with more cells than the schema or the metadata have.
fn is_row_page(page: &[u8]) -> bool {
    matches!(page, [0x0d, _, _, high, low, ..] if u16::from_be_bytes([*high, *low]) >= 20)
}

/// Returns the path and the bytes of the task's file, once a checkpoint has written rows to it.
fn wait_for_checkpoint(state: &TempDir) -> (PathBuf, Vec<u8>) {
    eventually("a checkpoint", || {
        let directory = state.path().join("rows").read_dir().ok()?.flatten().next()?.path();
        let path = directory.read_dir().ok()?.flatten().map(|file| file.path()).min()?;
        let bytes = std::fs::read(&path).ok()?;
        // The header has the page count, so the file is complete when its size agrees.
        let page_count = u32::from_be_bytes(*bytes.get(28..)?.first_chunk()?) as usize;
        (bytes.chunks(PAGE_BYTES).any(is_row_page) && bytes.len() == page_count * PAGE_BYTES)
            .then_some((path, bytes))
    })
}

/// A killed worker can leave a journal, with which SQLite would undo `bytes`.
fn replace_file(path: &Path, bytes: &[u8]) {
    let _ = std::fs::remove_file(format!("{}-journal", path.display()));
    std::fs::write(path, bytes).unwrap();
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_stale_file_with_the_same_row_count_is_rebuilt() {
    let (scene, state) = (Scene::new(&[("T", 100)]), TempDir::new().unwrap());
    let worker = start_worker(&scene, &state);
    worker.rest.create("c", &create_config(&scene));
    let (path, stale) = wait_for_checkpoint(&state);

    worker.rest.act(204, "DELETE /connectors/c?purge=true");
    scene.delete_topic(&scene.topic("T"));
    scene.sql("UPDATE APP.T SET VERSION = 1");
    worker.rest.create("c", &create_config(&scene));
    let mut follower = scene.follow("T");
    follower.assert_converges();
    scene.sql("UPDATE APP.T SET VERSION = 2 WHERE ID < 40");
    follower.assert_converges();

    drop(worker);
    replace_file(&path, &stale);
    scene.sql("UPDATE APP.T SET VERSION = 0");
    let _worker = start_worker(&scene, &state);
    follower.assert_converges();
    assert_eq!(follower.chain.changes, 120);
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn a_flipped_bit_or_a_zeroed_page_loses_no_delete() {
    let damages: [fn(&mut [u8]); 2] = [|page| page[PAGE_BYTES - 30] ^= 1, |page| page.fill(0)];
    let run = |damage: fn(&mut [u8])| {
        let (scene, state) = (Scene::new(&[("T", 500)]), TempDir::new().unwrap());
        let worker = start_worker(&scene, &state);
        worker.rest.create("c", &create_config(&scene));
        let (path, mut bytes) = wait_for_checkpoint(&state);
        drop(worker);
        // A leaf page of the entries, which opening the file does not read.
        let mut pages = bytes.chunks_mut(PAGE_BYTES).skip(8);
        damage(pages.find(|page| is_row_page(page)).unwrap());
        replace_file(&path, &bytes);
        scene.sql("DELETE FROM APP.T WHERE ID > 0");
        let worker = start_worker(&scene, &state);
        let mut follower = scene.follow("T");
        follower.assert_converges();
        assert_eq!((follower.chain.number, follower.chain.changes), (1, 499));
        assert!(worker.process.log().contains("is deleted and rebuilt"));
    };
    std::thread::scope(|scope| {
        damages.into_iter().for_each(|damage| _ = scope.spawn(move || run(damage)))
    });
}

#[test]
#[ignore = "needs Kafka: run cargo xtask test"]
fn neither_a_new_table_nor_a_stop_moves_a_table_to_another_task() {
    let scene = Scene::new(&[("A", 1), ("B", 1), ("C", 1), ("D", 1), ("E", 1)]);
    let worker = scene.worker();
    let config = json!({ "tasks.max": 2, "table.include.list": "APP.[B-E]" });
    worker.rest.create("c", &scene.config(config));
    let list_tasks = || {
        ["B", "C", "D", "E"]
            .map(|table| worker.rest.await_state(table, "REPLICATING")["task"].take())
    };
    assert_eq!(list_tasks(), [0, 1, 0, 1]);
    worker.rest.expect(
        200,
        "PATCH /connectors/c/config",
        &json!({ "table.include.list": "APP.[A-E]" }),
    );
    worker.rest.await_state("A", "REPLICATING");
    assert_eq!(list_tasks(), [0, 1, 0, 1]);
    worker.rest.act(204, "PUT /connectors/c/stop");
    worker.rest.await_table("c", "B", |table| table["task"].is_null());
    worker.rest.act(202, "PUT /connectors/c/resume");
    assert_eq!(list_tasks(), [0, 1, 0, 1]);
}
