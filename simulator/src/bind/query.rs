//! SELECT, set operations, ORDER BY and LIMIT.

use super::access::Ordering;
use super::value::comparable;
use super::{Binder, Field, Typed, check_size, commas};
use crate::engine::views::EFFECTIVE_PRIVILEGES;
use crate::error::{
    COLUMN_COUNT, NEEDS_PREDICATE, NO_COLUMN, NO_TABLE, NOT_AGGREGATED, NOT_GROUPED,
    ORDER_POSITION, Result, UNSUPPORTED,
};
use crate::sql::ast::{Expr, Item, Join, Name, Order, Query, Select};
use crate::types::{Type, Value};

/// A query whose columns are named c0, c1 and so on.
#[derive(Clone)]
pub struct BoundQuery {
    pub sql: String,
    pub fields: Vec<Field>,
}

struct Arm {
    distinct: bool,
    names: Vec<String>,
    items: Vec<Typed>,
    /// FROM and what follows it.
    clauses: String,
    /// The keys of ORDER BY, each with its position in the select list if it has one.
    order: Vec<(Option<usize>, Typed)>,
}

pub fn select_list(items: &[Typed]) -> String {
    let items = items.iter().enumerate().map(|(index, item)| format!("{} AS c{index}", item.sql));
    items.collect::<Vec<_>>().join(",")
}

pub fn order_term(sql: &str, order: &Order) -> String {
    let direction = if order.descending { "DESC" } else { "ASC" };
    format!("{sql} {direction} NULLS {}", if order.nulls_first { "FIRST" } else { "LAST" })
}

/// SQLite takes a bare integer in GROUP BY or ORDER BY for a position.
fn as_key(key: &Typed) -> String {
    if key.sql.parse::<i64>().is_ok() { "NULL".to_owned() } else { key.sql.clone() }
}

fn names_user(filter: &Expr) -> bool {
    let is_user = |side: &Expr| matches!(side, Expr::Column { name, .. } if name == "USER_NAME");
    match filter {
        Expr::And(terms) => terms.iter().any(names_user),
        Expr::Compare(left, "=", right) => is_user(left) || is_user(right),
        _ => false,
    }
}

impl Binder<'_> {
    /// `hints` are the types for parameters that stand alone in the select list.
    pub(super) fn query(&mut self, query: &Query, hints: &[Type]) -> Result<BoundQuery> {
        let outer_names = self.named_queries.len();
        for (name, named) in &query.with {
            let named = self.query(named, &[])?;
            self.named_queries.push((name.clone(), named));
        }
        let mut arms: Vec<Arm> = Vec::new();
        for (_, select) in &query.arms {
            let arm = self.select(select, query, arms.first(), hints)?;
            arms.push(arm);
        }
        self.named_queries.truncate(outer_names);
        let mut bound = self.combine(query, arms)?;
        for (keyword, count) in [("LIMIT", &query.limit), ("OFFSET", &query.offset)] {
            if let Some(count) = count {
                self.enter(&[])?;
                bound.sql += &format!(" {keyword} {}", self.value_as(count, Type::BigInt)?.sql);
                self.levels.pop();
            }
        }
        check_size(&bound.sql)?;
        Ok(bound)
    }

    fn combine(&mut self, query: &Query, arms: Vec<Arm>) -> Result<BoundQuery> {
        let mut fields = Vec::new();
        for (index, name) in arms[0].names.iter().enumerate() {
            let mut items = arms.iter().map(|arm| &arm.items[index]);
            let nullable = items.clone().any(|item| item.nullable);
            let kind = items.try_fold(Type::Null, |kind, item| kind.common(item.kind))?;
            fields.push(Field { name: name.clone(), kind, nullable });
        }
        let mut sql = String::new();
        for (index, ((operator, _), arm)) in query.arms.iter().zip(&arms).enumerate() {
            if *operator == "INTERSECT" && index > 1 {
                return UNSUPPORTED.fail("INTERSECT after another set operator; use parentheses");
            }
            let mut items = Vec::new();
            for (item, field) in arm.items.iter().zip(&fields) {
                if arm.distinct || !matches!(*operator, "" | "UNION ALL") {
                    comparable(field.kind)?;
                }
                items.push(self.coerce(item.clone(), field.kind)?);
            }
            let distinct = if arm.distinct { "DISTINCT " } else { "" };
            sql += &format!(" {operator} SELECT {distinct}{}{}", select_list(&items), arm.clauses);
        }
        for (index, (order, (position, key))) in query.order.iter().zip(&arms[0].order).enumerate()
        {
            let key = position.map_or_else(|| as_key(key), |position| (position + 1).to_string());
            sql += if index == 0 { " ORDER BY " } else { "," };
            sql += &order_term(&key, order);
        }
        Ok(BoundQuery { sql, fields })
    }

    fn select(
        &mut self,
        select: &Select,
        query: &Query,
        first: Option<&Arm>,
        hints: &[Type],
    ) -> Result<Arm> {
        let (leftmost, joins) = self.enter(&select.from)?;
        let filter = select.filter.as_ref().map(|filter| self.condition(filter)).transpose()?;
        self.check_user_named(select)?;
        let mut groups = Vec::new();
        for group in &select.groups {
            let group = self.value(group, None)?;
            comparable(group.kind)?;
            self.level().groups.push(group.sql.clone());
            groups.push(Typed { sql: as_key(&group), ..group });
        }
        self.level().in_output = true;
        let (names, items) = self.items(&select.items, hints)?.into_iter().unzip();
        let mut arm = Arm {
            distinct: select.distinct,
            names,
            items,
            clauses: String::new(),
            order: Vec::new(),
        };
        if first.is_some_and(|first| first.items.len() != arm.items.len()) {
            return COLUMN_COUNT.fail("the arms of a set operation differ");
        }
        let having = select.having.as_ref().map(|having| self.condition(having)).transpose()?;
        for (index, order) in query.order.iter().enumerate() {
            let key = match first.and_then(|first| first.order[index].0) {
                Some(position) => (Some(position), arm.items[position].clone()),
                None => {
                    self.order_key(&order.key, &arm, select.distinct || query.arms.len() > 1)?
                }
            };
            comparable(key.1.kind)?;
            arm.order.push(key);
        }
        self.level().in_output = false;
        let aggregated = self.check_grouping(select)?;

        let keys: Vec<_> = arm.order.iter().map(|(_, key)| key.sql.clone()).collect();
        let ordering = match query.limit {
            _ if aggregated && groups.is_empty() => Ordering::Extremes,
            Some(_) if !aggregated => Ordering::Page(&keys),
            _ => Ordering::Unimportant,
        };
        arm.clauses = match &select.from[..] {
            [] => String::new(),
            // With other joins, SQLite must stay free to start from any table.
            [_, joined @ ..] if joined.iter().all(|source| source.join == Join::Left) => {
                self.scan(&joins, select.filter.as_ref(), filter, ordering)?
            }
            _ => format!(" FROM {leftmost}{joins} WHERE {}", filter.as_deref().unwrap_or("1")),
        };
        if !groups.is_empty() {
            arm.clauses += &format!(" GROUP BY {}", commas(&groups));
        }
        match having {
            Some(having) => arm.clauses += &format!(" HAVING {having}"),
            None if groups.is_empty() && keys.is_empty() => self.split_extremes(&mut arm),
            None => {}
        }
        self.levels.pop();
        Ok(arm)
    }

    /// EFFECTIVE_PRIVILEGES answers for one user at a time.
    fn check_user_named(&mut self, select: &Select) -> Result<()> {
        let mut tables = self.level().sources.iter().filter_map(|source| source.table.as_ref());
        let reads_it = tables.any(|table| table.view == Some(EFFECTIVE_PRIVILEGES));
        match reads_it && !select.filter.as_ref().is_some_and(names_user) {
            true => NEEDS_PREDICATE.fail("USER_NAME ="),
            false => Ok(()),
        }
    }

    /// Returns whether the SELECT aggregates.
    fn check_grouping(&mut self, select: &Select) -> Result<bool> {
        let level = self.level();
        let aggregated = !level.aggregates.is_empty() || !select.groups.is_empty();
        match level.ungrouped.first() {
            Some(column) if !select.groups.is_empty() => NOT_GROUPED.fail(column),
            Some(column) if aggregated || select.having.is_some() => NOT_AGGREGATED.fail(column),
            _ => Ok(aggregated),
        }
    }

    /// SQLite finds a lone MIN or MAX with one seek, but scans for two. So each gets a subquery.
    fn split_extremes(&mut self, arm: &mut Arm) {
        let outermost = self.levels.len() == 1;
        let level = self.level();
        level.aggregates.sort();
        level.aggregates.dedup();
        let plain = |sql: &String| sql.starts_with('M') && sql.matches('(').count() == 1;
        if outermost && level.aggregates.len() > 1 && level.aggregates.iter().all(plain) {
            let clauses = std::mem::take(&mut arm.clauses);
            for item in &mut arm.items {
                for extreme in &level.aggregates {
                    item.sql = item.sql.replace(extreme, &format!("(SELECT {extreme}{clauses})"));
                }
            }
        }
    }

    fn items(&mut self, items: &[Item], hints: &[Type]) -> Result<Vec<(String, Typed)>> {
        let mut bound = Vec::new();
        for item in items {
            match item {
                Item::Expr(expr, alias) => {
                    let value = self.value(expr, hints.get(bound.len()).copied())?;
                    let name = match (alias, expr) {
                        (Some(name), _) | (_, Expr::Column { name, .. }) => name.clone(),
                        (_, Expr::Call(name, _) | Expr::Aggregate { name, .. })
                            if name.starts_with(char::is_alphabetic) =>
                        {
                            name.clone()
                        }
                        _ => format!("COLUMN{}", bound.len() + 1),
                    };
                    bound.push((name, value));
                }
                Item::All(table) => bound.extend(self.all_columns(table.as_deref())?),
            }
        }
        Ok(bound)
    }

    fn all_columns(&mut self, table: Option<&str>) -> Result<Vec<(String, Typed)>> {
        let qualifier = table.map(|name| Name { schema: None, name: name.to_owned() });
        let depth = self.levels.len() - 1;
        let mut places = Vec::new();
        for (index, source) in self.level().sources.iter().enumerate() {
            if qualifier.as_ref().is_none_or(|qualifier| source.is_named(qualifier)) {
                let shown = source.table.as_ref().map_or(usize::MAX, |table| table.columns.len());
                let columns = source.columns.iter().enumerate().take(shown);
                places.extend(columns.map(|(at, (name, _))| (name.clone(), [depth, index, at])));
            }
        }
        if places.is_empty() {
            return NO_TABLE.fail(table.unwrap_or_default());
        }
        Ok(places.into_iter().map(|(name, place)| (name, self.column(place))).collect())
    }

    fn order_key(&mut self, key: &Expr, arm: &Arm, listed: bool) -> Result<(Option<usize>, Typed)> {
        let position = match key {
            Expr::Literal(Value::Int(position), Type::Integer) => {
                let index = usize::try_from(position - 1).ok().filter(|at| *at < arm.items.len());
                Some(index.ok_or_else(|| ORDER_POSITION.with(position))?)
            }
            Expr::Column { table: None, name } => arm.names.iter().position(|own| own == name),
            _ => None,
        };
        if let Some(position) = position {
            return Ok((Some(position), arm.items[position].clone()));
        }
        let key = self.value(key, None)?;
        match arm.items.iter().position(|item| item.sql == key.sql) {
            None if listed => NO_COLUMN.fail("ORDER BY must name a column of the select list"),
            position => Ok((position, key)),
        }
    }
}
