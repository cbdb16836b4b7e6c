//! Trigger capture of keys alone, for a connector that reads the rows from elsewhere.

use std::sync::Arc;

use spile_api::settings::{Definition, Problem, Properties, Settings};
use spile_api::{Keeper, Position, Result, TableId, Tools};
use spile_hana::ConnectionSettings;
use spile_hana::sql::control::Scope;

use crate::keeper::TriggerKeeper;
use crate::place::Offset;
use crate::record::Phase;
use crate::session::Session;
use crate::settings::{CaptureSettings, Config};
use crate::source::TriggerSource;
use crate::tools::TriggerTools;

/// A pattern that matches no `SCHEMA.TABLE`.
const NOTHING: &str = "-";

/// The tables that have objects which are not about to go, in name order.
pub async fn captured(session: &mut Session) -> Result<Vec<TableId>> {
    let config = Arc::clone(&session.config);
    let records = session.records(Scope::Owner(&config.owner)).await?;
    let kept = records.into_iter().filter(|record| record.phase != Phase::Removing);
    let mut tables: Vec<_> = kept.map(|record| record.table).collect();
    tables.sort();
    tables.dedup();
    Ok(tables)
}

/// Its sources yield rows that hold just the table's key.
pub struct KeyCapture {
    config: Arc<Config>,
    properties: Properties,
}

impl KeyCapture {
    pub fn definitions() -> Vec<Definition> {
        [ConnectionSettings::definitions(), CaptureSettings::definitions()].concat()
    }

    pub fn read(properties: &Properties, owner: &str) -> Result<Self, Vec<Problem>> {
        let declared = Self::definitions();
        let mut properties = properties.clone();
        properties.retain(|name, _| declared.iter().any(|definition| definition.name == name));
        let selection = [
            ("table.include.list", NOTHING),
            ("table.include.limit", "10000"),
            ("column.include.list", NOTHING),
        ];
        properties.extend(selection.map(|(name, value)| (name.into(), value.into())));
        Ok(Self { config: Arc::new(Config::read(&properties, owner)?), properties })
    }

    pub fn connection(&self) -> &ConnectionSettings {
        &self.config.connection
    }

    pub fn check_position(position: &Position) -> Result<()> {
        Offset::parse(position).map(drop)
    }

    pub async fn captured(&self) -> Result<Vec<TableId>> {
        captured(&mut Session::open(&self.config).await?).await
    }

    pub async fn source(&self, epoch: i64) -> Result<TriggerSource> {
        Ok(TriggerSource::new(Session::open(&self.config).await?, epoch))
    }

    pub async fn keeper(&self) -> Result<Box<dyn Keeper>> {
        Ok(Box::new(TriggerKeeper::new(Session::open(&self.config).await?)))
    }

    /// The tools of a trigger connector that selects these tables.
    pub async fn tools(&self, tables: &[TableId]) -> Result<Box<dyn Tools>> {
        let exactly = |table: &TableId| -> String {
            let literal = |character: char| match character.is_alphanumeric() || character == '_' {
                true => character.to_string(),
                false => format!("\\x{{{:x}}}", u32::from(character)),
            };
            table.to_string().chars().map(literal).collect()
        };
        let patterns: Vec<_> = tables.iter().map(exactly).collect();
        let mut properties = self.properties.clone();
        properties.extend(
            (!tables.is_empty()).then(|| ("table.include.list".into(), patterns.join(","))),
        );
        let config = Config::read(&properties, &self.config.owner)
            .expect("only the patterns are new, and they are escaped");
        Ok(Box::new(TriggerTools(Session::open(&Arc::new(config)).await?)))
    }
}
