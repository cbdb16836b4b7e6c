//! CREATE, DROP, GRANT and their like.

use super::Parser;
use super::ast::{Alteration, Definition, Name, Securable, SequenceSpec, ViewSpec};
use super::lexer::{Token, word_length};
use crate::error::{NO_SEQUENCE, Result};

pub const OBJECT_PRIVILEGES: [&str; 8] =
    ["SELECT", "INSERT", "UPDATE", "DELETE", "TRIGGER", "ALTER", "DROP", "CREATE ANY"];
pub const SYSTEM_PRIVILEGES: [&str; 3] = ["CATALOG READ", "CREATE SCHEMA", "USER ADMIN"];
const SEQUENCE_OPTIONS: [&str; 10] = [
    "START WITH",
    "INCREMENT BY",
    "MINVALUE",
    "MAXVALUE",
    "CACHE",
    "CYCLE",
    "NO MINVALUE",
    "NO MAXVALUE",
    "NO CACHE",
    "NO CYCLE",
];
/// How the clauses of CREATE USER and ALTER USER begin, other than the password.
const USER_OPTIONS: [&str; 18] = [
    "DISABLE PASSWORD LIFETIME",
    "DISABLE",
    "ENABLE",
    "ACTIVATE",
    "DEACTIVATE",
    "ADD",
    "DROP",
    "SET",
    "UNSET",
    "CLEAR",
    "RESET",
    "FORCE",
    "VALID",
    "IDENTIFIED",
    "WITH IDENTITY",
    "GRANT",
    "REVOKE",
    "AUTHORIZATION",
];
const MAX_SEQUENCE_VALUE: i64 = (1 << 62) - 1;

impl Parser<'_> {
    pub(super) fn definition(&mut self) -> Result<Definition> {
        let verbs = ["CREATE OR REPLACE", "CREATE", "DROP", "ALTER", "RENAME", "TRUNCATE"];
        let Some(verb) = self.eat_any(&verbs) else { return self.grant() };
        self.refuse(&[
            "INDEX",
            "UNIQUE",
            "PROCEDURE",
            "FUNCTION",
            "SYNONYM",
            "ROLE",
            "RESTRICTED USER",
            "USERGROUP",
            "TYPE",
            "GLOBAL",
            "LOCAL",
            "VIRTUAL",
            "SYSTEM",
            "DATABASE",
            "STATISTICS",
        ])?;
        let nouns = [
            "TABLE",
            "COLUMN TABLE",
            "ROW TABLE",
            "COLUMN",
            "SEQUENCE",
            "TRIGGER",
            "SCHEMA",
            "USER",
            "VIEW",
        ];
        let definition = match (verb, self.expect_any(&nouns)?) {
            ("CREATE", noun) if noun.ends_with("TABLE") => {
                self.create_table(noun != "ROW TABLE")?
            }
            ("CREATE" | "CREATE OR REPLACE", "TRIGGER") => self.trigger(verb != "CREATE")?,
            ("CREATE" | "CREATE OR REPLACE", "VIEW") => self.view(verb != "CREATE")?,
            ("DROP", "VIEW") => Definition::DropView(self.name()?),
            ("CREATE", "SEQUENCE") => Definition::CreateSequence(self.name()?, self.sequence()?),
            ("ALTER", "SEQUENCE") => self.restart_sequence()?,
            ("CREATE", "SCHEMA") => Definition::CreateSchema {
                name: self.identifier()?,
                owner: self.after("OWNED BY", Self::identifier)?,
            },
            ("CREATE", "USER") => {
                Definition::CreateUser { name: self.identifier()?, password: self.password()? }
            }
            ("ALTER", "USER") => {
                Definition::SetPassword { name: self.identifier()?, password: self.password()? }
            }
            ("ALTER", "TABLE") => Definition::AlterTable(self.name()?, self.alteration()?),
            ("TRUNCATE", "TABLE") => Definition::AlterTable(self.name()?, Alteration::Truncate),
            ("RENAME", "TABLE") => {
                Definition::AlterTable(self.name()?, Alteration::Rename(self.new_name()?))
            }
            ("RENAME", "COLUMN") => self.rename_column()?,
            ("DROP", "TABLE") => Definition::DropTable(self.name()?),
            ("DROP", "SEQUENCE") => Definition::DropSequence(self.name()?),
            ("DROP", "TRIGGER") => {
                Definition::DropTrigger { name: self.name()?, online: self.eat("ONLINE") }
            }
            ("DROP", "SCHEMA") => {
                let name = self.identifier()?;
                let cascade = self.eat_any(&["CASCADE", "RESTRICT"]) == Some("CASCADE");
                Definition::DropSchema { name, cascade }
            }
            _ => {
                self.at -= 1;
                self.refuse(&["SEQUENCE", "USER", "SCHEMA"])?;
                return self.unexpected();
            }
        };
        self.refuse(&["CASCADE", "RESTRICT", "ONLINE", "PARTITION", "RECORD COMMIT", "RESET BY"])?;
        Ok(definition)
    }

    fn view(&mut self, replace: bool) -> Result<Definition> {
        let name = self.name()?;
        let columns = if self.sees("(") { self.list(Self::identifier)? } else { Vec::new() };
        self.expect("AS")?;
        let (text, query) = (self.sql[self.tokens[self.at].1..].into(), self.query()?);
        self.eat("WITH READ ONLY");
        Ok(Definition::CreateView {
            view: ViewSpec { name, columns, query, text, current_schema: String::new() }.into(),
            replace,
        })
    }

    fn new_name(&mut self) -> Result<String> {
        self.expect("TO")?;
        Ok(self.name()?.name)
    }

    fn rename_column(&mut self) -> Result<Definition> {
        let path = self.name()?;
        let (table, column) = match (self.after(".", Self::identifier)?, path) {
            (Some(column), table) => (table, column),
            (None, Name { schema: Some(table), name }) => {
                (Name { schema: None, name: table }, name)
            }
            _ => return self.unexpected(),
        };
        Ok(Definition::AlterTable(table, Alteration::RenameColumn(column, self.new_name()?)))
    }

    /// A password keeps its case, with or without quotes.
    fn password(&mut self) -> Result<String> {
        self.refuse(&USER_OPTIONS)?;
        self.expect("PASSWORD")?;
        let password = match &self.tokens[self.at] {
            (Token::Quoted(password), _) => password.clone(),
            (Token::Word(_), offset) => {
                let rest = &self.sql[*offset..];
                rest[..word_length(rest)].to_owned()
            }
            _ => return self.unexpected(),
        };
        self.at += 1;
        self.eat("NO FORCE_FIRST_PASSWORD_CHANGE");
        self.refuse(&USER_OPTIONS)?;
        Ok(password)
    }

    pub(super) fn sequence(&mut self) -> Result<SequenceSpec> {
        let (mut start, mut min, mut max) = (None, None, None);
        let (mut increment, mut cache, mut cycle) = (1_i64, 1, false);
        while let Some(option) = self.eat_any(&SEQUENCE_OPTIONS) {
            match option {
                "START WITH" => start = Some(self.number()?),
                "INCREMENT BY" => increment = self.number()?,
                "MINVALUE" => min = Some(self.number()?),
                "MAXVALUE" => max = Some(self.number()?),
                "CACHE" => cache = self.number()?,
                "CYCLE" => cycle = true,
                _ => {}
            }
        }
        let rising = increment > 0;
        let min = min.unwrap_or(if rising { 1 } else { -MAX_SEQUENCE_VALUE });
        let max = max.unwrap_or(if rising { MAX_SEQUENCE_VALUE } else { -1 });
        let start = start.unwrap_or(if rising { min } else { max });
        if increment == 0 || cache < 1 || !(min..=max).contains(&start) {
            return NO_SEQUENCE.fail("the options contradict each other");
        }
        Ok(SequenceSpec { start, increment, min, max, cycle, cache })
    }

    fn restart_sequence(&mut self) -> Result<Definition> {
        let (name, value) = (self.name()?, self.after("RESTART WITH", Self::number)?);
        self.refuse(&SEQUENCE_OPTIONS)?;
        self.refuse(&["RESET BY"])?;
        value
            .map_or_else(|| self.unexpected(), |value| Ok(Definition::RestartSequence(name, value)))
    }

    fn grant(&mut self) -> Result<Definition> {
        let revoke = self.expect_any(&["GRANT", "REVOKE"])? == "REVOKE";
        let (privileges, on) = if let Some(privilege) = self.eat_any(&SYSTEM_PRIVILEGES) {
            (vec![privilege], Securable::System)
        } else {
            self.refuse(&["EXECUTE", "INDEX", "REFERENCES", "DEBUG", "MONITORING"])?;
            let privileges = match self.eat("ALL PRIVILEGES") {
                true => OBJECT_PRIVILEGES.to_vec(),
                false => self.separated(",", |parser| parser.expect_any(&OBJECT_PRIVILEGES))?,
            };
            self.expect("ON")?;
            match self.after("SCHEMA", Self::identifier)? {
                Some(schema) => (privileges, Securable::Schema(schema)),
                None => (privileges, Securable::Object(self.name()?)),
            }
        };
        self.expect(if revoke { "FROM" } else { "TO" })?;
        let user = self.identifier()?;
        self.refuse(&["WITH GRANT OPTION", "WITH ADMIN OPTION"])?;
        Ok(Definition::Grant { privileges, on, user, revoke })
    }
}
