//! Points, stored as little-endian WKB; vectors, as a count and then the elements; arrays, as JSON.

use super::Value;
use crate::error::{Result, TYPE_MISMATCH, UNSUPPORTED};

pub const MAX_DIMENSION: u16 = 65_000;
/// The byte order, then the number of the shape.
const WKB_POINT: [u8; 5] = [1, 1, 0, 0, 0];

fn enclosed(text: &str, open: char, close: char) -> Option<&str> {
    text.trim().strip_prefix(open)?.strip_suffix(close)
}

pub fn parse_point(text: &str) -> Result<Value> {
    let text = text.trim().to_uppercase();
    let Some(inner) = text.strip_prefix("POINT").and_then(|rest| enclosed(rest, '(', ')')) else {
        return UNSUPPORTED.fail("the simulator implements no shape but POINT (x y)");
    };
    match inner.split_whitespace().map(str::parse::<f64>).collect::<Vec<_>>()[..] {
        [Ok(x), Ok(y)] if x.is_finite() && y.is_finite() => {
            Ok(Value::Bytes([&WKB_POINT[..], &x.to_le_bytes(), &y.to_le_bytes()].concat()))
        }
        _ => TYPE_MISMATCH.fail(format!("'{text:.40}' is not a point")),
    }
}

pub fn parse_vector(text: &str) -> Result<Value> {
    let element = |text: &str| text.trim().parse().ok().filter(|real: &f32| real.is_finite());
    let elements: Vec<_> = enclosed(text, '[', ']')
        .and_then(|inner| {
            inner.split(',').map(|text| element(text).map(f32::to_le_bytes)).collect()
        })
        .ok_or_else(|| TYPE_MISMATCH.with(format!("'{text:.40}' is not a vector")))?;
    Ok(Value::Bytes([&(elements.len() as u32).to_le_bytes(), elements.as_flattened()].concat()))
}

/// A `dimension` of zero allows any.
pub fn check_vector(bytes: &[u8], dimension: u16) -> Result<()> {
    let allowed = if dimension == 0 { 1..=MAX_DIMENSION } else { dimension..=dimension };
    let fits = bytes.split_first_chunk().is_some_and(|(count, elements)| {
        u16::try_from(u32::from_le_bytes(*count))
            .is_ok_and(|count| allowed.contains(&count) && elements.len() == 4 * usize::from(count))
    });
    if fits { Ok(()) } else { TYPE_MISMATCH.fail("the vector has the wrong dimension") }
}

pub fn display_vector(bytes: &[u8]) -> String {
    let elements = bytes.as_chunks().0.iter().skip(1);
    let elements: Vec<_> = elements.map(|real| f32::from_le_bytes(*real).to_string()).collect();
    format!("[{}]", elements.join(","))
}

pub fn store_array(elements: &[Option<String>]) -> Value {
    Value::Bytes(serde_json::json!(elements).to_string().into())
}

pub fn elements(array: &Value) -> Vec<Option<String>> {
    serde_json::from_slice(array.bytes()).unwrap_or_default()
}
