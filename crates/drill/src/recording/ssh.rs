//! The SSH server. It accepts only the drill's keys, and records commands without executing them.

use std::{os::fd::AsFd, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use russh::{
    Channel, ChannelId,
    keys::{HashAlg, PrivateKey, ssh_key::private::Ed25519Keypair},
    server::{Auth, ChannelOpenHandle, Config, Handler, Msg, Session, VerifiedPublicKey, run_stream},
};
use tokio::net::TcpStream;

use super::{packet_filter::FilteredSocket, server::RecordingServer};
use crate::call::{CallKind, Protocol};

pub(crate) fn generate_ssh_key() -> PrivateKey {
    Ed25519Keypair::from_seed(&sealpoint_crypto::random_bytes()).into()
}

pub(super) fn build_config(host_key: PrivateKey) -> Arc<Config> {
    let mut config = Config::default();
    config.keys = vec![host_key];
    config.auth_rejection_time_initial = Some(Duration::ZERO);
    config.into()
}

pub(super) async fn serve(
    server: Arc<RecordingServer>,
    config: Arc<Config>,
    stream: TcpStream,
) -> Result<()> {
    let socket = server.packet_filter.add(stream.as_fd())?;
    let handler = ConnectionHandler { server, socket, account: String::new(), key: None, idle_channels: 0 };
    run_stream(config, stream, handler).await?.await
}

struct ConnectionHandler {
    server: Arc<RecordingServer>,
    socket: Arc<FilteredSocket>,
    account: String,
    key: Option<String>,
    idle_channels: usize,
}

impl ConnectionHandler {
    /// Exempts the socket from a partition until a channel is open, so that the dropped packets are those of
    /// the command.
    fn adjust_idle_channels(&mut self, delta: isize) -> Result<()> {
        self.idle_channels = self.idle_channels.saturating_add_signed(delta);
        Ok(self.server.packet_filter.set_exempt(&self.socket, self.idle_channels == 0)?)
    }
}

impl Handler for ConnectionHandler {
    type Error = anyhow::Error;

    async fn auth_publickey(&mut self, user: &str, key: VerifiedPublicKey<'_>) -> Result<Auth> {
        self.key = self.server.find_key_name(&key.public_key.fingerprint(HashAlg::Sha256).to_string());
        if self.key.is_none() {
            return Ok(Auth::reject());
        }
        self.account = user.into();
        self.server.record(Protocol::Ssh, user, None, self.key.clone());
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        _: Channel<Msg>,
        open_handle: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<()> {
        self.adjust_idle_channels(1)?;
        open_handle.accept().await;
        Ok(())
    }

    async fn exec_request(
        &mut self,
        channel: ChannelId,
        command: &[u8],
        session: &mut Session,
    ) -> Result<()> {
        let command = String::from_utf8_lossy(command);
        self.server.record(Protocol::Ssh, &self.account, Some(&command), self.key.clone());
        ensure!(!command.ends_with(CallKind::DISCONNECT_SUFFIX), "the request asked for a disconnect");
        self.adjust_idle_channels(-1)?;
        session.channel_success(channel)?;
        session.data(channel, "recorded")?;
        session.exit_status_request(channel, 0)?;
        session.eof(channel)?;
        Ok(session.close(channel)?)
    }
}
