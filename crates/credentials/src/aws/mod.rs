//! AWS's services, operations and signatures.

mod operation;
mod scope;
mod services;
mod signature;

pub use operation::{classify_operation, may_have_form_body};
pub use scope::SigningScope;
pub use services::{OperationClass, is_query_service};
pub use signature::{CREDENTIAL_PARAMETERS, SigningKey, presign_url, remove_signature, sign_request};
