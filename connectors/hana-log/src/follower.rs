//! Reads the log once for all of a task's tables, and hands each its leads.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use spile_api::{ErrorKind, Response, Result, TableId};
use spile_hana::Connection;

use crate::feed::Feed;
use crate::redo::files::Places;
use crate::redo::reader::{Reader, Step};
use crate::redo::transactions::{Transactions, Watch};
use crate::sweep::Need;

/// Reading pauses while this many leads wait.
const MAX_LEADS: usize = 50_000;
/// A table that has not been read for this long no longer holds the log up.
const PATIENCE: Duration = Duration::from_secs(10);
const TURN: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);

pub type Feeds = BTreeMap<TableId, Feed>;

pub struct Follower {
    pub reader: Reader,
    transactions: Transactions,
    owners: HashMap<i64, (TableId, i64)>,
    /// A table has joined, so reading starts again at the earliest mark.
    pub must_seek: bool,
    /// Whether more is known to be at hand.
    pub behind: bool,
    /// All that was in the log at this moment has been read.
    pub through: Option<Instant>,
    /// Why the log cannot be read, and when to try again.
    pub trouble: Option<(String, Instant)>,
    /// Something that the catalog may explain has been read.
    pub wants_check: bool,
}

impl Follower {
    pub fn new(places: Places) -> Self {
        Self {
            reader: Reader::new(places),
            transactions: Transactions::default(),
            owners: HashMap::new(),
            must_seek: true,
            behind: false,
            through: None,
            trouble: None,
            wants_check: false,
        }
    }

    pub fn time_us(&self) -> i64 {
        self.transactions.time_us
    }

    pub fn watch(&mut self, feeds: &Feeds, markers: &[i64]) {
        self.transactions.watched =
            markers.iter().map(|container| (*container, Watch::Marker)).collect();
        self.owners.clear();
        for (table, feed) in feeds {
            if let Some(facts) = &feed.facts {
                let key = if feed.shape.has_surrogate_key() { &[][..] } else { &facts.key_ids };
                for &(container, partition) in &facts.containers {
                    self.transactions.watched.entry(container).or_insert(Watch::Table(key.into()));
                    self.owners.insert(container, (table.clone(), partition));
                }
            }
        }
    }

    /// A log that cannot be read leaves the tables to their sweeps.
    pub async fn advance(&mut self, connection: &mut Connection, feeds: &mut Feeds) -> Result<()> {
        if self.trouble.as_ref().is_none_or(|(_, retry)| Instant::now() >= *retry) {
            match self.read(connection, feeds).await {
                Ok(()) => self.trouble = None,
                Err(error)
                    if error.kind == ErrorKind::Gap
                        || error.kind.response() == Response::RestartTask =>
                {
                    return Err(error);
                }
                Err(error) => {
                    (self.behind, self.trouble) =
                        (false, Some((error.to_string(), Instant::now() + RETRY)))
                }
            }
        }
        feeds
            .values_mut()
            .filter(|_| self.trouble.is_some())
            .for_each(|feed| feed.schedule.ask(Need::Doubt, false));
        Ok(())
    }

    async fn read(&mut self, connection: &mut Connection, feeds: &mut Feeds) -> Result<()> {
        let (began, waiting) = (Instant::now(), |feeds: &Feeds| {
            feeds.values().map(|feed| feed.queue.len()).sum::<usize>()
        });
        if waiting(feeds) >= MAX_LEADS {
            feeds
                .values_mut()
                .filter(|feed| !feed.queue.is_empty() && feed.last_read.elapsed() > PATIENCE)
                .for_each(Feed::detach);
        }
        let Some(earliest) =
            feeds.values().filter(|feed| !feed.detached).map(|feed| feed.offset.mark.log).min()
        else {
            return Ok(());
        };
        if std::mem::take(&mut self.must_seek) {
            self.transactions.reset();
            self.reader.seek(earliest);
            (self.reader.history, self.through) =
                (feeds.values().find_map(|feed| feed.offset.history.clone()), None);
        }
        self.behind = true;
        while self.behind && began.elapsed() < TURN && waiting(feeds) < MAX_LEADS {
            let (transactions, asked) = (&mut self.transactions, Instant::now());
            let visit = |record: crate::redo::record::Record| {
                transactions.take(record);
                transactions.seek.is_none()
            };
            let step = self.reader.step(connection, visit).await?;
            self.hand_out(feeds);
            match &step {
                Step::Progress => self
                    .transactions
                    .seek
                    .take()
                    .into_iter()
                    .for_each(|position| self.reader.seek(position)),
                Step::Waiting => self.behind = false,
                Step::End => (self.behind, self.through) = (false, Some(asked)),
                Step::Skipped { from, to, reason } => {
                    self.transactions.reset();
                    for feed in feeds
                        .values_mut()
                        .filter(|feed| feed.offset.mark.log < *to && !feed.detached)
                    {
                        feed.remarks.gap = Some(format!(
                            "The log from position {from} to {to} {reason}, so a sweep finds its changes"
                        ));
                        feed.schedule.hurry(Need::Ids);
                    }
                }
            }
            let mark = self.transactions.mark(self.reader.scanner.position);
            for offset in feeds
                .values_mut()
                .filter(|feed| !feed.detached && feed.offset.mark.commit <= mark.commit)
                .map(|feed| &mut feed.offset)
            {
                offset.mark = mark;
                offset.history.clone_from(&self.reader.history);
                offset
                    .since_us
                    .take_if(|_| matches!(step, Step::End) && self.reader.places.online.is_some());
                offset.since_us.take_if(|since| *since <= self.transactions.time_us);
            }
        }
        Ok(())
    }

    fn hand_out(&mut self, feeds: &mut Feeds) {
        for (commit, hint) in self.transactions.released.drain(..) {
            let Some((table, partition)) = self.owners.get(&hint.container) else { continue };
            self.wants_check |=
                feeds.get_mut(table).is_some_and(|feed| feed.hear(commit, hint, *partition));
        }
        if let Some(what) = self.transactions.unreadable.take() {
            for feed in feeds.values_mut() {
                feed.remarks.note = Some(crate::unexpected(&format!("it holds {what}")));
                feed.schedule.ask(Need::Doubt, false);
            }
        }
    }
}
