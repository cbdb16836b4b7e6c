//! Loads a table as it is, with the row ids that the stream goes on from.

use std::sync::Arc;

use async_trait::async_trait;
use spile_api::{Chunk, Job, Loader, Result, Rows};
use spile_hana::SplitMode;
use spile_hana::load::{Subject, outdated};

use crate::session::{Session, Shape};

pub struct TableLoader {
    pub session: Session,
    pub last_job: Option<(Job, Arc<(Shape, Subject)>)>,
}

impl TableLoader {
    async fn shape(&mut self, job: &Job) -> Result<Shape> {
        match self.session.shape(&job.schema.id).await {
            Ok(shape) if shape.schema == job.schema => Ok(shape),
            Err(error) if error.kind == spile_api::ErrorKind::Unavailable => Err(error),
            _ => Err(outdated()),
        }
    }

    async fn subject(&mut self, job: &Job) -> Result<Arc<(Shape, Subject)>> {
        if let Some((_, subject)) =
            self.last_job.as_ref().filter(|(last, _)| last.reads_same_rows(job))
        {
            return Ok(Arc::clone(subject));
        }
        let shape = self.shape(job).await?;
        let split = if shape.has_surrogate_key() { SplitMode::RowId } else { SplitMode::Partition };
        let tracked = !job.as_of.is_empty() || shape.has_surrogate_key();
        let subject = Subject { tracked, ..Subject::new(shape.layout.clone(), &job.slice, split)? };
        Ok(Arc::clone(&self.last_job.insert((job.clone(), Arc::new((shape, subject)))).1))
    }

    /// A refused statement is often the first sign of DDL.
    async fn explain<T>(&mut self, job: &Job, outcome: Result<T>) -> Result<T> {
        if outcome.as_ref().is_err_and(|error| !error.kind.is_passing()) {
            self.shape(job).await?;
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
        let chunks =
            self.subject(job).await?.1.chunks(&mut self.session.connection, job, rest).await;
        self.explain(job, chunks).await
    }

    async fn read(&mut self, job: &Job, cursor: &str) -> Result<Rows> {
        let (shape, subject) = &*self.subject(job).await?;
        let rows = subject.page(&mut self.session.connection, job, cursor).await;
        let mut rows = self.explain(job, rows).await?;
        for event in &mut rows.events {
            event
                .change
                .rows_mut()
                .zip(&event.origin.tags)
                .for_each(|(row, tag)| shape.complete(row, *tag));
        }
        Ok(rows)
    }
}
