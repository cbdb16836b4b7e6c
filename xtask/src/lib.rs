//! The outside programs that Spile's tests and benchmark run against.

pub mod broker;
pub mod dist;
pub mod peers;
pub mod process;

/// The variables that tell the fault campaign its seed and its length.
pub const TORTURE_SEED: &str = "TORTURE_SEED";
pub const TORTURE_MINUTES: &str = "TORTURE_MINUTES";
