//! Requests to the service: their addresses, their login and their time limits.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;
use spile_api::{Error, ErrorKind, Result};
use spile_http::{ClientCredentials, Tls};
use ureq::Body;
use ureq::http::Response;
use url::Url;

use crate::metadata::Service;
use crate::refusal::{Refusal, garbled, unreachable};
use crate::settings::{Config, service_name};
use crate::{locked, metadata};

/// For all but pages.
const QUICK_TIMEOUT: Duration = Duration::from_secs(45);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_DOCUMENT_BYTES: u64 = 8 << 20;
/// For an access token that does not say when it expires.
const ASSUMED_LIFETIME_S: i64 = 300;

#[derive(Clone)]
pub struct Client {
    pub config: Arc<Config>,
    agent: ureq::Agent,
    /// An OAuth header that the Gateway has accepted, and when to renew it.
    bearer: Arc<Mutex<Option<(String, Instant)>>>,
}

impl Client {
    pub fn new(config: &Arc<Config>) -> Result<Self> {
        let access = &config.access;
        let identity = access.certificate.as_ref().zip(access.key.as_ref());
        let tls = Tls {
            authorities: access.ca_file.as_ref().map(|file| &*file.0),
            identity: identity.map(|(certificate, key)| (&*certificate.0, &*key.0)),
        };
        let agent = spile_http::agent(tls, config.reading.timeout.0.min(QUICK_TIMEOUT))?;
        Ok(Self { config: Arc::clone(config), agent, bearer: Arc::default() })
    }

    /// Runs blocking requests on a thread that no shutdown waits for.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (client, (sender, receiver)) = (self.clone(), tokio::sync::oneshot::channel());
        std::thread::spawn(move || drop(sender.send(work(&client))));
        receiver.await.unwrap_or_else(|_| Err(garbled("its reply could not be read")))
    }

    /// Puts a link of the Gateway's under the configured root. Behind a proxy, links name an
    /// internal host, and the login must never go there.
    pub fn resolve(&self, link: &str) -> Result<Url> {
        let Config { root, service, access, .. } = &*self.config;
        let rebased = || {
            let given = root.join(link).ok()?;
            let mut segments = given.path_segments()?;
            segments.find(|segment| service_name(segment).eq_ignore_ascii_case(service))?;
            let mut url = root.clone();
            url.set_path(&format!("{}{}", root.path(), Vec::from_iter(segments).join("/")));
            url.set_query(given.query());
            Some(url)
        };
        let mut url = rebased().ok_or_else(|| garbled("a link leads out of the service"))?;
        if let Some(client) = &access.client
            && url.query_pairs().all(|(name, _)| name != "sap-client")
        {
            url.query_pairs_mut().append_pair("sap-client", client);
        }
        Ok(url)
    }

    fn new_bearer(&self, url: &Url, id: &str, secret: &str) -> Result<(String, Instant)> {
        let scope = self.config.access.scope.as_deref();
        let (token, lifetime_s) = ClientCredentials { url: url.as_str(), id, secret, scope }
            .fetch(&self.agent)
            .map_err(|error| error.about("odp.oauth.token.url"))?;
        let lifetime_s = lifetime_s.unwrap_or(ASSUMED_LIFETIME_S).clamp(0, 86_400) as u64;
        Ok((format!("Bearer {token}"), Instant::now() + Duration::from_secs(lifetime_s / 2)))
    }

    /// A request with preferences is one for a page, which may take long.
    /// Each request is a login, so after a refused one no client of this config sends another.
    pub fn get(
        &self,
        url: &Url,
        accept: &str,
        preferences: Option<&str>,
    ) -> Result<Response<Body>, Refusal> {
        if let Some(error) = self.config.login_refusal.get() {
            return Err(error.clone().into());
        }
        self.send_request(url, accept, preferences).inspect_err(|refusal| {
            if refusal.error.kind == ErrorKind::Login {
                self.config.login_refusal.get_or_init(|| refusal.error.clone());
            }
        })
    }

    fn send_request(
        &self,
        url: &Url,
        accept: &str,
        preferences: Option<&str>,
    ) -> Result<Response<Body>, Refusal> {
        let (access, timeout) = (&self.config.access, self.config.reading.timeout.0);
        let mut request = self.agent.get(url.as_str()).header("Accept", accept);
        if let Some(preferences) = preferences {
            // The body is read only as fast as Kafka takes it, so `page` times that itself.
            request = (request.header("Prefer", preferences).config())
                .timeout_global(None)
                .timeout_resolve(Some(CONNECT_TIMEOUT))
                .timeout_connect(Some(timeout.min(CONNECT_TIMEOUT)))
                .timeout_recv_response(Some(timeout))
                .timeout_per_write(Some(timeout))
                .timeout_per_read(Some(timeout))
                .build();
        }
        let mut bearer = locked(&self.bearer).clone().filter(|(_, until)| Instant::now() < *until);
        let was_accepted = bearer.is_some();
        if let (Some(user), Some(password)) = (&access.user, &access.password) {
            let header = match (&access.token_url, &bearer) {
                (None, _) => spile_http::basic(&format!("{user}:{}", password.expose())),
                (_, Some((header, _))) => header.clone(),
                (Some(endpoint), None) => {
                    bearer.insert(self.new_bearer(&endpoint.0, user, password.expose())?).0.clone()
                }
            };
            request = request.header("Authorization", header);
        }
        let response = request.call().map_err(|error| unreachable(&error))?;
        let status = response.status().as_u16();
        *locked(&self.bearer) = bearer.filter(|_| status != 401);
        match status {
            200 => Ok(response),
            // A token that has been withdrawn locks no user, and the next attempt fetches another.
            401 if was_accepted => {
                let cause = "The Gateway no longer accepts its access token";
                Err(Error::new(ErrorKind::Unavailable, cause).into())
            }
            _ => Err(Refusal::of(response, timeout.min(QUICK_TIMEOUT))),
        }
    }

    /// A small reply, whole.
    pub fn document(&self, link: &str, accept: &str) -> Result<Vec<u8>> {
        let mut response =
            self.get(&self.resolve(link)?, accept, None).map_err(|refusal| refusal.error)?;
        let body = response.body_mut().with_config().limit(MAX_DOCUMENT_BYTES).read_to_vec();
        body.map_err(|error| unreachable(&error))
    }

    /// Calls a function import, and returns the one flag of its result.
    pub async fn flag(&self, function: String, flag: &'static str) -> Result<bool> {
        self.run(move |client| {
            let url = client.resolve(&format!("{function}?$format=json"))?;
            let mut response =
                client.get(&url, "application/json", None).map_err(|refusal| refusal.error)?;
            let reply = spile_http::read_json(response.body_mut());
            let result = &reply.map_err(|error| unreachable(&error))?["d"];
            let found = result.get(&function).unwrap_or(result).get(flag).and_then(Value::as_bool);
            found.ok_or_else(|| garbled(format!("{function} returns no {flag}")))
        })
        .await
    }

    pub async fn service(&self) -> Result<Service> {
        self.run(|client| metadata::parse(&client.document("$metadata", "application/xml")?))
            .await
            .map_err(|error| error.during("Reading $metadata"))
    }
}
