//! FROM, and the columns that it brings into scope.

use std::sync::Arc;

use super::query::BoundQuery;
use super::{Binder, Caller, Field, Input, Typed};
use crate::engine::catalog::Table;
use crate::engine::logging::partition_of;
use crate::engine::views::EFFECTIVE_PRIVILEGES;
use crate::error::{
    AMBIGUOUS_COLUMN, ARGUMENT_COUNT, INVALID_VIEW, NO_COLUMN, NO_PARTITION, PARTITION, Result,
    TOO_DEEP, TRIGGER_SYNTAX, UNSUPPORTED,
};
use crate::sql::ast::{Expr, FullName, Join, Name, Relation, Source};
use crate::types::{Type, Value};

/// The hidden column of column tables. It comes last among the columns of a source.
const ROW_ID: &str = "$rowid$";
const MAX_VIEW_DEPTH: usize = 32;

/// One SELECT of those that enclose the expression being bound.
#[derive(Default)]
pub struct Level {
    pub sources: Vec<BoundSource>,
    pub groups: Vec<String>,
    /// Columns used outside aggregates and grouping expressions.
    pub ungrouped: Vec<String>,
    pub aggregates: Vec<String>,
    /// Whether the select list, HAVING or ORDER BY is being bound.
    pub in_output: bool,
}

pub struct BoundSource {
    pub name: Option<Name>,
    pub alias: String,
    pub columns: Vec<(String, Typed)>,
    pub table: Option<Arc<Table>>,
    pub sql: String,
    /// Keeps the row versions that the reader may see.
    pub filter: String,
}

impl BoundSource {
    pub fn is_named(&self, qualifier: &Name) -> bool {
        self.name.as_ref().is_some_and(|own| {
            own.name == qualifier.name && (qualifier.schema.is_none() || own == qualifier)
        })
    }
}

impl Binder<'_> {
    pub(super) fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("expressions are bound inside a SELECT")
    }

    /// The level, the source and the position of a column.
    pub(super) fn resolve(&self, table: Option<&Name>, name: &str) -> Result<[usize; 3]> {
        for (depth, level) in self.levels.iter().enumerate().rev() {
            let sources = level.sources.iter().enumerate();
            let mut found = sources
                .filter(|(_, source)| table.is_none_or(|table| source.is_named(table)))
                .flat_map(|(index, source)| {
                    let columns = source.columns.iter().enumerate();
                    columns
                        .filter(|(_, column)| column.0 == name)
                        .map(move |(at, _)| [depth, index, at])
                });
            match (found.next(), found.next()) {
                (Some(only), None) => return Ok(only),
                (Some(_), Some(_)) => return AMBIGUOUS_COLUMN.fail(name),
                (None, _) => {}
            }
        }
        NO_COLUMN.fail(name)
    }

    pub(super) fn column(&mut self, [depth, source, position]: [usize; 3]) -> Typed {
        let level = &mut self.levels[depth];
        let (name, column) = &level.sources[source].columns[position];
        if level.in_output && !level.groups.contains(&column.sql) {
            level.ungrouped.push(name.clone());
        }
        column.clone()
    }

    /// Opens a level. Returns the text of its first source, and of the joins that follow.
    pub(super) fn enter(&mut self, from: &[Source]) -> Result<(String, String)> {
        let sources: Vec<_> =
            from.iter().map(|source| self.source(source)).collect::<Result<_>>()?;
        self.levels.push(Level::default());
        let mut sql = Vec::new();
        for (source, bound) in from.iter().zip(sources) {
            let (keyword, earlier, own) = match source.join {
                _ if sql.is_empty() => ("", false, false),
                Join::Inner => (" JOIN ", false, false),
                Join::Left => (" LEFT JOIN ", false, true),
                Join::Right => (" RIGHT JOIN ", true, false),
                Join::Full => (" FULL JOIN ", true, true),
            };
            let BoundSource { sql: relation, alias, filter, .. } = &bound;
            let columns = if bound.table.is_some() { "*,rowid AS rowid" } else { "*" };
            let mut join = format!(
                "{keyword}(SELECT {columns} FROM {relation} {alias} WHERE {filter}) {alias}"
            );
            let sources = &mut self.level().sources;
            sources.push(bound);
            let last = sources.len() - 1;
            for (index, source) in sources.iter_mut().enumerate() {
                let outer = if index == last { own } else { earlier };
                source.columns.iter_mut().for_each(|(_, column)| column.nullable |= outer);
            }
            if let Some(on) = &source.on {
                join += &format!(" ON {}", self.condition(on)?);
            }
            sql.push(join);
        }
        let mut sql = sql.into_iter();
        Ok((sql.next().unwrap_or_default(), sql.collect()))
    }

    fn source(&mut self, source: &Source) -> Result<BoundSource> {
        let mut bound = match &source.relation {
            Relation::Query(query) => {
                let query = self.query(query, &[])?;
                self.derived(query, None)
            }
            Relation::Series(kind, arguments) => self.series(*kind, arguments)?,
            Relation::Table { name, partitions, sample_percent } => {
                let mut named = self.named_queries.iter().filter(|_| name.schema.is_none());
                let mut bound = match named.rfind(|(known, _)| *known == name.name) {
                    Some((_, query)) => self.derived(query.clone(), Some(name.clone())),
                    None => {
                        let table = self.catalog.readable(name, self.caller.schema)?;
                        self.catalog.require(self.caller.user, "SELECT", &table.object)?;
                        let subject = self.caller.subject.map(|subject| subject.object.id);
                        if table.partitions > 0 && subject == Some(table.object.id) {
                            return TRIGGER_SYNTAX.fail("reading its partitioned subject table");
                        }
                        if table.query.is_some() { self.view(&table)? } else { self.table(table) }
                    }
                };
                if !partitions.is_empty() {
                    self.restrict(&mut bound, partitions)?;
                }
                if let Some(percent) = sample_percent {
                    let threshold = (percent / 100.0 * f64::from(u32::MAX)) as u32;
                    bound.filter += &format!(" AND (random() & {}) <= {threshold}", u32::MAX);
                }
                bound
            }
        };
        if let Some(alias) = &source.alias {
            bound.name = Some(Name { schema: None, name: alias.clone() });
        }
        Ok(bound)
    }

    /// It is bound anew each time, with its owner's rights, and is invalid while that fails.
    fn view(&mut self, view: &Table) -> Result<BoundSource> {
        let (FullName { schema, name }, spec) =
            (view.object.name.clone(), view.query.as_ref().expect("it is a view"));
        let caller =
            Caller { user: &view.object.owner, schema: &spec.current_schema, subject: None };
        let (plan, function_keys) =
            (std::mem::take(&mut self.plan), std::mem::take(&mut self.function_keys));
        let mut inner = Binder {
            plan,
            function_keys,
            caller,
            levels: Vec::new(),
            named_queries: Vec::new(),
            views: self.views + 1,
            ..*self
        };
        let query = if self.views < MAX_VIEW_DEPTH {
            inner.query(&spec.query, &[])
        } else {
            TOO_DEEP.fail("views on views")
        };
        (self.plan, self.function_keys, self.sources) =
            (inner.plan, inner.function_keys, inner.sources);
        let mut query =
            query.map_err(|error| INVALID_VIEW.with(format!("{name}: {}", error.message)))?;
        query.fields.truncate(view.columns.len());
        query
            .fields
            .iter_mut()
            .zip(&view.columns)
            .for_each(|(field, column)| field.name.clone_from(&column.name));
        Ok(self.derived(query, Some(Name { schema: Some(schema), name })))
    }

    /// All partitions share one SQLite table, so a row's partition is computed as it is read.
    fn restrict(&mut self, source: &mut BoundSource, partitions: &[u32]) -> Result<()> {
        let table = source.table.as_ref().filter(|table| table.partitions > 0);
        let table = table.ok_or_else(|| PARTITION.with("the table is not partitioned"))?;
        let count = table.partitions;
        if let Some(missing) = partitions.iter().find(|part| !(1..=count).contains(*part)) {
            return NO_PARTITION.fail(missing);
        }
        let sql = table.partitioning_sql(&source.alias);
        let row = Typed { sql, kind: Type::STRING, nullable: false };
        let (key, wanted) = (format!("partitions {partitions:?} of {count}"), partitions.to_vec());
        let test = self.call(&key, &[row], Type::Boolean, move |row| {
            Ok(Value::Int(wanted.contains(&partition_of(&row[0], count)).into()))
        });
        source.filter += &format!(" AND {}", test.sql);
        Ok(())
    }

    fn next_alias(&mut self) -> String {
        self.sources += 1;
        format!("s{}", self.sources)
    }

    fn derived(&mut self, query: BoundQuery, name: Option<Name>) -> BoundSource {
        let alias = self.next_alias();
        let columns = query.fields.into_iter().enumerate().map(|(index, field)| {
            let Field { name, kind, nullable } = field;
            (name, Typed { sql: format!("{alias}.c{index}"), kind, nullable })
        });
        let (sql, filter) = (format!("({})", query.sql), "1".to_owned());
        BoundSource { name, columns: columns.collect(), alias, table: None, sql, filter }
    }

    pub(super) fn table(&mut self, table: Arc<Table>) -> BoundSource {
        let alias = self.next_alias();
        let full_name = &table.object.name;
        self.plan.dependencies.push(full_name.clone());
        let sees_catalog = self.catalog.holds(self.caller.user, "CATALOG READ");
        let filter = if let Some(view) = table.view {
            self.plan.views.push(view);
            match view {
                _ if sees_catalog => "1".to_owned(),
                EFFECTIVE_PRIVILEGES => {
                    let user = Input::Constant(Value::text(self.caller.user));
                    format!("{alias}.c0={}", self.input(user, Type::STRING, false).sql)
                }
                _ => format!("permitted({alias}.owner)"),
            }
        } else {
            self.plan.stores.push(table.store.clone());
            let store = self.plan.stores.len() - 1;
            let settled = self.input(Input::Settled(store), Type::Boolean, false).sql;
            format!("({settled} OR visible({store},{alias}.rowid))")
        };
        let hides_truncation = table.view.is_some()
            && !sees_catalog
            && self.switches.truncation_time_needs_catalog_read;
        let columns = table.columns.iter().map(|column| {
            let sql = match hides_truncation && column.name == "LAST_TRUNCATION_TIME" {
                true => "NULL".to_owned(),
                false => format!("{alias}.c{}", column.id),
            };
            (column.name.clone(), Typed { sql, kind: column.kind, nullable: column.nullable })
        });
        let mut row_id =
            Typed { sql: format!("{alias}.rowid"), kind: Type::BigInt, nullable: false };
        if self.switches.row_ids_survive_update || !self.switches.row_ids_survive_restart {
            let store = table.store.clone();
            row_id = self.call(&store.name.clone(), &[row_id], Type::BigInt, move |row| {
                Ok(Value::Int(store.rows().public_id(row[0].int())))
            });
        }
        let columns = columns.chain(table.column_store.then(|| (ROW_ID.to_owned(), row_id)));
        BoundSource {
            name: Some(Name {
                schema: Some(full_name.schema.clone()),
                name: full_name.name.clone(),
            }),
            columns: columns.collect(),
            sql: table.store.name.clone(),
            table: Some(table),
            alias,
            filter,
        }
    }

    fn series(&mut self, kind: Type, arguments: &[Expr]) -> Result<BoundSource> {
        let [step, start, end] = arguments else { return ARGUMENT_COUNT.fail("SERIES_GENERATE") };
        self.levels.push(Level::default());
        let step = self.value_as(step, kind)?;
        let (start, end) = (self.value_as(start, kind)?.sql, self.value_as(end, kind)?.sql);
        self.levels.pop();
        let step = self.call("step", &[step], kind, |step| match step[0].int() {
            step @ 1..=0x7FFF_FFFF => Ok(Value::Int(step)),
            _ => UNSUPPORTED.fail("the step of a series must be a positive INTEGER"),
        });
        let sql = format!(
            "SELECT value AS c0, value+{step} AS c1, (value-{start})/{step}+1 AS c2 \
             FROM generate_series({start},{end}-1,{step})",
            step = step.sql
        );
        let fields = [
            ("GENERATED_PERIOD_START", kind),
            ("GENERATED_PERIOD_END", kind),
            ("ELEMENT_NUMBER", Type::BigInt),
        ];
        let fields =
            fields.map(|(name, kind)| Field { name: name.to_owned(), kind, nullable: false });
        Ok(self.derived(BoundQuery { sql, fields: fields.into() }, None))
    }
}
