//! Six sessions that write at once, with late commits, rollbacks and key swaps.

use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use spile_simulator::Session;

use crate::scene::Scene;

const WRITERS: u64 = 6;
/// The writers meet in this many places, spread over the table's keys.
const HOT_SPOTS: usize = 24;
const LOCK_TIMEOUT_DEADLOCK_OR_DUPLICATE: [i32; 3] = [131, 133, 301];

#[derive(Default)]
struct Tally {
    commits: usize,
    stopping: bool,
}

#[derive(Clone, Default)]
pub struct Commits(Arc<(Mutex<Tally>, Condvar)>);

impl Commits {
    /// Waits for `count` more commits, but no longer than `limit`: the others may be waiting for
    /// this caller's locks. Returns whether the writers are to go on.
    pub fn await_more(&self, count: usize, limit: Duration) -> bool {
        let (tally, changed) = &*self.0;
        let tally = tally.lock().unwrap();
        let wanted = tally.commits.saturating_add(count);
        !changed
            .wait_timeout_while(tally, limit, |tally| tally.commits < wanted && !tally.stopping)
            .unwrap()
            .0
            .stopping
    }

    fn update(&self, change: impl FnOnce(&mut Tally)) {
        change(&mut self.0.0.lock().unwrap());
        self.0.1.notify_all();
    }
}

pub struct Writers {
    pub commits: Commits,
    threads: Vec<JoinHandle<()>>,
}

impl Writers {
    pub fn start(scene: &Scene, tables: &'static [(&'static str, usize)]) -> Self {
        Self::spawn(scene, tables, false)
    }

    /// Their statements may fail in any way while the table changes.
    pub fn amid_ddl(scene: &Scene, tables: &'static [(&'static str, usize)]) -> Self {
        Self::spawn(scene, tables, true)
    }

    fn spawn(scene: &Scene, tables: &'static [(&'static str, usize)], amid_ddl: bool) -> Self {
        let commits = Commits::default();
        let spawn = |seed| {
            let (session, commits) = (scene.simulator.session(), commits.clone());
            std::thread::spawn(move || {
                write(session, tables, &commits, StdRng::seed_from_u64(seed), amid_ddl)
            })
        };
        Self { threads: (0..WRITERS).map(spawn).collect(), commits }
    }

    pub fn stop(mut self) {
        self.commits.update(|tally| tally.stopping = true);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.commits.update(|tally| tally.stopping = true);
    }
}

fn write(
    mut session: Session,
    tables: &[(&str, usize)],
    commits: &Commits,
    mut random: StdRng,
    amid_ddl: bool,
) {
    session.set_autocommit(false);
    // The pause between transactions leaves the worker and the broker some of the processor.
    while commits.await_more(usize::MAX, Duration::from_millis(25)) {
        let (table, rows) = tables[random.random_range(0..tables.len())];
        let outcome = (0..random.random_range(1..4))
            .try_for_each(|_| session.execute(&statement(table, rows, &mut random)).map(drop));
        if let Err(error) = &outcome {
            assert!(
                amid_ddl || LOCK_TIMEOUT_DEADLOCK_OR_DUPLICATE.contains(&error.code),
                "{error}"
            );
        } else if random.random_ratio(1, 4) {
            commits.await_more(12, Duration::from_millis(150));
        }
        if outcome.is_ok() && random.random_ratio(7, 8) {
            session.execute("COMMIT").unwrap();
            commits.update(|tally| tally.commits += 1);
        } else {
            session.execute("ROLLBACK").unwrap();
        }
    }
}

fn statement(table: &str, rows: usize, random: &mut StdRng) -> String {
    let mut key =
        || random.random_range(0..HOT_SPOTS) * (2 * rows / HOT_SPOTS) + random.random_range(0..12);
    let (a, b) = (key(), key());
    let update = |set: String, ids: String| {
        format!(
            "UPDATE APP.{table} SET VERSION = VERSION + 1, {set} WHERE MANDT = '100' AND ID {ids}"
        )
    };
    match random.random_range(0..10) {
        0..3 => update("AMOUNT = AMOUNT + 0.01".into(), format!("BETWEEN {a} AND {}", a + 3)),
        3..6 => format!(
            "UPSERT APP.{table} (MANDT, ID, VERSION, AMOUNT, NOTE) VALUES ('100', {a}, {}, NULL, '😀') WITH PRIMARY KEY",
            random.random::<u16>()
        ),
        6 => format!("DELETE FROM APP.{table} WHERE MANDT = '100' AND ID = {a}"),
        7 => update("ID = ID + 1".into(), format!("BETWEEN {a} AND {}", a + 4)),
        _ => update(format!("ID = {} - ID", a + b), format!("IN ({a}, {b})")),
    }
}
