//! WebSocket relays. Each message is redacted as a unit, so no bytes are held back between messages.

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use http::{Response, header::SEC_WEBSOCKET_EXTENSIONS};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use sealpoint_connector::BoxError;
use sealpoint_policy::Permit;
use sealpoint_redact::{Redactor, SharedRedactor};
use sealpoint_types::{Refusal, RefusalCode};
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message,
        protocol::{CloseFrame, Role, WebSocketConfig},
    },
};

use crate::{body::Body, headers, pool::PooledBody, response};

type Socket = WebSocketStream<TokioIo<Upgraded>>;

const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// `permit` is `None` for a connection that carries no key.
pub(crate) fn relay_redacted(
    client: Option<OnUpgrade>,
    mut response: Response<PooledBody>,
    permit: Option<Permit>,
    redactor: SharedRedactor,
) -> Result<Response<Body>, Refusal> {
    let is_supported = headers::is_websocket(response.headers())
        && !response.headers().contains_key(SEC_WEBSOCKET_EXTENSIONS);
    if permit.is_none()
        && !is_supported
        && let Some(client) = client
    {
        let target = hyper::upgrade::on(&mut response);
        return Ok(response.map(|connection| {
            relay_raw(client, target, connection);
            Body::default()
        }));
    }
    let client = client.filter(|_| is_supported).ok_or_else(|| {
        Refusal::new(
            RefusalCode::Interrupted,
            "The target switched to a protocol that cannot be checked for secrets",
        )
    })?;
    let target = hyper::upgrade::on(&mut response);
    let (mut head, connection) = response.into_parts();
    let mut redacted = redactor
        .with(|redactor| response::redact_head(&mut head, redactor))
        .map_err(|_| RefusalCode::Interrupted)?;
    tokio::spawn(async move {
        let _connection = connection;
        let (mut sent, mut received) = (0, 0);
        let relay = async {
            let mut client = open_websocket(client, Role::Server).await?;
            let (to_client, from_client) = (&mut client).split();
            let (to_target, from_target) = open_websocket(target, Role::Client).await?.split();
            let client_to_target =
                forward_messages(from_client, to_target, |message| Ok(count_bytes(message, &mut sent)));
            let target_to_client = forward_messages(from_target, to_client, |message| {
                let message = redactor.with(|redactor| redact_message(message, redactor, &mut redacted))?;
                Ok(count_bytes(message, &mut received))
            });
            let result = futures_util::future::try_join(client_to_target, target_to_client).await;
            // Without a shutdown the socket is reset, which discards data that the client has not read.
            let _ = client.get_mut().shutdown().await;
            result
        };
        let Some(mut permit) = permit else { return drop(relay.await) };
        if let Ok(Ok(_)) = permit.revocation().run_until_revoked(relay).await {
            permit.mark_completed();
        }
        (permit.result.sent, permit.result.received, permit.result.redacted) = (sent, received, redacted);
        drop(permit);
    });
    Ok(Response::from_parts(head, Body::default()))
}

/// Copies bytes unmodified, for a connection that carries no key.
pub(crate) fn relay_raw(client: OnUpgrade, target: OnUpgrade, connection_guard: impl Send + 'static) {
    tokio::spawn(async move {
        let _connection_guard = connection_guard;
        let (mut client, mut target) = (TokioIo::new(client.await?), TokioIo::new(target.await?));
        Ok::<_, BoxError>(tokio::io::copy_bidirectional(&mut client, &mut target).await?)
    });
}

async fn open_websocket(upgrade: OnUpgrade, role: Role) -> Result<Socket, BoxError> {
    let config = WebSocketConfig::default()
        .read_buffer_size(16 << 10)
        .max_message_size(Some(MAX_MESSAGE_BYTES))
        .max_frame_size(Some(MAX_MESSAGE_BYTES));
    Ok(WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await?), role, Some(config)).await)
}

/// Forwards one direction until `source` closes. An error also ends the opposite direction.
async fn forward_messages(
    mut source: impl Stream<Item = Result<Message, Error>> + Unpin,
    mut sink: impl Sink<Message, Error = Error> + Unpin,
    mut transform: impl FnMut(Message) -> Result<Message, BoxError>,
) -> Result<(), BoxError> {
    while let Some(message) = source.next().await {
        match message? {
            // tungstenite responds to pings itself. Pings are still forwarded, as a keepalive for the other peer.
            Message::Pong(_) => {}
            close @ Message::Close(_) => {
                // The other side may have closed first.
                let _ = sink.send(transform(close)?).await;
                let _ = source.next().await;
                break;
            }
            message => sink.send(transform(message)?).await?,
        }
    }
    Ok(())
}

fn count_bytes(message: Message, total: &mut u64) -> Message {
    *total += message.len() as u64;
    message
}

fn redact_message(message: Message, redactor: &Redactor, redaction_count: &mut u64) -> Message {
    let mut redact = |data: &[u8]| {
        let (redacted, count) = redactor.redact(data)?;
        *redaction_count += count;
        Some(redacted)
    };
    let into_text = |redacted| String::from_utf8_lossy_owned(redacted).into();
    match message {
        Message::Text(text) => Message::Text(redact(text.as_bytes()).map_or(text, into_text)),
        Message::Binary(data) => Message::Binary(redact(&data).map_or(data, Into::into)),
        Message::Ping(data) => Message::Ping(redact(&data).map_or(data, Into::into)),
        Message::Close(frame) => Message::Close(frame.map(|CloseFrame { code, reason }| CloseFrame {
            code,
            reason: redact(reason.as_bytes()).map_or(reason, into_text),
        })),
        Message::Pong(_) | Message::Frame(_) => Message::Pong(bytes::Bytes::new()),
    }
}
