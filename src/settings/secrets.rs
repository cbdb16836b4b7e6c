//! Keeps connectors' passwords out of replies, and unreadable in the config topic.

use std::io::Write;
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::Context;
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::{hmac, pbkdf2};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use spile_api::settings::{Kind, Problem, Properties, Settings};

use super::connector::plugin_of;
use super::providers;
use crate::format::converter::{Converters, Side};
use crate::plugins;

pub const MASK: &str = "[hidden]";
/// The digit is the format version.
const SEALED_PREFIX: &str = "sealed:1:";
const KEY_ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

/// The passwords in a config. A provider reference is not one: it only says where to look.
fn secret_names(properties: &Properties) -> Vec<&'static str> {
    let definitions = plugins::PLUGINS
        .iter()
        .flat_map(|plugin| (plugin.definitions)())
        .chain(Converters::definitions());
    let names = definitions
        .filter(|definition| definition.kind == Kind::Password)
        .map(|definition| definition.name);
    let is_secret = |name: &&str| {
        properties.get(*name).is_some_and(|value| !providers::is_only_a_reference(value))
    };
    names.filter(is_secret).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

pub fn masked(mut properties: Properties) -> Properties {
    for name in secret_names(&properties) {
        properties.insert(name.into(), MASK.into());
    }
    properties
}

/// Ties a sealed value to its connector, its setting and whoever would receive it.
fn binding(properties: &Properties, setting: &str) -> Aad<String> {
    let value = |name: &str| properties.get(name).map_or("", |value| value.trim());
    let recipient = plugin_of(properties).map_or(&[][..], |plugin| plugin.recipient);
    let registry = Side::BOTH
        .into_iter()
        .find(|side| setting.starts_with(&side.setting("")))
        .map(Side::recipient);
    let recipient: Vec<_> = registry
        .as_ref()
        .map_or(recipient.into(), |names| names.iter().map(String::as_str).collect());
    let given = recipient
        .into_iter()
        .map(|name| (name, value(name)))
        .filter(|(_, value)| !value.is_empty());
    Aad::from(serde_json::json!([value("name"), setting, given.collect::<Vec<_>>()]).to_string())
}

pub struct Sealer {
    key: RandomizedNonceKey,
    /// What row stores derive their keys from.
    pub store_secret: Vec<u8>,
}

impl Sealer {
    pub fn new(cluster_key: &str) -> Self {
        let mut key = [0; 32];
        let salt = b"spile config topic";
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            KEY_ROUNDS,
            salt,
            cluster_key.as_bytes(),
            &mut key,
        );
        let store_secret =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), b"spile row stores")
                .as_ref()
                .into();
        Self {
            key: RandomizedNonceKey::new(&AES_256_GCM, &key).expect("the key has the right length"),
            store_secret,
        }
    }

    /// Uses the key in `path`, which is made first if it is missing.
    pub fn from_key_file(path: &Path) -> anyhow::Result<Self> {
        let load = || {
            if !path.exists() {
                let directory = path.parent().unwrap_or(path);
                std::fs::create_dir_all(directory)?;
                // A temporary file is private, and appears under its name only when whole.
                let mut file = tempfile::NamedTempFile::new_in(directory)?;
                file.write_all(BASE64_STANDARD.encode(rand::random::<[u8; 32]>()).as_bytes())?;
                file.as_file().sync_all()?;
                if let Err(failure) = file.persist_noclobber(path)
                    && !path.exists()
                {
                    return Err(failure.error);
                }
            }
            std::fs::read_to_string(path)
        };
        let key = load().with_context(|| {
            format!(
                "Cannot keep the cluster key in {}. Set cluster.key, or state.dir",
                path.display()
            )
        })?;
        Ok(Self::new(key.trim()))
    }

    pub fn seal(&self, mut properties: Properties) -> Properties {
        for name in secret_names(&properties) {
            let mut bytes = properties[name].clone().into_bytes();
            let nonce = self.key.seal_in_place_append_tag(binding(&properties, name), &mut bytes);
            let nonce = nonce.expect("sealing fails only on gigabytes");
            let sealed = BASE64_STANDARD.encode([nonce.as_ref(), &bytes[..]].concat());
            properties.insert(name.into(), format!("{SEALED_PREFIX}{sealed}"));
        }
        properties
    }

    fn open(&self, sealed: &str, binding: Aad<String>) -> Option<String> {
        let mut bytes = BASE64_STANDARD.decode(sealed.strip_prefix(SEALED_PREFIX)?).ok()?;
        let (nonce, content) = bytes.split_at_mut_checked(NONCE_LEN)?;
        let clear =
            self.key.open_in_place(Nonce::try_assume_unique_for_key(nonce).ok()?, binding, content);
        String::from_utf8(clear.ok()?.to_vec()).ok()
    }

    /// Puts the stored password wherever `given` holds the mask.
    pub fn unmask(
        &self,
        mut given: Properties,
        stored: Option<&Properties>,
    ) -> Result<Properties, Problem> {
        for name in secret_names(&given) {
            if given[name] != MASK {
                continue;
            }
            let refuse =
                |reason: &str| Problem::new(name, format!("Enter the password again: {reason}."));
            let (stored, sealed) = stored
                .and_then(|stored| Some((stored, stored.get(name)?)))
                .ok_or_else(|| refuse("there is no stored one for the mask to stand for"))?;
            let clear = self.open(sealed, binding(&given, name)).ok_or_else(|| {
                refuse(match self.open(sealed, binding(stored, name)) {
                    Some(_) => "the stored one is not sent to another host or user, or with other TLS settings",
                    None => "this worker's cluster.key is not the one that sealed it",
                })
            })?;
            given.insert(name.into(), clear);
        }
        Ok(given)
    }

    pub fn unseal(&self, stored: &Properties) -> Result<Properties, Problem> {
        self.unmask(masked(stored.clone()), Some(stored))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(host: &str, password: &str) -> Properties {
        let pairs = [
            ("name", "erp"),
            ("connector.class", "HanaTriggerConnector"),
            ("database.hostname", host),
            ("database.password", password),
        ];
        pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
    }

    #[test]
    fn the_mask_keeps_a_password_only_for_the_same_recipient_and_key() {
        let sealer = Sealer::new("the first cluster key");
        let stored = sealer.seal(config("a", "s3cret"));
        assert!(stored["database.password"].starts_with(SEALED_PREFIX));
        assert_eq!(masked(stored.clone()), config("a", MASK));
        assert_eq!(sealer.unseal(&stored), Ok(config("a", "s3cret")));

        let moved = sealer.unmask(config("b", MASK), Some(&stored)).unwrap_err();
        assert!(moved.message.contains("another host"), "{moved}");
        let foreign = Sealer::new("another cluster key").unseal(&stored).unwrap_err();
        assert!(foreign.message.contains("cluster.key"), "{foreign}");
    }

    #[test]
    fn a_password_sealed_in_format_1_opens() {
        let stored = config("a", "sealed:1:BwcHBwcHBwcHBwcHNez608fpHmS584oo4XCrKnbDOo4Jew==");
        assert_eq!(Sealer::new("the first cluster key").unseal(&stored), Ok(config("a", "s3cret")));
    }

    #[test]
    fn a_reference_is_stored_and_shown_as_it_is() {
        let reference = config("a", "${env:PASSWORD}");
        assert_eq!(masked(Sealer::new("key").seal(reference.clone())), reference);
    }
}
