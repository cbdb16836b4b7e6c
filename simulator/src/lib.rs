//! A strict SAP HANA simulator that speaks the wire protocol.
//!
//! `wire` decodes a request, `sql` parses it, `bind` checks it and translates it for SQLite, and
//! `engine` runs it under row versions and locks. docs/simulator.md says what is modelled.

mod bind;
mod engine;
mod error;
mod gateway;
mod http;
mod redo;
mod registry;
pub mod sample;
mod sql;
mod types;
mod wire;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

pub use engine::session::Session;
pub use error::SqlError;
pub use gateway::{Gateway, GatewayOptions, GatewaySwitches};
pub use http::{Reply, Request};
pub use redo::LogOptions;
pub use registry::{Registry, RegistryOptions};
pub use wire::tls::Identity;

pub const USER: &str = "SYSTEM";
pub const PASSWORD: &str = "Manager1";

/// Behaviours that nobody has checked on a real HANA. The defaults are the likelier ones.
#[derive(Clone, Copy, Debug)]
pub struct Switches {
    /// A write fails with error 465 if its trigger is invalid. Otherwise the trigger is skipped.
    pub invalid_trigger_blocks_writes: bool,
    /// TRUNCATE fires the table's DELETE triggers.
    pub truncate_fires_delete_triggers: bool,
    /// The user who fires a trigger, not only its owner, needs rights on the tables that it writes.
    pub writer_needs_trigger_rights: bool,
    /// `M_CS_TABLES.LAST_TRUNCATION_TIME` is NULL for a user without CATALOG READ.
    pub truncation_time_needs_catalog_read: bool,
    /// An update keeps its row's `"$rowid$"`.
    pub row_ids_survive_update: bool,
    /// If not, a restart gives each row the id of the next.
    pub row_ids_survive_restart: bool,
    /// Half of the transactions are logged with a record type that nobody has described.
    pub log_has_unknown_records: bool,
    /// One record deletes several rows.
    pub log_has_multi_row_deletes: bool,
    /// Row images begin differently.
    pub log_has_another_layout: bool,
}

impl Default for Switches {
    fn default() -> Self {
        Self {
            invalid_trigger_blocks_writes: true,
            truncate_fires_delete_triggers: false,
            writer_needs_trigger_rights: false,
            truncation_time_needs_catalog_read: false,
            row_ids_survive_update: false,
            row_ids_survive_restart: true,
            log_has_unknown_records: false,
            log_has_multi_row_deletes: false,
            log_has_another_layout: false,
        }
    }
}

pub struct Options {
    pub listen: SocketAddr,
    /// With an identity, only TLS connections are accepted.
    pub tls: Option<Identity>,
    pub switches: Switches,
    /// Without it, no redo log is written.
    pub log: Option<LogOptions>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            tls: None,
            switches: Switches::default(),
            log: None,
        }
    }
}

/// A running server. Dropping it stops it and closes its connections.
pub struct Simulator {
    listener: wire::Listener,
}

impl Simulator {
    pub fn start(options: Options) -> io::Result<Self> {
        let log =
            options.log.clone().map(|log| redo::Log::create(log, options.switches)).transpose()?;
        let engine = engine::Engine::new(options.switches, log).map_err(io::Error::other)?;
        Ok(Self { listener: wire::Listener::start(Arc::new(engine), &options)? })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// A session in this process, as SYSTEM and with autocommit on.
    pub fn session(&self) -> Session {
        Session::open(self.listener.server.engine.clone(), USER, Arc::default())
    }

    /// Calls `hook` with the SQL of every request to prepare or execute that arrives over the
    /// wire. It may block, and the text that it returns runs instead. Replaces an earlier hook.
    pub fn intercept(&self, hook: impl Fn(&str) -> Option<String> + Send + Sync + 'static) {
        *self.listener.server.hook.lock() = Some(Arc::new(hook));
    }

    /// How many logins have been refused for a wrong user or password.
    pub fn get_failed_login_count(&self) -> usize {
        self.listener.server.failed_login_count.load(std::sync::atomic::Ordering::SeqCst)
    }

    /// Ends every connection, and changes what a restart of HANA changes.
    pub fn restart(&self) {
        self.set_available(false);
        self.listener.server.engine.restart();
        self.set_available(true);
    }

    /// Closes the open log segment and backs it up, as HANA's timer would.
    pub fn back_up_log(&self) -> Result<(), SqlError> {
        self.listener.server.engine.with_log(redo::Log::back_up)
    }

    /// Deletes every log backup.
    pub fn expire_log_backups(&self) -> Result<(), SqlError> {
        self.listener.server.engine.with_log(redo::Log::expire_backups)
    }

    /// While unavailable, the server has no connections and closes new ones at once. The data stays.
    pub fn set_available(&self, available: bool) {
        self.listener.server.set_available(available);
    }
}
