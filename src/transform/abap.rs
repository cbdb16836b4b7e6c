//! Applies what the ABAP dictionary says of a table.

use spile_api::settings::{Kind, Patterns, SettingType};
use spile_api::{Error, ErrorKind, Notes, Result, Schema, choice, quote, settings};

use super::filter::Filter;
use super::keys::KeyColumns;

const CLIENTS: &str = "abap.clients";
/// S/4HANA keeps their documents, or their stocks, in MATDOC.
const IN_MATDOC: [&str; 6] = ["MKPF", "MSEG", "MARC", "MARD", "MCHB", "MSKA"];

choice!(
    pub enum Values {
        Stored = "stored",
        Typed = "typed",
    }
);
choice!(
    pub enum JunkMode {
        Fail = "fail",
        Null = "null",
    }
);

settings! {
    pub struct AbapSettings in "ABAP" {
        /// `stored` leaves values as SAP stores them, with yen a hundred times too small. `typed`
        /// gives dates, times and true amounts. A table with amounts needs this [choice](abap.md).
        values: Option<Values> = "abap.values";
        /// Regular expressions for the `SCHEMA.TABLE.COLUMN` names that stay as stored under `typed`.
        stored: Option<Patterns> = "abap.stored.columns";
        /// The currency columns of amounts, in place of the dictionary's, as `AMOUNTS:COLUMN;...`,
        /// where `AMOUNTS` is a regular expression for `SCHEMA.TABLE.COLUMN`.
        currencies: Option<KeyColumns> = "abap.currency.columns";
        /// Whether, under `typed`, a value that is no date or time fails its change or becomes NULL.
        junk: JunkMode = "abap.junk.handling.mode", "fail";
        /// The clients whose rows are sent. The default is all.
        clients: Option<Clients> = "abap.clients";
        /// Regular expressions for the tables to capture although a view has replaced them.
        forced: Option<Patterns> = "abap.replaced.include.list";
    }
}

#[derive(Clone, Debug)]
pub struct Clients(Vec<String>);

impl SettingType for Clients {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        let clients = Vec::<String>::parse(text)?;
        let is_client =
            |client: &String| client.len() == 3 && client.bytes().all(|byte| byte.is_ascii_digit());
        (!clients.is_empty() && clients.iter().all(is_client))
            .then_some(Self(clients))
            .ok_or_else(|| "Write each client with three digits, such as 100 or 001.".into())
    }
}

pub fn refusal(setting: &'static str, cause: String, remedy: impl Into<String>) -> Error {
    Error::new(ErrorKind::Data, cause).remedy(remedy).about(setting)
}

impl AbapSettings {
    pub fn is_typed(&self) -> bool {
        self.values == Some(Values::Typed)
    }

    /// Whether a table with these notes could be refused.
    pub fn may_refuse(&self, notes: Option<&Notes>) -> bool {
        let has_amounts = |notes: &Notes| notes.fields.values().any(|field| field.is_amount());
        match notes {
            _ if self.is_typed() => true,
            None => self.clients.is_some(),
            Some(notes) => {
                notes.replacement.is_some() || (self.values.is_none() && has_amounts(notes))
            }
        }
    }

    pub fn check(&self, schema: &Schema, notes: Option<&Notes>) -> Result<()> {
        let Some(notes) = notes else {
            let setting = match self.clients {
                _ if self.is_typed() => "abap.values",
                Some(_) => CLIENTS,
                None => return Ok(()),
            };
            let cause =
                format!("{setting} needs the ABAP dictionary, which does not show this table");
            let remedy = "Grant SELECT on DD03L in its schema. If it is no ABAP table, capture it without this setting.";
            return Err(refusal(setting, cause, remedy));
        };
        let forced =
            self.forced.as_ref().is_some_and(|tables| tables.matches(&schema.id.to_string()));
        if let Some(view) = notes.replacement.as_ref().filter(|_| !forced) {
            let cause = format!(
                "SAP reads the view {view} in place of this table, which may be empty or out of date"
            );
            let source = match IN_MATDOC.contains(&schema.id.table.as_str()) {
                true => "MATDOC",
                false => "the tables that the view reads",
            };
            let remedy =
                format!("Capture {source}, or list this table in abap.replaced.include.list.");
            return Err(refusal("table.include.list", cause, remedy));
        }
        let is_amount =
            |name: &&String| notes.fields.get(*name).is_some_and(|field| field.is_amount());
        match schema.columns.iter().map(|column| &column.name).find(is_amount) {
            Some(amount) if self.values.is_none() => Err(refusal(
                "abap.values",
                format!(
                    "{amount} is an amount, and SAP stores those in yen a hundred times too small"
                ),
                "Set abap.values to typed for true amounts and dates, or to stored if consumers correct them.",
            )),
            _ => Ok(()),
        }
    }

    /// A table without a client column belongs to all clients.
    pub fn client_filter(&self, schema: &Schema, notes: Option<&Notes>) -> Result<Option<Filter>> {
        let column = notes.and_then(|notes| notes.client.as_ref());
        let Some((column, Clients(clients))) = column.zip(self.clients.as_ref()) else {
            return Ok(None);
        };
        let condition = format!("{} IN ('{}')", quote(column), clients.join("', '"));
        Filter::compile(&condition, schema)
            .map(Some)
            .map_err(|cause| refusal(CLIENTS, cause, "Capture the client column."))
    }
}
