//! JSON and Avro's binary encoding behind one interface, so that a message is spelled out once.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use spile_api::{Result, Value};

use super::field::Field;
use super::json;
use super::settings::BinaryMode;

pub trait Syntax {
    /// Braces, commas and member names.
    fn mark(out: &mut Vec<u8>, json: &[u8]);
    /// An optional value is this, or `some` and the value.
    fn null(out: &mut Vec<u8>);
    fn some(out: &mut Vec<u8>);
    /// In place of `some` where the schema has a default.
    fn some_with_default(out: &mut Vec<u8>);
    fn boolean(out: &mut Vec<u8>, value: bool);
    fn integer(out: &mut Vec<u8>, number: i64);
    fn float32(out: &mut Vec<u8>, number: f32);
    fn float64(out: &mut Vec<u8>, number: f64);
    fn text(out: &mut Vec<u8>, text: &str);
    /// The text that `write` appends, which must need no escaping.
    fn plain(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>));
    /// Returns whether this syntax can hold a lone surrogate.
    fn utf16(out: &mut Vec<u8>, units: &[u16]) -> bool;
    fn bytes(out: &mut Vec<u8>, bytes: &[u8]);

    /// `label` is the member's punctuation and name.
    fn optional_integer(out: &mut Vec<u8>, label: &[u8], number: Option<i64>) {
        Self::mark(out, label);
        let Some(number) = number else { return Self::null(out) };
        Self::some(out);
        Self::integer(out, number);
    }

    fn object<'a>(
        out: &mut Vec<u8>,
        members: impl Iterator<Item = (&'a Field, &'a Value)>,
        write: impl Fn(&mut Vec<u8>, &Field, &Value) -> Result<()>,
    ) -> Result<()> {
        Self::mark(out, b"{");
        for (index, (field, value)) in members.enumerate() {
            if index > 0 {
                Self::mark(out, b",");
            }
            Self::mark(out, &field.label);
            write(out, field, value)?;
        }
        Self::mark(out, b"}");
        Ok(())
    }

    fn binary(out: &mut Vec<u8>, bytes: &[u8], mode: BinaryMode) {
        let text = match mode {
            BinaryMode::Bytes => return Self::bytes(out, bytes),
            BinaryMode::Base64 => BASE64_STANDARD.encode(bytes),
            BinaryMode::Base64Url => BASE64_URL_SAFE.encode(bytes),
            BinaryMode::Hex => hex::encode(bytes),
        };
        Self::plain(out, |out| out.extend_from_slice(text.as_bytes()));
    }
}

pub struct Json;

impl Syntax for Json {
    #[inline]
    fn mark(out: &mut Vec<u8>, json: &[u8]) {
        out.extend_from_slice(json);
    }

    fn null(out: &mut Vec<u8>) {
        out.extend_from_slice(b"null");
    }

    fn some(_: &mut Vec<u8>) {}

    fn some_with_default(_: &mut Vec<u8>) {}

    fn boolean(out: &mut Vec<u8>, value: bool) {
        out.extend_from_slice(if value { b"true" } else { b"false" });
    }

    fn integer(out: &mut Vec<u8>, number: i64) {
        json::integer(out, number);
    }

    fn float32(out: &mut Vec<u8>, number: f32) {
        json::float(out, number);
    }

    fn float64(out: &mut Vec<u8>, number: f64) {
        json::float(out, number);
    }

    fn text(out: &mut Vec<u8>, text: &str) {
        json::string(out, text);
    }

    fn plain(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        json::quoted(out, write);
    }

    fn utf16(out: &mut Vec<u8>, units: &[u16]) -> bool {
        json::utf16(out, units);
        true
    }

    fn bytes(out: &mut Vec<u8>, bytes: &[u8]) {
        json::base64(out, bytes);
    }
}

/// An optional type is the union `["null", T]`, and with a default `[T, "null"]`.
pub struct Avro;

impl Syntax for Avro {
    fn mark(_: &mut Vec<u8>, _: &[u8]) {}

    fn null(out: &mut Vec<u8>) {
        Self::integer(out, 0);
    }

    fn some(out: &mut Vec<u8>) {
        Self::integer(out, 1);
    }

    fn some_with_default(out: &mut Vec<u8>) {
        Self::integer(out, 0);
    }

    fn boolean(out: &mut Vec<u8>, value: bool) {
        out.push(value.into());
    }

    #[inline]
    fn integer(out: &mut Vec<u8>, number: i64) {
        let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
        while zigzag >= 0x80 {
            out.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        out.push(zigzag as u8);
    }

    fn float32(out: &mut Vec<u8>, number: f32) {
        out.extend(number.to_le_bytes());
    }

    fn float64(out: &mut Vec<u8>, number: f64) {
        out.extend(number.to_le_bytes());
    }

    fn text(out: &mut Vec<u8>, text: &str) {
        Self::bytes(out, text.as_bytes());
    }

    fn plain(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        write(out);
        let length = out.len() - start;
        Self::integer(out, length as i64);
        out[start..].rotate_left(length);
    }

    fn utf16(_: &mut Vec<u8>, _: &[u16]) -> bool {
        false
    }

    fn bytes(out: &mut Vec<u8>, bytes: &[u8]) {
        Self::integer(out, bytes.len() as i64);
        out.extend_from_slice(bytes);
    }
}
