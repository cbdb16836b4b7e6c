//! `spile sim`.

use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use anyhow::Context;
use spile_simulator::{
    Gateway, GatewayOptions, Identity, LogOptions, Options, PASSWORD, Simulator, USER, sample,
};
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to listen. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:39017", value_parser = socket_address)]
    hana: SocketAddr,
    /// Also run a SAP Gateway with an ODP service there
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    odata: Option<SocketAddr>,
    /// Write a redo log and its backups into this directory, for HanaLogConnector
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
    /// Leave out the sample tables
    #[arg(long, conflicts_with = "workload")]
    empty: bool,
    /// Keep changing the sample tables
    #[arg(long)]
    workload: bool,
    /// Accept only TLS, with ca.pem, server.pem and server.key in this directory. They are made if missing
    #[arg(long, value_name = "DIR")]
    tls_dir: Option<PathBuf>,
    /// A further name for a new certificate, besides localhost and 127.0.0.1
    #[arg(long, value_name = "NAME", requires = "tls_dir")]
    tls_name: Vec<String>,
}

pub fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let found =
        text.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "write it as HOST:PORT".into())
}

pub async fn run(arguments: Arguments, shutdown: CancellationToken) -> anyhow::Result<()> {
    let tls = arguments.tls_dir.as_ref().map(|directory| {
        identity(directory, arguments.tls_name)
            .with_context(|| format!("Cannot keep certificates in {}", directory.display()))
    });
    let tls = tls.transpose()?;
    // The catalog names it to readers that run elsewhere.
    let log_directory = arguments.log_dir.map(std::path::absolute).transpose()?;
    let simulator = Simulator::start(Options {
        listen: arguments.hana,
        tls: tls.clone(),
        log: log_directory.map(LogOptions::new),
        ..Options::default()
    })
    .with_context(|| format!("Cannot start the simulator on {}", arguments.hana))?;
    if !arguments.empty {
        sample::install(&simulator)?;
    }
    let workload = arguments.workload.then(|| sample::Workload::start(&simulator));

    let gateway = arguments.odata.map(|listen| {
        Gateway::start(GatewayOptions { listen, tls, ..GatewayOptions::default() })
            .with_context(|| format!("Cannot start the Gateway on {listen}"))
    });
    let gateway = gateway.transpose()?;
    if let Some(gateway) = gateway.as_ref().filter(|_| !arguments.empty) {
        gateway.install_sample(arguments.workload);
    }

    let trust = arguments
        .tls_dir
        .map(|directory| format!("?sslrootcert={}", directory.join("ca.pem").display()));
    let url =
        format!("hdbsql://{USER}:{PASSWORD}@{}{}", simulator.address(), trust.unwrap_or_default());
    writeln!(std::io::stdout(), "The HANA simulator listens at {url}")?;
    if let Some(gateway) = &gateway {
        writeln!(std::io::stdout(), "The Gateway serves {}", gateway.url())?;
    }
    shutdown.cancelled().await;
    workload.map(sample::Workload::stop).transpose()?;
    Ok(())
}

fn identity(directory: &Path, mut names: Vec<String>) -> std::io::Result<Identity> {
    let [ca, certificate, key] =
        ["ca.pem", "server.pem", "server.key"].map(|name| directory.join(name));
    if !ca.exists() {
        names.extend(["localhost".into(), "127.0.0.1".into()]);
        let identity = Identity::generate(&names)?;
        std::fs::create_dir_all(directory)?;
        // A temporary file is readable by its owner alone.
        let mut private = tempfile::NamedTempFile::new_in(directory)?;
        private.write_all(identity.key_pem.as_bytes())?;
        private.persist(&key)?;
        std::fs::write(&certificate, identity.certificate_pem)?;
        std::fs::write(&ca, identity.ca_pem)?;
    }
    let [ca_pem, certificate_pem, key_pem] = [ca, certificate, key].map(std::fs::read_to_string);
    Ok(Identity { ca_pem: ca_pem?, certificate_pem: certificate_pem?, key_pem: key_pem? })
}
