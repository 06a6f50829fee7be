//! Seatbelt, through `sandbox-exec`. This has been type-checked and never run.

use std::{
    ffi::{c_char, c_int},
    io,
    path::PathBuf,
    process::Command,
};

use crate::{Confinement, Error, Policy, Sandboxed, render_seatbelt_profile};

/// Whether `sp run` uses the sandbox without `--sandbox`.
pub const IS_DEFAULT: bool = false;
/// In order of preference.
pub const MECHANISMS: &[Confinement] = &[Confinement::Seatbelt];

#[allow(unsafe_code)]
unsafe extern "C" {
    fn sandbox_check(pid: libc::pid_t, operation: *const c_char, filter_type: c_int, ...) -> c_int;
}

/// macOS has no namespaces, so there is no value of this type.
#[derive(Debug)]
pub enum SessionNamespace {}

impl SessionNamespace {
    pub fn open(_pid: u32) -> Option<Self> {
        None
    }

    pub fn kill_members(&self) {
        match *self {}
    }
}

/// Starts `command`, of which only the program, the arguments and the variables are used.
pub fn spawn(confinement: Confinement, policy: &Policy, command: &Command) -> Result<Sandboxed, Error> {
    if confinement != Confinement::Seatbelt {
        return Err(Error::Unavailable(format!("macOS has no {confinement} sandbox")));
    }
    let mut wrapper = crate::wrap_command(
        "/usr/bin/sandbox-exec",
        ["-p".into(), render_seatbelt_profile(policy)?.into()],
        command,
    );
    let child =
        wrapper.spawn().map_err(|error| Error::Unavailable(format!("cannot run sandbox-exec: {error}")))?;
    Ok(Sandboxed { child, network_descriptors: Vec::new() })
}

/// `sandbox-exec` takes the place of a helper.
pub fn run_helper_if_requested() {}

/// `claimed` if the kernel confirms it for the process `command_pid`, and otherwise `Confinement::None`.
#[allow(unsafe_code)]
pub fn verify_confinement(claimed: Confinement, command_pid: u32, _launcher_pid: u32) -> Confinement {
    // SAFETY: with a null operation and no filter, the call reads no further argument.
    let is_sandboxed = unsafe { sandbox_check(command_pid.cast_signed(), std::ptr::null(), 0) } == 1;
    if claimed == Confinement::Seatbelt && is_sandboxed { claimed } else { Confinement::None }
}

/// An orphan leaves the process tree on macOS, so daemons stay running, and stay confined.
pub fn kill_descendants() -> io::Result<()> {
    Ok(())
}

/// What this mechanism does not provide.
pub fn list_limitations(_confinement: Confinement) -> Vec<&'static str> {
    vec!["only clients that honour the proxy variables reach the gateway", "daemons outlive the session"]
}

/// The profile denies every socket outside the writable directories, without a list.
pub(crate) fn list_bound_sockets() -> Vec<PathBuf> {
    Vec::new()
}

/// The profile denies `sysctl-write`, without a list.
pub(crate) fn list_kernel_settings() -> Vec<PathBuf> {
    Vec::new()
}
