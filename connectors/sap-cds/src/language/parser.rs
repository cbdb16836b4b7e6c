//! The structure of one definition: its sources, associations and elements.

use super::annotations::Annotations;
use super::expression::{Expression, Path};
use super::lexer::{self, Cursor, Kind, Token};
use super::{Place, Problem, START, Severity};

const MAX_ELEMENTS: usize = 5000;
const MAX_SOURCES: usize = 500;
const JOIN_WORDS: [&str; 9] =
    ["INNER", "LEFT", "RIGHT", "FULL", "CROSS", "JOIN", "EXACT", "MANY", "ONE"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Join {
    /// Also the first source.
    Inner,
    Left,
    /// One that says that it never adds rows.
    LeftToOne,
}

#[derive(Debug)]
pub struct DataSource {
    pub name: String,
    pub alias: String,
    pub at: Place,
    pub join: Join,
    pub on: Expression,
}

#[derive(Debug)]
pub struct Association {
    pub target: String,
    pub alias: String,
    pub to_many: bool,
    pub on: Expression,
}

#[derive(Debug)]
pub struct Element {
    pub name: String,
    pub at: Place,
    pub is_key: bool,
    pub value: Expression,
}

#[derive(Debug, Default)]
pub struct Select {
    pub sources: Vec<DataSource>,
    pub associations: Vec<Association>,
    pub elements: Vec<Element>,
    /// Whether it has `*`.
    pub takes_all: bool,
    pub condition: Expression,
    /// What keeps a row from belonging to one row of one table.
    pub obstacles: Vec<Problem>,
}

#[derive(Debug)]
pub struct Definition {
    /// In upper case.
    pub name: String,
    pub(super) at: Place,
    /// Of all that follows the first annotations, but for layout and comments.
    pub(super) fingerprint: [u8; 8],
    pub(super) annotations: Annotations,
    /// Or why there is no view in HANA to select from.
    pub(super) select: Result<Select, Problem>,
}

impl Definition {
    pub fn label(&self) -> Option<&str> {
        self.annotations.text("endusertext.label")
    }

    /// The name of the view that SAP generates in HANA.
    pub fn sql_name(&self) -> String {
        self.annotations.names("abapcatalog.sqlviewname").pop().unwrap_or_else(|| self.name.clone())
    }

    pub fn is_extension(&self) -> bool {
        self.select.as_ref().is_err_and(|problem| problem.code == "extension")
    }
}

pub fn parse(source: &str) -> Result<Definition, Problem> {
    let tokens = lexer::tokens(source)?;
    let cursor = &mut Cursor::new(&tokens, START);
    let annotations = Annotations::read(cursor)?;
    let (at, fingerprint) = (cursor.at(), spile_hana::catalog::digest(&spelling(cursor.rest)));
    let extends = cursor.words("EXTEND") || cursor.words("ANNOTATE");
    cursor.words("DEFINE");
    cursor.words("ROOT");
    let kinds = [
        ("VIEW ENTITY", None),
        ("VIEW", None),
        ("TRANSIENT VIEW ENTITY", Some(("transient", "an analytical query"))),
        ("TABLE FUNCTION", Some(("table-function", "a table function"))),
        ("ABSTRACT ENTITY", Some(("abstract", "an abstract entity"))),
        ("CUSTOM ENTITY", Some(("custom", "a custom entity"))),
        ("HIERARCHY", Some(("hierarchy", "a hierarchy"))),
        ("TABLE ENTITY", Some(("table-entity", "a table entity"))),
        ("EXTERNAL ENTITY", Some(("external", "an external entity"))),
        ("ENTITY", Some(("extension", "an extension"))),
    ];
    let Some((_, other)) = kinds.into_iter().find(|(phrase, _)| cursor.words(phrase)) else {
        return Err(cursor.expected("DEFINE VIEW or another definition"));
    };
    let name = cursor.name()?;
    let select =
        match other.filter(|_| !extends).or(extends.then_some(("extension", "an extension"))) {
            Some((code, what)) => {
                let message = format!("This is {what}, for which HANA has no view of its own");
                Err(Problem::new(Severity::Fatal, code, at, message)
                    .remedy("Capture a view that selects from tables or from other views."))
            }
            None => view(cursor)?,
        };
    Ok(Definition { name, at, fingerprint, annotations, select })
}

fn spelling(tokens: &[Token]) -> serde_json::Value {
    let spell = |token: &Token| match &token.kind {
        Kind::Word(text) | Kind::Number(text) => text.as_str().into(),
        Kind::Text(text) => format!("'{text}").into(),
        Kind::Symbol(symbol) => symbol.to_string().into(),
        Kind::Group(_, inner) => spelling(inner),
    };
    serde_json::Value::Array(tokens.iter().map(spell).collect())
}

/// The inner error is that of a view that parses.
fn view(cursor: &mut Cursor) -> Result<Result<Select, Problem>, Problem> {
    let starts_query = |rest: &[Token]| matches!(rest, [first, second, ..] if first.is_any(&["AS"]) && second.is_any(&["SELECT", "PROJECTION"]));
    let header = cursor.until(starts_query);
    let mut select = Select::default();
    if !cursor.words("AS") {
        return Err(cursor.expected("AS SELECT"));
    }
    select.read(cursor)?;
    if let Some(parameters) = header.iter().find(|token| token.is_any(&["PARAMETERS"])) {
        let message = "A view with parameters has no one set of rows";
        return Ok(Err(Problem::new(Severity::Fatal, "parameters", parameters.at, message)
            .remedy("Capture a view without parameters on the same tables.")));
    }
    let names = header.first().and_then(|token| token.group('(')).unwrap_or_default();
    for (element, name) in select.elements.iter_mut().zip(names.iter().filter_map(Token::word)) {
        element.name = name.into();
    }
    Ok(Ok(select))
}

fn starts_join(rest: &[Token]) -> bool {
    // LEFT and RIGHT are also functions.
    let words = rest.iter().take(9).map_while(Token::word);
    let mut words = words.skip_while(|word| {
        *word != "JOIN" && (JOIN_WORDS.contains(word) || ["OUTER", "TO"].contains(word))
    });
    words.next() == Some("JOIN")
}

fn starts_clause(rest: &[Token]) -> bool {
    let clauses = ["WHERE", "GROUP", "HAVING", "UNION", "EXCEPT", "INTERSECT"];
    rest[0].is_any(&clauses) || rest[0].is_symbol(';') || rest[0].is_symbol('@')
}

fn ends_condition(rest: &[Token]) -> bool {
    rest[0].is_any(&["ASSOCIATION", "COMPOSITION", "ON", "WITH", "REDEFINE"])
        || rest[0].group('{').is_some()
        || starts_join(rest)
        || starts_clause(rest)
}

impl Select {
    fn obstacle(&mut self, code: &'static str, at: Place, message: &str, remedy: &str) {
        self.obstacles.push(Problem::new(Severity::Error, code, at, message).remedy(remedy));
    }

    fn aggregate(&mut self, at: Place) {
        if self.obstacles.iter().all(|problem| problem.code != "aggregate") {
            let remedy = "Capture the rows, and aggregate them downstream.";
            self.obstacle("aggregate", at, "An aggregate makes one row of many", remedy);
        }
    }

    fn read(&mut self, cursor: &mut Cursor) -> Result<(), Problem> {
        let mut leading = None;
        if !cursor.words("PROJECTION ON") {
            cursor.words("SELECT");
            cursor.words("DISTINCT");
            let at = cursor.at();
            let list = cursor.until(|rest| rest[0].is_any(&["FROM"]));
            leading = (!list.is_empty()).then(|| Cursor::new(list, at));
            if !cursor.words("FROM") {
                return Err(Problem::syntax(at, "Expected FROM here"));
            }
        }
        self.joins(cursor, Join::Inner)?;
        while self.association(cursor)? {}
        let list = leading.or_else(|| cursor.group('{'));
        for item in list.ok_or_else(|| cursor.expected("the elements in braces"))?.items() {
            self.element(item)?;
        }
        if cursor.words("WHERE") {
            self.condition = Expression::of(cursor.until(starts_clause));
        }
        let at = cursor.at();
        while cursor.words("GROUP BY") || cursor.words("HAVING") {
            self.aggregate(at);
            cursor.until(starts_clause);
        }
        let at = cursor.at();
        if ["UNION", "EXCEPT", "INTERSECT"].iter().any(|word| cursor.words(word)) {
            let message = "A union or another set operation has no one main table";
            self.obstacle("union", at, message, "Capture each branch as a view of its own.");
            cursor.rest = &[];
        }
        cursor.symbol(';');
        if cursor.rest.is_empty() { Ok(()) } else { Err(cursor.expected("the end of the view")) }
    }

    /// `join` is how the whole is joined to what came before.
    fn joins(&mut self, cursor: &mut Cursor, join: Join) -> Result<(), Problem> {
        // A nested join's ON comes before that of the join around it.
        let mut waiting = Vec::new();
        self.source(cursor, join)?;
        loop {
            let at = cursor.at();
            if cursor.words("ON") {
                let index: usize =
                    waiting.pop().ok_or_else(|| Problem::syntax(at, "This ON has no JOIN"))?;
                self.sources[index].on = Expression::of(cursor.until(ends_condition));
                continue;
            } else if !starts_join(cursor.rest) {
                return match waiting.is_empty() {
                    true => Ok(()),
                    false => Err(cursor.expected("ON")),
                };
            }
            let words = cursor.until(|rest| rest[0].is_any(&["JOIN"]));
            cursor.words("JOIN");
            let has = |word| words.iter().any(|token| token.is_any(&[word]));
            let ends_in = |word| words.last().is_some_and(|token| token.is_any(&[word]));
            if has("RIGHT") || has("FULL") {
                let message = "This outer join has rows without a row of the main table";
                let remedy = "Swap its sides, and make it a left outer join.";
                self.obstacle("outer-join", at, message, remedy);
            } else if has("CROSS") || ends_in("MANY") {
                let message = "A to-many join makes several rows of one";
                self.obstacle(
                    "to-many",
                    at,
                    message,
                    "Select from the table with the many rows, and join the other to it.",
                );
            }
            waiting.extend((!has("CROSS")).then_some(self.sources.len()));
            let join = match has("LEFT") {
                true if ends_in("ONE") => Join::LeftToOne,
                true => Join::Left,
                false => Join::Inner,
            };
            self.source(cursor, join)?;
        }
    }

    fn source(&mut self, cursor: &mut Cursor, join: Join) -> Result<(), Problem> {
        if let Some(mut inner) = cursor.group('(') {
            self.joins(&mut inner, join)?;
            return if inner.rest.is_empty() { Ok(()) } else { Err(inner.expected("JOIN")) };
        }
        let at = cursor.at();
        let Path { mut steps, .. } =
            Path::read(cursor).ok_or_else(|| cursor.expected("a table or view"))?;
        if steps.len() > 1 {
            let remedy = "Select from the association's target by its name.";
            self.obstacle("path-source", at, "Spile cannot follow a path in FROM", remedy);
        }
        if self.sources.len() == MAX_SOURCES {
            return Err(Problem::syntax(at, format!("A view can have {MAX_SOURCES} sources")));
        }
        cursor.group('(');
        let name = steps.swap_remove(0).name;
        let has_alias = cursor.words("AS")
            || (cursor.rest.first().and_then(Token::word).is_some()
                && !ends_condition(cursor.rest));
        let alias = if has_alias { cursor.name()? } else { name.clone() };
        self.sources.push(DataSource { name, alias, at, join, on: Expression::default() });
        Ok(())
    }

    /// Returns whether there was one.
    fn association(&mut self, cursor: &mut Cursor) -> Result<bool, Problem> {
        if cursor.words("REDEFINE ASSOCIATION") {
            cursor.until(ends_condition);
            return Ok(true);
        } else if !cursor.words("ASSOCIATION") && !cursor.words("COMPOSITION") {
            return Ok(false);
        }
        let highest = cursor.group('[').and_then(|range| range.rest.last());
        let mut to_many = highest.is_some_and(
            |token| !matches!(&token.kind, Kind::Number(n) if n == "1" || n.ends_with("..1")),
        );
        let cardinality = ["OF", "TO", "EXACT", "ONE", "MANY", "PARENT"];
        if let [.., last] = cursor.until(|rest| !rest[0].is_any(&cardinality)) {
            to_many |= last.is_any(&["MANY"]);
        }
        let target = cursor.name()?;
        let alias = if cursor.words("AS") { cursor.name()? } else { target.clone() };
        let on = if cursor.words("ON") { cursor.until(ends_condition) } else { &[] };
        let mut on = Expression::of(on);
        if cursor.words("WITH DEFAULT FILTER") {
            on.paths.extend(Expression::of(cursor.until(ends_condition)).paths);
        }
        if self.associations.len() == MAX_SOURCES {
            return Err(cursor.expected(&format!("at most {MAX_SOURCES} associations")));
        }
        self.associations.push(Association { target, alias, to_many, on });
        Ok(true)
    }

    fn element(&mut self, mut item: Cursor) -> Result<(), Problem> {
        Annotations::read(&mut item)?;
        let (at, is_key) = (item.at(), item.words("KEY"));
        if item.words("VIRTUAL") {
            return Ok(());
        }
        let is_suffix = |rest: &[Token]| {
            rest[0].is_symbol('@')
                || (rest[0].is_symbol(':')
                    && rest.get(1).is_some_and(|next| next.is_any(&["REDIRECTED", "LOCALIZED"])))
        };
        let (value, alias) = match item.until(is_suffix) {
            [first, ..] if first.is_any(&["$EXTENSION"]) => return Ok(()),
            [.., last] if last.is_symbol('*') => {
                self.takes_all = true;
                return Ok(());
            }
            [value @ .., keyword, alias] if keyword.is_any(&["AS"]) => {
                (Expression::of(value), alias.word())
            }
            value => (Expression::of(value), None),
        };
        let own_name = value.plain.as_ref().and_then(|path| path.steps.last());
        let Some(name) = alias.or(own_name.map(|step| step.name.as_str())).map(String::from) else {
            return Err(Problem::syntax(at, "This element needs a name, or a comma after it"));
        };
        if self.elements.len() == MAX_ELEMENTS {
            return Err(Problem::syntax(at, format!("A view can have {MAX_ELEMENTS} elements")));
        }
        value.aggregate.inspect(|&at| self.aggregate(at));
        self.elements.push(Element { name, at, is_key, value });
        Ok(())
    }
}
