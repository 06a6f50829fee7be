//! One-line messages for the operator on the launcher's standard error.

use std::collections::HashSet;

use parking_lot::Mutex;
use sealpoint_types::Origin;

/// Keeps a port scan from flooding the terminal.
const MAX_NOTICES: usize = 100;

pub(crate) struct Notices {
    print_line: fn(&str),
    printed: Mutex<HashSet<String>>,
}

impl Notices {
    pub(crate) fn new(print_line: fn(&str)) -> Self {
        Self { print_line, printed: Mutex::default() }
    }

    /// Prints each distinct `message` once.
    pub(crate) fn print(&self, message: &str) {
        let mut printed = self.printed.lock();
        if printed.len() < MAX_NOTICES && printed.insert(message.into()) {
            (self.print_line)(&format!("sp: {message}"));
        }
    }

    pub(crate) fn print_certificate_rejection(&self, origin: &Origin) {
        self.print(&format!(
            "a client did not accept the session's certificate for {origin}. If it pins its own CA, point it at \
             $SSL_CERT_FILE, or use the key's base URL, $SP_URL_<KEY>"
        ));
    }
}
