//! The `Source` of one task: its tables' feeds, probed and checked together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use spile_api::{
    Error, ErrorKind, LoginGate, Opened, Position, Read, Response, Result, Rewind, Row, Source,
    Start, TableId,
};
use spile_hana::catalog;
use spile_hana::sql::control::Scope;
use spile_hana::sql::log;

use crate::ahead::Lanes;
use crate::feed::Feed;
use crate::place::Offset;
use crate::session::Session;
use crate::{health, lifecycle, rewind};

const TABLES_PER_PROBE: usize = 250;
/// How often the control table is asked what the keeper has done.
const NEWS_INTERVAL: Duration = Duration::from_millis(450);

pub struct TriggerSource {
    session: Session,
    epoch: i64,
    /// By the table's name, or by an alias where several read one capture.
    feeds: BTreeMap<TableId, Feed>,
    last_news: Instant,
    last_check: Instant,
}

fn feed<'a>(feeds: &'a mut BTreeMap<TableId, Feed>, table: &TableId) -> Result<&'a mut Feed> {
    feeds.get_mut(table).ok_or_else(|| Error::new(ErrorKind::Unexpected, "The table is not open"))
}

impl TriggerSource {
    pub(crate) fn new(session: Session, epoch: i64) -> Self {
        Self {
            session,
            epoch,
            feeds: BTreeMap::new(),
            last_news: Instant::now(),
            last_check: Instant::now(),
        }
    }

    /// Opens a feed that all other calls know by `alias`. A table's feeds share its capture.
    pub async fn open_as(
        &mut self,
        alias: &TableId,
        table: &TableId,
        start: Start<'_>,
    ) -> Result<Opened> {
        if let Some(mut earlier) = self.feeds.remove(alias) {
            earlier.stream.await_seal().await?;
        }
        // A capture that is found to have ended would be replaced, rather than succeeded.
        if let Some(other) = self.feeds.values_mut().find(|feed| feed.record.table == *table)
            && let Err(error) = other.examine(&mut self.session).await
            && error.kind.is_passing()
        {
            return Err(error);
        }
        let feed = match start {
            Start::Fresh => Feed::begin(&mut self.session, table, self.epoch).await?,
            Start::At(position) => {
                Feed::resume(&mut self.session, table, self.epoch, position).await?
            }
            Start::Copy => {
                let columns =
                    Some(self.session.describe(table).await?).filter(|columns| !columns.is_empty());
                let layout =
                    self.session.layout(table, columns.ok_or_else(catalog::no_such_table)?)?;
                return Ok(Opened {
                    schema: layout.schema,
                    position: Position::new(),
                    stopped: false,
                });
            }
        };
        let stopped = !feed.record.is_active() && !feed.record.wants_successor();
        let opened =
            Opened { schema: Arc::clone(&feed.layout.schema), position: feed.position(), stopped };
        self.feeds.insert(alias.clone(), feed);
        self.share_seals(alias);
        Ok(opened)
    }

    /// Leaves the capture as it is.
    pub fn close(&mut self, alias: &TableId) {
        self.feeds.remove(alias);
    }

    /// Acknowledges the earliest of the positions that the readers of one table have committed.
    pub async fn acknowledge_all(
        &mut self,
        alias: &TableId,
        positions: &[&Position],
    ) -> Result<()> {
        let offsets = positions.iter().map(|position| Offset::parse(position));
        let offsets = offsets.collect::<Result<Vec<_>>>()?;
        let earliest = offsets.iter().zip(positions).min_by_key(|(offset, _)| offset.place.batch);
        match earliest {
            Some((first, position))
                if offsets.iter().all(|other| other.capture == first.capture) =>
            {
                self.acknowledge(alias, position).await
            }
            _ => Ok(()),
        }
    }

    /// Tells the other feeds of a capture what this one has sealed.
    fn share_seals(&mut self, alias: &TableId) {
        let Some(feed) = self.feeds.get(alias) else { return };
        let (token, seals) = (feed.record.token.clone(), feed.stream.seals());
        for other in self.feeds.values_mut().filter(|other| other.record.token == token) {
            other.stream.catch_up(&seals);
        }
    }

    async fn hear_news(&mut self) -> Result<()> {
        self.last_news = Instant::now();
        let config = Arc::clone(&self.session.config);
        for record in self.session.records(Scope::Eventful(&config.owner)).await? {
            for feed in self.feeds.values_mut().filter(|feed| feed.record.token == record.token) {
                feed.record = record.clone();
            }
        }
        Ok(())
    }

    /// A table that is unchanged now was unchanged for all that has been sealed so far.
    async fn mark_clean(&mut self) -> Result<()> {
        self.last_check = Instant::now();
        let config = Arc::clone(&self.session.config);
        let unsure: Vec<_> = self
            .feeds
            .values_mut()
            .filter(|feed| feed.record.is_active() && feed.clean < feed.stream.sealed)
            .collect();
        let scope = match &unsure[..] {
            [] => return Ok(()),
            [only] => Scope::Id(&only.record.capture.id),
            _ => Scope::Owner(&config.owner),
        };
        let observed = health::observe_columns(&mut self.session, scope).await?;
        for feed in unsure {
            if observed
                .get(&feed.record.capture.id)
                .is_some_and(|seen| seen.has_columns_of(&feed.record))
            {
                feed.clean = feed.stream.sealed;
            }
        }
        Ok(())
    }

    async fn probe(&mut self, tables: &[&TableId]) -> Result<()> {
        let statement = log::probe(tables.iter().map(|table| &self.feeds[*table].record.capture));
        for row in self.session.connection.query(&statement).await? {
            if let [Some(index), Some(lowest), Some(highest)] =
                [0, 1, 2].map(|column| row[column].as_int())
            {
                feed(&mut self.feeds, tables[index as usize])?.stream.saw_unsealed(lowest, highest);
            }
        }
        Ok(())
    }

    /// A seal from before a restart may have hidden its rows from the first probe of these tables.
    /// One that lands later collides with the seal that the probe leads to.
    async fn hear_late_seals(&mut self, probed: &[&TableId]) -> Result<()> {
        if !probed.iter().any(|table| self.feeds[*table].may_miss_seal) {
            return Ok(());
        }
        let config = Arc::clone(&self.session.config);
        let records = self.session.records(Scope::Owner(&config.owner)).await?;
        let sealed: BTreeMap<_, _> =
            records.into_iter().map(|record| (record.token, record.sealed)).collect();
        for table in probed {
            let feed = feed(&mut self.feeds, table)?;
            if std::mem::take(&mut feed.may_miss_seal)
                && let Some(&sealed) = sealed.get(&feed.record.token)
            {
                feed.stream.hear_sealed(sealed);
            }
        }
        Ok(())
    }

    /// A refused statement is often the first sign of a gap, which explains it better.
    async fn explain(&mut self, table: &TableId, outcome: Result<()>) -> Result<()> {
        if outcome
            .as_ref()
            .is_err_and(|error| matches!(error.kind, ErrorKind::Unexpected | ErrorKind::Fenced))
        {
            feed(&mut self.feeds, table)?.examine(&mut self.session).await?;
        }
        outcome
    }
}

#[async_trait]
impl Source for TriggerSource {
    fn share_gate(&mut self, gate: Arc<LoginGate>) {
        self.session.lanes = Some(Arc::new(Lanes::beside(&self.session, gate)));
    }

    async fn open(&mut self, table: &TableId, start: Start<'_>) -> Result<Opened> {
        self.open_as(table, table, start).await
    }

    async fn notes(&mut self, table: &TableId) -> Result<Option<spile_api::Notes>> {
        self.session.connection.notes(table).await
    }

    async fn poll(&mut self, tables: &[&TableId]) -> Result<Vec<Result<u64>>> {
        let interval = self.session.config.capture.check_interval.0;
        if !tables.is_empty() && self.last_news.elapsed() >= interval.min(NEWS_INTERVAL) {
            self.hear_news().await?;
        }
        if self.last_check.elapsed() >= interval {
            self.mark_clean().await?;
            self.feeds.values_mut().for_each(|feed| feed.stream.ahead.expire());
            self.session.lanes.iter().for_each(|lanes| lanes.close_idle());
        }
        let is_whole = |table: &&TableId| {
            self.feeds.get(*table).is_some_and(|feed| feed.record.ensure_whole().is_ok())
        };
        let whole: Vec<_> = tables.iter().copied().filter(is_whole).collect();
        let mut troubles = BTreeMap::new();
        for group in whole.chunks(TABLES_PER_PROBE) {
            match self.probe(group).await {
                Ok(()) => continue,
                Err(error) if error.kind.response() != Response::FailTable => return Err(error),
                Err(_) => {}
            }
            // One table spoils the probe for all, so find out which.
            for &table in group {
                let probed = self.probe(&[table]).await;
                troubles
                    .extend(self.explain(table, probed).await.err().map(|error| (table, error)));
            }
        }
        self.hear_late_seals(&whole).await?;
        let backlog = |table: &&TableId| {
            let feed = feed(&mut self.feeds, table)?;
            feed.record.ensure_whole()?;
            troubles.remove(*table).map_or(Ok(feed.backlog()), Err)
        };
        Ok(tables.iter().map(backlog).collect())
    }

    async fn read(&mut self, table: &TableId, max_rows: usize) -> Result<Read> {
        let read = feed(&mut self.feeds, table)?.read(&mut self.session, max_rows).await;
        self.share_seals(table);
        read
    }

    async fn loadable_rows(&mut self, table: &TableId) -> Result<Option<u64>> {
        if let Some(feed) = self.feeds.get_mut(table) {
            if feed.stream.place.seq != 0 || !feed.is_plain() {
                return Ok(None);
            }
            feed.examine(&mut self.session).await?;
            if !feed.is_plain() {
                return Ok(None);
            }
        }
        catalog::row_count(&mut self.session.connection, table).await.map(Some)
    }

    async fn acknowledge(&mut self, table: &TableId, position: &Position) -> Result<()> {
        let outcome = feed(&mut self.feeds, table)?.acknowledge(&mut self.session, position).await;
        self.explain(table, outcome).await
    }

    async fn locate(&mut self, present: &Position, target: &Rewind) -> Result<Position> {
        rewind::locate(&mut self.session, present, target).await
    }

    async fn finish(&mut self, table: &TableId) -> Result<()> {
        lifecycle::claim(&mut self.session, table, self.epoch).await?;
        lifecycle::stop(&mut self.session, table).await?;
        feed(&mut self.feeds, table)?.examine(&mut self.session).await
    }

    async fn mark(&mut self, table: &TableId) -> Result<Option<i64>> {
        let feed = feed(&mut self.feeds, table)?;
        feed.examine(&mut self.session).await?;
        let highest =
            self.session.connection.query_number(&feed.record.capture.highest_sequence()).await?;
        Ok(feed.is_plain().then_some(highest.unwrap_or(0)))
    }

    async fn has_passed(&mut self, table: &TableId, mark: i64) -> Result<bool> {
        let feed = feed(&mut self.feeds, table)?;
        let unread = feed.record.capture.unread_up_to(feed.stream.place.batch, mark);
        Ok(self.session.connection.query(&unread).await?.is_empty())
    }

    async fn remove(&mut self, table: &TableId, _: bool) -> Result<()> {
        self.feeds.remove(table);
        lifecycle::doom(&mut self.session, table, self.epoch).await?;
        lifecycle::try_to_advance(&mut self.session, table).await.map(drop)
    }

    async fn heartbeat(&mut self) -> Result<()> {
        let Some(feed) = self.feeds.values().find(|feed| feed.record.is_active()) else {
            return catalog::server(&mut self.session.connection).await.map(drop);
        };
        self.session
            .connection
            .execute(&self.session.control.heartbeat(&feed.record.capture.id, self.epoch))
            .await
    }

    async fn unfinished(
        &mut self,
        tables: &[&TableId],
        transactions: &BTreeSet<i64>,
    ) -> Result<BTreeMap<i64, TableId>> {
        let (mut found, Some((&first, &last))) =
            (BTreeMap::new(), transactions.first().zip(transactions.last()))
        else {
            return Ok(BTreeMap::new());
        };
        for group in tables.chunks(TABLES_PER_PROBE) {
            let feeds: Vec<_> = group.iter().filter_map(|table| self.feeds.get(*table)).collect();
            let places = feeds
                .iter()
                .map(|feed| (&feed.record.capture, feed.stream.place.batch, feed.stream.place.seq));
            let visit = |row: Row| {
                if let Some((index, transaction)) =
                    row[0].as_int().zip(row[1].as_int()).filter(|(_, id)| transactions.contains(id))
                {
                    found.insert(transaction, feeds[index as usize].record.table.clone());
                }
            };
            self.session
                .connection
                .scan(&log::later_transactions(places, &(first..=last)), visit)
                .await?;
        }
        // Asked afterwards: a successor that came to be meanwhile may hold a part of any of them.
        self.hear_news().await?;
        for feed in tables.iter().filter_map(|table| self.feeds.get(*table)) {
            let owed = feed.stream.place.owed.map(|owed| owed.creates_tx);
            let held = transactions
                .iter()
                .filter(|id| feed.record.wants_successor() || owed == Some(**id));
            if owed.is_some() || feed.record.wants_successor() {
                found.extend(held.map(|id| (*id, feed.record.table.clone())));
            }
        }
        Ok(found)
    }
}
