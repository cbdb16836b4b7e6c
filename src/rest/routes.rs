//! The one list of routes. The router and the OpenAPI description are both made from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request};
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};
use spile_api::settings::Properties;

use super::error::ErrorMessage;
use super::request::ConfigMap;
use super::{
    App, admin, connectors, guard, lifecycle, maintenance, offsets, orphans, peek, plugins, rewind,
    search, status, tables,
};
use crate::logging::LoggerLevel;

/// The same as Connect's.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

type Describe = fn(&mut SchemaGenerator) -> Schema;

struct Route {
    method: Method,
    path: &'static str,
    summary: &'static str,
    handler: MethodRouter<Arc<App>>,
    query: &'static [&'static str],
    request: Option<Describe>,
    replies: Vec<(u16, Option<Describe>)>,
}

/// `line` is a method and a path.
fn route<T: 'static>(
    line: &'static str,
    handler: impl Handler<T, Arc<App>>,
    summary: &'static str,
) -> Route {
    let (method, path) = line.split_once(' ').expect("a route has a method and a path");
    let method: Method = method.parse().expect("the method is valid");
    let handler =
        on(MethodFilter::try_from(method.clone()).expect("the method is a usual one"), handler);
    Route { method, path, summary, handler, query: &[], request: None, replies: Vec::new() }
}

impl Route {
    fn query(self, query: &'static [&'static str]) -> Self {
        Self { query, ..self }
    }

    fn takes<T: JsonSchema>(self) -> Self {
        Self { request: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    fn gives<T: JsonSchema>(mut self, status: u16) -> Self {
        self.replies.push((status, Some(SchemaGenerator::subschema_for::<T>)));
        self
    }

    fn answers(mut self, status: u16) -> Self {
        self.replies.push((status, None));
        self
    }
}

#[rustfmt::skip]
fn routes() -> Vec<Route> {
    use connectors::ConnectorInfo as Info;
    vec![
        route("GET /", admin::root, "The API level, Spile's version and the Kafka cluster")
            .gives::<admin::ServerInfo>(200),
        route("GET /health", admin::health, "Whether the worker is ready, and all of its background loops work")
            .gives::<admin::Health>(200).gives::<admin::Health>(500).gives::<admin::Health>(503),
        route("GET /health/ready", admin::get_readiness, "Whether the worker has started and reaches Kafka")
            .gives::<admin::Health>(200).gives::<admin::Health>(500).gives::<admin::Health>(503),
        route("GET /health/live", admin::live, "Whether the worker answers, with or without Kafka").gives::<admin::Health>(200),
        route("GET /cluster", admin::cluster, "The workers with their tasks, the caller's role, failing loops and topic warnings").gives::<admin::ClusterInfo>(200),
        route("GET /metrics", admin::metrics, "This worker's metrics, for Prometheus").answers(200),
        route("GET /openapi.json", async || Json(openapi()), "This description").gives::<Value>(200),
        route("GET /admin/loggers", admin::loggers, "Every logger's level")
            .gives::<BTreeMap<String, LoggerLevel>>(200),
        route("GET /admin/loggers/{logger}", admin::logger, "A logger's level").gives::<LoggerLevel>(200),
        route("PUT /admin/loggers/{logger}", admin::set_logger, "Set a level here, or with scope=cluster everywhere")
            .query(&["scope"]).takes::<admin::NewLevel>().gives::<Vec<String>>(200).answers(204),
        route("GET /connector-plugins", plugins::list, "The connector classes")
            .query(&["connectorsOnly"]).gives::<Vec<plugins::PluginInfo>>(200),
        route("GET /connector-plugins/{plugin}/config", plugins::definitions, "A class's settings")
            .gives::<Vec<plugins::ConfigKey>>(200),
        route("PUT /connector-plugins/{plugin}/config/validate", plugins::validate, "Every problem of a config; with connect=false it does not log in to the source")
            .query(&["connect"]).takes::<ConfigMap>().gives::<plugins::Validation>(200),
        route("POST /connector-plugins/{plugin}/tables", search::tables, "Search the tables that a config's source has")
            .query(&["search"]).takes::<ConfigMap>().gives::<search::Matches>(200),
        route("GET /connectors", connectors::list, "The connectors' names, or with expand their status and info")
            .query(&["expand"]).gives::<connectors::Listing>(200),
        route("POST /connectors", connectors::create, "Create a connector")
            .takes::<connectors::NewConnector>().gives::<Info>(201),
        route("GET /connectors/{connector}", connectors::info, "A connector").gives::<Info>(200),
        route("DELETE /connectors/{connector}", orphans::delete, "Delete a connector; with purge=true its triggers and offsets too")
            .query(&["purge"]).answers(204).gives::<Vec<orphans::OrphanInfo>>(202),
        route("GET /orphans", orphans::list, "What deleted connectors have left in their sources")
            .gives::<Vec<orphans::OrphanInfo>>(200),
        route("GET /connectors/{connector}/config", connectors::config, "Its config").gives::<Properties>(200),
        route("PUT /connectors/{connector}/config", connectors::put_config, "Create it or replace its config")
            .takes::<ConfigMap>().gives::<Info>(200).gives::<Info>(201),
        route("PATCH /connectors/{connector}/config", connectors::patch_config, "Change some settings; null removes one")
            .takes::<ConfigMap>().gives::<Info>(200),
        route("GET /connectors/{connector}/status", status::connector, "Its status and its tasks'")
            .gives::<status::ConnectorStatus>(200),
        route("GET /connectors/{connector}/tables", tables::list, "Each table's state, progress, lag and last error")
            .gives::<Vec<tables::TableInfo>>(200),
        route("GET /connectors/{connector}/tables/{table}/tail", peek::tail, "Its latest changes in Kafka, for admins only")
            .query(&["limit", "cursor"]).gives::<peek::Page<peek::Change>>(200),
        route("GET /connectors/{connector}/ddl", peek::ddl, "The latest statements on its DDL topic")
            .query(&["table", "limit"]).gives::<peek::Page<peek::Definition>>(200),
        route("POST /connectors/{connector}/tables/{table}/load", tables::load, "Copy it once, without recording").answers(202),
        route("POST /connectors/{connector}/tables/{table}/replicate", tables::replicate, "Load it, unless history=false, then stream")
            .query(&["history"]).answers(202),
        route("POST /connectors/{connector}/tables/{table}/suspend", tables::suspend, "Pause sending; recording goes on").answers(202),
        route("POST /connectors/{connector}/tables/{table}/resume", tables::resume, "Go on after a suspension or a failure").answers(202),
        route("POST /connectors/{connector}/tables/{table}/stop", tables::stop, "Deliver what is recorded, unless discard=true, then remove its objects")
            .query(&["discard"]).answers(202),
        route("POST /connectors/{connector}/tables/{table}/rewind", rewind::table, "Send its changes again from a time or a position")
            .takes::<rewind::TableTarget>().answers(202),
        route("POST /connectors/{connector}/rewind", rewind::connector, "The same for all of its tables, or none")
            .takes::<rewind::ConnectorTarget>().answers(202),
        route("POST /connectors/{connector}/verifications", super::verifications::create, "Compare topics with the source, and by choice repair them")
            .takes::<super::verifications::NewVerification>().gives::<super::verifications::VerificationInfo>(202),
        route("GET /connectors/{connector}/verifications", super::verifications::list, "Each table's last verification")
            .gives::<Vec<super::verifications::VerificationInfo>>(200),
        route("GET /connectors/{connector}/verifications/{id}", super::verifications::read, "A verification's progress and result")
            .gives::<super::verifications::VerificationInfo>(200),
        route("GET /connectors/{connector}/maintenance", maintenance::read, "Whether its triggers are gone")
            .gives::<maintenance::Maintenance>(200),
        route("PUT /connectors/{connector}/maintenance", maintenance::begin, "Drop its triggers, and deliver what they recorded").answers(202),
        route("DELETE /connectors/{connector}/maintenance", maintenance::end, "Install them again, and send the differences").answers(202),
        route("PUT /connectors/{connector}/pause", lifecycle::pause, "Pause sending").answers(202),
        route("PUT /connectors/{connector}/resume", lifecycle::resume, "Resume after a pause or stop").answers(202),
        route("PUT /connectors/{connector}/stop", lifecycle::stop, "End its tasks, so that offsets can be changed").answers(204),
        route("POST /connectors/{connector}/restart", lifecycle::restart, "Select its tables again, and by choice restart its tasks")
            .query(&["includeTasks", "onlyFailed"]).answers(204).gives::<status::ConnectorStatus>(202),
        route("GET /connectors/{connector}/tasks", connectors::tasks, "Its tasks and their tables")
            .gives::<Vec<connectors::TaskInfo>>(200),
        route("GET /connectors/{connector}/tasks/{task}/status", status::task, "A task's status")
            .gives::<status::TaskStatus>(200),
        route("POST /connectors/{connector}/tasks/{task}/restart", lifecycle::restart_task, "Restart a task").answers(204),
        route("GET /connectors/{connector}/topics", status::topics, "The topics that it has written to")
            .gives::<BTreeMap<String, status::Topics>>(200),
        route("PUT /connectors/{connector}/topics/reset", status::reset_topics, "Forget those topics").answers(202),
        route("GET /connectors/{connector}/offsets", offsets::read, "Its offsets").gives::<offsets::OffsetList>(200),
        route("PATCH /connectors/{connector}/offsets", offsets::alter, "Change or erase offsets of a stopped connector")
            .takes::<offsets::OffsetList>().gives::<offsets::Done>(200),
        route("DELETE /connectors/{connector}/offsets", offsets::reset, "Erase all offsets of a stopped connector")
            .gives::<offsets::Done>(200),
    ]
}

pub(super) fn router(app: Arc<App>) -> Router {
    let add = |router: Router<_>, route: Route| match route.path {
        "/" => router.route("/", route.handler),
        // Connect takes a trailing slash, and its users' scripts have them.
        path => router.route(path, route.handler.clone()).route(&format!("{path}/"), route.handler),
    };
    let refuse = |status: StatusCode| {
        move || async move { ErrorMessage::new(status, format!("HTTP {status}")) }
    };
    (routes().into_iter().fold(crate::console::router(), add))
        .fallback(refuse(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED))
        .layer(DefaultBodyLimit::max(app.config.rest.max_body_bytes.0 as usize))
        .layer(middleware::from_fn(limit_time))
        .layer(middleware::from_fn(check_path))
        .layer(middleware::from_fn_with_state(Arc::clone(&app), guard::admit))
        .with_state(app)
}

/// axum's own refusal is not JSON.
async fn check_path(request: Request, next: Next) -> Response {
    match percent_encoding::percent_decode_str(request.uri().path()).decode_utf8() {
        Ok(_) => next.run(request).await,
        Err(_) => ErrorMessage::bad_request("Write the path in UTF-8.").into_response(),
    }
}

async fn limit_time(request: Request, next: Next) -> Response {
    tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await.unwrap_or_else(|_| {
        ErrorMessage::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "Request timed out. Read the connector to see whether it took effect.",
        )
        .into_response()
    })
}

/// For docs/rest.md.
pub fn route_table() -> String {
    let row = |Route { method, path, query, summary, .. }| {
        let query: Vec<_> = query.iter().map(|name| format!("`{name}`")).collect();
        format!("| `{method} {path}` | {} | {summary} |\n", query.join(", "))
    };
    let rows: String = routes().into_iter().map(row).collect();
    format!("| Route | Parameters | Gives or does |\n|---|---|---|\n{rows}")
}

pub fn openapi() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut content =
        |describe: Describe| json!({ "application/json": { "schema": describe(&mut generator) } });
    let mut paths = json!({});
    for route in routes() {
        let in_path = route
            .path
            .split('/')
            .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameters = (in_path.map(|name| (name, "path")).chain(route.query.iter().map(|name| (*name, "query"))))
            .map(|(name, place)| json!({ "name": name, "in": place, "required": place == "path", "schema": { "type": "string" } }));
        let mut operation =
            json!({ "summary": route.summary, "parameters": parameters.collect::<Vec<_>>() });
        if let Some(describe) = route.request {
            operation["requestBody"] = json!({ "required": true, "content": content(describe) });
        }
        for (status, body) in route.replies {
            let reply = &mut operation["responses"][status.to_string()];
            reply["description"] = json!(
                StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason())
            );
            body.into_iter().for_each(|describe| reply["content"] = content(describe));
        }
        operation["responses"]["default"] = json!({ "description": "An error", "content": content(SchemaGenerator::subschema_for::<ErrorMessage>) });
        paths[route.path][route.method.as_str().to_lowercase()] = operation;
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Spile", "version": env!("CARGO_PKG_VERSION") },
        "security": [{}, { "basic": [] }, { "bearer": [] }],
        "paths": paths,
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": {
                "basic": { "type": "http", "scheme": "basic" },
                "bearer": { "type": "http", "scheme": "bearer" },
            },
        },
    })
}
