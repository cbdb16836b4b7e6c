//! Triggers. One is valid exactly while its body binds against the catalog.

use std::sync::Arc;

use super::catalog::{Catalog, Table, Trigger};
use super::execute::{Frame, Run};
use super::write::RowChange;
use crate::bind::{self, Caller, Plan, Written};
use crate::error::{DUPLICATE_TRIGGER, INVALID_TRIGGER, Result};
use crate::sql::ast::{Event, FullName, TriggerSpec};
use crate::types::Value;

impl Trigger {
    fn caller<'a>(&'a self, table: &'a Table) -> Caller<'a> {
        Caller { user: &self.object.owner, schema: &self.current_schema, subject: Some(table) }
    }

    pub fn compile(&self, catalog: &Catalog, table: &Table) -> Result<Vec<Arc<Plan>>> {
        for column in &self.spec.update_of {
            table.position(column)?;
        }
        let operations = self.spec.body.operations().into_iter();
        operations.map(|operation| bind::plan(operation, catalog, self.caller(table))).collect()
    }

    fn moment(&self) -> Moment {
        Moment { before: self.spec.before, for_each_row: self.spec.for_each_row }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Moment {
    before: bool,
    for_each_row: bool,
}

/// The triggers that one statement fires.
pub struct Armed<'a> {
    table: &'a Table,
    triggers: Vec<Arc<Trigger>>,
}

impl Armed<'_> {
    pub const BEFORE_STATEMENT: Moment = Moment { before: true, for_each_row: false };
    const BEFORE_ROW: Moment = Moment { before: true, for_each_row: true };
    pub const AFTER_ROW: Moment = Moment { before: false, for_each_row: true };
    pub const AFTER_STATEMENT: Moment = Moment { before: false, for_each_row: false };

    fn at(&self, moment: Moment) -> impl Iterator<Item = &Arc<Trigger>> {
        self.triggers.iter().filter(move |trigger| trigger.moment() == moment)
    }

    pub fn has_after_row(&self) -> bool {
        self.at(Self::AFTER_ROW).next().is_some()
    }
}

impl Run<'_> {
    pub fn arm<'t>(&self, table: &'t Table, event: Event, assigned: &[usize]) -> Result<Armed<'t>> {
        let catalog = &self.database.catalog;
        let mut triggers = Vec::new();
        for trigger in catalog.triggers_on(table) {
            let spec = &trigger.spec;
            if !trigger.enabled || !spec.events.contains(&event) {
                continue;
            }
            let watched = |at: &usize| spec.update_of.contains(&table.columns[*at].name);
            match trigger.compile(catalog, table) {
                Err(cause) if catalog.switches.invalid_trigger_blocks_writes => {
                    let name = &trigger.object.name;
                    return INVALID_TRIGGER.fail(format!("{name} is invalid: {}", cause.message));
                }
                Err(_) => {}
                Ok(_) if event != Event::Update || spec.update_of.is_empty() => {
                    triggers.push(trigger)
                }
                Ok(_) if assigned.iter().any(watched) => triggers.push(trigger),
                Ok(_) => {}
            }
        }
        Ok(Armed { table, triggers })
    }

    pub fn fire(
        &mut self,
        armed: &Armed,
        moment: Moment,
        old: &[Value],
        new: &[Value],
    ) -> Result<()> {
        armed.at(moment).try_for_each(|trigger| {
            let mut frame = Frame { old, new, ..Frame::new(trigger.caller(armed.table)) };
            self.nested(&trigger.spec.body, &mut frame)
        })
    }

    pub fn fire_before_row(
        &mut self,
        armed: &Armed,
        target: &Written,
        event: Event,
        (old, values): RowChange,
    ) -> Result<()> {
        if armed.at(Armed::BEFORE_ROW).next().is_none() {
            return Ok(());
        }
        let old = old.map_or(Ok(Vec::new()), |row| self.fetch(armed.table, row))?;
        let new =
            if event == Event::Delete { Vec::new() } else { target.merged(old.clone(), values) };
        self.fire(armed, Armed::BEFORE_ROW, &old, &new)
    }

    pub fn create_trigger(
        &mut self,
        spec: &Arc<TriggerSpec>,
        replace: bool,
        online: bool,
        caller: Caller,
    ) -> Result<()> {
        let name = spec.name.in_schema(caller.schema);
        let table =
            self.locked_table(&spec.table.in_schema(caller.schema), "TRIGGER", online, caller)?;
        table.require_base_table()?;
        let catalog = &mut self.database.catalog;
        catalog.require(caller.user, "CREATE ANY", catalog.schema(&name.schema)?).or_else(
            |lacking| if name.schema == table.object.name.schema { Ok(()) } else { Err(lacking) },
        )?;
        let replaced = catalog.trigger(&name).ok();
        let object = match &replaced {
            Some(old) if replace && old.table == table.object.id => old.object.clone(),
            Some(_) => return DUPLICATE_TRIGGER.fail(name),
            None => catalog.new_object(name, caller.user),
        };
        let (spec, current_schema) = (spec.clone(), caller.schema.to_owned());
        let trigger =
            Trigger { object, spec, table: table.object.id, current_schema, enabled: true };
        let plans = trigger.compile(catalog, &table)?;
        let used = plans.iter().flat_map(|plan| &plan.dependencies);
        for name in used.chain([&table.object.name]) {
            catalog.dependents.entry(name.clone()).or_default().insert(trigger.object.id);
        }
        catalog.put_trigger(trigger);
        Ok(())
    }

    pub fn drop_trigger(&mut self, name: &FullName, online: bool, caller: Caller) -> Result<()> {
        let trigger = self.database.catalog.trigger(name)?;
        let table = self.database.catalog.subject(&trigger)?;
        self.locked_table(&table.object.name, "TRIGGER", online, caller)?;
        // Another session may have dropped it during the wait.
        let trigger = self.database.catalog.trigger(name)?;
        self.database.catalog.remove_trigger(&trigger);
        Ok(())
    }
}
