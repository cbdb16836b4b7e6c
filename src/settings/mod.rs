//! The worker's and the connectors' settings: declared, read, checked and documented.

mod admission;
pub mod connector;
pub mod errors;
pub mod file;
pub mod kafka;
pub mod lifecycle;
pub mod providers;
pub mod reference;
pub mod schedule;
pub mod secrets;
pub mod topics;
pub mod worker;

use spile_api::settings::{Definition, Problem, Properties};

/// The properties that start with `prefix`, without it.
fn with_prefix(properties: &Properties, prefix: &str) -> Properties {
    let stripped = properties
        .iter()
        .filter_map(|(name, value)| Some((name.strip_prefix(prefix)?.to_owned(), value.clone())));
    stripped.collect()
}

/// Runs `read`, and puts `prefix` back on the names in the problems that it finds.
fn under_prefix<T>(
    prefix: &str,
    problems: &mut Vec<Problem>,
    read: impl FnOnce(&mut Vec<Problem>) -> T,
) -> T {
    let mut found = Vec::new();
    let outcome = read(&mut found);
    problems.extend(
        found.into_iter().map(|p| Problem::new(format!("{prefix}{}", p.setting), p.message)),
    );
    outcome
}

fn is_declared(name: &str, definitions: &[Definition]) -> bool {
    definitions.iter().any(|definition| definition.name == name)
}

/// Whether `name` is in `list`, where an entry that ends in a dot stands for all below it.
pub(crate) fn is_listed(name: &str, list: &[&str]) -> bool {
    list.iter().any(|entry| name == *entry || (entry.ends_with('.') && name.starts_with(entry)))
}

/// One problem a line.
pub fn list_problems(problems: &[Problem]) -> String {
    problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n")
}
