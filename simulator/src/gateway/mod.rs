//! A SAP Gateway with one OData v2 service, whose entity sets each have an ODP queue.

mod metadata;
mod model;
mod queue;
mod routes;
mod sample;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use crate::Identity;
use crate::http::{Reply, Request, Server};
use model::{Model, Row};
use queue::Set;

/// Behaviours on which the public sources disagree or are silent. The defaults are the likelier.
#[derive(Clone, Copy, Debug)]
pub struct GatewaySwitches {
    /// An older token yields its changes again. Otherwise each change is handed out once.
    pub replays: bool,
    /// A replay ends at the next token, and not at the present.
    pub replays_one_delta: bool,
    /// A delta without rows has a new token.
    pub renews_idle_token: bool,
    /// The last page has `__delta`. Otherwise only `DeltaLinksOf` has the token.
    pub sends_delta_link: bool,
    pub relative_links: bool,
    /// The counter is a sign, and an update has a before image. Otherwise it numbers the rows.
    pub before_images: bool,
    pub inserts_as_updates: bool,
    pub deletes_hold_keys_only: bool,
    /// `$metadata` lists every property in the key, as BW's services do.
    pub key_lists_everything: bool,
    /// Each later page is refused once, as still being extracted.
    pub slow_packages: bool,
}

impl Default for GatewaySwitches {
    fn default() -> Self {
        Self {
            replays: true,
            replays_one_delta: false,
            renews_idle_token: false,
            sends_delta_link: true,
            relative_links: false,
            before_images: true,
            inserts_as_updates: false,
            deletes_hold_keys_only: false,
            key_lists_everything: false,
            slow_packages: false,
        }
    }
}

#[derive(Clone)]
pub struct GatewayOptions {
    pub listen: SocketAddr,
    /// With an identity, only TLS connections are accepted.
    pub tls: Option<Identity>,
    /// Clients log in with a certificate from that identity's authority.
    pub client_certificates: bool,
    /// What links start with in place of the address that was asked, as behind a proxy.
    pub link_origin: Option<String>,
    pub switches: GatewaySwitches,
}

impl Default for GatewayOptions {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            tls: None,
            client_certificates: false,
            link_origin: None,
            switches: GatewaySwitches::default(),
        }
    }
}

struct Service {
    options: GatewayOptions,
    sets: BTreeMap<String, Set>,
    access_token: u64,
}

/// A running Gateway for the simulator's user, in the client 100. Dropping it stops it.
/// Methods panic on a set that is not defined, or a row that does not fit it.
pub struct Gateway {
    server: Server,
    service: Arc<Mutex<Service>>,
}

impl GatewayOptions {
    fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    fn server_config(&self, identity: &Identity) -> io::Result<Arc<ServerConfig>> {
        let open = identity.server_config()?;
        if !self.client_certificates {
            return Ok(open);
        }
        let (mut roots, provider) = (RootCertStore::empty(), open.crypto_provider());
        roots.add_parsable_certificates(CertificateDer::from_pem_slice(identity.ca_pem.as_bytes()));
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_client_cert_verifier(verifier.build().map_err(io::Error::other)?);
        Ok(Arc::new(config.with_cert_resolver(open.cert_resolver.clone())))
    }
}

impl Gateway {
    pub const SERVICE: &str = "ZSPILE_SRV";

    pub fn start(options: GatewayOptions) -> io::Result<Self> {
        let tls = options.tls.as_ref().map(|tls| options.server_config(tls)).transpose()?;
        let (listen, sets) = (options.listen, BTreeMap::new());
        let service = Arc::new(Mutex::new(Service { options, sets, access_token: rand::random() }));
        let served = service.clone();
        let server = Server::start(listen, tls, move |request| served.lock().answer(request))?;
        Ok(Self { server, service })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// The service's root.
    pub fn url(&self) -> String {
        format!("{}/sap/opu/odata/sap/{}/", self.origin(), Self::SERVICE)
    }

    /// Where the user and password serve as OAuth 2 client credentials.
    pub fn token_url(&self) -> String {
        format!("{}/sap/bc/sec/oauth2/token", self.origin())
    }

    fn origin(&self) -> String {
        format!("{}://{}", self.service.lock().options.scheme(), self.address())
    }

    fn set(&self, name: &str) -> MappedMutexGuard<'_, Set> {
        MutexGuard::map(self.service.lock(), |service| {
            service.sets.get_mut(name).expect("the set is defined")
        })
    }

    /// Adds an entity set whose key is its first `keys` properties. They are written as in
    /// `Id Int32, Name String(40), Price Decimal(15,2)`; `Date` is a DateTime shown as a date.
    /// A set that exists keeps its rows and queue, so properties can only be added.
    pub fn define(&self, set: &str, keys: usize, properties: &str) {
        let (model, mut service) = (Model::new(keys, properties), self.service.lock());
        let switches = service.options.switches;
        let set = service.sets.entry(set.into()).or_insert_with(|| Set::new(&model, switches));
        set.model = model;
    }

    /// Inserts or updates. Values are as SQL prints them, and `NULL` is null.
    pub fn write(&self, set: &str, values: &[&str]) {
        self.set(set).write(row(values));
    }

    pub fn delete(&self, set: &str, key: &[&str]) {
        self.set(set).delete(&row(key));
    }

    pub fn rows(&self, set: &str) -> Vec<Vec<Option<String>>> {
        self.set(set).rows()
    }

    /// The same, after the names of the set's properties.
    pub fn get_rows_with_names(&self, set: &str) -> (Vec<String>, Vec<Vec<Option<String>>>) {
        let set = self.set(set);
        (set.model.properties.iter().map(|property| property.name.clone()).collect(), set.rows())
    }

    /// What `DeltaLinksOf` lists, oldest first.
    pub fn tokens(&self, set: &str) -> Vec<String> {
        self.set(set).tokens().map(|token| token.name.clone()).collect()
    }

    pub fn is_subscribed(&self, set: &str) -> bool {
        self.set(set).is_subscribed()
    }

    /// As an administrator can in ODQMON.
    pub fn end_subscription(&self, set: &str) {
        self.set(set).unsubscribe();
    }

    /// While it is, extractions are refused as overlapping another.
    pub fn set_busy(&self, set: &str, busy: bool) {
        self.set(set).busy = busy;
    }

    /// Forgets open extractions and access tokens. Rows and queues stay.
    pub fn restart(&self) {
        let mut service = self.service.lock();
        service.access_token = rand::random();
        service.sets.values_mut().for_each(|set| set.extractions.clear());
    }

    /// While unavailable, it answers every request with 503.
    pub fn set_available(&self, available: bool) {
        self.server.set_available(available);
    }

    /// Shows `hook` every request. It may block, and a reply that it returns is sent instead.
    pub fn intercept(&self, hook: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) {
        self.server.intercept(hook);
    }
}

fn row(values: &[&str]) -> Row {
    values.iter().map(|&value| (value != "NULL").then(|| value.into())).collect()
}
