//! Matches a request against the operations that its service's preset lists.
//!
//! A read must match exactly. An operation that creates access matches in any spelling that a server could accept.

use http::{Method, header::CONTENT_ENCODING, request::Parts};
use percent_encoding::percent_decode;
use sealpoint_credentials::presets::Preset;
use sealpoint_types::Refusal;

use super::path::{decode_fully, trim_segment};
use crate::request_body::RequestBody;

const GRAPHQL_PATHS: [&str; 2] = ["/graphql", "/graphql/v2"];

/// `base_path` is the binding's path, below which a self-hosted service may be mounted.
pub(super) fn is_listed_read(service: &Preset, head: &Parts, base_path: &str) -> bool {
    let path = head.uri.path();
    let is_match = |pattern: &str, path: &str| {
        pattern.split('/').count() == path.split('/').count()
            && pattern
                .split('/')
                .zip(path.split('/'))
                .all(|(pattern, segment)| matches_exactly(pattern, segment))
    };
    (head.method == Method::POST || service.ignores_method && head.method == Method::GET)
        && service.reads.iter().any(|pattern| {
            is_match(pattern, path)
                || path.strip_prefix(base_path).is_some_and(|path| is_match(pattern, path))
        })
}

pub(super) fn creates_access(service: &Preset, head: &Parts, is_method_ambiguous: bool) -> bool {
    let method = head.method.as_str().to_ascii_uppercase();
    // A form field `_method` can turn a POST into any other method.
    let is_any_method = is_method_ambiguous || service.ignores_method || method == "POST";
    let method = if method == "HEAD" { "GET" } else { &method };
    let mut patterns = (service.creates_access.iter())
        .filter_map(|operation| operation.split_once(' '))
        .filter(|(listed_method, _)| is_any_method || *listed_method == method)
        .map(|(_, pattern)| pattern)
        .peekable();
    if patterns.peek().is_none() {
        return false;
    }
    let interpretations = list_interpretations(head.uri.path());
    patterns.any(|pattern| interpretations.iter().any(|segments| ends_with_pattern(segments, pattern)))
}

/// Whether a GraphQL request names a mutation that creates access, or is encoded so that it could.
pub(super) async fn names_access_mutation(
    service: &Preset,
    head: &Parts,
    body: &mut RequestBody,
) -> Result<bool, Refusal> {
    let is_endpoint =
        |segments: &Vec<String>| GRAPHQL_PATHS.iter().any(|path| ends_with_pattern(segments, path));
    if service.creates_access_mutations.is_empty()
        || !list_interpretations(head.uri.path()).iter().any(is_endpoint)
    {
        return Ok(false);
    }
    let (body, is_complete) = body.peek().await?;
    // Dropping the zero bytes turns ASCII in UTF-16 or UTF-32 into ASCII.
    let mut bytes = [head.uri.query().unwrap_or("").as_bytes(), b"\n", body].concat();
    bytes.retain(|byte| *byte != 0);
    let texts = [String::from_utf8_lossy(&bytes).to_ascii_lowercase(), decode_text(&bytes)]
        .map(|text| decode_json_escapes(&text));
    let is_opaque = !is_complete
        || head.headers.contains_key(CONTENT_ENCODING)
        || texts[0].contains("content-transfer-encoding");
    let mut names = service.creates_access_mutations.iter().map(|name| name.to_ascii_lowercase());
    Ok(is_opaque || names.any(|name| texts.iter().any(|text| text.contains(&name))))
}

/// A leading `*` in `pattern` matches any text that no server could take for a delimiter.
fn matches_exactly(pattern: &str, segment: &str) -> bool {
    pattern.strip_prefix('*').map_or(pattern == segment, |suffix| {
        segment.strip_suffix(suffix).is_some_and(|name| {
            !name.is_empty() && !percent_decode(name.as_bytes()).any(|byte| b"/\\;:?#%\0".contains(&byte))
        })
    })
}

/// The lower-case segments of `path`: split before it is decoded, after that, and after a decoded `?` ends it.
fn list_interpretations(path: &str) -> [Vec<String>; 3] {
    let normalize = |segment: &str| {
        Some(String::from_utf8_lossy(trim_segment(segment.as_bytes())).into_owned())
            .filter(|name| !name.is_empty())
    };
    let decoded = decode_text(path.as_bytes());
    let truncated = decoded.split(['?', '#', '\0']).next().unwrap_or("");
    [
        path.split('/').filter_map(|segment| normalize(&decode_text(segment.as_bytes()))).collect(),
        decoded.split(['/', '\\']).filter_map(normalize).collect(),
        truncated.split(['/', '\\']).filter_map(normalize).collect(),
    ]
}

/// Only the end is compared, because services have aliases and mount points. A format such as `.json` is ignored.
fn ends_with_pattern(segments: &[String], pattern: &str) -> bool {
    let mut segments = segments.iter().rev();
    pattern.trim_start_matches('/').rsplit('/').all(|name| {
        segments.next().is_some_and(|segment| {
            name == "*"
                || segment
                    .strip_prefix(&name.to_ascii_lowercase())
                    .is_some_and(|format| format.is_empty() || format.starts_with('.'))
        })
    })
}

/// Returns the percent-decoded text in lower case.
fn decode_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&decode_fully(bytes).0).to_ascii_lowercase()
}

/// Decodes the JSON escapes that can spell a GraphQL name, whether or not `text` is valid JSON.
fn decode_json_escapes(text: &str) -> String {
    let mut parts = text.split("\\u00");
    let mut decoded = parts.next().unwrap_or("").to_owned();
    for part in parts {
        let escape = part.split_at_checked(2);
        match escape.and_then(|(digits, rest)| Some((u8::from_str_radix(digits, 16).ok()?, rest))) {
            Some((byte, rest)) => {
                decoded.push(char::from(byte).to_ascii_lowercase());
                decoded.push_str(rest);
            }
            None => decoded.push_str(part),
        }
    }
    decoded
}
