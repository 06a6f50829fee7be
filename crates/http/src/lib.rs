//! The HTTP channel. MCP's `http_request` and the proxy of `sp run` share one path:
//! `OutboundRequest::authorize` obtains a permit, and `OutboundRequest::send` consumes it.

mod approval_digest;
mod aws;
mod body;
mod derived;
mod effect;
mod fetch;
#[doc(hidden)]
pub mod fuzzing;
mod headers;
mod keyless;
mod outbound;
mod pool;
mod presented;
pub mod proxy;
mod refusal;
mod request_body;
mod response;
mod schemes;
mod spool;
mod tls;
mod uri;
mod websocket;

pub use aws::PresignRequest;
pub use fetch::{FetchRequest, FetchResponse};
pub use tls::normalize_ca_pem;
