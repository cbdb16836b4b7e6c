//! End to end, through the binary. The ignored tests need what `cargo xtask test` sets up.

#[path = "../support/mod.rs"]
mod support;

mod abap;
mod background_loops;
mod brokers;
mod cds;
mod client;
mod cluster;
mod commands;
mod commits;
mod compose;
mod console;
mod consumers;
mod ddl;
mod durability;
mod exactly_once;
mod faults;
mod format_1;
mod hostile;
mod kafka_access;
mod leaving;
mod lifecycle;
mod loads;
mod log;
mod lost_records;
mod managed_kafka;
mod manual;
mod messages;
mod odp;
mod offline;
mod ops;
mod peers;
mod rest_security;
mod row_store;
mod scene;
mod secure_broker;
mod side_topics;
mod stalls;
mod topics;
mod torture;
mod verbs;
mod verify;
mod writers;
