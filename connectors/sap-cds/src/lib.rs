//! `SapCdsConnector`: triggers log the keys of a CDS view's tables, and Spile reads the rows that
//! they concern from the view that SAP generated in HANA. CDS is never translated to SQL.

mod dictionary;
mod feed;
pub mod language;
mod load;
mod lookup;
mod notes;
mod place;
mod session;
mod settings;
mod source;
mod tools;
mod view;
mod watermark;

use std::sync::Arc;

use async_trait::async_trait;
use spile_api::settings::Problem;
use spile_api::{Connector, Found, Inventory, Keeper, Loader, Plugin, Result, Source, Tools};
use spile_hana::ConnectionSettings;

use crate::dictionary::Dictionary;
use crate::session::Session;
use crate::settings::{Config, INCLUDE_LIST};

pub static PLUGIN: Plugin = Plugin {
    class: "SapCdsConnector",
    short_name: "sap-cds",
    definitions: Config::definitions,
    recipient: ConnectionSettings::RECIPIENT,
    fixed: &["capture.schema", "capture.object.prefix"],
    stores_rows: true,
    single_task: true,
    configure: |properties, host| {
        Ok(Box::new(CdsConnector(Arc::new(Config::read(properties, &host.owner)?))))
    },
    check_position: |position| place::Place::parse(position).map(drop),
};

struct CdsConnector(Arc<Config>);

#[async_trait]
impl Connector for CdsConnector {
    fn hosts(&self) -> Vec<String> {
        self.0.keys.connection().host_names()
    }

    fn database(&self) -> String {
        self.0.keys.connection().database()
    }

    async fn inventory(&self) -> Result<Inventory> {
        let (mut session, mut dictionary) = (Session::open(&self.0).await?, Dictionary::default());
        let tables = session.selected().await?;
        let mut inventory =
            Inventory { leftovers: self.0.keys.captured().await?, ..Inventory::default() };
        for id in &tables {
            match dictionary.capturable(&mut session, id).await? {
                Ok(view) => inventory.leftovers.retain(|table| !view.tables().contains(table)),
                Err(error) => {
                    // Its tables are not known, and may be among them.
                    inventory.leftovers.clear();
                    let setting = error.setting.unwrap_or(INCLUDE_LIST);
                    inventory.unmatched.push(Problem::new(setting, error.during(id).to_string()));
                }
            }
        }
        Ok(Inventory { tables, ..inventory })
    }

    async fn browse(&self, search: &str) -> Result<Vec<Found>> {
        dictionary::browse(&mut Session::open(&self.0).await?.connection, search).await
    }

    async fn source(&self, epoch: i64) -> Result<Box<dyn Source>> {
        let (session, triggers) = (Session::open(&self.0).await?, self.0.keys.source(epoch).await?);
        Ok(Box::new(source::CdsSource::new(session, triggers)))
    }

    async fn loader(&self) -> Result<Box<dyn Loader>> {
        Ok(Box::new(load::ViewLoader::new(Session::for_loads(&self.0).await?)))
    }

    async fn keeper(&self) -> Result<Box<dyn Keeper>> {
        self.0.keys.keeper().await
    }

    async fn tools(&self) -> Result<Box<dyn Tools>> {
        Ok(Box::new(tools::CdsTools(Session::open(&self.0).await?)))
    }
}
