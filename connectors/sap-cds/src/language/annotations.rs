//! Annotations, flattened to dotted paths in lower case, as dots and braces mean the same.

use std::collections::BTreeMap;

use super::lexer::{Cursor, Kind, Token};
use super::{Place, Problem};

const MAX_PATH_BYTES: usize = 500;

#[derive(Clone, Debug)]
pub enum Value {
    /// The name stood alone.
    Bare,
    /// A text, a number, or in upper case a word or an enumeration's symbol.
    Scalar(String),
    List(Vec<Entry>),
    /// Within a list.
    Record(Annotations),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub value: Value,
    pub at: Place,
}

impl Entry {
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(text) => Some(text),
            _ => None,
        }
    }

    /// A single value counts as a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Annotations(BTreeMap<String, Entry>);

impl Annotations {
    /// Takes all that stand at the cursor.
    pub fn read(cursor: &mut Cursor) -> Result<Self, Problem> {
        let mut annotations = Self::default();
        while cursor.symbol('@') {
            cursor.symbol('<');
            annotations.pair(cursor, "")?;
        }
        Ok(annotations)
    }

    fn pair(&mut self, cursor: &mut Cursor, prefix: &str) -> Result<(), Problem> {
        let (at, mut path) = (cursor.at(), prefix.to_owned() + &cursor.name()?.to_lowercase());
        while cursor.symbol('.') && path.len() <= MAX_PATH_BYTES {
            path = format!("{path}.{}", cursor.name()?.to_lowercase());
        }
        if path.len() > MAX_PATH_BYTES {
            return Err(Problem::syntax(at, "This annotation's name is too long"));
        }
        let value = match cursor.symbol(':') {
            false => Value::Bare,
            true => match cursor.group('{') {
                Some(members) => return self.members(members, &format!("{path}.")),
                None => value(cursor)?,
            },
        };
        self.0.insert(path, Entry { value, at });
        Ok(())
    }

    fn members(&mut self, members: Cursor, prefix: &str) -> Result<(), Problem> {
        members.items().try_for_each(|mut member| {
            self.pair(&mut member, prefix)?;
            ended(member)
        })
    }

    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.0.get(path).filter(|entry| entry.text() != Some("NULL"))
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.get(path)?.text()
    }

    /// A Boolean's name alone means true.
    pub fn is_on(&self, path: &str) -> bool {
        self.get(path)
            .is_some_and(|entry| entry.text().is_none_or(|text| text.eq_ignore_ascii_case("true")))
    }

    /// In upper case.
    pub fn names(&self, path: &str) -> Vec<String> {
        let items = self.get(path).map_or(&[][..], Entry::items);
        items.iter().filter_map(Entry::text).map(|name| name.trim().to_uppercase()).collect()
    }

    pub fn records(&self, path: &str) -> impl Iterator<Item = (&Self, Place)> {
        let items = self.get(path).map_or(&[][..], Entry::items);
        items.iter().filter_map(|item| match &item.value {
            Value::Record(record) => Some((record, item.at)),
            _ => None,
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Entry)> {
        self.0.iter()
    }
}

fn ended(cursor: Cursor) -> Result<(), Problem> {
    if cursor.rest.is_empty() { Ok(()) } else { Err(cursor.expected("a comma")) }
}

fn value(cursor: &mut Cursor) -> Result<Value, Problem> {
    if let Some(members) = cursor.group('{') {
        let mut record = Annotations::default();
        return record.members(members, "").map(|()| Value::Record(record));
    }
    if let Some(list) = cursor.group('[') {
        let entry = |mut item: Cursor| {
            let (at, value) = (item.at(), value(&mut item)?);
            ended(item).map(|()| Entry { value, at })
        };
        return list.items().map(entry).collect::<Result<_, _>>().map(Value::List);
    }
    if cursor.symbol('#')
        && let Some(mut inner) = cursor.group('(')
    {
        return value(&mut inner);
    }
    let sign = if cursor.symbol('-') { "-" } else { "" };
    let scalar = |token: &Token| match &token.kind {
        Kind::Word(text) | Kind::Text(text) | Kind::Number(text) => Some(format!("{sign}{text}")),
        _ => None,
    };
    let text = cursor.take(scalar).ok_or_else(|| cursor.expected("a value"))?;
    while cursor.symbol('.') {
        cursor.name()?;
    }
    Ok(Value::Scalar(text))
}
