//! The offset: a set's delta token, and what the set was like when it was loaded.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use spile_api::{Position, Result, Schema, position_of, read_position};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offset {
    pub set: String,
    /// `None` until a load has brought one.
    pub token: Option<String>,
    /// How many rows of the delta after `token` have been sent. A replay may not have fewer.
    pub sent: u64,
    /// Counts the tokens.
    pub batch: i64,
    /// After a rewind: rows up to this token are sent even if they are unchanged.
    pub resend_until: Option<String>,
    /// Digests of the definition, and of the key alone.
    pub shape: String,
    pub key: String,
}

fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

impl Offset {
    /// Of a set that is still to be loaded.
    pub fn new(schema: &Schema, batch: i64) -> Self {
        let key = schema.key.iter().map(|&index| &schema.columns[index]);
        let key = key.map(|column| (&column.name, &column.type_name, column.scale()));
        Self {
            set: schema.id.table.clone(),
            token: None,
            sent: 0,
            batch,
            resend_until: None,
            shape: digest(&schema.ddl),
            key: digest(&serde_json::json!(Vec::from_iter(key)).to_string()),
        }
    }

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
        let text = r#"{"format":1,"set":"S","token":"D1_2","sent":3,"batch":4,"resend_until":null,"shape":"a","key":"b"}"#;
        let offset = super::Offset::parse(&serde_json::from_str(text).unwrap()).unwrap();
        assert_eq!(serde_json::to_string(&offset.position()).unwrap(), text);
    }
}
