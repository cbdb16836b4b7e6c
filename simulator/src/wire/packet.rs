//! Messages, segments and parts.

use std::io::{self, Read};

use crate::error::{PROTOCOL, Result, SqlError};

const MESSAGE_HEADER: usize = 32;
const SEGMENT_HEADER: usize = 24;
const PART_HEADER: usize = 16;
const MAX_REQUEST_BYTES: u32 = 64 << 20;
const NULL_LENGTH: u8 = 255;

pub mod message {
    pub const EXECUTE_DIRECT: u8 = 2;
    pub const PREPARE: u8 = 3;
    pub const EXECUTE: u8 = 13;
    pub const AUTHENTICATE: u8 = 65;
    pub const CONNECT: u8 = 66;
    pub const COMMIT: u8 = 67;
    pub const ROLLBACK: u8 = 68;
    pub const CLOSE_RESULT_SET: u8 = 69;
    pub const DROP_STATEMENT: u8 = 70;
    pub const FETCH_NEXT: u8 = 71;
    pub const DISCONNECT: u8 = 77;
    pub const DB_CONNECT_INFO: u8 = 82;
}

pub mod function {
    pub const NONE: i16 = 0;
    pub const DDL: i16 = 1;
    pub const INSERT: i16 = 2;
    pub const UPDATE: i16 = 3;
    pub const DELETE: i16 = 4;
    pub const SELECT: i16 = 5;
    pub const FETCH: i16 = 10;
    pub const COMMIT: i16 = 11;
    pub const ROLLBACK: i16 = 12;
    pub const DISCONNECT: i16 = 18;
    pub const CLOSE_CURSOR: i16 = 19;
}

pub mod part {
    pub const COMMAND: u8 = 3;
    pub const RESULT_SET: u8 = 5;
    pub const ERROR: u8 = 6;
    pub const STATEMENT_ID: u8 = 10;
    pub const ROWS_AFFECTED: u8 = 12;
    pub const RESULT_SET_ID: u8 = 13;
    pub const PARAMETERS: u8 = 32;
    pub const AUTHENTICATION: u8 = 33;
    pub const CONNECT_OPTIONS: u8 = 42;
    pub const FETCH_SIZE: u8 = 45;
    pub const PARAMETER_METADATA: u8 = 47;
    pub const RESULT_SET_METADATA: u8 = 48;
    pub const CLIENT_INFO: u8 = 57;
    pub const DB_CONNECT_INFO: u8 = 67;
}

/// Bytes that are read from the front, with an error where they run out.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| PROTOCOL.with("the data ends early"))
    }

    /// A little-endian signed integer of up to 16 bytes.
    pub fn signed(&mut self, width: usize) -> Result<i128> {
        let mut bytes = [0; 16];
        bytes[16 - width..].copy_from_slice(self.take(width)?);
        Ok(i128::from_le_bytes(bytes) >> (128 - 8 * width))
    }

    pub fn unsigned(&mut self, width: usize) -> Result<usize> {
        Ok(self.take(width)?.iter().rfold(0, |sum, byte| sum << 8 | usize::from(*byte)))
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// Bytes after their length indicator; `None` for NULL.
    pub fn prefixed(&mut self) -> Result<Option<&'a [u8]>> {
        let length = match self.byte()? {
            NULL_LENGTH => return Ok(None),
            246 => self.unsigned(2)?,
            247 => self.unsigned(4)?,
            length @ ..246 => length.into(),
            _ => return PROTOCOL.fail("unknown length indicator"),
        };
        self.take(length).map(Some)
    }
}

pub fn put_prefixed(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    let Some(bytes) = bytes else { return out.push(NULL_LENGTH) };
    match bytes.len() {
        length @ ..246 => out.push(length as u8),
        length @ ..0x8000 => out.extend([246, length as u8, (length >> 8) as u8]),
        length => out.extend([247].into_iter().chain((length as u32).to_le_bytes())),
    }
    out.extend_from_slice(bytes);
}

#[derive(Clone, Copy)]
pub struct Part<'a> {
    kind: u8,
    pub count: usize,
    pub data: Bytes<'a>,
}

/// A value in an option part.
#[derive(Clone, Copy, PartialEq)]
pub enum Setting<'a> {
    Int(i32),
    Flag(bool),
    Text(&'a [u8]),
    /// A BIGINT or a DOUBLE.
    Wide(u8, &'a [u8]),
}

impl<'a> Part<'a> {
    pub fn option(mut self, wanted: u8) -> Result<Option<Setting<'a>>> {
        let data = &mut self.data;
        for _ in 0..self.count {
            let key = data.byte()?;
            let value = match data.byte()? {
                3 => Setting::Int(data.signed(4)? as i32),
                28 => Setting::Flag(data.byte()? != 0),
                code @ (4 | 7) => Setting::Wide(code, data.take(8)?),
                29 | 30 | 33 => {
                    data.unsigned(2).and_then(|length| data.take(length)).map(Setting::Text)?
                }
                other => return PROTOCOL.fail(format!("option of type {other}")),
            };
            if key == wanted {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }
}

pub struct Message {
    pub sequence: [u8; 4],
    segment: Result<Vec<u8>>,
}

pub struct Request<'a> {
    pub kind: u8,
    pub autocommit: bool,
    parts: Vec<Part<'a>>,
}

impl Message {
    pub fn read(stream: &mut impl Read) -> io::Result<Self> {
        let mut header = [0; MESSAGE_HEADER];
        stream.read_exact(&mut header)?;
        let word = |at: usize| [header[at], header[at + 1], header[at + 2], header[at + 3]];
        let length = u32::from_le_bytes(word(12));
        let segment = match word(20) {
            _ if length > MAX_REQUEST_BYTES => PROTOCOL.fail("the request is larger than 64 MB"),
            [segments @ .., options, _] => {
                let mut segment = Vec::new();
                stream.take(length.into()).read_to_end(&mut segment)?;
                let plain = segments == [1, 0] && options == 0 && segment.len() == length as usize;
                if plain {
                    Ok(segment)
                } else {
                    PROTOCOL.fail("not one whole, uncompressed segment")
                }
            }
        };
        Ok(Self { sequence: word(8), segment })
    }

    pub fn request(&self) -> Result<Request<'_>> {
        let mut rest = Bytes(self.segment.as_ref().map_err(SqlError::clone)?);
        let header = rest.take(SEGMENT_HEADER)?;
        let mut parts = Vec::new();
        for _ in 0..Bytes(&header[8..]).unsigned(2)? {
            let mut header = Bytes(rest.take(PART_HEADER)?);
            let kind = header.take(2)?[0];
            let (short_count, long_count) = (header.unsigned(2)?, header.unsigned(4)?);
            let count = if short_count == 0xFFFF { long_count } else { short_count };
            let length = header.unsigned(4)?;
            parts.push(Part { kind, count, data: Bytes(rest.take(length)?) });
            rest.take((length.next_multiple_of(8) - length).min(rest.0.len()))?;
        }
        Ok(Request { kind: header[13], autocommit: header[14] != 0, parts })
    }
}

impl<'a> Request<'a> {
    pub fn find(&self, kind: u8) -> Option<Part<'a>> {
        self.parts.iter().find(|part| part.kind == kind).copied()
    }

    pub fn part(&self, kind: u8) -> Result<Part<'a>> {
        self.find(kind).ok_or_else(|| PROTOCOL.with(format!("a part of kind {kind} is missing")))
    }
}

pub struct Reply {
    bytes: Vec<u8>,
    function: i16,
    parts: i16,
    failed: bool,
}

impl Reply {
    pub fn new(function: i16) -> Self {
        Self { bytes: vec![0; MESSAGE_HEADER + SEGMENT_HEADER], function, parts: 0, failed: false }
    }

    pub fn error(error: &SqlError) -> Self {
        const SEVERITY_ERROR: u8 = 1;
        let text = cesu8::to_cesu8(&error.message[..error.message.floor_char_boundary(2000)]);
        let numbers = [error.code, 0, text.len() as i32].map(i32::to_le_bytes);
        let mut data = [numbers.as_flattened(), &[SEVERITY_ERROR], b"HY000", &text].concat();
        // hdbconnect skips eight bytes after an entry that is aligned already.
        data.resize((data.len() + 1).next_multiple_of(8), 0);
        Self { failed: true, ..Self::new(function::NONE) }.part(part::ERROR, 1, &data)
    }

    pub fn part(self, kind: u8, count: usize, data: &[u8]) -> Self {
        self.part_with(kind, 0, count, data)
    }

    pub fn part_with(mut self, kind: u8, attributes: u8, count: usize, data: &[u8]) -> Self {
        let (short_count, long_count) =
            i16::try_from(count).map_or((-1, count), |count| (count, 0));
        self.bytes.extend([kind, attributes]);
        self.bytes.extend(short_count.to_le_bytes());
        let sizes = [long_count, data.len(), data.len()].map(|size| (size as u32).to_le_bytes());
        self.bytes.extend(sizes.as_flattened());
        self.bytes.extend_from_slice(data);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        self.parts += 1;
        self
    }

    pub fn options(self, kind: u8, options: &[(u8, Setting)]) -> Self {
        let encoded = options.iter().map(|&(key, value)| match value {
            Setting::Int(int) => [&[key, 3][..], &int.to_le_bytes()].concat(),
            Setting::Flag(flag) => vec![key, 28, flag.into()],
            Setting::Text(text) => {
                [&[key, 29][..], &(text.len() as u16).to_le_bytes(), text].concat()
            }
            Setting::Wide(code, bytes) => [&[key, code], bytes].concat(),
        });
        self.part(kind, options.len(), &encoded.collect::<Vec<_>>().concat())
    }

    pub fn finish(mut self, session: u32, sequence: [u8; 4]) -> Vec<u8> {
        let length = ((self.bytes.len() - MESSAGE_HEADER) as u32).to_le_bytes();
        let segment_kind = if self.failed { 5 } else { 2 };
        let message = [&u64::from(session).to_le_bytes()[..], &sequence, &length, &length, &[1, 0]];
        let (parts, function) = (self.parts.to_le_bytes(), self.function.to_le_bytes());
        let segment = [&length[..], &[0; 4], &parts, &[1, 0, segment_kind, 0], &function];
        for (at, header) in [(0, message.concat()), (MESSAGE_HEADER, segment.concat())] {
            self.bytes[at..at + header.len()].copy_from_slice(&header);
        }
        self.bytes
    }
}
