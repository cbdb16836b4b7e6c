//! One table's stream: the leads that wait for it, its sweep, and what the catalog shows of it.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use spile_api::{
    Changes, Ddl, DdlKind, Error, ErrorKind, Event, Read, Recall, Remarks, Result, Schema, Slice,
    now_ns,
};
use spile_hana::PageSize;
use spile_hana::catalog::{digest, ensure_not_hidden};
use spile_hana::sql::text::alter_table;

use crate::fetch::{Fetch, Lead, Run};
use crate::place::Offset;
use crate::redo::transactions::{Commit, Hint, Kind, Mark};
use crate::session::{Facts, Session, Shape};
use crate::sweep::{Need, Schedule, Sweep};

/// A commit is in the log a moment before SQL shows it.
const SECOND_LOOK: Duration = Duration::from_millis(500);
const MAX_REMEMBERED: usize = 20_000;
/// How often the position of a table without changes is stored, so that it stays within the log.
const IDLE_POSITION: Duration = Duration::from_secs(60);

/// Of the definition, and of the key.
pub fn digests(schema: &Schema) -> (String, String) {
    (
        hex::encode(digest(&json!([schema.ddl, schema.unrecorded]))),
        spile_hana::catalog::key_digest(schema),
    )
}

pub struct Feed {
    pub shape: Shape,
    /// `None` once the table is gone.
    pub facts: Option<Facts>,
    /// Whether `shape` may be out of date.
    pub needs_describing: bool,
    /// Its mark is where the queue ends.
    pub offset: Offset,
    pub queue: VecDeque<Lead>,
    /// It was not read for long, so the log goes on without it, and is read again for it later.
    pub detached: bool,
    pub finishing: bool,
    pub last_read: Instant,
    pub schedule: Schedule,
    pub sweep: Option<Sweep>,
    /// When the last sweep began that has been seen through.
    pub swept_since: Option<Instant>,
    /// A sweep's findings, and when they were made. They wait for the log, which may explain them.
    pub findings: Option<(Instant, i64, Vec<Run>)>,
    pub remarks: Remarks,
    unseen: Vec<Lead>,
    second_look: Instant,
    /// Inserted rows that were gone before they could be read. Their deletes leave nothing open.
    fleeting: HashSet<(i64, i64)>,
    page_rows: usize,
    last_sent: (Instant, Mark),
}

impl Feed {
    pub fn new(shape: Shape, facts: Facts, offset: Offset, need: Need) -> Self {
        let (now, mut schedule) = (Instant::now(), Schedule::new(need));
        schedule.archiving = offset.archiving;
        Self {
            shape,
            facts: Some(facts),
            needs_describing: false,
            last_sent: (now, offset.mark),
            offset,
            queue: VecDeque::new(),
            detached: false,
            finishing: false,
            last_read: now,
            schedule,
            sweep: None,
            swept_since: None,
            findings: None,
            remarks: Remarks::default(),
            unseen: Vec::new(),
            second_look: now,
            fleeting: HashSet::new(),
            page_rows: usize::MAX,
        }
    }

    pub fn observe(&mut self, facts: Option<Facts>) {
        if let (Some(old), Some(new)) = (&self.facts, &facts) {
            // Replicas, and a move to the row store, show only in the partitions.
            self.needs_describing |=
                old.definition != new.definition || old.partitions != new.partitions;
            if (&old.partitions, &old.containers) != (&new.partitions, &new.containers) {
                self.restart_sweep(Need::Values);
            }
        }
        self.facts = facts;
    }

    /// Asks for a sweep at once. It takes over the reasons of one that is under way.
    pub fn restart_sweep(&mut self, need: Need) {
        if let Some(sweep) = self.sweep.take() {
            self.schedule.ask(if sweep.hashed { Need::Values } else { need }, sweep.archiving);
        }
        self.findings = None;
        self.schedule.hurry(need);
    }

    /// A run that commits during a sweep can be found by that sweep.
    fn may_be_archiving(&self) -> bool {
        self.schedule.archiving || self.sweep.as_ref().is_some_and(|sweep| sweep.archiving)
    }

    /// Returns whether the catalog should be checked soon.
    pub fn hear(
        &mut self,
        commit: Commit,
        Hint { kind, first, count, .. }: Hint,
        partition: i64,
    ) -> bool {
        if self.detached
            || self.finishing
            || commit.mark.commit < self.offset.mark.commit
            || Some(commit.time_us) < self.offset.since_us
        {
            return false;
        }
        if matches!(kind, Kind::Moved | Kind::Obscure) {
            self.schedule.ask(Need::Ids, commit.archiving && kind == Kind::Obscure);
        }
        if kind != Kind::Obscure {
            let resent = Some(commit.mark.commit) < self.offset.resend_until;
            self.queue.push_back(Lead {
                run: Run { partition, kind, first, count },
                commit,
                swept: false,
                resent,
            });
        }
        kind == Kind::Obscure
    }

    pub fn detach(&mut self) {
        self.offset.mark = self.mark();
        (self.queue, self.detached) = (VecDeque::new(), true);
        self.schedule.ask(Need::Ids, false);
    }

    pub fn mark(&self) -> Mark {
        self.queue.front().map_or(self.offset.mark, |lead| lead.commit.mark)
    }

    fn has_changed(&self) -> bool {
        let is_other = |facts: &Facts| {
            facts.oid != self.offset.oid || facts.truncated_at > self.offset.truncated_at
        };
        self.needs_describing || self.facts.as_ref().is_none_or(is_other)
    }

    fn wants_second_look(&self) -> bool {
        !self.unseen.is_empty() && Instant::now() >= self.second_look
    }

    pub fn owes_position(&self) -> bool {
        self.last_sent.0.elapsed() > IDLE_POSITION && self.last_sent.1 != self.offset.mark
    }

    pub fn backlog(&self) -> u64 {
        let other_work =
            self.has_changed() || self.detached || self.wants_second_look() || self.owes_position();
        (self.queue.iter().map(|lead| lead.run.count).sum::<i64>() as u64).max(other_work.into())
    }

    pub fn changes(&mut self, events: Vec<Event>) -> Changes {
        let mark = self.mark();
        self.last_sent = (Instant::now(), mark);
        self.offset.archiving = self.may_be_archiving();
        // A restart of HANA can set the mark back, which must not repeat a rewind.
        self.offset.resend_until.take_if(|until| mark.commit >= *until);
        Changes {
            events,
            position: Offset { mark, ..self.offset.clone() }.position(),
            ..Changes::default()
        }
    }

    /// Whether it can go on as it is described, after a look at the catalog if one is due.
    pub async fn is_plain(&mut self, session: &mut Session) -> Result<bool> {
        if self.needs_describing && self.facts.is_some() {
            let shape = session.shape(&self.shape.schema.id).await?;
            self.needs_describing = digests(&shape.schema).0 != self.offset.shape;
        }
        // A sweep would take every row for vanished.
        if self.facts.as_ref().is_some_and(|facts| facts.partitions.first() < Some(&0)) {
            return Err(Error::new(ErrorKind::Busy, "The table's partitions are being changed"));
        }
        Ok(!self.has_changed())
    }

    /// For a table that is not plain. The log's own records of these are not understood.
    pub async fn follow_catalog(&mut self, session: &mut Session) -> Result<Read> {
        let Some(facts) = self.facts.clone().filter(|_| !self.finishing) else {
            ensure_not_hidden(&mut session.connection, &self.shape.schema.id).await?;
            return Ok(Read::Ended { dropped: self.facts.is_none() });
        };
        let (ddl, reload) = if self.needs_describing {
            let shape = session.shape(&self.shape.schema.id).await?;
            let (text, (definition, key)) =
                (alter_table(&self.shape.layout, &shape.layout), digests(&shape.schema));
            let text = if text.is_empty() { shape.schema.ddl.clone() } else { text };
            let ddl = (shape.schema != self.shape.schema).then(|| Ddl {
                kind: DdlKind::Alter,
                text,
                schema: Arc::clone(&shape.schema),
            });
            let reload = if key == self.offset.key { Slice::Differences } else { Slice::All };
            (self.shape, self.offset.shape, self.offset.key, self.needs_describing) =
                (shape, definition, key, false);
            (ddl, reload)
        } else {
            (self.offset.oid, self.offset.truncated_at) = (facts.oid, facts.truncated_at);
            (Some(Ddl::of_table(DdlKind::Truncate, &self.shape.schema)), Slice::All)
        };
        // The load reads every row.
        (self.sweep, self.findings, self.offset.compared_ms) = (None, None, now_ns() / 1_000_000);
        self.queue.clear();
        self.schedule = Schedule::new(Need::Ids);
        Ok(Read::Changes(Changes { ddl, reload: Some(reload), ..self.changes(Vec::new()) }))
    }

    pub fn release_findings(&mut self) {
        let commit = Commit {
            mark: self.offset.mark,
            archiving: self.may_be_archiving(),
            ..Commit::default()
        };
        let runs = self.findings.take().into_iter().flat_map(|(.., runs)| runs);
        self.queue.extend(runs.map(|run| Lead { run, commit, swept: true, resent: false }));
    }

    /// The next page of rows that leads point to, and how many of them the log had not announced.
    pub async fn follow_leads(
        &mut self,
        session: &mut Session,
        store: &dyn Recall,
        max_rows: usize,
    ) -> Result<Option<(Vec<Event>, u64)>> {
        let size = PageSize::of(&self.shape.schema.columns, 1, self.page_rows.min(max_rows));
        let (again, mut room) = (self.wants_second_look(), size.rows as i64);
        let waiting: Box<dyn Iterator<Item = &Lead> + Send> =
            if again { Box::new(self.unseen.iter().rev()) } else { Box::new(self.queue.iter()) };
        let fit = |lead: &Lead| {
            let count = lead.run.count.min(room);
            room -= count;
            (count > 0).then_some(Lead { run: Run { count, ..lead.run }, ..*lead })
        };
        let leads: Vec<_> = waiting.map_while(fit).collect();
        let Some(last) = leads.last() else { return Ok(None) };
        let Some(fetched) = (Fetch {
            connection: &mut session.connection,
            shape: &self.shape,
            partitions: self.facts.as_ref().map_or(&[], |facts| &facts.partitions),
            store,
            size,
            bytes: 0,
        })
        .rows(&leads)
        .await?
        else {
            self.page_rows = (size.rows - room as usize).div_ceil(4);
            return Ok(Some((Vec::new(), 0)));
        };
        self.page_rows = self.page_rows.saturating_add(self.page_rows.div_ceil(8));
        if again {
            self.unseen.truncate(self.unseen.len() - leads.len());
            return Ok(Some((fetched.events, 0)));
        }
        self.queue.drain(..leads.len() - 1);
        let rest = &mut self.queue[0].run;
        (rest.first, rest.count) = (rest.first + last.run.count, rest.count - last.run.count);
        self.queue.pop_front_if(|lead| lead.run.count == 0);

        if self.unseen.is_empty() {
            self.second_look = Instant::now() + SECOND_LOOK;
        }
        if self.fleeting.len() > MAX_REMEMBERED {
            self.fleeting.clear();
        }
        self.fleeting.extend(
            fetched
                .unseen
                .iter()
                .filter(|lead| lead.run.kind == Kind::Inserted)
                .map(|lead| (lead.run.partition, lead.run.first)),
        );
        self.unseen.extend(
            fetched.unseen.into_iter().take(MAX_REMEMBERED.saturating_sub(self.unseen.len())),
        );
        for lead in fetched
            .unknown
            .iter()
            .filter(|lead| !self.fleeting.remove(&(lead.run.partition, lead.run.first)))
        {
            self.schedule.ask(Need::Ids, lead.commit.archiving);
        }
        Ok(Some((fetched.events, fetched.unannounced)))
    }
}
