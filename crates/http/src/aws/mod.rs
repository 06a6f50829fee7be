//! What the HTTP channel does differently for a key with the scheme `aws-sigv4`.

mod error_format;
mod operation;
mod presign;
mod unsigned;

pub(crate) use error_format::ErrorFormat;
pub(crate) use operation::{classify_effect, may_issue_credentials};
pub use presign::PresignRequest;
pub(crate) use unsigned::{FormCredential, find_form_credential, needs_no_key};
