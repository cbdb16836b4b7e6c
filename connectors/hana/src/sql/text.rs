//! Definitions for consumers to read. They are never sent to HANA.

use spile_api::{Column, TableId};

use super::{joined, quote};
use crate::layout::Layout;

fn definition(column: &Column) -> String {
    let constraint = if column.nullable { "" } else { " NOT NULL" };
    format!("{} {}{constraint}", quote(&column.name), column.type_expression())
}

fn primary_key(columns: &[Column], key: &[usize]) -> Option<String> {
    let names = joined(key.iter().map(|&index| quote(&columns[index].name)), ", ");
    (!key.is_empty()).then(|| format!("PRIMARY KEY ({names})"))
}

pub fn create_table(table: &TableId, columns: &[Column], key: &[usize]) -> String {
    let parts = columns.iter().map(definition).chain(primary_key(columns, key));
    format!("CREATE TABLE {} ({})", table.quoted(), joined(parts, ", "))
}

/// The statements that turn `old` into `new`. Empty if names, types and key are the same.
pub fn alter_table(old: &Layout, new: &Layout) -> String {
    let table = new.schema.id.quoted();
    let forerunner = |index: usize| {
        let column = &new.columns[index];
        let by_name = old.columns.iter().position(|other| column.continues(other));
        let renamed = |other: &crate::layout::Described| {
            other.column_id.is_some()
                && other.column_id == column.column_id
                && new.columns.iter().all(|kept| kept.name != other.name)
        };
        by_name.or_else(|| old.columns.iter().position(renamed))
    };
    let forerunners: Vec<_> = (0..new.columns.len()).map(forerunner).collect();
    let same_key = new.schema.key.iter().map(|&index| forerunners[index]).eq(old
        .schema
        .key
        .iter()
        .copied()
        .map(Some));

    let mut statements = Vec::new();
    if !same_key && !old.schema.key.is_empty() {
        statements.push(format!("ALTER TABLE {table} DROP PRIMARY KEY"));
    }
    for index in (0..old.columns.len()).filter(|index| !forerunners.contains(&Some(*index))) {
        statements.push(format!("ALTER TABLE {table} DROP ({})", quote(&old.columns[index].name)));
    }
    for (column, forerunner) in new.schema.columns.iter().zip(forerunners) {
        let Some(before) = forerunner.map(|index| &old.schema.columns[index]) else {
            statements.push(format!("ALTER TABLE {table} ADD ({})", definition(column)));
            continue;
        };
        if before.name != column.name {
            statements.push(format!(
                "RENAME COLUMN {table}.{} TO {}",
                quote(&before.name),
                quote(&column.name)
            ));
        }
        if (before.type_expression(), before.nullable)
            != (column.type_expression(), column.nullable)
        {
            let null = if column.nullable { " NULL" } else { "" };
            statements.push(format!("ALTER TABLE {table} ALTER ({}{null})", definition(column)));
        }
    }
    let key = primary_key(&new.schema.columns, &new.schema.key).filter(|_| !same_key);
    statements.extend(key.map(|key| format!("ALTER TABLE {table} ADD {key}")));
    statements.join("; ")
}
