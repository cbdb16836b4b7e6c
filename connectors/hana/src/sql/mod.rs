//! Every SQL statement that Spile sends. Each names its page in SAP's HANA SQL reference.
//!
//! Names pass through [`quote`], and values are parameters, so a user's text stays text.

pub(crate) mod array;
pub mod catalog;
pub mod cds;
pub mod condition;
pub mod control;
pub(crate) mod dictionary;
pub mod health;
pub mod load;
pub mod log;
pub mod objects;
pub mod probes;
pub mod range;
pub mod redo;
pub mod row_ids;
pub mod text;

pub use spile_api::quote;

/// SQL text and the values of its `?` marks, which HANA converts from text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Statement {
    pub text: String,
    pub parameters: Vec<String>,
}

impl Statement {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), parameters: Vec::new() }
    }

    /// Gives the next `?` its value.
    pub fn bind(mut self, value: impl ToString) -> Self {
        self.parameters.push(value.to_string());
        self
    }

    fn then(mut self, text: impl AsRef<str>) -> Self {
        self.text.push_str(text.as_ref());
        self
    }

    fn union(arms: impl IntoIterator<Item = Self>) -> Self {
        arms.into_iter().reduce(|all, arm| all.then(" UNION ALL ").append(arm)).unwrap_or_default()
    }

    fn append(mut self, other: Self) -> Self {
        self.parameters.extend(other.parameters);
        self.then(other.text)
    }
}

/// The most tuples for [`among`]. With 16 columns they stay within HANA's limit of parameters.
pub const MAX_TUPLES: usize = 1024;

/// "IN Predicate". The list is padded to one of a few lengths, so that HANA caches few plans.
fn among(columns: &[String], tuples: &[Vec<String>]) -> Statement {
    let length = [1, 8, 64, 256, MAX_TUPLES]
        .into_iter()
        .find(|length| *length >= tuples.len())
        .unwrap_or(tuples.len());
    let enclose = |list: String| if columns.len() == 1 { list } else { format!("({list})") };
    let marks = enclose(vec!["?"; columns.len()].join(", "));
    Statement {
        text: format!("{} IN ({})", enclose(columns.join(", ")), vec![marks; length].join(", ")),
        parameters: tuples.iter().cycle().take(length).flatten().cloned().collect(),
    }
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn joined(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}

/// "SET TRANSACTION Statement".
pub(crate) fn limit_lock_waits(milliseconds: i32) -> Statement {
    Statement::new(format!("SET TRANSACTION LOCK WAIT TIMEOUT {milliseconds}"))
}
