//! `HanaTriggerConnector`: triggers record each change in a logging table, which Spile seals into
//! batches, reads in order and purges. docs/trigger-capture.md explains why nothing is lost.

mod ahead;
mod build;
mod feed;
mod health;
mod keeper;
mod keys;
mod lifecycle;
mod load;
mod log_row;
mod place;
mod purge;
mod record;
mod rewind;
mod scratch;
mod session;
mod settings;
mod source;
mod stream;
mod tools;

use std::sync::Arc;

use async_trait::async_trait;
use spile_api::{Connector, Found, Inventory, Keeper, Loader, Plugin, Result, Source, Tools};
use spile_hana::{ConnectionSettings, catalog, dictionary};

pub use crate::keys::KeyCapture;
pub use crate::source::TriggerSource;

use crate::session::Session;
use crate::settings::Config;

pub static PLUGIN: Plugin = Plugin {
    class: "HanaTriggerConnector",
    short_name: "hana",
    definitions: Config::definitions,
    recipient: ConnectionSettings::RECIPIENT,
    fixed: &["capture.schema", "capture.object.prefix"],
    stores_rows: false,
    single_task: false,
    configure: |properties, host| {
        Ok(Box::new(TriggerConnector(Arc::new(Config::read(properties, &host.owner)?))))
    },
    check_position: |position| place::Offset::parse(position).map(drop),
};

struct TriggerConnector(Arc<Config>);

#[async_trait]
impl Connector for TriggerConnector {
    fn hosts(&self) -> Vec<String> {
        self.0.connection.host_names()
    }

    fn database(&self) -> String {
        self.0.connection.database()
    }

    async fn inventory(&self) -> Result<Inventory> {
        let (mut session, selection) = (Session::open(&self.0).await?, &self.0.selection);
        let mut leftovers = keys::captured(&mut session).await?;
        let tables = catalog::select_tables(
            &mut session.connection,
            selection,
            &session.control.prefix,
            &leftovers,
        )
        .await?;
        leftovers.retain(|table| tables.binary_search(table).is_err());
        Ok(Inventory {
            unmatched: catalog::unmatched_patterns(selection, &tables),
            tables,
            leftovers,
        })
    }

    async fn browse(&self, search: &str) -> Result<Vec<Found>> {
        let mut session = Session::open(&self.0).await?;
        dictionary::browse(&mut session.connection, &session.control.prefix, search).await
    }

    async fn source(&self, epoch: i64) -> Result<Box<dyn Source>> {
        Ok(Box::new(source::TriggerSource::new(Session::open(&self.0).await?, epoch)))
    }

    async fn loader(&self) -> Result<Box<dyn Loader>> {
        Ok(Box::new(load::TableLoader::new(Session::for_loads(&self.0).await?)))
    }

    async fn keeper(&self) -> Result<Box<dyn Keeper>> {
        Ok(Box::new(keeper::TriggerKeeper::new(Session::open(&self.0).await?)))
    }

    async fn tools(&self) -> Result<Box<dyn Tools>> {
        Ok(Box::new(tools::TriggerTools(Session::open(&self.0).await?)))
    }
}
