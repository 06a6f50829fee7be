//! The part of a request's headers that identifies it for a per-call approval.

use std::borrow::Cow;

use http::{HeaderName, HeaderValue, header::AUTHORIZATION};

/// Headers that clients regenerate for each attempt, and that do not select the operation.
const PER_ATTEMPT_HEADERS: [&str; 25] = [
    "amz-sdk-invocation-id",
    "amz-sdk-request",
    "baggage",
    "date",
    "grpc-previous-rpc-attempts",
    "grpc-timeout",
    "idempotency-key",
    "request-id",
    "retry-attempt",
    "sentry-trace",
    "traceparent",
    "tracestate",
    "user-agent",
    "x-amz-date",
    "x-amzn-trace-id",
    "x-correlation-id",
    "x-goog-api-client",
    "x-ms-client-request-id",
    "x-ms-date",
    "x-request-id",
    "x-retry-count",
    "x-stainless-read-timeout",
    "x-stainless-retry-count",
    "x-stainless-timeout",
    "x-stripe-client-telemetry",
];

/// Returns the part of `value` that stays equal across retries, or `None` for a per-attempt header.
pub(crate) fn get_stable_value<'a>(name: &HeaderName, value: &'a HeaderValue) -> Option<Cow<'a, [u8]>> {
    if PER_ATTEMPT_HEADERS.contains(&name.as_str()) {
        return None;
    }
    let aws_scope = (name == AUTHORIZATION).then(|| parse_aws_scope(value)).flatten();
    Some(aws_scope.map_or(value.as_bytes().into(), |scope| scope.into_bytes().into()))
}

/// Drops the date and the signature from `AWS4-... Credential=ID/DATE/SCOPE, ...`. The scope selects the service.
fn parse_aws_scope(authorization: &HeaderValue) -> Option<String> {
    let (algorithm, parameters) =
        authorization.to_str().ok()?.strip_prefix("AWS4-")?.split_once("Credential=")?;
    let (key_id, dated_scope) = parameters.split(',').next()?.split_once('/')?;
    Some(format!("AWS4-{algorithm}Credential={key_id}/{}", dated_scope.split_once('/')?.1))
}
