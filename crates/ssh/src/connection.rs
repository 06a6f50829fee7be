//! An authenticated connection to a permit's target, through its jump hosts.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use russh::{
    Channel, ChannelStream,
    client::{AuthResult, Msg},
    keys::{HashAlg, agent::AgentIdentity, ssh_encoding::Encode},
};
use sealpoint_connector::{CONNECT_TIMEOUT, ProxySelector, connect_revocable};
use sealpoint_policy::{Permit, Revocable, RevocationScope};
use sealpoint_types::{Origin, Refusal, RefusalCode};
use sealpoint_vault::{CredentialSecret, SshHost};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::io::InspectWriter;

use crate::{
    address::Address,
    handshake::{Client, HandshakeError, HostKeyAlgorithms, perform_handshake},
    key,
    pins::HostKeyPins,
    transport::{RunningCommand, Transport},
};

/// Allows for slow PAM modules and reverse DNS lookups.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);
/// Backoff after a disconnect during the handshake. Retrying is safe: no request has been sent.
const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(250), Duration::from_secs(1)];

/// Dropping it resets the socket, which discards unsent data.
#[derive(Default)]
pub(crate) struct Connection {
    transport: Option<Revocable<Transport>>,
    /// One client per hop, in connection order; the target is last.
    clients: Vec<Arc<Client>>,
}

/// The algorithms that last negotiated a pinned host key, keyed by origin and pins.
#[derive(Default)]
struct AlgorithmCache(Mutex<HashMap<String, HostKeyAlgorithms>>);

/// Loads the key for each signature, so that russh never holds it.
struct Signer<'a> {
    permit: &'a Permit,
    key: &'a str,
}

/// Carries no cause: the caller checks the revocation scope and reports a revocation itself.
struct SigningError;

impl Connection {
    pub(crate) async fn open(permit: &Permit) -> Result<Self, Refusal> {
        let mut connection = Self::default();
        for hop in permit.hops() {
            let mut client = connection.connect_hop(hop, permit).await?;
            let login_result = timeout(LOGIN_TIMEOUT, log_in(&mut client, hop, permit)).await;
            login_result
                .unwrap_or_else(|_| Err(format!("timed out during the login after {LOGIN_TIMEOUT:?}")))
                .map_err(|reason| {
                    permit
                        .revocation()
                        .check()
                        .err()
                        .unwrap_or_else(|| upstream_failure(format!("{} {reason}", hop.address())))
                })?;
            connection.clients.push(client.into());
        }
        Ok(connection)
    }

    /// Opens a session channel without sending a request on it.
    pub(crate) async fn open_session(&self, open_timeout: Duration) -> Result<Channel<Msg>, Refusal> {
        let result = timeout(open_timeout, self.get_last_client()?.channel_open_session()).await;
        result
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| upstream_failure("The server accepted the login, but opened no session"))
    }

    /// Opens a `direct-tcpip` stream from the last hop to `origin`.
    pub(crate) async fn open_tunnel(&self, origin: &Origin) -> Result<ChannelStream<Msg>, Refusal> {
        let open_request = self.get_last_client()?.channel_open_direct_tcpip(
            origin.bare_host(),
            origin.port.into(),
            "127.0.0.1",
            0,
        );
        let reason = match timeout(CONNECT_TIMEOUT, open_request).await {
            Ok(Ok(channel)) => return Ok(channel.into_stream()),
            Ok(Err(russh::Error::ChannelOpenFailure(
                russh::ChannelOpenFailure::AdministrativelyProhibited,
            ))) => "does not allow forwarding to",
            _ => "cannot reach",
        };
        Err(upstream_failure(format!("The jump host {reason} {origin}")))
    }

    /// Sets the command that a lock signals.
    pub(crate) fn set_running_command(&self, command: Option<RunningCommand>) {
        if let Some(transport) = &self.transport {
            transport.with(|transport| transport.command = command);
        }
    }

    pub(crate) fn get_last_client(&self) -> Result<&Arc<Client>, Refusal> {
        self.clients.last().ok_or_else(|| RefusalCode::UpstreamFailed.into())
    }

    /// Repeats the handshake until the server presents a pinned key. A fingerprint does not identify its
    /// algorithm, and each handshake reveals one host key, so the algorithms are tried in order.
    async fn connect_hop(&mut self, hop: &SshHost, permit: &Permit) -> Result<Client, Refusal> {
        let (origin, pins) = (Address::from_ssh_host(hop).origin(), HostKeyPins::from_ssh_host(hop));
        let (cache, cache_key) = (permit.get_key_state::<AlgorithmCache>()?.0, format!("{origin} {pins}"));
        let mut algorithms =
            cache.0.lock().remove(&cache_key).unwrap_or_else(|| HostKeyAlgorithms::from_pins(&pins));
        let (mut retry_delays, mut first_host_key) = (RETRY_DELAYS.into_iter(), None);
        loop {
            let result = if self.clients.is_empty() {
                // The socket is revoked through its `Transport`, which may send a signal first.
                let (revocation, socket_scope) = (permit.revocation(), RevocationScope::default());
                let proxy_selector = ProxySelector::from_settings(permit.settings());
                let socket = revocation
                    .run_until_revoked(connect_revocable(&origin, &proxy_selector, &socket_scope))
                    .await??;
                let socket_written = Arc::new(Notify::new());
                let transport =
                    Transport::new(socket.close_guard(), socket_written.clone(), revocation.clone());
                self.transport = Some(revocation.register(transport));
                let socket = InspectWriter::new(socket, move |_| socket_written.notify_waiters());
                perform_handshake(socket, &origin, &pins, &algorithms).await
            } else {
                perform_handshake(self.open_tunnel(&origin).await?, &origin, &pins, &algorithms).await
            };
            match result {
                Ok(client) => {
                    cache.0.lock().insert(cache_key, algorithms);
                    return Ok(client);
                }
                Err(HandshakeError::Unpinned(host_key)) if algorithms.exclude(&host_key) => {
                    first_host_key = first_host_key.or(Some(host_key))
                }
                Err(HandshakeError::Disconnected)
                    if first_host_key.is_none()
                        && let Some(delay) = retry_delays.next() =>
                {
                    sleep(delay).await
                }
                Err(failure) => {
                    return Err(first_host_key
                        .map_or(failure, HandshakeError::Unpinned)
                        .into_refusal(&origin));
                }
            }
        }
    }
}

/// The caller prefixes the error text with the host's address.
async fn log_in(client: &mut Client, hop: &SshHost, permit: &Permit) -> Result<(), String> {
    let mut signer = Signer { permit, key: &hop.key };
    let signing_failed = |SigningError| format!("login failed: cannot sign with the key {}", hop.key);
    let public_key = signer.with_key(key::derive_public_key).map_err(signing_failed)?;
    let mut hash = None;
    if public_key.algorithm().is_rsa() {
        // Never use SHA-1, even if the server advertises nothing else.
        hash = client.best_supported_rsa_hash().await.ok().flatten().flatten().or(Some(HashAlg::Sha256));
    }
    match client
        .authenticate_publickey_with(&hop.user, public_key, hash, &mut signer)
        .await
        .map_err(signing_failed)?
    {
        AuthResult::Success => Ok(()),
        AuthResult::Failure { partial_success: true, .. } => {
            Err("refused the login: it requires a second factor, which Sealpoint cannot provide".into())
        }
        AuthResult::Failure { .. } if client.is_closed() => Err("disconnected during the login".into()),
        AuthResult::Failure { .. } => Err(format!(
            "refused the login with the key {}. The operator should check the user name, and that its \
             authorized_keys contains the public key",
            hop.key
        )),
    }
}

fn upstream_failure(message: impl std::fmt::Display) -> Refusal {
    Refusal::new(RefusalCode::UpstreamFailed, message)
}

impl Signer<'_> {
    /// Revocation waits for `operation`, so the parsed key is erased before a lock returns.
    fn with_key<T>(&self, operation: impl FnOnce(&CredentialSecret) -> Option<T>) -> Result<T, SigningError> {
        let guarded_secret =
            self.permit.revocation().register(self.permit.get_secret(self.key).map_err(|_| SigningError)?);
        guarded_secret.with(|secret| operation(secret)).flatten().ok_or(SigningError)
    }
}

impl russh::Signer for Signer<'_> {
    type Error = SigningError;

    async fn auth_sign(
        &mut self,
        _: &AgentIdentity,
        hash: Option<HashAlg>,
        mut request: Vec<u8>,
    ) -> Result<Vec<u8>, SigningError> {
        let signature = self.with_key(|secret| key::sign_message(secret, hash, &request))?;
        signature.encode_prefixed(&mut request).map_err(|_| SigningError)?;
        Ok(request)
    }
}

impl From<russh::SendError> for SigningError {
    fn from(_: russh::SendError) -> Self {
        Self
    }
}
