//! Reads the ABAP dictionary, as far as the user may.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use spile_api::{ErrorKind, FieldNotes, Found, MAX_FOUND, Notes, Result, Row, TableId, Value};

use crate::sql::dictionary::{self as queries, Part};
use crate::sql::{self, Statement};
use crate::{Connection, catalog};

/// A survey is reused for this many times as long as it took. Tables that start together so
/// share one, and a new grant still shows soon.
const SURVEY_LIFE: u32 = 20;
const MAX_SEARCH_WORDS: usize = 16;

/// What holds for all tables of a schema.
pub(crate) struct Survey {
    schema: String,
    readable: Vec<Part>,
    currency_places: Option<BTreeMap<String, u8>>,
    expires: Instant,
}

/// The catalog may show a table that the user cannot read.
async fn query_if_allowed(
    connection: &mut Connection,
    statement: &Statement,
) -> Result<Option<Vec<Row>>> {
    match connection.query(statement).await {
        Err(error) if error.kind == ErrorKind::Denied => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn text(value: &Value) -> &str {
    value.as_text().unwrap_or_default().trim_end()
}

/// English, then German, in which SAP writes its texts, then any.
fn language_rank(language: &str) -> (bool, bool, &str) {
    (language != "E", language != "D", language)
}

impl Survey {
    async fn of(connection: &mut Connection, schema: &str) -> Result<Self> {
        let (started, mut readable, mut currency_places) = (Instant::now(), Vec::new(), None);
        let columns = connection.query(&queries::parts(schema)).await?;
        for part in Part::ALL {
            if columns.iter().any(|row| [text(&row[0]), text(&row[1])] == part.names())
                && query_if_allowed(connection, &queries::probe(schema, part)).await?.is_some()
            {
                readable.push(part);
            }
        }
        if readable.contains(&Part::Currencies) {
            let places = |row: &Row| Some((text(&row[0]).into(), row[1].to_string().parse().ok()?));
            let rows = connection.query(&queries::currencies(schema)).await?;
            currency_places = rows.iter().map(places).collect();
        }
        let expires = Instant::now() + started.elapsed() * SURVEY_LIFE;
        Ok(Self { schema: schema.into(), readable, currency_places, expires })
    }
}

impl Connection {
    /// `None` if the user can read no DD03L in the table's schema, or that does not list it.
    pub async fn notes(&mut self, table: &TableId) -> Result<Option<Notes>> {
        let holds =
            |survey: &Survey| survey.schema == table.schema && Instant::now() < survey.expires;
        let survey = match self.survey.take().filter(holds) {
            Some(survey) => survey,
            None => Survey::of(self, &table.schema).await?,
        };
        let Survey { readable, currency_places, .. } = self.survey.insert(survey);
        if !readable.contains(&Part::Fields) {
            return Ok(None);
        }
        let (statement, currency_places) =
            (queries::entries(table, readable), currency_places.clone());
        let notes = Notes { currency_places, ..read(table, &self.query(&statement).await?) };
        Ok(Some(notes).filter(|notes| !notes.fields.is_empty()))
    }
}

fn read(table: &TableId, entries: &[Row]) -> Notes {
    let of = |part: Part| {
        let rows = entries.iter().filter(move |row| text(&row[0]) == part.names()[0]);
        rows.map(|row| std::array::from_fn::<_, 8, _>(|index| text(&row[index + 1])))
    };
    // The table's own is under the empty name.
    let mut texts: Vec<_> = of(Part::TableTexts).chain(of(Part::ElementTexts)).collect();
    texts.retain(|[_, _, text, ..]| !text.is_empty());
    texts.sort_by_key(|[_, language, ..]| std::cmp::Reverse(language_rank(language)));
    let texts: BTreeMap<_, _> = texts.iter().map(|[name, _, text, ..]| (*name, *text)).collect();
    let description = |name: &str| texts.get(name).map(|text| text.to_string());

    let (includes, fields): (Vec<_>, Vec<_>) =
        of(Part::Fields).partition(|[name, ..]| name.starts_with('.'));
    // Other kinds of include give their fields a suffix, and so other names.
    let is_own = |structure: &str| {
        structure == table.table
            || includes.iter().any(|[name, .., included]| {
                matches!(*name, ".INCLUDE" | ".INCLU--AP") && *included == structure
            })
    };
    let field = |&[name, _, _, kind, domain, reference_table, reference, _]: &[&str; 8]| {
        let abap_type = match domain {
            "TZNTSTMPS" => "TIMESTAMP",
            "TZNTSTMPL" => "TIMESTAMPL",
            _ => kind,
        };
        let currency =
            (kind == "CURR" && !reference.is_empty()).then(|| match is_own(reference_table) {
                true => reference.into(),
                false => format!("{reference_table}.{reference}"),
            });
        let (description, abap_type) = (description(name), abap_type.into());
        (name.into(), FieldNotes { description, abap_type, currency, corrected: false })
    };
    let first = fields.iter().min_by_key(|[_, position, ..]| *position);
    Notes {
        description: description(""),
        replacement: of(Part::Tables)
            .map(|[view, ..]| view.to_owned())
            .find(|view| !view.is_empty()),
        client: first
            .filter(|[_, _, key, kind, ..]| (*key, *kind) == ("X", "CLNT"))
            .map(|[name, ..]| name.to_string()),
        fields: fields.iter().map(field).collect(),
        currency_places: None,
    }
}

/// Searches all tables that the user can see, except those of Spile, which start with `prefix`.
/// The table of that very name comes first, then other names, then descriptions.
pub async fn browse(connection: &mut Connection, prefix: &str, search: &str) -> Result<Vec<Found>> {
    let words: Vec<_> = search.split_whitespace().take(MAX_SEARCH_WORDS).collect();
    let (search, mut ranked, mut schemas) = (words.join(" "), BTreeSet::new(), BTreeSet::new());
    let bare = |table| Found { table, description: None, rows: None };
    let mut consider = |table: TableId, by_description: bool| {
        let found = bare(table);
        let by_name = found.matches(&search);
        if (by_name || by_description) && catalog::is_selectable(&found.table, prefix) {
            ranked.insert((
                !found.table.table.eq_ignore_ascii_case(&search),
                !by_name,
                found.table,
            ));
        }
        if ranked.len() > MAX_FOUND {
            ranked.pop_last();
        }
    };
    let visit = |row: Row| {
        let table = TableId::new(row[0].to_string(), row[1].to_string());
        schemas.extend((table.table == Part::TableTexts.names()[0]).then(|| table.schema.clone()));
        consider(table, false);
    };
    connection.scan(&sql::catalog::tables(), visit).await?;
    let mut described = BTreeSet::new();
    for schema in schemas {
        if Survey::of(connection, &schema).await?.readable.contains(&Part::TableTexts) {
            let visit = |row: Row| consider(TableId::new(&schema, text(&row[0])), true);
            connection.scan(&queries::described_by(&schema, &words, MAX_FOUND), visit).await?;
            described.insert(schema);
        }
    }

    let mut all: Vec<_> = ranked.into_iter().map(|(.., table)| bare(table)).collect();
    for schema in all.iter().map(|found| found.table.schema.clone()).collect::<BTreeSet<_>>() {
        let own: Vec<_> = all.iter_mut().filter(|found| found.table.schema == schema).collect();
        let names: Vec<_> = own.iter().map(|found| found.table.table.clone()).collect();
        let counts = connection.query(&queries::row_counts(&schema, &names)).await?;
        let texts = match described.contains(&schema) {
            true => connection.query(&queries::descriptions(&schema, &names)).await?,
            false => Vec::new(),
        };
        for found in own {
            let is_own = |row: &&Row| row[0].is_text(&found.table.table);
            let rows = counts.iter().find(is_own).and_then(|row| row[1].as_int()?.try_into().ok());
            let with =
                |row: &Row| Found { description: Some(text(&row[2]).into()), ..found.clone() };
            // The language that was searched in, if only that matches.
            let texts = texts.iter().filter(is_own);
            let best =
                texts.min_by_key(|row| (!with(row).matches(&search), language_rank(text(&row[1]))));
            *found = Found { rows, ..best.map_or_else(|| found.clone(), with) };
        }
    }
    Ok(all)
}
