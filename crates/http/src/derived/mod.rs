//! Derived credentials: those that a target issues in response to a call with a key. The gateway keeps them with
//! that key until the lock, and gives the agent placeholders.

mod aws_response;
mod cookie;
mod placeholder;
mod request;
mod response;
mod store;
mod token_response;

pub(crate) use cookie::find_cookie_key;
pub(crate) use placeholder::find_suffix;
pub(crate) use request::{Substitution, find_aws_secret, prepare_request};
pub(crate) use response::{fuzz_response, replace_cookies, replace_in_body};
