//! What the catalog says about the redo log, and about the tables that are followed in it. Each
//! view has the page "<NAME> System View".

use spile_api::TableId;

use super::catalog::KEY_JOIN;
use super::row_ids::hash;
use super::{Statement, among};

/// Rows that start with schema and table, for any number of tables up to [`super::MAX_TUPLES`].
fn about(tables: &[&TableId], columns: &str, from: &str, rest: &str) -> Statement {
    let names: Vec<_> =
        tables.iter().map(|table| vec![table.schema.clone(), table.table.clone()]).collect();
    Statement::new(format!("SELECT x.SCHEMA_NAME, x.TABLE_NAME, {columns} FROM SYS.{from} WHERE "))
        .append(among(&["x.SCHEMA_NAME".into(), "x.TABLE_NAME".into()], &names))
        .then(rest)
}

/// The table's id, and a number that changes with its columns and its key.
pub fn definitions(tables: &[&TableId]) -> Statement {
    let facts = [
        "x.COLUMN_NAME",
        "x.POSITION",
        "x.DATA_TYPE_NAME",
        "x.LENGTH",
        "x.SCALE",
        "x.IS_NULLABLE",
        "x.COLUMN_ID",
        "k.POSITION",
    ];
    let hash = hash(&facts.map(|fact| format!("COALESCE(TO_NVARCHAR({fact}), '')")));
    about(
        tables,
        &format!("MAX(x.TABLE_OID), SUM({hash})"),
        &format!("TABLE_COLUMNS x {KEY_JOIN}"),
        " GROUP BY x.SCHEMA_NAME, x.TABLE_NAME",
    )
}

pub fn partitions(tables: &[&TableId]) -> Statement {
    about(tables, "x.PART_ID, x.LAST_TRUNCATION_TIME", "M_CS_TABLES x", " ORDER BY 3")
}

pub fn is_partitioned(table: &TableId) -> Statement {
    about(&[table], "x.IS_PARTITIONED", "M_TABLES x", "")
}

/// Each partition with the id that the log knows it by.
pub fn containers(tables: &[&TableId]) -> Statement {
    about(
        tables,
        "x.PART_ID, x.CONTAINER_ID",
        "M_TABLE_VIRTUAL_FILES x",
        " AND x.NAME = '$container$' ORDER BY 4",
    )
}

/// The ids that the log knows the key's columns by.
pub fn key_column_ids(tables: &[&TableId]) -> Statement {
    about(
        tables,
        "x.INTERNAL_COLUMN_ID",
        &format!("CS_ALL_COLUMNS x {KEY_JOIN}"),
        " AND k.POSITION IS NOT NULL ORDER BY 3",
    )
}

/// How many statements have written to the table.
pub fn counters(tables: &[&TableId]) -> Statement {
    about(
        tables,
        "x.INSERT_COUNT + x.UPDATE_COUNT + x.DELETE_COUNT + x.REPLACE_COUNT + x.MERGE_COUNT",
        "M_TABLE_STATISTICS x",
        "",
    )
}

pub fn now() -> Statement {
    Statement::new("SELECT CURRENT_UTCTIMESTAMP FROM DUMMY")
}

/// Key and value of the settings for logging and backups.
pub fn parameters() -> Statement {
    Statement::new(
        "SELECT DISTINCT KEY, VALUE FROM SYS.M_CONFIGURATION_PARAMETER_VALUES WHERE FILE_NAME = 'global.ini' \
         AND SECTION IN ('persistence', 'backup')",
    )
}

/// It has the compression's columns only on some revisions.
pub fn backup_configuration() -> Statement {
    Statement::new("SELECT * FROM SYS.M_BACKUP_CONFIGURATION")
}

pub fn encrypted_scopes() -> Statement {
    Statement::new(
        "SELECT SCOPE FROM SYS.M_ENCRYPTION_OVERVIEW WHERE IS_ENCRYPTION_ACTIVE = 'TRUE'",
    )
}

pub fn indexserver_volumes() -> Statement {
    Statement::new("SELECT VOLUME_ID FROM SYS.M_VOLUMES WHERE SERVICE_NAME = 'indexserver'")
}

pub fn any_segment(volume: i64) -> Statement {
    Statement::new("SELECT FILE_NAME FROM SYS.M_LOG_SEGMENTS WHERE VOLUME_ID = ? LIMIT 1")
        .bind(volume)
}

/// The full backups that began after logging was last off.
pub fn full_backups_since_break() -> Statement {
    Statement::new(
        "SELECT COUNT(*) FROM SYS.M_BACKUP_CATALOG b WHERE ENTRY_TYPE_NAME IN ('complete data backup', 'data snapshot') \
         AND STATE_NAME = 'successful' AND NOT EXISTS (SELECT 1 FROM SYS.M_BACKUP_HISTORY_BROKEN h WHERE h.UTC_TIME > b.UTC_START_TIME)",
    )
}

/// First and last position, path and Backint id of the oldest log backup that ends after
/// `position`, or without one of the newest.
pub fn log_backup(volume: i64, position: Option<i64>) -> Statement {
    let order = if position.is_some() { "" } else { " DESC" };
    Statement::new(format!(
        "SELECT f.FIRST_REDO_LOG_POSITION, f.LAST_REDO_LOG_POSITION, f.DESTINATION_PATH, \
         CASE f.DESTINATION_TYPE_NAME WHEN 'backint' THEN f.EXTERNAL_BACKUP_ID END \
         FROM SYS.M_BACKUP_CATALOG_FILES f JOIN SYS.M_BACKUP_CATALOG b ON b.BACKUP_ID = f.BACKUP_ID \
         WHERE b.ENTRY_TYPE_NAME = 'log backup' AND b.STATE_NAME = 'successful' AND f.SOURCE_TYPE_NAME = 'volume' \
         AND f.SOURCE_ID = ? AND f.LAST_REDO_LOG_POSITION > ? ORDER BY 1{order} LIMIT 1"
    ))
    .bind(volume)
    .bind(position.unwrap_or(0))
}
