//! The types that a setting can have.

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use regex::{RegexBuilder, RegexSet, RegexSetBuilder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    Int,
    Long,
    Text,
    /// Masked in replies and sealed in storage.
    Password,
    /// A file that the worker reads, so the worker's owner must allow it.
    File,
    List,
    Choice(&'static [&'static str]),
}

pub trait SettingType: Sized {
    const KIND: Kind;

    /// The error says what to write instead. It does not repeat the text, which may be secret.
    fn parse(text: &str) -> Result<Self, String>;

    /// The value of a setting that is left out and has no default.
    fn absent() -> Option<Self> {
        None
    }
}

impl<T: SettingType> SettingType for Option<T> {
    const KIND: Kind = T::KIND;

    fn parse(text: &str) -> Result<Self, String> {
        T::parse(text).map(Some)
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

impl SettingType for String {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl SettingType for bool {
    const KIND: Kind = Kind::Boolean;

    fn parse(text: &str) -> Result<Self, String> {
        text.to_ascii_lowercase().parse().map_err(|_| "Use true or false.".into())
    }
}

impl SettingType for Vec<String> {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        Ok(items.map(String::from).collect())
    }

    fn absent() -> Option<Self> {
        Some(Vec::new())
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounded<const MIN: i32, const MAX: i32>(pub i32);

impl<const MIN: i32, const MAX: i32> SettingType for Bounded<MIN, MAX> {
    const KIND: Kind = Kind::Int;

    fn parse(text: &str) -> Result<Self, String> {
        let number = text.parse().ok().filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or_else(|| format!("Use a whole number from {MIN} to {MAX}."))
    }
}

/// A span of at least `MIN` milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Millis<const MIN: u64>(pub Duration);

impl<const MIN: u64> SettingType for Millis<MIN> {
    const KIND: Kind = Kind::Long;

    fn parse(text: &str) -> Result<Self, String> {
        const YEAR: u64 = 365 * 86_400_000;
        let millis = text.parse().ok().filter(|millis| (MIN..=YEAR).contains(millis));
        let span = millis.map(Duration::from_millis).map(Self);
        span.ok_or_else(|| format!("Use a number of milliseconds from {MIN} to {YEAR}."))
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

impl SettingType for Secret {
    const KIND: Kind = Kind::Password;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.into()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilePath(pub PathBuf);

impl SettingType for FilePath {
    const KIND: Kind = Kind::File;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.into()))
    }
}

/// Regular expressions separated by commas. Each must match a whole name, in any letter case.
#[derive(Clone, Debug)]
pub struct Patterns(RegexSet);

impl Patterns {
    /// Compiled. Ten thousand names take under half of it.
    const MAX_BYTES: usize = 64 << 20;

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }

    /// The entries of a list of which each starts with a pattern.
    pub fn split(text: &str) -> impl Iterator<Item = &str> {
        split_patterns(text)
    }

    /// The patterns that match none of `names`.
    pub fn unmatched(&self, names: &[String]) -> impl Iterator<Item = &str> {
        let used: HashSet<_> = names.iter().flat_map(|name| self.0.matches(name)).collect();
        let idle =
            self.0.patterns().iter().enumerate().filter(move |(index, _)| !used.contains(index));
        idle.map(|(_, pattern)| &pattern["^(?:".len()..pattern.len() - ")$".len()])
    }
}

impl SettingType for Patterns {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        let anchor = |(index, pattern): (usize, &str)| {
            // Parsed alone: `a)|(b` is only valid once wrapped, and would escape the anchors.
            match RegexBuilder::new(pattern).size_limit(0).build() {
                Err(regex::Error::Syntax(error)) => {
                    let reason =
                        error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    Err(format!("Entry {} is not a regular expression: {reason}.", index + 1))
                }
                _ => Ok(format!("^(?:{pattern})$")),
            }
        };
        let patterns =
            split_patterns(text).enumerate().map(anchor).collect::<Result<Vec<_>, _>>()?;
        if patterns.is_empty() {
            return Err("List at least one regular expression.".into());
        }
        let mut set = RegexSetBuilder::new(patterns);
        set.case_insensitive(true).size_limit(Self::MAX_BYTES).dfa_size_limit(Self::MAX_BYTES);
        set.build().map(Self).map_err(|error| match error {
            regex::Error::CompiledTooBig(_) => format!(
                "The expressions need over {} MiB. Use fewer, or shorter repetitions.",
                Self::MAX_BYTES >> 20
            ),
            _ => "An entry is not a whole regular expression. Close each comment and escape in it."
                .into(),
        })
    }
}

/// Splits at commas, except an escaped one and the one in a repetition such as `{2,3}`.
fn split_patterns(text: &str) -> impl Iterator<Item = &str> {
    let (mut in_braces, mut escaped) = (false, false);
    let is_separator = move |character| {
        let literal = std::mem::take(&mut escaped);
        match character {
            _ if literal => {}
            '\\' => escaped = true,
            '{' | '}' => in_braces = character == '{',
            ',' => return !in_braces,
            _ => {}
        }
        false
    };
    text.split(is_separator).map(str::trim).filter(|pattern| !pattern.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_names_in_any_case() {
        let patterns = Patterns::parse(r"erp\.mara, ERP\.T\d{2,3},A\,B,").unwrap();
        for (name, matches) in [
            ("ERP.MARA", true),
            ("ERP.MARA2", false),
            ("XERP.MARA", false),
            ("ERP.T001", true),
            ("A,B", true),
        ] {
            assert_eq!(patterns.matches(name), matches, "{name}");
        }
    }

    #[test]
    fn ten_thousand_names_are_taken_and_huge_repetitions_are_not() {
        let names: Vec<_> =
            (0..10_000).map(|number| format!("SAPHANADB.ZSALES_ITEM_{number:05}")).collect();
        let patterns = Patterns::parse(&names.join(",")).unwrap();
        assert!(patterns.matches(&names[9_999]) && !patterns.matches("SAPHANADB.ZSALES"));
        assert_eq!(patterns.unmatched(&names[..2]).next(), Some(&*names[2]));
        assert_eq!(
            Patterns::parse(&"x{9000},".repeat(1000)).unwrap_err(),
            "The expressions need over 64 MiB. Use fewer, or shorter repetitions."
        );
    }

    #[test]
    fn a_broken_pattern_is_named_by_its_place() {
        assert_eq!(
            Patterns::parse("A,x)|(y").unwrap_err(),
            "Entry 2 is not a regular expression: unopened group."
        );
    }
}
