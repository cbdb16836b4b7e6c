//! Compares what a consumer of a table's topic would hold with the source, and mends the topic.
//!
//! It works on messages: each row of the source goes through the table's own filters, transforms
//! and format, and is set beside the topic's last message for its key. So it needs no way back
//! from a message to a row.

mod comparison;
mod image;
mod mend;
pub mod message;
mod probe;
mod reading;
mod report;
mod source;

pub use comparison::Comparison;
pub use mend::{Patch, Patching};
pub use probe::table_topic;
pub use report::{Request, Verdict, Verification};
pub use source::SourceRead;
use spile_api::{Error, ErrorKind};

/// Says why topic and source cannot be compared.
fn cannot_judge(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::Data, reason).remedy("Load the table again to be sure.")
}
