//! The Spile worker. docs/architecture.md has the map of this code and its invariants.

pub mod chain;
pub mod cli;
mod clock;
mod cluster;
mod console;
mod emit;
mod format;
mod kafka;
mod logging;
pub mod metrics;
mod plugins;
mod registry;
pub mod rest;
pub mod settings;
mod task;
mod transform;
mod verify;
mod worker;

pub use format::reference;
