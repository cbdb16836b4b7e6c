//! Reads the redo log. Its layout comes from public observations of one revision, so nothing that
//! is read here is more than a hint of which rows to fetch.

pub mod backint;
pub mod backup;
pub mod files;
pub mod reader;
pub mod record;
pub mod transactions;
