//! Shell quoting for the wrapper scripts and `ProxyCommand`.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

/// Quotes `args` for `sh` and joins them with spaces.
pub(super) fn join_shell_args(args: &[impl AsRef<OsStr>]) -> Vec<u8> {
    let args = args.iter().map(|arg| arg.as_ref().as_bytes());
    shlex::bytes::try_join(args).expect("paths and arguments contain no NUL byte")
}
