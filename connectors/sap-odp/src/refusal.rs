//! What the Gateway's errors mean.

use std::fmt::Display;
use std::io::Read;
use std::time::Duration;

use serde_json::Value;
use spile_api::{Error, ErrorKind};
use ureq::Body;
use ureq::http::Response;

use crate::metadata;
use crate::page::Meter;

const MAX_ERROR_BYTES: u64 = 256 << 10;
const STILL_EXTRACTING: &str = "RSODP_ODATA/012";
/// Stands for a busy queue and for a dead token alike.
const CANNOT_OPEN: &str = "RSODP_ODATA/013";
const USUAL_WAIT: Duration = Duration::from_millis(100);

pub struct Refusal {
    pub error: Error,
    /// The page is being prepared, and can be asked for again after this time.
    pub ready_in: Option<Duration>,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, ready_in: None }
    }
}

pub fn garbled(fault: impl Display) -> Error {
    Error::new(
        ErrorKind::Unexpected,
        format!("The Gateway does not answer as an OData v2 service: {:.300}", fault.to_string()),
    )
    .remedy("Check odp.url, any proxy or logon page in between, and /IWFND/ERROR_LOG in SAP.")
}

pub fn lost(fault: impl Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("The Gateway cannot be read: {fault}"))
        .remedy("Check the address, odp.sslrootcert and the network. If pages time out, lower odp.page.size.")
}

pub fn unreachable(error: &ureq::Error) -> Error {
    let fault = spile_http::describe(error);
    match error {
        ureq::Error::BodyExceedsLimit(_) | ureq::Error::LargeResponseHeader(..) => garbled(fault),
        _ => lost(fault),
    }
}

/// The code and the message of an OData error, in JSON or XML.
pub fn explanation(body: &[u8]) -> Option<(String, String)> {
    if let Ok(reply) = serde_json::from_slice::<Value>(body) {
        let error = reply.get("error").unwrap_or(&reply);
        let message = error["message"]["value"].as_str().unwrap_or_default();
        return Some((error["code"].as_str()?.into(), message.into()));
    }
    let document = metadata::xml(str::from_utf8(body).ok()?).ok()?;
    let text = |name| {
        let mut children = document.root_element().children();
        children.find(|node| node.tag_name().name() == name)?.text().map(String::from)
    };
    Some((text("code")?, text("message").unwrap_or_default()))
}

impl Refusal {
    pub fn of(mut response: Response<Body>, patience: Duration) -> Self {
        let (status, mut body) = (response.status().as_u16(), Vec::new());
        let seconds = response.headers().get("retry-after");
        let wait = seconds.and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        // The status says enough if the rest cannot be had.
        let meter = Meter::new(MAX_ERROR_BYTES, patience);
        let _ = meter.over(response.body_mut().as_reader()).read_to_end(&mut body);
        let (code, message) = explanation(&body).unwrap_or_default();
        let is_pending = status == 202 || code == STILL_EXTRACTING;
        let (kind, remedy) = match status {
            401 => (
                ErrorKind::Login,
                "Correct the login or odp.client, then restart the connector and its tasks.",
            ),
            403 => (
                ErrorKind::Denied,
                "Activate the service and authorise the user for it; SU53 shows what is missing.",
            ),
            300..=399 => (
                ErrorKind::Config,
                "Redirects are not followed. Give odp.url the final address, past any logon page.",
            ),
            _ if is_pending => (
                ErrorKind::Busy,
                "Check that SAP has a free background process, or raise odp.timeout.ms.",
            ),
            _ if code == CANNOT_OPEN => {
                (ErrorKind::Busy, "If it lasts, look in ODQMON for another reader with this user.")
            }
            410 | 429 => (ErrorKind::Busy, "If it lasts, look at the load on the Gateway."),
            408 | 502.. => (ErrorKind::Unavailable, "Check the Gateway and any proxy in between."),
            // So the ICM reports its time-outs.
            500 if code.is_empty() => (ErrorKind::Unavailable, "If it lasts, lower odp.page.size."),
            _ => (
                ErrorKind::Unexpected,
                "Check odp.url and /IWFND/ERROR_LOG in SAP, then resume the table.",
            ),
        };
        let detail = if code.is_empty() { code } else { format!(", {code:.60}: {message:.300}") };
        let error =
            Error::new(kind, format!("The Gateway answers {status}{detail}")).remedy(remedy);
        Self {
            error: if status == 401 { error.about("odp.password") } else { error },
            ready_in: is_pending
                .then(|| wait.map_or(USUAL_WAIT, Duration::from_secs).max(USUAL_WAIT)),
        }
    }
}
