//! SQL types and their values.

pub mod convert;
pub mod datetime;
pub mod decimal;
pub mod special;
pub mod text;

use rusqlite::types::ValueRef;

use crate::error::{Result, TYPE_MISMATCH};

pub const MAX_LENGTH: u16 = 5000;
pub const MAX_ALPHANUM_LENGTH: u16 = 127;

/// A value in the form that SQLite compares and sorts correctly. Its meaning depends on its
/// [`Type`]: dates are wire integers, text is CESU-8 and decimals are order-preserving bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Int(i64),
    Real(f64),
    Bytes(Vec<u8>),
}

impl Value {
    pub fn text(text: &str) -> Self {
        Self::Bytes(cesu8::to_cesu8(text).into_owned())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn int(&self) -> i64 {
        if let Self::Int(int) = self { *int } else { 0 }
    }

    pub fn real(&self) -> f64 {
        if let Self::Real(real) = self { *real } else { 0.0 }
    }

    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { &[] }
    }

    pub fn as_ref(&self) -> ValueRef<'_> {
        match self {
            Self::Null => ValueRef::Null,
            Self::Int(int) => ValueRef::Integer(*int),
            Self::Real(real) => ValueRef::Real(*real),
            Self::Bytes(bytes) => ValueRef::Blob(bytes),
        }
    }
}

impl From<ValueRef<'_>> for Value {
    fn from(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(int) => Self::Int(int),
            ValueRef::Real(real) => Self::Real(real),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Self::Bytes(bytes.to_vec()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TextKind {
    /// Digits alone are stored with leading zeros to the full length, which is how they sort.
    Alphanum,
    Char,
    Varchar,
    NChar,
    ShortText,
    NVarchar,
}

/// Within a family, a later type takes precedence over an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Type {
    /// The type of the literal NULL.
    Null,
    Text(TextKind, u16),
    /// TEXT.
    FullText,
    NClob,
    Binary(u16),
    Blob,
    Point,
    Geometry,
    /// With its dimension, or zero for any.
    Vector(u16),
    /// Of any element type. Its elements are kept as text.
    Array,
    TinyInt,
    SmallInt,
    Integer,
    BigInt,
    Decimal(u8, u8),
    SmallDecimal,
    FloatingDecimal,
    Real,
    Double,
    Boolean,
    Time,
    Date,
    SecondDate,
    Timestamp,
}

impl Type {
    pub const STRING: Self = Self::nvarchar(MAX_LENGTH);

    pub const fn nvarchar(length: u16) -> Self {
        Self::Text(TextKind::NVarchar, length)
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Text(..) | Self::FullText | Self::NClob)
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Self::Binary(_) | Self::Blob)
    }

    /// Whether it has no order, and so cannot be compared or be in a key.
    pub fn is_lob(self) -> bool {
        matches!(self, Self::NClob | Self::Blob) || self.is_special()
    }

    /// Whether only column tables can hold it, and no trigger can read it from its row.
    pub fn is_special(self) -> bool {
        matches!(self, Self::FullText | Self::Array) || self.is_spatial() || self.is_vector()
    }

    pub fn needs_column_store(self) -> bool {
        self.is_special() || matches!(self, Self::Text(TextKind::Alphanum | TextKind::ShortText, _))
    }

    pub fn is_spatial(self) -> bool {
        matches!(self, Self::Point | Self::Geometry)
    }

    pub fn is_vector(self) -> bool {
        matches!(self, Self::Vector(_))
    }

    pub fn is_integer(self) -> bool {
        (Self::TinyInt..=Self::BigInt).contains(&self)
    }

    pub fn is_decimal(self) -> bool {
        matches!(self, Self::Decimal(..) | Self::SmallDecimal | Self::FloatingDecimal)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Real | Self::Double)
    }

    pub fn is_number(self) -> bool {
        (Self::TinyInt..=Self::Double).contains(&self)
    }

    pub fn is_datetime(self) -> bool {
        self >= Self::Time
    }

    /// Whether values of the two types can be compared as they are stored.
    pub fn is_stored_like(self, other: Self) -> bool {
        let families = [
            Self::is_text,
            Self::is_binary,
            Self::is_integer,
            Self::is_decimal,
            Self::is_float,
            Self::is_spatial,
            Self::is_vector,
        ];
        self == other || self == Self::Null || families.iter().any(|is| is(self) && is(other))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Null | Self::Text(TextKind::NVarchar, _) => "NVARCHAR",
            Self::Text(TextKind::Char, _) => "CHAR",
            Self::Text(TextKind::Varchar, _) => "VARCHAR",
            Self::Text(TextKind::NChar, _) => "NCHAR",
            Self::Text(TextKind::Alphanum, _) => "ALPHANUM",
            Self::Text(TextKind::ShortText, _) => "SHORTTEXT",
            Self::Array => "ARRAY",
            Self::NClob => "NCLOB",
            Self::Binary(_) => "VARBINARY",
            Self::Blob => "BLOB",
            Self::FullText => "TEXT",
            Self::Point => "ST_POINT",
            Self::Geometry => "ST_GEOMETRY",
            Self::Vector(_) => "REAL_VECTOR",
            Self::TinyInt => "TINYINT",
            Self::SmallInt => "SMALLINT",
            Self::Integer => "INTEGER",
            Self::BigInt => "BIGINT",
            Self::Decimal(..) | Self::FloatingDecimal => "DECIMAL",
            Self::SmallDecimal => "SMALLDECIMAL",
            Self::Real => "REAL",
            Self::Double => "DOUBLE",
            Self::Boolean => "BOOLEAN",
            Self::Time => "TIME",
            Self::Date => "DATE",
            Self::SecondDate => "SECONDDATE",
            Self::Timestamp => "TIMESTAMP",
        }
    }

    /// `DATA_TYPE_ID` in the catalog.
    pub fn catalog_id(self) -> u8 {
        match self {
            Self::TinyInt => 1,
            Self::SmallInt => 2,
            Self::Integer => 3,
            Self::BigInt => 4,
            Self::Decimal(..) | Self::FloatingDecimal => 5,
            Self::Real => 6,
            Self::Double => 7,
            Self::Text(TextKind::Char, _) => 8,
            Self::Text(TextKind::Varchar, _) => 9,
            Self::Text(TextKind::NChar, _) => 10,
            Self::Text(TextKind::NVarchar, _) | Self::Null => 11,
            Self::Binary(_) => 13,
            Self::Date => 14,
            Self::Time => 15,
            Self::Timestamp => 16,
            Self::NClob => 26,
            Self::Blob => 27,
            Self::Boolean => 28,
            Self::SmallDecimal => 47,
            Self::Array => 50,
            Self::FullText => 51,
            Self::Text(TextKind::ShortText, _) => 52,
            Self::Text(TextKind::Alphanum, _) => 55,
            Self::SecondDate => 62,
            Self::Geometry => 74,
            Self::Point => 75,
            Self::Vector(_) => 96,
        }
    }

    /// Length or precision, as the catalog shows it.
    pub fn length(self) -> i32 {
        match self {
            Self::Text(_, length) | Self::Binary(length) | Self::Vector(length) => length.into(),
            Self::Decimal(precision, _) => precision.into(),
            Self::FullText | Self::NClob | Self::Blob | Self::Point | Self::Geometry => i32::MAX,
            Self::Null | Self::Boolean | Self::Array => 1,
            Self::TinyInt => 3,
            Self::SmallInt => 5,
            Self::Real => 7,
            Self::Time => 8,
            Self::Integer | Self::Date => 10,
            Self::Double => 15,
            Self::SmallDecimal => 16,
            Self::BigInt | Self::SecondDate => 19,
            Self::Timestamp => 27,
            Self::FloatingDecimal => 34,
        }
    }

    pub fn scale(self) -> Option<i32> {
        match self {
            Self::Decimal(_, scale) => Some(scale.into()),
            Self::Timestamp => Some(7),
            _ => (self.is_integer() || self.is_datetime()).then_some(0),
        }
    }

    /// Digits before and after the point, for an integer or a fixed decimal.
    pub fn digits(self) -> Option<(i32, i32)> {
        let scale = self.scale().filter(|_| self.is_number())?;
        Some((self.length() - scale, scale))
    }

    /// A fixed decimal with these digits, or the floating one if they do not fit.
    pub fn decimal(whole: i32, scale: i32) -> Self {
        match whole + scale {
            precision @ 1..=38 => Self::Decimal(precision as u8, scale as u8),
            _ => Self::FloatingDecimal,
        }
    }

    pub fn check_conversion(self, to: Self) -> Result<()> {
        let either = |test: fn(Self, Self) -> bool| test(self, to) || test(to, self);
        let possible = self.is_stored_like(to)
            || either(|a, b| matches!(a, Self::Text(..)) && b != Self::Array) && !self.is_spatial()
            || either(|a, b| a.is_vector() && (b.is_text() || b.is_binary()))
            || either(|a, b| a.is_number() && b.is_number())
            || either(|a, b| a.is_integer() && b == Self::Boolean)
            || either(|a, b| a >= Self::SecondDate && b.is_datetime()) && self != Self::Time;
        if possible {
            return Ok(());
        }
        TYPE_MISMATCH.fail(format!("{} is incompatible with {}", self.name(), to.name()))
    }

    /// The type in which values of both types meet.
    pub fn common(self, other: Self) -> Result<Self> {
        let (low, high) = (self.min(other), self.max(other));
        low.check_conversion(high)?;
        Ok(match (low, high, low.digits().zip(high.digits())) {
            (Self::Text(_, a), Self::Text(kind, b), _) => Self::Text(kind, a.max(b)),
            (_, Self::Decimal(..), Some((a, b))) => Self::decimal(a.0.max(b.0), a.1.max(b.1)),
            (Self::Text(..), Self::Decimal(..), _) => Self::FloatingDecimal,
            (_, Self::SmallDecimal, _) if low.digits().is_some() => Self::FloatingDecimal,
            _ => high,
        })
    }
}
