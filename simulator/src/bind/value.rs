//! Value expressions and their types.

use std::sync::Arc;

use super::{Binder, Input, Typed, check_size};
use crate::engine::catalog::Sequence;
use crate::error::{
    NO_COLUMN, Result, SYNTAX, TOO_MANY_VALUES, TRIGGER_SYNTAX, TYPE_MISMATCH, UNSUPPORTED,
};
use crate::sql::ast::{Expr, Image, Name, Query};
use crate::types::convert::{convert, represent};
use crate::types::{Type, Value};

pub fn comparable(kind: Type) -> Result<Type> {
    match kind.is_lob() {
        true => TYPE_MISMATCH.fail("a LOB cannot be compared, grouped or sorted"),
        false => Ok(kind),
    }
}

impl Binder<'_> {
    /// `hint` is the type that a parameter takes in this place.
    pub(super) fn value(&mut self, expr: &Expr, hint: Option<Type>) -> Result<Typed> {
        let ungrouped = self.level().ungrouped.len();
        let value = self.translate(expr, hint)?;
        check_size(&value.sql)?;
        let level = self.level();
        if level.groups.contains(&value.sql) {
            level.ungrouped.truncate(ungrouped);
        }
        Ok(value)
    }

    pub(super) fn value_as(&mut self, expr: &Expr, kind: Type) -> Result<Typed> {
        let value = self.value(expr, Some(kind))?;
        self.coerce(value, kind)
    }

    fn translate(&mut self, expr: &Expr, hint: Option<Type>) -> Result<Typed> {
        match expr {
            Expr::Literal(value, kind) => Ok(self.literal(value, *kind)),
            Expr::Parameter(index) => {
                let kind = hint.filter(|kind| *kind != Type::Null).unwrap_or(Type::STRING);
                Ok(self.input(Input::Parameter(*index, kind), kind, true))
            }
            Expr::Variable(slot, kind) => Ok(self.input(Input::Variable(*slot), *kind, true)),
            Expr::RowCount => Ok(self.input(Input::RowCount, Type::BigInt, false)),
            Expr::Transition(image, name) => self.transition(*image, name),
            Expr::Column { table, name } => {
                self.resolve(table.as_ref(), name).map(|place| self.column(place))
            }
            Expr::NextValue(name) => self.sequence(name),
            Expr::Call(name, arguments) => self.function(name, arguments, hint),
            Expr::Aggregate { name, distinct, arguments, order } => {
                self.aggregate(name, *distinct, arguments, order)
            }
            Expr::Window { name, arguments, partition, order } => {
                self.window(name, arguments, partition, order)
            }
            Expr::Cast(value, kind) => self.cast(value, *kind),
            Expr::Case { operand, arms, otherwise } => {
                self.case(operand.as_deref(), arms, otherwise, hint)
            }
            Expr::Subquery(query) => self.scalar_query(query),
            _ => SYNTAX.fail("a predicate or a tuple is not a value"),
        }
    }

    fn literal(&mut self, value: &Value, kind: Type) -> Typed {
        let sql = match value {
            Value::Null => "NULL".to_owned(),
            Value::Int(int) => int.to_string(),
            Value::Bytes(bytes) => format!("x'{}'", hex::encode(bytes)),
            // As text, it could lose its last digit.
            Value::Real(_) => return self.input(Input::Constant(value.clone()), kind, false),
        };
        Typed { sql, kind, nullable: value.is_null() }
    }

    fn transition(&mut self, image: Image, name: &str) -> Result<Typed> {
        let table = self.caller.subject.ok_or_else(|| NO_COLUMN.with(name))?;
        let position = table.position(name)?;
        let kind = table.columns[position].kind;
        if kind.is_special() {
            return TRIGGER_SYNTAX.fail(format!("a transition value of type {}", kind.name()));
        }
        Ok(self.input(Input::Transition(image, position), kind, true))
    }

    fn sequence(&mut self, name: &Name) -> Result<Typed> {
        if self.levels.len() > 1 || !self.level().in_output || !self.level().groups.is_empty() {
            return UNSUPPORTED.fail("NEXTVAL in a predicate, a subquery or with GROUP BY");
        }
        let name = name.in_schema(self.caller.schema);
        let (object, sequence) = self.catalog.sequence(&name)?;
        self.catalog.require(self.caller.user, "SELECT", object)?;
        self.plan.dependencies.push(name);
        Ok(self.next_value(sequence.clone()))
    }

    pub(super) fn next_value(&mut self, sequence: Arc<Sequence>) -> Typed {
        let key = format!("{:p}", Arc::as_ptr(&sequence));
        self.call(&key, &[], Type::BigInt, move |_| sequence.next().map(Value::Int))
    }

    /// The value in the stored form of `to`, with its length and scale unchecked.
    pub(super) fn coerce(&mut self, value: Typed, to: Type) -> Result<Typed> {
        let from = value.kind;
        from.check_conversion(to)?;
        if from.is_stored_like(to) {
            return Ok(value);
        }
        let function = move |mut values: Vec<Value>| represent(values.remove(0), from, to);
        Ok(self.converted("coerce", value, to, function))
    }

    pub(super) fn cast(&mut self, value: &Expr, to: Type) -> Result<Typed> {
        let value = self.value(value, Some(to))?;
        self.fitted(value, to)
    }

    pub(super) fn fitted(&mut self, value: Typed, to: Type) -> Result<Typed> {
        let from = value.kind;
        from.check_conversion(to)?;
        Ok(self.converted("cast", value, to, move |mut values| convert(values.remove(0), from, to)))
    }

    fn converted(
        &mut self,
        key: &str,
        value: Typed,
        to: Type,
        function: impl Fn(Vec<Value>) -> Result<Value> + Send + Sync + 'static,
    ) -> Typed {
        let mut converted = self.call(key, &[value], to, function);
        // The text UNKNOWN is a null BOOLEAN.
        converted.nullable |= to == Type::Boolean;
        converted
    }

    /// Binds values that belong together. Parameters take the type of the others, or the hint.
    pub(super) fn together(&mut self, exprs: &[&Expr], hint: Option<Type>) -> Result<Vec<Typed>> {
        let mut kind = Type::Null;
        let mut bound = Vec::new();
        for expr in exprs {
            let typed = !matches!(expr, Expr::Parameter(_));
            let value = typed.then(|| self.value(expr, hint)).transpose()?;
            kind = kind.common(value.as_ref().map_or(Type::Null, |value| value.kind))?;
            bound.push(value);
        }
        let hint = match kind {
            Type::Null => hint,
            Type::Text(..) => Some(Type::STRING),
            kind => Some(kind),
        };
        let values = bound.into_iter().zip(exprs);
        values.map(|(value, expr)| value.map_or_else(|| self.value(expr, hint), Ok)).collect()
    }

    /// Like [`Self::together`], and converts them to their common type.
    pub(super) fn unified(
        &mut self,
        exprs: &[&Expr],
        hint: Option<Type>,
    ) -> Result<(Vec<Typed>, Type)> {
        let values = self.together(exprs, hint)?;
        let kind = values.iter().try_fold(Type::Null, |kind, value| kind.common(value.kind))?;
        let values = values.into_iter().map(|value| self.coerce(value, kind));
        Ok((values.collect::<Result<_>>()?, kind))
    }

    fn case(
        &mut self,
        operand: Option<&Expr>,
        arms: &[(Expr, Expr)],
        otherwise: &Expr,
        hint: Option<Type>,
    ) -> Result<Typed> {
        let whens = arms.iter().map(|(when, _)| when);
        let (mut sql, tests) = match operand {
            Some(operand) => {
                let (values, _) =
                    self.unified(&[operand].into_iter().chain(whens).collect::<Vec<_>>(), None)?;
                let mut tests: Vec<_> = values.into_iter().map(|value| value.sql).collect();
                (format!("CASE {}", tests.remove(0)), tests)
            }
            None => {
                ("CASE".to_owned(), whens.map(|when| self.condition(when)).collect::<Result<_>>()?)
            }
        };
        let results: Vec<_> = arms.iter().map(|(_, then)| then).chain([otherwise]).collect();
        let (results, kind) = self.unified(&results, hint)?;
        for (test, result) in tests.iter().zip(&results) {
            sql += &format!(" WHEN {test} THEN {}", result.sql);
        }
        sql += &format!(" ELSE {} END", results[arms.len()].sql);
        Ok(Typed { sql, kind, nullable: results.iter().any(|result| result.nullable) })
    }

    fn scalar_query(&mut self, query: &Query) -> Result<Typed> {
        let query = self.query(query, &[])?;
        let [field] = &query.fields[..] else { return TOO_MANY_VALUES.fail("in a subquery") };
        let sql = format!("(SELECT single(c0) FROM ({}))", query.sql);
        Ok(Typed { sql, kind: field.kind, nullable: true })
    }
}
