//! Data manipulation, transaction and session statements.

use std::time::Duration;

use super::Parser;
use super::ast::{
    Action, Name, Operation, Query, Relation, Select, Setting, Source, Statement, Target,
};
use crate::error::{COLUMN_COUNT, Result, UNSUPPORTED};

impl Parser<'_> {
    pub(super) fn statement(&mut self) -> Result<Statement> {
        if self.sees("SELECT") || self.sees("WITH") || self.sees("(") {
            return self.query_statement();
        }
        self.refuse(&[
            "MERGE",
            "CALL",
            "SAVEPOINT",
            "ROLLBACK TO",
            "RELEASE",
            "COMMENT",
            "EXPLAIN",
            "IMPORT",
            "EXPORT",
            "LOAD",
            "UNLOAD",
            "CONNECT",
            "UPDATE TOP",
        ])?;
        let starts = [
            "INSERT INTO",
            "UPSERT",
            "REPLACE",
            "UPDATE",
            "DELETE FROM",
            "COMMIT",
            "ROLLBACK",
            "LOCK TABLE",
            "SET",
            "UNSET",
            "DO",
        ];
        Ok(match self.eat_any(&starts) {
            Some("INSERT INTO") => self.insert(false)?,
            Some("UPSERT" | "REPLACE") => self.insert(true)?,
            Some("UPDATE") => self.update()?,
            Some("DELETE FROM") => {
                let (table, alias) = (self.name()?, self.alias()?);
                let filter = self.after("WHERE", Self::expression)?;
                Statement::Write(Operation::new(Action::Delete(Target { table, alias, filter })))
            }
            Some("COMMIT") => Statement::Commit,
            Some("ROLLBACK") => Statement::Rollback,
            Some("LOCK TABLE") => self.lock_table()?,
            Some("SET") => Statement::Set(self.setting()?),
            Some("UNSET") => {
                self.eat("SESSION");
                Statement::Set(Setting::Variable(self.string()?, None))
            }
            Some(_) => self.anonymous_block()?,
            None => Statement::Define(Box::new(self.definition()?)),
        })
    }

    fn query_statement(&mut self) -> Result<Statement> {
        let query = self.query()?;
        let lock = self.eat("FOR UPDATE").then(|| rows_to_lock(&query)).transpose()?;
        self.refuse(&["OF", "NOWAIT", "WAIT", "IGNORE LOCKED"])?;
        Ok(Statement::Query { query: Operation::new(Action::Select(query, Vec::new())), lock })
    }

    fn insert(&mut self, upsert: bool) -> Result<Statement> {
        let table = self.name()?;
        let columns = match self.sees("(") && !self.sees_subquery() {
            true => self.list(Self::identifier)?,
            false => Vec::new(),
        };
        let insert = |rows, replace_by_key| {
            let (table, columns) = (table.clone(), columns.clone());
            Operation::new(Action::Insert { table, columns, rows, replace_by_key })
        };
        if !self.eat("VALUES") {
            return Ok(Statement::Write(insert(self.query()?, upsert)));
        }
        let values = self.list(Self::expression)?;
        if !upsert || self.eat("WITH PRIMARY KEY") {
            return Ok(Statement::Write(insert(Query::row(values), upsert)));
        }
        let filter = self.after("WHERE", Self::expression)?;
        if !columns.is_empty() && columns.len() != values.len() {
            return COLUMN_COUNT.fail("UPSERT needs one value for each column");
        }
        // Without a column list the names stay empty, and the binder goes by position.
        let names = columns.iter().cloned().chain(std::iter::repeat(String::new()));
        let target = Target { table: table.clone(), alias: None, filter };
        let update = Action::Update(target, names.zip(values.clone()).collect());
        Ok(Statement::UpdateOrInsert(Operation::new(update), insert(Query::row(values), false)))
    }

    fn update(&mut self) -> Result<Statement> {
        let (table, alias) = (self.name()?, self.alias()?);
        self.expect("SET")?;
        self.refuse(&["("])?;
        let assignments = self.separated(",", |parser| {
            let Name { name, .. } = parser.name()?;
            parser.expect("=")?;
            Ok((name, parser.expression()?))
        })?;
        self.refuse(&["FROM"])?;
        let target = Target { table, alias, filter: self.after("WHERE", Self::expression)? };
        Ok(Statement::Write(Operation::new(Action::Update(target, assignments))))
    }

    fn lock_table(&mut self) -> Result<Statement> {
        let table = self.name()?;
        self.refuse(&["PARTITION", "IN INTENTIONAL"])?;
        self.expect("IN EXCLUSIVE MODE")?;
        let seconds = match self.eat("NOWAIT") {
            true => Some(0),
            false => self.after("WAIT", Self::number::<u32>)?,
        };
        let wait = seconds.map(|seconds| Duration::from_secs(seconds.into()));
        Ok(Statement::LockTable { table, wait })
    }

    fn setting(&mut self) -> Result<Setting> {
        if self.eat("SCHEMA") {
            return Ok(Setting::Schema(self.identifier()?));
        }
        if !self.eat("TRANSACTION") {
            self.eat("SESSION");
            let name = self.string()?;
            self.expect("=")?;
            return Ok(Setting::Variable(name, Some(self.string()?)));
        }
        self.refuse(&["AUTOCOMMIT DDL"])?;
        let settings = ["LOCK WAIT TIMEOUT", "ISOLATION LEVEL", "READ ONLY", "READ WRITE"];
        Ok(match self.expect_any(&settings)? {
            "LOCK WAIT TIMEOUT" => {
                Setting::LockTimeout(Duration::from_millis(self.number::<u32>()?.into()))
            }
            "ISOLATION LEVEL" => {
                let level =
                    self.expect_any(&["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])?;
                Setting::RepeatableRead(level != "READ COMMITTED")
            }
            mode => Setting::ReadOnly(mode == "READ ONLY"),
        })
    }
}

fn rows_to_lock(query: &Query) -> Result<Box<Operation>> {
    if let ([(_, Select { from, filter, .. })], None) = (&query.arms[..], &query.limit)
        && let [Source { relation: Relation::Table { name, partitions, .. }, alias, .. }] =
            &from[..]
        && partitions.is_empty()
    {
        let target = Target { table: name.clone(), alias: alias.clone(), filter: filter.clone() };
        return Ok(Operation::new(Action::Lock(target)));
    }
    UNSUPPORTED.fail("the simulator implements FOR UPDATE for one whole table, without LIMIT")
}
