//! Digests and lists of a column table's row ids. SAP promises nothing about `"$rowid$"`.

use spile_api::{ColumnType, Digest};

use super::load::TableRead;
use super::{Statement, joined, quote};
use crate::layout::Layout;
use crate::types;

pub(super) const ROW_ID: &str = "t.\"$rowid$\"";
/// Keeps each expression shallow.
const TERMS_PER_ARGUMENT: usize = 16;
/// Of a LOB, its length and this many characters count.
const HASHED_LENGTH: usize = 2000;

/// 40 bits of the hash of these texts ("HASH_SHA256 Function", "HEXTONUM Function").
pub(super) fn hash(terms: &[String]) -> String {
    let arguments = terms
        .chunks(TERMS_PER_ARGUMENT)
        .map(|terms| format!("TO_BINARY({})", terms.join(" || ',' || ")));
    format!("TO_BIGINT(HEXTONUM(LEFT(BINTOHEX(HASH_SHA256({})), 10)))", joined(arguments, ", "))
}

/// Of the row id and every value. Texts have their length before them, so no two rows read alike.
pub(super) fn row_hash(layout: &Layout) -> String {
    let term = |column: &spile_api::Column| {
        let value = types::readable(column, format!("t.{}", quote(&column.name)));
        let text = match column.kind {
            ColumnType::Bytes if column.is_large() => format!("TO_NVARCHAR(LENGTH({value}))"),
            ColumnType::Text if column.is_large() => format!(
                "LENGTH({value}) || ':' || TO_NVARCHAR(SUBSTRING({value}, 1, {HASHED_LENGTH}))"
            ),
            ColumnType::Text => format!("LENGTH({value}) || ':' || {value}"),
            ColumnType::Bytes => format!("BINTOHEX({value})"),
            // "TO_NVARCHAR Function" does not list it.
            ColumnType::Boolean => {
                format!("CASE WHEN {value} = TRUE THEN '1' WHEN {value} = FALSE THEN '0' END")
            }
            _ => format!("TO_NVARCHAR({value})"),
        };
        format!("COALESCE({text}, '-')")
    };
    let terms = [format!("TO_NVARCHAR({ROW_ID})")]
        .into_iter()
        .chain(layout.schema.columns.iter().map(term));
    hash(&terms.collect::<Vec<_>>())
}

/// Each is about a read by row id.
impl TableRead<'_> {
    pub fn lowest_row_id(&self) -> Statement {
        Statement::new(format!("SELECT MIN({ROW_ID})")).append(self.table_rows("")).then("1 = 1")
    }

    /// Each row's id, and its hash or 0.
    pub fn row_ids(&self) -> Statement {
        let hash = if self.tracked { row_hash(self.layout) } else { "0".into() };
        Statement::new(format!("SELECT {ROW_ID} AS I, {hash} AS H"))
            .append(self.table_rows(""))
            .then("1 = 1")
    }

    /// The members of a [`Digest`] for each bucket that has rows.
    pub fn digests(&self, width: i64) -> Statement {
        let (start, rest) = (format!("I - MOD(I, {width})"), format!("MOD(I, {})", Digest::PRIME));
        Statement::new(format!(
            "SELECT {start}, COUNT(*), SUM(MOD({rest} * {rest}, {})), SUM(H) FROM (",
            Digest::PRIME
        ))
        .append(self.row_ids())
        .then(format!(") GROUP BY {start}"))
    }
}

/// Shows on a scratch table whether updates of each kind give a row a new id.
pub fn renewal_probe(table: &str) -> ([String; 5], String) {
    let setup = [
        format!("CREATE COLUMN TABLE {table} (K INTEGER PRIMARY KEY, V INTEGER)"),
        format!(
            "INSERT INTO {table} SELECT ELEMENT_NUMBER, 0 FROM SERIES_GENERATE_INTEGER(1, 0, 4)"
        ),
        format!("UPDATE {table} SET V = 1 WHERE K = 1"),
        format!("UPSERT {table} VALUES (2, 1) WITH PRIMARY KEY"),
        format!("UPDATE {table} SET V = 1 WHERE K = 3"),
    ];
    (
        setup,
        format!(
            "SELECT COUNT(*) FROM {table} t WHERE K < 4 AND {ROW_ID} > (SELECT {ROW_ID} FROM {table} t WHERE K = 4)"
        ),
    )
}
