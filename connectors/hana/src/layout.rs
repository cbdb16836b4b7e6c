//! A table's columns as the catalog described them, and where each one's values come from.

use std::sync::Arc;

use spile_api::{Error, ErrorKind, Result, Row, Schema, TableId};

use crate::{Selection, sql, types};

/// A load's range takes twelve parameters for each column of such a table.
const MAX_KEYLESS_COLUMNS: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// The triggers copy it.
    #[default]
    Logged,
    /// It is read from the table, by key.
    Reread,
    Excluded,
}

impl Role {
    pub(crate) fn letter(self) -> &'static str {
        match self {
            Self::Logged => "L",
            Self::Reread => "R",
            Self::Excluded => "X",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Described {
    pub name: String,
    pub position: i64,
    pub type_name: String,
    pub length: Option<i64>,
    pub scale: Option<i64>,
    pub nullable: bool,
    pub key_position: Option<i64>,
    /// Outlasts a rename.
    pub column_id: Option<i64>,
    pub default: Option<String>,
    pub role: Role,
}

impl Described {
    /// A row of the catalog, or of its copy, which has the role after it.
    pub fn parse(row: &Row) -> Self {
        let has_role = |role: &Role| row.get(9).is_some_and(|letter| letter.is_text(role.letter()));
        Self {
            name: row[0].to_string(),
            position: row[1].as_int().unwrap_or_default(),
            type_name: row[2].to_string(),
            length: row[3].as_int(),
            scale: row[4].as_int(),
            nullable: row[5].is_text("TRUE"),
            key_position: row[6].as_int(),
            column_id: row[7].as_int(),
            default: row[8].as_text().map(String::from),
            role: [Role::Reread, Role::Excluded].into_iter().find(has_role).unwrap_or_default(),
        }
    }

    /// Not so if it was dropped, and added again under its name.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.name == earlier.name && self.column_id == earlier.column_id
    }

    fn is_excluded_by(&self, selection: &Selection, table: &TableId) -> bool {
        let name = format!("{table}.{}", self.name);
        let unlisted = self.key_position.is_none()
            && selection.included_columns.as_ref().is_some_and(|patterns| !patterns.matches(&name));
        unlisted
            || selection.excluded_columns.as_ref().is_some_and(|patterns| patterns.matches(&name))
    }
}

pub fn assign_roles(columns: &mut [Described], table: &TableId, selection: &Selection) {
    let keys_only = columns.iter().any(|column| column.key_position.is_some())
        && selection.keys_only.as_ref().is_some_and(|tables| tables.matches(&table.to_string()));
    for column in columns {
        let logged =
            column.key_position.is_some() || (!keys_only && types::is_copyable(&column.type_name));
        column.role = match logged {
            _ if column.is_excluded_by(selection, table) => Role::Excluded,
            true => Role::Logged,
            false => Role::Reread,
        };
    }
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub schema: Arc<Schema>,
    /// One for each column of `schema`.
    pub columns: Vec<Described>,
}

impl Layout {
    /// What `selection` excludes now is left out, even if it was recorded.
    pub fn new(
        database: &str,
        table: &TableId,
        mut described: Vec<Described>,
        selection: &Selection,
    ) -> Result<Self> {
        let refuse =
            |cause: String, remedy: &str| Err(Error::new(ErrorKind::Data, cause).remedy(remedy));
        let left_out = |column: &mut Described| {
            column.role == Role::Excluded || column.is_excluded_by(selection, table)
        };
        let excluded: Vec<_> = described.extract_if(.., left_out).collect();
        if let Some(key) = excluded.iter().find(|column| column.key_position.is_some()) {
            return refuse(
                format!("The key column {} is excluded", key.name),
                "Take it out of column.exclude.list.",
            );
        }
        if described.is_empty() {
            return refuse("Every column is excluded".into(), "Correct column.exclude.list.");
        }
        let (mut columns, mut unsupported) = (Vec::new(), Vec::new());
        for entry in &described {
            match types::column(entry) {
                Some(mut column) => {
                    // The row may be gone when it is read again.
                    column.nullable |= entry.role == Role::Reread;
                    columns.push(column);
                }
                None => unsupported.push(format!("{} ({})", entry.name, entry.type_name)),
            }
        }
        if !unsupported.is_empty() {
            let cause = format!("Spile cannot capture the type of {}", unsupported.join(", "));
            return refuse(cause, "Leave such columns out with column.exclude.list.");
        }
        let mut key: Vec<_> =
            (0..described.len()).filter(|&index| described[index].key_position.is_some()).collect();
        key.sort_by_key(|&index| described[index].key_position);
        if key.is_empty() && columns.len() > MAX_KEYLESS_COLUMNS {
            let cause = format!(
                "A table without a primary key can have at most {MAX_KEYLESS_COLUMNS} columns"
            );
            return refuse(cause, "Give it a key, or leave columns out with column.exclude.list.");
        }
        let ddl = sql::text::create_table(table, &columns, &key);
        let unrecorded =
            (0..described.len()).filter(|&index| described[index].role == Role::Reread).collect();
        let schema = Schema {
            database: database.into(),
            id: table.clone(),
            columns,
            key,
            unrecorded,
            ddl,
            excluded: excluded.into_iter().map(|column| column.name).collect(),
            notes: None,
        };
        Ok(Self { schema: Arc::new(schema), columns: described })
    }

    /// Refuses a table that can be copied but not replicated.
    pub fn recordable(self) -> Result<Self> {
        let Some(index) = self.indexes(Role::Reread).next().filter(|_| self.schema.key.is_empty())
        else {
            return Ok(self);
        };
        let Described { name, type_name, .. } = &self.columns[index];
        let cause = format!("{name} ({type_name}) can be read only by key, and the table has none");
        Err(Error::new(ErrorKind::Data, cause)
            .remedy("Leave it out with column.exclude.list, or give the table a key."))
    }

    /// The places in `schema` of the columns with this role.
    pub fn indexes(&self, role: Role) -> impl Iterator<Item = usize> + Clone {
        (0..self.columns.len()).filter(move |&index| self.columns[index].role == role)
    }

    pub fn rereads(&self) -> bool {
        self.indexes(Role::Reread).next().is_some()
    }

    /// Whether the triggers leave out more than what they cannot copy.
    pub fn is_keys_only(&self) -> bool {
        self.indexes(Role::Reread).any(|index| types::is_copyable(&self.columns[index].type_name))
    }

    /// Whether each row keeps the bytes of its key, and so its chain of events.
    pub fn has_key_of(&self, other: &Self) -> bool {
        let key = |layout: &Self| {
            let columns = layout.schema.key.iter().map(|&index| &layout.schema.columns[index]);
            columns.map(|column| (column.name.clone(), column.kind)).collect::<Vec<_>>()
        };
        !self.schema.key.is_empty() && key(self) == key(other)
    }
}
