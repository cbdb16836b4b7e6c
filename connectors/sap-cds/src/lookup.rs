//! Finds the rows that a page of logged keys concerns, one bounded step at a time.
//!
//! The view shows the rows that have the keys now. The row store knows those that had them. Only a
//! read by the view's own key can show that a row has gone.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::ops::RangeInclusive;

use spile_api::{Event, Origin, Recall, Result, Row, Schema, Value, text};
use spile_hana::load::{fetch, finish};
use spile_hana::sql::MAX_TUPLES;
use spile_hana::sql::load::TableRead;
use spile_hana::sql::range::{Bound, Range};
use spile_hana::{PageSize, types};

use crate::session::Session;
use crate::view::{Route, View, tag_number};

/// Past this, rows that were seen are read by key once more.
const SEEN_BYTES: usize = 8 << 20;

type Client = Option<String>;

enum Step {
    /// Reads the rows that have these values in a route's elements, or that meet a condition.
    Search {
        client: Client,
        among: Option<(usize, Vec<Vec<String>>)>,
        condition: Option<String>,
        after: Option<Bound>,
    },
    /// Asks the row store for the rows under these tags, of the first only after an entry.
    Recall { group: i64, numbers: VecDeque<RangeInclusive<i64>>, after: i64 },
    /// Reads rows by key. Those that are not there have gone.
    Read { client: Client, keys: BTreeMap<Vec<String>, Vec<Value>> },
}

#[derive(Default)]
pub struct Lookup {
    steps: VecDeque<Step>,
    /// The keys that searches have returned.
    seen: HashSet<Vec<String>>,
    seen_bytes: usize,
    origin: Origin,
}

/// A logged key that HANA would not take back as a parameter.
pub struct Unsendable;

/// The values that a logged row gives a route's elements. `None` if no row can have them.
fn element_values(
    view: &View,
    route: &Route,
    log: &Schema,
    row: &Row,
) -> Result<Option<Vec<Value>>, Unsendable> {
    let mut values = Vec::new();
    for (name, &element) in route.columns.iter().zip(&route.elements) {
        let index = log.columns.iter().position(|column| column.name == *name).ok_or(Unsendable)?;
        let parameter = types::parameter(&row[index], log.columns[index].kind).ok_or(Unsendable)?;
        let element = &view.schema.columns[element];
        let fits = |value: &Value| {
            value.as_text().is_none_or(|text| {
                element.length.is_none_or(|length| text.chars().count() <= length as usize)
            })
        };
        let Some(value) = text::value(&parameter, element.kind).filter(fits) else {
            return Ok(None);
        };
        values.push(value);
    }
    Ok(Some(values))
}

impl Lookup {
    /// For a page of one table's log.
    pub fn of_log(view: &View, log: &Schema, events: &[Event]) -> Result<Self, Unsendable> {
        let time_ns = events.last().map_or(0, |event| event.origin.time_ns);
        let mut this = Self { origin: Origin { time_ns, ..Origin::default() }, ..Self::default() };
        let routes = view.routes.iter().enumerate().filter(|(_, route)| route.table == log.id);
        for ((group, route), client) in
            routes.flat_map(|route| view.clients.iter().map(move |client| (route, client)))
        {
            let logged_client =
                log.columns.iter().position(|column| route.client.as_ref() == Some(&column.name));
            let is_own = |row: &&Row| {
                logged_client
                    .zip(client.as_ref())
                    .is_none_or(|(index, client)| row[index].is_text(client))
            };
            let mut found = Vec::new();
            for row in events.iter().map(|event| event.change.row()).filter(is_own) {
                found.extend(element_values(view, route, log, row)?);
            }
            if route.by_key {
                let key = |values: Vec<Value>| {
                    let part =
                        |index| match route.elements.iter().position(|element| element == index) {
                            Some(place) => values[place].clone(),
                            None => client
                                .as_ref()
                                .map_or(Value::Null, |client| Value::Text(client.into())),
                        };
                    view.schema.key.iter().map(part).collect()
                };
                let reads = this.reads(view, found.into_iter().map(key));
                this.steps.extend(reads);
                continue;
            }
            let tuples: BTreeSet<_> = found
                .iter()
                .filter_map(|values| view.tuple(&route.elements, values.iter()))
                .collect();
            for tuples in Vec::from_iter(tuples).chunks(MAX_TUPLES) {
                let numbers = tuples.iter().map(|tuple| tag_number(client.as_deref(), tuple));
                let among = Some((group, tuples.to_vec()));
                this.steps.extend([
                    Step::Search { client: client.clone(), among, condition: None, after: None },
                    Step::Recall {
                        group: group as i64,
                        numbers: numbers.map(|number| number..=number).collect(),
                        after: 0,
                    },
                ]);
            }
        }
        Ok(this)
    }

    /// For the rows that meet a condition, and then for those under the `watched` tags.
    pub fn of_condition(
        view: &View,
        condition: String,
        watched: Option<RangeInclusive<i64>>,
    ) -> Self {
        let search = |client: &Client| Step::Search {
            client: client.clone(),
            among: None,
            condition: Some(condition.clone()),
            after: None,
        };
        let recall =
            watched.map(|numbers| Step::Recall { group: 0, numbers: [numbers].into(), after: 0 });
        let origin = Origin { time_ns: spile_api::now_ns(), ..Origin::default() };
        Self {
            steps: view.clients.iter().map(search).chain(recall).collect(),
            origin,
            ..Self::default()
        }
    }

    pub fn is_done(&self) -> bool {
        self.steps.is_empty()
    }

    /// Each key is read under its own client, as under another it would seem to have gone.
    fn reads(&self, view: &View, keys: impl Iterator<Item = Vec<Value>>) -> Vec<Step> {
        let mut batches = BTreeMap::<&Client, Vec<BTreeMap<_, _>>>::new();
        for key in keys {
            let is_own = |client: &&Client| {
                view.client_column.is_none() || client.as_deref() == key[0].as_text()
            };
            let tuple =
                view.tuple(&view.schema.key, key.iter()).filter(|tuple| !self.seen.contains(tuple));
            if let Some((client, tuple)) = view.clients.iter().find(is_own).zip(tuple) {
                let batches = batches.entry(client).or_default();
                let mut batch = batches.pop_if(|last| last.len() < MAX_TUPLES).unwrap_or_default();
                batch.insert(tuple, key);
                batches.push(batch);
            }
        }
        let steps = batches.into_iter().flat_map(|(client, batches)| {
            batches.into_iter().map(|keys| Step::Read { client: client.clone(), keys })
        });
        steps.collect()
    }

    /// Takes one step. After an error, the same one is next.
    pub async fn advance(
        &mut self,
        session: &mut Session,
        view: &View,
        store: &dyn Recall,
        max_rows: usize,
    ) -> Result<Vec<Event>> {
        let (schema, origin) = (&view.schema, self.origin.clone());
        let key_of =
            |row: &Row| view.tuple(&schema.key, schema.key.iter().map(|&index| &row[index]));
        let present = |client: &Client, row: Row| {
            let tags = view.tags(client.as_deref(), &row);
            Event::present(row, Origin { tags, ..origin.clone() })
        };
        let (mut events, mut reads) = (Vec::new(), Vec::new());
        let is_finished = match self.steps.front_mut() {
            None => false,
            Some(Step::Search { client, among, condition, after }) => {
                let read = TableRead {
                    among: among
                        .as_ref()
                        .map(|(route, tuples)| (&view.routes[*route].elements[..], &tuples[..])),
                    range: Range { after: after.as_ref(), up_to: None },
                    ..TableRead::of(&view.layout)
                };
                let (rows, end) =
                    page(session, view, client, read, condition.clone(), max_rows).await?;
                for row in rows {
                    if let Some(key) = key_of(&row).filter(|_| self.seen_bytes < SEEN_BYTES) {
                        self.seen_bytes += key
                            .iter()
                            .map(|part| part.len() + 2 * size_of::<String>())
                            .sum::<usize>();
                        self.seen.insert(key);
                    }
                    events.push(present(client, row));
                }
                *after = end;
                after.is_none()
            }
            Some(Step::Read { client, keys }) => {
                let key_count = keys.len();
                let tuples: Vec<_> = keys.keys().take(max_rows).cloned().collect();
                let read = TableRead {
                    among: Some((&schema.key, &tuples)),
                    ..TableRead::of(&view.layout)
                };
                let (rows, end) = page(session, view, client, read, None, usize::MAX).await?;
                for row in rows {
                    key_of(&row).and_then(|key| keys.remove(&key));
                    events.push(present(client, row));
                }
                if end.is_none() {
                    let gone = tuples.iter().filter_map(|tuple| keys.remove(tuple));
                    events.extend(gone.map(|key| Event::absent(schema, key, origin.clone())));
                } else if keys.len() == key_count {
                    return Err(crate::view::ambiguous_key());
                }
                keys.is_empty()
            }
            Some(Step::Recall { group, numbers, after }) => {
                let (mut rest, mut entry, mut keys) = (numbers.clone(), *after, Vec::new());
                while let Some(range) = rest.pop_front_if(|_| keys.len() < MAX_TUPLES) {
                    let held = store.held(&schema.id, *group, range.clone(), entry, MAX_TUPLES)?;
                    let last = held.last().filter(|_| held.len() == MAX_TUPLES);
                    entry = last.map_or(0, |last| last.entry);
                    last.inspect(|last| rest.push_front(last.tag.number..=*range.end()));
                    keys.extend(held.into_iter().map(|held| held.key));
                }
                let is_finished = rest.is_empty();
                (*numbers, *after) = (rest, entry);
                reads = self.reads(view, keys.into_iter());
                is_finished
            }
        };
        self.steps.pop_front_if(|_| is_finished);
        reads.into_iter().for_each(|read| self.steps.push_front(read));
        Ok(events)
    }
}

/// The first of a client's rows, and where they go on if more may follow.
async fn page(
    session: &mut Session,
    view: &View,
    client: &Client,
    read: TableRead<'_>,
    condition: Option<String>,
    max_rows: usize,
) -> Result<(Vec<Row>, Option<Bound>)> {
    let filter = view.condition(client.as_deref(), condition);
    let read = TableRead { filter: filter.as_deref(), ..read };
    session.enter(client.as_deref()).await?;
    let size = PageSize::of(&view.schema.columns, 1, max_rows);
    let (rows, end) = fetch(&mut session.connection, &read, size).await?;
    session.confirm().await?;
    let rows = rows.into_iter().map(|row| Ok(finish(&read, row)?.0)).collect::<Result<Vec<_>>>()?;
    view.ensure_unique(rows.iter())?;
    Ok((rows, end))
}
