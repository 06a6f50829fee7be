//! Serves SSH clients under `sp run`, and host key probes through a jump host.

use std::{error::Error, io, sync::Arc, time::Duration};

use sealpoint_ipc::IpcConnection;
use sealpoint_platform::Process;
use sealpoint_policy::{Agent, KeyScope, PolicyEngine};
use sealpoint_ssh::{CapturedTarget, EndOfWrite, SessionProvider};
use sealpoint_types::{Origin, Refusal, RefusalCode};
use tokio::{
    net::{TcpStream, UnixStream},
    time::{Instant, sleep},
};

use crate::{gateway::Gateway, registry::SessionProcess};

/// Time allowed for a launcher to reconnect after a gateway restart.
const LAUNCHER_RECONNECT_TIMEOUT: Duration = Duration::from_secs(2);

struct SshSession {
    policy: PolicyEngine,
    session_process: Arc<SessionProcess>,
}

pub(crate) async fn serve(
    gateway: &Gateway,
    mut connection: IpcConnection,
    peer: Process,
    host: String,
) -> io::Result<()> {
    let stream = std::os::unix::net::UnixStream::from(connection.take_descriptor()?);
    stream.set_nonblocking(true)?;
    let admission = async {
        Ok::<_, Refusal>((
            gateway.acquire_connection_permit()?,
            wait_for_enclosing_session(gateway, &peer).await?,
        ))
    }
    .await;
    let end_of_write = EndOfWrite::default();
    let _registration = gateway.ssh_clients.register(&peer, end_of_write.clone()).ok();
    connection.send(&admission.as_ref().map(drop)).await?;
    drop((connection, peer));
    let Ok((_connection_permit, session_process)) = admission else { return Ok(()) };
    let session = SshSession { policy: gateway.policy.clone(), session_process };
    sealpoint_ssh::serve(UnixStream::from_std(stream)?, host, end_of_write, session)
        .await
        .map_err(io::Error::other)
}

/// Serves an SSH connection that the launcher of `session_process` has captured.
pub(crate) async fn serve_captured(
    gateway: Arc<Gateway>,
    stream: TcpStream,
    target: CapturedTarget,
    session_process: Result<Arc<SessionProcess>, Refusal>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let _connection_permit = gateway.acquire_connection_permit()?;
    let session = SshSession { policy: gateway.policy.clone(), session_process: session_process? };
    Ok(sealpoint_ssh::serve_captured(stream, target, session).await?)
}

/// The requesting process gets an ordinary session, which needs approval.
pub(crate) async fn serve_probe(
    gateway: &Arc<Gateway>,
    mut connection: IpcConnection,
    peer: Process,
    jump: &str,
    origin: &Origin,
) -> io::Result<()> {
    let requester = Process::from_socket_peer(connection.socket())?;
    let probe_future = async {
        let _connection_permit = gateway.acquire_connection_permit()?;
        let session_process = gateway.registry.register(&gateway.policy, peer, false)?.set_session_process(
            requester,
            KeyScope::default(),
            None,
        );
        sealpoint_ssh::probe_host_key_via_jump(
            &gateway.policy,
            &session_process.resolve_agent(&gateway.policy).await?,
            jump,
            origin,
        )
        .await
    };
    let response = tokio::select! {
        biased;
        () = connection.wait_for_interruption() => return Ok(()),
        response = probe_future => response,
    };
    connection.send(&response).await
}

pub(crate) async fn wait_for_enclosing_session(
    gateway: &Gateway,
    peer: &Process,
) -> Result<Arc<SessionProcess>, Refusal> {
    let deadline = Instant::now() + LAUNCHER_RECONNECT_TIMEOUT;
    while Instant::now() < deadline {
        match gateway.registry.find_enclosing_session(peer).await {
            Some(session_process) => return session_process,
            None => sleep(Duration::from_millis(50)).await,
        }
    }
    Err(Refusal::new(RefusalCode::Revoked, "This program is not inside a running `sp run`"))
}

impl SessionProvider for SshSession {
    async fn get_session(&self) -> Result<(&PolicyEngine, Arc<Agent>), Refusal> {
        Ok((&self.policy, self.session_process.resolve_agent(&self.policy).await?))
    }
}
