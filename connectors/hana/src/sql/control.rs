//! The control table, with one row for each capture, and the blocks that act on a capture under
//! its row's lock ("DO BEGIN...END Statement", "CREATE PROCEDURE Statement" for the body).

use spile_api::TableId;

use super::{Statement, joined, literal};
use crate::layout::Described;

pub const DEFAULT_PREFIX: &str = "SPILE_";
/// The layout of a control row, and of the columns, logging table and triggers that it stands for.
pub const FORMAT_VERSION: i64 = 1;
/// The owner of what a DBA has installed, until a task takes it.
pub const UNCLAIMED: &str = "UNCLAIMED";
const ID_DIGITS: usize = 16;

pub(crate) const NOT_THE_OWNER: i32 = 10_001;
pub(crate) const STATE_HAS_CHANGED: i32 = 10_002;
pub(crate) const SEQUENCE_WENT_BACK: i32 = 10_003;

/// Which control rows a statement is about.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    All,
    Id(&'a str),
    Token(&'a str),
    Owner(&'a str),
    /// Those of an owner that are not simply recording.
    Eventful(&'a str),
    OwnedTable(&'a str, &'a TableId),
}

impl Scope<'_> {
    pub(super) fn condition(self) -> Statement {
        match self {
            Self::All => Statement::new("1 = 1"),
            Self::Id(id) => Statement::new("c.ID = ?").bind(id),
            Self::Token(token) => Statement::new("c.TOKEN = ?").bind(token),
            Self::Owner(owner) => Statement::new("c.OWNER_NAME = ?").bind(owner),
            Self::Eventful(owner) => (Self::Owner(owner).condition())
                .then(" AND (c.PHASE <> 'ACTIVE' OR c.ENDING IS NOT NULL OR c.TRUNCATIONS > 0)"),
            Self::OwnedTable(owner, table) => (Self::Owner(owner).condition())
                .then(" AND c.SCHEMA_NAME = ? AND c.TABLE_NAME = ?")
                .bind(&table.schema)
                .bind(&table.table),
        }
    }
}

/// The id in the name of one of a capture's objects, under any prefix.
pub fn id_in(object: &str) -> Option<&str> {
    let (id, suffix) = object.rsplit_once('_')?;
    let digits = id.get(id.len().checked_sub(ID_DIGITS)?..)?;
    let known = ["LOG", "SEQ", "INS", "UPD", "DEL", "PROBE"].contains(&suffix);
    (known && hex::decode(digits).is_ok()).then_some(id)
}

/// Capturing one of these would log the log.
pub(crate) fn is_own_table(prefix: &str, name: &str) -> bool {
    let is_control = |prefix| matches!(name.strip_prefix(prefix), Some("CONTROL" | "COLUMNS"));
    is_control(DEFAULT_PREFIX) || is_control(prefix) || id_in(name).is_some()
}

/// Where a connector keeps its objects.
#[derive(Clone, Debug)]
pub struct Control {
    pub schema: String,
    pub prefix: String,
}

/// What a new control row holds.
pub struct NewCapture<'a> {
    pub owner: &'a str,
    pub table: &'a TableId,
    /// Counts the captures of one owner and table.
    pub generation: i64,
    /// The token of the capture whose stream this one continues.
    pub predecessor: Option<&'a str>,
    pub epoch: i64,
    /// Changes with the settings that give the columns their roles.
    pub selection: &'a str,
    pub columns: &'a [Described],
}

impl Control {
    pub fn table(&self) -> TableId {
        TableId::new(&self.schema, format!("{}CONTROL", self.prefix))
    }

    /// Holds each capture's copy of its table's definition.
    pub fn columns_table(&self) -> TableId {
        TableId::new(&self.schema, format!("{}COLUMNS", self.prefix))
    }

    pub(super) fn name(&self) -> String {
        self.table().quoted()
    }

    pub fn capture(&self, id: &str) -> Capture {
        Capture { control: self.clone(), id: id.into() }
    }

    pub fn capture_named_by(&self, bytes: [u8; ID_DIGITS / 2]) -> Capture {
        self.capture(&format!("{}{}", self.prefix, hex::encode_upper(bytes)))
    }

    /// Each of the two tables, with the statement that creates it. The control table comes last,
    /// so that its presence vouches for both.
    pub fn create(&self) -> [(TableId, String); 2] {
        let columns = "ID NVARCHAR(64), COLUMN_NAME NVARCHAR(256), POSITION INTEGER NOT NULL, \
            DATA_TYPE_NAME NVARCHAR(64) NOT NULL, LENGTH INTEGER, SCALE INTEGER, \
            IS_NULLABLE NVARCHAR(5) NOT NULL, KEY_POSITION INTEGER, COLUMN_ID BIGINT, \
            DEFAULT_VALUE NVARCHAR(5000), COLUMN_ROLE NVARCHAR(1) NOT NULL, PRIMARY KEY (ID, COLUMN_NAME)";
        let control = "ID NVARCHAR(64) PRIMARY KEY, FORMAT_VERSION INTEGER NOT NULL, \
            OWNER_NAME NVARCHAR(1000) NOT NULL, SCHEMA_NAME NVARCHAR(256) NOT NULL, \
            TABLE_NAME NVARCHAR(256) NOT NULL, GENERATION BIGINT NOT NULL, TOKEN NVARCHAR(32) NOT NULL, \
            PREDECESSOR NVARCHAR(32), EPOCH BIGINT NOT NULL, PHASE NVARCHAR(10) NOT NULL, \
            ENDING NVARCHAR(10), DETAIL NVARCHAR(1000), SELECTION NVARCHAR(16) NOT NULL, \
            COLUMN_COUNT INTEGER NOT NULL, SEALED BIGINT DEFAULT 0, DRAWN BIGINT DEFAULT 0, \
            PURGED BIGINT DEFAULT 0, REWIND_FLOOR BIGINT DEFAULT 1, HORIZON TIMESTAMP, \
            TRUNCATIONS BIGINT DEFAULT 0, BALANCE BIGINT DEFAULT 0, DATABASE_ID NVARCHAR(300), \
            TABLE_OID BIGINT, SEQUENCE_OID BIGINT, TRIGGER_IDS NVARCHAR(100), \
            TRUNCATED_AT NVARCHAR(32), LOG_TRUNCATED_AT NVARCHAR(32), HEARTBEAT TIMESTAMP";
        [(self.columns_table(), columns), (self.table(), control)].map(|(table, columns)| {
            let text = format!("CREATE COLUMN TABLE {} ({columns})", table.quoted());
            (table, text)
        })
    }

    pub fn select(&self, scope: Scope) -> Statement {
        Statement::new(format!(
            "SELECT ID, FORMAT_VERSION, OWNER_NAME, SCHEMA_NAME, TABLE_NAME, GENERATION, TOKEN, \
             PREDECESSOR, EPOCH, PHASE, ENDING, DETAIL, SELECTION, COLUMN_COUNT, SEALED, PURGED, \
             REWIND_FLOOR, HORIZON, TRUNCATIONS, DATABASE_ID, TABLE_OID, SEQUENCE_OID, TRIGGER_IDS, \
             TRUNCATED_AT, LOG_TRUNCATED_AT FROM {} c WHERE ",
            self.name()
        ))
        .append(scope.condition())
        .then(" ORDER BY GENERATION")
    }

    /// Changes the rows in `scope` that no epoch after `epoch` has taken.
    fn update_unless_taken(&self, set: Statement, scope: Scope, epoch: i64) -> Statement {
        Statement::new(format!("UPDATE {} AS c SET ", self.name()))
            .append(set)
            .then(" WHERE c.EPOCH <= ? AND ")
            .bind(epoch)
            .append(scope.condition())
    }

    pub fn claim(&self, scope: Scope, owner: &str, epoch: i64) -> Statement {
        let set = Statement::new("EPOCH = ?, OWNER_NAME = ?").bind(epoch).bind(owner);
        self.update_unless_taken(set, scope, epoch)
    }

    pub fn doom(&self, scope: Scope, epoch: i64) -> Statement {
        self.update_unless_taken(Statement::new("PHASE = 'REMOVING'"), scope, epoch)
    }

    pub fn heartbeat(&self, id: &str, epoch: i64) -> Statement {
        self.update_unless_taken(
            Statement::new("HEARTBEAT = CURRENT_UTCTIMESTAMP"),
            Scope::Id(id),
            epoch,
        )
    }
}

/// One set of triggers with its sequence, logging table and control row.
#[derive(Clone, Debug)]
pub struct Capture {
    pub control: Control,
    pub id: String,
}

/// A change to a control row, and what must hold for it.
#[derive(Default)]
pub struct Step<'a> {
    pub set: &'a [(&'a str, Option<String>)],
    /// The values that the row must hold.
    pub expect: &'a [(&'a str, Option<String>)],
    /// Run under the row's lock.
    pub body: &'a [String],
}

impl Capture {
    pub(super) fn where_id(&self) -> String {
        format!("WHERE ID = {}", literal(&self.id))
    }

    /// The statements that add the control row and its columns.
    pub fn insert(&self, new: &NewCapture) -> Vec<String> {
        let NewCapture { generation, epoch, columns, .. } = new;
        let text = |text: Option<&str>| text.map_or("NULL".into(), literal);
        let number =
            |number: Option<i64>| number.map_or("NULL".into(), |number| number.to_string());
        let id = literal(&self.id);
        let row = format!(
            "INSERT INTO {} (ID, FORMAT_VERSION, OWNER_NAME, SCHEMA_NAME, TABLE_NAME, PREDECESSOR, \
             SELECTION, GENERATION, EPOCH, COLUMN_COUNT, TOKEN, PHASE) VALUES ({id}, {FORMAT_VERSION}, \
             {}, {generation}, {epoch}, {}, BINTOHEX(SYSUUID), 'BUILDING')",
            self.control.name(),
            joined(
                [
                    Some(new.owner),
                    Some(&new.table.schema),
                    Some(&new.table.table),
                    new.predecessor,
                    Some(new.selection)
                ]
                .map(text),
                ", "
            ),
            columns.len(),
        );
        let column = |column: &Described| {
            let values = [
                literal(&column.name),
                column.position.to_string(),
                literal(&column.type_name),
                number(column.length),
                number(column.scale),
                literal(if column.nullable { "TRUE" } else { "FALSE" }),
                number(column.key_position),
                number(column.column_id),
                text(column.default.as_deref()),
                literal(column.role.letter()),
            ];
            format!(
                "INSERT INTO {} VALUES ({id}, {})",
                self.control.columns_table().quoted(),
                values.join(", ")
            )
        };
        [row].into_iter().chain(columns.iter().map(column)).collect()
    }

    pub fn columns(&self) -> Statement {
        Statement::new(format!(
            "SELECT COLUMN_NAME, POSITION, DATA_TYPE_NAME, LENGTH, SCALE, IS_NULLABLE, KEY_POSITION, \
             COLUMN_ID, DEFAULT_VALUE, COLUMN_ROLE FROM {} WHERE ID = ? ORDER BY POSITION",
            self.control.columns_table().quoted()
        ))
        .bind(&self.id)
    }

    pub fn delete(&self) -> [String; 2] {
        [self.control.columns_table(), self.control.table()]
            .map(|table| format!("DELETE FROM {} {}", table.quoted(), self.where_id()))
    }

    /// Takes a row that a DBA has installed.
    pub fn adopt(&self, owner: &str, generation: i64, epoch: i64) -> Statement {
        let (control, id) = (self.control.name(), self.where_id());
        let text = format!(
            "UPDATE {control} SET OWNER_NAME = ?, GENERATION = ?, EPOCH = ? {id} AND OWNER_NAME = '{UNCLAIMED}'"
        );
        Statement::new(text).bind(owner).bind(generation).bind(epoch)
    }

    /// Locks the row with this token, checks it, acts and commits within one request. So whoever
    /// acts on what they saw earlier, however long ago, either is still right or does nothing.
    pub fn step(&self, token: &str, phase: &str, Step { set, expect, body }: Step) -> Statement {
        let assign = |(column, value): &(&str, Option<String>)| {
            format!(", {column} = {}", value.as_deref().map_or("NULL".into(), literal))
        };
        let compare = |(column, value): &(&str, Option<String>)| match value {
            Some(value) => format!(" AND {column} = {}", literal(value)),
            None => format!(" AND {column} IS NULL"),
        };
        Statement::new(format!(
            "DO BEGIN UPDATE {} SET EPOCH = EPOCH{} {} AND TOKEN = {} AND PHASE = {}{}; {} {} END",
            self.control.name(),
            joined(set.iter().map(assign), ""),
            self.where_id(),
            literal(token),
            literal(phase),
            joined(expect.iter().map(compare), ""),
            signal_if("::ROWCOUNT = 0", STATE_HAS_CHANGED, "the capture has moved on"),
            joined(body.iter().map(|statement| format!("{statement};")), " "),
        ))
    }

    /// The same for the task that holds `epoch`. `declare`, `set`, `and` and `body` can use each
    /// of `numbers` as `:name`.
    pub(super) fn as_owner(
        &self,
        epoch: i64,
        numbers: &[(&str, i64)],
        [declare, set, and, body]: [&str; 4],
    ) -> Statement {
        let declared = numbers.iter().map(|(name, _)| format!(", IN {name} BIGINT => ?"));
        let text = format!(
            "DO (IN v_epoch BIGINT => ?{}) BEGIN {declare} UPDATE {} SET {set} {} AND EPOCH = :v_epoch{and}; {} {body} END",
            joined(declared, ""),
            self.control.name(),
            self.where_id(),
            signal_if("::ROWCOUNT = 0", NOT_THE_OWNER, "another task owns this table"),
        );
        numbers
            .iter()
            .fold(Statement::new(text).bind(epoch), |statement, (_, number)| statement.bind(number))
    }

    /// Keeps rewinds from going back to `batch` or before it.
    pub fn raise_floor(&self, epoch: i64, batch: i64) -> Statement {
        self.as_owner(
            epoch,
            &[("v_batch", batch)],
            ["", "REWIND_FLOOR = :v_batch, HORIZON = CURRENT_UTCTIMESTAMP", "", ""],
        )
    }
}

pub(super) fn signal_if(condition: &str, code: i32, message: &str) -> String {
    format!(
        "IF {condition} THEN SIGNAL SQL_ERROR_CODE {code} SET MESSAGE_TEXT = '{message}'; END IF;"
    )
}

/// Statements that commit together.
pub fn block(statements: &[String]) -> Statement {
    Statement::new(format!("DO BEGIN {}; END", statements.join("; ")))
}

/// DDL as a statement of a block ("EXEC Statement").
pub fn exec(ddl: &str) -> String {
    format!("EXEC {}", literal(ddl))
}
