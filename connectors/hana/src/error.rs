//! Sorts HANA's and the driver's errors into the kinds that the error policy knows.

use hdbconnect_async::{ExecutionResult, HdbError, ServerError};
use spile_api::{Error, ErrorKind};

use crate::sql::control::{NOT_THE_OWNER, SEQUENCE_WENT_BACK, STATE_HAS_CHANGED};

pub(crate) fn classify(error: HdbError) -> Error {
    match error {
        HdbError::DbError { source } => from_server(&source),
        HdbError::Authentication { source } => classify(*source),
        HdbError::ExecutionResults(results) => {
            let failure = results.into_iter().find_map(|result| match result {
                ExecutionResult::Failure(Some(error)) | ExecutionResult::ExtraFailure(error) => {
                    Some(from_server(&error))
                }
                _ => None,
            });
            failure.unwrap_or_else(|| Error::new(ErrorKind::Unexpected, "HANA refused a statement"))
        }
        HdbError::Initialization { source } => match source.downcast::<HdbError>() {
            Ok(inner) => classify(*inner),
            Err(other) => Error::new(ErrorKind::Unavailable, other.to_string()),
        },
        HdbError::TlsInit { source } if is_certificate_problem(&*source) => Error::new(
            ErrorKind::Config,
            format!("HANA's certificate is not trusted: {source}"),
        )
        .remedy(
            "Connect by the name on the certificate, and set database.sslrootcert to the PEM \
                 file of the authority that signed it.",
        ),
        HdbError::TlsInit { source } => {
            Error::new(ErrorKind::Unavailable, format!("the TLS handshake failed: {source}"))
                .remedy("Check that HANA serves TLS on this port, or see database.sslmode.")
        }
        HdbError::ConnectionBroken { source: Some(inner) } => {
            Error::new(ErrorKind::Unavailable, classify(*inner).cause)
        }
        HdbError::Io { source } => Error::new(ErrorKind::Unavailable, source.to_string()),
        HdbError::ConnectionBroken { .. }
        | HdbError::ErrorAfterReconnect { .. }
        | HdbError::SessionClosingTransactionError => {
            Error::new(ErrorKind::Unavailable, error.display_with_inner())
        }
        _ => Error::new(ErrorKind::Unexpected, error.display_with_inner()),
    }
}

fn is_certificate_problem(error: &(dyn std::error::Error + 'static)) -> bool {
    let inner = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
    matches!(
        inner.and_then(|inner| inner.downcast_ref()),
        Some(rustls::Error::InvalidCertificate(_))
    )
}

fn from_server(error: &ServerError) -> Error {
    let cause = format!("HANA error {}: {}", error.code(), error.text());
    Error::new(kind_of(error.code(), error.text()), cause)
}

/// The numbers are those of "SQL Error Codes" in SAP's reference.
fn kind_of(code: i32, text: &str) -> ErrorKind {
    match code {
        4 | 129 | 131..=133 | 138 | 139 | 142 | 143 | 146 | 150 | 153 | 154 | 613 | 616 => {
            ErrorKind::Busy
        }
        145 | 148 | 149 | 1034 | 1038 | 1888..=1896 => ErrorKind::Unavailable,
        // HANA Cloud answers so while it is being maintained.
        663 if text.contains("GBA503") => ErrorKind::Unavailable,
        10 | 414 | 415 | 416 | 663 => ErrorKind::Login,
        258 => ErrorKind::Denied,
        NOT_THE_OWNER => ErrorKind::Fenced,
        STATE_HAS_CHANGED => ErrorKind::Outdated,
        SEQUENCE_WENT_BACK => ErrorKind::Gap,
        _ if text.contains("Allocation failed") => ErrorKind::Busy,
        _ => ErrorKind::Unexpected,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_that_is_stopped_starting_or_being_upgraded_is_waited_for() {
        for code in [148, 1890, 1891, 1893, 1896] {
            assert_eq!(kind_of(code, ""), ErrorKind::Unavailable, "{code}");
        }
    }
}
