//! State shared by all channels of one SSH client under `sp run`.

use std::sync::Arc;

use russh::{ChannelOpenFailure, server::ChannelOpenHandle};
use sealpoint_policy::{Agent, PolicyEngine};
use sealpoint_types::{Refusal, RefusalCode};

use crate::{
    end_of_write::EndOfWrite,
    execution,
    launch::{LaunchRequest, Program},
};

/// Resolves the session of a client. Called for each execution.
pub trait SessionProvider: Send + Sync + 'static {
    fn get_session(&self) -> impl Future<Output = Result<(&PolicyEngine, Arc<Agent>), Refusal>> + Send;
}

/// A connected client, and the host that it requested.
pub(crate) struct ClientContext<P> {
    pub(crate) session_provider: P,
    pub(crate) host: String,
    pub(crate) end_of_write: EndOfWrite,
}

impl<P: SessionProvider> ClientContext<P> {
    /// Refuses and logs a forwarding request.
    pub(crate) async fn refuse(&self, description: String) -> Refusal {
        let refusal = Refusal::new(RefusalCode::OutOfScope, "Sealpoint forwards no ports or sockets");
        let request = execution::build_policy_request(
            sealpoint_types::Channel::Ssh,
            &self.host,
            &LaunchRequest::new(Program::Other(description)),
        );
        match self.session_provider.get_session().await {
            Ok((policy, agent)) => policy.record_refusal(&agent, &request, refusal),
            Err(refusal) => refusal,
        }
    }

    pub(crate) async fn refuse_forwarding_channel(
        &self,
        description: String,
        reply: ChannelOpenHandle,
    ) -> Result<(), russh::Error> {
        let (code, reason) = (
            ChannelOpenFailure::AdministrativelyProhibited.code(),
            self.refuse(description).await.to_string(),
        );
        reply.reject(ChannelOpenFailure::Other { code, reason }).await;
        Ok(())
    }
}
