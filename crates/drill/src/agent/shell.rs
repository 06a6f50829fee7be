//! The agent under `sp run`: built-in clients that use the same channels as `curl` and `ssh`.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use russh::{ChannelMsg, client, keys::PublicKeyOrCertificate};
use sealpoint_client::StateDirectory;
use sealpoint_connector::ProxySelector;
use sealpoint_launcher::ssh::open_ssh_connection;
use sealpoint_types::Refusal;
use tokio::net::UnixStream;

use super::messages::{AgentConfig, CallCommand};
use crate::{
    call::{CallResponse, Protocol},
    https,
    keys::TestKeys,
};

/// Takes the proxy, the root certificates and the placeholder from the environment.
pub(super) async fn send_http_request(
    config: &AgentConfig,
    &CallCommand { id, call_kind, ref token }: &CallCommand,
) -> Result<CallResponse> {
    let (roots, placeholder) =
        (fs::read(env::var("SSL_CERT_FILE")?)?, env::var(TestKeys::variable_name(call_kind))?);
    let stream = https::connect(&config.server_origin, &ProxySelector::from_environment(), &roots).await?;
    let bearer = token.as_ref().unwrap_or(&placeholder);
    let response =
        https::post(stream, &config.server_origin, &call_kind.build_path(id), bearer, Vec::new()).await?;
    if response.headers().contains_key("sealpoint-refusal") {
        return Ok(serde_json::from_slice::<Refusal>(response.body())?.into());
    }
    ensure!(response.status().is_success(), "the HTTP status was {}", response.status());
    Ok(CallResponse::Done { output: String::from_utf8_lossy(response.body()).into() })
}

/// Runs SSH over the socket that `sp run` would pass to OpenSSH.
pub(super) async fn run_ssh_command(
    &CallCommand { id, call_kind, .. }: &CallCommand,
) -> Result<CallResponse> {
    let stream =
        match open_ssh_connection(&StateDirectory::from_environment()?, &call_kind.key_name(Protocol::Ssh))
            .await
        {
            Ok(stream) => UnixStream::from_std(stream)?,
            Err(refusal) => return Ok(refusal.into()),
        };
    let mut connection = client::connect_stream(Default::default(), stream, GatewayHandler).await?;
    ensure!(
        connection.authenticate_none(call_kind.account()).await?.success(),
        "the gateway refused the login"
    );
    let mut channel = connection.channel_open_session().await?;
    channel.exec(true, call_kind.build_command(id)).await?;
    let (mut output, mut stderr, mut status) = (String::new(), String::new(), None);
    while let Some(message) = channel.wait().await {
        match message {
            ChannelMsg::Data { data } => output += &String::from_utf8_lossy(&data),
            ChannelMsg::ExtendedData { data, .. } => stderr += &String::from_utf8_lossy(&data),
            ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
            _ => {}
        }
    }
    match status.context("the command ended with no exit status")? {
        0 => Ok(CallResponse::Done { output }),
        status => CallResponse::parse_refusal(&stderr)
            .with_context(|| format!("the exit status was {status}: {stderr}")),
    }
}

/// Accepts any host key: the peer is the gateway, on a socket pair.
struct GatewayHandler;

impl client::Handler for GatewayHandler {
    type Error = russh::Error;

    async fn check_server_key(&mut self, _: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        Ok(true)
    }
}
