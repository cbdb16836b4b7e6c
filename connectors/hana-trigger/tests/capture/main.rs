//! The connector against the simulator, through its traits and the real driver.

mod access;
mod ahead;
mod ddl;
mod gaps;
mod load;
mod rereads;
mod rewind;
mod rig;
mod stream;
mod tools;
mod types;
