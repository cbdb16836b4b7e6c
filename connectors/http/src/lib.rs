//! The one set-up of the HTTP clients that carry credentials. Every call blocks.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde_json::Value;
use spile_api::{Error, ErrorKind, Result};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Body};

/// Parsed, a reply can take forty times its size.
const MAX_JSON_BYTES: u64 = 2 << 20;

/// PEM files.
#[derive(Clone, Copy, Default)]
pub struct Tls<'a> {
    /// The authorities to trust in place of the system's.
    pub authorities: Option<&'a Path>,
    /// The client's certificate chain, and its key.
    pub identity: Option<(&'a Path, &'a Path)>,
}

/// It uses no proxy and follows no redirect, as either could take a login elsewhere. No status is
/// an error. `timeout` covers a whole request with its reply.
pub fn agent(tls: Tls, timeout: Duration) -> Result<Agent> {
    let roots = match tls.authorities {
        Some(file) => RootCerts::new_with_certs(&certificates(file)?),
        None => RootCerts::PlatformVerifier,
    };
    let identity = tls.identity.map(|(chain, key)| identity(chain, key)).transpose()?;
    let config = Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(timeout))
        .tls_config(TlsConfig::builder().root_certs(roots).client_cert(identity).build());
    Ok(config.build().new_agent())
}

fn unusable(file: &Path, fault: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, format!("{} {fault}", file.display()))
        .remedy("Give certificates, and a key without a password, as PEM files.")
}

fn pem(file: &Path) -> Result<Vec<u8>> {
    let bytes =
        std::fs::read(file).map_err(|error| unusable(file, format!("cannot be read: {error}")))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

fn certificates(file: &Path) -> Result<Vec<Certificate<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&pem(file)?)
        .flatten()
        .map(|der| Certificate::from_der(&der).to_owned())
        .collect();
    if found.is_empty() { Err(unusable(file, "holds no certificate")) } else { Ok(found) }
}

fn identity(chain_file: &Path, key_file: &Path) -> Result<ClientCert> {
    let (chain, pem) = (certificates(chain_file)?, pem(key_file)?);
    let (Ok(key), Ok(der)) = (PrivateKey::from_pem(&pem), PrivateKeyDer::from_pem_slice(&pem))
    else {
        return Err(unusable(key_file, "holds no private key"));
    };
    // ureq would panic on a pair that does not fit.
    let ders = chain.iter().map(|certificate| certificate.der().to_vec().into()).collect();
    CertifiedKey::from_der(ders, der, &rustls::crypto::aws_lc_rs::default_provider())
        .map_err(|_| unusable(key_file, format!("is not the key of {}", chain_file.display())))?;
    Ok(ClientCert::new_with_certs(&chain, key))
}

/// The `Authorization` header for `USER:PASSWORD`.
pub fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

/// A small reply. It is `Null` if it is not JSON.
pub fn read_json(body: &mut Body) -> Result<Value, ureq::Error> {
    let bytes = body.with_config().limit(MAX_JSON_BYTES).read_to_vec()?;
    Ok(serde_json::from_slice(&bytes).unwrap_or_default())
}

/// Why a request has no whole reply.
pub fn describe(error: &ureq::Error) -> String {
    match error {
        ureq::Error::Timeout(_) => "its reply did not end in time".into(),
        ureq::Error::BodyExceedsLimit(bytes) => format!("its reply is larger than {bytes} bytes"),
        other => other.to_string(),
    }
}

/// OAuth 2's grant for programs.
pub struct ClientCredentials<'a> {
    pub url: &'a str,
    pub id: &'a str,
    pub secret: &'a str,
    pub scope: Option<&'a str>,
}

impl ClientCredentials<'_> {
    /// An access token, and the seconds that it lasts if the endpoint says so.
    pub fn fetch(&self, agent: &Agent) -> Result<(String, Option<i64>)> {
        let form = [("grant_type", "client_credentials")]
            .into_iter()
            .chain(self.scope.map(|scope| ("scope", scope)));
        let (status, reply) = agent
            .post(self.url)
            .header("Authorization", basic(&format!("{}:{}", self.id, self.secret)))
            .send_form(form)
            .and_then(|mut reply| Ok((reply.status().as_u16(), read_json(reply.body_mut())?)))
            .map_err(|error| {
                let cause = format!("The token endpoint cannot be reached: {}", describe(&error));
                Error::new(ErrorKind::Unavailable, cause)
            })?;
        let kind = match (status, reply["access_token"].as_str()) {
            (200, Some(token)) => return Ok((token.into(), reply["expires_in"].as_i64())),
            (400 | 401 | 403, _) => ErrorKind::Login,
            (429 | 500.., _) => ErrorKind::Unavailable,
            _ => ErrorKind::Config,
        };
        let cause = format!("The token endpoint answers {status} and sent no access_token");
        Err(Error::new(kind, cause))
    }
}
