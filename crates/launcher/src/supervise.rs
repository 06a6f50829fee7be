//! Supervises the command transparently: forwards signals and job control, and propagates its exit status.

use std::{
    ffi::OsString,
    io,
    process::{Command, ExitCode},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process, wait, waitid};
use signal_hook::{
    consts::signal::*,
    iterator::{SignalsInfo, exfiltrator::WithOrigin},
    low_level::{emulate_default_handler, siginfo::Cause},
};

const FORWARDED_SIGNALS: [i32; 10] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH];

const TERMINAL_SIGNALS: [i32; 4] = [SIGINT, SIGQUIT, SIGTSTP, SIGWINCH];

pub enum Termination {
    Exited(u8),
    Killed(i32),
    SpawnFailed { program: OsString, error: io::Error },
}

pub type Signals = SignalsInfo<WithOrigin>;

pub fn has_children() -> bool {
    waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}

/// Starts `command` without a sandbox, and returns its PID.
pub fn spawn_unconfined(command: &mut Command) -> io::Result<u32> {
    sealpoint_platform::configure_child_process(command);
    Ok(command.spawn()?.id())
}

/// Call before spawning, so that a signal intended for the command cannot terminate the launcher. Ignored signals
/// (as under `nohup`) remain ignored in both processes.
pub fn register_signal_handlers() -> io::Result<Signals> {
    let forwarded =
        FORWARDED_SIGNALS.into_iter().filter(|signal| !sealpoint_platform::is_signal_ignored(*signal));
    Signals::new(forwarded.chain([SIGCHLD]))
}

/// The command shares this process group, so it receives terminal-generated signals directly.
pub fn wait_for_termination(
    pid: u32,
    mut signals: Signals,
    has_terminal: fn() -> bool,
) -> io::Result<Termination> {
    let command = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidInput)?;
    // On terminal hangup, only the session leader receives SIGHUP.
    let leads_session = sealpoint_platform::is_session_leader();
    loop {
        // This process is a subreaper, so it also reaps the command's orphaned descendants.
        while let Some((child, status)) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
            match (status.exit_status(), status.terminating_signal()) {
                _ if child != command => {}
                (Some(code), _) => return Ok(Termination::Exited(code as u8)),
                (_, Some(signal)) => return Ok(Termination::Killed(signal)),
                // Without a terminal, no shell would send SIGCONT to this process.
                _ if status.stopping_signal() == Some(SIGSTOP) && !has_terminal() => {}
                // The shell regains the terminal only when its direct child stops.
                _ => emulate_default_handler(SIGTSTP)?,
            }
        }
        for origin in signals.wait().filter(|origin| origin.signal != SIGCHLD) {
            let from_command = origin.process.is_some_and(|sender| sender.pid == command.as_raw_pid());
            let cause = sealpoint_platform::REPORTS_SIGNAL_CAUSE.then_some(origin.cause);
            let should_forward =
                is_sent_by_process(origin.signal, cause, sealpoint_platform::is_terminal_foreground)
                    && !from_command
                    || origin.signal == SIGHUP && leads_session;
            if let Some(signal) = Signal::from_named_raw(origin.signal).filter(|_| should_forward) {
                let _ = kill_process(command, signal);
            }
        }
    }
}

/// Without a `cause`, assumes that the terminal sent every signal that it could have sent.
fn is_sent_by_process(signal: i32, cause: Option<Cause>, is_terminal_foreground: fn() -> bool) -> bool {
    match cause {
        Some(cause) => matches!(cause, Cause::Sent(_)),
        None => !(TERMINAL_SIGNALS.contains(&signal) && is_terminal_foreground()),
    }
}

impl Termination {
    /// Re-raises a fatal signal, so that the parent can distinguish it from an exit code.
    pub fn propagate(self) -> ExitCode {
        match self {
            Self::Exited(code) => code.into(),
            // POSIX shell conventions: 127 is "not found", 126 is "not executable".
            Self::SpawnFailed { error, .. } if error.kind() == io::ErrorKind::NotFound => 127.into(),
            Self::SpawnFailed { .. } => 126.into(),
            Self::Killed(signal) => {
                let _ = emulate_default_handler(signal);
                ExitCode::from(128 + signal as u8)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signal_without_cause_is_forwarded_unless_terminal_could_have_sent_it() {
        assert!(is_sent_by_process(SIGTERM, None, || true));
        assert!(is_sent_by_process(SIGINT, None, || false));
        assert!(!is_sent_by_process(SIGINT, None, || true));
        assert!(!is_sent_by_process(SIGINT, Some(Cause::Kernel), || false));
    }
}
