//! Opens a session: picks the host, and decides on TLS and whom to trust.

use std::path::Path;
use std::time::Duration;

use hdbconnect_async::{ConnectParams, ConnectionConfiguration, CursorHoldability, ServerCerts};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use spile_api::{Error, ErrorKind, Result, is_loopback};
use tempfile::TempDir;
use url::{Host, Url};

use crate::connection::guarded;
use crate::settings::{ConnectionSettings, SslMode};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) async fn dial(settings: &ConnectionSettings) -> Result<hdbconnect_async::Connection> {
    let mut failures: Vec<Error> = Vec::new();
    for (host, port) in &settings.hosts.0 {
        let port = port.unwrap_or(settings.port.0 as u16);
        let activity = format!("Connecting to HANA at {host}:{port}");
        match dial_host(settings, host, port).await.map_err(|error| error.during(activity)) {
            Err(error) if error.kind.is_passing() => failures.push(error),
            // A refused login is not tried on the next host: the sites share the account.
            Err(error) if error.kind == ErrorKind::Login => {
                return Err(error.about("database.password"));
            }
            outcome => return outcome.map_err(|error| error.about("database.hostname")),
        }
    }
    let causes: Vec<_> = failures.iter().map(|failure| failure.cause.as_str()).collect();
    Err(Error::new(ErrorKind::Unavailable, causes.join("; "))
        .remedy(&failures[0].remedy)
        .about("database.hostname"))
}

async fn dial_host(
    settings: &ConnectionSettings,
    host: &Host,
    port: u16,
) -> Result<hdbconnect_async::Connection> {
    let mut mode = settings.ssl_mode;
    if mode == SslMode::Auto {
        if settings.ca_file.is_none() && is_loopback(&host.to_string()) {
            let connection = log_in(settings, host, port, SslMode::Disable).await?;
            // The system database may have sent us on to a tenant on another machine.
            let reached = Url::parse(&connection.connect_string().await).ok();
            if reached.as_ref().and_then(Url::host_str).is_some_and(is_loopback) {
                return Ok(connection);
            }
        }
        mode = SslMode::VerifyFull;
    }
    log_in(settings, host, port, mode).await
}

async fn log_in(
    settings: &ConnectionSettings,
    host: &Host,
    port: u16,
    mode: SslMode,
) -> Result<hdbconnect_async::Connection> {
    let mut builder = ConnectParams::builder();
    builder.hostname(host.to_string()).port(port);
    builder.dbuser(&settings.user).password(settings.password.expose());
    if let Some(tenant) = &settings.tenant {
        builder.dbname(tenant);
    }
    let authorities = settings.ca_file.as_ref().map(|file| der_directory(&file.0)).transpose()?;
    match (mode, &authorities) {
        (SslMode::Disable, _) => &mut builder,
        (SslMode::Require, _) => builder.tls_without_server_verification(),
        (_, None) => builder.tls_with(ServerCerts::RootCertificates),
        (_, Some(directory)) => {
            builder.tls_with(ServerCerts::Directory(directory.path().display().to_string()))
        }
    };
    let configuration = ConnectionConfiguration::default()
        .with_cursor_holdability(CursorHoldability::Commit)
        // The driver would compress a long request even for a server that never agreed to it.
        .with_min_compression_size(usize::MAX);
    let connect = async {
        hdbconnect_async::Connection::with_configuration(builder.build()?, &configuration).await
    };
    guarded(CONNECT_TIMEOUT, connect).await.map_err(|error| match error.kind {
        ErrorKind::Unexpected => Error::new(ErrorKind::Config, error.cause),
        _ => error,
    })
}

/// The driver takes authorities only as DER files in a directory.
fn der_directory(pem_file: &Path) -> Result<TempDir> {
    let convert = || -> Result<TempDir, Box<dyn std::error::Error>> {
        let pem = std::fs::read_to_string(pem_file)?;
        let pem = pem.trim_start_matches('\u{feff}').as_bytes();
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
        if certificates.is_empty() {
            return Err("it holds no certificate".into());
        }
        let directory = TempDir::new()?;
        for (index, certificate) in certificates.iter().enumerate() {
            std::fs::write(directory.path().join(format!("{index}.cer")), certificate)?;
        }
        Ok(directory)
    };
    convert().map_err(|error| {
        Error::new(ErrorKind::Config, format!("cannot use {}: {error}", pem_file.display())).remedy(
            "Set database.sslrootcert to a readable PEM file with -----BEGIN CERTIFICATE----- blocks.",
        ).about("database.sslrootcert")
    })
}
