//! The proxy of `sp run`.
//!
//! The launcher reads each connection's first request ([`ConnectionPreface::read`]). It relays unbound hosts itself,
//! and passes other connections to the gateway's [`Proxy`], or to a local `Proxy` if no gateway is running.

mod anonymous;
mod authority;
mod first_request;
mod preface;
mod prefixed_stream;
mod relay;
mod serve;

pub use authority::{CaKey, CertificateAuthority, CertificateRejected};
pub use first_request::write_refusal;
pub use preface::{ConnectionPreface, ProxyMode, base_url_path};
pub use relay::{refuse_other_user, relay};
pub use serve::{Proxy, SessionProvider};

pub use crate::uri::parse_origin;
