//! The `source` block of Debezium's messages.

use spile_api::{Origin, Schema};

use crate::format::syntax::Syntax;
use crate::format::{Formatter, Stamp};

/// Its constant stretches.
pub struct SourceBlock {
    before_time: Vec<u8>,
    after_snapshot: Vec<u8>,
    before_transaction: Vec<u8>,
}

impl SourceBlock {
    pub fn new<S: Syntax>(formatter: Formatter, schema: &Schema) -> Self {
        let stretch = |members: &[(&str, &str)]| {
            let mut out = Vec::new();
            for (label, text) in members {
                S::mark(&mut out, label.as_bytes());
                S::text(&mut out, text);
            }
            out
        };
        let prefix = formatter.settings.prefix.to_string();
        let mut before_time = stretch(&[
            (r#"{"version":"#, env!("CARGO_PKG_VERSION")),
            (r#","connector":"#, formatter.connector),
            (r#","name":"#, &prefix),
        ]);
        S::mark(&mut before_time, br#","ts_ms":"#);
        let mut after_snapshot = stretch(&[(r#","db":"#, &schema.database)]);
        S::optional_integer(&mut after_snapshot, br#","sequence":"#, None);
        Self {
            before_time,
            after_snapshot,
            before_transaction: stretch(&[
                (r#","schema":"#, &schema.id.schema),
                (r#","table":"#, &schema.id.table),
            ]),
        }
    }

    pub fn write<S: Syntax>(
        &self,
        out: &mut Vec<u8>,
        origin: &Origin,
        stamp: Stamp,
        snapshot: bool,
    ) {
        out.extend_from_slice(&self.before_time);
        S::integer(out, origin.time_ns / 1_000_000);
        S::mark(out, br#","snapshot":"#);
        S::some_with_default(out);
        let word: &[u8] = if !snapshot {
            b"false"
        } else if stamp.incremental {
            b"incremental"
        } else {
            b"true"
        };
        S::plain(out, |out| out.extend_from_slice(word));
        out.extend_from_slice(&self.after_snapshot);
        write_micros_and_nanos::<S>(out, origin.time_ns);
        out.extend_from_slice(&self.before_transaction);
        S::optional_integer(out, br#","txId":"#, origin.transaction);
        S::optional_integer(out, br#","batch":"#, Some(origin.batch));
        S::optional_integer(out, br#","seq":"#, origin.sequence);
        S::mark(out, br#","user_name":"#);
        match &origin.user {
            Some(user) => {
                S::some(out);
                S::text(out, user);
            }
            None => S::null(out),
        }
        S::optional_integer(out, br#","chain":"#, Some(stamp.chain as i64));
        S::optional_integer(out, br#","row_version":"#, Some(stamp.version));
        S::mark(out, br#","archived":"#);
        S::some(out);
        S::boolean(out, origin.archived);
        S::mark(out, b"}");
    }
}

pub fn write_micros_and_nanos<S: Syntax>(out: &mut Vec<u8>, time_ns: i64) {
    S::optional_integer(out, br#","ts_us":"#, Some(time_ns / 1000));
    S::optional_integer(out, br#","ts_ns":"#, Some(time_ns));
}
