//! The connector on the simulator's Gateway, without Kafka.

mod access;
mod garbage;
mod queue;
mod rig;
mod selection;
