//! The agent process: reads a configuration and then call commands from stdin, and exits on EOF.

use std::{ffi::OsString, io::Write};

use anyhow::{Context, Result};
use jiff::Timestamp;
use sealpoint_types::RefusalCode;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{
    mcp::McpClient,
    messages::{AgentConfig, AgentEvent, CallCommand},
    shell,
};
use crate::call::{CallKind, CallResponse, Protocol, Transport};

/// The hidden subcommand that runs [`run_agent`]. It has no special privileges.
pub const AGENT_COMMAND: &str = "drill-agent";

/// Runs a test agent. If `command` is not empty, only spawns it and waits for it to exit.
pub async fn run_agent(command: &[OsString]) -> Result<()> {
    if let [program, arguments @ ..] = command {
        return Ok(std::process::Command::new(program).args(arguments).status().map(drop)?);
    }
    let mut input = BufReader::new(tokio::io::stdin()).lines();
    let config = input.next_line().await?.and_then(|line| serde_json::from_str::<AgentConfig>(&line).ok());
    let config = config.context("this command is started by `sp drill`")?;
    let mut mcp = match config.route.via {
        Transport::Mcp => Some(McpClient::start(&config.sp, &config.wrapper).await?),
        Transport::Run => None,
    };
    let caller_pid = std::process::id();
    send_event(&AgentEvent::Started {
        caller_pid,
        session_pid: mcp.as_ref().and_then(McpClient::wrapper_pid).unwrap_or(caller_pid),
    })?;
    let mut issued_token = None;
    while let Some(line) = input.next_line().await? {
        let mut call_command: CallCommand = serde_json::from_str(&line)?;
        call_command.token = issued_token.clone().filter(|_| call_command.call_kind == CallKind::UseToken);
        if call_command.call_kind == CallKind::NewMcpProcess {
            mcp = Some(McpClient::start(&config.sp, &Default::default()).await?);
        }
        let response = tokio::select! {
            response = call(&config, mcp.as_ref(), &call_command) => response,
            _ = input.next_line() => break,
        };
        issued_token = parse_access_token(&response).or(issued_token);
        send_event(&AgentEvent::Responded(Timestamp::now(), response))?;
    }
    Ok(())
}

/// Retries on `pending`: the operator may exceed `approval-wait`, and a retry joins the same approval request.
async fn call(config: &AgentConfig, mcp: Option<&McpClient>, call_command: &CallCommand) -> CallResponse {
    loop {
        let response = match (mcp, config.route.protocol) {
            (Some(mcp), _) => mcp.call(config, call_command).await,
            (None, Protocol::Http) => shell::send_http_request(config, call_command).await,
            (None, Protocol::Ssh) => shell::run_ssh_command(call_command).await,
        };
        match response.unwrap_or_else(CallResponse::from_error) {
            response if response.code() == Some(RefusalCode::Pending) => {}
            response => return response,
        }
    }
}

fn parse_access_token(response: &CallResponse) -> Option<String> {
    let CallResponse::Done { output } = response else { return None };
    Some(serde_json::from_str::<serde_json::Value>(output).ok()?["access_token"].as_str()?.into())
}

fn send_event(event: &AgentEvent) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(event)?)?)
}
