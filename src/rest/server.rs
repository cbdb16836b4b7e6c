//! Listens, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::serve::Listener;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::{App, routes};
use crate::settings::file::read_text;
use crate::settings::worker::RestSettings;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 256;

pub struct Server {
    pub address: SocketAddr,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Server {
    pub async fn bind(settings: &RestSettings) -> anyhow::Result<Self> {
        let certificate = settings.certificate.as_ref().filter(|_| settings.listener.tls);
        let tls = certificate
            .map(|certificate| {
                acceptor(certificate, settings.private_key.as_ref().unwrap_or(certificate))
            })
            .transpose()?;
        let address = format!("{}:{}", settings.listener.host, settings.listener.port);
        let listener = TcpListener::bind(&address)
            .await
            .with_context(|| format!("Cannot listen on {address}. Choose a free address"))?;
        Ok(Self { address: listener.local_addr()?, listener, tls })
    }

    pub async fn serve(self, app: Arc<App>) -> io::Result<()> {
        let router = routes::router(app);
        match self.tls {
            Some(acceptor) => {
                axum::serve(
                    TlsListener { listener: self.listener, acceptor, handshakes: JoinSet::new() },
                    router,
                )
                .await
            }
            None => axum::serve(self.listener, router).await,
        }
    }
}

fn acceptor(certificate_file: &str, key_file: &str) -> anyhow::Result<TlsAcceptor> {
    let read = |file: &str| read_text(file.as_ref()).with_context(|| format!("Cannot read {file}"));
    let chain = CertificateDer::pem_slice_iter(read(certificate_file)?.as_bytes())
        .collect::<Result<_, _>>()
        .with_context(|| format!("Cannot read PEM certificates from {certificate_file}"))?;
    let key = PrivateKeyDer::from_pem_slice(read(key_file)?.as_bytes())
        .with_context(|| format!("Cannot read an unencrypted PEM key from {key_file}"))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Ok(Arc::new(config.context("The listener's certificate and key cannot be used together")?)
        .into())
}

/// Shakes hands with many clients at once, so that a silent one holds up no other.
struct TlsListener {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.listener), if self.handshakes.len() < MAX_HANDSHAKES => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = finished {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.listener.local_addr()
    }
}
