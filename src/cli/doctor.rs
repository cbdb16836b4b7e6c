//! `spile doctor`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::json;
use spile_api::settings::Problem;
use spile_api::{Error, ErrorKind, Finding, Severity};

use super::offline;
use super::print::{harmless, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// The connector's config, as JSON
    file: PathBuf,
    /// A second database user, who stands for the application. The password is taken from HANA_WRITER_PASSWORD
    #[arg(long, value_name = "USER")]
    writer: Option<String>,
    #[arg(long)]
    json: bool,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let password = arguments
        .writer
        .as_ref()
        .map(|_| {
            std::env::var("HANA_WRITER_PASSWORD").context("Set HANA_WRITER_PASSWORD for --writer")
        })
        .transpose()?;
    let mut problems = Vec::new();
    let properties = offline::read(&arguments.file, &mut problems)?;
    let config = offline::check(&properties, &mut problems)?;
    let mut findings: Vec<_> = problems
        .into_iter()
        .map(|problem| Finding::new(Severity::Error, problem.setting, problem.message))
        .collect();
    if let Some(config) = config {
        let mut found = match config.connector.tools().await {
            Ok(mut tools) => {
                tools.doctor(arguments.writer.as_deref().zip(password.as_deref())).await
            }
            Err(error) => {
                vec![Finding::new(Severity::Error, "Connection", error.cause).remedy(error.remedy)]
            }
        };
        if found.iter().all(|finding| finding.severity != Severity::Error)
            && let Ok(inventory) = config.connector.inventory().await
            && let Ok(problems) = config.table_problems(&inventory.tables).await
        {
            let finding =
                |Problem { setting, message }| Finding::new(Severity::Error, setting, message);
            found.extend(problems.into_iter().map(finding));
        }
        let redact = |text| config.redact(Error::new(ErrorKind::Data, text)).cause;
        findings.extend(found.into_iter().map(|finding| Finding {
            detail: redact(finding.detail),
            remedy: redact(finding.remedy),
            ..finding
        }));
    }
    if arguments.json {
        say!("{:#}", json!({ "spile_version": env!("CARGO_PKG_VERSION"), "findings": findings }));
    }
    for Finding { check, severity, detail, remedy } in findings.iter().filter(|_| !arguments.json) {
        say!(
            "{:8} {}: {}",
            json!(severity).as_str().unwrap_or_default(),
            harmless(check),
            harmless(detail)
        );
        if !remedy.is_empty() {
            say!("{:8} -> {}", "", harmless(remedy));
        }
    }
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    ensure!(errors == 0, "{errors} of the findings are errors");
    Ok(())
}
