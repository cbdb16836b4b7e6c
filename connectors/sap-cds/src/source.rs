//! The `Source` of a connector's one task: its views, over one capture of each table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use spile_api::{
    Error, ErrorKind, Notes, Opened, Position, Read, Recall, Remarks, Response, Result, Rewind,
    Source, Start, TableId,
};
use spile_hana::catalog;
use spile_hana_trigger::TriggerSource;

use crate::dictionary::Dictionary;
use crate::feed::Feed;
use crate::place::Place;
use crate::session::Session;

pub struct CdsSource {
    session: Session,
    triggers: TriggerSource,
    store: Option<Arc<dyn Recall>>,
    feeds: BTreeMap<TableId, Feed>,
    /// Where each view may have to go on in each table's log, even if it could not be opened.
    pins: BTreeMap<TableId, BTreeMap<TableId, Position>>,
    /// The main table of each view that is only copied.
    copied: BTreeMap<TableId, TableId>,
    /// A poll comes only after every recorded view has had its turn to be opened.
    has_polled: bool,
    last_check: Instant,
}

fn feed<'a>(feeds: &'a mut BTreeMap<TableId, Feed>, view: &TableId) -> Result<&'a mut Feed> {
    feeds.get_mut(view).ok_or_else(|| Error::new(ErrorKind::Unexpected, "The view is not open"))
}

fn logs_of(view: &TableId, place: &Place) -> BTreeMap<TableId, Position> {
    let logs = place.logs.iter();
    logs.map(|(name, position)| (TableId::new(&view.schema, name), position.clone())).collect()
}

impl CdsSource {
    pub fn new(session: Session, triggers: TriggerSource) -> Self {
        let (feeds, pins, copied) = Default::default();
        Self {
            session,
            triggers,
            store: None,
            feeds,
            pins,
            copied,
            has_polled: false,
            last_check: Instant::now(),
        }
    }

    fn close(&mut self, view: &TableId) -> Option<Feed> {
        let feed = self.feeds.remove(view)?;
        feed.logs.values().for_each(|log| self.triggers.close(&log.alias));
        Some(feed)
    }

    /// Adds the logs that the view has begun to read.
    fn pin(&mut self, view: &TableId) {
        let logs = self.feeds.get(view).map(|feed| logs_of(view, &feed.place));
        for (table, position) in logs.into_iter().flatten() {
            self.pins.entry(view.clone()).or_default().entry(table).or_insert(position);
        }
    }

    /// Removes the captures of those tables that no view reads.
    async fn release(&mut self, tables: BTreeSet<TableId>) -> Result<()> {
        for table in tables {
            if !self.pins.values().any(|pins| pins.contains_key(&table)) {
                self.triggers.remove(&table, true).await?;
            }
        }
        Ok(())
    }

    async fn check(&mut self, id: &TableId, dictionary: &mut Dictionary) -> Result<()> {
        let feed = feed(&mut self.feeds, id)?;
        // Stays set after a failure, so that nothing is read under a definition that may be gone.
        feed.must_check = true;
        let view = dictionary.view(&mut self.session, id).await?;
        view.replicable()?;
        feed.replace(view);
        feed.must_check = false;
        Ok(())
    }

    async fn read_on(&mut self, id: &TableId, max_rows: usize) -> Result<Read> {
        if feed(&mut self.feeds, id)?.must_check {
            self.check(id, &mut Dictionary::default()).await?;
        }
        let store = self
            .store
            .as_deref()
            .ok_or_else(|| Error::new(ErrorKind::Unexpected, "There is no row store"))?;
        let read = feed(&mut self.feeds, id)?
            .read(&mut self.session, &mut self.triggers, store, max_rows)
            .await;
        self.pin(id);
        read
    }
}

#[async_trait]
impl Source for CdsSource {
    fn attach(&mut self, store: Arc<dyn Recall>) {
        self.store = Some(store);
    }

    fn remarks(&mut self, id: &TableId) -> Remarks {
        let feed = self
            .feeds
            .get_mut(id)
            .and_then(|feed| std::mem::take(&mut feed.has_news).then_some(feed));
        let warning = feed.and_then(|feed| feed.view.warnings.first());
        Remarks {
            note: warning.map(|(cause, remedy)| format!("{cause}. {remedy}")),
            ..Remarks::default()
        }
    }

    async fn open(&mut self, id: &TableId, start: Start<'_>) -> Result<Opened> {
        self.close(id);
        let place = match start {
            Start::At(position) => Some(Place::parse(position)?),
            _ => None,
        };
        self.pins
            .insert(id.clone(), place.as_ref().map(|place| logs_of(id, place)).unwrap_or_default());
        let view = Dictionary::default().view(&mut self.session, id).await?;
        let schema = Arc::clone(&view.schema);
        if let Start::Copy = start {
            self.copied
                .extend(view.stand_in.iter().map(|main| (id.clone(), main.schema.id.clone())));
            return Ok(Opened { schema, position: Position::new(), stopped: false });
        }
        view.replicable()?;
        let mut feed = Feed::new(&mut self.session, view, place).await?;
        let attached = feed.attach(&mut self.triggers).await;
        let opened = Opened { schema, position: feed.place.position(), stopped: feed.stopped };
        self.feeds.insert(id.clone(), feed);
        self.pin(id);
        attached.map(|()| opened).inspect_err(|_| drop(self.close(id)))
    }

    async fn notes(&mut self, id: &TableId) -> Result<Option<Notes>> {
        let view = match self.feeds.get(id) {
            Some(feed) => Arc::clone(&feed.view),
            None => Dictionary::default().view(&mut self.session, id).await?,
        };
        crate::notes::of(&mut self.session.connection, &view).await.map(Some)
    }

    async fn poll(&mut self, views: &[&TableId]) -> Result<Vec<Result<u64>>> {
        self.has_polled = true;
        if !views.is_empty()
            && self.last_check.elapsed() >= self.session.config.cds.check_interval.0
        {
            self.session.clock().await?;
            let mut dictionary = Dictionary::default();
            for id in Vec::from_iter(self.feeds.keys().cloned()) {
                // Any other error comes again when the view is read.
                if let Err(error) = self.check(&id, &mut dictionary).await
                    && error.kind.response() == Response::RestartTask
                {
                    return Err(error);
                }
            }
            self.last_check = Instant::now();
        }
        let feeds = views.iter().filter_map(|id| self.feeds.get(*id));
        let aliases: Vec<_> =
            feeds.flat_map(|feed| feed.logs.values().map(|log| &log.alias)).collect();
        let mut logged = self.triggers.poll(&aliases).await?.into_iter();
        let backlog = |id: &&TableId| {
            let feed = feed(&mut self.feeds, id)?;
            let own = feed.logs.keys().zip(&mut logged);
            let own: Vec<_> =
                own.map(|(table, backlog)| backlog.map_err(|error| error.during(table))).collect();
            Ok(own.into_iter().sum::<Result<u64>>()?.max(feed.is_busy(&self.session).into()))
        };
        Ok(views.iter().map(backlog).collect())
    }

    async fn read(&mut self, id: &TableId, max_rows: usize) -> Result<Read> {
        match self.read_on(id, max_rows).await {
            // A refused statement is often the first sign of a new definition.
            Err(error) if error.kind == ErrorKind::Unexpected => {
                self.check(id, &mut Dictionary::default()).await?;
                match feed(&mut self.feeds, id)?.is_outdated() {
                    true => self.read_on(id, max_rows).await,
                    false => Err(error),
                }
            }
            outcome => outcome,
        }
    }

    async fn loadable_rows(&mut self, id: &TableId) -> Result<Option<u64>> {
        let mut main = self.copied.get(id).cloned();
        if self.feeds.contains_key(id) {
            self.check(id, &mut Dictionary::default()).await?;
            let feed = feed(&mut self.feeds, id)?;
            if feed.is_outdated() {
                return Ok(None);
            }
            main = feed.view.stand_in.as_ref().map(|main| main.schema.id.clone());
        }
        match main {
            Some(main) => catalog::row_count(&mut self.session.connection, &main).await.map(Some),
            None => Ok(Some(0)),
        }
    }

    async fn acknowledge(&mut self, id: &TableId, position: &Position) -> Result<()> {
        let committed = Place::parse(position)?;
        let Some(feed) =
            self.feeds.get(id).filter(|feed| feed.place.definition == committed.definition)
        else {
            return Ok(());
        };
        let logs = logs_of(id, &committed);
        let mut dropped = self.pins.insert(id.clone(), logs.clone()).unwrap_or_default();
        dropped.retain(|table, _| !logs.contains_key(table));
        for table in logs.keys() {
            let positions: Vec<_> = self.pins.values().filter_map(|pins| pins.get(table)).collect();
            if let Some(log) = feed.logs.get(&table.table) {
                self.triggers.acknowledge_all(&log.alias, &positions).await?;
            }
        }
        self.pin(id);
        self.release(dropped.into_keys().collect()).await
    }

    async fn locate(&mut self, _: &Position, _: &Rewind) -> Result<Position> {
        Err(Error::new(
            ErrorKind::Data,
            "A view cannot be rewound, as only its present rows can be read",
        )
        .remedy("Load it again."))
    }

    async fn mark(&mut self, id: &TableId) -> Result<Option<i64>> {
        // The feed keeps the latest mark, which lies behind all earlier ones.
        feed(&mut self.feeds, id)?.set_mark(&mut self.triggers).await.map(|()| Some(0))
    }

    async fn has_passed(&mut self, id: &TableId, _: i64) -> Result<bool> {
        feed(&mut self.feeds, id)?.has_passed(&mut self.triggers).await
    }

    /// Other views may need the triggers, so the stream ends at a mark.
    async fn finish(&mut self, id: &TableId) -> Result<()> {
        let feed = feed(&mut self.feeds, id)?;
        feed.set_mark(&mut self.triggers).await?;
        feed.finishing = true;
        Ok(())
    }

    async fn remove(&mut self, id: &TableId, _: bool) -> Result<()> {
        if !self.has_polled {
            return Err(Error::new(
                ErrorKind::Outdated,
                "Other views may need its triggers, and are yet to be opened",
            ));
        }
        self.close(id);
        let mut tables: BTreeSet<_> =
            self.pins.remove(id).unwrap_or_default().into_keys().collect();
        if let Ok(view) = Dictionary::default().capturable(&mut self.session, id).await? {
            tables.extend(view.tables());
        }
        self.release(tables).await
    }

    async fn heartbeat(&mut self) -> Result<()> {
        self.triggers.heartbeat().await
    }
}
