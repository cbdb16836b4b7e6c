//! What SAP's ABAP dictionary says of a table, beyond the database's catalog.

use std::collections::BTreeMap;

/// Sources yield values as they are stored. The worker applies these notes to them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notes {
    pub description: Option<String>,
    /// The view that ABAP reads in this table's place.
    pub replacement: Option<String>,
    /// The column that holds the client, if rows belong to one.
    pub client: Option<String>,
    /// By column name.
    pub fields: BTreeMap<String, FieldNotes>,
    /// The decimal places of the currencies that do not have two. `None` if they cannot be read.
    pub currency_places: Option<BTreeMap<String, u8>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldNotes {
    pub description: Option<String>,
    /// The built-in type, such as `DATS` or `CURR`, or else `TIMESTAMP` or `TIMESTAMPL`.
    pub abap_type: String,
    /// For an amount: `FIELD` if its currency is in the same row, or else `TABLE.FIELD`.
    pub currency: Option<String>,
}
