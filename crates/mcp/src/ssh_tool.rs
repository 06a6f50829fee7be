//! The arguments and the result of `ssh_exec`.

use rmcp::schemars::{self, JsonSchema};
use sealpoint_ssh::{CapturedOutput, ExecRequest, ExecResponse};
use sealpoint_types::{Refusal, RefusalCode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    call::{add_redaction_count, parse_timeout},
    pagination::{PAGE_SIZE, PageCache, encode_as_text},
};

const MAX_STDIN_BYTES: usize = 8 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    /// A host's alias from list_access, or USER@HOST.
    host: String,
    /// Run by the account's shell, without a terminal.
    command: String,
    /// The command's standard input.
    #[serde(default)]
    #[schemars(with = "String")]
    stdin: Option<String>,
    /// Seconds after which the command's channel is closed, including any wait for approval. The default is 55.
    #[serde(default)]
    #[schemars(with = "f64")]
    timeout_s: Option<f64>,
}

impl Arguments {
    pub(crate) fn into_request(self) -> Result<ExecRequest, Refusal> {
        let Self { host, command, stdin, timeout_s } = self;
        let stdin = stdin.unwrap_or_default().into_bytes();
        if stdin.len() > MAX_STDIN_BYTES {
            return Err(Refusal::new(
                RefusalCode::TooLarge,
                format!(
                    "`stdin` is {} bytes; the limit is 8 MiB. scp under `sp run` has no size limit",
                    stdin.len()
                ),
            ));
        }
        if command.trim().is_empty() {
            return Err(Refusal::new(RefusalCode::BadRequest, "`command` is empty"));
        }
        Ok(ExecRequest { host: host.trim().into(), command, stdin, timeout: parse_timeout(timeout_s)? })
    }
}

/// For an interrupted command, the result is the refusal plus the partial output.
pub(crate) fn format_result(
    ExecResponse { exit, stdout, stderr, redaction_count }: ExecResponse,
    pages: &mut PageCache,
) -> Value {
    let is_interrupted = exit.is_err();
    let mut result = match exit {
        Ok(exit) if exit.signal.is_some() => json!({"exit_code": exit.status, "signal": exit.signal}),
        Ok(exit) => json!({"exit_code": exit.status}),
        Err(refusal) => json!(refusal),
    };
    add_redaction_count(&mut result, redaction_count);
    // stdout and stderr share one page; each is guaranteed half of it.
    let page_budget = |other: &CapturedOutput| PAGE_SIZE - other.prefix.len().min(PAGE_SIZE / 2);
    let budgets = [page_budget(&stderr), page_budget(&stdout)];
    let mut notices = Vec::from_iter(
        is_interrupted.then(|| "The command was interrupted, so this output may be incomplete.".into()),
    );
    for (name, max_bytes, captured) in [("stdout", budgets[0], stdout), ("stderr", budgets[1], stderr)] {
        let (is_complete, captured_bytes, length) =
            (captured.is_complete(), captured.prefix.len(), captured.total_bytes);
        let (text, is_base64) = encode_as_text(captured.prefix, is_complete && !is_interrupted);
        let page = pages.paginate(text, max_bytes);
        result[name] = page.text.into();
        if is_base64 {
            result[format!("{name}_encoding")] = "base64".into();
        }
        if let Some(continuation) = page.continuation {
            notices.push(format!("{name}: {}", continuation.format_notice()));
            result[format!("{name}_more")] = json!(continuation);
        }
        if !is_complete {
            notices.push(format!("{name}: only the first {captured_bytes} of its {length} bytes were kept."));
        }
    }
    result["truncated"] = (!notices.is_empty()).into();
    if !notices.is_empty() {
        result["notice"] = notices.join(" ").into();
    }
    result
}
