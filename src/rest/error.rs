//! Connect's error body.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use spile_api::settings::Problem;

use crate::settings::list_problems;

pub type Reply<T> = Result<T, ErrorMessage>;

#[derive(Debug, Serialize, JsonSchema)]
pub struct ErrorMessage {
    error_code: u16,
    message: String,
}

impl ErrorMessage {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { error_code: status.as_u16(), message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub fn no_connector(name: &str) -> Self {
        Self::not_found(format!("Connector {name} not found"))
    }

    /// Connect's clients look for this opening.
    pub fn invalid_config(problems: &[Problem]) -> Self {
        let (count, lines) = (problems.len(), list_problems(problems));
        Self::bad_request(format!(
            "Connector configuration is invalid and contains the following {count} error(s):\n{lines}"
        ))
    }
}

impl From<spile_api::Error> for ErrorMessage {
    fn from(error: spile_api::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl IntoResponse for ErrorMessage {
    fn into_response(self) -> Response {
        (StatusCode::from_u16(self.error_code).unwrap_or_default(), Json(self)).into_response()
    }
}
