//! Helpers for spawning child processes and for running a test in a subprocess.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use sealpoint_platform::Process;
use sha2::{Digest, Sha256};

pub(crate) const PYTHON: &str = "/usr/bin/python3";
pub(crate) const TEST_TIMEOUT: Duration = Duration::from_secs(60);
const RERUN_VARIABLE: &str = "SEALPOINT_TEST_RERUN";

/// A child process with line-based I/O, killed on drop.
pub(crate) struct TestChild {
    pub(crate) child: Child,
    output: BufReader<ChildStdout>,
}

impl TestChild {
    pub(crate) fn start(command: &mut Command) -> TestChild {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        TestChild { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Spawns `command` and waits for its first output line.
    pub(crate) fn start_and_wait(command: &mut Command) -> TestChild {
        let mut child = TestChild::start(command);
        child.read_line();
        child
    }

    /// Starts `start_cat` or a copy of it, and waits until it echoes.
    pub(crate) fn start_cat(program: impl AsRef<OsStr>) -> TestChild {
        let mut child = TestChild::start(&mut Command::new(program));
        child.exchange_line("");
        child
    }

    pub(crate) fn read_line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.output.read_line(&mut line).unwrap(), 0, "the child closed its output");
        line.trim_end().to_owned()
    }

    pub(crate) fn exchange_line(&mut self, line: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.read_line()
    }

    pub(crate) fn process(&self) -> Process {
        Process::open(self.child.id()).unwrap()
    }
}

impl Drop for TestChild {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) fn python_command(code: &str) -> Command {
    let mut command = Command::new(PYTHON);
    command.args(["-u", "-c", code]);
    command
}

pub(crate) fn capture_stdout(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?}\n{text}\n{}", String::from_utf8_lossy(&output.stderr));
    text
}

pub(crate) fn run_shell(directory: &Path, script: &str) -> String {
    capture_stdout(Command::new("/bin/sh").args(["-ec", script]).current_dir(directory))
}

/// Returns the guard that deletes the directory on drop, and its canonical path.
pub(crate) fn create_temp_directory() -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().canonicalize().unwrap();
    (directory, path)
}

pub(crate) fn hash_file(path: impl AsRef<Path>) -> Option<String> {
    Some(hex::encode(Sha256::digest(fs::read(path).unwrap())))
}

#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let start_time = Instant::now();
    while !condition() {
        assert!(start_time.elapsed() < TEST_TIMEOUT, "condition not met within {TEST_TIMEOUT:?}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Runs `test` in a subprocess, started through the command `wrapper`.
pub(crate) fn run_in_subprocess(wrapper: &[&str], test: impl FnOnce()) {
    if is_rerun() { test() } else { rerun_current_test(wrapper, &env::current_exe().unwrap()) }
}

/// Runs `test` in a non-root subprocess, because root can read any process.
pub(crate) fn run_unprivileged(test: impl FnOnce()) {
    if is_rerun() || !rustix::process::geteuid().is_root() {
        return run_in_subprocess(&[], test);
    }
    let (_temp_directory, directory) = create_temp_directory();
    capture_stdout(Command::new("cp").arg(env::current_exe().unwrap()).arg(directory.join("tests")));
    run_shell(&directory, "chmod 755 . tests");
    rerun_current_test(
        &["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"],
        &directory.join("tests"),
    );
}

fn is_rerun() -> bool {
    env::var_os(RERUN_VARIABLE).is_some()
}

fn rerun_current_test(wrapper: &[&str], test_binary: &Path) {
    let mut command = Command::new("env");
    command.args(wrapper).arg(test_binary).args(["--exact", thread::current().name().unwrap()]);
    assert!(capture_stdout(command.env(RERUN_VARIABLE, "1").current_dir("/")).contains(" 1 passed"));
}
