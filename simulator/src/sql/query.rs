//! SELECT and its clauses.

use super::Parser;
use super::ast::{Expr, Item, Join, Order, Query, Relation, Select, Source};
use super::expression::integer;
use super::lexer::Token;
use crate::error::{Result, SYNTAX};
use crate::types::Type;

const JOINS: [(&str, Join); 10] = [
    ("INNER MANY TO ONE JOIN", Join::Inner),
    ("LEFT OUTER MANY TO ONE JOIN", Join::Left),
    ("JOIN", Join::Inner),
    ("INNER JOIN", Join::Inner),
    ("LEFT JOIN", Join::Left),
    ("LEFT OUTER JOIN", Join::Left),
    ("RIGHT JOIN", Join::Right),
    ("RIGHT OUTER JOIN", Join::Right),
    ("FULL JOIN", Join::Full),
    ("FULL OUTER JOIN", Join::Full),
];

fn select_all(query: Query) -> Select {
    let from = vec![Source::new(Relation::Query(Box::new(query)), None)];
    Select { items: vec![Item::All(None)], from, ..Select::default() }
}

impl Parser<'_> {
    pub(super) fn sees_subquery(&self) -> bool {
        self.sees("( SELECT") || self.sees("( WITH")
    }

    pub(super) fn subquery(&mut self) -> Result<Box<Query>> {
        // A query takes more stack than an expression, so it counts twice.
        self.nested(|parser| parser.nested(|parser| parser.parenthesized(Self::query)))
            .map(Box::new)
    }

    pub(super) fn query(&mut self) -> Result<Query> {
        let mut query = Query::default();
        self.refuse(&["WITH RECURSIVE"])?;
        if self.eat("WITH") {
            query.with = self.separated(",", |parser| {
                let name = parser.identifier()?;
                parser.refuse(&["("])?;
                parser.expect("AS")?;
                Ok((name, *parser.subquery()?))
            })?;
        }
        let mut operator = "";
        loop {
            let (select, top) = self.select()?;
            let next = self.set_operator();
            match top {
                Some(_) if operator.is_empty() && next.is_none() => {
                    query.arms.push((operator, select));
                    query.limit = top;
                }
                Some(_) => {
                    let limited = Query { limit: top, ..Query::of(select) };
                    query.arms.push((operator, select_all(limited)));
                }
                None => query.arms.push((operator, select)),
            }
            let Some(next) = next else { break };
            operator = next;
        }
        query.order = self.order()?;
        if query.limit.is_none() && self.eat("LIMIT") {
            query.limit = Some(self.row_count()?);
            query.offset = self.after("OFFSET", Self::row_count)?;
        }
        // Plans are not kept by their text here, so there is nothing to ignore.
        if self.depth == 0 {
            self.eat("WITH HINT ( IGNORE_PLAN_CACHE )");
        }
        self.refuse(&["WITH HINT", "FOR JSON", "FOR XML", "FOR SHARE"])?;
        Ok(query)
    }

    fn set_operator(&mut self) -> Option<&'static str> {
        let operators = ["UNION ALL", "UNION DISTINCT", "UNION", "INTERSECT", "EXCEPT", "MINUS"];
        self.eat_any(&operators).map(|operator| match operator {
            "UNION DISTINCT" => "UNION",
            "MINUS" => "EXCEPT",
            other => other,
        })
    }

    fn row_count(&mut self) -> Result<Expr> {
        if self.sees("?") || self.sees(":") {
            return self.value();
        }
        Ok(integer(self.number::<u32>()?.into()))
    }

    pub(super) fn order(&mut self) -> Result<Vec<Order>> {
        if !self.eat("ORDER BY") {
            return Ok(Vec::new());
        }
        self.separated(",", |parser| {
            let key = parser.expression()?;
            let descending = parser.eat_any(&["ASC", "DESC"]) == Some("DESC");
            let nulls = parser.eat_any(&["NULLS FIRST", "NULLS LAST"]);
            let nulls_first = nulls.map_or(!descending, |nulls| nulls == "NULLS FIRST");
            Ok(Order { key, descending, nulls_first })
        })
    }

    /// The SELECT and its TOP.
    fn select(&mut self) -> Result<(Select, Option<Expr>)> {
        if self.sees("(") {
            return Ok((select_all(*self.subquery()?), None));
        }
        self.expect("SELECT")?;
        let takes_into = std::mem::take(&mut self.script.expects_into);
        let top = self.after("TOP", Self::row_count)?;
        let distinct = self.eat_any(&["DISTINCT", "ALL"]) == Some("DISTINCT");
        let items = self.separated(",", Self::item)?;
        if takes_into && self.eat("INTO") {
            self.script.into = self.separated(",", Self::assignable)?;
        }
        self.expect("FROM")?;
        let from = self.sources()?;
        let filter = self.after("WHERE", Self::expression)?;
        self.refuse(&["GROUP BY ROLLUP", "GROUP BY CUBE", "GROUP BY GROUPING"])?;
        let groups = self.after("GROUP BY", Self::expressions)?.unwrap_or_default();
        let having = self.after("HAVING", Self::expression)?;
        Ok((Select { distinct, items, from, filter, groups, having }, top))
    }

    fn item(&mut self) -> Result<Item> {
        if self.eat("*") {
            return Ok(Item::All(None));
        }
        if (self.peek(1), self.peek(2)) == (&Token::Symbol("."), &Token::Symbol("*")) {
            let table = self.identifier()?;
            self.expect(". *")?;
            return Ok(Item::All(Some(table)));
        }
        Ok(Item::Expr(self.expression()?, self.alias()?))
    }

    pub(super) fn alias(&mut self) -> Result<Option<String>> {
        Ok(self.after("AS", Self::identifier)?.or_else(|| self.eat_identifier()))
    }

    fn sources(&mut self) -> Result<Vec<Source>> {
        let mut sources = vec![self.source()?];
        loop {
            if self.eat_any(&[",", "CROSS JOIN"]).is_some() {
                sources.push(self.source()?);
            } else if let Some(&(_, join)) = JOINS.iter().find(|(phrase, _)| self.eat(phrase)) {
                let source = self.source()?;
                self.expect("ON")?;
                sources.push(Source { join, on: Some(self.expression()?), ..source });
            } else {
                return Ok(sources);
            }
        }
    }

    fn source(&mut self) -> Result<Source> {
        self.refuse(&["LATERAL", "UNNEST", ":"])?;
        if self.sees("(") {
            return Ok(Source::new(Relation::Query(self.subquery()?), self.alias()?));
        }
        if let Some(series) = self.eat_any(&["SERIES_GENERATE_INTEGER", "SERIES_GENERATE_BIGINT"]) {
            let kind = if series.ends_with("BIGINT") { Type::BigInt } else { Type::Integer };
            let relation = Relation::Series(kind, self.list(Self::expression)?);
            return Ok(Source::new(relation, self.alias()?));
        }
        let name = self.name()?;
        self.refuse(&["("])?;
        let mut partitions = Vec::new();
        if self.sees("PARTITION (") {
            self.expect("PARTITION")?;
            partitions = self.list(Self::number)?;
        }
        let alias = self.alias()?;
        let sample_percent = self.after("TABLESAMPLE", |parser| {
            parser.eat_any(&["BERNOULLI", "SYSTEM"]);
            parser.parenthesized(Self::number::<f64>)
        })?;
        if sample_percent.is_some_and(|percent| percent <= 0.0 || percent > 100.0) {
            return SYNTAX.fail("the sample size must be above 0 and at most 100");
        }
        Ok(Source::new(Relation::Table { name, partitions, sample_percent }, alias))
    }
}
