//! The parsed form of a statement.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::bind::PlanCache;
use crate::types::{Type, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub schema: Option<String>,
    pub name: String,
}

impl Name {
    pub fn in_schema(&self, current: &str) -> FullName {
        FullName::new(self.schema.as_deref().unwrap_or(current), &self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FullName {
    pub schema: String,
    pub name: String,
}

impl FullName {
    pub fn new(schema: &str, name: &str) -> Self {
        Self { schema: schema.to_owned(), name: name.to_owned() }
    }
}

impl fmt::Display for FullName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.schema, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Image {
    Old,
    New,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Literal(Value, Type),
    Parameter(usize),
    Variable(usize, Type),
    Transition(Image, String),
    RowCount,
    Column {
        table: Option<Name>,
        name: String,
    },
    NextValue(Name),
    /// Also operators, under their symbol, and `CURRENT_DATE` and its like.
    Call(String, Vec<Expr>),
    Aggregate {
        name: String,
        distinct: bool,
        arguments: Vec<Expr>,
        order: Vec<Order>,
    },
    Window {
        name: String,
        arguments: Vec<Expr>,
        partition: Vec<Expr>,
        order: Vec<Order>,
    },
    Cast(Box<Expr>, Type),
    Case {
        operand: Option<Box<Expr>>,
        arms: Vec<(Expr, Expr)>,
        otherwise: Box<Expr>,
    },
    Subquery(Box<Query>),
    Tuple(Vec<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    Compare(Box<Expr>, &'static str, Box<Expr>),
    IsNull(Box<Expr>),
    Between(Box<[Expr; 3]>),
    /// The text, the pattern and perhaps the escape character.
    Like(Vec<Expr>),
    InList(Box<Expr>, Vec<Expr>),
    InQuery(Box<Expr>, Box<Query>),
    Exists(Box<Query>),
}

impl Expr {
    pub const NULL: Self = Self::Literal(Value::Null, Type::Null);
}

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub key: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub with: Vec<(String, Query)>,
    /// Each arm after the first has the set operator that precedes it.
    pub arms: Vec<(&'static str, Select)>,
    pub order: Vec<Order>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
}

impl Query {
    pub fn of(select: Select) -> Self {
        Self { arms: vec![("", select)], ..Self::default() }
    }

    /// One row of expressions.
    pub fn row(values: Vec<Expr>) -> Self {
        let items = values.into_iter().map(|value| Item::Expr(value, None)).collect();
        Self::of(Select { items, ..Select::default() })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Select {
    pub distinct: bool,
    pub items: Vec<Item>,
    pub from: Vec<Source>,
    pub filter: Option<Expr>,
    pub groups: Vec<Expr>,
    pub having: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    All(Option<String>),
    Expr(Expr, Option<String>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Join {
    #[default]
    Inner,
    Left,
    Right,
    Full,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub relation: Relation,
    pub alias: Option<String>,
    pub join: Join,
    pub on: Option<Expr>,
}

impl Source {
    pub fn new(relation: Relation, alias: Option<String>) -> Self {
        Self { relation, alias, join: Join::Inner, on: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Relation {
    Table {
        name: Name,
        /// Empty for the whole table.
        partitions: Vec<u32>,
        sample_percent: Option<f64>,
    },
    Query(Box<Query>),
    /// Step, start and end.
    Series(Type, Vec<Expr>),
}

/// The rows that an UPDATE, a DELETE or a SELECT FOR UPDATE works on.
#[derive(Clone)]
pub struct Target {
    pub table: Name,
    pub alias: Option<String>,
    pub filter: Option<Expr>,
}

pub enum Action {
    /// Its columns are converted to the given types, if there are any.
    Select(Query, Vec<Type>),
    Insert {
        table: Name,
        columns: Vec<String>,
        rows: Query,
        replace_by_key: bool,
    },
    Update(Target, Vec<(String, Expr)>),
    Delete(Target),
    Lock(Target),
}

/// An action, with room for its plan.
pub struct Operation {
    pub action: Action,
    pub plan: PlanCache,
}

impl Operation {
    pub fn new(action: Action) -> Box<Self> {
        Box::new(Self { action, plan: PlanCache::default() })
    }
}

pub enum Statement {
    Query { query: Box<Operation>, lock: Option<Box<Operation>> },
    Write(Box<Operation>),
    UpdateOrInsert(Box<Operation>, Box<Operation>),
    Define(Box<Definition>),
    Commit,
    Rollback,
    LockTable { table: Name, wait: Option<Duration> },
    Set(Setting),
    Block(Vec<Statement>),
    Assign { row: Box<Operation>, variables: Vec<usize> },
    If { arms: Vec<(Box<Operation>, Vec<Statement>)>, otherwise: Vec<Statement> },
    While(Box<Operation>, Vec<Statement>),
    Signal { code: i32, message: Box<Operation> },
    Exec(Box<Operation>),
}

impl Statement {
    /// Every query and write in the statement, in the order written.
    pub fn operations(&self) -> Vec<&Operation> {
        fn all(body: &[Statement]) -> impl Iterator<Item = &Operation> {
            body.iter().flat_map(Statement::operations)
        }
        match self {
            Self::Query { query: one, .. }
            | Self::Write(one)
            | Self::Assign { row: one, .. }
            | Self::Signal { message: one, .. }
            | Self::Exec(one) => vec![one],
            Self::UpdateOrInsert(update, insert) => vec![update, insert],
            Self::Block(body) => all(body).collect(),
            Self::While(test, body) => [&**test].into_iter().chain(all(body)).collect(),
            Self::If { arms, otherwise } => arms
                .iter()
                .flat_map(|(test, body)| [&**test].into_iter().chain(all(body)))
                .chain(all(otherwise))
                .collect(),
            _ => Vec::new(),
        }
    }
}

pub enum Setting {
    Schema(String),
    Variable(String, Option<String>),
    LockTimeout(Duration),
    RepeatableRead(bool),
    ReadOnly(bool),
}

#[derive(Clone)]
pub struct ColumnSpec {
    pub name: String,
    pub kind: Type,
    pub nullable: Option<bool>,
    pub default: Option<Expr>,
    pub identity: Option<(Generated, SequenceSpec)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Generated {
    Always,
    ByDefault,
}

pub struct KeySpec {
    pub name: Option<String>,
    pub primary: bool,
    pub columns: Vec<String>,
}

pub struct TableSpec {
    pub name: Name,
    pub column_store: bool,
    pub columns: Vec<ColumnSpec>,
    pub keys: Vec<KeySpec>,
    /// The hashed columns and the number of partitions.
    pub partitioning: Option<(Vec<String>, u16)>,
}

#[derive(Clone, Copy)]
pub struct SequenceSpec {
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cycle: bool,
    pub cache: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Insert,
    Update,
    Delete,
}

impl Event {
    /// Also the name of the privilege.
    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }
}

pub struct TriggerSpec {
    pub name: Name,
    pub table: Name,
    pub before: bool,
    pub events: Vec<Event>,
    pub update_of: Vec<String>,
    pub for_each_row: bool,
    pub body: Statement,
    pub text: String,
}

#[derive(Clone)]
pub struct ViewSpec {
    pub name: Name,
    pub columns: Vec<String>,
    pub query: Query,
    pub text: String,
    /// Where its unqualified names are looked up.
    pub current_schema: String,
}

pub enum Alteration {
    Add(Vec<ColumnSpec>),
    Drop(Vec<String>),
    Alter(Vec<ColumnSpec>),
    RenameColumn(String, String),
    AddKey(KeySpec),
    DropPrimaryKey,
    EnableTriggers(Option<Name>, bool),
    Truncate,
    Rename(String),
}

pub enum Securable {
    System,
    Schema(String),
    Object(Name),
}

pub enum Definition {
    CreateTable(TableSpec),
    AlterTable(Name, Alteration),
    DropTable(Name),
    CreateView { view: Arc<ViewSpec>, replace: bool },
    DropView(Name),
    CreateSequence(Name, SequenceSpec),
    RestartSequence(Name, i64),
    DropSequence(Name),
    CreateTrigger { trigger: Arc<TriggerSpec>, replace: bool, online: bool },
    DropTrigger { name: Name, online: bool },
    CreateSchema { name: String, owner: Option<String> },
    DropSchema { name: String, cascade: bool },
    CreateUser { name: String, password: String },
    SetPassword { name: String, password: String },
    Grant { privileges: Vec<&'static str>, on: Securable, user: String, revoke: bool },
}
