//! Who may do and see what. SYSTEM may do everything except change schema SYS.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::catalog::{Catalog, Object};
use super::views::SYSTEM_SCHEMA;
use crate::USER;
use crate::error::{NO_USER, PRIVILEGE, Result};
use crate::sql::ast::Securable;

const PUBLIC: &str = "PUBLIC";
/// Stands for the system in grants, and owns the catalog rows that everybody sees.
pub const NO_OBJECT: i64 = 0;
/// Cannot be granted, so only owners have it.
pub const OWNERSHIP: &str = "ownership";

impl Catalog {
    fn grants_to(&self, user: &str, object: i64) -> impl Iterator<Item = &'static str> {
        let grants = self.grants.get(&object).into_iter().flatten();
        grants.filter(move |(to, _)| to == user || to == PUBLIC).map(|(_, privilege)| *privilege)
    }

    pub fn granted(&self, user: &str, object: i64, privilege: &'static str) -> bool {
        self.grants_to(user, object).any(|granted| granted == privilege)
    }

    pub fn holds(&self, user: &str, system_privilege: &'static str) -> bool {
        user == USER || self.granted(user, NO_OBJECT, system_privilege)
    }

    pub fn require_system(&self, user: &str, privilege: &'static str) -> Result<()> {
        match self.holds(user, privilege) {
            true => Ok(()),
            false => PRIVILEGE.fail(format!("{user} lacks {privilege}")),
        }
    }

    pub fn require(&self, user: &str, privilege: &'static str, object: &Object) -> Result<()> {
        let on = |object: &Object| object.owner == user || self.granted(user, object.id, privilege);
        let allowed = match object.name.schema.as_str() {
            SYSTEM_SCHEMA => privilege == "SELECT",
            schema => user == USER || on(object) || on(self.schema(schema)?),
        };
        match allowed {
            true => Ok(()),
            false => PRIVILEGE.fail(format!("{user} lacks {privilege} on {}", object.name)),
        }
    }

    pub fn check_user(&self, user: &str) -> Result<()> {
        if self.passwords.contains_key(user) { Ok(()) } else { NO_USER.fail(user) }
    }

    /// The id to record a grant under, if `grantor` may give it.
    pub fn grantable(&self, grantor: &str, on: &Securable, current_schema: &str) -> Result<i64> {
        let object = match on {
            Securable::System => {
                return self.require_system(grantor, OWNERSHIP).map(|()| NO_OBJECT);
            }
            Securable::Schema(name) => self.schema(name)?.clone(),
            Securable::Object(name) => match self.sequence(&name.in_schema(current_schema)) {
                Ok((sequence, _)) => sequence.clone(),
                Err(_) => self.readable(name, current_schema)?.object.clone(),
            },
        };
        self.require(grantor, OWNERSHIP, &object).map(|()| object.id)
    }

    pub fn grant(
        &mut self,
        user: &str,
        object: i64,
        privileges: &[&'static str],
        revoke: bool,
    ) -> Result<()> {
        if user != PUBLIC {
            self.check_user(user)?;
        }
        let grants = self.grants.entry(object).or_default();
        let mut changed = false;
        for privilege in privileges {
            let grant = (user.to_owned(), *privilege);
            changed |= if revoke { grants.remove(&grant) } else { grants.insert(grant) };
        }
        // A grant also decides whether the triggers that use the object are valid.
        match self.object(object) {
            _ if !changed => {}
            Some((object, kind)) if kind != "SCHEMA" => self.changed(&object.clone()),
            _ => self.outdate(&self.names.keys().copied().chain([NO_OBJECT]).collect::<Vec<_>>()),
        }
        if revoke {
            self.permitted.clear();
        }
        Ok(())
    }

    /// The objects that a user without CATALOG READ sees in the system views. The set only grows,
    /// so whatever can hide an object must clear `permitted`.
    pub fn permitted(&mut self, user: &str) -> Arc<FxHashSet<i64>> {
        let (mut seen, changed) = self.permitted.remove(user).unwrap_or_else(|| {
            (Arc::new(FxHashSet::from_iter([NO_OBJECT])), self.names.keys().copied().collect())
        });
        let direct = |object: &Object| {
            object.owner == user || self.grants_to(user, object.id).next().is_some()
        };
        let schema = |object: &Object| &self.schemas[&object.name.schema];
        let visible = |object: &Object| direct(object) || direct(schema(object));
        for (object, kind) in changed.into_iter().filter_map(|id| self.object(id)) {
            if visible(object) {
                Arc::make_mut(&mut seen).extend([object.id, schema(object).id]);
            } else if kind == "TRIGGER"
                && self.subject(&self.triggers[&object.name]).is_ok_and(|on| visible(&on.object))
            {
                Arc::make_mut(&mut seen).insert(object.id);
            }
        }
        self.permitted.insert(user.to_owned(), (seen.clone(), Vec::new()));
        seen
    }
}
