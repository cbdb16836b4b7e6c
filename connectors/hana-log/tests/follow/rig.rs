use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spile_api::settings::Properties;
use spile_api::{
    Change, Connector, Event, Host, Job, Position, Read, Remarks, Result, Row, Schema, Slice,
    Source, Start, TableId,
};
use spile_simulator::{LogOptions, Options, PASSWORD, Session, Simulator, Switches, USER};
use spile_state::{Pass, Store, Treatment};
use tempfile::TempDir;

pub const KEYED: &str = "(ID INTEGER PRIMARY KEY, V NVARCHAR(10))";
/// So that whatever arrives was announced by the log.
pub const NO_SWEEPS: [(&str, &str); 2] =
    [("sweep.interval.ms", "3600000"), ("sweep.safety.interval.ms", "3600000")];

pub struct Rig {
    pub simulator: Simulator,
    pub application: Session,
    pub directory: TempDir,
    pub host: Host,
    pub settings: Properties,
}

impl Rig {
    pub fn new(definition: &str) -> Self {
        Self::with(definition, Switches::default(), |_| ())
    }

    pub fn with(
        definition: &str,
        switches: Switches,
        adjust: impl FnOnce(&mut LogOptions),
    ) -> Self {
        let directory = TempDir::new().unwrap();
        let mut log = LogOptions {
            segment_bytes: 1 << 20,
            backup_timeout: Duration::MAX,
            ..LogOptions::new(directory.path().join("log"))
        };
        adjust(&mut log);
        let allowed = vec![log.directory.display().to_string()];
        let host = Host {
            log_paths: allowed.clone(),
            agent_paths: allowed,
            scratch: directory.path().join("tmp"),
            ..Host::default()
        };
        let simulator =
            Simulator::start(Options { switches, log: Some(log), ..Options::default() }).unwrap();
        let mut rig = Self {
            application: simulator.session(),
            simulator,
            directory,
            host,
            settings: Properties::new(),
        };
        let port = rig.simulator.address().port().to_string();
        rig.set(&[
            ("database.hostname", "127.0.0.1"),
            ("database.port", &port),
            ("database.user", USER),
            ("database.password", PASSWORD),
        ]);
        rig.set(&[
            ("table.include.list", "APP.T"),
            ("sweep.interval.ms", "20"),
            ("sweep.max.duty.percent", "100"),
            ("catalog.check.interval.ms", "50"),
        ]);
        rig.sql(&format!("CREATE SCHEMA APP; CREATE COLUMN TABLE APP.T {definition}"));
        rig
    }

    pub fn set(&mut self, settings: &[(&str, &str)]) {
        self.settings.extend(settings.iter().map(|&(name, value)| (name.into(), value.into())));
    }

    pub fn sql(&mut self, script: &str) {
        for statement in script.split("; ") {
            self.application
                .execute(statement)
                .unwrap_or_else(|error| panic!("{statement}: {error}"));
        }
    }

    pub fn fill(&mut self, rows: std::ops::Range<usize>) {
        self.sql(&format!("INSERT INTO APP.T SELECT GENERATED_PERIOD_START, 'v' FROM SERIES_GENERATE_INTEGER(1, {}, {})", rows.start, rows.end));
    }

    pub fn backups(&self) -> Vec<std::path::PathBuf> {
        let files = self
            .directory
            .path()
            .join("log/backup")
            .read_dir()
            .unwrap()
            .map(|file| file.unwrap().path());
        let mut files: Vec<_> =
            files.filter(|file| !file.ends_with("log_backup_0_0_0_0.1")).collect();
        files.sort();
        files
    }

    /// Often enough that every online segment is reused.
    pub fn rotate_all(&self) {
        (0..4).for_each(|_| self.simulator.back_up_log().unwrap());
    }

    pub fn connector(&self) -> Box<dyn Connector> {
        (spile_hana_log::PLUGIN.configure)(&self.settings, &self.host).unwrap()
    }

    /// Loads the table, and sees its first sweep through.
    pub async fn open(&self) -> Consumer {
        let (connector, table) = (self.connector(), TableId::new("APP", "T"));
        let store = Arc::new(
            Store::open(
                &self.directory.path().join("store"),
                b"secret",
                std::slice::from_ref(&table),
                i64::MAX,
            )
            .unwrap(),
        );
        let mut source = connector.source(1).await.unwrap();
        source.attach(store.clone());
        let opened = source.open(&table, Start::Fresh).await.unwrap();
        let (schema, position) = (opened.schema, opened.position);
        let mut consumer = Consumer {
            connector,
            source,
            store,
            table,
            schema,
            position,
            load: 0,
            rows: BTreeMap::new(),
            seen: Vec::new(),
            said: Remarks::default(),
        };
        consumer.load(Slice::All).await;
        consumer.catch_up().await;
        consumer.seen.clear();
        consumer
    }
}

/// Does what a task does, and checks each key's chain.
pub struct Consumer {
    connector: Box<dyn Connector>,
    pub source: Box<dyn Source>,
    store: Arc<Store>,
    pub table: TableId,
    schema: Arc<Schema>,
    pub position: Position,
    load: i64,
    rows: BTreeMap<String, Row>,
    pub seen: Vec<String>,
    pub said: Remarks,
}

fn text(row: &[spile_api::Value]) -> String {
    row.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

impl Consumer {
    fn apply(&mut self, events: Vec<Event>) {
        for Event { change, origin } in events {
            let key = text(&self.schema.key_of(change.row()));
            let held = match change.after() {
                Some(after) => self.rows.insert(key, after.clone()),
                None => self.rows.remove(&key),
            };
            let width = held.as_ref().map_or(0, Vec::len);
            assert!(
                matches!(change, Change::Read { .. })
                    || held.as_deref() == change.before().map(|row| &row[..width]),
                "{change:?} after {held:?}"
            );
            self.seen.push(format!(
                "{}{}{}",
                change.letter(),
                text(change.row()),
                if origin.archived { " archived" } else { "" }
            ));
        }
    }

    fn take(&mut self, treatment: Treatment, mut events: Vec<Event>) {
        self.store
            .reconcile(Pass { schema: &self.schema, load: self.load, treatment }, &mut events)
            .unwrap();
        self.apply(events);
    }

    async fn load(&mut self, slice: Slice) {
        self.load += 1;
        self.source.loadable_rows(&self.table).await.unwrap();
        let treatment = if slice == Slice::All { Treatment::Reads } else { Treatment::Differences };
        let job = Job {
            schema: Arc::clone(&self.schema),
            as_of: self.position.clone(),
            slice,
            max_rows: 8192,
        };
        let mut loader = self.connector.loader().await.unwrap();
        for chunk in loader.split(&job, "").await.unwrap() {
            let mut cursor = Some(chunk.cursor);
            while let Some(start) = cursor {
                let rows = loader.read(&job, &start).await.unwrap();
                cursor = rows.next;
                self.take(treatment, rows.events);
            }
        }
        let (events, _) = self
            .store
            .leftovers(
                Pass { schema: &self.schema, load: self.load, treatment },
                &mut Some(0),
                usize::MAX,
            )
            .unwrap();
        self.apply(events);
    }

    pub async fn restart(&mut self) {
        self.source = self.connector.source(1).await.unwrap();
        self.source.attach(self.store.clone());
        self.schema =
            self.source.open(&self.table, Start::At(&self.position)).await.unwrap().schema;
    }

    pub async fn step(&mut self) -> Result<()> {
        let backlog = self.source.poll(&[&self.table]).await?.remove(0)?;
        let Remarks { note, gap, unannounced, .. } = self.source.remarks(&self.table);
        self.said = Remarks {
            note: note.or(self.said.note.take()),
            gap: gap.or(self.said.gap.take()),
            unannounced: self.said.unannounced + unannounced,
            log_reserve: None,
        };
        if backlog == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
            return Ok(());
        }
        match self.source.read(&self.table, usize::MAX).await? {
            Read::Changes(changes) => {
                self.position = changes.position;
                if let Some(ddl) = changes.ddl {
                    self.seen.push(ddl.kind.keyword().into());
                    self.schema = ddl.schema;
                }
                self.take(Treatment::Differences, changes.events);
                if let Some(slice) = changes.reload {
                    self.load(slice).await;
                }
            }
            Read::Ended { dropped: true } => self.seen.push("DROP".into()),
            Read::Ended { .. } | Read::Nothing => {}
        }
        Ok(())
    }

    pub async fn until(&mut self, mut holds: impl FnMut(&Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !holds(self) {
            assert!(
                Instant::now() < deadline,
                "{:?} after {:?}",
                self.said,
                &self.seen[self.seen.len().saturating_sub(10)..]
            );
            self.step().await.unwrap();
        }
    }

    pub async fn catch_up(&mut self) {
        let mark = self.source.mark(&self.table).await.unwrap().unwrap();
        while !self.source.has_passed(&self.table, mark).await.unwrap() {
            self.step().await.unwrap();
        }
    }

    pub async fn next(&mut self, count: usize) -> String {
        self.until(|consumer| consumer.seen.len() >= count).await;
        std::mem::take(&mut self.seen).join(" ")
    }

    /// Without asking for a sweep.
    pub async fn converge(&mut self, rig: &mut Rig) {
        let rows = rig.application.query("SELECT ID, V FROM APP.T").unwrap().into_iter();
        let mut wanted: Vec<_> =
            rows.map(|row| row.into_iter().flatten().collect::<Vec<_>>().join(",")).collect();
        wanted.sort();
        self.until(|consumer| {
            let mut held: Vec<_> = consumer
                .rows
                .values()
                .filter(|_| consumer.rows.len() == wanted.len())
                .map(|row| text(&row[..2]))
                .collect();
            held.sort();
            held == wanted && consumer.rows.len() == wanted.len()
        })
        .await;
    }
}
