//! A client written by hand: for SCRAMSHA256, which no driver can be made to choose, and for
//! requests that no driver would send.

use std::io::{Read, Write};
use std::net::TcpStream;

use aws_lc_rs::{digest, hmac};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use spile_simulator::{PASSWORD, Simulator, USER};

use crate::start;

const EXECUTE_DIRECT: u8 = 2;
const PREPARE: u8 = 3;
const EXECUTE: u8 = 13;
const AUTHENTICATE: u8 = 65;
const CONNECT: u8 = 66;
const HEADERS: usize = 56;

fn packet(message: u8, parts: &[(u8, u8, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; HEADERS];
    for (kind, count, data) in parts {
        let length = (data.len() as u32).to_le_bytes();
        bytes.extend([&[*kind, 0, *count, 0, 0, 0, 0, 0][..], &length, &length, data].concat());
        bytes.resize(bytes.len().next_multiple_of(8), 0);
    }
    let length = (bytes.len() as u32 - 32).to_le_bytes();
    bytes[12..16].copy_from_slice(&length);
    (bytes[20], bytes[40], bytes[45], bytes[46]) = (1, parts.len() as u8, message, 1);
    bytes
}

fn fields(fields: &[&[u8]]) -> Vec<u8> {
    let prefixed = fields.iter().flat_map(|field| [&[field.len() as u8], *field].concat());
    [fields.len() as u8, 0].into_iter().chain(prefixed).collect()
}

struct Client(TcpStream);

impl Client {
    fn greet(simulator: &Simulator) -> Self {
        let mut socket = TcpStream::connect(simulator.address()).unwrap();
        socket.write_all(&[255, 255, 255, 255, 4, 20, 0, 4, 1, 0, 0, 1, 1, 1]).unwrap();
        socket.read_exact(&mut [0; 8]).unwrap();
        Self(socket)
    }

    /// The data of the reply's first part onwards, or its error number.
    fn send(&mut self, packet: &[u8]) -> Result<Vec<u8>, i32> {
        self.0.write_all(packet).unwrap();
        let mut header = [0; HEADERS];
        self.0.read_exact(&mut header).expect("every request gets a reply");
        let mut parts =
            vec![0; u32::from_le_bytes(header[12..16].try_into().unwrap()) as usize - 24];
        self.0.read_exact(&mut parts).unwrap();
        let data = parts.get(16..).unwrap_or_default().to_vec();
        if header[44] == 5 {
            Err(i32::from_le_bytes(data[..4].try_into().unwrap()))
        } else {
            Ok(data)
        }
    }

    fn log_in(simulator: &Simulator, password: &str) -> Result<Self, i32> {
        let (mut client, method, nonce) = (Self::greet(simulator), b"SCRAMSHA256", [7; 64]);
        let offer = fields(&[USER.as_bytes(), method, &nonce]);
        let answer = client.send(&packet(AUTHENTICATE, &[(33, 1, &offer)]))?;
        let (salt, server_nonce) = (&answer[18..34], &answer[35..83]);
        let sign =
            |key: &[u8], data: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), data);
        let hash = |data: &[u8]| digest::digest(&digest::SHA256, data).as_ref().to_vec();
        let key = hash(sign(password.as_bytes(), salt).as_ref());
        let mask = sign(&hash(&key), &[salt, server_nonce, &nonce].concat());
        let proof: Vec<_> = key.iter().zip(mask.as_ref()).map(|(key, mask)| key ^ mask).collect();
        let response = fields(&[USER.as_bytes(), method, &fields(&[&proof])]);
        client.send(&packet(CONNECT, &[(33, 1, &response), (42, 0, &[])])).map(|_| client)
    }
}

fn query() -> Vec<u8> {
    packet(EXECUTE_DIRECT, &[(3, 1, b"SELECT 1 FROM DUMMY")])
}

#[test]
fn only_a_right_scram_sha256_proof_opens_a_session() {
    let simulator = start();
    assert_eq!(Client::greet(&simulator).send(&query()), Err(10));
    assert_eq!(Client::log_in(&simulator, "wrong").err(), Some(10));
    assert!(Client::log_in(&simulator, PASSWORD).unwrap().send(&query()).is_ok());
}

#[test]
fn malformed_requests_get_an_error() {
    let simulator = start();
    let changed = |at: usize, byte: u8| {
        let mut packet = query();
        packet[at] = byte;
        packet
    };
    let cases = [
        ("2 GB long", changed(15, 0x7F)[..32].to_vec(), 1033),
        ("two segments", changed(20, 2), 1033),
        ("compressed", changed(22, 2), 1033),
        ("a part too many", changed(40, 2), 1033),
        ("a part too long", changed(HEADERS + 11, 0xFF), 1033),
        ("no command", changed(HEADERS, 4), 1033),
        ("unknown message", changed(45, 99), 7),
        ("not text", changed(HEADERS + 16, 0xFF), 257),
    ];
    for (name, packet, code) in cases {
        assert_eq!(
            Client::log_in(&simulator, PASSWORD).unwrap().send(&packet),
            Err(code),
            "{name}"
        );
    }
}

#[test]
fn arbitrary_parameters_never_end_the_session() {
    let simulator = start();
    let mut client = Client::log_in(&simulator, PASSWORD).unwrap();
    let mut random = StdRng::seed_from_u64(1);
    let mut accepted = 0;
    for kind in
        ["INT", "DECIMAL(38, 9)", "DECIMAL", "REAL", "NVARCHAR", "TIME", "TIMESTAMP", "BLOB"]
    {
        let sql = format!("SELECT CAST(? AS {kind}) FROM DUMMY");
        let id = client.send(&packet(PREPARE, &[(3, 1, sql.as_bytes())])).unwrap();
        for type_code in (0..=82).cycle().take(830) {
            let mut value = vec![type_code];
            for _ in 0..random.random_range(0..24) {
                value.push([0, 1, 0xFF, b'9', random.random()][random.random_range(0..5)]);
            }
            let reply = client.send(&packet(EXECUTE, &[(10, 1, &id[..8]), (32, 1, &value)]));
            accepted += usize::from(reply.is_ok());
        }
    }
    assert!(accepted > 100 && client.send(&query()).is_ok());
}
