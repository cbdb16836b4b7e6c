//! `spile plan` and `spile doctor`: the views, and through the trigger connector their tables.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use spile_api::{Finding, Installed, Result, Script, Severity, TableId, TablePlan, Tools};
use spile_hana::sql::cds;
use spile_hana::sql::load::TableRead;
use spile_hana::sql::objects::grant;
use spile_hana::{PageSize, catalog, doctor};

use crate::dictionary::Dictionary;
use crate::language::Delta;
use crate::session::Session;
use crate::view::View;

pub struct CdsTools(pub Session);

type Views = Vec<(TableId, Result<Arc<View>>)>;

fn how_it_is_captured(view: &View) -> String {
    match &view.report.delta {
        Delta::ByElement(by) => format!("by the element {}", by.element),
        _ => {
            let tables: Vec<_> = view.tables().into_iter().map(|table| table.table).collect();
            if tables.is_empty() {
                "loads only".into()
            } else {
                format!("keys of {}", tables.join(", "))
            }
        }
    }
}

impl CdsTools {
    async fn views(&mut self) -> Result<Views> {
        let (mut views, mut dictionary) = (Vec::new(), Dictionary::default());
        for id in self.0.selected().await? {
            let view = dictionary.capturable(&mut self.0, &id).await?;
            views.push((id, view));
        }
        Ok(views)
    }

    /// `None` if no table needs triggers.
    async fn triggers(&mut self, views: &Views) -> Result<Option<Box<dyn Tools>>> {
        let tables: BTreeSet<_> =
            views.iter().flat_map(|(_, view)| view).flat_map(|view| view.tables()).collect();
        match tables.is_empty() || self.0.config.only_loads {
            true => Ok(None),
            false => self.0.config.keys.tools(&Vec::from_iter(tables)).await.map(Some),
        }
    }

    async fn examine(&mut self, view: &View, findings: &mut Vec<Finding>) -> Result<()> {
        let name = view.schema.id.to_string();
        let warning = |cause: &str, remedy: &str| {
            Finding::new(Severity::Warning, &name, cause).remedy(remedy)
        };
        findings.extend(view.warnings.iter().map(|(cause, remedy)| warning(cause, remedy)));
        for client in &view.clients {
            let filter = view.condition(client.as_deref(), None);
            let read = TableRead { filter: filter.as_deref(), ..TableRead::of(&view.layout) };
            self.0.enter(client.as_deref()).await?;
            let page = self
                .0
                .connection
                .page(&read.page(1), PageSize::of(&view.schema.columns, 1, 1))
                .await?;
            self.0.confirm().await?;
            if let (true, Some(client)) = (page.rows.is_empty(), client) {
                findings.push(warning(
                    &format!("It has no rows in the client {client}"),
                    "Check abap.clients and cds.language.",
                ));
            }
        }
        findings.push(Finding::new(
            Severity::Ok,
            name,
            format!("Readable; {}", how_it_is_captured(view)),
        ));
        Ok(())
    }

    async fn findings(&mut self, writer: Option<(&str, &str)>) -> Result<Vec<Finding>> {
        let views = self.views().await?;
        let mut findings = match self.triggers(&views).await? {
            Some(mut triggers) => triggers.doctor(writer).await,
            None => doctor::connection(self.0.config.keys.connection(), &self.0.server),
        };
        for (id, view) in views {
            let outcome = match view {
                Ok(view) => self.examine(&view, &mut findings).await,
                Err(error) => Err(error),
            };
            findings.extend(
                outcome.err().map(|error| Finding::of(Severity::Error, id.to_string(), error)),
            );
        }
        Ok(findings)
    }
}

#[async_trait]
impl Tools for CdsTools {
    async fn plan(&mut self) -> Result<Vec<TablePlan>> {
        let (views, mut plans) = (self.views().await?, Vec::new());
        let mut tables = match self.triggers(&views).await? {
            Some(mut triggers) => triggers.plan().await?,
            None => Vec::new(),
        };
        for (id, view) in views {
            let (key, objects, grants) = Default::default();
            let mut plan = TablePlan { id, rows: 0, key, capture: String::new(), objects, grants };
            let select = |table: &TableId| grant("SELECT", table, &self.0.server.user);
            match view {
                Err(error) => plan.capture = format!("not possible: {error}"),
                Ok(view) => {
                    plan.key = view.schema.key_names().into_iter().map(String::from).collect();
                    plan.capture = how_it_is_captured(&view);
                    plan.grants.push(select(&view.layout.schema.id));
                    if self.0.config.cds.sources.is_none() && plans.is_empty() {
                        plan.grants.extend(cds::dictionary(&plan.id.schema).iter().map(select));
                    }
                    // A table that several views share is listed with the first.
                    for table in tables.extract_if(.., |table| view.tables().contains(&table.id)) {
                        plan.objects = table.objects;
                        plan.grants.extend(table.grants);
                    }
                    if let Some(main) = &view.stand_in {
                        plan.rows =
                            catalog::row_count(&mut self.0.connection, &main.schema.id).await?;
                    }
                }
            }
            plans.push(plan);
        }
        Ok(plans)
    }

    async fn script(&mut self, script: Script) -> Result<Vec<String>> {
        if let Script::Remove = script {
            return self.0.config.keys.tools(&[]).await?.script(script).await;
        }
        let views = self.views().await?;
        if let Some((id, Err(error))) = views.iter().find(|(_, view)| view.is_err()) {
            return Err(error.clone().during(id));
        }
        match self.triggers(&views).await? {
            Some(mut triggers) => triggers.script(script).await,
            None => Ok(Vec::new()),
        }
    }

    async fn doctor(&mut self, writer: Option<(&str, &str)>) -> Vec<Finding> {
        let findings = self.findings(writer).await;
        findings.unwrap_or_else(|error| vec![Finding::of(Severity::Error, "Views", error)])
    }

    async fn installed(&mut self) -> Result<Vec<Installed>> {
        self.0.config.keys.tools(&[]).await?.installed().await
    }

    async fn remove(&mut self, installed: &Installed) -> Result<()> {
        self.0.config.keys.tools(&[]).await?.remove(installed).await
    }
}
