//! The operator service, shared by the command line, the terminal UI, the console and the drill.
//!
//! The free functions need no authentication. Every operation that widens access is on [`OperatorClient`].

pub mod activity;
pub mod approvals;
pub mod audit;
mod change;
mod control;
mod host_key;
pub mod hosts;
pub mod keys;
mod loss;
mod mcp;
mod operator;
pub mod settings;
pub mod slots;
mod spawn;
pub mod text;

pub use change::PreparedChange;
pub use control::{deny, get_status, lock, revoke, stop};
pub use mcp::McpBackend;
pub use operator::{OperatorClient, StateSubscriber};
pub use sealpoint_ipc::{
    Error, Result, StateDirectory,
    messages::{SimulatedEvent, StateUpdate, Status, VaultOperation},
};
pub use spawn::Simulator;
