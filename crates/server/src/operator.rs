//! Serves an operator connection. Authentication permits reads and one privileged request.

use std::{io, time::Duration};

use sealpoint_crypto::SymmetricKey;
use sealpoint_ipc::{
    Error, IpcConnection, MAX_MESSAGE_BYTES, Result,
    messages::{OperatorCredentials, OperatorRequest, StateUpdate},
};
use sealpoint_types::RefusalCode;

use crate::gateway::{DISK_TIMEOUT, Gateway, HELLO_TIMEOUT};

/// Coalesces audit log updates, which can occur thousands of times per second.
const LOG_UPDATE_DELAY: Duration = Duration::from_millis(100);

pub(crate) async fn serve(gateway: &Gateway, mut connection: IpcConnection) -> io::Result<()> {
    let Some(credentials) =
        tokio::time::timeout(HELLO_TIMEOUT, authenticate_operator(gateway, &mut connection)).await??
    else {
        return Ok(());
    };
    let mut privileged_data_key = credentials.is_privileged.then_some(credentials.data_key);
    let (mut changes, mut head) = (gateway.policy.subscribe(), gateway.log.subscribe());
    let mut subscription = None;
    loop {
        match connection.receive().await? {
            OperatorRequest::GetState { wait_for_change } => {
                if wait_for_change {
                    subscription.get_or_insert_with(|| gateway.subscribers.clone());
                    tokio::select! {
                        _ = changes.changed() => {}
                        _ = async { (head.changed().await, tokio::time::sleep(LOG_UPDATE_DELAY).await) } => {}
                        () = connection.wait_for_interruption() => return Ok(()),
                    }
                } else {
                    gateway.policy.record_suppressed_count();
                    match tokio::time::timeout(DISK_TIMEOUT, gateway.log.flush().synced()).await {
                        Ok(Ok(())) => {}
                        Ok(Err(_)) => tracing::error!("audit log flush failed"),
                        Err(_) => tracing::warn!("audit log flush timed out"),
                    }
                }
                changes.mark_unchanged();
                let update = StateUpdate {
                    record_count: head.borrow_and_update().records,
                    snapshot: gateway.policy.take_snapshot(),
                };
                connection.send(&update).await?;
            }
            request => {
                connection
                    .send(&handle_privileged(gateway, request, privileged_data_key.take()).await)
                    .await?
            }
        }
    }
}

async fn authenticate_operator(
    gateway: &Gateway,
    connection: &mut IpcConnection,
) -> io::Result<Option<OperatorCredentials>> {
    let server_challenge = gateway.vault_manager.create_challenge();
    let capsule = connection.request(&server_challenge).await?;
    connection.enable_encryption(
        &gateway
            .vault_manager
            .key
            .decapsulate(&capsule, &server_challenge.challenge.0)
            .map_err(io::Error::other)?,
        false,
    );
    let credentials: OperatorCredentials = connection.receive().await?;
    let is_authenticated = gateway.vault_manager.is_data_key(&credentials.data_key);
    connection.send(&if is_authenticated { Ok(()) } else { Err(authentication_error()) }).await?;
    connection.max_message_bytes = MAX_MESSAGE_BYTES;
    Ok(is_authenticated.then_some(credentials))
}

async fn handle_privileged(
    gateway: &Gateway,
    request: OperatorRequest,
    privileged_data_key: Option<SymmetricKey>,
) -> Result<()> {
    let policy = &gateway.policy;
    match (request, privileged_data_key.filter(|data_key| gateway.vault_manager.is_data_key(data_key))) {
        (OperatorRequest::ApproveWithPin(request_id, pin), _) => {
            policy.check_pin(&pin).map_err(|reason| Error::refused(RefusalCode::NotOperator, reason))?;
            policy.approve_request(request_id).map_err(Error::failed)
        }
        (OperatorRequest::Approve(request_id), Some(_)) => {
            policy.approve_request(request_id).map_err(Error::failed)
        }
        (OperatorRequest::Unlock(options), Some(data_key)) => {
            gateway.with_vault_manager(move |vault_manager| vault_manager.unlock(data_key, &options)).await
        }
        (OperatorRequest::Apply(operation), Some(data_key)) => {
            gateway
                .with_vault_manager(|vault_manager| vault_manager.apply_operation(data_key, operation))
                .await
        }
        (OperatorRequest::GetState { .. }, _) | (_, None) => Err(authentication_error()),
    }
}

fn authentication_error() -> Error {
    Error::refused(RefusalCode::NotOperator, "this operation requires the passphrase")
}
