//! Fetches an SSH server's host key.

use sealpoint_ipc::{
    Error, Result, StateDirectory, connect,
    messages::{ConnectionRequest, Hello},
};
use sealpoint_ssh::{Address, HostKey};
use sealpoint_types::Refusal;

use crate::operator::OperatorClient;

impl OperatorClient {
    /// Fetches the host key of `address`. Using `jump` requires an audited login by an unlocked gateway;
    /// this method approves the resulting approval requests.
    pub async fn fetch_host_key(
        &self,
        state_directory: &StateDirectory,
        address: &Address,
        jump: Option<&str>,
    ) -> Result<HostKey> {
        let Some(jump) = jump else {
            return Ok(sealpoint_ssh::probe_host_key(address, &self.vault().contents.settings).await?);
        };
        let mut subscriber = self.subscribe().await?.ok_or_else(Error::not_running)?;
        let mut connection = connect(state_directory).await?.ok_or_else(Error::not_running)?;
        let hello = Hello::from(ConnectionRequest::SshProbe { jump: jump.into(), origin: address.origin() });
        let approval_loop = async {
            let mut update = subscriber.get_state().await?;
            loop {
                for request in update
                    .snapshot
                    .approval_requests
                    .iter()
                    .filter(|request| request.agent.pid == std::process::id())
                {
                    self.approve(request.id).await?;
                }
                update = subscriber.wait_for_update().await?;
            }
        };
        tokio::select! {
            response = connection.request::<std::result::Result<HostKey, Refusal>>(&hello) => Ok(response??),
            failure = approval_loop => failure,
        }
    }
}
