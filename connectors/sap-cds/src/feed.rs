//! One view's stream: it takes its tables' logs in turn, or searches by its watermark.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spile_api::{
    Changes, Ddl, DdlKind, Read, Recall, Result, Schema, Slice, Source, Start, TableId,
};
use spile_hana_trigger::TriggerSource;

use crate::lookup::{Lookup, Unsendable};
use crate::place::Place;
use crate::session::Session;
use crate::view::View;

/// The view's own way through a table's log.
pub struct Log {
    pub alias: TableId,
    /// Of the table's key.
    schema: Arc<Schema>,
}

/// A point behind all that was committed when it was set.
#[derive(Default)]
struct Mark {
    /// The logs that have not passed it. `None` where it is yet to be set.
    logs: BTreeMap<String, Option<i64>>,
    /// Whether a search has yet to begin, and whether one has yet to end.
    search: (bool, bool),
}

pub struct Feed {
    pub view: Arc<View>,
    /// What consumers have last been told.
    announced: Arc<Schema>,
    /// Behind all that has been returned.
    pub place: Place,
    /// By the table's name.
    pub logs: BTreeMap<String, Log>,
    /// What is under way, and the place that it leads to.
    work: Option<(Lookup, Place)>,
    turn: usize,
    last_search: Option<Instant>,
    mark: Mark,
    pub finishing: bool,
    /// Some recording was stopped before it was opened.
    pub stopped: bool,
    pub must_check: bool,
    pub has_news: bool,
}

impl Feed {
    /// Without a place it starts now. The logs are opened by [`Self::attach`].
    pub async fn new(session: &mut Session, view: Arc<View>, place: Option<Place>) -> Result<Self> {
        let now = session.clock().await?;
        let (definition, key) = (view.digest.clone(), view.key_digest.clone());
        Ok(Self {
            place: place.unwrap_or(Place {
                definition,
                key,
                logs: BTreeMap::new(),
                searched: now,
                swept: now,
            }),
            announced: Arc::clone(&view.schema),
            view,
            logs: BTreeMap::new(),
            work: None,
            turn: 0,
            last_search: None,
            mark: Mark::default(),
            finishing: false,
            stopped: false,
            must_check: false,
            has_news: true,
        })
    }

    /// Opens the logs that the view needs, and closes the others. It can be repeated.
    pub async fn attach(&mut self, triggers: &mut TriggerSource) -> Result<()> {
        let tables = self.view.tables();
        let is_needed = |name: &String| tables.iter().any(|table| table.table == *name);
        self.logs
            .extract_if(.., |name, _| !is_needed(name))
            .for_each(|(_, log)| triggers.close(&log.alias));
        self.place.logs.retain(|name, _| is_needed(name));
        for table in &tables {
            if self.logs.contains_key(&table.table) {
                continue;
            }
            let alias = TableId::new(self.view.schema.id.to_string(), &table.table);
            let start = self.place.logs.get(&table.table).map_or(Start::Fresh, Start::At);
            let opened = triggers
                .open_as(&alias, table, start)
                .await
                .map_err(|error| error.during(table))?;
            self.stopped |= opened.stopped;
            self.place.logs.insert(table.table.clone(), opened.position);
            self.logs.insert(table.table.clone(), Log { alias, schema: opened.schema });
        }
        Ok(())
    }

    pub fn is_outdated(&self) -> bool {
        self.place.definition != self.view.digest || self.announced != self.view.schema
    }

    /// A whole load follows, which makes up for any work that is dropped here.
    pub fn replace(&mut self, view: Arc<View>) {
        if view.digest != self.view.digest {
            self.place.definition.clear();
            (self.view, self.work, self.has_news) = (view, None, true);
        }
    }

    fn search_is_due(&self, interval: Duration) -> bool {
        self.view.watermark.is_some()
            && (self.mark.search.0
                || self.last_search.is_none_or(|last| last.elapsed() >= interval))
    }

    /// Whether `read` has something, whatever the logs hold.
    pub fn is_busy(&self, session: &Session) -> bool {
        self.work.is_some()
            || self.must_check
            || self.is_outdated()
            || self.search_is_due(session.config.cds.element_interval.0)
    }

    fn changes(&self, changes: Changes) -> Read {
        Read::Changes(Changes { position: self.place.position(), ..changes })
    }

    async fn take_up_definition(
        &mut self,
        session: &mut Session,
        triggers: &mut TriggerSource,
    ) -> Result<Read> {
        let now = session.clock().await?;
        self.attach(triggers).await?;
        let (view, place) = (&self.view, &mut self.place);
        let ddl = (self.announced != view.schema).then(|| Ddl {
            kind: DdlKind::Alter,
            text: view.schema.ddl.replacen("CREATE", "ALTER", 1),
            schema: Arc::clone(&view.schema),
        });
        let reload =
            Some(if place.key == view.key_digest { Slice::Differences } else { Slice::All });
        (place.definition, place.key) = (view.digest.clone(), view.key_digest.clone());
        (place.searched, place.swept, self.announced) = (now, now, Arc::clone(&view.schema));
        Ok(self.changes(Changes { ddl, reload, ..Changes::default() }))
    }

    pub async fn read(
        &mut self,
        session: &mut Session,
        triggers: &mut TriggerSource,
        store: &dyn Recall,
        max_rows: usize,
    ) -> Result<Read> {
        if self.is_outdated() {
            return self.take_up_definition(session, triggers).await;
        }
        if self.work.is_none() {
            if self.finishing && self.has_passed(triggers).await? {
                return Ok(Read::Ended { dropped: false });
            } else if self.search_is_due(session.config.cds.element_interval.0) {
                self.plan_search(session).await?;
            } else if let Some(read) = self.plan_from_logs(triggers).await? {
                return Ok(read);
            }
        }
        let Some((lookup, _)) = &mut self.work else { return Ok(Read::Nothing) };
        let events = lookup.advance(session, &self.view, store, max_rows).await?;
        if let Some((_, reached)) = self.work.take_if(|(lookup, _)| lookup.is_done()) {
            self.place = reached;
            self.mark.search.1 = self.mark.search.0;
        }
        Ok(self.changes(Changes { events, ..Changes::default() }))
    }

    async fn plan_search(&mut self, session: &mut Session) -> Result<()> {
        let Some(watermark) = &self.view.watermark else { return Ok(()) };
        let now = session.clock().await?;
        let rested = Duration::from_secs(now.abs_diff(self.place.swept));
        let sweeps = watermark.detects_deletes()
            && (self.mark.search.0 || rested >= session.config.cds.deletes_interval.0);
        let lookup = Lookup::of_condition(
            &self.view,
            watermark.since(self.place.searched),
            sweeps.then(|| watermark.watched(now)),
        );
        let swept = if sweeps { now } else { self.place.swept };
        self.work = Some((lookup, Place { searched: now, swept, ..self.place.clone() }));
        (self.last_search, self.mark.search.0) = (Some(Instant::now()), false);
        Ok(())
    }

    /// Takes the next page of any log. Returns what `read` is to return in place of looking it up.
    async fn plan_from_logs(&mut self, triggers: &mut TriggerSource) -> Result<Option<Read>> {
        let mut has_ended = false;
        for _ in 0..self.logs.len() {
            self.turn = (self.turn + 1) % self.logs.len();
            let Some((name, log)) = self.logs.iter_mut().nth(self.turn) else { break };
            let page = match triggers
                .read(&log.alias, usize::MAX)
                .await
                .map_err(|error| error.during(&log.schema.id))?
            {
                Read::Changes(page) => page,
                Read::Nothing => continue,
                Read::Ended { .. } => {
                    has_ended = true;
                    self.mark.logs.remove(name);
                    continue;
                }
            };
            if let Some(ddl) = page.ddl {
                (log.schema, self.must_check) = (ddl.schema, true);
            }
            let mut reached = self.place.clone();
            reached.logs.insert(name.clone(), page.position);
            let lookup = if page.reload.is_some() {
                Err(Unsendable)
            } else {
                Lookup::of_log(&self.view, &log.schema, &page.events)
            };
            return Ok(match lookup {
                Ok(lookup) => {
                    self.work = Some((lookup, reached));
                    None
                }
                // As after a truncation, no keys say which rows have changed.
                Err(Unsendable) => {
                    self.place = reached;
                    Some(self.changes(Changes {
                        reload: Some(Slice::Differences),
                        ..Changes::default()
                    }))
                }
            });
        }
        let is_over = if self.finishing { self.has_passed(triggers).await? } else { has_ended };
        Ok(is_over.then_some(Read::Ended { dropped: false }))
    }

    /// Replaces any earlier mark.
    pub async fn set_mark(&mut self, triggers: &mut TriggerSource) -> Result<()> {
        let searches = self.view.watermark.is_some();
        let mut mark = Mark { logs: BTreeMap::new(), search: (searches, searches) };
        for (name, log) in &self.logs {
            mark.logs.insert(name.clone(), triggers.mark(&log.alias).await?);
        }
        self.mark = mark;
        Ok(())
    }

    pub async fn has_passed(&mut self, triggers: &mut TriggerSource) -> Result<bool> {
        if self.work.is_some() || self.is_outdated() {
            return Ok(false);
        }
        self.mark.logs.retain(|name, _| self.logs.contains_key(name));
        for (name, log) in &self.logs {
            let Some(mark) = self.mark.logs.get_mut(name) else { continue };
            if mark.is_none() {
                *mark = triggers.mark(&log.alias).await?;
            }
            if let Some(mark) = *mark
                && triggers.has_passed(&log.alias, mark).await?
            {
                self.mark.logs.remove(name);
            }
        }
        Ok(self.mark.logs.is_empty() && !(self.mark.search.1 && self.view.watermark.is_some()))
    }
}
