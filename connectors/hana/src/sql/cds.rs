//! Finds CDS sources and their generated views, and sets what those views expect of a session.

use spile_api::TableId;

use super::{Statement, joined, literal, quote};

const SOURCES: &str = "DDDDLSRC";
const OBJECTS: &str = "DDLDEPENDENCY";

/// The tables of the ABAP dictionary that hold CDS sources.
pub fn dictionary(schema: &str) -> [TableId; 2] {
    [SOURCES, OBJECTS].map(|table| TableId::new(schema, table))
}

/// "TABLES System View".
pub fn dictionary_schemas() -> Statement {
    Statement::new("SELECT SCHEMA_NAME FROM SYS.TABLES WHERE TABLE_NAME = ? ORDER BY 1")
        .bind(SOURCES)
}

/// The active source of the entity, or of the generated view, that has this name.
pub fn source(schema: &str, name: &str) -> Statement {
    let [sources, objects] = dictionary(schema).map(|table| table.quoted());
    Statement::new(format!(
        "SELECT \"SOURCE\" FROM {sources} WHERE AS4LOCAL = 'A' AND DDLNAME IN (SELECT DDLNAME FROM \
         {objects} WHERE OBJECTNAME = ? AND OBJECTTYPE IN ('STOB', 'VIEW') AND \"STATE\" = 'A') LIMIT 1"
    ))
    .bind(name)
}

/// The names of all active entities.
pub fn entities(schema: &str) -> Statement {
    let [_, objects] = dictionary(schema).map(|table| table.quoted());
    Statement::new(format!(
        "SELECT OBJECTNAME FROM {objects} WHERE OBJECTTYPE = 'STOB' AND \"STATE\" = 'A' ORDER BY 1"
    ))
}

fn about(view: &TableId, select: &str, rest: &str) -> Statement {
    let text = format!("{select} WHERE SCHEMA_NAME = ? AND VIEW_NAME = ?{rest}");
    Statement::new(text).bind(&view.schema).bind(&view.table)
}

/// "VIEWS System View".
pub fn definition(view: &TableId) -> Statement {
    about(view, "SELECT DEFINITION FROM SYS.VIEWS", " LIMIT 1")
}

/// "VIEW_COLUMNS System View": each column's name, position, type, length and scale.
pub fn columns(view: &TableId) -> Statement {
    let select =
        "SELECT COLUMN_NAME, POSITION, DATA_TYPE_NAME, LENGTH, SCALE FROM SYS.VIEW_COLUMNS";
    about(view, select, " ORDER BY 2")
}

/// "SET [SESSION] Statement", which takes no parameters.
pub fn set(variable: &str, value: &str) -> Statement {
    Statement::new(format!("SET {} = {}", literal(variable), literal(value)))
}

/// "SESSION_CONTEXT Function": one row with each variable's value.
pub fn variables<'a>(names: impl Iterator<Item = &'a String>) -> Statement {
    let values = names.map(|name| format!("SESSION_CONTEXT({})", literal(name)));
    Statement::new(format!("SELECT {} FROM DUMMY", joined(values, ", ")))
}

/// The server's time in UTC, and its local date.
pub fn clock() -> Statement {
    Statement::new("SELECT CURRENT_UTCTIMESTAMP, TO_NVARCHAR(CURRENT_DATE, 'YYYYMMDD') FROM DUMMY")
}

/// `values` are two for a range.
pub fn comparison(column: &str, operator: &'static str, values: &[impl AsRef<str>]) -> String {
    let values = values.iter().map(|value| literal(value.as_ref()));
    format!("{} {operator} {}", quote(column), joined(values, " AND "))
}

pub fn any(conditions: impl IntoIterator<Item = String>) -> String {
    format!("({})", joined(conditions, " OR "))
}

/// `None` for no conditions.
pub fn all(conditions: impl IntoIterator<Item = String>) -> Option<String> {
    let enclosed = conditions.into_iter().map(|condition| format!("({condition})"));
    Some(joined(enclosed, " AND ")).filter(|all| !all.is_empty())
}

/// What the DDL topic shows. It is never run.
pub fn create_view(view: &TableId, columns: &[&str], query: &str) -> String {
    let columns = joined(columns.iter().map(|name| quote(name)), ", ");
    format!("CREATE VIEW {} ({columns}) AS {}", view.quoted(), query.trim())
}
