//! A loopback proxy that records, cuts, stalls or delays its connections.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

#[derive(Default)]
struct State {
    open: Vec<std::sync::Weak<TcpStream>>,
    /// What is held until then still arrives, even if its sender has given up.
    stalled_until: Option<Instant>,
    /// In each direction.
    delay: Duration,
    bytes: usize,
    /// What each client has sent, if that is kept.
    sent: Option<Vec<Vec<u8>>>,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = Arc::clone(&proxy.state);
        std::thread::spawn(move || {
            for (index, client) in listener.incoming().flatten().enumerate() {
                state.lock().unwrap().sent.iter_mut().for_each(|sent| sent.push(Vec::new()));
                let Ok(upstream) = TcpStream::connect(server) else { continue };
                let ends = [client, upstream].map(Arc::new);
                let open = &mut state.lock().unwrap().open;
                open.retain(|stream| stream.strong_count() > 0);
                open.extend(ends.iter().map(Arc::downgrade));
                for (from, to) in [(0, 1), (1, 0)] {
                    let client = (from == 0).then_some(index);
                    let (from, to, state) =
                        (Arc::clone(&ends[from]), Arc::clone(&ends[to]), Arc::clone(&state));
                    std::thread::spawn(move || forward(&from, &to, client, &state));
                }
            }
        });
        proxy
    }

    pub fn recording(server: SocketAddr) -> Self {
        let proxy = Self::to(server);
        proxy.state.lock().unwrap().sent = Some(Vec::new());
        proxy
    }

    /// What each client has sent so far.
    pub fn connections(&self) -> Vec<Vec<u8>> {
        self.state.lock().unwrap().sent.clone().expect("the proxy records")
    }

    pub fn cut(&self) {
        let open = std::mem::take(&mut self.state.lock().unwrap().open);
        open.iter()
            .filter_map(|stream| stream.upgrade())
            .for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    pub fn stall(&self, time: Duration) {
        self.state.lock().unwrap().stalled_until = Some(Instant::now() + time);
    }

    /// How much has passed, in both directions.
    #[allow(dead_code, reason = "only the benchmark asks")]
    pub fn bytes(&self) -> usize {
        self.state.lock().unwrap().bytes
    }

    pub fn delay(&self, time: Duration) {
        self.state.lock().unwrap().delay = time;
    }
}

/// Like a long line, it takes more while earlier bytes are on their way.
fn forward(mut from: &TcpStream, mut to: &TcpStream, client: Option<usize>, state: &Mutex<State>) {
    let (enter, line) = std::sync::mpsc::sync_channel::<(Instant, Vec<u8>)>(256);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let _ = to.set_nodelay(true);
            let _ = line.iter().try_for_each(|(due, bytes)| {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                to.write_all(&bytes)
            });
            let _ = to.shutdown(Shutdown::Both);
        });
        let (mut buffer, enter) = (vec![0; 1 << 16], enter);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let due = {
                let mut state = state.lock().unwrap();
                state.bytes += length;
                if let Some((sent, client)) = state.sent.as_mut().zip(client) {
                    sent[client].extend(&buffer[..length]);
                }
                state.stalled_until.into_iter().fold(Instant::now() + state.delay, Instant::max)
            };
            if enter.send((due, buffer[..length].to_vec())).is_err() {
                break;
            }
        }
    });
}
