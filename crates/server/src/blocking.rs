//! Runs blocking operations that handle secrets.

/// Zeroizes the stack, where fragments of secrets would otherwise remain after a lock.
pub(crate) fn wipe_stack() {
    zeroize::zeroize_stack::<{ 128 << 10 }>();
}

pub(crate) async fn run_blocking<T: Send + 'static>(operation: impl FnOnce() -> T + Send + 'static) -> T {
    let operation = move || (operation(), wipe_stack()).0;
    match tokio::task::spawn_blocking(operation).await {
        Ok(value) => value,
        // Cancellation happens only during runtime shutdown.
        Err(error) if error.is_cancelled() => std::future::pending().await,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
