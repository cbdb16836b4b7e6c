//! A capture's sequence, logging table and triggers.
//!
//! A log row holds SEQ, TX, STMT, TS, APP_USER and OP, then the old values as O1.. and the new
//! ones as N1.., numbered by their place in the table. OP is I, U, D, or K for an update that
//! changed the key. BATCH is NULL until the row is sealed. The table has no key or index, as
//! each would slow the application's writes.

use spile_api::TableId;

use super::control::Capture;
use super::{joined, quote};
use crate::layout::{Layout, Role};
use crate::types::logged_type;

pub(super) const HEADER: &str = "SEQ, TX, STMT, TS, APP_USER, OP";

/// The log's name for one side (`O` or `N`) of the column at `index`.
pub(super) fn logged_name(layout: &Layout, side: char, index: usize) -> String {
    format!("{side}{}", layout.columns[index].position)
}

impl Capture {
    pub fn object(&self, suffix: &str) -> TableId {
        TableId::new(&self.control.schema, format!("{}_{suffix}", self.id))
    }

    pub fn log_table(&self) -> TableId {
        self.object("LOG")
    }

    pub fn sequence(&self) -> TableId {
        self.object("SEQ")
    }

    pub fn triggers(&self) -> [TableId; 3] {
        ["INS", "UPD", "DEL"].map(|suffix| self.object(suffix))
    }

    pub(super) fn log(&self) -> String {
        self.log_table().quoted()
    }

    /// "CREATE SEQUENCE Statement". Each node has its own cache, which would break the order.
    pub fn create_sequence(&self, scale_out: bool) -> String {
        let cache = if scale_out { "NO CACHE" } else { "CACHE 1000" };
        format!("CREATE SEQUENCE {} START WITH 1 INCREMENT BY 1 {cache}", self.sequence().quoted())
    }

    /// "CREATE TABLE Statement". Truncating it shows whether this user can see truncations.
    pub fn create_log(&self, layout: &Layout) -> [String; 2] {
        let values = ['O', 'N'].into_iter().flat_map(|side| {
            let define = move |index| {
                format!(
                    "{} {}",
                    logged_name(layout, side, index),
                    logged_type(&layout.schema.columns[index])
                )
            };
            layout.indexes(Role::Logged).map(define)
        });
        let create = format!(
            "CREATE COLUMN TABLE {} (SEQ BIGINT NOT NULL, TX BIGINT NOT NULL, STMT BIGINT NOT NULL, \
             TS TIMESTAMP NOT NULL, APP_USER NVARCHAR(5000), OP NVARCHAR(1) NOT NULL, BATCH BIGINT, {})",
            self.log(),
            joined(values, ", "),
        );
        [create, format!("TRUNCATE TABLE {}", self.log())]
    }

    /// "GRANT Statement", in case HANA asks these rights of whoever fires a trigger.
    pub fn grant_to_writer(&self, user: &str) -> [String; 2] {
        [grant("INSERT", &self.log_table(), user), grant("SELECT", &self.sequence(), user)]
    }

    /// "CREATE TRIGGER Statement". They have no handler: a swallowed error is a lost change.
    pub fn create_triggers(&self, layout: &Layout) -> [(TableId, String); 3] {
        let schema = &layout.schema;
        let same_key =
            schema.key_names().into_iter().map(|name| format!(":o.{0} = :n.{0}", quote(name)));
        let update = match schema.key.is_empty() {
            true => "'U'".to_owned(),
            false => format!("CASE WHEN {} THEN 'U' ELSE 'K' END", joined(same_key, " AND ")),
        };
        let (old, new) = (('O', "OLD ROW", 'o'), ('N', "NEW ROW", 'n'));
        let [on_insert, on_update, on_delete] = self.triggers();
        [
            (on_insert, "INSERT", "'I'", &[new][..]),
            (on_update, "UPDATE", &update, &[old, new]),
            (on_delete, "DELETE", "'D'", &[old]),
        ]
        .map(|(trigger, event, operation, sides)| {
            let transitions = sides.iter().map(|(_, row, alias)| format!("{row} {alias}"));
            let copies = sides.iter().flat_map(|&(side, _, alias)| {
                let copy = move |index: usize| {
                    (
                        logged_name(layout, side, index),
                        format!(":{alias}.{}", quote(&schema.columns[index].name)),
                    )
                };
                layout.indexes(Role::Logged).map(copy)
            });
            let (targets, values): (Vec<_>, Vec<_>) = copies.unzip();
            let text = format!(
                "CREATE TRIGGER {} AFTER {event} ON {} REFERENCING {} FOR EACH ROW BEGIN \
                 INSERT INTO {} ({HEADER}, {}) VALUES ({}.NEXTVAL, CURRENT_UPDATE_TRANSACTION(), \
                 CURRENT_UPDATE_STATEMENT_SEQUENCE(), CURRENT_UTCTIMESTAMP, \
                 SESSION_CONTEXT('APPLICATIONUSER'), {operation}, {}); END",
                trigger.quoted(),
                schema.id.quoted(),
                joined(transitions, ", "),
                self.log(),
                targets.join(", "),
                self.sequence().quoted(),
                values.join(", "),
            );
            (trigger, text)
        })
    }

    /// Puts what has been logged so far into batch 1, which is never streamed. Creating the last
    /// trigger waited for every open writer, so each transaction after the cut is logged whole.
    pub fn cut(&self) -> [String; 2] {
        [
            format!("UPDATE {} SET BATCH = 1 WHERE BATCH IS NULL", self.log()),
            format!("UPDATE {} SET SEALED = 1 {}", self.control.name(), self.where_id()),
        ]
    }

    /// Discards the transactions that `successor` has logged too, after its cut.
    pub fn yield_to(&self, successor: &Self) -> String {
        format!(
            "DELETE FROM {} WHERE BATCH IS NULL AND TX IN (SELECT TX FROM {} WHERE BATCH IS NULL)",
            self.log(),
            successor.log()
        )
    }
}

pub fn grant(privileges: &str, object: &TableId, user: &str) -> String {
    format!("GRANT {privileges} ON {} TO {}", object.quoted(), quote(user))
}

/// "DROP TRIGGER Statement", and likewise for TABLE and SEQUENCE.
pub fn drop_object(kind: &str, object: &TableId) -> String {
    format!("DROP {kind} {}", object.quoted())
}
