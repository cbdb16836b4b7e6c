//! Functions whose type depends on their arguments or whose value comes from the session.

use super::library::{self, Signature};
use super::{Binder, Input, Typed, commas};
use crate::error::{
    ARGUMENT_COUNT, DECIMAL_PRECISION, NO_FUNCTION, Result, TYPE_MISMATCH, UNSUPPORTED,
};
use crate::sql::ast::Expr;
use crate::sql::is_among;
use crate::types::convert::display;
use crate::types::{MAX_LENGTH, Type, Value, datetime, special, text};

const NAME: Type = Type::nvarchar(256);

const CONVERSIONS: [(&str, Type); 21] = [
    ("TO_NVARCHAR", Type::STRING),
    ("TO_VARCHAR", Type::STRING),
    ("TO_NCLOB", Type::NClob),
    ("TO_CLOB", Type::NClob),
    ("TO_BLOB", Type::Blob),
    ("TO_BINARY", Type::Binary(MAX_LENGTH)),
    ("TO_REAL_VECTOR", Type::Vector(0)),
    ("TO_BOOLEAN", Type::Boolean),
    ("TO_TINYINT", Type::TinyInt),
    ("TO_SMALLINT", Type::SmallInt),
    ("TO_INT", Type::Integer),
    ("TO_INTEGER", Type::Integer),
    ("TO_BIGINT", Type::BigInt),
    ("TO_DECIMAL", Type::FloatingDecimal),
    ("TO_SMALLDECIMAL", Type::SmallDecimal),
    ("TO_REAL", Type::Real),
    ("TO_DOUBLE", Type::Double),
    ("TO_DATE", Type::Date),
    ("TO_TIME", Type::Time),
    ("TO_SECONDDATE", Type::SecondDate),
    ("TO_TIMESTAMP", Type::Timestamp),
];

/// HANA has these; an unknown name is another error.
const NOT_IMPLEMENTED: &str = "ABAP_LOWER ABAP_UPPER ACOS ADD_NANO100 ADD_WORKDAYS ASIN ATAN ATAN2 \
    BITAND BITNOT BITOR BITXOR CORR COS DAYNAME DAYOFYEAR EXP HASH_MD5 INITCAP ISOWEEK JSON_QUERY \
    JSON_VALUE LAST_DAY LN LOCATE_REGEXPR LOG MAP MEDIAN MONTHNAME MONTHS_BETWEEN NANO100_BETWEEN \
    NEXT_DAY QUARTER RECORD_COMMIT_TIMESTAMP REPLACE_REGEXPR SIN STDDEV SUBSTR_AFTER SUBSTR_BEFORE \
    SUBSTR_REGEXPR TAN TO_DATS UTCTOLOCAL LOCALTOUTC VAR WEEK WEEKDAY YEARS_BETWEEN";

impl Binder<'_> {
    pub(super) fn function(
        &mut self,
        name: &str,
        arguments: &[Expr],
        hint: Option<Type>,
    ) -> Result<Typed> {
        match (name, arguments) {
            ("+" | "-" | "*" | "/" | "MOD", [left, right]) => self.arithmetic(name, left, right),
            ("||" | "CONCAT", [left, right]) => self.concatenation(left, right),
            ("ABS" | "ROUND" | "FLOOR" | "CEIL", [value]) => self.rounding(name, value, None),
            ("ROUND", [value, places]) => self.rounding(name, value, Some(places)),
            ("COALESCE" | "GREATEST" | "LEAST", [_, _, ..]) | ("IFNULL" | "NULLIF", [_, _]) => {
                self.choice(name, arguments, hint)
            }
            ("ADD_DAYS" | "ADD_SECONDS" | "ADD_MONTHS" | "ADD_YEARS", [moment, amount]) => {
                self.shifted(name, moment, amount)
            }
            ("SESSION_CONTEXT", [Expr::Literal(key, Type::Text(..))]) => {
                let key = text::to_string(key.bytes());
                Ok(self.input(Input::SessionVariable(key), Type::STRING, true))
            }
            ("ARRAY", elements) => self.array(elements),
            (".ST_ASWKB", [shape]) => match self.value(shape, None)? {
                shape if shape.kind.is_spatial() => Ok(Typed { kind: Type::Blob, ..shape }),
                other => TYPE_MISMATCH.fail(format!("{} has no ST_AsWKB", other.kind.name())),
            },
            _ => self.fixed_function(name, arguments),
        }
    }

    fn array(&mut self, elements: &[Expr]) -> Result<Typed> {
        let element = |element: &Expr| match element {
            Expr::Literal(value, kind) => Ok((!value.is_null()).then(|| display(value, *kind))),
            _ => UNSUPPORTED.fail("the simulator makes arrays of literals only"),
        };
        let array =
            special::store_array(&elements.iter().map(element).collect::<Result<Vec<_>>>()?);
        Ok(self.input(Input::Constant(array), Type::Array, false))
    }

    fn fixed_function(&mut self, name: &str, arguments: &[Expr]) -> Result<Typed> {
        if let Some(&(_, kind)) = CONVERSIONS.iter().find(|(known, _)| *known == name) {
            return self.conversion(kind, arguments);
        }
        if arguments.is_empty()
            && let Some(value) = self.context(name)
        {
            return value;
        }
        let Some(Signature { parameters, optional, result, body }) = library::find(name) else {
            return match is_among(name, NOT_IMPLEMENTED) {
                true => UNSUPPORTED.fail(format!("the simulator does not implement {name}")),
                false => NO_FUNCTION.fail(format!("{name} with {} arguments", arguments.len())),
            };
        };
        if !(parameters.len() - optional..=parameters.len()).contains(&arguments.len()) {
            return ARGUMENT_COUNT.fail(name);
        }
        let mut bound = Vec::new();
        for (argument, kind) in arguments.iter().zip(parameters) {
            let mut value = self.value(argument, Some(*kind))?;
            if name == "LENGTH" && value.kind.is_binary() {
                return Ok(Typed { sql: format!("length({})", value.sql), kind: result, ..value });
            }
            if value.kind == Type::Time && *kind == Type::Timestamp {
                // Both count seconds from 1, so a time is that time on the first day.
                value.kind = Type::SecondDate;
            }
            bound.push(self.coerce(value, *kind)?);
        }
        Ok(self.call(name, &bound, result, move |values| body(&values)))
    }

    fn context(&mut self, name: &str) -> Option<Result<Typed>> {
        let constant = |text| (Input::Constant(Value::text(text)), NAME, None);
        let now = |kind| (Input::Now, Type::Timestamp, Some(kind));
        let (input, kind, narrowed) = match name {
            "CURRENT_TIMESTAMP" | "CURRENT_UTCTIMESTAMP" | "NOW" => {
                (Input::Now, Type::Timestamp, None)
            }
            "CURRENT_DATE" | "CURRENT_UTCDATE" => now(Type::Date),
            "CURRENT_TIME" | "CURRENT_UTCTIME" => now(Type::Time),
            "CURRENT_USER" => constant(self.caller.user),
            "CURRENT_SCHEMA" => constant(self.caller.schema),
            "SESSION_USER" => (Input::SessionUser, NAME, None),
            "CURRENT_CONNECTION" => (Input::Connection, Type::Integer, None),
            "CURRENT_UPDATE_TRANSACTION" => (Input::Transaction, Type::BigInt, None),
            "CURRENT_UPDATE_STATEMENT_SEQUENCE" => (Input::StatementNumber, Type::BigInt, None),
            _ => return None,
        };
        let value = self.input(input, kind, false);
        Some(self.coerce(value, narrowed.unwrap_or(kind)))
    }

    fn choice(&mut self, name: &str, arguments: &[Expr], hint: Option<Type>) -> Result<Typed> {
        let (values, kind) = self.unified(&arguments.iter().collect::<Vec<_>>(), hint)?;
        let any_null = values.iter().any(|value| value.nullable);
        let (function, nullable) = match name {
            "GREATEST" => ("max", any_null),
            "LEAST" => ("min", any_null),
            "NULLIF" => ("nullif", true),
            _ => ("coalesce", values.iter().all(|value| value.nullable)),
        };
        Ok(Typed { sql: format!("{function}({})", commas(&values)), kind, nullable })
    }

    fn concatenation(&mut self, left: &Expr, right: &Expr) -> Result<Typed> {
        let parts = [self.value_as(left, Type::STRING)?, self.value_as(right, Type::STRING)?];
        let length = parts.iter().map(|part| i64::from(part.kind.length())).sum::<i64>();
        let kind = match parts.iter().any(|part| part.kind.is_lob()) {
            true => Type::NClob,
            false => Type::nvarchar(length.min(MAX_LENGTH.into()) as u16),
        };
        Ok(self.call("||", &parts, kind, |parts| {
            library::check_length(parts[0].bytes().len() + parts[1].bytes().len())?;
            Ok(Value::Bytes([parts[0].bytes(), parts[1].bytes()].concat()))
        }))
    }

    fn conversion(&mut self, to: Type, arguments: &[Expr]) -> Result<Typed> {
        match arguments {
            // Only a column limits the length of these.
            [value] if to == Type::Binary(MAX_LENGTH) => {
                self.value_as(value, to).map(|value| Typed { kind: to, ..value })
            }
            [value] => self.cast(value, to),
            [
                value,
                Expr::Literal(precision, Type::Integer),
                Expr::Literal(scale, Type::Integer),
            ] if to == Type::FloatingDecimal => {
                let (precision, scale) = (precision.int(), scale.int());
                if !(1..=38).contains(&precision) || !(0..=precision).contains(&scale) {
                    return DECIMAL_PRECISION.fail("1 to 38, and at least the scale");
                }
                self.cast(value, Type::Decimal(precision as u8, scale as u8))
            }
            [value, Expr::Literal(format, Type::Text(..))] => {
                self.formatted(value, text::to_string(format.bytes()), to)
            }
            _ => ARGUMENT_COUNT.fail(format!("conversion to {}", to.name())),
        }
    }

    fn formatted(&mut self, value: &Expr, format: String, to: Type) -> Result<Typed> {
        let value = self.value(value, None)?;
        let from = value.kind;
        let dated = from.is_datetime() && to.is_text() || from.is_text() && to.is_datetime();
        if !dated || !datetime::is_known_format(&format) {
            return UNSUPPORTED.fail(format!("the simulator does not implement format '{format}'"));
        }
        Ok(self.call(&format!("format {format}"), &[value], to, move |values| match &values[0] {
            Value::Int(moment) => Ok(Value::text(&datetime::format(*moment, from, &format))),
            other => {
                datetime::parse(&text::to_string(other.bytes()), to, Some(&format)).map(Value::Int)
            }
        }))
    }

    fn shifted(&mut self, name: &str, moment: &Expr, amount: &Expr) -> Result<Typed> {
        let moment = self.value(moment, Some(Type::Timestamp))?;
        let kind = match moment.kind {
            Type::Date if name == "ADD_SECONDS" => Type::SecondDate,
            kind if kind.is_datetime() => kind,
            _ if name == "ADD_SECONDS" => Type::Timestamp,
            _ => Type::Date,
        };
        let arguments = [self.coerce(moment, kind)?, self.value_as(amount, Type::BigInt)?];
        let (months, ticks) = match name {
            "ADD_YEARS" => (12, 0),
            "ADD_MONTHS" => (1, 0),
            "ADD_DAYS" => (0, datetime::DAY),
            _ => (0, datetime::SECOND),
        };
        Ok(self.call(name, &arguments, kind, move |values| {
            let (start, amount) = (datetime::ticks(values[0].int(), kind), values[1].int());
            let moved = datetime::add_months(start, amount.saturating_mul(months));
            datetime::store(moved.saturating_add(amount.saturating_mul(ticks)), kind)
                .map(Value::Int)
        }))
    }
}
