//! A loopback proxy that parses Kafka's request frames, so that it can disturb single requests.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

const PRODUCE: i16 = 0;
const END_TXN: i16 = 26;
/// Lets a Produce request reach its log before the late EndTxn overtakes it.
const APPEND_TIME: Duration = Duration::from_millis(150);

/// An EndTxn request whose client has lost the connection that it was sent on.
struct HeldCommit {
    client_id: String,
    frame: Vec<u8>,
    broker_port: u16,
    is_retried: bool,
}

#[derive(Default)]
struct State {
    connections: Vec<Weak<TcpStream>>,
    /// What is held until then still arrives, even if its sender has given up.
    stalled_until: Option<Instant>,
    latency: Duration,
    next_request_delay: Duration,
    /// In bytes a second, for the Produce requests of all connections together.
    produce_rate: Option<f64>,
    link_free_at: Option<Instant>,
    /// Part of the client id whose next EndTxn is to be held.
    hold_pattern: Option<String>,
    held_commit: Option<HeldCommit>,
    late_commit_errors: Vec<i16>,
}

/// One client's route to every broker of a cluster.
pub struct KafkaProxy {
    /// In the order of the broker ports that it was started with.
    pub ports: Vec<u16>,
    state: Arc<Mutex<State>>,
}

impl KafkaProxy {
    pub fn start(broker_ports: &[u16]) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let listen = |&broker_port: &u16| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let (port, state) = (listener.local_addr().unwrap().port(), Arc::clone(&state));
            std::thread::spawn(move || {
                for client in listener.incoming().flatten() {
                    let state = Arc::clone(&state);
                    std::thread::spawn(move || serve_connection(client, broker_port, &state));
                }
            });
            port
        };
        Self { ports: broker_ports.iter().map(listen).collect(), state }
    }

    pub fn get_bootstrap_servers(&self) -> String {
        self.ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
    }

    fn list_connections(&self) -> Vec<Arc<TcpStream>> {
        self.state.lock().unwrap().connections.iter().filter_map(Weak::upgrade).collect()
    }

    pub fn close_all_connections(&self) {
        self.list_connections().iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    /// `index` is taken modulo the number of open connections.
    pub fn close_one_connection(&self, index: usize) {
        let connections = self.list_connections();
        if let Some(index) = index.checked_rem(connections.len()) {
            let _ = connections[index].shutdown(Shutdown::Both);
        }
    }

    pub fn stall(&self, duration: Duration) {
        self.state.lock().unwrap().stalled_until = Some(Instant::now() + duration);
    }

    pub fn set_latency(&self, latency: Duration) {
        self.state.lock().unwrap().latency = latency;
    }

    /// Delays the next Produce or EndTxn request alone.
    pub fn delay_next_request(&self, delay: Duration) {
        self.state.lock().unwrap().next_request_delay = delay;
    }

    pub fn set_produce_rate(&self, bytes_per_second: Option<f64>) {
        let mut state = self.state.lock().unwrap();
        state.produce_rate = bytes_per_second;
        state.link_free_at = None;
    }

    /// Holds the next EndTxn of a client whose id contains `pattern`, closes only that connection,
    /// and delivers the request during that client's next transaction.
    pub fn hold_next_commit(&self, pattern: &str) {
        self.state.lock().unwrap().hold_pattern = Some(pattern.into());
    }

    /// The broker's error code for each held commit that was delivered. 0 means that it took effect.
    pub fn list_late_commit_errors(&self) -> Vec<i16> {
        self.state.lock().unwrap().late_commit_errors.clone()
    }
}

/// The frame includes its length prefix.
fn read_frame(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
    stream.read_exact(&mut frame[4..])?;
    Ok(frame)
}

fn read_int16(frame: &[u8], offset: usize) -> i16 {
    i16::from_be_bytes([frame[offset], frame[offset + 1]])
}

fn wait_for_network(state: &Mutex<State>) {
    let due = {
        let state = state.lock().unwrap();
        state.stalled_until.into_iter().fold(Instant::now() + state.latency, Instant::max)
    };
    std::thread::sleep(due.saturating_duration_since(Instant::now()));
}

fn serve_connection(client: TcpStream, broker_port: u16, state: &Mutex<State>) -> io::Result<()> {
    let (client, broker) = (Arc::new(client), TcpStream::connect(("127.0.0.1", broker_port))?);
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    {
        let connections = &mut state.lock().unwrap().connections;
        connections.retain(|stream| stream.strong_count() > 0);
        connections.push(Arc::downgrade(&client));
    }
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while let Ok(frame) = read_frame(&broker) {
                wait_for_network(state);
                if (&*client).write_all(&frame).is_err() {
                    break;
                }
            }
            client.shutdown(Shutdown::Both)
        });
        let _ = forward_requests(&client, &broker, broker_port, state);
        broker.shutdown(Shutdown::Both)
    })
}

fn forward_requests(
    client: &TcpStream,
    mut broker: &TcpStream,
    broker_port: u16,
    state: &Mutex<State>,
) -> io::Result<()> {
    loop {
        let frame = read_frame(client)?;
        let api_key = read_int16(&frame, 4);
        let client_id = &frame[14..14 + read_int16(&frame, 12).max(0) as usize];
        let client_id = String::from_utf8_lossy(client_id).into_owned();
        let (mut delay, mut late_commit) = (Duration::ZERO, None);
        if matches!(api_key, PRODUCE | END_TXN) {
            let state = &mut *state.lock().unwrap();
            delay = std::mem::take(&mut state.next_request_delay);
            if api_key == PRODUCE {
                delay += state.reserve_link(frame.len());
                late_commit = state
                    .held_commit
                    .take_if(|held| held.is_retried && held.client_id == client_id);
            } else if state.hold_pattern.take_if(|pattern| client_id.contains(&*pattern)).is_some()
            {
                state.held_commit =
                    Some(HeldCommit { client_id, frame, broker_port, is_retried: false });
                return Ok(());
            } else if let Some(held) = &mut state.held_commit {
                held.is_retried |= held.client_id == client_id;
            }
        }
        std::thread::sleep(delay);
        wait_for_network(state);
        broker.write_all(&frame)?;
        if let Some(held) = late_commit {
            // The lock keeps the transaction's other requests back meanwhile.
            let mut state = state.lock().unwrap();
            std::thread::sleep(APPEND_TIME);
            state.late_commit_errors.extend(deliver_commit(&held));
        }
    }
}

/// Returns the error code of the EndTxn response.
fn deliver_commit(held: &HeldCommit) -> io::Result<i16> {
    let mut broker = TcpStream::connect(("127.0.0.1", held.broker_port))?;
    broker.set_read_timeout(Some(Duration::from_secs(5)))?;
    broker.write_all(&held.frame)?;
    Ok(read_int16(&read_frame(&broker)?, 12))
}

impl State {
    /// Returns how long it takes until `byte_count` more bytes have passed the throttled link.
    fn reserve_link(&mut self, byte_count: usize) -> Duration {
        let Some(rate) = self.produce_rate else { return Duration::ZERO };
        let now = Instant::now();
        let start = self.link_free_at.map_or(now, |free_at| free_at.max(now));
        *self.link_free_at.insert(start + Duration::from_secs_f64(byte_count as f64 / rate)) - now
    }
}
