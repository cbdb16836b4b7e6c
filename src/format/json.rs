//! Appends JSON to a buffer, with no tree in between.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

pub fn string(out: &mut Vec<u8>, text: &str) {
    // With no early exit, the compiler tests many bytes at once.
    let escapes = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if text.bytes().fold(false, |found, byte| found | escapes(byte)) {
        serde_json::to_writer(out, text).expect("writing to a vector cannot fail");
    } else {
        quoted(out, |out| out.extend_from_slice(text.as_bytes()));
    }
}

/// Escapes every unit, which is how JSON can carry a lone surrogate.
pub fn utf16(out: &mut Vec<u8>, units: &[u16]) {
    out.push(b'"');
    out.extend(units.iter().flat_map(|unit| format!("\\u{unit:04x}").into_bytes()));
    out.push(b'"');
}

/// Quotes what `write` appends, which must need no escaping.
pub fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

pub fn integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The shortest digits that read back as the same number. HANA has no NaN or infinity.
pub fn float(out: &mut Vec<u8>, number: impl zmij::Float) {
    out.extend_from_slice(zmij::Buffer::new().format(number).as_bytes());
}

pub fn base64(out: &mut Vec<u8>, bytes: &[u8]) {
    quoted(out, |out| {
        let start = out.len();
        out.resize(start + bytes.len().div_ceil(3) * 4, 0);
        BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).expect("the room was just made");
    });
}
