//! Makes a lock final. Every resource of an action is registered with a [`RevocationScope`], and revoking the
//! scope drops it immediately, without waiting for the task that uses it to be scheduled.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;
use slab::Slab;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::CancellationToken;

use sealpoint_types::{Refusal, RefusalCode};

/// Only the policy engine can revoke a scope. A default scope is never revoked, and suits traffic without a key.
#[derive(Clone, Default)]
pub struct RevocationScope(Arc<Shared>);

/// A value that is dropped when its scope is revoked. It implements the I/O traits of a wrapped stream.
pub struct Revocable<T: Send + 'static> {
    resource: Arc<Resource<T>>,
    scope: RevocationScope,
    index: Option<usize>,
}

/// Closes one [`Revocable`] on drop, wherever that value has been moved to.
pub struct CloseGuard(Arc<dyn Close>);

#[derive(Default)]
struct Shared {
    reason: OnceLock<RefusalCode>,
    resources: Mutex<Slab<Arc<dyn Close>>>,
    token: CancellationToken,
}

struct Resource<T>(Mutex<(Option<T>, [Option<Waker>; 2])>);

trait Close: Send + Sync {
    fn close(&self);
}

impl RevocationScope {
    pub fn register<T: Send + 'static>(&self, value: T) -> Revocable<T> {
        let resource = Arc::new(Resource(Mutex::new((Some(value), [None, None]))));
        let mut resources = self.0.resources.lock();
        let index = self.0.reason.get().is_none().then(|| resources.insert(resource.clone()));
        drop(resources);
        if index.is_none() {
            resource.close();
        }
        Revocable { resource, scope: self.clone(), index }
    }

    /// Returns the reason for the revocation as an error, if the scope is revoked.
    pub fn check(&self) -> Result<(), Refusal> {
        self.0.reason.get().map_or(Ok(()), |code| Err((*code).into()))
    }

    /// Runs `future` until it completes or the scope is revoked.
    pub async fn run_until_revoked<T>(&self, future: impl Future<Output = T>) -> Result<T, Refusal> {
        self.0
            .token
            .run_until_cancelled(future)
            .await
            .ok_or_else(|| self.check().expect_err("revoke sets the reason first"))
    }

    /// Returns after every registered value is dropped.
    pub(crate) fn revoke(&self, reason: RefusalCode) {
        let _ = self.0.reason.set(reason);
        let resources = std::mem::take(&mut *self.0.resources.lock());
        resources.iter().for_each(|(_, resource)| resource.close());
        self.0.token.cancel();
    }
}

impl<T: Send + 'static> Revocable<T> {
    /// Returns `None` after revocation. `operation` must not call the policy engine, which may be waiting for
    /// this value's mutex.
    pub fn with<R>(&self, operation: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.resource.0.lock().0.as_mut().map(operation)
    }

    /// Like [`Self::with`], but revocation wakes the task.
    pub fn poll_with<R>(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut T, &mut Context<'_>) -> Poll<R>,
    ) -> Poll<Option<R>> {
        self.poll_direction(0, cx, poll)
    }

    pub fn close_guard(&self) -> CloseGuard {
        CloseGuard(self.resource.clone())
    }

    /// Reads and writes may be polled from different tasks, so each `direction` has its own waker.
    fn poll_direction<R>(
        &self,
        direction: usize,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut T, &mut Context<'_>) -> Poll<R>,
    ) -> Poll<Option<R>> {
        let (Some(value), wakers) = &mut *self.resource.0.lock() else { return Poll::Ready(None) };
        let polled = poll(value, cx);
        if polled.is_pending() && !wakers[direction].as_ref().is_some_and(|waker| waker.will_wake(cx.waker()))
        {
            wakers[direction] = Some(cx.waker().clone());
        }
        polled.map(Some)
    }

    fn poll_io<R>(
        &self,
        direction: usize,
        cx: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut T>, &mut Context<'_>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>>
    where
        T: Unpin,
    {
        self.poll_direction(direction, cx, |stream, cx| poll(Pin::new(stream), cx)).map(|result| {
            result.unwrap_or_else(|| {
                Err(io::Error::new(io::ErrorKind::ConnectionAborted, "the gateway closed the connection"))
            })
        })
    }
}

impl<T: Send + 'static> Drop for Revocable<T> {
    fn drop(&mut self) {
        // Dropped before it is unregistered, so that a concurrent revoke cannot return while the value exists.
        self.resource.close();
        if let Some(index) = self.index {
            let _resource = self.scope.0.resources.lock().try_remove(index);
        }
    }
}

impl Drop for CloseGuard {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<T: Send> Close for Resource<T> {
    fn close(&self) {
        let (value, wakers) = &mut *self.0.lock();
        *value = None;
        wakers.iter_mut().filter_map(Option::take).for_each(Waker::wake);
    }
}

impl<T: AsyncRead + Unpin + Send> AsyncRead for Revocable<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_io(0, cx, |stream, cx| stream.poll_read(cx, buffer))
    }
}

impl<T: AsyncWrite + Unpin + Send> AsyncWrite for Revocable<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_io(1, cx, |stream, cx| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_io(1, cx, |stream, cx| stream.poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        self.with(|stream| stream.is_write_vectored()).unwrap_or(false)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_io(1, cx, AsyncWrite::poll_flush)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_io(1, cx, AsyncWrite::poll_shutdown)
    }
}
