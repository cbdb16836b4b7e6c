//! INSERT, UPDATE and DELETE, each as the query that yields what to write.

use std::sync::Arc;

use super::access::Ordering;
use super::query::{BoundQuery, select_list};
use super::{Binder, Field, Typed, Written};
use crate::engine::catalog::Table;
use crate::error::{
    DUPLICATE_COLUMN, GENERATED_COLUMN, NO_PRIMARY_KEY, Result, SUBJECT_TABLE, TOO_FEW_VALUES,
    TOO_MANY_VALUES,
};
use crate::sql::ast::{Expr, Generated, Name, Query, Target};
use crate::types::Type;

fn check_assignable(table: &Table, columns: &[usize]) -> Result<()> {
    for (index, position) in columns.iter().enumerate() {
        let column = &table.columns[*position];
        if columns[..index].contains(position) {
            return DUPLICATE_COLUMN.fail(&column.name);
        }
        if matches!(column.identity, Some((Generated::Always, _))) {
            return GENERATED_COLUMN.fail(&column.name);
        }
    }
    Ok(())
}

fn field(value: &Typed) -> Field {
    Field { name: String::new(), kind: value.kind, nullable: value.nullable }
}

impl Binder<'_> {
    fn writable(&mut self, name: &Name, privilege: &'static str) -> Result<Arc<Table>> {
        let table = self.catalog.readable(name, self.caller.schema)?;
        self.catalog.require(self.caller.user, privilege, &table.object)?;
        table.require_base_table()?;
        if self.caller.subject.is_some_and(|subject| subject.object.id == table.object.id) {
            return SUBJECT_TABLE.fail(&table.object.name);
        }
        self.plan.dependencies.push(table.object.name.clone());
        Ok(table)
    }

    fn finish(&mut self, table: Arc<Table>, columns: Vec<usize>, named: usize) {
        self.plan.targets = columns.iter().map(|at| table.columns[*at].kind).collect();
        let (insert_sql, update_sql) =
            (table.insert_sql(&columns), table.copy_sql(&columns[..named]));
        self.plan.written = Some(Written { table, columns, named, insert_sql, update_sql });
    }

    pub(super) fn insert(
        &mut self,
        name: &Name,
        names: &[String],
        rows: &Query,
        replace_by_key: bool,
    ) -> Result<BoundQuery> {
        let table = self.writable(name, "INSERT")?;
        let mut columns =
            names.iter().map(|name| table.position(name)).collect::<Result<Vec<_>>>()?;
        if names.is_empty() {
            columns.extend(0..table.columns.len());
        }
        let hints: Vec<_> = columns.iter().map(|at| table.columns[*at].kind).collect();
        let mut query = self.query(rows, &hints)?;
        if names.is_empty() && query.fields.len() < columns.len() {
            columns.retain(|at| table.columns[*at].identity.is_none());
        }
        check_assignable(&table, &columns)?;
        if query.fields.len() != columns.len() {
            let code =
                if query.fields.len() < columns.len() { TOO_FEW_VALUES } else { TOO_MANY_VALUES };
            return code.fail(&table.object.name);
        }
        if replace_by_key {
            self.writable(name, "UPDATE")?;
            table.primary_key().ok_or_else(|| NO_PRIMARY_KEY.with(&table.object.name))?;
        }
        let named = columns.len();
        self.enter(&[])?;
        let mut defaults = String::new();
        for (position, column) in table.columns.iter().enumerate() {
            let default = match (&column.identity, &column.default) {
                _ if columns.contains(&position) => continue,
                (Some((_, sequence)), _) => self.next_value(sequence.clone()),
                (_, Some(default)) => self.value(default, None)?,
                _ if column.nullable => continue,
                _ => self.value(&Expr::NULL, None)?,
            };
            defaults += &format!(",{}", default.sql);
            query.fields.push(field(&default));
            columns.push(position);
        }
        if !defaults.is_empty() {
            query.sql = format!("SELECT *{defaults} FROM ({})", query.sql);
        }
        self.finish(table, columns, named);
        Ok(query)
    }

    /// An assignment without a name goes to the column at its position.
    pub(super) fn change(
        &mut self,
        target: &Target,
        assignments: &[(String, Expr)],
        privilege: &'static str,
    ) -> Result<BoundQuery> {
        let table = self.writable(&target.table, privilege)?;
        let mut source = self.table(table.clone());
        if let Some(alias) = &target.alias {
            source.name = Some(Name { schema: None, name: alias.clone() });
        }
        let row_id =
            Typed { sql: format!("{}.rowid", source.alias), kind: Type::BigInt, nullable: false };
        self.enter(&[])?;
        self.level().sources.push(source);
        let filter = target.filter.as_ref().map(|filter| self.condition(filter)).transpose()?;
        let clauses = self.scan("", target.filter.as_ref(), filter, Ordering::Unimportant)?;

        let (mut columns, mut values) = (Vec::new(), Vec::new());
        self.level().in_output = true;
        for (index, (name, value)) in assignments.iter().enumerate() {
            let position = if name.is_empty() { index } else { table.position(name)? };
            let column =
                table.columns.get(position).ok_or_else(|| TOO_MANY_VALUES.with("UPSERT"))?;
            values.push(self.value(value, Some(column.kind))?);
            columns.push(position);
        }
        self.forbid_aggregates()?;
        check_assignable(&table, &columns)?;
        values.push(row_id);
        self.finish(table, columns, assignments.len());
        let sql = format!("SELECT {}{clauses}", select_list(&values));
        Ok(BoundQuery { sql, fields: values.iter().map(field).collect() })
    }

    fn forbid_aggregates(&mut self) -> Result<()> {
        match self.level().aggregates.is_empty() {
            true => Ok(()),
            false => crate::error::MISPLACED_AGGREGATE.fail("in SET"),
        }
    }
}
