//! What limits this worker's connections to its sources.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use spile_api::LoginGate;
use spile_api::settings::Properties;
use tokio::sync::Semaphore;

use super::Cluster;
use super::configs::{Configs, Entry};
use super::credentials::StoredCredentials;
use super::status::Ward;

struct CachedGate {
    login_generation: i64,
    stored: Properties,
    gate: Arc<LoginGate>,
}

#[derive(Default)]
pub struct Gates {
    logins: Mutex<BTreeMap<Ward, CachedGate>>,
    readers: Mutex<BTreeMap<String, Arc<Semaphore>>>,
}

impl Cluster {
    /// Returns the login gate for `owner`, whose config is `stored`. A new `login_generation`
    /// resets the gate, which then tries a refused password again.
    pub fn get_login_gate(
        &self,
        owner: &Ward,
        login_generation: i64,
        stored: &Properties,
    ) -> Arc<LoginGate> {
        let mut logins = self.gates.logins.lock();
        if let Some(cached) = logins.get_mut(owner).filter(|cached| cached.stored == *stored) {
            if cached.login_generation != login_generation {
                cached.login_generation = login_generation;
                cached.gate.request_reset();
            }
            return Arc::clone(&cached.gate);
        }
        let gate = Arc::new(LoginGate::new(StoredCredentials {
            stored: stored.clone(),
            worker: Arc::clone(&self.config),
            kafka_cluster_id: self.kafka_cluster_id.clone(),
        }));
        let cached =
            CachedGate { login_generation, stored: stored.clone(), gate: Arc::clone(&gate) };
        logins.insert(owner.clone(), cached);
        gate
    }

    pub fn get_connector_gate(&self, name: &str, entry: &Entry) -> Arc<LoginGate> {
        let no_properties = Properties::new();
        let stored = entry.properties.as_ref().unwrap_or(&no_properties);
        self.get_login_gate(&Ward::Connector(name.into()), entry.invitation(), stored)
    }
}

impl Gates {
    /// A load holds a permit while it reads a page of this database.
    pub fn readers(&self, database: String, limit: usize) -> Arc<Semaphore> {
        Arc::clone(
            self.readers.lock().entry(database).or_insert_with(|| Arc::new(Semaphore::new(limit))),
        )
    }

    pub(super) fn forget_others(&self, configs: &Configs) {
        self.logins.lock().retain(|ward, _| match ward {
            Ward::Connector(name) => configs.connector(name).is_some(),
            Ward::Orphan(id) => configs.orphans.contains_key(id),
        });
    }
}
