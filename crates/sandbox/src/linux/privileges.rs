//! Gives up the capabilities with which the command could undo the sandbox.

use std::io;

use rustix::{
    io::Errno,
    thread::{
        CapabilitySet, CapabilitySets, capabilities, remove_capability_from_bounding_set, set_capabilities,
        set_no_new_privs,
    },
};

/// What root needs to unpack archives and to work in another user's directory.
const FILE_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID);

/// Harmless inside a user namespace. `SETFCAP` lets root map itself into a nested one.
const NAMESPACE_CAPABILITIES: CapabilitySet = CapabilitySet::SETUID
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// Only root keeps any capability across `exec`.
pub(super) fn drop_privileges(is_in_user_namespace: bool) -> io::Result<()> {
    let retained =
        if is_in_user_namespace { FILE_CAPABILITIES | NAMESPACE_CAPABILITIES } else { FILE_CAPABILITIES };
    // With this, `exec` grants nothing beyond the permitted set, even to root.
    set_no_new_privs(true)?;
    let current = capabilities(None)?;
    if current.effective.contains(CapabilitySet::SETPCAP) {
        let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
        for capability in all.filter(|capability| !retained.contains(*capability)) {
            match remove_capability_from_bounding_set(capability) {
                // Past the last capability of this kernel.
                Err(Errno::INVAL) => break,
                result => result?,
            }
        }
    }
    let permitted = if rustix::process::geteuid().is_root() {
        current.permitted & retained
    } else {
        CapabilitySet::empty()
    };
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: permitted, permitted, inheritable: CapabilitySet::empty() },
    )?)
}
