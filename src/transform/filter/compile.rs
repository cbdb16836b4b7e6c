//! Checks a condition against a table's columns, and turns it into a function of a row.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use bigdecimal::Zero;
use spile_api::{ColumnType, Row, Schema};
use sqlparser::ast::{
    BinaryOperator as Op, CaseWhen, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, InTarget, TrimWhereField, TypedString, UnaryOperator, Value as Literal,
};

use super::datum::{Datum, Kind, is_like, like_pattern};
use crate::transform::find_column;
use spile_api::text;

const MAX_DEPTH: usize = 60;
/// A match can take the text's length times this.
const MAX_PATTERN_UNITS: usize = 1000;
/// A longer text or number is NULL, as each operator could double the one before.
const MAX_JOINED_UNITS: usize = 8 << 20;
const MAX_DIGITS: u64 = 13_000;
const SPACE: u16 = 0x20;

pub type Eval = Box<dyn Fn(&Row) -> Datum + Send + Sync>;
type Outcome<T = Typed> = Result<T, String>;

struct Typed {
    kind: Kind,
    eval: Eval,
    /// Set for a constant, with its text if it was written as a string.
    constant: Option<(Datum, Option<String>)>,
}

fn computed(kind: Kind, eval: impl Fn(&Row) -> Datum + Send + Sync + 'static) -> Outcome {
    Ok(Typed { kind, eval: Box::new(eval), constant: None })
}

fn test(eval: impl Fn(&Row) -> Option<bool> + Send + Sync + 'static) -> Outcome {
    computed(Kind::Boolean, move |row| Datum::truth(eval(row)))
}

fn constant(kind: Kind, datum: Datum, text: Option<String>) -> Typed {
    Typed { kind, constant: Some((datum.clone(), text)), eval: Box::new(move |_| datum.clone()) }
}

/// As in HANA, a string stands for a value of the type that it is compared with.
fn convert(typed: Typed, kind: Kind) -> Outcome {
    if typed.kind == kind || typed.kind == Kind::Null {
        return Ok(typed);
    }
    let Some((_, Some(given))) = &typed.constant else {
        return Err(format!(
            "a {:?} stands where a {kind:?} is needed. Put text, such as SAP's dates and numbers with leading zeros, in quotes",
            typed.kind
        ));
    };
    let read = |column| text::value(given, column).as_ref().map(Datum::from);
    let datum = match kind {
        Kind::Number => text::number(given).map(Datum::Exact),
        Kind::Timestamp => read(ColumnType::Timestamp),
        Kind::Time => read(ColumnType::Time),
        _ => None,
    };
    datum
        .map(|datum| constant(kind, datum, None))
        .ok_or_else(|| format!("'{given}' is not a {kind:?}"))
}

fn unsupported(expression: &Expr) -> String {
    // Displaying a long chain of operators would overflow the stack. This stops when it is full.
    if std::io::Write::write_fmt(&mut &mut [0; 4000][..], format_args!("{expression:?}")).is_err() {
        return "a long expression in it is not supported in a filter".into();
    }
    format!("{:.80} is not supported in a filter", expression.to_string())
}

pub struct Compiler<'a> {
    schema: &'a Schema,
    depth: usize,
    /// Those that the condition reads.
    pub columns: Vec<usize>,
}

impl<'a> Compiler<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self { schema, depth: 0, columns: Vec::new() }
    }

    pub fn condition(&mut self, expression: &Expr) -> Outcome<Eval> {
        self.of_kind(expression, Kind::Boolean)
    }

    fn of_kind(&mut self, expression: &Expr, kind: Kind) -> Outcome<Eval> {
        Ok(convert(self.any(expression)?, kind)?.eval)
    }

    /// Gives them all one type.
    fn alike<'e>(
        &mut self,
        expressions: impl IntoIterator<Item = &'e Expr>,
    ) -> Outcome<(Kind, Vec<Typed>)> {
        let all = expressions
            .into_iter()
            .map(|expression| self.any(expression))
            .collect::<Outcome<Vec<_>>>()?;
        let is_string = |typed: &Typed| matches!(typed.constant, Some((_, Some(_))));
        let kind = all
            .iter()
            .min_by_key(|typed| (typed.kind == Kind::Null, is_string(typed)))
            .map_or(Kind::Null, |typed| typed.kind);
        Ok((kind, all.into_iter().map(|typed| convert(typed, kind)).collect::<Outcome<_>>()?))
    }

    fn any(&mut self, expression: &Expr) -> Outcome {
        self.depth += 1;
        let typed = if self.depth > MAX_DEPTH {
            Err(format!("it is nested over {MAX_DEPTH} deep"))
        } else {
            self.dispatch(expression)
        };
        self.depth -= 1;
        typed
    }

    fn dispatch(&mut self, expression: &Expr) -> Outcome {
        match expression {
            Expr::Nested(inner) => self.any(inner),
            Expr::Identifier(name) => {
                let index = find_column(
                    self.schema,
                    &if name.quote_style.is_some() {
                        name.value.clone()
                    } else {
                        name.value.to_uppercase()
                    },
                )?;
                self.columns.push(index);
                computed(Kind::of(self.schema.columns[index].kind), move |row| {
                    Datum::from(&row[index])
                })
            }
            Expr::Value(literal) => {
                self.literal(&literal.value).ok_or_else(|| unsupported(expression))
            }
            Expr::TypedString(TypedString { data_type, value, .. }) => {
                let kind = match data_type {
                    DataType::Date | DataType::Timestamp(..) => Kind::Timestamp,
                    DataType::Time(..) => Kind::Time,
                    _ => return Err(unsupported(expression)),
                };
                convert(self.literal(&value.value).ok_or_else(|| unsupported(expression))?, kind)
            }
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => {
                let inner = self.condition(expr)?;
                test(move |row| inner(row).as_truth().map(|value| !value))
            }
            Expr::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                let (inner, op) = (
                    convert(self.any(expr)?, Kind::Number)?,
                    if *op == UnaryOperator::Minus { Op::Minus } else { Op::Plus },
                );
                let signed = move |datum| calculate(&op, Datum::Exact(0.into()), datum);
                match inner.constant {
                    Some((datum, _)) => Ok(constant(Kind::Number, signed(datum), None)),
                    None => computed(Kind::Number, move |row| signed((inner.eval)(row))),
                }
            }
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => {
                let (inner, wanted) =
                    (self.any(inner)?.eval, matches!(expression, Expr::IsNull(_)));
                test(move |row| Some(matches!(inner(row), Datum::Null) == wanted))
            }
            Expr::BinaryOp { op: op @ (Op::And | Op::Or), .. } => self.connective(expression, op),
            Expr::BinaryOp { left, op, right } => {
                self.binary(left, op, right).unwrap_or_else(|| Err(unsupported(expression)))
            }
            Expr::Between { expr, negated, low, high } => {
                let ((_, parts), negated) = (self.alike([&**expr, low, high])?, *negated);
                test(move |row| {
                    let value = (parts[0].eval)(row);
                    let within = |(index, outside): (usize, Ordering)| {
                        value.compare(&(parts[index].eval)(row)).map(|order| order != outside)
                    };
                    combine(
                        [(1, Ordering::Less), (2, Ordering::Greater)].into_iter().map(within),
                        false,
                    )
                    .map(|between| between != negated)
                })
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                self.membership(expr, list, *negated)
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char } => {
                self.like(expr, pattern, escape_char.as_deref(), *negated)
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Expr::Substring {
                expr, substring_from: Some(start), substring_for: length, ..
            } => self.substring(expr, start, length.as_deref()),
            Expr::Trim { expr, trim_where, trim_what, trim_characters: None } => {
                self.trim(expr, trim_where.as_ref(), trim_what.as_deref())
            }
            Expr::Function(function) => {
                self.function(function).unwrap_or_else(|| Err(unsupported(expression)))
            }
            _ => Err(unsupported(expression)),
        }
    }

    fn literal(&self, literal: &Literal) -> Option<Typed> {
        Some(match literal {
            Literal::Null => constant(Kind::Null, Datum::Null, None),
            Literal::Boolean(value) => constant(Kind::Boolean, Datum::Boolean(*value), None),
            Literal::Number(digits, _) => {
                constant(Kind::Number, Datum::Exact(text::number(digits)?), None)
            }
            Literal::SingleQuotedString(text) | Literal::NationalStringLiteral(text) => {
                constant(Kind::Text, Datum::text(text), Some(text.clone()))
            }
            Literal::HexStringLiteral(digits) => {
                constant(Kind::Bytes, Datum::Bytes(hex::decode(digits).ok()?.into()), None)
            }
            _ => return None,
        })
    }

    /// A chain of one connective is one level, however long it is.
    fn connective(&mut self, mut expression: &Expr, connective: &Op) -> Outcome {
        let (mut parts, decisive) = (Vec::new(), *connective == Op::Or);
        while let Expr::BinaryOp { left, op, right } = expression
            && op == connective
        {
            parts.push(self.condition(right)?);
            expression = left;
        }
        parts.push(self.condition(expression)?);
        test(move |row| combine(parts.iter().rev().map(|part| part(row).as_truth()), decisive))
    }

    fn binary(&mut self, left: &Expr, op: &Op, right: &Expr) -> Option<Outcome> {
        let mut operands =
            |kind| Ok::<_, String>((self.of_kind(left, kind)?, self.of_kind(right, kind)?));
        let holds = match op {
            Op::Eq => Ordering::is_eq,
            Op::NotEq => Ordering::is_ne,
            Op::Lt => Ordering::is_lt,
            Op::LtEq => Ordering::is_le,
            Op::Gt => Ordering::is_gt,
            Op::GtEq => Ordering::is_ge,
            Op::Plus | Op::Minus | Op::Multiply | Op::Divide => {
                let op = op.clone();
                return Some(operands(Kind::Number).and_then(|(a, b)| {
                    computed(Kind::Number, move |row| calculate(&op, a(row), b(row)))
                }));
            }
            Op::StringConcat => {
                let join = |a: Datum, b: Datum| {
                    a.as_units()
                        .zip(b.as_units())
                        .filter(|(a, b)| a.len() + b.len() <= MAX_JOINED_UNITS)
                        .map_or(Datum::Null, |(a, b)| Datum::Text([a, b].concat().into()))
                };
                return Some(
                    operands(Kind::Text)
                        .and_then(|(a, b)| computed(Kind::Text, move |row| join(a(row), b(row)))),
                );
            }
            _ => return None,
        };
        Some(self.alike([left, right]).and_then(|(_, sides)| {
            test(move |row| (sides[0].eval)(row).compare(&(sides[1].eval)(row)).map(holds))
        }))
    }

    fn membership(&mut self, subject: &Expr, list: &[Expr], negated: bool) -> Outcome {
        let (_, mut all) = self.alike([subject].into_iter().chain(list))?;
        let subject = all.remove(0).eval;
        let (constants, others): (Vec<_>, Vec<_>) = all
            .into_iter()
            .partition(|member| member.constant.is_some() && member.kind != Kind::Null);
        let mut sorted: Vec<_> =
            constants.into_iter().filter_map(|member| Some(member.constant?.0)).collect();
        sorted.sort_by(|a, b| a.compare(b).unwrap_or(Ordering::Equal));
        test(move |row| {
            let value = Some(subject(row)).filter(|value| !matches!(value, Datum::Null))?;
            let listed = sorted
                .binary_search_by(|member| member.compare(&value).unwrap_or(Ordering::Less))
                .is_ok();
            let equal =
                others.iter().map(|member| (member.eval)(row).compare(&value).map(Ordering::is_eq));
            combine([Some(listed)].into_iter().chain(equal), true).map(|found| found != negated)
        })
    }

    fn like(
        &mut self,
        subject: &Expr,
        pattern: &Expr,
        escape: Option<&Expr>,
        negated: bool,
    ) -> Outcome {
        let mut units = |expression| match self.any(expression)?.constant {
            Some((Datum::Text(units), _)) => Ok(units),
            _ => Err("LIKE and ESCAPE each take a string in quotes".to_owned()),
        };
        let escape = escape.map(&mut units).transpose()?.and_then(|escape| escape.first().copied());
        let (pattern, subject) =
            (like_pattern(&units(pattern)?, escape), self.of_kind(subject, Kind::Text)?);
        if pattern.len() > MAX_PATTERN_UNITS {
            return Err(format!("a pattern for LIKE has over {MAX_PATTERN_UNITS} characters"));
        }
        test(move |row| subject(row).as_units().map(|text| is_like(text, &pattern) != negated))
    }

    fn case(
        &mut self,
        operand: Option<&Expr>,
        arms: &[CaseWhen],
        otherwise: Option<&Expr>,
    ) -> Outcome {
        // The operand is taken once. Once for each arm would multiply at each level of nesting.
        let always = Expr::value(Literal::Boolean(true));
        let whens = arms.iter().map(|arm| &arm.condition);
        let (_, mut whens) = self.alike([operand.unwrap_or(&always)].into_iter().chain(whens))?;
        let operand = whens.remove(0).eval;
        let (kind, results) = self.alike(arms.iter().map(|arm| &arm.result).chain(otherwise))?;
        computed(kind, move |row| {
            let value = operand(row);
            let chosen = whens
                .iter()
                .position(|when| (when.eval)(row).compare(&value) == Some(Ordering::Equal));
            results
                .get(chosen.unwrap_or(whens.len()))
                .map_or(Datum::Null, |result| (result.eval)(row))
        })
    }

    fn substring(&mut self, subject: &Expr, start: &Expr, length: Option<&Expr>) -> Outcome {
        let (subject, start) =
            (self.of_kind(subject, Kind::Text)?, self.of_kind(start, Kind::Number)?);
        let length = length.map(|length| self.of_kind(length, Kind::Number)).transpose()?;
        let part = move |row: &Row| {
            let (skipped, length) = (
                start(row).as_float()? - 1.0,
                length.as_ref().map_or(Some(f64::MAX), |length| length(row).as_float())?,
            );
            Some(Datum::Text(
                subject(row)
                    .as_units()?
                    .iter()
                    .skip(skipped as usize)
                    .take(length as usize)
                    .copied()
                    .collect(),
            ))
        };
        computed(Kind::Text, move |row| part(row).unwrap_or(Datum::Null))
    }

    fn trim(
        &mut self,
        subject: &Expr,
        end: Option<&TrimWhereField>,
        set: Option<&Expr>,
    ) -> Outcome {
        let (subject, set) = (
            self.of_kind(subject, Kind::Text)?,
            set.map(|set| self.of_kind(set, Kind::Text)).transpose()?,
        );
        let (leading, trailing) =
            (end != Some(&TrimWhereField::Trailing), end != Some(&TrimWhereField::Leading));
        let trimmed = move |row: &Row| {
            let (text, set) =
                (subject(row), set.as_ref().map_or(Datum::Text([SPACE].into()), |set| set(row)));
            let (text, set): (_, BTreeSet<_>) =
                (text.as_units()?, set.as_units()?.iter().collect());
            let text =
                &text[text.iter().take_while(|unit| leading && set.contains(unit)).count()..];
            Some(Datum::Text(
                text[..text.len()
                    - text.iter().rev().take_while(|unit| trailing && set.contains(unit)).count()]
                    .into(),
            ))
        };
        computed(Kind::Text, move |row| trimmed(row).unwrap_or(Datum::Null))
    }

    fn function(&mut self, function: &Function) -> Option<Outcome> {
        let (FunctionArguments::List(list), None, None) =
            (&function.args, &function.over, &function.filter)
        else {
            return None;
        };
        let argument = |argument| {
            if let &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref argument)) = argument {
                Some(argument)
            } else {
                None
            }
        };
        let arguments: Vec<&Expr> = list.args.iter().map(argument).collect::<Option<_>>()?;
        let of_text: (Kind, fn(&[u16]) -> Datum) =
            match (function.name.to_string().to_uppercase().as_str(), arguments.len()) {
                ("UPPER", 1) => (Kind::Text, |units| {
                    Datum::text(&String::from_utf16_lossy(units).to_uppercase())
                }),
                ("LOWER", 1) => (Kind::Text, |units| {
                    Datum::text(&String::from_utf16_lossy(units).to_lowercase())
                }),
                ("LENGTH" | "CHAR_LENGTH" | "CHARACTER_LENGTH", 1) => {
                    (Kind::Number, |units| Datum::Exact((units.len() as u64).into()))
                }
                ("COALESCE" | "IFNULL", 2..) => {
                    let first = |all: &[Typed], row: &Row| {
                        all.iter()
                            .map(|each| (each.eval)(row))
                            .find(|value| !matches!(value, Datum::Null))
                    };
                    return Some(self.alike(arguments).and_then(|(kind, all)| {
                        computed(kind, move |row| first(&all, row).unwrap_or(Datum::Null))
                    }));
                }
                ("NULLIF", 2) => {
                    let unless_equal = |a: Datum, b: Datum| {
                        if a.compare(&b) == Some(Ordering::Equal) { Datum::Null } else { a }
                    };
                    return Some(self.alike(arguments).and_then(|(kind, pair)| {
                        computed(kind, move |row| {
                            unless_equal((pair[0].eval)(row), (pair[1].eval)(row))
                        })
                    }));
                }
                _ => return None,
            };
        Some(self.of_kind(arguments[0], Kind::Text).and_then(|text| {
            computed(of_text.0, move |row| text(row).as_units().map_or(Datum::Null, of_text.1))
        }))
    }
}

/// SQL's AND, where false decides, or its OR, where true does. `None` is unknown.
fn combine(parts: impl Iterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut outcome = Some(!decisive);
    for part in parts {
        match part {
            Some(value) if value == decisive => return part,
            Some(_) => {}
            None => outcome = None,
        }
    }
    outcome
}

/// Division by zero gives NULL, as one row must not stop its table.
fn calculate(op: &Op, left: Datum, right: Datum) -> Datum {
    fn apply<
        T: Zero + std::ops::Sub<Output = T> + std::ops::Mul<Output = T> + std::ops::Div<Output = T>,
    >(
        op: &Op,
        a: T,
        b: T,
    ) -> Option<T> {
        match op {
            Op::Plus => Some(a + b),
            Op::Minus => Some(a - b),
            Op::Multiply => Some(a * b),
            _ => (!b.is_zero()).then(|| a / b),
        }
    }
    match (left, right) {
        (Datum::Exact(a), Datum::Exact(b)) => apply(op, a, b)
            .filter(|number| {
                // Counting bits is cheap, and a digit has fewer than four.
                let (digits, scale) = number.as_bigint_and_scale();
                digits.bits() <= 4 * MAX_DIGITS && scale.unsigned_abs() <= MAX_DIGITS
            })
            .map_or(Datum::Null, Datum::Exact),
        (a, b) => a
            .as_float()
            .zip(b.as_float())
            .and_then(|(a, b)| apply(op, a, b))
            .map_or(Datum::Null, Datum::Approximate),
    }
}
