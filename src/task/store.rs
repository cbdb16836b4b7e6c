//! Keeps the task's copy of its row stores in step with Kafka.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::{Message, Offset};
use spile_api::{Error, ErrorKind, Event, Result};
use spile_state::{Pass, Record, Store, Summary, Treatment};
use tokio::time::Instant;

use super::Task;
use super::board::TableIndex;
use super::queue::Content;
use super::reader::Reader;
use crate::cluster::offsets::{Partition, TableOffset};
use crate::kafka::{Scan, blocking, missing_topic_error};
use crate::settings::connector::ConnectorConfig;

/// About what a restart reads again from the stores' topics.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(15);
const SETTLE_POLL: Duration = Duration::from_millis(2);

pub struct Stores {
    pub store: Arc<Store>,
    /// The tables whose copy holds all that has been queued, and nothing else.
    restored: BTreeSet<TableIndex>,
    /// Since the last checkpoint.
    written: BTreeSet<TableIndex>,
    last_checkpoint: Instant,
}

impl Stores {
    /// `None` for a connector that stores no rows.
    pub async fn open(task: &Task, config: &ConnectorConfig) -> Result<Option<Self>> {
        if !config.plugin.stores_rows {
            return Ok(None);
        }
        let (path, board) = (task.cluster.store_file(&task.id), Arc::clone(&task.board));
        let secret =
            [&task.cluster.config.sealer.store_secret, config.format.prefix.to_string().as_bytes()]
                .concat();
        let limit = i64::from(config.life.store_megabytes.0) << 20;
        let store =
            Arc::new(blocking(move || Store::open(&path, &secret, &board.tables, limit)).await?);
        Ok(Some(Self {
            store,
            restored: BTreeSet::new(),
            written: BTreeSet::new(),
            last_checkpoint: Instant::now(),
        }))
    }
}

fn record_summary(offset: &mut TableOffset, summary: Summary) {
    offset.stored = summary.record_count;
    offset.store_digest = Some(summary.digest);
}

impl Reader<'_> {
    pub(super) fn store_topic(&self, index: TableIndex) -> String {
        self.task.cluster.store_topic(
            &self.config.common.name,
            &Partition::new(&self.config.format.prefix, &self.board.tables[index]),
        )
    }

    async fn store_end(&mut self, index: TableIndex) -> Result<i64> {
        let (ends, topic) = (Arc::clone(&self.task.cluster.offsets.ends), self.store_topic(index));
        // A broker with stale metadata can report a topic that has just been opened as unknown.
        let missing = missing_topic_error(&topic);
        blocking(move || ends.of(&topic, Offset::End)).await?.first().copied().ok_or(missing)
    }

    /// Returns when Kafka has committed all that is queued of these tables.
    pub(super) async fn await_commit(
        &mut self,
        tables: impl IntoIterator<Item = TableIndex>,
    ) -> Result<()> {
        self.outbox.idle()?;
        for table in tables {
            while !self.board.is_settled(table) {
                if self.board.is_rolling_back(table) {
                    let cause =
                        format!("The last writes of {} were aborted", self.board.tables[table]);
                    return Err(Error::new(ErrorKind::Busy, cause).remedy("They are repeated."));
                }
                tokio::time::sleep(SETTLE_POLL).await;
            }
        }
        Ok(())
    }

    async fn replay(&mut self, store: &Arc<Store>, index: TableIndex) -> Result<()> {
        let end = self.store_end(index).await?;
        let (cluster, table) = (&self.task.cluster, &self.board.tables[index]);
        if store.next_offset(table)? > end {
            store.forget(table)?;
        }
        let (client, group) =
            (&cluster.config.internal_client, cluster.config.cluster.group.to_string());
        let mut scan = Some(Scan::open(
            client,
            &cluster.offsets.ends,
            &group,
            &self.store_topic(index),
            &[store.next_offset(table)?],
            &[end],
        )?);
        while let Some(mut open) = scan {
            let (store, table) = (Arc::clone(store), table.clone());
            let advance = move || {
                store.ensure_room()?;
                let more = open.advance(|record| {
                    store.replay(&table, record.key().unwrap_or_default(), record.payload())
                })?;
                Ok::<_, Error>(more.then_some(open))
            };
            scan = blocking(advance).await?;
        }
        store.set_next_offset(table, end)
    }

    /// Brings the table's copy to what Kafka has. If it lacks rows that the offset counts, that is a gap.
    pub(super) async fn restore(&mut self, index: TableIndex) -> Result<()> {
        let Some(store) = self
            .stores
            .as_ref()
            .filter(|stores| !stores.restored.contains(&index))
            .map(|stores| Arc::clone(&stores.store))
        else {
            return Ok(());
        };
        self.outbox.prepare_store(self.store_topic(index)).await?;
        self.await_commit([index]).await?;
        let (table, topic) = (&self.board.tables[index], self.store_topic(index));
        let (ends, name) = (Arc::clone(&self.task.cluster.offsets.ends), topic.clone());
        let description = blocking(move || ends.describe_topic(&name)).await?;
        let topic_id = description.ok_or_else(|| missing_topic_error(&topic))?.id;
        store.set_generation(table, &topic_id.unwrap_or_default())?;

        let TableOffset { stored: expected_count, store_digest: expected_digest, .. } =
            self.tables[index].offset.clone();
        let was_copy = store.next_offset(table)? > 0;
        self.replay(&store, index).await?;
        // Without a digest to compare with, only the topic is trusted.
        if was_copy && Some(store.get_summary(table)?.digest) != expected_digest {
            tracing::warn!(%table, topic, "the row store's copy does not match the offset; rebuilding it");
            store.forget(table)?;
            self.replay(&store, index).await?;
        }
        let summary = store.get_summary(table)?;
        let actual_count = summary.record_count;
        let matches = actual_count == expected_count
            && expected_digest.is_none_or(|digest| digest == summary.digest);
        // Without transactions, the store can be ahead of the offset.
        let is_consistent =
            matches || (actual_count > 0 && !self.task.cluster.config.exactly_once());
        let table = &mut self.tables[index];
        if !is_consistent && table.offset.is_recorded() {
            table.store_lost = true;
            let difference = if actual_count == expected_count {
                "other records than the offset's digest covers".into()
            } else {
                format!("{actual_count} records instead of {expected_count}")
            };
            let cause = format!(
                "The row store {topic} has {difference}: the topic lost some, or cluster.key or the offset was changed"
            );
            return Err(Error::new(ErrorKind::Gap, cause));
        }
        table.offset.load_heals &= is_consistent;
        record_summary(&mut table.offset, summary);
        self.stores
            .iter_mut()
            .for_each(|stores| _ = (stores.restored.insert(index), stores.written.insert(index)));
        Ok(())
    }

    /// The copy may hold what will never be sent.
    pub(super) fn distrust_store(&mut self, index: TableIndex) -> Result<()> {
        let Some(stores) =
            self.stores.as_mut().filter(|_| std::mem::take(&mut self.tables[index].store_ahead))
        else {
            return Ok(());
        };
        stores.restored.remove(&index);
        stores.store.forget(&self.board.tables[index])
    }

    /// Runs `change` on the store of a table that records, which must be followed by a batch.
    pub(super) fn change_store<T: Default>(
        &mut self,
        index: TableIndex,
        treatment: Treatment,
        change: impl FnOnce(&Store, Pass) -> Result<T>,
    ) -> Result<T> {
        let table = &mut self.tables[index];
        let (Some(stores), Some(schema), true) =
            (&mut self.stores, &table.schema, table.offset.is_recorded())
        else {
            return Ok(T::default());
        };
        let outcome =
            change(&stores.store, Pass { schema, load: table.offset.load_id, treatment })?;
        stores.written.insert(index);
        table.store_ahead = true;
        record_summary(&mut table.offset, stores.store.get_summary(&schema.id)?);
        Ok(outcome)
    }

    /// Turns what the source has seen into changes.
    pub(super) fn reconcile(
        &mut self,
        index: TableIndex,
        treatment: Treatment,
        events: &mut Vec<Event>,
    ) -> Result<Vec<Record>> {
        self.change_store(index, treatment, |store, pass| {
            store.ensure_room().and_then(|()| store.reconcile(pass, events))
        })
    }

    /// Takes some rows out of the store of a table that is no longer replicated. Returns whether it had any.
    pub(super) async fn wipe_store(&mut self, index: TableIndex) -> Result<bool> {
        if self.tables[index].offset.stored == 0 {
            return Ok(false);
        }
        self.restore(index).await?;
        let max_rows = self.get_max_rows(index);
        let (table, id, Some(stores)) =
            (&mut self.tables[index], &self.board.tables[index], &mut self.stores)
        else {
            return Ok(false);
        };
        let stored = stores.store.wipe(id, &mut table.leftover_cursor, max_rows)?;
        stores.written.insert(index);
        record_summary(&mut table.offset, stores.store.get_summary(id)?);
        self.send(index, Content { stored, ..Content::default() }).await.map(|()| true)
    }

    pub(super) async fn checkpoint(&mut self) -> Result<()> {
        let is_due = |stores: &&mut Stores| {
            !stores.written.is_empty() && stores.last_checkpoint.elapsed() >= CHECKPOINT_INTERVAL
        };
        let Some(stores) = self.stores.as_mut().filter(is_due) else { return Ok(()) };
        let (store, written) = (Arc::clone(&stores.store), std::mem::take(&mut stores.written));
        let written: Vec<_> = written.intersection(&stores.restored).copied().collect();
        stores.last_checkpoint = Instant::now();
        match self.write_checkpoint(store, &written).await {
            // It is one table's failure, and the next checkpoint makes up for this one.
            Err(error) if error.kind == ErrorKind::Busy => {
                self.stores.iter_mut().for_each(|stores| stores.written.extend(&written));
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn write_checkpoint(&mut self, store: Arc<Store>, written: &[TableIndex]) -> Result<()> {
        self.await_commit(0..self.tables.len()).await?;
        for &index in written {
            // Without its end, the copy replays its topic from the previous checkpoint on.
            if let Ok(end) = self.store_end(index).await {
                store.set_next_offset(&self.board.tables[index], end)?;
            }
        }
        // A commit after that proves that no later task had written to those topics.
        if let Some(&index) = written.first() {
            self.send(index, Content::default()).await?;
            self.await_commit([index]).await?;
        }
        blocking(move || store.checkpoint()).await?;
        self.stores.iter_mut().for_each(|stores| stores.last_checkpoint = Instant::now());
        Ok(())
    }
}
