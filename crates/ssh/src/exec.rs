//! A command with buffered input and output, for MCP's `ssh_exec`.

use std::{future::pending, sync::Arc, time::Duration};

use sealpoint_crypto::base64;
use sealpoint_policy::{Agent, PolicyEngine};
use sealpoint_types::{Channel, Refusal, RefusalCode};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{
    execution::{self, Execution, ExecutionEvent, ExitInfo},
    launch::{LaunchRequest, Program},
};

/// Per stream. Further output is counted and discarded, so that a verbose command still finishes.
const MAX_CAPTURED_BYTES: usize = 4 << 20;
/// Total output at which the command is terminated.
const MAX_OUTPUT_BYTES: u64 = 256 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct ExecRequest {
    /// An alias, or `[USER@]HOST[:PORT]`.
    pub host: String,
    pub command: String,
    #[serde(with = "base64")]
    pub stdin: Vec<u8>,
    /// Covers the whole call, including the wait for an approval.
    pub timeout: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExecResponse {
    /// An interrupted command has an error here, and keeps its partial output.
    pub exit: Result<ExitInfo, Refusal>,
    pub stdout: CapturedOutput,
    pub stderr: CapturedOutput,
    pub redaction_count: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CapturedOutput {
    #[serde(with = "base64")]
    pub prefix: Vec<u8>,
    pub total_bytes: u64,
}

impl ExecRequest {
    /// Dropping the future cancels the call, or resets the connection if the command has started.
    pub async fn perform(self, policy: &PolicyEngine, agent: &Arc<Agent>) -> Result<ExecResponse, Refusal> {
        let Self { host, command, stdin, timeout } = self;
        let launch = LaunchRequest::new(Program::Command(command.into()));
        let (deadline, seconds) = (Instant::now() + timeout, timeout.as_secs_f32());
        let permit =
            execution::authorize(policy, agent, Channel::Mcp, &host, &launch, Some(&stdin), Some(deadline))
                .await?;

        let (mut execution, input) =
            timeout_at(deadline, Execution::start(permit, &launch)).await.map_err(|_| {
                Refusal::new(RefusalCode::UpstreamFailed, format!("The login timed out after {seconds} s"))
            })??;
        let (mut stdout, mut stderr) = (CapturedOutput::default(), CapturedOutput::default());
        let write_stdin = async {
            input.write(stdin.into()).await;
            let _ = input.channel.eof().await;
            pending().await
        };
        let read_output = async {
            while stdout.total_bytes + stderr.total_bytes < MAX_OUTPUT_BYTES {
                match execution.next_event().await {
                    Ok(ExecutionEvent::Stdout(bytes)) => stdout.push(&bytes),
                    Ok(ExecutionEvent::Stderr(bytes)) => stderr.push(&bytes),
                    Ok(ExecutionEvent::End(exit)) => return Ok(Ok(exit)),
                    Err(refusal) => return Ok(Err(refusal)),
                }
            }
            Err("The command's output exceeded 256 MiB".to_owned())
        };
        let result = tokio::select! {
            biased;
            () = sleep_until(deadline) => Err(format!("The command timed out after {seconds} s (`timeout_s`)")),
            never = write_stdin => never,
            result = read_output => result,
        };
        let redaction_count = execution.count_redactions();
        let exit = match result {
            Ok(exit) => exit,
            Err(reason) => {
                execution.terminate(&input).await;
                Err(Refusal::new(RefusalCode::Interrupted, format!("{reason}, so its channel was closed")))
            }
        };
        Ok(ExecResponse { exit, stdout, stderr, redaction_count })
    }
}

impl CapturedOutput {
    /// False if some output was discarded.
    pub fn is_complete(&self) -> bool {
        self.prefix.len() as u64 == self.total_bytes
    }

    fn push(&mut self, bytes: &[u8]) {
        self.prefix.extend_from_slice(&bytes[..bytes.len().min(MAX_CAPTURED_BYTES - self.prefix.len())]);
        self.total_bytes += bytes.len() as u64;
    }
}
