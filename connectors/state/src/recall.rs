//! Answers connectors' questions by tag.

use std::ops::RangeInclusive;

use rusqlite::OptionalExtension;
use spile_api::{Digest, Held, Recall, Result, TableId, Tag};

use crate::Store;

const IN_RANGE: &str = "FROM tags WHERE shelf = ?1 AND grp = ?2 AND number BETWEEN ?3 AND ?4";

fn tag(row: &rusqlite::Row, first: usize) -> rusqlite::Result<Tag> {
    Ok(Tag { group: row.get(first)?, number: row.get(first + 1)?, weight: row.get(first + 2)? })
}

impl Recall for Store {
    fn next_tag(&self, table: &TableId, group: i64, number: i64) -> Result<Option<Tag>> {
        self.with(table, |file, shelf| {
            let select = "SELECT grp, number, weight FROM tags WHERE shelf = ? AND (grp, number) >= (?, ?) ORDER BY grp, number LIMIT 1";
            file.prepare_cached(select)?.query_row([shelf.number, group, number], |row| tag(row, 0)).optional()
        })
    }

    fn tags(&self, table: &TableId, group: i64, numbers: RangeInclusive<i64>) -> Result<Vec<Tag>> {
        self.with(table, |file, shelf| {
            let mut select = file.prepare_cached(&format!(
                "SELECT grp, number, weight {IN_RANGE} ORDER BY number"
            ))?;
            select
                .query_map([shelf.number, group, *numbers.start(), *numbers.end()], |row| {
                    tag(row, 0)
                })?
                .collect()
        })
    }

    fn digests(
        &self,
        table: &TableId,
        group: i64,
        numbers: RangeInclusive<i64>,
        width: i64,
    ) -> Result<Vec<Digest>> {
        self.with(table, |file, shelf| {
            let mut select =
                file.prepare_cached(&format!("SELECT number, weight {IN_RANGE} ORDER BY number"))?;
            let mut rows = select.query([shelf.number, group, *numbers.start(), *numbers.end()])?;
            let mut digests: Vec<Digest> = Vec::new();
            while let Some(row) = rows.next()? {
                let (number, weight): (i64, i64) = row.try_into()?;
                let start = number - number % width;
                let mut digest = digests
                    .pop_if(|last| last.start == start)
                    .unwrap_or(Digest { start, ..Digest::default() });
                digest.rows += 1;
                digest.squares += (number % Digest::PRIME).pow(2) % Digest::PRIME;
                digest.weights += weight;
                digests.push(digest);
            }
            Ok(digests)
        })
    }

    fn held(
        &self,
        table: &TableId,
        group: i64,
        numbers: RangeInclusive<i64>,
        after: i64,
        limit: usize,
    ) -> Result<Vec<Held>> {
        self.with(table, |file, shelf| {
            let mut select = file.prepare_cached(
                "SELECT e.entry, id, value, grp, number, weight FROM tags t CROSS JOIN entries e ON e.entry = t.entry \
                 WHERE shelf = ?1 AND grp = ?2 AND (number, t.entry) > (?3, ?5) AND number <= ?4 ORDER BY number, t.entry",
            )?;
            let mut rows = select.query([shelf.number, group, *numbers.start(), *numbers.end(), after])?;
            let mut held = Vec::new();
            while let Some(row) = rows.next()?.filter(|_| held.len() < limit) {
                let found = shelf.found(row)?;
                let Some(image) = found.image else { continue };
                let Some(shape) = shelf.shape(file, image.shape)? else { continue };
                let key = shape.key.iter().map(|&index| image.values[index].clone()).collect();
                held.push(Held { key, tag: tag(row, 3)?, entry: found.entry });
            }
            Ok(held)
        })
    }
}
