//! Debezium's masks, hashes and truncation of text columns.

use std::sync::{Arc, LazyLock};

use aws_lc_rs::digest;
use regex::Regex;
use spile_api::settings::{Patterns, Problem, Properties, SettingType};
use spile_api::{ColumnType, Error, ErrorKind, Event, Result, Schema, TableId, Value};

const FORMS: &str = "Write column.truncate.to.N.chars, column.mask.with.N.chars or column.mask.hash.v2.ALGORITHM.with.salt.SALT, \
    where N is up to 9999 and ALGORITHM is SHA-256, SHA-384, SHA-512 or SHA-1.";

static NAME: LazyLock<Regex> = LazyLock::new(|| {
    let forms = r"truncate\.to\.(?<cut>\d{1,4})\.chars|mask\.with\.(?<stars>\d{1,4})\.chars|mask\.hash\.(?<v2>v2\.)?(?<algorithm>[^.]+)\.with\.salt\.(?<salt>.+)";
    Regex::new(&format!(r"^column\.(?:{forms})$")).expect("the pattern is valid")
});

#[derive(Clone)]
enum Mask {
    Truncate(usize),
    Stars(usize),
    /// Without `v2`, Debezium hashes the text as Java serializes it.
    Hash {
        algorithm: &'static digest::Algorithm,
        salt: String,
        serialized: bool,
        length: usize,
    },
}

impl Mask {
    fn named(setting: &str) -> Option<Self> {
        let parts = NAME.captures(setting)?;
        let number = |name| parts.name(name)?.as_str().parse().ok();
        let Some(algorithm) = parts.name("algorithm") else {
            return number("cut").map(Self::Truncate).or(number("stars").map(Self::Stars));
        };
        let algorithm = match algorithm.as_str().to_ascii_uppercase().as_str() {
            "SHA-1" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
            "SHA-256" => &digest::SHA256,
            "SHA-384" => &digest::SHA384,
            "SHA-512" => &digest::SHA512,
            _ => return None,
        };
        Some(Self::Hash {
            algorithm,
            salt: parts["salt"].into(),
            serialized: parts.name("v2").is_none(),
            length: 2 * algorithm.output_len(),
        })
    }

    fn apply(&self, value: &mut Value) {
        match (self, &mut *value) {
            (Self::Stars(count), _) => *value = Value::Text("*".repeat(*count).into()),
            (_, Value::Null | Value::Unavailable) => {}
            (Self::Truncate(count), Value::Text(text)) => {
                text.truncate(text.char_indices().nth(*count).map_or(text.len(), |(end, _)| end))
            }
            (Self::Truncate(count), Value::Utf16(units)) => units.truncate(*count),
            (Self::Truncate(count), Value::Bytes(bytes)) => bytes.truncate(*count),
            (Self::Truncate(_), _) => {}
            (Self::Hash { algorithm, salt, serialized, length }, _) => {
                let (text, mut context) = (value.to_string(), digest::Context::new(algorithm));
                context.update(salt.as_bytes());
                context.update(&if *serialized { java_serialized(&text) } else { text.into() });
                *value = Value::Text(hex::encode(context.finish())[..*length].into());
            }
        }
    }
}

/// A stream that holds one string, in Java's modified UTF-8.
fn java_serialized(text: &str) -> Vec<u8> {
    let encode = |unit: u16| match unit {
        1..0x80 => vec![unit as u8],
        ..0x800 => vec![0xc0 | (unit >> 6) as u8, 0x80 | (unit & 0x3f) as u8],
        _ => vec![
            0xe0 | (unit >> 12) as u8,
            0x80 | (unit >> 6 & 0x3f) as u8,
            0x80 | (unit & 0x3f) as u8,
        ],
    };
    let bytes: Vec<_> = text.encode_utf16().flat_map(encode).collect();
    let header = match u16::try_from(bytes.len()) {
        Ok(length) => [&[0x74][..], &length.to_be_bytes()].concat(),
        Err(_) => [&[0x7c][..], &(bytes.len() as u64).to_be_bytes()].concat(),
    };
    [&[0xac, 0xed, 0, 5][..], &header, &bytes].concat()
}

/// Each with its setting. Those that show least come first, and the first that matches applies.
pub struct MaskRules(Vec<(String, Mask, Patterns)>);

/// Each with its column.
pub struct Masks(Vec<(usize, Mask)>);

impl MaskRules {
    pub fn read(properties: &Properties, problems: &mut Vec<Problem>) -> Self {
        let given = properties.iter().filter(|(name, columns)| {
            super::PREFIXES[1..].iter().any(|prefix| name.starts_with(prefix))
                && !columns.trim().is_empty()
        });
        let rule = |(name, columns): (&String, &String)| {
            let rule = Mask::named(name)
                .ok_or(FORMS.to_owned())
                .and_then(|mask| Ok((name.clone(), mask, Patterns::parse(columns)?)));
            rule.map_err(|message| problems.push(Problem::new(name, message))).ok()
        };
        let mut rules: Vec<_> = given.filter_map(rule).collect();
        rules.sort_by_key(
            |(_, mask, _)| if let Mask::Truncate(count) = mask { Some(*count) } else { None },
        );
        Self(rules)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn idle(&self, schemas: &[Arc<Schema>]) -> Vec<Problem> {
        let names: Vec<_> = schemas
            .iter()
            .flat_map(|schema| {
                schema.columns.iter().map(|column| format!("{}.{}", schema.id, column.name))
            })
            .collect();
        let idle = self.0.iter().flat_map(|(setting, _, columns)| {
            columns.unmatched(&names).map(move |pattern| (setting, pattern))
        });
        idle.map(|(setting, pattern)| {
            Problem::new(
                setting,
                format!("{pattern} matches no column. Write it as SCHEMA.TABLE.COLUMN."),
            )
        })
        .collect()
    }

    fn rule_for(&self, table: &TableId, column: &str) -> Option<&(String, Mask, Patterns)> {
        let name = format!("{table}.{column}");
        self.0.iter().find(|(.., columns)| columns.matches(&name))
    }

    /// The setting that masks a column, without the salt that a hash's name ends in.
    pub fn setting_for(&self, table: &TableId, column: &str) -> Option<&str> {
        self.rule_for(table, column)?.0.split(".with.salt.").next()
    }

    /// Also gives the columns the lengths that their values will have.
    pub fn compile(&self, schema: &mut Schema) -> Result<Masks> {
        let mut masks = Vec::new();
        for (index, column) in schema.columns.iter_mut().enumerate() {
            let Some((_, mask, _)) = self.rule_for(&schema.id, &column.name) else { continue };
            let refuse = |cause: &str, remedy: &str| {
                Err(Error::new(ErrorKind::Data, format!("The column {} {cause}", column.name))
                    .remedy(remedy))
            };
            let (mut mask, is_key) = (mask.clone(), schema.key.contains(&index));
            match (&mut mask, column.kind) {
                (Mask::Truncate(_) | Mask::Stars(_), _) if is_key => {
                    return refuse("is part of the key, so rows would merge", "Hash it instead.");
                }
                (Mask::Truncate(_), ColumnType::Text | ColumnType::Bytes) => {}
                (Mask::Stars(count), ColumnType::Text) => {
                    column.length = column.length.map(|length| length.max(*count as u32))
                }
                // As in Debezium a hash is cut to its column's length, but not where keys could then collide.
                (Mask::Hash { length, .. }, ColumnType::Text) => match column.length {
                    Some(declared) if !is_key => *length = (*length).min(declared as usize),
                    declared => {
                        column.length = declared.map(|declared| declared.max(*length as u32))
                    }
                },
                _ => {
                    return refuse(
                        "is not text, so it cannot be masked",
                        "Leave it out with column.exclude.list.",
                    );
                }
            }
            masks.push((index, mask));
        }
        Ok(Masks(masks))
    }
}

impl Masks {
    pub fn changes_any(&self, columns: &[usize]) -> bool {
        self.0.iter().any(|(index, _)| columns.contains(index))
    }

    pub fn apply_to(&self, column: usize, value: &mut Value) {
        self.0.iter().filter(|(index, _)| *index == column).for_each(|(_, mask)| mask.apply(value));
    }

    pub fn apply(&self, events: &mut [Event]) {
        for (index, mask) in &self.0 {
            events
                .iter_mut()
                .flat_map(|event| event.change.rows_mut())
                .for_each(|row| mask.apply(&mut row[*index]));
        }
    }
}
