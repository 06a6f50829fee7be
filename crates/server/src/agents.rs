//! Serves `sp mcp` and the `sp run` launcher.

use std::{io, sync::Arc, time::Duration};

use sealpoint_http::proxy::{CaKey, CertificateAuthority, CertificateRejected, Proxy, SessionProvider};
use sealpoint_ipc::{
    Error, IpcConnection, MAX_MESSAGE_BYTES,
    messages::{AttachResponse, ConnectionTransfer, GatewayMessage, LauncherMessage, SessionCommand},
};
use sealpoint_mcp::{ToolCall, ToolResponse};
use sealpoint_platform::Process;
use sealpoint_policy::{Agent, KeyScope, PolicyEngine, Request, RoutingTable};
use sealpoint_ssh::CapturedTarget;
use sealpoint_types::{Action, Channel, Effect, Endpoint, Protocol, Refusal, RefusalCode};
use tokio::{
    net::TcpStream,
    task::{JoinError, JoinSet},
    time::{Instant, timeout_at},
};

use crate::{
    diagnostics::{report_io_error, report_task_error},
    gateway::{Gateway, connection_limit_refusal},
    registry::SessionProcess,
    ssh,
};

/// Limit on excess connections that stay open to receive a `busy` refusal.
const MAX_REJECTED_CONNECTIONS: usize = 64;
const REJECTION_TIMEOUT: Duration = Duration::from_secs(1);
/// Time for the connections of an exited command to end.
const FINISH_TIMEOUT: Duration = Duration::from_millis(500);
/// Calls up to this size are exempt from the byte budget.
const UNMETERED_CALL_BYTES: usize = 16 << 10;
/// Fits the head of a connection's first request in base64.
const MAX_TRANSFER_BYTES: usize = 512 << 10;

struct AgentSession {
    policy: PolicyEngine,
    session_process: Result<Arc<SessionProcess>, Refusal>,
}

pub(crate) async fn serve_mcp(
    gateway: &Arc<Gateway>,
    mut connection: IpcConnection,
    mcp_process: Process,
    client_name: Option<String>,
) -> io::Result<()> {
    let connection_permit = gateway.acquire_connection_permit();
    let session_process = match &connection_permit {
        Ok(_) => gateway.registry.resolve_mcp_session(&gateway.policy, mcp_process, client_name).await,
        Err(busy) => Err(busy.clone()),
    };
    let session = AgentSession { policy: gateway.policy.clone(), session_process };
    connection.max_message_bytes = MAX_MESSAGE_BYTES;
    loop {
        let metered_bytes = connection.peek_length().await?.saturating_sub(UNMETERED_CALL_BYTES);
        let Ok(_byte_permit) = gateway.call_bytes.try_acquire_many(metered_bytes as u32) else {
            connection.skip_message().await?;
            let busy =
                Refusal::new(RefusalCode::Busy, "The size limit of in-flight MCP calls (128 MiB) is reached");
            return connection.send(&Err::<ToolResponse, _>(busy)).await;
        };
        let call: ToolCall = connection.receive().await?;
        let response = tokio::select! {
            biased;
            () = connection.wait_for_interruption() => return Ok(()),
            response = async { call.perform(&gateway.policy, &session.get_session().await?.1).await } => response,
        };
        connection.send(&response).await?;
        if session.session_process.is_err() {
            return Ok(());
        }
    }
}

pub(crate) async fn serve_run(
    gateway: &Arc<Gateway>,
    mut connection: IpcConnection,
    launcher: Process,
    scope: KeyScope,
    key: &CaKey,
) -> io::Result<()> {
    connection.max_message_bytes = MAX_TRANSFER_BYTES;
    let policy = &gateway.policy;
    let (mut changes, mut routing_table) = (policy.subscribe(), policy.routing_table());
    let registration = gateway
        .acquire_connection_permit()
        .and_then(|connection_permit| {
            Ok((gateway.registry.register(&gateway.policy, launcher, true)?, connection_permit))
        })
        .map_err(Error::from);
    let has_subscribers = Arc::strong_count(&gateway.subscribers) > 1;
    let attach_response =
        AttachResponse { vault: policy.vault_state(), has_subscribers, routing_table: routing_table.clone() };
    connection.send(&registration.as_ref().map(|_| attach_response)).await?;
    let Ok((registration, _connection_permit)) = registration else { return Ok(()) };
    let SessionCommand { pid, confinement } = connection.receive().await?;
    let command = Process::open(pid).ok().filter(|command| registration.is_parent_of(command));
    let session_process = command
        .inspect(|command| registration.set_sandbox(command, confinement))
        .map(|command| registration.set_session_process(command, scope, None))
        .ok_or_else(|| RefusalCode::Revoked.into());
    let proxy = |session_process| {
        CertificateAuthority::new(key)
            .map(|authority| Proxy::new(AgentSession { policy: policy.clone(), session_process }, authority))
    };
    let (proxy, busy) = (
        proxy(session_process.clone()).map_err(io::Error::other)?,
        proxy(Err(connection_limit_refusal())).map_err(io::Error::other)?,
    );

    // Dropping these sets aborts their tasks when the launcher disconnects.
    let (mut proxy_tasks, mut rejection_tasks) = (JoinSet::new(), JoinSet::new());
    loop {
        tokio::select! {
            message = connection.receive() => {
                let ConnectionTransfer { preface, is_session_descendant } = match message? {
                    LauncherMessage::Http(transfer) => transfer,
                    LauncherMessage::Ssh { host, is_alias, host_key_seed } => {
                        let Some(stream) = take_stream(&mut connection)? else { continue };
                        let target = CapturedTarget { host: *host, is_alias, host_key_seed };
                        proxy_tasks.spawn(ssh::serve_captured(gateway.clone(), stream, target, session_process.clone()));
                        continue;
                    }
                    LauncherMessage::EgressDenied { target, refusal } => {
                        let session = AgentSession { policy: policy.clone(), session_process: session_process.clone() };
                        session.record_egress_denial(target, refusal).await;
                        connection.send(&GatewayMessage::Acknowledgment).await?;
                        continue;
                    }
                    LauncherMessage::Finish => {
                        let deadline = Instant::now() + FINISH_TIMEOUT;
                        while let Ok(Some(result)) = timeout_at(deadline, proxy_tasks.join_next()).await {
                            report_proxy_result(&mut connection, result).await?;
                        }
                        connection.send(&GatewayMessage::Acknowledgment).await?;
                        continue;
                    }
                };
                let Some(stream) = take_stream(&mut connection)? else { continue };
                match gateway.acquire_connection_permit() {
                    Ok(connection_permit) => {
                        let served = proxy.clone().serve(stream, preface, is_session_descendant);
                        proxy_tasks.spawn(async move { (served.await, connection_permit).0 });
                    }
                    Err(_) if rejection_tasks.len() < MAX_REJECTED_CONNECTIONS => {
                        let rejection = busy.clone().serve(stream, preface, is_session_descendant);
                        rejection_tasks.spawn(tokio::time::timeout(REJECTION_TIMEOUT, rejection));
                    }
                    Err(_) => {}
                }
            }
            Some(result) = proxy_tasks.join_next() => report_proxy_result(&mut connection, result).await?,
            Some(result) = rejection_tasks.join_next() => report_task_error("rejection", result),
            _ = changes.changed() => if !Arc::ptr_eq(&routing_table, &policy.routing_table()) {
                routing_table = policy.routing_table();
                connection.send(&GatewayMessage::RoutingTable(routing_table.clone())).await?;
            },
        }
    }
}

/// Takes the socket that the last message carried. Returns `None` if it is unusable.
fn take_stream(connection: &mut IpcConnection) -> io::Result<Option<TcpStream>> {
    let stream = std::net::TcpStream::from(connection.take_descriptor()?);
    let stream = stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream));
    Ok(stream.map_err(|error| report_io_error("connection transfer", Err(error))).ok())
}

/// Tells the launcher if the client rejected the session's certificate.
async fn report_proxy_result(
    connection: &mut IpcConnection,
    result: Result<Result<(), Box<dyn std::error::Error + Send + Sync>>, JoinError>,
) -> io::Result<()> {
    if let Ok(Err(error)) = &result
        && let Some(CertificateRejected(origin)) = error.downcast_ref()
    {
        connection.send(&GatewayMessage::CertificateRejected(origin.clone())).await?;
    }
    report_task_error("proxy", result);
    Ok(())
}

impl AgentSession {
    async fn record_egress_denial(&self, target: String, refusal: Refusal) {
        let Ok((policy, agent)) = self.get_session().await else { return };
        let (endpoint, operation) = (Endpoint::Host(target), "connect".into());
        let action = Action { protocol: Protocol::Http, endpoint, operation, effect: Effect::Write };
        policy.record_refusal(
            &agent,
            &Request { channel: Channel::Proxy, action, key: None, deadline: None, allows_anonymous: false },
            refusal,
        );
    }
}

impl SessionProvider for AgentSession {
    fn routing_table(&self) -> Arc<RoutingTable> {
        self.policy.routing_table()
    }

    fn get_keyless_redactor(&self) -> sealpoint_redact::SharedRedactor {
        self.policy.get_keyless_redactor()
    }

    async fn get_session(&self) -> Result<(&PolicyEngine, Arc<Agent>), Refusal> {
        Ok((
            &self.policy,
            self.session_process.as_ref().map_err(Refusal::clone)?.resolve_agent(&self.policy).await?,
        ))
    }
}
