//! The SSH channel. The gateway opens each connection itself, so a key never leaves it and a lock closes
//! running commands.
//!
//! [`ExecRequest`] implements MCP's `ssh_exec`, and [`serve`] is the server for SSH clients under `sp run`.
//! Both authorize and start an `Execution`. The other exports support the commands that add keys and hosts.

mod address;
mod captured;
mod client_context;
mod connection;
mod end_of_write;
mod exec;
mod execution;
mod handshake;
mod input_tracker;
mod key;
mod known_hosts;
mod launch;
mod pins;
mod pool;
mod probe;
mod redaction;
mod relay;
mod server;
mod transport;

pub use address::Address;
pub use captured::{CapturedTarget, get_session_host_key};
pub use client_context::SessionProvider;
pub use end_of_write::EndOfWrite;
pub use exec::{CapturedOutput, ExecRequest, ExecResponse};
pub use execution::ExitInfo;
pub use handshake::HostKey;
pub use key::{KeyError, StoredKey};
pub use pins::HostKeyPins;
pub use probe::{probe_host_key, probe_host_key_via_jump};
pub use relay::REFUSAL_EXIT_STATUS;
pub use server::{get_local_host_key, serve, serve_captured};
pub use transport::close_signalling_sockets;
