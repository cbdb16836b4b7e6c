//! Splits SQL text into statements, as soon as each is complete.

use std::io;
use std::sync::LazyLock;

use regex::Regex;

/// Comments, quoted text, words and single characters. What is not closed runs to the end.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?si)--[^\n]*|/\*.*?(?:\*/|\z)|'[^']*'?|"[^"]*"?|END\s+(?:IF|FOR|WHILE|LOOP)\b|[\w#$]+|\S"#).expect("the pattern is valid")
});

pub struct Script<L> {
    lines: std::iter::Fuse<L>,
    text: String,
    /// Where the next statement's text begins.
    start: usize,
}

impl<L: Iterator<Item = io::Result<String>>> Script<L> {
    pub fn new(lines: L) -> Self {
        Self { lines: lines.fuse(), text: String::new(), start: 0 }
    }

    /// A semicolon ends a statement, except within BEGIN and END.
    fn take_statement(&mut self, at_end: bool) -> Option<String> {
        let (mut first, mut depth) = (None, 0_usize);
        for token in TOKEN.find_iter(&self.text[self.start..]) {
            let (word, at) = (token.as_str(), self.start + token.start());
            match first {
                Some(first) if word == ";" && depth == 0 => {
                    self.start = at + 1;
                    return Some(self.text[first..at].trim_end().into());
                }
                None if word == ";" || word.starts_with("--") || word.starts_with("/*") => continue,
                _ => first.get_or_insert(at),
            };
            if word.eq_ignore_ascii_case("BEGIN") || word.eq_ignore_ascii_case("CASE") {
                depth += 1;
            } else if word.eq_ignore_ascii_case("END") {
                depth = depth.saturating_sub(1);
            }
        }
        let rest = first.filter(|_| at_end)?;
        self.start = self.text.len();
        Some(self.text[rest..].trim_end().into())
    }
}

impl<L: Iterator<Item = io::Result<String>>> Iterator for Script<L> {
    type Item = io::Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut may_be_complete = true;
        loop {
            if let Some(statement) = may_be_complete.then(|| self.take_statement(false)).flatten() {
                return Some(Ok(statement));
            }
            let line = match self.lines.next() {
                Some(Ok(line)) => line,
                Some(Err(error)) => return Some(Err(error)),
                None => return self.take_statement(true).map(Ok),
            };
            self.text.drain(..std::mem::take(&mut self.start));
            self.text.extend([
                if self.text.is_empty() { line.trim_start_matches('\u{feff}') } else { &line },
                "\n",
            ]);
            may_be_complete = line.contains(';');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_semicolon_between_statements_splits() {
        let trigger = "CREATE TRIGGER t BEGIN IF a THEN x := CASE WHEN b THEN 1 END; end if; END";
        let text = format!(
            "\u{feff}-- one; two\r\n\r\nSELECT 'a;''b', \"c;\" /* ; */ FROM t;;\r\n{trigger};\nCOMMIT\n-- done"
        );
        let statements: Vec<_> =
            Script::new(text.lines().map(|line| Ok(line.into()))).map(Result::unwrap).collect();
        assert_eq!(
            statements,
            ["SELECT 'a;''b', \"c;\" /* ; */ FROM t", trigger, "COMMIT\n-- done"]
        );
    }
}
