//! Resolves `${env:NAME}`, `${file:PATH:KEY}` and `${directory:PATH:FILE}`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use spile_api::settings;
use spile_api::settings::Patterns;

use super::file;

const MAX_FILE_BYTES: u64 = 1 << 20;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{(env|file|directory):([^}]*)\}").expect("the pattern is valid")
});

settings! {
    pub struct Scopes in "What connectors may reach" {
        /// Regular expressions for the variables that `${env:NAME}` may read.
        variables: Option<Patterns> = "config.providers.env.param.allowlist.pattern";
        /// The properties files, or directories of them, that `${file:PATH:KEY}` may read.
        files: Vec<String> = "config.providers.file.param.allowed.paths";
        /// The directories whose files `${directory:PATH:FILE}` may read.
        directories: Vec<String> = "config.providers.directory.param.allowed.paths";
        /// The files or directories that settings such as `database.sslrootcert` may name.
        /// The default is the directory of the worker's file.
        readable: Vec<String> = "connector.allowed.paths";
        /// The folders below which `HanaLogConnector` may read logs and their backups. By default there are none.
        logs: Vec<String> = "connector.allowed.log.paths";
        /// The Backint agents and parameter files, or folders of them, that it may use. By default there are none.
        agents: Vec<String> = "connector.allowed.agent.paths";
        /// Regular expressions for the hosts that connectors may connect to. Without it any host
        /// is allowed, except that a connector that uses a provider must stay on loopback.
        hosts: Option<Patterns> = "connector.allowed.hosts";
    }
}

pub fn has_reference(text: &str) -> bool {
    REFERENCE.is_match(text)
}

pub fn is_only_a_reference(text: &str) -> bool {
    REFERENCE.find(text).is_some_and(|found| found.len() == text.len())
}

/// Replaces each reference in `text`. Without `scopes`, as for the worker's own file, it may
/// read anything.
pub fn resolve(text: &str, scopes: Option<&Scopes>) -> Result<String, String> {
    let (mut resolved, mut rest) = (String::new(), 0);
    for found in REFERENCE.captures_iter(text) {
        let whole = found.get_match();
        let value = look_up(&found[1], &found[2], scopes)
            .map_err(|reason| format!("Cannot resolve {}: {reason}.", whole.as_str()))?;
        resolved.extend([&text[rest..whole.start()], &value]);
        rest = whole.end();
    }
    Ok(resolved + &text[rest..])
}

fn look_up(provider: &str, address: &str, scopes: Option<&Scopes>) -> Result<String, String> {
    if provider == "env" {
        let allowed =
            |scopes: &Scopes| scopes.variables.as_ref().is_some_and(|v| v.matches(address));
        if !scopes.is_none_or(allowed) {
            return Err(
                "the worker's config.providers.env.param.allowlist.pattern does not allow it"
                    .into(),
            );
        }
        return std::env::var(address).map_err(|_| "the worker has no such variable".into());
    }

    let (path, key) =
        address.rsplit_once(':').ok_or(format!("write it as ${{{provider}:PATH:KEY}}"))?;
    let mut path = if provider == "file" { PathBuf::from(path) } else { Path::new(path).join(key) };
    if let Some(scopes) = scopes {
        let allowed = if provider == "file" { &scopes.files } else { &scopes.directories };
        path = file_within(&path, allowed)
            .ok_or(format!("there is no such file within the worker's config.providers.{provider}.param.allowed.paths"))?;
    }
    let content = file::read_text(&path).map_err(|error| error.to_string())?;
    if provider == "directory" {
        // Editors and `echo` end a file with a line break that is not part of the secret.
        return Ok(content.trim_end_matches(['\r', '\n']).into());
    }
    let mut properties =
        file::parse_properties(&content).map_err(|_| "it is not a properties file")?;
    properties.remove(key).ok_or("the file has no such key".into())
}

/// The real path, if it is a small regular file below one of `allowed`. A missing file and a
/// forbidden one look the same, so that a connector cannot probe for files.
pub fn file_within(path: &Path, allowed: &[String]) -> Option<PathBuf> {
    let real = path.canonicalize().ok()?;
    let inside = allowed
        .iter()
        .any(|root| Path::new(root).canonicalize().is_ok_and(|root| real.starts_with(root)));
    let small = real
        .metadata()
        .is_ok_and(|file| file.is_dir() || (file.is_file() && file.len() <= MAX_FILE_BYTES));
    (inside && small).then_some(real)
}

#[cfg(test)]
mod tests {
    use spile_api::settings::{Properties, Settings};

    use super::*;

    #[test]
    fn providers_read_only_within_their_scopes() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().display().to_string();
        std::fs::create_dir(format!("{root}/open")).unwrap();
        std::fs::write(format!("{root}/open/db"), "password=one\r\n").unwrap();
        std::fs::write(format!("{root}/open-not"), "password=two\n").unwrap();
        std::os::unix::fs::symlink(format!("{root}/open-not"), format!("{root}/open/link"))
            .unwrap();
        let properties = Properties::from([
            ("config.providers.file.param.allowed.paths".into(), format!("{root}/open")),
            ("config.providers.directory.param.allowed.paths".into(), format!("{root}/open")),
            ("config.providers.env.param.allowlist.pattern".into(), "CARGO_PKG_NAME".into()),
        ]);
        let scopes = Scopes::read(&properties, &mut Vec::new()).unwrap();
        for (text, expected) in [
            ("a${file:ROOT/open/db:password}b", Some("aoneb")),
            ("${directory:ROOT/open:db}", Some("password=one")),
            ("${env:CARGO_PKG_NAME}", Some("spile")),
            ("pa${ss}", Some("pa${ss}")),
            ("${env:CARGO_PKG_VERSION}", None),
            ("${file:ROOT/open-not:password}", None),
            ("${file:ROOT/open/../open-not:password}", None),
            ("${file:ROOT/open/link:password}", None),
            ("${directory:ROOT/open:../open-not}", None),
            ("${directory:ROOT/open:ROOT/open-not}", None),
        ] {
            let resolved = resolve(&text.replace("ROOT", &root), Some(&scopes));
            assert_eq!(resolved.ok().as_deref(), expected, "{text}");
        }
    }
}
