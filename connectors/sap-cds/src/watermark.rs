//! `delta.byElement`: rows are found by the date or time that the application stamped on them.

use std::ops::RangeInclusive;

use spile_api::{ColumnType, Error, ErrorKind, Result, Row, Schema, Tag, Timestamp};
use spile_hana::sql::cds;

use crate::language::ByElement;

const DAY_SECONDS: i64 = 86_400;
/// The day of a row without a stamp, whose deletion is never ignored.
const UNDATED: i64 = 99_999_999;

pub struct Watermark {
    pub column: usize,
    name: String,
    by: ByElement,
    is_date: bool,
    /// As in `20270104153000`, rather than in one of HANA's own types.
    is_digits: bool,
}

fn text(seconds: i64) -> String {
    Timestamp::from_epoch_ms(seconds.max(0) * 1000).map(|time| time.to_string()).unwrap_or_default()
}

fn digits(text: &str, count: usize) -> String {
    text.chars().filter(char::is_ascii_digit).take(count).collect()
}

fn day(text: &str) -> Option<i64> {
    digits(text, 8).parse().ok().filter(|day| *day > 10_000_000)
}

impl Watermark {
    pub fn new(by: &ByElement, column: usize, schema: &Schema) -> Result<Self> {
        let element = &schema.columns[column];
        let (is_date, is_digits) = match (element.kind, element.length) {
            (ColumnType::Text, Some(8)) => (true, true),
            (ColumnType::Text, Some(14)) | (ColumnType::Decimal { .. }, Some(15 | 21)) => {
                (false, true)
            }
            (ColumnType::Date, _) => (true, false),
            (ColumnType::Timestamp | ColumnType::SecondTimestamp, _) => (false, false),
            _ => {
                let cause = format!(
                    "{} is {}, which is no date or time stamp",
                    element.name,
                    element.type_expression()
                );
                return Err(Error::new(ErrorKind::Data, cause)
                    .remedy("Name another element in delta.byElement."));
            }
        };
        Ok(Self { column, name: element.name.clone(), by: by.clone(), is_date, is_digits })
    }

    pub fn detects_deletes(&self) -> bool {
        self.by.detects_deletes
    }

    /// The rows that may have been committed since a time, in seconds since 1970.
    pub fn since(&self, seconds: i64) -> String {
        // A date is local, in a zone that is not known here.
        let margin =
            i64::from(self.by.max_delay_seconds) + if self.is_date { DAY_SECONDS } else { 0 };
        let start = text(seconds.saturating_sub(margin));
        let start = match (self.is_digits, self.is_date) {
            (true, is_date) => digits(&start, if is_date { 8 } else { 14 }),
            (false, is_date) => start.chars().take(if is_date { 10 } else { 19 }).collect(),
        };
        cds::comparison(&self.name, ">=", &[start])
    }

    /// Its number is the row's day, as in `20270104`.
    pub fn tag(&self, row: &Row) -> Option<Tag> {
        let number = || day(&row[self.column].to_string()).unwrap_or(UNDATED);
        self.by.detects_deletes.then(|| Tag { group: 0, number: number(), weight: 0 })
    }

    /// The tags of the rows whose deletion counts at this time.
    pub fn watched(&self, seconds: i64) -> RangeInclusive<i64> {
        let first = |days| day(&text(seconds - i64::from(days) * DAY_SECONDS));
        self.by.ignore_deletes_after_days.and_then(first).unwrap_or(0)..=UNDATED
    }
}
