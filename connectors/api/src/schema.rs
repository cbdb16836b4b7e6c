//! A table's name and definition.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Notes, Value};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId {
    pub schema: String,
    pub table: String,
}

impl TableId {
    pub fn new(schema: impl Into<String>, table: impl Into<String>) -> Self {
        Self { schema: schema.into(), table: table.into() }
    }

    /// Both parts as delimited identifiers.
    pub fn quoted(&self) -> String {
        format!("{}.{}", quote(&self.schema), quote(&self.table))
    }
}

/// As a delimited identifier.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Boolean,
    /// 0 to 255.
    UInt8,
    Int16,
    Int32,
    Int64,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// A decimal whose scale differs from value to value.
    FloatingDecimal,
    Float32,
    Float64,
    Text,
    Bytes,
    Date,
    /// A time of day in whole seconds.
    Time,
    /// A date and time in whole seconds.
    SecondTimestamp,
    /// A date and time with seven fractional digits.
    Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    pub nullable: bool,
    /// The source's own name for the type, without length or scale.
    pub type_name: String,
    /// The declared length or precision, for the types that take one.
    pub length: Option<u32>,
    /// As the source's catalog shows it. Rows that are older than the column hold this value.
    pub default: Option<String>,
}

impl Column {
    /// Text or bytes of any length.
    pub fn is_large(&self) -> bool {
        matches!(self.kind, ColumnType::Text | ColumnType::Bytes) && self.length.is_none()
    }
    /// What a row that is older than the column holds in it, or else a value that fits.
    pub fn filler(&self) -> Value {
        let blanks = ["", "0", "false"].into_iter().filter(|_| !self.nullable);
        let mut texts = self.default.as_deref().into_iter().chain(blanks);
        texts.find_map(|text| crate::text::value(text, self.kind)).unwrap_or(Value::Null)
    }

    pub fn scale(&self) -> Option<u8> {
        match self.kind {
            ColumnType::Decimal { scale, .. } => Some(scale),
            _ => None,
        }
    }

    /// The type as the source's DDL spells it, such as `DECIMAL(15,2)`.
    pub fn type_expression(&self) -> String {
        match (self.length, self.scale()) {
            (Some(length), Some(scale)) => format!("{}({length},{scale})", self.type_name),
            (Some(length), None) => format!("{}({length})", self.type_name),
            (None, _) => self.type_name.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, Eq)]
pub struct Schema {
    pub database: String,
    pub id: TableId,
    pub columns: Vec<Column>,
    /// Indexes into `columns`, in key order. Empty for a table without a key.
    pub key: Vec<usize>,
    /// Indexes of the columns that are read by key, and so missing from before images.
    pub unrecorded: Vec<usize>,
    /// A statement in the source's dialect that would create these columns.
    pub ddl: String,
    /// The names of the table's other columns, which the settings leave out.
    pub excluded: Vec<String>,
    /// Set by the worker, from [`crate::Source::notes`].
    pub notes: Option<Arc<Notes>>,
}

/// Whether rows are the same in both, so what is left out of them does not count.
impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        let Self { database, id, columns, key, unrecorded, ddl, excluded: _, notes: _ } = self;
        (database, id, columns, key, unrecorded, ddl)
            == (
                &other.database,
                &other.id,
                &other.columns,
                &other.key,
                &other.unrecorded,
                &other.ddl,
            )
    }
}

impl Schema {
    pub fn key_of(&self, row: &[Value]) -> Vec<Value> {
        self.key.iter().map(|&index| row[index].clone()).collect()
    }

    /// Names a row in an error.
    pub fn describe_key(&self, row: &[Value]) -> String {
        let parts: Vec<_> = self
            .key
            .iter()
            .map(|&index| format!("{}={:.200}", self.columns[index].name, row[index].to_string()))
            .collect();
        if parts.is_empty() { "a row without a key".into() } else { parts.join(", ") }
    }

    pub fn key_names(&self) -> Vec<&str> {
        self.key.iter().map(|&index| self.columns[index].name.as_str()).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DdlKind {
    Create,
    Alter,
    Truncate,
    Drop,
}

impl DdlKind {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Alter => "ALTER",
            Self::Truncate => "TRUNCATE",
            Self::Drop => "DROP",
        }
    }
}

/// What happened to a table as a whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ddl {
    pub kind: DdlKind,
    /// Statements with the same effect, in the source's dialect.
    pub text: String,
    /// The definition from now on, or the last one of a dropped table.
    pub schema: Arc<Schema>,
}

impl Ddl {
    pub fn create(schema: &Arc<Schema>) -> Self {
        Self { kind: DdlKind::Create, text: schema.ddl.clone(), schema: Arc::clone(schema) }
    }

    /// `kind` is one that needs no more than the table's name.
    pub fn of_table(kind: DdlKind, schema: &Arc<Schema>) -> Self {
        let text = format!("{} TABLE {}", kind.keyword(), schema.id.quoted());
        Self { kind, text, schema: Arc::clone(schema) }
    }
}
