//! Checks names, types and privileges, and translates a statement into one SQLite query.
//!
//! SQLite filters, joins, groups and sorts. Whatever computes a value is a Rust closure in the
//! plan, which the query calls by number.

mod access;
mod aggregate;
mod arithmetic;
mod condition;
mod functions;
mod library;
mod query;
mod scope;
mod value;
mod write;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::Switches;
use crate::engine::catalog::{Catalog, Table};
use crate::engine::versions::Store;
use crate::error::{COLUMN_COUNT, Result, TOO_DEEP};
use crate::sql::ast::{Action, FullName, Image, Operation};
use crate::types::{Type, Value};

/// Translation repeats some text, so nesting could otherwise double it without limit.
const MAX_SQL_BYTES: usize = 64 << 20;

pub type Function = Box<dyn Fn(Vec<Value>) -> Result<Value> + Send + Sync>;

/// Where the value of an SQLite parameter comes from.
#[derive(Clone, PartialEq)]
pub enum Input {
    Constant(Value),
    Parameter(usize, Type),
    Variable(usize),
    Transition(Image, usize),
    RowCount,
    Now,
    Transaction,
    StatementNumber,
    Connection,
    SessionUser,
    SessionVariable(String),
    /// Whether every row of this one of the plan's stores is visible to everybody.
    Settled(usize),
}

#[derive(Clone, PartialEq)]
pub struct Field {
    pub name: String,
    pub kind: Type,
    pub nullable: bool,
}

/// The table that a plan writes. Its query yields values for `columns`, then, unless it
/// inserts, the row id.
pub struct Written {
    pub table: Arc<Table>,
    pub columns: Vec<usize>,
    /// How many of the columns the statement names; the others take their default.
    pub named: usize,
    pub insert_sql: String,
    pub update_sql: String,
}

#[derive(Default)]
pub struct Plan {
    pub sql: String,
    pub fields: Vec<Field>,
    /// The types that the first fields are assigned to.
    pub targets: Vec<Type>,
    pub inputs: Vec<Input>,
    pub functions: Vec<Function>,
    pub stores: Vec<Arc<Store>>,
    pub indexes: Vec<(Arc<Store>, usize)>,
    pub views: Vec<usize>,
    pub dependencies: Vec<FullName>,
    pub written: Option<Written>,
}

/// The last plan, with the catalog version and the current schema that it was made for.
#[derive(Default)]
pub struct PlanCache(Mutex<Option<(u64, String, Arc<Plan>)>>);

/// On whose behalf a statement runs.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub user: &'a str,
    pub schema: &'a str,
    /// The table of the trigger that holds the statement.
    pub subject: Option<&'a Table>,
}

pub fn plan(operation: &Operation, catalog: &Catalog, caller: Caller) -> Result<Arc<Plan>> {
    let mut cache = operation.plan.0.lock();
    if let Some((version, schema, plan)) = &*cache
        && (*version, schema.as_str()) == (catalog.version, caller.schema)
    {
        return Ok(plan.clone());
    }
    let mut binder = Binder {
        catalog,
        switches: catalog.switches,
        caller,
        plan: Plan::default(),
        function_keys: Vec::new(),
        levels: Vec::new(),
        named_queries: Vec::new(),
        sources: 0,
        views: 0,
    };
    binder.action(&operation.action)?;
    let plan = Arc::new(binder.plan);
    *cache = Some((catalog.version, caller.schema.to_owned(), plan.clone()));
    Ok(plan)
}

/// An expression as SQLite text.
#[derive(Clone)]
struct Typed {
    sql: String,
    kind: Type,
    nullable: bool,
}

struct Binder<'a> {
    catalog: &'a Catalog,
    switches: Switches,
    caller: Caller<'a>,
    plan: Plan,
    function_keys: Vec<String>,
    levels: Vec<scope::Level>,
    named_queries: Vec<(String, query::BoundQuery)>,
    sources: usize,
    /// How many views enclose what is being bound.
    views: usize,
}

impl Binder<'_> {
    fn action(&mut self, action: &Action) -> Result<()> {
        let query = match action {
            Action::Select(query, targets) => {
                let query = self.query(query, targets)?;
                if !targets.is_empty() && targets.len() != query.fields.len() {
                    return COLUMN_COUNT.fail("INTO needs one variable for each column");
                }
                self.plan.targets = targets.clone();
                query
            }
            Action::Insert { table, columns, rows, replace_by_key } => {
                self.insert(table, columns, rows, *replace_by_key)?
            }
            Action::Update(target, assignments) => self.change(target, assignments, "UPDATE")?,
            Action::Delete(target) => self.change(target, &[], "DELETE")?,
            Action::Lock(target) => self.change(target, &[], "UPDATE")?,
        };
        for (field, target) in query.fields.iter().zip(&self.plan.targets) {
            field.kind.check_conversion(*target)?;
        }
        (self.plan.sql, self.plan.fields) = (query.sql, query.fields);
        Ok(())
    }

    fn input(&mut self, input: Input, kind: Type, nullable: bool) -> Typed {
        let inputs = &mut self.plan.inputs;
        let index = inputs.iter().position(|known| *known == input).unwrap_or_else(|| {
            inputs.push(input);
            inputs.len() - 1
        });
        Typed { sql: format!("?{}", index + 1), kind, nullable }
    }

    /// Calls a function that is NULL if an argument is. The key names the function, so that equal
    /// expressions get equal text, which GROUP BY relies on.
    fn call(
        &mut self,
        key: &str,
        arguments: &[Typed],
        kind: Type,
        function: impl Fn(Vec<Value>) -> Result<Value> + Send + Sync + 'static,
    ) -> Typed {
        let kinds: Vec<_> = arguments.iter().map(|argument| argument.kind).collect();
        let key = format!("{key}{kinds:?}{kind:?}");
        let number = self.function_keys.iter().position(|known| *known == key);
        let number = number.unwrap_or_else(|| {
            self.function_keys.push(key);
            self.plan.functions.push(Box::new(function));
            self.plan.functions.len() - 1
        });
        let sql = match arguments {
            [] => format!("volatile({number})"),
            _ => format!("pure({number},{})", commas(arguments)),
        };
        Typed { sql, kind, nullable: arguments.iter().any(|argument| argument.nullable) }
    }
}

fn commas(values: &[Typed]) -> String {
    values.iter().map(|value| value.sql.as_str()).collect::<Vec<_>>().join(",")
}

fn check_size(sql: &str) -> Result<()> {
    if sql.len() > MAX_SQL_BYTES { TOO_DEEP.fail("the statement is too complex") } else { Ok(()) }
}
