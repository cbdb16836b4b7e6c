//! An entity set as a table, and what its rows mean.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value as Json;
use spile_api::settings::Problem;
use spile_api::{Column, ColumnType, Error, ErrorKind, Result, Row, Schema, Value, quote, text};

use crate::client::Client;
use crate::edm;
use crate::metadata::{EntitySet, Property, Role, Service};
use crate::settings::{Config, INCLUDE_LIST};

const KEY_SETTING: &str = "odp.key.columns";

pub struct Table {
    pub schema: Arc<Schema>,
    /// Where each property goes among a row's cells: the columns, the change mode, the counter.
    /// Those that are left out go nowhere.
    pub slots: HashMap<String, Option<usize>>,
    pub reports_deletes: bool,
}

pub enum Sighting {
    Present(Row),
    /// By its key.
    Absent(Vec<Value>),
}

fn unfit(cause: String, remedy: &str) -> Error {
    Error::new(ErrorKind::Data, cause).remedy(remedy)
}

pub fn misfit(cause: String) -> Error {
    unfit(
        cause,
        "Clear the metadata cache with /IWFND/CACHE_CLEANUP, or leave the property out with column.exclude.list.",
    )
}

fn data(set: &EntitySet) -> impl Iterator<Item = &Property> {
    set.properties.iter().filter(|property| property.role == Role::Data)
}

fn key_names<'a>(config: &Config, set: &'a EntitySet) -> Result<Vec<&'a str>> {
    let refuse = |cause| {
        unfit(cause, "Name the properties that identify a row in odp.key.columns.")
            .about(KEY_SETTING)
    };
    let find = |name: &String| {
        data(set).map(|property| &*property.name).find(|own| own.eq_ignore_ascii_case(name))
    };
    let mut chosen = config.reading.keys.iter().flat_map(|keys| &keys.0);
    if let Some((_, names)) = chosen.find(|(name, _)| name.eq_ignore_ascii_case(&set.name)) {
        let mut key = Vec::new();
        for name in names {
            let found = find(name).filter(|found| !key.contains(found));
            key.push(found.ok_or_else(|| {
                refuse(format!("{name} is no property of {}, or is named twice", set.name))
            })?);
        }
        return Ok(key);
    }
    let key: Vec<_> = set.key.iter().filter_map(find).collect();
    match key.len() {
        0 => Err(refuse(format!("{} has no key", set.name))),
        // Every update would leave the old row standing.
        length if length < set.key.len() && length == data(set).count() => Err(refuse(format!(
            "The key of {} lists every property, so it identifies no row",
            set.name
        ))),
        _ => Ok(key),
    }
}

/// The parts of the settings that name nothing in the service.
pub fn unmatched(config: &Config, service: &Service) -> Vec<Problem> {
    let keys = config.reading.keys.iter().flat_map(|keys| &keys.0).filter_map(|(name, _)| {
        let message = match service.tracked().find(|set| set.name.eq_ignore_ascii_case(name)) {
            Some(set) => key_names(config, set).err()?.to_string(),
            None => format!("{name} is no change-tracked entity set of the service."),
        };
        Some(Problem::new(KEY_SETTING, message))
    });
    let names: Vec<_> = service
        .tracked()
        .flat_map(|set| {
            data(set).map(|property| format!("{}.{}", config.table(&set.name), property.name))
        })
        .collect();
    let idle = config.reading.excluded.iter().flat_map(|patterns| patterns.unmatched(&names));
    let columns = idle.map(|pattern| {
        Problem::new("column.exclude.list", format!("{pattern} matches no property."))
    });
    let names: Vec<_> = service.tracked().map(|set| config.table(&set.name).to_string()).collect();
    let idle = config.reading.included.iter().flat_map(|patterns| patterns.unmatched(&names));
    let sets = idle.map(|pattern| {
        Problem::new(INCLUDE_LIST, format!("{pattern} matches no change-tracked entity set."))
    });
    sets.chain(keys).chain(columns).collect()
}

impl Table {
    /// As `$metadata` has it now.
    pub async fn fetch(client: &Client, name: &str) -> Result<Arc<Self>> {
        let service = client.service().await?;
        let set = service.tracked().find(|set| set.name == name).ok_or_else(|| {
            unfit(
                format!("The service no longer tracks {name}"),
                "Restore it in SEGW, or stop the table.",
            )
        })?;
        Self::new(&client.config, set).map(Arc::new)
    }

    pub fn new(config: &Config, set: &EntitySet) -> Result<Self> {
        let (id, key) = (config.table(&set.name), key_names(config, set)?);
        let (mut columns, mut slots) = (Vec::new(), HashMap::new());
        for property in data(set) {
            let (name, is_key) = (&property.name, key.contains(&&*property.name));
            if config
                .reading
                .excluded
                .iter()
                .any(|excluded| excluded.matches(&format!("{id}.{name}")))
            {
                if is_key {
                    return Err(unfit(
                        format!("{name} is part of the key"),
                        "Take it out of column.exclude.list.",
                    ));
                }
                continue;
            }
            let (kind, length) = edm::column_type(property).ok_or_else(|| {
                let cause =
                    format!("{name} has the type {}, which no column can hold", property.edm_type);
                unfit(cause, "Leave it out with column.exclude.list.")
            })?;
            slots.insert(name.clone(), Some(columns.len()));
            // The Gateway sends initial dates as null, whatever it declares.
            let (nullable, type_name) = (!is_key || property.nullable, property.edm_type.clone());
            columns.push(Column {
                name: name.clone(),
                kind,
                nullable,
                type_name,
                length,
                default: None,
            });
        }
        for property in &set.properties {
            slots.entry(property.name.clone()).or_insert(match property.role {
                Role::ChangeMode => Some(columns.len()),
                Role::Counter => Some(columns.len() + 1),
                Role::Data | Role::Navigation => None,
            });
        }
        let typed = columns
            .iter()
            .map(|column| format!("{} {}", quote(&column.name), column.type_expression()));
        let quoted_key = Vec::from_iter(key.iter().map(|name| quote(name))).join(", ");
        let ddl = format!(
            "CREATE TABLE {} ({}, PRIMARY KEY ({quoted_key}))",
            id.quoted(),
            Vec::from_iter(typed).join(", ")
        );
        let schema = Schema {
            database: config.access.client.clone().unwrap_or_else(|| config.service.clone()),
            key: key.iter().filter_map(|name| slots[*name]).collect(),
            excluded: data(set)
                .map(|property| property.name.clone())
                .filter(|name| slots[name].is_none())
                .collect(),
            id,
            columns,
            ddl,
            ..Schema::default()
        };
        let reports_deletes =
            set.properties.iter().any(|property| property.role == Role::ChangeMode);
        Ok(Self { schema: Arc::new(schema), slots, reports_deletes })
    }

    pub fn name(&self) -> &str {
        &self.schema.id.table
    }

    pub fn warning(&self) -> Option<&'static str> {
        (!self.reports_deletes)
            .then_some("The service has no change mode, so deletes arrive only with a reload.")
    }

    /// Errors name no value, as it may be one that a mask is to hide.
    fn value(&self, index: usize, cell: Option<Json>) -> Result<Value> {
        let column = &self.schema.columns[index];
        let cell = cell.ok_or_else(|| misfit(format!("A row lacks {}", column.name)))?;
        let value = match (edm::value(cell, column.kind), column.kind) {
            (Some(Value::Null), ColumnType::Date | ColumnType::Timestamp) if !column.nullable => {
                text::value("", column.kind)
            }
            (Some(Value::Null), _) if !column.nullable => None,
            (value, _) => value,
        };
        value.ok_or_else(|| {
            misfit(format!("A value of {} is no {}", column.name, column.type_expression()))
        })
    }

    /// Empties `cells`, which are in the order of `slots`. A before image is `None`: the row store
    /// has its own, which is what consumers hold.
    pub fn sighting(&self, cells: &mut [Option<Json>]) -> Result<Option<Sighting>> {
        let width = self.schema.columns.len();
        let (mode, counter) = (cells[width].take(), cells[width + 1].take().unwrap_or_default());
        let is_negative = counter
            .as_str()
            .map_or(counter.as_f64().is_some_and(|number| number < 0.0), |text| text.contains('-'));
        let mode = match &mode {
            Some(Json::String(mode)) => mode.trim(),
            None if self.reports_deletes => {
                return Err(misfit("A row lacks its change mode".into()));
            }
            None | Some(Json::Null) => "",
            Some(_) => "?",
        };
        let mut take = |index: usize| self.value(index, cells[index].take());
        let sighting = match (mode, is_negative) {
            ("" | "C" | "U", false) => {
                Some(Sighting::Present((0..width).map(take).collect::<Result<_>>()?))
            }
            ("U", true) => None,
            ("D", _) => Some(Sighting::Absent(
                self.schema.key.iter().map(|&index| take(index)).collect::<Result<_>>()?,
            )),
            _ => {
                let cause = format!(
                    "A row has the unknown change mode '{mode:.10}' with the counter {:.40}",
                    counter.to_string()
                );
                return Err(unfit(
                    cause,
                    "Use a source that delivers after images. Additive deltas are not supported.",
                ));
            }
        };
        cells.fill(None);
        Ok(sighting)
    }
}
