//! Reads the worker's file, and the `SPILE_*` variables that override it.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, bail};
use regex::Regex;
use spile_api::settings::Properties;

/// Reads a Java properties file, or TOML if the name ends in `.toml`.
pub fn read(path: &Path) -> anyhow::Result<Properties> {
    let read = || {
        let text = &read_text(path)?;
        match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
            true => parse_toml(text),
            false => parse_properties(text),
        }
    };
    read().with_context(|| format!("Cannot read {} as UTF-8 settings", path.display()))
}

pub fn read_text(path: &Path) -> std::io::Result<String> {
    Ok(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}').into())
}

pub fn parse_properties(text: &str) -> anyhow::Result<Properties> {
    let mut properties = Properties::new();
    java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|name, value| drop(properties.insert(name, value)))?;
    Ok(properties)
}

fn parse_toml(text: &str) -> anyhow::Result<Properties> {
    // The parser's own message quotes the line, which may hold a secret.
    let table = text.parse::<toml::Table>().map_err(|error| {
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        anyhow::anyhow!("line {line}: {}", error.message())
    })?;
    let mut properties = Properties::new();
    flatten("", table, &mut properties)?;
    Ok(properties)
}

fn flatten(prefix: &str, table: toml::Table, properties: &mut Properties) -> anyhow::Result<()> {
    let scalar =
        |value: toml::Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    for (key, value) in table {
        let name = format!("{prefix}{key}");
        let text = match value {
            toml::Value::Table(inner) => {
                flatten(&format!("{name}."), inner, properties)?;
                continue;
            }
            toml::Value::Array(items) => {
                items.into_iter().map(scalar).collect::<Vec<_>>().join(",")
            }
            other => scalar(other),
        };
        if properties.insert(name.clone(), text).is_some() {
            bail!("{name} is set twice");
        }
    }
    Ok(())
}

/// `SPILE_GROUP_ID` sets `group.id`. Two underscores stand for one.
pub fn from_environment(variables: impl Iterator<Item = (String, String)>) -> Properties {
    // Kubernetes sets all but the first for any service whose name starts with "spile".
    static NOT_A_SETTING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^TEST_|(^|_)(SERVICE_(HOST$|PORT)|PORT_\d+_)").expect("the pattern is valid")
    });
    let setting = |(name, value): (String, String)| {
        let name = name.strip_prefix("SPILE_").filter(|name| !NOT_A_SETTING.is_match(name))?;
        let service_link = name.ends_with("PORT") && value.starts_with("tcp://");
        (!service_link).then(|| (name.to_lowercase().replace('_', ".").replace("..", "_"), value))
    };
    variables.filter_map(setting).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_as_users_save_them_give_the_same_settings() {
        let directory = tempfile::tempdir().unwrap();
        for (name, content) in [
            ("a.properties", "group.id=zürich\nbootstrap.servers=a:1,b:2\n"),
            (
                "b.properties",
                "\u{feff}# note\r\n\r\n group.id : z\\u00fcrich\r\nbootstrap.servers=a:1,\\\r\n  b:2",
            ),
            (
                "c.TOML",
                "\u{feff}\"group.id\" = \"zürich\"\r\n[bootstrap]\r\nservers = [\"a:1\", \"b:2\"]\r\n",
            ),
        ] {
            let path = directory.path().join(name);
            std::fs::write(&path, content).unwrap();
            let properties = read(&path).unwrap();
            assert_eq!(properties.len(), 2, "{name}");
            assert_eq!(properties["group.id"], "zürich", "{name}");
            assert_eq!(properties["bootstrap.servers"], "a:1,b:2", "{name}");
        }
    }

    #[test]
    fn a_toml_error_names_the_line_and_not_its_secret() {
        let message = parse_toml("a = 1\nb = s3cret\n").unwrap_err().to_string();
        assert!(message.starts_with("line 2: ") && !message.contains("s3cret"), "{message}");
    }

    #[test]
    fn variables_become_settings_and_service_links_do_not() {
        let variables = [
            ("SPILE_GROUP_ID", "g"),
            ("SPILE_A__B", "c"),
            ("SPILE_PORT", "tcp://192.0.2.1:8083"),
            ("SPILE_PORT_8083_TCP_ADDR", "192.0.2.1"),
            ("SPILE_REST_SERVICE_HOST", "192.0.2.1"),
            ("HOME", "/home"),
        ];
        let properties = from_environment(variables.into_iter().map(|(k, v)| (k.into(), v.into())));
        assert_eq!(properties.keys().collect::<Vec<_>>(), ["a_b", "group.id"]);
    }
}
