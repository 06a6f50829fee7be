//! Authorization. Every action of every protocol passes [`PolicyEngine::authorize`].
//!
//! Types enforce the order of the checks: a [`Request`] becomes an `Authorized`, which becomes a [`Permit`] once its
//! intent is synced, and only a `Permit` yields a secret. This crate does no I/O: the time, the screen state and
//! process events are passed in.

mod access;
mod agent;
mod anonymous;
mod approvals;
mod authorize;
mod control;
mod engine;
mod keyring;
mod permit;
mod redaction;
mod refusal_limiter;
mod request;
mod revocation;
mod routing;
mod sealed_secrets;
mod session;
mod session_lifecycle;
mod snapshot;
mod state;
mod token_requests;
mod user_names;

pub use access::{Access, HostAccess, KeyAccess};
pub use agent::Agent;
pub use anonymous::AnonymousCall;
pub use control::UnlockOptions;
pub use engine::PolicyEngine;
pub use keyring::SecretReplacement;
pub use permit::{Permit, TokenStore};
pub use request::{ApprovalPayload, Request};
pub use revocation::{CloseGuard, Revocable, RevocationScope};
pub use routing::{KeyScope, Route, RoutingTable};
pub use sealed_secrets::SealedSecrets;
pub use snapshot::{ApprovalRequestView, SessionView, Snapshot, VaultState};
pub use state::ClockReading;
