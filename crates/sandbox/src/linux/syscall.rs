//! Error handling for system calls.

use std::{fmt::Display, io};

pub(super) fn check_status(status: impl Into<i64>) -> io::Result<i64> {
    let status = status.into();
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

/// Prefixes an error with the operation that failed.
pub(super) fn add_context<E: Into<io::Error>>(operation: impl Display) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("{operation}: {error}"))
    }
}
