//! A connector class, and one configured connector.

use std::path::PathBuf;

use async_trait::async_trait;

use crate::settings::{Definition, Problem, Properties};
use crate::{Keeper, Loader, Position, Result, Source, TableId, Tools};

/// Builds a connector without any I/O, or lists everything that is wrong with its settings.
pub type Configure = fn(&Properties, &Host) -> Result<Box<dyn Connector>, Vec<Problem>>;

/// What the worker tells a connector.
#[derive(Clone, Default)]
pub struct Host {
    /// Names this connector among all that may share the source, as `KAFKA CLUSTER/GROUP/NAME`.
    pub owner: String,
    /// The folders below which it may read logs.
    pub log_paths: Vec<String>,
    /// The files, or folders of them, that it may run as backup agents or hand to one.
    pub agent_paths: Vec<String>,
    /// For large temporary files.
    pub scratch: PathBuf,
}

/// A `connector.class`.
pub struct Plugin {
    pub class: &'static str,
    /// What events carry in `source.connector`.
    pub short_name: &'static str,
    pub definitions: fn() -> Vec<Definition>,
    /// The settings that decide who receives this connector's passwords.
    pub recipient: &'static [&'static str],
    /// The settings that say where its objects are. Changing one would leave them behind.
    pub fixed: &'static [&'static str],
    /// Whether its tables have a row store. See [`crate::Event::present`].
    pub stores_rows: bool,
    /// Whether its tables share what they are read from, and so cannot be spread over tasks.
    pub single_task: bool,
    pub configure: Configure,
    /// Refuses a position that an operator wrote and this connector could not read.
    pub check_position: fn(&Position) -> Result<()>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// The tables that the settings select, in name order. A dropped table stays among them
    /// until what it recorded has been delivered.
    pub tables: Vec<TableId>,
    /// The parts of the selection that match no table.
    pub unmatched: Vec<Problem>,
    /// Tables that are no longer selected but still have objects in the source.
    pub leftovers: Vec<TableId>,
}

/// The most tables that a search returns.
pub const MAX_FOUND: usize = 200;

/// A table that a search has found.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub table: TableId,
    pub description: Option<String>,
    /// About how many, if that is known.
    pub rows: Option<u64>,
}

impl Found {
    /// Whether each word is in the name or the description, in any letter case.
    pub fn matches(&self, search: &str) -> bool {
        let description = self.description.as_deref().unwrap_or_default();
        let text = format!("{} {description}", self.table).to_uppercase();
        search.split_whitespace().all(|word| text.contains(&word.to_uppercase()))
    }
}

/// Each call that can fail makes its own connection.
#[async_trait]
pub trait Connector: Send + Sync {
    /// The hosts that it connects to, which the worker's owner may restrict.
    fn hosts(&self) -> Vec<String>;

    /// The same for all connectors that are configured for one database.
    fn database(&self) -> String;

    /// Changes nothing. Selecting no table, or more than the limit, is an error.
    async fn inventory(&self) -> Result<Inventory>;

    /// Up to [`MAX_FOUND`] tables that match, among all that it could capture, selected or not.
    async fn browse(&self, search: &str) -> Result<Vec<Found>> {
        let tables = self.inventory().await?.tables.into_iter();
        let all = tables.map(|table| Found { table, description: None, rows: None });
        Ok(all.filter(|found| found.matches(search)).take(MAX_FOUND).collect())
    }

    /// Connects one task. A source with a higher `epoch` takes tables over from a lower one,
    /// which from then on changes nothing in the database.
    async fn source(&self, epoch: i64) -> Result<Box<dyn Source>>;

    async fn loader(&self) -> Result<Box<dyn Loader>>;

    async fn keeper(&self) -> Result<Box<dyn Keeper>> {
        Ok(Box::new(crate::keeper::NothingInstalled))
    }

    async fn tools(&self) -> Result<Box<dyn Tools>>;
}
