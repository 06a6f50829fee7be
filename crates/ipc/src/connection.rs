//! Length-prefixed JSON messages over a Unix socket, with optional file descriptor passing.

use std::{
    collections::VecDeque,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use bytes::{Buf, BytesMut};
use sealpoint_crypto::SymmetricKey;
use sealpoint_platform::{receive_with_descriptors, send_with_descriptor};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::UnixStream,
};

/// Fits an 8 MiB body in base64.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_DESCRIPTORS: usize = 256;

pub struct IpcConnection {
    stream: UnixStream,
    received: BytesMut,
    descriptors: VecDeque<OwnedFd>,
    /// The send and receive keys, each with its message counter.
    keys: Option<Box<[(SymmetricKey, u64); 2]>>,
    peer_pid: Option<i32>,
    pub max_message_bytes: usize,
}

impl IpcConnection {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            // Read here, because macOS does not report it after the peer disconnects.
            peer_pid: stream.peer_cred().ok().and_then(|credentials| credentials.pid()),
            stream,
            received: BytesMut::new(),
            descriptors: VecDeque::new(),
            keys: None,
            max_message_bytes: MAX_MESSAGE_BYTES,
        }
    }

    pub fn from_std(stream: std::os::unix::net::UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        UnixStream::from_std(stream).map(Self::new)
    }

    pub(crate) fn has_same_peer(&self, other: &Self) -> bool {
        self.peer_pid == other.peer_pid
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }

    /// Encrypts all later messages, because an agent can bind a relay to the socket path.
    pub fn enable_encryption(&mut self, key: &SymmetricKey, is_operator: bool) {
        let derive_key =
            |from_operator: bool| (key.derive_key("sealpoint v1 wire", &[from_operator.into()]), 0);
        self.keys = Some(Box::new([derive_key(is_operator), derive_key(!is_operator)]));
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let frame = self.encode_message(message)?;
        self.stream.write_all(&frame).await
    }

    pub async fn send_with_descriptor(
        &mut self,
        message: &impl Serialize,
        descriptor: BorrowedFd<'_>,
    ) -> io::Result<()> {
        let frame = self.encode_message(message)?;
        let sent = self
            .stream
            .async_io(Interest::WRITABLE, || send_with_descriptor(self.stream.as_fd(), &frame, descriptor))
            .await?;
        self.stream.write_all(&frame[sent..]).await
    }

    /// Cancel-safe: cancellation loses no message.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let length = self.peek_length().await?;
        while self.received.len() < 4 + length {
            self.fill_buffer().await?;
        }
        // Take the buffer so that an idle connection retains no message data.
        let mut frame = std::mem::take(&mut self.received);
        self.received.extend_from_slice(&frame[4 + length..]);
        frame.truncate(4 + length);
        frame.advance(4);
        let parsed = match self.keys.as_deref_mut() {
            None => serde_json::from_slice(&frame),
            Some([_, (key, count)]) => {
                *count += 1;
                serde_json::from_slice(
                    &key.open(*count, &frame).map_err(|_| invalid_data("message authentication failed"))?,
                )
            }
        };
        parsed.map_err(|_| invalid_data("malformed IPC message"))
    }

    /// Returns the length of the next message without allocating for it.
    pub async fn peek_length(&mut self) -> io::Result<usize> {
        loop {
            match self.received.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
                Some(length) if length > self.max_message_bytes => {
                    return Err(invalid_data(describe_oversize(length, self.max_message_bytes)));
                }
                Some(length) => return Ok(length),
                None => self.fill_buffer().await?,
            }
        }
    }

    /// Discards the next message without buffering it, so that its sender can read a response.
    pub async fn skip_message(&mut self) -> io::Result<()> {
        let frame_length = 4 + self.peek_length().await?;
        let remaining = frame_length.saturating_sub(std::mem::take(&mut self.received).len());
        tokio::io::copy(&mut (&mut self.stream).take(remaining as u64), &mut tokio::io::sink())
            .await
            .map(drop)
    }

    pub async fn request<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> io::Result<T> {
        self.send(message).await?;
        self.receive().await
    }

    /// Takes the oldest received file descriptor.
    pub fn take_descriptor(&mut self) -> io::Result<OwnedFd> {
        self.descriptors.pop_front().ok_or_else(|| invalid_data("the message carries no file descriptor"))
    }

    /// Resolves when the peer disconnects or sends unexpected data.
    pub async fn wait_for_interruption(&mut self) {
        if self.received.is_empty() {
            let _ = self.fill_buffer().await;
        }
    }

    async fn fill_buffer(&mut self) -> io::Result<()> {
        let Self { stream, received, descriptors, .. } = self;
        let count = stream
            .async_io(Interest::READABLE, || {
                let filled = received.len();
                received.resize(filled + filled.clamp(2 << 10, 256 << 10), 0);
                let count = receive_with_descriptors(stream.as_fd(), &mut received[filled..], descriptors);
                received.truncate(filled + count.as_ref().map_or(0, |count| *count));
                count
            })
            .await?;
        match count {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "connection closed by peer")),
            _ if self.descriptors.len() > MAX_DESCRIPTORS => {
                Err(invalid_data(format!("more than {MAX_DESCRIPTORS} file descriptors are queued")))
            }
            _ => Ok(()),
        }
    }

    fn encode_message(&mut self, message: &impl Serialize) -> io::Result<Vec<u8>> {
        match self.keys.as_deref_mut() {
            None => encode_frame(&serde_json::to_vec(message)?),
            Some([(key, count), _]) => {
                *count += 1;
                encode_frame(&key.seal(*count, &serde_json::to_vec(message)?))
            }
        }
    }
}

pub fn encode_frame(payload: &[u8]) -> io::Result<Vec<u8>> {
    if payload.len() > MAX_MESSAGE_BYTES {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            describe_oversize(payload.len(), MAX_MESSAGE_BYTES),
        ));
    }
    Ok([&(payload.len() as u32).to_be_bytes(), payload].concat())
}

fn invalid_data(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}

fn describe_oversize(length: usize, limit: usize) -> String {
    format!("message is too large ({length} bytes, limit {limit})")
}
