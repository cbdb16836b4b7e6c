//! Conditions for a range of rows in sort order. HANA cannot compare tuples with `>`
//! ("IN Predicate" allows only equality), so the comparison is spelled out column by column.

use super::Statement;

/// One row's sort columns as parameter text. `None` is NULL, which sorts first.
pub type Bound = Vec<Option<String>>;

#[derive(Clone, Copy, Default)]
pub struct Range<'a> {
    pub after: Option<&'a Bound>,
    pub up_to: Option<&'a Bound>,
}

pub(super) struct SortColumn {
    pub name: String,
    pub nullable: bool,
}

impl Range<'_> {
    /// Zero or more conditions, each followed by ` AND `.
    pub(super) fn conditions(self, columns: &[SortColumn]) -> Statement {
        let sides = [(self.after, Side::After), (self.up_to, Side::UpTo)];
        sides.into_iter().fold(Statement::default(), |sql, (bound, side)| match bound {
            Some(bound) => sql.append(compare(columns, bound, side, 0)).then(" AND "),
            None => sql,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    After,
    UpTo,
}

/// HANA can narrow its search by nested conditions, but limits their depth.
const NESTED_COLUMNS: usize = 16;

fn compare(
    columns: &[SortColumn],
    bound: &[Option<String>],
    side: Side,
    depth: usize,
) -> Statement {
    if depth == NESTED_COLUMNS {
        return compare_flat(columns, bound, side);
    }
    let (SortColumn { name, nullable }, value) = (&columns[0], &bound[0]);
    let last = columns.len() == 1;
    let with_value = |text: String| value.iter().fold(Statement::new(text), Statement::bind);
    let operator = if last { "<=" } else { "<" };
    let decided = with_value(match (side, value) {
        (Side::After, Some(_)) => format!("{name} > ?"),
        (Side::After, None) => format!("{name} IS NOT NULL"),
        (Side::UpTo, Some(_)) if *nullable => format!("({name} IS NULL OR {name} {operator} ?)"),
        (Side::UpTo, Some(_)) => format!("{name} {operator} ?"),
        (Side::UpTo, None) if last => format!("{name} IS NULL"),
        (Side::UpTo, None) => "1 = 0".to_owned(),
    });
    if last {
        return decided;
    }
    let equal = with_value(format!("{name} {}", if value.is_some() { "= ?" } else { "IS NULL" }));
    let rest = compare(&columns[1..], &bound[1..], side, depth + 1);
    Statement::new("(")
        .append(decided)
        .then(" OR (")
        .append(equal)
        .then(" AND ")
        .append(rest)
        .then("))")
}

/// The first column that differs from the bound decides.
fn compare_flat(columns: &[SortColumn], bound: &[Option<String>], side: Side) -> Statement {
    let arm = |sql: Statement, (SortColumn { name, .. }, value): (&SortColumn, &Option<String>)| {
        match value {
            Some(value) => sql
                .then(format!(" WHEN {name} > ? THEN 1 WHEN {name} IS NULL OR {name} < ? THEN 0"))
                .bind(value)
                .bind(value),
            None => sql.then(format!(" WHEN {name} IS NOT NULL THEN 1")),
        }
    };
    let is_after = columns.iter().zip(bound).fold(Statement::new("CASE"), arm);
    is_after.then(format!(" ELSE 0 END = {}", u8::from(side == Side::After)))
}
