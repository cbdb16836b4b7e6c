//! Row filters in SQL-92. One evaluator serves loads and streams, so they mean the same in both.

mod compile;
mod datum;
mod syntax;

use spile_api::{Change, Row, Schema, Value};

use self::compile::{Compiler, Eval};
use self::datum::Datum;

/// As far as that can be done without a table.
pub fn parse(condition: &str) -> Result<(), String> {
    syntax::with_tree(condition, |_| Ok(()))
}

pub struct Filter {
    condition: Eval,
    /// Whether before images hold all that it reads.
    judges_before: bool,
    unrecorded: Vec<usize>,
}

impl Filter {
    pub fn compile(condition: &str, schema: &Schema) -> Result<Self, String> {
        let mut compiler = Compiler::new(schema);
        let condition = syntax::with_tree(condition, |tree| compiler.condition(tree))?;
        let unrecorded = compiler.columns.iter().find(|index| schema.unrecorded.contains(index));
        let keys_only = schema.unrecorded.len() + schema.key.len() >= schema.columns.len();
        if let Some(&index) = unrecorded.filter(|_| !keys_only) {
            return Err(format!(
                "{} is not recorded, so deletes would show the rows outside the filter",
                schema.columns[index].name
            ));
        }
        Ok(Self {
            condition,
            judges_before: unrecorded.is_none(),
            unrecorded: schema.unrecorded.clone(),
        })
    }

    pub fn matches(&self, row: &Row) -> bool {
        matches!((self.condition)(row), Datum::Boolean(true))
    }

    /// The values of a row that has left the filter must not show.
    fn key_only(&self, row: &mut Row) -> Row {
        self.unrecorded.iter().for_each(|&index| row[index] = Value::Null);
        std::mem::take(row)
    }

    /// A row that enters the filter is a create, and one that leaves it a delete. One that may
    /// have been within it is taken to have been, as a needless delete does no harm.
    pub fn admit(&self, change: &mut Change) -> bool {
        let was_within = |before: &Row| !self.judges_before || self.matches(before);
        match change {
            Change::Read { after } | Change::Create { after, .. } => self.matches(after),
            Change::Delete { before, .. } => was_within(before),
            Change::Update { before, after } => {
                let is_within = self.matches(after);
                // Without a before image, a condition on the key alone has not changed.
                match (
                    before.as_ref().map_or(is_within || !self.judges_before, was_within),
                    is_within,
                ) {
                    (false, false) => return false,
                    (false, true) => {
                        *change = Change::Create { after: std::mem::take(after), old_key: None }
                    }
                    (true, false) => {
                        *change = Change::Delete {
                            before: before.take().unwrap_or_else(|| self.key_only(after)),
                            new_key: None,
                        }
                    }
                    (true, true) => {}
                }
                true
            }
        }
    }
}
