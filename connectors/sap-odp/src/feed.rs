//! One set's stream: delta after delta, each from the token that the last one ended with.

use std::sync::Arc;
use std::time::{Duration, Instant};

use spile_api::{
    Changes, Ddl, Error, ErrorKind, Event, Origin, Read, Result, Schema, Slice, Value, now_ns,
};

use crate::client::Client;
use crate::extraction::{Extraction, Piece, Request, checked_token};
use crate::place::Offset;
use crate::queue::Links;
use crate::table::{Sighting, Table};

const PIECE_ROWS: usize = 8192;
/// After this, the task's other work gets its turn.
const PATIENCE: Duration = Duration::from_millis(500);

/// What a reading of a delta showed. Another must show as much.
#[derive(Default)]
struct Tally {
    rows: u64,
    first_key: Option<Vec<Value>>,
}

/// One reading of the changes after the offset's token.
struct Round {
    extraction: Extraction,
    number: i64,
    /// The newest token that SAP had given out when it began.
    newest: String,
    /// Its rows are only counted. Reading them twice shows whether this Gateway replays at all.
    is_rehearsal: bool,
    seen: Tally,
    /// What is still missing of the rehearsal's tally.
    owed: Tally,
}

pub struct Feed {
    pub table: Arc<Table>,
    /// The definition that the worker has.
    announced: Arc<Schema>,
    offset: Offset,
    round: Option<Round>,
    /// Whether SAP may have handed out a delta that never reached Kafka.
    in_doubt: bool,
    due: Instant,
    begun: i64,
    /// The round that somebody waits for.
    wanted: i64,
    /// The last round that has been returned whole and reached the present.
    pub completed: i64,
    /// The round with which the stream ends.
    pub last: Option<i64>,
    pub note: Option<String>,
}

fn key_of(schema: &Schema, row: &Sighting) -> Vec<Value> {
    match row {
        Sighting::Present(row) => schema.key_of(row),
        Sighting::Absent(key) => key.clone(),
    }
}

fn not_replayed(token: &str) -> Error {
    Error::new(
        ErrorKind::Gap,
        format!("The delta after {token} was interrupted, and SAP did not send all of it again"),
    )
}

impl Feed {
    pub fn new(table: Arc<Table>, offset: Offset) -> Self {
        Self {
            announced: Arc::clone(&table.schema),
            note: table.warning().map(String::from),
            table,
            offset,
            round: None,
            in_doubt: true,
            due: Instant::now(),
            begun: 0,
            wanted: 0,
            completed: 0,
            last: None,
        }
    }

    pub fn is_outdated(&self) -> bool {
        self.announced != self.table.schema
            || Offset::new(&self.table.schema, 0).shape != self.offset.shape
    }

    pub fn has_token(&self) -> bool {
        self.offset.token.is_some()
    }

    pub fn is_midway(&self) -> bool {
        self.in_doubt || self.round.is_some()
    }

    pub fn has_work(&self) -> bool {
        self.is_midway() || self.completed < self.wanted || Instant::now() >= self.due
    }

    /// Brings the next round forward, and returns its number.
    pub fn hurry(&mut self) -> i64 {
        self.wanted = self.begun + 1;
        self.wanted
    }

    /// The delta is read again from its start.
    pub fn interrupt(&mut self) {
        self.in_doubt |= self.round.take().is_some();
    }

    fn changes(&self, events: Vec<Event>) -> Changes {
        Changes { events, position: self.offset.position(), ..Changes::default() }
    }

    /// Old rows lack new properties, and the queue may hold either form.
    fn reload(&mut self) -> Read {
        let (schema, is_outdated) = (&self.table.schema, self.is_outdated());
        let fresh = Offset::new(schema, self.offset.batch);
        let slice = if fresh.key == self.offset.key { Slice::Differences } else { Slice::All };
        let ddl = (self.announced != *schema).then(|| Ddl::create(schema));
        if is_outdated {
            self.note =
                Some("The entity type or its key has changed, so the set is loaded again.".into());
        }
        (self.offset, self.announced, self.round) = (fresh, Arc::clone(schema), None);
        Read::Changes(Changes { ddl, reload: Some(slice), ..self.changes(Vec::new()) })
    }

    pub async fn read(&mut self, client: &Client, max_rows: usize) -> Result<Read> {
        if self.last.is_some_and(|last| self.completed >= last || !self.has_token()) {
            return Ok(Read::Ended { dropped: false });
        }
        let Some(token) = self.offset.token.as_deref().filter(|_| !self.is_outdated()) else {
            return Ok(self.reload());
        };
        let token = checked_token(token)?;
        if !self.has_work() {
            return Ok(Read::Nothing);
        }
        let error = match self.read_on(client, &token, max_rows).await {
            Ok(read) => return Ok(read),
            Err(error) => error,
        };
        (self.round, self.in_doubt) = (None, true);
        match error.kind {
            // Only the list tells a dead token from a busy queue.
            ErrorKind::Busy => _ = Links::of(client, self.table.name()).await?.after(&token)?,
            // A row that does not fit is often the first sign of a new entity type.
            ErrorKind::Data => {
                self.table = Table::fetch(client, self.table.name()).await?;
                if self.is_outdated() {
                    return Ok(self.reload());
                }
            }
            _ => {}
        }
        Err(error)
    }

    fn start(&mut self, client: &Client, token: &str, newest: String) -> Round {
        let request = Request::ChangesAfter(token.into());
        let extraction = Extraction::start(client, &self.table, request, PIECE_ROWS);
        self.begun += 1;
        let (seen, owed) = Default::default();
        Round { extraction, number: self.begun, newest, is_rehearsal: false, seen, owed }
    }

    async fn begin(&mut self, client: &Client, token: &str) -> Result<Round> {
        let mut newest = token.to_owned();
        if self.in_doubt {
            let links = Links::of(client, self.table.name()).await?;
            newest = links.after(token)?.last().map_or(newest, |link| link.token.clone());
        }
        let is_rehearsal = newest != token;
        Ok(Round { is_rehearsal, ..self.start(client, token, newest) })
    }

    async fn read_on(&mut self, client: &Client, token: &str, max_rows: usize) -> Result<Read> {
        let mut round = match self.round.take() {
            Some(round) => round,
            None => self.begin(client, token).await?,
        };
        let piece = tokio::time::timeout(PATIENCE, round.extraction.next(max_rows)).await;
        let Piece { rows, is_last, token: given } =
            piece.unwrap_or_else(|_| Ok(Piece::default()))?;
        let schema = Arc::clone(&self.table.schema);
        round.seen.rows += rows.len() as u64;
        round.owed.first_key.take_if(|key| rows.iter().any(|row| key_of(&schema, row) == *key));
        if round.is_rehearsal {
            round.seen.first_key =
                round.seen.first_key.or_else(|| Some(key_of(&schema, rows.first()?)));
            if is_last {
                // After a rewind, the newer tokens are those that Kafka has had.
                if round.seen.rows == 0 && self.offset.resend_until.as_ref() != Some(&round.newest)
                {
                    return Err(not_replayed(token));
                }
                round = Round { owed: round.seen, ..self.start(client, token, round.newest) };
            }
            self.round = Some(round);
            return Ok(Read::Changes(self.changes(Vec::new())));
        }
        let (batch, resent) = (self.offset.batch, self.offset.resend_until.is_some());
        let origin = Origin { time_ns: now_ns(), batch, resent, ..Origin::default() };
        let event = |row| match row {
            Sighting::Present(row) => Event::present(row, origin.clone()),
            Sighting::Absent(key) => Event::absent(&schema, key, origin.clone()),
        };
        let events: Vec<_> = rows.into_iter().map(event).collect();
        if !is_last {
            self.offset.sent = self.offset.sent.max(round.seen.rows);
            self.round = Some(round);
            return Ok(Read::Changes(self.changes(events)));
        }
        let earlier = self.offset.clone();
        self.end(client, token, round, given).await?;
        let is_idle = events.is_empty() && self.offset == earlier;
        Ok(if is_idle { Read::Nothing } else { Read::Changes(self.changes(events)) })
    }

    /// Moves on to the round's token.
    async fn end(
        &mut self,
        client: &Client,
        token: &str,
        round: Round,
        given: Option<String>,
    ) -> Result<()> {
        if round.seen.rows < self.offset.sent.max(round.owed.rows) || round.owed.first_key.is_some()
        {
            return Err(not_replayed(token));
        }
        let links = match given.is_none() || round.newest != token {
            true => Links::of(client, self.table.name()).await?,
            false => Links::default(),
        };
        // Any later one than the next is another reader's, and would skip changes.
        let reached = match given {
            Some(given) => given,
            None => links
                .after(&round.newest)?
                .first()
                .map_or(&round.newest, |link| &link.token)
                .clone(),
        };
        if reached == token && round.seen.rows > 0 {
            return Err(Error::new(
                ErrorKind::Unexpected,
                "A delta ended without a new token, and DeltaLinksOf lists none",
            )
            .remedy("Check the subscription in ODQMON, then resume the table."));
        }
        // A replay may stop at the next token.
        let place = links.place(&reached);
        let is_behind = |other: &str| place.is_some() && place < links.place(other);
        self.offset.resend_until.take_if(|until| !is_behind(until));
        self.in_doubt = is_behind(&round.newest);
        // Only a round from the newest token is sure to reach the present.
        if round.newest == token {
            self.completed = round.number;
            self.due = Instant::now() + client.config.reading.interval.0;
        }
        self.offset.batch += i64::from(reached != token);
        (self.offset.token, self.offset.sent) = (Some(reached), 0);
        Ok(())
    }
}
