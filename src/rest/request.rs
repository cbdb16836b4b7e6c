//! What handlers take from a request.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use spile_api::settings::{Problem, Properties, SettingType};

use super::App;
use super::error::{ErrorMessage, Reply};
use crate::cluster::Cluster;
use crate::cluster::configs::{Configs, Entry};
use crate::settings::connector::ConnectorConfig;

/// The cluster, with every answered write in view.
pub struct Ready(pub Arc<Cluster>);

impl FromRequestParts<Arc<App>> for Ready {
    type Rejection = ErrorMessage;

    async fn from_request_parts(_: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        let cluster = app.started()?;
        cluster.configs.refresh().await;
        Ok(Self(Arc::clone(cluster)))
    }
}

impl App {
    pub(super) fn started(&self) -> Reply<&Arc<Cluster>> {
        let starting = || {
            ErrorMessage::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "The worker is starting. Its log says what it waits for.",
            )
        };
        self.cluster.get().ok_or_else(starting)
    }
}

/// The existing connector that the path names.
pub struct Named {
    pub cluster: Arc<Cluster>,
    pub name: String,
    pub entry: Entry,
}

impl Named {
    pub fn config(&self) -> Reply<ConnectorConfig> {
        let stored = self.entry.properties.clone().unwrap_or_default();
        let Cluster { config, kafka_cluster_id, .. } = &*self.cluster;
        Ok(ConnectorConfig::from_stored(&stored, config, kafka_cluster_id)?)
    }
}

impl FromRequestParts<Arc<App>> for Named {
    type Rejection = ErrorMessage;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        let Ready(cluster) = Ready::from_request_parts(parts, app).await?;
        let path = Path::<BTreeMap<String, String>>::from_request_parts(parts, app).await;
        let name = path
            .map_err(|error| ErrorMessage::bad_request(error.body_text()))?
            .0
            .remove("connector")
            .unwrap_or_default();
        let entry = existing(&cluster.configs.known(), &name)?.clone();
        Ok(Self { cluster, name, entry })
    }
}

pub fn existing<'a>(configs: &'a Configs, name: &str) -> Reply<&'a Entry> {
    configs.connector(name).ok_or_else(|| ErrorMessage::no_connector(name))
}

pub struct Parameters(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = ErrorMessage;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        Ok(Self(
            url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
        ))
    }
}

impl Parameters {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(given, _)| given == name).map(|(_, text)| text.as_str())
    }

    pub fn names(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    pub fn parsed<T: SettingType>(&self, name: &str) -> Reply<Option<T>> {
        let parsed = self.text(name).map(T::parse).transpose();
        parsed.map_err(|hint| ErrorMessage::bad_request(format!("{name}: {hint}")))
    }

    /// For a parameter whose misreading would do harm.
    pub fn flag(&self, name: &str) -> Reply<Option<bool>> {
        self.parsed(name)
    }

    pub fn has(&self, name: &str, value: &str) -> bool {
        self.0.iter().any(|(given, text)| given == name && text.eq_ignore_ascii_case(value))
    }
}

pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<App>> for Body<T> {
    type Rejection = ErrorMessage;

    async fn from_request(request: Request, app: &Arc<App>) -> Reply<Self> {
        let media_type =
            request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if media_type.is_some_and(|media_type| {
            !media_type.to_ascii_lowercase().starts_with("application/json")
        }) {
            return Err(ErrorMessage::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "Send the header Content-Type: application/json.",
            ));
        }
        let bytes =
            Bytes::from_request(request, app).await.map_err(|error| match error.status() {
                StatusCode::PAYLOAD_TOO_LARGE => {
                    let limit = app.config.rest.max_body_bytes.0;
                    ErrorMessage::new(
                        error.status(),
                        format!("The body is larger than rest.max.body.bytes, which is {limit}."),
                    )
                }
                status => ErrorMessage::new(status, error.body_text()),
            })?;
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
            .map(Self)
            .map_err(|error| {
                // These two messages quote the value, which may be a password.
                let reason = error.to_string();
                let reason = match reason.starts_with("invalid type")
                    || reason.starts_with("invalid value")
                {
                    true => reason.rsplit_once(", ").map_or("", |(_, expected)| expected),
                    false => &reason,
                };
                ErrorMessage::bad_request(format!(
                    "The body is not the JSON that this route takes: {reason}."
                ))
            })
    }
}

/// A connector's settings. Numbers and booleans count as their text.
#[derive(Default, Deserialize, JsonSchema)]
pub struct ConfigMap(BTreeMap<String, Value>);

impl ConfigMap {
    /// Lays these settings over `base`. A null removes one.
    pub fn patch(mut self, mut base: Properties, problems: &mut Vec<Problem>) -> Properties {
        for (name, _) in self.0.extract_if(.., |_, value| value.is_null()) {
            base.remove(&name);
        }
        base.extend(self.into_properties(problems));
        base
    }

    pub fn into_properties(self, problems: &mut Vec<Problem>) -> Properties {
        let text = |(name, value): (String, Value)| match value {
            Value::String(text) => Some((name, text)),
            Value::Number(_) | Value::Bool(_) => Some((name, value.to_string())),
            _ => {
                problems.push(Problem::new(
                    name,
                    "Use a string, a number or a boolean. Write a list as one string with commas.",
                ));
                None
            }
        };
        self.0.into_iter().filter_map(text).collect()
    }
}
