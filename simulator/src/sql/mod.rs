//! A strict parser. What HANA's grammar lacks is a syntax error; what it has and the
//! simulator lacks is "feature not supported".

pub mod ast;
mod definition;
mod expression;
mod lexer;
mod query;
mod script;
mod statement;
mod table;

use crate::error::{Result, SYNTAX, TOO_DEEP, UNSUPPORTED};
use ast::{Name, Statement};
pub use definition::{OBJECT_PRIVILEGES, SYSTEM_PRIVILEGES};
use lexer::Token;

/// Keeps the recursion of parsing, binding and dropping within a thread's default stack.
const MAX_DEPTH: usize = 128;

const RESERVED: &str = "ALL ALTER ARRAY AS AT AUTHORIZATION BEFORE BEGIN BETWEEN BOTH BY CASE \
    CHAR COLLATE CONDITION CONNECT CROSS CUBE CURRENT_CONNECTION CURRENT_DATE CURRENT_SCHEMA \
    CURRENT_TIME CURRENT_TIMESTAMP CURRENT_TRANSACTION_ISOLATION_LEVEL CURRENT_USER \
    CURRENT_UTCDATE CURRENT_UTCTIME CURRENT_UTCTIMESTAMP CURRVAL CURSOR DECLARE DISTINCT ELSE \
    ELSEIF EMPTY END EXCEPT EXCEPTION EXEC FALSE FILTER FOR FROM FULL GROUP GROUPING HAVING IF IN \
    INNER INOUT INTERSECT INTO IS JOIN LATERAL LEADING LEFT LIMIT LOOP MINUS NATURAL NCHAR \
    NEXTVAL NO NOT NULL OF ON ORDER OUT OVER PRIOR RECURSIVE RETURN RETURNS REVERSE RIGHT ROLLUP \
    ROW ROWID SELECT SESSION_USER SET SQL START SYSUUID TABLE TABLESAMPLE TO TOP TRAILING TRUE \
    UNION UNKNOWN UNNEST USING UTCTIMESTAMP VALUES WHEN WHERE WHILE WINDOW WITH WITHIN";

pub fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|candidate| candidate == word)
}

pub struct Parsed {
    pub statement: Statement,
    pub parameters: usize,
}

pub fn parse(sql: &str) -> Result<Parsed> {
    let mut parser = Parser {
        sql,
        tokens: lexer::tokenize(sql)?,
        at: 0,
        depth: 0,
        parameters: 0,
        script: script::Scope::default(),
    };
    let statement = parser.statement()?;
    parser.eat(";");
    if *parser.peek(0) != Token::End {
        return parser.unexpected();
    }
    Ok(Parsed { statement, parameters: parser.parameters })
}

struct Parser<'a> {
    sql: &'a str,
    tokens: Vec<(Token, usize)>,
    at: usize,
    depth: usize,
    parameters: usize,
    script: script::Scope,
}

impl Parser<'_> {
    fn peek(&self, ahead: usize) -> &Token {
        self.tokens.get(self.at + ahead).map_or(&Token::End, |(token, _)| token)
    }

    /// Whether these keywords and symbols, separated by spaces, come next.
    fn sees(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(ahead, wanted)| match self.peek(ahead) {
            Token::Word(word) => word == wanted,
            Token::Symbol(symbol) => *symbol == wanted,
            _ => false,
        })
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let found = self.sees(phrase);
        if found {
            self.at += phrase.split(' ').count();
        }
        found
    }

    fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    fn expect(&mut self, phrase: &'static str) -> Result<()> {
        self.expect_any(&[phrase]).map(drop)
    }

    fn expect_any(&mut self, phrases: &[&'static str]) -> Result<&'static str> {
        self.eat_any(phrases).map_or_else(|| self.unexpected(), Ok)
    }

    fn unexpected<T>(&self) -> Result<T> {
        let offset = self.tokens.get(self.at).map_or(self.sql.len(), |(_, offset)| *offset);
        let near = self.sql[offset..].split_whitespace().next().unwrap_or_default();
        SYNTAX.fail(format!("incorrect syntax near \"{near:.40}\" (at pos {})", offset + 1))
    }

    /// Fails if one of these phrases, which HANA has and the simulator lacks, comes next.
    fn refuse(&self, phrases: &[&str]) -> Result<()> {
        match phrases.iter().find(|phrase| self.sees(phrase)) {
            Some(phrase) => UNSUPPORTED.fail(format!("the simulator does not implement {phrase}")),
            None => Ok(()),
        }
    }

    fn deepen(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return TOO_DEEP.fail(format!("more than {MAX_DEPTH} levels"));
        }
        Ok(())
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.depth;
        self.deepen()?;
        let parsed = parse(self);
        self.depth = outer;
        parsed
    }

    fn after<T>(&mut self, phrase: &str, parse: fn(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.eat(phrase).then(|| parse(self)).transpose()
    }

    fn separated<T>(
        &mut self,
        separator: &str,
        mut parse: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![parse(self)?];
        while self.eat(separator) {
            items.push(parse(self)?);
        }
        Ok(items)
    }

    fn parenthesized<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let parsed = parse(self)?;
        self.expect(")")?;
        Ok(parsed)
    }

    fn list<T>(&mut self, parse: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parenthesized(|parser| parser.separated(",", parse))
    }

    fn eat_identifier(&mut self) -> Option<String> {
        let name = match self.peek(0) {
            Token::Word(word) if !is_among(word, RESERVED) => word.clone(),
            Token::Quoted(name) => name.clone(),
            _ => return None,
        };
        self.at += 1;
        Some(name)
    }

    fn identifier(&mut self) -> Result<String> {
        self.eat_identifier().map_or_else(|| self.unexpected(), Ok)
    }

    fn name(&mut self) -> Result<Name> {
        let first = self.identifier()?;
        Ok(match self.after(".", Self::identifier)? {
            Some(name) => Name { schema: Some(first), name },
            None => Name { schema: None, name: first },
        })
    }

    fn string(&mut self) -> Result<String> {
        let Token::Text(text) = self.peek(0).clone() else { return self.unexpected() };
        self.at += 1;
        Ok(text)
    }

    fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        let sign = self.eat_any(&["-"]).unwrap_or_default();
        let Token::Number(digits) = self.peek(0) else { return self.unexpected() };
        let Ok(number) = format!("{sign}{digits}").parse() else { return self.unexpected() };
        self.at += 1;
        Ok(number)
    }
}
