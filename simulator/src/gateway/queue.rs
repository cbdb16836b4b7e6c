//! An entity set's rows, its one subscription, and the extractions that are being paged.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;

use super::GatewaySwitches;
use super::model::{Model, Row};

/// In place of the 24 hours for which SAP keeps what was fetched.
const KEPT_TOKENS: usize = 1000;
const KEPT_EXTRACTIONS: usize = 8;

#[derive(Clone)]
pub struct Entry {
    pub mode: &'static str,
    pub counter: i64,
    pub row: Arc<Row>,
}

pub struct Token {
    pub name: String,
    pub created: Timestamp,
    pub initial: bool,
    /// The changes between the token ahead of it and this one.
    package: Vec<Entry>,
}

#[derive(Default)]
struct Subscription {
    tokens: VecDeque<Token>,
    pending: Vec<Entry>,
}

pub struct Extraction {
    pub entries: Vec<Entry>,
    pub token: Option<String>,
    pub page_rows: usize,
    /// The first row of the last page that has been extracted.
    pub ready: usize,
}

pub struct Set {
    pub model: Model,
    pub busy: bool,
    pub extractions: BTreeMap<u64, Extraction>,
    switches: GatewaySwitches,
    rows: BTreeMap<Row, Arc<Row>>,
    subscription: Option<Subscription>,
    serial: u64,
}

impl Set {
    pub fn new(model: &Model, switches: GatewaySwitches) -> Self {
        let (extractions, rows) = Default::default();
        let model = model.clone();
        Self { model, busy: false, extractions, switches, rows, subscription: None, serial: 0 }
    }

    pub fn rows(&self) -> Vec<Row> {
        let whole = |row: &Arc<Row>| {
            let mut row = Row::clone(row);
            row.resize(self.model.properties.len(), None);
            row
        };
        self.rows.values().map(whole).collect()
    }

    fn record(&mut self, mode: &'static str, sign: i64, row: Arc<Row>) {
        let Some(Subscription { pending, .. }) = &mut self.subscription else { return };
        let counter = if self.switches.before_images { sign } else { pending.len() as i64 + 1 };
        pending.push(Entry { mode, counter, row });
    }

    pub fn write(&mut self, row: Row) {
        let properties = &self.model.properties;
        let fits = row.len() == properties.len()
            && (row.iter().zip(properties))
                .all(|(value, property)| value.iter().all(|text| property.json(text).is_some()));
        assert!(fits, "{row:?} does not fit the entity type");
        let row = Arc::new(row);
        let old = self.rows.insert(row[..self.model.keys].into(), row.clone());
        let mode = if old.is_some() || self.switches.inserts_as_updates { "U" } else { "C" };
        if let Some(old) = old.filter(|_| self.switches.before_images) {
            self.record("U", -1, old);
        }
        self.record(mode, 1, row);
    }

    pub fn delete(&mut self, key: &Row) {
        if let Some(old) = self.rows.remove(key) {
            let row = if self.switches.deletes_hold_keys_only { key.clone().into() } else { old };
            self.record("D", -1, row);
        }
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.subscription.iter().flat_map(|subscription| &subscription.tokens)
    }

    pub fn is_subscribed(&self) -> bool {
        self.subscription.is_some()
    }

    /// Returns whether there was a subscription.
    pub fn unsubscribe(&mut self) -> bool {
        self.extractions.retain(|_, extraction| extraction.token.is_none());
        self.subscription.take().is_some()
    }

    /// Closes the pending changes with a new token.
    fn issue(&mut self) -> String {
        self.serial += 1;
        let Subscription { tokens, pending } = self.subscription.get_or_insert_default();
        let created = Timestamp::now();
        let name = format!("D{}_{:09}", created.strftime("%Y%m%d%H%M%S"), self.serial);
        let (initial, package) = (tokens.is_empty(), std::mem::take(pending));
        tokens.push_back(Token { name: name.clone(), created, initial, package });
        name
    }

    fn open(&mut self, entries: Vec<Entry>, token: Option<String>, page_rows: usize) -> u64 {
        self.serial += 1;
        self.extractions.insert(self.serial, Extraction { entries, token, page_rows, ready: 0 });
        if self.extractions.len() > KEPT_EXTRACTIONS {
            self.extractions.pop_first();
        }
        self.serial
    }

    /// A tracked one takes the place of the subscription. Returns the extraction's number.
    pub fn load(&mut self, tracked: bool, page_rows: usize) -> u64 {
        let token = tracked.then(|| {
            self.unsubscribe();
            self.issue()
        });
        let entry = |row: &Arc<Row>| Entry { mode: "", counter: 0, row: row.clone() };
        self.open(self.rows.values().map(entry).collect(), token, page_rows)
    }

    /// `None` for a token that is not listed.
    pub fn delta(&mut self, token: &str, page_rows: usize) -> Option<u64> {
        let (switches, listed) = (self.switches, self.tokens().count());
        let asked = self.tokens().position(|listed| listed.name == token)?;
        let first = if switches.replays { asked + 1 } else { listed };
        let is_partial = switches.replays_one_delta && first < listed;
        let is_idle = self.subscription.as_ref()?.pending.is_empty();
        let reached = match () {
            () if is_partial => self.tokens().nth(first)?.name.clone(),
            () if is_idle && !switches.renews_idle_token => self.tokens().last()?.name.clone(),
            () => self.issue(),
        };
        let packages = self.tokens().skip(first).take(if is_partial { 1 } else { usize::MAX });
        let entries = packages.flat_map(|token| token.package.clone()).collect();
        let tokens = &mut self.subscription.as_mut()?.tokens;
        tokens.drain(..tokens.len().saturating_sub(KEPT_TOKENS));
        Some(self.open(entries, Some(reached), page_rows))
    }
}
