//! Connect's `transforms` and `predicates`, for the records of tables.

mod fields;
mod routers;
mod unwrap;

use regex::Regex;
use spile_api::settings::{Definition, Kind, Problem, Properties, SettingType, Settings};
use spile_api::{Error, ErrorKind, Result, settings};

use crate::format::Formatter;
use crate::format::converter::Side;
use crate::format::tree::Message;

pub const PREFIXES: [&str; 2] = ["transforms.", "predicates."];
const CLASSES: &str = "ExtractNewRecordState, RegexRouter, ByLogicalTableRouter, Filter, ValueToKey, and with $Key or $Value \
    InsertField, ReplaceField, MaskField and ExtractField";

settings! {
    pub struct Aliases in "Transforms" {
        /// The names of [Connect's transforms](transforms.md), in their order.
        transforms: Vec<String> = "transforms";
        /// The names of their predicates.
        predicates: Vec<String> = "predicates";
    }
}

settings! {
    struct Common in "Every transform" {
        /// Its class.
        class: String = "type";
        /// The predicate that decides which records it applies to.
        predicate: Option<String> = "predicate";
        /// Whether it applies to the others instead.
        negate: bool = "negate", "false";
    }
}

settings! {
    struct PredicateSettings in "Every predicate" {
        /// `TopicNameMatches`, `HasHeaderKey` or `RecordIsTombstone`.
        class: String = "type";
        /// For `TopicNameMatches`.
        pattern: Option<WholeMatch> = "pattern";
        /// For `HasHeaderKey`.
        header: Option<String> = "name";
    }
}

/// A regular expression that must match a whole name, in its letter case.
#[derive(Clone, Debug)]
pub struct WholeMatch(Regex);

impl SettingType for WholeMatch {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        let whole = Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
        whole
            .map(Self)
            .map_err(|_| "Use a regular expression, without look-around or back-references.".into())
    }
}

enum Predicate {
    Topic(Regex),
    Header(String),
    Tombstone,
}

/// What a transform knows besides its settings.
#[derive(Clone, Copy)]
struct Context<'a> {
    /// Unique in the chain.
    alias: &'a str,
    formatter: Formatter<'a>,
}

trait Transform: Send + Sync {
    fn apply(&self, message: Message, context: Context) -> Result<Option<Message>>;

    fn changes_topics(&self) -> bool {
        false
    }

    /// Whether two rows could end up with one key.
    fn changes_keys(&self) -> bool {
        false
    }

    fn hides_values(&self) -> bool {
        false
    }
}

struct Filter;

impl Transform for Filter {
    fn apply(&self, _: Message, _: Context) -> Result<Option<Message>> {
        Ok(None)
    }
}

struct Step {
    alias: String,
    transform: Box<dyn Transform>,
    /// With the outcome for which the transform applies.
    predicate: Option<(Predicate, bool)>,
}

pub struct Transforms(Vec<Step>);

/// One alias's settings.
struct Block<'a> {
    prefix: String,
    properties: &'a Properties,
    problems: &'a mut Vec<Problem>,
    known: Vec<Definition>,
}

impl Block<'_> {
    fn read<T: Settings>(&mut self) -> Option<T> {
        self.known.extend(T::definitions());
        T::read_under(&self.prefix, self.properties, self.problems)
    }

    fn refuse<T>(&mut self, setting: &str, message: impl Into<String>) -> Option<T> {
        self.problems.push(Problem::new(format!("{}{setting}", self.prefix), message));
        None
    }

    fn refuse_unknown(&mut self) {
        let own = self.properties.keys().filter_map(|name| name.strip_prefix(&self.prefix));
        let unknown: Vec<_> = own
            .filter(|name| self.known.iter().all(|known| known.name != *name))
            .map(|name| Problem::unknown(name, &self.known))
            .collect();
        self.problems.extend(unknown.into_iter().map(|problem| {
            Problem::new(format!("{}{}", self.prefix, problem.setting), problem.message)
        }));
    }

    fn transform(&mut self, class: &str) -> Option<Box<dyn Transform>> {
        let (name, side) = match simple_name(class).split_once('$') {
            Some((name, "Key")) => (name, Some(Side::Key)),
            Some((name, "Value")) => (name, Some(Side::Value)),
            _ => (simple_name(class), None),
        };
        Some(match (name, side) {
            ("Filter", None) => Box::new(Filter),
            ("ExtractNewRecordState", None) => {
                Box::new(unwrap::Unwrap::new(self.read()?, |name| {
                    self.properties.contains_key(&format!("{}{name}", self.prefix))
                }))
            }
            ("RegexRouter", None) => Box::new(self.read::<routers::RegexRouter>()?),
            ("ByLogicalTableRouter", None) => Box::new(self.read::<routers::LogicalRouter>()?),
            ("ValueToKey", None) => Box::new(self.read::<fields::ValueToKey>()?),
            ("InsertField", Some(side)) => Box::new((side, self.read::<fields::Insert>()?)),
            ("ReplaceField", Some(side)) => Box::new((side, self.read::<fields::Replace>()?)),
            ("MaskField", Some(side)) => Box::new((side, self.read::<fields::Mask>()?)),
            ("ExtractField", Some(side)) => Box::new((side, self.read::<fields::Extract>()?)),
            _ => {
                return self.refuse(
                    "type",
                    format!("Spile has {CLASSES}. For anything else use a script."),
                );
            }
        })
    }

    fn predicate(&mut self) -> Option<Predicate> {
        let PredicateSettings { class, pattern, header } = self.read()?;
        self.refuse_unknown();
        match (simple_name(&class), pattern, header) {
            ("TopicNameMatches", Some(pattern), None) => Some(Predicate::Topic(pattern.0)),
            ("HasHeaderKey", None, Some(header)) => Some(Predicate::Header(header)),
            ("RecordIsTombstone", None, None) => Some(Predicate::Tombstone),
            _ => self.refuse("type", "Use TopicNameMatches with a pattern, HasHeaderKey with a name, or RecordIsTombstone."),
        }
    }
}

fn simple_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or_default()
}

impl Transforms {
    /// Those that go under `transforms.NAME.` and `predicates.NAME.`.
    pub fn definitions() -> Vec<Definition> {
        [
            Common::definitions(),
            PredicateSettings::definitions(),
            unwrap::UnwrapSettings::definitions(),
            routers::RegexRouter::definitions(),
            routers::LogicalRouter::definitions(),
            fields::Insert::definitions(),
            fields::Replace::definitions(),
            fields::Mask::definitions(),
            fields::ValueToKey::definitions(),
            fields::Extract::definitions(),
        ]
        .concat()
    }

    /// As in Connect, the settings of an alias that is not listed are left alone.
    pub fn read(properties: &Properties, problems: &mut Vec<Problem>) -> Option<Self> {
        let (aliases, mut steps) = (Aliases::read(properties, problems)?, Vec::new());
        for (alias, place) in aliases.transforms.iter().zip(0..) {
            let mut block = Block {
                prefix: format!("transforms.{alias}."),
                properties,
                problems,
                known: Vec::new(),
            };
            let Some((common, transform)) = block
                .read::<Common>()
                .and_then(|common| Some((common.clone(), block.transform(&common.class)?)))
            else {
                continue;
            };
            block.refuse_unknown();
            let predicate = match common.predicate {
                Some(name) if aliases.predicates.contains(&name) => Block {
                    prefix: format!("predicates.{name}."),
                    properties,
                    problems,
                    known: Vec::new(),
                }
                .predicate(),
                Some(_) => block.refuse("predicate", "List it in predicates."),
                None if simple_name(&common.class) == "Filter" => {
                    block.refuse("predicate", "Without one, this Filter would drop every record.")
                }
                None => None,
            };
            steps.push(Step {
                alias: format!("{alias} ({place})"),
                transform,
                predicate: predicate.map(|predicate| (predicate, !common.negate)),
            });
        }
        Some(Self(steps))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn changes_topics(&self) -> bool {
        self.0.iter().any(|step| step.transform.changes_topics())
    }

    pub fn hides_values(&self) -> bool {
        self.0.iter().any(|step| step.transform.hides_values())
    }

    pub fn changes_keys(&self) -> bool {
        self.0.iter().any(|step| step.transform.changes_keys())
    }

    pub fn apply(&self, mut message: Message, formatter: Formatter) -> Result<Option<Message>> {
        for Step { alias, transform, predicate } in &self.0 {
            let holds = |predicate: &Predicate| match predicate {
                Predicate::Topic(pattern) => pattern.is_match(&message.topic),
                Predicate::Header(wanted) => message.headers.iter().any(|(name, _)| name == wanted),
                Predicate::Tombstone => message.value.is_none(),
            };
            if predicate.as_ref().is_none_or(|(predicate, wanted)| holds(predicate) == *wanted) {
                let outcome = transform.apply(message, Context { alias, formatter });
                let named = |error: Error| {
                    error.during(format!(
                        "The transform {}",
                        alias.rsplit_once(' ').unwrap_or_default().0
                    ))
                };
                let Some(transformed) = outcome.map_err(named)? else { return Ok(None) };
                message = transformed;
            }
        }
        Ok(Some(message))
    }
}

/// It would be so for every record, so it stops the table and makes no dead letters.
fn misfit(cause: String) -> Error {
    Error::new(ErrorKind::Unexpected, cause)
        .remedy("Correct the transform, or give it a predicate. spile try shows what it gets.")
}
