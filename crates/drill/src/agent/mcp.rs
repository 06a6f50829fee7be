//! The agent as an MCP client of `sp mcp`.

use std::{ffi::OsString, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use rmcp::{RoleClient, ServiceExt, model::CallToolRequestParams, service::RunningService};
use sealpoint_types::Refusal;
use serde_json::json;
use tokio::process::Command;

use super::messages::{AgentConfig, CallCommand};
use crate::call::{CallResponse, Protocol};

pub(super) struct McpClient {
    client: RunningService<RoleClient, ()>,
    wrapper_pid: Option<u32>,
}

impl McpClient {
    pub(super) async fn start(sp: &Path, [before, after]: &[Vec<OsString>; 2]) -> Result<Self> {
        let command_line = [&before[..], &[sp.into(), "mcp".into()], after].concat();
        let mut child = Command::new(&command_line[0])
            .args(&command_line[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let pipes = child.stdout.take().zip(child.stdin.take()).context("`sp mcp` has no pipes")?;
        Ok(Self { client: ().serve(pipes).await?, wrapper_pid: child.id().filter(|_| !before.is_empty()) })
    }

    /// The PID of the wrapper process between the agent and `sp mcp`, if any.
    pub(super) fn wrapper_pid(&self) -> Option<u32> {
        self.wrapper_pid
    }

    pub(super) async fn call(
        &self,
        config: &AgentConfig,
        &CallCommand { id, call_kind, ref token }: &CallCommand,
    ) -> Result<CallResponse> {
        let (tool, mut arguments, (status_field, success_value), output_field) = match config.route.protocol {
            Protocol::Http => {
                let url = format!("https://{}{}", config.server_origin, call_kind.build_path(id));
                ("http_request", json!({"method": "POST", "url": url}), ("status", 200), "body")
            }
            Protocol::Ssh => {
                let arguments = json!({"host": call_kind.key_name(Protocol::Ssh), "command": call_kind.build_command(id)});
                ("ssh_exec", arguments, ("exit_code", 0), "stdout")
            }
        };
        if let Some(token) = token {
            arguments["headers"] = json!({"Authorization": format!("Bearer {token}")});
        }
        // Allows time for the operator to restore the network.
        arguments["timeout_s"] = 600.into();
        let request = CallToolRequestParams::new(tool).with_arguments(serde_json::from_value(arguments)?);
        let result = self.client.call_tool(request).await?;
        let content = result.structured_content.context("the result has no structured content")?;
        if result.is_error == Some(true) {
            return Ok(serde_json::from_value::<Refusal>(content)?.into());
        }
        ensure!(
            content[status_field] == success_value,
            "{tool} returned {status_field} {}, expected {success_value}",
            content[status_field]
        );
        Ok(CallResponse::Done { output: content[output_field].as_str().unwrap_or_default().into() })
    }
}
