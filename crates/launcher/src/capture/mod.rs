//! Serves the TCP connections and DNS queries that the sandbox's network namespace captures.

mod connection;
mod dns;
pub(crate) mod greeting;
mod inbound;
mod names;
mod relay;

use std::{collections::HashMap, sync::Arc, time::Duration};

use connection::Route;
pub(crate) use dns::parse_query;
use names::NameTable;
use parking_lot::Mutex;
use sealpoint_crypto::Hex;
use sealpoint_sandbox::capture::{Endpoints, HeldSyn, Network};
use tokio::{net::TcpStream, sync::oneshot, time::timeout};

use crate::router::Router;

/// Further SYNs are dropped, and their clients retransmit them.
const MAX_PENDING_CONNECTIONS: usize = 8192;
/// A released SYN's connection is accepted at once, unless the launcher is overloaded or the client has closed it.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the launcher's exit waits for a released connection that has not been accepted.
const ACCEPT_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause after an error that repeats immediately, such as descriptor exhaustion.
const RETRY_DELAY: Duration = Duration::from_millis(10);

struct Capture {
    network: Arc<Network>,
    router: Arc<Router>,
    names: Arc<NameTable>,
    ssh_host_key_seed: Hex<32>,
    /// The connections from their first SYN until they are accepted or reset.
    pending: Mutex<HashMap<Endpoints, PendingConnection>>,
}

struct PendingConnection {
    /// `None` once the connection has been accepted.
    sender: Option<oneshot::Sender<TcpStream>>,
    is_released: bool,
}

/// Spawns the tasks that serve `network` until the runtime shuts down.
pub(crate) fn start(network: Network, router: Arc<Router>, ssh_host_key_seed: Hex<32>) {
    let (network, names) = (Arc::new(network), Arc::<NameTable>::default());
    let capture = Arc::new(Capture { network, router, names, ssh_host_key_seed, pending: Mutex::default() });
    for (family_index, family) in capture.network.families.iter().enumerate() {
        tokio::spawn(capture.clone().receive_syns(family_index));
        tokio::spawn(dns::serve_udp(family.dns.clone(), capture.router.clone(), capture.names.clone()));
    }
    tokio::spawn(inbound::forward_listeners(capture.network.clone(), capture.router.clone()));
    tokio::spawn(capture.accept_connections());
}

impl Capture {
    async fn receive_syns(self: Arc<Self>, family_index: usize) {
        loop {
            let Ok(syn) = self.network.families[family_index].receive_syn().await else {
                tokio::time::sleep(RETRY_DELAY).await;
                continue;
            };
            let mut pending = self.pending.lock();
            if let Some(connection) = pending.get(&syn.endpoints) {
                // A retransmission, or a new attempt from the same port.
                if connection.is_released {
                    let _ = syn.release();
                }
            } else if pending.len() < MAX_PENDING_CONNECTIONS {
                let (sender, receiver) = oneshot::channel();
                pending.insert(syn.endpoints, PendingConnection { sender: Some(sender), is_released: false });
                tokio::spawn(self.clone().serve_connection(syn, receiver));
            }
        }
    }

    async fn accept_connections(self: Arc<Self>) {
        loop {
            let Ok((stream, endpoints)) = self.network.accept().await else {
                tokio::time::sleep(RETRY_DELAY).await;
                continue;
            };
            let sender =
                self.pending.lock().get_mut(&endpoints).and_then(|connection| connection.sender.take());
            if let Some(sender) = sender {
                let _ = sender.send(stream);
            }
        }
    }

    async fn serve_connection(
        self: Arc<Self>,
        syn: HeldSyn,
        mut accepted: oneshot::Receiver<TcpStream>,
    ) -> Option<()> {
        let endpoints = syn.endpoints;
        let Some(route) = Route::select(&self.router, &self.names, endpoints.destination).await else {
            self.pending.lock().remove(&endpoints);
            return syn.reset().ok();
        };
        self.pending.lock().get_mut(&endpoints)?.is_released = true;
        let drain_token = self.router.uploads.token();
        // If this fails, the client retransmits the SYN.
        let _ = syn.release();
        let early_result = timeout(ACCEPT_DRAIN_TIMEOUT, &mut accepted).await;
        let upload = early_result.is_ok().then_some(drain_token);
        let client = match early_result {
            Ok(client) => client.ok(),
            Err(_) => timeout(ACCEPT_TIMEOUT, accepted).await.ok().and_then(Result::ok),
        };
        self.pending.lock().remove(&endpoints);
        let upload = upload.unwrap_or_else(|| self.router.uploads.token());
        route.serve(client?, upload, &self.router, &self.names, self.ssh_host_key_seed).await
    }
}
