//! The `Source` of one task.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use spile_api::{
    Error, ErrorKind, Opened, Position, Read, Remarks, Result, Rewind, Source, Start, TableId,
};

use crate::client::Client;
use crate::feed::Feed;
use crate::place::Offset;
use crate::queue::{self, Link, Links};
use crate::table::Table;

pub struct QueueSource {
    client: Client,
    feeds: HashMap<TableId, Feed>,
}

fn feed<'a>(feeds: &'a mut HashMap<TableId, Feed>, table: &TableId) -> Result<&'a mut Feed> {
    feeds.get_mut(table).ok_or_else(|| Error::new(ErrorKind::Unexpected, "The table is not open"))
}

impl QueueSource {
    pub fn new(client: Client) -> Self {
        Self { client, feeds: HashMap::new() }
    }
}

#[async_trait]
impl Source for QueueSource {
    fn remarks(&mut self, table: &TableId) -> Remarks {
        let note = self.feeds.get_mut(table).and_then(|feed| feed.note.take());
        Remarks { note, ..Remarks::default() }
    }

    async fn open(&mut self, id: &TableId, start: Start<'_>) -> Result<Opened> {
        self.feeds.remove(id);
        let table = Table::fetch(&self.client, &id.table).await?;
        let schema = Arc::clone(&table.schema);
        let offset = match start {
            Start::Copy => return Ok(Opened { schema, position: Position::new(), stopped: false }),
            // The load subscribes.
            Start::Fresh => Offset::new(&schema, 0),
            Start::At(position) => Offset::parse(position)?,
        };
        let position = offset.position();
        self.feeds.insert(id.clone(), Feed::new(table, offset));
        Ok(Opened { schema, position, stopped: false })
    }

    /// The queue cannot be asked without taking from it, so one change stands for "time to look".
    async fn poll(&mut self, tables: &[&TableId]) -> Result<Vec<Result<u64>>> {
        let backlog =
            |table: &&TableId| Ok(self.feeds.get(*table).is_some_and(Feed::has_work).into());
        Ok(tables.iter().map(backlog).collect())
    }

    async fn read(&mut self, table: &TableId, max_rows: usize) -> Result<Read> {
        feed(&mut self.feeds, table)?.read(&self.client, max_rows).await
    }

    fn is_midway(&self, table: &TableId) -> bool {
        self.feeds.get(table).is_some_and(Feed::is_midway)
    }

    /// Counting would run the whole extractor.
    async fn loadable_rows(&mut self, table: &TableId) -> Result<Option<u64>> {
        let Some(feed) = self.feeds.get_mut(table) else { return Ok(Some(0)) };
        // SAP allows one extraction at a time.
        feed.interrupt();
        feed.table = Table::fetch(&self.client, &table.table).await?;
        Ok((!feed.is_outdated()).then_some(0))
    }

    async fn locate(&mut self, present: &Position, target: &Rewind) -> Result<Position> {
        let now = Offset::parse(present)?;
        let links = Links::of(&self.client, &now.set).await?;
        let kept = now
            .token
            .as_ref()
            .and_then(|token| links.place(token))
            .map_or(&[][..], |place| &links.0[..=place]);
        let is_target = |link: &&Link| match target {
            Rewind::Position(members) => {
                members.get("token").is_some_and(|token| *token == *link.token)
            }
            Rewind::Time(time) => link.created.is_some_and(|created| created.text() <= time.text()),
        };
        let Some(link) = kept.iter().rfind(is_target) else {
            let earliest = kept.first().map_or("There is none".into(), |link| {
                let time =
                    link.created.map(|time| format!(", of {time:.19}", time = time.to_string()));
                format!("The earliest is {}{}", link.token, time.unwrap_or_default())
            });
            let cause = format!(
                "A rewind needs a token that DeltaLinksOf lists, up to the present one. {earliest}"
            );
            return Err(Error::new(ErrorKind::Data, cause).remedy("Load the table again instead."));
        };
        if now.token.as_ref() == Some(&link.token) {
            return Ok(present.clone());
        }
        let resend_until = now.resend_until.or(now.token);
        Ok(Offset { token: Some(link.token.clone()), sent: 0, resend_until, ..now }.position())
    }

    async fn mark(&mut self, table: &TableId) -> Result<Option<i64>> {
        let feed = feed(&mut self.feeds, table)?;
        Ok(feed.has_token().then(|| feed.hurry()))
    }

    async fn has_passed(&mut self, table: &TableId, mark: i64) -> Result<bool> {
        Ok(feed(&mut self.feeds, table)?.completed >= mark)
    }

    async fn finish(&mut self, table: &TableId) -> Result<()> {
        let feed = feed(&mut self.feeds, table)?;
        feed.last = Some(feed.hurry());
        Ok(())
    }

    async fn remove(&mut self, table: &TableId, was_sent: bool) -> Result<()> {
        self.feeds.remove(table);
        if was_sent { queue::unsubscribe(&self.client, &table.table).await } else { Ok(()) }
    }

    async fn heartbeat(&mut self) -> Result<()> {
        self.client
            .run(|client| client.document("?$format=json", "application/json").map(drop))
            .await
    }
}
