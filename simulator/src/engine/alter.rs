//! The columns and keys of a table: CREATE, ALTER, RENAME and TRUNCATE.

use super::catalog::{Column, Key, Sequence, Table, Trigger};
use super::execute::{Frame, Run};
use crate::bind::Caller;
use crate::error::{
    BAD_DEFAULT, DUPLICATE_COLUMN, KEY_COLUMN, LAST_COLUMN, LOB_KEY, NO_PRIMARY_KEY, NO_TRIGGER,
    NO_TYPE, NOT_NULL, PARTITION_COLUMN, PARTITION_SPEC, Result, SECOND_PRIMARY_KEY, SYNTAX,
    UNIQUE,
};
use crate::sql::ast::{
    Action, Alteration, ColumnSpec, Expr, FullName, KeySpec, Name, Operation, Query, TableSpec,
    Target,
};
use crate::types::convert::convert;
use crate::types::{Value, datetime};

fn push_column(table: &mut Table, spec: &ColumnSpec) -> Result<()> {
    if table.position(&spec.name).is_ok() {
        return DUPLICATE_COLUMN.fail(&spec.name);
    }
    if spec.kind.needs_column_store() && !table.column_store {
        return NO_TYPE.fail(format!("{} in a row table", spec.kind.name()));
    }
    if let Some(Expr::Literal(value, kind)) = &spec.default {
        convert(value.clone(), *kind, spec.kind)
            .map_err(|error| BAD_DEFAULT.with(error.message))?;
    }
    table.columns.push(Column {
        id: table.next_column,
        name: spec.name.clone(),
        kind: spec.kind,
        nullable: spec.nullable.unwrap_or(spec.identity.is_none()),
        default: spec.default.clone(),
        identity: spec.identity.map(|(generated, spec)| (generated, Sequence::new(spec))),
    });
    table.next_column += 1;
    Ok(())
}

fn push_key(table: &mut Table, spec: &KeySpec) -> Result<()> {
    if spec.primary && table.primary_key().is_some() {
        return SECOND_PRIMARY_KEY.fail(&table.object.name);
    }
    let mut columns = Vec::new();
    for name in &spec.columns {
        let position = table.position(name)?;
        let column = &mut table.columns[position];
        if column.kind.is_lob() {
            return LOB_KEY.fail(name);
        }
        if columns.contains(&column.id) {
            return DUPLICATE_COLUMN.fail(name);
        }
        column.nullable &= !spec.primary;
        columns.push(column.id);
    }
    if spec.primary && !table.hashed.iter().all(|id| columns.contains(id)) {
        return PARTITION_COLUMN.fail("it is not in the primary key");
    }
    let store = &table.store;
    let index = store.index_for(&columns, 0, String::new());
    store.rows().indexes[index].last_use = None;
    let tests = columns.iter().map(|id| format!("c{id}=?")).collect::<Vec<_>>().join(" AND ");
    let lookup_sql = format!(
        "SELECT rowid FROM {} INDEXED BY {} WHERE {tests}",
        store.name,
        store.index_name(index)
    );
    let name = spec.name.clone().unwrap_or(format!("_SYS_CONSTRAINT_{}_#{index}", store.id));
    table.keys.push(Key { name, primary: spec.primary, columns, index, lookup_sql });
    Ok(())
}

fn partition(table: &mut Table, columns: &[String], count: u16) -> Result<()> {
    if count == 0 || !table.column_store {
        return PARTITION_SPEC.fail("it takes a column table and at least one partition");
    }
    for name in columns {
        table.hashed.push(table.columns[table.position(name)?].id);
    }
    table.partitions = count.into();
    Ok(())
}

impl Run<'_> {
    pub fn create_table(&mut self, mut table: Table, spec: &TableSpec) -> Result<()> {
        spec.columns.iter().try_for_each(|column| push_column(&mut table, column))?;
        if let Some((columns, count)) = &spec.partitioning {
            partition(&mut table, columns, *count)?;
        }
        spec.keys.iter().try_for_each(|key| push_key(&mut table, key))?;
        let sql = format!("CREATE TABLE {}({})", table.store.name, table.all_columns());
        self.database.storage.define(&sql)?;
        self.publish(table)
    }

    pub fn publish(&mut self, mut table: Table) -> Result<()> {
        for key in &table.keys {
            self.database.storage.use_index(&table.store, key.index)?;
        }
        table.fetch_sql =
            format!("SELECT {} FROM {} WHERE rowid=?", table.all_columns(), table.store.name);
        self.database.catalog.put_table(table);
        Ok(())
    }

    pub fn alter_table(
        &mut self,
        name: &FullName,
        alteration: &Alteration,
        caller: Caller,
    ) -> Result<()> {
        let privilege = match alteration {
            Alteration::Truncate => "DELETE",
            _ => "ALTER",
        };
        let mut table = Table::clone(&*self.locked_table(name, privilege, false, caller)?);
        self.log_definition(&table)?;
        match alteration {
            Alteration::Add(columns) => self.add_columns(&mut table, columns, caller)?,
            Alteration::Alter(columns) => self.alter_columns(&mut table, columns)?,
            Alteration::Drop(names) => {
                names.iter().try_for_each(|name| drop_column(&mut table, name))?
            }
            Alteration::RenameColumn(old, new) => {
                let position = table.position(old)?;
                if table.position(new).is_ok() {
                    return DUPLICATE_COLUMN.fail(new);
                }
                table.columns[position].name = new.clone();
            }
            Alteration::AddKey(key) => self.add_key(&mut table, key)?,
            Alteration::DropPrimaryKey => {
                table.primary_key().ok_or_else(|| NO_PRIMARY_KEY.with(name))?;
                table.keys.retain(|key| !key.primary);
            }
            Alteration::EnableTriggers(only, enabled) => {
                self.enable_triggers(&table, only.as_ref(), *enabled)?;
            }
            Alteration::Truncate => self.truncate(&mut table, caller)?,
            Alteration::Rename(new) => {
                let new = self.unused_table_name(FullName::new(&name.schema, new))?;
                let catalog = &mut self.database.catalog;
                catalog.tables.remove(name);
                catalog.changed(&table.object);
                let triggers = catalog.triggers_on(&table);
                let own = triggers.iter().map(|trigger| trigger.object.id);
                catalog.dependents.entry(new.clone()).or_default().extend(own);
                table.object.name = new;
            }
        }
        self.publish(table)
    }

    fn add_columns(
        &mut self,
        table: &mut Table,
        specs: &[ColumnSpec],
        caller: Caller,
    ) -> Result<()> {
        let mut definitions = Vec::new();
        for spec in specs {
            let id = table.next_column;
            push_column(table, spec)?;
            let row = Query::row(vec![spec.default.clone().unwrap_or(Expr::NULL)]);
            let (default, frame) =
                (Operation::new(Action::Select(row, vec![spec.kind])), Frame::new(caller));
            let default = self.values(&self.plan(&default, &frame)?, &frame)?.remove(0);
            if default.is_null() && spec.nullable == Some(false) && table.store.rows().committed > 0
            {
                return NOT_NULL
                    .fail(format!("{} needs a default for the existing rows", spec.name));
            }
            definitions.push((id, default));
        }
        let (storage, name) = (&self.database.storage, &table.store.name);
        for (id, default) in definitions {
            storage.define(&format!("ALTER TABLE {name} ADD c{id}"))?;
            if !default.is_null() {
                storage.execute(&format!("UPDATE {name} SET c{id}=?"), [&default])?;
            }
        }
        Ok(())
    }

    /// Each version, sorted by these columns: its id, their values, and whether it is live.
    fn stored_rows(
        &self,
        table: &Table,
        positions: &[usize],
    ) -> Result<Vec<(Value, Vec<Value>, bool)>> {
        let columns = table.column_list(positions.iter().copied());
        let sql = format!("SELECT rowid,{columns} FROM {} ORDER BY {columns}", table.store.name);
        let values = self.database.storage.values(&sql, [])?;
        let rows = table.store.rows();
        let row = |row: &[Value]| {
            let live = rows.version(row[0].int()).died == super::versions::Stamp::Never;
            (row[0].clone(), row[1..].to_vec(), live)
        };
        Ok(values.chunks(positions.len() + 1).map(row).collect())
    }

    fn alter_columns(&mut self, table: &mut Table, specs: &[ColumnSpec]) -> Result<()> {
        let mut updates = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            if specs[..index].iter().any(|earlier| earlier.name == spec.name) {
                return SYNTAX.fail(format!("{} is altered twice", spec.name));
            }
            let position = table.position(&spec.name)?;
            let Column { id, kind, nullable, .. } = table.columns[position];
            let in_primary_key = table.primary_key().is_some_and(|key| key.columns.contains(&id));
            let nullable = spec.nullable.unwrap_or(nullable) && !in_primary_key;
            kind.check_conversion(spec.kind)?;
            for (row, old, live) in self.stored_rows(table, &[position])? {
                match convert(old[0].clone(), kind, spec.kind) {
                    Ok(Value::Null) if live && !nullable => return NOT_NULL.fail(&spec.name),
                    Err(error) if live => return Err(error),
                    Ok(new) if new == old[0] => {}
                    new => updates.push((id, [new.unwrap_or_default(), row])),
                }
            }
            let column = &mut table.columns[position];
            (column.kind, column.nullable) = (spec.kind, nullable);
            column.default = spec.default.clone().or(column.default.take());
        }
        updates.iter().try_for_each(|(id, values)| {
            let sql = format!("UPDATE {} SET c{id}=? WHERE rowid=?", table.store.name);
            self.database.storage.execute(&sql, values)
        })
    }

    fn add_key(&mut self, table: &mut Table, spec: &KeySpec) -> Result<()> {
        let positions = spec.columns.iter().map(|name| table.position(name));
        let rows = self.stored_rows(table, &positions.collect::<Result<Vec<_>>>()?)?;
        let mut previous = None;
        for (_, key, _) in rows.iter().filter(|(.., live)| *live) {
            let has_null = key.iter().any(Value::is_null);
            if has_null && spec.primary {
                return NOT_NULL.fail("in a column of the new key");
            }
            if previous.replace(key) == Some(key) && !has_null {
                return UNIQUE.fail("by the existing rows");
            }
        }
        push_key(table, spec)
    }

    fn enable_triggers(&mut self, table: &Table, only: Option<&Name>, enabled: bool) -> Result<()> {
        let catalog = &mut self.database.catalog;
        let mut triggers = catalog.triggers_on(table);
        if let Some(only) = only {
            triggers.retain(|trigger| {
                only.in_schema(&trigger.object.name.schema) == trigger.object.name
            });
            triggers.first().ok_or_else(|| NO_TRIGGER.with(&only.name))?;
        }
        for trigger in triggers {
            catalog.put_trigger(Trigger { enabled, ..Trigger::clone(&trigger) });
        }
        Ok(())
    }

    fn truncate(&mut self, table: &mut Table, caller: Caller) -> Result<()> {
        table.truncated = Some(datetime::now().max(table.truncated.unwrap_or(0) + 1));
        table.truncations += 1;
        if self.database.catalog.switches.truncate_fires_delete_triggers {
            let FullName { schema, name } = table.object.name.clone();
            let all =
                Target { table: Name { schema: Some(schema), name }, alias: None, filter: None };
            return self.write(&Operation::new(Action::Delete(all)), &mut Frame::new(caller));
        }
        self.database.storage.define(&format!("DELETE FROM {}", table.store.name))?;
        let mut rows = table.store.rows();
        rows.versions.clear();
        rows.committed = 0;
        Ok(())
    }
}

/// The SQLite column stays, unused.
fn drop_column(table: &mut Table, name: &str) -> Result<()> {
    let column = table.columns.remove(table.position(name)?);
    if table.keys.iter().any(|key| key.columns.contains(&column.id)) {
        return KEY_COLUMN.fail(name);
    }
    if table.hashed.contains(&column.id) {
        return PARTITION_COLUMN.fail(name);
    }
    if table.columns.is_empty() { LAST_COLUMN.fail(name) } else { Ok(()) }
}
