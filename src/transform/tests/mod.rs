mod abap;
mod connect;
mod filters;
mod masks;
mod scripts;

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::Value as Json;
use spile_api::{
    Change, Column, ColumnType as Type, Event, FieldNotes, Notes, Origin, Schema, Value,
};
use spile_simulator::{Options, Simulator};

use super::filter::Filter;
use crate::emit::rig::{Rig, Sent, configure, random_value, row, schema};
use spile_api::text;

/// Changes written as `1,a>1,b`, with either side left out for a create or a delete, and `?` for
/// an unknown before image.
fn changes(text: &str) -> Vec<Change> {
    let row = |row: &str| {
        let (id, value) = row.split_once(',')?;
        Some(vec![
            Value::Int(id.parse().unwrap()),
            if value == "NULL" { Value::Null } else { Value::Text(value.into()) },
        ])
    };
    let change = |change: &str| match change.split_once('>').unwrap() {
        ("", after) => Change::Create { after: row(after).unwrap(), old_key: None },
        (before, "") => Change::Delete { before: row(before).unwrap(), new_key: None },
        (before, after) => Change::Update { before: row(before), after: row(after).unwrap() },
    };
    text.split(' ').map(change).collect()
}

/// What becomes of them in the same notation, or the error.
fn outcome_on(schema: &Schema, settings: &[(&str, &str)], given: &str) -> String {
    let plain = |value: &Json| {
        value.as_str().map_or(value.to_string(), String::from).replace("null", "NULL")
    };
    let row = |row: &Json| {
        row.as_object()
            .map(|row| row.values().map(plain).collect::<Vec<_>>().join(","))
            .unwrap_or_default()
    };
    let describe = |sent: &Sent| {
        let (value, topic) = (
            sent.value(),
            sent.topic.strip_prefix("p.S._BIC_T").map_or(format!("@{}", sent.topic), String::from),
        );
        format!(
            "{}{}>{}{topic}",
            if value["op"] == "u" && value["before"].is_null() { "?" } else { "" },
            row(&value["before"]),
            row(&value["after"])
        )
    };
    match Rig::new(&[settings, &[("tombstones.on.delete", "false")]].concat())
        .send(schema, changes(given))
    {
        Ok(sent) => sent.iter().map(describe).collect::<Vec<_>>().join(" "),
        Err(error) => error.cause,
    }
}

fn outcome(settings: &[(&str, &str)], given: &str) -> String {
    outcome_on(&schema(Type::Text), settings, given)
}

/// Runs on a stack as small as the worker's, and fails instead of hanging.
#[track_caller]
fn promptly<T: Send + 'static>(what: &str, run: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(run()));
    let outcome = receiver.recv_timeout(std::time::Duration::from_secs(60));
    outcome.unwrap_or_else(|error| panic!("{what:.100}: {error}"))
}
