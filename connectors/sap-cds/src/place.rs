//! The offset: the definition that a view was read under, and how far each of its logs has come.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spile_api::{Error, ErrorKind, Position, Result, position_of, read_position};
use spile_hana_trigger::KeyCapture;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    pub definition: String,
    pub key: String,
    /// By the table's name.
    pub logs: BTreeMap<String, Position>,
    /// For `byElement`: when the last whole search for changes began, in seconds since 1970.
    pub searched: i64,
    /// The same for deleted rows.
    pub swept: i64,
}

/// An offset is flat, so the logs' positions are JSON in a text.
#[derive(Serialize, Deserialize)]
struct Stored {
    definition: String,
    key: String,
    logs: String,
    searched: i64,
    swept: i64,
}

impl Place {
    pub fn position(&self) -> Position {
        let Self { definition, key, logs, searched, swept } = self.clone();
        let logs = serde_json::json!(logs).to_string();
        position_of(FORMAT_VERSION, &Stored { definition, key, logs, searched, swept })
    }

    pub fn parse(position: &Position) -> Result<Self> {
        let Stored { definition, key, logs, searched, swept } =
            read_position(FORMAT_VERSION, position)?;
        let logs: BTreeMap<_, _> = serde_json::from_str(&logs).map_err(|error| {
            Error::new(ErrorKind::Data, format!("The offset's logs cannot be read: {error}"))
                .remedy("Erase it to load the view again.")
        })?;
        logs.values().try_for_each(KeyCapture::check_position)?;
        Ok(Self { definition, key, logs, searched, swept })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_offsets_and_tags_of_format_1_stay_as_they_are() {
        let text = r#"{"format":1,"definition":"ab","key":"cd","logs":"{\"T\":{\"format\":1,\"capture\":\"ef\",\"truncations\":0,\"batch\":2,\"seq\":0}}","searched":0,"swept":0}"#;
        let place = Place::parse(&serde_json::from_str(text).unwrap()).unwrap();
        assert_eq!(serde_json::to_string(&place.position()).unwrap(), text);
        assert_eq!(crate::view::tag_number(Some("100"), &["A".into()]), 1_263_719_814_478_021_515);
    }
}
