//! Keeps the sample tables changing.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::SCHEMA;
use super::business::{Business, CLERKS};
use crate::error::{DEADLOCK, INVALID_TRIGGER, LOCK_TIMEOUT, Result, UNIQUE};
use crate::{Session, Simulator, SqlError};

const PAUSE: Duration = Duration::from_millis(200);
const ROLL_BACK_ONE_IN: u32 = 15;

/// About five business transactions a second, until it is stopped or dropped.
pub struct Workload {
    running: Sender<()>,
    thread: JoinHandle<Result<u64>>,
}

impl Workload {
    /// The sample must be installed.
    pub fn start(simulator: &Simulator) -> Self {
        let (running, stopped) = mpsc::channel();
        let session = simulator.session();
        Self { running, thread: thread::spawn(move || run(session, &stopped)) }
    }

    /// Returns the number of transactions committed, or the error that ended the workload.
    pub fn stop(self) -> Result<u64, SqlError> {
        drop(self.running);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn run(mut session: Session, stopped: &Receiver<()>) -> Result<u64> {
    session.execute(&format!("SET SCHEMA {SCHEMA}"))?;
    session.execute("SET TRANSACTION LOCK WAIT TIMEOUT 2000")?;
    session.set_autocommit(false);
    let mut business = Business::new();
    let mut committed = 0;
    loop {
        // Others may lock these tables, write them and break their triggers.
        let passing = [LOCK_TIMEOUT, DEADLOCK, UNIQUE, INVALID_TRIGGER];
        let keep = match transact(&mut session, &mut business) {
            Ok(()) => business.below(ROLL_BACK_ONE_IN) != 0,
            Err(error) if passing.iter().any(|code| code.is(&error)) => false,
            Err(error) => return Err(error),
        };
        session.execute(if keep { "COMMIT" } else { "ROLLBACK" })?;
        committed += u64::from(keep);
        if stopped.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout) {
            return Ok(committed);
        }
    }
}

fn transact(session: &mut Session, business: &mut Business) -> Result<()> {
    session.execute(&format!("SET 'APPLICATIONUSER' = '{}'", business.pick(&CLERKS)))?;
    // Orders that others add under higher numbers are not the workload's.
    let last =
        session.query("SELECT MAX(VBELN) FROM VBAK WHERE MANDT = '100' AND VBELN < '0009'")?;
    let last = last[0][0].as_ref().and_then(|order| order.parse().ok()).unwrap_or(0);
    business.transaction(last).iter().try_for_each(|sql| session.execute(sql).map(drop))
}
