//! The simulator, tested through its public API and over the wire.

mod driver;
mod hdb;
mod packets;
mod races;
mod registry;
mod sample;
mod scripts;
mod speed;
mod users;

use hdbconnect_async::{
    ConnectParams, ConnectParamsBuilder, Connection, ConnectionConfiguration, HdbResult,
};
use spile_simulator::{Options, PASSWORD, Session, Simulator, USER};

fn start() -> Simulator {
    Simulator::start(Options::default()).unwrap()
}

fn run(session: &mut Session, statements: &[&str]) {
    for sql in statements {
        session.execute(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
    }
}

/// Rows as `a|b; c|d`.
fn rows(simulator: &Simulator, sql: &str) -> String {
    scripts::outcome(&mut simulator.session(), sql).unwrap()
}

fn login(simulator: &Simulator, user: &str, password: &str) -> ConnectParamsBuilder {
    let mut login = ConnectParams::builder();
    login.hostname("127.0.0.1").port(simulator.address().port()).dbuser(user).password(password);
    login
}

async fn connect(simulator: &Simulator) -> Connection {
    // The driver would compress a long request, though the server has not agreed to that.
    let uncompressed = ConnectionConfiguration::default().with_min_compression_size(usize::MAX);
    Connection::with_configuration(login(simulator, USER, PASSWORD), &uncompressed).await.unwrap()
}

fn error_code<T>(result: HdbResult<T>) -> Option<i32> {
    result.err().map(|error| error.server_error().unwrap_or_else(|| panic!("{error:?}")).code())
}

async fn number(connection: &Connection, sql: &str) -> i64 {
    connection.query(sql).await.unwrap().try_into().await.unwrap()
}
