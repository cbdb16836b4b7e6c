//! Follows a view's elements down to the columns of tables, through views, joins and associations.
//!
//! Only what the view uses is followed, so an association that it merely exposes costs nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::expression::{Expression, Path, Step};
use super::parser::{Join, Select};
use super::{Catalog, Definition, Known, Place, Problem, Severity, Table};

const MAX_DEPTH: usize = 100;
const MAX_INSTANCES: usize = 2000;
const MAX_STEPS: usize = 1_000_000;

/// An index into [`Lineage::instances`].
pub type Id = usize;
pub type Column = (Id, String);

/// One use of a table or view.
pub struct Instance<'a> {
    pub name: &'a str,
    /// The definition that uses it, and where.
    pub used: (&'a str, Place),
    pub table: Option<&'a Table>,
    /// Whether nothing says that its join never adds rows.
    pub unbounded: bool,
    /// Whether its columns are NULL where its join finds no row.
    outer: bool,
    select: Option<&'a Select>,
    parent: Option<Id>,
    /// Its sources, and the associations that are followed under each filter.
    children: BTreeMap<(&'a str, Option<Place>), Id>,
    /// Each with whether it reads from an outer join.
    elements: BTreeMap<&'a str, (Option<Target<'a>>, bool)>,
}

#[derive(Clone)]
enum Target<'a> {
    Column(Column),
    /// One that has not been followed: whose, which, and under what filter.
    Association(Id, usize, Option<&'a Step>),
}

/// Where names are looked up: in a view, and within an association's ON also in its target.
#[derive(Clone, Copy)]
struct Scope<'a> {
    view: Id,
    target: Option<(&'a str, Id)>,
}

pub struct Lineage<'a> {
    catalog: &'a Catalog,
    pub instances: Vec<Instance<'a>>,
    /// Wherever the first column's table contributes to a row, the second has the same value.
    equal: Vec<(Column, Column)>,
    /// The columns that a condition ties to a constant.
    pub fixed: BTreeSet<Column>,
    /// The view's own elements, in order, each with the column that it shows unchanged.
    pub elements: Vec<(&'a str, Option<Column>)>,
    pub problems: Vec<Problem>,
    /// Rises with each name that is found beyond an outer join.
    outer_reads: usize,
    /// Whether such a name has a say in which rows there are.
    tests_outer: bool,
    depth: usize,
    steps: usize,
}

impl<'a> Lineage<'a> {
    pub fn of(definition: &'a Definition, select: &'a Select, catalog: &'a Catalog) -> Self {
        let mut this = Self {
            catalog,
            instances: Vec::new(),
            equal: Vec::new(),
            fixed: BTreeSet::new(),
            elements: Vec::new(),
            problems: Vec::new(),
            outer_reads: 0,
            tests_outer: false,
            depth: 0,
            steps: 0,
        };
        this.add(&definition.name, (&definition.name, definition.at), None, Some(select), None);
        this.expand(0);
        for element in &select.elements {
            match this.member(0, &element.name) {
                Some(Target::Association(..)) => {}
                Some(Target::Column(column)) => this.elements.push((&element.name, Some(column))),
                None => this.elements.push((&element.name, None)),
            }
        }
        if select.takes_all {
            this.take_all(0, &mut Vec::new());
        }
        if this.steps > MAX_STEPS {
            let message = "The view refers to itself, or is too deep or too wide to follow";
            this.problems.push(
                Problem::new(Severity::Error, "too-complex", definition.at, message)
                    .remedy("Capture a view that selects from the tables more directly.")
                    .within(&definition.name),
            );
        }
        this
    }

    /// Resolves all that a `*` stands for, as far as it is known.
    fn take_all(&mut self, view: Id, seen: &mut Vec<&'a str>) {
        for index in 0..self.instances[view].select.map_or(0, |select| select.sources.len()) {
            let Some(source) = self.source(view, index) else { continue };
            let Instance { select, table, .. } = self.instances[source];
            let columns = table.iter().flat_map(|table| &table.columns);
            let elements = select.iter().flat_map(|select| &select.elements);
            for name in columns.chain(elements.map(|element| &element.name)) {
                if let Some(Target::Column(column)) = self.member(source, name)
                    && !seen.contains(&name.as_str())
                {
                    seen.push(name);
                    self.elements.push((name, Some(column)));
                }
            }
            if select.is_some_and(|select| select.takes_all) {
                self.take_all(source, seen);
            }
        }
    }

    /// The instances that are tables, the main one first.
    pub fn tables(&self) -> Vec<Id> {
        let mut tables: Vec<_> =
            (0..self.instances.len()).filter(|&id| self.instances[id].select.is_none()).collect();
        tables.retain(|&id| match self.catalog.get(self.instances[id].name) {
            None | Some(Known::Table(_)) => true,
            Some(_) => false,
        });
        tables
    }

    /// The columns of a table that any condition or element mentions in a useful way.
    pub fn columns_of(&self, table: Id, joined_only: bool) -> Vec<&str> {
        let joined = self.equal.iter().map(|(from, _)| from);
        let shown = self.elements.iter().filter(|_| !joined_only).flat_map(|(_, column)| column);
        let mut names = Vec::new();
        for (_, name) in shown.chain(joined).filter(|(id, _)| *id == table) {
            if !names.contains(&name.as_str()) {
                names.push(name.as_str());
            }
        }
        names
    }

    /// The elements that hold a column's value. Those of earlier sources come first, as they keep
    /// it while the joined row is missing.
    pub fn elements_for(&self, table: Id, column: &str) -> Vec<&'a str> {
        let start = (table, column.to_owned());
        let (mut reached, mut open) = (BTreeSet::from([&start]), vec![&start]);
        while let Some(column) = open.pop() {
            let next = self.equal.iter().filter(|(from, _)| from == column).map(|(_, to)| to);
            open.extend(next.filter(|to| reached.insert(to)));
        }
        let mut found: Vec<_> = (self.elements.iter())
            .filter_map(|(name, column)| {
                Some((column.as_ref().filter(|c| reached.contains(c))?.0, *name))
            })
            .collect();
        found.retain(|&(id, _)| !self.may_be_null_for(table, id));
        let is_joined = self.instances[..table].iter().any(|earlier| earlier.select.is_none());
        found.sort_by_key(|&(id, _)| (is_joined && id == table, id));
        found.into_iter().map(|(_, name)| name).collect()
    }

    /// Whether a row of `table` could hide a row of the view in which the columns of `source` are NULL.
    pub fn may_be_null_for(&self, table: Id, source: Id) -> bool {
        let outer = self.ancestry(table).find(|&id| self.instances[id].outer);
        self.tests_outer && outer.is_some_and(|outer| self.descends(source, outer))
    }

    /// Bounds recursion and time, whatever the sources say.
    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.steps += 1;
        if self.depth >= MAX_DEPTH || self.instances.len() > MAX_INSTANCES {
            self.steps += MAX_STEPS;
        }
        if self.steps > MAX_STEPS {
            return None;
        }
        self.depth += 1;
        let outcome = work(self);
        self.depth -= 1;
        outcome
    }

    fn add(
        &mut self,
        name: &'a str,
        used: (&'a str, Place),
        parent: Option<Id>,
        select: Option<&'a Select>,
        table: Option<&'a Table>,
    ) -> Id {
        let (children, elements) = Default::default();
        let (unbounded, outer) = (false, false);
        self.instances.push(Instance {
            name,
            used,
            table,
            unbounded,
            outer,
            select,
            parent,
            children,
            elements,
        });
        self.instances.len() - 1
    }

    fn complain(&mut self, view: Id, problem: Problem) {
        self.problems.push(problem.within(self.instances[view].name));
    }

    fn instantiate(
        &mut self,
        parent: Id,
        key: (&'a str, Option<Place>),
        name: &'a str,
        at: Place,
    ) -> Id {
        let (mut select, mut table) = (None, None);
        let unusable = |problem: &Problem| Problem { severity: Severity::Error, ..problem.clone() };
        match self.catalog.get(name) {
            Some(Known::Table(known)) => table = Some(known),
            Some(Known::Definition(definition)) => match &definition.select {
                Ok(known) => select = Some(known),
                Err(problem) => self.problems.push(unusable(problem).within(name)),
            },
            Some(Known::Unparsed(problem)) => self.problems.push(unusable(problem).within(name)),
            Some(Known::Absent) => {
                let message =
                    format!("{name} is neither a table that Spile can see nor a CDS view");
                let remedy =
                    "Grant SELECT on it. In place of a dictionary view, select from its tables.";
                self.complain(
                    parent,
                    Problem::new(Severity::Error, "unknown-source", at, message).remedy(remedy),
                );
            }
            None => {}
        }
        let id = self.add(name, (self.instances[parent].name, at), Some(parent), select, table);
        self.instances[parent].children.insert(key, id);
        self.expand(id);
        id
    }

    /// Takes in all that decides which rows a view has.
    fn expand(&mut self, view: Id) {
        let Some(select) = self.instances[view].select else { return };
        select.obstacles.iter().for_each(|problem| self.complain(view, problem.clone()));
        for (index, source) in select.sources.iter().enumerate() {
            if source.join != Join::LeftToOne || index == 0 {
                self.source(view, index);
            }
        }
        self.relate(Scope { view, target: None }, &select.condition, None, true);
    }

    fn source(&mut self, view: Id, index: usize) -> Option<Id> {
        let source = &self.instances[view].select?.sources[index];
        let key = (source.alias.as_str(), Some(source.at));
        if let Some(&id) = self.instances[view].children.get(&key) {
            return Some(id);
        }
        self.guarded(|this| {
            let id = this.instantiate(view, key, &source.name, source.at);
            this.instances[id].outer = source.join != Join::Inner;
            // A joined view has as many rows as its main table.
            if let Some(main) = this.instances[id..].iter_mut().find(|main| main.select.is_none()) {
                main.unbounded = index > 0 && source.join != Join::LeftToOne;
            }
            this.relate(
                Scope { view, target: None },
                &source.on,
                Some(id),
                source.join == Join::Inner,
            );
            Some(id)
        })
    }

    fn follow(
        &mut self,
        (view, index, step): (Id, usize, Option<&'a Step>),
        at: (Id, Place),
    ) -> Option<Id> {
        let association = &self.instances[view].select?.associations[index];
        let filter = step.and_then(|step| step.filter.as_ref());
        let key = (association.alias.as_str(), filter.map(|filter| filter.at));
        if let Some(&id) = self.instances[view].children.get(&key) {
            return Some(id);
        }
        if association.to_many && !filter.is_some_and(|filter| filter.to_one) {
            let message =
                format!("The to-many association {} makes several rows of one", association.alias);
            let remedy = "Only expose it, or follow it with a filter that starts with 1: and leaves one row.";
            self.complain(
                at.0,
                Problem::new(Severity::Error, "to-many", at.1, message).remedy(remedy),
            );
        }
        self.guarded(|this| {
            let id = this.instantiate(view, key, &association.target, at.1);
            this.instances[id].used.0 = this.instances[at.0].name;
            let inner = filter.is_some_and(|filter| filter.inner);
            this.instances[id].outer = !inner;
            let scope = Scope { view, target: Some((&association.alias, id)) };
            this.relate(scope, &association.on, Some(id), inner);
            if let Some(filter) = filter {
                this.relate(
                    Scope { view, target: Some(("", id)) },
                    &filter.condition,
                    Some(id),
                    false,
                );
            }
            Some(id)
        })
    }

    /// An instance, and the views that it lies in.
    fn ancestry(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(Some(id), |&id| self.instances[id].parent)
    }

    fn descends(&self, id: Id, ancestor: Id) -> bool {
        self.ancestry(id).any(|id| id == ancestor)
    }

    /// Takes in a condition. One that joins an outer source says nothing about the other side.
    fn relate(
        &mut self,
        scope: Scope<'a>,
        condition: &'a Expression,
        joined: Option<Id>,
        both_ways: bool,
    ) {
        let outer_reads = self.outer_reads;
        self.visit(scope, condition);
        self.tests_outer |= both_ways && self.outer_reads > outer_reads;
        for (left, right) in &condition.equalities {
            let Some(left) = self.column(scope, left) else { continue };
            let holds_for = |this: &Self, column: &Column| {
                both_ways || joined.is_some_and(|joined| this.descends(column.0, joined))
            };
            let Some(right) = right else {
                if holds_for(self, &left) {
                    self.fixed.insert(left);
                }
                continue;
            };
            let Some(right) = self.column(scope, right) else { continue };
            for (from, to) in [(&left, &right), (&right, &left)] {
                if holds_for(self, from) {
                    self.equal.push((from.clone(), to.clone()));
                }
            }
        }
    }

    fn visit(&mut self, scope: Scope<'a>, expression: &'a Expression) {
        for path in &expression.paths {
            if !path.is_session() {
                self.resolve(scope, path);
            } else if path.steps.last().is_some_and(|step| step.name.ends_with("_DATE")) {
                let message =
                    "Rows that depend on today's date change without a change in any table";
                let problem = Problem::new(Severity::Warning, "session-date", path.at, message);
                self.complain(
                    scope.view,
                    problem.remedy("Load the view every day, with a schedule."),
                );
            }
        }
    }

    fn column(&mut self, scope: Scope<'a>, path: &'a Path) -> Option<Column> {
        match self.resolve(scope, path)? {
            Target::Column(column) => Some(column),
            Target::Association(..) => None,
        }
    }

    fn resolve(&mut self, scope: Scope<'a>, path: &'a Path) -> Option<Target<'a>> {
        self.guarded(|this| {
            let select = this.instances[scope.view].select?;
            let (first, mut rest) = path.steps.split_first()?;
            let aliased = select.sources.iter().position(|source| source.alias == first.name);
            let owner = match scope.target {
                _ if rest.is_empty() => None,
                _ if first.name == "$PROJECTION" => Some(scope.view),
                Some((alias, target)) if alias == first.name => Some(target),
                _ => aliased.and_then(|index| this.source(scope.view, index)),
            };
            let (mut step, mut target) = (first, None);
            if let Some(owner) = owner {
                (step, rest) = rest.split_first()?;
                target = Some(this.member(owner, &step.name)?);
            }
            let mut target = match (target, scope.target) {
                (Some(target), _) => target,
                _ if first.name.starts_with('$') => return None,
                (None, Some(("", filtered))) => this.member(filtered, &first.name)?,
                _ => this.unqualified(scope.view, &first.name)?,
            };
            loop {
                if let Target::Association(_, _, filtered) = &mut target
                    && step.filter.is_some()
                {
                    *filtered = Some(step);
                }
                let Some(next) = rest.split_first() else { return Some(target) };
                let Target::Association(view, index, filtered) = target else { return None };
                let followed = this.follow((view, index, filtered), (scope.view, path.at))?;
                (step, rest) = next;
                target = this.member(followed, &step.name)?;
            }
        })
    }

    /// Whether a table or view has an element. `None` if that is not known.
    fn has(&self, source: &str, name: &str) -> Option<bool> {
        match self.catalog.get(source)? {
            Known::Table(table) => Some(table.columns.iter().any(|column| column == name)),
            Known::Definition(definition) => {
                let select = definition.select.as_ref().ok()?;
                let found = select.elements.iter().any(|element| element.name == name);
                (found || !select.takes_all).then_some(found)
            }
            _ => None,
        }
    }

    fn unqualified(&mut self, view: Id, name: &'a str) -> Option<Target<'a>> {
        let select = self.instances[view].select?;
        if let Some(index) = select.associations.iter().position(|found| found.alias == name) {
            return Some(Target::Association(view, index, None));
        }
        let having = |answer| {
            select.sources.iter().position(|source| self.has(&source.name, name) == answer)
        };
        let index = having(Some(true)).or_else(|| having(None))?;
        let source = self.source(view, index)?;
        self.member(source, name)
    }

    fn member(&mut self, id: Id, name: &'a str) -> Option<Target<'a>> {
        self.outer_reads += usize::from(self.instances[id].outer);
        let Some(select) = self.instances[id].select else {
            return Some(Target::Column((id, name.into())));
        };
        if let Some((known, reads_outer)) = self.instances[id].elements.get(name) {
            self.outer_reads += usize::from(*reads_outer);
            return known.clone();
        }
        // An element that refers to itself has no column.
        self.instances[id].elements.insert(name, (None, false));
        let (scope, outer_reads) = (Scope { view: id, target: None }, self.outer_reads);
        let target = match select.elements.iter().find(|element| element.name == name) {
            Some(element) => {
                self.visit(scope, &element.value);
                element.value.plain.as_ref().and_then(|path| self.resolve(scope, path))
            }
            None if select.takes_all => self.guarded(|this| this.unqualified(id, name)),
            None => None,
        };
        self.instances[id].elements.insert(name, (target.clone(), self.outer_reads > outer_reads));
        target
    }
}
