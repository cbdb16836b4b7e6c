//! Experiments on scratch objects, for the behaviours of HANA that no source confirms.
//!
//! In their SQL, `{T}` is a table, `{L}` a table that its triggers `{I}`, `{U}` and `{D}` write
//! to, and `{P}` a further table. `{t}` is the bare name of `{T}`.

/// A question, and how to find out its answer.
pub struct Probe {
    pub question: &'static str,
    pub setup: &'static [&'static str],
    /// If HANA refuses this, the answer is [`REFUSED`].
    pub action: &'static str,
    /// Otherwise the answer is this query's values.
    pub query: &'static str,
    /// The answer that Spile assumes.
    pub expected: &'static str,
    /// What another answer means. Empty if Spile is right either way.
    pub otherwise: &'static str,
}

pub const REFUSED: &str = "refused";

const TABLE: &str = "CREATE COLUMN TABLE {T} (K INTEGER PRIMARY KEY, V INTEGER)";
const LOG: &str =
    "CREATE COLUMN TABLE {L} (OP NVARCHAR(1), V NVARCHAR(100), TX BIGINT, STMT BIGINT)";
const ON_INSERT: &str = "CREATE TRIGGER {I} AFTER INSERT ON {T} REFERENCING NEW ROW n FOR EACH ROW \
    BEGIN INSERT INTO {L} (OP, V) VALUES ('I', :n.V); END";
const ON_UPDATE: &str = "CREATE TRIGGER {U} AFTER UPDATE ON {T} REFERENCING OLD ROW o, NEW ROW n FOR EACH ROW \
    BEGIN INSERT INTO {L} VALUES ('U', :o.V, CURRENT_UPDATE_TRANSACTION(), CURRENT_UPDATE_STATEMENT_SEQUENCE()); END";
const ON_DELETE: &str = "CREATE TRIGGER {D} AFTER DELETE ON {T} REFERENCING OLD ROW o FOR EACH ROW \
    BEGIN INSERT INTO {L} (OP, V) VALUES ('D', :o.V); END";
const ONE_ROW: &str = "INSERT INTO {T} VALUES (1, 1)";
const NEW_KEY: &str = "INSERT INTO {T} (K) VALUES (2)";
const OPERATIONS: &str = "SELECT OP FROM {L} ORDER BY OP";
const LOGGED: &str = "SELECT COUNT(*) FROM {L}";
const RELOADS: &str = "Spile loads a table again after DDL that invalidates its triggers.";
const UNSEEN: &str = "Such changes are not captured correctly. Keep them off captured tables, and please report this.";

/// An INSERT that copies old and new values of a type, as Spile's triggers would.
const COPY_BOTH: &str = "CREATE TRIGGER {U} AFTER UPDATE ON {T} REFERENCING OLD ROW o, NEW ROW n FOR EACH ROW \
    BEGIN INSERT INTO {L} VALUES (:o.V, :n.V); END";
const TOUCH: &str = "UPDATE {T} SET K = 2";

macro_rules! transition_values {
    ($type:literal, $value:literal, $test:literal, $otherwise:expr) => {
        Probe {
            question: concat!("A trigger copies old and new values of ", $type),
            setup: &[
                concat!("CREATE COLUMN TABLE {T} (K INTEGER PRIMARY KEY, V ", $type, ")"),
                concat!("CREATE COLUMN TABLE {L} (O ", $type, ", N ", $type, ")"),
                concat!("INSERT INTO {T} VALUES (1, ", $value, ")"),
                COPY_BOTH,
            ],
            action: TOUCH,
            query: concat!("SELECT COUNT(*) FROM {L} WHERE O ", $test, " AND N ", $test),
            expected: "1",
            otherwise: $otherwise,
        }
    };
}

/// Also decides at run time whether DDL can have hidden changes.
pub const INVALID_TRIGGER_BLOCKS: Probe = Probe {
    question: "A write fails after its trigger's column is dropped",
    setup: &[TABLE, LOG, ON_INSERT, "ALTER TABLE {T} DROP (V)"],
    action: NEW_KEY,
    query: LOGGED,
    expected: REFUSED,
    otherwise: RELOADS,
};

/// A table with a trigger, for a second user to write to.
pub const FOR_SECOND_USER: [&str; 3] = [TABLE, LOG, ON_INSERT];
pub const SECOND_USERS_WRITE: &str = ONE_ROW;

/// A table like many of SAP's, for timing Spile's own triggers.
pub const TIMED_TABLE: &str = "CREATE COLUMN TABLE {T} (MANDT NVARCHAR(3), K INTEGER, A NVARCHAR(10), \
    B NVARCHAR(18), C NVARCHAR(40), D NVARCHAR(8), E DECIMAL(15,2), F DECIMAL(13,3), PRIMARY KEY (MANDT, K))";
pub const TIMED_ROWS: u32 = 2000;
pub const TIMED_FILL: &str = "INSERT INTO {T} SELECT '100', GENERATED_PERIOD_START, 'a', 'b', 'c', '20260101', 1, 1 \
    FROM SERIES_GENERATE_INTEGER(1, 0, 2000)";
pub const TIMED_UPDATE: &str = "UPDATE {T} SET E = E + 1";

pub const ALL: &[Probe] = &[
    INVALID_TRIGGER_BLOCKS,
    Probe {
        question: "A write fails after its trigger's column is renamed",
        setup: &[TABLE, LOG, ON_INSERT, "RENAME COLUMN {T}.V TO W"],
        otherwise: "If dropping a column does block writes, load a table again after renaming one, and please report this.",
        ..INVALID_TRIGGER_BLOCKS
    },
    Probe {
        question: "A trigger goes on recording after its column is retyped",
        setup: &[TABLE, LOG, ON_INSERT, "ALTER TABLE {T} ALTER (V BIGINT)"],
        expected: "1",
        otherwise: "Writes fail or go unrecorded until Spile rebuilds the triggers. Use spile maintenance around such DDL.",
        ..INVALID_TRIGGER_BLOCKS
    },
    Probe {
        question: "A write fails after its trigger's logging table is dropped",
        setup: &[TABLE, LOG, ON_INSERT, "DROP TABLE {L}"],
        query: "SELECT COUNT(*) FROM {T}",
        otherwise: "",
        ..INVALID_TRIGGER_BLOCKS
    },
    Probe {
        question: "UPSERT fires the trigger of what it does, once",
        setup: &[
            TABLE,
            LOG,
            ON_INSERT,
            ON_UPDATE,
            ON_DELETE,
            "UPSERT {T} VALUES (1, 1) WITH PRIMARY KEY",
        ],
        action: "UPSERT {T} VALUES (1, 2) WITH PRIMARY KEY",
        query: OPERATIONS,
        expected: "I U",
        otherwise: UNSEEN,
    },
    Probe {
        question: "MERGE fires the trigger of what it does, once",
        setup: &[
            TABLE,
            LOG,
            ONE_ROW,
            ON_INSERT,
            ON_UPDATE,
            ON_DELETE,
            "MERGE INTO {T} t USING (SELECT 1 AS K FROM DUMMY UNION ALL SELECT 2 FROM DUMMY) s ON t.K = s.K \
             WHEN MATCHED THEN UPDATE SET V = 2 WHEN NOT MATCHED THEN INSERT VALUES (s.K, 2)",
        ],
        action: LOGGED,
        query: OPERATIONS,
        expected: "I U",
        otherwise: UNSEEN,
    },
    Probe {
        question: "TRUNCATE fires no trigger",
        setup: &[TABLE, LOG, ONE_ROW, ON_DELETE],
        action: "TRUNCATE TABLE {T}",
        query: LOGGED,
        expected: "0",
        otherwise: "",
    },
    Probe {
        question: "A foreign key's cascade fires triggers",
        setup: &[
            "CREATE COLUMN TABLE {P} (K INTEGER PRIMARY KEY)",
            "CREATE COLUMN TABLE {T} (K INTEGER PRIMARY KEY, V INTEGER, FOREIGN KEY (V) REFERENCES {P} (K) ON DELETE CASCADE)",
            "INSERT INTO {P} VALUES (1)",
            LOG,
            ONE_ROW,
            ON_DELETE,
        ],
        action: "DELETE FROM {P}",
        query: OPERATIONS,
        expected: "D",
        otherwise: UNSEEN,
    },
    Probe {
        question: "An update that moves a row between partitions fires one update trigger",
        setup: &[
            "CREATE COLUMN TABLE {T} (K INTEGER, V INTEGER) PARTITION BY RANGE (V) (PARTITION VALUE = 1, PARTITION OTHERS)",
            LOG,
            ONE_ROW,
            ON_INSERT,
            ON_UPDATE,
            ON_DELETE,
        ],
        action: "UPDATE {T} SET V = 2",
        query: OPERATIONS,
        expected: "U",
        otherwise: UNSEEN,
    },
    Probe {
        question: "All rows of a statement get one transaction and statement number",
        setup: &[TABLE, LOG, ONE_ROW, NEW_KEY, ON_UPDATE],
        action: "UPDATE {T} SET K = K + 10",
        query: "SELECT COUNT(*), COUNT(DISTINCT TX), COUNT(DISTINCT STMT) FROM {L} WHERE TX > 0",
        expected: "2 1 1",
        otherwise: "Statements that change several keys can be sent in the wrong order. Please report this.",
    },
    transition_values!(
        "BOOLEAN",
        "TRUE",
        "= TRUE",
        "Exclude BOOLEAN columns, or record only keys of their tables."
    ),
    transition_values!(
        "DATE",
        "''",
        "IS NOT NULL",
        "Empty dates turn into NULL. Record only keys of tables that hold them."
    ),
    transition_values!("NCLOB", "'text'", "IS NOT NULL", ""),
    transition_values!("INTEGER ARRAY", "ARRAY (1, 2)", "IS NOT NULL", ""),
    transition_values!("REAL_VECTOR", "TO_REAL_VECTOR('[1,2]')", "IS NOT NULL", ""),
    Probe {
        question: "CREATE OR REPLACE TRIGGER with ONLINE is accepted",
        setup: &[TABLE, LOG],
        action: "CREATE OR REPLACE TRIGGER {I} AFTER INSERT ON {T} FOR EACH ROW ONLINE BEGIN INSERT INTO {L} (OP) VALUES ('I'); END",
        query: LOGGED,
        expected: "0",
        otherwise: "",
    },
    Probe {
        question: "RECORD_COMMIT_TIMESTAMP works in WHERE and ORDER BY",
        setup: &["CREATE COLUMN TABLE {T} (K INTEGER, V INTEGER) RECORD COMMIT TIMESTAMP", ONE_ROW],
        action: "SELECT K FROM {T} t WHERE RECORD_COMMIT_TIMESTAMP(t) > 0 ORDER BY RECORD_COMMIT_TIMESTAMP(t)",
        query: "SELECT COUNT(*) FROM {T}",
        expected: "1",
        otherwise: "",
    },
    Probe {
        question: "This user sees LAST_TRUNCATION_TIME",
        setup: &[TABLE, ONE_ROW],
        action: "TRUNCATE TABLE {T}",
        query: "SELECT COUNT(LAST_TRUNCATION_TIME) FROM SYS.M_CS_TABLES WHERE TABLE_NAME = '{t}'",
        expected: "1",
        otherwise: "Spile finds truncations by counting rows, which is slower and costs more. Grant CATALOG READ.",
    },
];
