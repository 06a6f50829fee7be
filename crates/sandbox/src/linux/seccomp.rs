//! Denies the system calls that reach outside although no namespace or mount allows it.

use std::{collections::BTreeMap, io};

use seccompiler::{
    BackendError, BpfProgram, SeccompAction,
    SeccompCmpArgLen::{Dword, Qword},
    SeccompCmpOp::{Eq, Ne},
    SeccompCondition, SeccompFilter, SeccompRule,
};

/// The x32 ABI shares its architecture value with x86-64, and has system call numbers of its own.
const X32_BIT: i64 = 0x4000_0000;
const X32_IOCTL: i64 = 514;

/// A program of another architecture, such as i386 on x86-64, is killed at its first system call.
pub(super) fn install_filter() -> io::Result<()> {
    let describe =
        |error: &dyn std::error::Error| io::Error::other(format!("cannot install a seccomp filter: {error}"));
    let program = compile_filter().map_err(|error| describe(&error))?;
    seccompiler::apply_filter(&program).map_err(|error| describe(&error))
}

fn compile_filter() -> Result<BpfProgram, BackendError> {
    // The kernel ignores the upper half of these arguments, so the filter must too.
    let match_argument =
        |index, value: u64| SeccompRule::new(vec![SeccompCondition::new(index, Dword, Eq, value)?]);
    let sets_limit_of_other_process = SeccompRule::new(vec![
        SeccompCondition::new(0, Dword, Ne, 0)?,
        SeccompCondition::new(2, Qword, Ne, 0)?,
    ])?;
    let mut denied = BTreeMap::from([
        // Both insert input into the terminal, which the operator's shell reads after the session.
        (
            libc::SYS_ioctl,
            vec![match_argument(1, libc::TIOCSTI as _)?, match_argument(1, libc::TIOCLINUX as _)?],
        ),
        // A network namespace does not contain it.
        (libc::SYS_socket, vec![match_argument(0, libc::AF_VSOCK as _)?]),
        // A CPU limit kills a process without a signal from the caller.
        (libc::SYS_prlimit64, vec![sets_limit_of_other_process]),
        // Its operations bypass this filter.
        (libc::SYS_io_uring_setup, Vec::new()),
        // The kernel's keyrings hold the operator's credentials.
        (libc::SYS_keyctl, Vec::new()),
        (libc::SYS_add_key, Vec::new()),
        (libc::SYS_request_key, Vec::new()),
    ]);
    if cfg!(target_arch = "x86_64") {
        for (number, rules) in denied.clone() {
            denied.insert(X32_BIT | if number == libc::SYS_ioctl { X32_IOCTL } else { number }, rules);
        }
    }
    let action = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    SeccompFilter::new(denied, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?.try_into()
}
