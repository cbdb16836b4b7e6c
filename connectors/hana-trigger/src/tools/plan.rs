//! What a config would install, as a summary and as scripts for a DBA.

use std::collections::BTreeSet;

use spile_api::{Result, TableId, TablePlan};
use spile_hana::catalog;
use spile_hana::doctor::dictionary_grants;
use spile_hana::layout::{Layout, Role};
use spile_hana::sql::control::{Scope, UNCLAIMED};
use spile_hana::sql::objects::{drop_object, grant};

use crate::build::{self, Draft, Lineage};
use crate::session::Session;
use crate::settings::name_in;

pub async fn selected(session: &mut Session) -> Result<Vec<TableId>> {
    catalog::select_tables(
        &mut session.connection,
        &session.config.selection,
        &session.control.prefix,
        &[],
    )
    .await
}

/// The inner error says why the table cannot be captured.
pub async fn draft(session: &mut Session, table: &TableId) -> Result<Result<Draft>> {
    let columns = session.describe(table).await?;
    let lineage = Lineage {
        owner: UNCLAIMED,
        label: session.config.name(),
        generation: 0,
        predecessor: None,
        epoch: 0,
    };
    Ok(build::draft(session, table, &columns, lineage))
}

fn how_it_is_recorded(layout: &Layout) -> String {
    let reread: Vec<_> =
        layout.indexes(Role::Reread).map(|index| layout.columns[index].name.as_str()).collect();
    match reread.is_empty() {
        true => "full images".into(),
        false if layout.is_keys_only() => "keys only".into(),
        false => format!("full images, with {} read by key", reread.join(", ")),
    }
}

pub async fn tables(session: &mut Session) -> Result<Vec<TablePlan>> {
    let (mut plans, mut schemas) = (Vec::new(), BTreeSet::new());
    for id in selected(session).await? {
        let rows = catalog::row_count(&mut session.connection, &id).await?;
        let mut grants: Vec<_> = ["SELECT", "TRIGGER"]
            .map(|privilege| grant(privilege, &id, &session.server.user))
            .into();
        if schemas.insert(id.schema.clone()) {
            grants.extend(
                dictionary_grants(&mut session.connection, &session.server, &id.schema).await?,
            );
        }
        let mut plan = TablePlan {
            id,
            rows,
            key: Vec::new(),
            capture: String::new(),
            objects: Vec::new(),
            grants,
        };
        match draft(session, &plan.id).await? {
            Ok(Draft { layout, .. }) => {
                let capture = session.control.capture(&format!("{}<id>", session.control.prefix));
                let objects =
                    capture.triggers().into_iter().chain([capture.log_table(), capture.sequence()]);
                plan.objects = objects.map(|object| object.to_string()).collect();
                plan.key = layout.schema.key_names().into_iter().map(String::from).collect();
                plan.capture = how_it_is_recorded(&layout);
            }
            Err(error) => plan.capture = format!("not possible: {error}"),
        }
        plans.push(plan);
    }
    Ok(plans)
}

/// Whoever runs it is another user, so it grants Spile's user what that needs at run time.
pub async fn install_script(session: &mut Session) -> Result<Vec<String>> {
    let (mut statements, user) = (Vec::new(), session.server.user.clone());
    if !session.has_control_tables().await? {
        for (table, create) in session.control.create() {
            statements.extend([create, grant("SELECT, INSERT, UPDATE, DELETE", &table, &user)]);
        }
    }
    for table in selected(session).await? {
        let Draft { capture, layout, inserts } =
            draft(session, &table).await?.map_err(|error| error.during(&table))?;
        let present = session.objects(&capture).await?;
        if session.records(Scope::Id(&capture.id)).await?.is_empty() {
            statements.extend(inserts);
        }
        statements.extend(
            build::missing(session, &capture, &layout, &present)
                .await?
                .into_iter()
                .flat_map(|creation| creation.statements),
        );
        statements.extend([
            grant("SELECT, UPDATE, DELETE", &capture.log_table(), &user),
            grant("SELECT", &capture.sequence(), &user),
        ]);
    }
    Ok(statements)
}

/// For the captures of every connector of this name, and those installed for it and not yet taken.
pub async fn removal_script(session: &mut Session) -> Result<Vec<String>> {
    let mut statements = Vec::new();
    for record in session.records(Scope::All).await? {
        let name = session.config.name();
        let ours = match record.owner.as_str() {
            UNCLAIMED => {
                build::capture_of(session, UNCLAIMED, name, &record.table, 0).id
                    == record.capture.id
            }
            owner => name_in(owner) == name,
        };
        if ours {
            statements.extend(
                session
                    .objects(&record.capture)
                    .await?
                    .iter()
                    .map(|(kind, object)| drop_object(kind, object)),
            );
            statements.extend(record.capture.delete());
        }
    }
    Ok(statements)
}
