//! What a connector can ask the row store, which holds the last image of each key.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Result, TableId, Value};

/// A connector's own handle on a row, such as a partition and a row id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tag {
    pub group: i64,
    pub number: i64,
    /// Under 2^40, so that sums of them fit.
    pub weight: i64,
}

pub struct Held {
    pub key: Vec<Value>,
    pub tag: Tag,
    /// Orders the rows that have one tag.
    pub entry: i64,
}

/// Sums over the tags whose numbers lie in one bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    /// Its lowest number.
    pub start: i64,
    pub rows: i64,
    /// Of each number's square, modulo [`Self::PRIME`]. Plain sums would agree too often.
    pub squares: i64,
    pub weights: i64,
}

impl Digest {
    pub const PRIME: i64 = (1 << 31) - 1;
}

/// It reflects every event that the source has returned so far.
pub trait Recall: Send + Sync {
    /// The lowest tag from this group and number on, in any later group too.
    fn next_tag(&self, table: &TableId, group: i64, number: i64) -> Result<Option<Tag>>;

    fn tags(&self, table: &TableId, group: i64, numbers: RangeInclusive<i64>) -> Result<Vec<Tag>>;

    /// In order, and without the empty ones. A bucket starts at a multiple of `width`.
    fn digests(
        &self,
        table: &TableId,
        group: i64,
        numbers: RangeInclusive<i64>,
        width: i64,
    ) -> Result<Vec<Digest>>;

    /// Up to `limit` rows in order. Of the first number's, only those after the entry `after`.
    fn held(
        &self,
        table: &TableId,
        group: i64,
        numbers: RangeInclusive<i64>,
        after: i64,
        limit: usize,
    ) -> Result<Vec<Held>>;
}
