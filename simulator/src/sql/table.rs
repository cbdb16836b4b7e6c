//! Table definitions and data types.

use super::Parser;
use super::ast::{Alteration, ColumnSpec, Definition, Generated, KeySpec, TableSpec};
use crate::error::{DECIMAL_PRECISION, DECIMAL_SCALE, NO_TYPE, Result, TYPE_LENGTH, UNSUPPORTED};
use crate::types::special::MAX_DIMENSION;
use crate::types::{MAX_ALPHANUM_LENGTH, MAX_LENGTH, TextKind, Type};

const PLAIN_TYPES: [(&str, Type); 20] = [
    ("BOOLEAN", Type::Boolean),
    ("TINYINT", Type::TinyInt),
    ("SMALLINT", Type::SmallInt),
    ("INTEGER", Type::Integer),
    ("INT", Type::Integer),
    ("BIGINT", Type::BigInt),
    ("SMALLDECIMAL", Type::SmallDecimal),
    ("REAL", Type::Real),
    ("DOUBLE PRECISION", Type::Double),
    ("DOUBLE", Type::Double),
    ("DATE", Type::Date),
    ("DAYDATE", Type::Date),
    ("TIME", Type::Time),
    ("SECONDDATE", Type::SecondDate),
    ("TIMESTAMP", Type::Timestamp),
    ("LONGDATE", Type::Timestamp),
    ("NCLOB", Type::NClob),
    ("CLOB", Type::NClob),
    ("BLOB", Type::Blob),
    ("TEXT", Type::FullText),
];

impl Parser<'_> {
    pub(super) fn data_type(&mut self, default_length: u16) -> Result<Type> {
        let kind = self.scalar_type(default_length)?;
        self.refuse(&["ARRAY (", "ARRAY WITHOUT DUPLICATES"])?;
        Ok(if self.eat("ARRAY") { Type::Array } else { kind })
    }

    fn scalar_type(&mut self, default_length: u16) -> Result<Type> {
        if let Some(&(_, kind)) = PLAIN_TYPES.iter().find(|(name, _)| self.eat(name)) {
            return Ok(kind);
        }
        self.refuse(&["BINTEXT", "BINARY"])?;
        let names = [
            "DECIMAL",
            "DEC",
            "NUMERIC",
            "FLOAT",
            "NVARCHAR",
            "VARCHAR",
            "NCHAR",
            "CHAR",
            "ALPHANUM",
            "SHORTTEXT",
            "VARBINARY",
            "ST_POINT",
            "ST_GEOMETRY",
            "REAL_VECTOR",
        ];
        let Some(name) = self.eat_any(&names) else { return NO_TYPE.fail(self.identifier()?) };
        let sizes = if self.sees("(") { self.list(Self::number::<u32>)? } else { Vec::new() };
        let length = match (name, &sizes[..]) {
            ("DECIMAL" | "DEC" | "NUMERIC", _) => return decimal(&sizes),
            ("FLOAT", [1..25]) => return Ok(Type::Real),
            ("FLOAT", [] | [25..54]) => return Ok(Type::Double),
            // The number is a reference system, which WKB does not show.
            ("ST_POINT", [] | [_]) => return Ok(Type::Point),
            ("ST_GEOMETRY", [] | [_]) => return Ok(Type::Geometry),
            ("REAL_VECTOR", []) => return Ok(Type::Vector(0)),
            ("REAL_VECTOR", &[dimension]) if (1..=MAX_DIMENSION.into()).contains(&dimension) => {
                return Ok(Type::Vector(dimension as u16));
            }
            (_, []) => default_length,
            (_, &[length]) if name != "FLOAT" && (1..=MAX_LENGTH.into()).contains(&length) => {
                length as u16
            }
            _ => return TYPE_LENGTH.fail(name),
        };
        Ok(match name {
            "NVARCHAR" => Type::nvarchar(length),
            "VARCHAR" => Type::Text(TextKind::Varchar, length),
            "NCHAR" => Type::Text(TextKind::NChar, length),
            "CHAR" => Type::Text(TextKind::Char, length),
            "ALPHANUM" if length > MAX_ALPHANUM_LENGTH => return TYPE_LENGTH.fail(name),
            "ALPHANUM" => Type::Text(TextKind::Alphanum, length),
            "SHORTTEXT" => Type::Text(TextKind::ShortText, length),
            _ => Type::Binary(length),
        })
    }

    pub(super) fn create_table(&mut self, column_store: bool) -> Result<Definition> {
        let name = self.name()?;
        self.refuse(&["AS", "LIKE"])?;
        let (mut columns, mut keys) = (Vec::new(), Vec::new());
        self.list(|parser| {
            match parser.key()? {
                Some(key) => keys.push(key),
                None => columns.push(parser.column(&mut keys)?),
            }
            Ok(())
        })?;
        let partitioning = self.after("PARTITION BY HASH", Self::hash_partitions)?;
        Ok(Definition::CreateTable(TableSpec { name, column_store, columns, keys, partitioning }))
    }

    fn hash_partitions(&mut self) -> Result<(Vec<String>, u16)> {
        let columns = self.list(Self::identifier)?;
        self.refuse(&["PRIMARY KEY CHECK", "NO PRIMARY KEY", "PARTITIONS GET_NUM_SERVERS"])?;
        self.expect("PARTITIONS")?;
        let count = self.number()?;
        self.refuse(&["SUBPARTITION", ",", "PRIMARY KEY UPDATE"])?;
        Ok((columns, count))
    }

    fn key(&mut self) -> Result<Option<KeySpec>> {
        let name = self.after("CONSTRAINT", Self::identifier)?;
        self.refuse(&["FOREIGN KEY", "CHECK"])?;
        match self.eat_any(&["PRIMARY KEY", "UNIQUE"]) {
            Some(kind) => {
                let columns = self.list(Self::identifier)?;
                Ok(Some(KeySpec { name, primary: kind != "UNIQUE", columns }))
            }
            None if name.is_some() => self.unexpected(),
            None => Ok(None),
        }
    }

    fn column(&mut self, keys: &mut Vec<KeySpec>) -> Result<ColumnSpec> {
        let (name, kind) = (self.identifier()?, self.data_type(1)?);
        let mut column = ColumnSpec { name, kind, nullable: None, default: None, identity: None };
        let options = [
            "NOT NULL",
            "NULL",
            "DEFAULT",
            "PRIMARY KEY",
            "UNIQUE",
            "GENERATED ALWAYS AS IDENTITY",
            "GENERATED BY DEFAULT AS IDENTITY",
        ];
        while let Some(option) = self.eat_any(&options) {
            match option {
                "NOT NULL" | "NULL" => column.nullable = Some(option == "NULL"),
                "DEFAULT" => {
                    self.refuse(&["ARRAY ("])?;
                    column.default = Some(self.literal()?.map_or_else(|| self.unexpected(), Ok)?);
                }
                "PRIMARY KEY" | "UNIQUE" => {
                    let columns = vec![column.name.clone()];
                    keys.push(KeySpec { name: None, primary: option != "UNIQUE", columns });
                }
                _ => {
                    let always = option.contains("ALWAYS");
                    let generated = if always { Generated::Always } else { Generated::ByDefault };
                    let sequence = match self.sees("(") {
                        true => self.parenthesized(Self::sequence)?,
                        false => self.sequence()?,
                    };
                    column.identity = Some((generated, sequence));
                }
            }
        }
        self.refuse(&["GENERATED", "AS", "REFERENCES", "CHECK", "COMMENT", "HIDDEN"])?;
        Ok(column)
    }

    fn changed_columns(&mut self) -> Result<Vec<ColumnSpec>> {
        let mut keys = Vec::new();
        let columns = self.list(|parser| parser.column(&mut keys))?;
        if !keys.is_empty() || columns.iter().any(|column| column.identity.is_some()) {
            return UNSUPPORTED.fail("a key or an identity in a column of ALTER TABLE");
        }
        Ok(columns)
    }

    pub(super) fn alteration(&mut self) -> Result<Alteration> {
        self.refuse(&["DROP CONSTRAINT", "PARTITION", "ADD PARTITION", "DROP PARTITION"])?;
        let changes =
            ["ADD", "DROP PRIMARY KEY", "DROP", "ALTER", "ENABLE TRIGGER", "DISABLE TRIGGER"];
        Ok(match self.expect_any(&changes)? {
            "ADD" => match self.key()? {
                Some(key) => Alteration::AddKey(key),
                None => Alteration::Add(self.changed_columns()?),
            },
            "DROP PRIMARY KEY" => Alteration::DropPrimaryKey,
            "DROP" => Alteration::Drop(self.list(Self::identifier)?),
            "ALTER" => Alteration::Alter(self.changed_columns()?),
            switch => {
                let named = !self.sees(";") && *self.peek(0) != super::Token::End;
                let name = named.then(|| self.name()).transpose()?;
                Alteration::EnableTriggers(name, switch == "ENABLE TRIGGER")
            }
        })
    }
}

fn decimal(sizes: &[u32]) -> Result<Type> {
    match *sizes {
        [] => Ok(Type::FloatingDecimal),
        [precision @ 1..=38] => Ok(Type::Decimal(precision as u8, 0)),
        [precision @ 1..=38, scale] if scale <= precision => {
            Ok(Type::Decimal(precision as u8, scale as u8))
        }
        [1..=38, _] => DECIMAL_SCALE.fail("at most the precision"),
        _ => DECIMAL_PRECISION.fail("1 to 38"),
    }
}
