//! What the catalog shows of captures. Each query covers any number, and starts its rows with
//! the capture's id.

use spile_api::TableId;

use super::catalog::KEY_JOIN;
use super::control::{Capture, Control, Scope};
use super::{Statement, literal};

const SOURCE_TABLE: &str = "x.SCHEMA_NAME = c.SCHEMA_NAME AND x.TABLE_NAME = c.TABLE_NAME";
/// How many rows the log rows that it sums have added to the table.
pub(super) const NET_ROWS: &str = "COALESCE(SUM(CASE OP WHEN 'I' THEN 1 WHEN 'D' THEN -1 END), 0)";

impl Control {
    fn own_object(&self, alias: &str, name_column: &str, suffix: &str) -> String {
        format!(
            "{alias}.SCHEMA_NAME = {} AND {alias}.{name_column} = c.ID || '_{suffix}'",
            literal(&self.schema)
        )
    }

    fn summarise(&self, aggregates: &str, joins: &str, scope: Scope) -> Statement {
        Statement::new(format!("SELECT c.ID, {aggregates} FROM {} c {joins} WHERE ", self.name()))
            .append(scope.condition())
            .then(" GROUP BY c.ID")
    }

    /// How many columns the table has, and how many of them are as they were recorded.
    pub fn matching_columns(&self, scope: Scope) -> Statement {
        let joins = format!(
            "JOIN SYS.TABLE_COLUMNS x ON {SOURCE_TABLE} {KEY_JOIN} LEFT JOIN {} r ON r.ID = c.ID \
             AND r.COLUMN_NAME = x.COLUMN_NAME AND r.DATA_TYPE_NAME = x.DATA_TYPE_NAME \
             AND COALESCE(r.LENGTH, -1) = COALESCE(x.LENGTH, -1) AND COALESCE(r.SCALE, -1) = COALESCE(x.SCALE, -1) \
             AND COALESCE(r.COLUMN_ID, -1) = COALESCE(x.COLUMN_ID, -1) \
             AND r.IS_NULLABLE = x.IS_NULLABLE AND COALESCE(r.KEY_POSITION, -1) = COALESCE(k.POSITION, -1)",
            self.columns_table().quoted()
        );
        self.summarise("COUNT(*), COUNT(r.ID)", &joins, scope)
    }

    /// The ids of the table and of the sequence.
    pub fn object_ids(&self, scope: Scope) -> Statement {
        let sequence = self.own_object("s", "SEQUENCE_NAME", "SEQ");
        let joins = format!(
            "LEFT JOIN SYS.TABLES x ON {SOURCE_TABLE} LEFT JOIN SYS.SEQUENCES s ON {sequence}"
        );
        self.summarise("MAX(x.TABLE_OID), MAX(s.SEQUENCE_OID)", &joins, scope)
    }

    /// When a column table was last truncated.
    pub fn source_truncations(&self, scope: Scope) -> Statement {
        self.summarise(
            "MAX(x.LAST_TRUNCATION_TIME)",
            &format!("JOIN SYS.M_CS_TABLES x ON {SOURCE_TABLE}"),
            scope,
        )
    }

    /// The same for the logging table, and its rows.
    pub fn log_tables(&self, scope: Scope) -> Statement {
        let join =
            format!("JOIN SYS.M_CS_TABLES x ON {}", self.own_object("x", "TABLE_NAME", "LOG"));
        self.summarise("MAX(x.LAST_TRUNCATION_TIME), SUM(x.RECORD_COUNT)", &join, scope)
    }
}

impl Capture {
    /// The table's rows less those that its log accounts for. Writes that fire the triggers
    /// leave it as it is.
    fn balance(&self, table: &TableId) -> String {
        format!(
            "(SELECT COUNT(*) FROM {}) - (SELECT {NET_ROWS} FROM {})",
            table.quoted(),
            self.log()
        )
    }

    /// Counts a truncation if rows are missing that neither this log nor, since its cut,
    /// `successor`'s accounts for.
    pub fn count_lost_rows(&self, table: &TableId, successor: &Self) -> String {
        format!(
            "UPDATE {} SET TRUNCATIONS = TRUNCATIONS + 1 {} AND BALANCE > {} - (SELECT {NET_ROWS} FROM {} WHERE BATCH IS NULL)",
            self.control.name(),
            self.where_id(),
            self.balance(table),
            successor.log(),
        )
    }

    /// Takes the present balance as the right one. Nothing before now can be rewound to.
    pub fn reset_balance(&self, table: &TableId) -> String {
        let (control, id) = (self.control.name(), self.where_id());
        format!(
            "UPDATE {control} SET BALANCE = {}, HORIZON = COALESCE(HORIZON, CURRENT_UTCTIMESTAMP) {id}",
            self.balance(table)
        )
    }
}

/// How many rows each table has gained unrecorded, or lost if it is negative.
pub fn imbalances<'a>(captures: impl Iterator<Item = (&'a Capture, &'a TableId)>) -> Statement {
    Statement::union(captures.map(|(capture, table)| {
        let (control, id) = (capture.control.name(), capture.where_id());
        Statement::new(format!(
            "SELECT ID, {} - BALANCE FROM {control} {id}",
            capture.balance(table)
        ))
    }))
}
