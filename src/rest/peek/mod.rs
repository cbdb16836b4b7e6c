//! Shows the end of a table's topic and of the DDL topic. A request holds nothing open: a client
//! that follows asks again with the cursor that it was given.

mod decode;
mod event;
mod recent;
mod routing;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::{Extension, Json};
use spile_api::settings::{Bounded, Properties};
use tokio::sync::Semaphore;

use self::decode::Decoder;
use self::event::Message;
pub use self::event::{Change, Definition};
pub use self::recent::Page;
use self::recent::{Cursor, Window};
use super::error::{ErrorMessage, Reply};
use super::guard::Role;
use super::request::{Named, Parameters};
use super::tables::{self, TablePath};
use crate::kafka::blocking;
use crate::settings::connector::ConnectorConfig;

const MAX_LIMIT: i32 = 500;
/// How many offsets of each partition are searched, as tombstones, commit markers and other
/// tables lie between the events.
const TAIL_DEPTH: i64 = 2_000;
const DDL_DEPTH: i64 = 20_000;

/// Each read has a consumer, with its threads and buffers.
static READERS: Semaphore = Semaphore::const_new(4);

pub async fn tail(
    connector: Named,
    Path((_, table)): TablePath,
    Extension(role): Extension<Role>,
    parameters: Parameters,
) -> Reply<Json<Page<Change>>> {
    // A reader's token is also what Prometheus holds.
    if role != Role::Admin {
        return Err(ErrorMessage::new(StatusCode::FORBIDDEN, "Only an admin may see rows."));
    }
    let (table, config) = (tables::find(&connector, &table)?, connector.config()?);
    let properties = connector.entry.properties.clone().unwrap_or_default();
    let window = Window {
        topic: config.router(&properties)(&table),
        after: parameters.parsed("cursor")?.unwrap_or_default(),
        depth: TAIL_DEPTH,
        limit: limit(&parameters)?,
    };
    let name = table.to_string();
    let changes = move |message: Message| match message.table() {
        Some(other) if other != name => Vec::new(),
        _ => message.changes(),
    };
    read(connector, config, window, changes).await
}

pub async fn ddl(connector: Named, parameters: Parameters) -> Reply<Json<Page<Definition>>> {
    let (config, given) = (connector.config()?, parameters.text("table"));
    // A dropped table has left the selection, and still has a history.
    let table = given.and_then(|given| tables::find(&connector, given).ok());
    let name = table.as_ref().map(ToString::to_string).or(given.map(String::from));
    let topic = match &table {
        Some(table) => config.ddl_topic(table),
        None if connector.entry.properties.iter().any(has_ddl_with_rows) => {
            return Err(ErrorMessage::conflict(
                "DDL goes to each table's own topic. Name a table.",
            ));
        }
        None => config.format.ddl_topic(),
    };
    let topic = topic.ok_or_else(|| {
        ErrorMessage::conflict("This connector sends no DDL, as include.schema.changes is false.")
    })?;
    let window =
        Window { topic, after: Cursor::default(), depth: DDL_DEPTH, limit: limit(&parameters)? };
    let definitions = move |message: Message| {
        let wanted = name.is_none() || message.table() == name;
        message.definition().filter(|_| wanted).into_iter().collect()
    };
    read(connector, config, window, definitions).await
}

fn has_ddl_with_rows(properties: &Properties) -> bool {
    properties.get("ddl.topic").is_some_and(|topic| topic.trim().is_empty())
}

fn limit(parameters: &Parameters) -> Reply<usize> {
    Ok(parameters.parsed::<Bounded<1, MAX_LIMIT>>("limit")?.unwrap_or(Bounded(MAX_LIMIT)).0
        as usize)
}

async fn read<T: Send + 'static>(
    Named { cluster, .. }: Named,
    config: ConnectorConfig,
    window: Window,
    events: impl Fn(Message) -> Vec<T> + Send + 'static,
) -> Reply<Json<Page<T>>> {
    let permit = READERS.acquire().await;
    let page = blocking(move || {
        // Held here, as the read goes on when its client hangs up.
        let _permit = permit;
        let [mut keys, mut values] = config.converters.both().map(Decoder::new);
        window.read(&cluster, |key, value| {
            let key = key.map(|key| keys.decode(key)).transpose()?;
            Ok(events(Message::new(key, values.decode(value)?)))
        })
    });
    Ok(Json(page.await?))
}
