//! A record of a row store's topic. Its key and value are sealed, as they hold what masks, filters
//! and scripts keep from consumers.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use serde::{Deserialize, Serialize};
use spile_api::{Row, Schema, TableId, Tag, Value};

/// The first byte of a value.
pub(crate) const FORMAT_VERSION: u8 = 1;

/// A keyed digest.
pub type Id = [u8; 16];

pub struct Record {
    pub key: Id,
    pub value: Option<Vec<u8>>,
}

/// The names of the columns that rows were stored with.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub columns: Vec<String>,
    pub key: Vec<usize>,
}

impl Shape {
    pub fn of(schema: &Schema) -> Self {
        Self {
            columns: schema.columns.iter().map(|column| column.name.clone()).collect(),
            key: schema.key.clone(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Image<R = Row, T = Vec<Tag>> {
    /// The last whole load that had begun when it was stored.
    pub load: i64,
    pub shape: u32,
    pub tags: T,
    /// Of the columns whose values are not stored.
    pub fingerprint: Option<Id>,
    pub values: R,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Entry<R = Row, T = Vec<Tag>> {
    Shape(Shape),
    Row(Image<R, T>),
}

fn bytes_of(value: &impl Serialize, out: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, out).expect("writing to a vector cannot fail")
}

/// Equal for equal values.
pub fn key_bytes<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<u8> {
    values.into_iter().fold(Vec::with_capacity(64), |out, value| bytes_of(value, out))
}

/// The authentication tag that ends an encrypted value. It is a keyed digest of key and entry.
pub(crate) fn get_authentication_tag(value: &[u8]) -> u128 {
    value.last_chunk().copied().map_or(0, u128::from_be_bytes)
}

pub(crate) struct Seal {
    names: hmac::Key,
    values: LessSafeKey,
}

impl Seal {
    pub fn new(secret: &[u8], table: &TableId) -> Self {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, secret);
        let [names, values] = ["names", "values"]
            .map(|purpose| hmac::sign(&secret, &bytes_of(&(purpose, table), Vec::new())));
        let values = UnboundKey::new(&AES_256_GCM_SIV, values.as_ref())
            .expect("the key has the right length");
        Self {
            names: hmac::Key::new(hmac::HMAC_SHA256, names.as_ref()),
            values: LessSafeKey::new(values),
        }
    }

    pub fn id(&self, content: &impl Serialize) -> Id {
        *hmac::sign(&self.names, &bytes_of(content, Vec::with_capacity(128)))
            .as_ref()
            .first_chunk()
            .expect("SHA-256 has 32 bytes")
    }

    /// GCM-SIV bears a nonce that repeats: it shows only that a key has the same value again.
    fn nonce(id: &Id) -> Nonce {
        Nonce::from(id.first_chunk::<NONCE_LEN>().expect("an id is longer than a nonce"))
    }

    pub fn close(&self, id: &Id, entry: &Entry<impl Serialize, impl Serialize>) -> Vec<u8> {
        let mut value = Vec::with_capacity(320);
        value.push(FORMAT_VERSION);
        let mut value = bytes_of(entry, value);
        let tag =
            self.values.seal_in_place_separate_tag(Self::nonce(id), Aad::empty(), &mut value[1..]);
        value.extend(tag.expect("a row is far below the cipher's limit").as_ref());
        value
    }

    pub fn open(&self, id: &Id, value: &[u8]) -> Option<Entry> {
        let mut sealed = value.get(1..)?.to_vec();
        postcard::from_bytes(
            self.values.open_in_place(Self::nonce(id), Aad::empty(), &mut sealed).ok()?,
        )
        .ok()
    }
}
