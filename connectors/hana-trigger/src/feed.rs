//! One table's stream, through its truncations and from each capture to its successor.

use std::sync::Arc;

use spile_api::{
    Changes, Ddl, DdlKind, Error, ErrorKind, Event, Position, Read, Result, Slice, TableId, Value,
};
use spile_hana::layout::{Described, Layout, Role};
use spile_hana::sql::control::Scope;
use spile_hana::sql::text::alter_table;
use spile_hana::types;

use crate::load::ChangedKeys;
use crate::place::{Offset, Place};
use crate::purge::Purge;
use crate::record::{Ending, FIRST_BATCH, Phase, Record, missing_capture};
use crate::session::Session;
use crate::stream::{Log, Stream};
use crate::{build, health, lifecycle, scratch};

pub struct Feed {
    pub record: Record,
    /// As consumers last saw it.
    pub layout: Layout,
    pub stream: Stream,
    epoch: i64,
    truncations_sent: i64,
    /// The truncations to send next, once the rows up to this sequence number are sent.
    next_truncation: Option<(i64, i64)>,
    /// The last batch that is known to be older than any DDL. Later ones may have to be read again.
    pub clean: i64,
    purge: Purge,
    may_have_predecessors: bool,
    /// From a restart until the first probe has been checked against the control row.
    pub may_miss_seal: bool,
}

impl Feed {
    /// Starts at the present end of the table's log.
    pub async fn begin(session: &mut Session, table: &TableId, epoch: i64) -> Result<Self> {
        let record = lifecycle::provide(session, table, epoch)
            .await
            .map_err(|error| error.during("Installing triggers"))?;
        let (place, truncations) = (Place::start_of(record.sealed + 1), record.truncations);
        let mut feed = Self::attach(session, record, epoch, truncations, place).await?;
        let (stream, capture) = (&mut feed.stream, &feed.record.capture);
        // A load cannot undo rows from before a truncation.
        if truncations > 0
            && let Some((_, highest)) = stream.probe(&mut session.connection, capture).await?
        {
            while stream
                .probe(&mut session.connection, capture)
                .await?
                .is_some_and(|(lowest, _)| lowest <= highest)
            {
                stream.seal(&mut session.connection, capture, epoch).await?;
            }
            stream.place = Place::start_of(stream.sealed + 1);
            session.connection.execute(&capture.raise_floor(epoch, stream.sealed)).await?;
        }
        Ok(feed)
    }

    /// Goes on at `position`, after every check that could reveal a gap.
    pub async fn resume(
        session: &mut Session,
        table: &TableId,
        epoch: i64,
        position: &Position,
    ) -> Result<Self> {
        let Offset { capture, truncations, place, .. } = Offset::parse(position)?;
        let mut records = lifecycle::claim(session, table, epoch).await?;
        if !records.iter().all(Record::is_active) {
            records = lifecycle::try_to_advance(session, table).await?;
        }
        let record = records
            .into_iter()
            .find(|record| record.token == capture)
            .ok_or_else(|| missing_capture(&session.control))?;
        record.ensure_whole()?;
        let gap = |cause: String| Err(Error::new(ErrorKind::Gap, cause));
        if record.sealed < place.last_touched_batch() || record.truncations < truncations {
            return gap(format!(
                "Kafka has batch {}, but the database has sealed only {}: it was restored, or a takeover lost transactions",
                place.last_touched_batch(),
                record.sealed
            ));
        }
        if record.purged >= place.batch {
            return gap(format!(
                "The offset asks for batch {}, which has been purged",
                place.batch
            ));
        }
        let feed = Self::attach(session, record, epoch, truncations, place).await?;
        Ok(Self { may_miss_seal: true, ..feed })
    }

    async fn attach(
        session: &mut Session,
        mut record: Record,
        epoch: i64,
        truncations_sent: i64,
        place: Place,
    ) -> Result<Self> {
        let columns = session.recorded_columns(&record).await?;
        let reselected = record.is_active()
            && record.selection != build::selection_digest(session, &record.table, &columns);
        let layout = session.layout(&record.table, columns)?;
        if reselected {
            lifecycle::end(session, &record, Ending::Altered, "The settings select other columns")
                .await?;
            lifecycle::try_to_advance(session, &record.table).await?;
            record = session.record(&record.token).await?;
        }
        Ok(Self {
            layout,
            stream: Stream::new(place, record.sealed),
            epoch,
            truncations_sent,
            next_truncation: None,
            clean: record.purged.max(FIRST_BATCH),
            purge: Purge::default(),
            may_have_predecessors: record.generation > 1,
            may_miss_seal: false,
            record,
        })
    }

    pub fn position(&self) -> Position {
        Offset::position(&self.record.token, self.truncations_sent, self.stream.place)
    }

    /// Whether nothing but rows lies ahead.
    pub fn is_plain(&self) -> bool {
        self.record.is_active() && self.record.truncations <= self.truncations_sent
    }

    pub fn backlog(&self) -> u64 {
        self.stream.backlog().max(u64::from(!self.is_plain()))
    }

    /// Checks the capture now, rather than waiting for the keeper.
    pub async fn examine(&mut self, session: &mut Session) -> Result<()> {
        if !lifecycle::examine(session, &self.record.table).await?.iter().all(Record::is_active) {
            lifecycle::try_to_advance(session, &self.record.table).await?;
        }
        self.record = session.record(&self.record.token).await?;
        self.record.ensure_whole()?;
        match self.record.phase == Phase::Closed
            && health::observe_one(session, &self.record).await?.has_lost_log_of(&self.record)
        {
            true => Err(Error::new(
                ErrorKind::Gap,
                "The logging table was dropped or truncated before it was read",
            )),
            false => Ok(()),
        }
    }

    pub async fn read(&mut self, session: &mut Session, max_rows: usize) -> Result<Read> {
        self.record.ensure_whole()?;
        let error = match self.read_on(session, max_rows).await {
            Err(error)
                if matches!(
                    error.kind,
                    ErrorKind::Unexpected | ErrorKind::Fenced | ErrorKind::Gap
                ) =>
            {
                error
            }
            outcome => return outcome,
        };
        // A refused statement is often the first sign of DDL or of a gap, which explain it better.
        let phase = self.record.phase;
        self.examine(session).await?;
        if error.kind == ErrorKind::Gap {
            lifecycle::end(session, &self.record, Ending::Gap, &error.cause).await?;
            lifecycle::try_to_advance(session, &self.record.table).await?;
            return Err(error);
        }
        if error.kind == ErrorKind::Unexpected
            && self.record.ending == Some(Ending::Stopped)
            && self.layout.rereads()
        {
            let cause = "The table changed before the rows that were recorded by key could be read";
            return Err(Error::new(ErrorKind::Gap, format!("{cause}: {}", error.cause)));
        }
        let rebuilt_meanwhile = error.kind == ErrorKind::Fenced
            && !self.record.is_active()
            && self.record.sealed == self.stream.sealed;
        match self.record.epoch == self.epoch && (self.record.phase != phase || rebuilt_meanwhile) {
            true => self.read_on(session, max_rows).await,
            false => Err(error),
        }
    }

    async fn read_on(&mut self, session: &mut Session, max_rows: usize) -> Result<Read> {
        if !self.stream.has_sealed_rows() {
            self.stream.await_seal().await?;
        }
        if !self.stream.has_sealed_rows() {
            if self.record.phase == Phase::Closing {
                return Ok(Read::Nothing);
            }
            if !self.is_plain() {
                let unsealed =
                    self.stream.probe(&mut session.connection, &self.record.capture).await?;
                if self.record.truncations > self.truncations_sent {
                    let noticed =
                        (self.record.truncations, unsealed.map_or(0, |(_, highest)| highest));
                    let (truncations, last) = *self.next_truncation.get_or_insert(noticed);
                    if unsealed.is_none_or(|(lowest, _)| lowest > last) {
                        return self.truncate(session, truncations, max_rows).await;
                    }
                } else if unsealed.is_none() {
                    return self.hand_over(session, max_rows).await;
                }
            }
            if !self.stream.seal(&mut session.connection, &self.record.capture, self.epoch).await? {
                return Ok(Read::Nothing);
            }
        }
        self.read_page(session, max_rows).await
    }

    async fn read_page(&mut self, session: &mut Session, max_rows: usize) -> Result<Read> {
        // A table that has changed cannot be joined as it was. Its rows are read again afterwards.
        let outdated = self.record.wants_successor() || self.record.ending == Some(Ending::Dropped);
        let start = self.stream.place;
        if outdated && self.layout.rereads() {
            self.clean = self.clean.min(start.batch - 1);
        }
        let max_rows = max_rows.min(session.config.capture.page_rows.0 as usize);
        let log = Log {
            capture: &self.record.capture,
            layout: &self.layout,
            reread: self.layout.rereads() && !outdated,
            max_rows,
            lanes: session.lanes.as_ref().filter(|lanes| lanes.serve(&session.connection)),
            epoch: self.is_plain().then_some(self.epoch),
        };
        let events = self.stream.read(&mut session.connection, log).await?;
        let mut ddl = None;
        if let Some(columns) = widened(&self.layout, &events) {
            let wider = session.layout(&self.record.table, columns).ok();
            let Some(wider) =
                wider.filter(|wider| !self.record.is_active() && widened(wider, &events).is_none())
            else {
                self.stream.go_to(start);
                return Err(Error::new(
                    ErrorKind::Unexpected,
                    "A recorded value does not fit its column",
                ));
            };
            ddl = alteration(&self.layout, &wider);
            self.layout = wider;
        }
        Ok(Read::Changes(Changes { ddl, events, position: self.position(), reload: None }))
    }

    /// Where in the log the truncation fell is unknown, so it follows all rows that may be older,
    /// and a load brings back what was written since.
    async fn truncate(
        &mut self,
        session: &mut Session,
        truncations: i64,
        max_rows: usize,
    ) -> Result<Read> {
        if self.stream.hear_sealed(session.record(&self.record.token).await?.sealed) {
            return self.read_page(session, max_rows).await;
        }
        session
            .connection
            .execute(&self.record.capture.raise_floor(self.epoch, self.stream.sealed))
            .await?;
        (self.truncations_sent, self.next_truncation) = (truncations, None);
        let ddl = Some(Ddl::of_table(DdlKind::Truncate, &self.layout.schema));
        Ok(Read::Changes(Changes {
            ddl,
            events: Vec::new(),
            position: self.position(),
            reload: Some(Slice::All),
        }))
    }

    /// At the end of a closed capture.
    async fn hand_over(&mut self, session: &mut Session, max_rows: usize) -> Result<Read> {
        self.examine(session).await?;
        if self.stream.hear_sealed(self.record.sealed) {
            return self.read_page(session, max_rows).await;
        }
        let records = lifecycle::claim(session, &self.record.table, self.epoch).await?;
        let follows = |record: &Record| {
            record.predecessor.as_ref() == Some(&self.record.token)
                && record.phase != Phase::Removing
        };
        let successor = match records.into_iter().find(follows) {
            Some(successor) if successor.phase == Phase::Building => return Ok(Read::Nothing),
            Some(successor) => successor,
            None => {
                return Ok(Read::Ended { dropped: self.record.ending == Some(Ending::Dropped) });
            }
        };
        successor.ensure_whole()?;
        let next =
            Self::attach(session, successor, self.epoch, 0, Place::start_of(FIRST_BATCH + 1))
                .await?;
        let reload = self.rows_to_read_again(session, &next.layout).await?;
        let ddl = alteration(&self.layout, &next.layout);
        *self = next;
        Ok(Read::Changes(Changes { ddl, events: Vec::new(), position: self.position(), reload }))
    }

    async fn rows_to_read_again(
        &self,
        session: &mut Session,
        next: &Layout,
    ) -> Result<Option<Slice>> {
        let recorded = session.recorded_columns(&self.record).await?;
        // Selected only now, or dropped and added again.
        let has_other_values = |old: &Described| {
            next.columns.iter().any(|new| {
                new.name == old.name && (old.role == Role::Excluded || !new.continues(old))
            })
        };
        let gains_values = recorded.iter().any(has_other_values);
        let old = session.layout(&self.record.table, recorded)?;
        let missed_writes = self.record.ending != Some(Ending::Altered)
            && !scratch::invalid_triggers_block(session).await?;
        if gains_values || missed_writes || !next.has_key_of(&old) {
            return Ok(Some(Slice::All));
        }
        let last =
            session.connection.query_number(&self.record.capture.last_batch_with_rows()).await?;
        let positions = old.schema.key.iter().map(|&index| old.columns[index].position).collect();
        let keys = ChangedKeys {
            capture: self.record.capture.id.clone(),
            after_batch: self.clean,
            positions,
        };
        Ok((last > Some(self.clean)).then(|| Slice::Changed(serde_json::json!(keys).to_string())))
    }

    pub async fn acknowledge(&mut self, session: &mut Session, position: &Position) -> Result<()> {
        let committed = Offset::parse(position)?;
        if committed.capture != self.record.token || !self.record.is_active() {
            return Ok(());
        }
        if self.may_have_predecessors {
            for earlier in session.records_of(&self.record.table).await? {
                if earlier.generation < self.record.generation {
                    session
                        .connection
                        .execute(&session.control.doom(Scope::Token(&earlier.token), self.epoch))
                        .await?;
                }
            }
            self.may_have_predecessors = false;
        }
        let batch = (committed.place.batch - 1).min(self.clean);
        if !self.purge.is_due(&session.config.capture, batch) {
            return Ok(());
        }
        self.stream.let_seal_end().await;
        self.purge
            .step(
                &mut session.connection,
                (&self.record.capture, self.epoch),
                &session.config.capture,
                batch,
            )
            .await
    }
}

fn alteration(old: &Layout, new: &Layout) -> Option<Ddl> {
    let text = match alter_table(old, new) {
        text if !text.is_empty() => text,
        _ if old.schema == new.schema => return None,
        // Only the order or a default differs.
        _ => new.schema.ddl.clone(),
    };
    Some(Ddl { kind: DdlKind::Alter, text, schema: Arc::clone(&new.schema) })
}

/// Between DDL and the rebuild, the old triggers can log a NULL or a number that the old
/// definition does not allow. These columns would. `None` if all values fit as it is.
fn widened(layout: &Layout, events: &[Event]) -> Option<Vec<Described>> {
    let mut columns = None;
    for row in events
        .iter()
        .flat_map(|event| event.change.before().into_iter().chain(event.change.after()))
    {
        for (index, (value, column)) in row.iter().zip(&layout.schema.columns).enumerate() {
            if !types::fits(value, column) {
                let column = &mut columns.get_or_insert_with(|| layout.columns.clone())[index];
                match value {
                    Value::Null => column.nullable = true,
                    _ => column.type_name = "BIGINT".into(),
                }
            }
        }
    }
    columns
}
