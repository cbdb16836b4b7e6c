//! Loads a set as one chunk. Its extraction cannot be taken up again, so it stays open between
//! reads, where any of the connector's loaders finds it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use spile_api::{
    Change, Chunk, Error, ErrorKind, Event, Job, Loader, Origin, Position, Result, Rows, Slice,
    now_ns,
};

use crate::client::Client;
use crate::extraction::{Extraction, Request};
use crate::locked;
use crate::place::Offset;
use crate::queue::Links;
use crate::table::{Sighting, Table};

const START: &str = "start";

/// By the cursor that reads on. Each cursor serves once.
pub type OpenLoads = Mutex<HashMap<String, (Job, Extraction)>>;

pub struct SetLoader {
    pub client: Client,
    pub loads: Arc<OpenLoads>,
}

fn subscribes(job: &Job) -> bool {
    job.slice.is_whole() && !job.as_of.is_empty()
}

fn outdated(cause: &str) -> Error {
    Error::new(ErrorKind::Outdated, cause).remedy("Nothing to do: the load starts again.")
}

impl SetLoader {
    async fn table(&self, job: &Job) -> Result<Arc<Table>> {
        let table = Table::fetch(&self.client, &job.schema.id.table).await?;
        if table.schema == job.schema {
            Ok(table)
        } else {
            Err(outdated("The entity type has changed"))
        }
    }

    async fn extraction(&self, job: &Job, cursor: &str) -> Result<Extraction> {
        if cursor != START {
            let open = locked(&self.loads).remove(cursor);
            return Ok(open.ok_or_else(|| outdated("The load was interrupted"))?.1);
        }
        locked(&self.loads).retain(|_, (earlier, _)| !earlier.reads_same_rows(job));
        let request = if subscribes(job) { Request::InitialLoad } else { Request::Copy };
        Ok(Extraction::start(&self.client, &self.table(job).await?, request, job.max_rows))
    }

    async fn position(&self, job: &Job, mut token: Option<String>, batch: i64) -> Result<Position> {
        if token.is_none() {
            let links = Links::of(&self.client, &job.schema.id.table).await?;
            token = links.0.into_iter().rfind(|link| link.is_initial).map(|link| link.token);
        }
        if token.is_none() {
            return Err(Error::new(
                ErrorKind::Data,
                "The load ended without a delta token, and DeltaLinksOf lists none",
            )
            .remedy("Check the subscription in ODQMON, and see SAP's article 2825795."));
        }
        Ok(Offset { token, ..Offset::new(&job.schema, batch + 1) }.position())
    }
}

#[async_trait]
impl Loader for SetLoader {
    async fn split(&mut self, job: &Job, _: &str) -> Result<Vec<Chunk>> {
        if matches!(job.slice, Slice::Matching(Some(_)) | Slice::Changed(_)) {
            return Err(Error::new(ErrorKind::Data, "An ODP service takes no SQL condition")
                .remedy("Leave the condition out."));
        }
        Ok(vec![Chunk { cursor: START.into(), onwards: START.into() }])
    }

    async fn read(&mut self, job: &Job, cursor: &str) -> Result<Rows> {
        let mut extraction = self.extraction(job, cursor).await?;
        let piece = match extraction.next(job.max_rows).await {
            // A row that does not fit is often the first sign of a new entity type.
            Err(error) if error.kind == ErrorKind::Data => {
                return self.table(job).await.and(Err(error));
            }
            outcome => outcome?,
        };
        let batch = if job.as_of.is_empty() { 0 } else { Offset::parse(&job.as_of)?.batch };
        let origin = Origin { time_ns: now_ns(), batch, ..Origin::default() };
        let event = |row| match row {
            Sighting::Present(after) => {
                Some(Event { change: Change::Read { after }, origin: origin.clone() })
            }
            Sighting::Absent(key) if subscribes(job) => {
                Some(Event::absent(&job.schema, key, origin.clone()))
            }
            _ => None,
        };
        let mut rows = Rows {
            events: piece.rows.into_iter().filter_map(event).collect(),
            next: None,
            position: None,
        };
        if !piece.is_last {
            let next = rows.next.insert(format!("{:016x}", rand::random::<u64>()));
            locked(&self.loads).insert(next.clone(), (job.clone(), extraction));
        } else if subscribes(job) {
            rows.position = Some(self.position(job, piece.token, batch).await?);
        }
        Ok(rows)
    }
}
