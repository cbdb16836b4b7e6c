//! Loads a table as it stood at the end of one batch, or as it is.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use spile_api::{Chunk, Job, Loader, Result, Rows, Slice};
use spile_hana::SplitMode;
use spile_hana::load::{Subject, outdated};
use spile_hana::sql::load::{AsOf, changed_keys};

use crate::place::Offset;
use crate::session::Session;

/// The keys that an earlier capture logged after a batch. Part of the offset, and so of its format.
#[derive(Serialize, Deserialize)]
pub struct ChangedKeys {
    pub capture: String,
    pub after_batch: i64,
    /// Of the key's columns, in that capture's table.
    pub positions: Vec<i64>,
}

pub struct TableLoader {
    session: Session,
    last_job: Option<(Job, Arc<Subject>)>,
}

impl TableLoader {
    pub fn new(session: Session) -> Self {
        Self { session, last_job: None }
    }

    async fn subject(&mut self, job: &Job) -> Result<Arc<Subject>> {
        if let Some((_, subject)) =
            self.last_job.as_ref().filter(|(last, _)| last.reads_same_rows(job))
        {
            return Ok(Arc::clone(subject));
        }
        let session = &mut self.session;
        let (columns, as_of) = match job.as_of.is_empty() {
            true => (session.describe(&job.schema.id).await?, None),
            false => {
                let offset = Offset::parse(&job.as_of)?;
                let record = session.record(&offset.capture).await?;
                let as_of = AsOf {
                    capture: record.capture.clone(),
                    token: offset.capture,
                    truncations: offset.truncations,
                    batch: offset.place.batch - 1,
                };
                (session.recorded_columns(&record).await?, Some(as_of))
            }
        };
        let layout = session
            .layout(&job.schema.id, columns)
            .ok()
            .filter(|layout| layout.schema == job.schema)
            .ok_or_else(outdated)?;
        let split =
            if as_of.is_some() { SplitMode::Key } else { session.config.selection.split_mode };
        let mut subject = Subject { as_of, ..Subject::new(layout, &job.slice, split)? };
        if let Slice::Changed(keys) = &job.slice {
            let ChangedKeys { capture, after_batch, positions } =
                serde_json::from_str(keys).map_err(|_| outdated())?;
            subject.filter = Some(changed_keys(
                &subject.layout,
                &session.control.capture(&capture),
                after_batch,
                &positions,
            ));
        }
        Ok(Arc::clone(&self.last_job.insert((job.clone(), Arc::new(subject))).1))
    }

    /// Asked after a read. If the triggers are still there, the log held all that it had to undo.
    async fn ensure_current<T>(&mut self, job: &Job, outcome: Result<T>) -> Result<T> {
        let (session, table) = (&mut self.session, &job.schema.id);
        if outcome.as_ref().is_err_and(|error| error.kind.is_passing()) {
            return outcome;
        }
        if !job.as_of.is_empty() {
            let offset = Offset::parse(&job.as_of)?;
            let record = session.record(&offset.capture).await?;
            record.ensure_whole()?;
            if !record.is_active() || record.truncations != offset.truncations {
                return Err(outdated());
            }
        }
        if outcome.is_err() {
            let columns = session.describe(table).await?;
            if !session.layout(table, columns).is_ok_and(|now| now.schema == job.schema) {
                return Err(outdated());
            }
        }
        outcome
    }
}

#[async_trait]
impl Loader for TableLoader {
    fn is_distant(&self) -> bool {
        self.session.connection.is_distant()
    }

    async fn split(&mut self, job: &Job, rest: &str) -> Result<Vec<Chunk>> {
        let chunks = self.subject(job).await?.chunks(&mut self.session.connection, job, rest).await;
        self.ensure_current(job, chunks).await
    }

    async fn read(&mut self, job: &Job, cursor: &str) -> Result<Rows> {
        let rows = self.subject(job).await?.page(&mut self.session.connection, job, cursor).await;
        match rows {
            // The statement returns no row unless the capture is current.
            Ok(Rows { next: Some(_), .. }) => rows,
            _ => self.ensure_current(job, rows).await,
        }
    }
}
