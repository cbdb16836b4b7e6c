//! Reads what the catalog says about the server and its tables.

use sha2::{Digest, Sha256};
use spile_api::settings::Problem;
use spile_api::{Error, ErrorKind, Result, Row, Schema, TableId, Value};

use crate::layout::{self, Described};
use crate::sql::{self, control::is_own_table};
use crate::{Connection, Selection};

#[derive(Clone, PartialEq)]
pub struct Server {
    pub system_id: String,
    pub database: String,
    pub user: String,
    pub version: String,
    pub started: String,
}

impl Server {
    /// Differs in a copy of this system.
    pub fn database_id(&self) -> String {
        format!("{}/{}", self.system_id, self.database)
    }
}

pub async fn server(connection: &mut Connection) -> Result<Server> {
    let rows = connection.query(&sql::catalog::server()).await?;
    match rows.first().map(Vec::as_slice) {
        Some([system_id, database, user, version, started]) => Ok(Server {
            system_id: system_id.to_string(),
            database: database.to_string(),
            user: user.to_string(),
            version: version.to_string(),
            started: started.to_string(),
        }),
        _ => Err(Error::new(ErrorKind::Denied, "SYS.M_DATABASE shows this user no row")),
    }
}

/// True unless the catalog shows exactly one node, as the safe answer is that there are more.
pub async fn may_be_scale_out(connection: &mut Connection) -> Result<bool> {
    Ok(connection.query_number(&sql::catalog::node_count()).await? != Some(1))
}

/// For a table that the catalog no longer shows, which also hides what the user may not read.
pub async fn ensure_not_hidden(connection: &mut Connection, table: &TableId) -> Result<()> {
    match connection.query(&sql::catalog::probe(table)).await {
        Err(error) if error.kind != spile_api::ErrorKind::Unexpected => Err(error),
        _ => Ok(()),
    }
}

pub async fn table_exists(connection: &mut Connection, table: &TableId) -> Result<bool> {
    Ok(!connection.query(&sql::catalog::table(table)).await?.is_empty())
}

/// Neither HANA's own nor Spile's.
pub(crate) fn is_selectable(table: &TableId, prefix: &str) -> bool {
    table.schema != "SYS"
        && !table.schema.starts_with("_SYS_")
        && !is_own_table(prefix, &table.table)
}

/// The tables that the selection matches, in name order. Those in `captured` need not exist.
pub async fn select_tables(
    connection: &mut Connection,
    selection: &Selection,
    prefix: &str,
    captured: &[TableId],
) -> Result<Vec<TableId>> {
    let mut tables = captured.to_vec();
    tables.retain(|table| selection.include.matches(&table.to_string()));
    let visit = |row: Row| {
        let table = TableId::new(row[0].to_string(), row[1].to_string());
        if is_selectable(&table, prefix) && selection.include.matches(&table.to_string()) {
            tables.push(table);
        }
    };
    connection.scan(&sql::catalog::tables(), visit).await?;
    tables.sort();
    tables.dedup();

    let (count, limit) = (tables.len(), selection.limit.0 as usize);
    if count == 0 {
        return Err(Error::new(ErrorKind::Config, "table.include.list matches no table").remedy(
            "Write each pattern as SCHEMA.TABLE, and grant the user SELECT: HANA hides other tables.",
        ).about("table.include.list"));
    }
    if count > limit {
        let cause = format!("table.include.list matches {count} tables, and the limit is {limit}");
        return Err(Error::new(ErrorKind::Config, cause)
            .remedy("Narrow the patterns, or raise table.include.limit if you mean them all.")
            .about("table.include.list"));
    }
    Ok(tables)
}

/// A pattern that matches nothing is most likely a mistake, which would go unnoticed.
pub fn unmatched_patterns(selection: &Selection, tables: &[TableId]) -> Vec<Problem> {
    let names: Vec<_> = tables.iter().map(TableId::to_string).collect();
    let problem = |pattern| {
        let message = format!("{pattern} matches no table. Correct or remove it, or grant SELECT.");
        Problem::new("table.include.list", message)
    };
    selection.include.unmatched(&names).map(problem).collect()
}

/// All of the table's columns, each with the role that `selection` gives it. None if the table
/// is not there.
pub async fn describe(
    connection: &mut Connection,
    table: &TableId,
    selection: &Selection,
) -> Result<Vec<Described>> {
    let rows = connection.query(&sql::catalog::columns(table)).await?;
    let mut columns: Vec<_> = rows.iter().map(Described::parse).collect();
    layout::assign_roles(&mut columns, table, selection);
    Ok(columns)
}

/// All that this user holds. HANA may not show every privilege.
pub struct Privileges(Vec<Row>);

impl Privileges {
    pub async fn of(connection: &mut Connection, user: &str) -> Result<Self> {
        connection.query(&sql::catalog::privileges(user)).await.map(Self)
    }

    pub fn include(&self, privilege: &str, table: &TableId) -> bool {
        let covers = |row: &Row| {
            row[0].is_text(&table.schema) && (row[1] == Value::Null || row[1].is_text(&table.table))
        };
        self.0.iter().any(|row| covers(row) && row[2].is_text(privilege))
    }
}

/// About how many rows the table has.
pub async fn row_count(connection: &mut Connection, table: &TableId) -> Result<u64> {
    Ok(connection.query_number(&sql::catalog::rows(table)).await?.unwrap_or(0) as u64)
}

pub fn no_such_table() -> Error {
    Error::new(ErrorKind::Busy, "The table does not exist")
        .remedy("It is captured again once it is created.")
}

/// A short name for some content, for offsets and object names.
pub fn digest(content: &serde_json::Value) -> [u8; 8] {
    *Sha256::digest(content.to_string()).first_chunk().expect("SHA-256 has 32 bytes")
}

/// Changes with the names and types of the key's columns. It is stored in offsets.
pub fn key_digest(schema: &Schema) -> String {
    let columns = schema.key.iter().map(|&index| &schema.columns[index]);
    let key: Vec<_> = columns.map(|column| (&column.name, format!("{:?}", column.kind))).collect();
    hex::encode(digest(&serde_json::json!(key)))
}
