//! Expressions and predicates. They share one grammar here; the binder keeps them apart.

use super::ast::{Expr, Name};
use super::lexer::Token;
use super::{Parser, is_among};
use crate::error::{OVERFLOW, Result, SYNTAX, UNSUPPORTED};
use crate::types::convert::convert;
use crate::types::decimal::Decimal;
use crate::types::{MAX_LENGTH, Type, Value, text};

const WITHOUT_PARENTHESES: &str = "CURRENT_CONNECTION CURRENT_DATE CURRENT_SCHEMA CURRENT_TIME \
    CURRENT_TIMESTAMP CURRENT_USER CURRENT_UTCDATE CURRENT_UTCTIME CURRENT_UTCTIMESTAMP \
    SESSION_USER SYSUUID";
const AGGREGATES: &str = "COUNT MIN MAX SUM AVG STRING_AGG";
const OPERATORS_BY_PRECEDENCE: [&[&str]; 3] = [&["||"], &["+", "-"], &["*", "/"]];

fn joined(mut terms: Vec<Expr>, join: fn(Vec<Expr>) -> Expr) -> Expr {
    if terms.len() == 1 { terms.remove(0) } else { join(terms) }
}

fn negated(expr: Expr, negate: bool) -> Expr {
    if negate { Expr::Not(Box::new(expr)) } else { expr }
}

pub fn integer(int: i64) -> Expr {
    let kind = if i32::try_from(int).is_ok() { Type::Integer } else { Type::BigInt };
    Expr::Literal(Value::Int(int), kind)
}

fn number(digits: &str) -> Result<Expr> {
    if let Ok(int) = digits.parse() {
        return Ok(integer(int));
    }
    if digits.contains(['e', 'E']) {
        let real = digits.parse().ok().filter(|real: &f64| real.is_finite());
        let real = real.ok_or_else(|| OVERFLOW.with(digits))?;
        return Ok(Expr::Literal(Value::Real(real), Type::Double));
    }
    let decimal = Decimal::parse(digits)?;
    let whole = (decimal.digits() + decimal.exponent).max(0);
    Ok(Expr::Literal(decimal.store(), Type::decimal(whole, (-decimal.exponent).max(0))))
}

fn sized(value: Value, length: usize, short: fn(u16) -> Type, long: Type) -> Expr {
    let length = u16::try_from(length.max(1)).ok().filter(|length| *length <= MAX_LENGTH);
    Expr::Literal(value, length.map_or(long, short))
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expr> {
        self.nested(|parser| Ok(joined(parser.separated("OR", Self::conjunction)?, Expr::Or)))
    }

    pub(super) fn expressions(&mut self) -> Result<Vec<Expr>> {
        self.separated(",", Self::expression)
    }

    fn conjunction(&mut self) -> Result<Expr> {
        Ok(joined(self.separated("AND", Self::negation)?, Expr::And))
    }

    fn negation(&mut self) -> Result<Expr> {
        if self.eat("NOT") {
            return Ok(negated(self.nested(Self::negation)?, true));
        }
        if self.eat("EXISTS (") {
            self.at -= 1;
            return Ok(Expr::Exists(self.subquery()?));
        }
        let left = self.value()?;
        self.predicate(left)
    }

    fn predicate(&mut self, left: Expr) -> Result<Expr> {
        if let Some(operator) = self.eat_any(&["=", "<>", "!=", "<", "<=", ">", ">="]) {
            self.refuse(&["ANY (", "SOME (", "ALL ("])?;
            return Ok(Expr::Compare(Box::new(left), operator, Box::new(self.value()?)));
        }
        if let Some(test) = self.eat_any(&["IS NULL", "IS NOT NULL"]) {
            return Ok(negated(Expr::IsNull(Box::new(left)), test != "IS NULL"));
        }
        self.refuse(&["LIKE_REGEXPR", "NOT LIKE_REGEXPR", "MEMBER OF"])?;
        let tests = ["BETWEEN", "NOT BETWEEN", "LIKE", "NOT LIKE", "IN", "NOT IN"];
        let Some(test) = self.eat_any(&tests) else { return Ok(left) };
        let predicate = match test.trim_start_matches("NOT ") {
            "BETWEEN" => {
                let low = self.value()?;
                self.expect("AND")?;
                Expr::Between(Box::new([left, low, self.value()?]))
            }
            "LIKE" => {
                let mut arguments = vec![left, self.value()?];
                arguments.extend(self.after("ESCAPE", Self::value)?);
                Expr::Like(arguments)
            }
            _ if self.sees_subquery() => Expr::InQuery(Box::new(left), self.subquery()?),
            _ => Expr::InList(Box::new(left), self.list(Self::expression)?),
        };
        Ok(negated(predicate, test.starts_with("NOT")))
    }

    pub(super) fn value(&mut self) -> Result<Expr> {
        self.operation(0)
    }

    fn operation(&mut self, lowest: usize) -> Result<Expr> {
        let outer = self.depth;
        let mut left = self.operand().and_then(|operand| self.method(operand))?;
        while let Some((level, operator)) = (lowest..OPERATORS_BY_PRECEDENCE.len())
            .find_map(|level| Some((level, self.eat_any(OPERATORS_BY_PRECEDENCE[level])?)))
        {
            self.deepen()?;
            left = Expr::Call(operator.to_owned(), vec![left, self.operation(level + 1)?]);
        }
        self.depth = outer;
        Ok(left)
    }

    fn sees_method(&self) -> bool {
        matches!(
            (self.peek(0), self.peek(1), self.peek(2)),
            (Token::Symbol("."), Token::Word(name), Token::Symbol("(")) if name.starts_with("ST_")
        )
    }

    /// The value, or the call of its spatial method if one follows.
    fn method(&mut self, value: Expr) -> Result<Expr> {
        if !self.sees_method() {
            return Ok(value);
        }
        if !self.eat(". ST_ASWKB ( )") {
            return UNSUPPORTED.fail("the simulator implements no spatial method but ST_AsWKB");
        }
        Ok(Expr::Call(".ST_ASWKB".to_owned(), vec![value]))
    }

    fn operand(&mut self) -> Result<Expr> {
        if self.sees_subquery() {
            return Ok(Expr::Subquery(self.subquery()?));
        }
        if self.sees("(") {
            return Ok(joined(self.list(Self::expression)?, Expr::Tuple));
        }
        if let Some(literal) = self.literal()? {
            return Ok(literal);
        }
        match self.eat_any(&["-", "+", "?", ":: ROWCOUNT", ":", "CASE", "CAST ("]) {
            Some(sign @ ("-" | "+")) => {
                Ok(Expr::Call(sign.to_owned(), vec![integer(0), self.nested(Self::operand)?]))
            }
            Some("?") if self.script.active => SYNTAX.fail("a block's body cannot hold a \"?\""),
            Some("?") => {
                self.parameters += 1;
                Ok(Expr::Parameter(self.parameters - 1))
            }
            Some(":: ROWCOUNT") if self.script.active => Ok(Expr::RowCount),
            Some(":") => self.variable(),
            Some("CASE") => self.case(),
            Some("CAST (") => self.cast(),
            Some(_) => self.unexpected(),
            None => self.named(),
        }
    }

    pub(super) fn literal(&mut self) -> Result<Option<Expr>> {
        let (literal, tokens) = match (self.peek(0), self.peek(1)) {
            (Token::Number(digits), _) => (number(digits)?, 1),
            (Token::Symbol("-"), Token::Number(digits)) => (number(&format!("-{digits}"))?, 2),
            (Token::Text(string), _) => {
                let value = Value::text(string);
                let length = text::length(value.bytes());
                (sized(value, length, Type::nvarchar, Type::NClob), 1)
            }
            (Token::Binary(bytes), _) => {
                (sized(Value::Bytes(bytes.clone()), bytes.len(), Type::Binary, Type::Blob), 1)
            }
            (Token::Word(word), Token::Text(string)) if is_among(word, "DATE TIME TIMESTAMP") => {
                let mut kinds = [Type::Date, Type::Time].into_iter();
                let kind = kinds.find(|kind| kind.name() == word).unwrap_or(Type::Timestamp);
                (Expr::Literal(convert(Value::text(string), Type::STRING, kind)?, kind), 2)
            }
            (Token::Word(word), _) => match word.as_str() {
                "NULL" => (Expr::NULL, 1),
                "TRUE" => (Expr::Literal(Value::Int(1), Type::Boolean), 1),
                "FALSE" => (Expr::Literal(Value::Int(0), Type::Boolean), 1),
                "UNKNOWN" => (Expr::Literal(Value::Null, Type::Boolean), 1),
                name if is_among(name, WITHOUT_PARENTHESES) => {
                    (Expr::Call(name.to_owned(), Vec::new()), 1)
                }
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        self.at += tokens;
        Ok(Some(literal))
    }

    fn cast(&mut self) -> Result<Expr> {
        let value = self.expression()?;
        self.expect("AS")?;
        let kind = self.data_type(MAX_LENGTH)?;
        self.expect(")")?;
        Ok(Expr::Cast(Box::new(value), kind))
    }

    fn case(&mut self) -> Result<Expr> {
        let operand = (!self.sees("WHEN")).then(|| self.expression()).transpose()?.map(Box::new);
        self.expect("WHEN")?;
        let arms = self.separated("WHEN", |parser| {
            let test = parser.expression()?;
            parser.expect("THEN")?;
            Ok((test, parser.expression()?))
        })?;
        let otherwise = Box::new(self.after("ELSE", Self::expression)?.unwrap_or(Expr::NULL));
        self.expect("END")?;
        Ok(Expr::Case { operand, arms, otherwise })
    }

    /// A column, a sequence or a function.
    fn named(&mut self) -> Result<Expr> {
        if self.eat("ARRAY") {
            return self.call("ARRAY".into());
        }
        if let (Token::Word(name), Token::Symbol("(")) = (self.peek(0), self.peek(1)) {
            let name = name.clone();
            if self.eat_any(&["LEFT", "RIGHT", "CHAR", "NCHAR"]).is_none() {
                self.identifier()?;
            }
            return self.call(name);
        }
        let mut table: Option<Name> = None;
        let mut name = self.identifier()?;
        while table.as_ref().is_none_or(|table| table.schema.is_none())
            && !self.sees_method()
            && self.eat(".")
        {
            let qualifier = Name { schema: table.map(|table| table.name), name };
            self.refuse(&["CURRVAL"])?;
            if self.eat("NEXTVAL") {
                return Ok(Expr::NextValue(qualifier));
            }
            (table, name) = (Some(qualifier), self.identifier()?);
        }
        Ok(Expr::Column { table, name })
    }

    fn call(&mut self, name: String) -> Result<Expr> {
        self.expect("(")?;
        self.refuse(&["LEADING", "TRAILING", "BOTH"])?;
        if name == "EXTRACT" {
            let field = self.expect_any(&["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"])?;
            self.expect("FROM")?;
            let argument = self.expression()?;
            self.expect(")")?;
            return Ok(Expr::Call(field.replace("DAY", "DAYOFMONTH"), vec![argument]));
        }
        let aggregate = is_among(&name, AGGREGATES);
        let distinct = aggregate && self.eat_any(&["DISTINCT", "ALL"]) == Some("DISTINCT");
        let arguments = match () {
            () if name == "COUNT" && !distinct && self.eat("*") => vec![integer(1)],
            () if self.sees(")") => Vec::new(),
            () => self.expressions()?,
        };
        let order = if name == "STRING_AGG" { self.order()? } else { Vec::new() };
        self.refuse(&["ORDER BY"])?;
        self.expect(")")?;
        if self.eat("OVER (") {
            let partition = self.after("PARTITION BY", Self::expressions)?.unwrap_or_default();
            let order = self.order()?;
            self.refuse(&["ROWS"])?;
            self.expect(")")?;
            return Ok(Expr::Window { name, arguments, partition, order });
        }
        Ok(match aggregate {
            true => Expr::Aggregate { name, distinct, arguments, order },
            false => Expr::Call(name, arguments),
        })
    }
}
