//! One remote command, shell or subsystem, from authorization to its logged outcome. Used by both
//! `ssh_exec` and the SSH server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig, client::Msg};
use sealpoint_policy::{Agent, Permit, PolicyEngine, Request};
use sealpoint_redact::MarkerDetector;
use sealpoint_types::{Action, Channel, Effect, Endpoint, Protocol, Refusal, RefusalCode};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    connection::Connection,
    input_tracker::InputTracker,
    launch::LaunchRequest,
    pool,
    redaction::{OutputRedactor, OutputStream},
    transport::RunningCommand,
};

const MAX_SIGNAL_NAME_CHARS: usize = 32;
const TERMINATE_TIMEOUT: Duration = Duration::from_millis(500);

/// If dropped before it ends, it resets its connection and is logged as `interrupted`.
pub(crate) struct Execution {
    connection: Option<Connection>,
    output: ChannelReadHalf,
    sent_bytes: Arc<AtomicU64>,
    is_pty_reply_pending: bool,
    received_eof: bool,
    redactor: OutputRedactor,
    /// The final event, while redacted output precedes it.
    exit: Option<ExitInfo>,
    command: RunningCommand,
    _acknowledgement_task: AbortOnDropHandle<()>,
    permit: Permit,
}

/// The input side of an execution. Data written after the execution ends is discarded.
pub(crate) struct ExecutionInput {
    pub(crate) channel: Arc<ChannelWriteHalf<Msg>>,
    tracker: Arc<InputTracker>,
    sent_bytes: Arc<AtomicU64>,
}

pub(crate) enum ExecutionEvent {
    Stdout(Bytes),
    Stderr(Bytes),
    End(ExitInfo),
}

/// Some network devices report neither a status nor a signal.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ExitInfo {
    pub status: Option<u32>,
    /// The signal name without the `SIG` prefix.
    pub signal: Option<String>,
}

/// Runs the authorization checks. `input` is the complete standard input, or `None` if it is streamed.
pub(crate) async fn authorize(
    policy: &PolicyEngine,
    agent: &Arc<Agent>,
    channel: Channel,
    host: &str,
    launch: &LaunchRequest,
    input: Option<&[u8]>,
    deadline: Option<Instant>,
) -> Result<Permit, Refusal> {
    let request = Request { deadline, ..build_policy_request(channel, host, launch) };
    launch.validate().map_err(|refusal| policy.record_refusal(agent, &request, refusal))?;
    // A command may quote the marker, for example to search for it.
    if input.is_some_and(|input| MarkerDetector::default().detect_marker(input)) {
        return Err(policy.record_refusal(agent, &request, RefusalCode::Redacted.into()));
    }
    policy.authorize(agent, &request, async { Ok(launch.build_approval_payload(host, input)) }).await
}

pub(crate) fn build_policy_request(channel: Channel, host: &str, launch: &LaunchRequest) -> Request {
    let (endpoint, operation) = (Endpoint::Host(host.into()), launch.describe());
    // A remote command cannot be classified.
    let action = Action { protocol: Protocol::Ssh, endpoint, operation, effect: Effect::Write };
    Request { channel, action, key: None, deadline: None, allows_anonymous: false }
}

impl Execution {
    pub(crate) async fn start(
        mut permit: Permit,
        launch: &LaunchRequest,
    ) -> Result<(Self, ExecutionInput), Refusal> {
        let acquired = permit.revocation().run_until_revoked(pool::acquire_channel(&permit)).await;
        let (connection, channel) = permit
            .revocation()
            .check()
            .and(acquired)
            .flatten()
            .map_err(|refusal| permit.record_failure(refusal))?;
        let ((output, channel), sent_bytes) = (channel.split(), Arc::<AtomicU64>::default());
        let (channel, tracker) = (Arc::new(channel), Arc::<InputTracker>::default());
        let acknowledgements =
            tracker.clone().collect_acknowledgements(connection.get_last_client()?.clone());
        permit.mark_sending();
        let execution = Self {
            connection: Some(connection),
            output,
            sent_bytes: sent_bytes.clone(),
            is_pty_reply_pending: launch.terminal.is_some(),
            received_eof: false,
            redactor: OutputRedactor::new(permit.get_redactor(), launch),
            exit: None,
            command: RunningCommand { channel: channel.clone(), input_tracker: tracker.clone() },
            _acknowledgement_task: AbortOnDropHandle::new(tokio::spawn(acknowledgements)),
            permit,
        };
        launch.send(&channel).await.map_err(|_| execution.build_interrupted_refusal())?;
        Ok((execution, ExecutionInput { channel, tracker, sent_bytes }))
    }

    /// Cancel-safe: dropping the future loses no output.
    pub(crate) async fn next_event(&mut self) -> Result<ExecutionEvent, Refusal> {
        loop {
            match self.redactor.pop_output() {
                Some((OutputStream::Stdout, bytes)) => return Ok(ExecutionEvent::Stdout(bytes)),
                Some((OutputStream::Stderr, bytes)) => return Ok(ExecutionEvent::Stderr(bytes)),
                None if let Some(exit) = self.exit.take() => return Ok(ExecutionEvent::End(exit)),
                None => {}
            }
            let event = match self.redactor.get_flush_delay() {
                Some(delay) => tokio::time::timeout(delay, self.next_unredacted_event()).await.ok(),
                None => Some(self.next_unredacted_event().await),
            };
            let result = match event.transpose()? {
                Some(ExecutionEvent::Stdout(bytes)) => self.redactor.push(OutputStream::Stdout, bytes),
                Some(ExecutionEvent::Stderr(bytes)) => self.redactor.push(OutputStream::Stderr, bytes),
                Some(ExecutionEvent::End(exit)) => {
                    self.exit = Some(exit);
                    self.redactor.flush()
                }
                None => self.redactor.flush(),
            };
            if std::mem::replace(&mut self.permit.result.redacted, self.redactor.count_redactions()) == 0
                && self.redactor.count_redactions() > 0
            {
                self.permit
                    .hops()
                    .last()
                    .inspect(|hop| self.permit.get_redactor().record_redacted_source(&hop.address()));
            }
            result.map_err(|refusal| self.permit.record_failure(refusal))?;
        }
    }

    pub(crate) fn count_redactions(&self) -> u64 {
        self.redactor.count_redactions()
    }

    async fn next_unredacted_event(&mut self) -> Result<ExecutionEvent, Refusal> {
        loop {
            let message =
                self.permit.revocation().run_until_revoked(self.output.wait()).await.unwrap_or(None);
            let result = &mut self.permit.result;
            if let Some(ChannelMsg::Data { data } | ChannelMsg::ExtendedData { data, .. }) = &message {
                result.received += data.len() as u64;
            }
            match message {
                Some(ChannelMsg::Data { data }) => return Ok(ExecutionEvent::Stdout(data)),
                Some(ChannelMsg::ExtendedData { data, .. }) => return Ok(ExecutionEvent::Stderr(data)),
                Some(ChannelMsg::ExitStatus { exit_status }) => result.status = Some(exit_status),
                Some(ChannelMsg::ExitSignal { signal_name, .. }) => {
                    result.signal = Some(format_signal_name(signal_name))
                }
                Some(ChannelMsg::Eof) => self.received_eof = true,
                Some(ChannelMsg::Success) if std::mem::take(&mut self.is_pty_reply_pending) => {}
                Some(ChannelMsg::Success) => {
                    self.connection
                        .iter()
                        .for_each(|connection| connection.set_running_command(Some(self.command.clone())));
                }
                Some(ChannelMsg::Failure) if std::mem::take(&mut self.is_pty_reply_pending) => {
                    return Ok(ExecutionEvent::Stderr(Bytes::from_static(
                        b"sp: the server refused to allocate a terminal\r\n",
                    )));
                }
                Some(ChannelMsg::Failure) => {
                    let message = "The server declined to start this, so nothing ran. Do not retry.".into();
                    return Err(self
                        .permit
                        .record_failure(Refusal { code: RefusalCode::UpstreamFailed, message }));
                }
                Some(ChannelMsg::Close) => {
                    self.connection
                        .take()
                        .into_iter()
                        .for_each(|connection| pool::release_connection(&self.permit, connection));
                    return Ok(self.finish());
                }
                Some(_) => {}
                None if self.received_eof && (result.status.is_some() || result.signal.is_some()) => {
                    return Ok(self.finish());
                }
                None => return Err(self.build_interrupted_refusal()),
            }
        }
    }

    /// Awaits `work`, failing early if the permit is revoked.
    pub(crate) async fn run_until_revoked<T>(&self, work: impl Future<Output = T>) -> Result<T, Refusal> {
        self.permit.revocation().run_until_revoked(work).await.map_err(|_| self.build_interrupted_refusal())
    }

    /// Sends `SIGTERM`, because closing the connection alone leaves the command running.
    pub(crate) async fn terminate(mut self, input: &ExecutionInput) {
        let signal_and_drain = async {
            let _ = input.channel.signal(Sig::TERM).await;
            while let Ok(ExecutionEvent::Stdout(_) | ExecutionEvent::Stderr(_)) = self.next_event().await {}
        };
        let _ = tokio::time::timeout(TERMINATE_TIMEOUT, signal_and_drain).await;
        self.permit.record_failure(RefusalCode::Interrupted.into());
    }

    fn finish(&mut self) -> ExecutionEvent {
        self.permit.mark_completed();
        ExecutionEvent::End(ExitInfo {
            status: self.permit.result.status,
            signal: self.permit.result.signal.clone(),
        })
    }

    fn build_interrupted_refusal(&self) -> Refusal {
        let message = match self.permit.revocation().check().map_err(|refusal| refusal.code) {
            Ok(()) => "The connection to the server broke while the command ran",
            Err(RefusalCode::Locked) => {
                "The vault was locked while the command ran, which closed its connection"
            }
            Err(RefusalCode::Busy) => {
                "The operator changed a key or host while the command ran, which closed its connection"
            }
            Err(_) => "The session ended while the command ran, which closed its connection",
        };
        Refusal::new(RefusalCode::Interrupted, message)
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        self.permit.result.sent = self.sent_bytes.load(Ordering::Relaxed);
    }
}

impl ExecutionInput {
    pub(crate) async fn send_signal(&self, signal: Sig) {
        self.tracker.track_write(self.channel.signal(signal)).await;
    }

    /// Waits while the channel's flow-control window is full.
    pub(crate) async fn write(&self, mut bytes: Bytes) {
        // Write in chunks, so that the byte count is accurate if the execution ends midway.
        while !bytes.is_empty() {
            let chunk = bytes.split_to(bytes.len().min(32 << 10));
            let length = chunk.len() as u64;
            if let Some(Ok(())) = self.tracker.track_write(self.channel.data_bytes(chunk)).await {
                self.sent_bytes.fetch_add(length, Ordering::Relaxed);
            }
        }
    }
}

fn format_signal_name(signal: Sig) -> String {
    match signal {
        Sig::Custom(name) => {
            name.chars().filter(char::is_ascii_graphic).take(MAX_SIGNAL_NAME_CHARS).collect()
        }
        known => format!("{known:?}"),
    }
}
