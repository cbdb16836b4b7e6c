//! Runs a connector's Lua function on each change.
//!
//! The dialect is Luau, because its time limit also reaches into pattern matching.

mod values;

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mlua::{Function, Lua, LuaOptions, StdLib, Table, VmState};
use parking_lot::Mutex;
use spile_api::settings::{Bounded, FilePath, Kind, Millis, Patterns, SettingType};
use spile_api::{
    Change, Column, ColumnType, Detour, Error, ErrorKind, Event, Result, Schema, Value, settings,
};

use self::values::{Original, Rows};
use crate::format::naming::is_topic_name;
use crate::settings::file::read_text;

const MAX_CHANGES: usize = 1000;
/// The lines that are kept of what is logged for one page of changes.
const MAX_LOG_LINES: usize = 100;
/// Every check of a config runs the code outside `transform`, so no config may lengthen this.
const MAX_LOAD_TIME: Duration = Duration::from_secs(5);
/// Of one page. Each has taken the whole time limit, and the task hears nothing meanwhile.
const MAX_LATE_CHANGES: usize = 10;
const LATE: &str = "it has taken longer than script.timeout.ms";
const LATE_LOADING: &str = "the code outside transform has taken longer than 5 seconds";

settings! {
    pub struct ScriptSettings in "Script" {
        /// Lua code that defines `transform(change)`. See [Scripts](scripts.md).
        source: Option<String> = "script.source";
        /// A file with that code, within the worker's `connector.allowed.paths`.
        file: Option<FilePath> = "script.file";
        /// Regular expressions for the tables that it runs on. The default is all.
        tables: Option<Patterns> = "script.table.include.list";
        /// The columns that it adds to them, as `NAME:TYPE`. The types are `string`, `boolean`,
        /// `int64`, `double`, `decimal`, `date` and `timestamp`.
        columns: Option<AddedColumns> = "script.added.columns";
        /// How long it may take for one change.
        timeout: Millis<1> = "script.timeout.ms", "1000";
        /// How much memory it may hold in each task.
        memory: Bounded<1_000_000, 1_000_000_000> = "script.memory.bytes", "67108864";
    }
}

#[derive(Clone, Debug)]
pub struct AddedColumns(Vec<Column>);

impl SettingType for AddedColumns {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        let column = |entry: &String| {
            let (name, kind) = entry.rsplit_once(':').filter(|(name, _)| !name.is_empty())?;
            let (kind, type_name) = match kind.trim().to_ascii_lowercase().as_str() {
                "string" => (ColumnType::Text, "NCLOB"),
                "boolean" => (ColumnType::Boolean, "BOOLEAN"),
                "int64" => (ColumnType::Int64, "BIGINT"),
                "double" => (ColumnType::Float64, "DOUBLE"),
                "decimal" => (ColumnType::FloatingDecimal, "DECIMAL"),
                "date" => (ColumnType::Date, "DATE"),
                "timestamp" => (ColumnType::Timestamp, "TIMESTAMP"),
                _ => return None,
            };
            Some(Column {
                name: name.trim().into(),
                kind,
                nullable: true,
                type_name: type_name.into(),
                length: None,
                default: None,
            })
        };
        let columns: Option<_> = Vec::<String>::parse(text)?.iter().map(column).collect();
        columns.map(Self).ok_or_else(|| "Write each as NAME:TYPE, with string, boolean, int64, double, decimal, date or timestamp.".into())
    }
}

impl ScriptSettings {
    pub fn setting(&self) -> &'static str {
        if self.file.is_some() { "script.file" } else { "script.source" }
    }

    /// Returns whether the script runs on this table.
    pub fn add_columns(&self, schema: &mut Schema) -> Result<bool> {
        let runs = (self.source.is_some() || self.file.is_some())
            && self.tables.as_ref().is_none_or(|tables| tables.matches(&schema.id.to_string()));
        for column in self.columns.iter().flat_map(|columns| &columns.0).filter(|_| runs) {
            super::add_column(schema, column.clone(), "script.added.columns")?;
        }
        Ok(runs)
    }
}

pub struct Script {
    lua: Lua,
    transform: Function,
    make_rows: Function,
    timeout: Duration,
    memory_limit: usize,
    /// What the last full collection has left.
    live_bytes: Cell<usize>,
    log: Arc<Mutex<Vec<String>>>,
}

/// Names the line, and leaves out the rest of the traceback.
fn explain(error: &mlua::Error) -> String {
    let text = match error {
        mlua::Error::MemoryError(_) => return "it needs more than script.memory.bytes".into(),
        mlua::Error::SyntaxError { message, .. } | mlua::Error::RuntimeError(message) => {
            message.clone()
        }
        other => other.to_string(),
    };
    let first = text.lines().next().unwrap_or_default().trim_start_matches("runtime error: ");
    let line =
        text.split("script:").skip(1).find_map(|rest| rest.split(':').next()?.parse::<u32>().ok());
    let message = first
        .strip_prefix("script:")
        .or_else(|| first.strip_prefix("limits:"))
        .and_then(|rest| rest.split_once(": "))
        .map_or(first, |(_, message)| message);
    line.map_or(format!("{message:.500}"), |line| format!("line {line}: {message:.500}"))
}

/// Runs the user's code. Ours runs without the check, which costs more than most of its steps.
fn within<T>((timeout, cause): (Duration, &'static str), lua: &Lua, run: impl FnOnce() -> T) -> T {
    let deadline = Instant::now() + timeout;
    lua.set_interrupt(move |lua| {
        // Once it is late, every step fails, so that no pcall can go on.
        if Instant::now() > deadline {
            let line = |level| {
                lua.inspect_stack(level, |frame| {
                    let is_users = frame.source().source.as_deref() == Some("=script");
                    frame.current_line().filter(|_| is_users)
                })
            };
            let place =
                (0..8).find_map(|level| line(level)?).map(|line| format!("script:{line}: "));
            return Err(mlua::Error::runtime(place.unwrap_or_default() + cause));
        }
        Ok(VmState::Continue)
    });
    let outcome = run();
    lua.remove_interrupt();
    outcome
}

impl Script {
    pub fn start(settings: &ScriptSettings) -> Result<Option<Self>> {
        let refuse = |cause: String| {
            Error::new(ErrorKind::Config, cause)
                .remedy("Correct the script, and check it with spile try.")
        };
        let source = match (&settings.source, &settings.file) {
            (None, None) => return Ok(None),
            (Some(source), None) => source.clone(),
            (None, Some(file)) => read_text(&file.0)
                .map_err(|error| refuse(format!("The script cannot be read as UTF-8: {error}")))?,
            (Some(_), Some(_)) => {
                return Err(refuse("Both script.source and script.file are set".into()));
            }
        };
        Self::load(settings, &source)
            .map(Some)
            .map_err(|error| refuse(format!("The script cannot be loaded: {}", explain(&error))))
    }

    fn load(settings: &ScriptSettings, source: &str) -> mlua::Result<Self> {
        let lua = Lua::new_with(
            StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::UTF8 | StdLib::BIT,
            LuaOptions::default(),
        )?;
        let memory_limit = settings.memory.0 as usize;
        lua.set_memory_limit(memory_limit)?;
        let (timeout, log) = (settings.timeout.0, Arc::new(Mutex::new(Vec::new())));
        let lines = Arc::clone(&log);
        let print = lua.create_function(move |_, parts: mlua::Variadic<mlua::Value>| {
            let parts = parts
                .iter()
                .take(20)
                .map(|part| Ok(format!("{:.1000}", part.to_string()?)))
                .collect::<mlua::Result<Vec<_>>>()?;
            let mut lines = lines.lock();
            if lines.len() < MAX_LOG_LINES {
                lines.push(parts.join(" "));
            }
            Ok(())
        })?;
        ["log", "print"].into_iter().try_for_each(|name| lua.globals().set(name, &print))?;
        ["require", "loadstring", "getfenv", "setfenv", "collectgarbage"]
            .into_iter()
            .try_for_each(|name| lua.globals().set(name, mlua::Nil))?;
        lua.load(include_str!("limits.lua")).set_name("=limits").exec()?;
        lua.sandbox(true)?;
        let make_rows = values::load(&lua)?;
        let code = lua.load(source).set_name("=script").set_mode(mlua::chunk::ChunkMode::Text);
        let limit = (timeout, LATE).min((MAX_LOAD_TIME, LATE_LOADING));
        let transform: Option<Function> =
            within(limit, &lua, || code.exec().and_then(|()| lua.globals().get("transform")))?;
        let transform = transform.ok_or_else(|| {
            mlua::Error::runtime("it defines no global function transform(change)")
        })?;
        Ok(Self { lua, transform, make_rows, timeout, memory_limit, live_bytes: Cell::new(0), log })
    }

    /// Luau does not collect when it runs out, so one change's garbage would fail the next.
    fn make_room(&self) -> mlua::Result<()> {
        if self.lua.used_memory() > self.live_bytes.get().midpoint(self.memory_limit) {
            self.lua.gc_collect()?;
            self.live_bytes.set(self.lua.used_memory());
        }
        Ok(())
    }

    pub fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock())
    }

    pub(super) fn apply(
        &mut self,
        schema: &Schema,
        dead_letters: bool,
        events: &mut Vec<Event>,
    ) -> Result<()> {
        let failure = |error: mlua::Error| {
            Error::new(ErrorKind::Data, format!("The script failed: {}", explain(&error)))
                .remedy("Correct the script, or set errors.tolerance with a dead-letter topic.")
        };
        self.make_room().map_err(failure)?;
        let mut rows = Rows::new(&self.lua, &self.make_rows, schema).map_err(failure)?;
        let mut late_changes = 0;
        for mut event in std::mem::replace(events, Vec::with_capacity(events.len())) {
            event.change.rows_mut().for_each(|row| row.resize(schema.columns.len(), Value::Null));
            if event.origin.detour.is_some() {
                events.push(event);
                continue;
            }
            let (length, room) = (events.len(), rows.room.get());
            let Err(error) = self.call(&mut rows, &event, events).map_err(failure) else {
                continue;
            };
            late_changes += usize::from(error.cause.ends_with(LATE));
            let key = || schema.describe_key(event.change.row());
            if !dead_letters {
                return Err(error.during(format!("The change of {}", key())));
            }
            if late_changes > MAX_LATE_CHANGES {
                return Err(error
                    .during(format!("{late_changes} changes of one page, up to {}", key()))
                    .remedy("Correct the script, or give it more time."));
            }
            events.truncate(length);
            rows.room.set(room);
            event.origin.detour = Some(Box::new(Detour::DeadLetter(error)));
            events.push(event);
        }
        Ok(())
    }

    fn call(&self, rows: &mut Rows, event: &Event, out: &mut Vec<Event>) -> mlua::Result<()> {
        self.make_room()?;
        let (change, images) = rows.change(event)?;
        // Nothing is not taken for "drop it": a forgotten return would lose every change.
        let returned =
            match within((self.timeout, LATE), &self.lua, || self.transform.call(change))? {
                mlua::Value::Boolean(false) => return Ok(()),
                mlua::Value::Table(returned) => returned,
                _ => {
                    return Err(mlua::Error::runtime(
                        "transform must return a change, a list of changes, or false",
                    ));
                }
            };
        match returned.raw_len() {
            0 if returned.is_empty() => {}
            0 => out.push(read_event(rows, &returned, event, &images)?),
            1..=MAX_CHANGES => {
                for place in 1..=returned.pairs::<mlua::Value, mlua::Value>().count() {
                    let change = returned.raw_get::<Option<Table>>(place)?.ok_or_else(|| {
                        mlua::Error::runtime("the list that transform returned has a nil in it")
                    })?;
                    out.push(read_event(rows, &change, event, &images)?);
                }
            }
            _ => {
                return Err(mlua::Error::runtime(format!(
                    "transform returned over {MAX_CHANGES} changes"
                )));
            }
        }
        Ok(())
    }
}

/// The operation follows from the images that are there.
fn read_event(
    rows: &Rows,
    returned: &Table,
    original: &Event,
    images: &[Original; 2],
) -> mlua::Result<Event> {
    let (before, after, topic) = rows.read_change(returned, images)?;
    let change = match (before, after, &original.change) {
        (None, Some(after), Change::Read { .. }) => Change::Read { after },
        (before @ Some(_), Some(after), _)
        | (before @ None, Some(after), Change::Update { before: None, .. }) => {
            Change::Update { before, after }
        }
        (None, Some(after), _) => Change::Create { after, old_key: None },
        (Some(before), None, _) => Change::Delete { before, new_key: None },
        (None, None, _) => {
            return Err(mlua::Error::runtime(
                "transform returned a change with neither before nor after",
            ));
        }
    };
    if let Some(topic) = topic.as_ref().filter(|topic| !is_topic_name(topic)) {
        return Err(mlua::Error::runtime(format!("{topic:?} is not a name that a topic can have")));
    }
    let detour = topic.map(Detour::Topic).map(Box::new);
    Ok(Event { change, origin: spile_api::Origin { detour, ..original.origin.clone() } })
}
