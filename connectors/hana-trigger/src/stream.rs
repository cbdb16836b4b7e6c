//! Seals a logging table into batches and reads them in order.
//!
//! A key change is a delete in its place and a create after its statement's last key change, as
//! `SET id = id + 1` gives a row the key that a later row of the same statement still holds.

use std::collections::{HashMap, VecDeque};
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;

use futures::future::{MaybeDone, maybe_done};
use spile_api::{Event, Result, Value};
use spile_hana::layout::Layout;
use spile_hana::sql::Statement;
use spile_hana::sql::control::Capture;
use spile_hana::sql::log::{self, LogPage};
use spile_hana::{Connection, Page, PageSize};

use tokio_util::task::AbortOnDropHandle;

use crate::ahead::{Ahead, Lanes, Span};
use crate::log_row::{LogRow, StatementId};
use crate::place::{OwedCreates, Place};

/// About the most rows that one seal stamps, which keeps its transaction small.
const SEAL_ROWS: i64 = 50_000;
/// Each batch begins with two round trips in which nothing else is read.
const DISTANT_SEAL_ROWS: i64 = 4 * SEAL_ROWS;

/// A logging table, and how to read it.
#[derive(Clone, Copy)]
pub struct Log<'a> {
    pub capture: &'a Capture,
    pub layout: &'a Layout,
    /// Whether the columns that it lacks are read from the table.
    pub reread: bool,
    pub max_rows: usize,
    pub lanes: Option<&'a Arc<Lanes>>,
    /// Set if the next batch may be sealed while this one is read.
    pub epoch: Option<i64>,
}

impl Log<'_> {
    fn page_size(self, connection: &Connection) -> PageSize {
        connection.page_size(&self.layout.schema.columns, 2, self.max_rows)
    }

    fn statement(
        self,
        batch: i64,
        Span { after, up_to }: Span,
        key_changes_of: Option<StatementId>,
        size: PageSize,
    ) -> Statement {
        let Self { layout, reread, .. } = self;
        self.capture.rows(&LogPage {
            layout,
            reread,
            batch,
            after,
            up_to,
            key_changes_of,
            limit: size.rows,
            unprepared: size.is_distant() && !reread,
        })
    }
}

pub struct Stream {
    pub place: Place,
    pub sealed: i64,
    /// The sequence numbers that the next seals have to cover.
    unsealed: Option<RangeInclusive<i64>>,
    /// About how many sealed rows are unread.
    unread: i64,
    key_changes: Option<KeyChanges>,
    /// The last batch that was sealed here, and about its highest sequence number.
    last_seal: Option<(i64, i64)>,
    pub ahead: Ahead,
    sealing: Option<(Seal, MaybeDone<AbortOnDropHandle<Result<bool>>>)>,
}

/// Stamps the sequence numbers up to `last`, out of those that a probe has shown.
struct Seal {
    batch: i64,
    last: i64,
    unsealed: RangeInclusive<i64>,
}

impl Seal {
    fn statement(&self, capture: &Capture, epoch: i64) -> Statement {
        capture.seal(epoch, self.batch, self.last, *self.unsealed.end())
    }
}

/// How far the sealing of a capture has come.
pub struct Seals(i64, Option<RangeInclusive<i64>>, i64);

impl Stream {
    pub fn new(place: Place, sealed: i64) -> Self {
        Self {
            place,
            sealed,
            unsealed: None,
            unread: 0,
            key_changes: None,
            last_seal: None,
            ahead: Ahead::default(),
            sealing: None,
        }
    }

    pub fn seals(&self) -> Seals {
        Seals(self.sealed, self.unsealed.clone(), self.unread)
    }

    /// Takes over what another stream of the same capture has sealed.
    pub fn catch_up(&mut self, Seals(sealed, unsealed, unread): &Seals) {
        if self.sealed < *sealed {
            (self.sealed, self.unsealed) = (*sealed, unsealed.clone());
            self.unread = self.unread.max(0) + unread;
        }
    }

    /// Takes note of a probe's result. A range that is being sealed keeps its start, as seals
    /// that fell within a long statement have stamped nothing and must not be repeated.
    pub fn saw_unsealed(&mut self, lowest: i64, highest: i64) {
        let start = self.unsealed.as_ref().map_or(lowest, |range| *range.start());
        self.unsealed = Some(start..=highest.max(start));
    }

    /// The lowest and highest unsealed sequence number at this moment.
    pub async fn probe(
        &mut self,
        connection: &mut Connection,
        capture: &Capture,
    ) -> Result<Option<(i64, i64)>> {
        let rows = connection.query(&log::probe([capture].into_iter())).await?;
        let found = rows.first().and_then(|row| row[1].as_int().zip(row[2].as_int()));
        Ok(found.inspect(|&(lowest, highest)| self.saw_unsealed(lowest, highest)))
    }

    pub fn has_sealed_rows(&self) -> bool {
        self.place.batch <= self.sealed
    }

    pub fn backlog(&self) -> u64 {
        let unsealed = self.unsealed.as_ref().map_or(0, |range| range.end() - range.start() + 1);
        let unread = if self.has_sealed_rows() { self.unread.max(1) } else { 0 };
        (unsealed + unread) as u64
    }

    fn next_seal(&self, connection: &Connection) -> Option<Seal> {
        let unsealed = self.unsealed.clone()?;
        let rows = if connection.is_distant() { DISTANT_SEAL_ROWS } else { SEAL_ROWS };
        Some(Seal { batch: self.sealed + 1, last: unsealed.start() + rows - 1, unsealed })
    }

    fn note_seal(&mut self, Seal { batch, last, unsealed }: Seal) {
        let (first, highest) = unsealed.into_inner();
        let covered = last.min(highest);
        // A probe may have found more since the seal began.
        let highest = self.unsealed.as_ref().map_or(highest, |range| highest.max(*range.end()));
        (self.sealed, self.last_seal) = (batch, Some((batch, covered)));
        self.unsealed = (covered < highest).then(|| covered + 1..=highest);
        self.unread = covered - first + 1;
    }

    /// Takes in the control row's count, as a seal can take effect after its connection was given up.
    /// Returns whether one has.
    pub fn hear_sealed(&mut self, sealed: i64) -> bool {
        let is_news = sealed > self.sealed;
        self.sealed = self.sealed.max(sealed);
        is_news
    }

    /// Afterwards no seal in the background holds the control row's lock.
    pub async fn let_seal_end(&mut self) {
        if let Some((_, task)) = &mut self.sealing {
            task.await;
        }
    }

    /// Until this has been called, `sealed` may be behind the control row.
    pub async fn await_seal(&mut self) -> Result<()> {
        self.let_seal_end().await;
        if let Some((seal, mut task)) = self.sealing.take()
            && let Some(outcome) = Pin::new(&mut task).take_output()
            && outcome.expect("a seal neither panics nor is aborted")?
        {
            self.note_seal(seal);
        }
        Ok(())
    }

    /// Returns whether a probe had found anything to seal.
    pub async fn seal(
        &mut self,
        connection: &mut Connection,
        capture: &Capture,
        epoch: i64,
    ) -> Result<bool> {
        let Some(seal) = self.next_seal(connection) else { return Ok(false) };
        connection.execute(&seal.statement(capture, epoch)).await?;
        self.note_seal(seal);
        Ok(true)
    }

    pub fn go_to(&mut self, place: Place) {
        (self.place, self.key_changes) = (place, None);
        self.ahead.clear();
    }

    /// The next page of sealed rows. Moves `place` only when it succeeds.
    pub async fn read(&mut self, connection: &mut Connection, log: Log<'_>) -> Result<Vec<Event>> {
        let events = match self.place.owed {
            Some(owed) => self.read_owed_creates(connection, log, owed).await?,
            None => self.read_rows(connection, log).await?,
        };
        self.unread -= events.len() as i64;
        Ok(events)
    }

    /// The page at `place`, and the sequence number that it was cut off at, if any.
    async fn next_page(
        &mut self,
        connection: &mut Connection,
        log: Log<'_>,
    ) -> Result<(Page, Option<i64>)> {
        let (batch, size) = (self.place.batch, log.page_size(connection));
        let statement = |span| log.statement(batch, span, None, size);
        let (span, page) = self.ahead.take(self.place.seq).await;
        let page = match page {
            Some(page) => page,
            None => connection.page(&statement(span), size).await?,
        };
        // Where sequence numbers are sparse, most spans would be empty. Rows that are joined with
        // their table must be read in order.
        let is_dense = page.full || (span.up_to.is_some() && 2 * page.rows.len() >= size.rows);
        if is_dense
            && !log.layout.rereads()
            && let (Some(lanes), Some((_, end))) =
                (log.lanes, self.last_seal.filter(|(sealed, _)| *sealed == batch))
            && let Some(reached) = span.up_to.or_else(|| page.rows.last()?[0].as_int())
        {
            self.ahead.fill(lanes, (reached, end), size, statement);
            if let (None, Some(epoch), Some(seal)) =
                (&self.sealing, log.epoch, self.next_seal(connection))
            {
                self.sealing = lanes
                    .seal(seal.statement(log.capture, epoch))
                    .map(|task| (seal, maybe_done(task)));
            }
        }
        Ok((page, span.up_to))
    }

    async fn read_rows(&mut self, connection: &mut Connection, log: Log<'_>) -> Result<Vec<Event>> {
        let mut place = self.place;
        // Taken, so that an error leaves no half-advanced state for the retry.
        let mut key_changes =
            self.key_changes.take().unwrap_or_else(|| KeyChanges::after(place.seq));
        let (page, up_to) = self.next_page(connection, log).await?;
        let mut events = Vec::with_capacity(page.rows.len());
        for row in page.rows {
            let LogRow { seq, statement, changes_key, event, create } =
                LogRow::parse(row, log, place.batch)?;
            place.seq = seq;
            events.extend(event);
            if !changes_key {
                continue;
            }
            create.into_iter().for_each(|create| key_changes.hold(statement, seq, *create));
            match key_changes.release(connection, log.capture, place.batch, statement, seq).await? {
                Release::NotYet => {}
                Release::Creates(creates) => events.extend(creates),
                Release::ReadAgain(owed) => {
                    place.owed = Some(owed);
                    break;
                }
            }
        }
        let reached = if page.full || place.owed.is_some() { Some(place.seq) } else { up_to };
        if let Some(seq) = reached {
            (self.place, self.key_changes) = (Place { seq, ..place }, Some(key_changes));
        } else {
            self.go_to(Place::start_of(place.batch + 1));
        }
        Ok(events)
    }

    async fn read_owed_creates(
        &mut self,
        connection: &mut Connection,
        log: Log<'_>,
        mut owed: OwedCreates,
    ) -> Result<Vec<Event>> {
        let (batch, statement) = (self.place.batch, (owed.creates_tx, owed.creates_stmt));
        let (span, size) =
            (Span { after: owed.creates_after, up_to: None }, log.page_size(connection));
        let page =
            connection.page(&log.statement(batch, span, Some(statement), size), size).await?;
        let mut events = Vec::with_capacity(page.rows.len());
        for row in page.rows {
            let LogRow { seq, create, .. } = LogRow::parse(row, log, batch)?;
            owed.creates_after = seq;
            events.extend(create.map(|create| *create));
        }
        self.place.owed = page.full.then_some(owed);
        Ok(events)
    }
}

enum Release {
    NotYet,
    Creates(Vec<Event>),
    /// The statement has ended, but not all of its creates are in memory.
    ReadAgain(OwedCreates),
}

/// The creates that wait for their statement's end, within one batch.
struct KeyChanges {
    held: HashMap<StatementId, Vec<Event>>,
    held_bytes: usize,
    /// `held` lacks the creates of rows up to this one.
    complete_after: i64,
    /// The first and last key change of the statements that end next.
    spans: VecDeque<(i64, i64)>,
}

impl KeyChanges {
    fn after(seq: i64) -> Self {
        Self { held: HashMap::new(), held_bytes: 0, complete_after: seq, spans: VecDeque::new() }
    }

    fn size(create: &Event) -> usize {
        create.change.row().iter().map(Value::size).sum()
    }

    fn hold(&mut self, statement: StatementId, seq: i64, create: Event) {
        self.held_bytes += Self::size(&create);
        self.held.entry(statement).or_default().push(create);
        if self.held_bytes > PageSize::MAX_BYTES {
            *self = Self { spans: std::mem::take(&mut self.spans), ..Self::after(seq) };
        }
    }

    async fn release(
        &mut self,
        connection: &mut Connection,
        capture: &Capture,
        batch: i64,
        statement: StatementId,
        seq: i64,
    ) -> Result<Release> {
        if self.spans.is_empty() {
            let rows = connection.query(&capture.key_change_spans(batch, seq)).await?;
            self.spans =
                rows.iter().filter_map(|row| row[0].as_int().zip(row[1].as_int())).collect();
        }
        let Some((first, _)) = self.spans.pop_front_if(|(_, last)| *last == seq) else {
            return Ok(Release::NotYet);
        };
        let creates = self.held.remove(&statement).unwrap_or_default();
        self.held_bytes -= creates.iter().map(Self::size).sum::<usize>();
        Ok(if first > self.complete_after {
            Release::Creates(creates)
        } else {
            let (creates_tx, creates_stmt) = statement;
            Release::ReadAgain(OwedCreates { creates_tx, creates_stmt, creates_after: first - 1 })
        })
    }
}
