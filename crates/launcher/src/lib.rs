//! `sp run`: supervises a command, and forwards its HTTP and SSH connections to the gateway.

pub mod aws_shim;
mod capture;
mod egress;
pub mod environment;
#[doc(hidden)]
pub mod fuzzing;
mod go_debug;
mod listener;
mod notices;
mod npm;
mod overlays;
mod proxy_port;
mod router;
pub mod sandbox;
pub mod ssh;
pub mod supervise;

pub use egress::HostPattern;
pub use listener::{Launcher, NetworkOptions, RunningLauncher};
pub use overlays::Overlays;
pub use sealpoint_ipc::messages::SessionCommand;
