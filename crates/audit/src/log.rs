//! Group commit: one writer thread, and one sync for all queued records.

use std::{io, mem, path::Path, sync::Arc, thread, time::Duration};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use sealpoint_crypto::PublicKey;
use serde::Serialize;
use tokio::{
    runtime::Handle,
    sync::{oneshot, watch},
};

use crate::{
    Checkpoint, Event, LogSigner, LogTail,
    format::{FrameMetadata, MAX_FRAME_BYTES},
    segment::{Batch, SegmentWriter},
};

/// How long a record with no waiter is delayed, so that it can share the next intent's sync.
const BATCH_DELAY: Duration = Duration::from_millis(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Bounds the queued and in-flight records together, since a failed batch rejoins the queue and both then go
/// into one frame. Reached only while the disk is failing or stalled.
const MAX_BACKLOG_BYTES: usize = MAX_FRAME_BYTES / 2;

/// The handle for appending records. It cannot decrypt them.
#[derive(Clone)]
pub struct Log(Arc<Shared>);

/// Resolves once a record, and every one before it, is on disk.
#[must_use]
pub struct SyncReceipt {
    pub seq: u64,
    synced: oneshot::Receiver<Result<(), WriteError>>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("the audit log cannot be written: {0}")]
pub struct WriteError(Arc<str>);

type Waiter = oneshot::Sender<Result<(), WriteError>>;

struct Shared {
    queue: Mutex<Queue>,
    wake_writer: Condvar,
    head: watch::Sender<Checkpoint>,
}

struct Queue {
    batch: Batch,
    /// Size of the batch that the writer thread is writing.
    in_flight_bytes: usize,
    writer_waiters: Vec<Waiter>,
    /// Waiters for the next group commit; `None` if no commit task is running.
    group_waiters: Option<Vec<Waiter>>,
    writer_is_idle: bool,
    last_seq: u64,
    lost_count: u64,
    recipient: PublicKey,
    metadata: FrameMetadata,
    closing: bool,
    mismatch_segment: Option<u64>,
}

impl Log {
    /// Starts a new segment after `tail`, sealed to `recipient`.
    pub fn open(
        directory: &Path,
        log_signer: LogSigner,
        recipient: PublicKey,
        tail: &LogTail,
    ) -> io::Result<Self> {
        let writer = SegmentWriter::start(directory, log_signer, recipient, tail, tail.metadata)?;
        let queue = Queue {
            batch: Batch::default(),
            in_flight_bytes: 0,
            writer_waiters: Vec::new(),
            group_waiters: None,
            writer_is_idle: false,
            last_seq: tail.records,
            lost_count: 0,
            recipient,
            metadata: tail.metadata,
            closing: false,
            mismatch_segment: None,
        };
        let shared = Arc::new(Shared {
            queue: Mutex::new(queue),
            wake_writer: Condvar::new(),
            head: watch::Sender::new(writer.head()),
        });
        let log = Self(shared.clone());
        thread::Builder::new().name("audit".into()).spawn(move || shared.run_writer(writer))?;
        if let Some((_, torn_bytes)) = tail.unclosed {
            log.append_event(&Event::Recovered { torn_bytes });
        }
        Ok(log)
    }

    /// Queues an event without waiting for its sync.
    pub fn append_event(&self, event: &Event) {
        let line = encode_event(event);
        let mut queue = self.0.queue.lock();
        queue.push(&line);
        if queue.writer_is_idle {
            self.0.wake_writer.notify_one();
        }
    }

    /// Queues an event and requests a sync.
    pub fn commit(&self, event: &Event) -> SyncReceipt {
        let line = encode_event(event);
        let Ok(runtime) = Handle::try_current() else { return self.request_sync(|queue| queue.push(&line)) };
        let (sender, synced) = oneshot::channel();
        let mut queue = self.0.queue.lock();
        if !queue.push(&line) {
            return SyncReceipt { seq: 0, synced };
        }
        let seq = queue.last_seq;
        let has_commit_task = queue.group_waiters.is_some();
        queue.group_waiters.get_or_insert_default().push(sender);
        drop(queue);
        if !has_commit_task {
            runtime.spawn(self.clone().run_group_commit());
        }
        SyncReceipt { seq, synced }
    }

    /// Requests a sync of all queued events.
    pub fn flush(&self) -> SyncReceipt {
        self.request_sync(|_| true)
    }

    /// Records the saved vault's `generation`, and encrypts later records to `recipient`.
    pub fn record_vault_state(&self, generation: u64, recipient: PublicKey) -> SyncReceipt {
        self.request_sync(|queue| {
            queue.metadata.vault_generation = queue.metadata.vault_generation.max(generation);
            queue.recipient = recipient;
            true
        })
    }

    /// Records that the segments before `first_kept` are about to be deleted.
    pub fn record_prune(&self, first_kept: u64) -> SyncReceipt {
        let line = encode_event(&Event::Pruned { first_kept });
        self.request_sync(|queue| {
            queue.metadata.first_kept = first_kept;
            queue.push(&line)
        })
    }

    /// Starts a new segment at the next record, flagged as following a mismatch between log and vault.
    pub fn flag_mismatch(&self, tail: &LogTail) {
        self.0.queue.lock().mismatch_segment = Some(tail.segment);
    }

    /// Writes the closing frame. Later records are rejected.
    pub fn close(&self) -> SyncReceipt {
        self.request_sync(|queue| !mem::replace(&mut queue.closing, true))
    }

    /// The newest head that is on disk.
    pub fn head(&self) -> Checkpoint {
        *self.0.head.borrow()
    }

    /// Notifies after each sync that advances the head.
    pub fn subscribe(&self) -> watch::Receiver<Checkpoint> {
        self.0.head.subscribe()
    }

    /// Waits for the writer thread on behalf of all tasks. A thread wake-up costs more than a record, so
    /// this limits wake-ups to two for each sync, regardless of the batch size.
    async fn run_group_commit(self) {
        loop {
            // Lets every runnable task join this sync.
            tokio::task::yield_now().await;
            let Some(group_waiters) = self.0.queue.lock().take_group_waiters() else { return };
            notify_waiters(group_waiters, &self.flush().synced().await);
        }
    }

    fn request_sync(&self, enqueue: impl FnOnce(&mut Queue) -> bool) -> SyncReceipt {
        let (sender, synced) = oneshot::channel();
        let mut queue = self.0.queue.lock();
        let seq = if !queue.closing && enqueue(&mut queue) {
            queue.writer_waiters.push(sender);
            queue.last_seq
        } else {
            0
        };
        drop(queue);
        self.0.wake_writer.notify_one();
        SyncReceipt { seq, synced }
    }
}

impl SyncReceipt {
    pub async fn synced(self) -> Result<(), WriteError> {
        self.synced.await.unwrap_or_else(|_| Err(rejected_error()))
    }

    /// Blocks the thread, so it must not be called inside the async runtime.
    pub fn wait(self) -> Result<(), WriteError> {
        self.synced.blocking_recv().unwrap_or_else(|_| Err(rejected_error()))
    }
}

impl Queue {
    /// Returns `None`, and marks the commit task as finished, if there is no waiter.
    fn take_group_waiters(&mut self) -> Option<Vec<Waiter>> {
        self.group_waiters.take_if(|group_waiters| group_waiters.is_empty());
        self.group_waiters.as_mut().map(mem::take)
    }

    fn push(&mut self, line: &[u8]) -> bool {
        if self.closing || self.in_flight_bytes + self.batch.lines.len() + line.len() > MAX_BACKLOG_BYTES {
            self.lost_count += 1;
            return false;
        }
        self.batch.lines.extend_from_slice(line);
        self.batch.records += 1;
        self.last_seq += 1;
        true
    }
}

impl Shared {
    fn run_writer(&self, mut writer: SegmentWriter) {
        let (mut written_metadata, mut is_failing) = (self.queue.lock().metadata, false);
        loop {
            let mut queue = self.queue.lock();
            let timeout = if is_failing { RETRY_INTERVAL } else { BATCH_DELAY };
            self.wake_writer.wait_while_for(&mut queue, |queue| queue.writer_waiters.is_empty(), timeout);
            if queue.writer_waiters.is_empty() && queue.batch.records == 0 {
                // `append_event` wakes this thread only while this flag is set.
                queue.writer_is_idle = true;
                self.wake_writer.wait(&mut queue);
                queue.writer_is_idle = false;
                continue;
            }
            let (batch, writer_waiters) = (mem::take(&mut queue.batch), mem::take(&mut queue.writer_waiters));
            queue.in_flight_bytes = batch.lines.len();
            let Queue { recipient, metadata, closing, .. } = *queue;
            queue.mismatch_segment.take().into_iter().for_each(|newest| writer.flag_mismatch(newest));
            drop(queue);

            let mut result = Ok(());
            if batch.records > 0 || metadata != written_metadata {
                result = writer.append(&batch, recipient, metadata);
            }
            is_failing = result.is_err();
            if is_failing {
                self.requeue_batch(batch);
            } else {
                written_metadata = metadata;
                self.complete_batch();
                if closing {
                    result = writer.close(metadata);
                }
                self.head.send_if_modified(|head| mem::replace(head, writer.head()) != *head);
            }
            notify_waiters(writer_waiters, &result.map_err(|error| WriteError(error.to_string().into())));
            if closing {
                return;
            }
        }
    }

    /// Sequence numbers are already assigned, so a failed batch goes back to the front of the queue.
    fn requeue_batch(&self, mut batch: Batch) {
        let mut queue = self.queue.lock();
        batch.lines.extend_from_slice(&queue.batch.lines);
        batch.records += queue.batch.records;
        (queue.batch, queue.in_flight_bytes) = (batch, 0);
    }

    /// Releases the synced batch's share of the backlog, and logs how many records were dropped meanwhile.
    fn complete_batch(&self) {
        let mut queue = self.queue.lock();
        queue.in_flight_bytes = 0;
        let records = mem::take(&mut queue.lost_count);
        if records > 0 && !queue.push(&encode_event(&Event::Lost { records })) {
            queue.lost_count = records;
        }
    }
}

fn notify_waiters(waiters: Vec<Waiter>, result: &Result<(), WriteError>) {
    for waiter in waiters {
        let _ = waiter.send(result.clone());
    }
}

fn encode_event(event: &Event) -> Vec<u8> {
    #[derive(Serialize)]
    struct StoredRecord<'a> {
        time: Timestamp,
        #[serde(flatten)]
        event: &'a Event,
    }
    let mut line = Vec::with_capacity(256);
    serde_json::to_writer(&mut line, &StoredRecord { time: Timestamp::now(), event })
        .expect("events have string keys");
    line.push(b'\n');
    line
}

fn rejected_error() -> WriteError {
    WriteError(format!("it is closed, or its backlog is full ({} MiB)", MAX_BACKLOG_BYTES >> 20).into())
}
