//! System views. Each is an SQLite table whose rows belong to an object, and before a query the
//! rows of the objects that have changed are written again.

use super::Database;
use super::catalog::{Catalog, Column, Object, Table};
use super::privileges::NO_OBJECT;
use crate::USER;
use crate::error::Result;
use crate::redo::views as redo;
use crate::sql::ast::{Expr, FullName, Generated};
use crate::sql::{OBJECT_PRIVILEGES, SYSTEM_PRIVILEGES};
use crate::types::convert::display;
use crate::types::decimal::Decimal;
use crate::types::{TextKind, Type, Value};

pub const SYSTEM_SCHEMA: &str = "SYS";
const HOST: &str = "localhost";
const INDEX_SERVER_PORT: i64 = 39_040;

pub struct View {
    name: &'static str,
    /// A name, then a colon and a letter if the type is not NVARCHAR(256): see [`column_type`].
    columns: &'static str,
    rows: fn(&Catalog, i64) -> Option<Vec<Vec<Value>>>,
}

impl View {
    pub fn counts_rows(&self) -> bool {
        self.columns.contains("RECORD_COUNT")
    }
}

fn column_type(letter: &str) -> Type {
    match letter {
        "s" => Type::SmallInt,
        "i" => Type::Integer,
        "b" => Type::BigInt,
        "d" => Type::FloatingDecimal,
        "t" => Type::Timestamp,
        "l" => Type::NClob,
        "f" => Type::Text(TextKind::Varchar, 5),
        _ => Type::nvarchar(256),
    }
}

pub const BLOCKED_TRANSACTIONS: usize = 0;
pub const EFFECTIVE_PRIVILEGES: usize = 1;

pub const TABLE_STATISTICS: usize = 2;

pub const VIEWS: [View; 26] = [
    View {
        name: "M_BLOCKED_TRANSACTIONS",
        columns: "BLOCKED_CONNECTION_ID:i",
        rows: |catalog, id| {
            (id == NO_OBJECT).then(|| catalog.blocked.iter().map(|id| vec![int(*id)]).collect())
        },
    },
    View {
        name: "EFFECTIVE_PRIVILEGES",
        columns: "USER_NAME OBJECT_TYPE SCHEMA_NAME OBJECT_NAME PRIVILEGE IS_VALID:f",
        rows: effective_privileges,
    },
    View {
        name: "M_TABLE_STATISTICS",
        columns: "SCHEMA_NAME TABLE_NAME INSERT_COUNT:b UPDATE_COUNT:b DELETE_COUNT:b REPLACE_COUNT:b MERGE_COUNT:b",
        rows: |catalog, id| {
            table(catalog, id).map(|table| {
                vec![row(&table.object, [table.store.rows().statements, 0, 0, 0, 0].map(int))]
            })
        },
    },
    View {
        name: "M_TABLE_VIRTUAL_FILES",
        columns: "SCHEMA_NAME TABLE_NAME PART_ID:i CONTAINER_ID:b NAME",
        rows: redo::containers,
    },
    View {
        name: "CS_ALL_COLUMNS",
        columns: "SCHEMA_NAME TABLE_NAME COLUMN_NAME INTERNAL_COLUMN_ID:b",
        rows: redo::column_ids,
    },
    View { name: "M_VOLUMES", columns: "SERVICE_NAME VOLUME_ID:i", rows: redo::volumes },
    View {
        name: "M_CONFIGURATION_PARAMETER_VALUES",
        columns: "FILE_NAME SECTION KEY VALUE",
        rows: redo::parameters,
    },
    View {
        name: "M_BACKUP_CONFIGURATION",
        columns: "BACKINT_EXECUTABLE IS_LOG_BACKUP_COMPRESSION_ENABLED:f",
        rows: redo::backup_configuration,
    },
    View {
        name: "M_ENCRYPTION_OVERVIEW",
        columns: "SCOPE IS_ENCRYPTION_ACTIVE:f",
        rows: redo::encryption,
    },
    View { name: "M_LOG_SEGMENTS", columns: "VOLUME_ID:i FILE_NAME", rows: redo::segments },
    View {
        name: "M_BACKUP_CATALOG",
        columns: "BACKUP_ID:b ENTRY_TYPE_NAME STATE_NAME UTC_START_TIME:t",
        rows: redo::backups,
    },
    View {
        name: "M_BACKUP_CATALOG_FILES",
        columns: "BACKUP_ID:b SOURCE_ID:b SOURCE_TYPE_NAME FIRST_REDO_LOG_POSITION:b LAST_REDO_LOG_POSITION:b \
              DESTINATION_PATH DESTINATION_TYPE_NAME EXTERNAL_BACKUP_ID",
        rows: redo::backup_files,
    },
    View { name: "M_BACKUP_HISTORY_BROKEN", columns: "UTC_TIME:t", rows: |_, _| None },
    View {
        name: "VIEWS",
        columns: "SCHEMA_NAME VIEW_NAME VIEW_OID:b DEFINITION:l CREATE_TIME:t",
        rows: |catalog, id| {
            let view = relation(catalog, id)?;
            Some(vec![row(
                &view.object,
                [int(id), text(&view.query.as_ref()?.text), int(view.object.created)],
            )])
        },
    },
    View {
        name: "VIEW_COLUMNS",
        columns: "SCHEMA_NAME VIEW_NAME VIEW_OID:b COLUMN_NAME POSITION:i DATA_TYPE_ID:s \
              DATA_TYPE_NAME LENGTH:i SCALE:i IS_NULLABLE:f DEFAULT_VALUE COLUMN_ID:b GENERATION_TYPE \
              IS_HIDDEN:f IS_MASKED:f GENERATED_ALWAYS_AS COMMENTS",
        rows: |catalog, id| relation(catalog, id).filter(|view| view.query.is_some()).map(columns),
    },
    View { name: "DUMMY", columns: "DUMMY", rows: |_, id| constant(id, &["X"]) },
    View {
        name: "M_DATABASE",
        columns: "SYSTEM_ID DATABASE_NAME HOST VERSION USAGE START_TIME:t",
        rows: |catalog, id| {
            let name = super::DATABASE_NAME;
            let mut rows = constant(id, &[name, name, HOST, super::VERSION, "DEVELOPMENT"])?;
            rows[0].push(int(catalog.started));
            Some(rows)
        },
    },
    View {
        name: "M_SERVICES",
        columns: "HOST SERVICE_NAME ACTIVE_STATUS PORT:i",
        rows: |_, id| {
            let mut rows = constant(id, &[HOST, "indexserver", "YES"])?;
            rows[0].push(Value::Int(INDEX_SERVER_PORT));
            Some(rows)
        },
    },
    View {
        name: "SCHEMAS",
        columns: "SCHEMA_NAME SCHEMA_OWNER CREATE_TIME:t",
        rows: |catalog, id| {
            let schema = catalog.schemas.get(&catalog.names.get(&id)?.schema)?;
            let row = vec![text(&schema.name.name), text(&schema.owner), int(schema.created)];
            (schema.id == id).then(|| vec![row])
        },
    },
    View {
        name: "TABLES",
        columns: "SCHEMA_NAME TABLE_NAME TABLE_OID:b TABLE_TYPE IS_COLUMN_TABLE:f IS_TEMPORARY:f \
            IS_USER_DEFINED_TYPE:f IS_REPLICA:f HAS_PRIMARY_KEY:f CREATE_TIME:t COMMENTS",
        rows: tables,
    },
    View {
        name: "TABLE_COLUMNS",
        columns: "SCHEMA_NAME TABLE_NAME TABLE_OID:b COLUMN_NAME POSITION:i DATA_TYPE_ID:s \
            DATA_TYPE_NAME LENGTH:i SCALE:i IS_NULLABLE:f DEFAULT_VALUE COLUMN_ID:b GENERATION_TYPE \
            IS_HIDDEN:f IS_MASKED:f GENERATED_ALWAYS_AS COMMENTS",
        rows: |catalog, id| table(catalog, id).map(columns),
    },
    View {
        name: "CONSTRAINTS",
        columns: "SCHEMA_NAME TABLE_NAME COLUMN_NAME POSITION:s CONSTRAINT_NAME IS_PRIMARY_KEY:f \
            IS_UNIQUE_KEY:f",
        rows: constraints,
    },
    View {
        name: "TRIGGERS",
        columns: "SCHEMA_NAME TRIGGER_NAME TRIGGER_OID:b OWNER_NAME SUBJECT_TABLE_SCHEMA \
            SUBJECT_TABLE_NAME TRIGGER_ACTION_TIME TRIGGER_EVENT TRIGGERED_ACTION_LEVEL \
            DEFINITION:l IS_VALID:f IS_ENABLED:f CREATE_TIME:t",
        rows: triggers,
    },
    View {
        name: "SEQUENCES",
        columns: "SCHEMA_NAME SEQUENCE_NAME SEQUENCE_OID:b START_NUMBER:d MIN_VALUE:d MAX_VALUE:d \
            INCREMENT_BY:d IS_CYCLED:f CACHE_SIZE:b CREATE_TIME:t",
        rows: sequences,
    },
    View {
        name: "M_TABLES",
        columns: "SCHEMA_NAME TABLE_NAME RECORD_COUNT:b TABLE_TYPE IS_COLUMN_TABLE:f IS_PARTITIONED:f",
        rows: |catalog, id| {
            let table = table(catalog, id)?;
            let (count, partitioned) = (table.store.rows().committed, table.partitions > 0);
            let rest = [int(count), table_type(table), flag(table.column_store), flag(partitioned)];
            Some(vec![row(&table.object, rest)])
        },
    },
    View {
        name: "M_CS_TABLES",
        columns: "SCHEMA_NAME TABLE_NAME RECORD_COUNT:b HOST PORT:i PART_ID:i LAST_TRUNCATION_TIME:t",
        rows: partitions,
    },
];

pub fn text(text: &str) -> Value {
    Value::text(text)
}

pub fn int(int: impl Into<i64>) -> Value {
    Value::Int(int.into())
}

pub fn flag(on: bool) -> Value {
    text(if on { "TRUE" } else { "FALSE" })
}

fn constant(id: i64, values: &[&str]) -> Option<Vec<Vec<Value>>> {
    (id == NO_OBJECT).then(|| vec![values.iter().copied().map(text).collect()])
}

pub fn row(object: &Object, rest: impl IntoIterator<Item = Value>) -> Vec<Value> {
    [text(&object.name.schema), text(&object.name.name)].into_iter().chain(rest).collect()
}

pub fn table(catalog: &Catalog, id: i64) -> Option<&Table> {
    relation(catalog, id).filter(|table| table.query.is_none())
}

/// A table or a user's view.
fn relation(catalog: &Catalog, id: i64) -> Option<&Table> {
    let table = catalog.tables.get(catalog.names.get(&id)?)?;
    (table.object.id == id && table.view.is_none()).then_some(table)
}

fn table_type(table: &Table) -> Value {
    text(if table.column_store { "COLUMN" } else { "ROW" })
}

/// Each partition claims an even share of the rows.
fn partitions(catalog: &Catalog, id: i64) -> Option<Vec<Vec<Value>>> {
    let table = table(catalog, id).filter(|table| table.column_store)?;
    let (total, last) = (table.store.rows().committed, i64::from(table.partitions));
    let rows = (last.min(1)..=last).map(|part| {
        let share = (total + last - part) / last.max(1);
        let truncated = table.truncated.map_or(Value::Null, Value::Int);
        row(&table.object, [int(share), text(HOST), int(INDEX_SERVER_PORT), int(part), truncated])
    });
    Some(rows.collect())
}

fn tables(catalog: &Catalog, id: i64) -> Option<Vec<Vec<Value>>> {
    let table = table(catalog, id)?;
    let flags = [table.column_store, false, false, false, table.primary_key().is_some()].map(flag);
    let rest = [int(id), table_type(table)].into_iter().chain(flags);
    Some(vec![row(&table.object, rest.chain([int(table.object.created), Value::Null]))])
}

fn columns(table: &Table) -> Vec<Vec<Value>> {
    let id = table.object.id;
    let rows = table.columns.iter().zip(1..).map(|(column, position): (&Column, i64)| {
        let default = match &column.default {
            Some(Expr::Literal(value, kind)) if !value.is_null() => text(&display(value, *kind)),
            Some(Expr::Call(name, _)) => text(name),
            _ => Value::Null,
        };
        let generation = match column.identity {
            Some((Generated::Always, _)) => text("ALWAYS AS IDENTITY"),
            Some((Generated::ByDefault, _)) => text("BY DEFAULT AS IDENTITY"),
            None => Value::Null,
        };
        let rest = [
            int(id),
            text(&column.name),
            int(position),
            int(column.kind.catalog_id()),
            text(column.kind.name()),
            int(column.kind.length()),
            column.kind.scale().map_or(Value::Null, int),
            flag(column.nullable),
            default,
            int(id << 16 | i64::from(column.id)),
            generation,
            flag(false),
            flag(false),
            Value::Null,
            Value::Null,
        ];
        row(&table.object, rest)
    });
    rows.collect()
}

fn constraints(catalog: &Catalog, id: i64) -> Option<Vec<Vec<Value>>> {
    let table = table(catalog, id)?;
    let mut rows = Vec::new();
    for key in &table.keys {
        for (column, position) in table.positions(key).into_iter().zip(1..) {
            let column = text(&table.columns[column].name);
            let rest =
                [column, Value::Int(position), text(&key.name), flag(key.primary), flag(true)];
            rows.push(row(&table.object, rest));
        }
    }
    Some(rows)
}

fn triggers(catalog: &Catalog, id: i64) -> Option<Vec<Vec<Value>>> {
    let trigger = catalog.triggers.get(catalog.names.get(&id)?).filter(|t| t.object.id == id)?;
    let (spec, table) = (&trigger.spec, catalog.subject(trigger).ok()?);
    let events: Vec<_> = spec.events.iter().map(|event| event.name()).collect();
    let rest = [
        int(id),
        text(&trigger.object.owner),
        text(&table.object.name.schema),
        text(&table.object.name.name),
        text(if spec.before { "BEFORE" } else { "AFTER" }),
        text(&events.join(" OR ")),
        text(if spec.for_each_row { "ROW" } else { "STATEMENT" }),
        text(&spec.text),
        flag(trigger.compile(catalog, &table).is_ok()),
        flag(trigger.enabled),
        int(trigger.object.created),
    ];
    Some(vec![row(&trigger.object, rest)])
}

fn sequences(catalog: &Catalog, id: i64) -> Option<Vec<Vec<Value>>> {
    let (object, sequence) = catalog.sequences.get(catalog.names.get(&id)?)?;
    let spec = sequence.spec;
    let numbers = [spec.start, spec.min, spec.max, spec.increment];
    let rest = [int(id)]
        .into_iter()
        .chain(numbers.map(|number| Decimal::new(number.into(), 0).store()))
        .chain([flag(spec.cycle), int(spec.cache), int(object.created)]);
    (object.id == id).then(|| vec![row(object, rest)])
}

fn effective_privileges(catalog: &Catalog, id: i64) -> Option<Vec<Vec<Value>>> {
    let (kind, schema, name, owner) = match catalog.object(id) {
        None if id == NO_OBJECT => ("SYSTEMPRIVILEGE", None, None, USER),
        Some((object, kind)) if kind != "TRIGGER" && object.name.schema != SYSTEM_SCHEMA => {
            let name = (kind != "SCHEMA").then_some(&*object.name.name);
            (kind, Some(&*object.name.schema), name, &*object.owner)
        }
        _ => return None,
    };
    let privileges: Vec<_> = match kind {
        "SYSTEMPRIVILEGE" => SYSTEM_PRIVILEGES.into(),
        "SCHEMA" => OBJECT_PRIVILEGES.into(),
        "SEQUENCE" => vec!["SELECT", "ALTER", "DROP"],
        _ => OBJECT_PRIVILEGES.into_iter().filter(|known| *known != "CREATE ANY").collect(),
    };
    let mut rows = Vec::new();
    for user in catalog.passwords.keys() {
        // SYSTEM's rows for a schema stand for all that is in it.
        let holds_all = user == owner || user == USER && name.is_none();
        for privilege in privileges.iter().filter(|p| holds_all || catalog.granted(user, id, p)) {
            let row = [Some(&**user), Some(kind), schema, name, Some(privilege), Some("TRUE")];
            rows.push(row.map(|value| value.map_or(Value::Null, text)).into());
        }
    }
    Some(rows)
}

impl Database {
    pub(super) fn create_views(&mut self) -> Result<()> {
        for (number, view) in VIEWS.iter().enumerate() {
            let name = FullName::new(SYSTEM_SCHEMA, view.name);
            let mut table = Table::new(self.catalog.new_object(name, SYSTEM_SCHEMA), false);
            table.view = Some(number);
            for (column, id) in view.columns.split(' ').zip(0..) {
                let (name, letter) = column.split_once(':').unwrap_or((column, ""));
                let (name, kind) = (name.to_owned(), column_type(letter));
                let column =
                    Column { id, name, kind, nullable: true, default: None, identity: None };
                table.columns.push(column);
            }
            let (name, columns) = (&table.store.name, table.all_columns());
            self.storage.define(&format!(
                "CREATE TABLE {name}({columns},owner); CREATE INDEX {name}owner ON {name}(owner)"
            ))?;
            if view.columns.starts_with("SCHEMA_NAME ") {
                // Joins ask for no index, and nearly all of them go by schema and name.
                let by_name = table.store.index_for(&[0, 1], 0, String::new());
                self.storage.use_index(&table.store, by_name)?;
            }
            self.catalog.put_table(table);
        }
        self.catalog.outdate(&[NO_OBJECT, redo::LOG_OBJECT]);
        Ok(())
    }

    pub(super) fn refresh_view(&mut self, number: usize) -> Result<()> {
        let view = &VIEWS[number];
        let table = self.catalog.table(&FullName::new(SYSTEM_SCHEMA, view.name))?;
        let delete = format!("DELETE FROM {} WHERE owner=?", table.store.name);
        let marks = "?,".repeat(table.columns.len());
        let insert = format!("INSERT INTO {} VALUES({marks}?)", table.store.name);
        let mut stale = Vec::from_iter(std::mem::take(&mut self.catalog.stale[number]));
        stale.sort_unstable();
        for object in stale {
            let owner = Value::Int(object);
            self.storage.execute(&delete, [&owner])?;
            for row in (view.rows)(&self.catalog, object).unwrap_or_default() {
                self.storage.execute(&insert, row.iter().chain([&owner]))?;
            }
        }
        Ok(())
    }
}
