//! What the reader does when one table's topic has failed or lost records. Other tables continue.

use std::time::Duration;

use spile_api::{Error, ErrorKind, Result, Slice};
use tokio::time::Instant;

use super::board::TableIndex;
use super::reader::Reader;
use crate::clock::Backoff;
use crate::cluster::offsets::Mode;
use crate::cluster::orders::Order;
use crate::kafka::TopicPosition;
use crate::settings::lifecycle::SnapshotMode;

const DISCARD_POLL: Duration = Duration::from_millis(20);

impl Reader<'_> {
    /// Returns the table to its committed offset, after the sender has discarded its batches.
    /// Fails with the sender's error, which decides whether the table is retried.
    pub(super) async fn roll_back_table(&mut self, index: TableIndex) -> Result<bool> {
        let Some(error) = self.board.finish_rollback(index) else {
            return Ok(self.rest(index, DISCARD_POLL));
        };
        let offset = self.board.committed_offset(index);
        self.board.topics.lock().roll_back(index);
        // Reopening succeeds and resets the table's own backoff, even if every write fails.
        let mut backoff = match self.tables[index].last_rollback.take() {
            Some((earlier_offset, backoff)) if earlier_offset == offset => backoff,
            _ => Backoff::up_to(self.config.common.longest_retry_wait.0),
        };
        let mut table = Self::create_table(&self.config, self.board, index, offset.clone());
        table.wishes = std::mem::take(&mut self.tables[index].wishes);
        table.failed = self.tables[index].failed;
        // Its row store holds the discarded batches.
        table.store_ahead = true;
        self.tables[index] = table;
        self.monitor.check_tables(vec![index]).await;
        self.settle(index, Err(error))?;
        self.tables[index].resting_until = Some(Instant::now() + backoff.next_wait());
        self.tables[index].last_rollback = Some((offset, backoff));
        Ok(false)
    }

    /// The losses that the table can respond to now.
    pub(super) fn list_topic_losses(&self, index: TableIndex) -> Vec<(String, TopicPosition)> {
        let mut losses = self.board.topics.lock().list_losses(index);
        // Announcing the definition again would restart a snapshot, so that waits for its end.
        if !self.tables[index].offset.queue.is_empty() {
            losses.retain(|(topic, _)| !self.is_ddl_only_topic(index, topic));
        }
        losses
    }

    fn is_ddl_only_topic(&self, index: TableIndex, topic: &str) -> bool {
        let table = &self.board.tables[index];
        self.config.ddl_topic(table).as_deref() == Some(topic)
            && self.config.format.table_topic(table) != topic
    }

    /// Lost rows are a gap that only a full snapshot closes. The source's capture is intact.
    pub(super) async fn handle_topic_losses(
        &mut self,
        index: TableIndex,
        losses: Vec<(String, TopicPosition)>,
    ) -> Result<()> {
        self.await_commit([index]).await?;
        let causes: Vec<_> = losses.iter().filter_map(|(_, lost)| lost.loss.as_deref()).collect();
        let error = Error::new(ErrorKind::Gap, causes.join("; ")).remedy(
            "Load the table again with POST /connectors/{name}/tables/{table}/replicate, or set \
             snapshot.mode to when_needed.",
        );
        let has_lost_rows = losses.iter().any(|(topic, _)| !self.is_ddl_only_topic(index, topic));
        let ddl_topic = self.config.ddl_topic(&self.board.tables[index]);
        let has_lost_ddl = losses.iter().any(|(topic, _)| ddl_topic.as_ref() == Some(topic));
        let table = &self.tables[index];
        let orders = table.wishes.after(table.offset.order).map(|(_, order)| order.clone());
        let order = orders.filter(Order::starts_over).last();
        let requires_rows = match &order {
            Some(order) => matches!(order, Order::Load | Order::Replicate { history: true }),
            None => table.mode() != Mode::Stop,
        };
        let needs_snapshot = has_lost_rows && requires_rows;
        let is_snapshot_due =
            table.offset.queue.first() == Some(&Slice::All) && table.offset.progress.is_none();
        let may_load = order.is_some()
            || is_snapshot_due
            || self.config.life.snapshot_mode == SnapshotMode::WhenNeeded;
        if needs_snapshot && !may_load {
            self.fail_table(index, error);
            return Ok(());
        }
        if requires_rows && order.is_none() {
            self.board.record_lost_records(index, error);
        }

        if losses.iter().any(|(topic, _)| *topic == self.store_topic(index)) {
            self.tables[index].store_ahead = true;
            self.distrust_store(index)?;
            self.tables[index].offset.stored = 0;
            self.tables[index].offset.store_digest = None;
        }
        for (topic, _) in &losses {
            self.board.topics.lock().forget_topic(index, topic);
        }
        self.outbox.forget_topics(losses)?;
        let table = &mut self.tables[index];
        table.offset.load_heals &= !has_lost_rows;
        table.offset.shape.take_if(|_| has_lost_ddl);
        if needs_snapshot {
            table.forget_progress();
            table.request(Slice::All);
            table.offset.load_first = true;
        }
        // Opening it again creates the missing topics.
        table.close();
        table.unsent = true;
        Ok(())
    }
}
