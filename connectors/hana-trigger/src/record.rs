//! A control row: one capture, and where it stands in its life.

use spile_api::settings::SettingType;
use spile_api::{Error, ErrorKind, Result, Row, TableId, Value, choice};
use spile_hana::sql::control::{Capture, Control, FORMAT_VERSION};

/// Holds what was logged while the triggers were being created. It is never streamed.
pub const FIRST_BATCH: i64 = 1;

choice!(
    pub enum Phase {
        Building = "BUILDING",
        Active = "ACTIVE",
        Closing = "CLOSING",
        Closed = "CLOSED",
        Removing = "REMOVING",
    }
);

// Why a capture ends, from the mildest reason to the gravest.
choice!(
    pub enum Ending {
        Altered = "ALTERED",
        Invalid = "INVALID",
        Stopped = "STOPPED",
        Dropped = "DROPPED",
        Gap = "GAP",
    }
);

impl Ending {
    pub fn outweighs(self, other: Option<Self>) -> bool {
        other.is_none_or(|other| self as u8 > other as u8)
    }
}

/// What the catalog showed when the capture became active.
#[derive(Clone, Debug, PartialEq)]
pub struct Baseline {
    pub database: String,
    pub table_oid: Option<i64>,
    pub sequence_oid: Option<i64>,
    pub trigger_ids: String,
    pub truncated_at: Option<String>,
    pub log_truncated_at: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub capture: Capture,
    pub owner: String,
    pub table: TableId,
    pub generation: i64,
    /// Unlike the id, it is never used again.
    pub token: String,
    pub predecessor: Option<String>,
    pub epoch: i64,
    pub phase: Phase,
    pub ending: Option<Ending>,
    pub detail: String,
    pub selection: String,
    pub column_count: i64,
    /// The last batch that has been sealed.
    pub sealed: i64,
    /// The last batch that has lost rows to a purge.
    pub purged: i64,
    /// The last batch that cannot be replayed.
    pub floor: i64,
    /// Every change after this time can be replayed.
    pub horizon: Value,
    pub truncations: i64,
    pub baseline: Baseline,
}

impl Record {
    pub fn parse(control: &Control, row: &Row) -> Result<Self> {
        let optional = |index: usize| row[index].as_text().map(String::from);
        let text = |index: usize| optional(index).unwrap_or_default();
        let number = |index: usize| row[index].as_int().unwrap_or_default();
        let Some(phase) = Phase::parse(&text(9)).ok().filter(|_| number(1) == FORMAT_VERSION)
        else {
            let cause = format!("The control row {} has format version {}", text(0), number(1));
            return Err(Error::new(ErrorKind::Config, cause)
                .remedy("Run the release of Spile that wrote it."));
        };
        Ok(Self {
            capture: control.capture(&text(0)),
            owner: text(2),
            table: TableId::new(text(3), text(4)),
            generation: number(5),
            token: text(6),
            predecessor: optional(7),
            epoch: number(8),
            phase,
            ending: optional(10).map(|word| Ending::parse(&word).unwrap_or(Ending::Gap)),
            detail: text(11),
            selection: text(12),
            column_count: number(13),
            sealed: number(14),
            purged: number(15),
            floor: number(15).max(number(16)),
            horizon: row[17].clone(),
            truncations: number(18),
            baseline: Baseline {
                database: text(19),
                table_oid: row[20].as_int(),
                sequence_oid: row[21].as_int(),
                trigger_ids: text(22),
                truncated_at: optional(23),
                log_truncated_at: optional(24),
            },
        })
    }

    pub fn is_active(&self) -> bool {
        self.phase == Phase::Active
    }

    /// Whether it ends because its triggers no longer fit the table.
    pub fn wants_successor(&self) -> bool {
        matches!(self.ending, Some(Ending::Altered | Ending::Invalid))
    }

    pub fn ensure_whole(&self) -> Result<()> {
        match (self.ending, self.phase) {
            (Some(Ending::Gap), _) => Err(Error::new(ErrorKind::Gap, &self.detail)),
            (_, Phase::Removing) => Err(missing_capture(&self.capture.control)),
            _ => Ok(()),
        }
    }
}

pub fn missing_capture(control: &Control) -> Error {
    let cause = format!(
        "{} does not hold the capture that the offset belongs to: it was removed, or this is another or a restored database",
        control.table()
    );
    Error::new(ErrorKind::Gap, cause)
}

pub fn in_phase(records: &[Record], phase: Phase) -> Option<&Record> {
    records.iter().find(|record| record.phase == phase)
}
