//! Prepends `ssh`, `scp` and `sftp` wrapper scripts to the session's `PATH`.
//!
//! The scripts are in the session directory. The `ssh` script runs [`Shim`], which executes the real `ssh`.

pub mod arguments;
mod connection;
mod hosts;
mod quoting;
mod shim;
mod target;

use std::{
    env,
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
pub use connection::open_ssh_connection;
use quoting::join_shell_args;
use rustix::fs::{Access, access};
use sealpoint_client::StateDirectory;
use sealpoint_policy::RoutingTable;
pub use shim::{Proxy, Shim};
use tokio::sync::watch;

/// The caller removes `session_directory` when the command exits.
pub fn install_shims(
    command: &mut Command,
    state_directory: &StateDirectory,
    routing_table: watch::Receiver<Arc<RoutingTable>>,
    session_directory: &Path,
    keep_agent: bool,
) -> Result<()> {
    if !keep_agent {
        command.env_remove("SSH_AUTH_SOCK").env_remove("SSH_AGENT_PID");
    }
    let mut path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or("/usr/bin:/bin".into())).collect();
    let Some(ssh) = find_executable("ssh", &path) else { return Ok(()) };
    let (session_directory, sp) = (std::path::absolute(session_directory)?, env::current_exe()?);
    let shim = session_directory.join("bin/ssh");
    let write_scripts = || {
        fs::create_dir(session_directory.join("bin"))?;
        write_script(
            &shim,
            &[&sp, "ssh-shim".as_ref(), state_directory.path(), &session_directory, &ssh, "--".as_ref()],
        )?;
        // `scp` and `sftp` run `ssh` by absolute path unless given `-S`.
        ["scp", "sftp"].iter().try_for_each(|name| match find_executable(name, &path) {
            Some(real) => write_script(&shim.with_file_name(name), &[&real, "-S".as_ref(), &shim]),
            None => Ok(()),
        })
    };
    write_scripts().context("cannot write to the session directory")?;
    if !is_executable(&shim) {
        // `PATH` lookup would fall through to the system `ssh`, which uses the user's own keys.
        ensure!(
            routing_table.borrow().hosts.is_empty(),
            "programs cannot run from {}. Set TMPDIR to a directory that is not mounted noexec",
            env::temp_dir().display()
        );
        return Ok(());
    }
    hosts::serve_hosts(&session_directory, routing_table)
        .context("cannot create a socket in the session directory")?;
    path.insert(0, session_directory.join("bin"));
    command.env("PATH", env::join_paths(path).context("TMPDIR must not contain a colon")?);
    // These variables point git and rsync at the shim even if a login shell resets `PATH`.
    let quoted = format!("\"{}\"", shim.display());
    let shim_variables = [("GIT_SSH", shim.as_os_str()), ("RSYNC_RSH", quoted.as_ref())];
    command.envs(shim_variables.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
    Ok(())
}

pub(crate) fn find_executable(name: &str, path: &[PathBuf]) -> Option<PathBuf> {
    let found =
        path.iter().map(|entry| entry.join(name)).find(|file| file.is_file() && is_executable(file))?;
    std::path::absolute(found).ok()
}

fn is_executable(file: &Path) -> bool {
    access(file, Access::EXEC_OK).is_ok()
}

pub(crate) fn write_script(file: &Path, args: &[&Path]) -> io::Result<()> {
    let script = [b"#!/bin/sh\nexec ", &join_shell_args(args)[..], b" \"$@\"\n"].concat();
    OpenOptions::new().write(true).create_new(true).mode(0o700).open(file)?.write_all(&script)
}
