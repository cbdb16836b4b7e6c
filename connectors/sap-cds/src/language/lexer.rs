//! Turns a source into tokens, with what brackets enclose as one token.

use super::{Place, Problem, START};

pub const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug)]
pub enum Kind {
    /// In upper case.
    Word(String),
    Text(String),
    Number(String),
    Symbol(char),
    /// With its opening bracket.
    Group(char, Vec<Token>),
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    pub at: Place,
}

impl Token {
    pub fn word(&self) -> Option<&str> {
        match &self.kind {
            Kind::Word(word) => Some(word),
            _ => None,
        }
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        self.word().is_some_and(|word| words.contains(&word))
    }

    pub fn is_symbol(&self, symbol: char) -> bool {
        matches!(self.kind, Kind::Symbol(found) if found == symbol)
    }

    pub fn group(&self, bracket: char) -> Option<&[Token]> {
        match &self.kind {
            Kind::Group(found, tokens) if *found == bracket => Some(tokens),
            _ => None,
        }
    }
}

fn is_name_part(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn name_length(text: &str) -> usize {
    text.find(|character| !is_name_part(character)).unwrap_or(text.len())
}

/// Of a name such as `/DMO/FLIGHT`, `_Text` or `$session`. 0 if none starts here.
fn word_length(text: &str) -> usize {
    let namespace = |start: &str| {
        let rest = text.strip_prefix(start)?;
        let length = name_length(rest);
        let name = rest[length..].strip_prefix('/').filter(|_| length > 0)?;
        name.starts_with(is_name_part).then_some(start.len() + length + 1)
    };
    let start = namespace("/").or_else(|| namespace("_/"));
    let start = start.unwrap_or(usize::from(text.starts_with('$')));
    start + name_length(&text[start..])
}

/// The value of the literal that `text` starts with, and its length in the source.
fn literal(text: &str) -> Option<(String, usize)> {
    let (mut value, mut characters) = (String::new(), text.char_indices().skip(1).peekable());
    while let Some((index, character)) = characters.next() {
        let escapes = |&(_, next): &(usize, char)| match character {
            '\\' => matches!(next, '\'' | '\\'),
            _ => character == '\'' && next == '\'',
        };
        match (character, characters.next_if(escapes)) {
            (_, Some((_, escaped))) => value.push(escaped),
            ('\'', None) => return Some((value, index + 1)),
            ('\n' | '\r', None) => break,
            _ => value.push(character),
        }
    }
    None
}

/// The next token if it is no blank or comment, and its length.
fn next(rest: &str, first: char, at: Place) -> Result<(Option<Kind>, usize), Problem> {
    let unclosed = |what| Problem::syntax(at, format!("This {what} is never closed"));
    Ok(if rest.starts_with("//") || rest.starts_with("--") {
        (None, rest.find(['\n', '\r']).unwrap_or(rest.len()))
    } else if let Some(comment) = rest.strip_prefix("/*") {
        (None, comment.find("*/").ok_or_else(|| unclosed("comment"))? + 4)
    } else if first == '\'' {
        let (value, length) = literal(rest).ok_or_else(|| unclosed("text"))?;
        (Some(Kind::Text(value)), length)
    } else if first.is_ascii_digit() {
        let length = rest.find(|c| !is_name_part(c) && c != '.').unwrap_or(rest.len());
        (Some(Kind::Number(rest[..length].into())), length)
    } else if let length @ 1.. = word_length(rest) {
        (Some(Kind::Word(rest[..length].to_uppercase())), length)
    } else if first.is_whitespace() || matches!(first, '\u{feff}' | '\u{200b}' | '\u{1a}' | '"') {
        (None, first.len_utf8())
    } else if first.is_ascii_punctuation() {
        (Some(Kind::Symbol(first)), 1)
    } else {
        return Err(Problem::syntax(at, format!("The character {first:?} has no place here")));
    })
}

pub fn tokens(source: &str) -> Result<Vec<Token>, Problem> {
    if source.len() > MAX_BYTES {
        return Err(Problem::syntax(START, "A source can have at most 1 MiB"));
    }
    let (mut rest, mut place) = (source, START);
    let (mut tokens, mut open) = (Vec::new(), Vec::<(char, Place, Vec<Token>)>::new());
    while let Some(first) = rest.chars().next() {
        let (at, (kind, length)) = (place, next(rest, first, place)?);
        for (index, character) in rest[..length].char_indices() {
            let ends_line =
                character == '\n' || (character == '\r' && !rest[index..].starts_with("\r\n"));
            place = match ends_line {
                true => Place { line: place.line + 1, column: 1 },
                false => Place { column: place.column + 1, ..place },
            };
        }
        rest = &rest[length..];
        match kind {
            Some(Kind::Symbol('(' | '[' | '{')) if open.len() == MAX_DEPTH => {
                return Err(Problem::syntax(at, format!("Brackets nest over {MAX_DEPTH} deep")));
            }
            Some(Kind::Symbol('(' | '[' | '{')) => {
                open.push((first, at, std::mem::take(&mut tokens)))
            }
            Some(Kind::Symbol(')' | ']' | '}')) => {
                let (bracket, at, outer) = open
                    .pop_if(|(bracket, ..)| {
                        matches!((*bracket, first), ('(', ')') | ('[', ']') | ('{', '}'))
                    })
                    .ok_or_else(|| Problem::syntax(at, format!("This {first} closes nothing")))?;
                let inner = std::mem::replace(&mut tokens, outer);
                tokens.push(Token { kind: Kind::Group(bracket, inner), at });
            }
            kind => tokens.extend(kind.map(|kind| Token { kind, at })),
        }
    }
    match open.pop() {
        Some((bracket, at, _)) => {
            Err(Problem::syntax(at, format!("This {bracket} is never closed")))
        }
        None => Ok(tokens),
    }
}

/// Walks along tokens.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a [Token],
    /// Stands for the end.
    last: Place,
}

impl<'a> Cursor<'a> {
    /// `around` stands in for the place of a token if there is none.
    pub fn new(rest: &'a [Token], around: Place) -> Self {
        Self { rest, last: rest.last().map_or(around, |token| token.at) }
    }

    pub fn at(&self) -> Place {
        self.rest.first().map_or(self.last, |token| token.at)
    }

    pub fn take<T>(&mut self, read: impl FnOnce(&'a Token) -> Option<T>) -> Option<T> {
        let (first, rest) = self.rest.split_first()?;
        read(first).inspect(|_| self.rest = rest)
    }

    /// Takes all of these words, or none.
    pub fn words(&mut self, phrase: &str) -> bool {
        let mut ahead = *self;
        let found = phrase
            .split(' ')
            .all(|word| ahead.take(|token| token.is_any(&[word]).then_some(())).is_some());
        if found {
            *self = ahead;
        }
        found
    }

    pub fn symbol(&mut self, symbol: char) -> bool {
        self.take(|token| token.is_symbol(symbol).then_some(())).is_some()
    }

    pub fn group(&mut self, bracket: char) -> Option<Self> {
        self.take(|token| Some(Self::new(token.group(bracket)?, token.at)))
    }

    pub fn expected(&self, what: &str) -> Problem {
        let place = if self.rest.is_empty() { "after this" } else { "here" };
        Problem::syntax(self.at(), format!("Expected {what} {place}"))
    }

    pub fn name(&mut self) -> Result<String, Problem> {
        self.take(Token::word).map(String::from).ok_or_else(|| self.expected("a name"))
    }

    /// Takes the tokens before the first at which `ends` holds. A word after a dot is a name.
    pub fn until(&mut self, ends: impl Fn(&[Token]) -> bool) -> &'a [Token] {
        let rest = self.rest;
        let is_end = |&index: &usize| {
            ends(&rest[index..]) && (index == 0 || !rest[index - 1].is_symbol('.'))
        };
        let taken;
        (taken, self.rest) = rest.split_at((0..rest.len()).find(is_end).unwrap_or(rest.len()));
        taken
    }

    /// What commas separate.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let items = self.rest.split(|token| token.is_symbol(','));
        items.filter(|item| !item.is_empty()).map(move |item| Self::new(item, self.last))
    }
}
