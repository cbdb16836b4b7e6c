//! Reads a range of a table, as it is or as it stood at the end of a batch ("SELECT Statement").
//!
//! Each read is one statement, so it sees the table and its log in one snapshot, and HANA undoes
//! the later changes itself, however many there are.

use super::control::Capture;
use super::objects::logged_name;
use super::range::{Range, SortColumn};
use super::row_ids::{ROW_ID, row_hash};
use super::{Statement, among, joined, quote};
use crate::layout::{Layout, Role};
use crate::split::sort_columns;
use crate::types;

/// One place that holds images of the table's rows.
#[derive(Clone, Copy)]
enum Images {
    Table,
    Old,
    New,
}

/// The log to undo.
pub struct AsOf {
    pub capture: Capture,
    pub token: String,
    pub truncations: i64,
    /// The last batch to leave as it is.
    pub batch: i64,
}

impl AsOf {
    /// Holds while the log has all that must be undone. Ends in `AND`.
    fn is_current(&self) -> Statement {
        let text = format!(
            "EXISTS (SELECT 1 FROM {} c WHERE c.TOKEN = ? AND c.PHASE = 'ACTIVE' AND c.TRUNCATIONS = ?) AND ",
            self.capture.control.name()
        );
        Statement::new(text).bind(&self.token).bind(self.truncations)
    }
}

#[derive(Clone, Copy)]
pub struct TableRead<'a> {
    pub layout: &'a Layout,
    pub as_of: Option<&'a AsOf>,
    pub partition: Option<i64>,
    /// Whether `range` is one of row ids. If so, there is no `as_of`.
    pub by_row_id: bool,
    pub range: Range<'a>,
    /// A condition on the columns, by their own names.
    pub filter: Option<&'a str>,
    /// Only the rows whose values in these columns are one of these tuples. No columns mean the row id.
    pub among: Option<(&'a [usize], &'a [Vec<String>])>,
    /// Whether each row is followed by its row id and its hash. If so, there is no `as_of`.
    pub tracked: bool,
}

impl<'a> TableRead<'a> {
    /// All rows, as they are.
    pub fn of(layout: &'a Layout) -> Self {
        Self {
            layout,
            as_of: None,
            partition: None,
            by_row_id: false,
            range: Range::default(),
            filter: None,
            among: None,
            tracked: false,
        }
    }

    fn name(&self, index: usize) -> String {
        quote(&self.layout.columns[index].name)
    }

    fn names(&self) -> String {
        joined((0..self.layout.columns.len()).map(|index| self.name(index)), ", ")
    }

    fn column(&self, images: Images, index: usize) -> String {
        match images {
            Images::Table => format!("t.{}", self.name(index)),
            Images::Old => format!("o.{}", logged_name(self.layout, 'O', index)),
            Images::New => format!("n.{}", logged_name(self.layout, 'N', index)),
        }
    }

    /// The columns under the table's own names. Beside a log, only those that it holds.
    fn select(&self, images: Images) -> String {
        let columns = self.layout.schema.columns.iter().enumerate();
        let held = columns.filter(|(index, _)| {
            self.as_of.is_none() || self.layout.columns[*index].role == Role::Logged
        });
        let named = held.map(|(index, column)| {
            format!(
                "{} AS {}",
                types::readable(column, self.column(images, index)),
                self.name(index)
            )
        });
        format!("SELECT {}", joined(named, ", "))
    }

    fn sort_columns(&self, images: Images) -> Vec<SortColumn> {
        if self.by_row_id {
            return vec![SortColumn { name: ROW_ID.into(), nullable: false }];
        }
        let schema = &self.layout.schema;
        let column = |index| SortColumn {
            name: self.column(images, index),
            nullable: schema.columns[index].nullable,
        };
        sort_columns(schema).into_iter().map(column).collect()
    }

    /// Ends in `WHERE` or `AND`.
    pub(super) fn table_rows(&self, sample: &str) -> Statement {
        let listed = self.among.map(|(columns, tuples)| {
            let names: Vec<_> =
                columns.iter().map(|&index| self.column(Images::Table, index)).collect();
            among(&if names.is_empty() { vec![ROW_ID.into()] } else { names }, tuples).then(" AND ")
        });
        let partition =
            self.partition.map(|number| format!(" PARTITION ({number})")).unwrap_or_default();
        Statement::new(format!(
            " FROM {}{partition} t{sample} WHERE ",
            self.layout.schema.id.quoted()
        ))
        .append(self.range.conditions(&self.sort_columns(Images::Table)))
        .append(listed.unwrap_or_default())
        .append(self.as_of.map(AsOf::is_current).unwrap_or_default())
    }

    /// The images in range that were logged after the batch, unsealed ones included.
    fn later_rows(&self, as_of: &AsOf, images: Images) -> Statement {
        let (alias, lacking) = if matches!(images, Images::Old) { ('o', 'I') } else { ('n', 'D') };
        Statement::new(format!(" FROM {} {alias} WHERE ", as_of.capture.log()))
            .append(self.range.conditions(&self.sort_columns(images)))
            // New images only ever take rows away.
            .append(if matches!(images, Images::Old) {
                as_of.is_current()
            } else {
                Statement::default()
            })
            .then(format!(
                "({alias}.BATCH IS NULL OR {alias}.BATCH > ?) AND {alias}.OP <> '{lacking}'"
            ))
            .bind(as_of.batch)
    }

    /// An image, current or old, belongs to the batch unless a later change produced it. Within one
    /// statement a new key takes effect last, so it produces none of that statement's old images.
    fn undone(&self, as_of: &AsOf) -> Statement {
        let not_produced = |images| {
            let same_key = (self.layout.schema.key.iter()).map(|&index| {
                format!(" AND {} = {}", self.column(Images::New, index), self.column(images, index))
            });
            Statement::new("NOT EXISTS (SELECT 1")
                .append(self.later_rows(as_of, Images::New))
                .then(joined(same_key, ""))
        };
        Statement::new(self.select(Images::Table))
            .append(self.table_rows(""))
            .append(not_produced(Images::Table))
            .then(format!(") UNION ALL {}", self.select(Images::Old)))
            .append(self.later_rows(as_of, Images::Old))
            .then(" AND ")
            .append(not_produced(Images::Old))
            .then(" AND n.SEQ < o.SEQ AND NOT (n.OP = 'K' AND n.TX = o.TX AND n.STMT = o.STMT))")
    }

    /// Adds the columns that the log lacks, and after them a value that is NULL if the row is gone.
    /// Where only keys are recorded, such a row is left out.
    fn with_rereads(&self, logged: Statement) -> Statement {
        let schema = &self.layout.schema;
        let columns = schema.columns.iter().enumerate().map(|(index, column)| {
            let alias = if self.layout.columns[index].role == Role::Logged { 'u' } else { 's' };
            format!(
                "{} AS {}",
                types::readable(column, format!("{alias}.{}", self.name(index))),
                self.name(index)
            )
        });
        let same_key = schema.key.iter().map(|&index| format!("s.{0} = u.{0}", self.name(index)));
        let join = if self.layout.is_keys_only() { "JOIN" } else { "LEFT JOIN" };
        Statement::new(format!(
            "SELECT {}, s.{} AS SPILE_PRESENT FROM (",
            joined(columns, ", "),
            self.name(schema.key[0])
        ))
        .append(logged)
        .then(format!(
            ") u {join} {} s ON {}",
            schema.id.quoted(),
            joined(same_key, " AND ")
        ))
    }

    /// Each distinct row, followed by how often it stood in the table: the current copies, plus
    /// those that later changes removed, less those that they added.
    fn counted(&self) -> Statement {
        let counted = |images, count| format!("{}, {count} AS SPILE_COPIES", self.select(images));
        let mut rows =
            Statement::new(counted(Images::Table, 1)).append(self.table_rows("")).then("1 = 1");
        for (as_of, (images, count)) in self
            .as_of
            .into_iter()
            .flat_map(|as_of| [(as_of, (Images::Old, 1)), (as_of, (Images::New, -1))])
        {
            rows = rows
                .then(format!(" UNION ALL {}", counted(images, count)))
                .append(self.later_rows(as_of, images));
        }
        Statement::new(format!("SELECT {}, SUM(SPILE_COPIES) AS SPILE_COPIES FROM (", self.names()))
            .append(rows)
            .then(format!(") GROUP BY {} HAVING SUM(SPILE_COPIES) > 0", self.names()))
    }

    /// The first rows in sort order. After the table's columns comes the row id, the number of
    /// copies, or the sign of [`Self::with_rereads`], if one of them applies.
    pub fn page(&self, limit: usize) -> Statement {
        let schema = &self.layout.schema;
        let current = |extra: &str| {
            Statement::new(self.select(Images::Table) + extra)
                .append(self.table_rows(""))
                .then("1 = 1")
        };
        let mut rows = match self.as_of {
            _ if self.tracked => current(&format!(
                ", {ROW_ID} AS SPILE_ROW_ID, {} AS SPILE_HASH",
                row_hash(self.layout)
            )),
            _ if self.by_row_id => current(&format!(", {ROW_ID} AS SPILE_ROW_ID")),
            _ if schema.key.is_empty() => self.counted(),
            Some(as_of) if self.layout.rereads() => self.with_rereads(self.undone(as_of)),
            Some(as_of) => self.undone(as_of),
            None => current(""),
        };
        if let Some(filter) = self.filter {
            rows = Statement::new("SELECT * FROM (")
                .append(rows)
                .then(format!(") f WHERE ({filter})"));
        }
        let order = if self.by_row_id { vec![schema.columns.len()] } else { sort_columns(schema) };
        rows.then(format!("{} LIMIT {limit}", order_by(order)))
    }

    /// The sort columns of about `percent` of the rows in range, in order.
    pub(crate) fn sample(&self, percent: f64) -> Statement {
        let sorted = self.sort_columns(Images::Table);
        let count = sorted.len();
        Statement::new(format!(
            "SELECT {}",
            joined(sorted.into_iter().map(|column| column.name), ", ")
        ))
        .append(self.table_rows(&format!(" TABLESAMPLE BERNOULLI ({percent:.8})")))
        .then(format!("1 = 1{}", order_by(0..count)))
    }
}

fn order_by(indexes: impl IntoIterator<Item = usize>) -> String {
    format!(" ORDER BY {}", joined(indexes.into_iter().map(|index| (index + 1).to_string()), ", "))
}

/// A filter for the keys that `earlier` logged after `batch`, in its columns at `positions`.
pub fn changed_keys(layout: &Layout, earlier: &Capture, batch: i64, positions: &[i64]) -> String {
    format!(
        "({}) IN (SELECT {} FROM {} WHERE BATCH > {batch} AND OP <> 'D')",
        joined(layout.schema.key_names().into_iter().map(quote), ", "),
        joined(positions.iter().map(|position| format!("N{position}")), ", "),
        earlier.log(),
    )
}
