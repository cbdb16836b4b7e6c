//! What a connector implements and what it yields. Nothing here knows Kafka or SQL.

mod change;
mod connector;
mod dictionary;
mod error;
mod host;
mod keeper;
mod load;
mod login;
mod recall;
mod schema;
pub mod settings;
mod source;
pub mod text;
mod tools;
mod value;

pub use change::{Change, Detour, Event, Origin, Row};
pub use connector::{Connector, Found, Host, Inventory, MAX_FOUND, Plugin};
pub use dictionary::{FieldNotes, Notes};
pub use error::{Error, ErrorKind, Response, Result};
pub use host::is_loopback;
pub use keeper::{Alert, Duties, Keeper, Upkeep};
pub use load::{Chunk, Job, Loader, Rows, Slice};
pub use login::{Credentials, CredentialsProvider, LoginGate};
pub use recall::{Digest, Held, Recall, Tag};
pub use schema::{Column, ColumnType, Ddl, DdlKind, Schema, TableId, quote};
pub use source::{
    Changes, Opened, Position, Read, Remarks, Rewind, Source, Start, position_of, read_position,
};
pub use tools::{Finding, Installed, Script, Severity, TablePlan, Tools};
pub use value::{Date, Text, Time, Timestamp, Value, now_ns, write_decimal};
