//! Public sources that others wrote, in the folder `cds` of `SPILE_TEST_DATA`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use spile_sap_cds::language::{Catalog, Known, Severity, check, parse, read_file};

use crate::table;

/// The gravest problem of each view in `extraction` that cannot deliver deltas.
const REFUSED: &str = "AGGREGATE aggregate, BAD_TABLEELEMENT mapped-table, BAD_VIEWELEMENT unknown-element, \
    DISTINCT unmapped-key, HAVING aggregate, KEY_MISMATCH unmapped-key, MAPPED_VIEW mapped-table, \
    MISSING_MAIN_KEY unmapped-key, NO_CDC no-delta, NO_PRIMARY_KEY no-key, PARAMETERS parameters, \
    RIGHT_OUTER_JOIN outer-join, TOMANY_ASSOC to-many, TOMANY_JOIN to-many, TWO_MAIN main-role, UNION union, \
    UNPARSEABLE syntax, USES_TABLE_FUNC table-function";

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let folder = Path::new(&std::env::var("SPILE_TEST_DATA").unwrap()).join("cds").join(folder);
    let all = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = all.filter(|path| path.extension().unwrap() == extension).collect();
    assert!(!files.is_empty());
    files
}

fn definitions(files: &[PathBuf]) -> Catalog {
    let parsed = files.iter().flat_map(|file| read_file(file)).filter(|one| !one.is_extension());
    parsed.map(|one| (one.name.clone(), Known::Definition(Arc::new(one)))).collect()
}

#[test]
#[ignore = "needs public samples in SPILE_TEST_DATA"]
fn shared_data_sources_without_extraction_parse_and_are_refused_for_that() {
    let files = files("plain", "asddls");
    let catalog = definitions(&files);
    for file in &files {
        let text = std::fs::read_to_string(file).unwrap().to_lowercase();
        let report = check(
            &read_file(file).unwrap_or_else(|problem| panic!("{file:?}{problem}")),
            &catalog,
            &[],
        );
        let sign = match report.problems[0].code {
            "not-enabled" | "no-key" => "as select|projection on",
            "parameters" => "with parameters",
            "extension" => "extend view",
            "table-function" => "define table function",
            "transient" => "define transient",
            "abstract" => "abstract entity",
            "hierarchy" => "define hierarchy",
            other => panic!("{file:?}: {other}"),
        };
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            sign.split('|').any(|sign| text.contains(sign)),
            "{file:?}: {}",
            report.problems[0]
        );
    }
}

#[test]
#[ignore = "needs public samples in SPILE_TEST_DATA"]
fn shared_data_extraction_views_get_their_verdicts() {
    let views = files("extraction", "ddl");
    let mut catalog = definitions(&[views.clone(), files("support", "ddl")].concat());
    for file in
        files("support", "json").iter().filter(|file| file.to_string_lossy().contains("tables_"))
    {
        for stub in serde_json::from_slice::<Vec<Value>>(&std::fs::read(file).unwrap()).unwrap() {
            let fields = |is_key: bool| {
                let fields = stub["fields"].as_array().unwrap().iter();
                let own = fields
                    .filter(|field| field["type"] != "CLNT" && (field["key"] == true) == is_key);
                own.map(|field| field["name"].as_str().unwrap().to_owned()).collect()
            };
            catalog
                .insert(stub["name"].as_str().unwrap().into(), table(fields(true), fields(false)));
        }
    }
    let mut refused = BTreeMap::new();
    for file in &views {
        let problems = read_file(file)
            .map_or_else(|problem| vec![problem], |view| check(&view, &catalog, &[]).problems);
        if let Some(gravest) =
            problems.first().filter(|problem| problem.severity != Severity::Warning)
        {
            refused
                .insert(file.file_stem().unwrap().to_string_lossy()[3..].to_owned(), gravest.code);
        }
    }
    let refused: Vec<_> = refused.iter().map(|(name, code)| format!("{name} {code}")).collect();
    assert_eq!(refused.join(", "), REFUSED);
}

#[test]
#[ignore = "needs public samples in SPILE_TEST_DATA"]
fn shared_data_tutorial_views_deliver_deltas_with_their_annotations() {
    let mut blocks = files("snippets", "txt");
    blocks.sort();
    let blocks: Vec<_> = blocks.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    for pair in blocks.chunks(2) {
        assert_eq!(parse(&pair[1]).unwrap_err().code, "syntax");
        let report =
            check(&parse(&format!("{}{}", pair[1], pair[0])).unwrap(), &Catalog::new(), &[]);
        assert!(report.delivers_deltas(), "{:?}", report.problems);
    }
}
