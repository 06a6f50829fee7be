//! Socket-free entry points to this crate's parsers, for the fuzz targets.

use futures_util::FutureExt;
use http::Request;

pub use crate::response::fuzzing::{fuzz_inspection, fuzz_ranges};
use crate::{
    effect, headers,
    request_body::RequestBody,
    response::{GrpcFrameTracker, ResponsePlan},
};

/// Parses and classifies an HTTP/1.1 request, as is done before authorization.
pub fn fuzz_request(bytes: &[u8]) -> Option<()> {
    let mut fields = [httparse::EMPTY_HEADER; 16];
    let mut parsed = httparse::Request::new(&mut fields);
    let httparse::Status::Complete(length) = parsed.parse(bytes).ok()? else { return None };
    let request = Request::builder().method(parsed.method?).uri(parsed.path?);
    let request =
        parsed.headers.iter().fold(request, |request, field| request.header(field.name, field.value));
    let mut head = request.body(()).ok()?.into_parts().0;
    headers::strip_hop_by_hop(&mut head.headers);
    ResponsePlan::new(&mut head, &sealpoint_types::Origin::new("api.test", 443, true), Default::default());
    fuzz_aws_request(&head, &bytes[length..]);
    effect::has_dot_segment(head.uri.path());
    effect::classify_by_protocol(&head, &mut RequestBody::from_bytes(bytes[length..].to_vec().into()))
        .now_or_never()
        .map(drop)
}

/// Parses a response body and a cookie for the credentials that they issue.
pub fn fuzz_issued_credentials(bytes: &[u8]) {
    crate::derived::fuzz_response(bytes);
}

/// Infers a request's scope, classifies its operation and signs it.
fn fuzz_aws_request(head: &http::request::Parts, body: &[u8]) {
    use sealpoint_credentials::{aws, schemes::aws_sigv4};

    let host = head.headers.get("host").and_then(|host| host.to_str().ok()).unwrap_or("");
    let scope = aws::SigningScope::from_signature(head).unwrap_or_else(|| aws::SigningScope::from_host(host));
    aws::classify_operation(&scope.service, head, Some(body));
    let mut form = RequestBody::from_bytes(body.to_vec().into());
    crate::aws::find_form_credential(head, &mut form).now_or_never();
    let secret = aws_sigv4::create_secret("id", sealpoint_crypto::Secret::new("secret"), None);
    if let (Some(origin), Ok(key)) =
        (crate::uri::parse_origin(host, true), aws_sigv4::get_signing_key(&secret))
        && head.uri.authority().is_none()
        && head.uri.path().starts_with('/')
    {
        let _ = aws::sign_request(&mut head.clone(), &origin, &scope, &key, "UNSIGNED-PAYLOAD".into());
    }
}

/// Asserts that message boundaries do not depend on the chunk size.
pub fn fuzz_grpc_framing(bytes: &[u8]) {
    let find_last_message_end = |chunk_size: usize| {
        let mut tracker = GrpcFrameTracker::default();
        bytes.chunks(chunk_size).enumerate().try_fold(0, |last, (index, chunk)| {
            tracker
                .find_last_message_end(chunk)
                .ok()
                .map(|end| if end > 0 { index * chunk_size + end } else { last })
        })
    };
    assert_eq!(find_last_message_end(3), find_last_message_end(usize::MAX));
}
