//! A connection together with the control tables that it reads and changes.

use std::sync::Arc;

use spile_api::{Result, TableId};
use spile_hana::layout::{Described, Layout};
use spile_hana::sql::Statement;
use spile_hana::sql::control::{Capture, Control, Scope, Step};
use spile_hana::{Connection, ConnectionSettings, catalog, sql};

use crate::ahead::Lanes;
use crate::record::{Record, missing_capture};
use crate::settings::Config;

pub struct Session {
    pub config: Arc<Config>,
    pub connection: Connection,
    pub server: catalog::Server,
    pub control: Control,
    pub lanes: Option<Arc<Lanes>>,
    control_exists: bool,
}

impl Session {
    pub async fn open(config: &Arc<Config>) -> Result<Self> {
        Self::connect(config, &config.connection).await
    }

    pub async fn for_loads(config: &Arc<Config>) -> Result<Self> {
        Self::connect(config, &config.connection.for_loads()).await
    }

    async fn connect(config: &Arc<Config>, settings: &ConnectionSettings) -> Result<Self> {
        let mut connection = Connection::open(settings).await?;
        let server = catalog::server(&mut connection).await?;
        let schema = config.capture.schema.as_ref().unwrap_or(&server.user).clone();
        let control = Control { schema, prefix: config.capture.prefix.0.clone() };
        Ok(Self {
            config: Arc::clone(config),
            connection,
            server,
            control,
            lanes: None,
            control_exists: false,
        })
    }

    pub async fn has_control_tables(&mut self) -> Result<bool> {
        if !self.control_exists {
            self.control_exists =
                catalog::table_exists(&mut self.connection, &self.control.table()).await?;
        }
        Ok(self.control_exists)
    }

    pub async fn create_control_tables(&mut self) -> Result<()> {
        if self.has_control_tables().await? {
            return Ok(());
        }
        for (table, create) in self.control.create() {
            // Another task may have been first.
            if let Err(error) = self.connection.execute(&Statement::new(create)).await
                && !catalog::table_exists(&mut self.connection, &table).await?
            {
                let error = error.during(format!("Creating {table}"));
                return Err(match error.kind.is_passing() {
                    true => error,
                    false => error.remedy(
                        "Set capture.schema to a schema that the user owns or has CREATE ANY on.",
                    ),
                });
            }
        }
        Ok(())
    }

    /// From the oldest generation up.
    pub async fn records(&mut self, scope: Scope<'_>) -> Result<Vec<Record>> {
        if !self.has_control_tables().await? {
            return Ok(Vec::new());
        }
        match self.connection.query(&self.control.select(scope)).await {
            Ok(rows) => rows.iter().map(|row| Record::parse(&self.control, row)).collect(),
            Err(error) => {
                self.control_exists = false;
                let removed = !error.kind.is_passing() && !self.has_control_tables().await?;
                if removed { Ok(Vec::new()) } else { Err(error) }
            }
        }
    }

    pub async fn records_of(&mut self, table: &TableId) -> Result<Vec<Record>> {
        let config = Arc::clone(&self.config);
        self.records(Scope::OwnedTable(&config.owner, table)).await
    }

    pub async fn record(&mut self, token: &str) -> Result<Record> {
        self.records(Scope::Token(token)).await?.pop().ok_or_else(|| missing_capture(&self.control))
    }

    /// Fails as `Outdated` unless the row is still in the phase that `record` shows.
    pub async fn step(&mut self, record: &Record, step: Step<'_>) -> Result<()> {
        self.connection
            .execute(&record.capture.step(&record.token, &record.phase.to_string(), step))
            .await
    }

    /// The table's columns as they are now. None if it is not there.
    pub async fn describe(&mut self, table: &TableId) -> Result<Vec<Described>> {
        catalog::describe(&mut self.connection, table, &self.config.selection).await
    }

    pub async fn recorded_columns(&mut self, record: &Record) -> Result<Vec<Described>> {
        Ok(self
            .connection
            .query(&record.capture.columns())
            .await?
            .iter()
            .map(Described::parse)
            .collect())
    }

    pub fn layout(&self, table: &TableId, columns: Vec<Described>) -> Result<Layout> {
        Layout::new(&self.server.database, table, columns, &self.config.selection)
    }

    pub async fn recorded_layout(&mut self, record: &Record) -> Result<Layout> {
        let columns = self.recorded_columns(record).await?;
        self.layout(&record.table, columns)
    }

    /// The kind and name of each of a capture's objects that exists, triggers first.
    pub async fn objects(&mut self, capture: &Capture) -> Result<Vec<(String, TableId)>> {
        let listing =
            sql::catalog::objects(Some(&capture.control.schema), &format!("{}_%", capture.id));
        let rows = self.connection.query(&listing).await?;
        Ok(rows
            .iter()
            .map(|row| (row[0].to_string(), TableId::new(row[1].to_string(), row[2].to_string())))
            .collect())
    }
}
