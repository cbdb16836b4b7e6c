//! `spile plan` and `spile doctor` for an ODP service. Neither extracts or subscribes.

use async_trait::async_trait;
use spile_api::{Finding, Result, Severity, TablePlan, Tools};

use crate::client::Client;
use crate::metadata::{EntitySet, Service};
use crate::queue::{self, Links};
use crate::table::Table;

pub struct OdpTools {
    pub client: Client,
    pub service: Service,
}

impl OdpTools {
    fn definition(&self, set: &EntitySet) -> Finding {
        let table = match Table::new(&self.client.config, set) {
            Ok(table) => table,
            Err(error) => return Finding::of(Severity::Error, &set.name, error),
        };
        let key = format!("Its key is {}", table.schema.key_names().join(", "));
        table.warning().map_or(Finding::new(Severity::Ok, &set.name, key), |warning| {
            Finding::new(Severity::Warning, &set.name, warning)
                .remedy("Schedule loads to find them.")
        })
    }

    async fn subscription(&self, set: &str, check: &str) -> Result<Finding> {
        let links = Links::of(&self.client, set).await?;
        Ok(match queue::is_subscribed(&self.client, set).await? {
            false => Finding::new(Severity::Ok, check, "This user has none"),
            true => {
                let detail = format!(
                    "This user has one, whose newest token is {}",
                    links.newest().unwrap_or("not listed")
                );
                Finding::new(Severity::Warning, check, detail).remedy(
                    "Unless it is this connector's, use another user: a load would cancel it.",
                )
            }
        })
    }
}

#[async_trait]
impl Tools for OdpTools {
    async fn plan(&mut self) -> Result<Vec<TablePlan>> {
        let config = &self.client.config;
        let plan = |set: &EntitySet| {
            let (key, capture) = match Table::new(config, set) {
                Ok(table) => (
                    table.schema.key_names().into_iter().map(String::from).collect(),
                    format!("a delta every {:?}; rows are not counted", config.reading.interval.0),
                ),
                Err(error) => (Vec::new(), format!("not possible: {error}")),
            };
            let objects = vec![format!("an ODP subscription to {}", set.name)];
            TablePlan {
                id: config.table(&set.name),
                rows: 0,
                key,
                capture,
                objects,
                grants: Vec::new(),
            }
        };
        Ok(self.service.selected(config)?.into_iter().map(plan).collect())
    }

    async fn doctor(&mut self, _: Option<(&str, &str)>) -> Vec<Finding> {
        let mut findings =
            vec![Finding::new(Severity::Ok, "Login", "The service's $metadata can be read")];
        findings.extend(self.client.config.exposed().map(|setting| {
            Finding::new(Severity::Warning, "Encryption", format!("{setting} is reached in clear"))
                .remedy("Use https://.")
        }));
        let sets = self.service.selected(&self.client.config).unwrap_or_else(|error| {
            findings.push(Finding::of(Severity::Error, "Change tracking", error));
            Vec::new()
        });
        for set in sets {
            findings.push(self.definition(set));
            let check = format!("Subscription to {}", set.name);
            let finding = self.subscription(&set.name, &check).await;
            findings
                .push(finding.unwrap_or_else(|error| Finding::of(Severity::Error, check, error)));
        }
        findings.push(
            Finding::new(
                Severity::Unknown,
                "An older token yields its changes again",
                "Only a subscription can show it",
            )
            .remedy(
                "Rewind a test connector by one token. It reports a gap if SAP does not replay.",
            ),
        );
        findings
    }
}
