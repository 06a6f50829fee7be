//! Renders a refusal as an HTTP response.

use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use sealpoint_types::{Refusal, RefusalCode};

use crate::body::{Body, box_body};

pub(crate) const REFUSAL_HEADER: &str = "sealpoint-refusal";

pub(crate) fn build_refusal_response(refusal: &Refusal) -> Response<Body> {
    let json = serde_json::to_string(refusal).expect("a refusal is two strings") + "\n";
    let mut response = Response::new(box_body(Full::from(json)));
    *response.status_mut() = get_refusal_status(refusal);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(REFUSAL_HEADER, HeaderValue::from_static(refusal.code.as_str()));
    response
}

pub(crate) fn get_refusal_status(refusal: &Refusal) -> StatusCode {
    match refusal.code {
        RefusalCode::UpstreamFailed | RefusalCode::Interrupted | RefusalCode::Unredactable => {
            StatusCode::BAD_GATEWAY
        }
        _ => StatusCode::FORBIDDEN,
    }
}
