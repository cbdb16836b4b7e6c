//! Arithmetic and rounding, exact unless an operand is a float.

use bigdecimal::{RoundingMode, Zero};

use super::{Binder, Typed};
use crate::error::{DIVISION_BY_ZERO, OVERFLOW, Result, TYPE_MISMATCH};
use crate::sql::ast::Expr;
use crate::types::convert::{convert, fit, represent};
use crate::types::decimal::Decimal;
use crate::types::{Type, Value};

const QUOTIENT_SCALE: i32 = 6;

fn numeric(kind: Type) -> Result<Type> {
    match kind {
        Type::Null => Ok(Type::Integer),
        Type::Text(..) => Ok(Type::FloatingDecimal),
        _ if kind.is_number() => Ok(kind.max(Type::Integer)),
        _ => TYPE_MISMATCH.fail(format!("{} is not a number", kind.name())),
    }
}

fn result_type(operator: char, left: Type, right: Type) -> Result<Type> {
    let (left, right) = (numeric(left)?, numeric(right)?);
    let common = left.common(right)?;
    let Some((a, b)) = left.digits().zip(right.digits()) else { return Ok(common) };
    let (whole, scale) = match operator {
        '/' => (a.0 + b.1, QUOTIENT_SCALE.max(a.1 + b.1)),
        _ if common.is_integer() => return Ok(common),
        '*' => (a.0 + b.0, a.1 + b.1),
        _ => (a.0.max(b.0) + 1, a.1.max(b.1)),
    };
    Ok(Type::decimal(whole.min(38 - scale).max(0), scale))
}

/// The operator applied to two numbers of a type that has all five.
macro_rules! apply {
    ($operator:expr, $left:expr, $right:expr) => {
        match $operator {
            '/' | 'M' if $right.is_zero() => return DIVISION_BY_ZERO.fail("the divisor is zero"),
            '+' => $left + $right,
            '-' => $left - $right,
            '*' => $left * $right,
            '/' => $left / $right,
            _ => $left % $right,
        }
    };
}

fn evaluate(operator: char, left: &Value, right: &Value) -> Result<Value> {
    Ok(match (left, right) {
        (&Value::Int(left), &Value::Int(right)) => {
            let result = apply!(operator, i128::from(left), i128::from(right));
            Value::Int(result.try_into().map_err(|_| OVERFLOW.with(result))?)
        }
        (&Value::Real(left), &Value::Real(right)) => Value::Real(apply!(operator, left, right)),
        _ => {
            let [left, right] = [left, right].map(|value| Decimal::load(value.bytes()).big());
            Decimal::from_big(apply!(operator, left, right))?.store()
        }
    })
}

impl Binder<'_> {
    /// `operator` is a symbol or MOD.
    pub(super) fn arithmetic(
        &mut self,
        operator: &str,
        left: &Expr,
        right: &Expr,
    ) -> Result<Typed> {
        let mut operands = self.together(&[left, right], Some(Type::FloatingDecimal))?;
        self.calculate(operator, operands.remove(0), operands.remove(0))
    }

    pub(super) fn calculate(&mut self, name: &str, left: Typed, right: Typed) -> Result<Typed> {
        let operator = char::from(name.as_bytes()[0]);
        let kind = result_type(operator, left.kind, right.kind)?;
        let operands = [self.coerce(left, kind)?, self.coerce(right, kind)?];
        Ok(self.call(name, &operands, kind, move |values| {
            fit(evaluate(operator, &values[0], &values[1])?, kind)
        }))
    }

    /// ABS, ROUND, FLOOR and CEIL, which keep the type of their argument.
    pub(super) fn rounding(
        &mut self,
        name: &str,
        value: &Expr,
        places: Option<&Expr>,
    ) -> Result<Typed> {
        let value = self.value(value, Some(Type::FloatingDecimal))?;
        let from = value.kind;
        let kind = match numeric(from)? {
            Type::Decimal(precision, scale) => Type::Decimal((precision + 1).min(38), scale),
            kind => kind,
        };
        let mode = match name {
            "ABS" => None,
            "ROUND" => Some(RoundingMode::HalfUp),
            "FLOOR" => Some(RoundingMode::Floor),
            _ => Some(RoundingMode::Ceiling),
        };
        let mut arguments = vec![value];
        arguments.extend(places.map(|places| self.value_as(places, Type::Integer)).transpose()?);
        Ok(self.call(name, &arguments, kind, move |mut values| {
            let places = values.get(1).map_or(0, Value::int).clamp(-400, 400);
            let exact = represent(values.remove(0), from, Type::FloatingDecimal)?;
            let exact = Decimal::load(exact.bytes()).big();
            let result =
                mode.map_or_else(|| exact.abs(), |mode| exact.with_scale_round(places, mode));
            convert(Decimal::from_big(result)?.store(), Type::FloatingDecimal, kind)
        }))
    }
}
