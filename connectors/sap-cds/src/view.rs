//! A CDS view as it stands in one database: its columns, its clients and the ways to its rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;
use spile_api::{Error, ErrorKind, Result, Row, Schema, TableId, Tag, Value};
use spile_hana::catalog::digest;
use spile_hana::layout::{Described, Layout};
use spile_hana::sql::cds;
use spile_hana::types;

use crate::dictionary::is_client;
use crate::language::{Condition, Delta, Mapping, Report, Severity};
use crate::session::{DATE_VARIABLE, LANGUAGE_VARIABLE};
use crate::settings::{CLIENT_VARIABLES, CLIENTS, Config};
use crate::watermark::Watermark;

/// A mapping, in terms of columns.
pub struct Route {
    pub table: TableId,
    /// Of the table.
    pub columns: Vec<String>,
    /// The view's columns that hold their values.
    pub elements: Vec<usize>,
    /// Whether those and the client are the view's key. If not, the row store finds rows by a tag.
    pub by_key: bool,
    /// The table's client column, if it is sure to hold the view's client.
    pub client: Option<String>,
}

pub struct View {
    pub report: Report,
    /// Under the CDS name.
    pub schema: Arc<Schema>,
    /// The same under the generated view's name.
    pub layout: Layout,
    /// The main table, with its key in the order of the view's.
    pub stand_in: Option<Layout>,
    /// One read sees one of them. `None` for a view that all clients share.
    pub clients: Vec<Option<String>>,
    pub client_column: Option<usize>,
    pub routes: Vec<Route>,
    pub watermark: Option<Watermark>,
    /// Changes with whatever decides which rows it has, and how they are found.
    pub digest: String,
    pub key_digest: String,
    /// Each with its remedy.
    pub warnings: Vec<(String, String)>,
}

pub struct Parts<'a> {
    pub id: &'a TableId,
    pub report: Report,
    pub generated: TableId,
    pub query: String,
    /// With those of the views below it, as far as the user sees them.
    pub queries: String,
    pub columns: Vec<Described>,
    pub tables: &'a BTreeMap<TableId, Vec<Described>>,
}

/// Fails with the problems that are at least this grave.
pub fn refuse(report: &Report, severity: Severity) -> Result<()> {
    let (causes, remedies): (Vec<_>, Vec<_>) = report
        .worse_than(severity)
        .take(5)
        .map(|problem| (problem.to_string(), problem.remedy.as_str()))
        .unzip();
    match causes.is_empty() {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::Data, causes.join(". ")).remedy(remedies.join(" "))),
    }
}

pub fn ambiguous_key() -> Error {
    Error::new(ErrorKind::Data, "The view's key does not tell its rows apart")
        .remedy("Correct the join that finds several rows, or the key, then resume the view.")
}

fn lacks(element: &str) -> Error {
    Error::new(
        ErrorKind::Data,
        format!("The element {element} is needed, but is excluded or not in the generated view"),
    )
    .remedy("Let the column lists keep it, and use the source that is active in this system.")
}

/// A variable that is not set makes conditions false without any error.
fn ensure_variables(config: &Config, query: &str, has_client: bool) -> Result<()> {
    let query = query.to_uppercase();
    let arguments =
        query.split("SESSION_CONTEXT").skip(1).filter_map(|rest| rest.split('\'').nth(1));
    for name in arguments {
        if CLIENT_VARIABLES.contains(&name) && !has_client {
            return Err(needs_clients());
        }
        let is_set = CLIENT_VARIABLES.contains(&name)
            || [LANGUAGE_VARIABLE, DATE_VARIABLE].contains(&name)
            || config.cds.variables.0.contains_key(name);
        if !is_set {
            return Err(Error::new(
                ErrorKind::Data,
                format!("The view reads the session variable {name}"),
            )
            .remedy("Give it a value in cds.session.variables.")
            .about("cds.session.variables"));
        }
    }
    Ok(())
}

fn needs_clients() -> Error {
    Error::new(ErrorKind::Data, "The view depends on the client")
        .remedy(format!("List the clients to capture in {CLIENTS}."))
        .about(CLIENTS)
}

fn key_of(table: &[Described]) -> impl Iterator<Item = &Described> {
    table.iter().filter(|column| column.key_position.is_some())
}

fn client_of(table: &[Described]) -> Option<&Described> {
    key_of(table).find(|column| column.key_position == Some(1) && is_client(column))
}

impl View {
    pub fn new(config: &Config, database: &str, parts: Parts) -> Result<Self> {
        let Parts { id, report, generated, query, queries, mut columns, tables } = parts;
        let table =
            |name: &str| tables.get(&TableId::new(&id.schema, name)).map_or(&[][..], Vec::as_slice);
        let client =
            columns.first().filter(|first| is_client(first)).map(|first| first.name.clone());
        let depends = client.is_some()
            || queries.contains(CLIENT_VARIABLES[0])
            || report.sources.iter().any(|name| client_of(table(name)).is_some());
        let clients = match &config.clients[..] {
            _ if !depends => vec![None],
            [] => return Err(needs_clients()),
            [_, _, ..] if client.is_none() => {
                return Err(Error::new(
                    ErrorKind::Data,
                    "The view has no client column to keep several clients apart",
                )
                .remedy("Use one connector for each client.")
                .about(CLIENTS));
            }
            clients => clients.iter().cloned().map(Some).collect(),
        };
        ensure_variables(config, &queries, depends)?;

        let key: Vec<_> = client.iter().chain(&report.key).collect();
        if let Some(name) =
            key.iter().find(|name| columns.iter().all(|column| column.name != ***name))
        {
            return Err(lacks(name));
        }
        for column in &mut columns {
            column.key_position =
                key.iter().position(|name| **name == column.name).map(|index| index as i64 + 1);
            column.nullable = column.key_position.is_none();
        }
        let mut warnings: Vec<_> = report
            .problems
            .iter()
            .filter(|problem| problem.severity == Severity::Warning)
            .map(|problem| (problem.to_string(), problem.remedy.clone()))
            .collect();
        let is_added = |column: &&Described| {
            column.key_position.is_none() && !report.elements.contains(&column.name)
        };
        if let (Some(added), Delta::Mappings(_)) = (columns.iter().find(is_added), &report.delta) {
            warnings.push((
                format!("{} comes from an extension, and a table that only the extension reads gets no triggers", added.name),
                "If it reads one, move the element into a view of your own.".into(),
            ));
        }
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let ddl = cds::create_view(id, &names, &query);
        let mut layout = Layout::new(database, id, columns, &config.selection)?;
        let schema = Arc::new(Schema { ddl, ..(*layout.schema).clone() });
        layout.schema = Arc::new(Schema { id: generated, ..(*schema).clone() });

        let index = |name: &String| {
            layout.columns.iter().position(|column| column.name == *name).ok_or_else(|| lacks(name))
        };
        let client_column = client.as_ref().map(index).transpose()?;
        report.filter.iter().try_for_each(|condition| index(&condition.element).map(drop))?;
        let (mut routes, mut watermark, mut stand_in) = (Vec::new(), None, None);
        match &report.delta {
            _ if !report.delivers_deltas() => {}
            Delta::None => {}
            Delta::ByElement(by) => {
                watermark = Some(Watermark::new(by, index(&by.element)?, &schema)?)
            }
            Delta::Mappings(mappings) => {
                for mapping in mappings {
                    let elements: Vec<_> =
                        mapping.elements.iter().map(index).collect::<Result<_>>()?;
                    let covered: BTreeSet<_> = elements.iter().chain(&client_column).collect();
                    let own_client = client_of(table(&mapping.table)).filter(|_| mapping.main);
                    let route = Route {
                        table: TableId::new(&id.schema, &mapping.table),
                        columns: mapping.columns.clone(),
                        by_key: covered == schema.key.iter().collect(),
                        client: own_client.map(|column| column.name.clone()),
                        elements,
                    };
                    if mapping.main {
                        stand_in =
                            Self::stand_in(config, &schema, &route, mapping, table(&mapping.table));
                    }
                    routes.push(route);
                }
            }
        }
        let key_digest = spile_hana::catalog::key_digest(&schema);
        let columns: Vec<_> =
            schema.columns.iter().map(|column| (&column.name, column.type_expression())).collect();
        let lookups: Vec<_> =
            routes.iter().map(|route| (&route.table, &route.columns, &route.elements)).collect();
        let conditions = report
            .filter
            .iter()
            .map(|condition| (&condition.element, condition.operator, &condition.values));
        let (language, variables) = (&config.cds.language.0, &config.cds.variables.0);
        let digest = hex::encode(digest(&json!([
            schema.ddl,
            columns,
            key_digest,
            lookups,
            watermark.as_ref().map(|watermark| watermark.column),
            conditions.collect::<Vec<_>>(),
            report.fingerprint,
            clients,
            language,
            variables
        ])));
        Ok(Self {
            report,
            schema,
            layout,
            stand_in,
            clients,
            client_column,
            routes,
            watermark,
            digest,
            key_digest,
            warnings,
        })
    }

    /// A view cannot be sampled, but a table whose key has the same values can.
    fn stand_in(
        config: &Config,
        schema: &Schema,
        route: &Route,
        mapping: &Mapping,
        table: &[Described],
    ) -> Option<Layout> {
        let column = |(place, index): (usize, &usize)| {
            let mapped = route.elements.iter().position(|element| element == index);
            let name = mapped
                .map(|at| &mapping.columns[at])
                .or(route.client.as_ref().filter(|_| route.by_key))?;
            let column = key_of(table).find(|column| column.name == *name)?;
            (types::column(column)?.kind == schema.columns[*index].kind)
                .then(|| Described { key_position: Some(place as i64), ..column.clone() })
        };
        let columns = schema.key.iter().enumerate().map(column).collect::<Option<_>>()?;
        Layout::new(&schema.database, &route.table, columns, &config.selection).ok()
    }

    pub fn replicable(&self) -> Result<()> {
        refuse(&self.report, Severity::Error)
    }

    /// SAP never checks a key or a cardinality against the data. `rows` are in key order.
    pub fn ensure_unique<'a>(&self, rows: impl Iterator<Item = &'a Row> + Clone) -> Result<()> {
        let same_key = |(row, next): &(&Row, &Row)| {
            self.schema.key.iter().all(|&index| row[index] == next[index])
        };
        match rows.clone().zip(rows.skip(1)).find(|pair| same_key(pair) && pair.0 != pair.1) {
            Some((row, _)) => Err(ambiguous_key().during(self.schema.describe_key(row))),
            None => Ok(()),
        }
    }

    /// Those that need triggers.
    pub fn tables(&self) -> BTreeSet<TableId> {
        self.routes.iter().map(|route| route.table.clone()).collect()
    }

    /// What picks one client's extracted rows, among those that meet `further`.
    pub fn condition(&self, client: Option<&str>, further: Option<String>) -> Option<String> {
        let mut conditions = Vec::from_iter(further);
        let client = self.client_column.zip(client);
        conditions.extend(client.map(|(index, client)| {
            cds::comparison(&self.schema.columns[index].name, "=", &[client])
        }));
        // As in ABAP's ranges: a row meets any of an element's conditions, and all of its exclusions.
        let mut alternatives = BTreeMap::<_, Vec<_>>::new();
        for Condition { element, operator, values } in &self.report.filter {
            let comparison = cds::comparison(element, operator, values);
            match *operator {
                "<>" | "NOT BETWEEN" => conditions.push(comparison),
                _ => alternatives.entry(element).or_default().push(comparison),
            }
        }
        cds::all(conditions.into_iter().chain(alternatives.into_values().map(cds::any)))
    }

    /// Values of these columns as HANA takes them. `None` if one is NULL or cannot be sent.
    pub fn tuple<'a>(
        &self,
        columns: &[usize],
        values: impl Iterator<Item = &'a Value>,
    ) -> Option<Vec<String>> {
        let parameter =
            |(&index, value): (&usize, _)| types::parameter(value, self.schema.columns[index].kind);
        columns.iter().zip(values).map(parameter).collect()
    }

    /// What the row store is to find the row by, once it can no longer be found in the view.
    pub fn tags(&self, client: Option<&str>, row: &Row) -> Vec<Tag> {
        let tag = |(group, route): (usize, &Route)| {
            let tuple =
                self.tuple(&route.elements, route.elements.iter().map(|&index| &row[index]))?;
            Some(Tag { group: group as i64, number: tag_number(client, &tuple), weight: 0 })
        };
        let routed = self.routes.iter().enumerate().filter(|(_, route)| !route.by_key);
        routed
            .filter_map(tag)
            .chain(self.watermark.as_ref().and_then(|watermark| watermark.tag(row)))
            .collect()
    }
}

/// Row stores keep it. Two tuples that share one only cause needless reads.
pub fn tag_number(client: Option<&str>, tuple: &[String]) -> i64 {
    (u64::from_le_bytes(digest(&json!([client, tuple]))) >> 2) as i64
}
