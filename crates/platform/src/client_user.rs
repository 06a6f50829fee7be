//! Determines which user a loopback connection comes from.

use std::os::fd::BorrowedFd;

use crate::connection::Connection;
use crate::os;

#[derive(Debug)]
pub struct ClientUserVerifier(os::SocketTable);

impl Default for ClientUserVerifier {
    fn default() -> Self {
        Self(os::SocketTable::new())
    }
}

impl ClientUserVerifier {
    /// Whether this process's user, or root, owns the client end of the loopback TCP connection `accepted`.
    /// False if the client has closed its end.
    pub fn is_current_user(&self, accepted: BorrowedFd<'_>) -> bool {
        let client_uid = Connection::from_accepted_socket(accepted)
            .and_then(|connection| self.0.find_client_uid(connection));
        matches!(client_uid, Ok(Some(uid)) if uid == 0 || uid == rustix::process::geteuid().as_raw())
    }
}
