//! DDL. It commits the open transaction before it starts, and itself when it ends.

use std::sync::Arc;

use super::catalog::{Column, Object, Sequence, Table};
use super::execute::Run;
use super::privileges::OWNERSHIP;
use super::views::EFFECTIVE_PRIVILEGES;
use crate::bind::Caller;
use crate::error::{
    COLUMN_COUNT, DUPLICATE_COLUMN, DUPLICATE_SCHEMA, DUPLICATE_SEQUENCE, DUPLICATE_TABLE,
    DUPLICATE_USER, NEEDS_CASCADE, NO_VIEW, Result,
};
use crate::sql::ast::{Action, Definition, FullName, Operation, ViewSpec};

impl Run<'_> {
    pub fn define(&mut self, definition: &Definition, caller: Caller) -> Result<()> {
        self.check_writable()?;
        self.commit()?;
        match self.change_catalog(definition, caller) {
            Ok(()) => self.commit(),
            Err(error) => self.rollback().and(Err(error)),
        }
    }

    fn change_catalog(&mut self, definition: &Definition, caller: Caller) -> Result<()> {
        let catalog = &mut self.database.catalog;
        match definition {
            Definition::CreateTable(spec) => {
                let name = self.unused_table_name(spec.name.in_schema(caller.schema))?;
                let table = Table::new(self.new_object(name, caller)?, spec.column_store);
                self.create_table(table, spec)?;
            }
            Definition::AlterTable(name, alteration) => {
                catalog.table(&name.in_schema(caller.schema))?.require_base_table()?;
                self.alter_table(&name.in_schema(caller.schema), alteration, caller)?;
            }
            Definition::DropTable(name) => {
                catalog.table(&name.in_schema(caller.schema))?.require_base_table()?;
                self.drop_table(&name.in_schema(caller.schema), caller)?
            }
            Definition::CreateView { view, replace } => self.create_view(view, *replace, caller)?,
            Definition::DropView(name) => {
                let name = name.in_schema(caller.schema);
                catalog.table(&name)?.query.as_ref().ok_or_else(|| NO_VIEW.with(&name))?;
                self.drop_table(&name, caller)?
            }
            Definition::CreateSequence(name, spec) => {
                let name = name.in_schema(caller.schema);
                if catalog.sequences.contains_key(&name) {
                    return DUPLICATE_SEQUENCE.fail(name);
                }
                let object = self.new_object(name.clone(), caller)?;
                self.database.catalog.changed(&object);
                self.database.catalog.sequences.insert(name, (object, Sequence::new(*spec)));
            }
            Definition::RestartSequence(name, value) => {
                let (object, sequence) = catalog.sequence(&name.in_schema(caller.schema))?;
                catalog.require(caller.user, "ALTER", object)?;
                sequence.restart(*value)?;
            }
            Definition::DropSequence(name) => {
                self.drop_sequence(&name.in_schema(caller.schema), caller)?;
            }
            Definition::CreateTrigger { trigger, replace, online } => {
                self.create_trigger(trigger, *replace, *online, caller)?;
            }
            Definition::DropTrigger { name, online } => {
                self.drop_trigger(&name.in_schema(caller.schema), *online, caller)?
            }
            Definition::CreateSchema { name, owner } => {
                let owner = owner.as_deref().unwrap_or(caller.user);
                catalog.require_system(caller.user, "CREATE SCHEMA")?;
                catalog.check_user(owner)?;
                if catalog.schemas.contains_key(name) {
                    return DUPLICATE_SCHEMA.fail(name);
                }
                catalog.add_schema(name, owner);
            }
            Definition::DropSchema { name, cascade } => self.drop_schema(name, *cascade, caller)?,
            Definition::CreateUser { name, password } => {
                catalog.require_system(caller.user, "USER ADMIN")?;
                if catalog.passwords.contains_key(name) {
                    return DUPLICATE_USER.fail(name);
                }
                if catalog.schemas.contains_key(name) {
                    return DUPLICATE_SCHEMA.fail(name);
                }
                catalog.passwords.insert(name.clone(), password.clone());
                catalog.add_schema(name, name);
                // The user holds whatever was granted to PUBLIC.
                catalog.stale[EFFECTIVE_PRIVILEGES].extend(catalog.grants.keys());
            }
            Definition::SetPassword { name, password } => {
                if name != caller.user {
                    catalog.require_system(caller.user, "USER ADMIN")?;
                }
                catalog.check_user(name)?;
                catalog.passwords.insert(name.clone(), password.clone());
            }
            Definition::Grant { privileges, on, user, revoke } => {
                let object = catalog.grantable(caller.user, on, caller.schema)?;
                catalog.grant(user, object, privileges, *revoke)?;
            }
        }
        Ok(())
    }

    fn create_view(&mut self, spec: &Arc<ViewSpec>, replace: bool, caller: Caller) -> Result<()> {
        let name = spec.name.in_schema(caller.schema);
        let select = Operation::new(Action::Select(spec.query.clone(), Vec::new()));
        let fields = crate::bind::plan(&select, &self.database.catalog, caller)?.fields.clone();
        if !spec.columns.is_empty() && spec.columns.len() != fields.len() {
            return COLUMN_COUNT.fail(&name);
        }
        if replace && self.database.catalog.table(&name).is_ok_and(|old| old.query.is_some()) {
            self.drop_table(&name, caller)?;
        }
        let mut view = Table::new(self.new_object(self.unused_table_name(name)?, caller)?, false);
        for (field, id) in fields.into_iter().zip(0..) {
            let name = spec.columns.get(id as usize).cloned().unwrap_or(field.name);
            if view.position(&name).is_ok() {
                return DUPLICATE_COLUMN.fail(name);
            }
            view.columns.push(Column {
                id,
                name,
                kind: field.kind,
                nullable: field.nullable,
                default: None,
                identity: None,
            });
        }
        view.query = Some(Arc::new(ViewSpec {
            current_schema: caller.schema.into(),
            ..ViewSpec::clone(spec)
        }));
        self.publish(view)
    }

    pub fn unused_table_name(&self, name: FullName) -> Result<FullName> {
        match self.database.catalog.tables.contains_key(&name) {
            true => DUPLICATE_TABLE.fail(name),
            false => Ok(name),
        }
    }

    fn new_object(&mut self, name: FullName, caller: Caller) -> Result<Object> {
        let catalog = &mut self.database.catalog;
        catalog.require(caller.user, "CREATE ANY", catalog.schema(&name.schema)?)?;
        Ok(catalog.new_object(name, caller.user))
    }

    /// The table as it is once all its writers have ended. `online` DDL is just one more writer.
    pub fn locked_table(
        &mut self,
        name: &FullName,
        privilege: &'static str,
        online: bool,
        caller: Caller,
    ) -> Result<Arc<Table>> {
        let mut locked = None;
        loop {
            let table = self.database.catalog.table(name)?;
            self.database.catalog.require(caller.user, privilege, &table.object)?;
            if locked.replace(table.object.id) == Some(table.object.id) {
                return Ok(table);
            }
            match online {
                true => self.lock_for_writing(table.object.id)?,
                false => self.lock_exclusively(table.object.id)?,
            }
        }
    }

    fn drop_table(&mut self, name: &FullName, caller: Caller) -> Result<()> {
        let table = self.locked_table(name, "DROP", false, caller)?;
        self.database.storage.define(&format!("DROP TABLE IF EXISTS {}", table.store.name))?;
        table.store.rows().versions.clear();
        let catalog = &mut self.database.catalog;
        for trigger in catalog.triggers_on(&table) {
            catalog.remove_trigger(&trigger);
        }
        catalog.tables.remove(name);
        catalog.permitted.clear();
        catalog.changed(&table.object);
        Ok(())
    }

    fn drop_sequence(&mut self, name: &FullName, caller: Caller) -> Result<()> {
        let catalog = &mut self.database.catalog;
        let object = catalog.sequence(name)?.0.clone();
        catalog.require(caller.user, "DROP", &object)?;
        catalog.sequences.remove(name);
        catalog.permitted.clear();
        catalog.changed(&object);
        Ok(())
    }

    fn drop_schema(&mut self, name: &str, cascade: bool, caller: Caller) -> Result<()> {
        loop {
            let catalog = &mut self.database.catalog;
            let schema = catalog.schema(name)?.clone();
            catalog.require(caller.user, OWNERSHIP, &schema)?;
            let inside = |object: &&FullName| object.schema == name;
            let trigger = catalog.triggers.keys().find(inside).cloned();
            let table = catalog.tables.keys().find(inside).cloned();
            let sequence = catalog.sequences.keys().find(inside).cloned();
            match (trigger, table, sequence) {
                (None, None, None) => {
                    catalog.schemas.remove(name);
                    catalog.changed(&schema);
                    return Ok(());
                }
                _ if !cascade => return NEEDS_CASCADE.fail(name),
                (Some(trigger), ..) => self.drop_trigger(&trigger, false, caller)?,
                (_, Some(table), _) => self.drop_table(&table, caller)?,
                (.., Some(sequence)) => self.drop_sequence(&sequence, caller)?,
            }
        }
    }
}
