//! Dates and times. A stored value counts its type's units from 1; 0 is the empty value.
//! The calendar is Julian up to 1582-10-04.

use std::time::{SystemTime, UNIX_EPOCH};

use super::Type;
use crate::error::{BAD_DATE, Result};

/// Ticks are 100 ns, counted from 0001-01-01 00:00:00.
pub const SECOND: i64 = 10_000_000;
pub const DAY: i64 = 86_400 * SECOND;
const DAYS: i64 = 3_652_061;
const JULIAN_DAY_OF_YEAR_1: i64 = 1_721_424;
const FIRST_GREGORIAN_DAY: i64 = 2_299_161;
const UNIX_EPOCH_DAY: i64 = 719_164;

pub fn now() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    UNIX_EPOCH_DAY * DAY + elapsed.as_millis() as i64 * 10_000 + 1
}

fn unit(kind: Type) -> i64 {
    match kind {
        Type::Date => DAY,
        Type::Timestamp => 1,
        _ => SECOND,
    }
}

pub fn ticks(stored: i64, kind: Type) -> i64 {
    (stored - 1).max(0).saturating_mul(unit(kind))
}

pub fn store(ticks: i64, kind: Type) -> Result<i64> {
    if !(0..DAYS * DAY).contains(&ticks) {
        return BAD_DATE.fail("outside the years 1 to 9999");
    }
    let ticks = if kind == Type::Time && ticks != DAY { ticks % DAY } else { ticks };
    Ok(ticks / unit(kind) + 1)
}

#[derive(Clone, Copy, PartialEq)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
    /// Ticks since midnight.
    pub time: i64,
}

impl Civil {
    pub fn from_ticks(ticks: i64) -> Self {
        let julian_day = ticks / DAY + JULIAN_DAY_OF_YEAR_1;
        let (centuries, days) = if julian_day >= FIRST_GREGORIAN_DAY {
            let days = julian_day + 32_044;
            let centuries = (4 * days + 3) / 146_097;
            (centuries, days - 146_097 * centuries / 4)
        } else {
            (0, julian_day + 32_082)
        };
        let years = (4 * days + 3) / 1461;
        let since_march = days - 1461 * years / 4;
        let months = (5 * since_march + 2) / 153;
        Self {
            year: 100 * centuries + years - 4800 + months / 10,
            month: months + 3 - 12 * (months / 10),
            day: since_march - (153 * months + 2) / 5 + 1,
            time: ticks % DAY,
        }
    }

    /// `None` if the calendar has no such day.
    pub fn ticks(self) -> Option<i64> {
        if !(1..=9999).contains(&self.year) || self.month > 12 || self.day > 31 {
            return None;
        }
        let before_march = i64::from(self.month < 3);
        let years = self.year + 4800 - before_march;
        let months = self.month + 12 * before_march - 3;
        let mut julian_day = self.day + (153 * months + 2) / 5 + 365 * years + years / 4 - 32_083;
        if (self.year, self.month, self.day) >= (1582, 10, 15) {
            julian_day += 38 - years / 100 + years / 400;
        }
        let midnight = (julian_day - JULIAN_DAY_OF_YEAR_1) * DAY;
        (Self::from_ticks(midnight) == Self { time: 0, ..self }).then_some(midnight + self.time)
    }

    /// Year, month, day, hour, minute, second and ticks.
    pub fn fields(self) -> [i64; 7] {
        let seconds = self.time / SECOND;
        let (hour, minute) = (seconds / 3600, seconds / 60 % 60);
        [self.year, self.month, self.day, hour, minute, seconds % 60, self.time % SECOND]
    }
}

/// The stored value for [`Civil::fields`].
pub fn from_fields(fields: [i64; 7], kind: Type) -> Option<i64> {
    let [year, month, day, hour, minute, second, fraction] = fields;
    let time = ((hour * 60 + minute) * 60 + second) * SECOND + fraction;
    if minute > 59 || second > 59 || time > DAY {
        return None;
    }
    match kind {
        Type::Time => store(time, kind).ok(),
        _ if fields == [0; 7] => Some(0),
        _ => store(Civil { year, month, day, time }.ticks()?, kind).ok(),
    }
}

/// A format element, the field it stands for, and its width.
const ELEMENTS: [(&str, usize, usize); 10] = [
    ("YYYY", 0, 4),
    ("MM", 1, 2),
    ("DD", 2, 2),
    ("HH24", 3, 2),
    ("MI", 4, 2),
    ("SS", 5, 2),
    ("FF3", 6, 3),
    ("FF6", 6, 6),
    ("FF7", 6, 7),
    ("FF", 6, 7),
];
const YEAR: usize = 0;
const FRACTION: usize = 6;

enum Piece {
    Field { index: usize, width: usize },
    Separator(char),
}

fn pieces(mut format: &str) -> impl Iterator<Item = Piece> {
    std::iter::from_fn(move || {
        let first = format.chars().next()?;
        let element = ELEMENTS.iter().find(|(name, ..)| {
            format.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
        });
        format = &format[element.map_or(first.len_utf8(), |(name, ..)| name.len())..];
        Some(
            element.map_or(Piece::Separator(first), |&(_, index, width)| Piece::Field {
                index,
                width,
            }),
        )
    })
}

/// Whether the format has only the elements that are implemented.
pub fn is_known_format(format: &str) -> bool {
    !pieces(format).any(|piece| matches!(piece, Piece::Separator(c) if c.is_alphanumeric()))
}

pub fn default_format(kind: Type) -> &'static str {
    match kind {
        Type::Date => "YYYY-MM-DD",
        Type::Time => "HH24:MI:SS",
        Type::SecondDate => "YYYY-MM-DD HH24:MI:SS",
        _ => "YYYY-MM-DD HH24:MI:SS.FF7",
    }
}

pub fn format(stored: i64, kind: Type, format: &str) -> String {
    if stored == 0 {
        return String::new();
    }
    let ticks = ticks(stored, kind);
    let mut civil = Civil::from_ticks(ticks);
    if kind == Type::Time {
        civil.time = ticks;
    }
    let fields = civil.fields();
    pieces(format)
        .map(|piece| match piece {
            Piece::Separator(separator) => separator.to_string(),
            Piece::Field { index: FRACTION, width } => {
                format!("{:07}", fields[FRACTION])[..width].to_owned()
            }
            Piece::Field { index, width } => format!("{:0width$}", fields[index]),
        })
        .collect()
}

/// The text may end before the format does.
fn parse_as(mut text: &str, kind: Type, format: &str) -> Option<i64> {
    let mut fields = [1, 1, 1, 0, 0, 0, 0];
    for piece in pieces(format) {
        match piece {
            _ if text.is_empty() => break,
            Piece::Separator(_) => {
                text = text.strip_prefix(|c: char| !c.is_alphanumeric() || c == 'T')?;
            }
            Piece::Field { index, width } => {
                let digits = text.bytes().take_while(u8::is_ascii_digit).count();
                let used = digits.min(width);
                fields[index] = text[..used].parse().ok().filter(|_| index != YEAR || used == 4)?;
                if index == FRACTION {
                    fields[index] *= 10_i64.pow(7 - used as u32);
                }
                text = &text[if index == FRACTION { digits } else { used }..];
            }
        }
    }
    from_fields(fields, kind).filter(|_| text.is_empty())
}

pub fn parse(text: &str, kind: Type, format: Option<&str>) -> Result<i64> {
    let formats = match (format, kind) {
        (Some(format), _) => &[format][..],
        (None, Type::Time) => &["HH24:MI:SS.FF7", "HH24MISS"],
        (None, _) => &[default_format(Type::Timestamp), "YYYYMMDDHH24MISS"],
    };
    let parsed = match text.trim() {
        "" => Some(0),
        text => formats.iter().find_map(|format| parse_as(text, kind, format)),
    };
    parsed.ok_or_else(|| BAD_DATE.with(format!("cannot read '{text}' as {}", kind.name())))
}

/// A day that the new month lacks becomes its last. The result is negative if out of range.
pub fn add_months(ticks: i64, months: i64) -> i64 {
    if months == 0 {
        return ticks;
    }
    let start = Civil::from_ticks(ticks);
    let months = months.saturating_add(start.year * 12 + start.month - 1);
    let (year, month) = (months.div_euclid(12), months.rem_euclid(12) + 1);
    (1..=start.day).rev().find_map(|day| Civil { year, month, day, ..start }.ticks()).unwrap_or(-1)
}
