//! The connector against the simulator and a real row store, through its traits.

mod access;
mod catalog;
mod files;
mod records;
mod rig;
mod stream;
