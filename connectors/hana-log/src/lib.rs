//! `HanaLogConnector`: the redo log says which rows changed, SQL says what they are, and sweeps
//! prove that nothing was missed. docs/log-capture.md explains why a misread log loses nothing.

mod checks;
mod feed;
mod fetch;
mod follower;
mod load;
mod place;
pub mod redo;
mod rewind;
mod session;
mod settings;
mod source;
mod sweep;
mod tools;

use std::sync::Arc;

use async_trait::async_trait;
use spile_api::{
    Connector, Error, ErrorKind, Found, Inventory, Loader, Plugin, Result, Source, Tools,
};
use spile_hana::sql::control::DEFAULT_PREFIX;
use spile_hana::{ConnectionSettings, catalog, dictionary};

use crate::session::Session;
use crate::settings::Config;

pub static PLUGIN: Plugin = Plugin {
    class: "HanaLogConnector",
    short_name: "hana",
    definitions: Config::definitions,
    recipient: ConnectionSettings::RECIPIENT,
    fixed: &[],
    stores_rows: true,
    single_task: false,
    configure: |properties, host| {
        Ok(Box::new(LogConnector(Arc::new(Config::read(properties, host)?))))
    },
    check_position: |position| place::Offset::parse(position).map(drop),
};

struct LogConnector(Arc<Config>);

impl LogConnector {
    async fn session(&self) -> Result<Session> {
        Session::open(&self.0, &self.0.connection).await
    }
}

#[async_trait]
impl Connector for LogConnector {
    fn hosts(&self) -> Vec<String> {
        self.0.connection.host_names()
    }

    fn database(&self) -> String {
        self.0.connection.database()
    }

    async fn inventory(&self) -> Result<Inventory> {
        let mut session = self.session().await?;
        checks::places(&mut session).await?;
        marker_containers(&mut session).await?;
        let tables = session.selected().await?;
        Ok(Inventory {
            unmatched: catalog::unmatched_patterns(&self.0.selection, &tables),
            tables,
            leftovers: Vec::new(),
        })
    }

    async fn browse(&self, search: &str) -> Result<Vec<Found>> {
        let mut session = self.session().await?;
        dictionary::browse(&mut session.connection, DEFAULT_PREFIX, search).await
    }

    async fn source(&self, _: i64) -> Result<Box<dyn Source>> {
        Ok(Box::new(source::TableSource::new(self.session().await?)))
    }

    async fn loader(&self) -> Result<Box<dyn Loader>> {
        Ok(Box::new(load::TableLoader {
            session: Session::open(&self.0, &self.0.connection.for_loads()).await?,
            last_job: None,
        }))
    }

    async fn tools(&self) -> Result<Box<dyn Tools>> {
        Ok(Box::new(tools::LogTools(self.session().await?)))
    }
}

fn unexpected(evidence: &str) -> String {
    format!(
        "The log does not read as expected on this HANA revision: {evidence}. Sweeps make up for it."
    )
}

async fn marker_containers(session: &mut Session) -> Result<Vec<i64>> {
    let Some(marker) = session.config.marker.clone() else { return Ok(Vec::new()) };
    let containers = session
        .facts(&[&marker])
        .await?
        .remove(&marker)
        .map(|facts| facts.containers)
        .filter(|containers| !containers.is_empty());
    let missing = || {
        Error::new(
            ErrorKind::Config,
            format!("{marker} is not a column table that this user can see"),
        )
        .about("archive.marker.table")
    };
    Ok(containers.ok_or_else(missing)?.into_iter().map(|(container, _)| container).collect())
}
