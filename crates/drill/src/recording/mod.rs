//! The recording server (`sp witness`): an HTTPS endpoint and an SSH server that record incoming requests.

mod client;
mod http;
mod listener;
mod messages;
mod packet_filter;
mod server;
mod ssh;
mod ticket;

pub(crate) use client::{ProbeConnection, RecordingServerHandle};
pub(crate) use messages::AcceptedKey;
pub use messages::RecordedRequest;
pub use server::RecordingServer;
pub(crate) use ssh::generate_ssh_key;
pub use ticket::Ticket;
