//! Splits SQL text into tokens.

use crate::error::{LONG_IDENTIFIER, Result, SYNTAX};

const MAX_IDENTIFIER_BYTES: usize = 127;
const SYMBOLS: [&str; 23] = [
    "<=", ">=", "<>", "!=", "||", "=>", ":=", "::", "..", "(", ")", ",", ".", ";", "*", "/", "+",
    "-", "=", "<", ">", "?", ":",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// An unquoted name or keyword, in upper case.
    Word(String),
    Quoted(String),
    Text(String),
    Binary(Vec<u8>),
    Number(String),
    Symbol(&'static str),
    End,
}

/// Each token with its byte offset. The last is [`Token::End`].
pub fn tokenize(sql: &str) -> Result<Vec<(Token, usize)>> {
    let mut tokens = Vec::new();
    let mut rest = sql;
    loop {
        rest = skip_blanks(rest)?;
        let offset = sql.len() - rest.len();
        if rest.is_empty() {
            tokens.push((Token::End, offset));
            return Ok(tokens);
        }
        let (token, length) = token(rest)?;
        if let Token::Word(name) | Token::Quoted(name) = &token
            && name.len() > MAX_IDENTIFIER_BYTES
        {
            return LONG_IDENTIFIER.fail(name);
        }
        tokens.push((token, offset));
        rest = &rest[length..];
    }
}

fn skip_blanks(mut rest: &str) -> Result<&str> {
    loop {
        rest = rest.trim_start();
        if rest.starts_with("--") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/").ok_or_else(|| SYNTAX.with("unterminated comment"))?.1;
        } else {
            return Ok(rest);
        }
    }
}

pub fn word_length(rest: &str) -> usize {
    rest.find(|c: char| !c.is_alphanumeric() && !"_#$".contains(c)).unwrap_or(rest.len())
}

fn token(rest: &str) -> Result<(Token, usize)> {
    Ok(match rest.as_bytes() {
        [b'\'', ..] => quoted(rest).map(|(text, length)| (Token::Text(text), length))?,
        [b'n' | b'N', b'\'', ..] => token(&rest[1..]).map(|(text, length)| (text, length + 1))?,
        [b'x' | b'X', b'\'', ..] => {
            let (digits, length) = quoted(&rest[1..])?;
            (Token::Binary(hex::decode(digits).map_err(|error| SYNTAX.with(error))?), length + 1)
        }
        [b'"', ..] => match quoted(rest)? {
            (name, _) if name.is_empty() => return SYNTAX.fail("zero-length identifier"),
            (name, length) => (Token::Quoted(name), length),
        },
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            let length = number_length(rest.as_bytes());
            (Token::Number(rest[..length].to_owned()), length)
        }
        _ if rest.starts_with(|c: char| c.is_alphabetic() || c == '_') => {
            let length = word_length(rest);
            (Token::Word(rest[..length].to_uppercase()), length)
        }
        _ => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            Some(symbol) => (Token::Symbol(symbol), symbol.len()),
            None => return SYNTAX.fail(format!("incorrect syntax near \"{rest:.1}\"")),
        },
    })
}

/// The text between the quote that `rest` starts with and its partner, and the length of it all.
fn quoted(rest: &str) -> Result<(String, usize)> {
    let quote = &rest[..1];
    let mut text = String::new();
    let mut at = 1;
    loop {
        let length = rest[at..].find(quote).ok_or_else(|| SYNTAX.with("unterminated quote"))?;
        text.push_str(&rest[at..at + length]);
        at += length + 1;
        if !rest[at..].starts_with(quote) {
            return Ok((text, at));
        }
        text.push_str(quote);
        at += 1;
    }
}

fn number_length(bytes: &[u8]) -> usize {
    let digits =
        |from: usize| from + bytes[from..].iter().take_while(|b| b.is_ascii_digit()).count();
    let mut end = digits(0);
    if bytes[end..].starts_with(b".") && !bytes[end..].starts_with(b"..") {
        end = digits(end + 1);
    }
    match bytes[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] => digits(end + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits(end + 2),
        _ => end,
    }
}
