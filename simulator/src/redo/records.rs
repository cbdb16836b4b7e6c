//! The records, as far as public observations describe them. Values are only filler.

use std::io;

use super::Log;

const COLUMN_TABLE: u32 = 0x0500_0002;
const FRAGMENT: u32 = 0x0510_0002;
const FRAGMENT_BYTES: usize = 16 << 10;
const FIRST_COLUMN_ID: u32 = 201;
const BYTES_PER_VALUE: usize = 8;

/// Changes with each truncation.
pub fn container(table: i64, truncations: i64, partition: i64) -> i64 {
    0xFE << 48 | table << 24 | (truncations & 0xFF) << 16 | partition
}

pub fn column_id(id: u32) -> u32 {
    FIRST_COLUMN_ID + id
}

/// Rows with consecutive ids in one container.
pub enum Write<'a> {
    Insert { columns: &'a [u32] },
    Update { columns: &'a [u32] },
    Delete,
    Definition,
}

pub fn header(kind: u32, length: usize, transaction: i64, position: i64) -> Vec<u8> {
    [
        &kind.to_le_bytes()[..],
        &(length as u32).to_le_bytes(),
        &transaction.to_le_bytes(),
        &position.to_le_bytes(),
        &[0; 8],
    ]
    .concat()
}

pub fn buffer_header(position: i64, segment: i64, next: i64, time_us: i64, used: usize) -> Vec<u8> {
    let start = &header(0xFF40_0002, 96, i64::MAX, position)[..24];
    let identity =
        [&b"SAP\x0c"[..], &[0x5A; 12], crate::engine::DATABASE_NAME.as_bytes(), &[3, 0, 0, 0, 0]]
            .concat();
    [
        start,
        &segment.to_le_bytes(),
        &identity,
        &next.to_le_bytes(),
        &time_us.to_le_bytes(),
        &[3, 0, 0, 0],
        &(used as u32).to_le_bytes(),
    ]
    .concat()
}

fn words(words: &[i64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl Log {
    fn vector(&self, columns: &[u32], rows: u16) -> Vec<u8> {
        let ([low, high], count) = (rows.to_le_bytes(), columns.len() as u8);
        let mut vector = match high {
            // Nobody has seen how over 255 columns are written.
            _ if self.switches.log_has_another_layout || columns.len() > 255 => {
                vec![0x82, 7, count, low, high]
            }
            0 => vec![0x81, 0, count, low, 1],
            _ => vec![0x81, 1, count, 0, low, high, 1, 0],
        };
        vector.extend(columns.iter().flat_map(|id| column_id(*id).to_le_bytes()));
        vector.resize(vector.len() + usize::from(rows) * columns.len() * BYTES_PER_VALUE, 0x2A);
        vector
    }

    pub fn write(
        &mut self,
        transaction: i64,
        container: i64,
        write: &Write,
        first: i64,
        rows: u16,
    ) -> io::Result<()> {
        let payload = |operation: i64, rest: &[i64], vector: Vec<u8>| {
            [words(&[0x104, container, operation]), words(rest), vector].concat()
        };
        let payloads = match write {
            Write::Insert { columns } => vec![
                payload(0x11E, &[first], self.vector(columns, rows)),
                payload(0x11F, &[first], Vec::new()),
            ],
            Write::Update { columns } => {
                vec![payload(0x122, &[0, first, 0], self.vector(columns, rows))]
            }
            Write::Delete if self.switches.log_has_multi_row_deletes && rows > 1 => {
                vec![payload(0x120, &[0, first, rows.into(), 0, 0], Vec::new())]
            }
            Write::Delete => (first..first + i64::from(rows))
                .map(|row| payload(0x120, &[0, row], Vec::new()))
                .collect(),
            Write::Definition => vec![payload(0x225, &[0], Vec::new())],
        };
        for payload in payloads {
            // Half of the transactions, so that known and unknown ones meet in the same rows.
            if self.switches.log_has_unknown_records && transaction % 2 == 0 {
                self.append(
                    0x0700_0002,
                    transaction,
                    &payload[..payload.len().min(FRAGMENT_BYTES)],
                );
            } else if payload.len() <= FRAGMENT_BYTES {
                self.append(COLUMN_TABLE, transaction, &payload);
            } else {
                let start = self.position();
                for (index, part) in payload.chunks(FRAGMENT_BYTES).enumerate() {
                    let head =
                        words(&[start, (index * FRAGMENT_BYTES) as i64, payload.len() as i64]);
                    self.append(FRAGMENT, transaction, &[&head, part].concat());
                    self.flush_if_full()?;
                }
            }
            self.flush_if_full()?;
        }
        Ok(())
    }

    pub fn commit(&mut self, transaction: i64) -> io::Result<()> {
        self.append(0xFDC0_0002, transaction, &[0; 16]);
        self.append(0xFC00_0002, transaction, &[0; 32]);
        self.flush()
    }

    /// Of all, or of what was written from a position on.
    pub fn roll_back(&mut self, transaction: i64, from: Option<i64>) {
        match from {
            None => self.append(0xFE00_0002, transaction, &[0; 8]),
            Some(position) => {
                self.append(0xFC80_0002, transaction, &words(&[0, 0, 0, position, 2, 0]))
            }
        }
    }
}
