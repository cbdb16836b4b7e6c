//! Searches the tables of a source, for a connector that need not exist yet.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;
use spile_api::{Found, MAX_FOUND};

use super::error::{ErrorMessage, Reply};
use super::plugins::{INSPECTION_LIMIT, admit, named_twice};
use super::request::{Body, ConfigMap, Parameters, Ready};

const MAX_SEARCH_CHARS: usize = 200;

#[derive(Serialize, JsonSchema)]
pub struct Matches {
    tables: Vec<Match>,
    /// Whether the list was cut off at its limit.
    more: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Match {
    /// `SCHEMA.NAME`.
    table: String,
    /// An entry for the include list that selects it.
    pattern: String,
    description: Option<String>,
    /// About how many.
    rows: Option<u64>,
}

pub async fn tables(
    Ready(cluster): Ready,
    Path(class): Path<String>,
    parameters: Parameters,
    Body(config): Body<ConfigMap>,
) -> Reply<Json<Matches>> {
    let search = parameters.text("search").unwrap_or_default();
    if search.chars().count() > MAX_SEARCH_CHARS {
        let message = format!("Search for at most {MAX_SEARCH_CHARS} characters.");
        return Err(ErrorMessage::bad_request(message));
    }
    let mut problems = Vec::new();
    let (mut given, mut takes_patterns) = (config.into_properties(&mut problems), false);
    // Whoever searches has not chosen tables or topics yet.
    for definition in (named_twice(&class, &given)?.definitions)() {
        if matches!(definition.name, "table.include.list" | "cds.include.list") {
            // A list of names, as of CDS views, takes no pattern.
            takes_patterns = definition.name.starts_with("table.");
            given.insert(definition.name.into(), if takes_patterns { ".*" } else { "ANY" }.into());
        }
    }
    for name in ["name", "topic.prefix"] {
        given.entry(name.into()).or_insert("unnamed".into());
    }
    let (_, config) = admit(&cluster, given, &mut problems);
    let config = config.ok_or_else(|| ErrorMessage::invalid_config(&problems))?;
    let found = tokio::time::timeout(INSPECTION_LIMIT, config.connector.browse(search))
        .await
        .map_err(|_| {
            let message = "The source did not answer within a minute. Narrow the search.";
            ErrorMessage::new(StatusCode::GATEWAY_TIMEOUT, message)
        })?
        .map_err(|error| ErrorMessage::bad_request(config.redact(error).to_string()))?;
    let more = found.len() >= MAX_FOUND;
    let listed = |Found { table, description, rows }| {
        let table = table.to_string();
        let pattern =
            if takes_patterns { regex::escape(&table).replace(',', r"\,") } else { table.clone() };
        Match { pattern, table, description, rows }
    };
    Ok(Json(Matches { tables: found.into_iter().map(listed).collect(), more }))
}
