//! The fault campaign: rounds of random faults under writes, each followed by a calm and a judgement.

mod faults;

mod world;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use spile::chain::Image;
use spile_simulator::Gateway;
use tempfile::TempDir;

use self::faults::FAULTS;
use self::world::{CONNECTORS, JOURNAL, JOURNAL_DOCUMENT_COUNT, SET, TABLES, VIEW, World};
use crate::brokers::start_proxied_cluster;
use crate::scene::{Follower, Scene};
use crate::support::{journal, until};
use crate::writers::Writers;

/// In a long run the rounds are longer, as each calm takes most of a minute.
const FAULTS_IN_A_ROUND: [usize; 2] = [60, 250];
/// The columns that DDL adds and drops.
const CHANGING_COLUMNS: [&str; 2] = ["X0", "X1"];

fn parameter(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
#[ignore = "needs Java: run cargo xtask test, or cargo xtask torture"]
fn nothing_is_lost_repeated_or_reordered_under_random_faults() {
    let (seed, minutes) = (parameter(xtask::TORTURE_SEED, 1), parameter(xtask::TORTURE_MINUTES, 0));
    let directory = TempDir::new().unwrap();
    let (brokers, proxies) = start_proxied_cluster(3, 3);
    let scene = world::scene(&brokers, &directory);
    let mut world = World::start(&scene, brokers, proxies, &directory);
    let set = scene.follow_topic(format!("{}.{}.{SET}", scene.name, Gateway::SERVICE), SET);
    let mut followers: Vec<_> = ["STEADY", "LOGGED", "TOSSED", "SWEPT", "ROBBED", "PART"]
        .map(|table| scene.follow(table))
        .into_iter()
        .chain([set])
        .collect();
    // The other tables get random commands and DDL.
    for follower in &mut followers[2..] {
        follower.chain.expected.allows_more_chains = true;
        follower.expect_ddl(&CHANGING_COLUMNS);
    }
    let mut journal = scene.follow("JOURNAL");
    let mut document_count = JOURNAL_DOCUMENT_COUNT;
    let (mut random, mut counts, start) =
        (StdRng::seed_from_u64(seed), BTreeMap::new(), Instant::now());
    loop {
        let writers = Writers::amid_ddl(&scene, TABLES);
        for _ in 0..FAULTS_IN_A_ROUND[usize::from(minutes > 0)] {
            let (name, _, fault) =
                FAULTS.choose_weighted(&mut random, |(_, weight, _)| *weight).unwrap();
            println!("{:.3} {name} {}", jiff::Timestamp::now(), fault(&mut world, &mut random));
            *counts.entry(name).or_insert(0) += 1;
            write_to_the_set(&world.gateway, &mut random);
            write_to_the_journal(&scene, &mut document_count, &mut random);
            writers.commits.await_more(random.random_range(0..60), Duration::from_secs(1));
            world.thaw(Some(Instant::now()));
        }
        world.calm();
        writers.stop();
        for table in std::mem::take(&mut world.rewinds) {
            let follower = followers.iter_mut().find(|follower| follower.table == table);
            follower.unwrap().chain.expected.rewind_allowance += 1;
        }
        judge(&world, &mut followers);
        journal.assert_complete("journal");
        let late_commit_count: usize =
            world.seats.iter().map(|seat| seat.kafka.list_late_commit_errors().len()).sum();
        assert!(late_commit_count > 0, "no held EndTxn was delivered");
        println!(
            "The journal has its {} rows and {} changes once each, after {late_commit_count} late commits",
            journal.chain.reads, journal.chain.changes
        );
        let events: usize =
            followers.iter().map(|follower| follower.chain.reads + follower.chain.changes).sum();
        println!(
            "All is whole after {} faults and {events} events: {counts:?}",
            counts.values().sum::<usize>()
        );
        if start.elapsed().as_secs() >= 60 * minutes {
            break;
        }
    }
}

/// Posts a document, changes one, and deletes a line.
fn write_to_the_journal(scene: &Scene, document_count: &mut usize, random: &mut StdRng) {
    scene.sql(&journal::build_insert_statement(JOURNAL, *document_count..*document_count + 1));
    *document_count += 1;
    let [changed, deleted] = [(); 2].map(|()| random.random_range(0..*document_count));
    let line = random.random_range(0..journal::LINE_COUNT);
    scene.sql(&format!("UPDATE {JOURNAL} SET HSL = HSL + 0.01 WHERE BELNR = '{changed:010}'"));
    scene.sql(&format!(
        "DELETE FROM {JOURNAL} WHERE BELNR = '{deleted:010}' AND DOCLN = '{line:06}'"
    ));
}

fn write_to_the_set(gateway: &Gateway, random: &mut StdRng) {
    for _ in 0..10 {
        let id = random.random_range(0..400).to_string();
        match random.random_range(0..5000) {
            0..1000 => gateway.delete(SET, &[&id]),
            amount => gateway.write(SET, &[&id, &format!("{amount}.50")]),
        }
    }
}

impl World<'_> {
    /// Wakes the workers that are due at that time, or all.
    fn thaw(&mut self, time: Option<Instant>) {
        for seat in &mut self.seats {
            if seat.frozen_until.take_if(|due| time.is_none_or(|time| *due <= time)).is_some() {
                seat.worker.process.signal("CONT").unwrap();
            }
        }
    }

    /// Ends every fault, and takes back every request that halted something. What has failed stays failed.
    fn calm(&mut self) {
        self.thaw(None);
        for proxy in [&self.hana, &self.odata] {
            proxy.delay(Duration::ZERO);
        }
        for seat in &self.seats {
            seat.kafka.set_latency(Duration::ZERO);
            seat.kafka.set_produce_rate(None);
        }
        until("every request to be answered", || {
            self.requests.iter().all(|request| request.is_finished())
        });
        self.requests.clear();
        self.seats.iter().for_each(|seat| seat.worker.rest.await_health());
        let (rest, mut shown) = (&self.seats[0].worker.rest, String::new());
        for name in CONNECTORS {
            until("a connector to resume", || {
                rest.try_send(&format!("PUT /connectors/{name}/resume"), &[], "")
                    .is_some_and(|answer| answer.status == 202)
            });
            until("every table to replicate", || {
                let tables = rest.get(&format!("/connectors/{name}/tables"));
                let mut halted =
                    tables.as_array().unwrap().iter().filter(|table| {
                        table["state"] != "REPLICATING" || table["pending"] == true
                    });
                let Some(table) = halted.next() else { return true };
                let said = format!(
                    "{} {} {} {}",
                    table["table"], table["state"], table["pending"], table["error"]
                );
                if std::mem::replace(&mut shown, said) != shown {
                    println!("{shown}");
                }
                let verb = match table["state"].as_str() {
                    _ if table["pending"] == true => return false,
                    Some("SUSPENDED") => "resume",
                    Some("STOPPED" | "LOADED") => "replicate",
                    _ => return false,
                };
                rest.try_send(
                    &format!(
                        "POST /connectors/{name}/tables/{}/{verb}",
                        table["table"].as_str().unwrap()
                    ),
                    &[],
                    "",
                );
                false
            });
        }
    }
}

fn judge(world: &World, followers: &mut [Follower]) {
    let drop_changing_columns = |image: &Image| {
        let mut image = image.clone();
        image.retain(|column, _| !CHANGING_COLUMNS.contains(&column.as_str()));
        image
    };
    let of_table = |table| {
        world.scene.query_rows(&format!("SELECT MANDT, ID, VERSION, AMOUNT, NOTE FROM APP.{table}"))
    };
    let sources = TABLES[..5]
        .iter()
        .map(|(table, _)| of_table(table))
        .chain([world.scene.query_rows(VIEW), world.gateway.get_rows_with_names(SET).into()]);
    for (follower, rows) in followers.iter_mut().zip(sources) {
        let what = format!("the topic of {} to add up", follower.table);
        // Until a lost trigger or a truncation is noticed, the other triggers record steps from unseen rows.
        let is_strict = follower.table != "ROBBED";
        follower.until(&what, |chain| {
            (is_strict && !chain.violations.is_empty())
                || chain.holds_after(&rows, drop_changing_columns)
        });
        assert_eq!(
            follower.chain.violations.first().filter(|_| is_strict),
            None,
            "{}",
            follower.table
        );
    }
    followers[0].assert_complete("c");
    assert_eq!([0, 1].map(|steady| followers[steady].chain.number), [1, 1]);
    for name in CONNECTORS {
        for table in world.seats[0].worker.rest.verify(name, json!({})).as_array().unwrap() {
            assert_eq!(table["state"], "EQUAL", "{table}");
        }
    }
    world.seats.iter().for_each(|seat| seat.assert_no_panic());
}
