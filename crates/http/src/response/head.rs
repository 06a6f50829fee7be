//! Redacts the head and the trailers of a response, and classifies its body by the head.

use http::{
    HeaderMap, HeaderValue,
    header::{CONTENT_DISPOSITION, CONTENT_TYPE},
};
use sealpoint_redact::Redactor;

use crate::{headers, refusal::REFUSAL_HEADER};

/// A header or trailer with the number of secrets that were redacted.
pub(super) const REDACTED_HEADER: &str = "sealpoint-redacted";
const CHECKSUM_HEADERS: [&str; 5] = ["content-md5", "content-digest", "repr-digest", "digest", "x-goog-hash"];
/// DynamoDB puts it on every API response, so it does not indicate a file.
const API_CHECKSUM_HEADER: &str = "x-amz-crc32";
const ARCHIVE_TYPES: [&str; 4] = ["x-git-", "zip", "x-tar", "zstd"];
const TEXT_TYPES: [&str; 6] = ["text/", "json", "xml", "yaml", "javascript", "application/grpc"];

/// Returns the number of secrets that were redacted.
pub(crate) fn redact_head(head: &mut http::response::Parts, redactor: &Redactor) -> u64 {
    headers::strip_hop_by_hop(&mut head.headers);
    // An upstream server must not be able to forge a refusal.
    head.headers.remove(REFUSAL_HEADER);
    // The upstream server controls the reason phrase, which could contain a secret.
    let reason = head.extensions.remove::<hyper::ext::ReasonPhrase>();
    if let Some(reason) = reason.filter(|reason| !redactor.contains_secret(reason.as_bytes())) {
        head.extensions.insert(reason);
    }
    head.version = http::Version::HTTP_11;
    let count = redact_headers(&mut head.headers, redactor);
    if count > 0 {
        head.headers.insert(REDACTED_HEADER, count.into());
    }
    count
}

pub(super) fn redact_headers(headers: &mut HeaderMap, redactor: &Redactor) -> u64 {
    headers.remove(REDACTED_HEADER);
    let mut count = remove_headers(headers, |name| redactor.contains_secret(name.as_bytes()));
    for value in headers.values_mut() {
        if let Some((redacted, secret_count)) = redactor.redact(value.as_bytes()) {
            *value = HeaderValue::try_from(redacted).unwrap_or(HeaderValue::from_static("*"));
            count += secret_count;
        }
    }
    count
}

pub(crate) fn remove_checksums(headers: &mut HeaderMap) {
    remove_headers(headers, |name| is_file_checksum(name) || name == API_CHECKSUM_HEADER);
}

/// Whether the client stores or verifies the body as a file, so that an altered copy is useless or harmful.
pub(super) fn is_file_transfer(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| is_file_checksum(name.as_str()))
        || headers::has_item(headers, &CONTENT_DISPOSITION, "attachment")
        || has_content_type(headers, &ARCHIVE_TYPES)
}

/// Whether a reader would see a marker in the body.
pub(super) fn is_text(headers: &HeaderMap) -> bool {
    !headers.contains_key(CONTENT_TYPE) || has_content_type(headers, &TEXT_TYPES)
}

pub(super) fn is_event_stream(headers: &HeaderMap) -> bool {
    has_content_type(headers, &["text/event-stream"])
}

pub(super) fn is_multipart(headers: &HeaderMap) -> bool {
    headers
        .get(CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().to_ascii_lowercase().starts_with(b"multipart/"))
}

fn has_content_type(headers: &HeaderMap, fragments: &[&str]) -> bool {
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    fragments.iter().any(|fragment| content_type.contains(fragment))
}

fn is_file_checksum(name: &str) -> bool {
    name.starts_with("x-amz-checksum") || CHECKSUM_HEADERS.contains(&name)
}

fn remove_headers(headers: &mut HeaderMap, should_remove: impl Fn(&str) -> bool) -> u64 {
    let names: Vec<_> = headers.keys().filter(|name| should_remove(name.as_str())).cloned().collect();
    names.iter().filter_map(|name| headers.remove(name)).count() as u64
}
