//! The client of a Confluent-compatible schema registry. Every call blocks.

use std::time::Duration;

use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};
use spile_api::{Error, ErrorKind, Result};
use spile_http::Tls;

use crate::format::converter::{Converter, Options, Registry};
use crate::rest::PATH_SEGMENT;

const TIMEOUT: Duration = Duration::from_secs(10);
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";

pub struct RegistryClient;

fn agent(options: &Options) -> Result<ureq::Agent> {
    let authorities = options.ca_file.as_ref().map(|file| &*file.0);
    spile_http::agent(Tls { authorities, identity: None }, TIMEOUT)
        .map_err(|error| error.remedy("Give the schema registry's trust store as a PEM file."))
}

/// The status and body of the first answer that is no fault of the server's.
fn ask(options: &Options, path: &str, body: Option<&Value>) -> Result<(u16, Value)> {
    let (agent, mut faults) = (agent(options)?, Vec::new());
    for url in options.registry.iter().flat_map(|urls| &urls.0) {
        let mut request = ureq::http::Request::builder()
            .method(if body.is_some() { "POST" } else { "GET" })
            .uri(format!("{}{path}", url.as_str().trim_end_matches('/')))
            .header("Content-Type", MEDIA_TYPE);
        if let Some(login) = &options.login {
            request = request.header("Authorization", spile_http::basic(login.expose().trim()));
        }
        let request = request.body(body.map(Value::to_string).unwrap_or_default());
        match request.map_err(ureq::Error::from).and_then(|request| agent.run(request)) {
            Ok(response) if response.status().is_server_error() || response.status() == 429 => {
                faults.push(format!("{url} answers {}", response.status()))
            }
            Ok(mut response) => match spile_http::read_json(response.body_mut()) {
                Ok(reply) => return Ok((response.status().as_u16(), reply)),
                Err(error) => faults.push(format!("{url}: {}", spile_http::describe(&error))),
            },
            Err(error) => faults.push(format!("{url}: {}", spile_http::describe(&error))),
        }
    }
    let error = Error::new(
        ErrorKind::Unavailable,
        format!("The schema registry cannot be reached: {}", faults.join("; ")),
    );
    Err(error.remedy("Check the registry, schema.registry.url and its trust store."))
}

impl Registry for RegistryClient {
    fn id(
        &self,
        Converter { options, .. }: &Converter,
        subject: &str,
        schema: &Value,
    ) -> Result<Result<u32, Value>> {
        let path = format!("/subjects/{}", utf8_percent_encode(subject, PATH_SEGMENT));
        let route = if options.register { format!("{path}/versions") } else { path.clone() };
        let (status, reply) = ask(options, &route, Some(&json!({ "schema": schema.to_string() })))?;
        let refusal = |kind, remedy: &str| {
            let cause = format!(
                "The schema registry answers {status} for {subject}: {:.300}",
                reply["message"].as_str().unwrap_or("its reply is not that of a schema registry")
            );
            Err(Error::new(kind, cause).remedy(remedy))
        };
        match (status, reply["id"].as_u64().and_then(|id| id.try_into().ok())) {
            (200, Some(id)) => Ok(Ok(id)),
            (409, _) => {
                let (_, latest) = ask(options, &format!("{path}/versions/latest"), None)?;
                Ok(Err(latest["schema"]
                    .as_str()
                    .and_then(|text| text.parse().ok())
                    .unwrap_or_default()))
            }
            (401 | 403, _) => {
                refusal(ErrorKind::Denied, "Correct basic.auth.user.info, or that user's rights.")
            }
            (404, _) if !options.register => refusal(
                ErrorKind::Unexpected,
                "Register the schema that spile try --json shows, then resume the table.",
            ),
            _ => {
                refusal(ErrorKind::Unexpected, "Check schema.registry.url, then resume the table.")
            }
        }
    }
}

/// `None` if there is no registry, or it does not have the schema.
pub fn schema_by_id(options: &Options, id: u32) -> Result<Option<Value>> {
    if options.registry.is_none() {
        return Ok(None);
    }
    let (status, reply) = ask(options, &format!("/schemas/ids/{id}"), None)?;
    if matches!(status, 401 | 403) {
        let cause = format!("The schema registry answers {status} for schema id {id}");
        return Err(Error::new(ErrorKind::Denied, cause)
            .remedy("Correct basic.auth.user.info, or that user's rights."));
    }
    Ok(reply["schema"].as_str().and_then(|schema| schema.parse().ok()))
}
