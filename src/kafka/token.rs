//! Fetches OAUTHBEARER tokens, once for all of a worker's clients.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use serde_json::Value;
use spile_http::{ClientCredentials, Tls};
use url::Url;

use crate::clock::now_ms;

const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// For a token that does not say when it expires.
const ASSUMED_LIFETIME_MS: i64 = 300_000;

pub enum TokenSource {
    Endpoint { url: Url, client_id: String, client_secret: String, scope: Option<String> },
    File(PathBuf),
    AwsIam { region: String },
}

struct Cached {
    token: String,
    renew_at_ms: i64,
    expires_at_ms: i64,
}

pub(super) struct Tokens {
    source: TokenSource,
    cached: Mutex<Option<Cached>>,
}

impl Tokens {
    pub fn new(source: TokenSource) -> Self {
        Self { source, cached: Mutex::new(None) }
    }

    pub fn current(&self) -> anyhow::Result<OAuthToken> {
        let mut cached = self.cached.lock();
        if cached.as_ref().is_none_or(|cached| now_ms() >= cached.renew_at_ms) {
            match (self.source.fetch(), cached.as_mut()) {
                (Ok((token, expires_at_ms)), _) => {
                    let renew_at_ms = now_ms().midpoint(expires_at_ms);
                    *cached = Some(Cached { token, renew_at_ms, expires_at_ms });
                }
                (Err(error), Some(valid)) if now_ms() < valid.expires_at_ms => {
                    let error = format!("{error:#}");
                    tracing::warn!(
                        error,
                        "cannot renew the Kafka token; using it until it expires"
                    );
                    valid.renew_at_ms = now_ms().midpoint(valid.expires_at_ms);
                }
                (Err(error), _) => return Err(error),
            }
        }
        let Cached { token, expires_at_ms, .. } = cached.as_ref().expect("a token is cached");
        Ok(OAuthToken {
            token: token.clone(),
            principal_name: "spile".into(),
            lifetime_ms: *expires_at_ms,
        })
    }
}

impl TokenSource {
    /// The token, and when it expires.
    fn fetch(&self) -> anyhow::Result<(String, i64)> {
        let (token, lifetime_s) = match self {
            Self::AwsIam { region } => return sign_for_msk(region),
            Self::File(path) => {
                let token = std::fs::read_to_string(path)
                    .with_context(|| format!("reading {}", path.display()))?;
                (token.trim().to_owned(), None)
            }
            Self::Endpoint { url, client_id, client_secret, scope } => {
                let grant = ClientCredentials {
                    url: url.as_str(),
                    id: client_id,
                    secret: client_secret,
                    scope: scope.as_deref(),
                };
                spile_http::agent(Tls::default(), FETCH_TIMEOUT)
                    .and_then(|agent| grant.fetch(&agent))
                    .map_err(|error| anyhow!(error.cause))
                    .context("asking sasl.oauthbearer.token.endpoint.url")?
            }
        };
        let stated = lifetime_s.map_or(ASSUMED_LIFETIME_MS, |seconds| seconds.saturating_mul(1000));
        let expires_at_ms = jwt_expiry_ms(&token).unwrap_or(now_ms().saturating_add(stated));
        Ok((token, expires_at_ms))
    }
}

fn jwt_expiry_ms(token: &str) -> Option<i64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    Some((serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()? * 1000.0) as i64)
}

/// On a thread of its own, because the caller may already be inside a runtime.
fn sign_for_msk(region: &str) -> anyhow::Result<(String, i64)> {
    let region = aws_types::region::Region::new(region.to_owned());
    let sign = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let signed = async {
            tokio::time::timeout(
                FETCH_TIMEOUT,
                aws_msk_iam_sasl_signer::generate_auth_token(region),
            )
            .await
        };
        runtime.block_on(signed)?.context("signing for AWS MSK IAM")
    };
    std::thread::spawn(sign).join().map_err(|_| anyhow!("signing for AWS MSK IAM panicked"))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_whose_renewal_fails_is_used_until_it_expires() {
        let directory = tempfile::tempdir().unwrap();
        let tokens = Tokens::new(TokenSource::File(directory.path().join("missing")));
        for (remaining_ms, expected) in [(60_000, Some("old")), (-1, None)] {
            let expires_at_ms = now_ms() + remaining_ms;
            *tokens.cached.lock() =
                Some(Cached { token: "old".into(), renew_at_ms: 0, expires_at_ms });
            assert_eq!(tokens.current().ok().map(|token| token.token).as_deref(), expected);
        }
    }
}
