//! Serves the vault's SSH hosts from the launcher to the shim. The launcher keeps them in memory, so they are
//! available while no gateway is running and are never written to disk.

use std::{
    io::{self, Read, Write},
    os::unix::net::{SocketAddr, UnixListener, UnixStream},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use sealpoint_policy::RoutingTable;
use sealpoint_vault::SshHost;
use tokio::sync::watch;

const SOCKET_NAME: &str = "hosts.sock";
/// Prevents a stopped shim from blocking the others.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves the host list on a background thread until the process exits.
pub(super) fn serve_hosts(
    session_directory: &Path,
    routing_table: watch::Receiver<Arc<RoutingTable>>,
) -> io::Result<()> {
    let listener = with_socket_path(session_directory, UnixListener::bind)?;
    let respond = move |mut stream: UnixStream| {
        let hosts = serde_json::to_vec(&routing_table.borrow().hosts)?;
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        stream.write_all(&hosts)
    };
    let accept_loop = move || listener.incoming().for_each(|stream| drop(stream.and_then(&respond)));
    std::thread::Builder::new().spawn(accept_loop).map(drop)
}

pub(super) fn fetch_hosts(session_directory: &Path) -> io::Result<Vec<SshHost>> {
    let mut hosts = Vec::new();
    with_socket_path(session_directory, UnixStream::connect)?.read_to_end(&mut hosts)?;
    Ok(serde_json::from_slice(&hosts)?)
}

/// Socket paths are limited to about 100 bytes, so a longer path goes through a temporary symlink.
fn with_socket_path<T>(
    session_directory: &Path,
    operation: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    if SocketAddr::from_pathname(session_directory.join(SOCKET_NAME)).is_ok() {
        return operation(session_directory.join(SOCKET_NAME));
    }
    let link = tempfile::Builder::new()
        .make_in("/tmp", |link| std::os::unix::fs::symlink(session_directory, link))?;
    operation(link.path().join(SOCKET_NAME))
}
