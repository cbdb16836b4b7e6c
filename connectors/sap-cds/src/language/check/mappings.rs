//! Confirms a view's declared mappings, and derives those that it leaves out.

use super::Check;
use crate::language::lineage::{Column, Id};
use crate::language::{Known, Mapping, Place, Problem, Severity};

impl Check<'_> {
    /// At the place where a table is used.
    fn add_at(
        &mut self,
        table: Id,
        severity: Severity,
        code: &'static str,
        message: String,
        remedy: &str,
    ) {
        let (source, at) = self.lineage.instances[table].used;
        self.report
            .problems
            .push(Problem::new(severity, code, at, message).remedy(remedy).within(source));
    }

    pub(super) fn mappings(&mut self) -> Vec<Mapping> {
        let (declared, lineage) = (&self.extraction.mappings, self.lineage);
        if let Some((_, at)) = declared.first()
            && declared.iter().filter(|(mapping, _)| mapping.main).count() != 1
        {
            let message = "Exactly one table must have the role #MAIN".into();
            self.add(
                Severity::Error,
                "main-role",
                *at,
                message,
                "Give it to the table whose key is the view's.",
            );
        }
        declared.iter().for_each(|(mapping, at)| self.declared(mapping, *at));
        let mut mappings: Vec<_> = declared.iter().map(|(mapping, _)| mapping.clone()).collect();
        let hides_tables =
            mappings.iter().any(|mapping| !self.report.sources.contains(&mapping.table));
        for (rank, id) in lineage.tables().into_iter().enumerate() {
            let (name, is_known) =
                (lineage.instances[id].name, lineage.instances[id].table.is_some());
            let own = || declared.iter().filter(|(mapping, _)| mapping.table == name);
            let is_confirmed = |(mapping, _): &(Mapping, Place)| {
                let mut pairs = mapping.columns.iter().zip(&mapping.elements);
                pairs.all(|(column, element)| {
                    lineage.elements_for(id, column).contains(&element.as_str())
                })
            };
            if rank > 0 && self.is_ignored(id) {
                continue;
            }
            if rank > 0 {
                self.cardinality(id);
            }
            if own().any(is_confirmed) {
                continue;
            } else if own().next().is_none() && hides_tables && !is_known {
                let message =
                    format!("{name} is taken for a view on the mapped tables, and is not checked");
                self.add_at(id, Severity::Warning, "unchecked", message, "Give its source too.");
                continue;
            }
            let is_main = rank == 0 && declared.is_empty();
            let may_be_null = |(mapping, _): &(Mapping, Place)| {
                lineage.elements.iter().any(|(name, shown)| {
                    mapping.elements.iter().any(|element| element == name)
                        && shown
                            .as_ref()
                            .is_some_and(|(source, _)| lineage.may_be_null_for(id, *source))
                })
            };
            match (self.derive(id, is_main), own().find(|mapping| !may_be_null(mapping))) {
                (Some(derived), _) => {
                    self.key_coverage(&derived, None, id);
                    if !mappings.contains(&derived) {
                        mappings.push(derived);
                    }
                }
                (None, Some((_, at))) => {
                    let message =
                        format!("Spile cannot confirm that these elements hold the key of {name}");
                    self.add(
                        Severity::Warning,
                        "unconfirmed",
                        *at,
                        message,
                        "Make sure of it: otherwise its changes are missed.",
                    );
                }
                (None, None) if is_main => {
                    let message = format!("No key element shows a key column of {name} unchanged");
                    self.add(
                        Severity::Error,
                        "unmapped-key",
                        self.key_at,
                        message,
                        "Make that table's key the view's, or write a mapping.",
                    );
                }
                (None, None) => {
                    let message = format!(
                        "No element holds the key of {name}, so its changes cannot be traced"
                    );
                    let remedy = "Add the columns of its join as elements, or do without its changes by cds.ignored.tables.";
                    self.add_at(id, Severity::Error, "unmapped-table", message, remedy);
                }
            }
        }
        mappings
            .retain(|mapping| mapping.main || !self.extraction.ignored.contains(&mapping.table));
        mappings
    }

    fn is_ignored(&self, id: Id) -> bool {
        let instance = &self.lineage.instances[id];
        self.extraction.ignored.iter().any(|name| name == instance.name)
    }

    fn declared(&mut self, mapping: &Mapping, at: Place) {
        let name = &mapping.table;
        let remedy = "Name a table that the view reads, with its key columns.";
        let problem = match self.catalog.get(name) {
            Some(Known::Table(table)) => {
                let is_key = |column: &&String| {
                    table.key.contains(column) || table.client.as_ref() == Some(column)
                };
                let stray = mapping.columns.iter().find(|column| !is_key(column));
                stray.map(|column| format!("{column} is no key column of {name}"))
            }
            Some(Known::Absent) => Some(format!("Spile can see no table {name}")),
            Some(_) => Some(format!("{name} is a view")),
            None => {
                self.report.assumed_tables.insert(name.clone());
                None
            }
        };
        match problem {
            Some(message) => self.add(Severity::Error, "mapped-table", at, message, remedy),
            None => {
                let is_named = |id: &Id| self.lineage.instances[*id].name == name;
                let id = self.lineage.tables().into_iter().find(is_named);
                self.key_coverage(mapping, Some(at), id.unwrap_or(0));
            }
        }
    }

    fn derive(&self, id: Id, main: bool) -> Option<Mapping> {
        let (lineage, key) = (self.lineage, &self.report.key);
        let columns = match lineage.instances[id].table {
            Some(table) => table.key.iter().map(String::as_str).collect(),
            None => lineage.columns_of(id, !main),
        };
        let pair = |column: &str| {
            let elements = lineage.elements_for(id, column);
            let mut usable =
                elements.into_iter().filter(|name| !main || key.iter().any(|key| key == name));
            Some((column.to_owned(), usable.next()?.to_owned()))
        };
        let (columns, elements): (Vec<_>, _) = columns.into_iter().filter_map(pair).unzip();
        let table = lineage.instances[id].name.into();
        (!columns.is_empty()).then_some(Mapping {
            table,
            main,
            derived: true,
            columns,
            elements,
            filter: Vec::new(),
        })
    }

    fn key_coverage(&mut self, mapping: &Mapping, at: Option<Place>, id: Id) {
        let (name, key) = (&mapping.table, self.report.key.clone());
        let table = match self.catalog.get(name) {
            Some(Known::Table(table)) => Some(table),
            _ => None,
        };
        let is_fixed = |column: &String| {
            let filters: Vec<_> =
                mapping.filter.iter().filter(|filter| filter.element == *column).collect();
            matches!(filters[..], [only] if only.operator == "=")
                || self.lineage.fixed.contains(&(id, column.clone()))
        };
        let lacking = table.iter().flat_map(|table| &table.key);
        let lacking: Vec<_> = lacking
            .filter(|column| !mapping.columns.contains(column) && !is_fixed(column))
            .cloned()
            .collect();
        let lacking = lacking.join(", ");
        if !mapping.main {
            if !lacking.is_empty() {
                let message = format!(
                    "The mapping of {name} lacks {lacking}, so more rows are read than have changed"
                );
                self.add_at(
                    id,
                    Severity::Warning,
                    "partial-key",
                    message,
                    "Add them as elements, if that is too slow.",
                );
            }
            return;
        }
        let (at, remedy) = (
            at.unwrap_or(self.key_at),
            "Make the main table's key the view's, or name it in dataExtraction.alternativeKey.",
        );
        if !lacking.is_empty() {
            self.add(
                Severity::Error,
                "unmapped-key",
                at,
                format!("No key element holds {lacking} of the key of {name}"),
                remedy,
            );
        }
        if let Some(stray) = mapping.elements.iter().find(|element| !key.contains(element)) {
            // With a key from a joined table, as in a header with its items, rows can still differ.
            let is_joined = |(element, column): &(&str, Option<Column>)| {
                key.iter().any(|key| key == element)
                    && column.as_ref().is_some_and(|(other, _)| id > 0 && *other != id)
            };
            let severity = if self.lineage.elements.iter().any(is_joined) {
                Severity::Warning
            } else {
                Severity::Error
            };
            return self.add(
                severity,
                "unmapped-key",
                at,
                format!("{stray} holds the key of {name}, but is no key element"),
                remedy,
            );
        }
        let clients = table
            .and_then(|table| table.client.as_ref())
            .map(|client| self.lineage.elements_for(id, client));
        let is_client = |element: &String| clients.iter().flatten().any(|client| client == element);
        if let Some(extra) =
            key.iter().find(|element| !mapping.elements.contains(element) && !is_client(element))
        {
            let message = format!(
                "The key element {extra} is not part of the key of {name}, so its change is a delete and a create"
            );
            self.add(Severity::Warning, "wider-key", at, message, remedy);
        }
    }

    /// A join that names no cardinality is to-one if it ties down its table's whole key.
    fn cardinality(&mut self, id: Id) {
        let instance = &self.lineage.instances[id];
        let Some(table) = instance.table.filter(|_| instance.unbounded) else { return };
        let joined = self.lineage.columns_of(id, true);
        let is_tied = |column: &&String| {
            joined.contains(&column.as_str())
                || self.lineage.fixed.contains(&(id, (*column).clone()))
        };
        if let Some(free) = table.key.iter().find(|column| !is_tied(column)) {
            let message =
                format!("The join leaves {free} of {} open, so it may be to-many", instance.name);
            let remedy = "Join on the whole key, or if there is never more than one row, write LEFT OUTER TO ONE JOIN.";
            let severity = if self.extraction.mappings.is_empty() {
                Severity::Error
            } else {
                Severity::Warning
            };
            self.add_at(id, severity, "to-many", message, remedy);
        }
    }
}
