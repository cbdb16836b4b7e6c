//! The server side of HANA's SQL command network protocol, with a thread for each connection.

mod auth;
mod connection;
mod decode;
mod encode;
mod packet;
pub mod tls;

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::Options;
use crate::engine::Engine;

const TLS_HANDSHAKE_RECORD: u8 = 22;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

type Hook = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;
/// A connection's socket, and the flag that cancels its session.
type Handle = (TcpStream, Arc<AtomicBool>);

pub struct Server {
    pub engine: Arc<Engine>,
    pub hook: Mutex<Option<Hook>>,
    pub failed_login_count: AtomicUsize,
    tls: Option<Arc<ServerConfig>>,
    passwords: auth::SaltedPasswords,
    /// `None` while the server is unavailable.
    connections: Mutex<Option<HashMap<usize, Handle>>>,
    stopping: AtomicBool,
}

impl Server {
    pub fn set_available(&self, available: bool) {
        let mut connections = self.connections.lock();
        if available {
            connections.get_or_insert_default();
            return;
        }
        let handles = connections.take().unwrap_or_default();
        // All are cancelled first, so that none commits on a lock that another has just lost.
        handles.values().for_each(|(_, cancelled)| cancelled.store(true, Ordering::Relaxed));
        for (socket, _) in handles.values() {
            // It fails only if the client has gone already.
            let _ = socket.shutdown(Shutdown::Both);
        }
        drop(connections);
        self.engine.wake();
    }

    fn listen(self: Arc<Self>, listener: TcpListener) {
        for (number, socket) in listener.incoming().enumerate() {
            if self.stopping.load(Ordering::Relaxed) {
                return;
            }
            if socket.and_then(|socket| self.clone().accept(number, socket)).is_err() {
                thread::sleep(ACCEPT_RETRY);
            }
        }
    }

    fn accept(self: Arc<Self>, number: usize, socket: TcpStream) -> io::Result<()> {
        let cancelled = Arc::<AtomicBool>::default();
        match &mut *self.connections.lock() {
            Some(connections) => {
                connections.insert(number, (socket.try_clone()?, cancelled.clone()))
            }
            None => return Ok(()),
        };
        let registration = Registration { server: self, number };
        thread::Builder::new().name("hana-session".to_owned()).spawn(move || {
            // A broken connection concerns only its client, which has noticed.
            let _ = registration.server.serve(socket, cancelled);
        })?;
        Ok(())
    }

    fn serve(&self, mut socket: TcpStream, cancelled: Arc<AtomicBool>) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let connection = connection::Connection::new(self, socket.local_addr()?, cancelled);
        let Some(config) = &self.tls else { return connection.serve(socket) };
        let mut first = [0];
        socket.peek(&mut first)?;
        if first != [TLS_HANDSHAKE_RECORD] {
            // No alert: a plain client would take its bytes for the start of an answer.
            return socket.read_exact(&mut first);
        }
        let tls = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
        connection.serve(StreamOwned::new(tls, socket))
    }
}

/// Closes the server's copy of a socket when the connection's thread ends, however it ends.
struct Registration {
    server: Arc<Server>,
    number: usize,
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(connections) = &mut *self.server.connections.lock() {
            connections.remove(&self.number);
        }
    }
}

pub struct Listener {
    pub server: Arc<Server>,
    pub address: SocketAddr,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    pub fn start(engine: Arc<Engine>, options: &Options) -> io::Result<Self> {
        let server = Arc::new(Server {
            engine,
            hook: Mutex::default(),
            failed_login_count: AtomicUsize::new(0),
            tls: options.tls.as_ref().map(tls::Identity::server_config).transpose()?,
            passwords: auth::SaltedPasswords::default(),
            connections: Mutex::new(Some(HashMap::new())),
            stopping: AtomicBool::new(false),
        });
        let listener = TcpListener::bind(options.listen)?;
        let address = listener.local_addr()?;
        let listening = server.clone();
        let thread = thread::Builder::new().name("hana-listener".to_owned());
        Ok(Self { server, address, thread: Some(thread.spawn(|| listening.listen(listener))?) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.server.stopping.store(true, Ordering::Relaxed);
        self.server.set_available(false);
        let mut address = self.address;
        match address {
            _ if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        // Only a connection ends a blocking accept.
        if let (Ok(_), Some(thread)) = (TcpStream::connect(address), self.thread.take()) {
            let _ = thread.join();
        }
    }
}
