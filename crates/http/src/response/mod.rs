//! Redacts responses. One that has no secret is forwarded byte for byte, whatever its content coding.

mod decoder;
mod encoding;
mod filter;
pub(crate) mod fuzzing;
mod grpc;
mod head;
mod outcome;
mod plan;
mod range;
mod range_guard;
mod redacted_body;
mod sent_forms;
mod write_back;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

pub(crate) use decoder::decode_body;
pub(crate) use grpc::GrpcFrameTracker;
pub(crate) use head::{redact_head, remove_checksums};
use http::Response;
use hyper::body::Body as HttpBody;
pub(crate) use plan::{DecodeBody, ResponsePlan};
pub(crate) use redacted_body::RedactionCount;
use sealpoint_connector::BoxError;
use sealpoint_policy::Permit;
use sealpoint_types::{Refusal, RefusalCode};
pub(crate) use sent_forms::attach_with_sent_forms;
pub(crate) use write_back::check_write_back;

use crate::body::{Body, box_body};

/// The returned body owns `permit`, and logs the outcome when it ends.
pub(crate) async fn redact_response(
    response: Response<impl HttpBody<Data = bytes::Bytes, Error: Into<BoxError>> + Send + 'static>,
    mut permit: Permit,
    plan: ResponsePlan,
    sent_bytes: Option<Arc<AtomicU64>>,
) -> Result<Response<Body>, Refusal> {
    permit.result.sent = sent_bytes.as_ref().map_or(0, |sent_bytes| sent_bytes.load(Ordering::Relaxed));
    let revocation = permit.revocation().clone();
    let redaction = plan.redact_response(response.map(box_body), &mut permit.result.redacted);
    let response = revocation.run_until_revoked(Box::pin(redaction)).await.map_err(|refusal| {
        let cause = format!("Sealpoint aborted the call ({}) while the response arrived", refusal.code);
        Refusal::new(RefusalCode::Interrupted, cause)
    });
    let response = response.flatten().map_err(|refusal| permit.record_failure(refusal))?;
    let count = response.extensions().get::<RedactionCount>().cloned().unwrap_or_default();
    Ok(response.map(|body| outcome::attach_permit(body, permit, sent_bytes, count)))
}
