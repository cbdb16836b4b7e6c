//! Splits a table or view into chunks and reads them, as it is or as it stood at the end of a batch.

use serde::{Deserialize, Serialize};
use spile_api::{
    Change, Chunk, Error, ErrorKind, Event, Job, Origin, Result, Row, Rows, Slice, TableId, Tag,
    Value, now_ns,
};

use crate::layout::{Layout, Role};
use crate::sql::load::{AsOf, TableRead};
use crate::sql::range::{Bound, Range};
use crate::{Connection, Page, PageSize, SplitMode, split, sql, types};

/// Part of the offset, and so of its format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Cursor {
    #[serde(skip_serializing_if = "Option::is_none")]
    after: Option<Bound>,
    #[serde(skip_serializing_if = "Option::is_none")]
    up_to: Option<Bound>,
    /// In a table without a key: how many of the rows that follow have been sent.
    copies: usize,
    /// The partition's number, and how many there were.
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<(i64, usize)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    by_row_id: bool,
}

impl Cursor {
    fn parse(layout: &Layout, text: &str) -> Result<Self> {
        let fits = |cursor: &Self| {
            let width =
                if cursor.by_row_id { 1 } else { split::sort_columns(&layout.schema).len() };
            cursor.after.iter().chain(&cursor.up_to).all(|bound| bound.len() == width)
        };
        serde_json::from_str(text).ok().filter(fits).ok_or_else(outdated)
    }

    fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

pub fn outdated() -> Error {
    Error::new(ErrorKind::Outdated, "The table changed during its load")
}

/// What a job reads from.
pub struct Subject {
    pub layout: Layout,
    pub as_of: Option<AsOf>,
    pub filter: Option<String>,
    pub split: SplitMode,
    /// Whether each row is tagged with its partition, row id and hash.
    pub tracked: bool,
    /// For a view: a table whose key has the same values, and which can be sampled.
    pub stand_in: Option<Layout>,
}

impl Subject {
    /// The rows as they are. It refuses a user's condition that could do more than test a row.
    pub fn new(layout: Layout, slice: &Slice, split: SplitMode) -> Result<Self> {
        let filter = match slice {
            Slice::Matching(Some(condition)) => {
                sql::condition::check(condition).map(|()| Some(condition.clone()))?
            }
            _ => None,
        };
        Ok(Self { layout, as_of: None, filter, split, tracked: false, stand_in: None })
    }

    fn table_read<'a>(&'a self, cursor: &'a Cursor) -> TableRead<'a> {
        TableRead {
            as_of: self.as_of.as_ref(),
            partition: cursor.partition.map(|(number, _)| number),
            by_row_id: cursor.by_row_id,
            range: Range { after: cursor.after.as_ref(), up_to: cursor.up_to.as_ref() },
            filter: self.filter.as_deref(),
            tracked: self.tracked,
            ..TableRead::of(&self.layout)
        }
    }

    /// Where the whole load starts, which also fixes how it is split.
    fn start(&self, partitions: &[(i64, usize)]) -> Result<Cursor> {
        // Rows with LOBs cannot be sorted.
        let unsortable = self.layout.schema.key.is_empty() && self.layout.rereads();
        let by_row_id = (self.split == SplitMode::RowId || unsortable) && !partitions.is_empty();
        if unsortable && !by_row_id {
            self.layout.clone().recordable()?;
        }
        // Row ids are unique only within a partition.
        let by_partition = (self.split == SplitMode::Partition || by_row_id)
            && partitions.first().is_some_and(|(first, _)| *first > 0);
        let partition = by_partition.then(|| (partitions[0].0, partitions.len()));
        Ok(Cursor { partition, by_row_id, ..Cursor::default() })
    }

    pub async fn chunks(
        &self,
        connection: &mut Connection,
        job: &Job,
        rest: &str,
    ) -> Result<Vec<Chunk>> {
        let sampled = self.stand_in.as_ref().unwrap_or(&self.layout);
        let partitions = distinct_partitions(connection, &sampled.schema.id).await?;
        let first = match rest {
            "" => self.start(&partitions)?,
            rest => Cursor::parse(&self.layout, rest)?,
        };
        let table_rows = partitions.iter().map(|(_, rows)| rows).sum();
        let mut parts = vec![(first.clone(), table_rows)];
        if let Some((number, count)) = first.partition {
            parts = partitions
                .iter()
                .filter(|(other, _)| *other >= number && partitions.len() == count)
                .map(|&(other, rows)| {
                    let after = first.after.clone().filter(|_| other == number);
                    (Cursor { after, partition: Some((other, count)), ..first.clone() }, rows)
                })
                .collect();
        }
        let (page, mut chunks) =
            (connection.page_size(&job.schema.columns, 1, job.max_rows), Vec::new());
        for (mut onwards, rows) in parts {
            let rows = if matches!(job.slice, Slice::Changed(_)) { 0 } else { rows };
            let read = TableRead { layout: sampled, ..self.table_read(&onwards) };
            let bounds = split::boundaries(connection, read, rows, table_rows, page).await?;
            for up_to in bounds.into_iter().map(Some).chain([None]) {
                chunks.push(Chunk {
                    cursor: Cursor { up_to: up_to.clone(), ..onwards.clone() }.text(),
                    onwards: onwards.text(),
                });
                onwards.after = up_to;
            }
        }
        Some(chunks).filter(|chunks| !chunks.is_empty()).ok_or_else(outdated)
    }

    pub async fn page(&self, connection: &mut Connection, job: &Job, cursor: &str) -> Result<Rows> {
        let cursor = Cursor::parse(&self.layout, cursor)?;
        let (read, size) =
            (self.table_read(&cursor), connection.page_size(&job.schema.columns, 1, job.max_rows));
        let (mut rows, page_end) = fetch(connection, &read, size).await?;
        let mut next = page_end.map(|end| Cursor { after: Some(end), ..cursor.clone() });
        if self.layout.schema.key.is_empty() && !cursor.by_row_id {
            let mut copies = cursor.copies;
            let (expanded, unfinished) = expand_copies(&read, rows, &mut copies, size.rows);
            rows = expanded;
            next = unfinished
                .map(|(after, copies)| Cursor { after, copies, ..cursor.clone() })
                .or(next.map(|next| Cursor { copies, ..next }));
        }
        if let Some((_, count)) = cursor.partition.filter(|_| next.is_none())
            && distinct_partitions(connection, &job.schema.id).await?.len() != count
        {
            return Err(outdated());
        }
        let origin = Origin {
            time_ns: now_ns(),
            batch: read.as_of.map_or(0, |as_of| as_of.batch),
            ..Origin::default()
        };
        let event = |row: Row| {
            let (after, tag) = finish(&read, row)?;
            Ok(Event {
                change: Change::Read { after },
                origin: Origin { tags: Vec::from_iter(tag), ..origin.clone() },
            })
        };
        let events = rows.into_iter().map(event).collect::<Result<_>>()?;
        Ok(Rows { events, next: next.as_ref().map(Cursor::text), position: None })
    }
}

/// The catalog lists a partition once for each of its replicas.
async fn distinct_partitions(
    connection: &mut Connection,
    table: &TableId,
) -> Result<Vec<(i64, usize)>> {
    let mut partitions = split::partitions(connection, table).await?;
    partitions.dedup_by_key(|(number, _)| *number);
    Ok(partitions)
}

/// The first rows of a read, and where it goes on if more may follow.
pub async fn fetch(
    connection: &mut Connection,
    read: &TableRead<'_>,
    size: PageSize,
) -> Result<(Vec<Row>, Option<Bound>)> {
    let Page { mut rows, full } = connection.page(&read.page(size.rows), size).await?;
    let end = full.then(|| cut_at_bound(read, &mut rows)).transpose()?;
    Ok((rows, end))
}

/// Parts a fetched row into the table's values and its tag, if the read is tracked.
pub fn finish(read: &TableRead, mut row: Row) -> Result<(Row, Option<Tag>)> {
    let (layout, columns) = (read.layout, &read.layout.schema.columns);
    if read.as_of.is_some() && layout.rereads() && row.last() == Some(&Value::Null) {
        layout.indexes(Role::Reread).for_each(|index| row[index] = Value::Unavailable);
    }
    let tag = match row[columns.len()..] {
        [Value::Int(number), Value::Int(weight)] => {
            Some(Tag { group: read.partition.unwrap_or(0), number, weight })
        }
        // Left out, the row would pass for one that has gone.
        _ if read.tracked => {
            return Err(Error::new(ErrorKind::Unexpected, "A row's id or hash is not an integer"));
        }
        _ => None,
    };
    row.truncate(columns.len());
    types::conform(&mut row, columns)?;
    match row.iter().zip(columns).all(|(value, column)| types::fits(value, column)) {
        true => Ok((row, tag)),
        false => Err(Error::new(ErrorKind::Unexpected, "A value does not fit its column")),
    }
}

/// Ends the page at the last row that a next page can start after.
fn cut_at_bound(read: &TableRead, rows: &mut Vec<Row>) -> Result<Bound> {
    while let Some(last) = rows.last() {
        match split::bound_of(read, last) {
            Some(bound) => return Ok(bound),
            None => rows.pop(),
        };
    }
    Err(Error::new(ErrorKind::Data, "Every key in a whole page of rows holds a lone surrogate")
        .remedy("Correct those keys, then restart the task."))
}

/// Where a page of copies ended: after which row, and how many copies further.
type Resumption = (Option<Bound>, usize);

/// Repeats each row by the count in its last column. It skips the copies already sent, counting
/// them off in `sent`. Past `limit` it stops within a row's copies, and returns where to go on.
fn expand_copies(
    read: &TableRead,
    counted: Vec<Row>,
    sent: &mut usize,
    limit: usize,
) -> (Vec<Row>, Option<Resumption>) {
    let (mut rows, mut bytes) = (Vec::new(), 0);
    // Always describes the point that `rows` has reached.
    let mut resume = (read.range.after.cloned(), 0);
    for mut row in counted {
        let count = row.pop().and_then(|count| count.to_string().parse().ok()).unwrap_or(1);
        let size = row.iter().map(Value::size).sum::<usize>();
        for _ in 0..count {
            if *sent > 0 {
                *sent -= 1;
            } else if rows.len() >= limit || bytes >= PageSize::MAX_BYTES {
                return (rows, Some(resume));
            } else {
                bytes += size;
                rows.push(row.clone());
            }
            resume.1 += 1;
        }
        if let Some(bound) = split::bound_of(read, &row) {
            resume = (Some(bound), 0);
        }
    }
    (rows, None)
}
