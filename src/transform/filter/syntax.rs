//! Parses a condition within bounds of time and stack, which the parser does not keep itself.

use std::any::TypeId;
use std::cell::Cell;

use sqlparser::ast::Expr;
use sqlparser::dialect::{AnsiDialect, Dialect};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

/// Not counting values, so that long IN lists pass. It bounds the depth of the tree.
const MAX_WORDS: usize = 2000;
/// Enough for that depth without optimization. Only what is used takes memory.
const STACK_BYTES: usize = 256 << 20;
/// These start a statement, for whose parts the parser counts no steps.
const STATEMENTS: [Keyword; 7] = [
    Keyword::SELECT,
    Keyword::WITH,
    Keyword::VALUES,
    Keyword::INSERT,
    Keyword::UPDATE,
    Keyword::DELETE,
    Keyword::MERGE,
];

/// The parser reads a keyword's operands again when it takes it for a name instead, which doubles
/// its work at each level.
#[derive(Debug)]
struct Rationed {
    steps_left: Cell<usize>,
}

impl Dialect for Rationed {
    fn dialect(&self) -> TypeId {
        AnsiDialect {}.dialect()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        AnsiDialect {}.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        AnsiDialect {}.is_identifier_part(character)
    }

    fn parse_prefix(&self, _: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let left = self.steps_left.replace(self.steps_left.get().saturating_sub(1));
        (left == 0).then_some(Err(ParserError::RecursionLimitExceeded))
    }
}

/// The tree goes to `read` only, as a deep one would overflow the caller's stack and end the process.
pub fn with_tree<T: Send>(
    condition: &str,
    read: impl FnOnce(&Expr) -> Result<T, String> + Send,
) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || read(&parse(condition)?))
            .map_err(|error| format!("No thread can be started to read it: {error}."))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse(condition: &str) -> Result<Expr, String> {
    let refuse = |error: &dyn std::fmt::Display| {
        format!(
            "It is not an SQL condition: {:.300}.",
            error.to_string().trim_start_matches("sql parser error: ")
        )
    };
    let tokens = Tokenizer::new(&AnsiDialect {}, condition)
        .tokenize_with_location()
        .map_err(|error| refuse(&error))?;
    let is_word = |token: &Token| {
        !matches!(
            token,
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
        )
    };
    if tokens.iter().filter(|token| is_word(&token.token)).count() > MAX_WORDS {
        return Err(format!("It has over {MAX_WORDS} words and operators. Use IN for long lists."));
    }
    for token in &tokens {
        if let Token::Word(word) = &token.token
            && STATEMENTS.contains(&word.keyword)
        {
            return Err(format!(
                "{word} is not supported in a filter. Put a column of that name in double quotes."
            ));
        }
    }
    let dialect = Rationed { steps_left: Cell::new(2 * tokens.len() + 100) };
    let mut parser = Parser::new(&dialect).with_tokens_with_locations(tokens);
    let _ = parser.parse_keyword(Keyword::WHERE);
    let expression = parser.parse_expr().map_err(|error| refuse(&error))?;
    parser.expect_token(&Token::EOF).map_err(|error| refuse(&error))?;
    Ok(expression)
}
