//! Renders a refusal as an AWS error. An SDK that expects XML would hide the message in a JSON body.

use http::{
    HeaderValue, Response,
    header::{AUTHORIZATION, CONTENT_TYPE},
    request::Parts,
};
use http_body_util::Full;
use sealpoint_credentials::aws::{SigningScope, is_query_service};
use sealpoint_types::Refusal;

use crate::{
    body::{Body, box_body},
    refusal::build_refusal_response,
};

/// The tags before and after the `Error` element.
#[derive(Clone, Copy)]
pub(crate) struct ErrorFormat(&'static str, &'static str);

impl ErrorFormat {
    /// Returns `None` unless an SDK signed the request for a service whose errors are XML.
    pub(crate) fn from_request(head: &Parts) -> Option<Self> {
        head.headers.get(AUTHORIZATION).filter(|value| value.as_bytes().starts_with(b"AWS4-"))?;
        let scope = SigningScope::from_signature(head)?;
        let is_form =
            crate::headers::has_item(&head.headers, &CONTENT_TYPE, "application/x-www-form-urlencoded");
        match &*scope.service {
            _ if scope.is_s3() => Some(Self("", "")),
            "ec2" => Some(Self("<Response><Errors>", "</Errors></Response>")),
            service
                if matches!(service, "route53" | "cloudfront") || is_form && is_query_service(service) =>
            {
                Some(Self("<ErrorResponse>", "</ErrorResponse>"))
            }
            _ => None,
        }
    }

    pub(crate) fn build_response(self, refusal: &Refusal) -> Response<Body> {
        let (Self(opening, closing), Refusal { code, message }) = (self, refusal);
        let message = message.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let xml = format!("{opening}<Error><Code>{code}</Code><Message>{message}</Message></Error>{closing}");
        let mut response = build_refusal_response(refusal);
        *response.body_mut() = box_body(Full::from(xml));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/xml"));
        response
    }
}
