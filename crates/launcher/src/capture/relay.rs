//! Relays a connection between the sandbox and the host's network, unchanged.

use std::{pin::pin, time::Duration};

use sealpoint_sandbox::capture::splice_until_eof;
use tokio::{net::TcpStream, time::timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;

/// Time to deliver what a peer sent before it reset the connection, such as an error response to an upload.
const RESET_DELAY: Duration = Duration::from_millis(100);

/// Propagates half-closes and resets. Drops `upload` when all data from `inside` has been sent.
pub(super) async fn relay_streams(inside: &TcpStream, outside: &TcpStream, upload: TaskTrackerToken) {
    let mut sending = pin!(async {
        let _upload = upload;
        splice_until_eof(inside, outside).await
    });
    let mut receiving = pin!(splice_until_eof(outside, inside));
    let result = tokio::select! {
        result = &mut sending => finish_relay(result, receiving).await,
        result = &mut receiving => finish_relay(result, sending).await,
    };
    if result.is_err() {
        let _ = (inside.set_zero_linger(), outside.set_zero_linger());
    }
}

async fn finish_relay<E>(
    first_result: Result<(), E>,
    other_direction: impl Future<Output = Result<(), E>>,
) -> Result<(), E> {
    if first_result.is_ok() {
        return other_direction.await;
    }
    let _ = timeout(RESET_DELAY, other_direction).await;
    first_result
}
