//! The response to a request that went to a public binding without its key.

use http::{HeaderValue, Response, StatusCode};
use sealpoint_policy::AnonymousCall;
use sealpoint_types::{Refusal, RefusalCode};

use crate::{body::Body, response::RedactionCount};

/// Its value is the code of the refusal that withheld the key.
const ANONYMOUS_HEADER: &str = "sealpoint-anonymous";

/// Awaits `keyless_response`, logs its result in `record`, and tells the client the `cause` of the missing key.
pub(super) async fn complete_call(
    cause: Refusal,
    mut record: Option<AnonymousCall>,
    keyless_response: impl Future<Output = Result<Response<Body>, Refusal>>,
) -> Result<Response<Body>, Refusal> {
    record.iter_mut().for_each(AnonymousCall::mark_sending);
    let result = keyless_response.await;
    match (&mut record, &result) {
        (Some(record), Ok(response)) => {
            record.status = Some(response.status().as_u16().into());
            record.redacted = response.extensions().get::<RedactionCount>().map_or(0, RedactionCount::get);
        }
        (Some(record), Err(refusal))
            if !matches!(refusal.code, RefusalCode::Interrupted | RefusalCode::Unredactable) =>
        {
            record.mark_unsent(refusal.code)
        }
        _ => {}
    }
    let mut response = result?;
    let code = HeaderValue::from_static(cause.code.as_str());
    // After a 401, a client prompts for a password or reports an invalid key, which hides the cause.
    if response.status() == StatusCode::UNAUTHORIZED {
        let note = "The request was sent without a key, and the target demanded a login (401).";
        response = crate::refusal::build_refusal_response(&cause.with_delivery_note(note));
    }
    response.headers_mut().insert(ANONYMOUS_HEADER, code);
    Ok(response)
}
