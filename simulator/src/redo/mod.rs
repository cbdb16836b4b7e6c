//! The redo log: segments that rotate and are reused, their backups, and the views about them.

mod files;
mod records;
pub mod views;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use files::{Backup, Segments};
pub use records::{Write, container};

use crate::Switches;

/// A buffer is written once it is this large, even if nothing commits.
const BUFFER_BYTES: usize = 256 << 10;
const PAGE: usize = 4096;
const SLOT: usize = 64;

#[derive(Clone)]
pub struct LogOptions {
    /// It gets the folders `online`, `backup` and `backint`, and the agent `hdbbackint`.
    pub directory: PathBuf,
    pub segment_bytes: usize,
    /// A commit closes and backs up a segment that has been open for this long.
    pub backup_timeout: Duration,
    /// Whether backups go to the Backint agent's store.
    pub backint: bool,
    pub encrypted_log: bool,
    pub encrypted_backups: bool,
    pub compressed_backups: bool,
    /// `log_mode=overwrite`, and no full backup.
    pub overwrite: bool,
    pub scale_out: bool,
}

impl LogOptions {
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self {
            directory: directory.into(),
            segment_bytes: 8 << 20,
            backup_timeout: Duration::from_secs(10),
            backint: false,
            encrypted_log: false,
            encrypted_backups: false,
            compressed_backups: false,
            overwrite: false,
            scale_out: false,
        }
    }
}

pub struct Log {
    pub options: LogOptions,
    switches: Switches,
    segments: Segments,
    pub backups: Vec<Backup>,
    /// Where `buffer` begins. Its first two slots are for its header.
    position: i64,
    buffer: Vec<u8>,
    segment_opened: Instant,
}

impl Log {
    pub fn create(options: LogOptions, switches: Switches) -> io::Result<Self> {
        let position = 1 << 22;
        let segments = Segments::create(&options, position)?;
        let mut log = Self {
            options,
            switches,
            segments,
            backups: Vec::new(),
            position,
            buffer: vec![0; 2 * SLOT],
            segment_opened: Instant::now(),
        };
        log.flush().map(|()| log)
    }

    /// Of the next record.
    pub fn position(&self) -> i64 {
        self.position + (self.buffer.len() / SLOT) as i64
    }

    fn append(&mut self, kind: u32, transaction: i64, payload: &[u8]) {
        let header = records::header(kind, payload.len(), transaction, self.position());
        self.buffer.extend(header);
        self.buffer.extend(payload);
        self.buffer.resize(self.buffer.len().next_multiple_of(SLOT), 0);
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let used = self.buffer.len();
        self.buffer.resize(used.next_multiple_of(PAGE), 0);
        let next = self.position();
        let time_us =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
        self.buffer[..80].copy_from_slice(&records::buffer_header(
            self.position,
            self.segments.first,
            next,
            time_us,
            used,
        ));
        self.segments.write(self.position, &self.buffer)?;
        self.buffer.clear();
        self.buffer.resize(2 * SLOT, 0);
        self.position = next;
        let is_full = (next - self.segments.first) as usize * SLOT >= self.options.segment_bytes;
        if is_full || self.segment_opened.elapsed() >= self.options.backup_timeout {
            self.back_up()
        } else {
            Ok(())
        }
    }

    /// Closes the segment, backs it up and opens the next.
    pub fn back_up(&mut self) -> io::Result<()> {
        self.segment_opened = Instant::now();
        if self.buffer.len() > 2 * SLOT {
            self.flush()?;
        }
        if self.position > self.segments.first {
            self.backups.push(self.segments.rotate(&self.options, self.position)?);
            self.flush()?;
        }
        Ok(())
    }

    pub fn expire_backups(&mut self) -> io::Result<()> {
        self.backups.drain(..).try_for_each(|backup| std::fs::remove_file(backup.file))
    }
}
