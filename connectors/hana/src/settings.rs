//! How to reach HANA, and which of its tables to capture.

use percent_encoding::percent_decode_str;
use spile_api::settings::{
    Bounded, FilePath, Kind, Millis, Patterns, Problem, Properties, Secret, SettingType, Settings,
};
use spile_api::{choice, settings};
use url::Url;

choice!(
    pub enum SslMode {
        Auto = "auto",
        VerifyFull = "verify-full",
        Require = "require",
        Disable = "disable",
    }
);

choice!(
    pub enum SplitMode {
        Key = "key",
        Partition = "partition",
        RowId = "rowid",
    }
);

settings! {
    pub struct ConnectionSettings in "Connection" {
        /// The HANA host. For system replication, list the sites as `host` or `host:port`,
        /// separated by commas: the first that answers is used.
        hosts: Hosts = "database.hostname";
        /// The SQL port, for hosts that name none. HANA Cloud uses 443.
        port: Bounded<1, 65_535> = "database.port", "30015";
        /// The database user.
        user: String = "database.user";
        /// The user's password.
        password: Secret = "database.password";
        /// The tenant database, when the port is the system database's.
        tenant: Option<String> = "database.dbname";
        /// `auto` is `verify-full`, except for a loopback host without `database.sslrootcert`.
        /// `require` encrypts without checking who answers.
        ssl_mode: SslMode = "database.sslmode", "auto";
        /// A PEM file of the certificate authorities to trust in place of the public ones.
        ca_file: Option<FilePath> = "database.sslrootcert";
        /// How long a statement may take before its connection is replaced. 0 sets no limit.
        query_timeout: Millis<0> = "database.query.timeout.ms", "600000";
        /// How long a statement waits for a lock. While Spile waits to install or drop a
        /// table's triggers, new writers of that table wait behind it.
        lock_timeout: Bounded<0, 600_000> = "database.lock.timeout.ms", "1000";
        /// The sessions' `APPLICATION NAME`, for HANA's workload mappings. Those of loads have
        /// `-load` after it.
        application: String = "database.application.name", "spile";
    }
}

settings! {
    pub struct Selection in "Tables" {
        /// Regular expressions for the `SCHEMA.TABLE` names to capture.
        include: Patterns = "table.include.list";
        /// The most tables that `table.include.list` may match.
        limit: Bounded<1, 10_000> = "table.include.limit", "500";
        /// Regular expressions for the `SCHEMA.TABLE.COLUMN` names to leave out. They are never
        /// read or logged. Key columns cannot be left out.
        excluded_columns: Option<Patterns> = "column.exclude.list";
        /// If set, every column that it does not match is left out too, in all tables, except keys.
        included_columns: Option<Patterns> = "column.include.list";
        /// Regular expressions for the tables of which triggers and row stores keep only keys. Their
        /// rows are read again by key, so steps may fold together, and there are no before images.
        keys_only: Option<Patterns> = "capture.keys.only.list";
        /// How a one-time load is split. Replication always goes by `key`, which for a table
        /// without one means the whole row. `rowid` can miss a row that is updated meanwhile.
        split_mode: SplitMode = "snapshot.split.mode", "key";
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts(pub Vec<(url::Host, Option<u16>)>);

impl SettingType for Hosts {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        let parse_one = |entry: &String| {
            let (host, port) = match entry.rsplit_once(':') {
                Some((host, port)) if !entry.ends_with(']') => (host, Some(port.parse().ok()?)),
                _ => (entry.as_str(), None),
            };
            Some((url::Host::parse(host).ok()?, port))
        };
        let hosts: Option<Vec<_>> = Vec::<String>::parse(text)?.iter().map(parse_one).collect();
        hosts.filter(|hosts| !hosts.is_empty()).map(Self).ok_or_else(|| {
            "Use host or host:port, without a scheme, and put an IPv6 address in brackets.".into()
        })
    }
}

impl ConnectionSettings {
    /// Names the database, as far as settings can.
    pub fn database(&self) -> String {
        let (host, port) = &self.hosts.0[0];
        let port = port.map_or(self.port.0, i32::from);
        format!("{host}:{port}/{}", self.tenant.as_deref().unwrap_or_default())
    }
    pub fn host_names(&self) -> Vec<String> {
        self.hosts.0.iter().map(|(host, _)| host.to_string()).collect()
    }

    pub fn for_loads(&self) -> Self {
        Self { application: format!("{}-load", self.application), ..self.clone() }
    }

    /// Whether nothing stops a stranger from answering in HANA's place.
    pub fn is_unverified(&self) -> bool {
        matches!(self.ssl_mode, SslMode::Require | SslMode::Disable)
    }

    /// The settings that decide who receives the password.
    pub const RECIPIENT: &[&str] = &[
        "database.hostname",
        "database.port",
        "database.user",
        "database.dbname",
        "database.sslmode",
        "database.sslrootcert",
    ];

    /// Turns `hdbsql://user:password@host:port?dbname=..&sslrootcert=..` into settings.
    /// The scheme `hdbsqls` asks for TLS on loopback too.
    pub fn from_url(
        url: &str,
        default_password: Option<String>,
    ) -> Result<(Self, Properties), String> {
        const FORM: &str = "Write the URL as hdbsql://USER:PASSWORD@HOST:PORT, \
                            with special characters percent-encoded";
        let url = Url::parse(url).map_err(|error| format!("{FORM} ({error})."))?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let ssl_mode = match url.scheme() {
            "hdbsql" => SslMode::Auto,
            "hdbsqls" => SslMode::VerifyFull,
            _ => return Err(format!("{FORM}.")),
        };
        let parts = [
            ("hostname", url.host_str().unwrap_or_default().to_owned()),
            ("port", url.port().map(|port| port.to_string()).unwrap_or_default()),
            ("user", decode(url.username())),
            ("password", url.password().map(decode).or(default_password).unwrap_or_default()),
            ("sslmode", ssl_mode.to_string()),
        ];
        let options = url.query_pairs().map(|(name, value)| (name, value.into_owned()));
        let properties: Properties = (parts.into_iter().map(|(name, value)| (name.into(), value)))
            .chain(options)
            .map(|(name, value)| (format!("database.{name}"), value))
            .collect();

        let definitions = Self::definitions();
        let unknown = properties.keys().filter(|name| definitions.iter().all(|d| d.name != *name));
        let mut problems: Vec<_> =
            unknown.map(|name| Problem::unknown(name, &definitions)).collect();
        let settings = Self::read(&properties, &mut problems).filter(|_| problems.is_empty());
        settings.zip(Some(properties)).ok_or_else(|| {
            let problems: Vec<_> = problems.iter().map(Problem::to_string).collect();
            format!("{FORM}. {}", problems.join(" "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_becomes_settings() {
        let (settings, _) =
            ConnectionSettings::from_url("hdbsqls://A:p%40ss@[::1]:443?dbname=T1", None).unwrap();
        assert_eq!(settings.password.expose(), "p@ss");
        assert_eq!(settings.hosts.0[0].0.to_string(), "[::1]");
        assert_eq!((settings.port.0, settings.ssl_mode), (443, SslMode::VerifyFull));
        assert_eq!(settings.tenant.as_deref(), Some("T1"));
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        let message =
            ConnectionSettings::from_url("hdbsql://A:s3cret@h:1?dbnam=T", None).unwrap_err();
        assert!(message.contains("Did you mean database.dbname?"), "{message}");
        assert!(!message.contains("s3cret"));
    }
}
