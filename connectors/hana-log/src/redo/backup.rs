//! A log backup's name, and the header and trailer around its log.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::record::SLOT;

pub const HEADER_BYTES: u64 = 4096;
const TRAILER_BYTES: u64 = 8192;
const MAGIC: &str = "HANABackup - designed by SAP in Berlin";

/// Volume, first and last position, from `log_backup_VOLUME_PARTITION_FIRST_LAST.ID`. A file that is
/// still being written has a dot before its name, and a backup of the catalog has no positions.
pub fn parse_name(name: &str) -> Option<(i64, i64, i64)> {
    let numbers = name.strip_prefix("log_backup_")?.split('.').next()?.split('_');
    let numbers: Vec<i64> = numbers.map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let [volume, _, first, last] = numbers[..] else { return None };
    (0 <= first && first < last && last < 1 << 56).then_some((volume, first, last))
}

/// What follows a bracketed tag: a length and that much text.
fn field<'a>(block: &'a [u8], tag: &str) -> Option<&'a str> {
    let start = block.windows(tag.len()).position(|bytes| bytes == tag.as_bytes())? + tag.len();
    let (length, rest) = block[start..].split_first_chunk()?;
    str::from_utf8(rest.get(..u32::from_le_bytes(*length) as usize)?).ok()
}

#[derive(Debug, PartialEq)]
pub enum Flaw {
    /// It may still be on its way.
    Short,
    Unreadable(String),
}

/// The id of the database history that wrote it, if its log is plain.
pub fn identify(header: &[u8], trailer: &[u8]) -> Result<String, Flaw> {
    let refuse = |reason: &str| Err(Flaw::Unreadable(reason.into()));
    let is =
        |tag, plain: &str| field(trailer, tag).map(|value| value.trim_matches(['[', ']']) == plain);
    match (
        field(header, "[MAGIC]"),
        field(header, "[DBID]"),
        is("[ENCRYPTION_ALGO]", "CLEARTEXT"),
        is("[COMPRESSION_ALGO]", "none"),
    ) {
        (_, _, Some(false), _) => refuse("is encrypted"),
        (_, _, _, Some(false)) => refuse("is compressed"),
        (Some(MAGIC), Some(id), Some(true), Some(true)) => Ok(id.into()),
        _ => refuse("has a layout that Spile does not know"),
    }
}

pub fn examine(file: &File, slots: i64) -> std::io::Result<Result<String, Flaw>> {
    let (size, expected) =
        (file.metadata()?.len(), HEADER_BYTES + slots as u64 * SLOT as u64 + TRAILER_BYTES);
    let (mut header, mut trailer) = ([0; HEADER_BYTES as usize], [0; TRAILER_BYTES as usize]);
    if size < HEADER_BYTES + TRAILER_BYTES {
        return Ok(Err(Flaw::Short));
    }
    file.read_exact_at(&mut header, 0)?;
    file.read_exact_at(&mut trailer, size - TRAILER_BYTES)?;
    Ok(match identify(&header, &trailer) {
        Err(_) if size < expected && field(&trailer, "[COMPRESSION_ALGO]").is_none() => {
            Err(Flaw::Short)
        }
        Ok(_) if size != expected => {
            Err(Flaw::Unreadable(format!("has {size} bytes in place of {expected}")))
        }
        outcome => outcome,
    })
}
