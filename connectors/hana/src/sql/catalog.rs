//! Queries of the catalog. Each view has the page "<NAME> System View".

use spile_api::TableId;

use super::Statement;

/// Each column `x` with its row `k` in the primary key.
pub(super) const KEY_JOIN: &str = "LEFT JOIN SYS.CONSTRAINTS k ON k.SCHEMA_NAME = x.SCHEMA_NAME \
    AND k.TABLE_NAME = x.TABLE_NAME AND k.COLUMN_NAME = x.COLUMN_NAME AND k.IS_PRIMARY_KEY = 'TRUE'";

fn about(table: &TableId, select: &str, rest: &str) -> Statement {
    let text = format!("{select} WHERE x.SCHEMA_NAME = ? AND x.TABLE_NAME = ?{rest}");
    Statement::new(text).bind(&table.schema).bind(&table.table)
}

pub(crate) fn server() -> Statement {
    Statement::new(
        "SELECT SYSTEM_ID, DATABASE_NAME, CURRENT_USER, VERSION, START_TIME FROM SYS.M_DATABASE",
    )
}

pub(crate) fn node_count() -> Statement {
    Statement::new(
        "SELECT COUNT(DISTINCT HOST) FROM SYS.M_SERVICES WHERE SERVICE_NAME = 'indexserver'",
    )
}

pub(crate) fn tables() -> Statement {
    Statement::new(
        "SELECT SCHEMA_NAME, TABLE_NAME FROM SYS.TABLES WHERE TABLE_TYPE IN ('COLUMN', 'ROW') \
         AND IS_TEMPORARY = 'FALSE' AND IS_USER_DEFINED_TYPE = 'FALSE'",
    )
}

pub(crate) fn table(table: &TableId) -> Statement {
    about(table, "SELECT TABLE_OID FROM SYS.TABLES x", "")
}

pub(crate) fn columns(table: &TableId) -> Statement {
    let select = format!(
        "SELECT x.COLUMN_NAME, x.POSITION, x.DATA_TYPE_NAME, x.LENGTH, x.SCALE, x.IS_NULLABLE, \
         k.POSITION, x.COLUMN_ID, x.DEFAULT_VALUE FROM SYS.TABLE_COLUMNS x {KEY_JOIN}"
    );
    about(table, &select, " ORDER BY 2")
}

pub(crate) fn rows(table: &TableId) -> Statement {
    about(table, "SELECT RECORD_COUNT FROM SYS.M_TABLES x", "")
}

/// Each partition's number and rows. An unpartitioned table has the number 0, and a row-store
/// table no row.
pub(crate) fn partitions(table: &TableId) -> Statement {
    about(table, "SELECT PART_ID, RECORD_COUNT FROM SYS.M_CS_TABLES x", " ORDER BY 1")
}

/// Fails without the privilege.
pub(crate) fn probe(table: &TableId) -> Statement {
    Statement::new(format!("SELECT 1 FROM {} WHERE 1 = 0", table.quoted()))
}

pub fn schema_owner(schema: &str) -> Statement {
    Statement::new("SELECT SCHEMA_OWNER FROM SYS.SCHEMAS WHERE SCHEMA_NAME = ?").bind(schema)
}

/// Schema, object and privilege of all that this user holds.
pub fn privileges(user: &str) -> Statement {
    Statement::new("SELECT SCHEMA_NAME, OBJECT_NAME, PRIVILEGE FROM SYS.EFFECTIVE_PRIVILEGES WHERE USER_NAME = ?").bind(user)
}

/// Name, id, validity, enablement and table of the triggers whose names start with `prefix`.
pub fn triggers(schema: &str, prefix: &str) -> Statement {
    Statement::new(
        "SELECT TRIGGER_NAME, TRIGGER_OID, IS_VALID, IS_ENABLED, SUBJECT_TABLE_NAME FROM SYS.TRIGGERS \
         WHERE SCHEMA_NAME = ? AND TRIGGER_NAME LIKE ? ORDER BY TRIGGER_NAME",
    )
    .bind(schema)
    .bind(format!("{prefix}%"))
}

pub fn invalid_triggers(schema: &str) -> Statement {
    Statement::new(
        "SELECT TRIGGER_NAME FROM SYS.TRIGGERS WHERE SCHEMA_NAME = ? AND IS_VALID = 'FALSE'",
    )
    .bind(schema)
}

/// Kind, schema and name of the objects that match these LIKE patterns, in an order in which
/// they can be dropped: without its logging table a trigger would fail the application's writes.
pub fn objects(schema: Option<&str>, name: &str) -> Statement {
    let arm = |(rank, kind): (u8, &str)| {
        let select = format!(
            "SELECT '{kind}', SCHEMA_NAME, {kind}_NAME, {rank} FROM SYS.{kind}S WHERE {kind}_NAME LIKE ?"
        );
        let select = Statement::new(select).bind(name);
        schema
            .into_iter()
            .fold(select, |select, schema| select.then(" AND SCHEMA_NAME = ?").bind(schema))
    };
    Statement::union([(1, "TRIGGER"), (2, "TABLE"), (3, "SEQUENCE")].map(arm))
        .then(" ORDER BY 4, 2, 3")
}
