//! Relays one SSH client channel to and from its execution.

use std::{sync::Arc, time::Duration};

use russh::{
    Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig,
    server::{Handle, Msg},
};
use sealpoint_redact::MarkerDetector;
use sealpoint_types::{Refusal, RefusalCode};

use crate::{
    client_context::{ClientContext, SessionProvider},
    end_of_write::EndOfWrite,
    execution::{self, Execution, ExecutionEvent, ExecutionInput, ExitInfo},
    launch::{LaunchRequest, Program, Terminal},
};

/// The exit status of a refusal, equal to the one that `ssh` uses for its own errors.
pub const REFUSAL_EXIT_STATUS: u8 = 255;
const STDERR_DATA_TYPE: u32 = 1;
/// Equal to the limit of OpenSSH's server.
const MAX_ENV_VARIABLES: usize = 128;
const MAX_EARLY_INPUT_BYTES: usize = 1 << 20;
const EARLY_INPUT_TIMEOUT: Duration = Duration::from_millis(100);

pub(crate) async fn relay_channel<P: SessionProvider>(
    context: Arc<ClientContext<P>>,
    channel: Channel<Msg>,
    client: Handle,
) {
    let (mut from_client, to_client) = channel.split();
    let Some((launch, input_ended)) = read_launch_request(&mut from_client).await else { return };
    let line_end = if launch.terminal.is_some() { "\r\n" } else { "\n" };
    let execute = async {
        let (policy, agent) = context.session_provider.get_session().await?;
        let mut permit = execution::authorize(
            policy,
            &agent,
            sealpoint_types::Channel::Ssh,
            &context.host,
            &launch,
            None,
            None,
        )
        .await?;
        let (mut detector, mut early_input) = (MarkerDetector::default(), Vec::new());
        // A command such as `cat > FILE` truncates its file at once, so a marker must be found before it starts.
        let may_write =
            !input_ended && launch.terminal.is_none() && matches!(launch.program, Program::Command(_));
        if may_write && permit.get_redactor().has_redacted_source() {
            early_input = read_early_input(&mut from_client, &mut detector)
                .await
                .map_err(|refusal| permit.record_failure(refusal))?;
        }
        let (mut execution, input) = Execution::start(permit, &launch).await?;
        if input_ended {
            let _ = input.channel.eof().await;
        }
        let exit = tokio::select! {
            refusal = forward_input(early_input, &mut from_client, &input, detector) => Err(refusal),
            exit = forward_output(&mut execution, &to_client, &context.end_of_write) => exit,
        };
        if let count @ 1.. = execution.count_redactions()
            && exit.is_ok()
        {
            let notice = format!("sp: stored secrets were redacted from this output ({count}){line_end}");
            let _ = to_client.extended_data_bytes(STDERR_DATA_TYPE, notice).await;
        }
        exit
    };
    // Send errors are ignored: they mean that the client has disconnected.
    match execute.await {
        Ok(ExitInfo { status: Some(status), .. }) => drop(to_client.exit_status(status).await),
        Ok(ExitInfo { signal: Some(name), .. }) => {
            let _ = client
                .exit_signal_request(to_client.id(), Sig::Custom(name), false, "".into(), "".into())
                .await;
        }
        Ok(ExitInfo { .. }) => {}
        Err(refusal) => {
            let _ = to_client.extended_data_bytes(STDERR_DATA_TYPE, format!("sp: {refusal}{line_end}")).await;
            let _ = to_client.exit_status(REFUSAL_EXIT_STATUS.into()).await;
        }
    }
    // EOF must follow the status: a client may close the channel on EOF, after which russh sends nothing.
    let _ = (to_client.eof().await, to_client.close().await);
}

/// Returns the client's request, and whether it has already sent EOF.
async fn read_launch_request(from_client: &mut ChannelReadHalf) -> Option<(LaunchRequest, bool)> {
    let (mut launch, mut input_ended) = (LaunchRequest::default(), false);
    launch.program = loop {
        match from_client.wait().await? {
            ChannelMsg::RequestShell { .. } => break Program::Shell,
            ChannelMsg::Exec { command, .. } => break Program::Command(command),
            ChannelMsg::RequestSubsystem { name, .. } => break Program::Subsystem(name),
            ChannelMsg::RequestPty {
                term,
                col_width,
                row_height,
                pix_width,
                pix_height,
                terminal_modes,
                ..
            } => {
                let size = [col_width, row_height, pix_width, pix_height];
                launch.terminal = Some(Terminal { name: term, size, modes: terminal_modes });
            }
            ChannelMsg::SetEnv { variable_name, variable_value, .. }
                if launch.variables.len() < MAX_ENV_VARIABLES =>
            {
                launch.variables.push((variable_name, variable_value));
            }
            ChannelMsg::Eof => input_ended = true,
            _ => {}
        }
    };
    Some((launch, input_ended))
}

/// Reads the input that the client sends without waiting for output, and refuses it if it contains a marker.
async fn read_early_input(
    from_client: &mut ChannelReadHalf,
    detector: &mut MarkerDetector,
) -> Result<Vec<ChannelMsg>, Refusal> {
    let (deadline, mut messages, mut byte_count) =
        (tokio::time::Instant::now() + EARLY_INPUT_TIMEOUT, Vec::new(), 0);
    while byte_count < MAX_EARLY_INPUT_BYTES
        && !matches!(messages.last(), Some(ChannelMsg::Eof))
        && let Ok(Some(message)) = tokio::time::timeout_at(deadline, from_client.wait()).await
    {
        if let ChannelMsg::Data { data } = &message {
            byte_count += data.len();
            if detector.detect_marker(data) {
                return Err(RefusalCode::Redacted.into());
            }
        }
        messages.push(message);
    }
    Ok(messages)
}

/// Forwards only these messages: a second command on the same channel would bypass authorization.
/// Returns the reason why forwarding ended.
async fn forward_input(
    checked_input: Vec<ChannelMsg>,
    from_client: &mut ChannelReadHalf,
    input: &ExecutionInput,
    mut detector: MarkerDetector,
) -> Refusal {
    let mut checked_input = checked_input.into_iter();
    loop {
        let message = match checked_input.next() {
            Some(message) => message,
            None => match from_client.wait().await {
                Some(ChannelMsg::Data { data }) if detector.detect_marker(&data) => {
                    let message = "The input contains a redaction marker, which would overwrite the real value. \
                        The command was stopped before it read the marker: check the file that it was writing.";
                    return Refusal { code: RefusalCode::Redacted, message: message.into() };
                }
                Some(message) => message,
                None => return RefusalCode::Interrupted.into(),
            },
        };
        match message {
            ChannelMsg::Data { data } => input.write(data).await,
            ChannelMsg::Eof => drop(input.channel.eof().await),
            ChannelMsg::Signal { signal } => input.send_signal(signal).await,
            ChannelMsg::WindowChange { col_width, row_height, pix_width, pix_height } => {
                let _ = input.channel.window_change(col_width, row_height, pix_width, pix_height).await;
            }
            _ => {}
        }
    }
}

async fn forward_output(
    execution: &mut Execution,
    to_client: &ChannelWriteHalf<Msg>,
    end_of_write: &EndOfWrite,
) -> Result<ExitInfo, Refusal> {
    loop {
        let result = match execution.next_event().await? {
            // Dropping the execution closes the remote command's pipe.
            ExecutionEvent::Stdout(_) if end_of_write.is_pipe_broken() => {
                return Ok(ExitInfo { status: None, signal: Some("PIPE".into()) });
            }
            ExecutionEvent::Stdout(bytes) => execution.run_until_revoked(to_client.data_bytes(bytes)).await?,
            ExecutionEvent::Stderr(bytes) => {
                execution.run_until_revoked(to_client.extended_data_bytes(STDERR_DATA_TYPE, bytes)).await?
            }
            ExecutionEvent::End(exit) => return Ok(exit),
        };
        result.map_err(|_| RefusalCode::Interrupted)?;
    }
}
