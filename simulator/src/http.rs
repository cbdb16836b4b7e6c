//! The server under the registry and the Gateway: HTTP/1.1 with one request for each connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

const MAX_HEAD_BYTES: u64 = 64 << 10;
const MAX_BODY_BYTES: u64 = 16 << 20;
/// Frees the thread of a client that never finishes its request.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

pub struct Request {
    pub method: String,
    /// Decoded after the split, as a name may hold a slash.
    pub path: Vec<String>,
    pub query: Vec<(String, String)>,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

fn find<'a>(pairs: &'a [(String, String)], name: &str) -> Option<&'a str> {
    pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.as_str())
}

impl Request {
    /// By its name in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        find(&self.query, name)
    }

    fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let (mut head, mut limited) = (Vec::new(), stream.take(MAX_HEAD_BYTES));
        while !head.ends_with(b"\r\n\r\n") {
            if limited.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).map_err(io::Error::other)?;
        let headers: Vec<_> = (parsed.headers.iter())
            .map(|line| (line.name.to_lowercase(), String::from_utf8_lossy(line.value).into()))
            .collect();
        let length = find(&headers, "content-length").map_or(Ok(0), str::parse::<u64>);
        let mut body = Vec::new();
        stream
            .take(length.map_err(io::Error::other)?.min(MAX_BODY_BYTES))
            .read_to_end(&mut body)?;
        let target = parsed.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        Ok(Self {
            method: parsed.method.unwrap_or_default().to_owned(),
            path: path.split('/').skip(1).map(decode).collect(),
            query: pairs.map(|(name, value)| (decode(name), decode(value))).collect(),
            headers,
            body,
        })
    }
}

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    endless: Option<(Vec<u8>, Duration)>,
}

impl Reply {
    pub fn new(status: u16, media_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: String::new(), body: body.into(), endless: None }
            .with("Content-Type", media_type)
    }

    pub fn with(mut self, header: &str, value: &str) -> Self {
        self.headers += &format!("{header}: {value}\r\n");
        self
    }

    /// After its body, it sends `filler` and pauses, until the client hangs up.
    pub fn endless(self, filler: impl Into<Vec<u8>>, pause: Duration) -> Self {
        Self { endless: Some((filler.into(), pause)), ..self }
    }

    fn send(mut self, stream: &mut impl Write) -> io::Result<()> {
        if self.status == 401 {
            self = self.with("WWW-Authenticate", "Basic realm=\"test\"");
        }
        if self.endless.is_none() {
            let length = self.body.len().to_string();
            self = self.with("Content-Length", &length);
        }
        let Self { status, headers, body, endless } = self;
        let reason = if status == 200 { "OK" } else { "Error" };
        let head = format!("HTTP/1.1 {status} {reason}\r\n{headers}Connection: close\r\n\r\n");
        stream.write_all(&[head.as_bytes(), &body].concat())?;
        while let Some((filler, pause)) = &endless {
            stream.write_all(filler)?;
            thread::sleep(*pause);
        }
        Ok(())
    }
}

type Handler<T> = dyn Fn(&Request) -> T + Send + Sync;

struct Site {
    tls: Option<Arc<ServerConfig>>,
    answer: Box<Handler<Reply>>,
    hook: Mutex<Option<Arc<Handler<Option<Reply>>>>>,
    available: AtomicBool,
    stopping: AtomicBool,
}

/// Dropping it stops it.
pub struct Server {
    pub address: SocketAddr,
    site: Arc<Site>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(
        listen: SocketAddr,
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let site = Arc::new(Site {
            tls,
            answer: Box::new(answer),
            hook: Mutex::default(),
            available: AtomicBool::new(true),
            stopping: AtomicBool::new(false),
        });
        let listener = TcpListener::bind(listen)?;
        let (address, listening) = (listener.local_addr()?, site.clone());
        let thread = thread::Builder::new().name("http".to_owned());
        Ok(Self { address, site, thread: Some(thread.spawn(|| listening.listen(listener))?) })
    }

    pub fn set_available(&self, available: bool) {
        self.site.available.store(available, Ordering::SeqCst);
    }

    pub fn intercept(&self, hook: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) {
        *self.site.hook.lock() = Some(Arc::new(hook));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.site.stopping.store(true, Ordering::SeqCst);
        // Only a connection ends a blocking accept.
        if let (Ok(_), Some(thread)) = (TcpStream::connect(self.address), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

impl Site {
    fn listen(self: Arc<Self>, listener: TcpListener) {
        let sockets = listener.incoming().take_while(|_| !self.stopping.load(Ordering::SeqCst));
        for socket in sockets.flatten() {
            let site = self.clone();
            // A broken connection concerns only its client, which has noticed.
            thread::spawn(move || site.serve(socket));
        }
    }

    fn serve(&self, mut socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let Some(config) = &self.tls else { return self.exchange(&mut socket) };
        let tls = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
        let mut stream = StreamOwned::new(tls, socket);
        self.exchange(&mut stream)?;
        stream.conn.send_close_notify();
        stream.flush()
    }

    fn exchange(&self, stream: &mut (impl Read + Write)) -> io::Result<()> {
        let request = Request::read(&mut BufReader::new(&mut *stream))?;
        if !self.available.load(Ordering::SeqCst) || self.stopping.load(Ordering::SeqCst) {
            let body = r#"{"error_code":503,"message":"Service Unavailable"}"#;
            return Reply::new(503, "application/json", body).send(stream);
        }
        let hook = self.hook.lock().clone();
        hook.and_then(|hook| hook(&request)).unwrap_or_else(|| (self.answer)(&request)).send(stream)
    }
}
