//! The gateway daemon.

mod agents;
mod blocking;
mod connections;
mod derived_secrets;
mod desktop;
mod diagnostics;
mod gateway;
mod lifecycle;
mod operator;
mod registry;
mod ssh;
mod ssh_clients;
mod vault_manager;

pub use lifecycle::run;
