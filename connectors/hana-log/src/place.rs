//! The offset: how far a table has followed the log, and what the table was like then.

use serde::{Deserialize, Serialize};
use spile_api::{Position, Result, position_of, read_position};

use crate::redo::transactions::Mark;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offset {
    pub database: String,
    /// When HANA last started. Row ids may not outlast a restart.
    pub started: String,
    /// The database history that log backups must belong to.
    pub history: Option<String>,
    #[serde(flatten)]
    pub mark: Mark,
    /// Until the log has been read to its end once, commits before this time are left out.
    pub since_us: Option<i64>,
    /// After a rewind: the rows of commits before this position are sent even if they are unchanged.
    pub resend_until: Option<i64>,
    /// Digests of the definition, and of the key alone.
    pub shape: String,
    pub key: String,
    pub oid: i64,
    pub truncated_at: Option<String>,
    /// When all values were last loaded or hashed.
    pub compared_ms: i64,
    /// Whether an archiving run before the mark has deleted rows that no sweep has sent yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub archiving: bool,
}

impl Offset {
    pub fn position(&self) -> Position {
        position_of(FORMAT_VERSION, self)
    }

    pub fn parse(position: &Position) -> Result<Self> {
        read_position(FORMAT_VERSION, position)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_stored_offset_of_format_1_reads_and_writes_unchanged() {
        let text = concat!(
            r#"{"format":1,"database":"HXE/HXE","started":"s","history":"h","log":5,"commit":9,"since_us":null,"#,
            r#""resend_until":null,"shape":"a","key":"b","oid":7,"truncated_at":null,"compared_ms":1}"#
        );
        let offset = super::Offset::parse(&serde_json::from_str(text).unwrap()).unwrap();
        assert_eq!(serde_json::to_string(&offset.position()).unwrap(), text);
    }
}
