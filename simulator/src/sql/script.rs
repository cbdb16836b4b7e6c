//! SQLScript: anonymous blocks and triggers. Variables are resolved to slots here.

use std::sync::Arc;

use super::Parser;
use super::ast::{
    Action, Definition, Event, Expr, Image, Operation, Query, Statement, TriggerSpec,
};
use super::expression::integer;
use super::lexer::Token;
use crate::error::{NOT_ASSIGNABLE, Result, SYNTAX, TRIGGER_SYNTAX, UNDECLARED, UNSUPPORTED};
use crate::types::{MAX_LENGTH, Type, Value};

const USER_ERROR_CODES: std::ops::RangeInclusive<i32> = 10_000..=19_999;

#[derive(Clone)]
pub struct Variable {
    name: String,
    kind: Type,
    constant: bool,
    slot: usize,
}

#[derive(Default)]
pub struct Scope {
    pub active: bool,
    /// Whether the next SELECT may have INTO, and the variables that it named.
    pub expects_into: bool,
    pub into: Vec<Variable>,
    variables: Vec<Variable>,
    in_trigger: bool,
    transitions: Vec<(String, Image)>,
}

fn evaluate(value: Expr, kind: Type) -> Box<Operation> {
    Operation::new(Action::Select(Query::row(vec![value]), vec![kind]))
}

fn assign(variable: &Variable, value: Expr) -> Statement {
    Statement::Assign { row: evaluate(value, variable.kind), variables: vec![variable.slot] }
}

fn test(condition: Expr) -> Box<Operation> {
    let arms = vec![(condition, integer(1))];
    evaluate(Expr::Case { operand: None, arms, otherwise: Box::new(integer(0)) }, Type::Integer)
}

impl Parser<'_> {
    pub(super) fn anonymous_block(&mut self) -> Result<Statement> {
        let mut body = Vec::new();
        self.eat_any(&["SEQUENTIAL EXECUTION", "PARALLEL EXECUTION"]);
        self.refuse(&["AUTONOMOUS"])?;
        if self.sees("(") && !self.eat("( )") {
            body = self.list(|parser| {
                parser.refuse(&["OUT", "INOUT"])?;
                parser.eat("IN");
                let (name, kind) = (parser.identifier()?, parser.data_type(MAX_LENGTH)?);
                parser.expect("=>")?;
                let value = parser.expression()?;
                Ok(assign(&parser.declare(name, kind, true), value))
            })?;
        }
        self.script.active = true;
        body.push(self.block()?);
        Ok(Statement::Block(body))
    }

    pub(super) fn trigger(&mut self, replace: bool) -> Result<Definition> {
        if self.script.active {
            return UNSUPPORTED.fail("CREATE TRIGGER inside a block; use EXEC");
        }
        let name = self.name()?;
        self.refuse(&["INSTEAD OF"])?;
        let before = self.expect_any(&["BEFORE", "AFTER"])? == "BEFORE";
        let mut update_of = Vec::new();
        let events = self.separated("OR", |parser| {
            parser.refuse(&["UPDATE EXCEPT"])?;
            Ok(match parser.expect_any(&["INSERT", "DELETE", "UPDATE OF", "UPDATE"])? {
                "INSERT" => Event::Insert,
                "DELETE" => Event::Delete,
                "UPDATE" => Event::Update,
                _ => {
                    update_of = parser.separated(",", Self::identifier)?;
                    Event::Update
                }
            })
        })?;
        self.expect("ON")?;
        let table = self.name()?;
        if self.eat("REFERENCING") {
            self.script.transitions = self.separated(",", |parser| parser.transition(&events))?;
        }
        let level = self.eat_any(&["FOR EACH ROW", "FOR EACH STATEMENT"]);
        let for_each_row = level != Some("FOR EACH STATEMENT");
        if !for_each_row && !self.script.transitions.is_empty() {
            return TRIGGER_SYNTAX.fail("a statement trigger has no transition rows");
        }
        self.refuse(&["FOLLOWS", "PRECEDES"])?;
        let online = self.eat("ONLINE");
        (self.script.active, self.script.in_trigger) = (true, true);
        let (body, text) = (self.block()?, self.sql.to_owned());
        let spec = TriggerSpec { name, table, before, events, update_of, for_each_row, body, text };
        Ok(Definition::CreateTrigger { trigger: Arc::new(spec), replace, online })
    }

    fn transition(&mut self, events: &[Event]) -> Result<(String, Image)> {
        self.refuse(&["OLD TABLE", "NEW TABLE"])?;
        let (image, absent_in) = match self.expect_any(&["OLD ROW", "NEW ROW"])? {
            "OLD ROW" => (Image::Old, Event::Insert),
            _ => (Image::New, Event::Delete),
        };
        if events == [absent_in] {
            return UNSUPPORTED.fail(format!("{image:?} row in a trigger on {}", absent_in.name()));
        }
        self.eat("AS");
        Ok((self.identifier()?, image))
    }

    fn declare(&mut self, name: String, kind: Type, constant: bool) -> Variable {
        let variable = Variable { name, kind, constant, slot: self.script.variables.len() };
        self.script.variables.push(variable.clone());
        variable
    }

    fn declared(&self, name: &str) -> Result<Variable> {
        let found = self.script.variables.iter().rfind(|variable| variable.name == name);
        found.cloned().ok_or_else(|| UNDECLARED.with(name))
    }

    /// What follows a colon.
    pub(super) fn variable(&mut self) -> Result<Expr> {
        let name = self.identifier()?;
        if let Some(&(_, image)) = self.script.transitions.iter().find(|(alias, _)| *alias == name)
        {
            self.expect(".")?;
            return Ok(Expr::Transition(image, self.identifier()?));
        }
        self.declared(&name).map(|variable| Expr::Variable(variable.slot, variable.kind))
    }

    pub(super) fn assignable(&mut self) -> Result<Variable> {
        let name = self.identifier()?;
        self.refuse(&["."])?;
        match self.declared(&name)? {
            variable if variable.constant => NOT_ASSIGNABLE.fail(name),
            variable => Ok(variable),
        }
    }

    fn block(&mut self) -> Result<Statement> {
        self.expect("BEGIN")?;
        let outer = self.script.variables.len();
        let mut body = Vec::new();
        while self.eat("DECLARE") {
            self.refuse(&["EXIT HANDLER", "CONTINUE HANDLER", "CURSOR"])?;
            let names = self.separated(",", Self::identifier)?;
            self.refuse(&["CONDITION", "TABLE", "AUTO"])?;
            let constant = self.eat("CONSTANT");
            let kind = self.data_type(MAX_LENGTH)?;
            let value = self.eat_any(&["DEFAULT", ":=", "="]).map(|_| self.expression());
            let value = value.transpose()?.unwrap_or(Expr::NULL);
            for name in names {
                body.push(assign(&self.declare(name, kind, constant), value.clone()));
            }
            self.expect(";")?;
        }
        body.extend(self.body()?);
        self.expect("END")?;
        self.script.variables.truncate(outer);
        Ok(Statement::Block(body))
    }

    fn body(&mut self) -> Result<Vec<Statement>> {
        let mut body = Vec::new();
        while !["END", "ELSE", "ELSEIF"].iter().any(|word| self.sees(word)) {
            // Triggers nest, so a level of theirs may take only a small share of the stack.
            let outer = self.depth;
            self.depth += 7;
            body.push(self.nested(Self::script_statement)?);
            self.depth = outer;
            self.expect(";")?;
        }
        Ok(body)
    }

    fn script_statement(&mut self) -> Result<Statement> {
        self.refuse(&["RESIGNAL", "RETURN", "BREAK", "CONTINUE", "LOOP", "OPEN", "DO"])?;
        if self.sees("BEGIN") {
            return self.block();
        }
        if matches!(self.peek(1), Token::Symbol("=" | ":=" | ".")) {
            let variable = self.assignable()?;
            self.expect_any(&["=", ":="])?;
            return Ok(assign(&variable, self.expression()?));
        }
        let starts = ["IF", "WHILE", "FOR", "SIGNAL SQL_ERROR_CODE", "EXEC", "EXECUTE IMMEDIATE"];
        let statement = match self.eat_any(&starts) {
            Some("IF") => self.conditional()?,
            Some("WHILE") => {
                Statement::While(test(self.expression()?), self.loop_body("END WHILE")?)
            }
            Some("FOR") => self.counting_loop()?,
            Some("SIGNAL SQL_ERROR_CODE") => self.signal()?,
            Some(_) => Statement::Exec(evaluate(self.expression()?, Type::NClob)),
            None if self.sees("SELECT") => self.select_into()?,
            None => self.statement()?,
        };
        match statement {
            Statement::Query { .. } => UNSUPPORTED.fail("result sets from a block"),
            Statement::Exec(_) | Statement::Define(_) | Statement::Commit | Statement::Rollback
                if self.script.in_trigger =>
            {
                TRIGGER_SYNTAX.fail("DDL, dynamic SQL, COMMIT and ROLLBACK")
            }
            _ => Ok(statement),
        }
    }

    fn select_into(&mut self) -> Result<Statement> {
        self.script.expects_into = true;
        let query = self.query()?;
        let into = std::mem::take(&mut self.script.into);
        if into.is_empty() {
            return UNSUPPORTED.fail("result sets from a block");
        }
        self.refuse(&["FOR UPDATE"])?;
        let (kinds, variables) = into.iter().map(|variable| (variable.kind, variable.slot)).unzip();
        Ok(Statement::Assign { row: Operation::new(Action::Select(query, kinds)), variables })
    }

    fn conditional(&mut self) -> Result<Statement> {
        let arms = self.separated("ELSEIF", |parser| {
            let condition = test(parser.expression()?);
            parser.expect("THEN")?;
            Ok((condition, parser.body()?))
        })?;
        let otherwise = self.after("ELSE", Self::body)?.unwrap_or_default();
        self.expect("END IF")?;
        Ok(Statement::If { arms, otherwise })
    }

    fn loop_body(&mut self, end: &'static str) -> Result<Vec<Statement>> {
        self.expect("DO")?;
        let body = self.body()?;
        self.expect(end)?;
        Ok(body)
    }

    fn counting_loop(&mut self) -> Result<Statement> {
        let counter = self.assignable()?;
        self.expect("IN")?;
        self.refuse(&["REVERSE"])?;
        let first = self.value()?;
        self.expect("..")?;
        let current = Expr::Variable(counter.slot, counter.kind);
        let more = Expr::Compare(Box::new(current.clone()), "<=", Box::new(self.value()?));
        let mut body = self.loop_body("END FOR")?;
        body.push(assign(&counter, Expr::Call("+".to_owned(), vec![current, integer(1)])));
        Ok(Statement::Block(vec![assign(&counter, first), Statement::While(test(more), body)]))
    }

    fn signal(&mut self) -> Result<Statement> {
        let code = self.number()?;
        if !USER_ERROR_CODES.contains(&code) {
            return SYNTAX.fail("a user-defined error code is between 10000 and 19999");
        }
        let message = self.after("SET MESSAGE_TEXT =", Self::expression)?;
        let message = message.unwrap_or(Expr::Literal(Value::text(""), Type::STRING));
        Ok(Statement::Signal { code, message: evaluate(message, Type::STRING) })
    }
}
