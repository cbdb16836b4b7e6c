//! One table's part of the local file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Result, params};
use spile_api::Tag;

use crate::entry::{Entry, Id, Image, Seal, Shape, get_authentication_tag};

/// Each shelf has its own range of entries, so that its rows lie together in the order written.
const ENTRY_BITS: u32 = 44;

pub struct Shelf {
    pub number: i64,
    pub seal: Seal,
    pub next_offset: i64,
    pub rows: i64,
    /// The XOR of the authentication tags of its entries.
    pub digest: u128,
    /// The id of the topic that it was read from.
    pub generation: String,
    pub last_entry: i64,
    shapes: HashMap<u32, Arc<Shape>>,
}

/// An entry as it lies in the file.
pub struct Found {
    pub entry: i64,
    pub id: Id,
    /// `None` for a shape.
    pub image: Option<Image>,
    authentication_tag: u128,
}

impl Found {
    fn tags(&self) -> &[Tag] {
        self.image.as_ref().map_or(&[], |image| &image.tags)
    }
}

fn clear(file: &Connection, number: i64) -> Result<()> {
    file.execute(
        "DELETE FROM entries WHERE entry BETWEEN ? AND ?",
        [number << ENTRY_BITS, ((number + 1) << ENTRY_BITS) - 1],
    )?;
    file.execute("DELETE FROM tags WHERE shelf = ?", [number]).map(drop)
}

pub fn drop_others(file: &Connection, kept: &HashSet<i64>) -> Result<()> {
    let all: Vec<i64> = file
        .prepare("SELECT number FROM shelves")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_>>()?;
    all.into_iter().filter(|number| !kept.contains(number)).try_for_each(|number| {
        clear(file, number)?;
        file.execute("DELETE FROM shelves WHERE number = ?", [number]).map(drop)
    })
}

impl Shelf {
    pub fn open(file: &Connection, seal: Seal) -> Result<Self> {
        let name = seal.id(&"shelf");
        file.execute(
            "INSERT OR IGNORE INTO shelves(name, next_offset, rows, digest, generation) VALUES (?, 0, 0, zeroblob(16), '')",
            [name],
        )?;
        let (number, next_offset, rows, digest, generation): (i64, _, _, _, _) = file.query_row(
            "SELECT number, next_offset, rows, digest, generation FROM shelves WHERE name = ?",
            [name],
            |row| row.try_into(),
        )?;
        let last: Option<i64> = file.query_row(
            "SELECT MAX(entry) FROM entries WHERE entry < ?",
            [(number + 1) << ENTRY_BITS],
            |row| row.get(0),
        )?;
        let last_entry = last.unwrap_or(0).max(number << ENTRY_BITS);
        let digest = u128::from_be_bytes(digest);
        Ok(Self {
            number,
            seal,
            next_offset,
            rows,
            digest,
            generation,
            last_entry,
            shapes: HashMap::new(),
        })
    }

    pub fn save(&self, file: &Connection) -> Result<()> {
        let mut update =
            file.prepare_cached("UPDATE shelves SET next_offset = ?, rows = ?, digest = ?, generation = ? WHERE number = ?")?;
        update
            .execute(params![
                self.next_offset,
                self.rows,
                self.digest.to_be_bytes(),
                self.generation,
                self.number
            ])
            .map(drop)
    }

    pub fn clear(&mut self, file: &Connection) -> Result<()> {
        (self.next_offset, self.rows, self.digest) = (0, 0, 0);
        self.shapes.clear();
        clear(file, self.number)
    }

    /// No entry of this shelf is below it.
    pub fn origin(&self) -> i64 {
        self.number << ENTRY_BITS
    }

    /// For a row of `entry, id, value`.
    pub fn found(&self, row: &rusqlite::Row) -> Result<Found> {
        let id = row.get(1)?;
        let value = row.get_ref(2)?.as_blob()?;
        let image = match self.decrypt_stored(&id, value)? {
            Entry::Row(image) => Some(image),
            Entry::Shape(_) => None,
        };
        Ok(Found {
            entry: row.get(0)?,
            id,
            image,
            authentication_tag: get_authentication_tag(value),
        })
    }

    /// Only values that decrypt are ever stored, so a failure means that the file is damaged.
    fn decrypt_stored(&self, id: &Id, value: &[u8]) -> Result<Entry> {
        self.seal.open(id, value).ok_or_else(|| {
            let code = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT);
            rusqlite::Error::SqliteFailure(code, Some("an entry cannot be decrypted".into()))
        })
    }

    pub fn find(&self, file: &Connection, id: &Id) -> Result<Option<Found>> {
        let mut select =
            file.prepare_cached("SELECT entry, id, value FROM entries WHERE id = ?")?;
        select.query_row([id], |row| self.found(row)).optional()
    }

    pub fn shape_id(&self, number: u32) -> Id {
        self.seal.id(&("shape", number))
    }

    pub fn shape(&mut self, file: &Connection, number: u32) -> Result<Option<Arc<Shape>>> {
        if !self.shapes.contains_key(&number) {
            let id = self.shape_id(number);
            let value: Option<Vec<u8>> = file
                .query_row("SELECT value FROM entries WHERE id = ?", [id], |row| row.get(0))
                .optional()?;
            let entry = value.map(|value| self.decrypt_stored(&id, &value)).transpose()?;
            if let Some(Entry::Shape(shape)) = entry {
                self.shapes.insert(number, Arc::new(shape));
            }
        }
        Ok(self.shapes.get(&number).cloned())
    }

    /// `old` is what [`Self::find`] has just returned.
    pub fn put(
        &mut self,
        file: &Connection,
        id: &Id,
        old: Option<&Found>,
        load: i64,
        tags: &[Tag],
        value: &[u8],
    ) -> Result<()> {
        if old.is_none() {
            (self.rows, self.last_entry) = (self.rows + 1, self.last_entry + 1);
        }
        self.digest ^= old.map_or(0, |old| old.authentication_tag) ^ get_authentication_tag(value);
        let entry = old.map_or(self.last_entry, |old| old.entry);
        match old {
            Some(_) => file
                .prepare_cached("UPDATE entries SET load = ?, value = ? WHERE entry = ?")?
                .execute(params![load, value, entry])?,
            None => file
                .prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?)")?
                .execute(params![entry, id, load, value])?,
        };
        self.retag(file, entry, old.map_or(&[], Found::tags), tags)
    }

    pub fn remove(&mut self, file: &Connection, old: &Found) -> Result<()> {
        self.rows -= 1;
        self.digest ^= old.authentication_tag;
        if old.image.is_none() {
            self.shapes.clear();
        }
        file.prepare_cached("DELETE FROM entries WHERE entry = ?")?.execute([old.entry])?;
        self.retag(file, old.entry, old.tags(), &[])
    }

    fn retag(&self, file: &Connection, entry: i64, old: &[Tag], new: &[Tag]) -> Result<()> {
        for tag in old.iter().filter(|tag| !new.contains(tag)) {
            let mut delete = file.prepare_cached(
                "DELETE FROM tags WHERE shelf = ? AND grp = ? AND number = ? AND entry = ?",
            )?;
            delete.execute([self.number, tag.group, tag.number, entry])?;
        }
        for tag in new.iter().filter(|tag| !old.contains(tag)) {
            let mut insert =
                file.prepare_cached("INSERT OR REPLACE INTO tags VALUES (?, ?, ?, ?, ?)")?;
            insert.execute([self.number, tag.group, tag.number, entry, tag.weight])?;
        }
        Ok(())
    }

    pub fn replay(&mut self, file: &Connection, id: Id, value: Option<&[u8]>) -> Result<()> {
        let old = self.find(file, &id)?;
        let Some(value) = value else { return old.map_or(Ok(()), |old| self.remove(file, &old)) };
        match self.seal.open(&id, value) {
            Some(Entry::Row(image)) => {
                self.put(file, &id, old.as_ref(), image.load, &image.tags, value)
            }
            Some(Entry::Shape(_)) => self.put(file, &id, old.as_ref(), i64::MAX, &[], value),
            None => Ok(()),
        }
    }
}
