//! Differences between systems that portable code must allow for.

/// Whether `si_code` tells a signal from `kill` apart from one that the terminal generated. XNU sets it to 0
/// for both, and `si_pid` to whichever process was running.
pub const REPORTS_SIGNAL_CAUSE: bool = cfg!(target_os = "linux");

/// Whether a Unix socket with a full listen backlog fails with `ECONNREFUSED`, as a stale socket does.
pub const FULL_BACKLOG_REFUSES_CONNECTIONS: bool = cfg!(target_os = "macos");

/// Whether each terminal window starts a login shell. As one, bash does not read `.bashrc`.
pub const TERMINAL_STARTS_LOGIN_SHELL: bool = cfg!(target_os = "macos");

/// Whether Go programs may use the system's certificate verifier in spite of `SSL_CERT_FILE`.
pub const GO_USES_SYSTEM_VERIFIER: bool = cfg!(target_os = "macos");
