//! The loopback listener of `sp run`, and its connection to the gateway.

use std::{
    collections::VecDeque,
    env, io,
    net::Ipv4Addr,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    sync::Arc,
    time::Duration,
};

use sealpoint_crypto::Hex;
use sealpoint_http::proxy::{CaKey, CertificateAuthority, Proxy, SessionProvider};
use sealpoint_ipc::{
    Error, IpcConnection, RESPONSE_TIMEOUT, Result, StateDirectory, connect, find_version_mismatch,
    messages::{
        AttachResponse, ConnectionRequest, ConnectionTransfer, GatewayMessage, Hello, LauncherMessage,
        SessionCommand,
    },
    timeout_error,
};
use sealpoint_policy::{Agent, KeyScope, PolicyEngine, RoutingTable, VaultState};
use sealpoint_sandbox::capture::Network;
use sealpoint_types::{Confinement, Refusal, RefusalCode};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{mpsc, oneshot, watch},
};

use crate::{
    capture,
    egress::{EgressPolicy, HostPattern},
    notices::Notices,
    overlays::{self, Overlays},
    proxy_port,
    router::{Envelope, Router},
};

/// A connection to a bound host also triggers a reconnect.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(200);
const BACKLOG: u32 = 4096;
/// On macOS, closing a sent descriptor too early can invalidate it for the receiver.
const DESCRIPTOR_CLOSE_DELAY: Duration =
    Duration::from_millis(if sealpoint_platform::RETAINS_IN_FLIGHT_DESCRIPTORS { 0 } else { 200 });

pub struct Launcher {
    /// The session CA's certificate, in PEM form.
    pub certificate: String,
    pub port: u16,
    pub vault: VaultState,
    /// Whether an operator is subscribed to approval requests.
    pub has_subscribers: bool,
    listener: TcpListener,
    gateway_client: GatewayClient,
    ssh_host_key_seed: Hex<32>,
}

pub struct NetworkOptions {
    /// An empty list allows every host.
    pub allowlist: Vec<HostPattern>,
    /// The sockets in the session's network namespace, if it has one.
    pub network_descriptors: Vec<OwnedFd>,
    /// Shows one line to the operator.
    pub print_notice: fn(&str),
}

pub struct RunningLauncher(Arc<Router>);

struct GatewayClient {
    state_directory: StateDirectory,
    scope: KeyScope,
    authority: CaKey,
    routing_table: watch::Sender<Arc<RoutingTable>>,
    connection: Option<IpcConnection>,
    /// For each sent message that awaits its acknowledgment, oldest first.
    acknowledgments: VecDeque<oneshot::Sender<()>>,
    /// The response to requests that need a key while `connection` is `None`.
    refusal: watch::Sender<Refusal>,
}

/// Used while disconnected from the gateway: requests that need a key are refused, others pass.
struct DisconnectedProvider {
    routing_table: watch::Receiver<Arc<RoutingTable>>,
    refusal: watch::Receiver<Refusal>,
}

impl Launcher {
    /// Registers with the gateway and binds a loopback port.
    pub async fn attach(state_directory: &StateDirectory, scope: KeyScope) -> Result<Self> {
        let (authority, certificate) = CaKey::generate().map_err(Error::failed)?;
        let mut gateway_client = GatewayClient {
            state_directory: state_directory.clone(),
            scope,
            authority,
            routing_table: watch::Sender::default(),
            connection: None,
            acknowledgments: VecDeque::new(),
            refusal: watch::Sender::new(RefusalCode::NotRunning.into()),
        };
        let AttachResponse { vault, has_subscribers, .. } = gateway_client.register().await?;
        let listen = || {
            let socket = TcpSocket::new_v4()?;
            socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            let listener = socket.listen(BACKLOG)?;
            io::Result::Ok((listener.local_addr()?.port(), listener))
        };
        let (port, listener) =
            listen().map_err(|error| Error::failed(format!("cannot listen on 127.0.0.1: {error}")))?;
        Ok(Self {
            certificate,
            port,
            vault,
            has_subscribers,
            listener,
            gateway_client,
            ssh_host_key_seed: Hex::random(),
        })
    }

    /// Subscribes to the routing table. It keeps its last value while no gateway is connected.
    pub fn routing_table(&self) -> watch::Receiver<Arc<RoutingTable>> {
        self.gateway_client.routing_table.subscribe()
    }

    /// Writes the files that a session with namespaces sees in place of the host's. Must be called in a runtime.
    pub fn create_overlays(&self, session_directory: &Path) -> io::Result<Overlays> {
        overlays::create_overlays(
            session_directory,
            &self.certificate,
            self.routing_table(),
            self.ssh_host_key_seed,
        )
    }

    /// Serves the child process `command` until the current runtime shuts down.
    pub fn serve(self, command: SessionCommand, options: NetworkOptions) -> io::Result<RunningLauncher> {
        let (routing_table, Self { listener, gateway_client, port, ssh_host_key_seed, .. }) =
            (self.routing_table(), self);
        let NetworkOptions { allowlist, network_descriptors, print_notice } = options;
        let (sender, receiver) = mpsc::channel(64);
        let notices = Arc::new(Notices::new(print_notice));
        let egress =
            EgressPolicy::new(allowlist, gateway_client.scope.clone(), env::var("DISPLAY").ok().as_deref());
        let router = Arc::new(Router::new(egress, notices.clone(), port, routing_table, sender));
        tokio::spawn(gateway_client.run(command, receiver, notices));
        if command.confinement == Confinement::Namespaces {
            // The port exists only in the namespace, so `listener` is closed.
            capture::start(
                Network::from_descriptors(network_descriptors)?,
                router.clone(),
                ssh_host_key_seed,
            );
        } else {
            tokio::spawn(proxy_port::serve(
                listener,
                router.clone(),
                command.confinement != Confinement::None,
            ));
        }
        Ok(RunningLauncher(router))
    }
}

impl RunningLauncher {
    /// Waits for the data and the notices that are in transit when the command exits.
    pub async fn finish(self) {
        self.0.finish().await;
    }
}

impl GatewayClient {
    async fn register(&mut self) -> Result<AttachResponse> {
        let mut refusal = Refusal::from(RefusalCode::NotRunning);
        let register_future = async {
            let mut connection = connect(&self.state_directory).await?.ok_or_else(Error::not_running)?;
            let hello = Hello::from(ConnectionRequest::Run {
                scope: self.scope.clone(),
                authority: self.authority.clone(),
            });
            let attach_response = match connection.request::<Result<AttachResponse>>(&hello).await {
                Ok(response) => response?,
                Err(error) => {
                    let mismatch =
                        find_version_mismatch(&self.state_directory, &connection).await.ok_or(error)?;
                    refusal = mismatch.clone().into();
                    return Err(mismatch.into());
                }
            };
            self.routing_table.send_replace(attach_response.routing_table.clone());
            self.connection = Some(connection);
            Ok(attach_response)
        };
        let result = tokio::time::timeout(RESPONSE_TIMEOUT, register_future).await;
        self.refusal.send_replace(refusal);
        result.map_err(|_| timeout_error())?
    }

    async fn run(
        mut self,
        command: SessionCommand,
        mut receiver: mpsc::Receiver<Envelope>,
        notices: Arc<Notices>,
    ) -> Option<()> {
        let fallback_proxy = Proxy::new(
            DisconnectedProvider {
                routing_table: self.routing_table.subscribe(),
                refusal: self.refusal.subscribe(),
            },
            CertificateAuthority::new(&self.authority).ok()?,
        );
        self.send_command(command).await;
        loop {
            let is_connected = self.connection.is_some();
            tokio::select! {
                biased;
                message = async { self.connection.as_mut()?.receive().await.ok() }, if is_connected => match message {
                    Some(GatewayMessage::RoutingTable(routing_table)) => drop(self.routing_table.send_replace(routing_table)),
                    Some(GatewayMessage::CertificateRejected(origin)) => notices.print_certificate_rejection(&origin),
                    Some(GatewayMessage::Acknowledgment) => drop(self.acknowledgments.pop_front()),
                    None => self.disconnect(),
                },
                next = receiver.recv() => {
                    let envelope = next?;
                    let is_sent = self.send_envelope(&envelope).await
                        || self.reconnect(command).await && self.send_envelope(&envelope).await;
                    let Envelope { message, stream, acknowledgment } = envelope;
                    if is_sent {
                        self.acknowledgments.extend(acknowledgment);
                        if !DESCRIPTOR_CLOSE_DELAY.is_zero() {
                            tokio::spawn(async move { (tokio::time::sleep(DESCRIPTOR_CLOSE_DELAY).await, stream) });
                        }
                    } else if let LauncherMessage::Ssh { .. } = message {
                        notices.print(&self.refusal.borrow().to_string());
                    } else if let LauncherMessage::Http(transfer) = message
                        && let Some(Ok(stream)) = stream.map(TcpStream::from_std)
                    {
                        let ConnectionTransfer { preface, is_session_descendant } = transfer;
                        tokio::spawn(fallback_proxy.clone().serve(stream, preface, is_session_descendant));
                    }
                }
                () = tokio::time::sleep(RECONNECT_INTERVAL), if !is_connected => drop(self.reconnect(command).await),
            }
        }
    }

    async fn reconnect(&mut self, command: SessionCommand) -> bool {
        self.disconnect();
        self.register().await.is_ok() && self.send_command(command).await
    }

    async fn send_command(&mut self, command: SessionCommand) -> bool {
        let Some(connection) = &mut self.connection else { return false };
        connection.send(&command).await.is_ok()
    }

    async fn send_envelope(&mut self, Envelope { message, stream, .. }: &Envelope) -> bool {
        let Some(connection) = &mut self.connection else { return false };
        match stream {
            Some(stream) => connection.send_with_descriptor(message, stream.as_fd()).await.is_ok(),
            None => connection.send(message).await.is_ok(),
        }
    }

    fn disconnect(&mut self) {
        self.connection = None;
        self.acknowledgments.clear();
    }
}

impl SessionProvider for DisconnectedProvider {
    fn routing_table(&self) -> Arc<RoutingTable> {
        self.routing_table.borrow().clone()
    }

    async fn get_session(&self) -> std::result::Result<(&PolicyEngine, Arc<Agent>), Refusal> {
        Err(self.refusal.borrow().clone())
    }

    /// The gateway withholds its proxy's password, so the user's own proxy variable takes the setting's place.
    fn get_proxy_override(&self) -> Option<String> {
        ["https_proxy", "HTTPS_PROXY"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok().filter(|url| !url.is_empty()))
    }

    /// The next request must use a new connection, which may reach a restarted gateway.
    const KEEP_ALIVE: bool = false;
}
