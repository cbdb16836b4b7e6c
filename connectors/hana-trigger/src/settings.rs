//! The settings of trigger capture.

use spile_api::settings::{
    Bounded, Definition, Kind, Millis, Problem, Properties, SettingType, Settings,
};
use spile_api::{choice, settings};
use spile_hana::{ConnectionSettings, Selection};

choice!(
    pub enum BacklogAction {
        Gap = "gap",
        Alert = "alert",
    }
);

settings! {
    pub struct CaptureSettings in "Capture" {
        /// The schema for Spile's control tables, logging tables, sequences and triggers, spelled
        /// as in the catalog. The default is the user's own. It cannot be changed later.
        schema: Option<String> = "capture.schema";
        /// What the names of those objects start with. It cannot be changed later.
        prefix: ObjectPrefix = "capture.object.prefix", "SPILE_";
        /// Database users who write to the captured tables, besides the owner of their schema. They
        /// get INSERT on new logging tables, in case HANA asks that of whoever fires a trigger.
        writers: Vec<String> = "capture.writer.users";
        /// Whether Spile rebuilds triggers after DDL. If not, it alerts with the SQL for a DBA.
        repair: bool = "capture.repair.enabled", "true";
        /// The most rows to read from a logging table at once. Wide rows make pages shorter.
        page_rows: Bounded<1, 8192> = "capture.page.size", "8192";
        /// How many further connections a task reads a large backlog with. The default is 4 if HANA
        /// is far away, and otherwise 0. Unless it is 0, one more seals the next batch meanwhile.
        read_ahead: Option<Bounded<0, 16>> = "capture.read.ahead.connections";
        /// How long a change stays in its logging table at least, and so how far a rewind reaches.
        /// One that Kafka has not committed stays regardless.
        retention: Millis<0> = "capture.retention.ms", "900000";
        /// How often logging tables are purged.
        purge_interval: Millis<1> = "capture.purge.interval.ms", "30000";
        /// How often the catalog is checked for missing triggers, truncations and changed columns.
        /// Invalid triggers are looked for twice a second regardless.
        check_interval: Millis<0> = "capture.check.interval.ms", "2000";
        /// The most unread changes that one table may have.
        backlog_limit: Bounded<1, 2_000_000_000> = "capture.backlog.limit", "20000000";
        /// Past that limit, `gap` removes the table's triggers and logging table. `alert` lets it grow.
        backlog_action: BacklogAction = "capture.backlog.action", "gap";
    }
}

#[derive(Clone, Debug)]
pub struct ObjectPrefix(pub String);

impl SettingType for ObjectPrefix {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        let plain =
            text.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        match plain && text.len() <= 40 && text.starts_with(char::is_alphabetic) {
            true => Ok(Self(text.to_ascii_uppercase())),
            false => {
                Err("Use up to 40 letters, digits and underscores, with a letter first.".into())
            }
        }
    }
}

pub struct Config {
    pub owner: String,
    pub connection: ConnectionSettings,
    pub selection: Selection,
    pub capture: CaptureSettings,
}

/// The connector's name in an owner, which is `KAFKA CLUSTER/GROUP/NAME`.
pub fn name_in(owner: &str) -> &str {
    owner.splitn(3, '/').last().unwrap_or_default()
}

impl Config {
    pub fn name(&self) -> &str {
        name_in(&self.owner)
    }
    pub fn definitions() -> Vec<Definition> {
        [
            ConnectionSettings::definitions(),
            Selection::definitions(),
            CaptureSettings::definitions(),
        ]
        .concat()
    }

    pub fn read(properties: &Properties, owner: &str) -> Result<Self, Vec<Problem>> {
        let mut problems = Vec::new();
        let connection = ConnectionSettings::read(properties, &mut problems);
        let selection = Selection::read(properties, &mut problems);
        let capture = CaptureSettings::read(properties, &mut problems);
        let (Some(connection), Some(selection), Some(capture)) = (connection, selection, capture)
        else {
            return Err(problems);
        };
        Ok(Self { owner: owner.into(), connection, selection, capture })
    }
}
