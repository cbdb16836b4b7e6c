//! Moves through the log: along the online segments, and through backups where those are gone.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spile_api::{Error, ErrorKind, Result};
use spile_hana::Connection;
use tokio::task::JoinSet;

use super::backup::{self, Flaw};
use super::files::{Backup, Places, Stretch, blocking, unreadable};
use super::record::{Record, Scanner};

/// An idle log is asked often, so reads start small.
const WINDOW_BYTES: std::ops::RangeInclusive<usize> = 32 << 10..=1 << 20;
/// A segment's last buffer is padded by less than this many positions.
const PADDING: i64 = 64;
const BACKUP_POLL: Duration = Duration::from_millis(500);
/// Most of a restore through an agent happens in the background.
const FETCH_WAIT: Duration = Duration::from_millis(200);

pub enum Step {
    /// More may follow at once.
    Progress,
    /// There is more, but it is not at hand yet.
    Waiting,
    End,
    /// These positions cannot be read, for this reason.
    Skipped {
        from: i64,
        to: i64,
        reason: String,
    },
}

pub struct Reader {
    pub places: Places,
    pub scanner: Scanner,
    /// Of the database history that the backups so far belong to.
    pub history: Option<String>,
    stretch: Option<Stretch>,
    window: Vec<u8>,
    window_bytes: usize,
    fetching: JoinSet<(Backup, Result<Option<File>>)>,
    next_listing: Instant,
}

impl Reader {
    pub fn new(places: Places) -> Self {
        let window_bytes = *WINDOW_BYTES.start();
        Self {
            places,
            scanner: Scanner::default(),
            history: None,
            stretch: None,
            window: Vec::new(),
            window_bytes,
            fetching: JoinSet::new(),
            next_listing: Instant::now(),
        }
    }

    pub fn seek(&mut self, position: i64) {
        self.stretch.take_if(|stretch| {
            position < stretch.first || stretch.last.is_some_and(|last| position >= last)
        });
        (self.scanner, self.fetching, self.next_listing) =
            (Scanner::at(position), JoinSet::new(), Instant::now());
    }

    /// Visits the next records, until `visit` returns false.
    pub async fn step(
        &mut self,
        connection: &mut Connection,
        mut visit: impl FnMut(Record) -> bool,
    ) -> Result<Step> {
        if self.scan(&mut visit).await? {
            return Ok(Step::Progress);
        }
        let (segments, position) = (self.places.segments().await?, self.scanner.position);
        let holder = segments.iter().rfind(|segment| segment.first <= position);
        let next = segments.iter().find(|segment| segment.first > position);
        let was_on_it = holder.zip(self.stretch.as_ref()).is_some_and(|(holder, stretch)| {
            holder.first == stretch.first && stretch.last.is_none()
        });
        let ended_backup =
            self.stretch.take().and_then(|stretch| stretch.last.filter(|last| *last > position));
        if let Some(last) = ended_backup {
            return Ok(self.skip_padding(last));
        }
        self.stretch = holder.cloned();
        // The holder may have grown just before the next one began, so it is read once more.
        if holder.is_some() && (next.is_some() || !was_on_it) && self.scan(&mut visit).await? {
            return Ok(Step::Progress);
        }
        match next {
            Some(next) if position == 0 || next.first - position < PADDING => {
                Ok(self.skip_padding(next.first))
            }
            None if holder.is_some() => Ok(Step::End),
            next => self.turn_to_backups(connection, next.map(|next| next.first)).await,
        }
    }

    /// Returns whether it has moved.
    async fn scan(&mut self, visit: &mut impl FnMut(Record) -> bool) -> Result<bool> {
        let (Some(stretch), start) = (self.stretch.clone(), self.scanner.position) else {
            return Ok(false);
        };
        let (mut window, bytes) = (std::mem::take(&mut self.window), self.window_bytes);
        self.window =
            blocking(move || stretch.read(start, bytes, &mut window).map(|()| window)).await?;
        while self.scanner.next(&self.window, start).is_some_and(&mut *visit) {}
        let used = (self.scanner.position - start) as usize * super::record::SLOT;
        self.window_bytes = (4 * used.min(bytes)).clamp(*WINDOW_BYTES.start(), *WINDOW_BYTES.end());
        Ok(used > 0)
    }

    fn skip(&mut self, to: i64, reason: String) -> Step {
        let from = self.scanner.position;
        self.seek(to);
        if from == 0 { Step::Progress } else { Step::Skipped { from, to, reason } }
    }

    fn skip_padding(&mut self, to: i64) -> Step {
        if to - self.scanner.position < PADDING && !self.scanner.is_within_buffer() {
            self.seek(to);
            return Step::Progress;
        }
        self.skip(to, "is damaged, or has a layout that Spile does not know".into())
    }

    /// `online` is where the segments begin that are still there.
    async fn turn_to_backups(
        &mut self,
        connection: &mut Connection,
        online: Option<i64>,
    ) -> Result<Step> {
        let expired = || "has expired".to_owned();
        if self.fetching.is_empty() {
            if Instant::now() < self.next_listing {
                return Ok(Step::End);
            }
            let (position, began) = (self.scanner.position, Instant::now());
            let backup = self.places.backup(connection, Some(position)).await?;
            match (
                backup.filter(|backup| online.is_none_or(|online| backup.first < online)),
                online,
            ) {
                (Some(backup), _) if backup.first > position => {
                    return Ok(self.skip(backup.first, expired()));
                }
                (Some(backup), _) => {
                    let file = self.places.fetch(backup.clone());
                    self.fetching.spawn(async move { (backup, file.await) });
                }
                (None, Some(online)) => return Ok(self.skip(online, expired())),
                (None, None) => {
                    self.next_listing = Instant::now() + BACKUP_POLL.max(20 * began.elapsed());
                    return Ok(Step::End);
                }
            }
        }
        let Ok(Some(Ok((backup, file)))) =
            tokio::time::timeout(FETCH_WAIT, self.fetching.join_next()).await
        else {
            return Ok(Step::Waiting);
        };
        let (Some(file), Backup { first, last, path, .. }) = (file?.map(Arc::new), backup) else {
            let last = self
                .places
                .backup(connection, Some(self.scanner.position))
                .await?
                .map(|backup| backup.last);
            return Ok(last.map_or(Step::Progress, |last| self.skip(last, expired())));
        };
        let stretch = Stretch { file, path, offset: backup::HEADER_BYTES, first, last: Some(last) };
        let examined = stretch.clone();
        match blocking(move || {
            backup::examine(&examined.file, last - first)
                .map_err(|error| unreadable(&examined.path, error))
        })
        .await?
        {
            Ok(history) if *self.history.get_or_insert(history.clone()) != history => {
                let cause = format!(
                    "{} belongs to another database history than the earlier backups",
                    stretch.path.display()
                );
                return Err(Error::new(ErrorKind::Gap, cause));
            }
            Ok(_) => self.stretch = Some(stretch),
            // It is still being copied, unless a later one is there.
            Err(Flaw::Short)
                if online.is_none()
                    && self.places.backup(connection, Some(last)).await?.is_none() =>
            {
                self.next_listing = Instant::now() + BACKUP_POLL;
                return Ok(Step::End);
            }
            Err(Flaw::Short) => {
                return Ok(self.skip(last, "is in a backup that was cut short".into()));
            }
            Err(Flaw::Unreadable(reason)) => {
                return Ok(self.skip(last, format!("is in a backup that {reason}")));
            }
        }
        Ok(Step::Progress)
    }
}
