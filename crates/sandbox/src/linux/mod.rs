//! Namespaces, or Landlock where those are blocked. Both add a seccomp filter and Landlock's scopes.

mod helper;
mod host;
mod landlock;
mod launch;
mod mounts;
mod network;
mod plan;
mod privileges;
mod processes;
mod seccomp;
mod syscall;

pub use helper::run_helper_if_requested;
pub(crate) use host::{list_bound_sockets, list_kernel_settings};
pub use launch::spawn;
pub(crate) use network::list_listeners;
pub use processes::{SessionNamespace, kill_descendants, verify_confinement};

pub use self::landlock::list_limitations;
use crate::Confinement;

/// Whether `sp run` uses the sandbox without `--sandbox`.
pub const IS_DEFAULT: bool = true;
/// In order of preference.
pub const MECHANISMS: &[Confinement] = &[Confinement::Namespaces, Confinement::Landlock];
