//! One module for each auth scheme.

pub mod aws_sigv4;
pub(crate) mod basic;
pub(crate) mod bearer;
pub(crate) mod header;
pub(crate) mod oauth2;
pub(crate) mod query;
pub mod ssh;
