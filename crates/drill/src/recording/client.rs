//! The drill's access to a local or remote recording server.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sealpoint_connector::ProxySelector;
use sealpoint_vault::Settings;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_rustls::client::TlsStream;

use super::{
    messages::{AcceptedKey, CONTROL_PATH, ControlRequest, RecordedRequest},
    server::RecordingServer,
    ticket::Ticket,
};
use crate::{
    call::{AttemptId, CallKind},
    https,
};

pub(crate) struct RecordingServerHandle {
    pub(crate) ticket: Ticket,
    local: Option<Arc<RecordingServer>>,
}

/// A control connection which shows that a partition only delays the data of a gracefully closed socket.
pub(crate) struct ProbeConnection {
    pub(crate) id: AttemptId,
    stream: Option<TlsStream<TcpStream>>,
}

impl RecordingServerHandle {
    pub(crate) async fn start_local() -> Result<Self> {
        let server = RecordingServer::start("127.0.0.1", None, [0, 0], |_| {}).await?;
        Ok(Self { ticket: server.ticket().clone(), local: Some(server) })
    }

    pub(crate) fn from_ticket(ticket: Ticket) -> Self {
        Self { ticket, local: None }
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.local.is_none()
    }

    /// Returns the number of requests recorded so far.
    pub(crate) async fn set_accepted_keys(&self, keys: Vec<AcceptedKey>) -> Result<usize> {
        Ok(self.send_control_request(ControlRequest::SetKeys(keys)).await?.len())
    }

    pub(crate) async fn list_requests(&self) -> Result<Vec<RecordedRequest>> {
        self.send_control_request(ControlRequest::ListRequests).await
    }

    /// Does nothing for a remote server, which the operator disconnects manually.
    pub(crate) fn set_partitioned(&self, partitioned: bool) -> std::io::Result<()> {
        self.local.as_ref().map_or(Ok(()), |server| server.packet_filter.set_partitioned(partitioned))
    }

    pub(crate) async fn open_probe(&self) -> Result<ProbeConnection> {
        Ok(ProbeConnection { id: AttemptId::random(), stream: Some(self.connect().await?) })
    }

    pub(crate) async fn connect(&self) -> Result<TlsStream<TcpStream>> {
        let (origin, no_proxies) = (self.ticket.origin(), ProxySelector::from_settings(&Settings::default()));
        let connecting = https::connect(&origin, &no_proxies, self.ticket.ca.as_bytes());
        tokio::time::timeout(sealpoint_connector::CONNECT_TIMEOUT, connecting).await?
    }

    async fn send_control_request(&self, control_request: ControlRequest) -> Result<Vec<RecordedRequest>> {
        if let Some(server) = &self.local {
            return Ok(server.handle_control_request(control_request));
        }
        let (origin, body) = (self.ticket.origin(), serde_json::to_vec(&control_request)?);
        let exchange = async {
            let control_token = self.ticket.control_token.to_string();
            let response =
                https::post(self.connect().await?, &origin, CONTROL_PATH, &control_token, body).await?;
            ensure!(
                response.status().is_success(),
                "the control request returned status {}",
                response.status()
            );
            Ok(serde_json::from_slice(response.body())?)
        };
        let result = tokio::time::timeout(crate::timeouts::OPERATION_TIMEOUT, exchange)
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()));
        result.with_context(|| {
            format!(
                "cannot use the recording server at {origin}. Check that `sp witness` runs there, with this ticket"
            )
        })
    }
}

impl ProbeConnection {
    /// Writes a request without a key, and closes the connection gracefully.
    pub(crate) async fn send(&mut self) -> Result<()> {
        let mut stream = self.stream.take().context("the probe request was already sent")?;
        let request =
            format!("GET {} HTTP/1.1\r\nhost: probe\r\n\r\n", CallKind::Standard.build_path(self.id));
        stream.write_all(request.as_bytes()).await?;
        Ok(stream.flush().await?)
    }
}
