//! SCRAMSHA256 and SCRAMPBKDF2SHA256.

use std::collections::HashMap;
use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2};
use parking_lot::Mutex;

use super::Server;
use super::packet::{Bytes, put_prefixed};
use crate::error::{AUTHENTICATION, PROTOCOL, Result};
use crate::types::text;

const PBKDF2: &[u8] = b"SCRAMPBKDF2SHA256";
const PLAIN: &[u8] = b"SCRAMSHA256";
const ROUNDS: NonZeroU32 = NonZeroU32::new(15_000).unwrap();

/// The server's salt, and the passwords already stretched with it.
pub struct SaltedPasswords {
    salt: [u8; 16],
    stretched: Mutex<HashMap<String, [u8; 32]>>,
}

impl Default for SaltedPasswords {
    fn default() -> Self {
        Self { salt: rand::random(), stretched: Mutex::default() }
    }
}

impl SaltedPasswords {
    fn salted(&self, method: &[u8], password: String) -> Vec<u8> {
        if method == PLAIN {
            return sign(password.as_bytes(), &[&self.salt]);
        }
        let stretch = |password: &String| {
            let mut key = [0; 32];
            pbkdf2::derive(
                pbkdf2::PBKDF2_HMAC_SHA256,
                ROUNDS,
                &self.salt,
                password.as_bytes(),
                &mut key,
            );
            key
        };
        self.stretched.lock().entry(password).or_insert_with_key(stretch).to_vec()
    }
}

fn sign(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &parts.concat()).as_ref().to_vec()
}

fn hash(bytes: &[u8]) -> Vec<u8> {
    digest::digest(&digest::SHA256, bytes).as_ref().to_vec()
}

fn read_fields(mut data: Bytes<'_>) -> Result<Vec<&[u8]>> {
    // Clients differ in the byte order of the count, which is always small.
    let count = data.take(2)?.iter().copied().max().unwrap_or(0);
    (0..count).map(|_| Ok(data.prefixed()?.unwrap_or_default())).collect()
}

fn write_fields(fields: &[&[u8]]) -> Vec<u8> {
    let mut out = vec![fields.len() as u8, 0];
    fields.iter().for_each(|field| put_prefixed(&mut out, Some(field)));
    out
}

/// A login between its two requests.
pub struct Challenge {
    pub user: String,
    method: &'static [u8],
    client_nonce: Vec<u8>,
    server_nonce: [u8; 48],
}

impl Challenge {
    /// Picks the stronger of the offered methods, and returns the answer to the offer.
    pub fn new(server: &Server, offer: Bytes) -> Result<(Self, Vec<u8>)> {
        let fields = read_fields(offer)?;
        let (user, methods) = fields.split_first().ok_or_else(|| PROTOCOL.with("no user name"))?;
        let chosen = [PBKDF2, PLAIN].into_iter().find_map(|method| {
            Some((method, methods.chunks_exact(2).find(|pair| pair[0] == method)?[1].to_vec()))
        });
        let (method, client_nonce) =
            chosen.ok_or_else(|| AUTHENTICATION.with("no SCRAM method"))?;
        let user = text::to_string(user);
        let quoted = user.strip_prefix('"').and_then(|user| user.strip_suffix('"'));
        let user = quoted.map_or_else(|| user.to_uppercase(), str::to_owned);
        let server_nonce: [u8; 48] = rand::random();
        let all = [&server.passwords.salt[..], &server_nonce, &ROUNDS.get().to_be_bytes()];
        let parameters = write_fields(if method == PBKDF2 { &all } else { &all[..2] });
        Ok((
            Self { user, method, client_nonce, server_nonce },
            write_fields(&[method, &parameters]),
        ))
    }

    /// Checks the client's proof, and returns the server's.
    pub fn verify(&self, server: &Server, response: Bytes) -> Result<Vec<u8>> {
        let refused = || AUTHENTICATION.with("wrong user name or password");
        let [_, _, proof] = read_fields(response)?[..] else { return Err(refused()) };
        let password = server.engine.password(&self.user).ok_or_else(refused)?;
        let (salt, salted) =
            (&server.passwords.salt, server.passwords.salted(self.method, password));
        let key = hash(&salted);
        let signature = sign(&hash(&key), &[salt, &self.server_nonce, &self.client_nonce]);
        let expected: Vec<_> = key.iter().zip(signature).map(|(key, mask)| key ^ mask).collect();
        // Comparing hashes keeps the time taken from telling how much of the proof was right.
        if hash(&read_fields(Bytes(proof))?.concat()) != hash(&expected) {
            return Err(refused());
        }
        let own = sign(&sign(&salted, &[salt]), &[&self.client_nonce, salt, &self.server_nonce]);
        let own = if self.method == PBKDF2 { write_fields(&[&own]) } else { Vec::new() };
        Ok(write_fields(&[self.method, &own]))
    }
}
