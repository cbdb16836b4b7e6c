//! A small schema with SAP's table and field names, and a workload on it. All data is invented.

mod business;
pub mod cds;
mod workload;

pub use workload::Workload;

use crate::{Simulator, SqlError};

pub const SCHEMA: &str = "SAPHANADB";
pub const TABLES: [&str; 5] = ["LFA1", "LFBK", "MARA", "VBAK", "VBAP"];

/// Creates the tables and fills them with a few hundred rows.
pub fn install(simulator: &Simulator) -> Result<(), SqlError> {
    let mut session = simulator.session();
    let schema = concat!(include_str!("schema.sql"), ";", include_str!("dictionary.sql"))
        .split(';')
        .map(str::to_owned);
    for statement in schema.chain(business::Business::new().initial_data()) {
        session.execute(&statement)?;
    }
    cds::statements().iter().try_for_each(|statement| session.execute(statement).map(drop))
}
