//! Notices a masked or excluded column that may have come back under another name.

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use spile_api::{Error, ErrorKind, Result, Schema};

pub const EXCLUDE: &str = "column.exclude.list";

/// What a table's offset remembers of its columns, so that it does not matter when they change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hidden {
    columns: Vec<String>,
    /// The fingerprints of the other names, combined. The names would swell every offset.
    others: u64,
}

fn fingerprint(name: &str) -> u64 {
    let digest = digest(&SHA256, name.as_bytes());
    u64::from_be_bytes(*digest.as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
}

/// What to remember of `schema`. `hiding` names the setting that hides a column.
pub fn follow<'a>(
    earlier: Option<&Hidden>,
    schema: &Schema,
    hiding: impl Fn(&str) -> Option<&'a str>,
) -> Result<Option<Hidden>> {
    let (mut columns, bare): (Vec<_>, Vec<_>) = schema
        .columns
        .iter()
        .map(|column| column.name.clone())
        .partition(|name| hiding(name).is_some());
    columns.extend(schema.excluded.iter().filter(|name| hiding(name).is_some()).cloned());
    let others = bare.iter().fold(0, |all, name| all ^ fingerprint(name));
    if let Some(earlier) = earlier.filter(|earlier| earlier.others != others) {
        let mut gone = earlier.columns.iter().filter(|name| !columns.contains(name));
        if let Some((gone, setting)) = gone.find_map(|name| Some((name, hiding(name)?))) {
            let new = bare.iter().find(|name| earlier.others ^ fingerprint(name) == others);
            let (what, new) = match new {
                Some(new) => (format!("the new column {new} is not hidden"), new.as_str()),
                None => ("other columns have changed".into(), "NEW_NAME"),
            };
            let cause = format!("The hidden column {gone} is gone, and {what}");
            return Err(Error::new(ErrorKind::Data, cause).remedy(format!(
                "If it was renamed, write ({gone}|{new}) in {setting}. If not, or if you have, take {gone} out of it."
            )));
        }
    }
    Ok((!columns.is_empty()).then_some(Hidden { columns, others }))
}
