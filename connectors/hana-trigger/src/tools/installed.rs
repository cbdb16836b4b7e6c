//! Lists Spile's objects in every schema by their names, so that it also finds those without a
//! control row.

use std::collections::BTreeMap;

use spile_api::{Installed, Result, TableId};
use spile_hana::sql::control::{Control, Scope, id_in};
use spile_hana::sql::{self, objects::drop_object};

use crate::record::Record;
use crate::session::Session;

/// The captures, then the control tables.
pub async fn list(session: &mut Session) -> Result<Vec<Installed>> {
    let prefix = session.control.prefix.clone();
    let (mut captures, mut controls) = (BTreeMap::<String, Installed>::new(), Vec::new());
    for row in session.connection.query(&sql::catalog::objects(None, &format!("{prefix}%"))).await?
    {
        let object = TableId::new(row[1].to_string(), row[2].to_string());
        let control = Control { schema: object.schema.clone(), prefix: prefix.clone() };
        if let Some(id) = id_in(&object.table).filter(|id| id.starts_with(&prefix)) {
            captures
                .entry(format!("{}.{id}", object.schema))
                .or_default()
                .removal
                .push(drop_object(&row[0].to_string(), &object));
        } else if object == control.table() {
            controls.push(control);
        }
    }
    let mut control_tables = Vec::new();
    for control in controls {
        for row in session.connection.query(&control.select(Scope::All)).await? {
            let record = Record::parse(&control, &row)?;
            let installed =
                captures.entry(format!("{}.{}", control.schema, record.capture.id)).or_default();
            installed.removal.extend(record.capture.delete());
            (installed.owner, installed.table) =
                (Some(record.owner), Some(record.table.to_string()));
            installed.copied_from = Some(record.baseline.database)
                .filter(|origin| !origin.is_empty() && *origin != session.server.database_id());
        }
        let removal = [control.table(), control.columns_table()]
            .map(|table| drop_object("TABLE", &table))
            .into();
        control_tables.push(Installed {
            id: control.table().to_string(),
            shared: true,
            removal,
            ..Installed::default()
        });
    }
    Ok(captures
        .into_iter()
        .map(|(id, installed)| Installed { id, ..installed })
        .chain(control_tables)
        .collect())
}
