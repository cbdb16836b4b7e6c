//! A connection that reads views under the session variables that ABAP would have set.

use std::collections::BTreeMap;
use std::sync::Arc;

use spile_api::{Error, ErrorKind, Result, TableId, Value};
use spile_hana::sql::cds;
use spile_hana::{Connection, ConnectionSettings, catalog};

use crate::settings::{CLIENT_VARIABLES, Config, INCLUDE_LIST};

pub const LANGUAGE_VARIABLE: &str = "LOCALE_SAP";
pub const DATE_VARIABLE: &str = "SAP_SYSTEM_DATE";

pub struct Session {
    pub config: Arc<Config>,
    pub connection: Connection,
    pub server: catalog::Server,
    /// What has been set.
    variables: BTreeMap<String, String>,
    /// The server's local date, when it was last asked.
    today: String,
}

impl Session {
    pub async fn open(config: &Arc<Config>) -> Result<Self> {
        Self::connect(config, config.keys.connection()).await
    }

    pub async fn for_loads(config: &Arc<Config>) -> Result<Self> {
        Self::connect(config, &config.keys.connection().for_loads()).await
    }

    async fn connect(config: &Arc<Config>, settings: &ConnectionSettings) -> Result<Self> {
        let mut connection = Connection::open(settings).await?;
        let server = catalog::server(&mut connection).await?;
        let (config, variables, today) = (Arc::clone(config), BTreeMap::new(), String::new());
        let mut session = Self { config, connection, server, variables, today };
        session.clock().await.map(|_| session)
    }

    /// The server's time, in seconds since 1970. It also moves the session's date on.
    pub async fn clock(&mut self) -> Result<i64> {
        let now = match self.connection.query(&cds::clock()).await?.concat()[..] {
            [Value::Timestamp(now), ref today] => {
                self.today = today.to_string();
                now.epoch_seconds()
            }
            _ => None,
        };
        now.ok_or_else(|| Error::new(ErrorKind::Unexpected, "HANA does not tell the time"))
    }

    /// The views that the settings name, in name order.
    pub async fn selected(&mut self) -> Result<Vec<TableId>> {
        let (config, mut views) = (Arc::clone(&self.config), Vec::new());
        let dictionaries = self.connection.query(&cds::dictionary_schemas()).await?.concat();
        for (schema, name) in &config.cds.include.0 {
            let schema = match (schema, &dictionaries[..]) {
                (Some(schema), _) => schema.clone(),
                (None, [only]) => only.to_string(),
                (None, all) => {
                    let cause = format!(
                        "{name} has no schema, and the user sees the ABAP dictionary in {} schemas",
                        all.len()
                    );
                    return Err(Error::new(ErrorKind::Config, cause)
                        .remedy("Write it as SCHEMA.VIEW, or grant SELECT on DDDDLSRC and DDLDEPENDENCY.")
                        .about(INCLUDE_LIST));
                }
            };
            views.push(TableId::new(schema, name));
        }
        views.sort();
        views.dedup();
        Ok(views)
    }

    /// Prepares a read of a view, whose rows count only after [`Self::confirm`].
    pub async fn enter(&mut self, client: Option<&str>) -> Result<()> {
        let config = Arc::clone(&self.config);
        let mut wanted = BTreeMap::from([
            (LANGUAGE_VARIABLE.to_owned(), config.cds.language.0.clone()),
            (DATE_VARIABLE.to_owned(), self.today.clone()),
        ]);
        wanted.extend(config.cds.variables.0.clone());
        if let Some(client) = client {
            wanted.extend(CLIENT_VARIABLES.map(|name| (name.into(), client.into())));
        }
        for (name, value) in wanted {
            if self.variables.get(&name) != Some(&value) {
                self.connection.execute(&cds::set(&name, &value)).await?;
                self.variables.insert(name, value);
            }
        }
        Ok(())
    }

    /// Without its client a view has no rows and raises no error, which would pass for deletes.
    /// This is asked after the read, as the driver may connect again at any time.
    pub async fn confirm(&mut self) -> Result<()> {
        let found = self.connection.query(&cds::variables(self.variables.keys())).await?.concat();
        let differs = |(index, (_, value)): &(usize, (&String, &String))| {
            !found.get(*index).is_some_and(|found| found.is_text(value))
        };
        let Some((_, (name, _))) = self.variables.iter().enumerate().find(differs) else {
            return Ok(());
        };
        let error =
            Error::new(ErrorKind::Unavailable, format!("The session has lost its variable {name}"));
        self.variables.clear();
        Err(error.remedy("If it lasts, look for a proxy or a setting that resets sessions."))
    }
}
