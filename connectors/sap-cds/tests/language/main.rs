//! CDS sources, through `parse` and `check`.

mod fuzz;
mod samples;

use std::sync::Arc;

use spile_sap_cds::language::{Catalog, Delta, Known, Report, Table, check, parse};

const CASES: &str = include_str!("cases.txt");
const AUTOMATIC: &str = "@Analytics.dataExtraction: {enabled, delta.changeDataCapture.automatic}";
/// Each table's key, and its other columns.
const TABLES: [(&str, &str, &str); 4] = [
    ("ITEM", "DOC POS", "MAT QTY CHANGED"),
    ("HEAD", "DOC", "PARTNER"),
    ("PARTNER", "ID", "NAME"),
    ("TEXTS", "MAT LANG", "TEXT"),
];

fn table(key: Vec<String>, others: Vec<String>) -> Known {
    let columns = [vec!["MANDT".into()], key.clone(), others].concat();
    Known::Table(Table { columns, key, client: Some("MANDT".into()) })
}

fn tables() -> Catalog {
    let names = |list: &str| list.split(' ').map(String::from).collect();
    TABLES.map(|(name, key, others)| (name.into(), table(names(key), names(others)))).into()
}

/// Checks the first source. The others are there for it.
fn report<'a>(sources: impl Iterator<Item = &'a str>, mut catalog: Catalog) -> Report {
    let definitions: Result<Vec<_>, _> =
        sources.map(|source| parse(source).map(Arc::new)).collect();
    match definitions {
        Err(problem) => Report { problems: vec![problem], ..Report::default() },
        Ok(all) => {
            catalog
                .extend(all.iter().map(|one| (one.name.clone(), Known::Definition(one.clone()))));
            check(&all[0], &catalog, &[])
        }
    }
}

fn summary(report: &Report) -> String {
    let mut parts = match &report.delta {
        _ if !report.delivers_deltas() => Vec::new(),
        Delta::None => Vec::new(),
        Delta::ByElement(by) => {
            vec![format!(
                "{} {} {} {:?}",
                by.element, by.max_delay_seconds, by.detects_deletes, by.ignore_deletes_after_days
            )]
        }
        Delta::Mappings(all) => (all.iter())
            .map(|one| {
                format!("{}({})={}", one.table, one.columns.join(","), one.elements.join(","))
            })
            .collect(),
    };
    parts.extend(report.problems.iter().map(|problem| {
        format!(
            "{:?} {} {}:{}:{}",
            problem.severity, problem.code, problem.source, problem.at.line, problem.at.column
        )
    }));
    parts.join("; ")
}

/// Each case's title, sources and outcome.
fn cases() -> impl Iterator<Item = (&'static str, String, &'static str)> {
    CASES.split("\n\n").map(|case| {
        let (title, rest) = case.split_once('\n').unwrap();
        let (sources, expected) = rest.split_once("\n==> ").unwrap();
        (title, sources.replace("@AUTO", AUTOMATIC), expected.trim())
    })
}

#[test]
fn each_case_has_its_mappings_and_problems_however_it_is_saved() {
    let mut wrong = Vec::new();
    for (title, sources, expected) in cases() {
        let catalog = if title.contains("Offline") { Catalog::new() } else { tables() };
        let crlf = sources.replace('\n', "\r\n");
        for (sources, separator) in
            [(&sources, "\n+++\n"), (&crlf, "\r\n+++\r\n"), (&sources.to_uppercase(), "\n+++\n")]
        {
            let found = summary(&report(sources.split(separator), catalog.clone()));
            wrong.extend((found != expected).then(|| format!("{title}\n  {found}\n  {expected}")));
        }
    }
    wrong.dedup();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn sizes_and_nesting_have_limits() {
    let view = |elements: String| {
        format!("{AUTOMATIC} define view v as select from head {{ key doc, {elements} }}")
    };
    let nested = |open: &str, close: &str, depth| {
        format!("{}doc{} as x", open.repeat(depth), close.repeat(depth))
    };
    for (source, expected) in [
        (view(nested("(", ")", 101)), "Brackets nest"),
        (view(" ".repeat(1 << 20)), "at most 1 MiB"),
        (view("doc as x,".repeat(5000)), "5000 elements"),
        (format!("@{}a", "a.".repeat(300)), "too long"),
    ] {
        assert!(parse(&source).unwrap_err().message.contains(expected), "{expected}");
    }
    // Each level would double the work, if filters or views were read once for each use.
    assert!(report([&*view(nested("a[b = ", "].c", 98))].into_iter(), tables()).delivers_deltas());
    let level = |n: u32| {
        format!(
            "{AUTOMATIC} define view v{n} as select from v{0} as a inner join v{0} as b on a.k = b.k {{ key a.k }}",
            n + 1
        )
    };
    let levels: Vec<_> = (0..60).map(level).collect();
    assert_eq!(report(levels.iter().map(String::as_str), tables()).problems[0].code, "too-complex");
}
