//! Portable types for screen lock and suspend events.

pub(crate) mod event;
pub(crate) mod sources;
