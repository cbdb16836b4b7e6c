//! Structured logs on standard error, with levels that can change while the worker runs.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use spile_api::{choice, settings};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, fmt, reload};

use crate::clock::now_ms;

pub const ROOT: &str = "root";
/// Only these follow the root level below WARN. Libraries' debug logs can hold secrets and rows.
/// A target is a prefix, so the first covers the connectors' crates too.
const OWN_TARGETS: [&str; 2] = ["spile", "librdkafka"];

choice!(
    pub enum LogFormat {
        Auto = "auto",
        Json = "json",
        Text = "text",
    }
);
choice!(
    pub enum Level {
        Off = "OFF",
        Fatal = "FATAL",
        Error = "ERROR",
        Warn = "WARN",
        Info = "INFO",
        Debug = "DEBUG",
        Trace = "TRACE",
    }
);

settings! {
    pub struct LogSettings in "Logs" {
        /// `auto` writes text to a terminal, and otherwise one JSON object a line.
        format: LogFormat = "log.format", "auto";
        /// The level at start. `/admin/loggers` changes it later.
        level: Level = "log.level", "INFO";
    }
}

impl Level {
    fn filter(self) -> LevelFilter {
        match self {
            Self::Off => LevelFilter::OFF,
            Self::Fatal | Self::Error => LevelFilter::ERROR,
            Self::Warn => LevelFilter::WARN,
            Self::Info => LevelFilter::INFO,
            Self::Debug => LevelFilter::DEBUG,
            Self::Trace => LevelFilter::TRACE,
        }
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct LoggerLevel {
    level: String,
    last_modified: Option<i64>,
    #[serde(skip)]
    filter: LevelFilter,
}

impl LoggerLevel {
    fn new(level: Level, last_modified: Option<i64>) -> Self {
        Self { level: level.to_string(), last_modified, filter: level.filter() }
    }
}

/// The loggers by name. A name is a module path, with dots or `::` between its parts.
#[derive(Clone)]
pub struct Loggers {
    levels: Arc<Mutex<BTreeMap<String, LoggerLevel>>>,
    handle: reload::Handle<Targets, Registry>,
}

impl Loggers {
    pub fn install(settings: &LogSettings) -> Self {
        let names = OWN_TARGETS.into_iter().chain([ROOT]);
        let levels =
            names.map(|name| (name.into(), LoggerLevel::new(settings.level, None))).collect();
        let (filter, handle) = reload::Layer::new(targets(&levels));
        let terminal = std::io::stderr().is_terminal();
        let output = fmt::layer().with_writer(std::io::stderr).with_ansi(terminal);
        let output = match settings.format {
            LogFormat::Text => output.boxed(),
            LogFormat::Auto if terminal => output.boxed(),
            _ => output.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(filter).with(output).init();
        Self { levels: Arc::new(Mutex::new(levels)), handle }
    }

    pub fn all(&self) -> BTreeMap<String, LoggerLevel> {
        self.levels.lock().clone()
    }

    /// Sets a logger and all below it, and returns their names.
    pub fn set(&self, name: &str, level: Level) -> Vec<String> {
        let mut levels = self.levels.lock();
        let below = |other: &&String| {
            name == ROOT
                || other.strip_prefix(name).is_some_and(|rest| rest.starts_with(['.', ':']))
        };
        let mut affected: Vec<_> =
            levels.keys().filter(below).cloned().chain([name.to_owned()]).collect();
        affected.sort();
        affected.dedup();
        levels.extend(
            affected.iter().map(|name| (name.clone(), LoggerLevel::new(level, Some(now_ms())))),
        );
        self.handle.reload(targets(&levels)).expect("the subscriber is global and outlives this");
        affected
    }
}

fn targets(levels: &BTreeMap<String, LoggerLevel>) -> Targets {
    let own = levels.iter().filter(|(name, _)| OWN_TARGETS.iter().any(|own| name.starts_with(own)));
    Targets::new()
        .with_default(levels[ROOT].filter.min(LevelFilter::WARN))
        // Both report what Spile reports itself, with more context.
        .with_targets([("hdbconnect_impl", LevelFilter::OFF), ("rdkafka", LevelFilter::OFF)])
        .with_targets(own.map(|(name, level)| (name.replace('.', "::"), level.filter)))
}
