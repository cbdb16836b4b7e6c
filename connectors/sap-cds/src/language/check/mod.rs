//! Decides whether a view can deliver deltas, and how.

mod mappings;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::extraction::Extraction;
use super::lineage::Lineage;
use super::{ByElement, Catalog, Condition, Definition, Known, Mapping, Place, Problem, Severity};

/// HANA takes only so many parameters.
const MAX_KEY_ELEMENTS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Delta {
    #[default]
    None,
    Mappings(Vec<Mapping>),
    ByElement(ByElement),
}

/// The column that an element shows unchanged.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub table: String,
    /// Tells apart the uses of one table.
    pub instance: usize,
    pub column: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub view: String,
    pub sql_view: String,
    pub key: Vec<String>,
    pub delta: Delta,
    pub filter: Vec<Condition>,
    /// The gravest first.
    pub problems: Vec<Problem>,
    /// The sources that the catalog lacks, and that were taken for tables.
    pub assumed_tables: BTreeSet<String>,
    /// Every table and view that it reads.
    #[serde(skip)]
    pub sources: BTreeSet<String>,
    #[serde(skip)]
    pub elements: Vec<String>,
    #[serde(skip)]
    pub origins: BTreeMap<String, Origin>,
    /// Changes with the queries of the views that it reads.
    #[serde(skip)]
    pub fingerprint: Vec<[u8; 8]>,
}

impl Report {
    /// The problems that are at least this grave.
    pub fn worse_than(&self, severity: Severity) -> impl Iterator<Item = &Problem> {
        self.problems.iter().filter(move |problem| problem.severity <= severity)
    }

    pub fn delivers_deltas(&self) -> bool {
        self.worse_than(Severity::Error).next().is_none()
    }
}

/// Changes in the `ignored` tables are not wanted.
pub fn check(definition: &Definition, catalog: &Catalog, ignored: &[String]) -> Report {
    let mut report = Report {
        view: definition.name.clone(),
        sql_view: definition.sql_name(),
        ..Report::default()
    };
    let select = match &definition.select {
        Ok(select) => select,
        Err(problem) => {
            report.problems.push(problem.clone().within(&definition.name));
            return report;
        }
    };
    let (mut extraction, lineage) =
        (Extraction::of(definition), Lineage::of(definition, select, catalog));
    extraction.ignored.extend(ignored.iter().map(|name| name.to_uppercase()));
    report.sources = lineage.instances[1..].iter().map(|source| source.name.into()).collect();
    report.assumed_tables = report.sources.clone();
    report.assumed_tables.retain(|name| !catalog.contains_key(name));
    let fingerprint = |name| match catalog.get(name)? {
        Known::Definition(definition) => Some(definition.fingerprint),
        _ => None,
    };
    report.fingerprint = report.sources.iter().filter_map(fingerprint).collect();
    report.elements = lineage.elements.iter().map(|(name, _)| name.to_string()).collect();
    for (name, shown) in &lineage.elements {
        if let Some((instance, column)) = shown.clone() {
            let table = lineage.instances[instance].name.into();
            report.origins.insert(name.to_string(), Origin { table, instance, column });
        }
    }
    report.filter = extraction.filter.clone();
    let keys = || select.elements.iter().filter(|element| element.is_key);
    report.key = match extraction.alternative_key.is_empty() {
        true => keys().map(|element| element.name.clone()).collect(),
        false => extraction.alternative_key.clone(),
    };
    let key_at = keys().next().map_or(definition.at, |element| element.at);
    let mut check = Check { extraction: &extraction, lineage: &lineage, catalog, key_at, report };
    check.annotations(definition.at, select.takes_all);
    let Check { mut report, .. } = check;
    report.problems.sort();
    report.problems.dedup();
    report
}

struct Check<'a> {
    extraction: &'a Extraction,
    lineage: &'a Lineage<'a>,
    catalog: &'a Catalog,
    key_at: Place,
    report: Report,
}

impl Check<'_> {
    fn add(
        &mut self,
        severity: Severity,
        code: &'static str,
        at: Place,
        message: String,
        remedy: &str,
    ) {
        let problem = Problem::new(severity, code, at, message).remedy(remedy);
        self.report.problems.push(problem.within(&self.report.view));
    }

    fn annotations(&mut self, at: Place, has_unknown_elements: bool) {
        let (extraction, view) = (self.extraction, self.report.view.clone());
        self.report
            .problems
            .extend(extraction.problems.iter().map(|problem| problem.clone().within(&view)));
        if !extraction.enabled {
            let remedy = "Add @Analytics.dataExtraction.enabled: true.";
            self.add(
                Severity::Fatal,
                "not-enabled",
                at,
                "Extraction is not enabled".into(),
                remedy,
            );
        }
        if !(1..=MAX_KEY_ELEMENTS).contains(&self.report.key.len()) {
            let message = format!("The view needs 1 to {MAX_KEY_ELEMENTS} key elements");
            let remedy =
                "Mark the main table's key with KEY, or name it in dataExtraction.alternativeKey.";
            self.add(Severity::Fatal, "no-key", at, message, remedy);
        }
        for (name, at, severity) in &extraction.named {
            if !has_unknown_elements && !self.report.elements.contains(name) {
                let message = format!("The view has no element {name}");
                self.add(*severity, "unknown-element", *at, message, "Use the name after AS.");
            }
        }
        if extraction.automatic || !extraction.mappings.is_empty() {
            self.report.problems.extend(self.lineage.problems.iter().cloned());
            // Mappings would only add noise about a view that cannot have any.
            if self.lineage.problems.iter().all(|problem| problem.severity == Severity::Warning) {
                self.report.delta = Delta::Mappings(self.mappings());
            }
        } else if let Some(by_element) = &extraction.by_element {
            self.report.delta = Delta::ByElement(by_element.clone());
        } else {
            self.report.problems.extend(self.lineage.problems.iter().cloned());
            let remedy = "Add @Analytics.dataExtraction.delta.changeDataCapture.automatic: true, \
                          or only load it, with snapshot.mode=initial_only.";
            self.add(
                Severity::Error,
                "no-delta",
                at,
                "No annotation asks for deltas".into(),
                remedy,
            );
        }
    }
}
