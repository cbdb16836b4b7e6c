//! The commands that work without a worker.

mod doctor;
mod installed;
mod plan;

use async_trait::async_trait;
use spile_api::{Finding, Installed, Result, Script, TablePlan, Tools};
use spile_hana::sql::Statement;

use crate::session::Session;

pub struct TriggerTools(pub Session);

#[async_trait]
impl Tools for TriggerTools {
    async fn plan(&mut self) -> Result<Vec<TablePlan>> {
        plan::tables(&mut self.0).await
    }

    async fn script(&mut self, script: Script) -> Result<Vec<String>> {
        match script {
            Script::Install => plan::install_script(&mut self.0).await,
            Script::Remove => plan::removal_script(&mut self.0).await,
        }
    }

    async fn doctor(&mut self, writer: Option<(&str, &str)>) -> Vec<Finding> {
        doctor::run(&mut self.0, writer).await
    }

    async fn installed(&mut self) -> Result<Vec<Installed>> {
        installed::list(&mut self.0).await
    }

    async fn remove(&mut self, installed: &Installed) -> Result<()> {
        for statement in &installed.removal {
            self.0
                .connection
                .execute(&Statement::new(statement))
                .await
                .map_err(|error| error.during(statement))?;
        }
        Ok(())
    }
}
