//! A Gateway, a connector, and a consumer that folds what the connector yields.

use std::collections::BTreeMap;
use std::sync::Arc;

use spile_api::settings::Problem;
use spile_api::{
    Change, Connector, Event, Host, Job, Position, Read, Result, Schema, Slice, Source, Start,
    TableId, Value,
};
use spile_simulator::{Gateway, GatewayOptions, GatewaySwitches, PASSWORD, USER};

pub const SET: &str = "FactsOfITEMS";
pub const PROPERTIES: &str = "Id Int32, Amount Decimal(15,2), Day Date";

pub fn table() -> TableId {
    TableId::new(Gateway::SERVICE, SET)
}

pub fn gateway(options: GatewayOptions, rows: u32) -> Gateway {
    let gateway = Gateway::start(options).unwrap();
    gateway.define(SET, 1, PROPERTIES);
    (0..rows).for_each(|id| write(&gateway, id, 0));
    gateway
}

pub fn write(gateway: &Gateway, id: u32, amount: u32) {
    let day = if amount.is_multiple_of(3) { "NULL" } else { "1969-07-20" };
    gateway.write(SET, &[&id.to_string(), &format!("{amount}.50"), day]);
}

pub fn configure(
    gateway: &Gateway,
    changes: &[(&str, &str)],
) -> Result<Box<dyn Connector>, Vec<Problem>> {
    let url = gateway.url();
    let base = [
        ("odp.url", &*url),
        ("odp.client", "100"),
        ("odp.user", USER),
        ("odp.password", PASSWORD),
        ("odp.page.size", "7"),
    ];
    let properties = base.iter().chain(changes).map(|&(name, value)| (name.into(), value.into()));
    (spile_sap_odp::PLUGIN.configure)(&properties.collect(), &Host::default())
}

pub struct Rig {
    pub gateway: Gateway,
    pub connector: Box<dyn Connector>,
    pub source: Box<dyn Source>,
    pub schema: Arc<Schema>,
    pub position: Position,
    pub reloads: Vec<Slice>,
    held: BTreeMap<String, Vec<Option<String>>>,
}

impl Rig {
    /// With twenty rows, loaded.
    pub async fn loaded(switches: GatewaySwitches) -> Self {
        let mut rig =
            Self::on(gateway(GatewayOptions { switches, ..GatewayOptions::default() }, 20), &[])
                .await
                .unwrap();
        rig.load().await.unwrap();
        rig
    }

    pub async fn on(gateway: Gateway, settings: &[(&str, &str)]) -> Result<Self> {
        let connector = configure(&gateway, settings).unwrap();
        let mut source = connector.source(0).await?;
        let opened = source.open(&table(), Start::Fresh).await?;
        let (schema, position, reloads, held) =
            (opened.schema, opened.position, Vec::new(), BTreeMap::new());
        Ok(Self { gateway, connector, source, schema, position, reloads, held })
    }

    pub fn job(&self, slice: Slice) -> Job {
        Job { schema: Arc::clone(&self.schema), as_of: self.position.clone(), slice, max_rows: 5 }
    }

    fn fold(&mut self, events: &[Event]) {
        for Event { change, .. } in events {
            let text = |value: &Value| (*value != Value::Null).then(|| value.to_string());
            let key = self.schema.describe_key(change.row());
            match change {
                Change::Delete { .. } => self.held.remove(&key),
                _ => self.held.insert(key, change.row().iter().map(text).collect()),
            };
        }
    }

    /// Two loaders take turns, as in the worker's pool.
    pub async fn load(&mut self) -> Result<()> {
        assert!(self.source.loadable_rows(&table()).await?.is_some());
        let job = self.job(Slice::All);
        let mut loaders = [self.connector.loader().await?, self.connector.loader().await?];
        let mut cursor = Some(loaders[0].split(&job, "").await?.remove(0).cursor);
        self.held.clear();
        while let Some(present) = cursor {
            loaders.reverse();
            let rows = loaders[0].read(&job, &present).await?;
            assert!(rows.events.len() <= job.max_rows);
            assert_eq!(rows.position.is_some(), rows.next.is_none());
            self.fold(&rows.events);
            (cursor, self.position) = (rows.next, rows.position.unwrap_or(job.as_of.clone()));
        }
        self.reopen().await;
        Ok(())
    }

    /// As after a crash.
    pub async fn reopen(&mut self) {
        self.source = self.connector.source(0).await.unwrap();
        self.schema = self.source.open(&table(), Start::At(&self.position)).await.unwrap().schema;
    }

    pub async fn read(&mut self) -> Result<Vec<Event>> {
        let Read::Changes(changes) = self.source.read(&table(), usize::MAX).await? else {
            return Ok(Vec::new());
        };
        self.schema = changes.ddl.map_or(Arc::clone(&self.schema), |ddl| ddl.schema);
        self.fold(&changes.events);
        self.position = changes.position;
        if let Some(slice) = changes.reload {
            self.reloads.push(slice);
            self.load().await?;
        }
        Ok(changes.events)
    }

    pub async fn catch_up(&mut self) -> Result<Vec<Event>> {
        let (mut events, mut mark) = (Vec::new(), self.source.mark(&table()).await?.unwrap());
        while !self.source.has_passed(&table(), mark).await? {
            let reloads = self.reloads.len();
            events.extend(self.read().await?);
            if self.reloads.len() > reloads {
                mark = self.source.mark(&table()).await?.unwrap();
            }
        }
        Ok(events)
    }

    /// Reads a whole delta that never reaches Kafka.
    pub async fn lose_a_delta(&mut self) {
        let committed = (self.position.clone(), self.held.clone());
        self.catch_up().await.unwrap();
        (self.position, self.held) = committed;
        self.reopen().await;
    }

    #[track_caller]
    pub fn assert_agrees(&self) {
        let (mut held, mut rows) =
            (Vec::from_iter(self.held.values().cloned()), self.gateway.rows(SET));
        held.sort();
        rows.sort();
        assert_eq!(held, rows);
    }
}
