//! Creates TCP sockets in the sandbox's network namespace, from outside it.
//!
//! A multithreaded process cannot join the namespace. But `accept` creates a socket in its listener's namespace, and
//! `connect(AF_UNSPEC)` returns a socket to the unconnected state.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    time::Duration,
};

use socket2::Socket;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::Mutex,
};

const ACCEPT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct SocketFactory {
    listener: TcpListener,
    /// Connects to `listener` once for each new socket.
    client: Mutex<Socket>,
}

impl SocketFactory {
    pub(super) fn new(listener: OwnedFd, client: OwnedFd) -> io::Result<Self> {
        let (listener, client) = (std::net::TcpListener::from(listener), Socket::from(client));
        listener.set_nonblocking(true)?;
        client.set_nonblocking(true)?;
        Ok(Self { listener: TcpListener::from_std(listener)?, client: Mutex::new(client) })
    }

    pub(super) async fn create_socket(&self) -> io::Result<TcpSocket> {
        let client = self.client.lock().await;
        disconnect(&*client)?;
        if let Err(error) = client.connect(&self.listener.local_addr()?.into())
            && error.raw_os_error() != Some(libc::EINPROGRESS)
        {
            return Err(error);
        }
        // A connection that a sandboxed process has made serves equally well.
        let (accepted, _) = tokio::time::timeout(ACCEPT_TIMEOUT, self.listener.accept()).await??;
        let accepted = accepted.into_std()?;
        disconnect(&accepted)?;
        Ok(TcpSocket::from_std_stream(accepted))
    }
}

fn disconnect(socket: &impl AsRawFd) -> io::Result<()> {
    let unspecified_address = [0u32; 4];
    #[allow(unsafe_code)]
    // SAFETY: the pointer and the length describe a zeroed `sockaddr`, whose family is `AF_UNSPEC`.
    let result = unsafe {
        libc::connect(
            socket.as_raw_fd(),
            unspecified_address.as_ptr().cast(),
            size_of_val(&unspecified_address) as _,
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
