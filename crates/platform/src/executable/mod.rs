//! Portable inspection of executables and scripts.

pub(crate) mod cache;
pub(crate) mod file;
pub(crate) mod script;
pub(crate) mod signer;
