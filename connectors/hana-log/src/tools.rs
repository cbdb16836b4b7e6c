//! `spile plan` and `spile doctor` for log capture.

use async_trait::async_trait;
use spile_api::{ColumnType, Finding, Result, Schema, Severity, TablePlan, Tools, now_ns};
use spile_hana::sql::objects::grant;
use spile_hana::{catalog, doctor, sql};

use crate::checks::{self, Checks};
use crate::rewind::first_time_us;
use crate::session::Session;
use crate::settings::LogSource;

/// What the store's file holds for a row besides its values: seal, id, tag and two index entries.
const STORE_OVERHEAD: u64 = 130;
/// A weekend's outage should fit.
const WANTED_RETENTION_HOURS: i64 = 72;

pub struct LogTools(pub Session);

/// If texts are half full.
fn stored_bytes(schema: &Schema) -> u64 {
    let stored =
        schema.columns.iter().enumerate().filter(|(index, _)| !schema.unrecorded.contains(index));
    let bytes = stored.map(|(_, column)| match column.kind {
        ColumnType::Text | ColumnType::Bytes => {
            u64::from(column.length.unwrap_or(0).min(200)) / 2 + 2
        }
        _ => 6,
    });
    STORE_OVERHEAD + bytes.sum::<u64>()
}

impl LogTools {
    async fn log(&mut self, findings: &mut Vec<Finding>) -> Result<()> {
        let (session, mut checks) = (&mut self.0, Checks::new());
        let places = checks::survey(session, &mut checks).await;
        let sound = checks.iter().all(|(_, outcome)| outcome.is_ok());
        findings.extend(checks.into_iter().map(|(check, outcome)| match outcome {
            Ok(()) => Finding::new(Severity::Ok, check, "As log capture needs it"),
            Err(error) => Finding::of(Severity::Error, check, error),
        }));
        let places = places?;
        crate::marker_containers(session).await?;
        if sound {
            let oldest = places.oldest(&mut session.connection).await?;
            let hours = first_time_us(places, session, oldest)
                .await?
                .map(|time_us| (now_ns() / 1000 - time_us) / 3_600_000_000);
            let detail = hours.map_or("No log could be read".into(), |hours| {
                format!("The log reaches back {hours} hours, to position {oldest}")
            });
            findings.push(match hours >= Some(WANTED_RETENTION_HOURS) {
                true => Finding::new(Severity::Ok, "Retention", detail),
                false => Finding::new(Severity::Warning, "Retention", detail)
                    .remedy("Run BACKUP CATALOG DELETE later, or ship backups to log.backup.path. After a longer outage, a sweep heals the gap."),
            });
        }
        Ok(())
    }

    async fn tables(&mut self, findings: &mut Vec<Finding>) -> Result<()> {
        let tables = self.0.selected().await?;
        let session = &mut self.0;
        findings.extend(
            doctor::tables(
                &mut session.connection,
                &session.server,
                &session.config.selection,
                &tables,
                &["SELECT"],
            )
            .await?,
        );
        for table in &tables {
            findings.extend(
                session
                    .shape(table)
                    .await
                    .err()
                    .map(|error| Finding::of(Severity::Error, table.to_string(), error)),
            );
        }
        findings.push(match session.updates_renew_ids().await? {
            true => Finding::new(Severity::Ok, "An update gives its row a new id", "Yes"),
            false => Finding::new(Severity::Warning, "An update gives its row a new id", "It is not proven, so every sweep hashes all values")
                .remedy("The probe needs a table in the user's own schema. If it has that, raise sweep.interval.ms to spare HANA."),
        });
        Ok(())
    }
}

#[async_trait]
impl Tools for LogTools {
    async fn plan(&mut self) -> Result<Vec<TablePlan>> {
        let (mut plans, session) = (Vec::new(), &mut self.0);
        for id in session.selected().await? {
            let rows = catalog::row_count(&mut session.connection, &id).await?;
            let mut grants = vec![grant("SELECT", &id, &session.server.user)];
            if plans.last().is_none_or(|last: &TablePlan| last.id.schema != id.schema) {
                grants.extend(
                    doctor::dictionary_grants(&mut session.connection, &session.server, &id.schema)
                        .await?,
                );
            }
            if plans.is_empty() && session.config.log.source != LogSource::Absent {
                grants.push(format!("GRANT CATALOG READ TO {}", sql::quote(&session.server.user)));
            }
            let (key, capture) = match session.shape(&id).await {
                Ok(shape) => {
                    let (megabytes, values) = (
                        (rows * stored_bytes(&shape.schema)).div_ceil(1 << 20),
                        rows * shape.layout.columns.len() as u64,
                    );
                    let cost = format!(
                        "a row store of about {megabytes} MB; a sweep scans {rows} ids, and a full one hashes {values} values"
                    );
                    (shape.schema.key_names().into_iter().map(String::from).collect(), cost)
                }
                Err(error) => (Vec::new(), format!("not possible: {error}")),
            };
            plans.push(TablePlan { id, rows, key, capture, objects: Vec::new(), grants });
        }
        Ok(plans)
    }

    async fn doctor(&mut self, _: Option<(&str, &str)>) -> Vec<Finding> {
        let mut findings = doctor::connection(&self.0.config.connection, &self.0.server);
        if self.0.config.log.source != LogSource::Absent {
            let outcome = self.log(&mut findings).await;
            findings.extend(outcome.err().map(|error| Finding::of(Severity::Error, "Log", error)));
        }
        let outcome = self.tables(&mut findings).await;
        findings.extend(outcome.err().map(|error| Finding::of(Severity::Error, "Tables", error)));
        findings
    }
}
