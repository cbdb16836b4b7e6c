//! Errors, numbered as HANA numbers them.

use std::fmt;

pub(crate) type Result<T, E = SqlError> = std::result::Result<T, E>;

/// A failed statement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlError {
    pub code: i32,
    pub message: String,
}

impl fmt::Display for SqlError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "[{}] {}", self.code, self.message)
    }
}

impl std::error::Error for SqlError {}

/// An error number and the fixed start of its message.
#[derive(Clone, Copy)]
pub(crate) struct Code(i32, &'static str);

impl Code {
    pub fn with(self, detail: impl fmt::Display) -> SqlError {
        SqlError { code: self.0, message: format!("{}: {detail}", self.1) }
    }

    pub fn fail<T>(self, detail: impl fmt::Display) -> Result<T> {
        Err(self.with(detail))
    }

    pub fn is(self, error: &SqlError) -> bool {
        self.0 == error.code
    }
}

pub(crate) const GENERAL: Code = Code(2, "general error");
pub(crate) const OUT_OF_MEMORY: Code = Code(4, "cannot allocate enough memory");
pub(crate) const UNSUPPORTED: Code = Code(7, "feature not supported");
pub(crate) const AUTHENTICATION: Code = Code(10, "authentication failed");
pub(crate) const LOCK_TIMEOUT: Code = Code(131, "transaction rolled back by lock wait timeout");
pub(crate) const DEADLOCK: Code = Code(133, "transaction rolled back by detected deadlock");
pub(crate) const SERIALIZATION: Code = Code(138, "transaction serialization failure");
pub(crate) const CANCELLED: Code = Code(139, "current operation cancelled");
pub(crate) const BUSY: Code = Code(146, "resource busy and NOWAIT specified");
pub(crate) const SYNTAX: Code = Code(257, "sql syntax error");
pub(crate) const PRIVILEGE: Code = Code(258, "insufficient privilege");
pub(crate) const NO_TABLE: Code = Code(259, "invalid table name");
pub(crate) const NO_COLUMN: Code = Code(260, "invalid column name");
pub(crate) const NO_TYPE: Code = Code(264, "invalid datatype");
pub(crate) const TYPE_MISMATCH: Code = Code(266, "inconsistent datatype");
pub(crate) const TYPE_LENGTH: Code = Code(267, "specified length too long for its datatype");
pub(crate) const AMBIGUOUS_COLUMN: Code = Code(268, "column ambiguously defined");
pub(crate) const TOO_MANY_VALUES: Code = Code(269, "too many values");
pub(crate) const TOO_FEW_VALUES: Code = Code(270, "not enough values");
pub(crate) const VALUE_TOO_LARGE: Code = Code(274, "inserted value too large for column");
pub(crate) const MISPLACED_AGGREGATE: Code = Code(275, "aggregate function not allowed");
pub(crate) const NOT_AGGREGATED: Code = Code(276, "missing aggregation or grouping");
pub(crate) const NOT_GROUPED: Code = Code(277, "not a GROUP BY expression");
pub(crate) const ORDER_POSITION: Code = Code(280, "ORDER BY item out of range");
pub(crate) const LONG_IDENTIFIER: Code = Code(286, "identifier is too long");
pub(crate) const NOT_NULL: Code = Code(287, "cannot insert NULL or update to NULL");
pub(crate) const DUPLICATE_TABLE: Code = Code(288, "cannot use duplicate table name");
pub(crate) const SECOND_PRIMARY_KEY: Code = Code(294, "cannot have more than one primary key");
pub(crate) const UNIQUE: Code = Code(301, "unique constraint violated");
pub(crate) const BAD_DATE: Code = Code(303, "invalid DATE, TIME or TIMESTAMP value");
pub(crate) const DIVISION_BY_ZERO: Code = Code(304, "division by zero undefined");
pub(crate) const SINGLE_ROW: Code = Code(305, "single-row query returns more than one row");
pub(crate) const NO_CURSOR: Code = Code(306, "invalid cursor");
pub(crate) const DUPLICATE_COLUMN: Code = Code(308, "column name already exists");
pub(crate) const LAST_COLUMN: Code = Code(311, "cannot drop all columns in a table");
pub(crate) const SEQUENCE_EXHAUSTED: Code = Code(312, "sequence is exhausted");
pub(crate) const NO_SEQUENCE: Code = Code(313, "invalid sequence");
pub(crate) const OVERFLOW: Code = Code(314, "numeric overflow");
pub(crate) const ARGUMENT_COUNT: Code = Code(316, "wrong number of arguments");
pub(crate) const DECIMAL_PRECISION: Code = Code(318, "decimal precision is out of range");
pub(crate) const DECIMAL_SCALE: Code = Code(319, "decimal scale is out of range");
pub(crate) const LOB_KEY: Code = Code(320, "cannot create index on a LOB");
pub(crate) const NO_VIEW: Code = Code(321, "invalid view name");
pub(crate) const DUPLICATE_SEQUENCE: Code = Code(324, "cannot use duplicate sequence name");
pub(crate) const NO_FUNCTION: Code = Code(328, "invalid name of function or procedure");
pub(crate) const DUPLICATE_USER: Code = Code(331, "user name already exists");
pub(crate) const NO_USER: Code = Code(332, "invalid user name");
pub(crate) const BAD_DEFAULT: Code = Code(336, "invalid default value");
pub(crate) const BAD_NUMBER: Code = Code(339, "invalid number");
pub(crate) const UNBOUND: Code = Code(340, "not all variables bound");
pub(crate) const KEY_COLUMN: Code = Code(350, "cannot drop a column of a key");
pub(crate) const STRING_TOO_LONG: Code = Code(359, "string is too long");
pub(crate) const NO_SCHEMA: Code = Code(362, "invalid schema name");
pub(crate) const NO_PRIMARY_KEY: Code = Code(366, "table has no primary key");
pub(crate) const DUPLICATE_SCHEMA: Code = Code(386, "cannot use duplicate schema name");
pub(crate) const INVALID_VIEW: Code = Code(391, "invalidated view");
pub(crate) const GENERATED_COLUMN: Code = Code(406, "cannot write a generated column");
pub(crate) const NEEDS_CASCADE: Code = Code(417, "cannot drop without CASCADE");
pub(crate) const COLUMN_COUNT: Code = Code(426, "number of columns mismatch");
pub(crate) const NO_TRIGGER: Code = Code(445, "invalid trigger name");
pub(crate) const DUPLICATE_TRIGGER: Code = Code(446, "cannot use duplicate trigger name");
pub(crate) const SUBJECT_TABLE: Code = Code(451, "a trigger may not modify its subject table");
pub(crate) const TOO_DEEP: Code = Code(464, "maximum parse tree depth exceeded");
pub(crate) const INVALID_TRIGGER: Code = Code(465, "cannot execute trigger");
pub(crate) const NEEDS_PREDICATE: Code = Code(500, "predicates are required in a where clause");
pub(crate) const PARTITION: Code = Code(544, "partition error");
pub(crate) const PARTITION_SPEC: Code = Code(545, "invalid partition spec");
pub(crate) const NO_PARTITION: Code = Code(546, "invalid partition id");
pub(crate) const PARTITION_COLUMN: Code = Code(550, "invalid partition column");
pub(crate) const TRIGGER_SYNTAX: Code = Code(647, "syntax not supported in a trigger");
pub(crate) const NESTING: Code = Code(648, "trigger and procedure nesting depth exceeded");
pub(crate) const PROTOCOL: Code = Code(1033, "error while parsing protocol");
pub(crate) const UNDECLARED: Code = Code(1287, "identifier must be declared");
pub(crate) const NOT_ASSIGNABLE: Code = Code(1288, "cannot be used as an assignment target");
pub(crate) const NO_DATA: Code = Code(1299, "no data found");
pub(crate) const TOO_MANY_ROWS: Code = Code(1300, "fetch returns more than requested rows");
