//! What an expression refers to. HANA evaluates it, so its operators hardly matter.

use super::Place;
use super::lexer::{Cursor, Kind, Token};

const AGGREGATES: [&str; 5] = ["AVG", "COUNT", "MAX", "MIN", "SUM"];

#[derive(Clone, Debug)]
pub struct Step {
    pub name: String,
    /// What follows an association in square brackets.
    pub filter: Option<Filter>,
}

#[derive(Clone, Debug)]
pub struct Filter {
    pub at: Place,
    pub to_one: bool,
    pub inner: bool,
    pub condition: Expression,
}

#[derive(Clone, Debug)]
pub struct Path {
    pub steps: Vec<Step>,
    pub at: Place,
}

impl Path {
    pub fn read(cursor: &mut Cursor) -> Option<Self> {
        let (at, mut steps) = (cursor.at(), Vec::new());
        while let Some(name) = cursor.take(Token::word) {
            // An association's parameters, if the path goes on after them.
            if let [arguments, next, ..] = cursor.rest
                && arguments.group('(').is_some()
                && (next.is_symbol('.') || next.group('[').is_some())
            {
                cursor.group('(');
            }
            let filter = cursor.group('[').map(|mut inner| {
                let at = inner.at();
                let is_one = |token: &Token| matches!(&token.kind, Kind::Number(n) if n == "1");
                let to_one = match inner.rest {
                    [one, colon, ..] if colon.is_symbol(':') => {
                        inner.rest = &inner.rest[2..];
                        is_one(one)
                    }
                    tokens => tokens.iter().take(5).any(|token| token.is_any(&["ONE"])),
                };
                let is_inner = inner.words("INNER");
                inner.words("LEFT OUTER");
                inner.words("WHERE");
                Filter { at, to_one, inner: is_inner, condition: Expression::of(inner.rest) }
            });
            steps.push(Step { name: name.into(), filter });
            if !cursor.symbol('.') {
                break;
            }
        }
        (!steps.is_empty()).then_some(Self { steps, at })
    }

    /// The path whose value these tokens have, unchanged.
    fn alone(tokens: &[Token]) -> Option<Self> {
        if let [cast, arguments] = tokens
            && cast.is_any(&["CAST"])
            && let [inner @ .., preserving, _] = arguments.group('(')?
            && preserving.is_any(&["PRESERVING"])
        {
            return Self::alone(&inner[..inner.iter().rposition(|token| token.is_any(&["AS"]))?]);
        }
        let mut cursor = Cursor::new(tokens, tokens.first()?.at);
        Self::read(&mut cursor).filter(|path| cursor.rest.is_empty() && !path.is_session())
    }

    pub fn is_session(&self) -> bool {
        self.steps[0].name == "$SESSION"
    }
}

#[derive(Clone, Debug, Default)]
pub struct Expression {
    /// Keywords and functions are among them, as only a catalog could tell them from columns.
    pub paths: Vec<Path>,
    pub aggregate: Option<Place>,
    /// If it is nothing but this.
    pub plain: Option<Path>,
    /// What is equal whenever it is true. `None` is a constant.
    pub equalities: Vec<(Path, Option<Path>)>,
}

impl Expression {
    pub fn of(tokens: &[Token]) -> Self {
        let mut expression = Self::default();
        expression.collect(tokens);
        // A filter is read again with each path around it, so nested ones must not be read here.
        if !tokens.iter().any(nests_filters) {
            expression.plain = Path::alone(tokens);
            expression.conjuncts(tokens);
        }
        expression
    }

    fn collect(&mut self, tokens: &[Token]) {
        let Some(first) = tokens.first() else { return };
        let mut cursor = Cursor::new(tokens, first.at);
        while let [token, rest @ ..] = cursor.rest {
            if token.is_any(&AGGREGATES)
                && rest.first().is_some_and(|next| next.group('(').is_some())
            {
                self.aggregate.get_or_insert(token.at);
            }
            match Path::read(&mut cursor) {
                Some(path) => self.paths.push(path),
                None => cursor.rest = rest,
            }
            if let Kind::Group(_, inner) = &token.kind {
                self.collect(inner);
            }
        }
    }

    fn conjuncts(&mut self, tokens: &[Token]) {
        if tokens.iter().any(|token| token.is_any(&["OR", "CASE"])) {
            return;
        }
        let is_constant = |side: &[Token]| match side {
            [.., last] if matches!(last.kind, Kind::Text(_)) && side.len() == 1 => true,
            [only] => matches!(only.kind, Kind::Number(_)),
            [first, _, _] => first.is_any(&["$SESSION"]),
            _ => false,
        };
        for conjunct in tokens.split(|token| token.is_any(&["AND"])) {
            if let [only] = conjunct {
                self.conjuncts(only.group('(').unwrap_or_default());
            } else if let Some(index) = conjunct.iter().position(|token| token.is_symbol('=')) {
                let (left, right) = (&conjunct[..index], &conjunct[index + 1..]);
                self.equalities.extend(match (Path::alone(left), Path::alone(right)) {
                    (Some(left), Some(right)) => Some((left, Some(right))),
                    (Some(path), None) if is_constant(right) => Some((path, None)),
                    (None, Some(path)) if is_constant(left) => Some((path, None)),
                    _ => None,
                });
            }
        }
    }
}

fn has_filter(token: &Token) -> bool {
    matches!(&token.kind, Kind::Group(bracket, inner) if *bracket == '[' || inner.iter().any(has_filter))
}

fn nests_filters(token: &Token) -> bool {
    match &token.kind {
        Kind::Group('[', inner) => inner.iter().any(has_filter),
        Kind::Group(_, inner) => inner.iter().any(nests_filters),
        _ => false,
    }
}
