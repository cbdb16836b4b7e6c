//! One load or delta. A thread follows its pages, and hands their rows over in bounded pieces.

use std::sync::Arc;
use std::time::{Duration, Instant};

use spile_api::{Error, ErrorKind, Result, Value};
use tokio::sync::mpsc;
use ureq::Body;
use ureq::http::Response;
use url::Url;

use crate::client::Client;
use crate::page::{self, Meter};
use crate::refusal::{Refusal, garbled};
use crate::table::{Sighting, Table};

const PIECE_BYTES: usize = 1 << 20;
const WAITING_PIECES: usize = 2;
const MAX_EMPTY_PAGES: u32 = 100;
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const TRACK_CHANGES: &str = "odata.track-changes";

pub enum Request {
    Copy,
    /// Takes the place of the user's subscription.
    InitialLoad,
    ChangesAfter(String),
}

#[derive(Default)]
pub struct Piece {
    pub rows: Vec<Sighting>,
    pub is_last: bool,
    /// Of the last piece, if the Gateway gave one.
    pub token: Option<String>,
}

/// Dropping it hangs up.
pub struct Extraction {
    pieces: mpsc::Receiver<Result<Piece>>,
    /// What exceeded the last call's `max_rows`.
    remainder: Option<Piece>,
}

struct Follower {
    client: Client,
    table: Arc<Table>,
    sender: mpsc::Sender<Result<Piece>>,
    max_rows: usize,
    rows: Vec<Sighting>,
    bytes: usize,
}

impl Extraction {
    pub fn start(client: &Client, table: &Arc<Table>, request: Request, max_rows: usize) -> Self {
        let (sender, receiver) = mpsc::channel(WAITING_PIECES);
        let (client, table) = (client.clone(), Arc::clone(table));
        let mut follower = Follower { client, table, sender, max_rows, rows: Vec::new(), bytes: 0 };
        std::thread::spawn(move || {
            let last = follower.follow(&request).map(|token| Piece {
                rows: follower.rows,
                is_last: true,
                token,
            });
            // Nobody may be waiting any more.
            let _ = follower.sender.blocking_send(last);
        });
        Self { pieces: receiver, remainder: None }
    }

    /// Can be cancelled without loss.
    pub async fn next(&mut self, max_rows: usize) -> Result<Piece> {
        let mut piece = match self.remainder.take() {
            Some(remainder) => remainder,
            None => {
                self.pieces.recv().await.ok_or_else(|| garbled("a page could not be read"))??
            }
        };
        if piece.rows.len() <= max_rows {
            return Ok(piece);
        }
        let rows = piece.rows.drain(..max_rows).collect();
        self.remainder = Some(piece);
        Ok(Piece { rows, ..Piece::default() })
    }
}

/// Tokens go into URLs as they are.
pub fn checked_token(token: &str) -> Result<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    match (1..=200).contains(&token.len()) && token.bytes().all(is_plain) {
        true => Ok(token.into()),
        false => Err(garbled("a delta token is not made of letters and digits")),
    }
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into())
}

fn token_in(url: &Url) -> Result<Option<String>> {
    parameter(url, "!deltatoken").map(|token| checked_token(token.trim_matches('\''))).transpose()
}

impl Follower {
    /// Returns the new token.
    fn follow(&mut self, request: &Request) -> Result<Option<String>> {
        let (table, config) = (Arc::clone(&self.table), Arc::clone(&self.client.config));
        let (query, tracking) = match request {
            Request::Copy => (String::new(), String::new()),
            Request::InitialLoad => (String::new(), format!("{TRACK_CHANGES},")),
            Request::ChangesAfter(token) => {
                (format!("&!deltatoken='{token}'"), format!("{TRACK_CHANGES},"))
            }
        };
        let preferences = format!("{tracking}odata.maxpagesize={}", config.reading.page_rows.0);
        let mut url = self.client.resolve(&format!("{}?$format=json{query}", table.name()))?;
        let (mut pages, mut empty_pages, mut landmark) = (0_u64, 0, url.clone());
        loop {
            let mut response = self.get(&url, &preferences)?;
            if pages == 0 && matches!(request, Request::InitialLoad) {
                check_tracking(&response)?;
            }
            let meter = Meter::new(config.reading.page_bytes.0 as u64, config.reading.timeout.0);
            let page = page::read(response.body_mut().as_reader(), &meter, &table, &mut |row| {
                self.add(row)
            })?;
            let Some(next) = page.next.filter(|link| !link.is_empty()) else {
                return page.delta.map_or(Ok(None), |link| token_in(&self.client.resolve(&link)?));
            };
            url = self.client.resolve(&next)?;
            // Some Gateways put the delta link where the next page's belongs.
            if let (Some(token), None) =
                (token_in(&url)?, parameter(&url, "$skiptoken").or(parameter(&url, "$skip")))
            {
                return Ok(Some(token));
            }
            (pages, empty_pages) = (pages + 1, if page.rows == 0 { empty_pages + 1 } else { 0 });
            if url == landmark || empty_pages > MAX_EMPTY_PAGES {
                return Err(garbled("its pages never end"));
            }
            // Finds a circle of any length without keeping every link.
            if pages.is_power_of_two() {
                landmark = url.clone();
            }
        }
    }

    /// Waits for a page that is still being extracted.
    fn get(&self, url: &Url, preferences: &str) -> Result<Response<Body>> {
        let (began, timeout) = (Instant::now(), self.client.config.reading.timeout.0);
        loop {
            if self.sender.is_closed() {
                return Err(abandoned());
            }
            match self.client.get(url, "application/json", Some(preferences)) {
                Err(Refusal { ready_in: Some(wait), .. })
                    if began.elapsed().saturating_add(wait) < timeout =>
                {
                    std::thread::sleep(wait.max(began.elapsed().min(LONGEST_WAIT)));
                }
                outcome => return outcome.map_err(|refusal| refusal.error),
            }
        }
    }

    fn add(&mut self, row: Sighting) -> Result<()> {
        if self.rows.len() >= self.max_rows || self.bytes >= PIECE_BYTES {
            let piece = Piece { rows: std::mem::take(&mut self.rows), ..Piece::default() };
            self.sender.blocking_send(Ok(piece)).map_err(|_| abandoned())?;
            self.bytes = 0;
        }
        // A delete becomes a whole row of nulls.
        self.bytes += match &row {
            Sighting::Present(values) => values.iter().map(Value::size).sum(),
            Sighting::Absent(key) => {
                key.iter().map(Value::size).sum::<usize>()
                    + self.table.schema.columns.len() * size_of::<Value>()
            }
        };
        self.rows.push(row);
        Ok(())
    }
}

fn abandoned() -> Error {
    Error::new(ErrorKind::Outdated, "The extraction was given up")
}

fn check_tracking(response: &Response<Body>) -> Result<()> {
    let mut applied = response.headers().get_all("preference-applied").iter();
    if applied
        .any(|value| value.to_str().is_ok_and(|text| text.to_lowercase().contains(TRACK_CHANGES)))
    {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Data, "The Gateway did not confirm that it tracks changes")
        .remedy("Let the headers Prefer and Preference-Applied pass any proxy, or set snapshot.mode to initial_only."))
}
