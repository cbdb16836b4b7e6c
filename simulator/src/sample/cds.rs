//! Two CDS views: their sources in the ABAP dictionary, and views like those that SAP generates.

use super::business::CLERKS;

/// Each view's CDS name, and the name of its view in HANA.
pub const VIEWS: [(&str, &str); 2] =
    [("ZI_SUPPLIER", "ZI_SUPPLIER"), ("ZI_WBSELEMENT", "ZIWBSELEMENT")];
const SOURCES: [&str; 2] =
    [include_str!("zi_supplier.ddls.asddls"), include_str!("zi_wbselement.ddls.asddls")];
pub(super) const PROJECTS: u32 = 6;
const PHASES: [&str; 3] = ["Design", "Construction", "Commissioning"];

/// Creates the dictionary's tables for CDS in the current schema.
pub const DICTIONARY: [&str; 2] = [
    "CREATE COLUMN TABLE DDDDLSRC (DDLNAME NVARCHAR(40), AS4LOCAL NVARCHAR(1), \"SOURCE\" NCLOB, \
     PRIMARY KEY (DDLNAME, AS4LOCAL))",
    "CREATE COLUMN TABLE DDLDEPENDENCY (DDLNAME NVARCHAR(40), OBJECTNAME NVARCHAR(30), \
     \"STATE\" NVARCHAR(1), OBJECTTYPE NVARCHAR(4), PRIMARY KEY (DDLNAME, OBJECTNAME, \"STATE\"))",
];

/// Makes this the active source of a view, in the current schema.
pub fn activate((name, sql_view): (&str, &str), source: &str) -> Vec<String> {
    let object = |object, kind| {
        format!("INSERT INTO DDLDEPENDENCY VALUES ('{name}', '{object}', 'A', '{kind}')")
    };
    let mut statements = Vec::from(
        ["DDDDLSRC", "DDLDEPENDENCY"]
            .map(|table| format!("DELETE FROM {table} WHERE DDLNAME = '{name}'")),
    );
    statements.push(format!(
        "INSERT INTO DDDDLSRC VALUES ('{name}', 'A', '{}')",
        source.replace('\'', "''")
    ));
    statements.push(object(name, "STOB"));
    statements.extend((sql_view != name).then(|| object(sql_view, "VIEW")));
    statements
}

pub(super) fn statements() -> Vec<String> {
    let schema = DICTIONARY.into_iter().chain(include_str!("cds.sql").split(';'));
    let mut statements: Vec<_> = schema.map(String::from).collect();
    statements
        .extend(VIEWS.into_iter().zip(SOURCES).flat_map(|(view, source)| activate(view, source)));
    for project in 0..PROJECTS {
        let manager = CLERKS[project as usize % CLERKS.len()];
        statements.push(format!(
            "INSERT INTO PROJ VALUES ('100', '{project:08}', 'P-10{project}', '{manager}')"
        ));
        statements.extend((1..).zip(PHASES).map(|(number, phase)| {
            let element = project * 10 + number;
            format!("INSERT INTO PRPS VALUES ('100', '{element:08}', 'P-10{project}.{number}', '{phase}', '{project:08}')")
        }));
    }
    statements
}
