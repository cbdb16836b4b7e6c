//! Talks to a worker's REST API.

use std::time::Duration;

use anyhow::Context;
use percent_encoding::utf8_percent_encode;
use serde_json::Value;
use ureq::http::Request;

use super::exit::Exit;
use crate::rest::PATH_SEGMENT;

/// How often a command that waits asks again.
pub const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Options {
    /// Any worker of the cluster, with USER:PASSWORD@ if it asks for them. A token is taken from WORKER_TOKEN
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8083")]
    worker: url::Url,
    /// Print the worker's JSON
    #[arg(long)]
    pub json: bool,
}

pub struct Client {
    agent: ureq::Agent,
    url: url::Url,
    authorization: Option<String>,
}

impl Client {
    pub fn new(Options { worker, .. }: &Options) -> Self {
        use base64::Engine;
        let tls = ureq::tls::TlsConfig::builder()
            .root_certs(ureq::tls::RootCerts::PlatformVerifier)
            .build();
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .tls_config(tls)
            .http_status_as_error(false)
            .max_redirects(0);
        let basic = worker.password().map(|password| {
            let pair: Vec<u8> =
                percent_encoding::percent_decode_str(&format!("{}:{password}", worker.username()))
                    .collect();
            format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(pair))
        });
        let mut url = worker.clone();
        let _ = url.set_password(None).and(url.set_username(""));
        let token =
            || std::env::var("WORKER_TOKEN").ok().map(|token| format!("Bearer {}", token.trim()));
        Self {
            agent: config.timeout_global(Some(Duration::from_secs(100))).build().new_agent(),
            url,
            authorization: basic.or_else(token),
        }
    }

    /// `query` is empty or starts with `?`.
    pub fn send(
        &self,
        method: &str,
        segments: &[&str],
        query: &str,
        body: Option<&Value>,
    ) -> anyhow::Result<Value> {
        let path: String = segments
            .iter()
            .map(|segment| format!("/{}", utf8_percent_encode(segment, PATH_SEGMENT)))
            .collect();
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}{query}", self.url.as_str().trim_end_matches('/')));
        if let Some(value) = &self.authorization {
            request = request.header("Authorization", value);
        }
        let request = request
            .header("Content-Type", "application/json")
            .body(body.map(Value::to_string).unwrap_or_default())?;
        let mut response = self.agent.run(request).with_context(|| {
            Exit::Unreachable
                .with(format!("No worker answers at {}. Name one with --worker", self.url))
        })?;
        let reply: Value =
            serde_json::from_reader(std::io::BufReader::new(response.body_mut().as_reader()))
                .unwrap_or_default();
        if !response.status().is_success() {
            let message = reply["message"].as_str().map_or(
                format!("{} answered {}", self.url, response.status()),
                super::print::harmless_lines,
            );
            let exit = match response.status().as_u16() {
                401 | 403 => Exit::Denied,
                503 => Exit::Unreachable,
                _ => Exit::Failed,
            };
            return Err(exit.with(message).into());
        }
        Ok(reply)
    }

    pub fn get(&self, segments: &[&str]) -> anyhow::Result<Value> {
        self.send("GET", segments, "", None)
    }
}

/// For [`Client::send`].
pub fn query<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    url::form_urlencoded::Serializer::for_suffix("?".to_owned(), 1).extend_pairs(pairs).finish()
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
