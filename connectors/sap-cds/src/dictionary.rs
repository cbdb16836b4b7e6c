//! Gathers what a view's check asks for: sources from files or from the ABAP dictionary, and
//! tables from HANA's catalog.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use spile_api::{
    Column, ColumnType, Error, ErrorKind, Found, MAX_FOUND, Result, Row, TableId, Value,
};
use spile_hana::layout::Described;
use spile_hana::sql::{Statement, cds};
use spile_hana::{Connection, PageSize, catalog};

use crate::language::{self, Catalog, Known, Report, Table};
use crate::session::Session;
use crate::view::{Parts, View};

const EXTENSIONS: [&str; 4] = ["asddls", "ddls", "ddl", "cds"];
const SOURCE_PATH: &str = "cds.source.path";

/// It remembers all that it has looked up, so a new one is needed to see changes.
#[derive(Default)]
pub struct Dictionary {
    catalogs: BTreeMap<String, Catalog>,
    tables: BTreeMap<TableId, Vec<Described>>,
}

/// HANA's catalog does not show ABAP's type CLNT, but such columns are named alike.
pub fn is_client(column: &Described) -> bool {
    column.length == Some(3)
        && ["MAND", "CLNT", "CLIENT"].iter().any(|part| column.name.contains(part))
}

fn files(path: &Path) -> Result<Catalog> {
    let refuse = |cause: String| Error::new(ErrorKind::Data, cause).about(SOURCE_PATH);
    let mut paths = vec![path.to_owned()];
    if path.is_dir() {
        let entries =
            path.read_dir().map_err(|error| refuse(format!("{}: {error}", path.display())))?;
        // A link could lead out of the folders that the worker's owner has allowed.
        let files =
            entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        paths = files.map(|entry| entry.path()).collect();
        paths.retain(|path| {
            path.extension().is_some_and(|found| {
                EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known))
            })
        });
    }
    let mut catalog = Catalog::new();
    for path in paths {
        let name = path.display().to_string();
        let definition = language::read_file(&path).map_err(|problem| {
            refuse(problem.clone().within(&name).to_string()).remedy(problem.remedy)
        })?;
        if !definition.is_extension() {
            let defined = definition.name.clone();
            if catalog.insert(defined.clone(), Known::Definition(Arc::new(definition))).is_some() {
                return Err(refuse(format!("Two files define {defined}")).remedy("Remove one."));
            }
        }
    }
    Ok(catalog)
}

/// Searches the active entities by name. Their labels are in their sources, which are too many to search.
pub async fn browse(connection: &mut Connection, search: &str) -> Result<Vec<Found>> {
    let mut all = Vec::new();
    for schema in
        connection.query(&cds::dictionary_schemas()).await?.concat().iter().map(Value::to_string)
    {
        let visit = |row: Row| {
            let found = Found {
                table: TableId::new(&schema, row[0].to_string()),
                description: None,
                rows: None,
            };
            if all.len() < MAX_FOUND && found.matches(search) {
                all.push(found);
            }
        };
        connection.scan(&cds::entities(&schema), visit).await?;
    }
    for Found { table, description, .. } in &mut all {
        let source = large_text(connection, &cds::source(&table.schema, &table.table)).await?;
        *description =
            source.and_then(|source| Some(language::parse(&source).ok()?.label()?.into()));
    }
    Ok(all)
}

/// The one large text that a query returns, if it returns a row.
async fn large_text(connection: &mut Connection, query: &Statement) -> Result<Option<String>> {
    let (name, type_name) = (String::new(), "NCLOB".into());
    let column = Column {
        name,
        kind: ColumnType::Text,
        nullable: true,
        type_name,
        length: None,
        default: None,
    };
    let page = connection.page(query, PageSize::of(&[column], 1, 1)).await?;
    Ok(page
        .rows
        .first()
        .map(|row| if row[0] == Value::Null { String::new() } else { row[0].to_string() }))
}

impl Dictionary {
    async fn look_up(&mut self, session: &mut Session, id: TableId) -> Result<()> {
        let connection = &mut session.connection;
        let columns = catalog::describe(connection, &id, &session.config.selection).await?;
        let [sources, _] = cds::dictionary(&id.schema);
        let known = if !columns.is_empty() {
            let mut key: Vec<_> =
                columns.iter().filter(|column| column.key_position.is_some()).collect();
            key.sort_by_key(|column| column.key_position);
            let client = key
                .first()
                .is_some_and(|first| is_client(first))
                .then(|| key.remove(0).name.clone());
            let key = key.iter().map(|column| column.name.clone()).collect();
            Known::Table(Table {
                columns: columns.iter().map(|column| column.name.clone()).collect(),
                key,
                client,
            })
        } else if catalog::table_exists(connection, &sources).await?
            && let Some(source) =
                large_text(connection, &cds::source(&id.schema, &id.table)).await?
        {
            language::parse(&source)
                .map_or_else(Known::Unparsed, |found| Known::Definition(Arc::new(found)))
        } else {
            Known::Absent
        };
        self.catalogs.entry(id.schema.clone()).or_default().insert(id.table.clone(), known);
        self.tables.insert(id, columns);
        Ok(())
    }

    async fn report(&mut self, session: &mut Session, id: &TableId) -> Result<Report> {
        if !self.catalogs.contains_key(&id.schema) {
            let given = session.config.cds.sources.as_ref().map(|path| files(&path.0));
            self.catalogs.insert(id.schema.clone(), given.transpose()?.unwrap_or_default());
        }
        loop {
            let catalog = &self.catalogs[&id.schema];
            let lacking = match catalog.get(&id.table) {
                None => [id.table.clone()].into(),
                Some(Known::Definition(definition)) => {
                    let report = language::check(definition, catalog, &session.config.cds.ignored);
                    if report.assumed_tables.is_empty() {
                        return Ok(report);
                    }
                    report.assumed_tables
                }
                Some(Known::Unparsed(problem)) => {
                    let cause = problem.clone().within(&id.table).to_string();
                    return Err(Error::new(ErrorKind::Data, cause).remedy(&problem.remedy));
                }
                Some(Known::Table(_)) => {
                    return Err(Error::new(ErrorKind::Data, "It is a table")
                        .remedy("Capture it with HanaTriggerConnector."));
                }
                Some(Known::Absent) => {
                    return Err(Error::new(ErrorKind::Busy, "There is no active CDS source of this name").remedy(
                        "Correct the name, grant SELECT on DDDDLSRC and DDLDEPENDENCY, or set cds.source.path.",
                    ));
                }
            };
            for name in lacking {
                self.look_up(session, TableId::new(&id.schema, name)).await?;
            }
        }
    }

    /// The view as it is now, if it can at least be loaded.
    pub async fn view(&mut self, session: &mut Session, id: &TableId) -> Result<Arc<View>> {
        let report = self.report(session, id).await?;
        crate::view::refuse(&report, language::Severity::Fatal)?;
        let generated = TableId::new(&id.schema, &report.sql_view);
        let query = large_text(&mut session.connection, &cds::definition(&generated)).await?;
        let rows = session.connection.query(&cds::columns(&generated)).await?;
        let Some(query) = query.filter(|_| !rows.is_empty()) else {
            return Err(Error::new(ErrorKind::Busy, format!("HANA shows no view {generated}"))
                .remedy("Activate the CDS view, and grant SELECT on that view."));
        };
        let column = |row: &Vec<Value>| Described {
            name: row[0].to_string(),
            position: row[1].as_int().unwrap_or_default(),
            type_name: row[2].to_string(),
            length: row[3].as_int(),
            scale: row[4].as_int(),
            ..Described::default()
        };
        let columns = rows.iter().map(column).collect();
        let mut queries = query.clone();
        for name in &report.sources {
            if let Some(Known::Definition(lower)) = self.catalogs[&id.schema].get(name) {
                let lower = cds::definition(&TableId::new(&id.schema, lower.sql_name()));
                queries.extend(large_text(&mut session.connection, &lower).await?);
            }
        }
        let parts = Parts { id, report, generated, query, queries, columns, tables: &self.tables };
        View::new(&session.config, &session.server.database, parts).map(Arc::new)
    }

    /// The inner error says why the view cannot be captured as the settings ask.
    pub async fn capturable(
        &mut self,
        session: &mut Session,
        id: &TableId,
    ) -> Result<Result<Arc<View>>> {
        Ok(match self.view(session, id).await {
            Err(error) if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Login) => {
                return Err(error);
            }
            Ok(view) if !session.config.only_loads => view.replicable().map(|()| view),
            outcome => outcome,
        })
    }
}
