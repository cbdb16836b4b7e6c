//! Takes a comparison through its phases, beside the table's stream.
//!
//! A verification reads the source as it is, lets the stream catch up, and leaves out every key
//! that has had a record meanwhile. One that closes a load has the stream standing still instead.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use spile_api::{Error, ErrorKind, Job, Position, Response, Result, Slice};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use super::board::TableIndex;
use super::queue::Content;
use super::reader::Reader;
use crate::clock::now_ms;
use crate::kafka::blocking;
use crate::verify::{Comparison, Request, Verdict, Verification};

const PASSING_POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Verify,
    /// Sends the differences after a gap or maintenance.
    Heal,
    /// Deletes the keys that a full load did not send.
    Prune,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    CatchUp(Option<i64>),
    Judged,
    Mend(Option<i64>),
}

pub struct Comparing {
    purpose: Purpose,
    /// What follows when `work` has ended.
    phase: Phase,
    work: Option<AbortOnDropHandle<Result<Box<Comparison>>>>,
    comparison: Option<Box<Comparison>>,
    read_twice: bool,
    /// No key may change between the last look at the topic and its repair.
    pub holds_stream: bool,
    next_step: Instant,
    _cancel: DropGuard,
}

pub enum Progress {
    Waiting,
    Working,
    Finished(Box<Verification>),
}

async fn then(
    mut comparison: Box<Comparison>,
    step: impl FnOnce(&mut Comparison) -> Result<()> + Send + 'static,
) -> Result<Box<Comparison>> {
    blocking(move || step(&mut comparison).map(|()| comparison)).await
}

impl Reader<'_> {
    fn in_background(
        &self,
        work: impl Future<Output = Result<Box<Comparison>>> + Send + 'static,
    ) -> Option<AbortOnDropHandle<Result<Box<Comparison>>>> {
        let wake = Arc::clone(&self.wake);
        Some(AbortOnDropHandle::new(tokio::spawn(work.inspect(move |_| wake.notify_one()))))
    }

    fn job(&self, index: TableIndex, as_of: Position, slice: Slice) -> Option<Job> {
        Some(Job {
            schema: self.tables[index].schema.clone()?,
            as_of,
            slice,
            max_rows: self.pool.page_rows(),
        })
    }

    /// A task verifies one table at a time, and closes one load at a time.
    async fn start_comparing(
        &mut self,
        index: TableIndex,
        purpose: Purpose,
        report: Verification,
    ) -> Result<()> {
        if self
            .tables
            .iter()
            .filter_map(|table| table.comparing.as_ref())
            .any(|other| (other.purpose == Purpose::Verify) == (purpose == Purpose::Verify))
        {
            return Ok(());
        }
        self.await_commit([index]).await?;
        let (table, id, cancel) =
            (&self.tables[index], &self.board.tables[index], CancellationToken::new());
        let job = match purpose {
            Purpose::Verify => self.job(
                index,
                Position::new(),
                report
                    .request
                    .condition
                    .clone()
                    .map_or(Slice::All, |condition| Slice::Matching(Some(condition))),
            ),
            // A row that became a dead letter is still in the source, though the load sent no record for it.
            Purpose::Prune if self.config.side_topics.dead_letters.is_none() => None,
            Purpose::Heal | Purpose::Prune => {
                self.job(index, table.offset.position.clone(), Slice::All)
            }
        };
        let only_older = job.is_none();
        let (read, Some(pipeline)) =
            (job.map(|job| self.pool.read_for_comparison(job)), table.pipeline.clone())
        else {
            return Ok(());
        };
        let (cluster, config, start, cancelled) = (
            Arc::clone(&self.task.cluster),
            Arc::clone(&self.config),
            table.offset.load_start.clone(),
            cancel.clone(),
        );
        let plan = cluster
            .configs
            .known()
            .connector(&self.task.id.connector)
            .map(|entry| entry.plan.clone())
            .unwrap_or_default();
        let others: Vec<_> = plan.selected().filter(|other| *other != id).cloned().collect();
        let work =
            async move {
                let comparison = Box::new(
                    blocking(move || {
                        Comparison::new(cluster, config, pipeline, &others, report, cancelled)
                    })
                    .await?,
                );
                let mut comparison =
                    then(comparison, move |comparison| comparison.fold_topic(&start, only_older))
                        .await?;
                comparison.only_deletes = purpose == Purpose::Prune;
                if let Some(read) = read {
                    comparison = read.feed(comparison, false).await?;
                }
                then(comparison, move |comparison| {
                    if purpose == Purpose::Verify { Ok(()) } else { comparison.judge() }
                })
                .await
            };
        let (work, holds_stream) = (self.in_background(work), purpose != Purpose::Verify);
        let phase = if holds_stream { Phase::Judged } else { Phase::CatchUp(None) };
        self.tables[index].comparing = Some(Comparing {
            purpose,
            phase,
            work,
            comparison: None,
            read_twice: false,
            holds_stream,
            next_step: Instant::now(),
            _cancel: cancel.drop_guard(),
        });
        Ok(())
    }

    /// An error that is not passing means that the table cannot be judged.
    pub(super) async fn compare(
        &mut self,
        index: TableIndex,
        purpose: Purpose,
        report: impl FnOnce() -> Verification,
    ) -> Result<Progress> {
        let Some(mut comparing) =
            self.tables[index].comparing.take().filter(|comparing| comparing.purpose == purpose)
        else {
            return self
                .start_comparing(index, purpose, report())
                .await
                .map(|()| Progress::Waiting);
        };
        if let Some(work) = comparing.work.take_if(|work| work.is_finished()) {
            comparing.comparison = Some(
                work.await
                    .unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))?,
            );
        }
        let progress = match comparing.comparison.take_if(|_| Instant::now() >= comparing.next_step)
        {
            Some(comparison) => self.next_phase(index, &mut comparing, comparison).await?,
            None => Progress::Waiting,
        };
        self.tables[index].comparing =
            Some(comparing).filter(|_| !matches!(progress, Progress::Finished(_)));
        Ok(progress)
    }

    async fn next_phase(
        &mut self,
        index: TableIndex,
        comparing: &mut Comparing,
        mut comparison: Box<Comparison>,
    ) -> Result<Progress> {
        let (id, recorded) = (&self.board.tables[index], self.tables[index].offset.is_recorded());
        let look_again = |comparison| {
            then(comparison, |comparison| {
                comparison.excuse_changed().and_then(|()| comparison.judge())
            })
        };
        match comparing.phase {
            Phase::CatchUp(mut mark) => {
                if recorded && mark.is_none() {
                    mark = self.source.mark(id).await?;
                    self.poll_soon();
                }
                let has_passed = match mark {
                    Some(mark) => self.source.has_passed(id, mark).await?,
                    None => !recorded,
                };
                if !has_passed {
                    (comparing.phase, comparing.comparison, comparing.next_step) =
                        (Phase::CatchUp(mark), Some(comparison), Instant::now() + PASSING_POLL);
                    // Scheduled replication must run for it.
                    self.tables[index].run_since_ms.get_or_insert_with(now_ms);
                    return Ok(Progress::Waiting);
                }
                self.await_commit([index]).await?;
                (comparing.phase, comparing.work) =
                    (Phase::Judged, self.in_background(look_again(comparison)));
            }
            Phase::Judged => {
                let (report, verifies) = (&comparison.report, comparing.purpose == Purpose::Verify);
                let keyed = self.tables[index]
                    .pipeline
                    .as_ref()
                    .is_some_and(|pipeline| !pipeline.schema.key.is_empty());
                // Where steps fold, a row can change and change back unseen. And a key that has
                // left the slice may still be in the table.
                let is_unsure = (self.stores.is_some() && recorded && report.differences() > 0)
                    || (comparison.has_condition() && report.extra > 0);
                let slice = report
                    .request
                    .condition
                    .clone()
                    .filter(|_| report.extra == 0)
                    .map_or(Slice::All, |condition| Slice::Matching(Some(condition)));
                if let Some(job) = self
                    .job(index, Position::new(), slice)
                    .filter(|_| verifies && is_unsure && keyed && !comparing.read_twice)
                {
                    let read = self.pool.read_for_comparison(job);
                    let work = async move {
                        then(read.feed(comparison, true).await?, Comparison::end_second_reading)
                            .await
                    };
                    (comparing.phase, comparing.read_twice, comparing.work) =
                        (Phase::CatchUp(None), true, self.in_background(work));
                } else if report.differences() == 0 || !report.request.repair {
                    return Ok(Progress::Finished(Box::new(comparison.report)));
                } else if let Some(reason) = comparison.refusal() {
                    return Ok(Progress::Finished(Box::new(Verification {
                        reason: Some(reason),
                        ..comparison.report
                    })));
                } else if comparing.holds_stream {
                    (comparing.phase, comparing.comparison) =
                        (Phase::Mend(Some(0)), Some(comparison));
                } else {
                    self.await_commit([index]).await?;
                    (comparing.holds_stream, comparing.read_twice, comparing.work) =
                        (true, true, self.in_background(look_again(comparison)));
                }
            }
            Phase::Mend(None) => return Ok(Progress::Finished(Box::new(comparison.report))),
            Phase::Mend(mut cursor) => {
                let (mending, comparison, cursor) = blocking(move || {
                    comparison.mending(&mut cursor).map(|mending| (mending, comparison, cursor))
                })
                .await?;
                let mut repairs = mending.into_iter().peekable();
                while repairs.peek().is_some() {
                    let (events, patches) = repairs.by_ref().take(self.get_max_rows(index)).unzip();
                    self.send(index, Content { events, patches, ..Content::default() }).await?;
                }
                (comparing.phase, comparing.comparison) = (Phase::Mend(cursor), Some(comparison));
            }
        }
        Ok(Progress::Working)
    }

    /// Returns whether there was anything to do.
    pub(super) async fn verify(&mut self, index: TableIndex) -> Result<bool> {
        let Some(asked) = self.tables[index].offset.verification.clone() else { return Ok(false) };
        // A row store that lacks a change would go on from the wrong row, so it is brought in line first.
        let resyncs = self.stores.is_some()
            && self.tables[index].offset.is_recorded()
            && asked.request.repair
            && asked.differences() == 0;
        let request = Request { repair: asked.request.repair && !resyncs, ..asked.request.clone() };
        let mut report = match self
            .compare(index, Purpose::Verify, || Verification::of(request, Verdict::Running))
            .await
        {
            Ok(Progress::Finished(report)) => {
                Verification { request: asked.request.clone(), ..*report }
            }
            Ok(progress) => return Ok(matches!(progress, Progress::Working)),
            Err(error)
                if error.kind.response() != Response::FailTable || error.kind == ErrorKind::Gap =>
            {
                return Err(error);
            }
            Err(error) => Verification {
                reason: Some(self.config.redact(error).to_string()),
                ..Verification::of(asked.request.clone(), Verdict::Unknown)
            },
        };
        let (table, unmended) = (&mut self.tables[index], report.repaired < report.differences());
        if resyncs && unmended {
            table.request(Slice::Differences);
        } else {
            if asked.differences() > 0 && report.state != Verdict::Unknown && !unmended {
                report = Verification { repaired: asked.differences(), ..*asked };
            }
            report.state = match report.state {
                Verdict::Unknown => Verdict::Unknown,
                _ if unmended => Verdict::Different,
                _ if report.repaired > 0 => Verdict::Repaired,
                _ => Verdict::Equal,
            };
            report.finished_ms = Some(now_ms());
            if report.state != Verdict::Unknown {
                table.offset.verified =
                    Some((now_ms(), report.differences().saturating_sub(report.repaired)));
            }
            tracing::info!(table = %self.board.tables[index], state = ?report.state, differences = report.differences(), "verified");
        }
        (table.offset.verification, table.unsent) = (Some(Box::new(report)), true);
        Ok(true)
    }

    /// For a load whose rows have all been sent, or that is to send only differences. `None` once that is done.
    pub(super) async fn mend_after_load(
        &mut self,
        index: TableIndex,
        purpose: Purpose,
    ) -> Result<Option<bool>> {
        let request = Request { repair: true, ..Request::default() };
        let reason = match self
            .compare(index, purpose, || Verification::of(request, Verdict::Running))
            .await
        {
            Ok(Progress::Finished(report)) if report.repaired < report.differences() => {
                report.reason.unwrap_or_default()
            }
            Ok(Progress::Finished(_)) => return Ok(None),
            Ok(progress) => return Ok(Some(matches!(progress, Progress::Working))),
            Err(error) if error.kind == ErrorKind::Outdated => {
                self.tables[index].forget_progress();
                return Err(error);
            }
            Err(
                error @ Error {
                    kind: ErrorKind::Data | ErrorKind::Denied | ErrorKind::Unexpected,
                    ..
                },
            ) => self.config.redact(error).cause,
            Err(error) => return Err(error),
        };
        if purpose == Purpose::Heal {
            self.board.note(index, Some(format!("It is loaded again in full. {reason}.")));
            self.tables[index].request(Slice::All);
            return Ok(Some(true));
        }
        self.board.note(
            index,
            Some(format!("The load sent no deletes for keys that have vanished. {reason}.")),
        );
        Ok(None)
    }
}
