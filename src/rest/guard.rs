//! Decides who may ask: the Host and Origin headers, credentials and roles.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Serialize;
use spile_api::is_loopback;
use spile_api::settings::Secret;

use super::App;
use super::error::{ErrorMessage, Reply};
use crate::console;
use crate::settings::worker::RestSettings;

/// Handlers find it among a request's extensions.
#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    Reader,
}

pub async fn admit(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    // The console has a login form, over which a challenge would open the browser's own.
    let wants_challenge = !request.headers().contains_key("x-requested-with");
    let mut response = match check(&app.config.rest, &request) {
        Ok(role) => {
            role.map(|role| request.extensions_mut().insert(role));
            next.run(request).await
        }
        Err(refusal) => refusal.into_response(),
    };
    if response.status() == StatusCode::UNAUTHORIZED && wants_challenge {
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Spile\""));
    }
    response
        .headers_mut()
        .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// A path that is open to all gives no role.
fn check(settings: &RestSettings, request: &Request) -> Reply<Option<Role>> {
    check_site(settings, request.headers())?;
    // Probes and the login page come without credentials, and the answers hold nothing private.
    let path = request.uri().path();
    if matches!(path, "/health" | "/health/live" | "/health/ready") || console::serves(path) {
        return Ok(None);
    }
    match role(settings, request.headers()) {
        None => Err(ErrorMessage::new(
            StatusCode::UNAUTHORIZED,
            "Send a user and password, or a bearer token.",
        )),
        Some(Role::Reader) if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            Err(ErrorMessage::new(StatusCode::FORBIDDEN, "These credentials may only read."))
        }
        role => Ok(role),
    }
}

/// Keeps web pages out: those of another site, and those whose name was rebound to loopback.
fn check_site(settings: &RestSettings, headers: &HeaderMap) -> Reply<()> {
    let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or("?"));
    let host = text(header::HOST).unwrap_or("localhost");
    let is_ours = |host: &str| {
        is_loopback(host)
            || settings.allowed_hosts.iter().any(|name| name.eq_ignore_ascii_case(host))
    };
    if is_loopback(&settings.listener.host)
        && !host.parse::<Authority>().is_ok_and(|authority| is_ours(authority.host()))
    {
        return Err(ErrorMessage::new(
            StatusCode::FORBIDDEN,
            "The Host header names another machine. List it in rest.allowed.hosts.",
        ));
    }
    let same_site = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, site)| site.eq_ignore_ascii_case(host))
    };
    match text(header::ORIGIN).is_none_or(same_site) {
        true => Ok(()),
        false => Err(ErrorMessage::new(
            StatusCode::FORBIDDEN,
            "Requests from another site's pages are refused.",
        )),
    }
}

fn role(settings: &RestSettings, headers: &HeaderMap) -> Option<Role> {
    let users = [&settings.admin_users, &settings.reader_users];
    let tokens = [&settings.admin_tokens, &settings.reader_tokens];
    if users.iter().chain(&tokens).all(|list| list.is_none()) {
        return Some(Role::Admin);
    }
    let (scheme, credentials) =
        headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let (lists, given) = match scheme.to_ascii_lowercase().as_str() {
        "basic" => (users, BASE64_STANDARD.decode(credentials.trim()).ok()?),
        "bearer" => (tokens, credentials.trim().into()),
        _ => return None,
    };
    // Comparing digests takes the same time whatever the lengths.
    let given = digest(&SHA256, &given);
    let lists_it = |list: &Option<Secret>| {
        let mut entries = list
            .iter()
            .flat_map(|list| list.expose().split(','))
            .map(str::trim)
            .filter(|entry| !entry.is_empty());
        entries.any(|entry| {
            verify_slices_are_equal(digest(&SHA256, entry.as_bytes()).as_ref(), given.as_ref())
                .is_ok()
        })
    };
    lists
        .into_iter()
        .zip([Role::Admin, Role::Reader])
        .find(|(list, _)| lists_it(list))
        .map(|(_, role)| role)
}
