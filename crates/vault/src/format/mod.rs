//! The stored formats. A released version's structs never change; a save always writes the latest version.
//!
//! Every struct denies unknown fields, so a binary refuses data that it would otherwise drop on save.

pub(crate) mod convert;
pub(crate) mod features;
pub(crate) mod migrate;
pub(crate) mod v1;
pub(crate) mod v2;
