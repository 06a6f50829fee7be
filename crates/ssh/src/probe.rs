//! Reads the host key of a server, for the operator to confirm.

use std::sync::Arc;

use sealpoint_connector::{ProxySelector, connect};
use sealpoint_policy::{Agent, PolicyEngine};
use sealpoint_types::{Origin, Refusal};
use sealpoint_vault::Settings;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    address::Address,
    connection::Connection,
    execution,
    handshake::{HandshakeError, HostKey, HostKeyAlgorithms, perform_handshake},
    launch::LaunchRequest,
    pins::HostKeyPins,
};

/// Reads the host key at `address` and disconnects, without authenticating.
pub async fn probe_host_key(address: &Address, settings: &Settings) -> Result<HostKey, Refusal> {
    let origin = address.origin();
    read_host_key(connect(&origin, &ProxySelector::from_settings(settings)).await?, &origin).await
}

/// Reads the host key at `origin` through the host `jump`. Logging in to `jump` requires authorization.
pub async fn probe_host_key_via_jump(
    policy: &PolicyEngine,
    agent: &Arc<Agent>,
    jump: &str,
    origin: &Origin,
) -> Result<HostKey, Refusal> {
    let mut permit = execution::authorize(
        policy,
        agent,
        sealpoint_types::Channel::Ssh,
        jump,
        &LaunchRequest::for_host_key_probe(origin),
        None,
        None,
    )
    .await?;
    let probe =
        async { read_host_key(Connection::open(&permit).await?.open_tunnel(origin).await?, origin).await };
    let key = permit
        .revocation()
        .run_until_revoked(probe)
        .await?
        .map_err(|refusal| permit.record_failure(refusal))?;
    permit.mark_completed();
    Ok(key)
}

async fn read_host_key(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    origin: &Origin,
) -> Result<HostKey, Refusal> {
    let no_pins = HostKeyPins::default();
    match perform_handshake(stream, origin, &no_pins, &HostKeyAlgorithms::from_pins(&no_pins)).await {
        Err(HandshakeError::Unpinned(key)) => Ok(key),
        result => Err(result.err().unwrap_or(HandshakeError::Disconnected).into_refusal(origin)),
    }
}
