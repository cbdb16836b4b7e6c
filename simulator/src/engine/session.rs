//! A session, whether in this process or behind a connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rusqlite::types::ValueRef;

use super::Engine;
use super::execute::{Frame, Run};
use super::transaction::Transaction;
use super::versions::SessionId;
use crate::bind::{Caller, Field, Input};
use crate::error::{Result, SqlError, UNBOUND};
use crate::sql::ast::Statement;
use crate::sql::{self, Parsed};
use crate::types::convert::display;
use crate::types::{Type, Value};

const DEFAULT_LOCK_TIMEOUT: Duration = Duration::from_secs(1800);
const CACHED_STATEMENTS: usize = 256;

/// A parameter, in the type that the client sent.
pub(crate) type Argument = (Value, Type);
pub(crate) type Sink<'a> = dyn FnMut(&[Field], &[ValueRef]) -> Result<()> + 'a;

pub(super) struct State {
    pub id: SessionId,
    pub user: Arc<str>,
    pub schema: Arc<str>,
    pub variables: HashMap<String, Value>,
    pub lock_timeout: Duration,
    pub repeatable_read: bool,
    pub read_only: bool,
    pub transaction: Transaction,
    pub cancelled: Arc<AtomicBool>,
}

#[derive(Default)]
pub(crate) struct Outcome {
    /// Rows affected or returned, for each set of arguments.
    pub counts: Vec<u64>,
    pub fields: Vec<Field>,
}

/// A session. Dropping it rolls its transaction back.
pub struct Session {
    engine: Arc<Engine>,
    state: State,
    autocommit: bool,
    statements: HashMap<String, Arc<Parsed>>,
}

type TextRow = Vec<Option<String>>;

impl Session {
    /// Runs a statement and returns the number of rows that it affected.
    pub fn execute(&mut self, sql: &str) -> Result<u64, SqlError> {
        let parsed = self.parse(sql)?;
        Ok(self.run(&parsed, &[Vec::new()], &mut |_, _| Ok(()))?.counts[0])
    }

    /// Runs a query and returns its values as text.
    pub fn query(&mut self, sql: &str) -> Result<Vec<TextRow>, SqlError> {
        Ok(self.query_with_names(sql)?.1)
    }

    /// The same, after the names of its columns. An empty result has none.
    pub fn query_with_names(&mut self, sql: &str) -> Result<(Vec<String>, Vec<TextRow>), SqlError> {
        let parsed = self.parse(sql)?;
        let (mut names, mut rows) = (Vec::new(), Vec::new());
        self.run(&parsed, &[Vec::new()], &mut |fields, cells| {
            let texts = fields.iter().zip(cells).map(|(field, cell)| {
                (*cell != ValueRef::Null).then(|| display(&Value::from(*cell), field.kind))
            });
            rows.push(texts.collect());
            if names.is_empty() {
                names.extend(fields.iter().map(|field| field.name.clone()));
            }
            Ok(())
        })?;
        Ok((names, rows))
    }

    pub fn set_autocommit(&mut self, on: bool) {
        self.autocommit = on;
    }

    pub(crate) fn open(engine: Arc<Engine>, user: &str, cancelled: Arc<AtomicBool>) -> Self {
        let mut database = engine.database.lock();
        database.last_session += 1;
        let state = State {
            id: database.last_session,
            user: user.into(),
            schema: user.into(),
            variables: HashMap::new(),
            lock_timeout: DEFAULT_LOCK_TIMEOUT,
            repeatable_read: false,
            read_only: false,
            transaction: Transaction::default(),
            cancelled,
        };
        drop(database);
        Self { engine, state, autocommit: true, statements: HashMap::new() }
    }

    pub(crate) fn id(&self) -> SessionId {
        self.state.id
    }

    pub(crate) fn set_variable(&mut self, name: String, value: Value) {
        self.state.variables.insert(name, value);
    }

    pub(crate) fn parse(&mut self, sql: &str) -> Result<Arc<Parsed>> {
        if let Some(parsed) = self.statements.get(sql) {
            return Ok(parsed.clone());
        }
        let parsed = Arc::new(sql::parse(sql)?);
        if self.statements.len() == CACHED_STATEMENTS {
            self.statements.clear();
        }
        // A trigger keeps plans that are right only for the table and owner that it was made for.
        if !matches!(parsed.statement, Statement::Define(_)) {
            self.statements.insert(sql.to_owned(), parsed.clone());
        }
        Ok(parsed)
    }

    /// The types of the parameters, and the fields of the result.
    pub(crate) fn describe(&mut self, parsed: &Parsed) -> Result<(Vec<Type>, Vec<Field>)> {
        let database = self.engine.database.lock();
        let caller = Caller { user: &self.state.user, schema: &self.state.schema, subject: None };
        let operations = match &parsed.statement {
            // Only the parameter list is bound now: the body may use tables that it creates.
            Statement::Block(body) => {
                body[..body.len() - 1].iter().flat_map(Statement::operations).collect()
            }
            other => other.operations(),
        };
        let (mut parameters, mut fields) = (vec![Type::STRING; parsed.parameters], Vec::new());
        for operation in operations {
            let plan = crate::bind::plan(operation, &database.catalog, caller)?;
            for input in plan.inputs.iter().rev() {
                if let Input::Parameter(index, kind) = input {
                    parameters[*index] = *kind;
                }
            }
            if matches!(parsed.statement, Statement::Query { .. }) {
                fields = plan.fields.clone();
            }
        }
        Ok((parameters, fields))
    }

    /// Runs the statement once for each set of arguments.
    pub(crate) fn run(
        &mut self,
        parsed: &Parsed,
        batch: &[Vec<Argument>],
        sink: &mut Sink,
    ) -> Result<Outcome> {
        if batch.iter().any(|arguments| arguments.len() != parsed.parameters) {
            return UNBOUND.fail(format!("the statement has {} parameters", parsed.parameters));
        }
        let (user, schema) = (self.state.user.clone(), self.state.schema.clone());
        let caller = Caller { user: &user, schema: &schema, subject: None };
        let mut run = Run::new(&self.engine, &mut self.state);
        let mut outcome = Outcome::default();
        let result = batch.iter().try_for_each(|arguments| {
            let mut frame = Frame { arguments, ..Frame::new(caller) };
            if let Statement::Query { query, lock } = &parsed.statement {
                outcome.fields = run.query(query, lock.as_deref(), &mut frame, sink)?;
            } else {
                run.statement(&parsed.statement, &mut frame)?;
            }
            let is_block = matches!(parsed.statement, Statement::Block(_));
            outcome.counts.push(if is_block { 0 } else { frame.row_count });
            Ok(())
        });
        match result {
            Ok(()) if self.autocommit => run.commit()?,
            Err(_) if self.autocommit => run.rollback()?,
            _ => {}
        }
        result.map(|()| outcome)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Nobody is left to tell if this fails.
        let _ = Run::new(&self.engine, &mut self.state).rollback();
    }
}
