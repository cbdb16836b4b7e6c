//! Admits a user's condition into a statement only if it can do nothing but test a row.

use std::sync::LazyLock;

use regex::Regex;
use spile_api::{Error, ErrorKind, Result};

const MAX_BYTES: usize = 100_000;
const MAX_DEPTH: usize = 50;
/// The only words that a parenthesis may follow. A user's own function could read any table.
const CALLABLE: &str = "AND OR NOT IN BETWEEN LIKE WHEN THEN ELSE ABS ADD_DAYS ADD_MONTHS ADD_SECONDS \
    COALESCE LEFT LENGTH LOWER MOD MONTH RIGHT SUBSTRING TO_DATE TO_TIMESTAMP TRIM UPPER YEAR";
/// These would start a query, or name something other than a column.
const FORBIDDEN: &str = "SELECT FROM WITH TABLE UNION INTO";

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)'[^']*'|"[^"]*"|\d+(?:\.\d+)?|[A-Za-z_]\w*|--|/\*|\S"#)
        .expect("the pattern is valid")
});

pub fn check(condition: &str) -> Result<()> {
    let refuse = |reason: String| {
        let error = Error::new(ErrorKind::Data, format!("The condition cannot be used: {reason}"));
        Err(error
            .remedy("Compare the table's columns with values, without subqueries or comments."))
    };
    if condition.len() > MAX_BYTES {
        return refuse(format!("it is longer than {MAX_BYTES} bytes"));
    }
    let listed =
        |list: &str, word: &str| list.split(' ').any(|entry| entry.eq_ignore_ascii_case(word));
    let is_name = |token: &str| {
        token.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            || (token.starts_with('"') && token.len() > 1)
    };
    let (mut depth, mut previous) = (0, "");
    for token in TOKEN.find_iter(condition).map(|token| token.as_str()) {
        match token {
            "(" if is_name(previous) && !listed(CALLABLE, previous) => {
                return refuse(format!("it calls {previous}"));
            }
            "(" if depth == MAX_DEPTH => {
                return refuse(format!("it is nested over {MAX_DEPTH} deep"));
            }
            "(" => depth += 1,
            ")" if depth > 0 => depth -= 1,
            "=" | "<" | ">" | "!" | "+" | "-" | "*" | "/" | "|" | "," => {}
            _ if is_name(token) && !listed(FORBIDDEN, token) => {}
            _ if token.starts_with(|first: char| first.is_ascii_digit())
                || (token.starts_with('\'') && token.len() > 1) => {}
            _ => return refuse(format!("it holds {token}")),
        }
        previous = token;
    }
    if depth == 0 { Ok(()) } else { refuse("a parenthesis is not closed".into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_can_test_a_row_and_nothing_else() {
        for (condition, refusal) in [
            (
                r#"ERDAT >= '20260101' AND ("/BIC/A" IN (1, -2.5) OR upper(N) LIKE 'it''s ); --%')"#,
                "",
            ),
            ("1 = 1) UNION (SELECT 1", "it holds )"),
            ("A IN (select B from T)", "it holds select"),
            ("A = 1; DROP TABLE T", "it holds ;"),
            ("A = 1 -- more", "it holds --"),
            ("A = 1 /* more */", "it holds /*"),
            ("A = ?", "it holds ?"),
            ("A = 'open", "it holds '"),
            ("S.LEAK() = 1", "it holds ."),
            (r#""LEAK" (A) = 1"#, r#"it calls "LEAK""#),
            ("(A = 1", "a parenthesis is not closed"),
            (&"(".repeat(51), "it is nested over 50 deep"),
        ] {
            let cause = check(condition).err().map(|error| error.cause).unwrap_or_default();
            assert_eq!(cause.trim_start_matches("The condition cannot be used: "), refusal);
        }
    }
}
