//! An Avro schema registry for tests, which answers as Confluent's does.

mod avro;
mod resolution;
mod subjects;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::Identity;
use crate::http::{Reply, Request, Server, basic};

type Answer = Result<Value, Refusal>;

struct Refusal {
    /// Its first three digits are the HTTP status.
    code: u32,
    message: String,
}

impl Refusal {
    fn new(code: u32, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

#[derive(Clone, Default)]
pub struct RegistryOptions {
    /// With an identity, only TLS connections are accepted.
    pub tls: Option<Identity>,
    /// The `user:password` that every request must give by Basic authentication.
    pub login: Option<String>,
}

/// A running registry on loopback. Dropping it stops it.
pub struct Registry {
    server: Server,
}

impl Registry {
    pub fn start(options: RegistryOptions) -> io::Result<Self> {
        let tls = options.tls.as_ref().map(Identity::server_config).transpose()?;
        let (authorization, subjects) = (options.login.as_deref().map(basic), Mutex::default());
        let serve = move |request: &Request| {
            let admitted = authorization.is_none()
                || request.header("authorization") == authorization.as_deref();
            reply(match admitted {
                true => answer(&mut subjects.lock(), request),
                false => Err(Refusal::new(401, "Unauthorized")),
            })
        };
        Ok(Self { server: Server::start((Ipv4Addr::LOCALHOST, 0).into(), tls, serve)? })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// While unavailable, it answers every request with 503. The schemas stay.
    pub fn set_available(&self, available: bool) {
        self.server.set_available(available);
    }

    /// Shows `hook` every request. A reply that it returns is sent instead.
    pub fn intercept(&self, hook: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) {
        self.server.intercept(hook);
    }
}

fn answer(subjects: &mut subjects::Subjects, request: &Request) -> Answer {
    let path: Vec<_> = request.path.iter().map(String::as_str).collect();
    let json = || {
        serde_json::from_slice(&request.body).map_err(|error| Refusal::new(400, error.to_string()))
    };
    match (request.method.as_str(), &path[..]) {
        ("POST", ["subjects", name, "versions"]) => subjects.register(name, &json()?),
        ("POST", ["subjects", name]) => subjects.find(name, &json()?),
        ("GET", ["subjects"]) => Ok(subjects.names()),
        ("GET", ["subjects", name, "versions", "latest"]) => subjects.latest(name),
        ("GET", ["schemas", "ids", id]) => subjects.schema(id),
        ("PUT", ["config", name]) => subjects.configure(name, &json()?),
        _ => Err(Refusal::new(404, "HTTP 404 Not Found")),
    }
}

fn reply(answer: Answer) -> Reply {
    let (status, body) = match answer {
        Ok(body) => (200, body),
        Err(Refusal { code, message }) => {
            let status = if code > 999 { code / 100 } else { code };
            (status as u16, json!({"error_code": code, "message": message}))
        }
    };
    Reply::new(status, "application/vnd.schemaregistry.v1+json", body.to_string())
}
