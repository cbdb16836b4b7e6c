//! Reads the coming pages of a large batch, and seals the next one, on further connections, so that
//! the waits for HANA overlap. It only saves time: the stream does for itself whatever fails here.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use spile_api::{Credentials, Error, ErrorKind, LoginGate, Result};
use spile_hana::catalog::Server;
use spile_hana::sql::Statement;
use spile_hana::{Connection, Page, PageSize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::session::Session;
use crate::settings::Config;

const DISTANT_CONNECTIONS: usize = 4;
/// Pages and connections that go unused for this long are given up.
const IDLE: Duration = Duration::from_secs(10);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// A task's further connections.
pub struct Lanes {
    config: Arc<Config>,
    server: Server,
    gate: Arc<LoginGate>,
    /// Each stands for one page until that is taken, so they also bound the memory.
    reading: Arc<Semaphore>,
    sealing: Arc<Semaphore>,
    state: Mutex<LaneState>,
}

#[derive(Default)]
struct LaneState {
    spare: Vec<(Connection, Instant)>,
    failed_at: Option<Instant>,
}

impl Lanes {
    pub fn beside(session: &Session, gate: Arc<LoginGate>) -> Self {
        let count =
            session.config.capture.read_ahead.map_or(DISTANT_CONNECTIONS, |count| count.0 as usize);
        Self {
            config: Arc::clone(&session.config),
            server: session.server.clone(),
            gate,
            reading: Arc::new(Semaphore::new(count)),
            sealing: Arc::new(Semaphore::new(count.min(1))),
            state: Mutex::default(),
        }
    }

    /// Nearby, further connections cost more CPU time than they save in waiting.
    pub fn serve(&self, connection: &Connection) -> bool {
        self.config.capture.read_ahead.is_some() || connection.is_distant()
    }

    pub fn close_idle(&self) {
        self.state.lock().spare.retain(|(_, since)| since.elapsed() < IDLE);
    }

    fn reserve(&self, lanes: &Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
        let rests = self.state.lock().failed_at.is_some_and(|at| at.elapsed() < REST_AFTER_FAILURE);
        Arc::clone(lanes).try_acquire_owned().ok().filter(|_| !rests)
    }

    async fn connection(&self) -> Result<Connection> {
        self.close_idle();
        let spare = self.state.lock().spare.pop();
        if let Some((connection, _)) = spare {
            return Ok(connection);
        }
        let login = |credentials: Arc<Credentials>| async move {
            let config = Config::read(&credentials.properties, &self.config.owner);
            Session::open(&Arc::new(config.expect("a connector was configured from these"))).await
        };
        let session = self.gate.pass(login).await?;
        // Another site may lack the batch, and would show it as empty.
        match session.server == self.server {
            true => Ok(session.connection),
            false => Err(Error::new(ErrorKind::Unavailable, "Another server answered")),
        }
    }

    fn rest(&self, error: &Error) {
        tracing::info!(%error, "reading ahead pauses");
        self.state.lock().failed_at = Some(Instant::now());
    }

    /// Keeps the connection if it has served.
    fn settle<T>(&self, connection: Connection, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Ok(_) => self.state.lock().spare.push((connection, Instant::now())),
            Err(error) => self.rest(error),
        }
        outcome
    }

    async fn read(self: Arc<Self>, statement: Statement, size: PageSize) -> Option<Page> {
        let mut connection = self.connection().await.inspect_err(|error| self.rest(error)).ok()?;
        let page = connection.page(&statement, size).await;
        self.settle(connection, page).ok()
    }

    /// The task yields whether the statement took effect, or an error if that is unknown.
    pub fn seal(self: &Arc<Self>, statement: Statement) -> Option<AbortOnDropHandle<Result<bool>>> {
        let (lane, lanes) = (self.reserve(&self.sealing)?, Arc::clone(self));
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let _lane = lane;
            let Ok(mut connection) =
                lanes.connection().await.inspect_err(|error| lanes.rest(error))
            else {
                return Ok(false);
            };
            let sealed = connection.execute(&statement).await;
            match lanes.settle(connection, sealed) {
                Err(error) if error.kind == ErrorKind::Unavailable => Err(error),
                outcome => Ok(outcome.is_ok()),
            }
        })))
    }
}

/// The rows of a batch whose sequence numbers lie in this range.
#[derive(Clone, Copy)]
pub struct Span {
    pub after: i64,
    pub up_to: Option<i64>,
}

struct Pending {
    span: Span,
    page: AbortOnDropHandle<Option<Page>>,
    asked_at: Instant,
    _lane: OwnedSemaphorePermit,
}

/// Adjoining pages of one batch, in order.
#[derive(Default)]
pub struct Ahead(VecDeque<Pending>);

impl Ahead {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Frees the lanes of a table that is not being read.
    pub fn expire(&mut self) {
        if self
            .0
            .back()
            .is_some_and(|last| last.page.is_finished() && last.asked_at.elapsed() > IDLE)
        {
            self.clear();
        }
    }

    /// The span that comes next, with its page if that has been read here.
    pub async fn take(&mut self, after: i64) -> (Span, Option<Page>) {
        self.0.retain(|pending| pending.span.after >= after);
        match self.0.pop_front_if(|first| first.span.after == after) {
            Some(Pending { span, page, _lane, .. }) => (span, page.await.ok().flatten()),
            None => (Span { after, up_to: self.0.front().map(|first| first.span.after) }, None),
        }
    }

    /// Asks for the pages that follow `after`, or those asked for, on every lane that is free.
    /// The batch ends at about `end`.
    pub fn fill(
        &mut self,
        lanes: &Arc<Lanes>,
        (after, end): (i64, i64),
        size: PageSize,
        statement: impl Fn(Span) -> Statement,
    ) {
        while let Some(after) = self.0.back().map_or(Some(after), |last| last.span.up_to)
            && let Some(_lane) = lanes.reserve(&lanes.reading)
        {
            let span =
                Span { after, up_to: Some(after + size.rows as i64).filter(|last| *last < end) };
            let page =
                AbortOnDropHandle::new(tokio::spawn(Arc::clone(lanes).read(statement(span), size)));
            self.0.push_back(Pending { span, page, asked_at: Instant::now(), _lane });
        }
    }
}
