//! Writes for a terminal.

use std::io::{self, Write};

/// `println!` that returns an error when nobody reads any more, where that would panic.
macro_rules! say {
    ($($argument:tt)*) => {
        std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($argument)*)))?
    };
}
pub(super) use say;

/// A control character in a name or a value must not steer the terminal.
pub fn harmless(text: &str) -> String {
    match text.contains(char::is_control) {
        true => text.escape_debug().collect(),
        false => text.into(),
    }
}

pub fn harmless_lines(text: &str) -> String {
    text.lines().map(harmless).collect::<Vec<_>>().join("\n")
}

pub fn seconds(milliseconds: u64) -> String {
    format!("{:.1} s", milliseconds as f64 / 1000.0)
}

/// Milliseconds since 1970, in UTC.
pub fn time(milliseconds: &serde_json::Value) -> String {
    let time = milliseconds.as_i64().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
    time.map(|time| format!("{time:.3}")).unwrap_or_default()
}

pub fn print_columns(
    out: &mut impl Write,
    heading: impl IntoIterator<Item = impl AsRef<str>>,
    rows: impl Iterator<Item = Vec<String>>,
) -> io::Result<()> {
    let mut lines: Vec<Vec<String>> =
        vec![heading.into_iter().map(|name| harmless(name.as_ref())).collect()];
    lines.extend(rows.map(|row| row.iter().map(|cell| harmless(cell)).collect()));
    let width = |column: usize| {
        lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0).min(200)
    };
    let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    for line in lines {
        let cells: Vec<_> =
            line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}
