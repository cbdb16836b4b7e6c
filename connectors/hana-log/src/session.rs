//! A connection, and what the catalog says of tables through it.

use std::collections::HashMap;
use std::sync::Arc;

use spile_api::{Column, ColumnType, Error, ErrorKind, Result, Row, Schema, TableId, Tag, Value};
use spile_hana::layout::Layout;
use spile_hana::sql::control::{Control, DEFAULT_PREFIX};
use spile_hana::sql::objects::drop_object;
use spile_hana::sql::{self, MAX_TUPLES, Statement};
use spile_hana::{Connection, ConnectionSettings, catalog};

use crate::settings::{Config, LogSource};

const SURROGATE_COLUMNS: [&str; 2] = ["__partition", "__row_id"];

pub struct Session {
    pub config: Arc<Config>,
    pub connection: Connection,
    pub server: catalog::Server,
}

/// A table as it is read, and as it is sent.
#[derive(Clone)]
pub struct Shape {
    /// Without a key, if the table is keyed by row id.
    pub layout: Layout,
    pub schema: Arc<Schema>,
}

impl Shape {
    pub fn has_surrogate_key(&self) -> bool {
        self.layout.schema.key.is_empty()
    }

    pub fn complete(&self, row: &mut Row, tag: Tag) {
        if self.has_surrogate_key() {
            row.extend([tag.group, tag.number].map(Value::Int));
        }
    }
}

/// What tells that a table has changed as a whole.
#[derive(Clone, Default, PartialEq)]
pub struct Facts {
    pub oid: i64,
    pub definition: i64,
    pub truncated_at: Option<String>,
    /// In order. -1 stands for those that DDL is changing.
    pub partitions: Vec<i64>,
    /// Each with its partition.
    pub containers: Vec<(i64, i64)>,
    pub key_ids: Vec<u32>,
}

impl Session {
    pub async fn open(config: &Arc<Config>, settings: &ConnectionSettings) -> Result<Self> {
        let mut connection = Connection::open(settings).await?;
        Ok(Self {
            config: Arc::clone(config),
            server: catalog::server(&mut connection).await?,
            connection,
        })
    }

    pub async fn selected(&mut self) -> Result<Vec<TableId>> {
        catalog::select_tables(&mut self.connection, &self.config.selection, DEFAULT_PREFIX, &[])
            .await
    }

    /// Refuses a table whose rows cannot be told by partition and row id.
    async fn ensure_row_ids(&mut self, table: &TableId) -> Result<()> {
        let refuse = |cause: &str, alternative: &str| {
            let remedy = format!("Capture it with HanaTriggerConnector, or {alternative}.");
            Err(Error::new(ErrorKind::Data, cause).remedy(remedy))
        };
        let parts = spile_hana::split::partitions(&mut self.connection, table).await?;
        match parts[..] {
            [] => {
                let alter = format!("run ALTER TABLE {} COLUMN", table.quoted());
                return refuse("A row-store table has no row ids", &alter);
            }
            [(0, _)] => return Ok(()),
            _ => {}
        }
        // The catalog numbers replicas as it does partitions, but SELECT cannot name them.
        let flags = self.connection.query(&sql::redo::is_partitioned(table)).await?;
        if flags.iter().any(|row| row[2].is_text("FALSE"))
            || !parts.is_sorted_by(|part, next| part.0 < next.0)
        {
            let cause = "The table has replicas, and SAP does not say that they share its row ids";
            return refuse(cause, "drop its replicas");
        }
        Ok(())
    }

    pub async fn shape(&mut self, table: &TableId) -> Result<Shape> {
        let mut columns =
            catalog::describe(&mut self.connection, table, &self.config.selection).await?;
        if columns.is_empty() {
            return Err(catalog::no_such_table());
        }
        self.ensure_row_ids(table).await?;
        if self
            .config
            .log
            .surrogate
            .as_ref()
            .is_some_and(|tables| tables.matches(&table.to_string()))
        {
            columns.iter_mut().for_each(|column| column.key_position = None);
        }
        let layout = Layout::new(&self.server.database, table, columns, &self.config.selection)?;
        let mut schema = Schema::clone(&layout.schema);
        for name in SURROGATE_COLUMNS.into_iter().filter(|_| layout.schema.key.is_empty()) {
            schema.key.push(schema.columns.len());
            schema.columns.push(Column {
                name: name.into(),
                kind: ColumnType::Int64,
                nullable: false,
                type_name: "BIGINT".into(),
                length: None,
                default: None,
            });
        }
        schema.ddl = sql::text::create_table(table, &schema.columns, &schema.key);
        Ok(Shape { layout, schema: Arc::new(schema) })
    }

    /// Runs a query about tables in as few statements as it can.
    async fn each(
        &mut self,
        tables: &[&TableId],
        query: fn(&[&TableId]) -> Statement,
        mut visit: impl FnMut(TableId, &[Value]),
    ) -> Result<()> {
        for group in tables.chunks(MAX_TUPLES) {
            self.connection
                .scan(&query(group), |row| {
                    visit(TableId::new(row[0].to_string(), row[1].to_string()), &row[2..])
                })
                .await?;
        }
        Ok(())
    }

    /// A table that is gone has none.
    pub async fn facts(&mut self, tables: &[&TableId]) -> Result<HashMap<TableId, Facts>> {
        let (mut all, number) =
            (HashMap::<_, Facts>::new(), |value: &Value| value.as_int().unwrap_or_default());
        self.each(tables, sql::redo::partitions, |table, row| {
            let facts = all.entry(table).or_default();
            facts.partitions.push(number(&row[0]));
            facts.truncated_at =
                facts.truncated_at.take().max((row[1] != Value::Null).then(|| row[1].to_string()));
        })
        .await?;
        self.each(tables, sql::redo::definitions, |table, row| {
            let facts = all.entry(table).or_default();
            (facts.oid, facts.definition) = (number(&row[0]), number(&row[1]));
        })
        .await?;
        if self.config.log.source != LogSource::Absent {
            self.each(tables, sql::redo::containers, |table, row| {
                all.entry(table).or_default().containers.push((number(&row[1]), number(&row[0])))
            })
            .await?;
            self.each(tables, sql::redo::key_column_ids, |table, row| {
                all.entry(table).or_default().key_ids.push(number(&row[0]) as u32)
            })
            .await?;
        }
        all.retain(|_, facts| facts.oid != 0);
        Ok(all)
    }

    pub async fn counters(&mut self, tables: &[&TableId]) -> Result<HashMap<TableId, i64>> {
        let mut counters = HashMap::new();
        self.each(tables, sql::redo::counters, |table, row| {
            counters.extend(row[0].as_int().map(|count| (table, count)))
        })
        .await?;
        Ok(counters)
    }

    pub async fn now_us(&mut self) -> Result<i64> {
        Ok(match self.connection.query(&sql::redo::now()).await?.first().map(|row| &row[0]) {
            Some(Value::Timestamp(now)) => now.epoch_seconds().unwrap_or_default() * 1_000_000,
            _ => 0,
        })
    }

    /// Whether it is proven here that an update gives its row a new id. The probe needs a table in
    /// the user's own schema, named so that `spile objects` finds what a crash leaves behind.
    pub async fn updates_renew_ids(&mut self) -> Result<bool> {
        let control = Control { schema: self.server.user.clone(), prefix: DEFAULT_PREFIX.into() };
        let table = control.capture_named_by(rand::random()).object("PROBE");
        let (setup, query) = sql::row_ids::renewal_probe(&table.quoted());
        let probe = async {
            for statement in setup {
                self.connection.execute(&Statement::new(statement)).await?;
            }
            self.connection.query_number(&Statement::new(query)).await
        };
        let renewed = probe.await;
        let dropped = self.connection.execute(&Statement::new(drop_object("TABLE", &table))).await;
        match dropped.and(renewed) {
            Err(error) if error.kind.is_passing() => Err(error),
            renewed => Ok(renewed == Ok(Some(3))),
        }
    }
}
