//! One client: login, statements and cursors.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::auth::Challenge;
use super::encode::Format;
use super::packet::{Message, Reply, Request, Setting, function, message, part};
use super::{Server, decode};
use crate::bind::Field;
use crate::engine::session::{Argument, Session};
use crate::engine::{DATABASE_NAME, VERSION};
use crate::error::{
    AUTHENTICATION, CANCELLED, GENERAL, NO_CURSOR, OUT_OF_MEMORY, PROTOCOL, Result, SYNTAX,
    UNBOUND, UNSUPPORTED,
};
use crate::sql::Parsed;
use crate::sql::ast::{Action, Statement};
use crate::types::{Type, Value, text};

/// Product version 4.20 and protocol version 4.1.
const GREETING: [u8; 8] = [4, 20, 0, 4, 1, 0, 0, 0];
const FIRST_FETCH_ROWS: usize = 32;
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_RESULT_BYTES: usize = 1 << 30;
const LAST_PACKET_AND_CLOSED: u8 = 0x11;

mod option {
    pub const CONNECTION_ID: u8 = 1;
    pub const SYSTEM_ID: u8 = 11;
    pub const OLD_DATA_FORMAT: u8 = 12;
    pub const DATA_FORMAT: u8 = 23;
    pub const VERSION: u8 = 44;
    pub const DATABASE_NAME: u8 = 45;

    pub const TENANT: u8 = 1;
    pub const TENANT_HOST: u8 = 2;
    pub const TENANT_PORT: u8 = 3;
    pub const IS_CONNECTED: u8 = 4;
}

struct Prepared {
    sql: String,
    parsed: Arc<Parsed>,
    parameters: Vec<Type>,
    fields: Vec<Field>,
}

/// A result, encoded whole, and how much of it has been sent.
#[derive(Default)]
struct Cursor {
    bytes: Vec<u8>,
    row_ends: Vec<usize>,
    sent: usize,
}

pub struct Connection<'a> {
    server: &'a Server,
    address: SocketAddr,
    cancelled: Arc<AtomicBool>,
    challenge: Option<Challenge>,
    session: Option<Session>,
    format: Format,
    last_handle: usize,
    statements: HashMap<usize, Arc<Prepared>>,
    cursors: HashMap<usize, Cursor>,
}

fn function_code(statement: &Statement) -> i16 {
    match statement {
        Statement::Query { .. } => function::SELECT,
        Statement::Write(operation) => match operation.action {
            Action::Insert { replace_by_key: false, .. } => function::INSERT,
            Action::Delete(_) => function::DELETE,
            _ => function::UPDATE,
        },
        Statement::UpdateOrInsert(..) => function::UPDATE,
        _ => function::DDL,
    }
}

fn handle(request: &Request, kind: u8) -> Result<usize> {
    request.part(kind)?.data.unsigned(8)
}

fn command(request: &Request) -> Result<String> {
    let sql = cesu8::from_cesu8(request.part(part::COMMAND)?.data.0);
    sql.map(String::from).map_err(|_| SYNTAX.with("the statement is not valid CESU-8"))
}

impl<'a> Connection<'a> {
    pub fn new(server: &'a Server, address: SocketAddr, cancelled: Arc<AtomicBool>) -> Self {
        Self {
            server,
            address,
            cancelled,
            challenge: None,
            session: None,
            format: Format(1),
            last_handle: 0,
            statements: HashMap::new(),
            cursors: HashMap::new(),
        }
    }

    pub fn serve(mut self, mut stream: impl Read + Write) -> io::Result<()> {
        let mut hello = [0; 14];
        stream.read_exact(&mut hello)?;
        if !hello.starts_with(&[0xFF; 4]) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        stream.write_all(&GREETING)?;
        loop {
            stream.flush()?;
            let message = Message::read(&mut stream)?;
            let request = message.request();
            let is_last =
                request.as_ref().map_or(true, |request| request.kind == message::DISCONNECT);
            let reply = request.and_then(|request| self.answer(&request));
            let is_refused = reply.as_ref().is_err_and(|error| AUTHENTICATION.is(error));
            self.server
                .failed_login_count
                .fetch_add(is_refused.into(), std::sync::atomic::Ordering::SeqCst);
            let is_last = is_last || is_refused;
            let reply = reply.unwrap_or_else(|error| Reply::error(&error));
            let session = self.session.as_ref().map_or(0, Session::id);
            stream.write_all(&reply.finish(session, message.sequence))?;
            if is_last {
                return stream.flush();
            }
        }
    }

    fn session(&mut self) -> Result<&mut Session> {
        if self.cancelled.load(Ordering::Relaxed) {
            return CANCELLED.fail("the connection is closed");
        }
        self.session.as_mut().ok_or_else(|| AUTHENTICATION.with("log in first"))
    }

    fn answer(&mut self, request: &Request) -> Result<Reply> {
        match request.kind {
            message::DB_CONNECT_INFO => return self.locate_tenant(request),
            message::AUTHENTICATE if self.session.is_none() => return self.authenticate(request),
            message::CONNECT if self.session.is_none() => return self.connect(request),
            _ => self.apply_settings(request)?,
        }
        match request.kind {
            message::EXECUTE_DIRECT => {
                let sql = command(request)?;
                let sql = self.intercepted(&sql).unwrap_or(sql);
                let parsed = self.session()?.parse(&sql)?;
                self.execute(request, &parsed, &[Vec::new()], None)
            }
            message::PREPARE => self.prepare(command(request)?),
            message::EXECUTE => self.execute_prepared(request),
            message::FETCH_NEXT => self.fetch(
                Reply::new(function::FETCH),
                request,
                handle(request, part::RESULT_SET_ID)?,
            ),
            message::COMMIT => {
                self.session()?.execute("COMMIT").map(|_| Reply::new(function::COMMIT))
            }
            message::ROLLBACK => {
                self.session()?.execute("ROLLBACK").map(|_| Reply::new(function::ROLLBACK))
            }
            message::CLOSE_RESULT_SET => {
                self.cursors.remove(&handle(request, part::RESULT_SET_ID)?);
                Ok(Reply::new(function::CLOSE_CURSOR))
            }
            message::DROP_STATEMENT => {
                self.statements.remove(&handle(request, part::STATEMENT_ID)?);
                Ok(Reply::new(function::NONE))
            }
            message::DISCONNECT => {
                self.session = None;
                Ok(Reply::new(function::DISCONNECT))
            }
            other => UNSUPPORTED.fail(format!("the simulator does not implement message {other}")),
        }
    }

    fn apply_settings(&mut self, request: &Request) -> Result<()> {
        let session = self.session()?;
        session.set_autocommit(request.autocommit);
        let Some(mut info) = request.find(part::CLIENT_INFO).map(|info| info.data) else {
            return Ok(());
        };
        while !info.0.is_empty() {
            let name = text::to_string(info.prefixed()?.unwrap_or_default());
            session.set_variable(name, info.prefixed()?.map_or(Value::Null, decode::text));
        }
        Ok(())
    }

    /// The one tenant is on this very port, so the client stays where it is.
    fn locate_tenant(&self, request: &Request) -> Result<Reply> {
        let Some(Setting::Text(name)) =
            request.part(part::DB_CONNECT_INFO)?.option(option::TENANT)?
        else {
            return PROTOCOL.fail("no database name");
        };
        if !name.eq_ignore_ascii_case(DATABASE_NAME.as_bytes()) {
            return GENERAL.fail(format!("database '{}' does not exist", text::to_string(name)));
        }
        let host = self.address.ip().to_string();
        let location = [
            (option::TENANT_HOST, Setting::Text(host.as_bytes())),
            (option::TENANT_PORT, Setting::Int(self.address.port().into())),
            (option::IS_CONNECTED, Setting::Flag(true)),
        ];
        Ok(Reply::new(function::NONE).options(part::DB_CONNECT_INFO, &location))
    }

    fn authenticate(&mut self, request: &Request) -> Result<Reply> {
        if request.find(part::DB_CONNECT_INFO).is_some_and(|info| info.count > 0) {
            self.locate_tenant(request)?;
        }
        let (challenge, answer) =
            Challenge::new(self.server, request.part(part::AUTHENTICATION)?.data)?;
        self.challenge = Some(challenge);
        Ok(Reply::new(function::NONE).part(part::AUTHENTICATION, 1, &answer))
    }

    fn connect(&mut self, request: &Request) -> Result<Reply> {
        let challenge = self.challenge.take().ok_or_else(|| AUTHENTICATION.with("no challenge"))?;
        let proof = challenge.verify(self.server, request.part(part::AUTHENTICATION)?.data)?;
        if let Some(Setting::Int(asked)) =
            request.part(part::CONNECT_OPTIONS)?.option(option::DATA_FORMAT)?
        {
            self.format = Format(asked.clamp(1, Format::LATEST));
        }
        let session =
            Session::open(self.server.engine.clone(), &challenge.user, self.cancelled.clone());
        let options = [
            (option::CONNECTION_ID, Setting::Int(session.id() as i32)),
            (option::SYSTEM_ID, Setting::Text(DATABASE_NAME.as_bytes())),
            (option::OLD_DATA_FORMAT, Setting::Int(self.format.0)),
            (option::DATA_FORMAT, Setting::Int(self.format.0)),
            (option::VERSION, Setting::Text(VERSION.as_bytes())),
            (option::DATABASE_NAME, Setting::Text(DATABASE_NAME.as_bytes())),
        ];
        self.session = Some(session);
        let reply = Reply::new(function::NONE).part(part::AUTHENTICATION, 1, &proof);
        Ok(reply.options(part::CONNECT_OPTIONS, &options))
    }

    fn intercepted(&self, sql: &str) -> Option<String> {
        let hook = self.server.hook.lock().clone()?;
        hook(sql)
    }

    fn new_handle(&mut self) -> (usize, [u8; 8]) {
        self.last_handle += 1;
        (self.last_handle, (self.last_handle as u64).to_le_bytes())
    }

    fn prepare(&mut self, sql: String) -> Result<Reply> {
        let replacement = self.intercepted(&sql);
        let session = self.session()?;
        let parsed = session.parse(replacement.as_ref().unwrap_or(&sql))?;
        let (parameters, fields) = session.describe(&parsed)?;
        let (handle, id) = self.new_handle();
        let mut reply = Reply::new(function_code(&parsed.statement))
            .part(part::STATEMENT_ID, 1, &id)
            .part(part::PARAMETER_METADATA, parameters.len(), &self.format.parameters(&parameters));
        if !fields.is_empty() {
            reply =
                reply.part(part::RESULT_SET_METADATA, fields.len(), &self.format.fields(&fields));
        }
        self.statements.insert(handle, Arc::new(Prepared { sql, parsed, parameters, fields }));
        Ok(reply)
    }

    fn execute_prepared(&mut self, request: &Request) -> Result<Reply> {
        let prepared = self.statements.get(&handle(request, part::STATEMENT_ID)?).cloned();
        let prepared = prepared.ok_or_else(|| PROTOCOL.with("no such statement"))?;
        let mut batch = match request.find(part::PARAMETERS) {
            Some(rows) if !prepared.parameters.is_empty() => {
                decode::arguments(rows, &prepared.parameters)?
            }
            _ => vec![Vec::new()],
        };
        let mut parsed = prepared.parsed.clone();
        if let Some(replacement) = self.intercepted(&prepared.sql) {
            parsed = self.session()?.parse(&replacement)?;
            batch.iter_mut().for_each(|arguments| arguments.truncate(parsed.parameters));
        }
        self.execute(request, &parsed, &batch, Some(&prepared.fields))
    }

    /// `known` are the fields that the client has been told already.
    fn execute(
        &mut self,
        request: &Request,
        parsed: &Parsed,
        batch: &[Vec<Argument>],
        known: Option<&[Field]>,
    ) -> Result<Reply> {
        let function = function_code(&parsed.statement);
        if batch.is_empty() || batch.len() > 1 && function == function::SELECT {
            return UNBOUND.fail("a query takes one set of parameters, and a write at least one");
        }
        let (format, mut cursor) = (self.format, Cursor::default());
        let outcome = self.session()?.run(parsed, batch, &mut |fields, cells| {
            for (field, cell) in fields.iter().zip(cells) {
                format.value(&mut cursor.bytes, field.kind, *cell)?;
            }
            cursor.row_ends.push(cursor.bytes.len());
            match cursor.bytes.len() + size_of_val(&cursor.row_ends[..]) > MAX_RESULT_BYTES {
                true => OUT_OF_MEMORY.fail("the result is larger than 1 GB"),
                false => Ok(()),
            }
        })?;
        let mut reply = Reply::new(function);
        if function != function::SELECT {
            let counts: Vec<_> =
                outcome.counts.iter().map(|count| (*count as i32).to_le_bytes()).collect();
            return Ok(reply.part(part::ROWS_AFFECTED, counts.len(), counts.as_flattened()));
        }
        if known != Some(&outcome.fields) {
            let fields = &outcome.fields;
            reply = reply.part(part::RESULT_SET_METADATA, fields.len(), &format.fields(fields));
        }
        let (handle, id) = self.new_handle();
        self.cursors.insert(handle, cursor);
        self.fetch(reply.part(part::RESULT_SET_ID, 1, &id), request, handle)
    }

    fn fetch(&mut self, reply: Reply, request: &Request, handle: usize) -> Result<Reply> {
        let asked =
            request.find(part::FETCH_SIZE).map(|mut size| size.data.unsigned(4)).transpose()?;
        let mut cursor =
            self.cursors.remove(&handle).ok_or_else(|| NO_CURSOR.with("it is closed"))?;
        let end_of = |rows: usize| rows.checked_sub(1).map_or(0, |last| cursor.row_ends[last]);
        let (start, unsent) = (end_of(cursor.sent), &cursor.row_ends[cursor.sent..]);
        let fitting = unsent.partition_point(|end| end - start <= MAX_REPLY_BYTES);
        // A reply without rows would end the result for hdbconnect.
        let count = asked.unwrap_or(FIRST_FETCH_ROWS).min(fitting).max(1).min(unsent.len());
        let is_last = count == unsent.len();
        let attributes = if is_last { LAST_PACKET_AND_CLOSED } else { 0 };
        let rows = &cursor.bytes[start..end_of(cursor.sent + count)];
        let reply = reply.part_with(part::RESULT_SET, attributes, count, rows);
        if !is_last {
            cursor.sent += count;
            self.cursors.insert(handle, cursor);
        }
        Ok(reply)
    }
}
