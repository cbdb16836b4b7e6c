//! The `Source` of one task: its tables' feeds, the log that they share, and the pace of sweeps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use spile_api::{
    Error, ErrorKind, Opened, Position, Read, Recall, Remarks, Result, Rewind, Source, Start,
    TableId, now_ns,
};
use spile_hana::catalog;

use crate::feed::{Feed, digests};
use crate::follower::{Feeds, Follower};
use crate::place::Offset;
use crate::redo::transactions::Mark;
use crate::session::Session;
use crate::settings::LogSource;
use crate::sweep::Need;
use crate::{checks, rewind};

/// Sweeps that add up to less than this at their duty need no rest.
const SWEEP_CREDIT: Duration = Duration::from_secs(2);
/// However much DDL the log shows.
const CHECK_SPACING: Duration = Duration::from_secs(1);

pub struct TableSource {
    session: Session,
    store: Option<Arc<dyn Recall>>,
    feeds: Feeds,
    /// Set up with the first table that records, as a copy needs no log.
    prepared: bool,
    log: Option<Follower>,
    markers: Vec<i64>,
    trusts_ids: bool,
    /// The oldest position that is kept, and about the newest.
    extent: Option<(i64, i64)>,
    opened: Instant,
    last_check: Instant,
    rest_until: Instant,
    /// Why no table can go on.
    gap: Option<Error>,
}

fn feed<'a>(feeds: &'a mut Feeds, table: &TableId) -> Result<&'a mut Feed> {
    feeds.get_mut(table).ok_or_else(|| Error::new(ErrorKind::Unexpected, "The table is not open"))
}

impl TableSource {
    pub fn new(session: Session) -> Self {
        let now = Instant::now();
        Self {
            session,
            store: None,
            feeds: Feeds::new(),
            prepared: false,
            log: None,
            markers: Vec::new(),
            trusts_ids: false,
            extent: None,
            opened: now,
            last_check: now,
            rest_until: now,
            gap: None,
        }
    }

    async fn prepare(&mut self) -> Result<()> {
        if !self.prepared {
            self.log = checks::places(&mut self.session).await?.map(Follower::new);
            self.markers = crate::marker_containers(&mut self.session).await?;
            (self.trusts_ids, self.prepared) = (self.session.updates_renew_ids().await?, true);
        }
        Ok(())
    }

    async fn check_catalog(&mut self, only: Option<&TableId>) -> Result<()> {
        let tables: Vec<_> =
            self.feeds.keys().filter(|table| only.is_none_or(|only| only == *table)).collect();
        let mut facts = self.session.facts(&tables).await?;
        self.feeds
            .iter_mut()
            .filter(|(table, _)| only.is_none_or(|only| only == *table))
            .for_each(|(table, feed)| feed.observe(facts.remove(table)));
        if only.is_none() {
            self.last_check = Instant::now();
            self.markers = crate::marker_containers(&mut self.session).await?;
        }
        let Some(log) = &mut self.log else { return Ok(()) };
        log.watch(&self.feeds, &self.markers);
        if only.is_none() {
            let (places, connection) = (&log.reader.places, &mut self.session.connection);
            (log.wants_check, self.extent) = (
                false,
                places.oldest(connection).await.ok().zip(places.start(connection).await.ok()),
            );
        }
        Ok(())
    }

    async fn read_log(&mut self) -> Result<()> {
        let Some(log) = self.log.as_mut().filter(|_| self.gap.is_none()) else { return Ok(()) };
        if log.must_seek {
            log.watch(&self.feeds, &self.markers);
        }
        match log.advance(&mut self.session.connection, &mut self.feeds).await {
            Err(error) if error.kind == ErrorKind::Gap => self.gap = Some(error),
            outcome => outcome?,
        }
        Ok(())
    }

    /// Whether the log has had its chance to explain what a sweep found at this moment.
    fn log_has_passed(&self, moment: Instant, time_us: i64) -> bool {
        let needs_log = self.session.config.marker.is_some();
        match (&self.log, self.session.config.log.source) {
            (Some(log), LogSource::Online) => {
                log.through >= Some(moment) || (log.trouble.is_some() && !needs_log)
            }
            (Some(log), _) if needs_log => log.time_us() >= time_us,
            _ => true,
        }
    }

    fn can_sweep(&self, feed: &Feed) -> bool {
        match &feed.findings {
            Some((moment, time_us, _)) => self.log_has_passed(*moment, *time_us),
            None => {
                feed.sweep.is_some()
                    && Instant::now() >= self.rest_until
                    && self.log.as_ref().is_none_or(|log| !log.behind)
            }
        }
    }

    async fn start_sweeps(&mut self) -> Result<()> {
        let config = Arc::clone(&self.session.config);
        for feed in self.feeds.values_mut().filter(|feed| feed.sweep.is_none()) {
            if now_ns() / 1_000_000 - feed.offset.compared_ms
                > config.log.full_interval.0.as_millis() as i64
            {
                feed.schedule.ask(Need::Values, false);
            }
        }
        let is_due = |feed: &Feed| feed.sweep.is_none() && feed.schedule.is_due(&config.log);
        let counters = self
            .session
            .counters(
                &self
                    .feeds
                    .iter()
                    .filter(|(_, feed)| is_due(feed))
                    .map(|(table, _)| table)
                    .collect::<Vec<_>>(),
            )
            .await?;
        for (table, feed) in self.feeds.iter_mut().filter(|(_, feed)| is_due(feed)) {
            feed.sweep =
                feed.schedule.start(&config.log, counters.get(table).copied(), self.trusts_ids);
        }
        Ok(())
    }

    async fn sweep(&mut self, table: &TableId, store: &dyn Recall) -> Result<()> {
        let (feed, began) = (feed(&mut self.feeds, table)?, Instant::now());
        let (Some(sweep), Some(facts), None) = (&mut feed.sweep, &feed.facts, &feed.findings)
        else {
            feed.release_findings();
            return Ok(());
        };
        match sweep
            .step(&mut self.session.connection, &feed.shape.layout, &facts.partitions, store)
            .await?
        {
            Some(runs) if runs.is_empty() => {}
            Some(runs) => {
                feed.findings = Some((
                    Instant::now(),
                    if self.markers.is_empty() { 0 } else { self.session.now_us().await? },
                    runs,
                ))
            }
            // Its last findings are sent before it counts as done.
            None if feed.queue.iter().any(|lead| lead.swept) => {}
            None => {
                if sweep.hashed && (self.trusts_ids || !sweep.routine) {
                    (feed.offset.compared_ms, feed.offset.started) =
                        (now_ns() / 1_000_000, self.session.server.started.clone());
                }
                feed.swept_since = feed.sweep.take().map(|sweep| sweep.started);
            }
        }
        let earliest = Instant::now().checked_sub(SWEEP_CREDIT).unwrap_or(began);
        self.rest_until = self.rest_until.max(earliest)
            + began.elapsed() * 100 / self.session.config.log.duty.0 as u32;
        Ok(())
    }

    async fn read_on(
        &mut self,
        table: &TableId,
        store: &dyn Recall,
        max_rows: usize,
    ) -> Result<Read> {
        let open = feed(&mut self.feeds, table)?;
        open.last_read = Instant::now();
        if !open.is_plain(&mut self.session).await? {
            return open.follow_catalog(&mut self.session).await;
        }
        if let Some(log) = &mut self.log {
            log.must_seek |= std::mem::take(&mut open.detached);
            if open.findings.is_some() || (open.queue.is_empty() && (log.behind || log.must_seek)) {
                self.read_log().await?;
            }
        }
        let sweeps = self.can_sweep(&self.feeds[table]);
        if sweeps {
            self.sweep(table, store).await?;
        }
        let (open, online) =
            (feed(&mut self.feeds, table)?, self.session.config.log.source == LogSource::Online);
        let Some((events, unannounced)) =
            open.follow_leads(&mut self.session, store, max_rows).await?
        else {
            return Ok(match () {
                () if sweeps || open.owes_position() => Read::Changes(open.changes(Vec::new())),
                () if open.finishing && open.sweep.is_none() => Read::Ended { dropped: false },
                () if self.log.as_ref().is_some_and(|log| {
                    log.behind && open.offset.mark.commit <= log.reader.scanner.position
                }) =>
                {
                    Read::Changes(open.changes(Vec::new()))
                }
                () => Read::Nothing,
            });
        };
        // Backups come too late to tell what they would have announced.
        if online && unannounced > 0 {
            open.remarks.unannounced += unannounced;
            if open.sweep.as_ref().is_some_and(|sweep| sweep.routine) {
                open.remarks.note =
                    Some(crate::unexpected("a sweep found changes that it did not announce"));
            }
        }
        Ok(Read::Changes(open.changes(events)))
    }
}

#[async_trait]
impl Source for TableSource {
    fn attach(&mut self, store: Arc<dyn Recall>) {
        self.store = Some(store);
    }

    fn remarks(&mut self, table: &TableId) -> Remarks {
        let Some(feed) = self.feeds.get_mut(table) else { return Remarks::default() };
        let mut remarks = std::mem::take(&mut feed.remarks);
        if let Some((trouble, _)) = self.log.as_ref().and_then(|log| log.trouble.as_ref()) {
            remarks.note =
                Some(format!("The log cannot be read, so sweeps stand in for it. {trouble}"));
        }
        let share = |(oldest, newest): (i64, i64)| {
            ((feed.mark().log - oldest + 1) as f64 / (newest - oldest + 1).max(1) as f64)
                .clamp(0.0, 1.0)
        };
        Remarks { log_reserve: self.extent.map(share), ..remarks }
    }

    async fn open(&mut self, table: &TableId, start: Start<'_>) -> Result<Opened> {
        self.feeds.remove(table);
        if matches!(start, Start::Copy) {
            return Ok(Opened {
                schema: self.session.shape(table).await?.schema,
                position: Position::new(),
                stopped: false,
            });
        }
        self.prepare().await?;
        // Before the columns, so that DDL in between is noticed.
        let facts =
            self.session.facts(&[table]).await?.remove(table).ok_or_else(catalog::no_such_table)?;
        let (shape, server) = (self.session.shape(table).await?, &self.session.server);
        let (database, started, (definition, key)) =
            (server.database_id(), server.started.clone(), digests(&shape.schema));
        let stored =
            if let Start::At(position) = start { Some(Offset::parse(position)?) } else { None };
        let restarted = stored.as_ref().is_some_and(|stored| stored.started != started);
        let log = match &self.log {
            Some(log) if restarted || stored.as_ref().is_none_or(|stored| stored.mark.log == 0) => {
                log.reader.places.start(&mut self.session.connection).await?
            }
            _ => 0,
        };
        let offset = match stored {
            Some(stored) if stored.database != database => {
                return Err(Error::new(
                    ErrorKind::Gap,
                    format!(
                        "The capture began in the database {}, and this is {database}",
                        stored.database
                    ),
                ));
            }
            // A restored database writes the same positions again.
            Some(stored) if restarted || stored.mark.log == 0 => {
                let log = if stored.mark.log == 0
                    && self.session.config.log.source == LogSource::Online
                {
                    log
                } else {
                    log.min(stored.mark.log)
                };
                Offset { mark: Mark { log, commit: log }, ..stored }
            }
            Some(stored) => stored,
            None => {
                if self.gap.take().is_some() {
                    self.feeds.values_mut().for_each(|feed| {
                        (feed.offset.history, feed.offset.mark) = (None, Mark { log, commit: log })
                    });
                    self.feeds.values_mut().for_each(|feed| feed.schedule.hurry(Need::Values));
                }
                let (since_us, truncated_at) =
                    (Some(self.session.now_us().await? - 1_000_000), facts.truncated_at.clone());
                let mark = Mark { log, commit: log };
                Offset {
                    database,
                    started,
                    mark,
                    since_us,
                    shape: definition.clone(),
                    key,
                    oid: facts.oid,
                    truncated_at,
                    compared_ms: now_ns() / 1_000_000,
                    ..Offset::default()
                }
            }
        };
        let opened = Opened {
            schema: Arc::clone(&shape.schema),
            position: offset.position(),
            stopped: false,
        };
        // What asked for a sweep before is not stored, so each start has one.
        let mut feed =
            Feed::new(shape, facts, offset, if restarted { Need::Values } else { Need::Ids });
        feed.needs_describing = feed.offset.shape != definition;
        self.feeds.insert(table.clone(), feed);
        self.log.iter_mut().for_each(|log| log.must_seek = true);
        Ok(opened)
    }

    async fn notes(&mut self, table: &TableId) -> Result<Option<spile_api::Notes>> {
        self.session.connection.notes(table).await
    }

    async fn poll(&mut self, tables: &[&TableId]) -> Result<Vec<Result<u64>>> {
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        let interval = self.session.config.log.check_interval.0;
        if self.last_check.elapsed()
            >= if self.log.as_ref().is_some_and(|log| log.wants_check) {
                interval.min(CHECK_SPACING)
            } else {
                interval
            }
        {
            self.check_catalog(None).await?;
        }
        self.read_log().await?;
        self.start_sweeps().await?;
        let behind = self.log.as_ref().is_some_and(|log| log.behind);
        let backlog = |feed: &Feed| feed.backlog().max((behind || self.can_sweep(feed)).into());
        Ok(tables
            .iter()
            .map(|table| {
                self.gap.clone().map_or(Ok(self.feeds.get(*table).map_or(0, backlog)), Err)
            })
            .collect())
    }

    async fn read(&mut self, table: &TableId, max_rows: usize) -> Result<Read> {
        let store = self.store.clone().expect("the worker attaches a store first");
        let error = match self.read_on(table, &*store, max_rows).await {
            Err(error) if !error.kind.is_passing() => error,
            outcome => return outcome,
        };
        // A refused statement is often the first sign of DDL.
        let known = feed(&mut self.feeds, table)?.facts.clone();
        self.check_catalog(Some(table)).await?;
        if self.feeds[table].facts == known {
            Err(error)
        } else {
            self.read_on(table, &*store, max_rows).await
        }
    }

    async fn loadable_rows(&mut self, table: &TableId) -> Result<Option<u64>> {
        self.check_catalog(Some(table)).await?;
        if let Some(feed) = self.feeds.get_mut(table) {
            if !feed.is_plain(&mut self.session).await? {
                return Ok(None);
            }
            // What it has compared so far will be out of date.
            feed.restart_sweep(Need::Ids);
        }
        catalog::row_count(&mut self.session.connection, table).await.map(Some)
    }

    async fn locate(&mut self, present: &Position, target: &Rewind) -> Result<Position> {
        rewind::locate(&mut self.session, present, target).await
    }

    async fn finish(&mut self, table: &TableId) -> Result<()> {
        self.read_log().await?;
        let (feed, settings) = (feed(&mut self.feeds, table)?, &self.session.config.log);
        feed.restart_sweep(Need::Ids);
        (feed.finishing, feed.sweep) = (true, feed.schedule.start(settings, None, self.trusts_ids));
        Ok(())
    }

    /// Only a sweep that begins later shows that nothing is missing.
    async fn mark(&mut self, table: &TableId) -> Result<Option<i64>> {
        feed(&mut self.feeds, table)?.schedule.hurry(Need::Ids);
        Ok(Some(self.opened.elapsed().as_micros() as i64))
    }

    async fn has_passed(&mut self, table: &TableId, mark: i64) -> Result<bool> {
        Ok(feed(&mut self.feeds, table)?.swept_since
            >= Some(self.opened + Duration::from_micros(mark as u64)))
    }

    async fn remove(&mut self, table: &TableId, _: bool) -> Result<()> {
        self.feeds.remove(table);
        Ok(())
    }

    async fn heartbeat(&mut self) -> Result<()> {
        self.session.now_us().await.map(drop)
    }
}
