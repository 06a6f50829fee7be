//! A stream that replays already-read bytes before reading from the underlying stream.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
};

use rustix::net::sockopt::set_socket_linger;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

pub(super) struct PrefixedStream<S> {
    buffered_bytes: io::Cursor<Vec<u8>>,
    stream: S,
    before_shutdown: fn(&S) -> io::Result<()>,
}

impl PrefixedStream<TcpStream> {
    /// Makes every close other than `shutdown`, including process exit, send a TCP reset. After a FIN, some
    /// clients treat a truncated response as complete.
    pub(super) fn reset_on_drop(mut self) -> io::Result<Self> {
        self.stream.set_zero_linger()?;
        self.before_shutdown = |stream| Ok(set_socket_linger(stream, None)?);
        Ok(self)
    }
}

impl<S> PrefixedStream<S> {
    pub(super) fn new(buffered_bytes: Vec<u8>, stream: S) -> Self {
        Self { buffered_bytes: io::Cursor::new(buffered_bytes), stream, before_shutdown: |_| Ok(()) }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for PrefixedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.buffered_bytes.position() < self.buffered_bytes.get_ref().len() as u64 {
            Pin::new(&mut self.buffered_bytes).poll_read(cx, buffer)
        } else {
            Pin::new(&mut self.stream).poll_read(cx, buffer)
        }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for PrefixedStream<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        (self.before_shutdown)(&self.stream)?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
