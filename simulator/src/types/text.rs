//! Text is CESU-8: each UTF-16 unit is encoded alone, so lone surrogates are values too,
//! and byte order is UTF-16 order.

pub fn length(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte & 0xC0 != 0x80).count()
}

pub fn is_digits(bytes: &[u8]) -> bool {
    !bytes.is_empty() && bytes.iter().all(u8::is_ascii_digit)
}

/// Decodes CESU-8 or UTF-8. Bytes that are neither become U+FFFD.
pub fn units(mut bytes: &[u8]) -> Vec<u16> {
    let mut units = Vec::with_capacity(bytes.len());
    while let [first, rest @ ..] = bytes {
        let ones = first.leading_ones() as usize;
        let tail = rest.get(..ones.saturating_sub(1));
        let tail = tail.filter(|tail| !matches!(ones, 1 | 5..) && length(tail) == 0);
        let point = tail.map_or(0xFFFD, |tail| {
            let start = u32::from(first & (0x7F >> ones));
            tail.iter().fold(start, |point, byte| point << 6 | u32::from(byte & 0x3F))
        });
        match u16::try_from(point) {
            Ok(unit) => units.push(unit),
            Err(_) => {
                let character = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
                units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
            }
        }
        bytes = &rest[tail.map_or(0, <[u8]>::len)..];
    }
    units
}

pub fn from_units(units: &[u16]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(units.len());
    for &unit in units {
        let tail = |shift: u16| 0x80 | (unit >> shift & 0x3F) as u8;
        match unit {
            0..0x80 => bytes.push(unit as u8),
            0x80..0x800 => bytes.extend([0xC0 | (unit >> 6) as u8, tail(0)]),
            _ => bytes.extend([0xE0 | (unit >> 12) as u8, tail(6), tail(0)]),
        }
    }
    bytes
}

/// Lone surrogates become U+FFFD.
pub fn to_string(bytes: &[u8]) -> String {
    match std::str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => String::from_utf16_lossy(&units(bytes)),
    }
}

pub fn like(text: &[u16], pattern: &[u16], escape: Option<u16>) -> bool {
    const ANY: u16 = b'%' as u16;
    const ONE: u16 = b'_' as u16;
    let (mut at, mut next) = (0, 0);
    let mut last_wildcard = None;
    loop {
        let escaped = escape.is_some() && pattern.get(next).copied() == escape;
        let wanted = pattern.get(next + usize::from(escaped));
        match (wanted, text.get(at)) {
            (None, None) => return true,
            (Some(&ANY), _) if !escaped => {
                next += 1;
                last_wildcard = Some((at, next));
            }
            (Some(wanted), Some(unit)) if wanted == unit || *wanted == ONE && !escaped => {
                at += 1;
                next += 1 + usize::from(escaped);
            }
            _ => match last_wildcard {
                Some((start, after)) if start < text.len() => {
                    (at, next) = (start + 1, after);
                    last_wildcard = Some((at, next));
                }
                _ => return false,
            },
        }
    }
}
