//! The contract for looking after what a connector has installed.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;

use crate::{Error, Result, TableId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Duties {
    /// End all recording, and repair nothing.
    pub maintenance: bool,
    /// The tables whose objects are to go.
    pub remove: BTreeSet<TableId>,
    /// The connector has been deleted.
    pub orphaned: bool,
    /// What a task with a later epoch has taken over is not removed, and is no orphan.
    pub epoch: i64,
}

/// Something that the keeper could not do.
#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    pub error: Error,
    /// What a DBA can run to do it.
    pub sql: String,
}

/// A table that has objects in the source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Upkeep {
    /// Whether the application's writes still pass through them.
    pub recording: bool,
    pub stored_rows: u64,
    pub alert: Option<Alert>,
}

/// Protects the source from a connector's objects. It needs neither Kafka nor a task, and two at
/// once do no harm.
#[async_trait]
pub trait Keeper: Send {
    /// Called twice a second. Repairs, ends and removes what needs it.
    async fn tend(&mut self, duties: &Duties) -> Result<BTreeMap<TableId, Upkeep>>;
}

pub(crate) struct NothingInstalled;

#[async_trait]
impl Keeper for NothingInstalled {
    async fn tend(&mut self, _: &Duties) -> Result<BTreeMap<TableId, Upkeep>> {
        Ok(BTreeMap::new())
    }
}
