//! Checks that each key's events in a topic form an unbroken chain: the first is a read or a
//! create, and every later `before` equals the `after` ahead of it.
//!
//! It reads only the messages, as any consumer would, and shares no code with what wrote them.
//! Every exception, such as a reload or DDL, is a violation unless [`Expectations`] declares it.

mod event;
mod rows;
mod tail;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

pub use event::{Image, Link};
use rdkafka::Message;
pub use rows::{Rows, TextRow};
pub use tail::Tail;

/// How a new value of `source.chain` begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainStart {
    /// With a read of every row, and a delete of every other key.
    Snapshot,
    /// Without reads, as after a rewind. A key's first event need not follow from its last.
    Midstream,
}

/// The exceptions that a test declares.
pub struct Expectations {
    /// One for each chain that has not begun yet, in order. The default is one snapshot.
    pub chain_starts: VecDeque<ChainStart>,
    /// Further snapshots may begin, as when commands are random.
    pub allows_more_chains: bool,
    /// Of those further chains, this many may begin midstream instead.
    pub rewind_allowance: usize,
    /// DDL adds or drops these, so an image may lack them.
    pub changing_columns: BTreeSet<String>,
    /// A snapshot may replace the key's columns. Rows under an earlier key then do not count.
    pub allows_key_changes: bool,
    /// A read within a chain may repeat or replace a row.
    pub allows_incremental_reads: bool,
    /// Only keys are recorded, so updates are coalesced and only the final rows are checked.
    pub is_coalesced: bool,
}

impl Default for Expectations {
    fn default() -> Self {
        Self {
            chain_starts: [ChainStart::Snapshot].into(),
            allows_more_chains: false,
            rewind_allowance: 0,
            changing_columns: BTreeSet::new(),
            allows_key_changes: false,
            allows_incremental_reads: false,
            is_coalesced: false,
        }
    }
}

/// An event that does not follow from the ones before it.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    /// The event's `source.chain`.
    pub chain: u64,
    pub description: String,
}

/// What is known of one value of `source.chain`.
#[derive(Default)]
struct ChainState {
    /// `None` for an undeclared chain until one of its events decides it.
    start: Option<ChainStart>,
    has_reads: bool,
}

struct KeyState {
    /// `None` after a delete.
    image: Option<Image>,
    chain: u64,
}

/// What a consumer of one table's topic holds.
#[derive(Default)]
pub struct Chain {
    pub expected: Expectations,
    keyed: HashMap<Vec<u8>, KeyState>,
    /// For a table without a key: each row by its JSON text, and how often it is there.
    unkeyed: HashMap<String, (Image, usize)>,
    chains: BTreeMap<u64, ChainState>,
    /// Those of the last snapshot.
    key_columns: Option<Vec<String>>,
    /// Records are ordered only within a partition, so each has its own current chain.
    partition_chains: HashMap<i32, u64>,
    /// The highest `source.chain` so far.
    pub number: u64,
    pub reads: usize,
    pub changes: usize,
    pub violations: Vec<Violation>,
}

impl Chain {
    /// Takes the topic's next record, and returns it parsed unless it is a tombstone.
    pub fn follow(&mut self, record: &impl Message) -> Option<Link> {
        let (partition, key) = (record.partition(), record.key());
        let outcome = match record.payload() {
            Some(value) => Link::parse(value)
                .and_then(|link| self.apply_event(partition, key, &link).map(|()| Some(link))),
            None if key.is_some_and(|key| self.get_image(key).is_none()) => Ok(None),
            None => Err("a tombstone for a row that exists".into()),
        };
        outcome.unwrap_or_else(|reason| {
            let chain = self.partition_chains.get(&partition).copied().unwrap_or(self.number);
            self.violations.push(create_violation(chain, key, &reason));
            None
        })
    }

    fn get_image(&self, key: &[u8]) -> Option<&Image> {
        self.keyed.get(key)?.image.as_ref()
    }

    fn apply_event(
        &mut self,
        partition: i32,
        key: Option<&[u8]>,
        link: &Link,
    ) -> Result<(), String> {
        let Link { operation, chain, incremental, before, after } = link;
        let partition_chain = self.partition_chains.entry(partition).or_default();
        if chain < partition_chain {
            return Err(format!("chain {chain} comes after chain {partition_chain}"));
        }
        *partition_chain = *chain;
        self.enter_chain(key, link);
        match (operation, before, after) {
            ('r', None, Some(_)) => self.reads += 1,
            ('c', None, Some(_)) | ('u', Some(_), Some(_)) | ('d', Some(_), None) => {
                self.changes += 1
            }
            ('u', None, Some(_)) if self.expected.is_coalesced => self.changes += 1,
            _ => return Err(format!("the images do not fit the operation {operation}")),
        }
        if *incremental && !self.expected.allows_incremental_reads {
            let reason = "an incremental read that the test has not declared";
            self.violations.push(create_violation(*chain, key, reason));
        }
        let Some(key) = key else { return self.apply_unkeyed_event(link) };
        let previous =
            self.keyed.insert(key.into(), KeyState { image: after.clone(), chain: *chain });
        if *incremental || self.expected.is_coalesced {
            return Ok(());
        }
        let is_first = previous.as_ref().is_none_or(|previous| previous.chain != *chain);
        let previous_image = previous.and_then(|previous| previous.image);
        let is_linked = match (&previous_image, before) {
            (Some(previous_image), Some(before)) => self.compare_images(previous_image, before),
            (previous_image, before) => previous_image.is_none() && before.is_none(),
        };
        let describe =
            || format!("{operation} expects {before:?}, but the chain holds {previous_image:?}");
        if !is_first {
            return if is_linked { Ok(()) } else { Err(describe()) };
        }
        let reason = match operation {
            'r' => return Ok(()),
            'u' => format!("the snapshot has not read this key: {}", describe()),
            _ if is_linked => return Ok(()),
            _ => describe(),
        };
        let state = self.chains.get_mut(chain).expect("the chain was entered");
        if state.start.is_none() && self.expected.rewind_allowance > 0 {
            self.expected.rewind_allowance -= 1;
            state.start = Some(ChainStart::Midstream);
        }
        if state.start == Some(ChainStart::Midstream) { Ok(()) } else { Err(reason) }
    }

    fn apply_unkeyed_event(&mut self, link: &Link) -> Result<(), String> {
        let get_identity =
            |image: &Image| serde_json::json!(BTreeMap::from_iter(image)).to_string();
        if let Some(before) = &link.before {
            let row = self.unkeyed.get_mut(&get_identity(before)).filter(|(_, count)| *count > 0);
            let missing = || format!("{} of {before:?}, which is not there", link.operation);
            row.ok_or_else(missing)?.1 -= 1;
        }
        if let Some(after) = &link.after {
            self.unkeyed.entry(get_identity(after)).or_insert_with(|| (after.clone(), 0)).1 += 1;
        }
        Ok(())
    }

    /// Matches a new chain with its declaration, and notices the first read of a snapshot.
    fn enter_chain(&mut self, key: Option<&[u8]>, link: &Link) {
        let chain = link.chain;
        self.number = self.number.max(chain);
        let state = self.chains.entry(chain).or_insert_with(|| {
            let start = self.expected.chain_starts.pop_front();
            if start.is_none() && !self.expected.allows_more_chains {
                let reason = "a new chain that the test has not declared";
                self.violations.push(create_violation(chain, key, reason));
            }
            ChainState { start, ..ChainState::default() }
        });
        if link.operation != 'r' || link.incremental || state.has_reads {
            return;
        }
        state.has_reads = true;
        if *state.start.get_or_insert(ChainStart::Snapshot) == ChainStart::Midstream {
            let reason = "a snapshot in a chain that began midstream";
            self.violations.push(create_violation(chain, key, reason));
        }
        self.unkeyed.clear();
        self.key_columns = key.and_then(list_key_columns);
    }

    /// Compares by column name. Only a declared column may be missing from one of the images.
    fn compare_images(&self, previous_image: &Image, before: &Image) -> bool {
        previous_image.keys().chain(before.keys()).all(|column| {
            match (previous_image.get(column), before.get(column)) {
                (Some(previous_image), Some(before)) => previous_image == before,
                _ => self.expected.changing_columns.contains(column),
            }
        })
    }

    /// Whether the consumer holds exactly these rows. Debezium messages must have been written
    /// with `decimal.handling.mode=string` and `time.precision.mode=isostring`.
    pub fn holds(&self, rows: &Rows) -> bool {
        self.holds_after(rows, Image::clone)
    }

    /// The same for a consumer that has applied DDL to its rows, as `reshape` does.
    pub fn holds_after(&self, rows: &Rows, reshape: impl Fn(&Image) -> Image) -> bool {
        let live_keys = self.keyed.iter().filter(|(key, state)| {
            state.image.is_some()
                && (!self.expected.allows_key_changes || list_key_columns(key) == self.key_columns)
        });
        let live_states: Vec<_> = live_keys.map(|(_, state)| state).collect();
        // A snapshot must send every row, also one that is unchanged.
        if let Some((&chain, state)) = self.chains.last_key_value()
            && state.start == Some(ChainStart::Snapshot)
            && live_states.iter().any(|state| state.chain < chain)
        {
            return false;
        }
        let keyed = live_states.iter().filter_map(|state| state.image.as_ref());
        let unkeyed =
            self.unkeyed.values().flat_map(|(image, count)| std::iter::repeat_n(image, *count));
        let images: Vec<_> = keyed.chain(unkeyed).collect();
        if images.len() != rows.values.len() {
            return false;
        }
        let projected = images.into_iter().map(|image| rows.project_image(&reshape(image)));
        let Some(mut actual) = projected.collect::<Option<Vec<_>>>() else { return false };
        let mut expected: Vec<_> = rows.values.iter().collect();
        actual.sort();
        expected.sort();
        actual.iter().eq(expected)
    }
}

fn create_violation(chain: u64, key: Option<&[u8]>, reason: &str) -> Violation {
    let key = String::from_utf8_lossy(key.unwrap_or_default());
    Violation { chain, description: format!("{key}: {reason}") }
}

fn list_key_columns(key: &[u8]) -> Option<Vec<String>> {
    let key: Image = serde_json::from_slice(key).ok()?;
    Some(key.keys().cloned().collect())
}
