//! `SapOdpConnector`: loads the change-tracked entity sets of one OData v2 service, and follows
//! their ODP queues by delta token. docs/odp.md states the guarantee and what it assumes.

mod client;
mod edm;
mod extraction;
mod feed;
mod keeper;
mod load;
mod metadata;
mod page;
mod place;
mod queue;
mod refusal;
#[cfg(test)]
mod samples;
mod settings;
mod source;
mod table;
mod tools;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use async_trait::async_trait;
use spile_api::{
    Connector, Found, Inventory, Keeper, Loader, MAX_FOUND, Plugin, Result, Source, Tools,
};

use crate::client::Client;
use crate::settings::Config;

pub static PLUGIN: Plugin = Plugin {
    class: "SapOdpConnector",
    short_name: "odp",
    definitions: Config::definitions,
    recipient: &[
        "odp.url",
        "odp.client",
        "odp.user",
        "odp.oauth.token.url",
        "odp.sslrootcert",
        "odp.allow.plain.http",
    ],
    // A subscription belongs to a service, a client and a user.
    fixed: &["odp.url", "odp.client", "odp.user"],
    stores_rows: true,
    single_task: false,
    configure: |properties, _| {
        let config = Arc::new(Config::read(properties)?);
        Ok(Box::new(OdpConnector { config, loads: Mutex::default() }))
    },
    check_position: |position| place::Offset::parse(position).map(drop),
};

struct OdpConnector {
    config: Arc<Config>,
    /// Weak, so that abandoned loads hang up when the last loader goes.
    loads: Mutex<Weak<load::OpenLoads>>,
}

impl OdpConnector {
    fn client(&self) -> Result<Client> {
        Client::new(&self.config)
    }

    /// Has logged in, so that a refused password shows before any work starts.
    async fn connect(&self) -> Result<(Client, metadata::Service)> {
        let client = self.client()?;
        let service = client.service().await?;
        Ok((client, service))
    }
}

#[async_trait]
impl Connector for OdpConnector {
    fn hosts(&self) -> Vec<String> {
        self.config.urls().filter_map(|(_, url)| url.host_str().map(String::from)).collect()
    }

    fn database(&self) -> String {
        self.config.root.origin().ascii_serialization()
    }

    async fn inventory(&self) -> Result<Inventory> {
        let (config, (client, service)) = (&self.config, self.connect().await?);
        let tables = service.selected(config)?.iter().map(|set| config.table(&set.name)).collect();
        let mut leftovers = Vec::new();
        for set in service.tracked().filter(|set| !config.selects(&set.name)) {
            if queue::is_subscribed(&client, &set.name).await? {
                leftovers.push(config.table(&set.name));
            }
        }
        Ok(Inventory { tables, unmatched: table::unmatched(config, &service), leftovers })
    }

    async fn browse(&self, search: &str) -> Result<Vec<Found>> {
        let (_, service) = self.connect().await?;
        let all = service.tracked().map(|set| Found {
            table: self.config.table(&set.name),
            description: set.label.clone(),
            rows: None,
        });
        Ok(all.filter(|found| found.matches(search)).take(MAX_FOUND).collect())
    }

    async fn source(&self, _: i64) -> Result<Box<dyn Source>> {
        Ok(Box::new(source::QueueSource::new(self.connect().await?.0)))
    }

    async fn loader(&self) -> Result<Box<dyn Loader>> {
        // The caller takes a result of `Ok` as proof of a valid password.
        let (client, _) = self.connect().await?;
        let mut shared = locked(&self.loads);
        let loads = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&loads);
        Ok(Box::new(load::SetLoader { client, loads }))
    }

    async fn keeper(&self) -> Result<Box<dyn Keeper>> {
        let (client, service) = self.connect().await?;
        Ok(Box::new(keeper::SubscriptionKeeper::new(client, &service)))
    }

    async fn tools(&self) -> Result<Box<dyn Tools>> {
        let (client, service) = self.connect().await?;
        Ok(Box::new(tools::OdpTools { client, service }))
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
