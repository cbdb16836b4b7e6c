//! One load's chunks, each of which is waiting, being read, waiting for a retry or finished.

use std::collections::VecDeque;
use std::time::Duration;

use spile_api::{Chunk, Job};
use tokio::time::Instant;

use crate::clock::Backoff;
use crate::cluster::offsets::LoadProgress;
use crate::cluster::status::{Chunks, LoadStatus};

#[derive(Clone)]
pub enum Work {
    /// Splits what this stands for.
    Split(String),
    Read(String),
}

/// Work that has been begun.
struct Part {
    id: u64,
    work: Work,
    running: bool,
    retry: Option<(Instant, Backoff)>,
}

pub struct Load {
    pub job: Job,
    parts: Vec<Part>,
    waiting: VecDeque<Chunk>,
    progress: LoadProgress,
    /// When this process began to read it, and how many rows had been read before.
    pace: Option<(Instant, u64)>,
}

impl Part {
    fn new(work: Work) -> Self {
        // Unique, so that a page of an abandoned load is never taken for one of the next.
        Self { id: rand::random(), work, running: false, retry: None }
    }
}

impl Load {
    pub fn new(job: Job, progress: LoadProgress) -> Self {
        let work = progress
            .open
            .iter()
            .cloned()
            .map(Work::Read)
            .chain(progress.rest.clone().map(Work::Split));
        Self {
            job,
            parts: work.map(Part::new).collect(),
            waiting: VecDeque::new(),
            progress,
            pace: None,
        }
    }

    pub fn expected_rows(&self) -> u64 {
        self.progress.expected_rows
    }

    /// Failing chunks leave one further place, so that the others go on and few are ever open.
    pub fn take(&mut self, threads: usize) -> Option<(u64, Work)> {
        let is_ready = |part: &Part| {
            !part.running && part.retry.as_ref().is_none_or(|(at, _)| *at <= Instant::now())
        };
        if !self.parts.iter().any(is_ready) && self.parts.len() <= threads {
            self.parts.push(Part::new(Work::Read(self.waiting.pop_front()?.cursor)));
        }
        let part = self.parts.iter_mut().find(|part| is_ready(part))?;
        part.running = true;
        self.pace.get_or_insert((Instant::now(), self.progress.rows));
        Some((part.id, part.work.clone()))
    }

    /// Returns whether the part is this load's.
    pub fn give_back(&mut self, id: u64) -> bool {
        self.parts.iter_mut().find(|part| part.id == id).map(|part| part.running = false).is_some()
    }

    pub fn retry_later(&mut self, id: u64, longest_wait: Duration) {
        for part in self.parts.iter_mut().filter(|part| part.id == id) {
            let (at, backoff) =
                part.retry.get_or_insert((Instant::now(), Backoff::up_to(longest_wait)));
            *at = Instant::now() + backoff.next_wait();
        }
    }

    pub fn was_split(&mut self, id: u64, chunks: Vec<Chunk>) {
        self.parts.retain(|part| part.id != id);
        self.waiting = chunks.into();
    }

    pub fn was_read(&mut self, id: u64, rows: usize, next: Option<String>) {
        self.parts.retain(|part| part.id != id);
        self.progress.rows += rows as u64;
        self.progress.finished_chunks += u64::from(next.is_none());
        self.parts.extend(next.map(Work::Read).map(Part::new));
    }

    pub fn has_trouble(&self) -> bool {
        self.parts.iter().any(|part| part.retry.is_some())
    }

    pub fn is_complete(&self) -> bool {
        self.parts.is_empty() && self.waiting.is_empty()
    }

    /// Accounts for every chunk that is not finished.
    pub fn progress(&self) -> LoadProgress {
        let mut progress = LoadProgress {
            open: Vec::new(),
            rest: self.waiting.front().map(|chunk| chunk.onwards.clone()),
            ..self.progress
        };
        for part in &self.parts {
            match part.work.clone() {
                Work::Read(cursor) => progress.open.push(cursor),
                Work::Split(rest) => progress.rest = Some(rest),
            }
        }
        progress
    }

    pub fn status(&self) -> LoadStatus {
        let LoadProgress { rows, expected_rows, finished_chunks, .. } = self.progress;
        let rate = self.pace.map_or(0.0, |(since, earlier)| {
            (rows - earlier) as f64 / since.elapsed().as_secs_f64().max(0.001)
        });
        let retrying = self.parts.iter().filter(|part| part.retry.is_some()).count() as u64;
        let begun = if self.pace.is_some() { self.parts.len() as u64 } else { 0 };
        let waiting = (self.waiting.len() + self.parts.len()) as u64 - begun;
        LoadStatus {
            rows,
            expected_rows: expected_rows.max(rows),
            rows_per_second: rate as u64,
            seconds_left: (rate > 0.0)
                .then(|| (expected_rows.saturating_sub(rows) as f64 / rate).ceil() as u64),
            chunks: Chunks {
                waiting,
                reading: begun - retrying,
                retrying,
                finished: finished_chunks,
            },
        }
    }
}
