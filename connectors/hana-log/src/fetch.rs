//! Asks HANA what the hinted rows are now. No value is taken from the log.

use std::collections::{BTreeMap, HashMap, HashSet};

use spile_api::{Event, Origin, Recall, Result, Row, Tag, Value, now_ns};
use spile_hana::sql::MAX_TUPLES;
use spile_hana::sql::load::TableRead;
use spile_hana::{Connection, PageSize, load, types};
use spile_state::key_bytes;

use crate::redo::transactions::{Commit, Kind};
use crate::session::Shape;
use crate::sweep::{bounds, by_row_id};

/// Row ids that follow each other.
#[derive(Clone, Copy)]
pub struct Run {
    pub partition: i64,
    pub kind: Kind,
    pub first: i64,
    pub count: i64,
}

#[derive(Clone, Copy)]
pub struct Lead {
    pub run: Run,
    /// For a sweep's finding, only its mark and `archiving` count.
    pub commit: Commit,
    pub swept: bool,
    pub resent: bool,
}

impl Lead {
    fn ids(&self) -> impl Iterator<Item = i64> + use<> {
        self.run.first..self.run.first + self.run.count
    }

    fn origin(&self, tag: Option<Tag>) -> Origin {
        let Commit { transaction, mark, time_us, archiving } = self.commit;
        Origin {
            time_ns: if self.swept { now_ns() } else { time_us.saturating_mul(1000) },
            batch: mark.commit,
            transaction: (!self.swept).then_some(transaction),
            archived: archiving && tag.is_none(),
            resent: self.resent,
            tags: Vec::from_iter(tag),
            ..Origin::default()
        }
    }
}

#[derive(Default)]
pub struct Fetched {
    pub events: Vec<Event>,
    /// Hints that HANA did not bear out: overtaken already, or not visible yet.
    pub unseen: Vec<Lead>,
    /// Hinted deletes of ids that the store does not have.
    pub unknown: Vec<Lead>,
    pub unannounced: u64,
}

pub struct Fetch<'a> {
    pub connection: &'a mut Connection,
    pub shape: &'a Shape,
    pub partitions: &'a [i64],
    pub store: &'a dyn Recall,
    pub size: PageSize,
    /// Of all reads so far.
    pub bytes: usize,
}

impl Fetch<'_> {
    /// Returns false if the rows outgrow a page.
    async fn read(&mut self, read: TableRead<'_>, mut visit: impl FnMut(Row, Tag)) -> Result<bool> {
        // HANA refuses a partition that has gone, and without one would show the ids of all others.
        if read.by_row_id && !self.partitions.contains(&read.partition.unwrap_or(0)) {
            return Ok(true);
        }
        let read = TableRead { tracked: true, ..read };
        // One more than can come, so that only their bytes can fill the page.
        let page = self
            .connection
            .page(&read.page(self.size.rows + 1), self.size.with_rows(self.size.rows + 1))
            .await?;
        for row in page.rows {
            self.bytes += row.iter().map(Value::size).sum::<usize>();
            if let (mut row, Some(tag)) = load::finish(&read, row)? {
                self.shape.complete(&mut row, tag);
                visit(row, tag);
            }
        }
        Ok(!page.full && self.bytes <= 2 * PageSize::MAX_BYTES)
    }

    /// `leads` name at most a page of ids. `None` if that is more than one and too many bytes.
    pub async fn rows(mut self, leads: &[Lead]) -> Result<Option<Fetched>> {
        let (schema, layout, lone) = (
            &self.shape.schema,
            &self.shape.layout,
            matches!(leads, [only] if only.run.count == 1),
        );
        let key_of = |row: &Row| key_bytes(schema.key.iter().map(|&index| &row[index]));
        let mut wanted = BTreeMap::<i64, Vec<i64>>::new();
        for lead in leads.iter().filter(|lead| lead.run.kind != Kind::Deleted) {
            wanted.entry(lead.run.partition).or_default().extend(lead.ids());
        }
        // A row that moves meanwhile can be read twice. The later read counts.
        let (mut rows, mut latest) = (HashMap::new(), HashMap::new());
        let mut whole = true;
        for (partition, mut ids) in wanted {
            ids.sort_unstable();
            ids.dedup();
            let mut keep = |row: Row, tag: Tag| {
                if ids.binary_search(&tag.number).is_ok() {
                    latest
                        .insert(key_of(&row), (tag.group, tag.number))
                        .and_then(|earlier| rows.remove(&earlier));
                    rows.insert((tag.group, tag.number), (row, tag));
                }
            };
            let is_dense = |ids: &[i64]| {
                (ids[ids.len() - 1] - ids[0]) < (2 * ids.len()).min(self.size.rows) as i64
            };
            let groups: Vec<_> = ids
                .chunks(if is_dense(&ids) { ids.len() } else { MAX_TUPLES })
                .map(|ids| (ids, is_dense(ids)))
                .collect();
            for (ids, dense) in groups {
                let (bounds, tuples): (_, Vec<_>) = (
                    bounds(&(ids[0]..=ids[ids.len() - 1])),
                    ids.iter().filter(|_| !dense).map(|id| vec![id.to_string()]).collect(),
                );
                let read = TableRead {
                    among: (!dense).then_some((&[], &tuples)),
                    ..by_row_id(layout, partition, &bounds)
                };
                whole = whole && self.read(read, &mut keep).await?;
            }
        }

        // A vanished id is a delete only if its key has gone too.
        let (mut vanished, mut keys) = (HashMap::new(), Vec::new());
        for Lead { run, .. } in leads.iter().filter(|lead| lead.run.kind == Kind::Deleted) {
            for held in self.store.held(
                &schema.id,
                run.partition,
                run.first..=run.first + run.count - 1,
                0,
                usize::MAX,
            )? {
                let bytes = key_bytes(&held.key);
                let parameters = held
                    .key
                    .iter()
                    .zip(&schema.key)
                    .map(|(value, &index)| types::parameter(value, schema.columns[index].kind));
                keys.extend(
                    parameters.collect::<Option<Vec<_>>>().filter(|_| !latest.contains_key(&bytes)),
                );
                vanished
                    .entry((run.partition, held.tag.number))
                    .or_insert_with(Vec::new)
                    .push((held.key, bytes));
            }
        }
        let mut successors = HashMap::new();
        if self.shape.has_surrogate_key() {
            keys.sort();
            for group in keys.chunk_by(|a, b| a[0] == b[0]).flat_map(|keys| keys.chunks(MAX_TUPLES))
            {
                let (ids, bounds): (Vec<_>, _) =
                    (group.iter().map(|key| key[1..].to_vec()).collect(), bounds(&(0..=i64::MAX)));
                let read = TableRead {
                    among: Some((&[], &ids)),
                    ..by_row_id(layout, group[0][0].parse().unwrap_or(0), &bounds)
                };
                whole = whole
                    && self
                        .read(read, |row, tag| drop(successors.insert(key_of(&row), (row, tag))))
                        .await?;
            }
        } else {
            for group in keys.chunks(MAX_TUPLES) {
                let read = TableRead { among: Some((&schema.key, group)), ..TableRead::of(layout) };
                whole = whole
                    && self
                        .read(read, |row, tag| drop(successors.insert(key_of(&row), (row, tag))))
                        .await?;
            }
        }
        if !whole && !lone {
            return Ok(None);
        }

        let (mut fetched, mut done) = (Fetched::default(), HashSet::new());
        for lead in leads {
            let Run { partition, kind, first, count } = lead.run;
            let known = if lead.swept && kind != Kind::Deleted {
                self.store.tags(&schema.id, partition, first..=first + count - 1)?
            } else {
                Vec::new()
            };
            for id in lead.ids().filter(|id| done.insert((partition, *id, kind == Kind::Deleted))) {
                let alone = Lead { run: Run { first: id, count: 1, ..lead.run }, ..*lead };
                if kind != Kind::Deleted {
                    let Some((row, tag)) = rows.remove(&(partition, id)) else {
                        fetched.unseen.extend((!lead.swept).then_some(alone));
                        continue;
                    };
                    fetched.unannounced +=
                        u64::from(lead.swept && known.binary_search(&tag).is_err());
                    fetched.events.push(Event::present(row, lead.origin(Some(tag))));
                    continue;
                }
                let Some(held) = vanished.remove(&(partition, id)) else {
                    fetched.unknown.extend((!lead.swept).then_some(alone));
                    continue;
                };
                for (key, bytes) in held {
                    if latest.insert(bytes.clone(), (partition, id)).is_some() {
                        continue;
                    }
                    fetched.unannounced += u64::from(lead.swept);
                    fetched.events.push(match successors.remove(&bytes) {
                        // If it has changed partitions too, the sweep of its new one corrects this.
                        Some((row, tag)) => {
                            fetched
                                .unseen
                                .extend((!lead.swept && tag.number == id).then_some(alone));
                            Event::present(row, lead.origin(Some(Tag { group: partition, ..tag })))
                        }
                        None => Event::absent(schema, key, lead.origin(None)),
                    });
                }
            }
        }
        Ok(Some(fetched))
    }
}
