//! Hardware unlock methods: a [`passkey`] in the browser, or an age [`plugin`].
//!
//! `docs/slots.md` describes the threat model of each.

mod error;
mod identity;
pub mod passkey;
pub mod plugin;
mod prompter;
mod protocol;
mod slot;

pub use identity::Identity;
