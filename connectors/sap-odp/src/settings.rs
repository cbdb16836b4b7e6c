//! The settings of an ODP service.

use percent_encoding::percent_decode_str;
use spile_api::settings::{
    Bounded, Definition, FilePath, Kind, Millis, Patterns, Problem, Properties, Secret,
    SettingType, Settings,
};
use spile_api::{TableId, is_loopback, settings};
use url::Url;

pub const INCLUDE_LIST: &str = "table.include.list";

settings! {
    pub struct Access in "Gateway" {
        /// The service's root, such as `https://HOST:44300/sap/opu/odata/sap/ZSALES_SRV/`.
        url: Address = "odp.url";
        /// The SAP client, such as `100`. The default is the system's.
        client: Option<String> = "odp.client";
        /// The SAP user, or with `odp.oauth.token.url` the client id. No other reader of the
        /// service may use it, as SAP keeps one subscription for each user.
        user: Option<String> = "odp.user";
        /// The user's password, or the client secret.
        password: Option<Secret> = "odp.password";
        /// Log in with an OAuth 2 token, which this endpoint grants for client credentials.
        token_url: Option<Address> = "odp.oauth.token.url";
        /// The scope to ask it for.
        scope: Option<String> = "odp.oauth.scope";
        /// A PEM file of the certificate authorities to trust in place of the system's.
        ca_file: Option<FilePath> = "odp.sslrootcert";
        /// A PEM file with a client certificate and its chain.
        certificate: Option<FilePath> = "odp.sslcert";
        /// A PEM file with that certificate's key, without a password.
        key: Option<FilePath> = "odp.sslkey";
        /// Allows `http://` beyond loopback, which sends the password and all rows in clear.
        plain: bool = "odp.allow.plain.http", "false";
    }
}

settings! {
    pub struct Reading in "ODP" {
        /// Regular expressions for the `SERVICE.SET` names to capture. The default is every
        /// change-tracked entity set.
        included: Option<Patterns> = "table.include.list";
        /// The time from the end of one delta to the request for the next. Each request runs a job in SAP.
        interval: Millis<1> = "odp.delta.interval.ms", "15000";
        /// The rows to ask for in one page.
        page_rows: Bounded<1, 1_000_000> = "odp.page.size", "15000";
        /// A page that goes on beyond this size is refused. Pages are never held in memory.
        page_bytes: Bounded<1024, { i32::MAX }> = "odp.page.max.bytes", "1073741824";
        /// How long the Gateway may take to prepare a page, and again to send it.
        timeout: Millis<1> = "odp.timeout.ms", "600000";
        /// Keys in place of those in `$metadata`, as `SET:PROPERTY,PROPERTY;SET:PROPERTY`.
        keys: Option<Keys> = "odp.key.columns";
        /// Regular expressions for the `SERVICE.SET.PROPERTY` names to leave out. They are dropped
        /// as they arrive. Keys cannot be left out.
        excluded: Option<Patterns> = "column.exclude.list";
    }
}

#[derive(Clone, Debug)]
pub struct Address(pub Url);

impl SettingType for Address {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        match Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
            None => Err("Write a URL that starts with https://.".into()),
            Some(url) if !url.username().is_empty() || url.password().is_some() => {
                Err("Put the login in odp.user and odp.password.".into())
            }
            Some(url) => Ok(Self(url)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Keys(pub Vec<(String, Vec<String>)>);

impl SettingType for Keys {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        let entry = |entry: &str| {
            let (set, names) = entry.split_once(':')?;
            let names = Vec::<String>::parse(names).ok().filter(|names| !names.is_empty())?;
            Some((set.trim().to_owned(), names))
        };
        let entries = text.split(';').filter(|entry| !entry.trim().is_empty()).map(entry);
        let keys = entries.collect::<Option<_>>().map(Self);
        keys.ok_or_else(|| "Write it as SET:PROPERTY,PROPERTY;SET:PROPERTY.".into())
    }
}

pub struct Config {
    pub access: Access,
    pub reading: Reading,
    /// Ends with a slash.
    pub root: Url,
    pub service: String,
    /// Set when the Gateway has refused this password.
    pub login_refusal: std::sync::OnceLock<spile_api::Error>,
}

/// A path segment without options such as `;v=2`.
pub fn service_name(segment: &str) -> String {
    percent_decode_str(segment.split(';').next().unwrap_or_default()).decode_utf8_lossy().into()
}

impl Config {
    pub fn definitions() -> Vec<Definition> {
        [Access::definitions(), Reading::definitions()].concat()
    }

    pub fn read(properties: &Properties) -> Result<Self, Vec<Problem>> {
        let mut problems = Vec::new();
        let (Some(access), Some(reading)) =
            (Access::read(properties, &mut problems), Reading::read(properties, &mut problems))
        else {
            return Err(problems);
        };
        let mut root = access.url.0.clone();
        let path = root.path().trim_end_matches("$metadata").trim_end_matches('/').to_owned();
        root.set_path(&format!("{path}/"));
        let service = service_name(path.rsplit('/').next().unwrap_or_default());
        let config = Self { access, reading, root, service, login_refusal: Default::default() };
        problems = config.problems();
        if problems.is_empty() { Ok(config) } else { Err(problems) }
    }

    fn problems(&self) -> Vec<Problem> {
        let Access { client, user, password, token_url, certificate, key, .. } = &self.access;
        let is_client = |text: &String| text.len() == 3 && text.bytes().all(|b| b.is_ascii_digit());
        let needs_user = certificate.is_none() || token_url.is_some() || password.is_some();
        let rules = [
            (self.service.is_empty(), "odp.url", "End it with the service's name."),
            (
                self.root.query().is_some(),
                "odp.url",
                "Leave out the query. The client goes in odp.client.",
            ),
            (!client.iter().all(is_client), "odp.client", "Use three digits."),
            (
                user.is_none() && needs_user,
                "odp.user",
                "Give a user, or log in with odp.sslcert alone.",
            ),
            (user.is_some() && password.is_none(), "odp.password", "odp.user needs it."),
            (
                certificate.is_some() != key.is_some(),
                "odp.sslkey",
                "Give both odp.sslcert and odp.sslkey.",
            ),
            (
                certificate.is_some() && self.root.scheme() == "http",
                "odp.url",
                "A client certificate needs https://.",
            ),
        ];
        let exposed = self.exposed().filter(|_| !self.access.plain).map(|setting| {
            Problem::new(setting, "Use https://, or set odp.allow.plain.http to send all in clear.")
        });
        let broken = rules.into_iter().filter(|rule| rule.0);
        broken.map(|(_, setting, message)| Problem::new(setting, message)).chain(exposed).collect()
    }

    /// All that receive credentials, each with its setting.
    pub fn urls(&self) -> impl Iterator<Item = (&'static str, &Url)> {
        let token = self.access.token_url.iter().map(|url| ("odp.oauth.token.url", &url.0));
        [("odp.url", &self.root)].into_iter().chain(token)
    }

    /// The settings whose URLs take credentials off this machine in clear.
    pub fn exposed(&self) -> impl Iterator<Item = &'static str> {
        self.urls()
            .filter(|(_, url)| url.scheme() == "http" && !url.host_str().is_some_and(is_loopback))
            .map(|(setting, _)| setting)
    }

    pub fn table(&self, set: &str) -> TableId {
        TableId::new(&self.service, set)
    }

    pub fn selects(&self, set: &str) -> bool {
        self.reading.included.iter().all(|included| included.matches(&self.table(set).to_string()))
    }
}
