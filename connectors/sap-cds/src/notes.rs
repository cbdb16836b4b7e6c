//! What the ABAP dictionary says of a view's elements.

use std::collections::BTreeMap;

use spile_api::{Notes, Result, TableId};
use spile_hana::Connection;

use crate::language::Origin;
use crate::view::View;

/// A classic view has entries of its own. A view entity's elements take those of the columns that
/// they show. The notes name no client, as the connector picks the clients itself.
pub async fn of(connection: &mut Connection, view: &View) -> Result<Notes> {
    if let Some(own) = connection.notes(&view.layout.schema.id).await? {
        return Ok(Notes { client: None, replacement: None, ..own });
    }
    let (mut notes, mut tables, origins) =
        (Notes::default(), BTreeMap::new(), &view.report.origins);
    for (element, origin) in origins {
        if !tables.contains_key(&origin.table) {
            let table = TableId::new(&view.schema.id.schema, &origin.table);
            let found = connection.notes(&table).await?.unwrap_or_default();
            notes.currency_places = notes.currency_places.or(found.currency_places);
            tables.insert(&origin.table, found.fields);
        }
        let Some(mut field) = tables[&origin.table].get(&origin.column).cloned() else { continue };
        if let Some(currency) = field.currency.as_mut().filter(|name| !name.contains('.')) {
            let wanted = Origin { column: currency.clone(), ..origin.clone() };
            let shown = origins.iter().find(|(_, other)| **other == wanted);
            *currency =
                shown.map_or(format!("{}.{currency}", origin.table), |(name, _)| name.clone());
        }
        notes.fields.insert(element.clone(), field);
    }
    Ok(notes)
}
