//! A source's rows, and how an image is compared with them.

use serde_json::Value;

use super::Image;

/// A row's values as SQL prints them.
pub type TextRow = Vec<Option<String>>;

/// The result of a query.
#[derive(Clone, Debug)]
pub struct Rows {
    pub columns: Vec<String>,
    pub values: Vec<TextRow>,
}

impl From<(Vec<String>, Vec<TextRow>)> for Rows {
    fn from((columns, values): (Vec<String>, Vec<TextRow>)) -> Self {
        Self { columns, values }
    }
}

impl Rows {
    /// Returns the values of `image` in the order of `columns`, if it has exactly those.
    pub(super) fn project_image(&self, image: &Image) -> Option<TextRow> {
        if image.len() != self.columns.len() {
            return None;
        }
        self.columns.iter().map(|column| image.get(column).map(format_value)).collect()
    }
}

fn format_value(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => match text.strip_suffix('Z').filter(|rest| is_iso_time(rest)) {
            Some(time) => Some(time.replace('T', " ")),
            None => Some(text.clone()),
        },
        other => Some(other.to_string()),
    }
}

fn is_iso_time(text: &str) -> bool {
    text.len() >= 8
        && text.contains([':', '-'])
        && text.chars().all(|c| c.is_ascii_digit() || "-:.T".contains(c))
}
