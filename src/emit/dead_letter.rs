//! What becomes of a change that cannot be sent.

use serde_json::{Value, json};
use spile_api::{Error, Event, Result, Row, Schema};

use super::{Converting, Outlet};
use crate::format::Record;
use crate::settings::topics::TopicKind;

/// Larger rows are left out of their letter, which must fit where they did not.
const MAX_ROW_BYTES: usize = 100_000;

pub(super) fn send_or_fail(
    converting: &Converting,
    schema: &Schema,
    Event { change, origin }: &Event,
    topic: &str,
    error: Error,
    outlet: &mut dyn Outlet,
) -> Result<()> {
    let (config, key) = (&converting.config, schema.describe_key(change.row()));
    let Some(letters) = &config.side_topics.dead_letters else {
        return Err(error.during(format!("The change of {key}")));
    };
    let text =
        |value: &spile_api::Value| (*value != spile_api::Value::Null).then(|| value.to_string());
    let image = |row: &Row| {
        schema
            .columns
            .iter()
            .map(|column| column.name.clone())
            .zip(row.iter().map(text))
            .collect::<Value>()
    };
    let mut letter = json!({
        "table": schema.id.to_string(), "key": key, "op": change.letter(), "batch": origin.batch, "seq": origin.sequence,
        "error": error.cause, "before": change.before().map(image), "after": change.after().map(image),
    });
    let headers = [
        ("topic", topic),
        ("connector.name", &config.common.name),
        ("exception.message", &error.cause),
    ];
    let more_headers =
        &headers.map(|(name, value)| (format!("__connect.errors.{name}"), value.into()));
    let record_key = json!({ "table": letter["table"], "key": key }).to_string();
    let put = |letter: &str, outlet: &mut dyn Outlet| {
        converting.put(
            letters,
            TopicKind::Keyless,
            Record {
                more_headers,
                ..Record::new(Some(record_key.as_bytes()), Some(letter.as_bytes()))
            },
            outlet,
        )
    };
    let may_show =
        |whole: &String| whole.len() <= MAX_ROW_BYTES && !config.transforms.hides_values();
    if let Some(whole) = Some(letter.to_string()).filter(may_show) {
        let outcome = put(&whole, outlet);
        if outcome.is_ok() || !outlet.is_sound() {
            return outcome;
        }
    }
    (letter["before"], letter["after"]) = (Value::Null, Value::Null);
    put(&letter.to_string(), outlet)
}
