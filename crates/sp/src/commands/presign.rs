//! `sp presign`: an agent's request for an AWS signature that works outside the gateway.

use std::{env, time::Duration};

use anyhow::{Result, bail};
use data_encoding::BASE64URL_NOPAD;
use jiff::Timestamp;
use sealpoint_client::{Error, McpBackend};
use sealpoint_http::PresignRequest;
use sealpoint_launcher::aws_shim::EKS_TOKEN_PREFIX;
use sealpoint_mcp::{Backend, ToolCall, ToolResponse};
use serde_json::{Value, json};

use crate::{context::Context, output};

/// A minute less than EKS accepts a token for, so that kubectl renews it in time.
const EKS_RENEWAL_INTERVAL: Duration = Duration::from_mins(14);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An https:// URL, or the output of `aws s3 presign`
    url: String,
    /// How long the URL works, up to 7d
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = sealpoint_vault::parse_duration)]
    expires: Duration,
    /// The HTTP method that the URL allows
    #[arg(long, default_value = "GET")]
    method: String,
    /// The key to sign with [default: that of the placeholder in URL or in AWS_ACCESS_KEY_ID]
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Print a kubectl credential for this cluster. URL is then the STS endpoint of its region
    #[arg(long, value_name = "NAME", conflicts_with_all = ["expires", "method"])]
    eks_cluster: Option<String>,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let Args { url, expires: lifetime, method, key, eks_cluster } = args;
    let (is_for_eks, placeholder) = (eks_cluster.is_some(), env::var("AWS_ACCESS_KEY_ID").ok());
    let call = ToolCall::Presign(PresignRequest { method, url, lifetime, key, placeholder, eks_cluster });
    let backend = McpBackend::new(context.find_state_directory()?);
    let response = backend.call(call, Some("sp presign".into())).await.map_err(Error::from)?;
    let ToolResponse::Presigned { url } = response else { bail!("the gateway's response has no URL") };
    if is_for_eks {
        output::print_json(&build_exec_credential(&url));
    } else {
        context.print_result(&url, json!({"url": url}));
    }
    Ok(())
}

/// kubectl requires the API version that it names in `KUBERNETES_EXEC_INFO`.
fn build_exec_credential(url: &str) -> Value {
    let exec_info =
        env::var("KUBERNETES_EXEC_INFO").ok().and_then(|text| serde_json::from_str::<Value>(&text).ok());
    let api_version = exec_info.as_ref().and_then(|info| info["apiVersion"].as_str());
    json!({
        "kind": "ExecCredential",
        "apiVersion": api_version.unwrap_or("client.authentication.k8s.io/v1beta1"),
        "status": {
            "token": format!("{EKS_TOKEN_PREFIX}{}", BASE64URL_NOPAD.encode(url.as_bytes())),
            "expirationTimestamp": format!("{:.0}", Timestamp::now() + EKS_RENEWAL_INTERVAL),
        },
    })
}
