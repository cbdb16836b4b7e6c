//! Loads a view as it is, one client after another. What changes meanwhile is read again later.

use std::sync::Arc;

use async_trait::async_trait;
use spile_api::{Chunk, Job, Loader, Result, Rows};
use spile_hana::SplitMode;
use spile_hana::load::{Subject, outdated};

use crate::dictionary::Dictionary;
use crate::session::Session;
use crate::view::View;

pub struct ViewLoader {
    session: Session,
    last_job: Option<(Job, Arc<View>)>,
}

/// A client, and a cursor within its rows. Part of the offset, and so of its format.
type Cursor = (Option<String>, String);

fn parse(cursor: &str) -> Result<Cursor> {
    serde_json::from_str(cursor).map_err(|_| outdated())
}

fn subject(view: &View, job: &Job, client: Option<&str>) -> Result<Subject> {
    let subject = Subject::new(view.layout.clone(), &job.slice, SplitMode::Key)?;
    let filter = view.condition(client, subject.filter.clone());
    Ok(Subject { filter, stand_in: view.stand_in.clone(), ..subject })
}

impl ViewLoader {
    pub fn new(session: Session) -> Self {
        Self { session, last_job: None }
    }

    async fn view(&mut self, job: &Job) -> Result<Arc<View>> {
        if let Some((_, view)) =
            self.last_job.as_ref().filter(|(last, _)| last.reads_same_rows(job))
        {
            return Ok(Arc::clone(view));
        }
        self.session.clock().await?;
        let view = Dictionary::default().view(&mut self.session, &job.schema.id).await?;
        let is_same = view.schema == job.schema;
        self.last_job = is_same.then(|| (job.clone(), Arc::clone(&view)));
        if is_same { Ok(view) } else { Err(outdated()) }
    }

    /// A new definition explains a refusal better.
    async fn explain<T>(&mut self, job: &Job, outcome: Result<T>) -> Result<T> {
        if outcome.as_ref().is_err_and(|error| !error.kind.is_passing()) {
            self.last_job = None;
            self.view(job).await?;
        }
        outcome
    }
}

#[async_trait]
impl Loader for ViewLoader {
    fn is_distant(&self) -> bool {
        self.session.connection.is_distant()
    }

    async fn split(&mut self, job: &Job, rest: &str) -> Result<Vec<Chunk>> {
        self.last_job = None;
        let view = self.view(job).await?;
        let (first, mut rest) = if rest.is_empty() { Cursor::default() } else { parse(rest)? };
        let mut chunks = Vec::new();
        for client in view.clients.iter().filter(|client| **client >= first) {
            let own_rest =
                Some(std::mem::take(&mut rest)).filter(|_| *client == first).unwrap_or_default();
            let own = subject(&view, job, client.as_deref())?
                .chunks(&mut self.session.connection, job, &own_rest)
                .await;
            let of_client = |cursor: String| serde_json::json!((client, cursor)).to_string();
            for Chunk { cursor, onwards } in self.explain(job, own).await? {
                chunks.push(Chunk { cursor: of_client(cursor), onwards: of_client(onwards) });
            }
        }
        if chunks.is_empty() { Err(outdated()) } else { Ok(chunks) }
    }

    async fn read(&mut self, job: &Job, cursor: &str) -> Result<Rows> {
        let (view, (client, cursor)) = (self.view(job).await?, parse(cursor)?);
        if !view.clients.contains(&client) {
            return Err(outdated());
        }
        self.session.enter(client.as_deref()).await?;
        let rows = subject(&view, job, client.as_deref())?
            .page(&mut self.session.connection, job, &cursor)
            .await;
        let mut rows = self.explain(job, rows).await?;
        self.session.confirm().await?;
        view.ensure_unique(rows.events.iter().map(|event| event.change.row()))?;
        for event in &mut rows.events {
            event.origin.tags = view.tags(client.as_deref(), event.change.row());
        }
        rows.next = rows.next.map(|next| serde_json::json!((client, next)).to_string());
        Ok(rows)
    }
}
