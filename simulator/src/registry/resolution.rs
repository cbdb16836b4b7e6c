//! Whether one Avro schema can read all that another can write. Logical types play no part.

use super::avro::{Field, Schema, Shape, Type};

/// The error says what cannot be read.
pub fn check(reader: &Schema, writer: &Schema) -> Result<(), String> {
    Resolver { reader, writer, open: Vec::new() }.types(&reader.root, &writer.root)
}

struct Resolver<'a> {
    reader: &'a Schema,
    writer: &'a Schema,
    /// The pairs of records under comparison. Meeting one again ends a recursive type.
    open: Vec<(&'a str, &'a str)>,
}

impl<'a> Resolver<'a> {
    fn types(&mut self, reader: &'a Type, writer: &'a Type) -> Result<(), String> {
        match (reader, writer) {
            (_, Type::Union(all)) => all.iter().try_for_each(|branch| self.types(reader, branch)),
            (Type::Union(any), _) if any.iter().any(|one| self.types(one, writer).is_ok()) => {
                Ok(())
            }
            (Type::Primitive(to), Type::Primitive(from)) if promotes(from, to) => Ok(()),
            (Type::Array(reader), Type::Array(writer)) | (Type::Map(reader), Type::Map(writer)) => {
                self.types(reader, writer)
            }
            (Type::Named(reader), Type::Named(writer)) => self.named(reader, writer),
            _ => Err(format!("{} cannot read {}", reader.label(), writer.label())),
        }
    }

    fn named(&mut self, reader: &'a str, writer: &'a str) -> Result<(), String> {
        let (new, old) = (&self.reader.definitions[reader], &self.writer.definitions[writer]);
        // Namespaces need not match.
        let same_name = reader.rsplit('.').next() == writer.rsplit('.').next();
        if !same_name && !new.aliases.iter().any(|alias| alias == writer) {
            return Err(format!("the name {writer} has become {reader}"));
        }
        match (&new.shape, &old.shape) {
            _ if self.open.contains(&(reader, writer)) => Ok(()),
            (Shape::Record(fields), Shape::Record(written)) => {
                self.open.push((reader, writer));
                let outcome = fields.iter().try_for_each(|field| self.field(field, written));
                self.open.pop();
                outcome
            }
            (Shape::Enum { symbols, has_default }, Shape::Enum { symbols: written, .. })
                if *has_default || written.iter().all(|symbol| symbols.contains(symbol)) =>
            {
                Ok(())
            }
            (Shape::Fixed(size), Shape::Fixed(written)) if size == written => Ok(()),
            _ => Err(format!("{reader} cannot hold every value that it held")),
        }
    }

    fn field(&mut self, field: &'a Field, written: &'a [Field]) -> Result<(), String> {
        let mut names = std::iter::once(&field.name).chain(&field.aliases);
        let outcome = match names.find_map(|name| written.iter().find(|old| old.name == *name)) {
            Some(old) => self.types(&field.kind, &old.kind),
            None if field.has_default => Ok(()),
            None => Err("a new field needs a default".to_owned()),
        };
        outcome.map_err(|cause| format!("{}: {cause}", field.name))
    }
}

fn promotes(from: &str, to: &str) -> bool {
    let mut wider = ["int", "long", "float", "double"].into_iter().skip_while(|name| *name != from);
    from == to
        || wider.any(|name| name == to)
        || matches!((from, to), ("string", "bytes") | ("bytes", "string"))
}
