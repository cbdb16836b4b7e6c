//! Splits a table into ranges. Spile never compares keys itself: HANA orders and filters them.

use spile_api::{Error, ErrorKind, Result, Row, Schema, TableId, Value};

use crate::sql::load::TableRead;
use crate::sql::range::Bound;
use crate::{Connection, PageSize, sql, types};

/// Narrow ranges keep HANA from sorting the rest of a large table for every page.
const PAGES_PER_RANGE: usize = 16;
/// At a distance, several connections read, and each needs several ranges for them to end together.
const DISTANT_RANGES: usize = 16;
const MAX_RANGES: usize = 10_000;
/// The gaps between single samples vary too much for parallel reads to end together.
const SAMPLES_PER_RANGE: usize = 16;

/// The columns that order a load: the key, or without one the whole row.
pub fn sort_columns(schema: &Schema) -> Vec<usize> {
    if schema.key.is_empty() { (0..schema.columns.len()).collect() } else { schema.key.clone() }
}

/// Where this row of a page stands in the load's order, if that can be sent back to HANA.
pub fn bound_of(read: &TableRead, row: &Row) -> Option<Bound> {
    match read.by_row_id {
        true => sendable(read, row.get(read.layout.columns.len()).into_iter()),
        false => sendable(read, sort_columns(&read.layout.schema).iter().map(|&index| &row[index])),
    }
}

fn sendable<'a>(read: &TableRead, values: impl Iterator<Item = &'a Value>) -> Option<Bound> {
    let schema = &read.layout.schema;
    let parameter = |(value, index): (&Value, usize)| match value {
        Value::Null => Some(None),
        _ => types::parameter(value, schema.columns[index].kind).map(Some),
    };
    values.zip(sort_columns(schema)).map(parameter).collect()
}

/// Each partition's number and rows. An unpartitioned table has the number 0. A row-store table,
/// which cannot be sampled, has none.
pub async fn partitions(connection: &mut Connection, table: &TableId) -> Result<Vec<(i64, usize)>> {
    let rows = connection.query(&sql::catalog::partitions(table)).await?;
    // "M_CS_TABLES System View" shows -1 meanwhile, which would pass for an unpartitioned table.
    if rows.iter().any(|row| row[0].as_int() == Some(-1)) {
        return Err(Error::new(ErrorKind::Busy, "The table's definition is being changed"));
    }
    Ok(rows.iter().filter_map(|row| Some((row[0].as_int()?, row[1].as_int()? as usize))).collect())
}

fn range_rows(table_rows: usize, page_rows: usize, is_distant: bool) -> usize {
    let share = if is_distant { table_rows / DISTANT_RANGES } else { table_rows };
    share.clamp(2 * page_rows, PAGES_PER_RANGE * page_rows).max(table_rows / MAX_RANGES)
}

/// Upper bounds of ranges within `read`, in order, from a sample of its `rows`, so that skewed keys
/// give even ranges. They only make reading cheaper: any bounds, or none, give the same rows.
pub async fn boundaries(
    connection: &mut Connection,
    read: TableRead<'_>,
    rows: usize,
    table_rows: usize,
    page: PageSize,
) -> Result<Vec<Bound>> {
    let range_rows = range_rows(table_rows, page.rows, page.is_distant());
    let mut bounds = Vec::new();
    if rows > 2 * range_rows {
        let sample = read.sample(100.0 * SAMPLES_PER_RANGE as f64 / range_rows as f64);
        let mut seen = 0;
        let visit = |row: Row| {
            seen += 1;
            if seen % SAMPLES_PER_RANGE == 0 {
                bounds.extend(sendable(&read, row.iter()));
            }
        };
        connection.scan(&sample, visit).await?;
    }
    Ok(bounds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distant_table_of_middling_size_has_narrower_ranges() {
        for (table_rows, ranges) in [
            (10_000, [10_000, 2000]),
            (80_000, [16_000, 5000]),
            (1_000_000, [16_000, 16_000]),
            (1_000_000_000, [100_000, 100_000]),
        ] {
            assert_eq!(
                [false, true].map(|is_distant| range_rows(table_rows, 1000, is_distant)),
                ranges
            );
        }
    }
}
