//! Finds records in a stretch of log, and reads their first bytes. It never allocates.

/// A position counts these.
pub const SLOT: usize = 64;
const HEADER: usize = 32;
const MAX_PAYLOAD: usize = 8 << 20;
/// All that is read of a record: enough for a fragment that lists 255 columns.
const HEAD: usize = 1152;
const FRAGMENT_HEADER: usize = 24;
/// A longer delete may name more rows than one.
const SINGLE_DELETE: usize = 48;

const BUFFER: u32 = 0xFF40_0002;
const COLUMN_TABLE: u32 = 0x0500_0002;
const FRAGMENT: u32 = 0x0510_0002;
const COMMIT: u32 = 0xFC00_0002;
const ROLLBACK: u32 = 0xFE00_0002;
const PARTIAL_ROLLBACK: u32 = 0xFC80_0002;
/// Prepare, LOBs, virtual files, the container directory and table information.
const HARMLESS: [u32; 5] = [0xFDC0_0002, 0x05C0_0002, 0x0280_0002, 0x0300_0002, 0xFB80_0002];

fn bytes<const N: usize>(from: &[u8], offset: usize) -> Option<[u8; N]> {
    from.get(offset..)?.first_chunk().copied()
}

fn word(from: &[u8], offset: usize) -> Option<u32> {
    bytes(from, offset).map(u32::from_le_bytes)
}

fn long(from: &[u8], offset: usize) -> Option<i64> {
    bytes(from, offset).map(i64::from_le_bytes)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BufferHeader {
    pub position: i64,
    pub segment_start: i64,
    pub system_id: [u8; 3],
    pub time_us: i64,
    pub used_bytes: u32,
}

impl BufferHeader {
    pub fn parse(record: &[u8]) -> Option<Self> {
        (word(record, 0)? == BUFFER).then_some(Self {
            position: long(record, 16)?,
            segment_start: long(record, 24)?,
            system_id: bytes(record, 48)?,
            time_us: long(record, 64)?,
            used_bytes: word(record, 76)?,
        })
    }
}

/// The start of a row image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Vector<'a> {
    pub rows: u16,
    column_ids: &'a [[u8; 4]],
}

impl<'a> Vector<'a> {
    pub fn parse(vector: &'a [u8]) -> Option<Self> {
        let (rows, columns, ids) = match *vector {
            [0x80..=0xFF, 0, columns, rows, 1, ..] => (rows.into(), columns, 5),
            [0x80..=0xFF, 1, columns, 0, low, high, 1, 0, ..] => {
                (u16::from_le_bytes([low, high]), columns, 8)
            }
            _ => return None,
        };
        let column_ids = vector.get(ids..ids + 4 * usize::from(columns))?.as_chunks().0;
        (rows > 0 && columns > 0).then_some(Self { rows, column_ids })
    }

    pub fn column_ids(self) -> impl Iterator<Item = u32> {
        self.column_ids.iter().copied().map(u32::from_le_bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation<'a> {
    /// Row i of the image has the id `first + i`.
    Insert {
        first: i64,
        vector: Vector<'a>,
    },
    Upsert {
        first: i64,
        vector: Vector<'a>,
    },
    /// It lists the columns that changed.
    Update {
        first: i64,
        vector: Vector<'a>,
    },
    Delete {
        row: i64,
    },
    Companion,
    /// DDL, or a layout that is not known.
    Obscure,
}

impl<'a> Operation<'a> {
    /// `length` is that of the whole payload.
    fn parse(payload: &'a [u8], length: usize) -> Option<Self> {
        let id = |offset| long(payload, offset).filter(|id| (0..1 << 62).contains(id));
        let vector = |offset| Vector::parse(payload.get(offset..)?);
        Some(match word(payload, 16)? {
            0x11E => Self::Insert { first: id(24)?, vector: vector(32)? },
            0x11F => Self::Companion,
            0x120 if length <= SINGLE_DELETE => Self::Delete { row: id(32)? },
            0x121 => Self::Upsert { first: id(32)?, vector: vector(48)? },
            0x122 => Self::Update { first: id(32)?, vector: vector(48)? },
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content<'a> {
    Buffer(BufferHeader),
    Table {
        container: i64,
        operation: Operation<'a>,
    },
    Commit,
    /// Of what the transaction wrote from this position on.
    Rollback {
        from: i64,
    },
    Harmless,
    Unknown,
    /// Slots that a buffer claims to use, and that hold no record.
    Damage,
}

impl<'a> Content<'a> {
    fn parse(kind: u32, head: &'a [u8], length: usize) -> Option<Self> {
        let payload = &head[HEADER..];
        let table = |payload: &'a [u8], length| {
            let operation = Operation::parse(payload, length).unwrap_or(Operation::Obscure);
            Some(Self::Table { container: long(payload, 8)?, operation })
        };
        match (kind, length) {
            (BUFFER, _) => BufferHeader::parse(head).map(Self::Buffer),
            (COLUMN_TABLE, _) => table(payload, length),
            (FRAGMENT, _) if long(payload, 8)? != 0 => Some(Self::Harmless),
            (FRAGMENT, _) => table(payload.get(FRAGMENT_HEADER..)?, word(payload, 16)? as usize),
            (COMMIT, 32) => Some(Self::Commit),
            (ROLLBACK, 8) => Some(Self::Rollback { from: 0 }),
            (PARTIAL_ROLLBACK, 48) if (long(payload, 16)?, long(payload, 32)?) == (0, 2) => {
                Some(Self::Rollback { from: long(payload, 24)? })
            }
            _ => HARMLESS.contains(&kind).then_some(Self::Harmless),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record<'a> {
    pub position: i64,
    pub transaction: i64,
    pub content: Content<'a>,
}

/// Stands just behind the last record that it has returned.
#[derive(Clone, Copy, Default)]
pub struct Scanner {
    pub position: i64,
    /// The end of what the present buffer uses.
    used_until: i64,
}

impl Scanner {
    pub fn at(position: i64) -> Self {
        Self { position, used_until: 0 }
    }

    /// Whether the last buffer announced more than has been found.
    pub fn is_within_buffer(&self) -> bool {
        self.position < self.used_until
    }

    /// The next record in `window`, which begins at the position `start`.
    pub fn next<'a>(&mut self, window: &'a [u8], start: i64) -> Option<Record<'a>> {
        let skipped = usize::try_from(self.position - start).ok()?.checked_mul(SLOT)?;
        let (mut rest, mut position) = (window.get(skipped..)?, self.position);
        // Padding, and what a reused segment still holds, name no position or another.
        let (length, transaction) = loop {
            let (length, transaction) = (word(rest, 4)? as usize, long(rest, 8)?);
            if long(rest, 16)? == position && transaction > 0 && length <= MAX_PAYLOAD {
                break (length, transaction);
            }
            (rest, position) = (rest.get(SLOT..)?, position + 1);
        };
        if position > self.position && self.is_within_buffer() {
            *self = Self::at(position);
            return Some(Record { position, transaction, content: Content::Damage });
        }
        let content =
            Content::parse(word(rest, 0)?, rest.get(..HEAD.min(HEADER + length))?, length)
                .unwrap_or(Content::Unknown);
        if let Content::Buffer(header) = content {
            self.used_until = position
                + i64::from(header.used_bytes).cast_unsigned().div_ceil(SLOT as u64).cast_signed();
        }
        self.position = position + (HEADER + length).div_ceil(SLOT) as i64;
        Some(Record { position, transaction, content })
    }
}
