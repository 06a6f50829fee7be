//! The socket of a connection, and the `SIGTERM` that a lock sends on it before the reset.
//!
//! Only russh's task can encrypt the signal, so such a socket stays open until that task has written it to the
//! kernel. Nothing waits for the network. A socket that may have input queued is reset at once, with no signal.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use russh::{ChannelWriteHalf, Sig, client::Msg};
use sealpoint_policy::{CloseGuard, RevocationScope};
use sealpoint_types::{Id, RefusalCode};
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    time::timeout,
};

use crate::input_tracker::InputTracker;

/// Applies only if russh's task is blocked or not scheduled. The write normally takes under a millisecond.
const SIGNAL_TIMEOUT: Duration = Duration::from_millis(250);

/// The sockets that are open only for a signal.
static SIGNALLING_SOCKETS: LazyLock<watch::Sender<HashMap<Id, CloseGuard>>> = LazyLock::new(Default::default);

/// Must be registered with `revocation`. Dropping it resets the socket.
pub(crate) struct Transport {
    socket: Option<CloseGuard>,
    /// Notified after each write to the socket.
    socket_written: Arc<Notify>,
    revocation: RevocationScope,
    /// A lock can come from a thread outside the runtime.
    runtime: Handle,
    /// Set from the server's confirmation that a command started, until its channel closes.
    pub(crate) command: Option<RunningCommand>,
}

#[derive(Clone)]
pub(crate) struct RunningCommand {
    pub(crate) channel: Arc<ChannelWriteHalf<Msg>>,
    pub(crate) input_tracker: Arc<InputTracker>,
}

/// Call after a lock. When it returns, the sockets that the lock left open for a signal are reset too.
pub async fn close_signalling_sockets() {
    let mut sockets = SIGNALLING_SOCKETS.subscribe();
    let _ = timeout(SIGNAL_TIMEOUT, sockets.wait_for(HashMap::is_empty)).await;
    SIGNALLING_SOCKETS.send_modify(HashMap::clear);
}

impl Transport {
    pub(crate) fn new(socket: CloseGuard, socket_written: Arc<Notify>, revocation: RevocationScope) -> Self {
        Self { socket: Some(socket), socket_written, revocation, runtime: Handle::current(), command: None }
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        let is_locked = self.revocation.check().is_err_and(|refusal| refusal.code == RefusalCode::Locked);
        let command = self.command.take().filter(|command| is_locked && command.input_tracker.close());
        let Some((command, socket)) = command.zip(self.socket.take()) else { return };
        let (id, socket_written) = (Id::random(), self.socket_written.clone());
        SIGNALLING_SOCKETS.send_modify(|sockets| drop(sockets.insert(id, socket)));
        self.runtime.spawn(async move {
            let next_write = socket_written.notified();
            let send_signal = async {
                if command.channel.signal(Sig::TERM).await.is_ok() {
                    next_write.await;
                }
            };
            let _ = timeout(SIGNAL_TIMEOUT, send_signal).await;
            SIGNALLING_SOCKETS.send_modify(|sockets| drop(sockets.remove(&id)));
        });
    }
}
