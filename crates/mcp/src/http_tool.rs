//! The arguments and the result of `http_request`.

use std::collections::BTreeMap;

use rmcp::schemars::{self, JsonSchema};
use sealpoint_http::{FetchRequest, FetchResponse};
use sealpoint_types::{Refusal, RefusalCode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    call::{add_redaction_count, parse_timeout},
    pagination::{Continuation, PAGE_SIZE, PageCache, encode_as_text},
};

const MAX_BODY_BYTES: usize = 8 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    /// GET, POST, PUT, PATCH, DELETE or another HTTP method.
    method: String,
    /// The full URL. Its host selects the key.
    url: String,
    /// Request headers. Omit the credential: the gateway adds it.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    headers: Option<BTreeMap<String, Value>>,
    /// The request body, as text. JSON is sent as application/json unless a Content-Type is given.
    #[serde(default)]
    #[schemars(with = "String")]
    body: Value,
    /// The name of the key to use, when several match the host.
    #[serde(default)]
    #[schemars(with = "String")]
    key: Option<String>,
    /// Timeout of the whole call in seconds, including any wait for approval. The default is 55.
    #[serde(default)]
    #[schemars(with = "f64")]
    timeout_s: Option<f64>,
}

impl Arguments {
    pub(crate) fn into_request(self) -> Result<FetchRequest, Refusal> {
        // Models often pass a JSON object or a number where the schema requires a string.
        let stringify = |value: Value| match value {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        };
        let body = stringify(self.body);
        if body.len() > MAX_BODY_BYTES {
            let message =
                format!("`body` is {} bytes; the limit is 8 MiB. `sp run` has no size limit", body.len());
            return Err(Refusal::new(RefusalCode::TooLarge, message));
        }
        let mut headers: Vec<_> =
            self.headers.into_iter().flatten().map(|(name, value)| (name, stringify(value))).collect();
        let is_json = body.trim_start().starts_with(['{', '['])
            && serde_json::from_str::<serde::de::IgnoredAny>(&body).is_ok();
        if is_json && !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            headers.push(("content-type".into(), "application/json".into()));
        }
        let key = self.key.filter(|key| !key.is_empty());
        Ok(FetchRequest {
            method: self.method,
            url: self.url,
            headers,
            body: body.into(),
            key,
            timeout: parse_timeout(self.timeout_s)?,
        })
    }
}

pub(crate) fn format_result(response: FetchResponse, pages: &mut PageCache) -> Value {
    let FetchResponse { status, headers, body, is_complete, redaction_count } = response;
    let (text, is_base64) = encode_as_text(body, is_complete);
    let page = pages.paginate(text, PAGE_SIZE);
    let truncated = !is_complete || page.continuation.is_some();
    let mut result = json!({"status": status, "headers": headers, "body": page.text, "truncated": truncated});
    add_redaction_count(&mut result, redaction_count);
    if is_base64 {
        result["body_encoding"] = "base64".into();
    }
    let truncation_notice = (!is_complete)
        .then(|| "The response exceeded 8 MiB or the timeout; the remainder was not read.".to_owned());
    let notices: Vec<_> =
        page.continuation.iter().map(Continuation::format_notice).chain(truncation_notice).collect();
    if !notices.is_empty() {
        result["notice"] = notices.join(" ").into();
    }
    if let Some(continuation) = page.continuation {
        result["more"] = json!(continuation);
    }
    result
}
