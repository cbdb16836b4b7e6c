//! `spile cds check`: whether CDS views can deliver deltas, from their sources alone.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use serde::Serialize;
use spile_sap_cds::language::{self, Catalog, Condition, Delta, Known, Report, Severity};

use super::print::{harmless, say};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Say whether each view can deliver deltas. Exits with 0 if all can, 1 if one cannot, and 2
    /// if a source cannot be parsed
    Check {
        /// One definition each. Give the views that they select from too: other sources count as tables
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Joined tables whose changes are not wanted, as in cds.ignored.tables
        #[arg(long, value_name = "TABLES", value_delimiter = ',')]
        ignore: Vec<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Deltas,
    /// It does not ask for extraction, and is there for another view.
    Underlying,
    LoadsOnly,
    NotExtractable,
    Unparsed,
}

impl Verdict {
    fn words_and_exit_code(self) -> (&'static str, u8) {
        match self {
            Self::Deltas => ("can deliver deltas", 0),
            Self::Underlying => ("is checked as part of the views that use it", 0),
            Self::LoadsOnly => ("can be loaded, but cannot deliver deltas", 1),
            Self::NotExtractable => ("cannot be extracted", 1),
            Self::Unparsed => ("cannot be parsed", 2),
        }
    }
}

#[derive(Serialize)]
struct Entry {
    file: String,
    verdict: Verdict,
    #[serde(flatten)]
    report: Report,
}

fn entries(files: &[PathBuf], ignored: &[String]) -> Vec<Entry> {
    let parsed: Vec<_> = files.iter().map(|file| language::read_file(file).map(Arc::new)).collect();
    let defined = parsed.iter().flatten().filter(|definition| !definition.is_extension());
    let catalog: Catalog =
        defined.map(|found| (found.name.clone(), Known::Definition(Arc::clone(found)))).collect();
    let check = |parsed: &Result<Arc<_>, language::Problem>| match parsed {
        Ok(definition) => language::check(definition, &catalog, ignored),
        Err(problem) => Report { problems: vec![problem.clone()], ..Report::default() },
    };
    let reports: Vec<_> = parsed.iter().map(check).collect();
    let extracted = parsed
        .iter()
        .zip(&reports)
        .filter(|(parsed, _)| parsed.as_ref().is_ok_and(|found| found.wants_extraction()));
    let used: BTreeSet<_> = extracted.flat_map(|(_, report)| report.sources.clone()).collect();
    let entry = |((file, parsed), mut report): (
        (&PathBuf, &Result<Arc<language::Definition>, _>),
        Report,
    )| {
        let verdict = match (parsed, report.problems.first().map(|problem| problem.severity)) {
            (Err(_), _) => Verdict::Unparsed,
            (Ok(found), _)
                if !found.wants_extraction()
                    && !found.is_extension()
                    && used.contains(&found.name) =>
            {
                report =
                    Report { view: report.view, sql_view: report.sql_view, ..Report::default() };
                Verdict::Underlying
            }
            (_, Some(Severity::Fatal)) => Verdict::NotExtractable,
            (_, Some(Severity::Error)) => Verdict::LoadsOnly,
            _ => Verdict::Deltas,
        };
        Entry { file: file.display().to_string(), verdict, report }
    };
    files.iter().zip(&parsed).zip(reports).map(entry).collect()
}

fn conditions(filter: &[Condition]) -> String {
    let text = |Condition { element, operator, values }: &Condition| {
        format!("{element} {operator} '{}'", values.join("' AND '"))
    };
    filter.iter().map(text).collect::<Vec<_>>().join(", ")
}

fn lines(Entry { file, verdict, report }: &Entry, all: &[Entry]) -> Vec<String> {
    let subject = if report.view.is_empty() { file } else { &report.view };
    let mut lines = vec![format!("{subject} {}", verdict.words_and_exit_code().0)];
    let mut add = |label: &str, text: String| {
        lines.extend((!text.is_empty()).then(|| format!("  {label:8} {text}")))
    };
    add("key", report.key.join(", "));
    add("filter", conditions(&report.filter));
    match &report.delta {
        Delta::None => {}
        Delta::ByElement(by) => {
            let deletes = match (by.detects_deletes, by.ignore_deletes_after_days) {
                (false, _) => "not detected".into(),
                (true, None) => "detected".into(),
                (true, Some(days)) => format!("detected for {days} days"),
            };
            add(
                "element",
                format!(
                    "{}, up to {} s late; deletes are {deletes}",
                    by.element, by.max_delay_seconds
                ),
            );
        }
        Delta::Mappings(mappings) => {
            for mapping in mappings {
                let (columns, elements) = (mapping.columns.join(", "), mapping.elements.join(", "));
                let origin = if mapping.derived { "derived" } else { "declared" };
                add(
                    if mapping.main { "main" } else { "joined" },
                    format!("{} ({columns}) -> {elements}  [{origin}]", mapping.table),
                );
                add("", conditions(&mapping.filter));
            }
        }
    }
    add("tables", report.assumed_tables.iter().cloned().collect::<Vec<_>>().join(", "));
    for problem in &report.problems {
        let other = all
            .iter()
            .find(|entry| problem.source != report.view && entry.report.view == problem.source);
        let (file, at) = (other.map_or(file, |entry| &entry.file), problem.at);
        let severity = if problem.severity == Severity::Warning { "warning" } else { "error" };
        lines.push(format!(
            "  {file}:{}:{}: {severity}: {} [{}]",
            at.line, at.column, problem.message, problem.code
        ));
        lines.push(format!("    {}", problem.remedy));
    }
    lines
}

pub fn run(
    Arguments { command: Command::Check { files, ignore, json } }: Arguments,
) -> anyhow::Result<ExitCode> {
    let entries = entries(&files, &ignore);
    if json {
        say!("{}", serde_json::to_string_pretty(&entries)?);
    } else {
        for line in entries.iter().flat_map(|entry| lines(entry, &entries)) {
            say!("{}", harmless(&line));
        }
    }
    Ok(entries.iter().map(|entry| entry.verdict.words_and_exit_code().1).max().unwrap_or(0).into())
}
