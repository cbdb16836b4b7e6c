//! Counts each transaction's events across tables, for Debezium's transaction topic.
//!
//! Tables are read apart, so a transaction ends when no table has any more of it. The counts so
//! far are in the tables' offsets, and so are exact across restarts.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use spile_api::{Event, Response, Result};

use super::board::TableIndex;
use super::queue::Content;
use super::reader::Reader;
use super::table::Table;
use crate::format::Notice;

/// Past this, only the table that holds up the oldest is read, and one that cannot be read is no
/// longer waited for.
const MAX_OPEN: usize = 2000;
const IDLE_CHECK: Duration = Duration::from_secs(1);

pub struct Ledger {
    totals: BTreeMap<i64, u64>,
    laggard: Option<TableIndex>,
    last_check: Instant,
}

impl Ledger {
    pub fn of(tables: &[Table]) -> Self {
        let mut totals = BTreeMap::new();
        for (id, count) in tables.iter().flat_map(|table| &table.offset.transactions) {
            *totals.entry(*id).or_default() += count;
        }
        Self { totals, laggard: None, last_check: Instant::now() }
    }

    pub fn lets_read(&self, table: TableIndex) -> bool {
        self.totals.len() <= MAX_OPEN || self.laggard.is_none_or(|laggard| laggard == table)
    }

    /// Numbers the events, and returns a BEGIN for each transaction that they start.
    pub fn count(
        &mut self,
        in_table: &mut BTreeMap<i64, u64>,
        events: &mut [Event],
    ) -> Vec<Notice> {
        let mut begins = Vec::new();
        for Event { origin, .. } in events {
            let Some(transaction) = origin.transaction else { continue };
            let (total, own) = (
                self.totals.entry(transaction).or_default(),
                in_table.entry(transaction).or_default(),
            );
            begins.extend(
                (*total == 0)
                    .then_some(Notice::Begin { transaction, time_ms: origin.time_ns / 1_000_000 }),
            );
            (*total, *own) = (*total + 1, *own + 1);
            origin.order = Some((*total, *own));
        }
        begins
    }
}

impl Reader<'_> {
    pub(super) async fn end_transactions(&mut self, worked: bool) -> Result<()> {
        let Some(ledger) = self.ledger.as_mut().filter(|ledger| !ledger.totals.is_empty()) else {
            return Ok(());
        };
        let crowded = ledger.totals.len() > MAX_OPEN;
        let flows = |table: &Table| {
            table.is_in_run(self.next_run_ms)
                && !(table.is_held()
                    || table.stuck
                    || table.in_trouble
                    || table.offset.progress.is_some())
        };
        let counts = |table: &Table| {
            table.offset.is_recorded() && !table.failed && (!crowded || flows(table))
        };
        let awaited = self.tables.iter().zip(&self.board.tables).filter(|(table, _)| counts(table));
        let (closed, ids): (Vec<_>, Vec<_>) =
            awaited.map(|(table, id)| (table.schema.is_none(), id)).unzip();
        if !(worked || ledger.last_check.elapsed() > IDLE_CHECK) || closed.contains(&true) {
            return Ok(());
        }
        ledger.last_check = Instant::now();

        let unfinished =
            match self.source.unfinished(&ids, &ledger.totals.keys().copied().collect()).await {
                // The next poll finds out whose trouble it is.
                Err(error) if error.kind.response() != Response::RestartTask => return Ok(()),
                outcome => outcome?,
            };
        ledger.laggard = unfinished
            .values()
            .next()
            .and_then(|oldest| self.board.tables.iter().position(|id| id == oldest));
        ledger.totals.retain(|id, _| unfinished.contains_key(id));
        let (mut ended, mut batches) = (BTreeMap::<i64, Vec<_>>::new(), Vec::new());
        for index in 0..self.tables.len() {
            let open = &mut self.tables[index].offset.transactions;
            let before = open.len();
            for (id, count) in open.extract_if(.., |id, _| !unfinished.contains_key(id)) {
                ended.entry(id).or_default().push((self.board.tables[index].to_string(), count));
            }
            if open.len() < before {
                batches.push(self.batch(index, Content::default()));
            }
        }
        let notices: Vec<_> = ended
            .into_iter()
            .map(|(transaction, counts)| Notice::End { transaction, counts })
            .collect();
        if notices.is_empty() { Ok(()) } else { self.outbox.send(batches, notices).await }
    }
}
