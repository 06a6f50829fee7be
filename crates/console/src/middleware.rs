//! Middleware that checks `Host` and `Origin` and adds security headers.

use axum::{
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

/// The script can create HTML only through the `console` Trusted Types policy.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types console";

const SECURITY_HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// `Host` blocks DNS rebinding and `Origin` blocks other sites. Local programs are stopped by authentication.
pub(crate) async fn enforce_same_origin(State(port): State<u16>, request: Request, next: Next) -> Response {
    let host = format!("localhost:{port}");
    let origin = format!("http://{host}");
    let headers = request.headers();
    let is_same_origin = headers.get(header::HOST).is_some_and(|value| *value == host)
        && headers.get(header::ORIGIN).map_or(request.method() == Method::GET, |value| *value == origin);
    let mut response = match is_same_origin {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, format!("The console accepts requests only from {origin}/\n"))
            .into_response(),
    };
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
