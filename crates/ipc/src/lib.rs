//! Communication between the gateway and its clients: framing, messages, errors and the state directory.

mod connect;
mod connection;
mod error;
#[doc(hidden)]
pub mod fuzzing;
mod gateway_process;
pub mod messages;
mod state_directory;
mod version;

pub use connect::{RESPONSE_TIMEOUT, connect, timeout_error};
pub use connection::{IpcConnection, MAX_MESSAGE_BYTES, encode_frame};
pub use error::{Error, Result};
pub use gateway_process::list_gateway_processes;
pub use state_directory::StateDirectory;
pub use version::{VersionMismatch, find_version_mismatch, outdated_client_refusal};
