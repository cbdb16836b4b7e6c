//! Indexes on demand. A column store answers filters and pages without a declared index; SQLite
//! needs one, so the scan of a table asks for the index that its predicates describe.

use super::Binder;
use crate::engine::catalog::Table;
use crate::error::Result;
use crate::sql::ast::Expr;
use crate::types::{Type, Value};

const MAX_INDEX_COLUMNS: usize = 16;

#[derive(Clone, Copy)]
pub enum Ordering<'a> {
    Unimportant,
    /// ORDER BY these keys, with a LIMIT.
    Page(&'a [String]),
    /// Aggregates without GROUP BY, of which MIN and MAX can use an index.
    Extremes,
}

/// What the conjuncts of a filter say about the scanned table, by column position.
#[derive(Default)]
struct Constraints {
    equal: Vec<usize>,
    /// One-character columns that equal a literal. They select a partial index.
    flags: Vec<(usize, Value)>,
    range: Vec<usize>,
    correlated: bool,
    /// Row-value bounds that the filter implies.
    implied: Vec<String>,
}

/// One level of `a > x OR (a = y AND ...)`.
struct Step<'a> {
    column: usize,
    bound: &'a Expr,
    tie: Option<&'a Expr>,
}

impl Binder<'_> {
    /// FROM and WHERE for the first source of the current level, and the LEFT JOINs that follow it.
    pub(super) fn scan(
        &mut self,
        joins: &str,
        filter: Option<&Expr>,
        filter_sql: Option<String>,
        ordering: Ordering,
    ) -> Result<String> {
        let mut found = Constraints::default();
        let mut indexed_by = String::new();
        if let Some(table) = self.level().sources[0].table.clone() {
            if let Some(filter) = filter {
                self.constrain(filter, &mut found)?;
            }
            if let Some(index) = self.choose_index(&table, &found, ordering) {
                indexed_by = format!("INDEXED BY {}", table.store.index_name(index));
                self.plan.indexes.push((table.store.clone(), index));
            }
        }
        let source = &self.level().sources[0];
        let terms = [source.filter.clone()].into_iter().chain(found.implied).chain(filter_sql);
        let terms = terms.collect::<Vec<_>>().join(" AND ");
        Ok(format!(" FROM {} {} {indexed_by}{joins} WHERE {terms}", source.sql, source.alias))
    }

    fn choose_index(
        &self,
        table: &Table,
        found: &Constraints,
        ordering: Ordering,
    ) -> Option<usize> {
        let is_flag = |column: &usize| found.flags.iter().any(|(flag, _)| flag == column);
        let is_fixed = |column: &usize| found.equal.contains(column) || is_flag(column);
        if let Some(key) = table.keys.iter().find(|key| table.positions(key).iter().all(is_fixed)) {
            return Some(key.index);
        }
        // SQLite keeps the table in the order of the row id, and ends every index with it.
        let row_id = table.columns.len();
        if found.equal.contains(&row_id) {
            return None;
        }
        let level = self.levels.last()?;
        let position = |sql: &str| level.sources[0].columns.iter().position(|(_, c)| c.sql == sql);
        let ordered: Vec<_> = match ordering {
            Ordering::Page(keys) => keys.iter().map_while(|key| position(key)).collect(),
            Ordering::Extremes if !found.equal.is_empty() => {
                let extremes = level.aggregates.iter().filter(|sql| sql.starts_with('M'));
                extremes.filter_map(|sql| position(&sql[4..sql.len() - 1])).take(1).collect()
            }
            _ => Vec::new(),
        };
        let worth_a_range = !found.equal.is_empty()
            || !found.implied.is_empty()
            || matches!(ordering, Ordering::Page(_));
        let then = match () {
            () if found.correlated => &[][..],
            () if !ordered.is_empty() => &ordered,
            () if worth_a_range => &found.range,
            () => &[],
        };
        let mut columns = found.equal.clone();
        columns.sort_unstable();
        columns.dedup();
        let equal = columns.len();
        for column in then.iter().take_while(|column| **column != row_id) {
            if !columns.contains(column) && !is_flag(column) {
                columns.push(*column);
            }
        }
        columns.truncate(MAX_INDEX_COLUMNS);
        let ids: Vec<_> = columns.iter().map(|column| table.columns[*column].id).collect();
        let flags = found.flags.iter().map(|(column, value)| {
            format!("c{}=x'{}'", table.columns[*column].id, hex::encode(value.bytes()))
        });
        let flags = flags.collect::<Vec<_>>().join(" AND ");
        (!ids.is_empty()).then(|| table.store.index_for(&ids, equal.min(ids.len()), flags))
    }

    fn constrain(&mut self, filter: &Expr, found: &mut Constraints) -> Result<()> {
        match filter {
            Expr::And(terms) => {
                for term in terms {
                    self.constrain(term, found)?;
                }
            }
            Expr::IsNull(value) => found.equal.extend(self.own_column(value)),
            Expr::Between(operands) if found.range.is_empty() => {
                found.range.extend(self.own_column(&operands[0]));
            }
            Expr::Or(_) => self.constrain_tuple(filter, found)?,
            _ => match self.comparison(filter) {
                Some((column, "=", Expr::Literal(flag, Type::Text(..))))
                    if matches!(
                        self.level().sources[0].columns[column].1.kind,
                        Type::Text(_, 1)
                    ) =>
                {
                    found.flags.push((column, flag.clone()));
                }
                Some((column, "=", other)) => {
                    found.equal.push(column);
                    found.correlated |= matches!(other, Expr::Column { .. });
                }
                Some((column, _, _)) if found.range.is_empty() => found.range.push(column),
                _ => {}
            },
        }
        Ok(())
    }

    fn own_column(&self, expr: &Expr) -> Option<usize> {
        let Expr::Column { table, name } = expr else { return None };
        let [depth, source, position] = self.resolve(table.as_ref(), name).ok()?;
        (depth + 1 == self.levels.len() && source == 0).then_some(position)
    }

    fn is_fixed_during_scan(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Literal(..) | Expr::Parameter(_) | Expr::Variable(..) | Expr::Transition(..) => {
                true
            }
            Expr::Column { table, name } => self
                .resolve(table.as_ref(), name)
                .is_ok_and(|[depth, ..]| depth + 1 < self.levels.len()),
            Expr::Cast(value, _) => self.is_fixed_during_scan(value),
            Expr::Call(_, arguments) => {
                !arguments.is_empty() && arguments.iter().all(|a| self.is_fixed_during_scan(a))
            }
            _ => false,
        }
    }

    /// A column, the direction (`=`, `<` or `>`) and what it is compared with.
    fn comparison<'e>(&self, expr: &'e Expr) -> Option<(usize, &'static str, &'e Expr)> {
        let Expr::Compare(left, operator @ ("=" | "<" | "<=" | ">" | ">="), right) = expr else {
            return None;
        };
        let (column, other) = match self.own_column(left) {
            None if *operator == "=" => (self.own_column(right)?, left),
            column => (column?, right),
        };
        self.is_fixed_during_scan(other).then_some((column, &operator[..1], other))
    }

    /// Reads `a > x OR (a = y AND ...)`, which is how HANA must be asked for `(a, ...) > (x, ...)`.
    fn tuple_steps<'e>(&self, mut expr: &'e Expr) -> Option<(&'static str, Vec<Step<'e>>)> {
        let mut steps = Vec::new();
        let mut directions = Vec::new();
        while let Expr::Or(terms) = expr
            && let [strict @ Expr::Compare(_, "<" | ">", _), Expr::And(tied)] = &terms[..]
            && let [tie, rest] = &tied[..]
        {
            let (column, direction, bound) = self.comparison(strict)?;
            let (_, _, tie) = self.comparison(tie).filter(|tie| (tie.0, tie.1) == (column, "="))?;
            steps.push(Step { column, bound, tie: Some(tie) });
            directions.push(direction);
            expr = rest;
        }
        let (column, direction, bound) = self.comparison(expr)?;
        steps.push(Step { column, bound, tie: None });
        let uniform =
            directions.first()? == &direction && directions.iter().all(|d| *d == direction);
        uniform.then_some((direction, steps))
    }

    /// Adds a row-value bound that SQLite can seek to. It holds even if `x` and `y` differ, and the
    /// predicate as written still decides.
    fn constrain_tuple(&mut self, filter: &Expr, found: &mut Constraints) -> Result<()> {
        let Some((direction, steps)) = self.tuple_steps(filter) else { return Ok(()) };
        let looser = if direction == ">" { "min" } else { "max" };
        let (mut columns, mut bounds) = (Vec::new(), Vec::new());
        for step in &steps {
            let column = self.level().sources[0].columns[step.column].1.clone();
            let mut pair = Vec::new();
            for value in [step.bound, step.tie.unwrap_or(step.bound)] {
                let value = self.value(value, Some(column.kind))?;
                if !column.kind.is_stored_like(column.kind.common(value.kind)?) {
                    return Ok(());
                }
                pair.push(self.coerce(value, column.kind)?.sql);
            }
            let pair = pair.join(",");
            bounds.push(format!("coalesce({looser}({pair}),{pair})"));
            columns.push(column.sql);
        }
        found.implied.push(format!("({}){direction}=({})", columns.join(","), bounds.join(",")));
        found.range = steps.iter().map(|step| step.column).collect();
        Ok(())
    }
}
