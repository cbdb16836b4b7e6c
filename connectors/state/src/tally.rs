//! Sets what a topic holds beside what its source has, key by key, in a temporary file.

use std::path::Path;

use rusqlite::{Connection, OptionalExtension, params};
use spile_api::{Result, Row};

use crate::broken;

const PAGE_BYTES: usize = 1 << 20;

/// `held` is the topic's image and `wanted` the source's, which is kept only where they differ.
/// `part` and `time` are those of the record that holds it.
const TABLE: &str = "
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -8192; BEGIN;
    CREATE TABLE keys(id TEXT UNIQUE, record_key BLOB, held TEXT, copies INTEGER DEFAULT 0, seen INTEGER DEFAULT 0,
        wanted TEXT, row BLOB, changed INTEGER DEFAULT 0, confirmed INTEGER DEFAULT 0, part INTEGER, time INTEGER)";
const DIFFERS: &str = "NOT changed AND (copies <> seen OR wanted IS NOT NULL)";

pub struct Tally {
    file: Connection,
}

/// A key on which topic and source disagree.
pub struct Difference {
    pub id: String,
    pub record_key: Option<Vec<u8>>,
    pub held: Option<String>,
    /// The source's image and row.
    pub wanted: Option<(String, Row)>,
    /// How many more times the topic has it than the source.
    pub surplus: i64,
}

impl Tally {
    /// The file has no name once it is open, so no crash leaves it behind.
    pub fn new(directory: &Path) -> Result<Self> {
        std::fs::create_dir_all(directory).map_err(broken)?;
        let path = tempfile::NamedTempFile::new_in(directory).map_err(broken)?;
        let file = Connection::open(&path).map_err(broken)?;
        file.execute_batch(TABLE).map_err(broken)?;
        Ok(Self { file })
    }

    fn run(&self, sql: &str, values: impl rusqlite::Params) -> Result<usize> {
        self.file
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(values))
            .map_err(broken)
    }

    /// A key's image in the topic, or its end. Added partitions move keys, and then only the time orders their records.
    pub fn hold(
        &self,
        id: &str,
        record_key: Option<&[u8]>,
        image: Option<&str>,
        (partition, time_ms): (i32, i64),
    ) -> Result<()> {
        let sql = "INSERT INTO keys(id, record_key, held, copies, part, time) VALUES (?1, ?2, ?3, ?3 IS NOT NULL, ?4, ?5)
            ON CONFLICT DO UPDATE SET record_key = ?2, held = ?3, copies = ?3 IS NOT NULL, part = ?4, time = ?5 WHERE part = ?4 OR time <= ?5";
        self.run(sql, params![id, record_key, image, partition, time_ms]).map(drop)
    }

    /// For a table without a key, whose rows are their own ids.
    pub fn count(&self, image: &str, change: i64) -> Result<()> {
        self.run("INSERT INTO keys(id, held, copies) VALUES (?1, ?1, ?2) ON CONFLICT DO UPDATE SET copies = copies + ?2", params![image, change]).map(drop)
    }

    /// Follows a truncation, which is in order only with its own partition.
    pub fn clear(&self, partition: i32) -> Result<()> {
        self.run("DELETE FROM keys WHERE part IS NULL OR part = ?", [partition]).map(drop)
    }

    /// Leaves a key out, as it has changed since the comparison began. Returns whether that is new.
    pub fn excuse(&self, id: &str) -> Result<bool> {
        self.run("INSERT INTO keys(id, changed) VALUES (?, 1) ON CONFLICT DO UPDATE SET changed = 1 WHERE NOT changed", [id]).map(|rows| rows > 0)
    }

    /// Notes a row of the source, and returns how often its key has been seen before.
    pub fn see(
        &self,
        id: &str,
        image: &str,
        row: &Row,
        agrees: impl FnOnce(&str) -> bool,
    ) -> Result<i64> {
        let equal =
            "UPDATE keys SET seen = 1 WHERE id = ? AND held = ? AND seen = 0 AND copies > 0";
        if self.run(equal, [id, image])? > 0 {
            return Ok(0);
        }
        let find = |mut select: rusqlite::CachedStatement| {
            let read = |found: &rusqlite::Row| {
                let (seen, copies): (i64, i64) = (found.get(1)?, found.get(2)?);
                Ok((
                    found.get::<_, i64>(0)?,
                    seen,
                    seen < copies && found.get_ref(3)?.as_str_or_null()?.is_some_and(agrees),
                ))
            };
            select.query_row([id], read).optional()
        };
        let found = self
            .file
            .prepare_cached("SELECT rowid, seen, copies, held FROM keys WHERE id = ?")
            .and_then(find)
            .map_err(broken)?;
        match found {
            Some((entry, _, true)) => self.run("UPDATE keys SET seen = seen + 1 WHERE rowid = ?", [entry])?,
            _ => self.run(
                "INSERT INTO keys(id, seen, wanted, row) VALUES (?1, 1, ?2, ?3) ON CONFLICT DO UPDATE SET seen = seen + 1, wanted = ?2, row = ?3",
                params![id, image, postcard::to_stdvec(row).map_err(broken)?],
            )?,
        };
        Ok(found.map_or(0, |(_, seen, _)| seen))
    }

    /// In a second reading: a difference stands only if the source shows the same again.
    pub fn see_again(&self, id: &str, image: &str) -> Result<()> {
        self.run(&format!("UPDATE keys SET confirmed = 1, changed = wanted IS NOT ?2 WHERE id = ?1 AND {DIFFERS}"), [id, image]).map(drop)
    }

    pub fn end_second_reading(&self) -> Result<()> {
        self.run("UPDATE keys SET changed = 1 WHERE wanted IS NOT NULL AND NOT confirmed", [])
            .map(drop)
    }

    /// The next differences. `cursor` starts at 0, and ends as `None`.
    pub fn differences(&self, cursor: &mut Option<i64>) -> Result<Vec<Difference>> {
        let mut read = || -> rusqlite::Result<_> {
            let sql = format!(
                "SELECT rowid, id, record_key, held, wanted, row, copies - seen FROM keys WHERE rowid > ? AND {DIFFERS} ORDER BY rowid"
            );
            let mut select = self.file.prepare_cached(&sql)?;
            let (mut rows, mut page, mut bytes) = (select.query([cursor.take()])?, Vec::new(), 0);
            while let Some(row) = rows.next()?.filter(|_| cursor.is_none()) {
                let source = row
                    .get_ref(5)?
                    .as_blob_or_null()?
                    .and_then(|bytes| postcard::from_bytes(bytes).ok());
                let wanted = row.get::<_, Option<String>>(4)?.zip(source);
                let difference = Difference {
                    id: row.get(1)?,
                    record_key: row.get(2)?,
                    held: row.get(3)?,
                    wanted,
                    surplus: row.get(6)?,
                };
                bytes += 200
                    + difference
                        .held
                        .iter()
                        .chain(difference.wanted.iter().map(|(image, _)| image))
                        .map(String::len)
                        .sum::<usize>();
                *cursor = (bytes > PAGE_BYTES).then_some(row.get(0)?);
                page.push(difference);
            }
            Ok(page)
        };
        read().map_err(broken)
    }
}
