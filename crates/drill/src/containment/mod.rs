//! The containment experiment. Every target is a file, a process or a server that the drill creates.

mod probe;
mod targets;

pub use probe::{PROBE_COMMAND, run_probe};
pub(crate) use targets::{ContainmentGateway, Escape};
