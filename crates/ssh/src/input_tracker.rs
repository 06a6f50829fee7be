//! Tracks whether the server has received all input of an execution, so that no queue on the way holds any.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::handshake::Client;

/// Lets one ping cover a burst of writes, and spares a short command the ping.
const PING_DELAY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct InputTracker {
    counts: Mutex<WriteCounts>,
    write_queued: Notify,
}

#[derive(Default)]
struct WriteCounts {
    started: u64,
    queued: u64,
    acknowledged: u64,
    is_closed: bool,
}

impl InputTracker {
    /// Runs `write`, which queues one message. Returns `None` without running it after [`Self::close`].
    pub(crate) async fn track_write<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        {
            let mut counts = self.counts.lock();
            if counts.is_closed {
                return None;
            }
            counts.started += 1;
        }
        let result = write.await;
        self.counts.lock().queued += 1;
        self.write_queued.notify_one();
        Some(result)
    }

    /// Blocks further writes. Returns whether the server has acknowledged every earlier one.
    pub(crate) fn close(&self) -> bool {
        let mut counts = self.counts.lock();
        counts.is_closed = true;
        counts.started == counts.acknowledged
    }

    /// SSH delivers messages in order, so the response to a ping acknowledges all that was queued before it.
    pub(crate) async fn collect_acknowledgements(self: Arc<Self>, target: Arc<Client>) {
        loop {
            self.write_queued.notified().await;
            tokio::time::sleep(PING_DELAY).await;
            let queued = self.counts.lock().queued;
            if target.send_ping().await.is_err() {
                return;
            }
            self.counts.lock().acknowledged = queued;
        }
    }
}
