//! The one wrapper around the driver. It adds what the driver lacks: time-outs, survival of its
//! panics, and refusal to go on after a dropped request, whose reply would answer the next one.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures::FutureExt;
use hdbconnect_async::{
    HdbResponse, HdbResult, HdbReturnValue, HdbValue, PreparedStatement, ResultSet, TypeId,
};
use spile_api::{Column, ColumnType, Error, ErrorKind, Result, Row, Text, Value};

use crate::error::classify;
use crate::settings::ConnectionSettings;
use crate::sql::{self, Statement};
use crate::{decode, dial};

const MAX_PREPARED_STATEMENTS: usize = 1000;
const PAGE_BYTES: usize = 2 << 20;
/// From this round trip on, the waiting costs more than the rows do, and pages are larger.
const DISTANT: Duration = Duration::from_millis(20);
const DISTANT_PAGE_BYTES: usize = 4 * PAGE_BYTES;
/// The driver's form of a reply this small stays in the processor's cache while it is converted.
const SMALL_FETCH_BYTES: usize = 256 << 10;
/// Below this round trip, that saves more time than the further requests take.
const ADJACENT: Duration = Duration::from_micros(500);
/// What one reply may hold if every value in it has its declared length.
const WORST_CASE_FETCH_BYTES: usize = 16 << 20;
const CATALOG_FETCH_ROWS: u32 = 2000;
/// About the most of a LOB that comes with its row.
const LOB_START_BYTES: u32 = 65_536;

/// How much of a table to read at once, so that memory is bounded in bytes.
#[derive(Clone, Copy, Debug)]
pub struct PageSize {
    pub rows: usize,
    max_bytes: usize,
    fetch_rows: u32,
    has_lobs: bool,
}

impl PageSize {
    /// Where a page ends early because its values are longer than expected.
    pub const MAX_BYTES: usize = 2 * PAGE_BYTES;

    pub fn is_distant(self) -> bool {
        self.max_bytes > Self::MAX_BYTES
    }

    pub fn with_rows(self, rows: usize) -> Self {
        Self { rows, ..self }
    }

    /// For rows that hold `images` copies of these columns.
    pub fn of(columns: &[Column], images: usize, max_rows: usize) -> Self {
        Self::at(ADJACENT, columns, images, max_rows)
    }

    fn at(round_trip: Duration, columns: &[Column], images: usize, max_rows: usize) -> Self {
        let bytes = if round_trip >= DISTANT { DISTANT_PAGE_BYTES } else { PAGE_BYTES };

        let row_bytes = |text_bytes: fn(usize) -> usize| {
            let bytes = columns.iter().map(|column| match column.kind {
                ColumnType::Text | ColumnType::Bytes => {
                    text_bytes(column.length.unwrap_or(LOB_START_BYTES) as usize)
                }
                _ => 0,
            });
            images * (bytes.sum::<usize>() + columns.len() * size_of::<Value>())
        };
        let likely_bytes = row_bytes(|length| if length > size_of::<Text>() { 32 } else { 0 });
        let rows = (bytes / likely_bytes).max(64).min(max_rows);
        let wanted = if round_trip < ADJACENT { SMALL_FETCH_BYTES / likely_bytes } else { rows };
        let fetch_rows =
            (WORST_CASE_FETCH_BYTES / row_bytes(|length| length * 3)).min(wanted).clamp(1, rows);
        Self {
            rows,
            max_bytes: 2 * bytes,
            fetch_rows: fetch_rows as u32,
            has_lobs: columns.iter().any(Column::is_large),
        }
    }
}

pub struct Page {
    pub rows: Vec<Row>,
    /// Whether more rows may follow: the limit of rows or of bytes was reached.
    pub full: bool,
}

/// What a statement of unknown kind returned.
pub enum Outcome {
    Rows { columns: Vec<String>, rows: Vec<Row> },
    Affected(usize),
    Done,
}

/// A session in autocommit mode: a statement commits within its own request.
pub struct Connection {
    driver: hdbconnect_async::Connection,
    prepared: HashMap<String, PreparedStatement>,
    timeout: Duration,
    /// Of its quickest request so far.
    round_trip: Duration,
    usable: bool,
    pub(crate) survey: Option<crate::dictionary::Survey>,
}

impl Connection {
    pub async fn open(settings: &ConnectionSettings) -> Result<Self> {
        let driver = dial::dial(settings).await?;
        driver.set_application(&settings.application).await;
        let timeout = Some(settings.query_timeout.0).filter(|timeout| !timeout.is_zero());
        let timeout = timeout.unwrap_or(Duration::MAX);
        let mut connection = Self {
            driver,
            prepared: HashMap::new(),
            timeout,
            round_trip: Duration::MAX,
            usable: true,
            survey: None,
        };
        connection.execute(&sql::limit_lock_waits(settings.lock_timeout.0)).await?;
        Ok(connection)
    }

    pub fn is_distant(&self) -> bool {
        self.round_trip >= DISTANT
    }

    /// As [`PageSize::of`], but fitted to how far away the server is.
    pub fn page_size(&self, columns: &[Column], images: usize, max_rows: usize) -> PageSize {
        PageSize::at(self.round_trip, columns, images, max_rows)
    }

    pub async fn set_autocommit(&mut self, on: bool) {
        self.driver.set_auto_commit(on).await;
    }

    pub async fn execute(&mut self, statement: &Statement) -> Result<()> {
        self.run(statement).await.map(drop)
    }

    /// All rows of a result that is known to be small.
    pub async fn query(&mut self, statement: &Statement) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.scan(statement, |row| rows.push(row)).await?;
        Ok(rows)
    }

    /// The first column of the first row, if it is a number.
    pub async fn query_number(&mut self, statement: &Statement) -> Result<Option<i64>> {
        let rows = self.query(statement).await?;
        Ok(rows.first().and_then(|row| row[0].as_int()))
    }

    /// Visits every row without keeping any.
    pub async fn scan(&mut self, statement: &Statement, mut visit: impl FnMut(Row)) -> Result<()> {
        self.read(statement, CATALOG_FETCH_ROWS, |row| {
            visit(row);
            true
        })
        .await
    }

    /// Reads a statement that ends in `LIMIT size.rows`, and stops early if its rows are large.
    pub async fn page(&mut self, statement: &Statement, size: PageSize) -> Result<Page> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        // The rest of a LOB can be fetched only within its statement's transaction.
        self.set_autocommit(!size.has_lobs).await;
        let outcome = self
            .read(statement, size.fetch_rows, |row| {
                bytes += row.iter().map(Value::size).sum::<usize>();
                rows.push(row);
                bytes < size.max_bytes
            })
            .await;
        if size.has_lobs && self.usable {
            self.set_autocommit(true).await;
            exclusively(&mut self.usable, self.timeout, Box::pin(self.driver.commit())).await?;
        }
        outcome?;
        Ok(Page { full: rows.len() == size.rows || bytes >= size.max_bytes, rows })
    }

    /// Runs any statement.
    pub async fn run(&mut self, statement: &Statement) -> Result<Outcome> {
        let mut outcome = Outcome::Done;
        for returned in self.send(statement, CATALOG_FETCH_ROWS).await? {
            match returned {
                HdbReturnValue::ResultSet(result) => {
                    let fields = result.metadata();
                    let columns = fields.iter().map(|field| field.displayname().into()).collect();
                    let mut rows = Vec::new();
                    self.drain(result, |row| {
                        rows.push(row);
                        true
                    })
                    .await?;
                    outcome = Outcome::Rows { columns, rows };
                }
                HdbReturnValue::AffectedRows(counts) => {
                    outcome = Outcome::Affected(counts.iter().sum())
                }
                _ => {}
            }
        }
        Ok(outcome)
    }

    async fn read(
        &mut self,
        statement: &Statement,
        fetch_rows: u32,
        visit: impl FnMut(Row) -> bool,
    ) -> Result<()> {
        let result = self.send(statement, fetch_rows).await?.into_result_set().map_err(classify)?;
        self.drain(result, visit).await
    }

    async fn send(&mut self, statement: &Statement, fetch_rows: u32) -> Result<HdbResponse> {
        let (driver, prepared) = (&self.driver, &mut self.prepared);
        let request = async {
            driver.set_fetch_size(fetch_rows).await;
            if statement.parameters.is_empty() {
                return driver.statement(&statement.text).await;
            }
            if prepared.len() >= MAX_PREPARED_STATEMENTS {
                prepared.clear();
            }
            // Out of the cache while it runs, so that one that failed is prepared anew.
            let (text, mut handle) = match prepared.remove_entry(&statement.text) {
                Some(entry) => entry,
                None => (statement.text.clone(), driver.prepare(&statement.text).await?),
            };
            let descriptors = handle.parameter_descriptors();
            let types = descriptors.iter_in().map(|descriptor| descriptor.type_id());
            let values = statement.parameters.iter().zip(types).map(bind).collect();
            let response = handle.execute_row(values).await?;
            prepared.insert(text, handle);
            Ok(response)
        };
        let began = Instant::now();
        // Boxed, or the driver's large futures would grow every caller's stack frame.
        let response = exclusively(&mut self.usable, self.timeout, Box::pin(request)).await?;
        self.round_trip = self.round_trip.min(began.elapsed());
        Ok(response)
    }

    /// Dropping the result, read to its end or not, closes its cursor.
    async fn drain(
        &mut self,
        mut result: ResultSet,
        mut visit: impl FnMut(Row) -> bool,
    ) -> Result<()> {
        let has_lobs = result.metadata().iter().any(|field| decode::is_lob(field.type_id()));
        let fetch = async {
            while let Some(mut row) = result.next_row().await? {
                if has_lobs {
                    Box::pin(decode::fetch_lobs(&mut row)).await?;
                }
                match decode::row(row) {
                    Ok(row) => {
                        if !visit(row) {
                            break;
                        }
                    }
                    Err(index) => return Ok(Some(index)),
                }
            }
            Ok(None)
        };
        match exclusively(&mut self.usable, self.timeout, Box::pin(fetch)).await? {
            None => Ok(()),
            Some(index) => {
                let column = result.metadata()[index].displayname().to_owned();
                let cause = format!(
                    "the column {column} holds bytes that are not valid for its type, or over {} MiB",
                    decode::MAX_LOB_BYTES >> 20
                );
                Err(Error::new(ErrorKind::Data, cause)
                    .remedy("Correct the value, or leave the column out with column.exclude.list."))
            }
        }
    }
}

/// HANA converts text to the parameter's type, except that it would not read it as hex.
fn bind((text, type_id): (&String, TypeId)) -> HdbValue<'static> {
    let typed = match type_id {
        TypeId::BIGINT => text.parse().ok().map(HdbValue::BIGINT),
        TypeId::BINARY | TypeId::VARBINARY | TypeId::BSTRING => {
            hex::decode(text).ok().map(HdbValue::BINARY)
        }
        _ => None,
    };
    typed.unwrap_or_else(|| HdbValue::STRING(text.clone()))
}

/// Leaves `usable` false unless the exchange runs to its end with the session intact.
async fn exclusively<T>(
    usable: &mut bool,
    timeout: Duration,
    exchange: impl Future<Output = HdbResult<T>>,
) -> Result<T> {
    if !std::mem::take(usable) {
        return Err(Error::new(ErrorKind::Unavailable, "The connection to HANA is out of step"));
    }
    let outcome = guarded(timeout, exchange).await;
    *usable = !matches!(&outcome, Err(error) if error.kind == ErrorKind::Unavailable);
    outcome
        .map_err(|error| if *usable { error } else { error.during("Lost the connection to HANA") })
}

pub(crate) async fn guarded<T>(
    timeout: Duration,
    exchange: impl Future<Output = HdbResult<T>>,
) -> Result<T> {
    let cause = match tokio::time::timeout(timeout, AssertUnwindSafe(exchange).catch_unwind()).await
    {
        Ok(Ok(outcome)) => return outcome.map_err(classify),
        Ok(Err(_)) => "the driver could not read the reply".to_owned(),
        Err(_) => format!("no answer within {timeout:?}"),
    };
    Err(Error::new(ErrorKind::Unavailable, cause))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::Described;

    #[test]
    fn pages_grow_with_the_distance_and_long_columns_do_not_shrink_a_nearby_fetch() {
        let sizes = |type_name: &str, micros| {
            let described = Described {
                type_name: type_name.into(),
                length: Some(5000),
                ..Described::default()
            };
            let size = PageSize::at(
                Duration::from_micros(micros),
                &[crate::types::column(&described).unwrap()],
                1,
                usize::MAX,
            );
            (size.rows, size.fetch_rows)
        };
        assert_eq!(sizes("INTEGER", 100), (65_536, 8192));
        assert_eq!(sizes("INTEGER", 2000), (65_536, 65_536));
        assert_eq!(sizes("INTEGER", 118_000), (262_144, 262_144));
        assert_eq!(sizes("NVARCHAR", 100), (32_768, 1116));
        assert_eq!(sizes("NCLOB", 100), (32_768, 85));
    }
}
