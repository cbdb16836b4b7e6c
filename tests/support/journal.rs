//! A generated table with the width and the primary key of S/4HANA's universal journal, ACDOCA.

use std::ops::Range;

const COLUMN_COUNT: usize = 476;
const KEY_COLUMNS: [(&str, &str, &str); 6] = [
    ("RCLNT", "NVARCHAR(3)", "'100'"),
    ("RLDNR", "NVARCHAR(2)", "'0L'"),
    ("RBUKRS", "NVARCHAR(4)", "CAST(1000 + 10 * MOD(D, 3) AS NVARCHAR(4))"),
    ("GJAHR", "NVARCHAR(4)", "'2026'"),
    ("BELNR", "NVARCHAR(10)", "LPAD(CAST(D AS VARCHAR(10)), 10, '0')"),
    ("DOCLN", "NVARCHAR(6)", "LPAD(CAST(L AS VARCHAR(6)), 6, '0')"),
];
/// Every document has this many lines.
pub const LINE_COUNT: usize = 4;

/// Each column's name, type, and value in the document number `D` and the line number `L`.
/// As in SAP's tables, most values are initial.
fn list_columns() -> Vec<(String, &'static str, String)> {
    let keys = KEY_COLUMNS.map(|(name, kind, value)| (name.into(), kind, value.into()));
    let amount = ("HSL".into(), "DECIMAL(23,2)", "MOD(D * 17 + L, 99991) * 0.37".into());
    let others = (KEY_COLUMNS.len() + 1..COLUMN_COUNT).map(|index| {
        let number = format!("MOD(MOD(D * {index} + L, 99991) * 7919, 99991)");
        let (kind, value) = match index % 10 {
            0 => ("NVARCHAR(10)", format!("LPAD(CAST({number} AS VARCHAR(10)), 10, '0')")),
            1 if index < 100 => ("DECIMAL(23,2)", format!("{number} * 0.37")),
            1 => ("DECIMAL(23,2)", "0".into()),
            2 => ("NVARCHAR(8)", "'00000000'".into()),
            3..6 => ("NVARCHAR(4)", "''".into()),
            _ => ("NVARCHAR(18)", "''".into()),
        };
        (format!("FIELD_{index:03}"), kind, value)
    });
    keys.into_iter().chain([amount]).chain(others).collect()
}

pub fn build_create_statement(table: &str) -> String {
    let columns =
        list_columns().into_iter().map(|(name, kind, _)| format!("{name} {kind} NOT NULL"));
    let key = KEY_COLUMNS.map(|(name, ..)| name).join(", ");
    format!(
        "CREATE COLUMN TABLE {table} ({}, PRIMARY KEY ({key}))",
        Vec::from_iter(columns).join(", ")
    )
}

pub fn build_insert_statement(table: &str, documents: Range<usize>) -> String {
    let values: Vec<_> = list_columns().into_iter().map(|(.., value)| value).collect();
    let Range { start, end } = documents;
    format!(
        "INSERT INTO {table} SELECT {} FROM (SELECT GENERATED_PERIOD_START AS D FROM SERIES_GENERATE_INTEGER(1, {start}, {end})) a \
         JOIN (SELECT GENERATED_PERIOD_START AS L FROM SERIES_GENERATE_INTEGER(1, 0, {LINE_COUNT})) b ON 1 = 1",
        values.join(", ")
    )
}
