//! The offset: which capture a table's stream belongs to, and how far it has come.

use serde::{Deserialize, Serialize};
use spile_api::{Error, ErrorKind, Position, Result, position_of, read_position};

use crate::record::FIRST_BATCH;

const FORMAT_VERSION: u32 = 1;

/// All earlier batches have been sent, and this one's rows up to `seq`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub batch: i64,
    pub seq: i64,
    #[serde(flatten)]
    pub owed: Option<OwedCreates>,
}

/// The row at `seq` ended a statement that changed keys, and the creates for its rows after
/// `creates_after` come next.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwedCreates {
    pub creates_tx: i64,
    pub creates_stmt: i64,
    pub creates_after: i64,
}

impl Place {
    pub fn start_of(batch: i64) -> Self {
        Self { batch, seq: 0, owed: None }
    }

    /// The last batch of which anything has been sent.
    pub fn last_touched_batch(self) -> i64 {
        if self.seq == 0 { self.batch - 1 } else { self.batch }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Offset {
    /// The capture's token.
    pub capture: String,
    /// How many of the capture's truncations have been sent.
    pub truncations: i64,
    #[serde(flatten)]
    pub place: Place,
}

impl Offset {
    pub fn position(capture: &str, truncations: i64, place: Place) -> Position {
        position_of(FORMAT_VERSION, &Self { capture: capture.into(), truncations, place })
    }

    pub fn parse(position: &Position) -> Result<Self> {
        let offset: Self = read_position(FORMAT_VERSION, position)?;
        if offset.place.batch <= FIRST_BATCH || offset.place.seq < 0 {
            let error = Error::new(
                ErrorKind::Data,
                "The offset cannot be read: it lies before the first change",
            );
            return Err(error.remedy("Erase it to load the table again."));
        }
        Ok(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_offsets_of_format_1_read_and_write_unchanged() {
        for text in [
            r#"{"format":1,"capture":"ab","truncations":0,"batch":2,"seq":0}"#,
            r#"{"format":1,"capture":"ab","truncations":0,"batch":7,"seq":90,"creates_tx":5,"creates_stmt":1,"creates_after":40}"#,
        ] {
            let offset = Offset::parse(&serde_json::from_str(text).unwrap()).unwrap();
            let written = Offset::position(&offset.capture, offset.truncations, offset.place);
            assert_eq!(serde_json::to_string(&written).unwrap(), text);
        }
    }

    #[test]
    fn another_format_is_refused() {
        let position = serde_json::from_str(
            r#"{"format":2,"capture":"ab","truncations":0,"batch":2,"seq":0}"#,
        )
        .unwrap();
        assert_eq!(
            Offset::parse(&position).unwrap_err().cause,
            "The offset cannot be read: its format is 2"
        );
    }
}
