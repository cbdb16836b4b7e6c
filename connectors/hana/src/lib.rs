//! Everything that Spile knows about talking to HANA: connection, catalog, types and SQL.

pub mod catalog;
mod connection;
mod decode;
mod dial;
pub mod dictionary;
pub mod doctor;
mod error;
pub mod layout;
pub mod load;
mod settings;
pub mod split;
pub mod sql;
pub mod types;

pub use connection::{Connection, Outcome, Page, PageSize};
pub use settings::{ConnectionSettings, Selection, SplitMode};
