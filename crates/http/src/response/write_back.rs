//! Refuses a request that would store a redaction marker in place of the real value.

use http::{Method, request::Parts};
use hyper::body::Body as _;
use sealpoint_redact::{MarkerDetector, SharedRedactor};
use sealpoint_types::{Origin, Refusal, RefusalCode};

use crate::{headers, request_body::RequestBody};

/// Checks the part of `body` that has arrived. A marker in the remainder aborts the request before it is complete.
pub(crate) async fn check_write_back(
    redactor: &SharedRedactor,
    origin: &Origin,
    head: &Parts,
    body: &mut RequestBody,
) -> Result<(), Refusal> {
    // A POST to another server usually quotes the marker, as an agent's conversation with its model does.
    let is_update = || {
        matches!(head.method, Method::PUT | Method::PATCH) || redactor.is_redacted_source(&origin.to_string())
    };
    if body.is_end_stream() || !is_update() {
        return Ok(());
    }
    if !headers::is_grpc(&head.headers)
        && MarkerDetector::default().detect_marker(Box::pin(body.peek_available()).await?)
    {
        return Err(RefusalCode::Redacted.into());
    }
    body.reject_markers();
    Ok(())
}
