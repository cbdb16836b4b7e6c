//! Predicates.

use super::query::select_list;
use super::value::comparable;
use super::{Binder, Typed, commas};
use crate::error::{COLUMN_COUNT, Result, SYNTAX, UNSUPPORTED};
use crate::sql::ast::{Expr, Query};
use crate::types::{Type, Value, text};

/// Joins in halves, as SQLite limits the depth of an expression.
fn balanced(terms: &[String], operator: &str) -> String {
    match terms.split_at(terms.len() / 2) {
        ([], only) => only.concat(),
        (left, right) => {
            format!("({} {operator} {})", balanced(left, operator), balanced(right, operator))
        }
    }
}

fn members(expr: &Expr) -> &[Expr] {
    if let Expr::Tuple(members) = expr { members } else { std::slice::from_ref(expr) }
}

impl Binder<'_> {
    pub(super) fn condition(&mut self, expr: &Expr) -> Result<String> {
        match expr {
            Expr::And(terms) => self.junction(terms, "AND"),
            Expr::Or(terms) => self.junction(terms, "OR"),
            Expr::Not(negated) => Ok(format!("(NOT {})", self.condition(negated)?)),
            Expr::IsNull(value) => Ok(format!("({} IS NULL)", self.value(value, None)?.sql)),
            Expr::Exists(query) => Ok(format!("EXISTS({})", self.query(query, &[])?.sql)),
            Expr::InQuery(left, query) => self.in_query(members(left), query),
            Expr::InList(left, list) => self.in_list(left, list),
            Expr::Compare(left, operator, right) => self.compare(left, operator, right),
            Expr::Between(operands) => {
                let rows = self.rows(&operands.iter().collect::<Vec<_>>(), false)?;
                Ok(format!("({} BETWEEN {} AND {})", rows[0], rows[1], rows[2]))
            }
            Expr::Like(operands) => self.like(operands),
            _ => SYNTAX.fail("a value is not a predicate"),
        }
    }

    fn junction(&mut self, terms: &[Expr], operator: &str) -> Result<String> {
        let mut bound = Vec::new();
        for term in terms {
            bound.push(self.condition(term)?);
        }
        Ok(balanced(&bound, operator))
    }

    fn compare(&mut self, left: &Expr, operator: &str, right: &Expr) -> Result<String> {
        let rows = self.rows(&[left, right], matches!(operator, "=" | "<>" | "!="))?;
        Ok(format!("({}{operator}{})", rows[0], rows[1]))
    }

    /// Binds values, or tuples of one width, so that they can be compared with each other.
    fn rows(&mut self, rows: &[&Expr], allow_tuples: bool) -> Result<Vec<String>> {
        let width = members(rows[0]).len();
        if !allow_tuples && rows.iter().any(|row| members(row).len() > 1) {
            return UNSUPPORTED.fail("only =, <>, != and IN compare tuples");
        }
        if rows.iter().any(|row| members(row).len() != width) {
            return COLUMN_COUNT.fail("the tuples differ in length");
        }
        let mut bound = vec![Vec::new(); rows.len()];
        for index in 0..width {
            let column: Vec<_> = rows.iter().map(|row| &members(row)[index]).collect();
            let (values, kind) = self.unified(&column, None)?;
            comparable(kind)?;
            bound.iter_mut().zip(values).for_each(|(row, value)| row.push(value));
        }
        Ok(bound.iter().map(|row| format!("({})", commas(row))).collect())
    }

    fn in_list(&mut self, left: &Expr, list: &[Expr]) -> Result<String> {
        let rows = self.rows(&[left].into_iter().chain(list).collect::<Vec<_>>(), true)?;
        // SQLite uses an index for tuples only if they come from a SELECT.
        let list = rows[1..].join(",");
        Ok(format!(
            "({} IN ({}))",
            rows[0],
            if members(left).len() > 1 { format!("SELECT * FROM (VALUES{list})") } else { list }
        ))
    }

    fn in_query(&mut self, left: &[Expr], query: &Query) -> Result<String> {
        let query = self.query(query, &[])?;
        if query.fields.len() != left.len() {
            return COLUMN_COUNT.fail("IN and its subquery differ in width");
        }
        let (mut tested, mut listed) = (Vec::new(), Vec::new());
        for (index, (value, field)) in left.iter().zip(&query.fields).enumerate() {
            let value = self.value(value, Some(field.kind))?;
            let kind = comparable(value.kind.common(field.kind)?)?;
            let column = Typed { sql: format!("c{index}"), kind: field.kind, nullable: true };
            tested.push(self.coerce(value, kind)?);
            listed.push(self.coerce(column, kind)?);
        }
        Ok(format!(
            "(({}) IN (SELECT {} FROM ({})))",
            commas(&tested),
            select_list(&listed),
            query.sql
        ))
    }

    fn like(&mut self, operands: &[Expr]) -> Result<String> {
        let operands = operands.iter().map(|operand| self.value_as(operand, Type::STRING));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let matches = |operands: Vec<Value>| {
            let units: Vec<_> = operands.iter().map(|value| text::units(value.bytes())).collect();
            let escape = units.get(2).and_then(|escape| escape.first().copied());
            Ok(Value::Int(text::like(&units[0], &units[1], escape).into()))
        };
        Ok(self.call("LIKE", &operands, Type::Boolean, matches).sql)
    }
}
