//! Settings, declared once. A declaration parses, validates and describes itself.

mod types;

use std::collections::BTreeMap;
use std::fmt;

pub use types::{Bounded, FilePath, Kind, Millis, Patterns, Secret, SettingType};

pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub required: bool,
    pub group: &'static str,
    pub documentation: &'static str,
}

/// What is wrong with one setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub setting: String,
    pub message: String,
}

impl Problem {
    pub fn new(setting: impl Into<String>, message: impl Into<String>) -> Self {
        Self { setting: setting.into(), message: message.into() }
    }

    /// For a name that is not declared: suggests the nearest one that is.
    pub fn unknown(setting: &str, definitions: &[Definition]) -> Self {
        let names = definitions.iter().map(|definition| definition.name);
        // Debezium's other lists of tables are nearest to those of columns.
        let selects_tables =
            ["schema.include.list", "schema.exclude.list", "table.exclude.list"].contains(&setting);
        let wanted = if selects_tables { "table.include.list" } else { setting };
        let hint = nearest(wanted, names).map(|name| format!(" Did you mean {name}?"));
        Self::new(setting, format!("There is no such setting.{}", hint.unwrap_or_default()))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.setting, self.message)
    }
}

/// The candidate that `word` most likely misspells.
pub fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(100).flat_map(char::to_lowercase).collect();
    candidates.min_by_key(|candidate| strsim::damerau_levenshtein(&word, candidate))
}

/// A group of settings. Implement it with [`settings!`](crate::settings!).
pub trait Settings: Sized {
    fn definitions() -> Vec<Definition>;

    /// Returns `None` only after adding to `problems`, and adds every problem that it finds.
    fn read(properties: &Properties, problems: &mut Vec<Problem>) -> Option<Self>;

    /// The same for settings whose names all start with `prefix`.
    fn read_under(
        prefix: &str,
        properties: &Properties,
        problems: &mut Vec<Problem>,
    ) -> Option<Self> {
        let own = properties
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix(prefix)?.into(), value.clone())));
        let mut found = Vec::new();
        let settings = Self::read(&own.collect(), &mut found);
        problems.extend(
            found.into_iter().map(|problem| {
                Problem::new(format!("{prefix}{}", problem.setting), problem.message)
            }),
        );
        settings
    }
}

#[doc(hidden)]
pub fn read_one<T: SettingType>(
    name: &str,
    default: Option<&str>,
    properties: &Properties,
    problems: &mut Vec<Problem>,
) -> Option<T> {
    // As in Connect, blanks around a value do not count. Around a password they might.
    let given = properties.get(name).map(|text| match T::KIND {
        Kind::Password => text.as_str(),
        _ => text.trim(),
    });
    let parsed = match given.filter(|text| !text.is_empty()).or(default) {
        Some(text) => T::parse(text),
        None => T::absent().ok_or_else(|| "This setting is required.".to_owned()),
    };
    parsed.map_err(|message| problems.push(Problem::new(name, message))).ok()
}

/// Declares a struct of settings: `field: Type = "name", "default";`, with the doc comment as
/// the user's documentation. A setting without a default is required unless it is an `Option`.
#[macro_export]
macro_rules! settings {
    ($visibility:vis struct $name:ident in $group:literal {
        $($(#[doc = $doc:literal])+ $field:ident: $type:ty = $key:literal $(, $default:literal)?;)+
    }) => {
        #[derive(Clone, Debug)]
        $visibility struct $name {
            $($(#[doc = $doc])+ pub $field: $type,)+
        }

        impl $crate::settings::Settings for $name {
            fn definitions() -> Vec<$crate::settings::Definition> {
                use $crate::settings::SettingType;
                vec![$({
                    let default = None$(.or(Some($default)))?;
                    $crate::settings::Definition {
                        name: $key,
                        kind: <$type>::KIND,
                        default,
                        required: default.is_none() && <$type>::absent().is_none(),
                        group: $group,
                        documentation: concat!($($doc),+).trim(),
                    }
                }),+]
            }

            fn read(
                properties: &$crate::settings::Properties,
                problems: &mut Vec<$crate::settings::Problem>,
            ) -> Option<Self> {
                $(let $field = $crate::settings::read_one(
                    $key,
                    None$(.or(Some($default)))?,
                    properties,
                    problems,
                );)+
                Some(Self { $($field: $field?),+ })
            }
        }
    };
}

/// Declares an enum that a setting spells as one of some words, in any letter case.
#[macro_export]
macro_rules! choice {
    ($visibility:vis enum $name:ident { $($variant:ident = $word:literal),+ $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name {
            $($variant),+
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $word),+
                })
            }
        }

        impl $crate::settings::SettingType for $name {
            const KIND: $crate::settings::Kind = $crate::settings::Kind::Choice(&[$($word),+]);

            fn parse(text: &str) -> ::std::result::Result<Self, String> {
                [$(($word, Self::$variant)),+]
                    .into_iter()
                    .find_map(|(word, variant)| word.eq_ignore_ascii_case(text).then_some(variant))
                    .ok_or_else(|| format!("Use one of: {}.", [$($word),+].join(", ")))
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::choice!(
        enum Mode {
            Fast = "fast",
            Safe = "safe",
        }
    );
    crate::settings! {
        struct Example in "Example" {
            /// Where.
            host: String = "host";
            /// Which
            /// port.
            port: Bounded<1, 65_535> = "port", "30015";
            /// How.
            mode: Option<Mode> = "mode";
        }
    }

    fn read(pairs: &[(&str, &str)]) -> (Option<Example>, Vec<String>) {
        let properties = pairs.iter().map(|&(k, v)| (k.into(), v.into())).collect();
        let mut problems = Vec::new();
        let example = Example::read(&properties, &mut problems);
        (example, problems.iter().map(Problem::to_string).collect())
    }

    #[test]
    fn a_declaration_parses_with_defaults_blanks_and_any_case() {
        let example = read(&[("host", " db "), ("port", ""), ("mode", "SAFE")]).0.unwrap();
        assert_eq!(example.host, "db");
        assert_eq!((example.port.0, example.mode), (30015, Some(Mode::Safe)));
    }

    #[test]
    fn every_problem_is_reported_at_once() {
        assert_eq!(
            read(&[("port", "0"), ("mode", "quick")]).1,
            [
                "host: This setting is required.",
                "port: Use a whole number from 1 to 65535.",
                "mode: Use one of: fast, safe."
            ]
        );
    }

    #[test]
    fn a_declaration_describes_itself() {
        let definitions = Example::definitions();
        let required: Vec<_> = definitions.iter().map(|definition| definition.required).collect();
        assert_eq!(required, [true, false, false]);
        assert_eq!(definitions[1].documentation, "Which port.");
        assert_eq!(
            Problem::unknown("prot", &definitions).to_string(),
            "prot: There is no such setting. Did you mean port?"
        );
    }
}
