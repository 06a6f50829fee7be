//! The kernel boundary around a session of `sp run`.
//!
//! A [`Policy`] says what applies to each path. `linux` and `macos` enforce it under the name `os`.

mod addresses;
pub mod capture;
mod changes;
mod error;
mod policy;
mod seatbelt;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod os;

use std::{
    ffi::OsString,
    os::fd::OwnedFd,
    process::{Child, Command},
};

pub use changes::{Change, ChangeKind, Snapshot};
pub use error::Error;
pub use os::{
    IS_DEFAULT, MECHANISMS, SessionNamespace, kill_descendants, list_limitations, run_helper_if_requested,
    spawn, verify_confinement,
};
pub use policy::{Access, Explanation, Policy, PolicyOptions};
pub use sealpoint_types::Confinement;
pub use seatbelt::render_seatbelt_profile;

/// A command that is running inside a sandbox.
#[derive(Debug)]
pub struct Sandboxed {
    pub child: Child,
    /// Sockets in the session's network namespace. Empty for the other mechanisms.
    pub network_descriptors: Vec<OwnedFd>,
}

/// `wrapper OPTIONS -- COMMAND`, with the variables of `command`.
fn wrap_command(wrapper: &str, options: impl IntoIterator<Item = OsString>, command: &Command) -> Command {
    let mut wrapped = Command::new(wrapper);
    wrapped.args(options).arg("--").arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapped.env(name, value),
            None => wrapped.env_remove(name),
        };
    }
    sealpoint_platform::configure_child_process(&mut wrapped);
    wrapped
}
