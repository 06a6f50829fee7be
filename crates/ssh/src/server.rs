//! The SSH server for a client under `sp run`, over a socket that only that client holds.
//!
//! It requires no authentication: the kernel identifies the client's session. Each channel is one execution.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use russh::{
    Channel, ChannelId, MethodKind, Pty, cipher,
    keys::{PrivateKey, ssh_key::private::Ed25519Keypair},
    server::{self, Auth, ChannelOpenHandle, Config, Msg, Session},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::{TcpStream, UnixStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    captured::{CapturedTarget, derive_host_key},
    client_context::{ClientContext, SessionProvider},
    end_of_write::EndOfWrite,
    handshake::{BANNER, READ_BUFFER_BYTES},
    relay,
};

const MAX_CHANNELS: usize = 16;
/// A channel is not read while its approval is pending, and a full queue would hide a disconnect.
const MAX_QUEUED_MESSAGES: usize = 1 << 14;

/// SSH requires a host key, but a private socket needs no server authentication, so this key is public.
static HOST_KEY: LazyLock<PrivateKey> = LazyLock::new(|| Ed25519Keypair::from_seed(&[0; 32]).into());

struct Handler<P> {
    context: Arc<ClientContext<P>>,
    captured: Option<CapturedTarget>,
    /// Dropping a handle cancels its execution.
    relays: HashMap<ChannelId, AbortOnDropHandle<()>>,
}

/// Serves one client until it disconnects. `host` is an alias, or `[USER@]HOST[:PORT]`.
pub async fn serve(
    stream: UnixStream,
    host: String,
    end_of_write: EndOfWrite,
    session_provider: impl SessionProvider,
) -> Result<(), russh::Error> {
    serve_stream(stream, host, None, end_of_write, session_provider).await
}

/// Serves a client that connected to the server's own address. Its user name selects the account.
pub async fn serve_captured(
    stream: TcpStream,
    target: CapturedTarget,
    session_provider: impl SessionProvider,
) -> Result<(), russh::Error> {
    serve_stream(stream, String::new(), Some(target), EndOfWrite::default(), session_provider).await
}

async fn serve_stream(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    host: String,
    captured: Option<CapturedTarget>,
    end_of_write: EndOfWrite,
    session_provider: impl SessionProvider,
) -> Result<(), russh::Error> {
    let cipher =
        vec![cipher::AES_128_GCM, cipher::AES_256_GCM, cipher::CHACHA20_POLY1305, cipher::AES_128_CTR].into();
    let mut config = Config::default();
    config.server_id = BANNER;
    config.methods = [MethodKind::None, MethodKind::PublicKey, MethodKind::Password][..].into();
    config.keys = vec![
        captured.as_ref().map_or_else(|| HOST_KEY.clone(), |target| derive_host_key(target.host_key_seed)),
    ];
    config.preferred.cipher = cipher;
    config.max_channels = MAX_CHANNELS;
    config.channel_buffer_size = MAX_QUEUED_MESSAGES;
    config.inactivity_timeout = None;
    let context = Arc::new(ClientContext { session_provider, host, end_of_write });
    let (stream, handler) = (
        BufReader::with_capacity(READ_BUFFER_BYTES, stream),
        Handler { context, captured, relays: HashMap::new() },
    );
    let (_, session) = server::start_stream(config.into(), stream, handler).await?;
    session.await
}

/// Returns the public host key of [`serve`], in `known_hosts` format.
pub fn get_local_host_key() -> String {
    HOST_KEY.public_key().to_string()
}

/// russh also delivers channel requests to the relay, which acts on them. They are only acknowledged here,
/// because russh needs the response before the next request. A refusal is therefore reported as stderr text
/// and an exit status, not as a failed request.
impl<P: SessionProvider> server::Handler for Handler<P> {
    type Error = russh::Error;

    async fn auth_none(&mut self, user: &str) -> Result<Auth, Self::Error> {
        if let Some(target) = &self.captured {
            // No channel shares the context before authentication.
            Arc::get_mut(&mut self.context).ok_or(russh::Error::Inconsistent)?.host =
                target.resolve_login(user);
        }
        Ok(Auth::Accept)
    }

    /// SSH libraries often skip the method `none`. Whatever credential they offer is ignored.
    async fn auth_password(&mut self, user: &str, _: &str) -> Result<Auth, Self::Error> {
        self.auth_none(user).await
    }

    async fn auth_publickey(
        &mut self,
        user: &str,
        _: server::VerifiedPublicKey<'_>,
    ) -> Result<Auth, Self::Error> {
        self.auth_none(user).await
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        reply.accept().await;
        self.relays.retain(|_, relay| !relay.is_finished());
        let (id, relay) =
            (channel.id(), relay::relay_channel(self.context.clone(), channel, session.handle()));
        self.relays.insert(id, AbortOnDropHandle::new(tokio::spawn(relay)));
        Ok(())
    }

    async fn channel_close(&mut self, id: ChannelId, _: &mut Session) -> Result<(), Self::Error> {
        self.relays.remove(&id);
        Ok(())
    }

    async fn exec_request(
        &mut self,
        id: ChannelId,
        _: &[u8],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_success(id)
    }

    async fn shell_request(&mut self, id: ChannelId, session: &mut Session) -> Result<(), Self::Error> {
        session.channel_success(id)
    }

    async fn subsystem_request(
        &mut self,
        id: ChannelId,
        _: &str,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_success(id)
    }

    async fn env_request(
        &mut self,
        id: ChannelId,
        _: &str,
        _: &str,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_success(id)
    }

    async fn pty_request(
        &mut self,
        id: ChannelId,
        _: &str,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_success(id)
    }

    async fn x11_request(
        &mut self,
        id: ChannelId,
        _: bool,
        _: &str,
        _: &str,
        _: u32,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_failure(id)
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        _: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        self.context.refuse_forwarding_channel(format!("forward to {host}:{port}"), reply).await
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        _: Channel<Msg>,
        path: &str,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        self.context.refuse_forwarding_channel(format!("forward to {path}"), reply).await
    }

    async fn tcpip_forward(
        &mut self,
        host: &str,
        port: &mut u32,
        _: &mut Session,
    ) -> Result<bool, Self::Error> {
        self.context.refuse(format!("forward from {host}:{port}")).await;
        Ok(false)
    }

    async fn streamlocal_forward(&mut self, path: &str, _: &mut Session) -> Result<bool, Self::Error> {
        self.context.refuse(format!("forward from {path}")).await;
        Ok(false)
    }
}
