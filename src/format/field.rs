//! A column under the name that messages give it.

use std::collections::HashMap;

use spile_api::{Column, ColumnType, Error, ErrorKind, Result, Schema};

use super::{Formatter, json};

#[derive(Clone)]
pub struct Field {
    pub column: Column,
    pub name: String,
    /// `"name":`.
    pub label: Vec<u8>,
}

impl Field {
    /// One for each column. It refuses two that would get the same name.
    pub fn all(formatter: Formatter, schema: &Schema) -> Result<Vec<Self>> {
        let (settings, mut users) = (formatter.settings, HashMap::new());
        let adjustment = formatter.adjustment(settings.field_names);
        let field = |column: &Column| {
            let name = adjustment.apply(&settings.column_case.apply(&column.name));
            if let Some(other) = users.insert(name.clone(), column.name.clone()) {
                let error = Error::new(
                    ErrorKind::Data,
                    format!("The columns {other} and {} would both be named {name}", column.name),
                );
                return Err(error.remedy("Set field.name.adjustment.mode to avro_unicode, keep the letter case, or exclude one of them."));
            }
            let mut label = Vec::new();
            json::string(&mut label, &name);
            label.push(b':');
            Ok(Self { column: column.clone(), name, label })
        };
        schema.columns.iter().map(field).collect()
    }

    /// For a value that the chosen encoding has no form for.
    pub fn cannot_hold(&self, what: impl std::fmt::Display, remedy: &str) -> Error {
        Error::new(ErrorKind::Data, format!("The column {} holds {what}", self.column.name))
            .remedy(remedy)
    }

    /// For a value that the column's definition does not allow.
    pub fn mismatch(&self) -> Error {
        Error::new(
            ErrorKind::Data,
            format!(
                "The column {} is no longer a {}",
                self.column.name,
                self.column.type_expression()
            ),
        )
    }
}

/// The column's number in `java.sql.Types`.
pub fn jdbc_type(column: &Column) -> i32 {
    match column.kind {
        ColumnType::Boolean => 16,
        // JDBC's TINYINT is signed.
        ColumnType::UInt8 | ColumnType::Int16 => 5,
        ColumnType::Int32 => 4,
        ColumnType::Int64 => -5,
        ColumnType::Decimal { .. } | ColumnType::FloatingDecimal => 3,
        ColumnType::Float32 => 7,
        ColumnType::Float64 => 8,
        ColumnType::Text if column.is_large() => 2005,
        ColumnType::Bytes if column.is_large() => 2004,
        ColumnType::Text => 12,
        ColumnType::Bytes => -3,
        ColumnType::Date => 91,
        ColumnType::Time => 92,
        ColumnType::SecondTimestamp | ColumnType::Timestamp => 93,
    }
}
