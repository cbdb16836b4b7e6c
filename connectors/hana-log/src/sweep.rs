//! Proves that nothing was missed: compares digests of row-id ranges, computed by HANA, with the
//! row store's, and lists the ids where they differ.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use spile_api::{Digest, Recall, Result, Row};
use spile_hana::Connection;
use spile_hana::layout::Layout;
use spile_hana::sql::load::TableRead;
use spile_hana::sql::range::{Bound, Range};

use crate::fetch::Run;
use crate::redo::transactions::Kind;
use crate::settings::{LogSettings, LogSource};

const BUCKET: i64 = 1024;
/// The ids that one statement covers, so that none runs for long.
const SPAN: i64 = 2048 * BUCKET;
const HASHED_SPAN: i64 = 128 * BUCKET;
const LISTED_BUCKETS: i64 = 32;

/// A range of row ids, as a read takes it.
pub fn bounds(ids: &RangeInclusive<i64>) -> [Bound; 2] {
    [ids.start() - 1, *ids.end()].map(|id| vec![Some(id.to_string())])
}

pub fn by_row_id<'a>(
    layout: &'a Layout,
    partition: i64,
    [after, up_to]: &'a [Bound; 2],
) -> TableRead<'a> {
    let range = Range { after: Some(after), up_to: Some(up_to) };
    TableRead {
        partition: Some(partition).filter(|number| *number > 0),
        by_row_id: true,
        range,
        ..TableRead::of(layout)
    }
}

pub struct Sweep {
    /// Whether it compares values too, not only ids.
    pub hashed: bool,
    /// Whether nothing had asked for it.
    pub routine: bool,
    /// Whether the deletes that it finds may be an archiving run's.
    pub archiving: bool,
    pub started: Instant,
    partition: i64,
    from: i64,
    /// The starts of the buckets that differ.
    suspects: VecDeque<i64>,
}

impl Sweep {
    /// One or two statements' worth of findings. `None` at the end.
    pub async fn step(
        &mut self,
        connection: &mut Connection,
        layout: &Layout,
        partitions: &[i64],
        store: &dyn Recall,
    ) -> Result<Option<Vec<Run>>> {
        let (table, partition, hashed) = (&layout.schema.id, self.partition, self.hashed);
        let mut ask =
            async |ids: &RangeInclusive<i64>,
                   statement: fn(&TableRead) -> spile_hana::sql::Statement| {
                if !partitions.contains(&partition) {
                    return Ok(Vec::new());
                }
                connection
                    .query(&statement(&TableRead {
                        tracked: hashed,
                        ..by_row_id(layout, partition, &bounds(ids))
                    }))
                    .await
            };
        let number = |row: &Row, column: usize| row[column].as_int().unwrap_or_default();
        let weight = |weight: i64| if hashed { weight } else { 0 };

        if let Some(&start) = self.suspects.front() {
            let adjoining = self
                .suspects
                .iter()
                .zip(0..LISTED_BUCKETS)
                .take_while(|(bucket, index)| **bucket == start + index * BUCKET)
                .count();
            let ids = start..=start + adjoining as i64 * BUCKET - 1;
            let mut present: BTreeMap<_, _> = ask(&ids, |read| read.row_ids())
                .await?
                .iter()
                .map(|row| (number(row, 0), number(row, 1)))
                .collect();
            let mut vanished = Vec::new();
            for tag in store.tags(table, partition, ids)? {
                match present.get(&tag.number) {
                    Some(hash) if *hash == weight(tag.weight) => drop(present.remove(&tag.number)),
                    // An id with other values may have another key too.
                    _ => vanished.push(tag.number),
                }
            }
            vanished.dedup();
            self.suspects.drain(..adjoining);
            let runs = |kind, ids: Vec<i64>| {
                ids.chunk_by(|id, next| id + 1 == *next)
                    .map(|run| Run { partition, kind, first: run[0], count: run.len() as i64 })
                    .collect::<Vec<_>>()
            };
            return Ok(Some(
                [runs(Kind::Deleted, vanished), runs(Kind::Written, present.into_keys().collect())]
                    .concat(),
            ));
        }

        let lowest = ask(&(self.from..=i64::MAX), |read| read.lowest_row_id())
            .await?
            .first()
            .and_then(|row| row[0].as_int());
        let held = store.next_tag(table, partition, self.from)?;
        let Some(lowest) = lowest
            .into_iter()
            .chain(held.filter(|tag| tag.group == partition).map(|tag| tag.number))
            .min()
        else {
            let later = partitions
                .iter()
                .copied()
                .filter(|other| *other > partition)
                .chain(held.map(|tag| tag.group));
            return Ok(later.min().map(|next| {
                (self.partition, self.from) = (next, 0);
                Vec::new()
            }));
        };
        let start = lowest - lowest % BUCKET;
        let ids = start..=start + if hashed { HASHED_SPAN } else { SPAN } - 1;
        let digest = |row: &Row| {
            (
                number(row, 0),
                Digest {
                    start: number(row, 0),
                    rows: number(row, 1),
                    squares: number(row, 2),
                    weights: number(row, 3),
                },
            )
        };
        let mut differing: BTreeMap<_, _> =
            ask(&ids, |read| read.digests(BUCKET)).await?.iter().map(digest).collect();
        for held in store.digests(table, partition, ids.clone(), BUCKET)? {
            if differing.insert(held.start, held)
                == Some(Digest { weights: weight(held.weights), ..held })
            {
                differing.remove(&held.start);
            }
        }
        (self.suspects, self.from) = (differing.into_keys().collect(), ids.end() + 1);
        Ok(Some(Vec::new()))
    }
}

/// Why a sweep is wanted, from the weakest reason to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Routine,
    /// Some table may have changed unseen. This one is swept if its counters have moved.
    Doubt,
    Ids,
    /// Row ids may have been given out anew.
    Values,
}

/// When a table is swept.
pub struct Schedule {
    need: Need,
    /// Whether an archiving run has deleted rows that the next sweep is to find.
    pub archiving: bool,
    last: Option<Instant>,
    counter: Option<i64>,
    /// A transaction can commit long after it has moved the counters, so a quiet table is still
    /// swept, ever more rarely.
    recheck: (Instant, Duration),
}

impl Schedule {
    pub fn new(need: Need) -> Self {
        Self {
            need,
            archiving: false,
            last: None,
            counter: None,
            recheck: (Instant::now(), Duration::ZERO),
        }
    }

    pub fn ask(&mut self, need: Need, archiving: bool) {
        (self.need, self.archiving) = (self.need.max(need), self.archiving || archiving);
    }

    /// Whatever the interval.
    pub fn hurry(&mut self, need: Need) {
        (self.need, self.last) = (self.need.max(need), None);
    }

    fn interval(&self, settings: &LogSettings) -> Duration {
        let asked = self.need > Need::Routine || settings.source == LogSource::Absent;
        if asked {
            settings.sweep_interval.0
        } else {
            settings.safety_interval.0.max(settings.sweep_interval.0)
        }
    }

    pub fn is_due(&self, settings: &LogSettings) -> bool {
        self.last.is_none_or(|last| last.elapsed() >= self.interval(settings))
    }

    /// For a table that is due. `counter` is `None` if HANA does not show it.
    pub fn start(
        &mut self,
        settings: &LogSettings,
        counter: Option<i64>,
        trusts_ids: bool,
    ) -> Option<Sweep> {
        let (now, quiet, interval) =
            (Instant::now(), counter.is_some() && counter == self.counter, self.interval(settings));
        self.last = Some(now);
        if quiet && self.need <= Need::Doubt && now < self.recheck.0 {
            self.need = Need::Routine;
            return None;
        }
        let wait = if quiet {
            (4 * self.recheck.1).clamp(interval, settings.full_interval.0.max(interval))
        } else {
            interval
        };
        (self.counter, self.recheck) = (counter, (now + wait, wait));
        let (need, archiving) =
            (std::mem::replace(&mut self.need, Need::Routine), std::mem::take(&mut self.archiving));
        let hashed = need == Need::Values || !trusts_ids;
        Some(Sweep {
            hashed,
            routine: need == Need::Routine,
            archiving,
            started: now,
            partition: 0,
            from: 0,
            suspects: VecDeque::new(),
        })
    }
}
