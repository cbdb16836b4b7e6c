//! What a view's annotations say about its extraction.

use serde::Serialize;
use spile_api::settings::nearest;

use super::annotations::Annotations;
use super::{Definition, Place, Problem, Severity};

const ROOT: &str = "analytics.dataextraction.";
const KNOWN: [&str; 10] = [
    "enabled",
    "delta.changedatacapture.automatic",
    "delta.changedatacapture.mapping",
    "delta.byelement.name",
    "delta.byelement.maxdelayinseconds",
    "delta.byelement.detectdeletedrecords",
    "delta.byelement.ignoredeletionafterdays",
    "filter",
    "alternativekey",
    "partitionby",
];
const OPERATORS: [(&str, &str); 8] = [
    ("EQ", "="),
    ("NOT_EQ", "<>"),
    ("GT", ">"),
    ("GE", ">="),
    ("LT", "<"),
    ("LE", "<="),
    ("BETWEEN", "BETWEEN"),
    ("NOT_BETWEEN", "NOT BETWEEN"),
];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Condition {
    pub element: String,
    /// As SQL spells it.
    pub operator: &'static str,
    /// Two for a range.
    pub values: Vec<String>,
}

/// A change of the table's row concerns the view's rows whose elements equal its columns.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mapping {
    pub table: String,
    pub main: bool,
    pub derived: bool,
    pub columns: Vec<String>,
    pub elements: Vec<String>,
    pub filter: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ByElement {
    pub element: String,
    pub max_delay_seconds: u32,
    pub detects_deletes: bool,
    pub ignore_deletes_after_days: Option<u32>,
}

#[derive(Default)]
pub struct Extraction {
    pub enabled: bool,
    pub automatic: bool,
    pub mappings: Vec<(Mapping, Place)>,
    pub by_element: Option<ByElement>,
    pub filter: Vec<Condition>,
    pub alternative_key: Vec<String>,
    pub ignored: Vec<String>,
    /// The elements that the annotations name, and how grave it is if one is missing.
    pub named: Vec<(String, Place, Severity)>,
    pub problems: Vec<Problem>,
}

impl Definition {
    /// Whether its annotations ask for extraction at all.
    pub fn wants_extraction(&self) -> bool {
        Extraction::of(self).enabled
    }
}

impl Extraction {
    pub fn of(definition: &Definition) -> Self {
        let all = &definition.annotations;
        let path = |name: &str| format!("{ROOT}{name}");
        let intended = all.is_on("dataintegration.deltareplication.intended");
        let mut this = Self {
            enabled: intended || all.is_on(&path("enabled")),
            automatic: intended || all.is_on(&path("delta.changedatacapture.automatic")),
            alternative_key: all.names(&path("alternativekey")),
            ignored: all.names("dataintegration.deltareplication.ignoreddatasources"),
            ..Self::default()
        };
        this.ignored.retain(|_| intended);
        for (name, entry) in all.entries() {
            if let Some(name) = name.strip_prefix(ROOT).filter(|name| !KNOWN.contains(name)) {
                let message = format!("dataExtraction has no {name}");
                let meant = nearest(name, KNOWN.into_iter()).unwrap_or_default();
                this.problems.push(
                    Problem::new(Severity::Warning, "annotation", entry.at, message)
                        .remedy(format!("Did you mean {meant}?")),
                );
            }
        }
        if let Some(entry) = all.get(&path("alternativekey")) {
            let names = this.alternative_key.iter();
            this.named.extend(names.map(|name| (name.clone(), entry.at, Severity::Fatal)));
        }
        for (record, at) in all.records(&path("filter")) {
            if let Some(condition) = this.condition(record, at, "viewelement", Severity::Fatal) {
                this.named.push((condition.element.clone(), at, Severity::Fatal));
                this.filter.push(condition);
            }
        }
        for (record, at) in all.records(&path("delta.changedatacapture.mapping")) {
            this.mapping(record, at);
        }
        let by_element = |name: &str| path(&format!("delta.byelement.{name}"));
        if let Some((element, entry)) =
            all.names(&by_element("name")).pop().zip(all.get(&by_element("name")))
        {
            this.named.push((element.clone(), entry.at, Severity::Error));
            this.by_element = Some(ByElement {
                element,
                max_delay_seconds: this
                    .number(all, &by_element("maxdelayinseconds"))
                    .unwrap_or(1800),
                detects_deletes: all.is_on(&by_element("detectdeletedrecords")),
                ignore_deletes_after_days: this.number(all, &by_element("ignoredeletionafterdays")),
            });
        }
        this
    }

    fn refuse(&mut self, severity: Severity, at: Place, message: &str, remedy: &str) {
        self.problems.push(Problem::new(severity, "annotation", at, message).remedy(remedy));
    }

    fn number(&mut self, all: &Annotations, path: &str) -> Option<u32> {
        let entry = all.get(path)?;
        let number = entry.text()?.parse().ok();
        if number.is_none() {
            self.refuse(Severity::Error, entry.at, "This is no whole number", "Use 0 or more.");
        }
        number
    }

    fn condition(
        &mut self,
        record: &Annotations,
        at: Place,
        subject: &str,
        severity: Severity,
    ) -> Option<Condition> {
        let read = || {
            let word = record.text("operator").unwrap_or("EQ");
            let (_, operator) = OPERATORS.into_iter().find(|(name, _)| *name == word)?;
            let bounds = &["value", "highvalue"][..1 + usize::from(word.ends_with("BETWEEN"))];
            let values = bounds.iter().map(|bound| record.text(bound).map(String::from));
            let values = values.collect::<Option<_>>()?;
            Some(Condition { element: record.names(subject).pop()?, operator, values })
        };
        let condition = read();
        if condition.is_none() {
            let remedy = "Give it an element, a value, for a range a highValue, and one of the operators \
                          #EQ, #NOT_EQ, #GT, #GE, #LT, #LE, #BETWEEN and #NOT_BETWEEN.";
            self.refuse(severity, at, "This filter is incomplete", remedy);
        }
        condition
    }

    fn mapping(&mut self, record: &Annotations, at: Place) {
        let filter = record.records("filter");
        let filter = filter
            .filter_map(|(record, at)| self.condition(record, at, "tableelement", Severity::Error));
        let mapping = Mapping {
            filter: filter.collect(),
            table: record.names("table").pop().unwrap_or_default(),
            main: record.text("role") == Some("MAIN"),
            derived: false,
            columns: record.names("tableelement"),
            elements: record.names("viewelement"),
        };
        if !mapping.main && record.text("role") != Some("LEFT_OUTER_TO_ONE_JOIN") {
            let remedy = "Use role: #MAIN or role: #LEFT_OUTER_TO_ONE_JOIN.";
            self.refuse(Severity::Error, at, "This mapping has no known role", remedy);
        }
        if mapping.table.is_empty()
            || mapping.columns.is_empty()
            || mapping.columns.len() != mapping.elements.len()
        {
            let remedy = "Name a table, and one viewElement for each tableElement.";
            self.refuse(Severity::Error, at, "This mapping is incomplete", remedy);
        }
        self.named.extend(mapping.elements.iter().map(|name| (name.clone(), at, Severity::Error)));
        self.mappings.push((mapping, at));
    }
}
