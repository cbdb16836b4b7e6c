//! Aggregate and window functions.

use super::query::order_term;
use super::value::comparable;
use super::{Binder, Typed, commas};
use crate::error::{ARGUMENT_COUNT, MISPLACED_AGGREGATE, Result, TYPE_MISMATCH, UNSUPPORTED};
use crate::sql::ast::{Expr, Order};
use crate::types::Type;

impl Binder<'_> {
    pub(super) fn aggregate(
        &mut self,
        name: &str,
        distinct: bool,
        arguments: &[Expr],
        order: &[Order],
    ) -> Result<Typed> {
        if !std::mem::replace(&mut self.level().in_output, false) {
            return MISPLACED_AGGREGATE.fail(name);
        }
        let distinct = if distinct { "DISTINCT " } else { "" };
        let (sql, kind) = match (name, arguments) {
            ("STRING_AGG", [value, separator @ ..]) if separator.len() < 2 => {
                let value = self.value_as(value, Type::STRING)?.sql;
                let separator = separator.first().map(|text| self.value_as(text, Type::STRING));
                let separator = separator.transpose()?.map_or("''".to_owned(), |text| text.sql);
                let order = self.order_by(order)?;
                (format!("CAST(group_concat({value},{separator}{order}) AS BLOB)"), Type::STRING)
            }
            (_, [argument]) => {
                let argument = self.value(argument, None)?;
                let operand = format!("({distinct}{})", argument.sql);
                match (name, comparable(argument.kind)?) {
                    ("COUNT", _) => (format!("COUNT{operand}"), Type::BigInt),
                    ("MIN" | "MAX", kind) => (format!("{name}{operand}"), kind),
                    (_, kind) => {
                        let sum = self.sum(&operand, kind, name == "AVG")?;
                        (sum.sql, sum.kind)
                    }
                }
            }
            _ => return ARGUMENT_COUNT.fail(name),
        };
        let level = self.level();
        level.in_output = true;
        level.aggregates.push(sql.clone());
        Ok(Typed { sql, kind, nullable: name != "COUNT" })
    }

    fn sum(&mut self, operand: &str, kind: Type, average: bool) -> Result<Typed> {
        let (function, total) = match kind {
            Type::Decimal(_, scale) => ("decimal_sum", Type::Decimal(38, scale)),
            _ if kind.is_decimal() => ("decimal_sum", Type::FloatingDecimal),
            _ if kind.is_float() => ("SUM", Type::Double),
            _ if kind.is_integer() && average => ("SUM", Type::BigInt),
            _ if kind.is_integer() => ("SUM", kind.max(Type::Integer)),
            _ => return TYPE_MISMATCH.fail("only numbers can be added up"),
        };
        let sum = Typed { sql: format!("{function}{operand}"), kind: total, nullable: true };
        if !average {
            return self.fitted(sum, total);
        }
        let count = Typed { sql: format!("COUNT{operand}"), kind: Type::BigInt, nullable: false };
        self.calculate("/", sum, count)
    }

    pub(super) fn window(
        &mut self,
        name: &str,
        arguments: &[Expr],
        partition: &[Expr],
        order: &[Order],
    ) -> Result<Typed> {
        let argument = match (name, arguments) {
            _ if !self.level().in_output => return MISPLACED_AGGREGATE.fail(name),
            ("ROW_NUMBER" | "RANK" | "DENSE_RANK", []) => String::new(),
            ("NTILE", [tiles]) => self.value_as(tiles, Type::BigInt)?.sql,
            _ => return UNSUPPORTED.fail(format!("the simulator does not implement {name} OVER")),
        };
        let mut sql = format!("{name}({argument}) OVER (");
        if !partition.is_empty() {
            let keys = partition.iter().map(|key| self.value(key, None));
            sql += &format!("PARTITION BY {}", commas(&keys.collect::<Result<Vec<_>>>()?));
        }
        Ok(Typed { sql: sql + &self.order_by(order)? + ")", kind: Type::BigInt, nullable: false })
    }

    fn order_by(&mut self, order: &[Order]) -> Result<String> {
        let mut sql = String::new();
        for (index, order) in order.iter().enumerate() {
            sql += if index == 0 { " ORDER BY " } else { "," };
            sql += &order_term(&self.value(&order.key, None)?.sql, order);
        }
        Ok(sql)
    }
}
