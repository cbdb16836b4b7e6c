use std::sync::Arc;

use spile_api::settings::Properties;
use spile_api::{
    Change, Connector, Duties, Job, Opened, Position, Read, Result, Row, Schema, Slice, Source,
    Start, TableId, Upkeep,
};
use spile_hana::sql::Statement;
use spile_hana::{Connection, ConnectionSettings};
use spile_simulator::{Options, PASSWORD, Session, Simulator, USER};

pub struct Rig {
    pub simulator: Simulator,
    pub application: Session,
    pub settings: Properties,
    pub table: TableId,
}

impl Rig {
    /// With the table APP.T, of these columns.
    pub fn new(columns: &str) -> Self {
        Self::with(Options::default(), columns)
    }

    pub fn with(options: Options, columns: &str) -> Self {
        let simulator = Simulator::start(options).unwrap();
        let mut rig = Self {
            application: simulator.session(),
            simulator,
            settings: Properties::new(),
            table: TableId::new("APP", "T"),
        };
        let port = rig.simulator.address().port().to_string();
        for (name, value) in [
            ("database.hostname", "127.0.0.1"),
            ("database.port", &port),
            ("database.user", USER),
            ("database.password", PASSWORD),
            ("table.include.list", "APP.T"),
            ("capture.check.interval.ms", "0"),
        ] {
            rig.set(name, value);
        }
        rig.sql(&format!("CREATE SCHEMA APP; CREATE COLUMN TABLE APP.T ({columns})"));
        rig
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.settings.insert(name.into(), value.into());
    }

    /// `{id}` stands for the prefix of the capture's objects.
    pub fn sql(&mut self, script: &str) {
        let script = match script.contains("{id}") {
            true => script
                .replace("{id}", &self.rows("SELECT ID FROM SPILE_CONTROL ORDER BY GENERATION")[0]),
            false => script.into(),
        };
        for statement in script.split("; ") {
            self.application
                .execute(statement)
                .unwrap_or_else(|error| panic!("{statement}: {error}"));
        }
    }

    pub fn rows(&mut self, query: &str) -> Vec<String> {
        let rows = self.application.query(query).unwrap().into_iter();
        rows.map(|row| {
            row.into_iter()
                .map(|value| value.unwrap_or("NULL".into()))
                .collect::<Vec<_>>()
                .join(",")
        })
        .collect()
    }

    pub fn log_rows(&mut self) -> usize {
        let id = self.rows("SELECT ID FROM SPILE_CONTROL").remove(0);
        self.count(&format!("{id}_LOG"))
    }

    pub fn connector(&self) -> Box<dyn Connector> {
        let host = spile_api::Host { owner: "kafka/group/erp".into(), ..Default::default() };
        (spile_hana_trigger::PLUGIN.configure)(&self.settings, &host).unwrap()
    }

    pub async fn open_as(&self, epoch: i64, start: Start<'_>) -> Result<Capture> {
        let mut source = self.connector().source(epoch).await?;
        let provider = FixedCredentials(self.connector().into(), self.settings.clone());
        source.share_gate(std::sync::Arc::new(spile_api::LoginGate::new(provider)));
        let Opened { schema, position, .. } = source.open(&self.table, start).await?;
        Ok(Capture { source, table: self.table.clone(), schema, position, reloads: Vec::new() })
    }

    pub async fn open(&self) -> Capture {
        self.open_as(1, Start::Fresh).await.unwrap()
    }

    /// As a task does after a restart.
    pub async fn reopen(&self, capture: &Capture) -> Result<Capture> {
        self.open_as(1, Start::At(&capture.position)).await
    }

    pub async fn load(&self, capture: &Capture) -> Vec<String> {
        self.try_load(&capture.job(Slice::All)).await.unwrap()
    }

    /// Reads every page through a new connection, and splits the rest anew after every chunk, as
    /// if the worker had died each time.
    pub async fn try_load(&self, job: &Job) -> Result<Vec<String>> {
        let (mut rows, mut rest) = (Vec::new(), Some(String::new()));
        while let Some(onwards) = rest {
            let mut chunks =
                self.connector().loader().await?.split(job, &onwards).await?.into_iter();
            let mut cursor = chunks.next().map(|chunk| chunk.cursor);
            rest = chunks.next().map(|chunk| chunk.onwards);
            while let Some(start) = cursor {
                let page = self.connector().loader().await?.read(job, &start).await?;
                rows.extend(page.events.iter().map(|event| text(event.change.row())));
                cursor = page.next;
            }
        }
        Ok(rows)
    }

    /// One round of a new keeper.
    pub async fn tend(&self, duties: &Duties) -> Option<Upkeep> {
        self.connector().keeper().await.unwrap().tend(duties).await.unwrap().remove(&self.table)
    }

    pub fn count(&mut self, rows: &str) -> usize {
        self.rows(&format!("SELECT COUNT(*) FROM {rows}"))[0].parse().unwrap()
    }

    pub async fn run_as(&self, user: &str, statement: &str) -> Result<()> {
        let url = format!("hdbsql://{user}:Secret123@{}", self.simulator.address());
        let mut connection =
            Connection::open(&ConnectionSettings::from_url(&url, None).unwrap().0).await?;
        connection.execute(&Statement::new(statement)).await
    }

    /// From now on Spile logs in as CDC, who holds these privileges on APP.
    pub fn restrict(&mut self, privileges: &str) {
        self.sql(&format!("CREATE USER CDC PASSWORD Secret123 NO FORCE_FIRST_PASSWORD_CHANGE; GRANT {privileges} ON SCHEMA APP TO CDC"));
        self.set("database.user", "CDC");
        self.set("database.password", "Secret123");
    }
}

pub struct Capture {
    pub source: Box<dyn Source>,
    pub table: TableId,
    pub schema: Arc<Schema>,
    pub position: Position,
    /// The loads that the stream has asked for.
    pub reloads: Vec<Job>,
}

impl Capture {
    pub fn job(&self, slice: Slice) -> Job {
        Job {
            schema: Arc::clone(&self.schema),
            as_of: self.position.clone(),
            slice,
            max_rows: 8192,
        }
    }

    pub async fn backlog(&mut self) -> Result<u64> {
        self.source.poll(&[&self.table]).await?.remove(0)
    }

    /// One page, or `None` when nothing waits.
    pub async fn page(&mut self) -> Result<Option<Vec<String>>> {
        self.backlog().await?;
        let Read::Changes(changes) = self.source.read(&self.table, usize::MAX).await? else {
            return Ok(None);
        };
        self.position = changes.position;
        changes.ddl.iter().for_each(|ddl| self.schema = Arc::clone(&ddl.schema));
        self.reloads.extend(changes.reload.map(|slice| self.job(slice)));
        let ddl = changes.ddl.map(|ddl| ddl.text.replace('"', "").replace(" TABLE APP.T", ""));
        Ok(Some(
            ddl.into_iter()
                .chain(changes.events.iter().map(|event| describe(&event.change)))
                .collect(),
        ))
    }

    pub async fn drain(&mut self) -> Vec<String> {
        let mut all = Vec::new();
        while let Some(page) = self.page().await.unwrap() {
            all.extend(page);
        }
        all
    }

    /// Polls first, which tells the source that no DDL has happened.
    pub async fn acknowledge(&mut self) -> Result<()> {
        self.backlog().await?;
        self.source.acknowledge(&self.table, &self.position).await
    }
}

fn text(row: &Row) -> String {
    row.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

fn describe(change: &Change) -> String {
    let other = |label: &str, key: &Option<Row>| {
        key.as_ref().map(|key| format!(" {label} {}", text(key))).unwrap_or_default()
    };
    match change {
        Change::Read { after } => format!("r {}", text(after)),
        Change::Create { after, old_key } => format!("c {}{}", text(after), other("from", old_key)),
        Change::Update { before, after } => {
            format!("u {} {}", before.as_ref().map_or("?".into(), text), text(after))
        }
        Change::Delete { before, new_key } => format!("d {}{}", text(before), other("to", new_key)),
    }
}

/// For `INSERT INTO APP.T SELECT ..`: the numbers from 0 to below `count`, as N.
pub fn numbers(count: usize) -> String {
    format!("(SELECT GENERATED_PERIOD_START AS N FROM SERIES_GENERATE_INTEGER(1, 0, {count}))")
}

pub const KEYED: &str = "ID INTEGER PRIMARY KEY, V NVARCHAR(10)";

/// A connector and its settings, none of which comes from a config provider.
struct FixedCredentials(std::sync::Arc<dyn Connector>, Properties);

impl spile_api::CredentialsProvider for FixedCredentials {
    fn read_secrets(&self) -> Result<Properties> {
        Ok(Properties::new())
    }

    fn create_credentials(&self) -> Result<spile_api::Credentials> {
        Ok(spile_api::Credentials {
            connector: self.0.clone(),
            properties: self.1.clone(),
            secrets: Properties::new(),
            recipient: Vec::new(),
        })
    }
}
