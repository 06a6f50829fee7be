//! Test agents: separate processes that use the same channels as real agents.

mod mcp;
mod messages;
mod process;
mod shell;

use std::{ffi::OsString, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use messages::{AgentConfig, AgentEvent, CallCommand};
pub use process::{AGENT_COMMAND, run_agent};
use sealpoint_client::StateDirectory;
use sealpoint_platform::Process;
use sealpoint_types::Origin;
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, Command},
    sync::mpsc,
    time::timeout,
};

use crate::{
    call::{AttemptId, CallKind, CallResponse, Route, Transport},
    timeouts::OPERATION_TIMEOUT,
};

/// A signed executable on both Linux and macOS that can spawn a command and wait for it.
pub(crate) const SIGNED_PROGRAM: &str = "/usr/bin/find";

/// The executable that an agent's approval requests identify.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Program {
    Drill,
    /// A wrapper that delegates the calls: to its child under `sp run`, to its parent with MCP.
    Wrapped,
    /// Like `Wrapped`, with [`SIGNED_PROGRAM`] as the wrapper.
    Signed,
    /// Like `Wrapped`, with an unsigned wrapper that has the file name of [`SIGNED_PROGRAM`].
    Lookalike,
}

pub(crate) struct Agent {
    pub(crate) route: Route,
    /// The process that approval requests must identify; `None` if `sp run` refused to start it.
    pub(crate) process: Option<Process>,
    /// The PID of the process that makes the calls.
    caller_pid: Option<u32>,
    child: Child,
    stdin: ChildStdin,
    events: mpsc::UnboundedReceiver<AgentEvent>,
}

impl Agent {
    pub(crate) async fn start(
        route: Route,
        program: Program,
        state_directory: &StateDirectory,
        server_origin: Origin,
        temp_directory: &Path,
        has_sandbox: bool,
    ) -> Result<Self> {
        let sp = std::env::current_exe()?;
        let [before, after] = program.build_wrapper(&sp, temp_directory)?;
        let mut command = Command::new(&sp);
        let mut config = AgentConfig { route, server_origin, sp: sp.clone(), wrapper: Default::default() };
        if route.via == Transport::Run {
            command.arg("run").args(
                CallKind::ONE_PER_KEY
                    .map(|call_kind| format!("--key={}", call_kind.key_name(route.protocol))),
            );
            // A sandbox would kill the child that has to outlive its wrapper.
            command.args((!has_sandbox || program == Program::Wrapped).then_some("--no-sandbox"));
            command.arg("--").args(before).arg(&sp).arg(AGENT_COMMAND).args(after);
        } else {
            command.arg(AGENT_COMMAND);
            config.wrapper = [before, after];
        }
        command
            .env_clear()
            .env("SP_HOME", state_directory.path())
            .env("HOME", temp_directory)
            .env("TMPDIR", temp_directory);
        // A separate process group keeps Ctrl-C from the agent, so that the drill controls the shutdown.
        command.env("PATH", "/usr/bin:/bin").current_dir(temp_directory).process_group(0).kill_on_drop(true);
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn())
            .context("cannot start an agent")?;
        let stdin = child.stdin.take().context("the agent has no input")?;
        let events = forward_events(&mut child).context("the agent has no output")?;
        let mut agent = Self { route, process: None, caller_pid: None, child, stdin, events };
        agent.send(&config).await?;
        Ok(agent)
    }

    /// Waits until the agent is ready or has exited. After an exit, [`Self::try_receive_response`] has the error.
    pub(crate) async fn wait_until_started(&mut self, program: Program) -> Result<()> {
        match timeout(OPERATION_TIMEOUT, self.events.recv())
            .await
            .with_context(|| format!("agent start timed out after {OPERATION_TIMEOUT:?}"))?
        {
            Some(AgentEvent::Started { caller_pid, session_pid }) => {
                let process = Process::open(session_pid)?;
                let is_child = program != Program::Drill && self.route.via == Transport::Run;
                (self.caller_pid, self.process) =
                    (Some(caller_pid), Some(if is_child { process.parent()? } else { process }));
            }
            Some(final_event) => {
                let (sender, events) = mpsc::unbounded_channel();
                let _ = sender.send(final_event);
                self.events = events;
            }
            None => {}
        }
        Ok(())
    }

    pub(crate) async fn call(&mut self, id: AttemptId, call_kind: CallKind) -> Result<()> {
        if call_kind == CallKind::NewMcpProcess {
            self.process = self.caller_pid.map(Process::open).transpose()?;
        }
        self.send(&CallCommand { id, call_kind, token: None }).await
    }

    /// The response to the last call and the agent's timestamp for it, if available.
    pub(crate) fn try_receive_response(&mut self) -> Option<(Timestamp, CallResponse)> {
        match self.events.try_recv() {
            Ok(AgentEvent::Responded(time, response)) => Some((time, response)),
            Err(mpsc::error::TryRecvError::Disconnected) => {
                Some((Timestamp::now(), CallResponse::AgentExited))
            }
            _ => None,
        }
    }

    /// Kills only the process that the approval request identifies.
    pub(crate) async fn kill(&mut self) -> Result<()> {
        let process = self.process.as_ref().context("the agent never started")?;
        process.kill()?;
        timeout(OPERATION_TIMEOUT, process.wait_for_exit()).await?;
        if self.route.via == Transport::Run {
            timeout(OPERATION_TIMEOUT, self.child.wait()).await.with_context(|| {
                format!("`sp run` did not exit within {OPERATION_TIMEOUT:?} of its command")
            })??;
        }
        Ok(())
    }

    /// Closes the agent's stdin and waits for all its processes to exit.
    pub(crate) async fn stop(self) -> Result<()> {
        let Self { mut child, stdin, mut events, process, .. } = self;
        drop(stdin);
        let wait_for_exit = async {
            while events.recv().await.is_some() {}
            child.wait().await
        };
        let has_exited = timeout(OPERATION_TIMEOUT, wait_for_exit).await.is_ok();
        if let Some(process) = process.filter(|_| !has_exited) {
            process.kill()?;
        }
        ensure!(has_exited, "agent exit timed out after {OPERATION_TIMEOUT:?}");
        Ok(())
    }

    async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        // A write error means that the agent exited, which its response reports.
        let _ = self.stdin.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await;
        Ok(())
    }
}

impl Program {
    /// The arguments before and after a command that make this program its wrapper.
    fn build_wrapper(self, sp: &Path, temp_directory: &Path) -> Result<[Vec<OsString>; 2]> {
        let wrap_with_sp = |path: &Path| [vec![path.into(), AGENT_COMMAND.into(), "--".into()], vec![]];
        Ok(match self {
            Self::Drill => Default::default(),
            Self::Wrapped => wrap_with_sp(sp),
            Self::Signed => {
                [[SIGNED_PROGRAM, "/", "-maxdepth", "0", "-exec"].map(Into::into).into(), vec![";".into()]]
            }
            Self::Lookalike => {
                let lookalike =
                    temp_directory.join(Path::new(SIGNED_PROGRAM).file_name().unwrap_or_default());
                if !lookalike.exists() {
                    std::fs::copy(sp, &lookalike).context("cannot copy `sp` to the temporary directory")?;
                }
                wrap_with_sp(&lookalike)
            }
        })
    }
}

/// The channel closes when the last process holding the agent's stderr exits.
fn forward_events(child: &mut Child) -> Option<mpsc::UnboundedReceiver<AgentEvent>> {
    let (mut lines, mut stderr) = (BufReader::new(child.stdout.take()?).lines(), child.stderr.take()?);
    let (sender, events) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Ok(Some(line)) = lines.next_line().await {
            let _ = serde_json::from_str(&line).map(|event| sender.send(event));
        }
        let mut text = String::new();
        if stderr.read_to_string(&mut text).await.is_ok_and(|length| length > 0) {
            let response =
                CallResponse::parse_refusal(&text).unwrap_or_else(|| CallResponse::from_error(text.trim()));
            let _ = sender.send(AgentEvent::Responded(Timestamp::now(), response));
        }
    });
    Some(events)
}
