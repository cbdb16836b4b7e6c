//! Runs statements, whether sent by a client or part of a block or a trigger.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::MutexGuard;
use rusqlite::Row;

use super::session::{Argument, Sink, State};
use super::sqlite::{Running, cells};
use super::{Database, Engine};
use crate::bind::{self, Caller, Field, Input, Plan};
use crate::error::{NESTING, NO_DATA, OUT_OF_MEMORY, Result, SqlError, TOO_MANY_ROWS, UNSUPPORTED};
use crate::sql::ast::{Image, Operation, Setting, Statement};
use crate::types::convert::{convert, fit, represent};
use crate::types::{Value, datetime, text};

const MAX_NESTING: usize = 8;
const MAX_VALUES_IN_MEMORY: usize = 100_000_000;

/// A session while it holds the database.
pub(super) struct Run<'a> {
    pub engine: &'a Engine,
    pub database: MutexGuard<'a, Database>,
    pub state: &'a mut State,
    nesting: usize,
    /// Steps since others last had the database.
    pub steps: usize,
    now: i64,
}

/// The values that a statement can name.
pub(super) struct Frame<'a> {
    pub caller: Caller<'a>,
    pub arguments: &'a [Argument],
    pub old: &'a [Value],
    pub new: &'a [Value],
    pub variables: Vec<Value>,
    pub row_count: u64,
}

impl<'a> Frame<'a> {
    pub fn new(caller: Caller<'a>) -> Self {
        Self { caller, arguments: &[], old: &[], new: &[], variables: Vec::new(), row_count: 0 }
    }
}

impl<'a> Run<'a> {
    pub fn new(engine: &'a Engine, state: &'a mut State) -> Self {
        let database = engine.database.lock();
        Self { engine, database, state, nesting: 0, steps: 0, now: datetime::now() }
    }

    pub fn nested(&mut self, body: &Statement, frame: &mut Frame) -> Result<()> {
        if self.nesting == MAX_NESTING {
            return NESTING.fail(format!("more than {MAX_NESTING} levels"));
        }
        self.nesting += 1;
        let result = self.statement(body, frame);
        self.nesting -= 1;
        result
    }

    pub fn statement(&mut self, statement: &Statement, frame: &mut Frame) -> Result<()> {
        if frame.caller.subject.is_none() {
            self.now = datetime::now();
        }
        match statement {
            Statement::Query { .. } => UNSUPPORTED.fail("result sets from a block"),
            Statement::Write(operation) => self.write(operation, frame),
            Statement::UpdateOrInsert(update, insert) => {
                self.plan(insert, frame)?;
                self.write(update, frame)?;
                if frame.row_count == 0 { self.write(insert, frame) } else { Ok(()) }
            }
            Statement::Define(definition) => self.define(definition, frame.caller),
            Statement::Commit => self.commit(),
            Statement::Rollback => self.rollback(),
            Statement::LockTable { table, wait } => {
                self.lock_explicitly(table, *wait, frame.caller)
            }
            Statement::Set(setting) => self.set(setting),
            Statement::Block(body) => self.all(body, frame),
            Statement::Assign { row, variables } => self.assign(row, variables, frame),
            Statement::If { arms, otherwise } => {
                for (test, body) in arms {
                    if self.scalar(test, frame)?.int() == 1 {
                        return self.all(body, frame);
                    }
                }
                self.all(otherwise, frame)
            }
            Statement::While(test, body) => {
                while self.scalar(test, frame)?.int() == 1 {
                    self.all(body, frame)?;
                    self.pause()?;
                }
                Ok(())
            }
            Statement::Signal { code, message } => {
                let message = text::to_string(self.scalar(message, frame)?.bytes());
                Err(SqlError { code: *code, message: format!("user-defined error: {message}") })
            }
            Statement::Exec(sql) => self.exec(sql, frame),
        }
    }

    fn all(&mut self, body: &[Statement], frame: &mut Frame) -> Result<()> {
        body.iter().try_for_each(|statement| self.statement(statement, frame))
    }

    fn exec(&mut self, sql: &Operation, frame: &mut Frame) -> Result<()> {
        let parsed = crate::sql::parse(&text::to_string(self.scalar(sql, frame)?.bytes()))?;
        if parsed.parameters > 0 {
            return crate::error::UNBOUND.fail("in EXEC");
        }
        let mut inner = Frame::new(frame.caller);
        self.nested(&parsed.statement, &mut inner)?;
        frame.row_count = inner.row_count;
        Ok(())
    }

    fn set(&mut self, setting: &Setting) -> Result<()> {
        let state = &mut *self.state;
        match setting {
            Setting::Schema(name) => {
                self.database.catalog.schema(name)?;
                state.schema = name.as_str().into();
            }
            Setting::Variable(name, value) => {
                let value = value.as_deref().map_or(Value::Null, Value::text);
                state.variables.insert(name.clone(), value);
            }
            Setting::LockTimeout(timeout) => state.lock_timeout = *timeout,
            Setting::RepeatableRead(on) => state.repeatable_read = *on,
            Setting::ReadOnly(on) => state.read_only = *on,
        }
        Ok(())
    }

    fn assign(&mut self, row: &Operation, slots: &[usize], frame: &mut Frame) -> Result<()> {
        let values = self.values(&self.plan(row, frame)?, frame)?;
        if values.len() != slots.len() {
            return if values.is_empty() { NO_DATA } else { TOO_MANY_ROWS }.fail("in SELECT INTO");
        }
        for (slot, value) in slots.iter().zip(values) {
            frame.variables.resize(frame.variables.len().max(slot + 1), Value::Null);
            frame.variables[*slot] = value;
        }
        Ok(())
    }

    fn scalar(&mut self, operation: &Operation, frame: &Frame) -> Result<Value> {
        Ok(self.values(&self.plan(operation, frame)?, frame)?.pop().unwrap_or_default())
    }

    pub fn plan(&self, operation: &Operation, frame: &Frame) -> Result<Arc<Plan>> {
        bind::plan(operation, &self.database.catalog, frame.caller)
    }

    pub fn query(
        &mut self,
        query: &Operation,
        lock: Option<&Operation>,
        frame: &mut Frame,
        sink: &mut Sink,
    ) -> Result<Vec<Field>> {
        if let Some(lock) = lock {
            self.write(lock, frame)?;
        }
        let plan = self.plan(query, frame)?;
        let mut count = 0;
        self.read(&plan, frame, |row| {
            count += 1;
            sink(&plan.fields, &cells(row).collect::<Vec<_>>())
        })?;
        frame.row_count = count;
        Ok(plan.fields.clone())
    }

    /// The values of all rows, one after the other, converted to the plan's target types.
    pub fn values(&mut self, plan: &Arc<Plan>, frame: &Frame) -> Result<Vec<Value>> {
        let mut values = Vec::with_capacity(plan.fields.len());
        self.read(plan, frame, |row| {
            if values.len() > MAX_VALUES_IN_MEMORY {
                return OUT_OF_MEMORY.fail("the statement writes too many rows");
            }
            for (index, (cell, field)) in cells(row).zip(&plan.fields).enumerate() {
                values.push(match plan.targets.get(index) {
                    Some(target) => convert(cell.into(), field.kind, *target)
                        .map_err(|error| in_column(error, plan, index))?,
                    None => cell.into(),
                });
            }
            Ok(())
        })?;
        Ok(values)
    }

    fn read(
        &mut self,
        plan: &Arc<Plan>,
        frame: &Frame,
        visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let mut permitted = None;
        for view in &plan.views {
            self.database.refresh_view(*view)?;
            if !self.database.catalog.holds(frame.caller.user, "CATALOG READ") {
                permitted = Some(self.database.catalog.permitted(frame.caller.user));
            }
        }
        let running = Running { plan: plan.clone(), reader: self.reader(), permitted };
        let inputs = plan.inputs.iter().map(|input| self.input(input, plan, frame));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        self.database.storage.run(running, inputs.iter().map(|input| &**input), visit)
    }

    fn input<'v>(
        &'v self,
        input: &'v Input,
        plan: &Plan,
        frame: &'v Frame,
    ) -> Result<Cow<'v, Value>> {
        let borrowed = |value: Option<&'v Value>| Cow::Borrowed(value.unwrap_or(&Value::Null));
        let int = |int: i64| Cow::Owned(Value::Int(int));
        Ok(match input {
            Input::Constant(value) => Cow::Borrowed(value),
            Input::Parameter(index, kind) => {
                let (value, sent) = &frame.arguments[*index];
                let value = represent(value.clone(), *sent, *kind)?;
                // A bound of a comparison may be longer or finer than its column.
                let numeric = kind.is_integer() || kind.is_float();
                Cow::Owned(if numeric { fit(value, *kind)? } else { value })
            }
            Input::Variable(slot) => borrowed(frame.variables.get(*slot)),
            Input::Transition(Image::Old, position) => borrowed(frame.old.get(*position)),
            Input::Transition(Image::New, position) => borrowed(frame.new.get(*position)),
            Input::SessionVariable(name) => borrowed(self.state.variables.get(name)),
            Input::SessionUser => Cow::Owned(Value::text(&self.state.user)),
            Input::RowCount => int(frame.row_count as i64),
            Input::Now => int(self.now),
            Input::Transaction => int(self.state.transaction.id),
            Input::StatementNumber => int(self.state.transaction.statements + 1),
            Input::Connection => int(self.state.id.into()),
            Input::Settled(store) => int(plan.stores[*store].rows().versions.is_empty().into()),
        })
    }
}

fn in_column(mut error: SqlError, plan: &Plan, index: usize) -> SqlError {
    if let Some(written) = &plan.written {
        let column = &written.table.columns[written.columns[index]];
        error.message += &format!(" (column {} of {})", column.name, written.table.object.name);
    }
    error
}
