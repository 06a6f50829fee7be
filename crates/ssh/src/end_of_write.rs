//! Detects that a client's standard output has no reader, as in `ssh HOST tail -f LOG | head`.
//!
//! `ssh` then discards output, and waits for the server to end the command. Its notice, `eow@openssh.com`, is
//! not available through russh's API, so the client passes the pipe itself to the gateway.

use std::{
    os::fd::OwnedFd,
    sync::{Arc, OnceLock},
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::time::Instant;

/// Output that the command wrote before a real pipe would have broken must not end it.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

/// Per-connection state. The shim disables multiplexing, so a connection has one session.
#[derive(Clone, Default)]
pub struct EndOfWrite(Arc<Shared>);

#[derive(Default)]
struct Shared {
    client_stdout: OnceLock<OwnedFd>,
    broken_at: OnceLock<Instant>,
}

impl EndOfWrite {
    /// `client_stdout` is only polled, and is closed with the connection.
    pub fn watch_output(&self, client_stdout: OwnedFd) {
        let _ = self.0.client_stdout.set(client_stdout);
    }

    /// Call for each chunk of output. Whether an earlier call, more than the grace period ago, found no reader.
    pub(crate) fn is_pipe_broken(&self) -> bool {
        self.0.client_stdout.get().is_some_and(has_no_reader)
            && self.0.broken_at.get_or_init(Instant::now).elapsed() > GRACE_PERIOD
    }
}

fn has_no_reader(pipe: &OwnedFd) -> bool {
    // macOS reports a hangup only together with a requested event.
    let mut descriptors = [PollFd::new(pipe, PollFlags::OUT)];
    poll(&mut descriptors, Some(&Timespec::default())).is_ok()
        && descriptors[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}
