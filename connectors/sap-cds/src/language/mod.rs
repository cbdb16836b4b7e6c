//! Reads CDS sources and works out how a view's deltas can be found. Nothing here does I/O but
//! [`read_file`].

mod annotations;
mod check;
mod expression;
mod extraction;
mod lexer;
mod lineage;
mod parser;

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

pub use check::{Delta, Origin, Report, check};
pub use extraction::{ByElement, Condition, Mapping};
pub use parser::{Definition, parse};

/// Both count from 1, and a column is one character.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub line: u32,
    pub column: u32,
}

const START: Place = Place { line: 1, column: 1 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The view cannot even be loaded.
    Fatal,
    /// It cannot deliver deltas.
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    pub severity: Severity,
    /// The definition that `at` lies in. Empty in a source that cannot be parsed.
    pub source: String,
    #[serde(flatten)]
    pub at: Place,
    pub code: &'static str,
    pub message: String,
    pub remedy: String,
}

impl Problem {
    fn new(severity: Severity, code: &'static str, at: Place, message: impl Into<String>) -> Self {
        let (source, remedy) = (String::new(), String::new());
        Self { severity, source, at, code, message: message.into(), remedy }
    }

    fn syntax(at: Place, message: impl Into<String>) -> Self {
        Self::new(Severity::Fatal, "syntax", at, message)
            .remedy("Use the whole source of a definition that activates.")
    }

    fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: remedy.into(), ..self }
    }

    pub fn within(self, source: &str) -> Self {
        Self { source: source.into(), ..self }
    }
}

/// Without the remedy.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}: {}", self.source, self.at.line, self.at.column, self.message)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub columns: Vec<String>,
    /// Without the client.
    pub key: Vec<String>,
    pub client: Option<String>,
}

#[derive(Clone)]
pub enum Known {
    Definition(Arc<Definition>),
    Unparsed(Problem),
    Table(Table),
    Absent,
}

/// By name in upper case. What it lacks counts as a table of which nothing is known.
pub type Catalog = BTreeMap<String, Known>;

/// Parses a file in UTF-8, or with a byte order mark in UTF-16.
pub fn read_file(path: &Path) -> Result<Definition, Problem> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(2 * lexer::MAX_BYTES as u64 + 4).read_to_end(&mut bytes))
        .map_err(|error| {
            Problem::new(Severity::Fatal, "file", START, format!("It cannot be read: {error}"))
                .remedy("Name a file that holds one CDS definition.")
        })?;
    parse(&encoding_rs::UTF_8.decode(&bytes).0)
}
