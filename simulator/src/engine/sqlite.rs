//! The in-memory SQLite database that holds the rows, and the functions that plans call in it.

use std::cell::RefCell;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use rusqlite::config::DbConfig;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, Row, ToSql};
use rustc_hash::FxHashSet;

use super::versions::{Reader, Store};
use crate::bind::Plan;
use crate::error::{GENERAL, OVERFLOW, Result, SINGLE_ROW, SqlError, TOO_DEEP, UNSUPPORTED};
use crate::types::Value;
use crate::types::decimal::Decimal;

/// An unused index is dropped after this many writes, or a quarter of the table if that is more.
const IDLE_WRITES: i64 = 20_000;

/// What the functions of a running query refer to.
pub struct Running {
    pub plan: Arc<Plan>,
    pub reader: Reader,
    /// The objects whose catalog rows the user may see.
    pub permitted: Option<Arc<FxHashSet<i64>>>,
}

thread_local! {
    static RUNNING: RefCell<Option<Running>> = const { RefCell::new(None) };
    /// SQLite passes on only the text of a function's error.
    static FAILURE: RefCell<Option<SqlError>> = const { RefCell::new(None) };
}

impl ToSql for Value {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        self.as_ref().to_sql(assign)
    }
}

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        let text = match error {
            rusqlite::Error::SqlInputError { msg, .. } => msg,
            other => other.to_string(),
        };
        FAILURE.take().unwrap_or_else(|| match () {
            () if text.contains("integer overflow") => OVERFLOW.with("in a sum"),
            () if text.contains("tree is too large") => TOO_DEEP.with(text),
            () if text.contains("too many") || text.contains("at most") => UNSUPPORTED.with(text),
            () => GENERAL.with(text),
        })
    }
}

fn raise(error: SqlError) -> rusqlite::Error {
    FAILURE.set(Some(error.clone()));
    rusqlite::Error::UserFunctionError(error.into())
}

fn with_running<T>(body: impl FnOnce(&Running) -> Result<T>) -> rusqlite::Result<T> {
    RUNNING
        .with_borrow(|running| body(running.as_ref().ok_or_else(|| GENERAL.with("no query runs"))?))
        .map_err(raise)
}

fn call(context: &mut Context) -> rusqlite::Result<Value> {
    let number = context.get::<u32>(0)? as usize;
    let arguments: Vec<_> = (1..context.len()).map(|at| Value::from(context.get_raw(at))).collect();
    if arguments.iter().any(Value::is_null) {
        return Ok(Value::Null);
    }
    with_running(|running| running.plan.functions[number](arguments))
}

fn visible(context: &mut Context) -> rusqlite::Result<bool> {
    let (store, row) = (context.get::<u32>(0)? as usize, context.get(1)?);
    with_running(|running| Ok(running.reader.sees(running.plan.stores[store].rows().version(row))))
}

fn permitted(context: &mut Context) -> rusqlite::Result<bool> {
    let object = context.get(0)?;
    with_running(|running| Ok(running.permitted.as_ref().is_some_and(|all| all.contains(&object))))
}

/// An aggregate that starts from its first value. SQLite's own cannot fail with our errors.
struct Fold(fn(Option<Value>, Value) -> Result<Option<Value>>);

impl Aggregate<Option<Value>, Option<Value>> for Fold {
    fn init(&self, _: &mut Context) -> rusqlite::Result<Option<Value>> {
        Ok(None)
    }

    fn step(&self, context: &mut Context, state: &mut Option<Value>) -> rusqlite::Result<()> {
        *state = self.0(state.take(), context.get_raw(0).into()).map_err(raise)?;
        Ok(())
    }

    fn finalize(
        &self,
        _: &mut Context,
        state: Option<Option<Value>>,
    ) -> rusqlite::Result<Option<Value>> {
        Ok(state.flatten())
    }
}

fn single(seen: Option<Value>, value: Value) -> Result<Option<Value>> {
    seen.map_or(Ok(Some(value)), |_| SINGLE_ROW.fail("in a subquery"))
}

fn decimal_sum(sum: Option<Value>, value: Value) -> Result<Option<Value>> {
    if value.is_null() {
        return Ok(sum);
    }
    let terms = sum.iter().chain([&value]).map(|term| Decimal::load(term.bytes()).big());
    Ok(Some(Decimal::from_big(terms.sum::<BigDecimal>())?.store()))
}

pub fn cells<'r>(row: &'r Row) -> impl Iterator<Item = ValueRef<'r>> {
    (0..row.as_ref().column_count()).map(|column| row.get_ref_unwrap(column))
}

pub struct Storage(Connection);

impl Storage {
    pub fn open() -> Result<Self> {
        let connection = Connection::open_in_memory()?;
        // Rollback is ours, so SQLite needs no journal and never commits.
        connection.execute_batch(
            "PRAGMA page_size=16384; PRAGMA journal_mode=OFF; PRAGMA temp_store=MEMORY; BEGIN",
        )?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.set_prepared_statement_cache_capacity(1024);
        rusqlite::vtab::series::load_module(&connection)?;
        let flags = FunctionFlags::SQLITE_UTF8;
        let pure = flags | FunctionFlags::SQLITE_DETERMINISTIC;
        connection.create_scalar_function("pure", -1, pure, call)?;
        connection.create_scalar_function("volatile", 1, flags, call)?;
        connection.create_scalar_function("visible", 2, pure, visible)?;
        connection.create_scalar_function("permitted", 1, pure, permitted)?;
        connection.create_aggregate_function("single", 1, flags, Fold(single))?;
        connection.create_aggregate_function("decimal_sum", 1, flags, Fold(decimal_sum))?;
        Ok(Self(connection))
    }

    pub fn define(&self, sql: &str) -> Result<()> {
        Ok(self.0.execute_batch(sql)?)
    }

    pub fn for_each<'v>(
        &self,
        sql: &str,
        parameters: impl IntoIterator<Item = &'v Value>,
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.0.prepare_cached(sql)?;
        for (number, value) in (1..=statement.parameter_count()).zip(parameters) {
            statement.raw_bind_parameter(number, value)?;
        }
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }

    pub fn execute<'v>(
        &self,
        sql: &str,
        parameters: impl IntoIterator<Item = &'v Value>,
    ) -> Result<()> {
        self.for_each(sql, parameters, |_| Ok(()))
    }

    /// The values of all rows, one after the other.
    pub fn values<'v>(
        &self,
        sql: &str,
        parameters: impl IntoIterator<Item = &'v Value>,
    ) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        self.for_each(sql, parameters, |row| {
            values.extend(cells(row).map(Value::from));
            Ok(())
        })?;
        Ok(values)
    }

    pub fn run<'v>(
        &self,
        running: Running,
        inputs: impl IntoIterator<Item = &'v Value>,
        visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let plan = running.plan.clone();
        for (store, index) in &plan.indexes {
            self.use_index(store, *index)?;
        }
        RUNNING.set(Some(running));
        let result = self.for_each(&plan.sql, inputs, visit);
        RUNNING.set(None);
        result
    }

    pub fn use_index(&self, store: &Store, number: usize) -> Result<()> {
        let rows = &mut *store.rows();
        let index = &mut rows.indexes[number];
        index.last_use = index.last_use.and(Some(rows.last_row));
        if !index.built {
            let columns: Vec<_> = index.columns.iter().map(|id| format!("c{id}")).collect();
            let (name, columns, filter) =
                (store.index_name(number), columns.join(","), &index.filter);
            let keyword = if filter.is_empty() { "" } else { "WHERE" };
            self.define(&format!(
                "CREATE INDEX {name} ON {}({columns}) {keyword} {filter}",
                store.name
            ))?;
            index.built = true;
        }
        Ok(())
    }

    /// Every index slows writes, so one that is no longer read goes, until it is asked for again.
    pub fn drop_idle_indexes(&self, store: &Store) -> Result<()> {
        let rows = &mut *store.rows();
        let stale = rows.last_row - IDLE_WRITES.max(rows.committed / 4);
        for (number, index) in rows.indexes.iter_mut().enumerate() {
            if index.built && index.filter.is_empty() && index.last_use.is_some_and(|at| at < stale)
            {
                self.define(&format!("DROP INDEX {}", store.index_name(number)))?;
                index.built = false;
            }
        }
        Ok(())
    }

    pub fn delete(&self, store: &Store, mut rows: Vec<i64>) -> Result<()> {
        rows.sort_unstable();
        let sql = format!("DELETE FROM {} WHERE rowid BETWEEN ?1 AND ?2", store.name);
        for run in rows.chunk_by(|row, next| row + 1 == *next) {
            self.execute(&sql, &[Value::Int(run[0]), Value::Int(run[run.len() - 1])])?;
        }
        Ok(())
    }
}
