//! Queries of the ABAP dictionary, whose tables lie in the schema of those that they describe.

use spile_api::TableId;

use super::{Statement, among};

/// A table of the dictionary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Tables,
    TableTexts,
    Fields,
    ElementTexts,
    Currencies,
}

impl Part {
    pub const ALL: [Self; 5] =
        [Self::Tables, Self::TableTexts, Self::Fields, Self::ElementTexts, Self::Currencies];

    /// Its name, and a column without which it is of no use. Older releases lack `VIEWREF`.
    pub fn names(self) -> [&'static str; 2] {
        match self {
            Self::Tables => ["DD02L", "VIEWREF"],
            Self::TableTexts => ["DD02T", "DDTEXT"],
            Self::Fields => ["DD03L", "REFFIELD"],
            Self::ElementTexts => ["DD04T", "DDTEXT"],
            Self::Currencies => ["TCURX", "CURRDEC"],
        }
    }

    fn within(self, schema: &str) -> String {
        TableId::new(schema, self.names()[0]).quoted()
    }
}

fn names_among(column: &str, names: impl IntoIterator<Item = impl ToString>) -> Statement {
    let names: Vec<_> = names.into_iter().map(|name| vec![name.to_string()]).collect();
    among(&[column.into()], &names)
}

/// The tables and columns of a schema that may be parts of a dictionary.
pub(crate) fn parts(schema: &str) -> Statement {
    Statement::new(
        "SELECT TABLE_NAME, COLUMN_NAME FROM SYS.TABLE_COLUMNS WHERE SCHEMA_NAME = ? AND ",
    )
    .bind(schema)
    .append(names_among("TABLE_NAME", Part::ALL.map(|part| part.names()[0])))
}

pub(crate) fn probe(schema: &str, part: Part) -> Statement {
    super::catalog::probe(&TableId::new(schema, part.names()[0]))
}

pub(crate) fn currencies(schema: &str) -> Statement {
    Statement::new(format!("SELECT CURRKEY, CURRDEC FROM {}", Part::Currencies.within(schema)))
}

/// All that these parts say of a table, in one request. Each row starts with its part's name.
pub(crate) fn entries(table: &TableId, parts: &[Part]) -> Statement {
    let fields = Part::Fields.within(&table.schema);
    let arm = |part: &Part| {
        let own = part.within(&table.schema);
        let (columns, from) = match part {
            Part::Fields => (
                "x.FIELDNAME, x.POSITION, x.KEYFLAG, x.DATATYPE, x.DOMNAME, x.REFTABLE, x.REFFIELD, x.PRECFIELD",
                format!("{own} x"),
            ),
            Part::ElementTexts => (
                "x.FIELDNAME, t.DDLANGUAGE, t.DDTEXT, '', '', '', '', ''",
                format!("{fields} x JOIN {own} t ON t.ROLLNAME = x.ROLLNAME AND t.AS4LOCAL = 'A'"),
            ),
            Part::TableTexts => {
                ("'', x.DDLANGUAGE, x.DDTEXT, '', '', '', '', ''", format!("{own} x"))
            }
            Part::Tables => ("x.VIEWREF, '', '', '', '', '', '', ''", format!("{own} x")),
            Part::Currencies => return None,
        };
        let name = part.names()[0];
        let text = format!(
            "SELECT '{name}', {columns} FROM {from} WHERE x.TABNAME = ? AND x.AS4LOCAL = 'A'"
        );
        Some(Statement::new(text).bind(&table.table))
    };
    Statement::union(parts.iter().filter_map(arm))
}

/// The first tables that have each word in their name or in one description. "LIKE Predicate".
pub(crate) fn described_by(schema: &str, words: &[&str], limit: usize) -> Statement {
    let select = Statement::new(format!(
        "SELECT DISTINCT x.TABNAME FROM {} x JOIN SYS.TABLES t ON t.TABLE_NAME = x.TABNAME \
         WHERE t.SCHEMA_NAME = ? AND x.AS4LOCAL = 'A'",
        Part::TableTexts.within(schema)
    ));
    let with_word = |select: Statement, word: &&str| {
        let plain = word.to_lowercase().replace('!', "!!").replace('%', "!%").replace('_', "!_");
        select
            .then(" AND LOWER(t.SCHEMA_NAME || '.' || x.TABNAME || ' ' || x.DDTEXT) LIKE ? ESCAPE '!'")
            .bind(format!("%{plain}%"))
    };
    words.iter().fold(select.bind(schema), with_word).then(format!(" ORDER BY 1 LIMIT {limit}"))
}

pub(crate) fn descriptions(schema: &str, tables: &[String]) -> Statement {
    let from = Part::TableTexts.within(schema);
    Statement::new(format!(
        "SELECT TABNAME, DDLANGUAGE, DDTEXT FROM {from} WHERE AS4LOCAL = 'A' AND "
    ))
    .append(names_among("TABNAME", tables))
}

/// "M_TABLES System View".
pub(crate) fn row_counts(schema: &str, tables: &[String]) -> Statement {
    Statement::new("SELECT TABLE_NAME, RECORD_COUNT FROM SYS.M_TABLES WHERE SCHEMA_NAME = ? AND ")
        .bind(schema)
        .append(names_among("TABLE_NAME", tables))
}
