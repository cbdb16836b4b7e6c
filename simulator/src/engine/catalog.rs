//! What exists: schemas, users, tables, sequences and triggers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::privileges::NO_OBJECT;
use super::versions::{SessionId, Store};
use super::views::{BLOCKED_TRANSACTIONS, SYSTEM_SCHEMA, VIEWS};
use crate::error::{
    NO_COLUMN, NO_SCHEMA, NO_SEQUENCE, NO_TABLE, NO_TRIGGER, Result, SEQUENCE_EXHAUSTED,
};
use crate::sql::ast::{Expr, FullName, Generated, Name, SequenceSpec, TriggerSpec, ViewSpec};
use crate::types::{Type, datetime};
use crate::{PASSWORD, Switches, USER};

/// What every entry of the catalog has. A schema has its own name in both parts.
#[derive(Clone)]
pub struct Object {
    pub id: i64,
    pub name: FullName,
    pub owner: String,
    pub created: i64,
}

#[derive(Clone)]
pub struct Column {
    /// Names the SQLite column, and is never used again.
    pub id: u32,
    pub name: String,
    pub kind: Type,
    pub nullable: bool,
    pub default: Option<Expr>,
    pub identity: Option<(Generated, Arc<Sequence>)>,
}

#[derive(Clone)]
pub struct Key {
    pub name: String,
    pub primary: bool,
    pub columns: Vec<u32>,
    pub index: usize,
    /// Finds every version that has the given key.
    pub lookup_sql: String,
}

#[derive(Clone)]
pub struct Table {
    pub object: Object,
    pub store: Arc<Store>,
    pub columns: Vec<Column>,
    pub next_column: u32,
    pub keys: Vec<Key>,
    pub column_store: bool,
    /// The ids of the columns whose hash picks a row's partition.
    pub hashed: Vec<u32>,
    /// Zero if it is not partitioned.
    pub partitions: u32,
    pub truncated: Option<i64>,
    pub truncations: i64,
    /// Selects a whole row by its id.
    pub fetch_sql: String,
    /// Its place in [`VIEWS`], if it is a system view.
    pub view: Option<usize>,
    /// Set for a user's view, which has no rows of its own.
    pub query: Option<Arc<ViewSpec>>,
}

impl Table {
    pub fn new(object: Object, column_store: bool) -> Self {
        let store = Arc::new(Store::new(object.id));
        let (columns, keys) = (Vec::new(), Vec::new());
        Self {
            object,
            store,
            columns,
            next_column: 0,
            keys,
            column_store,
            hashed: Vec::new(),
            partitions: 0,
            truncated: None,
            truncations: 0,
            query: None,
            fetch_sql: String::new(),
            view: None,
        }
    }

    pub fn require_base_table(&self) -> Result<()> {
        self.query.as_ref().map_or(Ok(()), |_| {
            crate::error::UNSUPPORTED.fail(format!("{} is a view", self.object.name))
        })
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        self.columns
            .iter()
            .position(|column| column.name == name)
            .ok_or_else(|| NO_COLUMN.with(name))
    }

    pub fn positions(&self, key: &Key) -> Vec<usize> {
        let position = |id: &u32| self.columns.iter().position(|column| column.id == *id);
        key.columns.iter().filter_map(position).collect()
    }

    pub fn primary_key(&self) -> Option<&Key> {
        self.keys.iter().find(|key| key.primary)
    }

    pub fn column_list(&self, positions: impl Iterator<Item = usize>) -> String {
        positions.map(|at| format!("c{}", self.columns[at].id)).collect::<Vec<_>>().join(",")
    }

    pub fn all_columns(&self) -> String {
        self.column_list(0..self.columns.len())
    }

    /// Takes values for these columns, then the row id.
    pub fn insert_sql(&self, columns: &[usize]) -> String {
        let (names, marks) =
            (self.column_list(columns.iter().copied()), "?,".repeat(columns.len()));
        format!("INSERT INTO {}({names},rowid) VALUES({marks}?)", self.store.name)
    }

    /// Copies a row. Takes new values for these columns, then the new and the old row id.
    pub fn copy_sql(&self, columns: &[usize]) -> String {
        let mut values: Vec<_> =
            self.columns.iter().map(|column| format!("c{}", column.id)).collect();
        for (index, position) in columns.iter().enumerate() {
            values[*position] = format!("?{}", index + 1);
        }
        let (table, values, new) = (&self.store.name, values.join(","), columns.len() + 1);
        let (names, old) = (self.all_columns(), new + 1);
        format!(
            "INSERT INTO {table}({names},rowid) SELECT {values},?{new} FROM {table} WHERE rowid=?{old}"
        )
    }
}

pub struct Sequence {
    pub spec: SequenceSpec,
    next: Mutex<Option<i64>>,
}

impl Sequence {
    pub fn new(spec: SequenceSpec) -> Arc<Self> {
        Arc::new(Self { spec, next: Mutex::new(Some(spec.start)) })
    }

    pub fn restart(&self, value: i64) -> Result<()> {
        if !(self.spec.min..=self.spec.max).contains(&value) {
            return NO_SEQUENCE.fail(format!("{value} is outside its range"));
        }
        *self.next.lock() = Some(value);
        Ok(())
    }

    pub fn next(&self) -> Result<i64> {
        let SequenceSpec { increment, min, max, cycle, .. } = self.spec;
        let mut next = self.next.lock();
        let value = next.ok_or_else(|| SEQUENCE_EXHAUSTED.with("it does not cycle"))?;
        let restart = cycle.then_some(if increment > 0 { min } else { max });
        *next = value.checked_add(increment).filter(|next| (min..=max).contains(next)).or(restart);
        Ok(value)
    }
}

#[derive(Clone)]
pub struct Trigger {
    pub object: Object,
    pub spec: Arc<TriggerSpec>,
    pub table: i64,
    /// Where its unqualified names are looked up.
    pub current_schema: String,
    pub enabled: bool,
}

#[derive(Default)]
pub struct Catalog {
    /// Rises with every change, which retires all plans.
    pub version: u64,
    pub switches: Switches,
    pub started: i64,
    pub log: Option<crate::redo::Log>,
    pub passwords: HashMap<String, String>,
    /// For each object, grantee and privilege. System privileges are on object 0.
    pub grants: FxHashMap<i64, BTreeSet<(String, &'static str)>>,
    pub schemas: HashMap<String, Object>,
    pub tables: HashMap<FullName, Arc<Table>>,
    pub sequences: HashMap<FullName, (Object, Arc<Sequence>)>,
    pub triggers: HashMap<FullName, Arc<Trigger>>,
    pub triggers_by_table: FxHashMap<i64, BTreeMap<i64, Arc<Trigger>>>,
    /// The triggers whose validity depends on a name.
    pub dependents: HashMap<FullName, BTreeSet<i64>>,
    pub names: FxHashMap<i64, FullName>,
    /// For each view, the objects whose rows in it are out of date.
    pub stale: [FxHashSet<i64>; VIEWS.len()],
    /// For each user, the objects known to be visible, and those that have changed since.
    pub permitted: HashMap<String, (Arc<FxHashSet<i64>>, Vec<i64>)>,
    /// The sessions that wait for a lock.
    pub blocked: BTreeSet<SessionId>,
    last_object: i64,
}

impl Catalog {
    pub fn new(switches: Switches) -> Self {
        let mut catalog = Self { switches, started: datetime::now(), ..Self::default() };
        catalog.passwords.insert(USER.to_owned(), PASSWORD.to_owned());
        catalog.add_schema(SYSTEM_SCHEMA, SYSTEM_SCHEMA);
        catalog.add_schema(USER, USER);
        catalog
    }

    pub fn new_object(&mut self, name: FullName, owner: &str) -> Object {
        self.last_object += 1;
        Object { id: self.last_object, name, owner: owner.to_owned(), created: datetime::now() }
    }

    pub fn add_schema(&mut self, name: &str, owner: &str) {
        let schema = self.new_object(FullName::new(name, name), owner);
        self.changed(&schema);
        self.schemas.insert(name.to_owned(), schema);
    }

    /// To be called for every object that is created, altered or dropped.
    pub fn changed(&mut self, object: &Object) {
        self.names.insert(object.id, object.name.clone());
        let dependents = self.dependents.get(&object.name).into_iter().flatten();
        let affected: Vec<_> = dependents.copied().chain([object.id]).collect();
        self.outdate(&affected);
    }

    pub fn outdate(&mut self, objects: &[i64]) {
        self.version += 1;
        self.permitted.values_mut().for_each(|(_, changed)| changed.extend(objects));
        self.stale.iter_mut().for_each(|stale| stale.extend(objects));
    }

    pub fn set_blocked(&mut self, session: SessionId, blocked: bool) {
        self.blocked.remove(&session);
        self.blocked.extend(blocked.then_some(session));
        self.stale[BLOCKED_TRANSACTIONS].insert(NO_OBJECT);
    }

    pub fn put_table(&mut self, table: Table) {
        self.changed(&table.object);
        self.tables.insert(table.object.name.clone(), Arc::new(table));
    }

    pub fn put_trigger(&mut self, trigger: Trigger) {
        self.changed(&trigger.object);
        let trigger = Arc::new(trigger);
        let siblings = self.triggers_by_table.entry(trigger.table).or_default();
        siblings.insert(trigger.object.id, trigger.clone());
        self.triggers.insert(trigger.object.name.clone(), trigger);
    }

    pub fn remove_trigger(&mut self, trigger: &Trigger) {
        self.changed(&trigger.object);
        self.triggers.remove(&trigger.object.name);
        self.triggers_by_table.entry(trigger.table).or_default().remove(&trigger.object.id);
    }

    pub fn triggers_on(&self, table: &Table) -> Vec<Arc<Trigger>> {
        let triggers = self.triggers_by_table.get(&table.object.id);
        triggers.into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    /// The object with this id, unless it was dropped, and its `OBJECT_TYPE`.
    pub fn object(&self, id: i64) -> Option<(&Object, &'static str)> {
        let name = self.names.get(&id)?;
        let namesakes = [
            (self.schemas.get(&name.schema), "SCHEMA"),
            (self.tables.get(name).map(|table| &table.object), "TABLE"),
            (self.sequences.get(name).map(|(object, _)| object), "SEQUENCE"),
            (self.triggers.get(name).map(|trigger| &trigger.object), "TRIGGER"),
        ];
        namesakes
            .into_iter()
            .find_map(|(object, kind)| Some((object.filter(|o| o.id == id)?, kind)))
    }

    pub fn schema(&self, name: &str) -> Result<&Object> {
        self.schemas.get(name).ok_or_else(|| NO_SCHEMA.with(name))
    }

    pub fn table(&self, name: &FullName) -> Result<Arc<Table>> {
        self.schema(&name.schema)?;
        self.tables.get(name).cloned().ok_or_else(|| {
            NO_TABLE
                .with(format!("Could not find table/view {} in schema {}", name.name, name.schema))
        })
    }

    pub fn subject(&self, trigger: &Trigger) -> Result<Arc<Table>> {
        self.table(&self.names[&trigger.table])
    }

    /// A table, or a system view under its public synonym.
    pub fn readable(&self, name: &Name, current_schema: &str) -> Result<Arc<Table>> {
        self.table(&name.in_schema(current_schema))
            .or_else(|missing| self.table(&name.in_schema(SYSTEM_SCHEMA)).map_err(|_| missing))
    }

    pub fn sequence(&self, name: &FullName) -> Result<&(Object, Arc<Sequence>)> {
        self.sequences.get(name).ok_or_else(|| NO_SEQUENCE.with(name))
    }

    pub fn trigger(&self, name: &FullName) -> Result<Arc<Trigger>> {
        self.triggers.get(name).cloned().ok_or_else(|| NO_TRIGGER.with(name))
    }
}
